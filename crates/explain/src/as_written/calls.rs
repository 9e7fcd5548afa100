//! Repeated calls of the loops as a workload for the timer, with their numbers kept normal.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use kernroof_cfront::Loops;
use kernroof_runtime::threads;
use kernroof_timing::{Measurement, Options, Workload};
use kernroof_units::Seconds;

use super::data::Entry;
use super::{Data, Error};

/// Written values are restored once their exponents have used this share of their range.
const MOST_DRIFT: f64 = 0.25;
/// How many numbers of each array are looked at between samples.
const GLANCE: usize = 64;
/// Copies make calls in batches of this length, against which starting the threads is short.
const BATCH: Seconds = Seconds(200e-6);

/// Values left the normal range within a sample.
#[derive(Debug, thiserror::Error)]
#[error("the numbers diverged")]
pub(super) struct Diverged;

/// The workload: a batch of calls on each copy.
pub(super) struct Calls {
    copies: Vec<Mutex<Data>>,
    entry: Entry,
    batch: u64,
    /// Whether each call starts from the first values.
    pub restores: bool,
    /// Those since the first values, if that is known.
    calls_made: Option<u64>,
}

fn locked(copy: &Mutex<Data>) -> MutexGuard<'_, Data> {
    copy.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Calls {
    pub fn new(loops: &Loops, first: Data, copies: usize, entry: Entry) -> Result<Self, Error> {
        let values = first.values();
        let mut all = vec![Mutex::new(first)];
        for _ in 1..copies {
            all.push(Mutex::new(Data::blank(loops)?));
        }
        // Each thread is the first to touch its own copy.
        threads::run(copies, &|thread| {
            if thread > 0 {
                locked(&all[thread]).fill(values, 1);
            }
        });
        Ok(Self {
            copies: all,
            entry,
            batch: 1,
            restores: false,
            calls_made: None,
        })
    }

    /// The first copy, after one call from the first values.
    pub fn into_result(mut self) -> Data {
        self.copies.truncate(1);
        self.batch = 1;
        if self.calls_made != Some(1) {
            self.restore();
            self.call();
        }
        let only = self.copies.remove(0).into_inner();
        only.unwrap_or_else(PoisonError::into_inner)
    }

    fn on_each(&mut self, work: impl Fn(&mut Data) + Sync) {
        match &mut self.copies[..] {
            [only] => work(only.get_mut().unwrap_or_else(PoisonError::into_inner)),
            all => threads::run(all.len(), &|thread| work(&mut locked(&all[thread]))),
        }
    }

    pub fn restore(&mut self) {
        self.on_each(Data::restore);
        self.calls_made = Some(0);
    }

    pub fn call(&mut self) {
        let (entry, batch) = (self.entry, self.batch);
        // SAFETY: `run` has proved the bounds.
        self.on_each(|data| (0..batch).for_each(|_| unsafe { data.pass_to(entry) }));
        self.calls_made = self.calls_made.map(|calls| calls + batch);
    }

    /// For calls of about `time`, which is long: two at least, unless `options` have a time limit.
    pub fn measure_singly(
        &mut self,
        options: &Options,
        time: Seconds,
    ) -> Result<Measurement, Error> {
        let mut options = *options;
        if options.samples.is_none() {
            options.time_limit = options.time_limit.min((time * 1.5).max(options.budget));
        }
        self.restores = true;
        let measurement = kernroof_timing::measure_end_to_end(self, &options);
        measurement.map_err(|error| Error::Timing(error.to_string()))
    }

    pub fn measure(&mut self, options: &Options) -> Result<Measurement, Error> {
        while self.copies.len() > 1 && self.batch < 1 << 20 {
            let start = Instant::now();
            self.call();
            if Seconds::from(start.elapsed()) > BATCH {
                break;
            }
            self.batch *= 2;
        }
        let mut measurement = loop {
            match kernroof_timing::measure(self, options) {
                Ok(measurement) => break measurement,
                Err(kernroof_timing::Error::Workload(Diverged)) => {
                    (self.restores, self.batch) = (true, 1)
                }
                Err(other) => return Err(Error::Timing(other.to_string())),
            }
        };
        let interval = &mut measurement.interval;
        let times = [
            &mut measurement.median,
            &mut interval.low,
            &mut interval.high,
        ];
        for time in times.into_iter().chain(&mut measurement.samples) {
            *time = *time / self.batch as f64;
        }
        measurement.calls_per_sample *= self.batch;
        Ok(measurement)
    }
}

impl Workload for Calls {
    type Error = Diverged;

    fn run(&mut self) -> Result<(), Diverged> {
        self.call();
        Ok(())
    }

    fn has_setup(&self) -> bool {
        self.restores
    }

    fn setup(&mut self) -> Result<(), Diverged> {
        if self.restores {
            self.restore();
        }
        Ok(())
    }

    /// The timer calls it between samples.
    fn check_interrupt(&mut self) -> Result<(), Diverged> {
        if self.restores {
            return Ok(());
        }
        let drift = locked(&self.copies[0]).drift(GLANCE);
        match drift {
            1.0.. => return Err(Diverged),
            MOST_DRIFT.. => {
                self.restore();
                // The caches are then as any other call leaves them.
                self.call();
            }
            _ => {}
        }
        Ok(())
    }
}
