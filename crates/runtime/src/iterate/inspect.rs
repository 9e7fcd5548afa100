//! What an analysis needs to know of a run: how it takes its steps, and whether that is right.

use kernroof_ir::Rotation;
use kernroof_machine::Machine;
use kernroof_model::cpu::{self, Hierarchy};
use kernroof_model::gpu::{self, Device};
use kernroof_units::Seconds;

use super::bench::Bench;
use super::method::{LAUNCH, Method, plain_step};
use super::run::Run;
use super::{Check, Job, choice};
use crate::{Arguments, Error, Executable, Scratch};

/// How [`Executable::iterate`] takes a number of steps.
#[derive(Clone, Debug, PartialEq)]
pub struct Outlook {
    /// The method in words.
    pub description: String,
    /// The steps in one pass over memory.
    pub depth: u64,
    /// The steps that make whole passes, and bring every array back to its place.
    pub stride: u64,
    /// The model's time for a step, by typical rates. It serves to pace a run.
    pub step: Option<Seconds>,
    /// Its time for a plain step.
    pub plain_step: Seconds,
    method: Method,
}

impl Executable {
    /// How `steps` steps would be taken. It may compile, and touches no array.
    #[doc(hidden)]
    pub fn outlook(
        &self,
        arguments: &Arguments,
        rotation: &Rotation,
        steps: u64,
    ) -> Result<Outlook, Error> {
        let job = Job {
            executable: self,
            arguments,
            rotation,
        };
        Run::new(job)?;
        let choice = choice::choose(job, steps)?;
        Ok(Outlook {
            description: choice.method.to_string(),
            depth: choice.method.depth().min(steps),
            stride: choice.runner.stride(job),
            step: choice.method.predicted(job)?.step,
            plain_step: plain_step(job)?,
            method: choice.method,
        })
    }

    /// The model's time for one of the fused steps of `outlook` on a machine that was probed.
    /// `None` if they are not fused, or if the description does not suffice.
    #[doc(hidden)]
    pub fn fused_step_on(
        &self,
        arguments: &Arguments,
        rotation: &Rotation,
        outlook: &Outlook,
        machine: &Machine,
    ) -> Result<Option<Seconds>, Error> {
        let job = Job {
            executable: self,
            arguments,
            rotation,
        };
        let predict = |rule: &kernroof_codegen::Rule| match outlook.method {
            Method::Plain => None,
            Method::Cpu(diamonds) => {
                let hierarchy = Hierarchy::from_probe(machine).ok()?;
                let processor = super::cpu::described(job).on(&hierarchy).ok()?;
                Some(cpu::predict_fused(rule, diamonds, processor)?.step)
            }
            Method::Gpu(fusion) => {
                let fused = gpu::predict_fused(rule, fusion.pipeline, &Device::of(machine).ok()?)?;
                Some(fused.step.max(LAUNCH / outlook.method.depth() as f64))
            }
        };
        Ok(job.with_rule(|rule, _| Ok(predict(rule)))?.flatten())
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
        let arguments = scratch.arguments();
        let job = Job {
            executable: self,
            arguments,
            rotation,
        };
        let mut bench = Bench::new(job, scratch, Some(steps))?;
        let choice = choice::choose(job, steps)?;
        let steps = bench.steps_to_check(&choice.runner)?;
        // SAFETY: the arrays that change are scratch.
        if choice.method == Method::Plain || unsafe { choice.runner.advance(job, steps) }? == 0 {
            return Ok(None);
        }
        bench.check(&choice.runner).map(Some)
    }
}
