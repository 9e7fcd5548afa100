//! The launches of a profile: where they came from, when they ran, and in which process.
//!
//! Counts and times are for one call, for one steady step if a program has one, or else for the whole
//! program. With several processes they are the sums over those.

use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

/// The most spans that the parts of one profile hold together.
pub const MOST_SPANS: usize = 10_000;

/// All launches of a kernel or a kind of copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launches {
    pub gpu: u32,
    pub launches: f64,
    pub total_s: Seconds,
    pub share: f64,
    /// What they would gain on their roof, or without their first cause if that is more.
    pub saving_s: Seconds,
    /// The longest first. They add up to `launches` and `total_s`, less what has no known origin.
    pub origins: Vec<Origin>,
    /// Those that ran in one stretch of time, which is the same for all parts of a profile.
    pub timeline: Vec<Span>,
}

/// What made some of the launches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// The framework's operator, such as `aten::mm`.
    pub op: Option<String>,
    /// Those of the operator's tensors.
    pub shapes: Vec<Vec<i64>>,
    /// One for each shape.
    pub dtypes: Vec<String>,
    /// The operators that a compiler fused into the kernel.
    pub fused: Vec<String>,
    /// The path from the outermost module, with dots, such as `Llama.layers.0.mlp`.
    pub module: Option<String>,
    /// The innermost line that is not a framework's own. For a backward kernel, its forward line.
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The function that holds that line.
    pub function: Option<String>,
    /// The text of that line, by which it is known again after it has moved.
    pub code: Option<String>,
    /// The open NVTX ranges, the outermost first, joined by `/`.
    pub range: Option<String>,
    pub is_backward: bool,
    pub launches: f64,
    /// The time of all of them.
    pub time_s: Seconds,
}

/// One launch, as it ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Span {
    /// From an instant that is the same for the whole profile.
    pub start_s: Seconds,
    pub time_s: Seconds,
    pub stream: u32,
    /// Its place in the whole's `processes`, or 0 without any.
    pub process: usize,
    /// Its place in the `origins` of its part.
    pub origin: Option<usize>,
}

/// A process that used a GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: u32,
    /// As its launcher numbered it.
    pub rank: Option<u32>,
    pub command: String,
    pub gpus: Vec<u32>,
    pub launches: f64,
    /// How long its work kept a GPU busy.
    pub time_s: Seconds,
    pub idle_s: Option<Seconds>,
    /// The time of its kernels that talk to other ranks.
    pub communication_s: Option<Seconds>,
    /// Whether it crashed or was killed, so that its last launches may be missing.
    pub is_cut_short: bool,
}

/// The step that a program repeats. The profile's figures are for one of them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SteadyStep {
    pub repeats: u64,
    /// From the start of one to the start of the next.
    pub period_s: Seconds,
    /// What came before the first.
    pub startup: Stretch,
    /// What came between them and after the last, and is no part of one.
    pub other: Stretch,
}

/// A part of a program that its profile leaves out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stretch {
    pub launches: u64,
    /// How long the GPU was busy.
    pub time_s: Seconds,
    /// By the clock on the wall.
    pub elapsed_s: Option<Seconds>,
}
