//! Shares tiles among threads, with no barrier.
//!
//! Threads take tiles in order, and wait only for the two below their own. The oldest unfinished
//! tile waits for nothing, so the team cannot get stuck.

use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use kernroof_codegen::cpu::{Axis, Diamonds, Tiling, Visit};

use crate::threads;

/// A thread that has waited this long is waiting for one that has no core.
const PATIENCE: Duration = Duration::from_millis(2);
const NAP: Duration = Duration::from_micros(50);

/// A tile's number and the front that it has passed, on a cache line of their own.
#[derive(Default)]
#[repr(align(128))]
struct Slot(AtomicU64);

/// How far the tiles have come. A tile takes over the slot of a finished one, so a slot only grows.
struct Progress(Vec<Slot>);

impl Progress {
    fn slot(&self, tile: i64, front: u32) -> (&AtomicU64, u64) {
        let slot = &self.0[tile as usize % self.0.len()];
        (&slot.0, (tile as u64) << 32 | u64::from(front))
    }

    fn claim(&self, tile: i64) {
        if tile >= self.0.len() as i64 {
            self.wait_for(tile - self.0.len() as i64, u32::MAX);
        }
    }

    fn publish(&self, tile: i64, front: u32) {
        let (slot, mark) = self.slot(tile, front);
        slot.store(mark, Ordering::Release);
    }

    fn wait_for(&self, tile: i64, front: u32) {
        let (slot, mark) = self.slot(tile, front);
        let mut start = None;
        loop {
            for _ in 0..256 {
                if slot.load(Ordering::Acquire) >= mark {
                    return;
                }
                std::hint::spin_loop();
            }
            if start.get_or_insert_with(Instant::now).elapsed() < PATIENCE {
                std::thread::yield_now()
            } else {
                std::thread::sleep(NAP)
            }
        }
    }
}

pub(super) fn fits(axes: [Axis; 3], diamonds: Diamonds) -> bool {
    diamonds.is_whole() || Tiling::new(axes, diamonds, 1, 1).is_some()
}

/// Each thread has `start` make it a function, and calls that for its share of the blocks of `steps` steps,
/// which are whole `period`s. The tiles [fit](fits).
pub(super) fn run<Compute: FnMut(Visit)>(
    axes: [Axis; 3],
    diamonds: Diamonds,
    steps: i64,
    period: i64,
    start: &(impl Fn(usize) -> Compute + Sync),
) {
    if diamonds.is_whole() {
        let (cells, in_core) = (axes.map(|axis| [0, axis.cells]), None);
        let visits = (0..steps).map(|step| Visit {
            step,
            cells,
            in_core,
        });
        return visits.for_each(start(0));
    }
    let tiling = &Tiling::new(axes, diamonds, steps, period).expect("the tiles fit");
    let threads = threads::at_once(diamonds.threads);
    let slots = (2 * diamonds.tiles).max(4 * threads as i64);
    let progress = Progress((0..slots).map(|_| Slot::default()).collect());
    let run_tile = |compute: &mut Compute, tile: i64| {
        let (below, mut passed) = (tiling.below(tile), None);
        progress.claim(tile);
        let reach = |front| {
            if let Some(passed) = passed.replace(front) {
                progress.publish(tile, passed);
            }
            (below.iter().flatten()).for_each(|&tile| progress.wait_for(tile, front));
        };
        tiling.walk(tile, reach, compute);
        progress.publish(tile, u32::MAX);
    };
    let next = AtomicI64::new(0);
    threads::run(threads, &|thread| {
        let compute = &mut start(thread);
        if diamonds.resident {
            (thread as i64..tiling.count())
                .step_by(threads)
                .for_each(|tile| run_tile(compute, tile))
        } else {
            std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed))
                .take_while(|&tile| tile < tiling.count())
                .for_each(|tile| run_tile(compute, tile))
        }
    });
}
