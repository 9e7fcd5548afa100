//! Named measurements as a file that can be compared later. Keys may be added, but never changed.

use kernroof_timing::{Measurement, Provenance};
use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Kind, Results};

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

/// A test, or a file of tests, that failed and so has no records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    /// How the names of its records would have started.
    pub name: String,
    /// One line.
    pub reason: String,
}

/// The JSON document that holds `records`, which are [`Record`]s or their JSON.
pub fn document<R: Serialize>(records: &[R]) -> String {
    document_with_failures(records, &[])
}

/// As [`document`], with the tests that `failed`.
pub fn document_with_failures<R: Serialize>(records: &[R], failed: &[Failure]) -> String {
    #[derive(Serialize)]
    struct Document<'a, R> {
        format: u64,
        results: &'a [R],
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        failed: &'a [Failure],
    }
    let document = Document {
        format: FORMAT,
        results: records,
        failed,
    };
    serde_json::to_string_pretty(&document).expect("every key is a string") + "\n"
}

impl Results {
    /// The times as a document of measurements, which can be drawn whichever tool took them.
    pub fn to_document(&self) -> String {
        let (mut records, mut failed) = (Vec::new(), Vec::new());
        for case in self.cases.iter().chain(&self.failed_tests) {
            let name = case.key.name_with(&case.label);
            for timing in &case.timings {
                let batch = if timing.kind == Kind::Batch {
                    " (batch)"
                } else {
                    ""
                };
                records.push(json!({
                    "name": format!("{name}{batch}"),
                    "time_s": timing.median.or(timing.mean).map(|estimate| estimate.time),
                    "statistic": timing.median.map_or("mean", |_| "median"),
                    "device": case.device,
                    "timer": timing.timer,
                    "samples_s": case.samples,
                }));
            }
            failed.extend(case.excuse.clone().map(|reason| Failure { name, reason }));
        }
        document_with_failures(&records, &failed)
    }
}
