//! `kernroof.measure`.

mod callable;
mod check;
mod compare;
mod pending;
mod profiler;
mod repeat;
mod result;
mod turn;

use kernroof::timing::{self, Cache, Error, Options, Target};
use kernroof::units::{Bytes, Seconds};
use kernroof_cuda::{Context, Device, Stream};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyBool;

pub use self::callable::Callable;
pub use self::profiler::other_profiler;
use self::result::{KernelTime, Measurement, MeasurementWarning};
use crate::errors::from_cuda;
use crate::streams;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    check::register(module)?;
    compare::register(module)?;
    module.add_class::<KernelTime>()?;
    module.add_class::<Measurement>()?;
    module.add_class::<MeasurementWarning>()?;
    module.add_function(wrap_pyfunction!(repeat::repeat, module)?)?;
    module.add_function(wrap_pyfunction!(measure, module)?)
}

/// Calls `fn()` until its time is known, and returns a `Measurement`.
///
/// If the call gives a GPU work, the time is how long the GPU was busy with it, on every stream
/// and from every thread. Otherwise it is the time until the call returns. Warm-up never counts.
///
/// setup: called before every call, untimed.
/// cache: "cold" or "warm". The default is cold on a GPU and warm on the CPU.
/// device: "cpu", "gpu" or a GPU's number. The default follows the work.
/// stream: where the call queues its work. It matters only when CUPTI cannot be had.
/// budget: the seconds after which sampling stops; 1 by default.
/// precision: stop sooner once the median is known to this fraction; 0.005 by default.
/// samples: take exactly this many, whatever the budget and the precision.
/// warm_up: the seconds that warm-up lasts at least; 0 by default.
/// bytes: the memory traffic of one call. A rate that the GPU cannot reach gives a warning.
#[pyfunction]
#[pyo3(signature = (
    r#fn, /, *, setup=None, cache=None, device=None, stream=None, budget=None, precision=None,
    samples=None, warm_up=None, bytes=None
))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
fn measure<'py>(
    r#fn: &Bound<'py, PyAny>,
    setup: Option<&Bound<'py, PyAny>>,
    cache: Option<&Bound<'py, PyAny>>,
    device: Option<&Bound<'py, PyAny>>,
    stream: Option<&Bound<'py, PyAny>>,
    budget: Option<f64>,
    precision: Option<f64>,
    samples: Option<i64>,
    warm_up: Option<f64>,
    bytes: Option<f64>,
) -> PyResult<Measurement> {
    let (py, defaults) = (r#fn.py(), Options::default());
    let mut callable = Callable::new(r#fn, setup)?;
    let options = Options {
        cache: cache.map(parse_cache).transpose()?,
        samples: samples.map(parse_samples).transpose()?,
        budget: budget.map_or(defaults.budget, Seconds),
        precision: precision.unwrap_or(defaults.precision),
        warm_up: warm_up.map_or(defaults.warm_up, Seconds),
        bytes: bytes.map(Bytes),
        other_profiler: other_profiler(py),
        target: parse_target(device, stream.map(streams::read).transpose()?)?,
        ..defaults
    };
    let measurement = timing::measure(&mut callable, &options).map_err(from_timing)?;
    Measurement::new(py, measurement, options.target)
}

pub fn from_timing(error: Error<PyErr>) -> PyErr {
    match error {
        Error::Workload(raised) => raised,
        Error::Cuda(error) => from_cuda(error),
        Error::BadOption { .. } => PyValueError::new_err(error.to_string()),
    }
}

pub fn parse_cache(state: &Bound<'_, PyAny>) -> PyResult<Cache> {
    match state.extract::<String>().as_deref() {
        Ok("cold") => Ok(Cache::Cold),
        Ok("warm") => Ok(Cache::Warm),
        _ => Err(PyValueError::new_err(format!(
            "cache must be 'cold' or 'warm', but got {}",
            state.repr()?
        ))),
    }
}

fn parse_samples(count: i64) -> PyResult<usize> {
    usize::try_from(count)
        .map_err(|_| PyValueError::new_err(format!("samples must be 1 or more, not {count}")))
}

/// A stream implies the GPU.
fn parse_target(device: Option<&Bound<'_, PyAny>>, stream: Option<Stream>) -> PyResult<Target> {
    let on_gpu = |context: kernroof_cuda::Result<Context>| {
        Ok(Target::Gpu {
            context: context.map_err(from_cuda)?,
            stream: stream.unwrap_or(Stream::DEFAULT),
        })
    };
    let Some(device) = device else {
        return stream.map_or(Ok(Target::Automatic), |_| on_gpu(current_context()));
    };
    match (device.extract::<String>().as_deref(), device.extract()) {
        (Ok("cpu"), _) if stream.is_some() => Err(PyTypeError::new_err(
            "a stream belongs to a GPU: leave out either stream or device='cpu'",
        )),
        (Ok("cpu"), _) => Ok(Target::Cpu),
        (Ok("gpu"), _) => on_gpu(current_context()),
        (_, Ok(ordinal)) if !device.is_instance_of::<PyBool>() => {
            on_gpu(Device::get(ordinal).and_then(Device::primary_context))
        }
        _ => Err(PyValueError::new_err(format!(
            "device must be 'cpu', 'gpu' or the number of a GPU, but got {}",
            device.repr()?
        ))),
    }
}

/// JAX leaves no context current, so one that is merely in use comes before the first GPU's.
fn current_context() -> kernroof_cuda::Result<Context> {
    match Context::in_use()?.first() {
        Some(&context) => Ok(context),
        None => Device::get(0)?.primary_context(),
    }
}

/// A module that the program has imported itself. Importing PyTorch or JAX would take seconds.
fn imported<'py>(py: Python<'py>, name: &str) -> Option<Bound<'py, PyAny>> {
    let module = py
        .import("sys")
        .ok()?
        .getattr("modules")
        .ok()?
        .get_item(name);
    module.ok().filter(|module| !module.is_none())
}
