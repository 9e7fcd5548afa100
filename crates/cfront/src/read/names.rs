//! What the names in the source stand for.

use std::collections::{BTreeMap, BTreeSet};

use kernroof_ir::{Constant, Interval};

use super::ctype::CType;
use crate::error::{Position, Refusal};
use crate::routine::Element;

#[derive(Clone)]
pub struct Binding {
    pub meaning: Meaning,
    /// Its number among the [`Outer`] names.
    pub outer: Option<usize>,
}

impl From<Meaning> for Binding {
    fn from(meaning: Meaning) -> Self {
        let outer = None;
        Self { meaning, outer }
    }
}

#[derive(Clone)]
pub enum Meaning {
    Variable(usize),
    /// A size or a counter that nothing declares.
    Undeclared(usize),
    Constant(Constant),
    /// A pointer, an array or a struct.
    Pointer(usize),
    Table(Table),
    Type(CType),
    /// It does no harm until it is used.
    Unusable(Refusal),
}

/// A table or a small array, as consecutive variables; or a row or an element of one.
#[derive(Clone)]
pub struct Table {
    pub start: Element,
    /// Of the axes that have no subscript yet.
    pub shape: Vec<i64>,
    pub is_static: bool,
}

/// A name from outside the loops, which the generated function has to provide.
pub struct Outer {
    pub name: String,
    pub provided: Provided,
    pub at: Position,
}

pub enum Provided {
    Scalar(usize),
    Pointer(usize),
    /// At file scope, with this text.
    Definition(String),
}

/// A pointer, array or struct variable.
pub struct Declared {
    pub ty: CType,
    /// Whether the compiler may assume that nothing else reaches its elements.
    pub is_restricted: bool,
    pub is_assignable: bool,
    /// If it holds only one struct or some scalars: the elements that the text gives it itself.
    pub storage: Option<i64>,
    pub at: Position,
}

/// What arrays have turned out to be, by their names.
#[derive(Clone, Default)]
pub struct Roles {
    /// Neither one struct nor a few scalars.
    pub in_memory: BTreeSet<String>,
    /// With the subscripts of the first and the last row.
    pub row_starts: BTreeMap<String, Interval>,
    pub lengths: BTreeSet<String>,
    /// Whether what has been read so far took one for something else.
    pub are_new: bool,
}

/// The same for all spellings of a size: `p.n` for `p->n`, and `n[0]` for `*n`.
pub fn plain_name(name: &str) -> String {
    let name = name.replace([' ', '(', ')'], "").replace("->", ".");
    match name.strip_prefix('*') {
        Some(pointer) if !pointer.contains('.') => format!("{pointer}[0]"),
        Some(member) => member.to_owned(),
        None => name,
    }
}
