//! Timing a call or a run of steps on scratch copies of the arrays, so that the caller's own are only
//! read. All figures of a run are for one step, so that they compare with those of a call.

use std::ops::ControlFlow;

use kernroof_ir::Rotation;
use kernroof_results::finding::Finding;
use kernroof_runtime::{Arguments, Check, Executable, Place, Scratch, StepSchedule, Target};
use kernroof_timing::{Cache, Timer, Warning, Workload, measure};
use kernroof_units::{Bytes, Seconds};

use super::error::Error;
use super::options::Options;

/// A sample of a long run is cut to about this long.
const SAMPLE: Seconds = Seconds(0.03);

/// The measured time, and how it came about.
pub(super) struct Timed {
    /// It knows the time, the threads and the code.
    pub finding: Finding,
    pub timer: Timer,
    pub schedule: String,
    pub warnings: Vec<Warning>,
    pub run: Option<Run>,
}

/// How a run takes its steps.
pub(super) struct Run {
    pub steps: u64,
    pub steps_per_sample: u64,
    /// `None` for plain steps.
    pub fused: Option<Fused>,
}

pub(super) struct Fused {
    pub schedule: StepSchedule,
    /// Whether it gives the bits of plain steps.
    pub is_identical: bool,
}

impl Timed {
    pub fn cache(&self) -> Cache {
        self.finding.cache.unwrap_or(Cache::Warm)
    }

    pub fn fused(&self) -> Option<&Fused> {
        self.run.as_ref()?.fused.as_ref()
    }

    /// The steps in one pass over memory.
    pub fn depth(&self) -> u64 {
        self.fused().map_or(1, |fused| fused.schedule.depth)
    }

    /// The steps that share the overhead of one call on the CPU, or of one launch on a GPU.
    pub fn steps_per_call(&self) -> f64 {
        let on_cpu = self.finding.threads.and(self.run.as_ref());
        on_cpu.map_or(self.depth(), |run| run.steps_per_sample) as f64
    }
}

pub(super) struct Trial<'a> {
    executable: &'a Executable,
    scratch: Scratch,
    /// Those of each sample, if it is a run.
    steps: Option<(&'a Rotation, u64)>,
    /// Without it, repeated calls could drift to infinities or subnormal numbers.
    restores: bool,
    /// Restoring leaves the originals in the caches, where an untimed call puts the copies back.
    rewarms: bool,
    interrupted: &'a dyn Fn() -> bool,
}

impl<'a> Trial<'a> {
    /// # Safety
    /// The arrays of `arguments` can be read for as long as the trial lives.
    pub unsafe fn new(
        executable: &'a Executable,
        arguments: &Arguments,
        restores: bool,
        interrupted: &'a dyn Fn() -> bool,
    ) -> Result<Self, Error> {
        Ok(Self {
            executable,
            // SAFETY: the caller's promise.
            scratch: unsafe { Scratch::copy_of(executable, arguments) }?,
            steps: None,
            restores,
            rewarms: false,
            interrupted,
        })
    }

    /// Times a call that moves `bytes`.
    pub fn time(mut self, bytes: Bytes, options: &Options) -> Result<Timed, Error> {
        self.settle()?;
        let (defaults, usual_cache) = match &self.scratch.arguments().place {
            Place::Gpu(gpu) => (
                kernroof_timing::Options::gpu(gpu.context, gpu.stream),
                Cache::Cold,
            ),
            Place::Host => (kernroof_timing::Options::cpu(), Cache::Warm),
        };
        let cache = options.cache.unwrap_or(usual_cache);
        self.rewarms = self.restores && cache == Cache::Warm;
        let options = kernroof_timing::Options {
            cache: Some(cache),
            other_profiler: options.other_profiler,
            bytes: Some(bytes),
            ..defaults
        };
        self.measure(&options)
    }

    /// Checks and times a run of `steps` steps.
    ///
    /// # Safety
    /// The arrays of `arguments` can be read until this returns.
    pub unsafe fn time_steps(
        executable: &'a Executable,
        arguments: &Arguments,
        (swap, steps): (&'a Rotation, u64),
        interrupted: &'a dyn Fn() -> bool,
    ) -> Result<Timed, Error> {
        if steps == 0 {
            return Err(Error::NoSteps);
        }
        let schedule = executable.step_schedule(arguments, swap, steps)?;
        // SAFETY: the caller's promise.
        let scratch = unsafe { executable.scratch_for_steps(arguments, swap) }?;
        // SAFETY: as above.
        let check = unsafe { executable.check_fused_steps(&scratch, swap, steps) }?;
        let strides = SAMPLE / (schedule.step * schedule.stride as f64);
        let steps_per_sample = (strides.ceil().clamp(1.0, 1e5) as u64 * schedule.stride).min(steps);
        let trial = Self {
            executable,
            scratch,
            steps: Some((swap, steps_per_sample)),
            restores: true,
            rewarms: false,
            interrupted,
        };
        // The gaps between launches are part of a run, so a GPU too is timed by the host's clock.
        let mut timed = trial.measure(&kernroof_timing::Options::cpu())?;
        if check.is_some() {
            (timed.schedule, timed.finding.source) = (schedule.description.clone(), None);
        } else {
            timed.schedule.insert_str(0, "plain steps: ");
        }
        let fused = check.map(|check| Fused {
            schedule,
            is_identical: check == Check::Identical,
        });
        timed.run = Some(Run {
            steps,
            steps_per_sample,
            fused,
        });
        Ok(timed)
    }

    fn measure(mut self, options: &kernroof_timing::Options) -> Result<Timed, Error> {
        let measurement = measure(&mut self, options)?;
        let arguments = self.scratch.arguments();
        let description = self.executable.describe(arguments)?;
        let (target, threads) = match arguments.place {
            Place::Host => (Target::Cpu, Some(description.threads)),
            Place::Gpu(_) => (Target::Gpu, None),
        };
        let steps = self.steps.map_or(1, |(_, steps)| steps);
        Ok(Timed {
            finding: Finding {
                threads,
                source: self.executable.source(target, arguments).ok(),
                ..Finding::timed(&measurement, steps as f64)
            },
            timer: measurement.timer,
            schedule: description.schedule,
            warnings: measurement.warnings,
            run: None,
        })
    }

    /// A kernel's first calls try out schedules, or run one that serves any shape.
    fn settle(&mut self) -> Result<(), Error> {
        while !self.executable.plan(self.scratch.arguments())?.is_settled() {
            self.check_interrupt()?;
            self.setup()?;
            self.run()?;
        }
        Ok(())
    }

    /// The host's clock, which times a run, does not see a GPU's work.
    fn wait_if_run(&self) -> Result<(), kernroof_runtime::Error> {
        if let (Some(_), Place::Gpu(gpu)) = (self.steps, self.scratch.arguments().place) {
            let _context = gpu.context.enter()?;
            gpu.stream.synchronize()?;
        }
        Ok(())
    }
}

impl Workload for Trial<'_> {
    type Error = Error;

    fn run(&mut self) -> Result<(), Error> {
        let Some((swap, steps)) = self.steps else {
            // SAFETY: the arrays are the scratch copies, which the trial owns.
            return Ok(unsafe { self.executable.run(self.scratch.arguments()) }?);
        };
        let progress = |_| {
            if (self.interrupted)() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        // SAFETY: as above.
        unsafe {
            self.executable
                .iterate(self.scratch.arguments(), swap, steps, progress)
        }?;
        Ok(self.wait_if_run()?)
    }

    fn setup(&mut self) -> Result<(), Error> {
        if self.restores {
            // SAFETY: the originals outlive the trial, as its makers demand.
            unsafe { self.scratch.restore() }?;
        }
        if self.rewarms {
            self.run()?;
        }
        Ok(self.wait_if_run()?)
    }

    fn has_setup(&self) -> bool {
        self.restores
    }

    fn check_interrupt(&mut self) -> Result<(), Error> {
        if (self.interrupted)() {
            return Err(Error::Interrupted);
        }
        Ok(())
    }
}
