//! Quotients of integers, rounded exactly.
//!
//! A rational function becomes one numerator over one denominator. That can scale the numerator
//! beyond 64 bits although the quotient is small. Then `float64` estimates the quotient, and the
//! numerator's low bits give what the estimate is off by.

use super::state::{Context, Fraction, Lowered, Lowering, Signed};
use super::typing::Kind;
use super::{Function, Node, NodeId, StencilError};
use crate::{Binary, Builder, Type, Unary, ValueId};

const INT64_SPAN: f64 = (1u128 << 63) as f64;
/// A `float64` estimate of a number up to here is off by less than `int64` holds.
const ESTIMABLE_SPAN: f64 = (1u128 << 108) as f64;

impl Fraction {
    /// Whether the numerator can overflow although nothing that the stencil's author wrote does.
    pub fn may_wrap(self) -> bool {
        self.is_scaled && self.span >= INT64_SPAN
    }
}

impl Lowering<'_> {
    fn inexact(&self) -> StencilError {
        StencilError::InexactRounding(self.target.to_owned())
    }

    /// A rational function of integers as a fraction of type `ty`.
    pub fn fraction(&mut self, node: NodeId, ty: Type) -> Result<Fraction, StencilError> {
        if let Some(&fraction) = self.memo.fractions.get(&(node, ty)) {
            return Ok(fraction);
        }
        let fraction = match self.stencil.nodes[node] {
            Node::Integer(value) => self.builder.ratio(ty, value, 1),
            Node::Rational(a, b) => self.builder.ratio(ty, a, b),
            _ if self.infer(node)?.kind <= Kind::Integer => {
                let above = self.value(node, Context::exact(ty))?;
                let below = self.builder.integer(ty, 1);
                self.builder.over(above, below)
            }
            Node::Symbol(symbol) => {
                let named = self.symbol(symbol)?.fraction.ok_or(self.inexact())?;
                Fraction {
                    above: self.builder.convert(named.above, ty),
                    below: self.builder.convert(named.below, ty),
                    ..named
                }
            }
            Node::Apply(function @ (Function::Add | Function::Mul), ref operands) => {
                let mut result = self.fraction(operands[0], ty)?;
                for &operand in &operands[1..] {
                    let next = self.fraction(operand, ty)?;
                    let combined = match function {
                        Function::Add => self.builder.add_fractions(result, next),
                        _ => self.builder.multiply_fractions(result, next),
                    };
                    result = combined.ok_or(self.inexact())?;
                }
                result
            }
            Node::Apply(Function::Pow, ref operands) => {
                let Node::Integer(exponent) = self.stencil.nodes[operands[1]] else {
                    return Err(self.inexact());
                };
                let base = self.fraction(operands[0], ty)?;
                if base.may_wrap() {
                    return Err(self.inexact());
                }
                let [a, b] =
                    [base.above, base.below].map(|part| self.power(part, exponent.unsigned_abs()));
                let [above, below] = if exponent < 0 { [b, a] } else { [a, b] };
                self.builder.over(above, below)
            }
            _ => return Err(self.inexact()),
        };
        self.memo.fractions.insert((node, ty), fraction);
        Ok(fraction)
    }

    /// A quotient rounded by `Floor`, `Ceil` or `IntDiv`, as a `ty`.
    pub fn rounded(&mut self, rounding: Function, node: NodeId, ty: Type) -> Lowered {
        let inferred = self.infer(node)?;
        let fraction = self.fraction(node, inferred.wide_integer_type())?;
        if inferred.mixes_signs() || fraction.may_wrap() {
            let value = self.rounded_with_sign(rounding, node)?;
            return Ok(self.builder.convert_signed(value, ty));
        }
        let (a, b) = self.builder.narrowed((fraction.above, fraction.below));
        let value = match rounding {
            Function::Floor => self.builder.floor_divide(a, b),
            Function::Ceil => self.builder.ceil_divide(a, b),
            _ => self.builder.binary(Binary::Divide, a, b),
        };
        Ok(self.builder.convert(value, ty))
    }

    /// [`Self::rounded`], where 64 bits do not hold the numerator.
    pub fn rounded_with_sign(
        &mut self,
        rounding: Function,
        node: NodeId,
    ) -> Result<Signed, StencilError> {
        let ty = self.infer(node)?.wide_integer_type();
        let fraction = self.fraction(node, ty)?;
        let divisor_fits = ty == Type::Int64 || self.builder.magnitude(fraction.below) < 1 << 63;
        if !divisor_fits {
            let [above, below] = self.signed_parts(node)?;
            return Ok(self.builder.divide_signed(rounding, above, below));
        }
        let estimate = self.estimate(node, fraction)?;
        Ok(self.builder.corrected(rounding, fraction, estimate))
    }

    /// The `float64` value of `node`, if it is near enough for `fraction` to correct it.
    pub fn estimate(&mut self, node: NodeId, fraction: Fraction) -> Lowered {
        if fraction.span > ESTIMABLE_SPAN {
            return Err(self.inexact());
        }
        self.value(node, Context::UNROUNDED)
    }

    /// The numerator and the denominator of a product of integers and their reciprocals.
    fn signed_parts(&mut self, node: NodeId) -> Result<[Signed; 2], StencilError> {
        let one = self.builder.signed_integer(1);
        Ok(match self.stencil.nodes[node] {
            _ if self.infer(node)?.kind <= Kind::Integer => [self.signed_value(node)?, one],
            Node::Rational(a, b) => [a, b].map(|part| self.builder.signed_integer(part)),
            Node::Apply(Function::Mul, ref factors) => {
                let mut parts = [one; 2];
                for &factor in factors {
                    let next = self.signed_parts(factor)?;
                    parts = [0, 1].map(|at| self.builder.multiply_signed(parts[at], next[at]));
                }
                parts
            }
            Node::Apply(Function::Pow, ref operands)
                if matches!(self.stencil.nodes[operands[1]], Node::Integer(-1)) =>
            {
                let [above, below] = self.signed_parts(operands[0])?;
                [below, above]
            }
            _ => return Err(self.inexact()),
        })
    }
}

impl Builder {
    fn over(&self, above: ValueId, below: ValueId) -> Fraction {
        Fraction {
            above,
            below,
            span: self.magnitude(above) as f64,
            is_scaled: false,
        }
    }

    fn ratio(&mut self, ty: Type, above: i128, below: i128) -> Fraction {
        let parts = [above, below].map(|part| self.integer(ty, part));
        Fraction {
            span: above.unsigned_abs() as f64,
            ..self.over(parts[0], parts[1])
        }
    }

    /// `left - right`.
    pub(super) fn subtract_fractions(
        &mut self,
        left: Fraction,
        right: Fraction,
    ) -> Option<Fraction> {
        let above = self.unary(Unary::Negate, right.above);
        self.add_fractions(left, Fraction { above, ..right })
    }

    /// Adds over the least common denominator where that is known, as the product of all
    /// denominators would soon overflow: a 5 × 5 mean has 25 of them. `None` if it could overflow.
    fn add_fractions(&mut self, left: Fraction, right: Fraction) -> Option<Fraction> {
        let (b, d, ty) = (left.below, right.below, self.get(left.below).ty);
        let [for_left, for_right] = match (self.as_constant(b), self.as_constant(d)) {
            _ if b == d => [self.integer(ty, 1); 2],
            (Some(b), Some(d)) => {
                let common = crate::lattice::gcd(b.to_integer(), d.to_integer());
                [d, b].map(|part| self.integer(ty, part.to_integer() / common.abs().max(1)))
            }
            _ => [d, b],
        };
        let keeps_denominator = self.is_one(for_left) || self.is_one(for_right);
        let [left, right] = [(left, for_left), (right, for_right)].map(|(fraction, factor)| {
            let factor = self.over(factor, factor);
            let product = self.multiply_fractions(fraction, factor)?;
            let is_scaled = product.is_scaled || self.as_constant(factor.above).is_none();
            Some(Fraction {
                span: fraction.span * factor.span,
                is_scaled,
                ..product
            })
        });
        let (left, right) = (left?, right?);
        (keeps_denominator || self.magnitude(left.below) < 1 << 63).then(|| Fraction {
            above: self.binary(Binary::Add, left.above, right.above),
            below: left.below,
            span: left.span + right.span,
            is_scaled: left.is_scaled || right.is_scaled,
        })
    }

    /// `None` if a constant denominator overflows.
    fn multiply_fractions(&mut self, left: Fraction, right: Fraction) -> Option<Fraction> {
        let constant = |value| self.as_constant(value).map(|value| value.to_integer());
        if let (Some(b), Some(d)) = (constant(left.below), constant(right.below)) {
            let range = self.get(left.below).ty.integer_range();
            b.checked_mul(d).filter(|product| range.contains(product))?;
        }
        let factors = [left, right].map(|part| constant(part.above).map(|_| part.span));
        let mut span = left.span * right.span;
        if factors == [None; 2] {
            // A product of variables is the author's, and overflows as any of theirs does.
            span = span.min(left.span.max(right.span).max(2.0 * INT64_SPAN));
        }
        let scales = match factors {
            [None, None] => false,
            [Some(by), None] | [None, Some(by)] => by > 1.0,
            [Some(a), Some(b)] => a.min(b) > 1.0 && span >= INT64_SPAN,
        };
        Some(Fraction {
            above: self.times(left.above, right.above),
            below: self.times(left.below, right.below),
            span,
            is_scaled: left.is_scaled || right.is_scaled || scales,
        })
    }

    fn is_one(&self, value: ValueId) -> bool {
        self.as_constant(value)
            .is_some_and(|value| value.bits() == 1)
    }

    /// An integer product in which a factor of one vanishes, so that equal denominators are seen.
    pub(super) fn times(&mut self, a: ValueId, b: ValueId) -> ValueId {
        match (self.is_one(a), self.is_one(b)) {
            (true, _) => b,
            (_, true) => a,
            _ => self.binary(Binary::Multiply, a, b),
        }
    }

    /// Rounds a fraction whose denominator `int64` holds, given a `float64` estimate of its value.
    fn corrected(&mut self, rounding: Function, fraction: Fraction, estimate: ValueId) -> Signed {
        let [above, below] =
            [fraction.above, fraction.below].map(|part| self.convert(part, Type::Int64));
        let half = self.real(0.5);
        let nearest = self.binary(Binary::Add, estimate, half);
        let nearest = self.unary(Unary::Floor, nearest);
        let (size, negative) = (self.abs(nearest), self.is_negative(nearest));
        let size = self.convert(size, Type::UInt64);
        let guess = self.negated_if(negative, size);
        let guess = self.convert(guess, Type::Int64);
        let covered = self.binary(Binary::Multiply, guess, below);
        let rest = self.binary(Binary::Subtract, above, covered);
        let errors = [
            self.floor_divide(rest, below),
            self.ceil_divide(rest, below),
        ];
        let [floor, ceiling] = errors.map(|error| {
            let bits = self.binary(Binary::Add, guess, error);
            self.with_sign_of(bits, estimate)
        });
        let value = match rounding {
            Function::Floor => floor,
            Function::Ceil => ceiling,
            _ => self.select_signed(floor.negative, ceiling, floor),
        };
        let (divides, zero) = (self.convert(below, Type::Bool), self.signed_integer(0));
        self.select_signed(divides, value, zero)
    }

    pub(super) fn signed_integer(&mut self, value: i128) -> Signed {
        Signed {
            bits: self.integer(Type::UInt64, value),
            negative: self.constant((value < 0).into()),
        }
    }

    fn multiply_signed(&mut self, a: Signed, b: Signed) -> Signed {
        let [left, right] = [a, b].map(|factor| self.size_of(factor));
        let size = self.times(left, right);
        let negative = self.binary(Binary::Xor, a.negative, b.negative);
        self.with_sign(size, negative)
    }
}
