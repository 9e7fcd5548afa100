//! When a kernel may multiply by a reciprocal in place of dividing.

use smallvec::SmallVec;

use crate::evaluate::evaluate;
use crate::{
    Batch, Binary, Body, Builder, Comparison, Constant, Kernel, Layout, Op, ScalarId, Type,
    ValueId, Variable,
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

    /// The test of a `batch` of the `single` kernel, unless its problems can differ in it.
    pub fn of_batch(&self, batch: &Batch, single: &Kernel) -> Option<Self> {
        let mut test = self.0.clone();
        for instruction in &mut test.0 {
            if let Op::Variable(variable) = &mut instruction.op {
                *variable = batch.variable(single, *variable)?;
            }
        }
        Some(Self(test))
    }

    /// A kernel whose cells make the test themselves, and take the results of the one that `multiplies`
    /// if it holds, or else of the one that `divides`.
    pub fn in_each_cell(&self, multiplies: &Kernel, divides: &Kernel) -> Kernel {
        let mut kernel = multiplies.clone();
        for (nest, other) in kernel.nests.iter_mut().zip(&divides.nests) {
            nest.body = self.choosing(&nest.body, &other.body);
        }
        kernel
    }

    /// The effects of the `first` body if it holds, and else those of the `second`, which has the same kinds.
    fn choosing(&self, first: &Body, second: &Body) -> Body {
        let (mut builder, mut test) = (Builder::default(), Vec::new());
        builder.copy_to_next_effect(&self.0, &mut test);
        let (suits, mut values) = (test[test.len() - 1], [Vec::new(), Vec::new()]);
        while let Some(effect) = builder.copy_to_next_effect(first, &mut values[0])
            && let Some(other) = builder.copy_to_next_effect(second, &mut values[1])
        {
            let mut others = other.operands().into_iter();
            let chosen =
                effect.map_operands(|own| builder.either(suits, own, others.next().unwrap_or(own)));
            let done = builder.add(chosen, first[ValueId(values[0].len())].ty);
            values.iter_mut().for_each(|values| values.push(done));
        }
        builder.finish()
    }
}

impl Builder {
    /// Goes on with a `body` whose instructions so far have become these `values`. It stops before an
    /// effect, and gives that with its new operands.
    fn copy_to_next_effect(&mut self, body: &Body, values: &mut Vec<ValueId>) -> Option<Op> {
        for instruction in &body.0[values.len()..] {
            let op = instruction.op.map_operands(|operand| values[operand.0]);
            if op.is_effect() {
                return Some(op);
            }
            values.push(self.add(op, instruction.ty));
        }
        None
    }

    /// As [`Self::select`], but before a conversion, since the types of storage have no operations, and before
    /// a term is combined.
    fn either(&mut self, condition: ValueId, a: ValueId, b: ValueId) -> ValueId {
        match (&self.get(a).op, &self.get(b).op) {
            _ if a == b => a,
            (&Op::Convert(x), &Op::Convert(y)) if self.get(x).ty == self.get(y).ty => {
                let chosen = self.either(condition, x, y);
                self.convert(chosen, self.get(a).ty)
            }
            (&Op::Combine(kind, old, x), &Op::Combine(_, _, y)) => {
                let term = self.either(condition, x, y);
                self.add(Op::Combine(kind, old, term), self.get(a).ty)
            }
            _ => self.select(condition, a, b),
        }
    }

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
