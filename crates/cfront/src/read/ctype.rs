//! Types: a number or a struct under any number of pointers and array axes.

use std::sync::Arc;

use lang_c::span::Span;

use super::values::Doubt;
use crate::error::Result;
use crate::routine::Numeric;
use crate::text::Fixed;

#[derive(Clone, Debug)]
pub struct CType {
    pub element: Base,
    /// Outermost first.
    pub axes: Vec<Axis>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Base {
    Number(Numeric),
    /// With its tag.
    Struct(Arc<str>),
}

/// The definition of a struct.
pub struct Record {
    pub tag: Arc<str>,
    /// Where it stands in the text that was parsed.
    pub start: usize,
    pub members: Vec<Member>,
    /// `None` if a member's is not known.
    pub layout: Option<Layout>,
    /// Whether it stands outside all loops and called functions.
    pub is_outer: bool,
}

#[derive(Clone)]
pub struct Member {
    pub name: String,
    /// A refusal does no harm until the member is used.
    pub ty: Result<CType>,
    pub offset: i64,
    pub is_restricted: bool,
    pub fixed: Fixed,
}

/// In bytes.
#[derive(Clone, Copy)]
pub struct Layout {
    pub size: i64,
    pub align: i64,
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

impl From<Numeric> for CType {
    fn from(number: Numeric) -> Self {
        let (element, axes) = (Base::Number(number), Vec::new());
        Self { element, axes }
    }
}

impl Base {
    pub fn c_name(&self) -> String {
        match self {
            Self::Number(number) => number.c_name().to_owned(),
            Self::Struct(tag) => format!("struct {tag}"),
        }
    }
}

impl CType {
    pub fn as_number(&self) -> Option<Numeric> {
        match self.element {
            Base::Number(number) if self.axes.is_empty() => Some(number),
            _ => None,
        }
    }

    /// Whether it holds its elements itself, and no pointers to them.
    pub fn is_inline(&self) -> bool {
        self.axes.iter().all(|axis| axis.length().is_some())
    }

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
