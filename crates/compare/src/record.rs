//! Named measurements as a file that can be compared later. Keys may be added, but never changed.

use kernroof_timing::{Measurement, Provenance};
use kernroof_units::Seconds;
use serde::Serialize;

pub(crate) const FORMAT: u64 = 1;

/// A measurement, with what it is of and where it was made.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Record {
    name: String,
    /// The median, under the key that every one of kernroof's documents has for it.
    time_s: Seconds,
    #[serde(flatten)]
    provenance: Provenance,
    #[serde(flatten)]
    measurement: Measurement,
}

impl Record {
    /// Records of the same `name` in two files are compared with each other.
    pub fn new(name: String, measurement: Measurement, provenance: Provenance) -> Self {
        Self {
            name,
            time_s: measurement.median,
            provenance,
            measurement,
        }
    }
}

/// The JSON document that holds `records`, which are [`Record`]s or their JSON.
pub fn document<R: Serialize>(records: &[R]) -> String {
    #[derive(Serialize)]
    struct Document<'a, R> {
        format: u64,
        results: &'a [R],
    }
    let document = Document {
        format: FORMAT,
        results: records,
    };
    serde_json::to_string_pretty(&document).expect("every key is a string") + "\n"
}
