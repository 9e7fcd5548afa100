//! The rates that a device reaches.

use kernroof_units::{Bytes, BytesPerSecond, FlopsPerSecond};
use serde::{Deserialize, Serialize};

/// The rates of repeated sweeps over data of one size.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bandwidths {
    /// The size of the data. What the caches further in keep of it is part of the rates.
    #[serde(rename = "working_set_bytes")]
    pub working_set: Bytes,
    /// Reading alone.
    #[serde(rename = "read_bytes_per_s")]
    pub read: BytesPerSecond,
    /// Writing alone.
    #[serde(rename = "write_bytes_per_s")]
    pub write: BytesPerSecond,
    /// Reading one array and writing another.
    #[serde(rename = "copy_bytes_per_s")]
    pub copy: BytesPerSecond,
    /// Reading and writing the same array.
    #[serde(rename = "update_bytes_per_s")]
    pub update: BytesPerSecond,
}

/// The highest rate of arithmetic in each precision.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peaks {
    /// Single precision.
    pub float32: FlopsPerSecond,
    /// Double precision.
    pub float64: FlopsPerSecond,
}

impl Bandwidths {
    /// Each rate raised to that of `other`.
    #[must_use]
    pub fn at_least(self, other: &Self) -> Self {
        Self {
            read: self.read.max(other.read),
            write: self.write.max(other.write),
            copy: self.copy.max(other.copy),
            update: self.update.max(other.update),
            ..self
        }
    }
}
