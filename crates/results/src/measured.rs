//! Plain measurements: those of `kernroof.measure`, of the pytest fixture and of other tools.

use kernroof_timing::{
    Cache, Interval, KernelTime, Measurement, Provenance, Stop, Unsteadiness, Warning,
};
use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

use crate::partial;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurements {
    pub results: Vec<Measured>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<Failure>,
}

/// A time, with what it is of and where it was taken. Those of one name in two files are compared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Measured {
    pub name: String,
    pub time_s: Seconds,
    /// Another tool may have kept no median.
    #[serde(skip)]
    pub is_mean: bool,
    #[serde(flatten)]
    pub provenance: Provenance,
    pub median_s: Option<Seconds>,
    #[serde(deserialize_with = "partial::complete_parts")]
    pub interval: Option<Interval>,
    pub samples_s: Vec<Seconds>,
    pub calls_per_sample: Option<u64>,
    pub span_s: Option<Seconds>,
    pub host_s: Option<Seconds>,
    pub elapsed_s: Option<Seconds>,
    #[serde(deserialize_with = "partial::complete_parts")]
    pub kernels: Vec<KernelTime>,
    pub timer: String,
    pub cache: Option<Cache>,
    pub stop: Option<Stop>,
    #[serde(deserialize_with = "partial::complete_parts")]
    pub unsteadiness: Option<Unsteadiness>,
    #[serde(deserialize_with = "partial::complete_parts")]
    pub warnings: Vec<Warning>,
}

/// A test, or a file of tests, that failed and so has no time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    /// How the names of its measurements would have started.
    pub name: String,
    /// One line.
    pub reason: String,
}

impl Measured {
    pub fn new(name: String, measurement: Measurement, provenance: Provenance) -> Self {
        Self {
            name,
            time_s: measurement.median,
            is_mean: false,
            provenance,
            median_s: Some(measurement.median),
            interval: Some(measurement.interval),
            samples_s: measurement.samples,
            calls_per_sample: Some(measurement.calls_per_sample),
            span_s: measurement.span,
            host_s: measurement.host,
            elapsed_s: measurement.elapsed,
            kernels: measurement.kernels,
            timer: measurement.timer.to_string(),
            cache: Some(measurement.cache),
            stop: Some(measurement.stop),
            unsteadiness: measurement.unsteadiness,
            warnings: measurement.warnings,
        }
    }
}
