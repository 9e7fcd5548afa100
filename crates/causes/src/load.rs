//! For how long a launch keeps each unit busy, and the time that follows from that.

use kernroof_cuda::{Counts, Pipes};
use kernroof_results::roof::Limiter;
use kernroof_units::Seconds;

use crate::atomics::Atomics;
use crate::evidence::Evidence;
use crate::residency::{ENOUGH_WARPS, Residency};

/// A good kernel keeps its busiest unit busy for this share of the time,
const REACHED: f64 = 0.9;
/// but the atomics on one address wait for each other, and reach less.
const REACHED_BY_ATOMICS: f64 = 0.5;
/// Queues of atomics are blamed if the units explain less than this share of the time.
const UNEXPLAINED: f64 = 0.5;
/// The units' times add up as a vector's parts do in this norm: two equal ones cost a fifth more than one.
const OVERLAP: i32 = 4;
/// What any kernel takes to start and to drain.
const START: Seconds = Seconds(2.5e-6);
/// The life of a warp that loads once from memory, and stores.
const ROUND_TRIP: Seconds = Seconds(0.8e-6);
/// From the start of one block to the next, on the whole GPU.
pub(crate) const BLOCK_START: Seconds = Seconds(0.6e-9);

/// The times are those of the whole GPU, with the work spread evenly.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Load<'a> {
    pub counts: &'a Counts,
    pub pipes: &'a Pipes,
    pub memory: Seconds,
    pub l2: Seconds,
    pub requests: Seconds,
    pub atomics: Seconds,
    pub l1: Seconds,
    pub issue: Seconds,
    pub integer: Seconds,
    pub special: Seconds,
    pub compute: Seconds,
    pub tensor: Seconds,
    /// What its waves take if each only starts and waits for memory once.
    pub waves: Seconds,
    /// The share of the multiprocessors that have work, on average.
    pub spread: f64,
}

impl<'a> Load<'a> {
    /// `None` without the counts of its pipes.
    pub fn of(evidence: &Evidence<'a>) -> Option<Self> {
        let counts = evidence.counts.filter(|_| !evidence.bounds.is_empty())?;
        let pipes = counts.pipes.as_ref().filter(|pipes| pipes.busy > 0.0)?;
        let bound = |limiter| {
            let own = evidence
                .bounds
                .iter()
                .find(|bound| bound.limiter == limiter);
            own.map(|bound| bound.time_s).unwrap_or_default()
        };
        let running = (counts.time - START).max(counts.time * 0.5);
        let load = Self {
            counts,
            pipes,
            memory: bound(Limiter::Memory),
            l2: bound(Limiter::Cache(2)),
            requests: bound(Limiter::Requests),
            atomics: bound(Limiter::Atomics),
            l1: bound(Limiter::Cache(1)),
            issue: bound(Limiter::Issue),
            integer: bound(Limiter::Integer),
            special: bound(Limiter::Special),
            compute: bound(Limiter::Compute),
            tensor: bound(Limiter::Tensor),
            waves: (ROUND_TRIP * Residency::of(evidence).waves)
                .max(BLOCK_START * evidence.shape.blocks() as f64),
            spread: (pipes.busy * (counts.time / running)).min(1.0),
        };
        Some(load.with_queues_of_atomics(evidence.time))
    }

    pub fn global_atomics(&self) -> Atomics<'a> {
        Atomics {
            counts: self.counts,
            pipes: self.pipes,
        }
    }

    /// A kernel that has warps enough and keeps no unit busy waits for its atomics, if those can take so long.
    fn with_queues_of_atomics(self, time: Seconds) -> Self {
        let is_held_up = self.time() < time * UNEXPLAINED && self.counts.occupancy >= ENOUGH_WARPS;
        let queue = (self.global_atomics().longest_queue()).filter(|_| is_held_up);
        let waiting = queue.unwrap_or_default().min(time);
        Self {
            atomics: self.atomics.max(waiting * REACHED_BY_ATOMICS),
            ..self
        }
    }

    /// That of a kernel with this load and no other flaw.
    pub fn time(&self) -> Seconds {
        let instructions = (self.issue.max(self.integer)).max(self.special.max(self.compute));
        let parts = [
            self.memory / REACHED,
            self.l2.max(self.requests) / REACHED,
            self.atomics / REACHED_BY_ATOMICS,
            self.l1 / REACHED / self.spread,
            instructions / REACHED / self.spread,
            self.tensor / REACHED / self.spread,
            self.waves,
        ];
        let sum: f64 = parts.iter().map(|part| part.0.powi(OVERLAP)).sum();
        START + Seconds(sum.powf(1.0 / f64::from(OVERLAP)))
    }

    /// With as many warps resident as there can be.
    pub fn at_full_occupancy(self, residency: Residency) -> Self {
        Self {
            waves: ROUND_TRIP * residency.waves * residency.occupancy,
            spread: 1.0,
            ..self
        }
    }

    /// With this share of its instructions, other than those of arithmetic.
    pub fn with_instructions(self, share: f64) -> Self {
        Self {
            issue: self.issue * share,
            integer: self.integer * share,
            ..self
        }
    }

    /// With so many of L1's wavefronts less.
    pub fn without_wavefronts(self, wavefronts: f64) -> Self {
        let all = self.pipes.l1_wavefronts;
        Self {
            l1: self.l1 * share(all - wavefronts, all),
            ..self
        }
    }

    /// If no level beyond L1 moves more than these bytes.
    pub fn moving_only(self, loaded: f64, stored: f64) -> Self {
        let counts = self.counts;
        let kept =
            |read: f64, written: f64| share(read.min(loaded) + written.min(stored), read + written);
        let in_l2 = kept(counts.l2_read.0, (counts.l2 - counts.l2_read).0);
        Self {
            memory: self.memory * kept(counts.memory_read.0, counts.memory_written.0),
            l2: self.l2 * in_l2,
            requests: self.requests * in_l2,
            ..self
        }
    }
}

/// Between 0 and 1, and 1 of nothing.
pub(crate) fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 {
        (part / whole).clamp(0.0, 1.0)
    } else {
        1.0
    }
}
