//! Types: an arithmetic element under any number of pointers and array axes.

use lang_c::span::Span;

use super::values::Doubt;
use crate::routine::Numeric;

#[derive(Clone, Debug)]
pub struct CType {
    pub element: Numeric,
    /// Outermost first.
    pub axes: Vec<Axis>,
}

#[derive(Clone, Debug)]
pub enum Axis {
    Pointer,
    /// `[]`.
    Open,
    Array(Extent),
}

#[derive(Clone, Debug)]
pub struct Extent {
    pub length: i64,
    /// Its spelling, unless that is all literals.
    pub formula: Option<String>,
    pub doubts: Vec<Doubt>,
    pub span: Span,
}

impl Axis {
    pub fn length(&self) -> Option<i64> {
        match self {
            Self::Array(extent) => Some(extent.length),
            Self::Pointer | Self::Open => None,
        }
    }
}

impl CType {
    /// Declares `name`, which may bring qualifiers along.
    pub fn declare(&self, name: &str, mut length: impl FnMut(&Extent) -> String) -> String {
        let wrap = |inner: String, axis: &Axis| match axis {
            Axis::Pointer => format!("*{inner}"),
            Axis::Open => format!("{inner}[]"),
            Axis::Array(extent) if inner.starts_with('*') => {
                format!("({inner})[{}]", length(extent))
            }
            Axis::Array(extent) => format!("{inner}[{}]", length(extent)),
        };
        let declarator = self.axes.iter().fold(name.to_owned(), wrap);
        format!("{} {declarator}", self.element.c_name())
    }
}
