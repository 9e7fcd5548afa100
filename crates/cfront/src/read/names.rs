//! What the names in the source stand for.

use kernroof_ir::Constant;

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
