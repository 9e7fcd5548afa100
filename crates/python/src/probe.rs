//! `kernroof.probe`.

use std::path::Path;

use kernroof::machine::{self, Error, Machine, Progress, ReadError};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::errors::from_cuda;
use crate::measure::other_profiler;
use crate::signals::interruptible;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(probe, module)?)
}

/// Probes one device, and returns the report, the warnings and the machine file.
#[pyfunction]
#[pyo3(signature = (device, cached, /))]
fn probe(py: Python<'_>, device: &str, cached: bool) -> PyResult<(String, Vec<String>, String)> {
    let device = device.parse().map_err(PyValueError::new_err)?;
    let other_profiler = other_profiler(py);
    let outcome = interruptible(py, |signals| {
        machine::probe(device, cached, other_profiler, &mut |_: Progress| {
            signals.flow()
        })
    })?;
    match outcome {
        Ok(found) => Ok((
            machine::report(&found),
            machine::warnings(&found),
            machine::to_json(&[found]),
        )),
        Err(Error::Cuda(error)) => Err(from_cuda(error)),
        Err(error) => Err(PyRuntimeError::new_err(error.to_string())),
    }
}

pub fn read_machines(path: &Path) -> PyResult<Vec<Machine>> {
    machine::read(path).map_err(|error| match &error {
        ReadError::Unreadable(_, reason) => {
            std::io::Error::new(reason.kind(), error.to_string()).into()
        }
        _ => PyValueError::new_err(error.to_string()),
    })
}
