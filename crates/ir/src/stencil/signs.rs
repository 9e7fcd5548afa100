//! Integers of 65 bits, for `uint64` values beside negative ones, which no type holds together.
//!
//! Sums and products have the right low 64 bits in any type. Their sign comes from the same formula
//! in `float64`, or from those bits where it is too near zero for that to tell.

use super::state::{Context, Lowering, Signed};
use super::{Function, Node, NodeId, StencilError};
use crate::{Binary, Builder, Comparison, Constant, Type, Unary, ValueId};

/// An estimate below this, however rough, is of a number that `int64` holds.
const NEAR_ZERO: f64 = (1u64 << 62) as f64;

impl Lowering<'_> {
    /// The value of a node that is an integer.
    pub fn signed_value(&mut self, node: NodeId) -> Result<Signed, StencilError> {
        if let Some(&value) = self.memo.signed.get(&node) {
            return Ok(value);
        }
        let inferred = self.infer(node)?;
        let value = match self.stencil.nodes[node] {
            _ if !inferred.mixes_signs() => {
                let value = self.value(node, Context::exact(inferred.wide_integer_type()))?;
                let negative = if inferred.may_be_negative {
                    self.builder.is_negative(value)
                } else {
                    self.builder.constant(false.into())
                };
                let bits = self.builder.convert(value, Type::UInt64);
                Signed { bits, negative }
            }
            Node::Symbol(symbol) => self.symbol(symbol)?.signed.expect("it mixes signs"),
            Node::Apply(function, ref operands) if function.heeds_signs() => {
                self.signed_call(function, operands)?
            }
            _ => {
                let bits = self.value(node, Context::exact(Type::UInt64))?;
                let estimate = self.value(node, Context::UNROUNDED)?;
                self.builder.with_sign_of(bits, estimate)
            }
        };
        self.memo.signed.insert(node, value);
        Ok(value)
    }

    /// A function of integers that [heeds signs](Function::heeds_signs).
    pub fn signed_call(
        &mut self,
        function: Function,
        operands: &[NodeId],
    ) -> Result<Signed, StencilError> {
        use Function::*;
        if let Floor | Ceil = function {
            return self.rounded_with_sign(function, operands[0]);
        }
        let values = operands.iter().map(|&operand| self.signed_value(operand));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let (builder, first) = (&mut self.builder, values[0]);
        let size = builder.size_of(first);
        Ok(match function {
            Abs => Signed {
                bits: size,
                negative: builder.constant(false.into()),
            },
            Sign => {
                let is_nonzero = builder.convert(size, Type::Bool);
                let size = builder.convert(is_nonzero, Type::UInt64);
                builder.with_sign(size, first.negative)
            }
            Min | Max => values[1..].iter().fold(first, |a, &b| {
                let is_less = builder.is_less(a, b);
                let [then, otherwise] = if function == Min { [a, b] } else { [b, a] };
                builder.select_signed(is_less, then, otherwise)
            }),
            _ => builder.divide_signed(function, first, values[1]),
        })
    }
}

impl Builder {
    pub(super) fn real(&mut self, value: f64) -> ValueId {
        self.constant(Constant::from(value))
    }

    /// Whether a `float64` estimate is of a number that `int64` holds.
    pub(super) fn is_near_zero(&mut self, estimate: ValueId) -> ValueId {
        let (size, limit) = (self.abs(estimate), self.real(NEAR_ZERO));
        self.compare(Comparison::Less, size, limit)
    }

    /// The integer with these low 64 bits that lies near a `float64` estimate.
    pub(super) fn with_sign_of(&mut self, bits: ValueId, estimate: ValueId) -> Signed {
        let is_near = self.is_near_zero(estimate);
        let small = self.convert(bits, Type::Int64);
        let [by_bits, by_estimate] = [small, estimate].map(|value| self.is_negative(value));
        Signed {
            bits: self.convert(bits, Type::UInt64),
            negative: self.select(is_near, by_bits, by_estimate),
        }
    }

    /// `size` or its opposite.
    pub(super) fn with_sign(&mut self, size: ValueId, negative: ValueId) -> Signed {
        let is_nonzero = self.convert(size, Type::Bool);
        Signed {
            bits: self.negated_if(negative, size),
            negative: self.binary(Binary::And, negative, is_nonzero),
        }
    }

    pub(super) fn negated_if(&mut self, condition: ValueId, value: ValueId) -> ValueId {
        let negated = self.unary(Unary::Negate, value);
        self.select(condition, negated, value)
    }

    pub(super) fn size_of(&mut self, value: Signed) -> ValueId {
        self.negated_if(value.negative, value.bits)
    }

    /// The value as a `ty`: rounded for a float, and wrapped for an integer.
    pub(super) fn convert_signed(&mut self, value: Signed, ty: Type) -> ValueId {
        if !ty.is_float() {
            return self.convert(value.bits, ty);
        }
        let size = self.size_of(value);
        let size = self.convert(size, ty);
        self.negated_if(value.negative, size)
    }

    pub(super) fn select_signed(&mut self, condition: ValueId, a: Signed, b: Signed) -> Signed {
        Signed {
            bits: self.select(condition, a.bits, b.bits),
            negative: self.select(condition, a.negative, b.negative),
        }
    }

    pub(super) fn is_less(&mut self, a: Signed, b: Signed) -> ValueId {
        let signs_differ = self.binary(Binary::Xor, a.negative, b.negative);
        let by_bits = self.compare(Comparison::Less, a.bits, b.bits);
        self.select(signs_differ, a.negative, by_bits)
    }

    /// A quotient (`Floor`, `Ceil`, `IntDiv`) or a remainder (`Mod`, `IntRem`).
    pub(super) fn divide_signed(&mut self, function: Function, a: Signed, b: Signed) -> Signed {
        let [above, below] = [a, b].map(|value| self.size_of(value));
        let rest = self.binary(Binary::Remainder, above, below);
        let is_inexact = self.convert(rest, Type::Bool);
        let signs_differ = self.binary(Binary::Xor, a.negative, b.negative);
        let rounds_outwards = match function {
            Function::Floor | Function::Mod => signs_differ,
            Function::Ceil => self.unary(Unary::Not, signs_differ),
            _ => self.constant(false.into()),
        };
        let goes_beyond = self.binary(Binary::And, is_inexact, rounds_outwards);
        match function {
            Function::IntRem => self.with_sign(rest, a.negative),
            Function::Mod => {
                let complement = self.binary(Binary::Subtract, below, rest);
                let size = self.select(goes_beyond, complement, rest);
                self.with_sign(size, b.negative)
            }
            _ => {
                let size = self.binary(Binary::Divide, above, below);
                let extra = self.convert(goes_beyond, Type::UInt64);
                let size = self.binary(Binary::Add, size, extra);
                self.with_sign(size, signs_differ)
            }
        }
    }
}
