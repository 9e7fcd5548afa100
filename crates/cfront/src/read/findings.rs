//! What reading finds out on its way. It is one list, so that an attempt can be taken back.

use std::ops::Range;
use std::sync::Arc;

use kernroof_ir::outline::Term;
use kernroof_ir::{Interval, Type};
use lang_c::span::Span;

use crate::error::Position;
use crate::prove::Context;

pub enum Finding {
    Requires(Requirement),
    /// This array is written.
    Stores(usize),
    /// A variable that needs a `-D`.
    Missing(usize, Position),
    Note(Note, Position),
    /// Sizes switch this code off, so the routine lacks it.
    SwitchedOff(Position),
    /// These tokens give way to this text.
    Edit(Range<usize>, String),
    /// This token gets this pragma.
    Pragma(usize, String),
    /// The text has a place at which the compiler must take all arrays to be read and changed.
    Keeps,
    /// The tokens of a function that is called.
    Calls(Range<usize>),
    /// The prototype of a library function.
    Library(String),
    Uses {
        outer: usize,
        is_called: bool,
    },
    /// A pointer variable's value is used; it points into that array.
    Follows {
        pointer: usize,
        array: usize,
    },
    /// A pointer variable is given another array than its own.
    Repoints(usize),
    /// A pointer variable is assigned.
    Moves(usize),
    /// The figures rest on the values that this array is made up to have.
    MakesUp(usize, Position),
    /// Two arrays take each other's place from pass to pass.
    Swaps([usize; 2], Position),
}

/// Where the model departs from the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    OnlyThisNest,
    LeftOut,
    NoEarlyExit,
    OnePass,
    KeptApart,
    NoThreads,
}

/// A term that must obey a rule wherever its place is reached.
#[derive(Clone)]
pub struct Requirement {
    pub term: Term,
    pub rule: Rule,
    pub context: Arc<Context>,
    pub span: Span,
}

#[derive(Clone, Copy)]
pub enum Rule {
    /// A loop's counter fits its type.
    Counter(Type),
    /// A subscript stays on an axis, whose length is known only once all is read.
    Subscript {
        array: usize,
        axis: usize,
    },
    /// A subscript stays in a table of this length.
    Table(i64),
    Fits(Type),
    /// With what happens otherwise.
    Within(Interval, &'static str),
    /// A divisor that is read from memory should be positive. That only guides the choice of values.
    Divisor,
}

impl Rule {
    pub fn not_negative(otherwise: &'static str) -> Self {
        Self::Within(Interval::of_type(Type::UInt64), otherwise)
    }
}
