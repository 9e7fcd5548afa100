//! A measurement as Python sees it. Times are floats, in seconds.

use std::path::PathBuf;

use kernroof::timing::{self, Device, OperationKind, Provenance, Target, Timer};
use kernroof_results::Document;
use kernroof_results::measured::{Measured, Measurements};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::current_context;
use crate::errors::from_cuda;
use crate::pictures::Page;

/// The time of one call, in seconds, with how it was obtained.
#[pyclass(frozen, module = "kernroof._native")]
pub struct Measurement {
    pub(super) inner: timing::Measurement,
    /// `None` if it ran on the CPU.
    pub(super) gpu: Option<Device>,
    /// The time per call in each sample, in the order taken.
    #[pyo3(get)]
    samples: Py<PyTuple>,
}

impl Measurement {
    pub fn new(py: Python<'_>, inner: timing::Measurement, target: Target) -> PyResult<Self> {
        let context = match (inner.timer, target) {
            (Timer::Cpu, _) => None,
            (_, Target::Gpu { context, .. }) => Some(Ok(context)),
            _ => Some(current_context()),
        };
        let gpu = context.map(|context| context?.device()).transpose();
        let gpu = gpu.map_err(from_cuda)?;
        // Made once, or indexing it in a loop would take quadratic time.
        let samples = PyTuple::new(py, inner.samples.iter().map(|time| time.0))?.unbind();
        Ok(Self {
            inner,
            gpu,
            samples,
        })
    }

    fn document(&self) -> Document {
        let provenance = Provenance::of_device(self.gpu);
        let results = vec![Measured::new("call".into(), self.inner.clone(), provenance)];
        let failed = Vec::new();
        Document::Measurements(Measurements { results, failed })
    }

    fn page(&self) -> Page {
        Page::of(&self.document(), Some(self.__repr__()))
    }
}

#[pymethods]
impl Measurement {
    /// The median of the samples.
    #[getter]
    fn median(&self) -> f64 {
        self.inner.median.0
    }

    /// The ends of the median's 95% confidence interval. Below six samples, their range.
    #[getter]
    fn interval(&self) -> (f64, f64) {
        (self.inner.interval.low.0, self.inner.interval.high.0)
    }

    /// The mean of the samples.
    #[getter]
    fn mean(&self) -> f64 {
        self.inner.mean().0
    }

    /// The time below which this fraction of the samples lie, interpolated between two of them.
    #[pyo3(signature = (fraction, /))]
    fn quantile(&self, fraction: f64) -> PyResult<f64> {
        let time = self.inner.quantile(fraction).map(|time| time.0);
        time.ok_or_else(|| {
            PyValueError::new_err(format!("a quantile must be from 0 to 1, not {fraction}"))
        })
    }

    /// The calls that each sample is the mean of. Above 1 only on the CPU.
    #[getter]
    fn calls_per_sample(&self) -> u64 {
        self.inner.calls_per_sample
    }

    /// From the start of a call's first GPU work to the end of its last. None without CUPTI.
    #[getter]
    fn span(&self) -> Option<f64> {
        self.inner.span.map(|time| time.0)
    }

    /// How long a call that queues GPU work takes to return. None on the CPU.
    #[getter]
    fn host(&self) -> Option<f64> {
        self.inner.host.map(|time| time.0)
    }

    /// From the start of such a call until the GPU is idle. None on the CPU.
    #[getter]
    fn elapsed(&self) -> Option<f64> {
        self.inner.elapsed.map(|time| time.0)
    }

    /// The kernels, copies and fills of a call, the longest first. Empty without CUPTI.
    #[getter]
    fn kernels(&self) -> Vec<KernelTime> {
        self.inner.kernels.iter().cloned().map(KernelTime).collect()
    }

    /// What the samples were read from: "cupti", "events", "synchronized" or "cpu".
    #[getter]
    fn timer(&self) -> String {
        self.inner.timer.to_string()
    }

    /// What the caches held when a call started: "cold" or "warm".
    #[getter]
    fn cache(&self) -> String {
        self.inner.cache.to_string()
    }

    /// Why sampling ended: "steady", "budget" or "count".
    #[getter]
    fn stop(&self) -> String {
        self.inner.stop.to_string()
    }

    /// Reasons to doubt the result.
    #[getter]
    fn warnings(&self) -> Vec<MeasurementWarning> {
        let warnings = self.inner.warnings.iter();
        warnings
            .map(|warning| MeasurementWarning::new(warning.kind(), warning))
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
        self.inner.to_string()
    }
}

/// The share of one kernel, or of one kind of copy, in a call.
#[pyclass(frozen, eq, module = "kernroof._native")]
#[derive(PartialEq)]
pub struct KernelTime(timing::KernelTime);

#[pymethods]
impl KernelTime {
    /// The demangled name, or a description such as "copy host to device".
    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    /// "kernel", "copy" or "fill".
    #[getter]
    fn kind(&self) -> &'static str {
        match self.0.kind {
            OperationKind::Kernel => "kernel",
            OperationKind::Copy => "copy",
            OperationKind::Fill => "fill",
        }
    }

    /// How often a call starts it, on average.
    #[getter]
    fn launches(&self) -> f64 {
        self.0.launches
    }

    /// The seconds that all its launches in one call take together.
    #[getter]
    fn time(&self) -> f64 {
        self.0.time.0
    }

    /// What a copy or fill moves in one call. None for a kernel.
    #[getter]
    fn bytes(&self) -> Option<f64> {
        self.0.bytes.map(|bytes| bytes.0)
    }

    fn __repr__(&self) -> String {
        format!("<{}>", self.0.to_string().trim_start())
    }
}

/// A reason to doubt a measurement. `str` gives what was found and what to do about it.
#[pyclass(frozen, eq, module = "kernroof._native")]
#[derive(PartialEq)]
pub struct MeasurementWarning {
    /// A fixed name for programs to match on, such as "host_bound".
    #[pyo3(get)]
    kind: String,
    text: String,
}

impl MeasurementWarning {
    pub fn new(kind: &str, text: impl ToString) -> Self {
        let (kind, text) = (kind.into(), text.to_string());
        Self { kind, text }
    }
}

#[pymethods]
impl MeasurementWarning {
    fn __str__(&self) -> &str {
        &self.text
    }

    fn __repr__(&self) -> String {
        format!("<{}: {}>", self.kind, self.text)
    }
}
