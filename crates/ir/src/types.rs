//! Element types, and single values of them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::half::Half;

/// The type of an array element, a scalar or an intermediate value. Named as in NumPy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Type {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float16,
    BFloat16,
    Float32,
    Float64,
}

impl Type {
    /// The size in bytes.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::Int8 | Self::UInt8 => 1,
            Self::Int16 | Self::UInt16 | Self::Float16 | Self::BFloat16 => 2,
            Self::Int32 | Self::UInt32 | Self::Float32 => 4,
            Self::Int64 | Self::UInt64 | Self::Float64 => 8,
        }
    }

    /// The size in bits.
    pub fn bits(self) -> u32 {
        8 * self.size() as u32
    }

    /// Whether this is a float of any width.
    pub fn is_float(self) -> bool {
        self.is_half() || matches!(self, Self::Float32 | Self::Float64)
    }

    /// Whether this is a float of 16 bits, which is only loaded, converted and stored.
    pub fn is_half(self) -> bool {
        matches!(self, Self::Float16 | Self::BFloat16)
    }

    /// The type in which its values are computed.
    pub fn computed(self) -> Self {
        if self.is_half() { Self::Float32 } else { self }
    }

    /// Whether this is a signed or unsigned integer.
    pub fn is_integer(self) -> bool {
        !self.is_float() && self != Self::Bool
    }

    /// Whether this is a signed integer.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64)
    }

    /// The values that an integer type holds.
    pub fn integer_range(self) -> std::ops::RangeInclusive<i128> {
        match self {
            Self::Bool => 0..=1,
            _ if self.is_signed() => -(1 << (self.bits() - 1))..=(1 << (self.bits() - 1)) - 1,
            _ => 0..=(1 << self.bits()) - 1,
        }
    }

    /// NumPy's name for the type.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Int8 => "int8",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::UInt8 => "uint8",
            Self::UInt16 => "uint16",
            Self::UInt32 => "uint32",
            Self::UInt64 => "uint64",
            Self::Float16 => "float16",
            Self::BFloat16 => "bfloat16",
            Self::Float32 => "float32",
            Self::Float64 => "float64",
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A typed value. Equality is of bit patterns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Constant {
    ty: Type,
    /// The value's bytes in the low end, the rest zero.
    bits: u64,
}

impl Constant {
    /// The value whose bytes are the low end of `bits`. Any non-zero byte is a true `bool`.
    pub fn from_bits(ty: Type, bits: u64) -> Self {
        let bits = bits & (u64::MAX >> (64 - ty.bits()));
        let bits = if ty == Type::Bool { bits.min(1) } else { bits };
        Self { ty, bits }
    }

    /// `value` as a `ty`: wrapped around for an integer, rounded for a float.
    pub fn from_integer(ty: Type, value: i128) -> Self {
        match ty {
            Type::Bool => (value != 0).into(),
            Type::Float16 | Type::BFloat16 => Self::from_float(ty, value as f64),
            Type::Float32 => (value as f32).into(),
            Type::Float64 => (value as f64).into(),
            _ => Self::from_bits(ty, value as u64),
        }
    }

    /// `value` as a `ty`. For an integer it is truncated and saturated, and NaN is zero.
    pub fn from_float(ty: Type, value: f64) -> Self {
        match ty {
            Type::Bool => (value != 0.0).into(),
            Type::Float16 => Self::from_bits(ty, Half::FLOAT16.encode(value)),
            Type::BFloat16 => Self::from_bits(ty, Half::BFLOAT16.encode(value)),
            Type::Float32 => (value as f32).into(),
            Type::Float64 => value.into(),
            _ => {
                let range = ty.integer_range();
                Self::from_integer(ty, (value as i128).clamp(*range.start(), *range.end()))
            }
        }
    }

    /// The value's type.
    pub fn ty(self) -> Type {
        self.ty
    }

    /// The value's bytes in the low end of a word.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value as an integer; a float is truncated.
    pub fn to_integer(self) -> i128 {
        let unused = 64 - self.ty.bits();
        match self.ty {
            ty if ty.is_float() => self.to_float() as i128,
            ty if ty.is_signed() => i128::from((self.bits << unused) as i64 >> unused),
            _ => i128::from(self.bits),
        }
    }

    /// The value as a `float64`, which is exact for all float types.
    pub fn to_float(self) -> f64 {
        match self.ty {
            Type::Float16 => Half::FLOAT16.decode(self.bits),
            Type::BFloat16 => Half::BFLOAT16.decode(self.bits),
            Type::Float32 => f32::from_bits(self.bits as u32).into(),
            Type::Float64 => f64::from_bits(self.bits),
            _ => self.to_integer() as f64,
        }
    }

    /// The value as another type, by the rules of [`Self::from_integer`] and [`Self::from_float`].
    pub fn convert(self, ty: Type) -> Self {
        if self.ty.is_float() {
            Self::from_float(ty, self.to_float())
        } else {
            Self::from_integer(ty, self.to_integer())
        }
    }

    /// Whether the bit patterns are equal, with all NaNs counted as one.
    pub fn same_as(self, other: Self) -> bool {
        self == other || (self.to_float().is_nan() && other.to_float().is_nan())
    }
}

impl From<bool> for Constant {
    fn from(value: bool) -> Self {
        Self::from_bits(Type::Bool, value.into())
    }
}

impl From<f32> for Constant {
    fn from(value: f32) -> Self {
        Self::from_bits(Type::Float32, value.to_bits().into())
    }
}

impl From<f64> for Constant {
    fn from(value: f64) -> Self {
        Self::from_bits(Type::Float64, value.to_bits())
    }
}

impl fmt::Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ty {
            Type::Float16 | Type::BFloat16 | Type::Float32 => {
                write!(f, "{:?}", self.to_float() as f32)
            }
            Type::Float64 => write!(f, "{:?}", self.to_float()),
            _ => write!(f, "{}", self.to_integer()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_truncate_and_saturate_into_integers() {
        let convert = |value: f64, ty| Constant::from(value).convert(ty).to_integer();
        assert_eq!(convert(-2.9, Type::Int32), -2);
        assert_eq!(convert(300.0, Type::UInt8), 255);
        assert_eq!(convert(-1.0, Type::UInt64), 0);
        assert_eq!(convert(f64::INFINITY, Type::Int64), i64::MAX.into());
        assert_eq!(convert(f64::NAN, Type::Int16), 0);
    }

    #[test]
    fn integers_wrap_around_into_narrower_ones() {
        let wide = Constant::from_integer(Type::Int32, 200);
        assert_eq!(wide.convert(Type::Int8).to_integer(), -56);
        assert_eq!(Constant::from_integer(Type::UInt16, -1).to_integer(), 65535);
    }
}
