//! What `kernroof.bench` is built on. Its Python classes give these NVBench's names.

mod launcher;
mod state;

use kernroof_bench::{self as bench, Axis, Ending, Error, Failure, Value};
use pyo3::exceptions::{
    PyException, PyKeyboardInterrupt, PyRuntimeError, PySystemExit, PyTypeError, PyValueError,
};
use pyo3::prelude::*;
use pyo3::types::PyString;

use self::launcher::Timer;
use self::state::BenchState;
use crate::errors::class_of;

pyo3::create_exception!(
    kernroof.bench,
    NVBenchRuntimeError,
    PyRuntimeError,
    "A suite cannot run as it was asked to, as when its flags are wrong."
);

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let error = module.py().get_type::<NVBenchRuntimeError>();
    module.add("NVBenchRuntimeError", error)?;
    module.add_class::<BenchDefinition>()?;
    module.add_class::<BenchState>()?;
    module.add_class::<Timer>()?;
    module.add_function(wrap_pyfunction!(run_benchmarks, module)?)
}

fn from_bench(error: Error) -> PyErr {
    match error {
        Error::BadSetting { .. }
        | Error::Exponent(_)
        | Error::RepeatedAxis(_)
        | Error::UnknownName { .. }
        | Error::ForeignParameter { .. } => PyValueError::new_err(error.to_string()),
        _ => NVBenchRuntimeError::new_err(error.to_string()),
    }
}

/// NumPy's scalars count as the numbers that they hold.
fn to_value(object: &Bound<'_, PyAny>) -> PyResult<Value> {
    if object.is_instance_of::<PyString>() {
        return object.extract().map(Value::Text);
    }
    let number = object.extract().map(Value::Integer);
    (number.or_else(|_| object.extract().map(Value::Float))).map_err(|_| {
        let found = class_of(object);
        PyTypeError::new_err(format!(
            "expected a str, an int or a float, but got {found}"
        ))
    })
}

fn from_value<'py>(py: Python<'py>, value: &Value) -> PyResult<Bound<'py, PyAny>> {
    use pyo3::IntoPyObjectExt;
    match value {
        Value::Integer(number) => number.into_bound_py_any(py),
        Value::Float(number) => number.into_bound_py_any(py),
        Value::Text(text) => text.into_bound_py_any(py),
    }
}

/// A benchmark without its function.
#[pyclass(module = "kernroof._native")]
struct BenchDefinition(bench::Benchmark);

#[pymethods]
impl BenchDefinition {
    #[new]
    #[pyo3(signature = (name, /))]
    fn new(name: &str) -> Self {
        Self(bench::Benchmark::new(name))
    }

    #[getter]
    fn name(&self) -> &str {
        &self.0.name
    }

    #[setter]
    fn set_name(&mut self, name: String) {
        self.0.name = name;
    }

    #[pyo3(signature = (is_cpu_only, /))]
    fn set_cpu_only(&mut self, is_cpu_only: bool) {
        self.0.is_cpu_only = is_cpu_only;
    }

    #[pyo3(signature = (kind, name, values, /))]
    fn add_axis(&mut self, kind: &str, name: &str, values: &Bound<'_, PyAny>) -> PyResult<()> {
        let axis = match kind {
            "int64" => Ok(Axis::integers(name, &values.extract::<Vec<_>>()?)),
            "pow2" => Axis::powers_of_two(name, &values.extract::<Vec<_>>()?),
            "float64" => Ok(Axis::floats(name, &values.extract::<Vec<_>>()?)),
            _ => Ok(Axis::texts(name, &values.extract::<Vec<String>>()?)),
        };
        (axis.and_then(|axis| self.0.add_axis(axis))).map_err(from_bench)
    }

    #[pyo3(signature = (name, value, /))]
    fn set(&mut self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        (self.0.settings.set(name, &to_value(value)?)).map_err(from_bench)
    }

    #[pyo3(signature = (name, /))]
    fn choose_criterion(&mut self, name: &str) -> PyResult<()> {
        self.0.settings.criterion.choose(name).map_err(from_bench)
    }

    #[pyo3(signature = (name, value, /))]
    fn set_parameter(&mut self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        (self.0.settings.criterion.set(name, &to_value(value)?)).map_err(from_bench)
    }
}

/// Runs a suite, calling `function(index, state)` for each state. Returns the exit status if the
/// program should end.
///
/// What is no `Exception`, such as `KeyboardInterrupt`, is raised again after the results are out.
#[pyfunction]
#[pyo3(signature = (definitions, argv, function, /))]
fn run_benchmarks(
    definitions: Vec<Bound<'_, BenchDefinition>>,
    argv: Vec<String>,
    function: &Bound<'_, PyAny>,
) -> PyResult<Option<u8>> {
    let py = function.py();
    let benchmarks = Vec::from_iter(
        definitions
            .iter()
            .map(|definition| definition.borrow().0.clone()),
    );
    let mut interruption = None;
    let ending = bench::run(&benchmarks, &argv, |index, state| {
        let raised = BenchState::lend(py, state, |lent| function.call1((index, lent)).map(drop));
        raised.map_err(|raised| {
            // A state that exits has not finished, whatever its status, and others are waiting.
            if raised.is_instance_of::<PyException>(py) || raised.is_instance_of::<PySystemExit>(py)
            {
                return failure(py, &raised);
            }
            interruption = Some(raised);
            Failure::Interrupted
        })
    });
    match ending.map_err(|error| NVBenchRuntimeError::new_err(error.to_string()))? {
        Ending::Finished => Ok(None),
        Ending::Informed => Ok(Some(0)),
        Ending::Failed => Ok(Some(1)),
        Ending::Interrupted => {
            Err(interruption.unwrap_or_else(|| PyKeyboardInterrupt::new_err(())))
        }
    }
}

fn failure(py: Python<'_>, raised: &PyErr) -> Failure {
    let traceback = || -> PyResult<Vec<String>> {
        // The first frame is kernroof's own.
        let frames = raised.traceback(py).map(|frames| frames.getattr("tb_next"));
        let arguments = (raised.get_type(py), raised.value(py), frames.transpose()?);
        let module = py.import("traceback")?;
        module
            .call_method1("format_exception", arguments)?
            .extract()
    };
    Failure::Error {
        message: raised.to_string(),
        details: traceback().unwrap_or_default().concat(),
    }
}
