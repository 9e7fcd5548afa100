//! Which cells each block has, and which windows it copies.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use kernroof_ir::Access;

use super::Brick;
use super::window::{Runs, Shift, Slab, Window};
use crate::gpu::launch::Grid;
use crate::gpu::schedule::SECTOR_BYTES;
use crate::sweep::{Sweep, divide_up, three};

pub(in crate::gpu) struct Plan<'a> {
    pub sweep: &'a Sweep<'a>,
    pub brick: Brick,
    /// The sweep's cells along z, y and x.
    pub counts: [i64; 3],
    pub blocks: Blocks,
    pub windows: Vec<(Window, Runs)>,
    /// Each access's window.
    places: HashMap<&'a Access, (usize, Shift)>,
}

impl<'a> Plan<'a> {
    pub fn new(sweep: &'a Sweep, mut brick: Brick) -> Self {
        let (body, counts) = (sweep.body(), three(&sweep.counts(), 1));
        for (axis, &count) in counts[..2].iter().enumerate() {
            let tile = brick.tile[axis].min(count);
            (brick.tile[axis], brick.cells[axis]) =
                (tile, divide_up(brick.cells[axis].min(count), tile) * tile);
        }
        let (mut windows, mut places) = (Vec::<Window>::new(), HashMap::new());
        for access in body.accesses() {
            let shift = |at: usize| Some((at, windows[at].shift(sweep, access)?));
            let (at, shift) = (0..windows.len()).find_map(shift).unwrap_or_else(|| {
                windows.push(Window::new(sweep, access));
                (windows.len() - 1, Shift::NONE)
            });
            windows[at].include(shift);
            places.insert(access, (at, shift));
        }
        for load in body.loads() {
            windows[places[load].0].is_loaded = true;
        }
        for (at, window) in windows.iter_mut().enumerate() {
            let stores = body.stores().filter(|(store, _)| places[store].0 == at);
            let starts = HashSet::<u64>::from_iter(stores.map(|(store, _)| sweep.start(store)));
            window.is_stored = starts.len() > 1
                && window.is_filled_by(starts.len())
                && sweep.overlapping(window.array).next().is_none();
        }
        let with_runs = |window: Window| {
            let runs = window.runs(brick);
            (window, runs)
        };
        Self {
            sweep,
            brick,
            counts,
            blocks: Blocks::new(sweep, brick),
            windows: windows.into_iter().map(with_runs).collect(),
            places,
        }
    }

    /// The slab of `access` in a tile's `cell`, and its offset from the tile's corner there.
    pub(super) fn locate(&self, access: &Access, cell: [i64; 3]) -> (Slab, i64) {
        let (window, shift) = self.places[access];
        let (own, runs) = &self.windows[window];
        let (plane, offset) = own.locate(runs, shift, cell);
        (Slab { window, plane }, offset)
    }

    /// The windows that have a copy, each with its number and where the copy starts.
    pub fn copies(&self) -> impl Iterator<Item = (usize, &Window, &Runs, i64)> {
        let copied = (self.windows.iter().enumerate())
            .filter(|(_, (window, _))| window.is_loaded || window.is_stored);
        copied.scan(0, |end, (at, (window, runs))| {
            let start = std::mem::replace(end, *end + runs.slots * runs.slot_bytes);
            Some((at, window, runs, start))
        })
    }

    pub fn shared_bytes(&self) -> i64 {
        self.copies()
            .map(|(_, _, runs, _)| runs.slots * runs.slot_bytes)
            .sum()
    }

    pub fn tile_cells(&self) -> Vec<[i64; 3]> {
        let [planes, rows] = self.brick.tile;
        (0..planes * rows)
            .map(|at| [at / rows, at % rows, 0])
            .collect()
    }

    /// The offsets of `accesses` in a tile.
    pub(super) fn offsets<'b>(&self, accesses: impl Iterator<Item = &'b Access>) -> Offsets {
        let (mut offsets, cells) = (Offsets::new(), self.tile_cells());
        for access in accesses {
            for (slab, offset) in cells.iter().map(|&cell| self.locate(access, cell)) {
                offsets.entry(slab).or_default().insert(offset);
            }
        }
        offsets
    }
}

pub(super) type Offsets = BTreeMap<Slab, BTreeSet<i64>>;

/// The bricks of a sweep, in the order in which they start.
#[derive(Clone, Copy)]
pub(in crate::gpu) struct Blocks {
    brick: Brick,
    /// Their number along z, y and x.
    pub along: [i64; 3],
    /// The first starts so many cells before x is zero, at the start of a sector if rows allow.
    pub lead: i64,
    /// From one to the next along x. Where rows do not allow that, bricks overlap.
    pub step: i64,
}

impl Blocks {
    fn new(sweep: &Sweep, brick: Brick) -> Self {
        let (anchor, size) = (sweep.anchor(), sweep.size(sweep.anchor()));
        let [plane, row, cell] = three(&sweep.strides(anchor), 0);
        let is_aligned =
            |lead: &i64| (sweep.start(anchor) as i64 - lead * cell) % SECTOR_BYTES < cell.min(4);
        let lead = (0..SECTOR_BYTES / 4)
            .find(is_aligned)
            .filter(|_| (plane | row) % SECTOR_BYTES == 0);
        let ([planes, rows, width], [deep, high, wide]) = (three(&sweep.counts(), 1), brick.cells);
        let is_alike =
            |store| (sweep.strides(store).last(), sweep.size(store)) == (Some(&cell), size);
        // In place a cell must have one owner, and its sectors are read anyway.
        let overlaps = lead.is_none()
            && cell == size
            && !sweep.is_in_place()
            && sweep.body().stores().all(|(store, _)| is_alike(store));
        let overlap = if overlaps {
            divide_up(SECTOR_BYTES - size, cell)
        } else {
            0
        };
        let (lead, step) = (
            lead.unwrap_or(0),
            if 4 * overlap <= wide && width > wide {
                wide - overlap
            } else {
                wide
            },
        );
        Self {
            brick,
            along: [
                divide_up(planes, deep),
                divide_up(rows, high),
                divide_up(width + lead, step),
            ],
            lead,
            step,
        }
    }

    /// The one that has a cell.
    pub fn of(&self, [z, y, x]: [i64; 3]) -> i64 {
        let ([_, rows, columns], [deep, high, _]) = (self.along, self.brick.cells);
        (z / deep * rows + y / high) * columns + (x + self.lead) / self.step
    }

    pub fn grid(&self) -> Grid {
        Grid::linear(self.along.iter().product::<i64>(), self.brick.threads)
    }
}
