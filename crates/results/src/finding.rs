//! How fast something is, how fast it could be, and what closes the gap.
//!
//! A stencil, C loops, a GPU kernel, a kind of copy and a whole program all give a [`Finding`]. The
//! keys that only one of them has are in its [`Subject`].

use std::collections::BTreeMap;

use kernroof_cuda::Counts;
use kernroof_machine::Machine;
use kernroof_timing::{Cache, Interval, Measurement, OperationKind, Timer, Unsteadiness};
use kernroof_units::order::ranked_samples;
use kernroof_units::text::joined;
use kernroof_units::{Bytes, Flops, Seconds};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::causes::Cause;
use crate::code::Code;
use crate::error::typed;
pub use crate::launches::Launches;
use crate::launches::{Process, SteadyStep};
pub use crate::nest::Nest;
use crate::partial;
use crate::prediction::Advice;
use crate::roof::{Bound, Limiter};
pub use crate::run::Iterate;

/// Its figures are for one call, one launch, or one step of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finding {
    pub name: String,
    pub device: String,
    pub time_s: Seconds,
    pub bytes: Option<Bytes>,
    pub flops: Option<Flops>,
    pub roof_s: Option<Seconds>,
    pub fraction_of_roof: Option<f64>,
    pub limiter: Option<Limiter>,
    #[serde(flatten)]
    pub subject: Subject,
    /// The roof first.
    #[serde(deserialize_with = "partial::complete_parts")]
    pub bounds: Vec<Bound>,
    pub prediction: Option<Predicted>,
    pub verdict: String,
    /// The most promising first.
    pub advice: Vec<String>,
    /// The gravest first.
    pub warnings: Vec<Warning>,
    pub method: String,
    pub cache: Option<Cache>,
    pub threads: Option<usize>,
    #[serde(deserialize_with = "partial::complete_parts")]
    pub interval: Option<Interval>,
    pub samples: Option<usize>,
    pub ranked_samples_s: Vec<Seconds>,
    #[serde(deserialize_with = "partial::complete_parts")]
    pub unsteadiness: Option<Unsteadiness>,
    #[serde(deserialize_with = "partial::machine")]
    pub machine: Option<Machine>,
    pub source: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Predicted {
    pub time_s: Seconds,
    /// What each resource would take alone, the longest first.
    pub parts: Vec<Part>,
    /// With random index arrays, if there are any.
    pub worst_time_s: Option<Seconds>,
    /// If the time is that of a fused step: the time of a plain one.
    pub plain_step_s: Option<Seconds>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    pub name: String,
    pub time_s: Seconds,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Warning {
    /// A fixed name for programs to match on.
    pub kind: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, try_from = "Map<String, Value>")]
#[allow(
    clippy::large_enum_variant,
    reason = "most findings of a profile are kernels"
)]
pub enum Subject {
    Stencil(Stencil),
    AsWritten(AsWritten),
    Kernel(Kernel),
    Transfer(Transfer),
    Whole(Whole),
}

/// A kernel that kernroof compiled.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stencil {
    pub check: Option<Check>,
    /// If the check is close.
    pub largest_error: Option<f64>,
    pub cells: u64,
    pub shape: Vec<i64>,
    pub dtypes: Vec<String>,
    pub calls: Option<u64>,
    pub borders: Vec<String>,
    pub iterate: Option<Iterate>,
    /// On a CPU: the time of a plain loop that moves as many bytes, timed in turns with the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_s: Option<Seconds>,
    pub timer: Option<Timer>,
    pub schedule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Version>,
    /// For C loops: the passes of their time loop, all of which the figures are for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_steps: Option<u64>,
    /// Over the loops as written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speedup: Option<f64>,
    /// For C loops: whether this is the C compiler's code, as kernroof has no faster kernel.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_kept: bool,
    /// If kernroof keeps the loops as written: the kernel that it has tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slower_kernel: Option<Box<Finding>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    Identical,
    Close,
    Different,
    Unchecked,
}

/// Who compiled C loops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Version {
    #[default]
    AsWritten,
    Kernroof,
}

/// Loops as the C compiler builds them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AsWritten {
    pub version: Version,
    pub bytes_are: BytesAre,
    /// The types, and the shape of the largest.
    pub arrays: String,
    /// If there are several.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nests: Vec<Nest>,
    /// The advice, for programs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Advice>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BytesAre {
    /// The least that any schedule moves.
    #[default]
    Counted,
    /// The traffic of the loops as they are.
    Modelled,
}

/// Any GPU kernel, in one launch shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Kernel {
    #[serde(flatten)]
    pub all: Launches,
    pub symbol: String,
    /// `None` for the shapes that were too many to tell apart.
    pub grid: Option<[u32; 3]>,
    pub block: Option<[u32; 3]>,
    pub registers: Option<u16>,
    /// Those of a block, declared and asked for.
    pub shared_bytes: Option<u32>,
    pub launches_like_counted: Option<f64>,
    pub timer: KernelTimer,
    pub l2_bytes: Option<Bytes>,
    pub tensor_flops: Option<Flops>,
    pub operations: Option<BTreeMap<String, Flops>>,
    pub occupancy: Option<f64>,
    /// Whether the roof is the tensor cores' busy time, for want of a measured rate.
    pub is_nominal: bool,
    /// Whether the bytes, the operations and the roof come from the estimates, for want of counts.
    pub is_estimated: bool,
    /// From the shapes and types of its operator, for one launch.
    pub estimated_bytes: Option<Bytes>,
    pub estimated_flops: Option<Flops>,
    /// The roof of the work that one launch needs, beside `roof_s` for the work that it does.
    pub needed_roof_s: Option<Seconds>,
    pub needed_limiter: Option<Limiter>,
    /// The largest gain first.
    pub causes: Vec<Cause>,
    /// Those of one launch, from which the roofs and the causes follow.
    pub counts: Option<Box<Counts>>,
    pub code: Option<Code>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KernelTimer {
    #[default]
    Cupti,
    /// The time is that of the counted launch, for want of another like it.
    Counters,
}

/// The copies or fills of one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transfer {
    #[serde(flatten)]
    pub all: Launches,
    pub kind: OperationKind,
    pub pageable: bool,
}

/// A call or a program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Whole {
    /// If not, the bytes and operations are the declared ones, or else estimated.
    pub is_counted: bool,
    /// Whether the bytes and operations rest on estimates from operators' shapes.
    pub is_estimated: bool,
    /// Whether only kernels of some names were looked at.
    pub is_filtered: bool,
    pub declared_bytes: Option<Bytes>,
    pub declared_flops: Option<Flops>,
    /// That of the declared operations.
    pub dtype: Option<String>,
    /// That of the declared work, or else with each kernel on the roof of the work that it needs.
    pub needed_roof_s: Option<Seconds>,
    pub bound_by: Option<BoundBy>,
    pub timer: Option<Timer>,
    pub host_s: Option<Seconds>,
    pub idle_s: Option<Seconds>,
    pub devices: usize,
    /// How often a call was run, for whatever purpose.
    pub calls: Option<u64>,
    pub step: Option<SteadyStep>,
    /// By rank. Empty for a call.
    pub processes: Vec<Process>,
    pub transfers: Vec<Finding>,
    /// The launches of the kernels that are results already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stencils: Option<Vec<Finding>>,
}

/// What takes most of the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BoundBy {
    Kernels,
    Transfers,
    Launches,
    Host,
}

prints_as_in_json!(Check, BoundBy, KernelTimer);

impl Default for Subject {
    fn default() -> Self {
        Self::Stencil(Stencil::default())
    }
}

impl TryFrom<Map<String, Value>> for Subject {
    type Error = String;

    fn try_from(keys: Map<String, Value>) -> Result<Self, String> {
        let json = Value::Object(keys);
        let has = |key| json.get(key).is_some();
        if has("transfers") {
            typed(json).map(Self::Whole)
        } else if has("pageable") {
            typed(json).map(Self::Transfer)
        } else if has("launches") || has("symbol") {
            typed(json).map(Self::Kernel)
        } else if json["version"] == "as_written" {
            typed(json).map(Self::AsWritten)
        } else {
            typed(json).map(Self::Stencil)
        }
    }
}

impl Finding {
    /// One that knows only the time of what was measured, over `divisor`.
    pub fn timed(measurement: &Measurement, divisor: f64) -> Self {
        let Interval { low, high } = measurement.interval;
        let (low, high) = (low / divisor, high / divisor);
        let samples = measurement.samples.iter().map(|&time| time / divisor);
        Self {
            time_s: measurement.median / divisor,
            interval: Some(Interval { low, high }),
            samples: Some(samples.len()),
            ranked_samples_s: ranked_samples(samples),
            cache: Some(measurement.cache),
            unsteadiness: measurement.unsteadiness.clone(),
            ..Self::default()
        }
    }

    /// With the roof that the first of `bounds` sets for its time.
    pub fn under(self, bounds: Vec<Bound>) -> Self {
        let roof = bounds.first();
        let fraction = roof.map(|roof| roof.time_s / self.time_s);
        Self {
            roof_s: roof.map(|roof| roof.time_s),
            limiter: roof.map(|roof| roof.limiter),
            fraction_of_roof: fraction.filter(|fraction| fraction.is_finite()),
            bounds,
            ..self
        }
    }

    pub fn stencil(&self) -> Option<&Stencil> {
        match &self.subject {
            Subject::Stencil(stencil) => Some(stencil),
            _ => None,
        }
    }

    pub fn kernel(&self) -> Option<&Kernel> {
        match &self.subject {
            Subject::Kernel(kernel) => Some(kernel),
            _ => None,
        }
    }

    pub fn whole(&self) -> Option<&Whole> {
        match &self.subject {
            Subject::Whole(whole) => Some(whole),
            _ => None,
        }
    }

    /// `None` unless it is part of a profile.
    pub fn launches(&self) -> Option<&Launches> {
        match &self.subject {
            Subject::Kernel(Kernel { all, .. }) | Subject::Transfer(Transfer { all, .. }) => {
                Some(all)
            }
            _ => None,
        }
    }

    pub fn iterate(&self) -> Option<&Iterate> {
        self.stencil()?.iterate.as_ref()
    }

    /// The time of the copy that was timed in turns with it, unless its roof alone takes longer for
    /// another reason than moving bytes.
    pub fn copy_time(&self) -> Option<Seconds> {
        let roof = self.bounds.first()?;
        (self.stencil()?.copy_s).filter(|&time| roof.bytes.is_some() || time >= roof.time_s)
    }

    /// Whether its figures are for one step of a run. Those of C loops are for all steps.
    pub fn is_for_a_step(&self) -> bool {
        (self.stencil())
            .is_some_and(|stencil| stencil.iterate.is_some() && stencil.version.is_none())
    }

    /// The steps in one pass over memory, if there are several.
    pub fn fused_steps(&self) -> Option<u64> {
        Some(self.iterate()?.steps_per_pass).filter(|&steps| steps > 1)
    }

    /// Whether a pass over memory has several steps, or several stages.
    pub fn is_fused(&self) -> bool {
        let mut passes = self.iterate().into_iter().flat_map(|run| &run.passes);
        self.fused_steps().is_some() || passes.any(|pass| pass.stages.len() > 1)
    }

    /// Whether its result differed from the reference.
    pub fn is_wrong(&self) -> bool {
        self.stencil().and_then(|stencil| stencil.check) == Some(Check::Different)
    }

    /// Such as `float32 512×512`, or `64×1×1 blocks` if only the launch is known.
    pub fn arrays(&self) -> String {
        match &self.subject {
            Subject::Stencil(Stencil { dtypes, shape, .. }) => {
                let text = format!("{} {}", dtypes.join("/"), joined(shape, "×"));
                text.trim().into()
            }
            Subject::AsWritten(loops) => loops.arrays.clone(),
            Subject::Kernel(Kernel {
                grid: Some(grid), ..
            }) => joined(grid, "×") + " blocks",
            _ => String::new(),
        }
    }
}

impl std::fmt::Display for Warning {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl Warning {
    /// The kind of one that only says what was chosen, left out or changed.
    pub const NOTE: &str = "note";

    pub fn new(kind: &str, message: impl ToString) -> Self {
        Self {
            kind: kind.into(),
            message: message.to_string(),
        }
    }
}
