//! Measuring one state, as a few calls of the timing engine.
//!
//! - *Cold*: single launches after a flush of the cache, on the GPU's timer. A few more, with no
//!   profiler attached, give the CPU time: from the launch until the GPU is idle.
//! - *Batch*: launches back to back with a warm cache, until their time is steady.
//! - *CPU-only*: the host's clock round a loop of calls.

mod launcher;
mod throttle;

use std::sync::Arc;
use std::time::Instant;

use kernroof_cuda::Context;
use kernroof_timing::{
    Cache, Error, Measurement, Options, OtherProfiler, Rule, Target, Timer, Workload, measure,
    measure_end_to_end,
};
use kernroof_units::{Bytes, Hertz, Seconds};

use self::launcher::{ClockWatch, Launcher};
use self::throttle::Throttle;
use crate::gpu::{self, Gpu};
use crate::record::{Phases, Record};
use crate::{Settings, State};

/// Launches enough to fill this make a batch.
const BATCH_TIME: Seconds = Seconds(1e-3);
/// Well below what a stream can queue behind a gate.
const LONGEST_BATCH: f64 = 64.0;
const CPU_TIME_SAMPLES: usize = 30;
const CPU_TIME_BUDGET: Seconds = Seconds(0.05);
/// Enough for a median, to hold against `skip_time`.
const GLANCE_SAMPLES: usize = 3;

/// What a launcher allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launches {
    /// It may be called back to back.
    Batched,
    /// It is to be timed one call at a time.
    Single,
}

/// The measurement of a state, ready to run.
#[derive(Clone, Debug)]
pub struct Trial {
    /// What is known about other users of CUPTI.
    pub other_profiler: OtherProfiler,
    settings: Settings,
    launches: Launches,
    target: Target,
    gpu: Option<Arc<Gpu>>,
    elements: u64,
    bytes: Bytes,
}

impl State {
    /// What it takes to measure the state as it is now. `None` if it has been skipped.
    ///
    /// The trial borrows nothing, so the launcher is free to use the state.
    pub fn trial(&self, launches: Launches) -> Result<Option<Trial>, crate::Error> {
        match (&self.skip_reason, self.timer) {
            (Some(_), _) => Ok(None),
            (None, Some(_)) => Err(crate::Error::MeasuredTwice),
            (None, None) => Trial::new(self, launches).map(Some),
        }
    }
}

impl Trial {
    fn new(state: &State, launches: Launches) -> Result<Self, crate::Error> {
        let target = match &state.gpu {
            Some(gpu) => Options::gpu(gpu::context(gpu)?, state.stream()?).target,
            None => Target::Cpu,
        };
        Ok(Self {
            other_profiler: OtherProfiler::Unknown,
            settings: state.settings,
            launches,
            target,
            gpu: state.gpu.clone(),
            elements: state.elements,
            bytes: Bytes(state.bytes as f64),
        })
    }

    /// Times `launcher`. Give the result to [`State::record`].
    pub fn run<W: Workload>(&self, launcher: &mut W) -> Result<Record, Error<W::Error>> {
        let _current = self.context().map(Context::enter).transpose()?;
        let mut phases = Phases::new(self.gpu.clone(), self.elements, self.bytes);
        if self.settings.profile {
            // What compiles, loads and allocates is no part of the profile.
            self.warm_up(launcher, self.settings.cold_warmup_runs)?;
        }
        if self.settings.run_once || self.settings.profile {
            let (once, wall) = timed(|| self.run_once(launcher))?;
            phases.single_launches(&once, &once.samples, wall);
            return Ok(phases.record);
        }
        // The engine makes one launch of its own.
        self.warm_up(launcher, self.settings.cold_warmup_runs - 1)?;
        if let Some(reason) = self.reason_to_skip(launcher)? {
            phases.record.skip_reason = Some(reason);
            return Ok(phases.record);
        }

        let mut watched = Launcher {
            workload: launcher,
            launches: 1,
            clock: self.watch_clock(),
        };
        let (single, wall) = timed(|| measure(&mut watched, &self.single_options()))?;
        let clock = watched.clock.filter(|_| single.timer != Timer::Cpu);
        let cpu_times = match single.timer {
            Timer::Cpu | Timer::Synchronized => single.samples.clone(),
            Timer::Cupti | Timer::Events => self.cpu_times(launcher, single.samples.len())?,
        };
        phases.single_launches(&single, &cpu_times, wall);
        phases.explain_stop(&single, wall, &self.settings);
        if let Some(clock) = clock {
            let rates = clock.latest(single.samples.len());
            phases.clock_rates(rates, clock.throttle.warning(rates));
        }

        if let Some(launches) = self.batch_length(launcher, &single) {
            let (batch, wall) = timed(|| self.run_batches(launcher, launches))?;
            phases.batches(&batch, launches, wall);
        }
        phases.record.single = Some(single);
        Ok(phases.record)
    }

    /// The GPU, the declared bytes and the cold times, if `record` is to get a share of its roof.
    #[doc(hidden)]
    pub fn subject_of_roof(&self, record: &Record) -> Option<(Context, Bytes, Measurement)> {
        let single = record
            .single
            .as_ref()
            .filter(|single| single.timer != Timer::Cpu && !self.settings.no_roof)?;
        Some((self.context()?, self.bytes, single.clone()))
    }

    /// For a few more cold launches.
    #[doc(hidden)]
    pub fn glance(&self) -> Options {
        Options {
            samples: Some(GLANCE_SAMPLES),
            ..self.options()
        }
    }

    fn context(&self) -> Option<Context> {
        match self.target {
            Target::Gpu { context, .. } => Some(context),
            _ => None,
        }
    }

    fn options(&self) -> Options {
        Options {
            target: self.target,
            budget: self.settings.timeout,
            other_profiler: self.other_profiler,
            ..Options::default()
        }
    }

    fn single_options(&self) -> Options {
        self.settings.criterion.applied_to(Options {
            min_samples: self.settings.min_samples,
            bytes: Some(self.bytes),
            ..self.options()
        })
    }

    fn run_once<W: Workload>(&self, launcher: &mut W) -> Result<Measurement, Error<W::Error>> {
        let profiled = self.context().filter(|_| self.settings.profile);
        let options = Options {
            samples: Some(1),
            // The profiler should see nothing but the launch, and it flushes caches itself.
            cache: profiled.map(|_| Cache::Warm),
            ..self.options()
        };
        profiled.map_or(Ok(()), |context| context.set_profiling(true))?;
        let outcome = measure_end_to_end(launcher, &options);
        let stopped = profiled.map_or(Ok(()), |context| context.set_profiling(false));
        outcome.and_then(|measurement| Ok(stopped.map(|()| measurement)?))
    }

    fn warm_up<W: Workload>(&self, launcher: &mut W, runs: usize) -> Result<(), Error<W::Error>> {
        let limit = self.settings.cold_max_warmup_walltime;
        let options = Options {
            rule: Rule::Count(runs),
            budget: if limit.0 > 0.0 {
                limit
            } else {
                Seconds(f64::MAX)
            },
            cache: Some(Cache::Warm),
            ..self.options()
        };
        match runs {
            0 => Ok(()),
            _ => measure_end_to_end(launcher, &options).map(drop),
        }
    }

    fn reason_to_skip<W: Workload>(
        &self,
        launcher: &mut W,
    ) -> Result<Option<String>, Error<W::Error>> {
        let limit = self.settings.skip_time;
        if limit <= Seconds(0.0) {
            return Ok(None);
        }
        let time = measure(launcher, &self.glance())?.median;
        Ok((time < limit).then(|| format!("It takes {time}, less than the skip time of {limit}.")))
    }

    /// `None` where the rate cannot be read, which is no reason to go without times.
    fn watch_clock(&self) -> Option<ClockWatch> {
        let peak = Hertz(self.gpu.as_ref()?.sm_default_clock_rate as f64);
        let lowest = peak * self.settings.throttle_threshold;
        ClockWatch::new(Throttle::new(lowest, self.settings.throttle_recovery_delay)).ok()
    }

    fn cpu_times<W: Workload>(
        &self,
        launcher: &mut W,
        most: usize,
    ) -> Result<Vec<Seconds>, Error<W::Error>> {
        let options = Options {
            rule: Rule::Count(most.min(CPU_TIME_SAMPLES)),
            budget: CPU_TIME_BUDGET,
            ..self.options()
        };
        Ok(measure_end_to_end(launcher, &options)?.samples)
    }

    /// `None` if there is to be no batch measurement.
    fn batch_length(&self, launcher: &impl Workload, single: &Measurement) -> Option<usize> {
        let is_wanted = self.launches == Launches::Batched && !self.settings.no_batch;
        let is_possible = !launcher.marks_its_part() && !launcher.has_setup();
        let time = single.median.max(single.host?);
        (is_wanted && is_possible).then(|| (BATCH_TIME / time).ceil().min(LONGEST_BATCH) as usize)
    }

    fn run_batches<W: Workload>(
        &self,
        workload: &mut W,
        launches: usize,
    ) -> Result<Measurement, Error<W::Error>> {
        let options = Options {
            cache: Some(Cache::Warm),
            budget: self.settings.batch_target_time.min(self.settings.timeout),
            min_samples: self.settings.min_samples.div_ceil(launches),
            ..self.options()
        };
        let mut batch = Launcher {
            workload,
            launches,
            clock: None,
        };
        measure(&mut batch, &options)
    }
}

/// A result, and how long it took to get.
fn timed<T, E>(phase: impl FnOnce() -> Result<T, E>) -> Result<(T, Seconds), E> {
    let start = Instant::now();
    Ok((phase()?, start.elapsed().into()))
}
