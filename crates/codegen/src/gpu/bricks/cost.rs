//! What a brick asks of the caches, for a model to count.

use super::plan::{Offsets, Plan};
use crate::gpu::schedule::{LINE_BYTES, SECTOR_BYTES, VECTOR_BYTES};

/// Those that find a pack's two addresses and copy it.
const INSTRUCTIONS_PER_PACK: f64 = 20.0;
const WARP: f64 = 32.0;

/// The work of one block that lies wholly in the sweep.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BrickCost {
    /// The number of such blocks that the sweep's cells amount to.
    pub bricks: f64,
    /// Its shared memory.
    pub shared_bytes: i64,
    /// From L2.
    pub loaded_sectors: f64,
    /// Those that one instruction writes whole.
    pub stored_sectors: f64,
    /// The others.
    pub partly_stored_sectors: f64,
    /// Through shared memory and L1, each of up to a line.
    pub passes: f64,
    /// A thread's, to move data.
    pub instructions: f64,
}

impl Plan<'_> {
    pub fn cost(&self) -> BrickCost {
        let (body, cells) = (self.sweep.body(), self.tile_cells());
        let all = self.brick.cells.iter().product::<i64>() as f64;
        let (tiles, threads) = (all / cells.len() as f64, self.brick.threads as f64);
        let [sector, line] = [SECTOR_BYTES, LINE_BYTES].map(|bytes| bytes as f64);
        let mut cost = BrickCost {
            bricks: self.sweep.placement.cells() as f64 / all * self.brick.cells[2] as f64
                / self.blocks.step as f64,
            shared_bytes: self.shared_bytes(),
            ..BrickCost::default()
        };
        let loaded = self.offsets(body.loads());
        let stored = self.offsets(body.stores().map(|(store, _)| store));
        let turns = self.brick.cells[0] / self.brick.tile[0];
        for (at, (window, runs)) in self.windows.iter().enumerate() {
            let count = |offsets: &Offsets| {
                let own = offsets.iter().filter(|(slab, _)| slab.window == at);
                own.map(|(_, offsets)| offsets.len()).sum::<usize>() as f64 * tiles
            };
            let rows = ((runs.old_planes + turns * runs.new_planes) * runs.rows) as f64;
            let bytes = runs.bytes as f64;
            let copies = f64::from(u8::from(window.is_loaded) + u8::from(window.is_stored));
            let elements = count(&loaded) + count(&stored);
            let size = window.ty.size() as f64;
            cost.passes += (copies * rows * bytes + elements * size.max(4.0)) / line;
            let packs = copies * rows * (bytes / VECTOR_BYTES as f64 + 1.0);
            cost.instructions += (packs * INSTRUCTIONS_PER_PACK + elements) / threads;
            if window.is_loaded {
                cost.loaded_sectors += rows * (bytes / sector + 1.0);
            }
            // What one instruction writes without a gap. Its two ends share their sectors, unless aligned.
            let piece = match window.strides[2] as f64 {
                _ if window.is_stored => bytes,
                step if step == size => WARP * size,
                _ => size,
            };
            let pieces = count(&stored) * size / piece;
            let is_aligned = self.blocks.step < self.brick.cells[2]
                || window.strides[..2]
                    .iter()
                    .all(|step| step % SECTOR_BYTES == 0);
            let partial = (piece / sector)
                .ceil()
                .min(if is_aligned && piece >= sector {
                    0.0
                } else {
                    2.0
                });
            cost.partly_stored_sectors += pieces * partial;
            cost.stored_sectors += pieces * (piece / sector - partial / 2.0).max(0.0);
        }
        cost
    }
}
