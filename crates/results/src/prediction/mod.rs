//! What the models say about loops at one set of sizes.
//!
//! Cycles and lines are for a cache line of work. What no chosen model gives is `None` or empty.

mod names;

use std::collections::BTreeMap;
use std::fmt;

use kernroof_machine::Machine;
use kernroof_units::{Bytes, BytesPerSecond, Hertz, Seconds};
pub use names::{Model, Predictor, Unit};
use serde::{Deserialize, Serialize, Serializer};

use crate::partial;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Prediction {
    pub name: String,
    pub device: String,
    pub constants: BTreeMap<String, i64>,
    /// Those that were asked for. A GPU has one, without a name.
    pub models: Vec<Model>,
    pub cores: Option<usize>,
    pub clock_hz: Option<Hertz>,
    pub cold: bool,
    pub streaming_stores: bool,
    pub predictor: Option<Predictor>,
    /// Of one run, by ECM or else by Roofline.
    pub time_s: Option<Seconds>,
    /// With random index arrays, if there are any.
    pub worst_time_s: Option<Seconds>,
    pub limiter: Option<String>,
    pub advice: Vec<Advice>,
    pub warnings: Vec<String>,
    pub iterations: f64,
    pub iterations_per_line: f64,
    pub flops_per_iteration: f64,
    #[serde(flatten)]
    pub nests: Nests,
    /// From L1-L2 outward.
    pub links: Vec<Link>,
    pub worst_links: Option<Vec<Link>>,
    pub layer_conditions: Vec<Condition>,
    /// By innermost loop.
    pub in_core: Option<Vec<InCore>>,
    pub ecm: Option<Ecm>,
    pub rooflines: Vec<Roofline>,
    pub benchmark: Option<Benchmark>,
    /// The program that was built to time the loops, and its source.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub standalone: Option<[String; 2]>,
    /// On a GPU, by nest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launches: Vec<Launch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(deserialize_with = "partial::machine")]
    pub machine: Option<Machine>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Advice {
    pub kind: String,
    pub gain: f64,
    /// Of a block, or the cores.
    pub size: Option<u64>,
    /// Further lines are code.
    pub text: String,
    /// If the loops were run with it. `gain` is predicted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub measured_gain: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub edits: Vec<Edit>,
    /// The parameters that get it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restrict: Vec<String>,
    /// Those to add.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<String>,
}

/// What takes the place of a nest in the user's file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Edit {
    pub first_line: usize,
    pub last_line: usize,
    pub code: String,
}

/// The loops as they were read, in the order of the source.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Nests {
    pub arrays: Vec<Array>,
    pub loops: Vec<Loop>,
    /// By array, each access as its subscripts.
    pub reads: BTreeMap<String, Vec<Vec<String>>>,
    pub writes: BTreeMap<String, Vec<Vec<String>>>,
    /// For a mean pass of each innermost loop.
    pub operations: Vec<Operations>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Array {
    pub name: String,
    pub dtype: String,
    pub shape: Vec<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Loop {
    pub counter: String,
    pub depth: usize,
    pub line: Option<usize>,
    pub first: String,
    pub last: String,
    pub step: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Operations {
    pub loads: Count,
    pub stores: Count,
    pub additions: Count,
    pub multiplications: Count,
    pub multiply_adds: Count,
    pub divisions: Count,
    pub square_roots: Count,
    pub calls: Count,
    pub others: Count,
    pub float32_flops: Count,
    pub float64_flops: Count,
}

/// A mean, which is written as an integer if it is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub struct Count(pub f64);

impl Serialize for Count {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.fract() == 0.0 {
            serializer.serialize_u64(self.0 as u64)
        } else {
            serializer.serialize_f64(self.0)
        }
    }
}

/// The path between two levels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Link {
    pub name: String,
    /// Toward the core.
    pub loaded_lines: f64,
    pub stored_lines: f64,
    /// How long the link is busy, if the machine file gives its speed.
    pub cycles: Option<f64>,
    /// The benchmark that gave that speed, if one did.
    pub benchmark: Option<String>,
    pub bytes_per_s: Option<BytesPerSecond>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub kind: Reuse,
    pub counter: Option<String>,
    pub line: Option<usize>,
    pub needed_bytes: Bytes,
    pub caches: Vec<InCache>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reuse {
    AcrossLoop,
    BetweenLoops,
    #[default]
    AllData,
}

/// A layer condition in one cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InCache {
    pub name: String,
    pub capacity_bytes: Bytes,
    pub holds: bool,
    /// The largest value of each size at which it holds.
    pub largest_sizes: BTreeMap<String, i64>,
    /// The blocking that would make it hold.
    pub block: Option<Block>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Block {
    pub counter: String,
    pub size: u64,
}

/// Its cycles are for its own cache line of work, which may be longer than that of the whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct InCore {
    pub counter: String,
    pub line: Option<usize>,
    pub iterations: f64,
    pub iterations_per_line: f64,
    pub overlapping_cycles: f64,
    pub non_overlapping_cycles: f64,
    pub latency_cycles: f64,
    pub ports: BTreeMap<String, f64>,
    pub limit: String,
    pub method: String,
    pub compiler: Option<String>,
    pub assembly: Option<String>,
    pub llvm_mca: Option<Box<InCore>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ecm {
    pub cycles: f64,
    pub cycles_by_level: Vec<f64>,
    pub cycles_by_cores: Vec<f64>,
    pub saturating_cores: Option<usize>,
    pub cores_per_domain: usize,
    /// Each term's time in one run on one core.
    pub parts_s: BTreeMap<String, Seconds>,
    /// By innermost loop, on one core.
    pub loops: Vec<EcmTerms>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EcmTerms {
    pub overlapping_cycles: f64,
    pub non_overlapping_cycles: f64,
    pub link_cycles: Vec<f64>,
    /// What accesses add that leap through memory, if any do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leap_cycles: Option<f64>,
    pub cycles: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Roofline {
    pub model: String,
    pub bottleneck: String,
    pub time_s: Seconds,
    pub cycles: f64,
    pub flops_per_s: Option<f64>,
    pub levels: Vec<Level>,
}

/// The core, a cache or memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Level {
    pub name: String,
    pub bytes: Bytes,
    pub benchmark: Option<String>,
    pub bytes_per_s: Option<BytesPerSecond>,
    pub cycles: f64,
    pub flops_per_s: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Benchmark {
    /// Of the work of one run, on all the cores together.
    pub time_s: Option<Seconds>,
    pub cycles: f64,
    pub samples: usize,
    /// What the hardware counted in one run, or why it did not.
    pub counters: BTreeMap<String, f64>,
    pub no_counters: Option<String>,
    pub method: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub schedule: String,
    pub prediction: OnGpu,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OnGpu {
    pub time_s: Seconds,
    /// What each resource would take alone, the longest first.
    pub busy_s: Vec<(String, Seconds)>,
    pub memory: Traffic,
    pub l2: Traffic,
    pub l1_bytes: Bytes,
    pub instructions: f64,
    pub registers: u32,
    pub occupancy: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    pub loaded_bytes: Bytes,
    pub stored_bytes: Bytes,
}

impl Prediction {
    /// The time of one run, in cycles for a cache line of work.
    pub fn cycles_per_line(&self, run: Seconds) -> f64 {
        let clock = self.clock_hz.map_or(f64::NAN, |clock| clock.0);
        run.0 * clock / self.iterations * self.iterations_per_line
    }

    pub fn is_for_gpu(&self) -> bool {
        !self.launches.is_empty()
    }
}

impl InCore {
    /// The time of the loop with all its data in L1.
    pub fn cycles(&self) -> f64 {
        self.overlapping_cycles.max(self.non_overlapping_cycles)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counter = self.counter.as_deref().unwrap_or_default();
        match self.kind {
            Reuse::AcrossLoop => write!(f, "reuse across {counter}")?,
            Reuse::BetweenLoops => write!(f, "data left for {counter}")?,
            Reuse::AllData => write!(f, "all data")?,
        }
        (self.line.iter()).try_for_each(|line| write!(f, " (line {line})"))
    }
}
