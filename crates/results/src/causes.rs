//! Why a GPU kernel is slow.

use serde::{Deserialize, Serialize};

/// One waste in a kernel, and what its removal would gain.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub kind: CauseKind,
    /// The kernel's time over that predicted without this waste. `None` without counters.
    pub gain: Option<f64>,
    /// What was found, and what to change.
    pub text: String,
    /// In the kernel's own source, if it has line information.
    pub file: Option<String>,
    pub line: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CauseKind {
    Uncoalesced,
    BankConflicts,
    Spills,
    Occupancy,
    SmallGrid,
    Tail,
    Atomics,
    Divergence,
    Float64,
    Latency,
    LittleReuse,
    NoTensorCores,
    /// One that a later version has written.
    #[default]
    #[serde(other)]
    Other,
}

prints_as_in_json!(CauseKind);
