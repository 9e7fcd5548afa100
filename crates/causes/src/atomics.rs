//! What a kernel's atomics on global memory do to L2.
//!
//! Those on one line wait for each other in one part of L2. The counters show that only as an average over
//! the whole launch, in which a hot address that moves on leaves no part busy for long.

use kernroof_cuda::{Counts, Pipes};
use kernroof_units::Seconds;

/// What each takes while it waits for another.
const TURN: Seconds = Seconds(1.75e-9);
/// The busiest part of L2 shows a hot address if it does atomics for this share of the time.
const HOT: f64 = 0.15;
/// Atomics that bring this multiple of the data meet on their addresses.
const MEETING: f64 = 2.0;

#[derive(Clone, Copy)]
pub(crate) struct Atomics<'a> {
    pub counts: &'a Counts,
    pub pipes: &'a Pipes,
}

impl Atomics<'_> {
    /// How many of a warp's lanes take turns on a sector, if that is several.
    pub fn colliding_lanes(self) -> Option<f64> {
        let sectors = self.counts.accesses.as_ref()?.atomic_sectors;
        let lanes = self.pipes.atomic_sectors / sectors;
        (sectors > 0.0 && lanes >= MEETING).then_some(lanes)
    }

    /// What they take if all wait for each other. `None` if nothing shows that any do.
    pub fn longest_queue(self) -> Option<Seconds> {
        let is_contended = self.colliding_lanes().is_some() || self.pipes.atomics >= HOT;
        (is_contended && !self.are_like_stores()).then(|| TURN * self.pipes.atomic_sectors)
    }

    /// Whether each has an address of its own, so that there is nothing to add up first.
    pub fn are_like_stores(self) -> bool {
        self.counts.accesses.as_ref().is_some_and(|all| {
            let added = all.global_bytes - all.loaded_bytes - all.stored_bytes;
            let fetched_for_them = self.counts.memory_read.0 - all.loaded_bytes;
            self.colliding_lanes().is_none()
                && self.pipes.atomics <= self.pipes.requests
                && added <= MEETING * fetched_for_them
        })
    }
}
