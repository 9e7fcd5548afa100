//! What one core typically does on plain compiled loops: the constants of a prediction.
//!
//! A ceiling is the best sample of the best tuned kernel. These figures are the usual times of loops
//! with no prefetching and no streaming stores. All cycles are those of [`Core::clock`].

use kernroof_units::{Bytes, Cycles, Hertz};
use serde::{Deserialize, Serialize};

/// One core, alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Core {
    /// The typical clock.
    #[serde(rename = "clock_hz")]
    pub clock: Hertz,
    /// The width of the vectors that the compiler prefers, and that the levels were measured with.
    pub vector_bytes: usize,
    /// What instructions cost.
    pub instructions: InstructionCosts,
    /// Each cache from L1 outward, and then memory.
    pub levels: Vec<PlainLevel>,
    /// Loops that walk down columns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<ColumnWalks>,
}

/// Loops whose accesses lie pages apart, so that no prefetcher follows them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnWalks {
    /// The size of an ordinary page.
    pub page_bytes: usize,
    /// One through memory, in which every access has a new line.
    pub memory: ColumnWalk,
    /// The same cached column again and again, by rising length. Long ones miss the TLB.
    pub cached: Vec<ColumnWalk>,
}

/// The time of one access of a walk.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ColumnWalk {
    /// The length of a column. Each row is in a page of its own.
    pub rows: usize,
    /// If it loads.
    pub read: Cycles,
    /// If it stores.
    pub write: Cycles,
}

/// The costs of instructions whose data is in L1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InstructionCosts {
    /// The share of the front end that any instruction takes.
    pub issue: Cycles,
    /// The least time of a pass of any loop.
    pub pass: Cycles,
    /// From storing a floating-point value until a load has it again.
    pub forwarding: Cycles,
    /// How many operations of a chain can still be waiting when the next chain starts.
    pub window: f64,
    /// For scalars and each width of vector, narrowest first.
    pub widths: Vec<WidthCosts>,
    /// Functions of the maths library.
    pub calls: Vec<CallCost>,
}

/// The two times of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    /// Until its result can be used.
    pub latency: Cycles,
    /// From one to the next, if they are independent.
    pub interval: Cycles,
}

/// The instructions on registers of one width.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WidthCosts {
    /// 8 for scalars.
    pub bytes: usize,
    /// The interval of loads that lie within a line, aligned or not.
    pub load: Cycles,
    /// That of loads which lie across two lines.
    pub split_load: Cycles,
    /// The interval of consecutive aligned stores.
    pub store: Cycles,
    /// That of consecutive stores which are not aligned, so that some lie across two lines.
    pub unaligned_store: Cycles,
    /// The interval in a mix of three loads to a store, which may share their ports.
    pub access: Cycles,
    /// The interval in an even mix of additions and multiplications, which may share their ports.
    pub arithmetic: Cycles,
    /// An addition.
    pub add: Cost,
    /// A multiplication.
    pub multiply: Cost,
    /// A fused multiply-add, or else the two operations.
    pub multiply_add: Cost,
    /// A move of elements across the register.
    pub shuffle: Cost,
    /// A division of `float32` and of `float64`.
    pub divide: [Cost; 2],
    /// A square root of `float32` and of `float64`.
    pub root: [Cost; 2],
}

/// A function of the maths library, on arguments between 1 and 2.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallCost {
    /// Its name in C.
    pub name: String,
    /// From one call to the next, if they are independent.
    pub interval: Cycles,
}

/// Plain loops on data in one level.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlainLevel {
    /// 1 for L1, and none for memory.
    pub level: Option<u8>,
    /// The size of the data of each mix.
    #[serde(rename = "working_set_bytes")]
    pub working_set: Bytes,
    /// The size of data of which a repeated sweep finds half in this cache. A cache that others
    /// use too holds less than its size.
    #[serde(rename = "effective_capacity_bytes")]
    pub effective_capacity: Option<Bytes>,
    /// Loops that do next to nothing but move data.
    pub mixes: Vec<Mix>,
    /// Loops with as much work nearer the core as they have transfers from this level.
    pub blends: Vec<Blend>,
    /// For memory: a blend with loads whose copy prefetches, and has streaming stores.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub streamed: Option<Blend>,
}

/// A loop over some arrays side by side.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mix {
    /// How many it only reads.
    pub read: u8,
    /// How many it only writes.
    pub written: u8,
    /// How many it reads and writes.
    pub updated: u8,
    /// The time for one line of each.
    pub cycles: Cycles,
}

/// Two kinds of work, apart and in one loop. It shows how far they overlap.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blend {
    /// What the nearer work is.
    pub near_work: NearWork,
    /// The loop with all its data nearer the core.
    pub near: Cycles,
    /// The transfers from this level alone.
    pub far: Cycles,
    /// Both.
    pub together: Cycles,
}

/// What a core does while lines arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NearWork {
    /// Arithmetic in registers.
    Arithmetic,
    /// Loads from L1 that are not aligned.
    Loads,
    /// Transfers from a cache further in.
    Transfers,
}

impl Core {
    /// Takes over the parts that `other`, a measurement of the same core, found faster. The figures of
    /// a level stay together, since the model rests on their differences.
    pub fn keep_best_of(&mut self, other: &Self) {
        /// Two undisturbed measurements differ by less.
        const DISTURBED: f64 = 1.03;
        // Cycles of different clocks do not mix.
        if other.clock / self.clock > DISTURBED {
            *self = other.clone();
        }
        if self.clock / other.clock > DISTURBED || self.levels.len() != other.levels.len() {
            return;
        }
        for (at, (own, level)) in self.levels.iter_mut().zip(&other.levels).enumerate() {
            let blends = own.streamed.into_iter().chain(level.streamed);
            let streamed = blends.min_by(|a, b| a.far.0.total_cmp(&b.far.0));
            if own.typical_mix() / level.typical_mix() > DISTURBED {
                *own = level.clone();
                if at == 0 {
                    self.instructions = other.instructions.with_widths_of(&self.instructions);
                }
                if own.level.is_none() {
                    self.columns.clone_from(&other.columns);
                }
            }
            own.streamed = streamed;
        }
    }
}

impl PlainLevel {
    /// The geometric mean.
    pub fn typical_mix(&self) -> Cycles {
        let logarithms = self.mixes.iter().map(|mix| mix.cycles.0.ln());
        Cycles((logarithms.sum::<f64>() / self.mixes.len() as f64).exp())
    }
}

impl InstructionCosts {
    /// These, and those of `other` for the widths that these lack, as those of a brief probe do.
    fn with_widths_of(&self, other: &Self) -> Self {
        let mut all = self.clone();
        all.widths.extend(&other.widths);
        all.widths.sort_by_key(|width| width.bytes);
        all.widths.dedup_by_key(|width| width.bytes);
        all
    }

    /// The costs for operands of so many bytes: those of the narrowest width that holds them.
    pub fn width(&self, bytes: usize) -> Option<&WidthCosts> {
        (self.widths.iter().find(|width| width.bytes >= bytes)).or(self.widths.last())
    }
}
