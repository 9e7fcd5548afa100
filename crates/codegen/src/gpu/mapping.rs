//! What each thread of a schedule does, as data, for a model to count.
//!
//! All threads run the same memory instructions, each at a constant distance from the thread's
//! *corner*: its first cell along the three innermost loops.

use std::collections::{HashMap, HashSet};

use kernroof_ir::{Access, Op, ValueId};

use super::bricks::{Blocks, Brick, BrickCost, Plan};
use super::columns::{self, Columns};
use super::geometry::Geometry;
use super::launch::Grid;
use super::plain;
use super::schedule::{Schedule, Tile};
use super::thread::{Cell, Pack, Thread};
use crate::sweep::{Sweep, three};

/// A load or store of every thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// Its address for a corner in the first cell.
    pub address: u64,
    /// The bytes by which it moves with the corner.
    pub strides: [i64; 3],
    /// Its width.
    pub bytes: u64,
    /// Whether it writes.
    pub is_store: bool,
}

impl Transfer {
    /// That of one element.
    fn of(sweep: &Sweep, access: &Access, is_store: bool) -> Self {
        Self {
            address: sweep.start(access),
            strides: three(&sweep.strides(access), 0),
            bytes: sweep.size(access) as u64,
            is_store,
        }
    }
}

/// A sweep as a schedule spreads it over threads.
pub struct Mapping {
    /// Each thread's memory instructions, in order.
    pub transfers: Vec<Transfer>,
    /// The cells that a thread computes, also those that it throws away.
    pub cells_per_thread: u64,
    /// The most 32-bit words of data that a thread holds at once, in the order of the source.
    pub live_words: u32,
    /// The size of the launch.
    pub grid: Grid,
    /// What a block costs that works in shared memory. Its threads have no transfers of their own.
    pub brick: Option<BrickCost>,
    counts: Vec<i64>,
    spread: Spread,
}

enum Spread {
    Plain,
    Tiles(Geometry),
    Bricks(Blocks),
}

impl Mapping {
    /// The mapping of the code that [`super::generate`] gives.
    pub fn new(sweep: &Sweep, schedule: Schedule) -> Self {
        match schedule {
            Schedule::Plain => Self::plain(sweep),
            Schedule::Bricks(brick) => Self::bricks(sweep, brick),
            Schedule::Tiled(tile) => Self::tiled(sweep, tile),
            Schedule::Columns(columns) => Self::columns(sweep, columns),
        }
    }

    /// Its warps move rows of elements as those of the plain schedule do, but each only once.
    fn columns(sweep: &Sweep, schedule: Columns) -> Self {
        let mut mapping = Self::plain(sweep);
        if let Some(plan) = columns::Plan::new(sweep, schedule) {
            let transfer = |(access, is_store)| Transfer::of(sweep, access, is_store);
            mapping.transfers = plan.transfers().into_iter().map(transfer).collect();
        }
        mapping
    }

    fn plain(sweep: &Sweep) -> Self {
        let body = sweep.body();
        let transfer = |op: &Op| {
            let is_store = matches!(op, Op::Store(..));
            op.access()
                .map(|access| Transfer::of(sweep, access, is_store))
        };
        let element = |access: &Access, _| {
            let start = sweep.start(access) as i64;
            let bytes = start..start + sweep.size(access);
            Pack { stream: 0, bytes }
        };
        Self {
            transfers: body
                .iter()
                .filter_map(|(_, own)| transfer(&own.op))
                .collect(),
            cells_per_thread: 1,
            live_words: live_words(sweep, &[vec![Cell::CORNER]], element),
            grid: plain::grid(&sweep.counts()),
            counts: sweep.counts(),
            brick: None,
            spread: Spread::Plain,
        }
    }

    fn tiled(sweep: &Sweep, tile: Tile) -> Self {
        let thread = Thread::new(sweep, tile);
        let (batches, mut transfers, mut known) = (thread.batches(), Vec::new(), HashSet::new());
        for cells in &batches {
            let thread = &thread;
            let loads = |&cell| {
                sweep
                    .body()
                    .loads()
                    .map(move |load| (thread.loaded(load, cell), false))
            };
            let stores = thread.stored(cells).into_iter().map(|pack| (pack, true));
            for (Pack { stream, bytes }, is_store) in cells.iter().flat_map(loads).chain(stores) {
                let array = sweep.placement.layout(thread.streams[stream].array).address;
                if known.insert((stream, bytes.start, is_store)) {
                    transfers.push(Transfer {
                        address: array.wrapping_add_signed(bytes.start),
                        strides: thread.streams[stream].strides,
                        bytes: (bytes.end - bytes.start) as u64,
                        is_store,
                    });
                }
            }
        }
        Self {
            transfers,
            cells_per_thread: thread.geometry.tile.iter().product::<i64>() as u64,
            live_words: live_words(sweep, &batches, |load, cell| thread.loaded(load, cell)),
            grid: thread.geometry.grid(),
            counts: sweep.counts(),
            brick: None,
            spread: Spread::Tiles(thread.geometry),
        }
    }

    fn bricks(sweep: &Sweep, brick: Brick) -> Self {
        let (plan, cell) = (Plan::new(sweep, brick), Self::plain(sweep));
        let brick = plan.brick;
        let results = (sweep.body().stores()).map(|(store, _)| (sweep.size(store) + 3) / 4);
        let held = results.sum::<i64>() * brick.tile.iter().product::<i64>();
        Self {
            transfers: Vec::new(),
            cells_per_thread: (brick.cells.iter().product::<i64>() / brick.threads).max(1) as u64,
            live_words: cell.live_words.min(32) + held as u32,
            grid: plan.blocks.grid(),
            brick: Some(plan.cost()),
            counts: cell.counts,
            spread: Spread::Bricks(plan.blocks),
        }
    }

    /// The threads of a block.
    pub fn threads(&self) -> u32 {
        self.grid.threads.iter().product()
    }

    /// The number of blocks. A block that loops, as the grid has its limits, counts once per pass.
    pub fn blocks(&self) -> u64 {
        match self.spread {
            Spread::Plain => self
                .plain_axes()
                .map(|(count, size)| count.div_ceil(size))
                .product(),
            _ => self.grid.blocks[0].into(),
        }
    }

    /// Each loop's passes, and those of them in one block of the plain schedule; innermost first.
    fn plain_axes(&self) -> impl DoubleEndedIterator<Item = (u64, u64)> + ExactSizeIterator {
        let size = |axis: usize| self.grid.threads.get(axis).map_or(1, |&count| count.into());
        let counts = self.counts.iter().rev().enumerate();
        counts.map(move |(axis, &count)| (count as u64, size(axis)))
    }

    /// The corner of a thread, unless it has nothing to do.
    pub fn corner(&self, block: u64, thread: u32) -> Option<[i64; 3]> {
        if let Spread::Tiles(geometry) = &self.spread {
            return geometry.corner(block as i64, thread.into());
        }
        let (mut corner, mut block, mut thread) = ([0; 3], block, u64::from(thread));
        for (pass, (count, size)) in corner.iter_mut().rev().zip(self.plain_axes()) {
            let blocks = count.div_ceil(size);
            let at = block % blocks * size + thread % size;
            *pass = (at < count).then_some(at as i64)?;
            (block, thread) = (block / blocks, thread / size);
        }
        Some(corner)
    }

    /// The block that computes a cell, given by its pass of each loop. Blocks start in order.
    pub fn block_of(&self, cell: &[i64]) -> u64 {
        match &self.spread {
            Spread::Tiles(geometry) => geometry.block_of(cell) as u64,
            Spread::Bricks(blocks) => blocks.of(three(cell, 0)) as u64,
            Spread::Plain => (self.plain_axes().rev().zip(cell))
                .fold(0, |block, ((count, size), &pass)| {
                    block * count.div_ceil(size) + pass as u64 / size
                }),
        }
    }
}

/// `batches` are computed in turn, each before any of it is stored. `pack` says what an access is
/// loaded with.
fn live_words(sweep: &Sweep, batches: &[Vec<Cell>], pack: impl Fn(&Access, Cell) -> Pack) -> u32 {
    #[derive(PartialEq, Eq, Hash)]
    enum Held {
        Pack(usize, i64),
        Value(ValueId, Cell),
    }
    let body = sweep.body();
    let held = |value: ValueId, cell| match &body[value].op {
        Op::Load(access) => {
            let Pack { stream, bytes } = pack(access, cell);
            (Held::Pack(stream, bytes.start), bytes.end - bytes.start)
        }
        _ => (Held::Value(value, cell), body[value].ty.size() as i64),
    };
    let (mut lives, mut now) = (HashMap::new(), 0);
    for cells in batches {
        let end = now + cells.len() * body.len();
        for &cell in cells {
            for (value, instruction) in body.iter() {
                let is_store = matches!(instruction.op, Op::Store(..));
                let mut used = instruction.op.operands();
                used.extend((!is_store).then_some(value));
                used.retain(|&value| body[value].varies);
                for (key, bytes) in used.into_iter().map(|value| held(value, cell)) {
                    let (_, last, _) = lives.entry(key).or_insert((now, now, (bytes + 3) / 4));
                    *last = (*last).max(if is_store { end } else { now });
                }
                now += 1;
            }
        }
    }
    let mut changes = vec![0; now + 2];
    for (first, last, words) in lives.into_values() {
        changes[first] += words;
        changes[last + 1] -= words;
    }
    let totals = changes.iter().scan(0, |total, change| {
        *total += change;
        Some(*total)
    });
    totals.max().unwrap_or(0) as u32
}
