//! A thread for each column of an ordered sweep, compiled for one layout.
//!
//! A thread keeps what its cells pass on in registers, and fetches the next *batch* of cells while it
//! computes one. Where a column lies along memory, the threads of a warp would each touch another line.
//! Such tracks are *staged*: the block copies a *stretch* of all its columns to shared memory, with
//! neighbouring threads on neighbouring elements, and copies results back in the same way.

mod code;
mod kernel;
mod lines;
mod pass;
mod plan;

pub(super) use kernel::generate;
pub use pass::ColumnPass;
pub(super) use plan::Plan;

use serde::{Deserialize, Serialize};

/// The parameters of [`super::Schedule::Columns`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Columns {
    /// Those of a block.
    pub columns: i64,
    /// Threads in a block, if it stages any track. Those beyond its columns only copy.
    pub threads: i64,
    /// The cells of a column that are fetched together.
    pub batch: i64,
    /// The cells of a column that are staged together.
    pub stretch: i64,
}

impl Columns {
    /// The next one that needs fewer registers and less shared memory.
    pub(super) fn smaller(self) -> Option<Self> {
        (self.batch > 1 || self.stretch > 1).then_some(Self {
            batch: (self.batch + 1) / 2,
            stretch: (self.stretch + 1) / 2,
            ..self
        })
    }
}
