//! When a kernel may multiply by a reciprocal in place of dividing.

use smallvec::SmallVec;

use crate::evaluate::evaluate;
use crate::{
    Binary, Body, Builder, Comparison, Constant, Layout, Op, ScalarId, Type, ValueId, Variable,
};

/// A test of a call's arguments: whether each reciprocal that its cells share has all its digits.
#[derive(Clone, Debug)]
pub struct Reciprocals(Body);

impl Reciprocals {
    /// The test that all `conditions` hold, unless they always do. None differs from cell to cell.
    pub(super) fn of(builder: &mut Builder, conditions: &[ValueId]) -> Option<Self> {
        let always = builder.constant(true.into());
        let doubtful = conditions.iter().copied().filter(|&holds| holds != always);
        let all = doubtful.reduce(|a, b| builder.binary(Binary::And, a, b))?;
        Some(Self(builder.needed_for(|value, _| value == all)))
    }

    /// The scalars that it depends on.
    pub fn scalars(&self) -> impl Iterator<Item = ScalarId> {
        (self.0.iter()).filter_map(|(_, instruction)| match instruction.op {
            Op::Variable(Variable::Scalar(scalar)) => Some(scalar),
            _ => None,
        })
    }

    /// Whether the kernel may be called with these arguments.
    pub fn suit(&self, layouts: &[Layout], scalars: &[Constant]) -> bool {
        let mut values = SmallVec::<[Option<Constant>; 64]>::new();
        for (_, instruction) in self.0.iter() {
            values.push(match instruction.op {
                Op::Variable(Variable::Scalar(scalar)) => Some(scalars[scalar.0]),
                Op::Variable(Variable::Extent(array, axis)) => (layouts[array.0].shape.get(axis))
                    .map(|&extent| Constant::from_integer(Type::Int64, extent.into())),
                ref op => evaluate(op, instruction.ty, |operand| values[operand.0]),
            });
        }
        values.last() == Some(&Some(true.into()))
    }
}

impl Builder {
    /// Whether `quotient`, whose dividend is `above`, has neither overflowed nor underflowed.
    pub(super) fn is_in_range(&mut self, quotient: ValueId, above: ValueId) -> ValueId {
        let ty = self.get(quotient).ty;
        let least = match ty {
            Type::Float32 => f32::MIN_POSITIVE.into(),
            _ => f64::MIN_POSITIVE,
        };
        let [zero, least, infinity] =
            [0.0, least, f64::INFINITY].map(|end| self.constant(Constant::from_float(ty, end)));
        let size = self.abs(quotient);
        let is_large = self.compare(Comparison::LessOrEqual, least, size);
        let is_nothing = self.compare(Comparison::Equal, above, zero);
        let keeps_digits = self.binary(Binary::Or, is_large, is_nothing);
        let is_finite = self.compare(Comparison::Less, size, infinity);
        self.binary(Binary::And, keeps_digits, is_finite)
    }
}
