//! `kernroof.transfer`. Results cross as JSON, so their keys are those of the command's files.

use std::str::FromStr;

use kernroof::transfer::{self, Error, Plan as Combinations, Progress, parse_sizes};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;

use crate::signals::interruptible;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(transfer_summary, module)?)?;
    module.add_function(wrap_pyfunction!(transfer_sweep, module)?)
}

/// Returns the report, the JSON of the figures, and the warnings.
#[pyfunction]
#[pyo3(signature = (device, /))]
fn transfer_summary(py: Python<'_>, device: u32) -> PyResult<(String, String, Vec<String>)> {
    let summary = interruptible(py, |signals| {
        transfer::summary(device, || signals.interrupted())
    })?;
    let summary = summary.map_err(exception)?;
    let mut remarks = Remarks::default();
    for warning in &summary.warnings {
        remarks.lines.push(warning.to_string());
    }
    for (what, error) in &summary.failures {
        remarks.fail(what, error);
    }
    let warnings = remarks.finish(!summary.figures.rates.is_empty())?;
    let json = encoded(serde_json::to_string(&summary.figures))?;
    Ok((summary.to_string(), json, warnings))
}

/// What is `None` keeps its default.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Choices {
    mem_type: Option<Vec<String>>,
    page_type: Option<Vec<String>>,
    mem_location: Vec<u32>,
    copy_direction: Option<Vec<String>>,
    copy_size: Option<Vec<String>>,
    engine: Option<Vec<String>>,
    repeat: Option<u32>,
    device_id: u32,
    peer_id: Option<u32>,
}

/// Returns the JSON of the rows, and the warnings.
#[pyfunction]
#[pyo3(signature = (choices, /))]
fn transfer_sweep(py: Python<'_>, choices: Choices) -> PyResult<(String, Vec<String>)> {
    let combinations = combinations(choices).map_err(exception)?;
    let (mut rows, mut remarks) = (Vec::new(), Remarks::default());
    let mut record = |progress| match progress {
        Progress::Row(row) => rows.push(row),
        Progress::Warning(case, warning) => remarks.lines.push(format!("{case}: {warning}")),
        Progress::Failed(case, error) => remarks.fail(&case.to_string(), &error),
        _ => {}
    };
    let outcome = interruptible(py, |signals| {
        transfer::sweep(&combinations, |progress| {
            record(progress);
            signals.flow()
        })
    })?;
    outcome.map_err(exception)?;
    let warnings = remarks.finish(!rows.is_empty())?;
    Ok((encoded(serde_json::to_string(&rows))?, warnings))
}

fn combinations(choices: Choices) -> Result<Combinations, Error> {
    fn read<T>(names: Option<Vec<String>>, into: &mut Vec<T>) -> Result<(), Error>
    where
        T: FromStr<Err: Into<Error>>,
    {
        if let Some(names) = names {
            let names = names.iter().flat_map(|list| list.split(','));
            *into = names
                .map(T::from_str)
                .collect::<Result<_, _>>()
                .map_err(Into::into)?;
        }
        Ok(())
    }
    let mut combinations = Combinations::default();
    read(choices.mem_type, &mut combinations.memory_types)?;
    read(choices.page_type, &mut combinations.page_types)?;
    read(choices.copy_direction, &mut combinations.directions)?;
    read(choices.engine, &mut combinations.engines)?;
    if let Some(lists) = choices.copy_size {
        let sizes = lists.iter().map(|list| parse_sizes(list));
        combinations.sizes = sizes.collect::<Result<Vec<_>, _>>()?.concat();
    }
    combinations.nodes = choices.mem_location;
    combinations.repeat = choices.repeat.unwrap_or(combinations.repeat);
    (combinations.device, combinations.peer) = (choices.device_id, choices.peer_id);
    Ok(combinations)
}

#[derive(Default)]
struct Remarks {
    lines: Vec<String>,
    has_wrong_data: bool,
}

impl Remarks {
    fn fail(&mut self, what: &str, error: &Error) {
        self.lines.push(format!("{what} was left out: {error}"));
        self.has_wrong_data |= matches!(error, Error::Corrupted { .. });
    }

    /// The warnings, or an exception if there is nothing to trust.
    fn finish(self, has_results: bool) -> PyResult<Vec<String>> {
        if !has_results || self.has_wrong_data {
            return Err(PyRuntimeError::new_err(self.lines.join("\n")));
        }
        Ok(self.lines)
    }
}

fn exception(error: Error) -> PyErr {
    match error {
        Error::UnknownName(_)
        | Error::BadSize(_)
        | Error::Empty(_)
        | Error::DoesNotApply { .. } => PyValueError::new_err(error.to_string()),
        _ => PyRuntimeError::new_err(error.to_string()),
    }
}

fn encoded(text: serde_json::Result<String>) -> PyResult<String> {
    text.map_err(|error| PyRuntimeError::new_err(error.to_string()))
}
