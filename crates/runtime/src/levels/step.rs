//! What a whole step must be like to be fused, and where each of its stages lies.

use std::ops::Range;

use kernroof_codegen::Stream;
use kernroof_ir::{ArrayId, Layout, Meaning, Program, ScalarId};
use kernroof_model::cpu::{Estimate, Stated};

use super::place::Placed;
use super::{listed, swept};
use crate::part::LinkedPart;
use crate::plan::PlannedStage;
use crate::stage::StageCall;
use crate::{Arguments, Error, Executable};

/// The step that levels are made for.
#[derive(Clone, Copy)]
pub(crate) struct Step<'a> {
    pub program: &'a Program,
    pub parts: &'a [LinkedPart],
    pub arguments: &'a Arguments,
    /// The kernel and the arguments of each part.
    pub calls: &'a [(&'a Executable, Arguments)],
}

/// What the model needs of a sweep.
pub(super) struct Costs {
    pub cells: u64,
    pub estimate: Estimate,
    /// With the program's array, and the component.
    pub streams: Vec<(ArrayId, Vec<i128>, Stream)>,
}

impl<'a> Step<'a> {
    pub(super) fn stage_calls(self) -> impl Iterator<Item = (&'a LinkedPart, StageCall<'a>)> {
        let calls = self.calls.iter();
        (self.parts.iter()).zip(calls.flat_map(|(executable, own)| executable.stage_calls(own)))
    }

    /// For each array, whether a name can find other values in it from one step to the next.
    pub(super) fn changing(self) -> Vec<bool> {
        let Program {
            kernel, rotation, ..
        } = self.program;
        let changes = |at| kernel.writes(ArrayId(at)) || rotation.arrays().any(|own| own == at);
        (0..kernel.arrays.len()).map(changes).collect()
    }

    /// Whether each element that changes has one name and place, and one code serves every turn.
    pub(super) fn has_plain_arrays(self, changing: &[bool]) -> bool {
        let layouts = &self.arguments.layouts;
        let size = |at: usize| self.program.kernel.arrays[at].element.size();
        let spans = Vec::from_iter((0..layouts.len()).map(|at| layouts[at].addresses(size(at))));
        let is_alone = |at: usize| {
            let meets =
                |other: &Range<u64>| other.start < spans[at].end && spans[at].start < other.end;
            spans.iter().filter(|&other| meets(other)).count() <= 1
        };
        let form = |array: &ArrayId| {
            let Layout { shape, strides, .. } = &layouts[array.0];
            (shape, strides)
        };
        let mut cycles = self.program.rotation.cycles().iter();
        (0..layouts.len()).filter(|&at| changing[at]).all(|at| {
            is_alone(at) && layouts[at].is_aligned(size(at)) && listed::is_nested(&layouts[at])
        }) && cycles.all(|cycle| cycle.iter().all(|array| form(array) == form(&cycle[0])))
    }

    /// Whether each part is one stage, which has the same cells and code in every step.
    pub(super) fn has_steady_code(self) -> bool {
        let (program, kernel) = (self.program, &self.program.kernel);
        let varies = |&scalar: &ScalarId| program.varies(scalar);
        let is_steady = |linked: &LinkedPart| {
            let tests = linked.part.true_quotients.iter();
            let mut divisors = tests.flat_map(|(test, _)| test.scalars());
            linked.part.executable.program().stages.len() == 1
                && !divisors.any(|own| varies(&linked.scalars[own.0]))
        };
        self.parts.iter().all(is_steady)
            && !kernel.index_scalars().iter().any(varies)
            && !kernel.nests.iter().any(|nest| nest.body.reduces())
    }

    /// `None` if the list of this `stage` cannot be placed on a grid of so many `axes`.
    ///
    /// # Safety
    /// The arrays can be read on the host.
    pub(super) unsafe fn place_list(
        self,
        stage: usize,
        call: StageCall,
        changing: &[bool],
        axes: usize,
        most_touches: u64,
    ) -> Result<Option<Placed>, Error> {
        let (linked, body) = (&self.parts[stage], &call.nest.body);
        let plan = self.calls[stage].0.plan(call.arguments)?;
        let PlannedStage::Indirect(list) = &plan.stages[0] else {
            return Ok(Some(Placed::NOTHING));
        };
        let counts = |own: ScalarId| {
            let (scalar, program) = (linked.scalars[own.0], self.program);
            let is_counter = program.kernel.scalars[scalar.0].meaning == Meaning::Counter;
            (program.varies(scalar)).then(|| is_counter && !program.has_series(scalar))
        };
        let changes = |own: ArrayId| changing[linked.arrays[own.0].0];
        // Each step has a part of its own of a table that changes, if one instruction alone touches that.
        let is_private = |own: &ArrayId| {
            let (array, nests) = (linked.arrays[own.0], self.program.kernel.nests.iter());
            let all = nests.flat_map(|nest| nest.body.iter());
            all.filter(|(_, each)| each.op.array() == Some(array))
                .count()
                == 1
                && self
                    .program
                    .rotation
                    .arrays()
                    .all(|turning| turning != array.0)
        };
        let is_fit = |tables: &Vec<ArrayId>| {
            call.nest.loops.len() == 1
                && !body.accesses().any(|access| changes(access.array))
                && !body.steering_arrays().into_iter().any(changes)
                && tables.iter().filter(|&&own| changes(own)).all(is_private)
        };
        let Some(tables) = listed::tables(body, &counts).filter(is_fit) else {
            return Ok(None);
        };
        let on_grid =
            |own: ArrayId| (changes(own) && !tables.contains(&own)).then(|| linked.arrays[own.0]);
        // SAFETY: the caller's promise.
        let offsets = unsafe { list.independent_offsets(call, most_touches) }?;
        Ok(offsets.and_then(|offsets| listed::place(call, plan.clone(), &offsets, axes, &on_grid)))
    }
}

/// A sweep without cells costs nothing.
pub(super) fn place_sweep(
    linked: &LinkedPart,
    call: StageCall,
    changing: &[bool],
    cpu: Stated,
) -> Result<Option<(Placed, Option<Costs>)>, Error> {
    let changing = |own: ArrayId| Some(linked.arrays[own.0]).filter(|array| changing[array.0]);
    let placed = call.with_inner_sweep(|sweep, shell| {
        let cells = sweep.placement().cells();
        if cells == 0 {
            return Ok(Some((Placed::NOTHING, None)));
        }
        let mut streams = swept::streams(sweep);
        for (array, ..) in &mut streams {
            *array = linked.arrays[array.0];
        }
        let is_independent = shell.is_none_or(|(shell, _)| shell.sweep.is_independent());
        let placed = swept::place(sweep, call.borders, &changing).filter(|_| is_independent);
        Ok(placed.map(|placed| {
            let estimate = Estimate::of_sweep(sweep, cpu);
            (
                placed,
                Some(Costs {
                    cells,
                    estimate,
                    streams,
                }),
            )
        }))
    });
    Ok(placed?.flatten())
}
