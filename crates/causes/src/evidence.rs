//! All that is known of one launch.

use kernroof_cuda::{Accesses, Counts, Resources, Shape};
use kernroof_machine::Multiprocessor;
use kernroof_results::code::{Code, Language};
use kernroof_results::roof::Bound;
use kernroof_units::{FlopsPerSecond, Seconds};

pub(crate) const WARP: f64 = 32.0;
pub(crate) const SECTOR_BYTES: f64 = 32.0;
/// L1 looks up a line of this size, or serves a row of shared memory's banks, in a cycle.
pub(crate) const LINE_BYTES: f64 = 128.0;

/// What the rules go by.
#[derive(Clone, Copy, Debug)]
pub struct Evidence<'a> {
    /// That of a typical launch, with the counters off.
    pub time: Seconds,
    /// How it was launched.
    pub shape: Shape,
    /// What the compiler gave it.
    pub resources: Resources,
    /// Those of one launch.
    pub counts: Option<&'a Counts>,
    /// The bounds on the work that it does, the roof first.
    pub bounds: &'a [Bound],
    /// What its machine code shows.
    pub code: Option<&'a Code>,
    /// The one to give remedies in.
    pub language: Language,
    /// Where it ran.
    pub gpu: Gpu,
}

/// What the rules need to know of a device.
#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    /// How many it has.
    pub multiprocessors: u32,
    /// The resources of each.
    pub limits: Multiprocessor,
    /// The rate of its tensor cores in TF32, if it is known to have one.
    pub tf32: Option<FlopsPerSecond>,
}

impl Evidence<'_> {
    pub(crate) fn accesses(&self) -> Option<&Accesses> {
        self.counts?.accesses.as_ref()
    }

    pub(crate) fn block_threads(&self) -> u32 {
        self.shape.block.iter().product()
    }

    /// The share of its warps' lanes that have a thread.
    pub(crate) fn filled_lanes(&self) -> f64 {
        let threads = self.block_threads().max(1);
        f64::from(threads) / f64::from(threads.next_multiple_of(WARP as u32))
    }

    /// As its language calls a block.
    pub(crate) fn block_noun(&self) -> &'static str {
        match self.language {
            Language::Triton => "program",
            _ => "block",
        }
    }
}

/// Such as `12%`.
pub(crate) fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}
