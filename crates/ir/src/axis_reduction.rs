//! Reductions along some of a nest's loops, into an array that follows only the others.
//!
//! A cell loads an element of the result, [combines](Op::Combine) it with its term and stores it. So
//! bounds, races and footprints need know nothing more, and the cells count as ordered. The order of
//! the terms is not that of the cells, though, but one tree that every schedule keeps: the innermost
//! reduced loop comes first, and along each, neighbours are paired, then neighbouring pairs, and so on.
//! The element's old value comes last.

use crate::{
    Access, ArrayId, Body, Builder, LoopId, Nest, Op, Placement, Race, Reduction, ValueId, Variable,
};

impl Body {
    /// The element that each such reduction goes into. A body that has any stores nothing else, and
    /// all of them follow the same loops.
    pub fn axis_results(&self) -> impl Iterator<Item = &Access> {
        let is_combined = |value: ValueId| matches!(self[value].op, Op::Combine(..));
        (self.stores()).filter_map(move |(result, value)| is_combined(value).then_some(result))
    }

    /// How it reduces into `array`, along some axes or all.
    pub fn reduction_into(&self, array: ArrayId) -> Option<Reduction> {
        self.iter()
            .find_map(|(_, instruction)| match instruction.op {
                Op::Reduce(kind, result, _) => (result == array).then_some(kind),
                Op::Store(ref result, value) => match self[value].op {
                    Op::Combine(kind, ..) => (result.array == array).then_some(kind),
                    _ => None,
                },
                _ => None,
            })
    }

    /// Whether it has any along axes.
    pub fn reduces_along_axes(&self) -> bool {
        self.axis_results().next().is_some()
    }
}

impl Placement<'_> {
    /// A result changes at a time that depends on the schedule, so nothing else may lie there.
    pub fn check_axis_results(&self) -> Result<(), Race> {
        let body = &self.nest().body;
        for result in body.axis_results() {
            let others = body.accesses().map(|own| own.array);
            (others.filter(|&other| self.spans_overlap(result.array, other)))
                .try_for_each(|other| self.check_one_field(result.array, other))?;
        }
        Ok(())
    }
}

impl Nest {
    /// The loops that its [results](Body::axis_results) do not follow, outermost first.
    pub fn reduced_loops(&self) -> Vec<LoopId> {
        let Some(result) = self.body.axis_results().next() else {
            return Vec::new();
        };
        let is_reduced = |&along: &LoopId| {
            let mut subscripts = result.subscripts.iter();
            subscripts.all(|subscript| subscript.coefficient(Variable::Counter(along)) == 0)
        };
        (0..self.loops.len())
            .map(LoopId)
            .filter(is_reduced)
            .collect()
    }

    /// The nest that only computes the terms, with an [`Op::Reduce`] for each result in turn.
    pub fn terms(&self) -> Self {
        let (mut builder, mut renamed) = (Builder::default(), Vec::<ValueId>::new());
        let mut combined = None;
        for (_, instruction) in self.body.iter() {
            let op = instruction.op.map_operands(|operand| renamed[operand.0]);
            renamed.push(match (op, combined) {
                (Op::Combine(kind, _, term), _) => {
                    combined = Some(kind);
                    term
                }
                (Op::Store(result, term), Some(kind)) => {
                    builder.add(Op::Reduce(kind, result.array, term), instruction.ty)
                }
                (op, _) => builder.add(op, instruction.ty),
            });
        }
        Self {
            loops: self.loops.clone(),
            body: builder.finish(),
        }
    }

    /// The same nest, with its reductions into these `arrays` in turn.
    pub fn reducing_into(&self, arrays: &[ArrayId]) -> Self {
        let mut nest = self.clone();
        let results = nest.body.0.iter_mut().filter_map(|own| match &mut own.op {
            Op::Reduce(_, result, _) => Some(result),
            _ => None,
        });
        results.zip(arrays).for_each(|(result, &new)| *result = new);
        nest
    }
}
