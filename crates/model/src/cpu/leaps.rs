//! Accesses that leap through an array, as down the columns of a matrix.
//!
//! A link's costs are those of streams, whose lines the prefetchers fetch ahead and whose pages last
//! long. Leaps add two costs, both from the probe's walks down columns. A line from memory waits for
//! the latency, shared only with the other loads in flight, and nothing hides that. And an access may
//! miss the TLB: those misses go on beside all other work, and are found by layer conditions on caches
//! whose lines are pages.

use kernroof_machine::{ColumnWalk, Core};
use kernroof_units::Cycles;

use super::Flow;

/// What leaps cost on one core.
#[derive(Clone, Debug, PartialEq)]
pub struct LeapCosts {
    /// What a line from memory takes longer than one of a stream.
    line: MissCost,
    /// The bytes of a page.
    pub(super) page: usize,
    /// By rising size. They stand for the levels of the TLB, and for its gradual overflow.
    pub(super) reaches: Vec<Reach>,
}

/// Loops that go round more pages than this take longer for each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Reach {
    pub pages: usize,
    miss: MissCost,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct MissCost {
    read: Cycles,
    write: Cycles,
}

/// The leaps of one pass of a loop.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Leaps {
    /// The lines from memory that no prefetcher follows.
    pub(super) lines: Flow,
    /// The pages that miss each [`Reach`].
    pub(super) pages: Vec<Flow>,
}

impl MissCost {
    fn of(walk: &ColumnWalk) -> Self {
        let (read, write) = (walk.read, walk.write);
        Self { read, write }
    }

    fn beyond(self, other: Self) -> Self {
        Self {
            read: (self.read - other.read).max(Cycles(0.0)),
            write: (self.write - other.write).max(Cycles(0.0)),
        }
    }

    fn time(self, misses: &Flow) -> Cycles {
        self.read * (misses.loaded - misses.allocated) + self.write * misses.allocated
    }
}

impl LeapCosts {
    /// `None` if the probe has walked down no columns.
    pub(super) fn of(core: &Core) -> Option<Self> {
        let (walks, memory) = (core.columns.as_ref()?, core.levels.last()?);
        let streamed = |shape| {
            let mut mixes = memory.mixes.iter();
            let mix = mixes.find(|mix| [mix.read, mix.written, mix.updated] == shape);
            mix.map(|mix| mix.cycles)
        };
        let stream = MissCost {
            read: streamed([1, 0, 0])?,
            write: streamed([0, 1, 0])?,
        };
        let page = Some(walks.page_bytes).filter(|bytes| bytes.is_power_of_two())?;
        let reaches = Some(reaches(&walks.cached)).filter(|reaches| !reaches.is_empty())?;
        Some(Self {
            line: MissCost::of(&walks.memory).beyond(stream),
            page,
            reaches,
        })
    }

    /// What `leaps` add to a pass that would otherwise take `streaming`.
    pub(super) fn delay(&self, leaps: &Leaps, streaming: Cycles) -> Cycles {
        let misses = self.reaches.iter().zip(&leaps.pages);
        let pages: Cycles = misses.map(|(reach, pages)| reach.miss.time(pages)).sum();
        (pages - streaming).max(Cycles(0.0)) + self.line.time(&leaps.lines)
    }
}

/// A step between each two walks, by which the longer was slower. A walk is taken to be no slower than
/// a longer one, since only a disturbance can have made it so.
fn reaches(walks: &[ColumnWalk]) -> Vec<Reach> {
    let cost = |at: usize| {
        let longer = walks[at..].iter().map(MissCost::of);
        longer.fold(MissCost::of(&walks[at]), |least, next| MissCost {
            read: least.read.min(next.read),
            write: least.write.min(next.write),
        })
    };
    let reach = |at: usize| {
        let rows = walks[at].rows as f64;
        let (shorter, before) = match at.checked_sub(1) {
            Some(before) => (walks[before].rows as f64, cost(before)),
            None => (rows / 2.0, MissCost::default()),
        };
        Reach {
            pages: ((shorter * rows).sqrt() as usize).clamp(1, 1 << 24),
            miss: cost(at).beyond(before),
        }
    };
    (0..walks.len()).map(reach).collect()
}
