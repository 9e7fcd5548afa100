//! A brick of cells for each block, which works on copies in shared memory.
//!
//! The block copies each *window* of an array that its cells read, in whole packs along whichever
//! axis is contiguous there. So components that lie side by side and transposed arrays cost memory no
//! more than rows do. The block moves along z in turns: while the next planes arrive in a ring, each thread
//! computes tiles from those that are there. Results that fill their rows
//! go back the same way, and others are stored one by one.
//!
//! Loops are called z, y and x, as for tiles. Bricks stick out at the ends of the sweep, where they
//! compute cells from whatever lies there, and do not store them.

mod choose;
mod cost;
mod kernel;
mod plan;
mod window;

pub(super) use choose::{candidates, shared_bytes};
pub use cost::BrickCost;
pub(super) use kernel::{open, work};
pub(super) use plan::{Blocks, Plan};

use serde::{Deserialize, Serialize};

/// The parameters of [`super::Schedule::Bricks`]. Planes and rows beyond the sweep's are cut down to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Brick {
    /// A block's cells along z, y and x, each a multiple of the tile's.
    pub cells: [i64; 3],
    /// A thread's planes and rows at a time. The block takes so many planes in each turn.
    pub tile: [i64; 2],
    /// Threads in a block.
    pub threads: i64,
}

impl Brick {
    /// The next one that needs less shared memory.
    pub(super) fn smaller(mut self) -> Option<Self> {
        self.cells[1] /= 2;
        Some(self).filter(|_| self.cells[1] >= self.tile[1])
    }
}
