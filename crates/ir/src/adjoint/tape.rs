//! Keeps what the way back through a phase needs of values that change.
//!
//! That is either the values themselves, one for each cell, or copies of the arrays that they are computed
//! from, whichever is less. A rule that is linear in what changes needs neither.

use super::cells::{Cells, Cuboid};
use super::collect::Frame;
use super::{Phase, Role, Step};
use crate::{Access, ArrayId, Builder, Instruction, LoopId, Nest, Op, ValueId, Variable};

/// The tape of one phase.
#[derive(Default)]
pub(super) struct Tape {
    /// Forward values, each with its place.
    values: Vec<(ValueId, Access)>,
    /// Arrays, each with its copy.
    copies: Vec<(ArrayId, ArrayId)>,
}

impl Tape {
    /// For the values that are `needed`, by value, if these arrays are `changing`.
    pub fn new(
        step: &mut Step,
        phase: &Phase,
        needed: &[bool],
        changing: &[bool],
        is_sequential: bool,
    ) -> Self {
        let (body, mut changes) = (&phase.nest.body, Vec::<bool>::new());
        for (_, Instruction { op, .. }) in body.iter() {
            let reads_changes = op.array().is_some_and(|own| changing[own.0]);
            changes.push(reads_changes || op.operands().iter().any(|own| changes[own.0]));
        }
        let all = (0..body.len()).map(ValueId);
        let values = Vec::from_iter(all.filter(|own| needed[own.0] && changes[own.0]));
        let is_behind = body.behind(values.iter().copied());
        let read = body.iter().filter(|(own, _)| is_behind[own.0]);
        let mut arrays = Vec::from_iter(read.filter_map(|(_, own)| own.op.array()));
        arrays.retain(|own| changing[own.0]);
        arrays.sort_unstable();
        arrays.dedup();

        let cells = Cells::of(&phase.nest).hull().volume();
        let value_bytes = values.iter().map(|&own| body[own].ty.size() as i64 * cells);
        let bytes = |own: &ArrayId| step.layouts[own.0].span(step.element(*own).size()).end;
        if !is_sequential && arrays.iter().map(bytes).sum::<i64>() < value_bytes.sum() {
            let copy = |&own: &ArrayId| (own, step.add_like(own, step.element(own), Role::Tape));
            let copies = arrays.iter().map(copy).collect();
            return Self {
                copies,
                ..Self::default()
            };
        }
        let frame = Frame::new(step, phase, &vec![0; phase.nest.loops.len()]);
        let place = |own: ValueId| (own, frame.cell(frame.add(step, body[own].ty, Role::Tape)));
        let values = values.into_iter().map(place).collect();
        Self {
            values,
            ..Self::default()
        }
    }

    /// The `phase`, with what fills the tape.
    pub fn taping(&self, step: &Step, phase: &Phase, is_sequential: bool) -> Vec<Phase> {
        let mut phases = Vec::from_iter(self.copies.iter().map(|&own| copying(step, phase, own)));
        if self.values.is_empty() {
            phases.push(phase.clone());
            return phases;
        }
        // Further stores would change the order of a sum's terms.
        let body = &phase.nest.body;
        let is_apart = !is_sequential && (body.reduces() || body.reduces_along_axes());
        let (mut builder, mut renamed) = (Builder::default(), Vec::<ValueId>::new());
        for (_, instruction) in body.iter() {
            let op = instruction.op.map_operands(|operand| renamed[operand.0]);
            let is_left = is_apart && op.is_effect();
            renamed.push(if is_left {
                ValueId(0)
            } else {
                builder.add(op, instruction.ty)
            });
        }
        for (value, place) in &self.values {
            builder.add(Op::Store(place.clone(), renamed[value.0]), body[*value].ty);
        }
        let mut taping = phase.clone();
        taping.nest.body = builder.finish();
        phases.push(taping);
        phases.extend(is_apart.then(|| phase.clone()));
        phases
    }

    /// A builder that has the forward values of `phase`, and its own for each.
    pub fn primals(&self, phase: &Phase) -> (Builder, Vec<ValueId>) {
        let (mut builder, mut renamed) = (Builder::default(), Vec::<ValueId>::new());
        for (value, instruction) in phase.nest.body.iter() {
            let mut op = instruction.op.map_operands(|operand| renamed[operand.0]);
            let copy = self.copies.iter().find(|own| op.array() == Some(own.0));
            if let Some((_, place)) = self.values.iter().find(|own| own.0 == value) {
                op = Op::Load(place.clone());
            } else if let (Op::Load(access), Some(&(_, copy))) = (&mut op, copy) {
                access.array = copy;
            }
            let is_left = op.is_effect();
            renamed.push(if is_left {
                ValueId(0)
            } else {
                builder.add(op, instruction.ty)
            });
        }
        (builder, renamed)
    }
}

fn copying(step: &Step, phase: &Phase, (array, copy): (ArrayId, ArrayId)) -> Phase {
    let (mut builder, mut shape) = (Builder::default(), step.layouts[array.0].shape.clone());
    let counters = (0..shape.len()).map(|axis| Variable::Counter(LoopId(axis)).into());
    let subscripts = counters.collect();
    let access = Access { array, subscripts };
    let value = step.load(&mut builder, access.clone());
    builder.add(Op::Store(access.of(copy), value), step.element(copy));
    // A result has no axis, but a nest needs a loop.
    shape.resize(shape.len().max(1), 1);
    Phase {
        name: format!("tape of {}", phase.name),
        nest: Nest {
            loops: Cuboid::whole(&shape).loops(),
            body: builder.finish(),
        },
        borders: Vec::new(),
        trusts_lists: false,
    }
}
