//! What each cache passes on. That follows from the largest thing that it holds: the grid, all the
//! steps of a wavefront, one block, or none of them.

use kernroof_codegen::Stream;
use kernroof_codegen::cpu::Diamonds;
use kernroof_units::Bytes;

use super::grid::{Estimate, Shape};

const FIRST_WAY_BYTES: i64 = 4096;
const SECOND_WAYS: i64 = 16;
/// The share of a cache that can be counted on.
const USABLE: f64 = 0.7;
/// Caches keep little of a grid that is so many times as large.
const NEARLY: f64 = 2.0;
/// The bytes that could have been moved while a prefetcher finds a new run of lines.
const RUN_START_BYTES: f64 = 1024.0;

/// One thread's part of a cache.
#[derive(Clone, Copy)]
pub(super) struct Cache {
    size: Bytes,
    /// Addresses this far apart compete for one set. One for a cache that scatters them.
    way: i64,
}

impl Cache {
    /// The share of `bytes` that it fails to keep. It does not lose all at once.
    fn lost(self, bytes: Bytes) -> f64 {
        (2.0 * (bytes / self.size - USABLE)).clamp(0.0, 1.0)
    }
}

impl Estimate {
    /// A core's own caches, and those with its part of the shared one.
    pub(super) fn caches(&self, threads: usize) -> [Cache; 2] {
        let own = self.processor.core.core_cache_bytes;
        // Other programs have their part of it too.
        let shared = self.processor.shared_cache / (2 * threads) as f64;
        let size = Bytes(own as f64);
        [(size, own as i64 / SECOND_WAYS), (size + shared, 1)].map(|(size, way)| Cache {
            size,
            way: way.max(1),
        })
    }

    /// Whether so many threads keep the whole grid.
    pub(super) fn fits(&self, cache: Cache, threads: usize) -> bool {
        Bytes(self.cells * self.held) <= cache.size * threads as f64
    }

    /// Whether the caches may keep much of the grid, if no other program needs them.
    pub fn nearly_fits(&self) -> bool {
        Bytes(self.cells * self.held) <= self.all_caches() * NEARLY
    }

    /// Whether they may keep all of it.
    pub fn may_fit(&self) -> bool {
        Bytes(self.cells * self.held) <= self.all_caches()
    }

    fn all_caches(&self) -> Bytes {
        let own = self.processor.core.core_cache_bytes as f64 * self.processor.threads as f64;
        Bytes(own) + self.processor.shared_cache
    }

    /// The room that `cells` of one plane take. Planes a large power of two apart use the same sets.
    fn room(&self, cache: Cache, stream: &Stream, cells: f64) -> f64 {
        let apart = match self.axes[0].cells {
            1 => 1,
            _ => (1 << stream.strides[0].trailing_zeros().min(40)).min(cache.way),
        };
        (cells * stream.size as f64).max(apart as f64)
    }

    /// The bytes for each cell that the first-level cache loads once more, as they lie in another plane.
    /// Planes that are taken `together` share them.
    pub(super) fn reloaded(&self, [z, y, x]: [f64; 3], together: bool) -> f64 {
        if self.axes[1].cells == 1 {
            return 0.0;
        }
        let [planes, rows] = [0, 1].map(|axis| 2.0 * self.reach(axis));
        let first = Cache {
            size: self.processor.first_cache,
            way: FIRST_WAY_BYTES,
        };
        let kept = |z: f64, y: f64| {
            let room = |stream: &Stream| match stream.arrays {
                1 => z * self.room(first, stream, y * x),
                arrays => {
                    let others =
                        (z * (arrays - 1) as f64 + planes) * self.room(first, stream, y * x);
                    others + z * self.room(first, stream, (y + rows) * x)
                }
            };
            let mut bytes: f64 = self.streams.iter().map(room).sum();
            if self.stages > 0.0 {
                // A program's streams do not tell which have neighbours. About as many do as are written.
                bytes += (planes * y + z * rows) * x * self.stored;
            }
            1.0 - first.lost(Bytes(bytes))
        };
        let shared = if together {
            (1.0 - 1.0 / z) * kept(z, 1.0)
        } else {
            (1.0 - 1.0 / z) * kept(1.0, y)
        };
        (1.0 - shared) * planes * self.stored
    }

    /// The bytes for each cell and step that pass `cache`, in tiles of a mean `depth`.
    pub(super) fn passing(&self, diamonds: Diamonds, depth: f64, cache: Cache) -> f64 {
        let Shape { tile, block, piece } = self.shape(diamonds);
        let (rise, moved) = (diamonds.rise as f64, self.held + self.changing);
        let along = (0..3)
            .find(|&at| diamonds.block[at] > 0)
            .unwrap_or(diamonds.axis);
        let one_step = [0, 1, 2].map(|at| block[at] + 2.0 * self.reach(at));
        let mut all_steps = one_step;
        all_steps[along] += (2.0 * rise - 1.0) * self.reach(along);
        let lost = |[z, y, x]: [f64; 3]| {
            let room = |stream: &Stream| stream.arrays as f64 * z * self.room(cache, stream, y * x);
            cache.lost(Bytes(self.streams.iter().map(room).sum()))
        };
        // A tile loads all that its widest step needs, and a block all that it moves across.
        let widening = |at: usize| match at {
            _ if at != along && diamonds.block[at] > 0 => {
                1.0 + 2.0 * rise * self.reach(at) / block[at]
            }
            _ if at == diamonds.axis => 1.0 + (rise + 1.0) * self.reach(at) / tile[at],
            _ => 1.0,
        };
        // In a tile's core, temporaries keep to the same few planes.
        let outside_core = (3.0 * all_steps[0] + rise * self.reach(0)) / tile[0];
        let mut spared = 0.0;
        if diamonds.has_cores(self.period) {
            let is_kept = 1.0 - lost([2.0 * all_steps[0], all_steps[1], all_steps[2]]);
            spared = 2.0 * self.temporary * (1.0 - outside_core).max(0.0) * is_kept;
        }
        let once = (moved - spared) / depth * (0..3).map(widening).product::<f64>();
        let mut sliding = moved * self.reach(along) / piece[along];
        if self.period > 1 {
            // One level has only some of the arrays, however far it moves.
            sliding = sliding.min(self.touched + self.stored);
        }
        let unfused = (self.touched + self.stored - once - sliding).max(0.0);
        let bytes = once + sliding * lost(all_steps) + unfused * lost(one_step);
        let run = match (block[2] < self.counts()[2], self.axes[1].cells) {
            (true, _) => piece[2],
            (false, 1) => piece[2] * tile[0],
            (false, _) => piece[2] * piece[1],
        };
        let size = self.streams.first().map_or(8, |stream| stream.size) as f64;
        bytes * (1.0 + RUN_START_BYTES / (run * size))
    }
}
