//! `kernroof.compare`, and the records that the pytest fixture saves.

use std::collections::HashMap;
use std::path::PathBuf;

use kernroof::timing::{Options, Provenance};
use kernroof::units::Seconds;
use kernroof_compare::{Doubt, Interleaved};
use kernroof_cuda::Device;
use kernroof_results::Document;
use kernroof_results::finding::Warning;
use kernroof_results::measured::Measured;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::result::MeasurementWarning;
use super::turn::Turn;
use super::{Callable, Measurement, from_timing};
use super::{other_profiler, parse_cache, parse_target};
use crate::pictures::Page;
use crate::streams;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Comparison>()?;
    module.add_class::<Recorder>()?;
    module.add_function(wrap_pyfunction!(interleave, module)?)
}

/// Times two callables in turns, or the two sides of a trial. `kernroof.compare` documents the arguments.
#[pyfunction]
#[pyo3(signature = (old, new, /, *, setup, cache, device, stream, budget, precision, threshold))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
fn interleave<'py>(
    old: &Bound<'py, PyAny>,
    new: &Bound<'py, PyAny>,
    setup: Option<&Bound<'py, PyAny>>,
    cache: Option<&Bound<'py, PyAny>>,
    device: Option<&Bound<'py, PyAny>>,
    stream: Option<&Bound<'py, PyAny>>,
    budget: f64,
    precision: f64,
    threshold: f64,
) -> PyResult<Comparison> {
    let options = Options {
        cache: cache.map(parse_cache).transpose()?,
        budget: Seconds(budget),
        precision,
        other_profiler: other_profiler(old.py()),
        target: parse_target(device, stream.map(streams::read).transpose()?)?,
        ..Options::default()
    };
    let outcome = if old.is_callable() {
        let (mut old, mut new) = (Callable::new(old, setup)?, Callable::new(new, setup)?);
        kernroof_compare::interleave(&mut old, &mut new, &options, threshold)
    } else {
        let (mut old, mut new) = (Turn::new(old)?, Turn::new(new)?);
        kernroof_compare::check::time(&mut old, &mut new, &options, threshold)
    };
    outcome.map(Comparison).map_err(from_timing)
}

/// How the time of a second callable differs from that of a first.
#[pyclass(frozen, module = "kernroof._native")]
pub struct Comparison(pub(super) Interleaved);

impl Comparison {
    fn document(&self) -> Document {
        Document::Comparison(self.0.comparison().into())
    }

    fn page(&self) -> Page {
        Page::of(&self.document(), Some(self.__repr__()))
    }
}

#[pymethods]
impl Comparison {
    /// The first callable's time, in seconds.
    #[getter]
    fn old(&self) -> f64 {
        self.0.change.old.0
    }

    /// The second callable's time, in seconds.
    #[getter(new)]
    fn second(&self) -> f64 {
        self.0.change.new.0
    }

    /// As a fraction of the first time: 0.03 is 3% slower. NaN if a time is zero.
    #[getter]
    fn change(&self) -> f64 {
        self.0.change.fraction.unwrap_or(f64::NAN)
    }

    /// The ends of the change's 95% confidence interval.
    #[getter]
    fn interval(&self) -> (f64, f64) {
        self.0.change.interval.unwrap_or((-1.0, f64::INFINITY))
    }

    /// What the second is: "slower", "faster", "same" or "cannot tell".
    #[getter]
    fn verdict(&self) -> String {
        self.0.change.verdict.to_string()
    }

    /// Whether it is slower, and by more than the threshold.
    #[getter]
    fn regression(&self) -> bool {
        self.0.change.regression
    }

    /// The time that `old`, `new`, `change` and the verdict are about: "gpu" or "elapsed".
    #[getter]
    fn basis(&self) -> String {
        self.0.times.basis.to_string()
    }

    /// The change of the GPU's busy time. None unless both gave a GPU work.
    #[getter]
    fn gpu_change(&self) -> Option<f64> {
        self.0.times.gpu.map(|gpu| gpu.fraction.unwrap_or(f64::NAN))
    }

    /// The change of the time until a call has returned and its GPU work has ended.
    #[getter]
    fn elapsed_change(&self) -> f64 {
        self.0.times.elapsed.fraction.unwrap_or(f64::NAN)
    }

    /// The first callable's time over the second's.
    #[getter]
    fn gain(&self) -> f64 {
        1.0 / (1.0 + self.change())
    }

    /// The times of both: the GPU's busy ones if both have such, and else the elapsed ones.
    #[getter]
    fn _shortest(&self) -> (f64, f64) {
        let change = self.0.times.gpu.unwrap_or(self.0.times.elapsed);
        (change.old.0, change.new.0)
    }

    /// A copy with the warnings of a check, each a kind and a text.
    #[pyo3(signature = (warnings, /))]
    fn _warning_of(&self, warnings: Vec<(String, String)>) -> Self {
        let mut timed = self.0.clone();
        let warnings = warnings.iter().map(|(kind, text)| Warning::new(kind, text));
        timed.doubts.splice(..0, warnings.map(Doubt::Check));
        Self(timed)
    }

    /// How often each was measured.
    #[getter]
    fn rounds(&self) -> usize {
        self.0.rounds
    }

    /// Reasons to doubt the result.
    #[getter]
    fn warnings(&self) -> Vec<MeasurementWarning> {
        let doubts = self.0.doubts.iter();
        doubts
            .map(|doubt| MeasurementWarning::new(doubt.kind(), doubt))
            .collect()
    }

    /// A document that `kernroof draw` reads, with this as its one result.
    fn to_json(&self) -> String {
        self.document().to_json()
    }

    /// Writes its page, which needs no network. Without a path, returns it.
    #[pyo3(signature = (path=None))]
    fn to_html(&self, path: Option<PathBuf>) -> PyResult<Option<String>> {
        self.page().to_html(path)
    }

    /// Writes the chart of this name, or else the first. Without a path, returns it.
    #[pyo3(signature = (path=None, *, chart=None))]
    fn to_svg(&self, path: Option<PathBuf>, chart: Option<&str>) -> PyResult<Option<String>> {
        self.page().to_svg(path, chart)
    }

    fn _repr_html_(&self) -> String {
        self.page()._repr_html_()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

/// Turns measurements of the code in a folder into records, which can travel between processes.
#[pyclass(module = "kernroof._native")]
pub struct Recorder {
    folder: PathBuf,
    /// By GPU.
    provenances: HashMap<Option<Device>, Provenance>,
}

#[pymethods]
impl Recorder {
    #[new]
    #[pyo3(signature = (folder, /))]
    fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            provenances: HashMap::new(),
        }
    }

    /// The record as JSON.
    #[pyo3(signature = (name, measurement, /))]
    fn record(&mut self, name: String, measurement: &Measurement) -> PyResult<String> {
        let collect = || Provenance::collect(measurement.gpu, &self.folder);
        let provenance = self
            .provenances
            .entry(measurement.gpu)
            .or_insert_with(collect);
        let record = Measured::new(name, measurement.inner.clone(), provenance.clone());
        serde_json::to_string(&record).map_err(|error| {
            PyValueError::new_err(format!("a measurement cannot be recorded: {error}"))
        })
    }
}
