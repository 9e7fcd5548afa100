//! Many steps of a program.
//!
//! `swap` reads which arrays take turns. `choice` picks a way to fuse steps, if one pays, from the
//! candidates of `cpu` or `gpu`, or from what `tune` has remembered. `run` then works in segments that `pace`
//! keeps short, and takes plain steps for whatever is not fused.

mod advance;
mod bench;
mod choice;
pub(crate) mod cpu;
mod digest;
pub(crate) mod gpu;
mod job;
mod method;
mod outlook;
mod pace;
mod run;
mod swap;
mod tune;
mod tuning;

use std::ops::ControlFlow;

use kernroof_ir::Rotation;

pub(crate) use self::choice::Choices;
pub(crate) use self::job::Job;
pub use self::outlook::Outlook;
use self::run::Run;
pub use self::tune::Effort;
pub use self::tuning::{Check, Trial, Tuning};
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
        let job = Job {
            executable: self,
            arguments,
            rotation: swap,
        };
        let mut run = Run::new(job)?;
        job.check_advance(steps)?;
        if steps == 0 {
            return Ok(0);
        }
        let choice = choice::choose(job, steps)?;
        // SAFETY: the caller's promise.
        unsafe { run.paced(&choice, steps, &mut progress) }.map_err(|cause| match run.taken {
            0 => cause,
            steps => Error::Midway {
                steps,
                cause: cause.into(),
            },
        })
    }
}
