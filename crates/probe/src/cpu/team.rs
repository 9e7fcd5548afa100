//! Timing work on the same threads that run kernels.

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use kernroof_runtime::threads;
use kernroof_units::Seconds;

/// Threads that ran for less than this share of their samples' time had to share their cores.
const UNDISTURBED: f64 = 0.7;

/// Calls `work` on every thread at once, each with its own item, and returns their results.
pub(super) fn on_each<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let slots = Vec::from_iter(items.into_iter().map(|it| Mutex::new((Some(it), None))));
    threads::run(slots.len(), &|thread| {
        let mut slot = slots[thread].lock().unwrap_or_else(PoisonError::into_inner);
        slot.1 = slot.0.take().map(&work);
    });
    let result = |slot: Mutex<(_, Option<R>)>| slot.into_inner().ok()?.1;
    slots.into_iter().filter_map(result).collect()
}

/// Takes samples, and notices whether the threads had their cores to themselves.
#[derive(Default)]
pub(super) struct Stopwatch {
    elapsed: Seconds,
    running: Seconds,
}

impl Stopwatch {
    /// The time from the first thread's start to the last one's end.
    pub fn time<T: Send, E: Send>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) -> Result<(), E> + Sync,
    ) -> Result<Seconds, E> {
        let origin = Instant::now();
        let spans = on_each(items, |item| {
            let (before, start) = (running_time(), Seconds::from(origin.elapsed()));
            work(item)?;
            Ok((
                start,
                Seconds::from(origin.elapsed()),
                running_time() - before,
            ))
        });
        let spans = spans.into_iter().collect::<Result<Vec<_>, E>>()?;
        let first = spans.iter().map(|span| span.0).reduce(Seconds::min);
        let last = spans.iter().map(|span| span.1).reduce(Seconds::max);
        let elapsed = last.unwrap_or_default() - first.unwrap_or_default();
        // Threads that took turns on one core each look undisturbed, but not together.
        self.elapsed = self.elapsed + elapsed * spans.len() as f64;
        self.running = self.running + spans.iter().map(|span| span.2).sum();
        Ok(elapsed)
    }

    /// Whether the samples since the last such question were disturbed.
    pub fn take_disturbed(&mut self) -> bool {
        let Self { elapsed, running } = std::mem::take(self);
        running < elapsed * UNDISTURBED
    }
}

/// How long this thread has been on a core.
fn running_time() -> Seconds {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a live structure.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Seconds(time.tv_sec as f64 + 1e-9 * time.tv_nsec as f64)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn results_come_back_in_the_order_of_the_items() {
        assert_eq!(on_each([1, 2, 3], |it| 10 * it), [10, 20, 30]);
    }

    #[test]
    fn a_thread_that_is_off_its_core_counts_as_disturbed() {
        let mut stopwatch = Stopwatch::default();
        let sleep = |()| {
            std::thread::sleep(Duration::from_millis(50));
            Ok::<_, ()>(())
        };
        stopwatch.time([()], sleep).unwrap();
        assert!(stopwatch.take_disturbed());
    }
}
