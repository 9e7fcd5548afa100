//! Runs fused steps on a CPU.
//!
//! They are the single sweep's own blocks, on the user's own arrays, in the order of a [`Tiling`].
//! So they need no memory, and leave every array exactly as plain steps do, except a
//! program's temporaries.

mod stages;
mod team;
mod window;
mod work;

use std::sync::Arc;

use kernroof_codegen::cpu::{Tiling, Visit};

pub(super) use self::stages::Tiled;
use super::Job;
use crate::Error;
use crate::choice::CpuRunner;
use crate::reduce::Partials;
use crate::stepper::Stepper;

impl CpuRunner {
    /// [`Self::advance`] runs any number of steps, but fewer than this at a lower speed, as its first
    /// and last tiles are halves.
    pub fn stride(&self, job: Job) -> u64 {
        let levels = job.levels.map_or(1, |levels| levels.model.count);
        ((2 * self.diamonds.depth()).div_ceil(levels)).next_multiple_of(job.rotation.period())
    }

    /// Compiles, and says whether the tiles fit the job.
    pub fn compile(&self, job: Job) -> Result<bool, Error> {
        match job.levels {
            Some(levels) => Ok(self.tiled(job, levels)?.is_some()),
            None => Ok(self.stepper(job)?.is_some()),
        }
    }

    fn stepper(&self, job: Job) -> Result<Option<Arc<Stepper>>, Error> {
        let make = || {
            let (backend, planes) = (&job.executable.cpu, self.diamonds.block[0]);
            let stepper =
                job.with_rule(|rule, shell| Stepper::new(backend, rule, shell, planes))?;
            Ok(stepper
                .filter(|stepper| team::fits(stepper.axes, self.diamonds))
                .map(Arc::new))
        };
        self.steppers.get_or_make(0, make)
    }

    /// Runs `steps` steps and returns their number, or zero if the tiles do not fit the job.
    ///
    /// # Safety
    /// As for [`crate::Executable::run`], with every array of a cycle writable.
    pub unsafe fn advance(&self, job: Job, steps: u64) -> Result<u64, Error> {
        let Some(stepper) = self.stepper(job)? else {
            return Ok(0);
        };
        let period = job.rotation.period().min(steps);
        // A rule's reductions give the same in any order, so each thread keeps totals of its own.
        let partials = Partials::new(&stepper.vectors.results, self.diamonds.threads.max(1));
        let parts = partials.parts();
        let turns = |part| {
            Vec::from_iter(
                (0..period)
                    .map(|step| stepper.turn(job.arguments, job.rotation, step, &partials, part)),
            )
        };
        let turns = Vec::from_iter((0..parts).map(turns));
        for done in (0..steps).step_by(Tiling::MOST as usize) {
            let batch = (steps - done).min(Tiling::MOST as u64) as i64;
            let start = |thread: usize| {
                let (stepper, turns) = (&*stepper, &turns[thread.min(parts - 1)]);
                move |Visit { step, cells, .. }| {
                    let turn = &turns[((done + step as u64) % period) as usize];
                    // SAFETY: the caller's promise, and blocks that run at once are independent.
                    unsafe { stepper.run(turn, cells) };
                }
            };
            team::run(stepper.axes, self.diamonds, batch, 1, &start);
        }
        // SAFETY: the caller's promise.
        unsafe { partials.fold_into(&stepper.vectors.words(job.arguments)) };
        Ok(steps)
    }
}
