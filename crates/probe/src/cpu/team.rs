//! Pinning the threads that run kernels, and timing work on them.

use std::io;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use kernroof_host::{Affinity, running_time};
use kernroof_runtime::threads;
use kernroof_units::Seconds;

use crate::error::{Error, Result};

/// Threads that ran for less than this share of their samples' time had to share their cores.
const UNDISTURBED: f64 = 0.7;

/// Calls `work` on every thread at once, each with its own item, and returns their results.
pub(super) fn on_each<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let slots = Vec::from_iter(items.into_iter().map(|item| Mutex::new((Some(item), None))));
    threads::run(slots.len(), &|thread| {
        let (item, result) = &mut *slots[thread].lock().unwrap_or_else(PoisonError::into_inner);
        *result = item.take().map(&work);
    });
    let results = slots.into_iter().flat_map(Mutex::into_inner);
    results.filter_map(|(_, result)| result).collect()
}

/// While it lives, thread `i` runs on the `i`th CPU. Holds the masks that the threads had.
pub struct Pinned(Vec<Option<Affinity>>);

impl Pinned {
    /// Pins the first threads of the pool, of which the caller is number 0.
    pub fn to(cpus: &[usize]) -> Result<Self> {
        let pinned = Self(on_each(cpus, |_| Affinity::current().ok()));
        let pin = |(&cpu, earlier): (&usize, &Option<Affinity>)| {
            let outcome = match earlier {
                Some(_) => Affinity::only(cpu).apply(),
                None => Err(io::ErrorKind::Unsupported.into()),
            };
            outcome.map_err(|reason| Error::Pinning { cpu, reason })
        };
        on_each(cpus.iter().zip(&pinned.0), pin)
            .into_iter()
            .collect::<Result<()>>()?;
        Ok(pinned)
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        on_each(&self.0, |mask| mask.as_ref().map(Affinity::apply));
    }
}

/// Takes samples, and notices whether the threads had their cores to themselves.
#[derive(Default)]
pub(super) struct Stopwatch {
    elapsed: Seconds,
    running: Seconds,
}

impl Stopwatch {
    /// The time from the first thread's start to the last one's end.
    pub fn time<T: Send>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> Result<()> + Sync,
    ) -> Result<Seconds> {
        let shares = on_each(items, |item| {
            let (before, start) = (running_time(), Instant::now());
            work(item).map(|()| (start..Instant::now(), running_time() - before))
        });
        let shares = shares.into_iter().collect::<Result<Vec<_>>>()?;
        let first = shares.iter().map(|(span, _)| span.start).min();
        let last = shares.iter().map(|(span, _)| span.end).max();
        let elapsed = first
            .zip(last)
            .map_or(Seconds(0.0), |(first, last)| (last - first).into());
        // Threads that took turns on one core each look undisturbed, but not together.
        for (_, running) in shares {
            self.elapsed = self.elapsed + elapsed;
            self.running = self.running + running.into();
        }
        Ok(elapsed)
    }

    /// Whether the samples since the last such question were disturbed.
    pub fn take_disturbed(&mut self) -> bool {
        let Self { elapsed, running } = std::mem::take(self);
        running < elapsed * UNDISTURBED
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn results_come_back_in_the_order_of_the_items() {
        assert_eq!(on_each([1, 2, 3], |item| 10 * item), [10, 20, 30]);
    }

    #[test]
    fn a_thread_is_held_to_its_cpu_and_gets_its_mask_back() {
        let before = Affinity::current().unwrap();
        let cpu = before.cpus().pop().unwrap();
        let pinned = Pinned::to(&[cpu]).unwrap();
        assert_eq!(Affinity::current().unwrap().cpus(), [cpu]);
        drop(pinned);
        assert_eq!(Affinity::current().unwrap(), before);
    }

    #[test]
    fn a_thread_that_is_off_its_core_counts_as_disturbed() {
        let mut stopwatch = Stopwatch::default();
        let sleep = |()| {
            std::thread::sleep(Duration::from_millis(50));
            Ok(())
        };
        stopwatch.time([()], sleep).unwrap();
        assert!(stopwatch.take_disturbed());
    }
}
