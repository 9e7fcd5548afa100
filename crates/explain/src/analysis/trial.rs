//! Timing a call on scratch copies of the arrays, so that the caller's own are only read.

use kernroof_results::finding::Finding;
use kernroof_runtime::{Arguments, Executable, Pass, Place, Scratch};
use kernroof_timing::{Cache, Timer, Warning, Workload, measure};
use kernroof_units::{Bytes, Seconds};

use super::copy::{Compared, Turns};
use super::error::Error;
use super::options::Options;
use crate::work::Work;

/// How long the call is sampled in each turn with a copy.
const TURN: Seconds = Seconds(0.004);
/// A shorter call is mostly overhead.
const SHORTEST_COMPARED: Seconds = Seconds(5e-6);

/// The measured time, and how it came about.
pub(super) struct Timed {
    /// It knows the time, the threads and the code.
    pub finding: Finding,
    pub timer: Timer,
    pub schedule: String,
    pub warnings: Vec<Warning>,
    pub run: Option<Run>,
    pub turns: Option<Turns>,
}

/// How a run takes its steps.
pub(super) struct Run {
    pub steps: u64,
    pub steps_per_sample: u64,
    pub passes: Vec<Pass>,
    /// Whether fused steps give the bits of plain ones. `None` for plain steps.
    pub is_identical: Option<bool>,
    /// For a program, that of each stage in a plain step.
    pub stage_times: Vec<Seconds>,
}

impl Timed {
    pub fn cache(&self) -> Cache {
        self.finding.cache.unwrap_or(Cache::Warm)
    }

    pub fn is_fused(&self) -> bool {
        self.run
            .as_ref()
            .is_some_and(|run| run.is_identical.is_some())
    }

    /// The most steps in one pass over memory.
    pub fn depth(&self) -> u64 {
        let passes = self.run.iter().flat_map(|run| &run.passes);
        passes.map(|pass| pass.steps).max().unwrap_or(1)
    }

    /// A team's overhead as measured `now`, unless that is longer than a whole call was. Then other work
    /// had the cores in that moment, and an `earlier` figure is better.
    pub fn credible_overhead(&self, now: Seconds, earlier: Option<Seconds>) -> Seconds {
        let call = self.finding.time_s * self.steps_per_call(1);
        let mut known = [now].into_iter().chain(earlier);
        known.find(|&overhead| overhead < call).unwrap_or(call)
    }

    /// The steps that share the overhead of one call on the CPU, or of a GPU's launch of that `depth`.
    pub fn steps_per_call(&self, depth: u64) -> f64 {
        let on_cpu = self.finding.threads.and(self.run.as_ref());
        on_cpu.map_or(depth, |run| run.steps_per_sample) as f64
    }
}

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

    /// Times a call that moves `bytes`.
    pub fn time(&mut self, bytes: Bytes, options: &Options) -> Result<Timed, Error> {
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

    /// Times the call again, in turns with a copy of the bytes of its `work`, if it is warm on a CPU.
    pub fn beside_copy(&mut self, timed: &Timed, work: Work) -> Result<Option<Turns>, Error> {
        let time = timed.finding.time_s;
        let is_compared = timed.cache() == Cache::Warm && time >= SHORTEST_COMPARED;
        let Some(threads) = timed.finding.threads.filter(|_| is_compared) else {
            return Ok(None);
        };
        let call = Compared {
            work,
            threads,
            time,
            zeros: self.scratch.share_of_zeros(),
        };
        let turn = kernroof_timing::Options {
            cache: Some(Cache::Warm),
            budget: TURN,
            ..kernroof_timing::Options::cpu()
        };
        Turns::take(&call, || Ok(measure(self, &turn)?.median))
    }

    fn measure(&mut self, options: &kernroof_timing::Options) -> Result<Timed, Error> {
        let measurement = measure(self, options)?;
        let arguments = self.scratch.arguments();
        let description = self.executable.describe(arguments)?;
        Ok(Timed {
            finding: Finding {
                threads: (arguments.place == Place::Host).then_some(description.threads),
                source: (self.executable.source(arguments.place.target(), arguments)).ok(),
                ..Finding::timed(&measurement, 1.0)
            },
            timer: measurement.timer,
            schedule: description.schedule,
            warnings: measurement.warnings,
            run: None,
            turns: None,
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
}

impl Workload for Trial<'_> {
    type Error = Error;

    fn run(&mut self) -> Result<(), Error> {
        // SAFETY: the arrays are the scratch copies, which the trial owns.
        Ok(unsafe { self.executable.run(self.scratch.arguments()) }?)
    }

    fn setup(&mut self) -> Result<(), Error> {
        if self.restores {
            // SAFETY: the originals outlive the trial, as its makers demand.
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
        if (self.interrupted)() {
            return Err(Error::Interrupted);
        }
        Ok(())
    }
}
