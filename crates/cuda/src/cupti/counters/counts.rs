//! What the hardware counts, and the passes in which it does.

use std::fmt;

use kernroof_units::{Bytes, Flops, Seconds};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::details::{Accesses, Pipes};

pub(super) const SECTOR_BYTES: f64 = 32.0;
const TENSOR_FORMATS: [&str; 7] = ["fp64", "tf32", "bf16", "fp16", "fp8", "fp4", "int8"];

/// A kind of arithmetic that has a rate of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Arithmetic {
    /// Either format of 16 bits, outside the tensor cores.
    Float16,
    Float32,
    Float64,
    /// On the tensor cores, with operands of this format: `bf16`, for one.
    Tensor(&'static str),
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float16 => f.write_str("float16"),
            Self::Float32 => f.write_str("float32"),
            Self::Float64 => f.write_str("float64"),
            Self::Tensor(format) => write!(f, "tensor {format}"),
        }
    }
}

impl Serialize for Arithmetic {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Arithmetic {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let plain = [Self::Float16, Self::Float32, Self::Float64];
        let mut all = plain.into_iter().chain(TENSOR_FORMATS.map(Self::Tensor));
        (all.find(|kind| kind.to_string() == name)).ok_or(de::Error::custom("unknown arithmetic"))
    }
}

/// One counter of the tensor cores' operations. Each fills a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorCounter {
    /// That of the operands.
    pub format: &'static str,
    pub(super) path: &'static str,
}

impl TensorCounter {
    /// Whether it sees only the instructions of warp groups, which Hopper's fastest kernels use.
    pub fn is_of_warp_groups(self) -> bool {
        self.path.contains("gmma")
    }
}

/// What is counted in one run of a kernel. The hardware has too few counters for all at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    /// All but the operations.
    Traffic,
    /// The operations outside the tensor cores, by patching the kernel. It gives no time.
    Instructions,
    /// Those, and what each access asks for. The kernel runs some tens of times as long.
    Accesses,
    /// The time, and one kind of operation of the tensor cores.
    Tensor(TensorCounter),
    /// Everything, by running the kernel again and again and restoring the GPU's memory in between.
    /// Where that would be slow, `Traffic` takes its place.
    Replay,
    /// Nearly what `Traffic` gives, from samples of the whole GPU while a graph runs.
    Samples,
}

/// What the hardware counted in one launch. What its pass leaves out is zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// The launch's time while it was counted.
    #[serde(rename = "time_s")]
    pub time: Seconds,
    /// Read from the GPU's memory.
    #[serde(rename = "memory_read_bytes")]
    pub memory_read: Bytes,
    /// Written to it.
    #[serde(rename = "memory_written_bytes")]
    pub memory_written: Bytes,
    /// What the multiprocessors read from L2 and wrote to it.
    #[serde(rename = "l2_bytes")]
    pub l2: Bytes,
    /// The part of that which was read.
    #[serde(rename = "l2_read_bytes")]
    pub l2_read: Bytes,
    /// Additions and multiplications, in each kind of arithmetic that had any.
    pub operations: Vec<(Arithmetic, Flops)>,
    /// The instructions of whole warps, by which the passes over the same work are known.
    pub instructions: f64,
    /// The resident warps as a share of the most there can be, on busy multiprocessors.
    pub occupancy: f64,
    /// The share of the cycles in which an instruction was issued.
    pub issue_share: f64,
    /// The share of the cycles in which the tensor cores were busy.
    pub tensor_share: f64,
    /// Samples do not give them.
    pub pipes: Option<Pipes>,
    /// Only [`Pass::Accesses`] and [`Pass::Replay`] give them.
    pub accesses: Option<Accesses>,
}

impl Counts {
    /// Adds `weight` times each figure of `other`. The details stay those of the first that has any.
    pub fn add(&mut self, other: &Self, weight: f64) {
        self.time.0 += weight * other.time.0;
        self.memory_read.0 += weight * other.memory_read.0;
        self.memory_written.0 += weight * other.memory_written.0;
        self.l2.0 += weight * other.l2.0;
        self.l2_read.0 += weight * other.l2_read.0;
        self.instructions += weight * other.instructions;
        self.occupancy += weight * other.occupancy;
        self.issue_share += weight * other.issue_share;
        self.tensor_share += weight * other.tensor_share;
        self.pipes = self.pipes.or(other.pipes);
        self.accesses = self.accesses.or(other.accesses);
        for &(kind, flops) in &other.operations {
            self.add_operations(kind, flops * weight);
        }
    }

    /// What its instructions load from global memory, and what they store or add there. Traffic that they
    /// do not explain is that of textures or the tensor memory accelerator, and counts as asked for.
    pub fn useful_bytes(&self) -> Option<[Bytes; 2]> {
        let all = self.accesses.as_ref()?;
        let unexplained = |moved: Bytes, sectors: f64| {
            (moved.0 - (sectors + all.local_sectors) * SECTOR_BYTES).max(0.0)
        };
        let loaded = unexplained(self.l2_read, all.global_sectors - all.stored_sectors);
        let stored = unexplained(self.l2 - self.l2_read, all.global_sectors);
        let added = (all.global_bytes - all.loaded_bytes - all.stored_bytes).max(0.0);
        Some([all.loaded_bytes + loaded, all.stored_bytes + added + stored].map(Bytes))
    }

    /// Adds to the operations of one kind.
    pub fn add_operations(&mut self, kind: Arithmetic, flops: Flops) {
        match self.operations.iter_mut().find(|(known, _)| *known == kind) {
            Some((_, total)) => *total = *total + flops,
            None if flops.0 > 0.0 => self.operations.push((kind, flops)),
            None => {}
        }
    }
}
