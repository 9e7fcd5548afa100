//! The ways to run a sweep on a CPU.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The bytes in a cache line: the unit of streaming stores.
pub(super) const LINE_BYTES: i64 = 64;

/// What schedules need to know about the processor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// The size of a vector register: 16, 32 or 64.
    pub vector_bytes: usize,
    /// The size of one core's second-level cache.
    pub core_cache_bytes: u64,
}

/// How one block of cells is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Schedule {
    /// A cell at a time, exactly as written.
    Plain,
    /// A vector of cells at a time along the innermost loop.
    Vectors(Vectors),
    /// A vector of columns at a time, for a sweep that is ordered along the innermost loop.
    Columns(Vectors),
}

/// The parameters of [`Schedule::Vectors`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vectors {
    /// The cells in a vector.
    pub(super) lanes: i64,
    /// The cells in one pass of the innermost loop: a vector, or a line's worth if streaming. Or
    /// the columns that are computed together.
    pub(super) group: i64,
    pub(super) stores: Stores,
    pub(super) prefetch: bool,
    /// Strides are compiled in, so that many streams need few registers.
    pub(super) one_layout: bool,
    /// Neighbours along a row are shifted out of registers.
    pub(super) windows: bool,
    /// So many planes take turns, row by row.
    pub(super) planes: i64,
    /// Outputs that share nothing take turns, block by block.
    pub(super) parts_outputs: bool,
    /// All cells are pairs, which are loaded and stored in whole vectors.
    pub(super) by_pairs: bool,
    /// The room for inputs that are packed, or zero.
    pub(super) packed_bytes: i64,
    /// The core is the limit, so the code allows for streams that have the same offset in a page.
    #[serde(skip)]
    pub(super) minds_aliases: bool,
}

/// How results reach memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Stores {
    /// Through the caches, which first read each line.
    Cached,
    /// Straight to memory, a line of each output in turn.
    StreamedLines,
    /// Straight to memory, many lines of each output in turn.
    StreamedRuns,
}

impl Schedule {
    /// The same with all outputs in one loop, as a model of the core reads it.
    pub fn in_one_loop(self) -> Self {
        match self {
            Self::Plain | Self::Columns(_) => self,
            Self::Vectors(vectors) => Self::Vectors(Vectors {
                parts_outputs: false,
                ..vectors
            }),
        }
    }

    /// Whether results bypass the caches.
    pub fn streams(self) -> bool {
        matches!(self, Self::Vectors(vectors) if vectors.stores != Stores::Cached)
    }

    /// Whether it asks for data ahead of its use.
    pub fn prefetches(self) -> bool {
        matches!(self, Self::Vectors(vectors) if vectors.prefetch)
    }

    /// The fewest passes that a block may have in the innermost loop.
    pub fn narrowest_block(self) -> i64 {
        match self {
            Self::Plain | Self::Columns(_) => 1,
            Self::Vectors(vectors) => vectors.group,
        }
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let vectors @ Vectors { lanes, stores, .. } = match self {
            Self::Plain => return write!(f, "one cell at a time"),
            Self::Columns(Vectors { group, .. }) => return write!(f, "{group} columns at a time"),
            Self::Vectors(vectors) => vectors,
        };
        write!(f, "vectors of {lanes} cells")?;
        if vectors.packed_bytes > 0 {
            write!(f, ", packed inputs")?;
        }
        if vectors.planes > 1 {
            write!(f, ", {} planes in turn", vectors.planes)?;
        }
        match stores {
            Stores::Cached => Ok(()),
            Stores::StreamedLines => write!(f, ", streaming stores"),
            Stores::StreamedRuns => write!(f, ", staged streaming stores"),
        }
    }
}
