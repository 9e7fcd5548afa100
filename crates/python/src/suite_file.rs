//! A suite's file for `kernroof.bench.results`, under the names that its classes have.

use kernroof_results::Error;
use kernroof_results::encoding::strict_json;
use kernroof_results::suite::{Coordinate, Samples, State, Suite, Summary};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use pythonize::pythonize;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(read_suite, module)?)
}

type Object<'py> = Bound<'py, PyAny>;

#[derive(IntoPyObject)]
struct Benchmark<'py> {
    name: String,
    devices: Vec<u32>,
    axes: Object<'py>,
    states: Vec<Bound<'py, PyDict>>,
}

/// Returns the text, the GPUs and the benchmarks of the file `name`.
#[pyfunction]
#[pyo3(signature = (name, contents, /))]
fn read_suite<'py>(
    py: Python<'py>,
    name: &str,
    contents: &[u8],
) -> PyResult<(String, Object<'py>, Vec<Benchmark<'py>>)> {
    let text = strict_json(contents.into());
    let suite = Suite::parse(&text).map_err(|error| {
        PyValueError::new_err(match error {
            Error::NotJson(reason) => format!("{name} is cut short, or is no JSON file: {reason}"),
            other => format!("{name} is not in NVBench's format 1: {other}"),
        })
    })?;
    let benchmarks = suite.benchmarks.iter().map(|benchmark| {
        let states = (benchmark.located_states()).map(|(one, point)| state(py, one, &point));
        Ok(Benchmark {
            name: benchmark.name.clone(),
            devices: benchmark.devices.clone(),
            axes: pythonize(py, &benchmark.axes)?,
            states: states.collect::<PyResult<_>>()?,
        })
    });
    Ok((
        text,
        pythonize(py, &suite.devices)?,
        benchmarks.collect::<PyResult<_>>()?,
    ))
}

fn state<'py>(
    py: Python<'py>,
    state: &State,
    point: &[Coordinate],
) -> PyResult<Bound<'py, PyDict>> {
    let typed = |coordinate: &Coordinate| {
        let flag = if coordinate.is_power_of_two {
            "[pow2]"
        } else {
            ""
        };
        (
            format!("{}{flag}", coordinate.axis),
            coordinate.input.clone(),
        )
    };
    let summaries = state.summaries.iter().map(|one| summary(py, one));
    let fields = [
        ("state_name", pythonize(py, &state.name)?),
        ("device", pythonize(py, &state.device)?),
        (
            "type_config_index",
            pythonize(py, &state.type_config_index)?,
        ),
        ("axis_values", pythonize(py, &state.axis_values)?),
        ("is_skipped", pythonize(py, &state.is_skipped)?),
        ("skip_reason", pythonize(py, &state.skip_reason)?),
        ("bw", pythonize(py, &state.single("bw/global/utilization"))?),
        (
            "point",
            point.iter().map(typed).into_py_dict(py)?.into_any(),
        ),
        (
            "summaries",
            summaries.collect::<PyResult<Vec<_>>>()?.into_pyobject(py)?,
        ),
        ("mean", pythonize(py, &state.time("mean"))?),
        ("samples", pythonize(py, &state.file(Samples::Times))?),
        (
            "frequencies",
            pythonize(py, &state.file(Samples::Frequencies))?,
        ),
    ];
    fields.into_py_dict(py)
}

/// Its data are by name, and have their types.
fn summary<'py>(py: Python<'py>, summary: &Summary) -> PyResult<Object<'py>> {
    let (fields, data) = (pythonize(py, summary)?, PyDict::new(py));
    for datum in &summary.data {
        data.set_item(&datum.name, pythonize(py, &datum.value)?)?;
    }
    fields.set_item("data", data)?;
    Ok(fields)
}
