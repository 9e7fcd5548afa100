//! Comparisons that round neither side, where one is an integer or a quotient of integers.

use super::state::{Context, Fraction, Lowered, Lowering, Signed};
use super::typing::Kind;
use super::{Function, Node, NodeId, StencilError};
use crate::{Binary, Builder, Comparison, Meaning, Type, Unary, ValueId};

/// Which of two values is the greater. None of the three holds for a NaN.
#[derive(Clone, Copy)]
struct Order {
    less: ValueId,
    equal: ValueId,
    greater: ValueId,
}

impl Lowering<'_> {
    /// `Eq`, `Ne`, `Lt`, `Le`, `Gt` or `Ge` of two sides.
    pub fn comparison(&mut self, function: Function, sides: &[NodeId]) -> Lowered {
        use Function::*;
        if let Some(order) = self.exact_order(sides[0], sides[1])? {
            return Ok(match function {
                Eq => order.equal,
                Ne => self.builder.unary(Unary::Not, order.equal),
                Lt => order.less,
                Gt => order.greater,
                Le => self.builder.binary(Binary::Or, order.less, order.equal),
                _ => self.builder.binary(Binary::Or, order.greater, order.equal),
            });
        }
        let inferred = self.joined(sides)?;
        let whole = (inferred.kind == Kind::Fraction)
            .then(|| self.cross_multiplied(sides, inferred.wide_integer_type()));
        let sides = match whole.flatten() {
            Some(sides) => sides,
            None => self.values(sides, self.exact_context(inferred))?,
        };
        let (comparison, a, b) = match function {
            Eq => (Comparison::Equal, 0, 1),
            Ne => (Comparison::NotEqual, 0, 1),
            Lt => (Comparison::Less, 0, 1),
            Le => (Comparison::LessOrEqual, 0, 1),
            Gt => (Comparison::Less, 1, 0),
            _ => (Comparison::LessOrEqual, 1, 0),
        };
        Ok(self.builder.compare(comparison, sides[a], sides[b]))
    }

    /// The order of two sides that no one type holds.
    fn exact_order(&mut self, left: NodeId, right: NodeId) -> Result<Option<Order>, StencilError> {
        let inferred = self.joined(&[left, right])?;
        match inferred.kind {
            Kind::Integer if inferred.mixes_signs() => {
                let (left, right) = (self.signed_value(left)?, self.signed_value(right)?);
                Ok(Some(self.builder.order_of_signed(left, right)))
            }
            Kind::Fraction => self.order_of_fractions(left, right),
            Kind::Real if self.would_round(left, right)? => self.beside_real(left, right).map(Some),
            Kind::Real if self.would_round(right, left)? => {
                let order = self.beside_real(right, left)?;
                Ok(Some(Order {
                    less: order.greater,
                    greater: order.less,
                    ..order
                }))
            }
            _ => Ok(None),
        }
    }

    fn would_round(&mut self, integer: NodeId, real: NodeId) -> Result<bool, StencilError> {
        let inferred = self.infer(integer)?;
        // A position is compared with data in their precision, but must meet a parameter exactly.
        let meets_parameter = self.is_position(integer) && self.untyped_parameter(real).is_some();
        Ok(inferred.kind == Kind::Integer && (inferred.has_many_digits || meets_parameter))
    }

    fn beside_real(&mut self, integer: NodeId, real: NodeId) -> Result<Order, StencilError> {
        let (inferred, real_inferred) = (self.infer(integer)?, self.infer(real)?);
        let mut context = Context::UNROUNDED;
        if real_inferred.has_declared_float {
            context = self.exact_context(real_inferred);
        }
        let limit = self.value(real, context)?;
        let limit = self.builder.convert(limit, Type::Float64);
        let estimate = self.value(integer, Context::UNROUNDED)?;
        let by_estimate = self.builder.order(estimate, limit);
        let is_computed =
            inferred.mixes_signs() || matches!(self.stencil.nodes[integer], Node::Apply(..));
        let ty = if is_computed {
            Type::Int64
        } else {
            inferred.integer_type()
        };
        let value = self.value(integer, Context::exact(inferred.wide_integer_type()))?;
        let fits_float = self.builder.magnitude(value) <= 1 << f64::MANTISSA_DIGITS;
        if fits_float && self.builder.get(limit).varies {
            return Ok(by_estimate);
        }
        let excess = match self.untyped_parameter(real) {
            Some(parameter) if !fits_float => self.reread(parameter, Type::Int64, Meaning::Excess),
            _ => self.builder.integer(Type::Int64, 0),
        };
        if !is_computed {
            let value = self.value(integer, Context::exact(ty))?;
            return Ok(self.builder.order_beside_real(value, limit, excess));
        }
        let small = self.builder.convert(value, ty);
        let by_bits = self.builder.order_beside_real(small, limit, excess);
        if self.builder.magnitude(value) < 1 << 63 {
            return Ok(by_bits);
        }
        let is_near = self.builder.is_near_zero(estimate);
        Ok(Order {
            less: self.builder.select(is_near, by_bits.less, by_estimate.less),
            equal: (self.builder).select(is_near, by_bits.equal, by_estimate.equal),
            greater: (self.builder).select(is_near, by_bits.greater, by_estimate.greater),
        })
    }

    /// Both sides as fractions, if their denominators are positive constants.
    fn over_constants(&mut self, sides: &[NodeId], ty: Type) -> Option<[Fraction; 2]> {
        let [left, right] = [0, 1].map(|at| self.fraction(sides[at], ty).ok());
        let is_positive = |side: &Fraction| {
            let below = self.builder.as_constant(side.below);
            below.is_some_and(|below| below.to_integer() > 0)
        };
        Some([left.filter(is_positive)?, right.filter(is_positive)?])
    }

    /// The order of such fractions, if 64 bits do not hold a numerator.
    fn order_of_fractions(
        &mut self,
        left: NodeId,
        right: NodeId,
    ) -> Result<Option<Order>, StencilError> {
        let inferred = self.joined(&[left, right])?;
        let sides = self.over_constants(&[left, right], inferred.wide_integer_type());
        let Some([a, b]) =
            sides.filter(|[a, b]| inferred.mixes_signs() || a.may_wrap() || b.may_wrap())
        else {
            return Ok(None);
        };
        let inexact = StencilError::InexactRounding(self.target.to_owned());
        let gap = self.builder.subtract_fractions(a, b).ok_or(inexact)?;
        let (a, b) = (self.estimate(left, gap)?, self.estimate(right, gap)?);
        let estimate = self.builder.binary(Binary::Subtract, a, b);
        let below = self.builder.convert(gap.below, Type::Float64);
        let estimate = self.builder.binary(Binary::Multiply, estimate, below);
        let above = self.builder.with_sign_of(gap.above, estimate);
        // Far from zero the low bits can still be zero, so they are made not to be.
        let (is_near, one) = (
            self.builder.is_near_zero(estimate),
            self.builder.signed_integer(1),
        );
        let bits = self.builder.select(is_near, above.bits, one.bits);
        let zero = self.builder.signed_integer(0);
        Ok(Some(
            self.builder.order_of_signed(Signed { bits, ..above }, zero),
        ))
    }

    /// Integers that compare as the two rational `sides` do, if their denominators are constants.
    fn cross_multiplied(&mut self, sides: &[NodeId], ty: Type) -> Option<Vec<ValueId>> {
        let [(a, b), (c, d)] = self
            .over_constants(sides, ty)?
            .map(|side| (side.above, side.below));
        let builder = &mut self.builder;
        let products = [builder.times(a, d), builder.times(c, b)];
        let is_safe = |product, factor| product == factor || builder.magnitude(product) < 1 << 63;
        if is_safe(products[0], a) && is_safe(products[1], c) {
            return Some(products.into());
        }
        if b == d {
            return Some(vec![a, c]);
        }
        if builder.magnitude(b) * builder.magnitude(d) >= 1 << 63 {
            return None;
        }
        // The products could overflow, so the whole parts decide, and then the remainders.
        let wholes = [(a, b), (c, d)].map(|(a, b)| builder.floor_divide(a, b));
        let tie = builder.compare(Comparison::Equal, wholes[0], wholes[1]);
        let sides = [(a, b, d, wholes[0]), (c, d, b, wholes[1])].map(|(a, b, other, whole)| {
            let remainder = builder.modulo(a, b);
            let scaled = builder.times(remainder, other);
            builder.select(tie, scaled, whole)
        });
        Some(sides.into())
    }
}

impl Builder {
    fn order(&mut self, a: ValueId, b: ValueId) -> Order {
        Order {
            less: self.compare(Comparison::Less, a, b),
            equal: self.compare(Comparison::Equal, a, b),
            greater: self.compare(Comparison::Less, b, a),
        }
    }

    fn order_of_signed(&mut self, a: Signed, b: Signed) -> Order {
        let (less, greater) = (self.is_less(a, b), self.is_less(b, a));
        let differ = self.binary(Binary::Or, less, greater);
        Order {
            less,
            equal: self.unary(Unary::Not, differ),
            greater,
        }
    }

    /// The order of an integer and of a `float64` plus an `int64` that is below its last digit. All
    /// but the last comparisons are of the latter two, and so are usually made once for all cells.
    fn order_beside_real(&mut self, integer: ValueId, real: ValueId, excess: ValueId) -> Order {
        let ty = self.get(integer).ty;
        let range = ty.integer_range();
        let [lowest, beyond] = [*range.start(), range.end() + 1].map(|end| self.real(end as f64));
        let floor = self.unary(Unary::Floor, real);
        let falls_short = self.is_negative(excess);
        let [too_low, not_too_high] = [lowest, beyond].map(|end| {
            let order = self.order(floor, end);
            self.select(order.equal, falls_short, order.less)
        });
        let is_number = self.compare(Comparison::Equal, real, real);
        let [too_high, inside] =
            [(not_too_high, is_number), (too_low, not_too_high)].map(|(no, yes)| {
                let no = self.unary(Unary::Not, no);
                self.binary(Binary::And, no, yes)
            });
        let saturates = self.compare(Comparison::Equal, floor, beyond);
        let parts = [floor, saturates, excess].map(|part| self.convert(part, ty));
        let whole = self.binary(Binary::Add, parts[0], parts[1]);
        let whole = self.binary(Binary::Add, whole, parts[2]);
        let is_whole = self.compare(Comparison::Equal, floor, real);
        let order = self.order(integer, whole);
        let at_most = self.compare(Comparison::LessOrEqual, integer, whole);
        let less = self.select(is_whole, order.less, at_most);
        let can_equal = self.binary(Binary::And, inside, is_whole);
        Order {
            less: self.select(inside, less, too_high),
            equal: self.binary(Binary::And, can_equal, order.equal),
            greater: self.select(inside, order.greater, too_low),
        }
    }
}
