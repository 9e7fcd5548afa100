//! Timing on the CPU: the host's clock round a loop of calls, less the cost of reading the clock.

mod eviction;
mod unsteadiness;

use kernroof_units::Seconds;

use self::eviction::Eviction;
use self::unsteadiness::Watch;
pub use self::unsteadiness::{Calmest, Conditions, Unsteadiness};
use crate::clock::Clock;
use crate::sampling::{self, Sampler};
use crate::statistics::median;
use crate::workload::run_part;
use crate::{Cache, Error, Measurement, Options, Timer, Warning, Workload};

/// Thousands of clock readings long, yet short enough for most samples to miss the timer interrupt.
const SHORTEST_SAMPLE: Seconds = Seconds(200e-6);
/// Ends the search for a loop length when the optimiser has removed the workload.
const MOST_CALLS: u64 = 1 << 24;

pub(crate) fn measure<W: Workload>(
    workload: &mut W,
    options: &Options,
    clock: &impl Clock,
) -> Result<Measurement, Error<W::Error>> {
    measure_with(workload, options, clock, true)
}

/// Without warm-up, and so without a loop.
pub(crate) fn measure_single_calls<W: Workload>(
    workload: &mut W,
    options: &Options,
    clock: &impl Clock,
) -> Result<Measurement, Error<W::Error>> {
    measure_with(workload, options, clock, false)
}

fn measure_with<W: Workload>(
    workload: &mut W,
    options: &Options,
    clock: &impl Clock,
    warms_up: bool,
) -> Result<Measurement, Error<W::Error>> {
    let (eviction, warning) = match (options.cache == Some(Cache::Cold)).then(Eviction::new) {
        Some(Ok(eviction)) => (Some(eviction), None),
        Some(Err(reason)) => (None, Some(Warning::CacheNotFlushed { reason })),
        None => (None, None),
    };
    let cache = eviction.as_ref().map_or(Cache::Warm, |_| Cache::Cold);
    let mut sampler = InnerLoop {
        may_grow: eviction.is_none() && !workload.has_setup() && !workload.marks_its_part(),
        calls: 1,
        watch: None,
        overhead: cost_of_reading(clock),
        workload,
        eviction,
        clock,
    };
    if warms_up {
        sampling::warm_up(&mut sampler, options, clock).map_err(Error::Workload)?;
    }
    let samples = sampling::collect(&mut sampler, options, clock).map_err(Error::Workload)?;

    let mut measurement = Measurement::from_samples(samples, Timer::Cpu, cache);
    measurement.calls_per_sample = sampler.calls;
    measurement.unsteadiness = (sampler.watch).and_then(|watch| watch.finish(&measurement.samples));
    measurement.warnings.extend(warning);
    Ok(measurement)
}

fn cost_of_reading(clock: &impl Clock) -> Seconds {
    median(&[(); 101].map(|()| {
        let start = clock.now();
        clock.now() - start
    }))
}

struct InnerLoop<'a, W, C> {
    workload: &'a mut W,
    clock: &'a C,
    eviction: Option<Eviction>,
    overhead: Seconds,
    calls: u64,
    /// Only during warm-up, and only if nothing has to happen between calls.
    may_grow: bool,
    /// Only after warm-up.
    watch: Option<Watch>,
}

impl<W: Workload, C: Clock> InnerLoop<'_, W, C> {
    fn time_loop(&mut self) -> Result<Seconds, W::Error> {
        self.workload.check_interrupt()?;
        self.workload.setup()?;
        if let Some(eviction) = &self.eviction {
            self.workload.while_waiting(|| eviction.run());
        }
        if self.workload.marks_its_part() {
            let mut ends = [Seconds(0.0); 2];
            run_part(self.workload, |mark| ends[mark as usize] = self.clock.now())?;
            return Ok((ends[1] - ends[0] - self.overhead).max(Seconds(0.0)));
        }
        let start = self.clock.now();
        for _ in 0..self.calls {
            // Keeps the optimiser from merging the calls.
            std::hint::black_box(&mut *self.workload).run()?;
            self.workload.finish()?;
        }
        Ok((self.clock.now() - start - self.overhead).max(Seconds(0.0)))
    }

    fn sample(&mut self) -> Result<Seconds, W::Error> {
        loop {
            let time = self.time_loop()?;
            if !self.may_grow || time >= SHORTEST_SAMPLE || self.calls >= MOST_CALLS {
                self.watch.iter_mut().for_each(Watch::after_sample);
                return Ok(time / self.calls as f64);
            }
            self.calls *= 2;
        }
    }
}

impl<W: Workload, C: Clock> Sampler for InnerLoop<'_, W, C> {
    type Error = W::Error;
    const RESOLUTION: Seconds = Seconds(1e-11);

    fn take(&mut self, count: usize) -> Result<Vec<Seconds>, W::Error> {
        (0..count).map(|_| self.sample()).collect()
    }

    fn start_counting(&mut self) {
        self.may_grow = false;
        self.watch = Watch::start();
    }

    fn calls_per_sample(&self) -> u64 {
        self.calls
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock::ScriptedClock;
    use crate::{Mark, with_setup};

    fn slow_clock() -> ScriptedClock {
        ScriptedClock {
            cost_of_reading: 1e-6,
            ..ScriptedClock::default()
        }
    }

    fn assert_close(found: Seconds, expected: f64) {
        assert!((found.0 / expected - 1.0).abs() < 1e-6, "{found:?}");
    }

    #[test]
    fn a_call_far_shorter_than_reading_the_clock_is_timed_exactly() {
        let clock = slow_clock();
        let measurement = measure(&mut || clock.advance(10e-9), &Options::cpu(), &clock).unwrap();
        assert_close(measurement.median, 10e-9);
        assert_eq!(measurement.calls_per_sample, 32768);
        assert_eq!(
            (measurement.cache, measurement.warnings),
            (Cache::Warm, vec![])
        );
    }

    #[test]
    fn setup_comes_before_every_call_and_is_not_counted() {
        let (clock, ready) = (slow_clock(), std::cell::Cell::new(false));
        let setup = || {
            clock.advance(1e-3);
            ready.set(true);
        };
        let run = || {
            assert!(ready.replace(false));
            clock.advance(2e-6);
        };
        let measurement = measure(&mut with_setup(setup, run), &Options::cpu(), &clock).unwrap();
        assert_close(measurement.median, 2e-6);
    }

    #[test]
    fn work_left_to_other_threads_counts_but_not_that_of_the_setup() {
        struct Deferred<'a>(&'a ScriptedClock, f64);

        impl Workload for Deferred<'_> {
            type Error = std::convert::Infallible;

            fn run(&mut self) -> Result<(), Self::Error> {
                Ok(())
            }

            fn finish(&mut self) -> Result<(), Self::Error> {
                self.0.advance(self.1);
                Ok(())
            }
        }

        let clock = slow_clock();
        let mut workload = with_setup(Deferred(&clock, 1e-3), Deferred(&clock, 2e-6));
        let measurement = measure(&mut workload, &Options::cpu(), &clock).unwrap();
        assert_close(measurement.median, 2e-6);
    }

    #[test]
    fn only_the_marked_part_of_a_call_counts() {
        struct Marked<'a>(&'a ScriptedClock);

        impl Workload for Marked<'_> {
            type Error = std::convert::Infallible;

            fn run(&mut self) -> Result<(), Self::Error> {
                self.run_marked(&mut drop)
            }

            fn marks_its_part(&self) -> bool {
                true
            }

            fn run_marked(&mut self, mark: &mut dyn FnMut(Mark)) -> Result<(), Self::Error> {
                for (time, end) in [(1e-3, Mark::Start), (2e-6, Mark::Stop), (1e-3, Mark::Stop)] {
                    self.0.advance(time);
                    mark(end);
                }
                Ok(())
            }
        }

        let clock = slow_clock();
        let measurement = measure(&mut Marked(&clock), &Options::cpu(), &clock).unwrap();
        assert_close(measurement.median, 2e-6);
    }

    #[test]
    fn a_late_compilation_neither_counts_nor_shortens_the_loop() {
        let (clock, mut compiled) = (slow_clock(), false);
        let mut run = || {
            clock.advance(if std::mem::replace(&mut compiled, true) {
                1e-6
            } else {
                0.1
            })
        };
        let measurement = measure(&mut run, &Options::cpu(), &clock).unwrap();
        assert_close(measurement.interval.high, 1e-6);
        assert_eq!(measurement.calls_per_sample, 256);
    }
}
