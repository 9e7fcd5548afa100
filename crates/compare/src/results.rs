//! What a file of results says, whichever tool wrote it.

use std::fmt;

use kernroof_timing::{Provenance, Unsteadiness};
use serde::Serialize;

use crate::error::ReadError;
use crate::estimate::Estimate;

/// The cases of a file, or of a folder of files.
#[derive(Debug, Default)]
pub struct Results {
    pub(crate) cases: Vec<Case>,
    /// Tests that failed, by the names that their cases would have started with.
    pub(crate) failed_tests: Vec<Case>,
    /// Where they came from, without repetition.
    pub origins: Vec<Origin>,
    /// The JSON files of a folder that hold something else.
    pub ignored: Vec<ReadError>,
}

/// Who wrote results, and for which code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Origin {
    /// The tool.
    pub tool: &'static str,
    /// The GPU's driver.
    pub driver: Option<String>,
    /// The commit of the code that was timed.
    pub commit: Option<String>,
    /// Whether the code differed from that commit.
    pub dirty: Option<bool>,
}

impl Origin {
    pub(crate) fn of_tool(tool: &'static str) -> Self {
        Self {
            tool,
            ..Self::default()
        }
    }
}

impl From<&Provenance> for Origin {
    fn from(provenance: &Provenance) -> Self {
        Self {
            tool: "kernroof",
            driver: provenance.driver.clone(),
            commit: provenance.commit.clone(),
            dirty: provenance.dirty,
        }
    }
}

impl Results {
    pub(crate) fn add_origin(&mut self, origin: Origin) {
        if !self.origins.contains(&origin) {
            self.origins.push(origin);
        }
    }
}

/// Which time of a case is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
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

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cold => "cold",
            Self::Warm => "warm",
            Self::Batch => "batch",
            Self::Cpu => "cpu",
        })
    }
}

/// What makes a case the same case in another file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    /// The file's path within its folder, where files are paired by name.
    pub file: String,
    pub name: String,
    /// Sorted by name.
    pub parameters: Vec<(String, String)>,
    /// The GPU's number, in a suite that runs on each GPU.
    pub gpu: Option<u64>,
    /// How many earlier cases of the file have the same key otherwise.
    pub occurrence: usize,
}

impl Key {
    /// The case's `label`, with what else tells it from the others.
    pub fn name_with(&self, label: &str) -> String {
        let parts = [
            (!self.file.is_empty()).then(|| format!("{}:", self.file)),
            Some(label.into()),
            self.gpu.map(|number| format!("Device={number}")),
            (self.occurrence > 0).then(|| format!("#{}", self.occurrence + 1)),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(" ")
    }
}

/// One run of one benchmark with one set of parameters.
#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub key: Key,
    /// For people. It leaves out the file, the GPU's number and the occurrence.
    pub label: String,
    pub device: Option<String>,
    /// Empty if it was skipped, and mostly if it failed. At most one is a batch's, and at most one is not.
    pub timings: Vec<Timing>,
    /// Why there are no timings, if the file says.
    pub excuse: Option<String>,
    /// Whether that is an error, a crash or a wrong result.
    pub has_failed: bool,
    /// For drawing them, where another tool has kept them.
    pub samples: Vec<f64>,
}

impl Case {
    pub fn named(name: String, device: Option<String>) -> Self {
        Self {
            label: name.clone(),
            key: Key {
                name,
                ..Key::default()
            },
            device,
            timings: Vec::new(),
            excuse: None,
            has_failed: false,
            samples: Vec::new(),
        }
    }

    pub fn fail(&mut self, reason: &str) {
        self.excuse = Some(format!("failed: {reason}"));
        self.has_failed = true;
    }

    pub fn has_run(&self) -> bool {
        !self.timings.is_empty() && !self.has_failed
    }
}

/// One time of a case. It has a median, a mean or both.
#[derive(Clone, Debug)]
pub(crate) struct Timing {
    pub kind: Kind,
    /// Times are comparable only if this is equal.
    pub timer: String,
    /// Whether the host sets the pace, so that the time varies as CPU times do.
    pub on_host: bool,
    pub median: Option<Estimate>,
    pub mean: Option<Estimate>,
    pub unsteadiness: Option<Unsteadiness>,
}

impl Timing {
    pub fn new(
        kind: Kind,
        timer: &str,
        median: Option<Estimate>,
        mean: Option<Estimate>,
    ) -> Option<Self> {
        median.or(mean).map(|_| Self {
            kind,
            timer: timer.into(),
            on_host: kind == Kind::Cpu || timer.starts_with("synchronized"),
            median,
            mean,
            unsteadiness: None,
        })
    }
}
