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

#[derive(Clone)]
pub enum Meaning {
    Variable(usize),
    /// A size or a counter that nothing declares.
    Undeclared(usize),
    Constant(Constant),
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

/// A pointer or array variable.
pub struct Declared {
    pub ty: CType,
    /// Whether the compiler may assume that nothing else reaches its elements.
    pub is_restricted: bool,
    pub is_assignable: bool,
    pub at: Position,
}
