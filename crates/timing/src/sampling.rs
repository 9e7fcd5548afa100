//! When to start counting, and when to stop: the same rules for every timer.
//!
//! Samples are taken in batches, because reading a GPU trace has a fixed cost. A batch is sized
//! from what the last one cost on the wall clock, so that it overruns no budget by much.

use kernroof_units::Seconds;

use crate::clock::Clock;
use crate::statistics::median;
use crate::stopping::Stopping;
use crate::{Options, Stop};

/// The fewest whose median survives an outlier.
const FEWEST: usize = 3;
/// Bounds the memory of a trace.
const LARGEST_BATCH: usize = 1024;
const LONGEST_BATCH: Seconds = Seconds(0.1);

const WARM_UP_SHARE: f64 = 0.25;
const WARM_UP_WINDOW: usize = 5;
/// Times have settled when a window's median is less than this fraction below the last one's.
const SETTLED: f64 = 0.02;

/// One timer, applied to one workload.
pub(crate) trait Sampler {
    type Error;

    /// Differences below this say nothing.
    const RESOLUTION: Seconds;

    /// Returns `count` more samples, each a time per call.
    fn take(&mut self, count: usize) -> Result<Vec<Seconds>, Self::Error>;

    /// Warm-up is over: stop adapting, and forget what was seen so far.
    fn start_counting(&mut self) {}

    /// The calls that each sample is the mean of.
    fn calls_per_sample(&self) -> u64 {
        1
    }
}

/// The samples that count. There is one at least.
#[derive(Debug)]
pub(crate) struct Samples {
    pub(crate) times: Vec<Seconds>,
    pub(crate) resolution: Seconds,
    pub(crate) stop: Stop,
}

/// Takes batches within a time limit.
struct Pace<'a, C> {
    clock: &'a C,
    deadline: Seconds,
    cost_per_sample: Option<Seconds>,
}

impl<'a, C: Clock> Pace<'a, C> {
    fn new(clock: &'a C, limit: Seconds) -> Self {
        Self {
            clock,
            deadline: clock.now() + limit,
            cost_per_sample: None,
        }
    }

    fn is_over(&self) -> bool {
        self.clock.now() >= self.deadline
    }

    /// From one to `wanted` samples: as many as there is time for.
    fn take<S: Sampler>(
        &mut self,
        sampler: &mut S,
        wanted: usize,
    ) -> Result<Vec<Seconds>, S::Error> {
        let start = self.clock.now();
        let time = LONGEST_BATCH.min(self.deadline - start);
        let affordable = self
            .cost_per_sample
            .map_or(1, |cost| (time / cost) as usize);
        let count = wanted.min(affordable).clamp(1, LARGEST_BATCH);
        let samples = sampler.take(count)?;
        self.cost_per_sample = Some((self.clock.now() - start) / count as f64);
        Ok(samples)
    }
}

/// Samples until the times stop falling, or for a share of the budget. Returns the last few.
pub(crate) fn warm_up<S: Sampler>(
    sampler: &mut S,
    options: &Options,
    clock: &impl Clock,
) -> Result<Vec<Seconds>, S::Error> {
    let earliest_end = clock.now() + options.warm_up;
    let mut pace = Pace::new(clock, options.warm_up.max(options.budget * WARM_UP_SHARE));
    let mut previous: Option<Seconds> = None;
    loop {
        let mut window = pace.take(sampler, WARM_UP_WINDOW)?;
        while window.len() < WARM_UP_WINDOW && !pace.is_over() {
            window.extend(pace.take(sampler, WARM_UP_WINDOW - window.len())?);
        }
        let level = median(&window);
        let settled = previous.is_some_and(|last| last - level <= last * SETTLED + S::RESOLUTION);
        if settled && clock.now() >= earliest_end || pace.is_over() {
            return Ok(window);
        }
        previous = Some(level);
    }
}

/// Takes the samples that count.
pub(crate) fn collect<S: Sampler>(
    sampler: &mut S,
    options: &Options,
    clock: &impl Clock,
) -> Result<Samples, S::Error> {
    sampler.start_counting();
    let limit = options
        .samples
        .map_or(options.budget, |_| Seconds(f64::INFINITY));
    let latest_end = clock.now() + options.time_limit;
    let mut pace = Pace::new(clock, limit.min(options.time_limit));
    let mut times = Vec::new();
    let mut stopping = Stopping::new(options, S::RESOLUTION, sampler.calls_per_sample());
    let start = clock.now();
    let stop = loop {
        times.extend(pace.take(sampler, stopping.wanted())?);
        if let Some(stop) = stopping.verdict(&times, clock.now() - start) {
            break stop;
        }
        if times.len() >= FEWEST && pace.is_over() || clock.now() >= latest_end {
            break Stop::Budget;
        }
    };
    Ok(Samples {
        times,
        resolution: S::RESOLUTION,
        stop,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::ScriptedClock;
    use crate::statistics::median_with_interval;

    /// Call number `n` takes `time(n)` seconds.
    struct Script<'a, F> {
        clock: &'a ScriptedClock,
        time: F,
        calls: usize,
    }

    impl<F: FnMut(usize) -> f64> Sampler for Script<'_, F> {
        type Error = ();
        const RESOLUTION: Seconds = Seconds(32e-9);

        fn take(&mut self, count: usize) -> Result<Vec<Seconds>, ()> {
            assert!((1..=LARGEST_BATCH).contains(&count));
            let calls = self.calls..self.calls + count;
            self.calls = calls.end;
            let times = calls.map(&mut self.time);
            Ok(times
                .inspect(|&time| self.clock.advance(time))
                .map(Seconds)
                .collect())
        }
    }

    /// The samples, the calls made and the time spent.
    fn run(options: Options, time: impl FnMut(usize) -> f64) -> (Samples, usize, f64) {
        let clock = &ScriptedClock::default();
        let mut script = Script {
            clock,
            time,
            calls: 0,
        };
        warm_up(&mut script, &options, clock).unwrap();
        let samples = collect(&mut script, &options, clock).unwrap();
        (samples, script.calls, clock.time.get())
    }

    #[test]
    fn constant_times_stop_as_early_as_allowed() {
        for time in [0.0, 1e-5] {
            let (samples, calls, _) = run(Options::default(), |_| time);
            assert_eq!(
                (samples.stop, samples.times.len(), calls),
                (Stop::Steady, 30, 40)
            );
        }
    }

    #[test]
    fn falling_times_are_not_counted() {
        let (samples, ..) = run(Options::default(), |call| {
            1e-5 * (1 + 40_usize.saturating_sub(call)) as f64
        });
        assert_eq!(samples.times, [Seconds(1e-5); 30]);
    }

    #[test]
    fn noise_takes_more_samples_until_the_interval_is_tight() {
        let mut random = fastrand::Rng::with_seed(2);
        let (samples, ..) = run(Options::default(), |_| 1e-4 * (0.95 + 0.1 * random.f64()));
        let (median, interval) = median_with_interval(&samples.times);
        assert_eq!(samples.stop, Stop::Steady);
        assert!(samples.times.len() > 100);
        assert!(interval.reach_from(median) <= median * 0.005);
    }

    #[test]
    fn one_tick_of_the_timer_is_tight_enough() {
        let (samples, ..) = run(Options::default(), |call| [1.000e-6, 1.032e-6][call % 2]);
        assert_eq!((samples.stop, samples.times.len()), (Stop::Steady, 30));
    }

    #[test]
    fn times_that_never_agree_stop_at_the_budget() {
        let (samples, _, spent) = run(Options::default(), |call| [1e-3, 2e-3][call % 2]);
        assert_eq!(samples.stop, Stop::Budget);
        assert!((1.0..1.26).contains(&spent), "{spent}");
    }

    #[test]
    fn a_call_longer_than_the_budget_is_made_only_four_times() {
        let (samples, calls, _) = run(Options::default(), |_| 60.0);
        assert_eq!(
            (samples.stop, samples.times.len(), calls),
            (Stop::Budget, 3, 4)
        );
    }

    #[test]
    fn warm_up_lasts_as_long_as_asked() {
        let options = Options {
            warm_up: Seconds(3.0),
            ..Options::default()
        };
        let (samples, calls, _) = run(options, |_| 1.0 / 1024.0);
        assert_eq!((samples.times.len(), calls), (30, 3 * 1024 + 30));
    }

    #[test]
    fn a_time_limit_overrules_a_fixed_count() {
        for (limit, count) in [(0.0, 1), (2.5, 3)] {
            let options = Options {
                samples: Some(100),
                time_limit: Seconds(limit),
                ..Options::default()
            };
            let (samples, ..) = run(options, |_| 1.0);
            assert_eq!((samples.stop, samples.times.len()), (Stop::Budget, count));
        }
    }

    #[test]
    fn a_fixed_count_overrules_precision_and_budget() {
        for (count, time) in [(1, 1e-6), (5000, 1e-6), (7, 60.0)] {
            let options = Options {
                samples: Some(count),
                ..Options::default()
            };
            let (samples, ..) = run(options, |_| time);
            assert_eq!((samples.stop, samples.times.len()), (Stop::Count, count));
        }
    }
}
