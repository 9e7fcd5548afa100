//! The stages of a step as a GPU's passes take them: all, or else the heaviest run between obstacles.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Mutex;

use kernroof_codegen::Sweep;
use kernroof_codegen::gpu::staged::{self, MOST_DEPTH, Passes};
use kernroof_ir::{ArrayId, Body, Border, Kernel, LoopId, ScalarId};

use crate::levels::{Cells, Grid, Placed, Span, Step, awaits, first_unplaced, grid_loops, runs};
use crate::loan::Loan;
use crate::plan::PlannedStage;
use crate::{Error, Hindrance, Obstacle};

/// A kernel's parameters have 4 KiB.
const MOST_WORDS: usize = 500;

/// The stages of one run.
pub(crate) struct Chain {
    pub passes: Passes,
    /// Those of the step that it has.
    pub parts: Range<usize>,
    /// Why it does not have all.
    pub obstacle: Option<Obstacle>,
    /// Of all that its code depends on beside the arguments' layouts and its lists.
    pub form: u64,
    /// Of the entries of its lists.
    pub digest: u64,
    /// The other copies of the arrays that are kept, once passes have run.
    pub copies: Mutex<Option<Loan>>,
}

/// What a sweep runs, with its loops numbered by axis.
#[derive(Clone)]
struct Code {
    body: Body,
    loads_first: bool,
    borders: Vec<Border>,
}

impl Chain {
    /// No list has more than `most_touches`.
    ///
    /// # Safety
    /// The arrays can be read.
    pub unsafe fn of(
        step: Step,
        temporaries: &[ArrayId],
        most_touches: u64,
    ) -> Result<Result<Self, Obstacle>, Error> {
        let (mut codes, mut bytes) = (vec![None; step.parts.len()], vec![0; step.parts.len()]);
        let note_code = |stage: usize, sweep: &Sweep| {
            let (part, nest) = (&step.parts[stage], sweep.placement().nest());
            let ((executable, own), loops) = (&step.calls[stage], grid_loops(sweep));
            let borders = executable.stage_calls(own).flat_map(|call| call.borders);
            let borders = Vec::from_iter(borders.copied());
            let border = |along: &LoopId| borders.get(along.0).copied().unwrap_or_default();
            codes[stage] = Some(Code {
                body: nest
                    .renumbered(&part.arrays, &part.scalars)
                    .with_loops(&loops)
                    .body,
                loads_first: sweep.is_vectorisable(),
                borders: loops.iter().map(border).collect(),
            });
            bytes[stage] = sweep.bytes();
        };
        // SAFETY: the caller's promise.
        let mut grid = match unsafe { step.place(most_touches, note_code) }? {
            Ok(grid) => grid,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        for (at, placed) in grid.stages.iter_mut().enumerate() {
            let is_awaited = (0..step.parts.len()).any(|other| awaits(step, other, at));
            let is_mixed = |code: &Code| code.body.reduces() && !code.loads_first;
            if is_awaited || codes[at].as_ref().is_some_and(is_mixed) {
                *placed = Err(Hindrance::Reduction);
            }
        }
        let obstacle = first_unplaced(&grid.stages);
        let weight = |(first, placed): &(usize, Vec<Placed>)| -> u64 {
            let sweeps = bytes[*first..first + placed.len()].iter().copied();
            let sweeps = Vec::from_iter(sweeps.filter(|&bytes| bytes > 0));
            sweeps.iter().sum::<u64>() * u64::from(sweeps.len() > 1 || obstacle.is_none())
        };
        let runs = runs(step, std::mem::take(&mut grid.stages)).into_iter();
        let Some((first, placed)) = runs.filter(|run| weight(run) > 0).max_by_key(weight) else {
            return Ok(Err(obstacle.unwrap_or(Hindrance::NoSweep.into())));
        };
        let parts = first..first + placed.len();
        let codes = codes.drain(parts.clone()).collect();
        let described = Self::describe(step, temporaries, grid, parts.clone(), placed, codes);
        Ok(described.map(|described| Self::new(described, parts, obstacle)))
    }

    /// Those `parts` of the step, which are `placed` so.
    fn describe(
        step: Step,
        temporaries: &[ArrayId],
        grid: Grid,
        parts: Range<usize>,
        placed: Vec<Placed>,
        codes: Vec<Option<Code>>,
    ) -> Result<staged::Step, Obstacle> {
        let program = step.program;
        let (mut rings, mut stages) = ([None; 3], Vec::new());
        for &axis in &grid.order {
            let Span { cells, is_ring } = Span::of(&placed, axis)?;
            rings[axis] = is_ring.then_some(cells);
        }
        for (at, (placed, code)) in parts.clone().zip(placed.into_iter().zip(codes)) {
            let stage = stage(step, at, placed, code, rings);
            stages.extend(stage.map_err(|cause| cause.in_stage(at))?);
        }
        let is_used = |at: usize| {
            let mut uses = stages.iter().flat_map(|stage| &stage.uses);
            let mut cycles = program.rotation.cycles().iter();
            let cycle = cycles.find(|cycle| cycle.contains(&ArrayId(at)));
            uses.any(|used| {
                used.array.0 == at || cycle.is_some_and(|own| own.contains(&used.array))
            })
        };
        let origins = grid.origins.iter().enumerate();
        let origins = Vec::from_iter(origins.map(|(at, origin)| origin.filter(|_| is_used(at))));
        let scalars = (0..step.arguments.scalars.len()).map(ScalarId);
        let varying = Vec::from_iter(scalars.filter(|&scalar| program.varies(scalar)));
        let words =
            2 * origins.len() + step.arguments.scalars.len() + MOST_DEPTH as usize * varying.len();
        Hindrance::ManyArguments.unless(words <= MOST_WORDS)?;
        let others = [&step.parts[..parts.start], &step.parts[parts.end..]]
            .into_iter()
            .flatten();
        let is_private =
            |array: &ArrayId| others.clone().all(|other| !other.arrays.contains(array));
        let written = others.clone().flat_map(|other| {
            let arrays = other.arrays.iter().zip(other.part.executable.written());
            arrays.filter_map(|(&array, written)| written.then_some(array))
        });
        let described = staged::Step {
            others: (parts.len() < step.parts.len()).then(|| written.collect()),
            kernel: Kernel {
                name: program.kernel.name.clone(),
                arrays: program.kernel.arrays.clone(),
                scalars: program.kernel.scalars.clone(),
                nests: Vec::new(),
            },
            layouts: step.arguments.layouts.clone(),
            scalars: step.arguments.scalars.clone(),
            rotation: program.rotation.clone(),
            temporaries: temporaries.iter().copied().filter(is_private).collect(),
            tapes: step.tapes.to_vec(),
            order: grid.order,
            varying,
            rings,
            origins,
            stages,
        };
        Hindrance::SeveralRings.unless(described.shares_only_within_rings())?;
        Ok(described)
    }

    fn new(step: staged::Step, parts: Range<usize>, obstacle: Option<Obstacle>) -> Self {
        let (mut form, mut digest) = (DefaultHasher::new(), DefaultHasher::new());
        (&step.varying, &step.temporaries, &step.tapes, &parts).hash(&mut form);
        for stage in &step.stages {
            if let staged::Cells::Listed(entries) = &stage.cells {
                entries.hash(&mut digest);
                stage
                    .uses
                    .iter()
                    .for_each(|used| used.offsets.hash(&mut digest));
            }
        }
        Self {
            passes: Passes::new(step),
            parts,
            obstacle,
            form: form.finish(),
            digest: digest.finish(),
            copies: Mutex::default(),
        }
    }
}

/// The part of this number, unless it has no cells.
fn stage(
    step: Step,
    at: usize,
    placed: Placed,
    code: Option<Code>,
    rings: [Option<[i64; 2]>; 3],
) -> Result<Option<staged::Stage>, Hindrance> {
    let (part, (executable, arguments)) = (&step.parts[at], &step.calls[at]);
    let Some(call) = executable.stage_calls(arguments).next() else {
        return Ok(None);
    };
    // Beyond a ring, a patch holds the cells of its other end.
    for (axis, ring) in rings.iter().enumerate() {
        let is_fixed = code
            .as_ref()
            .is_none_or(|code| code.borders.get(axis) == Some(&Border::Fixed));
        if let (Some([low, high]), Some([first, end]), true) = (ring, placed.bounds(axis), is_fixed)
        {
            let mut offsets = placed.uses.iter().map(|used| used.offsets[axis]);
            let stays = offsets.all(|[below, above]| *low <= first + below && end + above <= *high);
            Hindrance::SeveralRings.unless(stays)?;
        }
    }
    let (body, cells) = match (placed.cells, code) {
        (
            Cells::Swept(mut loops),
            Some(Code {
                body,
                loads_first,
                borders,
            }),
        ) => {
            loops.sort_unstable_by_key(|&(axis, _)| axis);
            let cells = staged::Cells::Swept {
                ranges: loops.into_iter().map(|(_, range)| range).collect(),
                borders,
                loads_first,
            };
            (body, cells)
        }
        (Cells::Listed(mut entries, plan), _) => {
            let PlannedStage::Indirect(list) = &plan.stages[0] else {
                return Ok(None);
            };
            let range = list.counters();
            let fits = |counter: i64| i32::try_from(counter).is_ok();
            Hindrance::CrowdedList.unless(fits(range.first) && fits(range.last()))?;
            for (_, entry) in &mut entries {
                *entry = range.first + *entry * range.step;
            }
            let body = call.nest.renumbered(&part.arrays, &part.scalars).body;
            // Patches that overlap would each write its table.
            let stores = placed.uses.iter().filter(|used| used.is_store).count();
            let effects = body.iter().filter(|(_, own)| own.op.is_effect()).count();
            Hindrance::DistantStore.unless(stores == 0 || stores == effects)?;
            (body, staged::Cells::Listed(entries))
        }
        _ => return Ok(None),
    };
    let uses = placed.uses;
    Ok(Some(staged::Stage { body, cells, uses }))
}
