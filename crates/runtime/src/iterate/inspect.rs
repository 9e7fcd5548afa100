//! What an analysis needs to know of a run: how it takes its steps, and whether that is right.

use std::time::Instant;

use kernroof_ir::Rotation;
use kernroof_machine::Machine;
use kernroof_schedule::{Check, Stepping};
use kernroof_units::Seconds;

use super::bench::Bench;
use super::choose::{choose, processor};
use super::job::Job;
use super::run::Run;
use crate::{Arguments, Error, Executable, Scratch};

/// How [`Executable::iterate`] takes a number of steps.
#[derive(Clone, Debug, PartialEq)]
pub struct StepSchedule {
    /// In words.
    pub description: String,
    /// The steps in one pass over memory.
    pub depth: u64,
    /// The steps that make whole passes, and bring every array back to its place.
    pub stride: u64,
    /// About the time of a step, which serves to pace a run.
    pub step: Seconds,
    stepping: Stepping,
}

impl Executable {
    /// How `steps` steps would be taken. It may compile, and touches no array.
    #[doc(hidden)]
    pub fn step_schedule(
        &self,
        arguments: &Arguments,
        rotation: &Rotation,
        steps: u64,
    ) -> Result<StepSchedule, Error> {
        let job = Job::new(self, arguments, rotation);
        Run::new(job)?;
        let choice = choose(job, steps)?;
        Ok(StepSchedule {
            description: choice.stepping.to_string(),
            depth: choice.stepping.depth().min(steps),
            stride: choice.runner.stride(job),
            step: choice.speed.expected,
            stepping: choice.stepping,
        })
    }

    /// The model's time for one of the fused steps of `schedule` on a machine that was probed.
    /// `None` if they are not fused, or if the description does not suffice.
    #[doc(hidden)]
    pub fn fused_step_on(
        &self,
        arguments: &Arguments,
        rotation: &Rotation,
        schedule: &StepSchedule,
        machine: &Machine,
    ) -> Result<Option<Seconds>, Error> {
        let job = Job::new(self, arguments, rotation);
        let Some(measured) = processor(job)?.as_measured(machine) else {
            return Ok(None);
        };
        let time = job.with_rule(|rule, _| Ok(schedule.stepping.fused_time(rule, &measured)))?;
        Ok(time.flatten())
    }

    /// Compares the first passes of a run of `steps` steps with plain steps, on `scratch`. `None` if
    /// it fuses no steps.
    ///
    /// # Safety
    /// [`Self::scratch_for_steps`] made it from arrays that are still alive.
    #[doc(hidden)]
    pub unsafe fn check_fused_steps(
        &self,
        scratch: &Scratch,
        rotation: &Rotation,
        steps: u64,
    ) -> Result<Option<Check>, Error> {
        let job = Job::new(self, scratch.arguments(), rotation);
        let mut bench = Bench::new(job, scratch, steps, Instant::now());
        let runner = &choose(job, steps)?.runner;
        // SAFETY: the arrays that change are scratch.
        if unsafe { runner.advance(job, bench.steps_to_check(runner)?) }? == 0 {
            bench.settle(job)?;
            return Ok(None);
        }
        bench.compare(job, runner).map(Some)
    }
}
