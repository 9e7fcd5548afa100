//! The rules that `kernroof._checking` applies.

use std::path::PathBuf;

use kernroof::units::{Bytes, Seconds};
use kernroof_compare::check::{self, Errors, Memory};
use kernroof_cuda::Device;
use kernroof_results::Document;
use kernroof_results::check::{Checked, Fault, FaultKind};
use kernroof_results::comparison::Side;
use kernroof_results::finding::Warning;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::compare::Comparison;
use super::parse_cache;
use crate::errors::from_cuda;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Lingering>()?;
    module.add_class::<Progress>()?;
    module.add_class::<Tolerance>()?;
    module.add("JUMP", check::JUMP)?;
    module.add("PROBES", check::PROBES)?;
    module.add_function(wrap_pyfunction!(least_time, module)?)?;
    module.add_function(wrap_pyfunction!(needed_share, module)?)?;
    module.add_function(wrap_pyfunction!(verdict_of_fault, module)?)
}

/// The limits on the errors of one output, each a root mean square and a maximum.
#[pyclass(module = "kernroof._native")]
struct Tolerance(check::Tolerance);

#[pymethods]
impl Tolerance {
    #[new]
    #[pyo3(signature = (epsilon, /))]
    fn new(epsilon: f64) -> Self {
        Self(check::Tolerance::new(epsilon))
    }

    /// The reference's own errors, if they are known.
    #[getter]
    fn own(&self) -> Option<(f64, f64)> {
        self.0.own().map(|own| (own.typical, own.largest))
    }

    /// Takes in the reference's errors on one more draw.
    #[pyo3(signature = (own, /))]
    fn learn(&mut self, own: (f64, f64)) {
        self.0.learn(errors(own));
    }

    /// Whether learning them would widen the limits by much.
    #[pyo3(signature = (own, /))]
    fn is_loosened_by(&self, own: (f64, f64)) -> bool {
        self.0.is_loosened_by(errors(own))
    }

    /// Whether a reference that errs so much can set a tolerance.
    #[staticmethod]
    #[pyo3(signature = (own, /))]
    fn are_rounding(own: (f64, f64)) -> bool {
        errors(own).are_rounding()
    }

    /// From the errors of the mean of two wobbled results, and how far apart those lie.
    #[staticmethod]
    #[pyo3(signature = (middle, apart, /))]
    fn show_steps(middle: (f64, f64), apart: (f64, f64)) -> bool {
        errors(middle).show_steps(errors(apart))
    }

    /// Whether both could have the same cause, in an array of `count` values.
    #[staticmethod]
    #[pyo3(signature = (found, others, count, /))]
    fn are_like(found: (f64, f64), others: (f64, f64), count: u64) -> bool {
        errors(found).are_like(errors(others), count)
    }

    /// For an array of `count` values.
    #[pyo3(signature = (count, /))]
    fn limits(&self, count: u64) -> (f64, f64) {
        let limits = self.0.limits(count);
        (limits.typical, limits.largest)
    }

    /// Whether so many of `count` values can be near a threshold.
    #[staticmethod]
    #[pyo3(signature = (jumps, count, /))]
    fn are_rare(jumps: u64, count: u64) -> bool {
        check::Tolerance::are_rare(jumps, count)
    }

    /// The relative change of inputs that moves a result as far as rounding may.
    #[staticmethod]
    #[pyo3(signature = (epsilon, /))]
    fn nudge(epsilon: f64) -> f64 {
        check::Tolerance::nudge(epsilon)
    }

    /// The relative change of inputs in float64 that shows steps.
    #[staticmethod]
    #[pyo3(signature = (epsilon, /))]
    fn wobble(epsilon: f64) -> f64 {
        check::Tolerance::wobble(epsilon)
    }
}

fn errors((typical, largest): (f64, f64)) -> Errors {
    Errors { typical, largest }
}

/// How often other threads were at work after a call had returned.
#[pyclass(module = "kernroof._native")]
struct Lingering(check::Lingering);

#[pymethods]
impl Lingering {
    #[new]
    fn new() -> Self {
        Self(check::Lingering::default())
    }

    /// Notes for how long they ran after one call.
    #[pyo3(signature = (is_candidate, seconds, /))]
    fn add(&mut self, is_candidate: bool, seconds: f64) {
        let side = if is_candidate { Side::New } else { Side::Old };
        self.0.add(side, Seconds(seconds));
    }

    /// Whether the candidate leaves its work to them.
    fn is_suspect(&self) -> bool {
        self.0.is_suspect()
    }
}

/// The seconds that any call takes to move so many bytes of the memory of a `gpu`, or of the host.
#[pyfunction]
#[pyo3(signature = (read, written, gpu, cache, /))]
fn least_time(
    read: f64,
    written: f64,
    gpu: Option<u32>,
    cache: &Bound<'_, PyAny>,
) -> PyResult<f64> {
    let memory = gpu.map_or_else(|| Ok(Memory::of_host()), Memory::of_gpu);
    let (memory, cache) = (memory.map_err(from_cuda)?, parse_cache(cache)?);
    Ok(check::least_time(memory, cache, Bytes(read), Bytes(written)).0)
}

/// The share of an input that is surely needed, if `hits` of its `PROBES` changed the result.
#[pyfunction]
#[pyo3(signature = (hits, /))]
fn needed_share(hits: u32) -> f64 {
    check::needed_share(hits)
}

/// "wrong" or "invalid".
#[pyfunction]
#[pyo3(signature = (kind, /))]
fn verdict_of_fault(kind: &str) -> PyResult<String> {
    let kind: FaultKind = serde_json::from_value(kind.into()).map_err(invalid)?;
    Ok(kind.verdict().to_string())
}

fn invalid(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// What the process of one candidate leaves for `kernroof check`.
#[pyclass(module = "kernroof._native")]
struct Progress {
    path: PathBuf,
    turns: check::Turns,
    checked: Checked,
}

#[pymethods]
impl Progress {
    /// This process then ends with the command, and what it starts ends with it.
    #[new]
    #[pyo3(signature = (path, /))]
    fn new(path: PathBuf) -> PyResult<Self> {
        kernroof_host::lead_a_group();
        Ok(Self {
            turns: check::Turns::create(&path)?,
            path,
            checked: Checked::default(),
        })
    }

    /// Notes that the candidate's turn begins, or that it has ended.
    #[pyo3(signature = (is_candidates, /))]
    fn turn(&self, is_candidates: bool) -> PyResult<()> {
        Ok(self.turns.set(is_candidates)?)
    }

    /// Enters "loading", "compiling" or "running".
    #[pyo3(signature = (stage, /))]
    fn enter(&self, stage: &str) -> PyResult<()> {
        let stage: check::Progress = serde_json::from_value(stage.into()).map_err(invalid)?;
        Ok(stage.save(&self.path)?)
    }

    /// The reference cannot serve.
    #[pyo3(signature = (reason, /))]
    fn refuse(&self, reason: String) -> PyResult<()> {
        Ok(check::Progress::Refused(reason).save(&self.path)?)
    }

    /// Gives the verdict, from the times or else from a fault in JSON.
    #[pyo3(signature = (outcome, /, *, calls, seconds, gpu, warnings))]
    fn judge(
        &mut self,
        outcome: &Bound<'_, PyAny>,
        calls: u64,
        seconds: Option<f64>,
        gpu: Option<u32>,
        warnings: Vec<(String, String)>,
    ) -> PyResult<()> {
        let checked = match outcome.cast::<Comparison>() {
            Ok(timed) => check::of_times(&timed.get().0),
            Err(_) => {
                let fault = serde_json::from_str::<Fault>(&outcome.extract::<String>()?);
                let warnings = warnings.iter().map(|(kind, text)| Warning::new(kind, text));
                Checked {
                    warnings: warnings.collect(),
                    ..fault.map_err(invalid)?.into()
                }
            }
        };
        self.checked = Checked {
            checked_calls: calls,
            judging_s: seconds.map(Seconds),
            device: match gpu {
                Some(gpu) => Device::get(gpu).and_then(Device::name).ok(),
                None => Some("CPU".into()),
            },
            ..checked
        };
        Ok(check::Progress::Judged(self.checked.clone().into()).save(&self.path)?)
    }

    /// Ends with the JSON of the candidate's profile, if it has one.
    #[pyo3(signature = (profile, allowed_error, /))]
    fn finish(&mut self, profile: Option<&str>, allowed_error: f64) -> PyResult<()> {
        let document = profile.map(Document::parse).transpose().map_err(invalid)?;
        if let Some(profile) = document.as_ref().and_then(Document::to_profile) {
            check::add_profile(&mut self.checked, &profile, allowed_error);
        }
        Ok(check::Progress::Done(self.checked.clone().into()).save(&self.path)?)
    }
}
