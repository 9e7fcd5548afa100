//! `kernroof.model`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use kernroof::machine::{Device, Progress, ReadError};
use kernroof::model::{self, CSource, Error, Machine, Options, Report, SourceOptions};
use kernroof::{Place, Target};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::kernel::{call_of, parse_target, unbind};
use crate::scalars;
use crate::signals::{Signals, interruptible};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(model_source, module)?)?;
    module.add_function(wrap_pyfunction!(model_kernel, module)?)
}

/// The options of `kernroof.model`.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Request {
    machine: Option<PathBuf>,
    models: Vec<String>,
    predictor: Option<String>,
    cores: Option<usize>,
    unit: String,
    verbose: u8,
    streaming_stores: bool,
    cold: bool,
    function: Option<String>,
    line: Option<usize>,
    include: Vec<PathBuf>,
    macros: Vec<(String, String)>,
    compiler: Option<String>,
    compiler_flags: Option<String>,
    incore_model: Option<String>,
    shape: Option<Vec<i64>>,
    target: Option<String>,
}

fn parse<T: FromStr<Err = String>>(text: &str) -> PyResult<T> {
    text.parse().map_err(PyValueError::new_err)
}

impl Request {
    fn options(&self) -> PyResult<Options> {
        let mut options = Options::default();
        options.models = self
            .models
            .iter()
            .map(|name| parse(name))
            .collect::<PyResult<_>>()?;
        options.predictor = self.predictor.as_deref().map(parse).transpose()?;
        options.cores = self.cores;
        options.unit = parse(&self.unit)?;
        options.verbosity = self.verbose;
        options.streaming_stores = self.streaming_stores;
        options.cold = self.cold;
        options.compiler = self.compiler.clone();
        options.compiler_flags = self.compiler_flags.clone();
        (options.set_in_core(self.incore_model.as_deref(), None, None))
            .map_err(PyValueError::new_err)?;
        Ok(options)
    }

    fn source_options(&self) -> SourceOptions {
        let mut options = SourceOptions::default();
        options.function = self.function.clone();
        options.line = self.line;
        options.include = self.include.clone();
        options.macros = self.macros.clone();
        options.compiler = self.compiler.clone();
        options.compiler_flags = self.compiler_flags.clone();
        options
    }

    fn machine(&self, device: Device, signals: &Signals) -> Result<Machine, Error> {
        match &self.machine {
            Some(path) => Machine::read(path),
            None => Machine::probed(device, &mut |_: Progress| signals.flow()),
        }
    }
}

/// Predicts the C in `text`, or else in the file `name`. Returns the report and the JSON document.
#[pyfunction]
#[pyo3(signature = (name, text, sizes, request, /))]
fn model_source(
    py: Python<'_>,
    name: PathBuf,
    text: Option<String>,
    sizes: BTreeMap<String, i64>,
    request: Request,
) -> PyResult<(String, String)> {
    let (options, reading) = (request.options()?, request.source_options());
    detached(py, |signals| {
        let source = match text {
            Some(text) => CSource::parse_with(&name.to_string_lossy(), text.as_bytes(), &reading)?,
            None => CSource::read_with(&name, &reading)?,
        };
        let machine = request.machine(Device::Cpu, signals)?;
        source.model(&sizes, &machine, &options, &mut || signals.interrupted())
    })
}

/// Predicts a call, or one on arrays of the request's shape whose axes are in `orders`.
#[pyfunction]
#[pyo3(signature = (kernel, given, orders, request, /))]
fn model_kernel<'py>(
    kernel: &Bound<'py, PyAny>,
    given: &Bound<'py, PyDict>,
    orders: BTreeMap<String, Vec<usize>>,
    request: Request,
) -> PyResult<(String, String)> {
    let (py, options) = (kernel.py(), request.options()?);
    let target = request.target.as_deref().map(parse_target).transpose()?;
    let (executable, arguments) = match &request.shape {
        None => {
            let call = call_of(kernel, given)?;
            (call.executable().clone(), call.arguments().clone())
        }
        Some(shape) => {
            let (own, keywords) = unbind(kernel, Some(given))?;
            let declared = own.executable.kernel();
            let scalars =
                scalars::read_all(declared, |at, _| keywords.require(at, &own.parameters))?;
            let orders = declared
                .arrays
                .iter()
                .map(|array| orders.get(&array.name).cloned().unwrap_or_default());
            let arguments =
                model::arguments_of_shape(declared, shape, &Vec::from_iter(orders), scalars);
            (own.executable.clone(), arguments.map_err(raise)?)
        }
    };
    let device = match (target, arguments.place) {
        (Some(Target::Cpu), _) | (None, Place::Host) => Device::Cpu,
        (_, place) => Device::Gpu(place.device().map_or(0, |gpu| gpu.ordinal())),
    };
    detached(py, |signals| {
        let (machine, stop) = (request.machine(device, signals)?, &mut || {
            signals.interrupted()
        });
        model::of_kernel(&executable, &arguments, target, &machine, &options, stop)
    })
}

/// The report and the JSON document.
fn detached(
    py: Python<'_>,
    work: impl Send + FnOnce(&Signals) -> Result<Report, Error>,
) -> PyResult<(String, String)> {
    let report = interruptible(py, work)?.map_err(raise)?;
    Ok((report.to_string(), report.to_json()))
}

fn raise(error: Error) -> PyErr {
    match &error {
        Error::Unreadable(_, reason) | Error::Read(ReadError::Unreadable(_, reason)) => {
            std::io::Error::new(reason.kind(), error.to_string()).into()
        }
        Error::Probe(_) | Error::AsWritten(_) => PyRuntimeError::new_err(error.to_string()),
        _ => PyValueError::new_err(error.to_string()),
    }
}
