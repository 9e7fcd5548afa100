//! The outputs that matter only in the last step: each step makes them anew, and only others like them
//! are computed from them. A reduction that is only watched is one.

use super::PlacedStep;
use crate::{ArrayId, Body, Builder, Op, ValueId};

pub(super) fn outputs(step: PlacedStep) -> Vec<ArrayId> {
    let kernel = &step.program.kernel;
    let mut is_needed = Vec::from_iter(step.arrays().map(|array| !starts_afresh(step, array)));
    // Without its readers, a total over all steps would pass for one that is only watched.
    let totals = Vec::from_iter(step.rounded_results().filter(|result| is_needed[result.0]));
    let reads_total = |op: &Op| {
        let read = (op.array().filter(|_| !op.is_effect())).or(kernel.result_read_by(op));
        read.is_some_and(|read| totals.iter().any(|&total| step.overlap(read, total)))
    };
    while is_needed.contains(&false) {
        let before = is_needed.clone();
        for body in kernel.nests.iter().map(|nest| &nest.body) {
            let is_kept = |op: &Op| op.target().is_some_and(|target| before[target.0]);
            let effects = body.iter().filter(|(_, each)| is_kept(&each.op));
            let is_used = body.behind(effects.map(|(value, _)| value));
            let is_run = is_used.contains(&true);
            let stays_whole = (body.reductions())
                .any(|own| !own.is_exact() && before[own.result.0])
                || body.iter().any(|(_, each)| reads_total(&each.op));
            for (value, instruction) in body.iter() {
                let op = &instruction.op;
                // Any divisor can decide how all of a stage's quotients are rounded.
                let result = kernel.result_read_by(op).filter(|_| is_run);
                if let Some(read) = op.array().filter(|_| is_used[value.0]).or(result) {
                    is_needed[read.0] = true;
                }
                if let Some(target) = op.target().filter(|_| stays_whole) {
                    is_needed[target.0] = true;
                }
            }
        }
        for array in step.arrays() {
            is_needed[array.0] |=
                (step.arrays()).any(|other| before[other.0] && step.overlap(array, other));
        }
        if is_needed == before {
            break;
        }
    }
    step.arrays().filter(|array| !is_needed[array.0]).collect()
}

/// Whether every step writes the same elements of it, and reads those only afterwards.
fn starts_afresh(step: PlacedStep, array: ArrayId) -> bool {
    let (program, kernel) = (step.program, &step.program.kernel);
    let bodies = || kernel.nests.iter().map(|nest| &nest.body);
    let mut ops = bodies().flat_map(|body| body.iter().map(|(_, instruction)| &instruction.op));
    let is_swept = kernel.writes(array)
        && program.rotation.arrays().all(|turning| turning != array.0)
        && !ops.any(|op| matches!(op, Op::Scatter(site, _) if site.array == array));
    if !is_swept || step.temporaries.contains(&array) {
        return is_swept;
    }
    !kernel.arrays[array.0].shape.is_empty()
        && (program.check_temporaries(&[array], step.layouts, step.scalars)).is_ok()
}

impl Body {
    /// The same without its stores and reductions into the arrays that are `unwritten`, and without all
    /// that only those need. The other values keep their bits.
    pub fn without(&self, unwritten: impl Fn(ArrayId) -> bool) -> Self {
        self.with_effects(|effect| !self[effect].op.target().is_some_and(&unwritten))
    }

    /// The same with only the stores and reductions that are `kept`.
    pub fn with_effects(&self, kept: impl Fn(ValueId) -> bool) -> Self {
        let (mut builder, mut renamed) = (Builder::default(), Vec::new());
        for (value, instruction) in self.iter() {
            let op = instruction.op.map_operands(|operand| renamed[operand.0]);
            // Nothing has an effect as its operand.
            let is_left_out = op.is_effect() && !kept(value);
            renamed.push(if is_left_out {
                value
            } else {
                builder.add(op, instruction.ty)
            });
        }
        builder.finish()
    }
}
