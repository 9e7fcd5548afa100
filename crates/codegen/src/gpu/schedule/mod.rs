//! The ways to run a sweep on a GPU, and the rules that choose a tile.
//!
//! A larger tile loads less for each cell, but takes more registers and spreads a block's accesses
//! over more of memory. So a tile is the smallest with which the L1 and L2 caches keep up with
//! memory. The thresholds come from sweeps over tile shapes on an H100, for stars and boxes of
//! radius 1 to 4 and rules with up to 19 components, in both precisions and at ragged sizes.

mod tiling;

use std::fmt;

use kernroof_ir::Border;
use serde::{Deserialize, Serialize};

use self::tiling::{band, choose_tile};
use super::bricks::{self, Brick};
use super::columns::{self, Columns};
use super::strands::with_strands;
use crate::shell::Shell;
use crate::sweep::{Sweep, three};

/// The widest load or store of one thread.
pub(super) const VECTOR_BYTES: i64 = 16;
/// The unit in which the L2 cache is written. A partly written sector costs a read from memory.
pub(super) const SECTOR_BYTES: i64 = 32;
pub(super) const LINE_BYTES: i64 = 128;

/// The most instructions in a tile, which bounds the time to compile it.
const MAX_INSTRUCTIONS: i64 = 4096;
/// Up to so many cells between its loads, and so many times its instructions, a body may choose at borders.
const SMALL_STENCIL: i64 = 4;
const DETOUR_GROWTH: usize = 3;
/// The planes and rows of the tiles that are worth a thought.
const SHAPES: [[i64; 2]; 8] = [
    [1, 1],
    [1, 2],
    [2, 1],
    [2, 2],
    [4, 1],
    [1, 4],
    [4, 2],
    [8, 1],
];

/// How cells are given to threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Schedule {
    /// A cell or a column for each thread, with strides as arguments: one compilation serves every shape.
    Plain,
    /// A tile of cells for each thread, compiled for one layout.
    Tiled(Tile),
    /// A brick of cells for each block, in shared memory, compiled for one layout.
    Bricks(Brick),
    /// A column of an ordered sweep for each thread, compiled for one layout.
    Columns(Columns),
}

/// The parameters of [`Schedule::Tiled`]. Sizes beyond the sweep's are cut down to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tile {
    /// Cells along the innermost loop; a power of two.
    pub lanes: i64,
    /// Cells along the middle loop.
    pub rows: i64,
    /// Cells along the outermost loop.
    pub planes: i64,
    /// Threads in a block.
    pub threads: i64,
    /// The blocks that must fit a multiprocessor, which limits the registers of each.
    pub resident_blocks: Option<i64>,
    /// About how many threads a block puts side by side in one row.
    pub strip: i64,
    /// The rows that go through all planes before the next do, so that the planes that a stencil
    /// reads again are still in the L2 cache.
    pub band: i64,
    /// Whether all rows are computed before any is stored, which puts all loads in flight at once.
    pub stores_last: bool,
    /// Whether the sectors at the ends of a row, which are only partly written, are fetched early.
    pub prefetch_ends: bool,
    /// Whether a load of one element has memory send the 256 bytes around it.
    pub wide_fetch: bool,
    /// Whether the cells of a batch are computed together, in the order of their elements.
    #[serde(default)]
    pub interleaves: bool,
    /// Whether a thread first asks memory for all that is new to its tile, which takes no registers.
    #[serde(default)]
    pub prefetch_tile: bool,
    /// With reductions, a block does the work of so many in turn, and then waits for its threads once.
    pub turns: u32,
}

impl Schedule {
    /// The fastest schedule for `sweep`, if it is worth compiling for its layout.
    pub fn specialised(sweep: &Sweep) -> Self {
        if let Some(columns) = columns::Plan::usual(sweep) {
            return Self::Columns(columns);
        }
        let has_outer = sweep.order.len() > 3;
        let tileable = sweep.vectorisable && !(has_outer && sweep.reduces()) && sweep.is_aligned();
        if !tileable || sweep.placement.cells() == 0 {
            return Self::Plain;
        }
        with_strands(sweep, |strands| match bricks::candidates(strands).first() {
            Some(&brick) => Self::Bricks(brick),
            None => Self::Tiled(choose_tile(&strands[0])),
        })
    }

    /// Calls `then` with tiles that take all cells of a `shell`, and the sweep that they are for, if those
    /// beat tiles for the inner cells and a second launch. That needs short rows, a small stencil and no border
    /// that wraps.
    pub fn across_borders<T>(shell: Shell, then: impl FnOnce(&Sweep, Self) -> T) -> Option<T> {
        let Shell { sweep, borders } = shell;
        let is_near = sweep
            .reuse_distances()
            .iter()
            .all(|&cells| cells <= SMALL_STENCIL);
        let suits = sweep.is_independent() && !sweep.reduces() && sweep.has_short_rows();
        (suits && is_near && !borders.contains(&Border::Periodic)).then_some(())?;
        // No load finds what a cell has stored, and a tile checks those that could leave their array.
        (!sweep.is_in_place()).then_some(())?;
        let reordered = sweep.placement.dependences().ok()?.reordered?;
        let placement = sweep.placement.with_nest(&reordered);
        let direct = Sweep::loading_first(placement.clone());
        let usual @ Self::Tiled(tile) = Self::specialised(&direct) else {
            return None;
        };
        let most = (MAX_INSTRUCTIONS / tile.cells()) as usize;
        let nest = placement.with_detours(
            borders,
            most.min(DETOUR_GROWTH * (reordered.body.len() + 8)),
        )?;
        Some(then(
            &Sweep::loading_first(placement.with_nest(&nest)),
            usual,
        ))
    }

    /// Others that are worth a thought, for a model or a measurement to choose among.
    pub fn alternatives(sweep: &Sweep) -> Vec<Self> {
        let usual = Self::specialised(sweep);
        with_strands(sweep, |strands| match usual {
            Self::Plain => Vec::new(),
            Self::Tiled(usual) => Self::tiles_like(usual, &strands[0]),
            Self::Columns(usual) => {
                let others = columns::Plan::alternatives(sweep, usual);
                others.into_iter().map(Self::Columns).collect()
            }
            Self::Bricks(_) => {
                let best = bricks::candidates(strands).into_iter().take(SHAPES.len());
                best.map(Self::Bricks).collect()
            }
        })
    }

    fn tiles_like(usual: Tile, sweep: &Sweep) -> Vec<Self> {
        let [all_planes, all_rows, _] = three(&sweep.counts(), 1);
        let mut tiles = Vec::new();
        for [planes, rows] in SHAPES {
            for (lanes, strip) in [(usual.lanes, 32), (usual.lanes, 8), (1, 32)] {
                let tile = Tile {
                    planes,
                    rows,
                    lanes,
                    strip,
                    threads: 256,
                    resident_blocks: None,
                    ..usual
                };
                let band = band(sweep, tile);
                let schedule = Self::Tiled(Tile { band, ..tile });
                let fits = planes <= all_planes && rows <= all_rows;
                if fits
                    && tile.cells() * sweep.operations() <= MAX_INSTRUCTIONS
                    && !tiles.contains(&schedule)
                {
                    tiles.push(schedule);
                }
            }
        }
        tiles
    }

    /// What each block needs of shared memory.
    pub fn shared_bytes(self, sweep: &Sweep) -> i64 {
        match self {
            Self::Bricks(brick) => with_strands(sweep, |own| bricks::shared_bytes(own, brick)),
            Self::Columns(own) => {
                columns::Plan::new(sweep, own).map_or(0, |plan| plan.shared_bytes())
            }
            _ => 0,
        }
    }

    /// The schedule to take if a tile runs out of registers, or a brick out of shared memory.
    pub fn roomier(self) -> Option<Self> {
        match self {
            Self::Plain => None,
            Self::Tiled(tile) => tile.roomier().map(Self::Tiled),
            Self::Bricks(brick) => brick.smaller().map(Self::Bricks),
            Self::Columns(columns) => columns.smaller().map(Self::Columns),
        }
    }
}

impl Tile {
    fn cells(self) -> i64 {
        self.planes * self.rows * self.lanes
    }

    fn roomier(mut self) -> Option<Self> {
        match self {
            Self { threads: 512.., .. } => self.threads /= 2,
            Self { rows: 2.., .. } => self.rows /= 2,
            Self { planes: 2.., .. } => self.planes /= 2,
            _ if self.resident_blocks.is_some() => self.resident_blocks = None,
            Self { lanes: 2.., .. } => self.lanes /= 2,
            _ => return None,
        }
        Some(self)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = |[planes, rows, lanes]: [i64; 3]| format!("{planes}×{rows}×{lanes}");
        match *self {
            Self::Plain => write!(f, "one cell per thread, for any shape"),
            Self::Columns(Columns { columns, batch, .. }) => write!(
                f,
                "a column per thread, in batches of {batch}, {columns} columns per block"
            ),
            Self::Tiled(tile) => {
                let shape = shape([tile.planes, tile.rows, tile.lanes]);
                write!(
                    f,
                    "{shape} cells per thread, {} threads per block",
                    tile.threads
                )
            }
            Self::Bricks(Brick {
                cells,
                tile: [planes, rows],
                ..
            }) => write!(
                f,
                "{} cells per thread, {} per block in shared memory",
                shape([planes, rows, 1]),
                shape(cells)
            ),
        }
    }
}
