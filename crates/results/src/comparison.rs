//! What got faster or slower.

use std::fmt;

use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Comparison {
    /// The smallest slowdown that is a regression, as a fraction.
    pub threshold: Option<f64>,
    /// Whether the variation between runs was neither given nor learnt from repeats.
    pub assumes_noise: bool,
    pub old: Source,
    pub new: Source,
    /// In the order of the old results.
    pub results: Vec<Row>,
    pub unmatched: Vec<Unmatched>,
    /// What, besides the code, differs between the sides.
    pub warnings: Vec<String>,
}

/// Where one side came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    pub path: String,
    pub devices: Vec<String>,
    pub timers: Vec<String>,
    pub origins: Vec<Origin>,
}

/// Who wrote results, and for which code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    pub tool: String,
    pub driver: Option<String>,
    pub commit: Option<String>,
    pub dirty: Option<bool>,
}

/// One time of one case, on both sides.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    pub name: String,
    /// `None` for two calls that were timed in turns.
    pub kind: Option<Kind>,
    #[serde(flatten)]
    pub change: Change,
    /// Whether an unsteady machine widened the interval. `None` if a file does not say.
    pub unsteady: Option<bool>,
    /// Whether the times are those of the samples that the machine disturbed least.
    pub calmest: bool,
    #[serde(flatten)]
    pub in_turns: Option<InTurns>,
}

/// The two times of calls that were timed in turns.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct InTurns {
    pub basis: Basis,
    /// The change of the GPU's busy time, if both gave a GPU work.
    pub gpu: Option<Change>,
    /// The change of the time until a call has returned and its GPU work has ended.
    pub elapsed: Change,
}

/// The difference between an old and a new time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    #[serde(rename = "old_s")]
    pub old: Seconds,
    #[serde(rename = "new_s")]
    pub new: Seconds,
    /// Of the old time: 0.03 is 3% slower. `None` if a time is zero.
    #[serde(rename = "change")]
    pub fraction: Option<f64>,
    /// Where the true fraction lies. `None` if there were too few samples to tell.
    pub interval: Option<(f64, f64)>,
    pub verdict: Verdict,
    /// Whether it is slower, and by more than the threshold.
    pub regression: bool,
}

/// A case, or one of its times, that could not be compared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unmatched {
    pub name: String,
    /// The side that has a time for it, if either has.
    pub only_in: Option<Side>,
    /// What the other side says about it, such as `skipped: too large`.
    pub reason: Option<String>,
    /// Whether it ran before, and now fails.
    pub failed: bool,
}

/// What a change amounts to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// The whole interval is above zero.
    Slower,
    /// The whole interval is below zero.
    Faster,
    /// The interval holds zero, and no change beyond the threshold.
    Same,
    /// The interval holds both zero and a change beyond the threshold, or there is none.
    #[default]
    #[serde(rename = "cannot tell")]
    CannotTell,
}

/// Which time of a case is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The GPU's, for one call that finds the cache empty.
    Cold,
    /// The GPU's, for one call that finds the cache as the last one left it.
    Warm,
    /// The GPU's, per call, for calls that follow each other without a pause.
    Batch,
    /// The host's.
    Cpu,
}

/// Which of the times in [`InTurns`] decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    Gpu,
    Elapsed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    /// The reference.
    Old,
    /// What is judged against it.
    New,
}

prints_as_in_json!(Verdict, Kind, Basis, Side);

impl Comparison {
    /// How many rows are slower by more than the threshold.
    pub fn regressions(&self) -> usize {
        (self.results.iter().filter(|row| row.change.regression)).count()
    }

    /// How many cases ran before, and now fail.
    pub fn failures(&self) -> usize {
        self.unmatched.iter().filter(|case| case.failed).count()
    }

    /// How many rows have this verdict.
    pub fn count(&self, verdict: Verdict) -> usize {
        let rows = self.results.iter();
        rows.filter(|row| row.change.verdict == verdict).count()
    }
}

impl Source {
    /// One part of its origins, such as the driver: each value once, in rising order.
    pub fn each(&self, part: impl Fn(&Origin) -> Option<String>) -> Vec<String> {
        let distinct = std::collections::BTreeSet::from_iter(self.origins.iter().filter_map(part));
        distinct.into_iter().collect()
    }
}

impl Origin {
    pub fn of_tool(tool: &str) -> Self {
        Self {
            tool: tool.into(),
            ..Self::default()
        }
    }
}

impl From<&kernroof_timing::Provenance> for Origin {
    fn from(provenance: &kernroof_timing::Provenance) -> Self {
        Self {
            tool: "kernroof".into(),
            driver: provenance.driver.clone(),
            commit: provenance.commit.clone(),
            dirty: provenance.dirty,
        }
    }
}

impl Unmatched {
    /// The side that has it, in words.
    pub fn whereabouts(&self) -> String {
        match self.only_in {
            _ if self.failed => "NOW FAILS".into(),
            Some(side) => format!("only in {side}"),
            None => "in neither".into(),
        }
    }
}

/// The name, and why it has no time where a file says why.
impl fmt::Display for Unmatched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        (self.reason.iter()).try_for_each(|reason| write!(f, " ({reason})"))
    }
}

impl Change {
    /// Whether the interval leaves out zero.
    pub fn is_significant(&self) -> bool {
        matches!(self.verdict, Verdict::Slower | Verdict::Faster)
    }

    /// The fraction for people, such as `+3.1%`.
    pub fn fraction_text(&self) -> String {
        self.fraction.map_or_else(|| "?".into(), percent)
    }

    /// The interval for people, such as `+1.8% to +4.4%`.
    pub fn interval_text(&self) -> String {
        match (self.fraction, self.interval) {
            (_, Some((low, high))) => format!("{} to {}", percent(low), percent(high)),
            (Some(_), None) => "too few samples".into(),
            (None, None) => "a time is zero".into(),
        }
    }
}

fn percent(fraction: f64) -> String {
    match 100.0 * fraction {
        huge if huge >= 1e6 => format!("{huge:+.0e}%"),
        large if large >= 100.0 => format!("{large:+.0}%"),
        small => format!("{small:+.1}%"),
    }
}
