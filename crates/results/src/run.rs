//! A run of time steps. Only that of a program has stages, passes and a floor.

use kernroof_units::{Bytes, Flops, Seconds};
use serde::{Deserialize, Serialize};

/// A run of steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Iterate {
    pub steps: u64,
    /// Of the pass that has most.
    pub steps_per_pass: u64,
    pub steps_per_sample: u64,
    /// The roof of a step in which each stage has a pass over memory to itself.
    pub sweep_roof_s: Seconds,
    pub speedup_over_sweep_roof: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<Floor>,
    /// The kernels of a step, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<Stage>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passes: Vec<Pass>,
    /// What the steps that are analysed, those in the middle of the run, leave out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub omissions: Vec<Omission>,
}

/// A step that reads each field once, and writes its state once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Floor {
    pub bytes: Bytes,
    pub roof_s: Seconds,
}

/// One kernel of a step. Its figures are those of a sweep of its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stage {
    pub name: String,
    /// The names of those arrays.
    pub writes: Vec<String>,
    pub cells: u64,
    pub bytes: Bytes,
    pub flops: Flops,
    pub time_s: Seconds,
    /// Of the time of all stages.
    pub share: f64,
}

/// Stages that go over memory together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pass {
    /// Their numbers, from 0.
    pub stages: Vec<usize>,
    pub steps: u64,
    /// Why it does not have the whole step, and what to change.
    pub reason: Option<String>,
}

/// Work of one kernel that only the steps at the ends of a run do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Omission {
    pub name: String,
    /// Its number, if the rest of it is a stage of the other steps.
    pub stage: Option<usize>,
    /// The names of those arrays.
    pub unwritten: Vec<String>,
    pub reason: String,
}
