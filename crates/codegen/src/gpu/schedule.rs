//! The ways to run a sweep on a GPU, and the rules that choose a tile.

use std::fmt;

use crate::Sweep;

/// The widest load or store of one thread.
pub(super) const VECTOR_BYTES: i64 = 16;

/// How cells are given to threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// A cell for each thread, with strides as arguments: one compilation serves every shape.
    Plain,
    /// A tile of cells for each thread, compiled for one layout.
    Tiled(Tile),
}

/// The parameters of [`Schedule::Tiled`]. Sizes beyond the sweep's are cut down to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tile {
    /// Cells along the innermost loop; a power of two.
    pub lanes: i64,
    /// Cells along the middle loop.
    pub rows: i64,
    /// Cells along the outermost loop.
    pub planes: i64,
    /// Threads in a block.
    pub threads: i64,
    /// The most threads that a block puts side by side in one row.
    pub strip: i64,
    /// The rows that go through all planes before the next do, so that the planes that a stencil
    /// reads again are still in the L2 cache.
    pub band: i64,
    /// Experiments.
    pub flags: i64,
}

impl Schedule {
    /// The fastest schedule for `sweep`, if it is worth compiling for its layout.
    pub fn specialised(sweep: &Sweep) -> Self {
        let tileable = sweep.vectorisable && sweep.order.len() <= 3 && sweep.is_aligned();
        if tileable && sweep.placement.cells() > 0 {
            Self::Tiled(choose_tile(sweep))
        } else {
            Self::Plain
        }
    }
}

fn choose_tile(sweep: &Sweep) -> Tile {
    let body = &sweep.placement.nest().body;
    let widest = body
        .accesses()
        .map(|access| sweep.size(access))
        .max()
        .unwrap_or(8);
    let streams = sweep.leading_loads().len();
    let lanes = if sweep.is_contiguous(sweep.anchor()) && streams <= 8 {
        VECTOR_BYTES / widest
    } else {
        1
    };
    let three = sweep.order.len() == 3;
    Tile {
        lanes,
        rows: if streams > 8 || three { 1 } else { 2 },
        planes: if streams > 8 { 1 } else { 4 },
        threads: 128,
        strip: 1 << 40,
        band: 1 << 40,
        flags: 0,
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain => write!(f, "one cell per thread, for any shape"),
            Self::Tiled(Tile {
                lanes,
                rows,
                planes,
                ..
            }) => {
                write!(f, "{planes}×{rows}×{lanes} cells per thread")
            }
        }
    }
}
