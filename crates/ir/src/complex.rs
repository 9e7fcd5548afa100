//! Complex arguments. A body knows only their real and imaginary parts.
//!
//! A complex field is an array of floats with a further, last axis of two. A complex result is two
//! arrays of one name, each with a part as its member, and a complex scalar is two scalars.

use crate::{Array, ArrayId, Kernel, Meaning, Scalar, Type};

/// One of the two floats of a complex number, in the order in which they lie in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Part {
    Real,
    Imaginary,
}

impl Part {
    pub(crate) const BOTH: [Self; 2] = [Self::Real, Self::Imaginary];

    /// Python's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Real => "real",
            Self::Imaginary => "imag",
        }
    }
}

impl Type {
    /// NumPy's name for the complex numbers whose parts have this type.
    pub fn complex_name(self) -> &'static str {
        if self == Self::Float32 {
            "complex64"
        } else {
            "complex128"
        }
    }
}

impl Array {
    /// The part that it is, if it is one of a complex result.
    pub fn part(&self) -> Option<Part> {
        let is_member = |part: &Part| self.member.as_deref() == Some(part.name());
        (Part::BOTH.into_iter().find(is_member)).filter(|_| self.is_complex)
    }

    /// The dtype of the caller's array.
    pub fn dtype(&self) -> &'static str {
        if self.is_complex {
            self.element.complex_name()
        } else {
            self.element.name()
        }
    }

    /// The shape that the kernel sees of a field, if the caller's has this `shape`.
    pub fn seen_shape(&self, shape: &[i64]) -> Vec<i64> {
        Vec::from_iter(shape.iter().copied().chain(self.is_complex.then_some(2)))
    }
}

impl Kernel {
    /// The part of a complex value that one of its scalars is.
    pub fn part_of(&self, scalar: &Scalar) -> Option<Part> {
        match scalar.meaning {
            Meaning::Part(part) => Some(part),
            Meaning::Reduced(ArrayId(result)) => self.arrays[result].part(),
            _ => None,
        }
    }
}
