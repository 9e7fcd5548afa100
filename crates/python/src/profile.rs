//! `kernroof.analyze` of any callable.

use std::path::PathBuf;

use kernroof::{Declared, ProfileOptions};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::measure::{Callable, from_timing, other_profiler, parse_cache};
use crate::probe::read_machines;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    kernroof_explain::profile::set_string_finder(kernel_strings);
    module.add_function(wrap_pyfunction!(end_trace, module)?)?;
    module.add_function(wrap_pyfunction!(notice_frameworks, module)?)?;
    module.add_function(wrap_pyfunction!(profile, module)?)
}

fn kernel_strings(path: &str) -> Vec<String> {
    let find = |py: Python<'_>| -> PyResult<Vec<String>> {
        py.import("kernroof._profile")?
            .call_method1("kernel_strings", (path,))?
            .extract()
    };
    Python::try_attach(find)
        .and_then(Result::ok)
        .unwrap_or_default()
}

/// Lets a script's profile follow the operators of a framework that has just been loaded.
#[pyfunction]
fn notice_frameworks(py: Python<'_>) {
    py.detach(kernroof_explain::profile::notice_frameworks);
}

/// Saves the trace of this process, which is about to end without its exit handlers.
#[pyfunction]
fn end_trace(py: Python<'_>) {
    py.detach(kernroof_explain::profile::end_own_trace);
}

/// Profiles `fn()`, and returns the report and the JSON document.
#[pyfunction]
#[pyo3(signature = (r#fn, /, *, name, setup, cache, bytes, flops, dtype, kernel, counters, machine))]
#[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
fn profile<'py>(
    r#fn: &Bound<'py, PyAny>,
    name: String,
    setup: Option<&Bound<'py, PyAny>>,
    cache: Option<&Bound<'py, PyAny>>,
    bytes: Option<f64>,
    flops: Option<f64>,
    dtype: Option<&str>,
    kernel: Option<&str>,
    counters: bool,
    machine: Option<PathBuf>,
) -> PyResult<(String, String)> {
    let mut callable = Callable::new(r#fn, setup)?;
    let mut options = ProfileOptions::default();
    options.name = name;
    options.declared = Declared::new(bytes, flops, dtype)
        .map_err(|error| PyValueError::new_err(error.to_string()))?;
    options.cache = cache.map(parse_cache).transpose()?;
    options.kernels = (kernel.map(str::parse).transpose()).map_err(PyValueError::new_err)?;
    options.counters = counters;
    options.machines = machine.as_deref().map(read_machines).transpose()?;
    options.other_profiler = other_profiler(r#fn.py());
    let profile = kernroof::profile(&mut callable, &options).map_err(from_timing)?;
    Ok((profile.to_string(), profile.to_json()))
}
