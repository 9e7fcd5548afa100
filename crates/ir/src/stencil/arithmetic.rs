//! Fixes the order of sums and products, and places the fused multiply-adds.
//!
//! Factors and terms that are the same in every cell are gathered first, so that they are computed
//! once per sweep. Inside a sum that includes divisors: `a / dx² + b / dx²` multiplies by one
//! reciprocal. A quotient that stands alone, or is rounded or compared, is a true division.

use super::lower::{Context, Fraction, Lowered, Lowering};
use super::typing::Kind;
use super::{Function, Node, NodeId, StencilError};
use crate::{Binary, Comparison, Math, Op, Type, Unary, ValueId};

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
            terms.push(self.term(operand, context, !context.exact)?);
        }
        // Constant terms first; then one that needs no operation, to start the chain.
        terms.sort_by_key(|term| {
            let varies = self.builder.get(term.value).varies;
            (varies, term.multiplier.is_some(), term.negative)
        });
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
            above = vec![self.quotient(&above, &hoisted, context.ty)];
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
                    let operands = vec![base, self.value(operands[1], context)?];
                    factors
                        .above
                        .push(self.builder.add(Op::Call(Math::Pow, operands), ty));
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

    fn power(&mut self, base: ValueId, exponent: u128) -> ValueId {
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

    /// An integer to a whole, constant power.
    pub fn integer_power(&mut self, operands: &[NodeId], context: Context) -> Lowered {
        let Node::Integer(exponent @ 0..) = self.stencil.nodes[operands[1]] else {
            return Err(StencilError::IntegerDivision(self.target.to_owned()));
        };
        let base = self.value(operands[0], context)?;
        Ok(self.power(base, exponent.unsigned_abs()))
    }

    /// A rational function of integers as one numerator over one denominator, both of type `ty`.
    pub fn fraction(&mut self, node: NodeId, ty: Type) -> Result<Fraction, StencilError> {
        if let Some(&fraction) = self.memo.fractions.get(&(node, ty)) {
            return Ok(fraction);
        }
        let inexact = StencilError::InexactRounding(self.target.to_owned());
        let fraction = match self.stencil.nodes[node] {
            _ if self.nature(node)?.kind <= Kind::Integer => (
                self.value(node, Context { ty, exact: true })?,
                self.builder.integer(ty, 1),
            ),
            Node::Rational(a, b) => (self.builder.integer(ty, a), self.builder.integer(ty, b)),
            Node::Symbol(symbol) => {
                let (a, b) = self.bindings[symbol]
                    .and_then(|it| it.fraction)
                    .ok_or(inexact)?;
                (self.builder.convert(a, ty), self.builder.convert(b, ty))
            }
            Node::Apply(function @ (Function::Add | Function::Mul), ref operands) => {
                let mut result = self.fraction(operands[0], ty)?;
                for &operand in &operands[1..] {
                    let next = self.fraction(operand, ty)?;
                    result = match function {
                        Function::Add => self.add_fractions(result, next).ok_or(inexact.clone())?,
                        _ => (self.times(result.0, next.0), self.times(result.1, next.1)),
                    };
                }
                result
            }
            Node::Apply(Function::Pow, ref operands) => {
                let Node::Integer(exponent) = self.stencil.nodes[operands[1]] else {
                    return Err(inexact);
                };
                let (a, b) = self.fraction(operands[0], ty)?;
                let [a, b] = [a, b].map(|it| self.power(it, exponent.unsigned_abs()));
                if exponent < 0 { (b, a) } else { (a, b) }
            }
            _ => return Err(inexact),
        };
        self.memo.fractions.insert((node, ty), fraction);
        Ok(fraction)
    }

    /// Integers that compare as the two rational `sides` do, if their denominators are constants.
    pub fn cross_multiplied(&mut self, sides: &[NodeId], ty: Type) -> Option<Vec<ValueId>> {
        let ((a, b), (c, d)) = (
            self.fraction(sides[0], ty).ok()?,
            self.fraction(sides[1], ty).ok()?,
        );
        let is_positive = |it| {
            self.builder
                .as_constant(it)
                .is_some_and(|it| it.to_integer() > 0)
        };
        if !is_positive(b) || !is_positive(d) {
            return None;
        }
        let products = [self.times(a, d), self.times(c, b)];
        let is_safe =
            |product, factor| product == factor || self.builder.magnitude(product) < 1 << 63;
        if is_safe(products[0], a) && is_safe(products[1], c) {
            return Some(products.into());
        }
        // The products could overflow, so the whole parts decide, and then the remainders.
        let wholes = [(a, b), (c, d)].map(|(a, b)| self.builder.floor_divide(a, b));
        let tie = self
            .builder
            .compare(Comparison::Equal, wholes[0], wholes[1]);
        let sides = [(a, b, d, wholes[0]), (c, d, b, wholes[1])].map(|(a, b, other, whole)| {
            let remainder = self.builder.modulo(a, b);
            let scaled = self.times(remainder, other);
            self.builder.select(tie, scaled, whole)
        });
        Some(sides.into())
    }

    /// Adds over the least common denominator where that is known, as the product of all
    /// denominators would soon overflow: a 5 × 5 mean has 25 of them. `None` if different variable
    /// denominators could make it overflow.
    fn add_fractions(&mut self, (a, b): Fraction, (c, d): Fraction) -> Option<Fraction> {
        let ty = self.builder.get(b).ty;
        let (for_left, for_right) = match (self.builder.as_constant(b), self.builder.as_constant(d))
        {
            _ if b == d => (self.builder.integer(ty, 1), self.builder.integer(ty, 1)),
            (Some(b), Some(d)) => {
                let common = crate::lattice::gcd(b.to_integer(), d.to_integer())
                    .abs()
                    .max(1);
                let [b, d] = [b, d].map(|it| self.builder.integer(ty, it.to_integer() / common));
                (d, b)
            }
            _ => (d, b),
        };
        let (left, right) = (self.times(a, for_left), self.times(c, for_right));
        let sum = (
            self.builder.binary(Binary::Add, left, right),
            self.times(b, for_left),
        );
        let is_constant = |it| self.builder.as_constant(it).is_some();
        let is_safe = |it| self.builder.magnitude(it) < 1 << 63;
        let by_constants = is_constant(for_left) && is_constant(for_right);
        // A whole number beside a quotient is scaled no more than the quotient's author would.
        let one_is_whole = [b, d].iter().any(|&it| {
            self.builder
                .as_constant(it)
                .is_some_and(|it| it.bits() == 1)
        });
        (by_constants || one_is_whole || (is_safe(sum.0) && is_safe(sum.1))).then_some(sum)
    }

    /// An integer product in which a factor of one vanishes, so that equal denominators are seen.
    fn times(&mut self, a: ValueId, b: ValueId) -> ValueId {
        let is_one = |it| {
            self.builder
                .as_constant(it)
                .is_some_and(|it| it.bits() == 1)
        };
        match (is_one(a), is_one(b)) {
            (true, _) => b,
            (_, true) => a,
            _ => self.builder.binary(Binary::Multiply, a, b),
        }
    }
}
