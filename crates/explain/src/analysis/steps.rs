//! Runs of many steps: timing one, and what a loop of calls would gain by becoming one.
//!
//! All figures of a run are for one step, so that they compare with those of a call.

use std::ops::ControlFlow;

use kernroof_machine::{Machine, Processor};
use kernroof_pictures::ranked_samples;
use kernroof_runtime::{Arguments, Check, Executable, Place, Scratch, StepSchedule, Swap};
use kernroof_timing::{Interval, Workload, measure};
use kernroof_units::Seconds;
use kernroof_units::text::counted;
use serde::Serialize;

use super::Error;
use super::findings::{Analysis, Timing};
use super::trial::source;

/// A sample of a long run is cut to about this long.
const SAMPLE: Seconds = Seconds(0.03);

/// How a run takes its steps.
#[derive(Clone, Debug)]
pub(crate) struct Stepped {
    pub steps: u64,
    /// Those of each sample.
    pub timed_steps: u64,
    /// `None` for plain steps.
    pub fused: Option<Fused>,
}

#[derive(Clone, Debug)]
pub(crate) struct Fused {
    pub schedule: StepSchedule,
    pub check: Check,
}

/// The steps that share the overhead of one call or launch.
pub(super) fn steps_per_call(stepped: Option<&Stepped>, machine: &Machine) -> f64 {
    let steps = stepped.map(|it| match machine.processor {
        Processor::Cpu { .. } => it.timed_steps,
        Processor::Gpu { .. } => it.fused.as_ref().map_or(1, |it| it.schedule.depth),
    });
    steps.unwrap_or(1) as f64
}

/// What the JSON says of a run.
#[derive(Serialize)]
pub(super) struct Record {
    steps: u64,
    steps_per_pass: u64,
    sweep_roof_s: Seconds,
    speedup_over_sweep_roof: f64,
}

impl Analysis {
    /// The steps in one pass over memory.
    pub(super) fn depth(&self) -> u64 {
        self.fused().map_or(1, |it| it.schedule.depth)
    }

    pub(super) fn fused(&self) -> Option<&Fused> {
        self.stepped.as_ref()?.fused.as_ref()
    }

    pub(super) fn steps_record(&self) -> Option<Record> {
        Some(Record {
            steps: self.stepped.as_ref()?.steps,
            steps_per_pass: self.depth(),
            sweep_roof_s: self.sweep_roof(),
            speedup_over_sweep_roof: self.sweep_roof() / self.time(),
        })
    }
}

/// A run on scratch copies of its arrays.
pub(super) struct Run<'a> {
    executable: &'a Executable,
    swap: &'a Swap,
    scratch: Scratch,
    steps: u64,
    interrupted: &'a dyn Fn() -> bool,
}

impl<'a> Run<'a> {
    /// Checks and times `steps` steps, and gives the number of threads as well.
    ///
    /// # Safety
    /// The arrays of `arguments` can be read until this returns.
    pub unsafe fn time(
        executable: &'a Executable,
        arguments: &Arguments,
        (swap, steps): (&'a Swap, u64),
        interrupted: &'a dyn Fn() -> bool,
    ) -> Result<(Timing, usize, Stepped), Error> {
        let schedule = executable.step_schedule(arguments, swap, steps)?;
        // SAFETY: the caller's promise.
        let scratch = unsafe { executable.scratch_for_steps(arguments, swap) }?;
        // SAFETY: as above.
        let check = unsafe { executable.check_fused_steps(&scratch, swap, steps) }?;
        let strides = SAMPLE / (schedule.step * schedule.stride as f64);
        let timed_steps = (strides.ceil().clamp(1.0, 1e5) as u64 * schedule.stride).min(steps);
        let mut run = Self {
            executable,
            swap,
            scratch,
            steps: timed_steps,
            interrupted,
        };
        // The gaps between launches are part of a run, so a GPU too is timed by the host's clock.
        let measurement = measure(&mut run, &kernroof_timing::Options::cpu())?;
        let description = executable.describe(run.scratch.arguments())?;
        let per_step = |time: Seconds| time / timed_steps as f64;
        let timing = Timing {
            median: per_step(measurement.median),
            interval: Interval {
                low: per_step(measurement.interval.low),
                high: per_step(measurement.interval.high),
            },
            relative_error: measurement.relative_error(),
            samples: measurement.samples.len(),
            ranked: ranked_samples(&measurement.samples)
                .into_iter()
                .map(per_step)
                .collect(),
            unsteadiness: measurement.unsteadiness,
            source: check
                .is_none()
                .then(|| source(executable, run.scratch.arguments()))
                .flatten(),
            timer: measurement.timer,
            cache: measurement.cache,
            schedule: match check {
                Some(_) => schedule.description.clone(),
                None => format!("plain steps: {}", description.schedule),
            },
            warnings: measurement.warnings,
        };
        let fused = check.map(|check| Fused { schedule, check });
        Ok((
            timing,
            description.threads,
            Stepped {
                steps,
                timed_steps,
                fused,
            },
        ))
    }

    fn wait(&self) -> Result<(), kernroof_runtime::Error> {
        if let Place::Gpu(gpu) = self.scratch.arguments().place {
            let _context = gpu.context.enter()?;
            gpu.stream.synchronize()?;
        }
        Ok(())
    }
}

impl Workload for Run<'_> {
    type Error = Error;

    fn run(&mut self) -> Result<(), Error> {
        let progress = |_| match (self.interrupted)() {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
        // SAFETY: the arrays that change are the scratch copies.
        unsafe {
            self.executable
                .iterate(self.scratch.arguments(), self.swap, self.steps, progress)
        }?;
        Ok(self.wait()?)
    }

    /// Without it, the values could drift to infinities or subnormal numbers.
    fn setup(&mut self) -> Result<(), Error> {
        // SAFETY: the originals outlive the run, as `time` demands.
        unsafe { self.scratch.restore() }?;
        Ok(self.wait()?)
    }

    fn has_setup(&self) -> bool {
        true
    }

    fn check_interrupt(&mut self) -> Result<(), Error> {
        match (self.interrupted)() {
            true => Err(Error::Interrupted),
            false => Ok(()),
        }
    }
}

/// The advice for `calls` calls in a row with `swap` between them, if fusing them is predicted to pay.
pub(super) fn advice_for_loop(
    executable: &Executable,
    arguments: &Arguments,
    (swap, calls): (&Swap, u64),
    machine: &Machine,
    plain_step: Seconds,
) -> Option<String> {
    let schedule = executable.step_schedule(arguments, swap, calls).ok()?;
    let gain = plain_step
        / executable
            .fused_step_on(arguments, swap, &schedule, machine)
            .ok()??;
    let tuple = |names: Vec<&str>| {
        format!(
            "({})",
            Vec::from_iter(names.iter().map(|it| format!("{it:?}"))).join(", ")
        )
    };
    let swap = match &Vec::from_iter(swap.names(executable.kernel()).into_iter().map(tuple))[..] {
        [one] => one.clone(),
        several => format!("[{}]", several.join(", ")),
    };
    (schedule.depth > 1 && gain > 1.0).then(|| {
        format!(
            "iterate() can fuse {} into one pass; predicted {gain:.1}× faster. If the loop does \
             nothing but call and swap, write kernel.iterate({calls}, swap={swap}, ...) with the same arguments.",
            counted(schedule.depth, "step")
        )
    })
}
