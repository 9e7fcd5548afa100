//! Repeated calls of the loops as a workload for the timer, with their numbers kept normal.

use std::sync::{Mutex, PoisonError};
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
    pub copies: Vec<Mutex<Data>>,
    entry: Entry,
    batch: u64,
    /// Whether each call starts from the first values.
    pub restores: bool,
}

impl Calls {
    pub fn new(loops: &Loops, first: Data, copies: usize, entry: Entry) -> Result<Self, Error> {
        let values = first.values();
        let made = Vec::from_iter((1..copies).map(|_| Mutex::new(None)));
        // Each thread is the first to touch its own copy.
        threads::run(copies, &|thread| {
            if let Some(Ok(mut slot)) = thread.checked_sub(1).map(|it| made[it].lock()) {
                *slot = Some(Data::new(loops, values, 1));
            }
        });
        let others = made.into_iter().filter_map(|it| it.into_inner().ok()?);
        let copies = [Ok(first)]
            .into_iter()
            .chain(others)
            .map(|it| it.map(Mutex::new));
        Ok(Self {
            copies: copies.collect::<Result<_, _>>()?,
            entry,
            batch: 1,
            restores: false,
        })
    }

    fn on_each(&mut self, work: impl Fn(&mut Data) + Sync) {
        match &mut self.copies[..] {
            [only] => work(only.get_mut().unwrap_or_else(PoisonError::into_inner)),
            all => threads::run(all.len(), &|thread| {
                work(&mut all[thread].lock().unwrap_or_else(PoisonError::into_inner))
            }),
        }
    }

    fn call(&mut self) {
        let (entry, batch) = (self.entry, self.batch);
        // SAFETY: `run` has proved the bounds.
        self.on_each(|data| (0..batch).for_each(|_| unsafe { data.pass_to(entry) }));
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
        let (it, batch) = (&mut measurement, self.batch);
        let times = [&mut it.median, &mut it.interval.low, &mut it.interval.high];
        for time in times.into_iter().chain(&mut it.samples) {
            *time = *time / batch as f64;
        }
        it.calls_per_sample *= batch;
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
            self.on_each(Data::restore);
        }
        Ok(())
    }

    /// The timer calls it between samples.
    fn check_interrupt(&mut self) -> Result<(), Diverged> {
        let first = self.copies[0]
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        match if self.restores {
            0.0
        } else {
            first.drift(GLANCE)
        } {
            1.0.. => return Err(Diverged),
            MOST_DRIFT.. => {
                self.on_each(Data::restore);
                // The caches are then as any other call leaves them.
                self.call();
            }
            _ => {}
        }
        Ok(())
    }
}
