//! Builds a [`Body`]: equal operations are made once, constants are folded and what no store needs
//! is dropped. None of this changes a result's bits.
//!
//! Operations that C leaves undefined or that devices do differently (minimum, sign, floor
//! division, wide shifts) are defined here in terms of the total ones.

use std::collections::HashMap;

use crate::evaluate::evaluate;
use crate::{
    Binary, Body, Comparison, Constant, Instruction, Math, Op, Type, Unary, ValueId, Variable,
};

/// A body under construction.
#[derive(Clone, Debug, Default)]
pub struct Builder {
    body: Body,
    known: HashMap<(Op, Type), ValueId>,
    /// The loads since the last store, which could have changed any element of any array.
    loaded: HashMap<Op, ValueId>,
    /// For each integer value, a bound on its magnitude.
    magnitudes: Vec<u128>,
}

impl Builder {
    /// The instruction that defines `value`.
    pub fn get(&self, value: ValueId) -> &Instruction {
        &self.body[value]
    }

    /// The value, if it is a literal.
    pub fn as_constant(&self, value: ValueId) -> Option<Constant> {
        match self.body[value].op {
            Op::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    /// Adds any operation, with a result of `ty`.
    pub fn add(&mut self, op: Op, ty: Type) -> ValueId {
        let folded = evaluate(&op, ty, |operand| self.as_constant(operand));
        let op = folded.map_or(op, Op::Constant);
        let known = match &op {
            Op::Load(_) | Op::Gather(_) => self.loaded.get(&op),
            Op::Store(..) | Op::Scatter(..) | Op::Reduce(..) => None,
            _ => self.known.get(&(op.clone(), ty)),
        };
        if let Some(&value) = known {
            return value;
        }
        let value = ValueId(self.body.len());
        match &op {
            Op::Load(_) | Op::Gather(_) => drop(self.loaded.insert(op.clone(), value)),
            Op::Store(..) | Op::Scatter(..) => self.loaded.clear(),
            _ => drop(self.known.insert((op.clone(), ty), value)),
        }
        let varies = matches!(op, Op::Variable(Variable::Counter(_)) | Op::Reduce(..))
            || op.access().is_some()
            || op.is_indirect()
            || op
                .operands()
                .iter()
                .any(|&operand| self.body[operand].varies);
        self.magnitudes.push(self.bound(&op, ty));
        self.body.0.push(Instruction { op, ty, varies });
        value
    }

    /// A bound on the magnitude of an integer value.
    pub fn magnitude(&self, value: ValueId) -> u128 {
        self.magnitudes[value.0]
    }

    fn bound(&self, op: &Op, ty: Type) -> u128 {
        let of = |value: ValueId| self.magnitudes[value.0];
        let any = ty.integer_range().end().unsigned_abs() + 1;
        let bound = match *op {
            _ if ty.is_float() => u128::MAX,
            Op::Constant(constant) => constant.to_integer().unsigned_abs(),
            // No memory holds a longer axis.
            Op::Variable(Variable::Counter(_) | Variable::Extent(..)) => 1 << 48,
            // A negative value that becomes unsigned is large.
            _ if !ty.is_signed() => any,
            Op::Convert(a) | Op::Unary(_, a) => of(a),
            Op::Select(_, a, b) => of(a).max(of(b)),
            Op::Binary(Binary::Add | Binary::Subtract, a, b) => of(a).saturating_add(of(b)),
            Op::Binary(Binary::Multiply, a, b) => of(a).saturating_mul(of(b)),
            Op::Binary(Binary::Divide, a, _) => of(a),
            Op::Binary(Binary::Remainder, a, b) => of(a).min(of(b)),
            _ => any,
        };
        if ty.is_float() { bound } else { bound.min(any) }
    }

    /// Both integers as `int32` if they always fit it, as dividing those is several times faster.
    pub fn narrowed(&mut self, (a, b): (ValueId, ValueId)) -> (ValueId, ValueId) {
        if [a, b]
            .iter()
            .any(|value| self.magnitudes[value.0] >= 1 << 30)
        {
            return (a, b);
        }
        (self.convert(a, Type::Int32), self.convert(b, Type::Int32))
    }

    /// A literal.
    pub fn constant(&mut self, constant: Constant) -> ValueId {
        self.add(Op::Constant(constant), constant.ty())
    }

    /// A whole number as a literal of `ty`.
    pub fn integer(&mut self, ty: Type, value: i128) -> ValueId {
        self.constant(Constant::from_integer(ty, value))
    }

    /// An operation on one value.
    pub fn unary(&mut self, op: Unary, a: ValueId) -> ValueId {
        self.add(Op::Unary(op, a), self.get(a).ty)
    }

    /// An operation on two values of one type.
    pub fn binary(&mut self, op: Binary, a: ValueId, b: ValueId) -> ValueId {
        self.add(Op::Binary(op, a, b), self.get(a).ty)
    }

    /// Compares two values of one type.
    pub fn compare(&mut self, op: Comparison, a: ValueId, b: ValueId) -> ValueId {
        self.add(Op::Compare(op, a, b), Type::Bool)
    }

    /// `a` if the condition holds, else `b`.
    pub fn select(&mut self, condition: ValueId, a: ValueId, b: ValueId) -> ValueId {
        match self.as_constant(condition) {
            Some(holds) if holds.bits() != 0 => a,
            Some(_) => b,
            None => self.add(Op::Select(condition, a, b), self.get(a).ty),
        }
    }

    /// `a` as a `ty`.
    pub fn convert(&mut self, a: ValueId, ty: Type) -> ValueId {
        match self.get(a).ty {
            from if from == ty => a,
            // A copy needs no rounding.
            Type::Float32 if ty.is_half() => match self.get(a).op {
                Op::Convert(stored) if self.get(stored).ty == ty => stored,
                _ => self.add(Op::Convert(a), ty),
            },
            Type::Float64 if ty.is_half() => self.add(Op::Convert(a), ty),
            from if (from.is_half() || ty.is_half()) && ty != Type::Float32 => {
                let computed = self.convert(a, Type::Float32);
                self.convert(computed, ty)
            }
            Type::Bool => {
                let (one, zero) = (self.integer(ty, 1), self.integer(ty, 0));
                self.select(a, one, zero)
            }
            _ if ty == Type::Bool => self.compare_with_zero(Comparison::NotEqual, a),
            _ => self.add(Op::Convert(a), ty),
        }
    }

    fn compare_with_zero(&mut self, op: Comparison, a: ValueId) -> ValueId {
        let zero = self.integer(self.get(a).ty, 0);
        self.compare(op, a, zero)
    }

    /// Whether a float or an integer is below zero.
    pub fn is_negative(&mut self, a: ValueId) -> ValueId {
        self.compare_with_zero(Comparison::Less, a)
    }

    /// The smaller value, or NaN if either is one.
    pub fn minimum(&mut self, a: ValueId, b: ValueId) -> ValueId {
        let first = self.compare(Comparison::Less, a, b);
        self.select_or_nan(first, a, b)
    }

    /// The larger value, or NaN if either is one.
    pub fn maximum(&mut self, a: ValueId, b: ValueId) -> ValueId {
        let first = self.compare(Comparison::Less, b, a);
        self.select_or_nan(first, a, b)
    }

    fn select_or_nan(&mut self, first: ValueId, a: ValueId, b: ValueId) -> ValueId {
        let is_number = self.as_constant(a).is_some_and(|a| !a.to_float().is_nan());
        if is_number || !self.get(a).ty.is_float() {
            return self.select(first, a, b);
        }
        let is_nan = self.compare(Comparison::NotEqual, a, a);
        let first = self.binary(Binary::Or, first, is_nan);
        self.select(first, a, b)
    }

    /// The magnitude of a float or an integer.
    pub fn abs(&mut self, a: ValueId) -> ValueId {
        if self.get(a).ty.is_float() {
            return self.unary(Unary::Abs, a);
        }
        let negative = self.is_negative(a);
        let negated = self.unary(Unary::Negate, a);
        self.select(negative, negated, a)
    }

    /// -1 or 1; a zero or a NaN stays as it is.
    pub fn sign(&mut self, a: ValueId) -> ValueId {
        let [minus_one, zero, one] = [-1, 0, 1].map(|whole| self.integer(self.get(a).ty, whole));
        let negative = self.compare(Comparison::Less, a, zero);
        let positive = self.compare(Comparison::Less, zero, a);
        let otherwise = self.select(positive, one, a);
        self.select(negative, minus_one, otherwise)
    }

    /// The remainder with the divisor's sign, as Python's `%`.
    pub fn modulo(&mut self, a: ValueId, b: ValueId) -> ValueId {
        let (remainder, wrong_sign) = self.remainder(a, b);
        let corrected = self.binary(Binary::Add, remainder, b);
        self.select(wrong_sign, corrected, remainder)
    }

    /// The integer quotient rounded down, as Python's `//`.
    pub fn floor_divide(&mut self, a: ValueId, b: ValueId) -> ValueId {
        let (_, wrong_sign) = self.remainder(a, b);
        let quotient = self.binary(Binary::Divide, a, b);
        let correction = self.convert(wrong_sign, self.get(a).ty);
        self.binary(Binary::Subtract, quotient, correction)
    }

    /// The integer quotient rounded up.
    pub fn ceil_divide(&mut self, a: ValueId, b: ValueId) -> ValueId {
        let (remainder, _) = self.remainder(a, b);
        let floor = self.floor_divide(a, b);
        let inexact = self.convert(remainder, Type::Bool);
        let correction = self.convert(inexact, self.get(a).ty);
        self.binary(Binary::Add, floor, correction)
    }

    /// C's remainder, and whether its sign is the opposite of the divisor's.
    fn remainder(&mut self, a: ValueId, b: ValueId) -> (ValueId, ValueId) {
        let remainder = match self.get(a).ty {
            ty if ty.is_float() => self.add(Op::Call(Math::Fmod, vec![a, b]), ty),
            _ => self.binary(Binary::Remainder, a, b),
        };
        let inexact = self.convert(remainder, Type::Bool);
        let [x, y] = [remainder, b].map(|value| self.compare_with_zero(Comparison::Less, value));
        let signs_differ = self.binary(Binary::Xor, x, y);
        (remainder, self.binary(Binary::And, inexact, signs_differ))
    }

    /// A shift as in NumPy: a count beyond the width, or below zero, shifts every bit out.
    pub fn shift(&mut self, direction: Binary, a: ValueId, count: ValueId) -> ValueId {
        let ty = self.get(a).ty;
        let [zero, last] = [0, ty.bits() - 1].map(|count| self.integer(ty, count.into()));
        let not_negative = self.compare(Comparison::LessOrEqual, zero, count);
        let not_wide = self.compare(Comparison::LessOrEqual, count, last);
        let in_range = self.binary(Binary::And, not_negative, not_wide);
        let emptied = match direction {
            Binary::ShiftRight if ty.is_signed() => self.binary(direction, a, last),
            _ => zero,
        };
        let shifted = self.binary(direction, a, count);
        self.select(in_range, shifted, emptied)
    }

    /// All that has been added.
    pub(crate) fn body(&self) -> &Body {
        &self.body
    }

    /// The body, without the instructions that no store or reduction needs.
    pub fn finish(self) -> Body {
        self.needed_for(|_, op| op.is_effect())
    }

    /// The instructions that `is_wanted` picks, and those that they need.
    pub(crate) fn needed_for(&self, is_wanted: impl Fn(ValueId, &Op) -> bool) -> Body {
        let wanted =
            (self.body.iter()).filter(|(value, instruction)| is_wanted(*value, &instruction.op));
        let needed = self.body.behind(wanted.map(|(value, _)| value));
        let mut body = Body::default();
        let mut renamed = Vec::with_capacity(needed.len());
        for (value, instruction) in self.body.iter() {
            renamed.push(ValueId(body.len()));
            if needed[value.0] {
                let op = instruction.op.map_operands(|operand| renamed[operand.0]);
                body.0.push(Instruction { op, ..*instruction });
            }
        }
        body
    }
}
