//! One nest of C loops.

use kernroof_units::{Bytes, Flops, Seconds};
use serde::{Deserialize, Serialize};

/// Its figures are for all its runs, and add up to those of the loops.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Nest {
    pub line: usize,
    pub writes: Vec<String>,
    pub runs: u64,
    pub time_s: Seconds,
    pub share: f64,
    pub predicted_s: Seconds,
    pub bytes: Bytes,
    pub flops: Flops,
    pub roof_s: Seconds,
}
