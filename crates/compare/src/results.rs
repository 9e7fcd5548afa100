//! What a file of results says, whichever tool wrote it.

use kernroof_results::Document;
use kernroof_results::comparison::{Kind, Origin};
use kernroof_results::measured::{Failure, Measured, Measurements};
use kernroof_timing::Unsteadiness;
use kernroof_units::Seconds;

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

impl Results {
    pub(crate) fn add_origin(&mut self, origin: Origin) {
        if !self.origins.contains(&origin) {
            self.origins.push(origin);
        }
    }
}

/// The times as measurements, which can be drawn whichever tool took them.
impl From<Results> for Document {
    fn from(results: Results) -> Self {
        let mut all = Measurements::default();
        for case in results.cases.into_iter().chain(results.failed_tests) {
            let name = case.key.name_with(&case.label);
            for timing in case.timings {
                let batch = if timing.kind == Kind::Batch {
                    " (batch)"
                } else {
                    ""
                };
                let estimate = timing.median.or(timing.mean);
                let mut measured = Measured {
                    name: format!("{name}{batch}"),
                    time_s: estimate.map(|estimate| estimate.time).unwrap_or_default(),
                    is_mean: timing.median.is_none(),
                    timer: timing.timer,
                    samples_s: case.samples.iter().copied().map(Seconds).collect(),
                    ..Measured::default()
                };
                measured.provenance.device = case.device.clone();
                all.results.push(measured);
            }
            all.failed
                .extend(case.excuse.map(|reason| Failure { name, reason }));
        }
        Self::Measurements(all)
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
