//! The ways to run a sweep on a GPU, and the rules that choose a tile.
//!
//! A larger tile loads less for each cell, but takes more registers and spreads a block's accesses
//! over more of memory. So a tile is the smallest with which the L1 and L2 caches keep up with
//! memory. The thresholds come from sweeps over tile shapes on an H100, for stars and boxes of
//! radius 1 to 4 and rules with up to 19 components, in both precisions and at ragged sizes.

use std::fmt;

use kernroof_ir::Border;
use serde::{Deserialize, Serialize};

use super::bricks::{self, Brick};
use super::columns::{self, Columns};
use super::strands::with_strands;
use crate::shell::Shell;
use crate::sweep::{Sweep, divide_up, three};

/// The widest load or store of one thread.
pub(super) const VECTOR_BYTES: i64 = 16;
/// The unit in which the L2 cache is written. A partly written sector costs a read from memory.
pub(super) const SECTOR_BYTES: i64 = 32;
pub(super) const LINE_BYTES: i64 = 128;

/// Beyond this many streams, a thread has enough loads in flight with one cell.
const FEW_STREAMS: usize = 8;
/// From this many fields on, with so few loads of each, the caches keep up without a tile.
const SEVERAL_FIELDS: usize = 4;
const LOADS_PER_FIELD: usize = 4;
/// A box has more loads than this of each field if it is larger than 3 × 3 × 3.
const LARGE_BOX: usize = 30;
/// A row of no more vectors than this leaves too many of their lanes idle at its ends.
const SHORT_ROW: i64 = 8;
/// The most instructions in a tile, which bounds the time to compile it.
const MAX_INSTRUCTIONS: i64 = 4096;
/// What the planes in use may take of the L2 cache, and the size from which they need bands.
const BAND_BYTES: i64 = 8 << 20;
const UNBANDED_BYTES: i64 = 20 << 20;
const FEWEST_THREADS: i64 = 32;
/// Up to so many cells between its loads, and so many times its instructions, a body may choose at borders.
const SMALL_STENCIL: i64 = 4;
const DETOUR_GROWTH: usize = 3;
/// A sweep that moves no more stays in the L2 cache.
const CACHED_BYTES: u64 = 40 << 20;
const MOST_TURNS: u64 = 8;
/// Turns must leave enough blocks for several waves on a large GPU.
const FEWEST_BLOCKS: u64 = 4096;
const UNLIMITED: i64 = 1 << 40;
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

fn choose_tile(sweep: &Sweep) -> Tile {
    let (body, anchor) = (sweep.body(), sweep.anchor());
    let streams = sweep.leading_loads();
    let stores = Vec::from_iter(body.stores().map(|(store, _)| store));
    // Components that fit a vector side by side are like one wide element.
    let cell = sweep
        .side_by_side(&stores)
        .filter(|cell| VECTOR_BYTES % cell == 0);
    let sizes = body.accesses().map(|access| sweep.size(access));
    let widest = sizes.chain(cell).max().unwrap_or(8);
    let [plane_reuse, row_reuse, _] = three(&sweep.reuse_distances(), 0);
    let strides = sweep.strides(anchor);
    let rows_are_lines = strides[..strides.len() - 1]
        .iter()
        .all(|stride| stride % LINE_BYTES == 0);
    let lanes = (VECTOR_BYTES / widest).min(8);
    let [planes, _, width] = three(&sweep.counts(), 1);
    let has_tiny_rows = planes > 1 && !rows_are_lines && lanes > 2 && width <= SHORT_ROW * lanes;
    let fields = streams
        .iter()
        .filter(|load| !sweep.strides(load).contains(&0));
    let components = cell.map_or(1, |cell| cell / sweep.size(anchor)) as usize;
    let (fields, loads) = (
        fields.count() / components,
        body.loads().count() / components,
    );
    let base = Tile {
        lanes: if has_tiny_rows { lanes / 2 } else { lanes },
        rows: 1,
        planes: 1,
        threads: 256,
        resident_blocks: None,
        strip: 32,
        band: UNLIMITED,
        // No load of an array can be issued before an earlier store to it.
        stores_last: sweep.is_in_place(),
        prefetch_ends: false,
        wide_fetch: false,
        interleaves: false,
        prefetch_tile: false,
        turns: 1,
    };
    let ragged = !rows_are_lines && !sweep.is_in_place();
    let star = 1 + sweep.reuse_distances().iter().sum::<i64>() as usize;
    let is_large_box = !sweep.reduces() && loads > LARGE_BOX.max(2 * star) * fields.max(1);
    // Where rows are far apart or not aligned alike, a second one gains less than its registers cost.
    let column = Tile {
        planes: 4,
        threads: 128,
        resident_blocks: Some(4),
        prefetch_ends: ragged,
        prefetch_tile: cell.is_none(),
        ..base
    };
    let mut tile = match (plane_reuse, row_reuse, loads) {
        _ if !sweep.is_contiguous(anchor) && cell.is_none() => Tile { lanes: 1, ..base },
        // One cell of so few bytes would keep too little in flight.
        _ if streams.len() / components > FEW_STREAMS && widest == 2 => Tile {
            lanes: 4,
            threads: 128,
            resident_blocks: Some(4),
            strip: UNLIMITED,
            prefetch_ends: !sweep.is_in_place() && !rows_fill_sectors(sweep),
            wide_fetch: true,
            ..base
        },
        // Loads that a condition picks are only issued together if they have the registers.
        _ if streams.len() / components > FEW_STREAMS && widest == 4 && 2 * loads > 3 * fields => {
            Tile {
                lanes: 1,
                threads: 512,
                resident_blocks: Some(2),
                strip: UNLIMITED,
                prefetch_ends: !sweep.is_in_place() && !rows_fill_sectors(sweep),
                ..base
            }
        }
        // A large block keeps each of the many streams sequential for longer.
        _ if streams.len() / components > FEW_STREAMS => Tile {
            lanes: 1,
            threads: if widest < 8 { 1024 } else { 512 },
            strip: UNLIMITED,
            wide_fetch: true,
            ..base
        },
        // A square patch uses whole sectors of both arrays.
        _ if streams.iter().any(|load| sweep.is_transposed(load)) => Tile {
            rows: 4,
            strip: 8,
            stores_last: true,
            ..base
        },
        // Many threads with a row each keep more loads in flight than few with a tile.
        _ if planes > 1 && fields >= SEVERAL_FIELDS && loads <= LOADS_PER_FIELD * fields => Tile {
            resident_blocks: Some(if has_tiny_rows { 6 } else { 4 }),
            strip: UNLIMITED,
            ..base
        },
        // A large box's neighbourhood does not fit the registers, but its partial sums do.
        _ if is_large_box => Tile {
            planes: planes.min(2),
            rows: if planes > 1 { 2 } else { 4 },
            resident_blocks: Some(4),
            strip: UNLIMITED,
            stores_last: true,
            interleaves: true,
            prefetch_ends: ragged,
            ..base
        },
        (0, 0, _) => Tile {
            strip: UNLIMITED,
            ..base
        },
        (0, ..=2, _) => Tile {
            rows: 2,
            strip: UNLIMITED,
            stores_last: true,
            ..base
        },
        (0, ..) => Tile {
            rows: 4,
            stores_last: true,
            ..base
        },
        (..=2, _, ..=10) if rows_are_lines => Tile { planes: 2, ..base },
        (..=2, _, ..=10) => Tile {
            planes: 2,
            strip: UNLIMITED,
            prefetch_ends: ragged,
            ..base
        },
        (..=4, _, ..=18) if rows_are_lines => Tile { planes: 4, ..base },
        (..=4, _, ..=18) if !ragged => Tile {
            planes: 4,
            strip: 64,
            resident_blocks: Some(3),
            ..base
        },
        (..=4, ..) if !rows_are_lines => column,
        (..=2, ..) if widest <= 4 => Tile {
            planes: 4,
            rows: 2,
            resident_blocks: Some(3),
            strip: UNLIMITED,
            ..base
        },
        (..=4, ..) => Tile {
            planes: 4,
            rows: 2,
            threads: 128,
            ..base
        },
        (_, _, 11..) if !sweep.is_in_place() => Tile {
            planes: 8,
            ..column
        },
        _ => column,
    };
    // Memory is slow over a sector that is partly written, and short rows have many.
    tile.prefetch_ends |= sweep.bytes() > CACHED_BYTES
        && sweep.has_short_rows()
        && !sweep.is_in_place()
        && !rows_fill_sectors(sweep);
    if sweep.reduces() {
        // The tile decides the order of terms, so it cannot shrink if it spills: give it all registers.
        tile.threads = tile.threads.min(256);
        tile.resident_blocks = None;
        // Blocks that share rows must run at about the same time.
        if (plane_reuse, row_reuse) == (0, 0) {
            let blocks = sweep.placement.cells() / (tile.threads * tile.lanes * tile.rows) as u64;
            tile.turns = (blocks / FEWEST_BLOCKS).clamp(1, MOST_TURNS) as u32;
        }
    }
    while tile.cells() * sweep.operations() > MAX_INSTRUCTIONS {
        let threads = tile.threads.min(256);
        match (Tile { threads, ..tile }).roomier() {
            Some(smaller) => tile = smaller,
            None => break,
        }
    }
    // A block has only one layer of tiles, which the small problems of a batch would not fill.
    let [_, rows, _] = three(&sweep.counts(), 1);
    let layer = divide_up(rows, tile.rows) * (divide_up(width, tile.lanes) + 1);
    while planes > 1
        && !sweep.reduces()
        && tile.threads > FEWEST_THREADS
        && 2 * layer <= tile.threads
    {
        tile.threads /= 2;
    }
    tile.band = band(sweep, tile);
    tile
}

/// Whether each row of the first result starts and ends where a sector does.
fn rows_fill_sectors(sweep: &Sweep) -> bool {
    let anchor = sweep.anchor();
    let [plane, row, cell] = three(&sweep.strides(anchor), 0);
    let [_, _, width] = three(&sweep.counts(), 1);
    let bytes = [sweep.start(anchor) as i64, plane, row, width * cell];
    bytes.iter().all(|bytes| bytes % SECTOR_BYTES == 0)
}

fn band(sweep: &Sweep, tile: Tile) -> i64 {
    let [plane_reuse, row_reuse, _] = three(&sweep.reuse_distances(), 0);
    let [_, rows, width] = three(&sweep.counts(), 1);
    let row_bytes =
        width.saturating_mul(sweep.loaded_bytes_per_cell() * (tile.planes + plane_reuse));
    if plane_reuse == 0 || rows.saturating_mul(row_bytes) <= UNBANDED_BYTES {
        return UNLIMITED;
    }
    (BAND_BYTES / row_bytes).max(8 * row_reuse.max(1))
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
