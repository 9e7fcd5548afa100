//! What reading finds out on its way. It is one list, so that an attempt can be taken back.

use std::ops::Range;
use std::sync::Arc;

use kernroof_ir::Type;
use kernroof_ir::outline::Term;
use lang_c::span::Span;

use super::Reader;
use super::values::{Doubt, Known};
use crate::error::{Position, Reason, Refusal};
use crate::program::Access;
use crate::prove::{Context, Interval};

pub enum Finding {
    Access(Access, Arc<Context>, Span),
    Stores(usize),
    Requires(Requirement),
    /// The code can be modelled, but not run.
    Hazard(Refusal),
    /// A variable that needs a `-D`.
    Missing(usize, Position),
    Note(Note, Position),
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
    /// Two arrays take each other's place from pass to pass.
    Swaps(usize, usize, Position),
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

/// A term that must stay in a range.
#[derive(Clone)]
pub struct Requirement {
    pub term: Term,
    pub allowed: Interval,
    pub context: Arc<Context>,
    pub failure: Failure,
    pub span: Span,
}

#[derive(Clone, Copy)]
pub enum Failure {
    Overflow(Type),
    CounterOverflow(Type),
    LocalBounds,
    Unsafe(&'static str),
}

impl Reader<'_> {
    fn requirement(
        &self,
        term: &Term,
        allowed: Interval,
        failure: Failure,
        span: Span,
    ) -> Requirement {
        Requirement {
            term: term.clone(),
            allowed,
            context: self.context.clone(),
            failure,
            span,
        }
    }

    pub(super) fn require(&mut self, term: &Term, allowed: Interval, failure: Failure, span: Span) {
        let requirement = self.requirement(term, allowed, failure, span);
        self.log.push(Finding::Requires(requirement));
    }

    /// Adds a doubt, unless the term is sure to stay in `allowed`.
    pub(super) fn doubt(
        &mut self,
        known: &mut Known,
        allowed: Interval,
        failure: Failure,
        span: Span,
    ) {
        let term = &known.term;
        self.steps += term.size() + known.doubts.len();
        let is_sure = self.with_prover(|it| match term.loads().is_empty() {
            true => it.escape(term, allowed).is_none(),
            false => it.interval(term).outside(allowed).is_none(),
        });
        if !is_sure {
            known.doubts.push(Doubt::Unproved(self.unproved.len()));
            let requirement = self.requirement(term, allowed, failure, span);
            self.unproved.push(requirement);
        }
    }

    /// For a term that safety rests on: its doubts must be settled.
    pub(super) fn rely_on(&mut self, doubts: &[Doubt], span: Span) {
        self.steps += doubts.len();
        for doubt in doubts {
            self.log.push(match *doubt {
                Doubt::Missing(variable) => Finding::Missing(variable, self.at(span)),
                Doubt::Unproved(it) => Finding::Requires(self.unproved[it].clone()),
            });
        }
    }

    pub(super) fn hazard(&mut self, why: &'static str, span: Span) {
        let refusal = Reason::Unsafe(why).at(self.at(span));
        self.log.push(Finding::Hazard(refusal));
    }

    pub(super) fn note(&mut self, note: Note, span: Span) {
        self.log.push(Finding::Note(note, self.at(span)));
    }

    pub(super) fn edit(&mut self, span: Span, text: &str) {
        let tokens = self.syntax.range(span);
        self.log.push(Finding::Edit(tokens, text.to_owned()));
    }

    /// The tokens of a node.
    pub(super) fn spell(&self, span: Span) -> String {
        Vec::from_iter(self.syntax.tokens(span).iter().map(|it| &*it.text)).join(" ")
    }
}
