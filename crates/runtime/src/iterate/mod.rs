//! Many steps of a program.
//!
//! `swap` reads which arrays take turns. `choose` asks the chooser for a way to fuse steps, which `cpu`,
//! `gpu` or `patched` carries out. `run` works in segments that `pace` keeps short, and takes plain steps for
//! whatever is not fused, each a `call` for every kernel that `linked` has put into it. `race` lets those compete with
//! fused ones, and `head_start` has them run while a pass compiles.
//! `stretches` keeps such a choice for many short runs, whose plain steps are the caller's.
//! `lean` leaves out of most steps what only the last ones need, and `omission` tells of it.
//! `arrangement` finds how such kernels could share a pass, and `columns` how ordered ones can. `tune` has schedules measured, of steps or
//! of single calls, and `inspect` shows an analysis what a run does.

mod advance;
mod arrangement;
mod bench;
mod call;
pub(crate) mod choose;
mod columns;
mod compilation;
mod cpu;
mod digest;
pub(crate) mod gpu;
mod head_start;
mod inspect;
mod job;
mod lean;
mod linked;
mod omission;
mod pace;
mod patched;
mod race;
pub(crate) mod route;
pub(crate) mod run;
mod runner;
mod stretches;
mod swap;
mod tune;

use std::ops::ControlFlow;

use kernroof_ir::Rotation;

pub(crate) use self::arrangement::LEAST_GPU_STEPS;
pub use self::arrangement::{Pass, Unfused};
pub use self::digest::digest;
pub use self::inspect::{ArrangedRun, StepSchedule, StepTimes};
pub(crate) use self::job::Job;
pub use self::lean::LONG_RUN;
pub(crate) use self::linked::check_series;
pub use self::linked::{Linked, RunSettings};
pub use self::omission::{Needless, Omission};
use self::run::Run;
pub(crate) use self::stretches::Stretches;
pub use self::tune::Effort;
use crate::{Arguments, Error, Executable};

impl Executable {
    /// Gives the bits of `steps` calls with the arrays swapped after each, in fewer passes over memory
    /// where that pays. The inner cells of an array that the next step would only write are scratch.
    /// A [counter](kernroof_ir::Meaning::Counter) rises by one after each call.
    ///
    /// A long run tells `progress` the steps that have finished, about ten times a second, and stops
    /// at a whole step if that breaks. It returns the steps taken, which [`Rotation::holders`] turns into
    /// arrays. On a GPU the last of them may still be queued.
    ///
    /// # Safety
    /// As for [`Self::run`], and every array of `swap` is writable.
    pub unsafe fn iterate(
        &self,
        arguments: &Arguments,
        swap: &Rotation,
        steps: u64,
        mut progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<u64, Error> {
        let run = checked_run(Job::new(self, arguments, swap), steps)?;
        // SAFETY: the caller's promise.
        unsafe { run.take(steps, &mut progress) }
    }

    /// That run, to be explained or shown.
    ///
    /// # Safety
    /// As for [`Linked::arranged`].
    #[doc(hidden)]
    pub unsafe fn arranged<'a>(
        &'a self,
        arguments: &'a Arguments,
        swap: &'a Rotation,
        steps: u64,
    ) -> Result<ArrangedRun<'a>, Error> {
        let job = Job::new(self, arguments, swap);
        checked_run(job, steps)?;
        // SAFETY: the caller's promise.
        unsafe { ArrangedRun::new(job, steps) }
    }
}

fn checked_run(job: Job, steps: u64) -> Result<Run, Error> {
    let (run, layouts) = (Run::new(job)?, &job.arguments.layouts);
    if job.rotation.is_empty() {
        (job.executable).check_rereads(steps, |a, b| layouts[a].address == layouts[b].address)?;
    }
    job.check_counters(steps)?;
    Ok(run)
}
