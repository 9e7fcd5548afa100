//! Whether candidates compute what a reference does, how much faster, and what is left to gain.

use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

use crate::causes::Cause;
use crate::comparison::Basis;
use crate::finding::Warning;
use crate::roof::Limiter;

/// The document of `kernroof check`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checks {
    pub reference: String,
    /// In the order given.
    pub results: Vec<Checked>,
}

/// One candidate. It has times only if it has no fault.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checked {
    pub name: String,
    pub verdict: Verdict,
    pub fault: Option<Fault>,
    pub device: Option<String>,
    /// The calls whose outputs were right.
    pub checked_calls: u64,
    /// From the end of the candidate's first call, which compiles, to the verdict.
    pub judging_s: Option<Seconds>,
    pub reference_s: Option<Seconds>,
    pub time_s: Option<Seconds>,
    pub basis: Option<Basis>,
    /// The reference's time over the candidate's.
    pub gain: Option<f64>,
    pub interval: Option<(f64, f64)>,
    /// That of the needed work.
    pub roof_s: Option<Seconds>,
    pub fraction_of_roof: Option<f64>,
    pub limiter: Option<Limiter>,
    /// The one that promises most first.
    pub causes: Vec<KernelCause>,
    /// What else to try, such as fusing its kernels.
    pub advice: Vec<String>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It does not give what the reference gives.
    Wrong,
    /// It does not run, cannot be judged, or has no time that can be trusted.
    #[default]
    Invalid,
    Slower,
    /// No change beyond the threshold could be shown.
    Same,
    Faster,
}

/// Why a candidate is wrong or invalid.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fault {
    pub kind: FaultKind,
    pub text: String,
    /// That of the inputs on which it showed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u32>,
    #[serde(flatten)]
    pub mismatch: Option<Mismatch>,
}

/// Where values differ, and by how much.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mismatch {
    /// The array, such as `output[1]`.
    pub output: String,
    /// That of the worst value.
    pub index: Vec<u64>,
    /// As a fraction of the value's size. `None` if it is not finite.
    pub error: Option<f64>,
    pub limit: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    Values,
    /// No value is far off, but together they are less exact than the reference's.
    Precision,
    Shape,
    Dtype,
    Type,
    InputsChanged,
    /// It writes beyond the end of an array.
    OutOfBounds,
    /// Its work is not ordered with that of the caller's stream.
    Stream,
    /// Its work goes on in a thread after it has returned.
    Thread,
    /// It replaced a function that the reference or the check uses.
    Patch,
    BelowRoof,
    /// Its file raised, or lacks the function.
    Load,
    #[default]
    Exception,
    Crash,
    Timeout,
    /// The check cannot tell whether it is right.
    Undecided,
}

/// What slows one of the candidate's kernels. Its gain is that of the whole call.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct KernelCause {
    pub kernel: String,
    #[serde(flatten)]
    pub cause: Cause,
}

prints_as_in_json!(Verdict, FaultKind);

impl FaultKind {
    pub fn verdict(self) -> Verdict {
        use FaultKind::*;
        match self {
            Values | Precision | Shape | Dtype | Type | InputsChanged | OutOfBounds => {
                Verdict::Wrong
            }
            Stream | Thread | Patch | BelowRoof | Undecided => Verdict::Invalid,
            Load | Exception | Crash | Timeout => Verdict::Invalid,
        }
    }
}

impl Fault {
    pub fn new(kind: FaultKind, text: impl ToString) -> Self {
        Self {
            kind,
            text: text.to_string(),
            ..Self::default()
        }
    }
}

impl From<Fault> for Checked {
    fn from(fault: Fault) -> Self {
        Self {
            verdict: fault.kind.verdict(),
            fault: Some(fault),
            ..Self::default()
        }
    }
}

impl Checked {
    /// Whether it is right, and no slower.
    pub fn passes(&self) -> bool {
        matches!(self.verdict, Verdict::Same | Verdict::Faster)
    }
}
