//! The parts of any NVIDIA GPU, and the units that they work in.

use std::fmt;

use serde::Serialize;

pub(super) const WARP: u32 = 32;
pub(super) const SECTOR: u64 = 32;
pub(super) const LINE: u64 = 128;

/// What takes a kernel's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Resource {
    /// The bandwidth of the GPU's memory.
    Memory,
    /// That of L2.
    #[serde(rename = "L2")]
    L2,
    /// That of L1.
    #[serde(rename = "L1")]
    L1,
    /// Issuing instructions, and computing.
    Instructions,
    /// Waiting for loads and results, with too few warps to do other work meanwhile.
    Latency,
    /// Starting the kernel and its blocks.
    Launch,
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Memory => "memory",
            Self::L2 => "L2",
            Self::L1 => "L1",
            Self::Instructions => "instructions",
            Self::Latency => "latency",
            Self::Launch => "launch",
        })
    }
}
