//! The time of a sweep or step.

use kernroof_codegen::cpu::{Diamonds, FEW_PLANES, Tiling};
use kernroof_units::{Bytes, Seconds};

use super::grid::{Estimate, Shape};

/// Setting up a row's pointers, and leaving its loop.
const ROW_CYCLES: f64 = 15.0;
/// Where a row is cut, what each array beyond two adds until the prefetchers have found it again.
const CUT_CYCLES: f64 = 60.0;
/// Fetching a byte once more from the second-level cache.
const RELOAD_CYCLES: f64 = 1.5 / 64.0;
/// Finding a block's cells, and calling the generated function.
const BLOCK_CYCLES: f64 = 120.0;
/// What each stage of a program adds to that, with its own part of the block and its own arguments.
const STAGE_CYCLES: f64 = 400.0;
/// The same for one row, and folding its terms.
const SUMMED_ROW_CYCLES: f64 = 200.0;
/// Starting a tile, hearing from another core that those below it are done, and fetching their edges.
const TILE_CYCLES: f64 = 3000.0;
/// What a plain step takes beside its cells: alone, and with a team to start and to wait for.
const CALL_CYCLES: [f64; 2] = [600.0, 4500.0];
/// The norms by which computing and moving data add up. Long runs, as those of a plain step, are
/// prefetched better than a tile's edges.
const OVERLAP: [f64; 2] = [3.0, 2.0];
/// The share of its time that a thread waits if there are only as many tiles as threads.
const WAITING: f64 = 0.1;
/// A run comes to a whole step about this often, so that it can be stopped.
const BATCH: Seconds = Seconds(0.3);

impl Estimate {
    fn cycle(&self) -> Seconds {
        Seconds(self.processor.clock.0.recip())
    }

    /// How many of `steps` steps are taken in one go.
    pub fn batch(&self, steps: u64) -> i64 {
        let step = self.in_cache() / self.processor.threads as f64;
        steps.clamp(1, ((BATCH / step) as u64).clamp(2, Tiling::MOST as u64)) as i64
    }

    /// One core's time for a sweep, with the data in its own caches.
    pub fn in_cache(&self) -> Seconds {
        self.computing(self.counts(), false)
    }

    /// The time of a call on so many threads.
    pub fn plain(&self, threads: usize) -> Seconds {
        self.plain_moving(threads, self.touched)
    }

    /// The same, if the shared cache keeps the whole grid.
    pub fn plain_in_caches(&self, threads: usize) -> Seconds {
        self.plain_moving(threads, 0.0)
    }

    /// For each cell, so many bytes come `from_memory` unless the grid fits the caches.
    fn plain_moving(&self, threads: usize, from_memory: f64) -> Seconds {
        let computing = self.in_cache() / threads as f64;
        let beyond = |cache, bytes| {
            if self.fits(cache, threads) {
                0.0
            } else {
                bytes
            }
        };
        let [own, shared] = self.caches(threads);
        // Streaming stores spare reading what is written.
        let traffic = [
            beyond(own, self.touched + self.stored),
            beyond(shared, from_memory),
        ];
        self.time(computing, traffic, threads, OVERLAP[0])
            + self.cycle() * CALL_CYCLES[usize::from(threads > 1)]
    }

    /// The time of a step in a `batch` of them. `None` if the tiles do not fit the grid.
    pub fn fused(&self, diamonds: Diamonds, batch: i64) -> Option<Seconds> {
        let Diamonds { axis, threads, .. } = diamonds;
        let is_whole = diamonds.is_whole();
        (threads > 0
            && !(self.summed_rows > 0.0 && diamonds.cuts(2))
            && (is_whole || Tiling::new(self.axes, diamonds, batch, self.period).is_some()))
        .then_some(())?;
        let Shape { tile, piece, .. } = self.shape(diamonds);
        let (tiles, rise) = (diamonds.tiles as f64, diamonds.rise as f64);
        // The first and last rows of tiles have half the steps.
        let rows = (batch as f64 / rise).ceil() + 1.0;
        let depth = 2.0 * batch as f64 / rows;
        let starts = if is_whole { 0.0 } else { tiles / rise };
        let together = self.has_few_streams && (2..=FEW_PLANES).contains(&diamonds.block[0]);
        let beside = TILE_CYCLES * starts + SUMMED_ROW_CYCLES * self.summed_rows;
        let computing = (self.computing(piece, together) + self.cycle() * beside) / threads as f64;
        let [own, shared] = self.caches(threads);
        let traffic = |cache, stays: bool| {
            if stays && self.fits(cache, threads) {
                0.0
            } else if diamonds.resident {
                self.touched + self.stored
            } else {
                self.passing(diamonds, depth, cache)
            }
        };
        // Tiles that any thread may take go from core to core.
        let mut traffic = [traffic(own, diamonds.resident), traffic(shared, true)];
        let mut waiting = 1.0;
        if !diamonds.resident {
            let lag = rise * self.reach(0) + 2.0 * piece[0];
            let following = if diamonds.has_fronts() {
                rows / (1.0 + (rows - 1.0) * (lag / tile[0]).min(1.0))
            } else {
                1.0
            };
            let crowding = threads as f64 / (tiles * following);
            let last_tile = (threads - 1) as f64 / (2.0 * tiles * rows);
            waiting = crowding.max(1.0) + WAITING * crowding.min(1.0) + last_tile;
        } else if !is_whole {
            // So do the cells near a cut, there and back, and in whole lines.
            let near = (self.reach(axis) * tiles / self.counts()[axis]).min(1.0);
            traffic[0] += near * self.changing * if axis == 2 { 8.0 } else { 2.0 };
        }
        let has_long_runs = !diamonds.resident && axis == 0 && diamonds.block[1..] == [0, 0];
        let overlap = OVERLAP[usize::from(!has_long_runs)];
        // Only the first of a block's steps loads from memory, and the others cannot hide that.
        let steps = if self.stages > 0.0 && !diamonds.resident {
            (depth / self.period as f64).max(1.0)
        } else {
            1.0
        };
        let written = traffic[1] * self.changing / (self.held + self.changing).max(1.0);
        let [first, later] = [written + (traffic[1] - written) * steps, written]
            .map(|memory| self.time(computing, [traffic[0], memory], threads, overlap));
        Some((first + later * (steps - 1.0)) / steps * waiting)
    }

    /// One core's time for a step in such blocks, with the data in its own caches.
    fn computing(&self, [z, y, x]: [f64; 3], together: bool) -> Seconds {
        let vectors = x / self.axes[2].unit as f64 + 1.0;
        let reloading = RELOAD_CYCLES * self.reloaded([z, y, x], together) * x;
        let arrays: i64 = self.streams.iter().map(|stream| stream.arrays).sum();
        let restarted = if x < self.counts()[2] {
            (arrays - 2).max(0)
        } else {
            0
        };
        let row =
            vectors * self.vector_cycles + reloading + ROW_CYCLES + CUT_CYCLES * restarted as f64;
        let block = BLOCK_CYCLES + STAGE_CYCLES * self.stages;
        self.cycle() * (z * y * row + block) * (self.cells / (z * y * x))
    }

    /// `traffic` is the bytes for each cell that pass the cores' own caches, and all caches.
    fn time(&self, computing: Seconds, traffic: [f64; 2], threads: usize, overlap: f64) -> Seconds {
        let [shared, memory] = traffic.map(|per_cell| Bytes(per_cell * self.cells));
        let shared = shared / self.processor.shared_rate / threads as f64;
        let memory = memory
            / self.processor.memory_rate
            / (threads as f64).powf(self.processor.memory_scaling);
        // They overlap in part.
        let moving = shared.max(memory) + shared.min(memory) / 2.0;
        Seconds((computing.0.powf(overlap) + moving.0.powf(overlap)).powf(overlap.recip()))
    }
}
