//! Runs the fused stages of linked kernels on a CPU, each in its own part of every block.

use std::sync::Arc;

use kernroof_codegen::cpu::Tiling;
use kernroof_codegen::{Shell, Sweep};
use kernroof_ir::{Range, Rotation};

use super::team;
use crate::choice::CpuRunner;
use crate::iterate::job::Job;
use crate::levels::{Cells, Levels};
use crate::plan::PlannedStage;
use crate::reduce::Partials;
use crate::stepper::{Block, Stepper, Turn, by_axis};
use crate::{Arguments, Error, Executable, indirect};

/// The most calls whose arguments are kept at once, where those change from step to step.
const MOST_CALLS: usize = 4096;

/// One stage in one step.
enum Work<'a> {
    Nothing,
    Sweep(&'a [(usize, Range)], &'a Stepper, Box<Turn>),
    List(&'a [([i64; 3], i64)], &'a indirect::Stage, Arguments),
}

impl CpuRunner {
    /// The code of each stage that is a sweep. `None` if the tiles do not fit.
    pub(super) fn steppers(
        &self,
        job: Job,
        levels: &Levels,
    ) -> Result<Option<Vec<Option<Arc<Stepper>>>>, Error> {
        if !team::fits(levels.axes(), self.diamonds) || levels.model.count > Tiling::MOST as u64 {
            return Ok(None);
        }
        let mut steppers = Vec::new();
        for (stage, (executable, own)) in job.calls(job.arguments).iter().enumerate() {
            let make = || match &levels.cells[stage] {
                Cells::Swept(loops) => {
                    self.compile_stage(executable, own, self.cuts_rows(levels, loops))
                }
                _ => Ok(None),
            };
            steppers.push(self.steppers.get_or_make(stage, make)?);
        }
        Ok(Some(steppers))
    }

    /// Whether a block can have less than a whole row of a stage.
    fn cuts_rows(&self, levels: &Levels, loops: &[(usize, Range)]) -> bool {
        let row = loops.last().map(|&(axis, _)| axis);
        (0..3).any(|direction| {
            let is_cut = self.diamonds.axis == direction || self.diamonds.block[direction] > 0;
            levels.along[direction] == row && is_cut && !self.diamonds.is_whole()
        })
    }

    fn compile_stage(
        &self,
        executable: &Executable,
        arguments: &Arguments,
        cuts_rows: bool,
    ) -> Result<Option<Arc<Stepper>>, Error> {
        let compile = |sweep: &Sweep, bordered: Option<(Shell, &[[i64; 2]])>| {
            // A shell also takes the pieces of rows that are too short for vectors.
            let borders = &[];
            let plain = cuts_rows.then_some((Shell { sweep, borders }, &[[0; 2]; 3][..]));
            let shell = bordered.or(plain).map(|(shell, margins)| {
                let inner = shell.inner(margins).into_iter();
                let inner = Vec::from_iter(inner.map(|passes| [passes.start, passes.end]));
                (shell, by_axis(&inner, [0, 1]))
            });
            Stepper::of_sweep(&executable.cpu, sweep, shell, self.diamonds.block[0]).map(Arc::new)
        };
        let call = executable.stage_calls(arguments).next();
        call.map_or(Ok(None), |call| call.with_inner_sweep(compile))
    }

    /// Runs `steps` steps and returns their number, or zero if the tiles do not fit the job.
    ///
    /// # Safety
    /// As for [`Self::advance`], and the levels are the job's.
    pub unsafe fn advance_stages(
        &self,
        job: Job,
        levels: &Levels,
        steps: u64,
    ) -> Result<u64, Error> {
        let Some(steppers) = self.steppers(job, levels)? else {
            return Ok(0);
        };
        let (program, count) = (&job.program(), levels.stages.len());
        let mut most = Tiling::MOST as usize / count;
        if program.counts() {
            most = most.min(MOST_CALLS.div_ceil(steppers.len()));
        }
        for done in (0..steps).step_by(most) {
            let batch = (steps - done).min(most as u64);
            let distinct = if program.counts() {
                batch
            } else {
                job.rotation.period()
            };
            let step =
                |step| {
                    let calls = job.calls(&job.arguments_after(program, job.done + done + step));
                    let stages = calls.into_iter().zip(&levels.cells).zip(&steppers);
                    Vec::from_iter(stages.map(|(((_, own), cells), stepper)| {
                        Work::new(cells, stepper.as_deref(), own)
                    }))
                };
            let work = Vec::from_iter((0..distinct).map(step));
            let compute = |_, level: i64, block| {
                let (step, level) = (level as usize / count, level as usize % count);
                let indices = levels.indices(block);
                for stage in &work[step % work.len()][levels.stages[level].clone()] {
                    // SAFETY: the caller's promise, and blocks that run at once are independent.
                    unsafe { stage.run(indices, levels.slowest) };
                }
            };
            team::run(
                levels.axes(),
                self.diamonds,
                batch as i64 * count as i64,
                &compute,
            );
        }
        Ok(steps)
    }
}

impl<'a> Work<'a> {
    fn new(cells: &'a Cells, stepper: Option<&'a Stepper>, own: Arguments) -> Self {
        match (cells, stepper) {
            (Cells::Swept(loops), Some(stepper)) => {
                let turn = stepper.turn(&own, &Rotation::default(), 0, &Partials::new(&[], 1), 0);
                Self::Sweep(loops, stepper, turn.into())
            }
            (Cells::Listed(entries, plan), _) => match &plan.stages[0] {
                PlannedStage::Indirect(list) => Self::List(entries, list, own),
                _ => Self::Nothing,
            },
            _ => Self::Nothing,
        }
    }

    /// Runs its cells among those that have these `indices`. Entries are sorted along the `slowest` axis.
    ///
    /// # Safety
    /// As for [`Stepper::run`].
    unsafe fn run(&self, indices: Block, slowest: usize) {
        match self {
            Self::Nothing => {}
            Self::Sweep(loops, stepper, turn) => {
                let mut passes = [[0; 2]; 3];
                for (passes, &(axis, range)) in passes.iter_mut().zip(*loops) {
                    *passes = indices[axis].map(|index| passes_before(range, index));
                    if passes[0] == passes[1] {
                        return;
                    }
                }
                // SAFETY: the caller's promise; there is a shell if rows are cut.
                unsafe { stepper.run(turn, by_axis(&passes[..loops.len()], [0, 1])) }
            }
            Self::List(entries, list, arguments) => {
                let before = |index| entries.partition_point(|(cell, _)| cell[slowest] < index);
                let [first, end] = indices[slowest].map(before);
                let is_inside = |cell: &[i64; 3]| {
                    (0..3).all(|axis| (indices[axis][0]..indices[axis][1]).contains(&cell[axis]))
                };
                let inside = entries[first..end]
                    .iter()
                    .filter(|(cell, _)| is_inside(cell));
                if first < end {
                    // SAFETY: the caller's promise, and levels have only lists of one loop.
                    unsafe { list.run_entries(arguments, inside.map(|&(_, entry)| entry)) }
                }
            }
        }
    }
}

/// Those of a rising range whose values are below `index`.
fn passes_before(range: Range, index: i64) -> i64 {
    let cells = (index - range.first).max(0);
    // Dividing would take longer than a short block does.
    let passes = if range.step == 1 {
        cells
    } else {
        (cells + range.step - 1) / range.step
    };
    passes.min(range.count)
}
