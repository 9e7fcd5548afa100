//! Timing a kernel on scratch copies of its arrays, so that the caller's own are only read.

use kernroof_pictures::ranked_samples;
use kernroof_runtime::{Arguments, Executable, Place, Scratch, Target};
use kernroof_timing::{Cache, Workload, measure};
use kernroof_units::Bytes;

use super::findings::Timing;
use super::{Error, Options};

pub(super) struct Trial<'a> {
    executable: &'a Executable,
    scratch: Scratch,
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
            restores,
            rewarms: false,
            interrupted,
        })
    }

    /// The time of a call that moves `bytes`, and the number of threads that it ran on.
    pub fn time(mut self, bytes: Bytes, options: &Options) -> Result<(Timing, usize), Error> {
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
        let measurement = measure(&mut self, &options)?;
        let description = self.executable.describe(self.scratch.arguments())?;
        let timing = Timing {
            median: measurement.median,
            interval: measurement.interval,
            relative_error: measurement.relative_error(),
            samples: measurement.samples.len(),
            ranked: ranked_samples(&measurement.samples),
            unsteadiness: measurement.unsteadiness,
            source: source(self.executable, self.scratch.arguments()),
            timer: measurement.timer,
            cache: measurement.cache,
            schedule: description.schedule,
            warnings: measurement.warnings,
        };
        Ok((timing, description.threads))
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
}

/// The code that calls with these arguments have settled on, if it can be shown.
pub(super) fn source(executable: &Executable, arguments: &Arguments) -> Option<String> {
    let target = match arguments.place {
        Place::Host => Target::Cpu,
        Place::Gpu(_) => Target::Gpu,
    };
    executable.source(target, arguments).ok()
}

impl Workload for Trial<'_> {
    type Error = Error;

    fn run(&mut self) -> Result<(), Error> {
        // SAFETY: the arrays are the scratch copies, which the trial owns.
        Ok(unsafe { self.executable.run(self.scratch.arguments()) }?)
    }

    fn setup(&mut self) -> Result<(), Error> {
        if self.restores {
            // SAFETY: the originals outlive the trial, as `new` demands.
            unsafe { self.scratch.restore() }?;
        }
        if self.rewarms {
            self.run()?;
        }
        Ok(())
    }

    fn has_setup(&self) -> bool {
        self.restores
    }

    fn check_interrupt(&mut self) -> Result<(), Error> {
        match (self.interrupted)() {
            true => Err(Error::Interrupted),
            false => Ok(()),
        }
    }
}
