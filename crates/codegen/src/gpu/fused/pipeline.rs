//! The parameters of a fused pass, and what they ask of a thread.

use std::fmt;

/// The parameters of a fused pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Pipeline {
    /// The steps of a pass.
    pub depth: i64,
    /// A thread's cells along x; a power of two.
    pub lanes: i64,
    /// Its cells along y.
    pub rows: i64,
    /// The threads side by side in a tile; a power of two up to 32.
    pub across: i64,
    /// The threads of a block; a multiple of 32.
    pub threads: i64,
    /// The blocks that must fit a multiprocessor, which limits the registers.
    pub resident_blocks: i64,
    /// The planes that are on their way into shared memory, a power of two. Without any, one is on its
    /// way into registers.
    pub queued: i64,
    /// How many planes further ahead L2 is asked for data.
    pub prefetch: i64,
    /// Whether the stored parts of tiles may meet inside a sector, to save a column of tiles.
    pub is_snug: bool,
}

/// What one thread does for each plane, and holds meanwhile.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Demand {
    /// The 32-bit words of data that it keeps from one plane to the next.
    pub held_words: i64,
    /// Those that it has in flight from memory.
    pub loading_words: i64,
    /// Those of a level's new plane, and of the old one if both are held at once.
    pub passing_words: i64,
    /// Those that it holds besides at a fixed border.
    pub ghost_words: i64,
    /// The instructions that overwrite ghost cells there.
    pub ghost_loads: i64,
    /// The words that it moves on, where the loop is unrolled less than they are held.
    pub moves: i64,
    /// The 32-bit shuffles.
    pub shuffles: i64,
    /// The bytes that it reads from shared memory and writes to it.
    pub exchanged_bytes: i64,
    /// The fields that it loads.
    pub loaded_fields: i64,
    /// The bytes that it loads, and that it stores.
    pub bytes: [i64; 2],
    /// The instructions for each.
    pub transfers: [i64; 2],
    /// The sectors that a warp's stores touch, over those that they fill.
    pub store_spread: f64,
    /// The sectors of all results that two tiles write, for each row of a seam between them.
    pub split_sectors: f64,
    /// How often the loop is unrolled.
    pub unrolled: i64,
    /// The shared memory of a block.
    pub shared_bytes: i64,
}

impl Pipeline {
    /// The rounds from a load to its use.
    pub fn loads_ahead(self) -> i64 {
        self.queued.max(1)
    }

    /// The same for a copy to shared memory.
    pub(super) fn copies_ahead(self) -> i64 {
        if self.queued == 0 { 2 } else { self.queued }
    }

    /// The planes beyond a round's own that it loads or asks for.
    pub(super) fn reach(self) -> i64 {
        self.loads_ahead() + self.prefetch
    }

    /// Its threads and their cells, in words.
    pub fn shape(self) -> String {
        let cells = format!("{}×{} cells per thread", self.rows, self.lanes);
        format!("{cells}, {} threads per block", self.threads)
    }
}

impl fmt::Display for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} steps per pass, {}", self.depth, self.shape())
    }
}
