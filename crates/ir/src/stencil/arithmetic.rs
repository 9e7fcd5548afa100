//! Fixes the order of sums and products, and places the fused multiply-adds.
//!
//! Factors and terms that are the same in every cell are gathered first, so that they are computed
//! once per sweep. Inside a sum that includes divisors: `a / dx² + b / dx²` multiplies by one
//! reciprocal, if the call's arguments leave that in range. A quotient that stands alone, or is rounded or compared, is a true division.

use super::state::{Context, Lowered, Lowering};
use super::typing::Kind;
use super::{Function, Node, NodeId, StencilError};
use crate::{Binary, Builder, Comparison, Constant, Math, Op, Type, Unary, ValueId};

/// Beyond this, `pow` is more accurate than repeated multiplication.
const MAX_EXPANDED_POWER: i128 = 32;

/// `± Π above / Π below`.
#[derive(Default)]
struct Factors {
    negative: bool,
    above: Vec<ValueId>,
    below: Vec<ValueId>,
}

/// `± value`, times a multiplier whose multiplication is left for a sum to fuse.
struct Term {
    negative: bool,
    multiplier: Option<ValueId>,
    value: ValueId,
}

impl Lowering<'_> {
    pub fn sum(&mut self, operands: &[NodeId], context: Context) -> Lowered {
        let mut terms = Vec::new();
        for &operand in operands {
            let use_reciprocals = self.use_reciprocals && !context.exact;
            terms.push(self.term(operand, context, use_reciprocals)?);
        }
        let terms = self.in_order(terms);
        let mut sum = self.complete(&terms[0]);
        for term in &terms[1..] {
            sum = match term.multiplier {
                Some(multiplier) => {
                    let multiplier = self.signed(term.negative, multiplier);
                    self.builder
                        .add(Op::MultiplyAdd(multiplier, term.value, sum), context.ty)
                }
                None if term.negative => self.builder.binary(Binary::Subtract, sum, term.value),
                None => self.builder.binary(Binary::Add, sum, term.value),
            };
        }
        Ok(sum)
    }

    /// Constant terms first, and those of a box plane by plane. Among the rest, one that needs no
    /// operation starts the chain.
    fn in_order(&mut self, terms: Vec<Term>) -> Vec<Term> {
        let factors = |term: &Term| [term.value, term.multiplier.unwrap_or(term.value)];
        let factors = Vec::from_iter(terms.iter().map(factors));
        let offsets = self.planes.of_box(&self.builder, &factors);
        let offsets = offsets.unwrap_or_else(|| vec![[0; 3]; terms.len()]);
        let mut terms = Vec::from_iter(terms.into_iter().zip(offsets));
        terms.sort_by_key(|&(ref term, offsets @ [plane, ..])| {
            let (varies, is_product) = (
                self.builder.get(term.value).varies,
                term.multiplier.is_some(),
            );
            (varies, plane, is_product, term.negative, offsets)
        });
        terms.into_iter().map(|(term, _)| term).collect()
    }

    pub fn product(&mut self, node: NodeId, context: Context) -> Lowered {
        let term = self.term(node, context, false)?;
        Ok(self.complete(&term))
    }

    fn complete(&mut self, term: &Term) -> ValueId {
        let first = self.signed(term.negative, term.multiplier.unwrap_or(term.value));
        match term.multiplier {
            Some(_) => self.builder.binary(Binary::Multiply, first, term.value),
            None => first,
        }
    }

    fn signed(&mut self, negative: bool, value: ValueId) -> ValueId {
        if negative {
            self.builder.unary(Unary::Negate, value)
        } else {
            value
        }
    }

    fn term(
        &mut self,
        node: NodeId,
        context: Context,
        use_reciprocals: bool,
    ) -> Result<Term, StencilError> {
        let mut factors = Factors::default();
        let nodes = match &self.stencil.nodes[node] {
            Node::Apply(Function::Mul, nodes) => nodes.as_slice(),
            _ => std::slice::from_ref(&node),
        };
        for &factor in nodes {
            self.gather(factor, context, &mut factors)?;
        }
        let Factors {
            negative,
            above,
            below,
        } = factors;
        let varies = |value: &ValueId| self.builder.get(*value).varies;
        let (varying, mut above): (Vec<_>, Vec<_>) = above.into_iter().partition(varies);
        let stays = |value: &ValueId| varies(value) || !use_reciprocals;
        let (below, hoisted): (Vec<_>, Vec<_>) = below.into_iter().partition(stays);
        if !hoisted.is_empty() {
            let dividend = self.quotient(&above, &[], context.ty);
            above = vec![self.quotient(&above, &hoisted, context.ty)];
            if !varying.is_empty() {
                (self.reciprocals).push(self.builder.is_in_range(above[0], dividend));
            }
        }
        above.extend(varying);
        Ok(match above.split_last() {
            Some((&value, rest)) if below.is_empty() => Term {
                negative,
                multiplier: self.multiply(rest),
                value,
            },
            _ => Term {
                negative,
                multiplier: None,
                value: self.quotient(&above, &below, context.ty),
            },
        })
    }

    fn gather(
        &mut self,
        node: NodeId,
        context: Context,
        factors: &mut Factors,
    ) -> Result<(), StencilError> {
        let ty = context.ty;
        match self.stencil.nodes[node] {
            Node::Integer(1) => {}
            Node::Integer(-1) => factors.negative ^= true,
            // Both are exact in float32. A power of two has an exact reciprocal, and multiplying
            // before dividing could overflow, so neither is done without need.
            Node::Rational(a, b)
                if b.count_ones() > 1
                    && a.unsigned_abs().max(b as u128) < 1 << 24
                    && (a.abs() == 1 || context.exact) =>
            {
                factors.negative ^= a < 0;
                factors
                    .above
                    .extend((a.abs() != 1).then(|| self.builder.integer(ty, a.abs())));
                factors.below.push(self.builder.integer(ty, b));
            }
            Node::Apply(Function::Pow, ref operands) => {
                let base = self.value(operands[0], context)?;
                let halves = match self.stencil.nodes[operands[1]] {
                    Node::Integer(exponent) => exponent.saturating_mul(2),
                    Node::Rational(halves, 2) => halves,
                    Node::Float(exponent) if (2.0 * exponent).fract() == 0.0 => {
                        (2.0 * exponent) as i128
                    }
                    _ => i128::MAX,
                };
                if halves.saturating_abs() > 2 * MAX_EXPANDED_POWER {
                    factors.above.push(self.general_power(operands, context)?);
                    return Ok(());
                }
                let side = if halves < 0 {
                    &mut factors.below
                } else {
                    &mut factors.above
                };
                let whole = halves.unsigned_abs() / 2;
                // A square stays two factors, so that a sum can fuse its multiplication.
                match whole {
                    0..=2 => side.extend(std::iter::repeat_n(base, whole as usize)),
                    _ => side.push(self.power(base, whole)),
                }
                side.extend((halves % 2 != 0).then(|| self.builder.unary(Unary::Sqrt, base)));
            }
            _ => factors.above.push(self.value(node, context)?),
        }
        Ok(())
    }

    fn multiply(&mut self, factors: &[ValueId]) -> Option<ValueId> {
        factors
            .iter()
            .copied()
            .reduce(|a, b| self.builder.binary(Binary::Multiply, a, b))
    }

    fn quotient(&mut self, above: &[ValueId], below: &[ValueId], ty: Type) -> ValueId {
        let above = self
            .multiply(above)
            .unwrap_or_else(|| self.builder.integer(ty, 1));
        let below = self.multiply(below);
        below.map_or(above, |below| {
            self.builder.binary(Binary::Divide, above, below)
        })
    }

    pub fn power(&mut self, base: ValueId, exponent: u128) -> ValueId {
        match exponent {
            0 => self.builder.integer(self.builder.get(base).ty, 1),
            1 => base,
            _ => {
                let half = self.power(base, exponent / 2);
                let square = self.builder.binary(Binary::Multiply, half, half);
                if exponent % 2 == 1 {
                    self.builder.binary(Binary::Multiply, square, base)
                } else {
                    square
                }
            }
        }
    }

    /// An integer to a whole, constant power, or -1 to any whole one.
    pub fn integer_power(&mut self, operands: &[NodeId], context: Context) -> Lowered {
        if let Node::Integer(-1) = self.stencil.nodes[operands[0]] {
            let (is_odd, one) = (
                self.is_odd(operands[1])?,
                self.builder.integer(context.ty, 1),
            );
            return Ok(self.builder.negated_if(is_odd, one));
        }
        let Node::Integer(exponent @ 0..) = self.stencil.nodes[operands[1]] else {
            return Err(StencilError::IntegerDivision(self.target.to_owned()));
        };
        let base = self.value(operands[0], context)?;
        Ok(self.power(base, exponent.unsigned_abs()))
    }

    /// `pow`, with the sign of an odd power also where the float type has no odd numbers.
    fn general_power(&mut self, operands: &[NodeId], context: Context) -> Lowered {
        let (base, inferred) = (self.value(operands[0], context)?, self.infer(operands[1])?);
        let constant = self.builder.as_constant(base).map(Constant::to_float);
        if constant == Some(-1.0) && inferred.kind == Kind::Real && !inferred.has_declared_float {
            let exponent = self.value(operands[1], Context::UNROUNDED)?;
            let sign = self.builder.alternating(exponent);
            return Ok(self.builder.convert(sign, context.ty));
        }
        let values = vec![base, self.value(operands[1], context)?];
        let power = self.builder.add(Op::Call(Math::Pow, values), context.ty);
        if inferred.kind > Kind::Integer || constant.is_some_and(|base| base >= 0.0) {
            return Ok(power);
        }
        let is_odd = self.is_odd(operands[1])?;
        if constant == Some(-1.0) {
            let one = self.builder.integer(context.ty, 1);
            return Ok(self.builder.negated_if(is_odd, one));
        }
        let is_negative = self.builder.is_negative(base);
        let flips = self.builder.binary(Binary::And, is_odd, is_negative);
        let size = self.builder.abs(power);
        let negated = self.builder.unary(Unary::Negate, size);
        Ok(self.builder.select(flips, negated, power))
    }

    fn is_odd(&mut self, node: NodeId) -> Lowered {
        let ty = self.infer(node)?.integer_type();
        let (value, one) = (
            self.value(node, Context::exact(ty))?,
            self.builder.integer(ty, 1),
        );
        let last_bit = self.builder.binary(Binary::And, value, one);
        Ok(self.builder.convert(last_bit, Type::Bool))
    }
}

impl Builder {
    /// `(-1)**exponent` in `float64`, which is NaN unless the exponent is whole.
    fn alternating(&mut self, exponent: ValueId) -> ValueId {
        let [half, one, minus_two, nan] = [0.5, 1.0, -2.0, f64::NAN].map(|value| self.real(value));
        let pairs = self.binary(Binary::Multiply, exponent, half);
        let pairs = self.unary(Unary::Floor, pairs);
        let rest = self.add(Op::MultiplyAdd(minus_two, pairs, exponent), Type::Float64);
        let sign = self.add(Op::MultiplyAdd(minus_two, rest, one), Type::Float64);
        let floor = self.unary(Unary::Floor, exponent);
        let is_whole = self.compare(Comparison::Equal, floor, exponent);
        self.select(is_whole, sign, nan)
    }
}
