//! The stages of a step as levels on one grid, which a CPU's diamonds take as they take steps.
//!
//! Diamonds run a cell of a level once all cells within a slope have had the level before. That keeps
//! every dependence if each stage writes only its own cells, and reads no changing array further away
//! than the slope. Stages that meet only within a cell share a level, and so need no slope between them.
//! A stage runs the part of each block that it has cells in. One that sums floats runs it row by row, so
//! its tiles have whole rows.
//!
//! A stage without a place, or one that needs the result of a reduction, ends a pass. The runs of stages
//! between those are then fused within each step.

mod entries;
mod listed;
mod place;
mod step;
mod swept;
mod temporary;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::OnceLock;

use kernroof_codegen::cpu::Axis;
use kernroof_codegen::{Stream, Sweep};
use kernroof_ir::{ArrayId, Body, Meaning};
use kernroof_model::cpu::{Estimate, Stated, UsedStream};

pub(crate) use self::entries::Entries;
pub(crate) use self::place::{Cells, Placed, Span};
pub(crate) use self::step::{Grid, Step, first_unplaced};
pub(crate) use self::swept::grid_loops;
pub(crate) use self::temporary::Temporary;
use crate::stepper::{Block, by_axis};
use crate::{Error, Hindrance, Obstacle, Plan};

/// Enough of a thread's temporaries that copying them back is rare, and few enough for a cache.
const ROOM_BYTES: i64 = 1 << 20;

/// What the model needs of a sweep.
struct Costs {
    stage: usize,
    cells: u64,
    estimate: Estimate,
    /// Its rows, if each has a total of its own.
    summed_rows: u64,
    /// With the program's array, and the component.
    streams: Vec<(ArrayId, Vec<i128>, Stream)>,
}

/// The stages that a CPU can fuse.
pub(crate) enum Passes {
    /// All, and so also those of many steps.
    Whole(Box<Levels>),
    /// Some runs of them within each step, or none. The obstacle is the first to the whole.
    Within(Vec<Levels>, Obstacle),
}

pub(crate) struct Levels {
    /// Those of the step that it has. Its stages are counted from the first of them.
    pub parts: Range<usize>,
    /// By stage.
    pub cells: Vec<Cells>,
    /// By stage: those of a list, once a pass has needed them.
    entries: Vec<OnceLock<Entries>>,
    /// The stages of each level, in their order.
    pub stages: Vec<Vec<usize>>,
    /// For z, y and x, the axis of the arrays that it is.
    pub along: [Option<usize>; 3],
    /// Along z, y and x: the index of the grid's first cell.
    origin: [i64; 3],
    /// Those that can stay in the caches.
    pub temporaries: Vec<Temporary>,
    /// The planes by which they move on before they are copied back.
    pub room: i64,
    pub model: kernroof_schedule::Levels,
}

/// What all passes of a step start from.
struct Survey<'a> {
    step: Step<'a>,
    /// Without its stages.
    grid: Grid,
    temporaries: &'a [ArrayId],
    cpu: Stated,
}

impl Passes {
    /// No list has more than `most_touches`.
    ///
    /// # Safety
    /// The arrays can be read on the host.
    pub unsafe fn of(
        step: Step,
        temporaries: &[ArrayId],
        cpu: Stated,
        most_touches: u64,
    ) -> Result<Self, Error> {
        let mut costs = Vec::new();
        let note_costs = |stage: usize, sweep: &Sweep| {
            let mut streams = swept::streams(sweep);
            for (array, ..) in &mut streams {
                *array = step.parts[stage].arrays[array.0];
            }
            let (cells, row) = (sweep.placement().cells(), sweep.counts().pop());
            let summed_row = row.filter(|_| rounds(sweep.body()));
            costs.push(Costs {
                stage,
                cells,
                summed_rows: summed_row.map_or(0, |row| cells / row as u64),
                estimate: Estimate::of_sweep(sweep, cpu),
                streams,
            });
        };
        // SAFETY: the caller's promise.
        let mut grid = match unsafe { step.place(most_touches, note_costs) }? {
            Ok(grid) => grid,
            Err(obstacle) => return Ok(Self::Within(Vec::new(), obstacle)),
        };
        let (mut stages, all) = (std::mem::take(&mut grid.stages), 0..step.parts.len());
        for cost in costs.iter().filter(|cost| cost.summed_rows > 0) {
            if matches!(&stages[cost.stage], Ok(own) if !own.has_rows_of(&grid.order)) {
                stages[cost.stage] = Err(Hindrance::Reduction);
            }
        }
        let survey = Survey {
            step,
            grid,
            temporaries,
            cpu,
        };
        let unplaced = first_unplaced(&stages);
        let mut reducing = all
            .clone()
            .filter(|&at| all.clone().any(|other| awaits(step, other, at)));
        let Some(obstacle) =
            unplaced.or(reducing.next().map(|at| Hindrance::Reduction.in_stage(at)))
        else {
            return Ok(
                match survey.arrange(0, stages.into_iter().flatten().collect(), costs, true) {
                    Ok(levels) => Self::Whole(levels.into()),
                    Err(obstacle) => Self::Within(Vec::new(), obstacle),
                },
            );
        };
        let passes = runs(step, stages)
            .into_iter()
            .filter_map(|(first, placed)| {
                let parts = first..first + placed.len();
                let own = Vec::from_iter(costs.extract_if(.., |cost| parts.contains(&cost.stage)));
                (own.len() > 1).then(|| survey.arrange(first, placed, own, false).ok())?
            });
        Ok(Self::Within(passes.collect(), obstacle))
    }
}

/// Whether it has a sum or product of floats.
fn rounds(body: &Body) -> bool {
    body.reductions().any(|own| !own.is_exact())
}

/// Whether a `stage` needs the whole result of one that is `reducing`: as a scalar, or to go on in
/// another way.
pub(crate) fn awaits(step: Step, stage: usize, reducing: usize) -> bool {
    let results = |stage: usize| {
        let (linked, nests) = (&step.parts[stage], &step.calls[stage].0.kernel().nests);
        let reductions = nests.iter().flat_map(|nest| nest.body.reductions());
        reductions.map(|own| (linked.arrays[own.result.0], own.kind))
    };
    let (scalars, declared) = (&step.parts[stage].scalars, &step.program.kernel.scalars);
    results(reducing).any(|(result, kind)| {
        (scalars.iter()).any(|own| declared[own.0].meaning == Meaning::Reduced(result))
            || results(stage).any(|(own, own_kind)| own == result && own_kind != kind)
    })
}

/// The longest runs of stages that have a place and do not await each other, each with its first.
pub(crate) fn runs(
    step: Step,
    stages: Vec<Result<Placed, Hindrance>>,
) -> Vec<(usize, Vec<Placed>)> {
    let mut runs = Vec::<(usize, Vec<Placed>)>::new();
    for (stage, own) in stages.into_iter().enumerate() {
        let Ok(own) = own else { continue };
        match runs.last_mut() {
            Some((first, run))
                if *first + run.len() == stage
                    && !(*first..stage).any(|earlier| awaits(step, stage, earlier)) =>
            {
                run.push(own);
            }
            _ => runs.push((stage, vec![own])),
        }
    }
    runs
}

impl Survey<'_> {
    /// The stages from the `first` on. If they do not run for `many_steps`, only what they write changes.
    fn arrange(
        &self,
        first: usize,
        placed: Vec<Placed>,
        costs: Vec<Costs>,
        many_steps: bool,
    ) -> Result<Levels, Obstacle> {
        let (order, parts) = (&self.grid.order, first..first + placed.len());
        let uses = placed.iter().flat_map(|own| &own.uses);
        let changing = uses.filter(|used| many_steps || used.is_store);
        let changing = &BTreeSet::from_iter(changing.map(|used| used.array));
        let units = costs.iter().map(|cost| cost.estimate.axes[2].unit);
        let (lanes, mut spanned) = (units.fold(1, i64::max), Vec::new());
        for (depth, &axis) in order.iter().enumerate() {
            let unit = if depth + 1 == order.len() { lanes } else { 1 };
            spanned.push(span(&placed, changing, axis, unit)?);
        }
        let planes = spanned[0].0..spanned[0].0 + spanned[0].1.cells;
        let temporaries = Vec::from_iter(self.temporaries.iter().filter_map(|&array| {
            Temporary::new(
                self.step,
                &self.grid,
                array,
                (parts.clone(), &placed),
                planes.clone(),
            )
        }));
        let (spanned, stages) = (
            by_axis(&spanned, (0, Axis::new(1, 1))),
            share_levels(&placed),
        );
        let axes = spanned.map(|(_, axis)| axis);
        let model = model(
            costs,
            stages.len(),
            axes,
            (changing, &temporaries),
            self.cpu,
        );
        let plane = temporaries
            .iter()
            .map(|own| own.plane_bytes * own.slabs.len() as i64);
        Ok(Levels {
            room: ROOM_BYTES / plane.sum::<i64>().max(1),
            parts,
            entries: placed.iter().map(|_| OnceLock::new()).collect(),
            cells: placed.into_iter().map(|own| own.cells).collect(),
            stages,
            along: by_axis(&Vec::from_iter(order.iter().copied().map(Some)), None),
            origin: spanned.map(|(first, _)| first),
            temporaries,
            model,
        })
    }
}

impl Levels {
    /// Along z, y and x.
    pub fn axes(&self) -> [Axis; 3] {
        self.model.estimate.axes
    }

    /// Whether a stage has a sum or product of floats.
    pub fn rounds(&self) -> bool {
        self.model.estimate.summed_rows > 0.0
    }

    /// Those of a stage, with the plan that has their code, if it is a list.
    pub fn entries(&self, stage: usize) -> Option<(&Entries, &Plan)> {
        let Cells::Listed(listed, plan) = &self.cells[stage] else {
            return None;
        };
        let sorted = self.entries[stage].get_or_init(|| Entries::new(listed.clone(), self.along));
        Some((sorted, plan))
    }

    /// The indices of a block's cells, by axis of the arrays.
    pub fn indices(&self, block: Block) -> Block {
        let mut indices = [[0, 1]; 3];
        for ((along, cells), origin) in self.along.into_iter().zip(block).zip(self.origin) {
            if let Some(axis) = along {
                indices[axis] = cells.map(|cell| cell + origin);
            }
        }
        indices
    }
}

/// The grid's first index along one of the arrays' axes, and that axis.
fn span(
    placed: &[Placed],
    changing: &BTreeSet<ArrayId>,
    axis: usize,
    unit: i64,
) -> Result<(i64, Axis), Obstacle> {
    let Span { cells, is_ring } = Span::of(placed, axis)?;
    let uses = placed.iter().flat_map(|own| &own.uses);
    let uses = uses.filter(|used| changing.contains(&used.array));
    let reach = uses.map(|used| used.reach()[axis]).fold(0, i64::max);
    let spanned = Axis::new(cells[1] - cells[0], unit).reaching(reach, is_ring);
    Ok((cells[0], spanned))
}

/// Each stage joins the first level that those before it allow.
fn share_levels(placed: &[Placed]) -> Vec<Vec<usize>> {
    let (mut levels, mut level_of) = (Vec::<Vec<usize>>::new(), Vec::<usize>::new());
    for (stage, own) in placed.iter().enumerate() {
        let earlier = placed.iter().zip(&level_of);
        let least = earlier.filter_map(|(other, level)| Some(level + own.levels_after(other)?));
        let level = least.max().unwrap_or(0);
        levels.resize(levels.len().max(level + 1), Vec::new());
        levels[level].push(stage);
        level_of.push(level);
    }
    levels
}

fn model(
    costs: Vec<Costs>,
    levels: usize,
    axes: [Axis; 3],
    (changing, temporaries): (&BTreeSet<ArrayId>, &[Temporary]),
    cpu: Stated,
) -> kernroof_schedule::Levels {
    let cells: f64 = axes.iter().map(|axis| axis.cells as f64).product();
    let (mut streams, mut sweeps) = (BTreeMap::new(), Vec::new());
    let summed_rows: u64 = costs.iter().map(|cost| cost.summed_rows).sum();
    for cost in costs {
        // What only an edge or a layer touches takes little room in the caches.
        let share = cost.cells as f64 / cells;
        let share = if 8.0 * share >= 1.0 { 1.0 } else { share };
        for (array, component, stream) in cost.streams {
            let changes = changing.contains(&array);
            let used = UsedStream {
                stream,
                changes,
                share,
            };
            let known = streams.entry((array, component)).or_insert(used);
            if share >= known.share {
                *known = used;
            }
        }
        sweeps.push(cost.estimate);
    }
    let is_temporary = |array: ArrayId| temporaries.iter().any(|own| own.array == array);
    let kept = streams
        .iter()
        .filter(|((array, _), _)| is_temporary(*array));
    let kept = kept.map(|(_, used)| used.bytes()).sum();
    let streams = Vec::from_iter(streams.into_values());
    let mut estimate = Estimate::of_levels(&sweeps, levels, axes, &streams, cpu);
    estimate.temporary = kept;
    estimate.summed_rows = summed_rows as f64 / levels as f64;
    kernroof_schedule::Levels {
        estimate,
        count: levels as u64,
    }
}
