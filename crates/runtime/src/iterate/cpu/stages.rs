//! Runs the fused stages of linked kernels on a CPU, each in its own part of every block.

use std::sync::Arc;

use kernroof_codegen::cpu::{Diamonds, Tiling, Visit};
use kernroof_codegen::{Shell, Sweep};
use kernroof_ir::Range;

use super::team;
use super::window::Window;
use super::work::{Sweeper, Work, Worker};
use crate::choice::CpuRunner;
use crate::iterate::job::Job;
use crate::levels::{Cells, Levels};
use crate::stepper::{Stepper, by_axis};
use crate::{Arguments, Error, Executable, threads};

/// The most calls whose arguments are kept at once, where those change from step to step.
const MOST_CALLS: usize = 4096;
/// About the most rows whose totals are kept at once.
const MOST_ROW_TOTALS: f64 = 4e6;

/// Levels with their tiles and code.
pub(in crate::iterate) struct Tiled<'a> {
    pub levels: &'a Levels,
    diamonds: Diamonds,
    /// By stage.
    kernels: Vec<&'a Executable>,
    /// For each of its stages that is a sweep.
    steppers: Vec<Option<Arc<Stepper>>>,
}

impl CpuRunner {
    /// Compiles. `None` if the tiles do not fit.
    pub(in crate::iterate) fn tiled<'a>(
        &self,
        job: Job<'a>,
        levels: &'a Levels,
    ) -> Result<Option<Tiled<'a>>, Error> {
        if !team::fits(levels.axes(), self.diamonds)
            || levels.model.count > Tiling::MOST as u64
            || (levels.rounds() && self.diamonds.cuts(2))
        {
            return Ok(None);
        }
        let calls = job.fused_calls();
        let stepper = |&stage: &usize| {
            let (executable, own) = &calls[stage];
            self.steppers
                .get_or_make(stage, || match &levels.cells[stage - levels.parts.start] {
                    Cells::Swept(loops) => {
                        self.compile_stage(executable, own, self.cuts_rows(levels, loops))
                    }
                    _ => Ok(None),
                })
        };
        let stages = || levels.parts.clone();
        let new = Vec::from_iter(stages().filter(|stage| self.steppers.get(stage).is_none()));
        threads::side_by_side(&new, stepper)?;
        let steppers = stages()
            .map(|stage| stepper(&stage))
            .collect::<Result<_, _>>()?;
        Ok(Some(Tiled {
            levels,
            diamonds: self.diamonds,
            kernels: stages().map(|stage| calls[stage].0).collect(),
            steppers,
        }))
    }

    /// Whether a block can have less than a whole row of a stage.
    fn cuts_rows(&self, levels: &Levels, loops: &[(usize, Range)]) -> bool {
        let row = loops.last().map(|&(axis, _)| axis);
        (0..3).any(|direction| levels.along[direction] == row && self.diamonds.cuts(direction))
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

    /// Runs `steps` steps and returns their number, or zero if the tiles do not fit the job. It stops
    /// before a step that needs other kernels.
    ///
    /// # Safety
    /// As for [`Self::advance`], and the levels are the job's.
    pub unsafe fn advance_stages(
        &self,
        job: Job,
        levels: &Levels,
        steps: u64,
    ) -> Result<u64, Error> {
        let Some(pass) = self.tiled(job, levels)? else {
            return Ok(0);
        };
        let (program, mut most) = (&job.program(), Tiling::MOST as usize / levels.stages.len());
        let steps_differ = program.counts() || !job.tapes.is_empty();
        if steps_differ {
            most = most.min(MOST_CALLS.div_ceil(pass.steppers.len()));
        }
        let summed_rows = levels.model.estimate.summed_rows * levels.model.count as f64;
        most = most.min((MOST_ROW_TOTALS / summed_rows).ceil() as usize);
        for done in (0..steps).step_by(most) {
            let batch = (steps - done).min(most as u64);
            let distinct = if steps_differ {
                batch
            } else {
                job.rotation.period()
            };
            let calls = |step| job.calls(&job.arguments_after(program, job.done + done + step));
            let is_suited = |calls: &Vec<_>| pass.suits(calls.iter().map(|&(kernel, _)| kernel));
            let calls = Vec::from_iter((0..distinct).map(calls).take_while(is_suited));
            let arguments = calls
                .iter()
                .map(|step| step.iter().map(|(_, own)| own).collect());
            let suited = calls.len() as u64;
            let taken = if suited < distinct {
                suited.min(batch)
            } else {
                batch
            };
            if taken > 0 {
                // SAFETY: the caller's promise.
                unsafe { pass.run(&Vec::from_iter(arguments), taken) };
            }
            if taken < batch {
                return Ok(done + taken);
            }
        }
        Ok(steps)
    }
}

impl Tiled<'_> {
    /// Whether its code is that of these kernels, by stage.
    pub fn suits<'a>(&self, kernels: impl Iterator<Item = &'a Executable>) -> bool {
        kernels
            .zip(&self.kernels)
            .all(|(given, &own)| std::ptr::eq(given, own))
    }

    /// Runs its stages in so many `steps`, which take the `arguments` of each stage in turn.
    ///
    /// # Safety
    /// As for [`CpuRunner::advance`], and the arguments lie as those that the levels were made for.
    pub unsafe fn run(&self, arguments: &[Vec<&Arguments>], steps: u64) {
        let (levels, threads) = (self.levels, self.diamonds.threads.max(1));
        let stages = levels.cells.iter().zip(&self.steppers);
        let sweepers = Vec::from_iter(
            stages.map(|(cells, stepper)| Sweeper::new(cells, stepper.as_deref()?, threads, steps)),
        );
        let work = Vec::from_iter(arguments.iter().map(|step| {
            let work = |(stage, own)| Work::new(levels, stage, sweepers[stage].as_ref(), own);
            Vec::from_iter(step.iter().copied().enumerate().map(work))
        }));
        let (count, temporaries, work) = (levels.stages.len(), &levels.temporaries, &work);
        let start = |thread: usize| {
            let (mut window, mut worker) = (Window::default(), Worker::new(thread));
            move |visit: Visit| {
                // SAFETY: the caller's promise.
                unsafe { window.follow(visit.in_core, temporaries, levels.room) };
                let (step, level) = (visit.step as usize / count, visit.step as usize % count);
                let (work, indices) = (&work[step % work.len()], levels.indices(visit.cells));
                for &stage in &levels.stages[level] {
                    let shifted = temporaries.iter().filter(|_| window.shift > 0);
                    let moved = shifted.filter_map(|own| {
                        Some((own.numbers[stage]?, window.shift * own.plane_bytes))
                    });
                    // SAFETY: the caller's promise, and blocks that run at once are independent.
                    unsafe { work[stage].run(&mut worker, step, indices, moved) };
                }
            }
        };
        let (axes, period) = (levels.axes(), count as i64);
        team::run(axes, self.diamonds, steps as i64 * period, period, &start);
        // SAFETY: the caller's promise; results never take turns.
        unsafe { Sweeper::fold_all(&sweepers, &arguments[0], steps, threads) };
    }
}
