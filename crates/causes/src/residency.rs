//! How many of a kernel's blocks a multiprocessor holds, and what keeps it from holding more.

use kernroof_units::Bytes;
use kernroof_units::text::counted;

use crate::evidence::{Evidence, WARP, percent};

/// So many warps hide the latency of instructions, and with wide loads that of memory.
pub(crate) const ENOUGH_WARPS: f64 = 0.35;
/// The driver keeps so much shared memory for itself in each block.
const RESERVED_SHARED_BYTES: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scarce {
    Registers,
    SharedMemory,
    /// The blocks are so small that their number runs out.
    Blocks,
    Threads,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Residency {
    pub blocks: u32,
    pub scarce: Scarce,
    /// The warps of those blocks, as a share of the most there can be.
    pub occupancy: f64,
    /// How often the grid fills the GPU.
    pub waves: f64,
}

impl Residency {
    pub fn of(evidence: &Evidence) -> Self {
        let (limits, threads) = (evidence.gpu.limits, evidence.block_threads().max(1));
        let padded = threads.next_multiple_of(WARP as u32);
        let by_shared =
            limits.shared_bytes as u64 / (shared_bytes(evidence) + RESERVED_SHARED_BYTES);
        let by_registers = limits.resident_blocks(threads, evidence.resources.registers.into());
        let candidates = [
            (limits.threads / padded, Scarce::Threads),
            (limits.blocks, Scarce::Blocks),
            (by_shared as u32, Scarce::SharedMemory),
            (by_registers, Scarce::Registers),
        ];
        let least = candidates.into_iter().min_by_key(|&(blocks, _)| blocks);
        let (blocks, scarce) = least.unwrap_or(candidates[0]);
        let blocks = blocks.max(1);
        Self {
            blocks,
            scarce,
            occupancy: f64::from(blocks * padded) / f64::from(limits.threads),
            waves: evidence.shape.blocks() as f64
                / f64::from(blocks * evidence.gpu.multiprocessors),
        }
    }

    /// Such as `Its 208 registers a thread allow an occupancy of 12%`.
    pub fn figures(&self, evidence: &Evidence) -> String {
        let noun = evidence.block_noun();
        let what = match self.scarce {
            Scarce::Registers => format!("{} registers a thread", evidence.resources.registers),
            Scarce::SharedMemory => {
                let bytes = Bytes(shared_bytes(evidence) as f64);
                format!("{bytes} of shared memory a {noun}")
            }
            Scarce::Blocks | Scarce::Threads => {
                format!("{noun}s of {}", counted(evidence.block_threads(), "thread"))
            }
        };
        format!(
            "Its {what} allow an occupancy of {}",
            percent(self.occupancy)
        )
    }

    /// Such as `Its 133 blocks are 1.01 waves of 132`.
    pub fn wave_figures(&self, evidence: &Evidence) -> String {
        let blocks = counted(evidence.shape.blocks(), evidence.block_noun());
        let wave = self.blocks * evidence.gpu.multiprocessors;
        format!("Its {blocks} are {:.2} waves of {wave}", self.waves)
    }
}

pub(crate) fn shared_bytes(evidence: &Evidence) -> u64 {
    u64::from(evidence.shape.shared_bytes) + u64::from(evidence.resources.static_shared_bytes)
}

/// Such as `It has 8 blocks of 256 threads for 132 multiprocessors`.
pub(crate) fn grid_figures(evidence: &Evidence) -> String {
    format!(
        "It has {} of {} for {} multiprocessors",
        counted(evidence.shape.blocks(), evidence.block_noun()),
        counted(evidence.block_threads(), "thread"),
        evidence.gpu.multiprocessors
    )
}
