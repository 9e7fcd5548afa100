//! What a GPU kernel pays besides bandwidth and arithmetic. Times are for the whole device.

use kernroof_units::{Bytes, BytesPerSecond, Seconds};
use serde::{Deserialize, Serialize};

/// The constants of the GPU model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuCosts {
    /// What one warp takes for an instruction that waits for the one before.
    #[serde(rename = "dependent_instruction_s")]
    pub dependent_instruction: Seconds,
    /// From the start of one empty block to the next.
    #[serde(rename = "block_s")]
    pub block: Seconds,
    /// A store to a part of a sector in L2.
    #[serde(rename = "partial_sector_s")]
    pub partial_sector: Seconds,
    /// Copies within L2, with ever more loads in flight.
    pub l2_copies: Vec<InFlight>,
    /// The same for memory.
    pub memory_copies: Vec<InFlight>,
    /// Division, the square root and maths functions.
    pub operations: Vec<SlowOperation>,
}

/// A copy by threads that each load once, store and end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct InFlight {
    /// What the resident threads of one multiprocessor load.
    pub bytes: Bytes,
    /// Read plus written.
    #[serde(rename = "bytes_per_s")]
    pub rate: BytesPerSecond,
}

/// The time of one call by one thread, while all threads make such calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlowOperation {
    /// `divide`, or the name of a C function.
    pub name: String,
    /// In single precision.
    #[serde(rename = "float32_s")]
    pub float32: Seconds,
    /// In double precision.
    #[serde(rename = "float64_s")]
    pub float64: Seconds,
}
