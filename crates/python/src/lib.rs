//! `kernroof._native`: the bindings. They translate objects and errors, and decide nothing.

mod analyze;
mod arrays;
mod batch;
mod bench;
mod call;
mod command;
mod compiled;
mod domain;
mod errors;
mod function;
mod iterate;
mod kernel;
mod keywords;
mod linked;
mod measure;
mod model;
mod observer;
mod options;
mod outputs;
mod pictures;
mod probe;
mod profile;
mod recorder;
mod repeat;
mod scalars;
mod signals;
mod streams;
mod suite_file;
mod transfer;

use std::path::PathBuf;

use pyo3::prelude::*;

// Its caches and the arrays that it borrows are guarded by the interpreter's lock.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    find_cuda_wheels(module.py())?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(set_core_share, module)?)?;
    analyze::register(module)?;
    bench::register(module)?;
    command::register(module)?;
    domain::register(module)?;
    errors::register(module)?;
    kernel::register(module)?;
    linked::register(module)?;
    function::register(module)?;
    measure::register(module)?;
    suite_file::register(module)?;
    transfer::register(module)?;
    model::register(module)?;
    outputs::register(module)?;
    pictures::register(module)?;
    probe::register(module)?;
    profile::register(module)?;
    Ok(())
}

/// NVIDIA's wheels put their libraries under folders of the import path.
fn find_cuda_wheels(py: Python<'_>) -> PyResult<()> {
    let entries = py.import("sys")?.getattr("path")?.try_iter()?;
    let folders = entries.filter_map(|entry| entry.ok()?.extract::<PathBuf>().ok());
    kernroof_cuda::add_search_roots(folders.filter(|folder| folder.is_absolute()));
    Ok(())
}

/// Limits the threads of CPU kernels, unless `OMP_NUM_THREADS` does.
#[pyfunction]
#[pyo3(signature = (cores, /))]
fn set_core_share(cores: usize) {
    kernroof_runtime::threads::set_share(cores);
}
