//! Which cells each thread of the tiled schedule computes.
//!
//! Loops are called z, y and x, outermost first, and are counted in passes from zero. A thread has
//! a corner `(z, y, x)` and computes `lanes` cells in each of `planes × rows` rows.
//! Any loops outside those three, as a batch has, are *outer* ones. A block has one pass of each.
//!
//! Vectors are aligned in the first store's array, whatever its row length. So `x` starts below
//! zero, by a *lead* that depends on the row, and each further row of the tile starts a constant
//! *skew* earlier. Lanes outside the row are computed but not stored. In y and z, a tile that would
//! stick out is moved back inside, and stores only the rows that no other tile has.

use kernroof_ir::Access;

use super::launch::Grid;
use super::schedule::{LINE_BYTES, SECTOR_BYTES, Tile, VECTOR_BYTES};
use crate::sweep::{Sweep, divide_up, three};

pub(super) struct Geometry {
    /// Cells along z, y and x.
    pub counts: [i64; 3],
    /// A tile's cells along z, y and x.
    pub tile: [i64; 3],
    /// The lead is `(lead[0] * z + lead[1] * y + lead[2]) % granule`.
    pub lead: [i64; 3],
    /// Outermost first.
    pub outer: Vec<Outer>,
    /// Warps start at a multiple of so many cells in memory, and so write whole sectors.
    pub granule: i64,
    /// Threads side by side in a strip.
    pub strip: i64,
    pub strips: i64,
    /// Blocks in one strip of one band of one layer of tiles.
    pub band_blocks: i64,
    pub bands: i64,
    pub threads: i64,
}

/// A loop outside z.
#[derive(Clone, Copy)]
pub(super) struct Outer {
    pub count: i64,
    /// What each pass adds to the lead.
    pub lead: i64,
}

/// Those of `values` by loop that are of outer loops.
pub(super) fn of_outer(values: &[i64]) -> &[i64] {
    &values[..values.len().saturating_sub(3)]
}

/// The lowest and highest `strides · position` in a box with these ends.
pub(super) fn extremes(ends: [[i64; 2]; 3], strides: [i64; 3]) -> [i64; 2] {
    let offsets = [0, 1, 2].map(|axis| ends[axis].map(|end| end * strides[axis]));
    [i64::min, i64::max].map(|pick| offsets.iter().map(|&[a, b]| pick(a, b)).sum())
}

/// The largest power of two, up to `limit`, that divides all `values`.
pub(super) fn common_power_of_two(limit: i64, values: impl IntoIterator<Item = i64>) -> i64 {
    let bits = values.into_iter().fold(limit, |all, value| all | value);
    1 << bits.trailing_zeros()
}

impl Geometry {
    pub fn new(sweep: &Sweep, tile: Tile) -> Self {
        let counts = three(&sweep.counts(), 1);
        let anchor = sweep.anchor();
        let [plane, row, cell] = three(&sweep.strides(anchor), 0);
        // Cells that share a vector with their components count as its elements.
        let is_packed = cell >= sweep.size(anchor) && VECTOR_BYTES % cell == 0;
        let size = if is_packed { cell } else { sweep.size(anchor) };
        // Which thread has a cell decides the order of terms, so that takes the array for aligned.
        let start = if sweep.reduces() {
            sweep.placement.address(anchor).offset
        } else {
            sweep.start(anchor) as i64
        };
        let mut phases = [0; 3];
        if is_packed {
            phases = [plane, row, start].map(|bytes| bytes.div_euclid(size));
        }
        let outer = |granule: i64| {
            let loops = sweep
                .counts()
                .into_iter()
                .zip(of_outer(&sweep.strides(anchor)).to_vec());
            Vec::from_iter(loops.map(|(count, bytes)| Outer {
                count,
                lead: i64::from(is_packed) * bytes.div_euclid(size).rem_euclid(granule),
            }))
        };
        let with_granule = |granule: i64| Self {
            counts,
            outer: outer(granule),
            tile: [
                tile.planes.min(counts[0]),
                tile.rows.min(counts[1]),
                tile.lanes,
            ],
            lead: phases.map(|phase| phase.rem_euclid(granule)),
            granule,
            strip: 1,
            strips: 1,
            band_blocks: 1,
            bands: 1,
            threads: tile.threads,
        };
        // Align to cache lines if that leaves hardly a thread idle, and to sectors unless rows are tiny.
        let fewest = with_granule(tile.lanes).row_threads();
        let aligned = [(LINE_BYTES, 104), (SECTOR_BYTES, 150)]
            .into_iter()
            .find_map(|(bytes, percent)| {
                let geometry = with_granule((bytes / size).max(tile.lanes));
                (geometry.row_threads() * 100 <= fewest * percent).then_some(geometry)
            });
        aligned
            .unwrap_or_else(|| with_granule(tile.lanes))
            .with_blocks(tile)
    }

    fn with_blocks(mut self, tile: Tile) -> Self {
        let (row_threads, granule_threads) = (self.row_threads(), self.granule / tile.lanes);
        // Strips share a row evenly; a few threads over make them wider, and not more.
        self.strips = ((row_threads + tile.strip / 2) / tile.strip).max(1);
        self.strip = divide_up(row_threads, self.strips * granule_threads) * granule_threads;
        let blocks = divide_up(self.tiles(1) * self.strip, self.threads);
        self.bands = divide_up(self.counts[1], tile.band).min(blocks);
        self.band_blocks = divide_up(blocks, self.bands);
        self
    }

    /// The number of tiles along z or y.
    pub fn tiles(&self, axis: usize) -> i64 {
        divide_up(self.counts[axis], self.tile[axis])
    }

    /// The plane and row of each of a tile's rows.
    pub fn rows(&self) -> impl Iterator<Item = [i64; 2]> + use<> {
        let [planes, rows, _] = self.tile;
        (0..planes).flat_map(move |plane| (0..rows).map(move |row| [plane, row]))
    }

    /// How many cells before the corner's `x` a row of the tile starts.
    pub fn skew(&self, [plane, row]: [i64; 2]) -> i64 {
        (plane * self.lead[0] + row * self.lead[1]) % self.tile[2]
    }

    pub fn largest_skew(&self) -> i64 {
        self.rows().map(|row| self.skew(row)).max().unwrap_or(0)
    }

    /// The largest lead of any row, modulo a power of two up to the granule.
    fn largest_lead(&self, modulus: i64) -> i64 {
        let spacing = self.spacing(modulus);
        modulus - spacing + self.lead[2] % spacing
    }

    /// The leads of all rows differ by multiples of this, modulo a power of two.
    fn spacing(&self, modulus: i64) -> i64 {
        let outer = self.outer.iter().map(|outer| outer.lead);
        common_power_of_two(modulus, outer.chain([self.lead[0], self.lead[1]]))
    }

    fn row_threads(&self) -> i64 {
        let cells = self.counts[2] + self.largest_lead(self.granule) + self.largest_skew();
        divide_up(cells, self.granule) * (self.granule / self.tile[2])
    }

    /// The lowest and highest `x` of a thread that has a cell to store.
    pub fn x_range(&self) -> [i64; 2] {
        let lanes = self.tile[2];
        let spacing = self.spacing(lanes);
        let last = self.counts[2] - 1 + self.largest_skew();
        [
            -self.largest_lead(lanes),
            last - (last + self.lead[2]) % spacing,
        ]
    }

    /// The lowest and highest `strides · corner` of any thread, with the `outer` strides too.
    pub fn offset_range(&self, outer: &[i64], strides: [i64; 3]) -> [i64; 2] {
        let corners = [
            [0, self.counts[0] - self.tile[0]],
            [0, self.counts[1] - self.tile[1]],
            self.x_range(),
        ];
        let [mut low, mut high] = extremes(corners, strides);
        for (Outer { count, .. }, stride) in self.outer.iter().zip(outer) {
            low += ((count - 1) * stride).min(0);
            high += ((count - 1) * stride).max(0);
        }
        [low, high]
    }

    /// `strides · corner` is the same in every thread modulo some power of two. Returns that
    /// modulus, up to `limit`, and the remainder.
    pub fn alignment(&self, outer: &[i64], [plane, row, cell]: [i64; 3], limit: i64) -> (i64, i64) {
        let moves = [
            plane - self.lead[0] * cell,
            row - self.lead[1] * cell,
            self.tile[2] * cell,
        ];
        let outer = (self.outer.iter().zip(outer)).map(|(own, stride)| stride - own.lead * cell);
        let modulus = common_power_of_two(limit, outer.chain(moves));
        (modulus, (-self.lead[2] * cell).rem_euclid(modulus))
    }

    /// Whether thread numbers and the corners' offsets in bytes fit 32 bits.
    pub fn is_small(&self, sweep: &Sweep) -> bool {
        let reach = |access: &Access| {
            let loops = sweep.strides(access).into_iter().zip(sweep.counts());
            let along = loops.map(|(stride, count)| stride.abs().saturating_mul(count + 64));
            along.fold(0, i64::saturating_add)
        };
        let threads =
            self.bands * self.band_blocks * self.threads + self.strips * self.strip * self.tile[2];
        let leads = self.granule * (self.counts[0] + self.counts[1] + self.outer_passes());
        let reaches = sweep.body().accesses().map(reach);
        reaches.fold(threads.max(leads), i64::max) < i32::MAX.into()
    }

    /// What the kernel's first lines compute: the corner of a thread, unless it has no cell. It is as
    /// in the first pass of the outer loops.
    pub fn corner(&self, block: i64, thread: i64) -> Option<[i64; 3]> {
        let block = block % self.inner_blocks();
        let (strip, rest) = (block % self.strips, block / self.strips);
        let (in_band, rest) = (rest % self.band_blocks, rest / self.band_blocks);
        let (layer, band) = (rest % self.tiles(0), rest / self.tiles(0));
        let in_strip = (band * self.band_blocks + in_band) * self.threads + thread;
        let own = [layer, in_strip / self.strip];
        let [z, y] = self.inside(own);
        let x = (strip * self.strip + in_strip % self.strip) * self.tile[2] - self.lead_at(z, y);
        let [low, high] = self.x_range();
        (own[1] < self.tiles(1) && (low..=high).contains(&x)).then_some([z, y, x])
    }

    /// The block that stores a cell, given by its pass of each loop.
    pub fn block_of(&self, cell: &[i64]) -> i64 {
        let passes = self.outer.iter().zip(cell);
        let outer = passes.fold(0, |before, (own, pass)| before * own.count + pass);
        outer * self.inner_blocks() + self.inner_block_of(three(cell, 0))
    }

    fn inner_block_of(&self, cell: [i64; 3]) -> i64 {
        let own = [0, 1].map(|axis| cell[axis] / self.tile[axis]);
        let [z, y] = self.inside(own);
        let skew = self.skew([cell[0] - z, cell[1] - y]);
        let in_row = (cell[2] + skew + self.lead_at(z, y)) / self.tile[2];
        let in_strip = (own[1] * self.strip + in_row % self.strip) / self.threads;
        let (band, in_band) = (in_strip / self.band_blocks, in_strip % self.band_blocks);
        ((band * self.tiles(0) + own[0]) * self.band_blocks + in_band) * self.strips
            + in_row / self.strip
    }

    /// Where the tile of these numbers starts along z and y, once it has been moved inside.
    fn inside(&self, tile: [i64; 2]) -> [i64; 2] {
        [0, 1].map(|axis| (tile[axis] * self.tile[axis]).min(self.counts[axis] - self.tile[axis]))
    }

    fn lead_at(&self, z: i64, y: i64) -> i64 {
        (self.lead[0] * z + self.lead[1] * y + self.lead[2]) % self.granule
    }

    /// Those for one pass of the outer loops.
    pub fn inner_blocks(&self) -> i64 {
        self.strips * self.band_blocks * self.tiles(0) * self.bands
    }

    fn outer_passes(&self) -> i64 {
        self.outer.iter().map(|outer| outer.count).product()
    }

    pub fn grid(&self) -> Grid {
        Grid::linear(self.outer_passes() * self.inner_blocks(), self.threads)
    }
}
