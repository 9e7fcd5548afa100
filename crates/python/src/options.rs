//! Reads the options of a call: `borders`, `swap` and the number of steps.

use kernroof_ir::Border;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString};

use crate::errors::class_of;

/// One name, or one for each axis.
pub fn read_borders(given: &Bound<'_, PyAny>) -> PyResult<Vec<Border>> {
    let refuse = |found: String| {
        format!(
            "borders expected \"fixed\", \"periodic\" or \"zero_gradient\", or one of them for each axis, but got {found}"
        )
    };
    let names: Vec<String> = if given.is_instance_of::<PyString>() {
        vec![given.extract()?]
    } else {
        (given.extract()).map_err(|_| PyTypeError::new_err(refuse(format!("{given:?}"))))?
    };
    let border = |name: &String| match name.to_ascii_lowercase().as_str() {
        "fixed" => Ok(Border::Fixed),
        "periodic" => Ok(Border::Periodic),
        "zero_gradient" | "zero-gradient" => Ok(Border::ZeroGradient),
        _ => Err(PyValueError::new_err(refuse(format!("{name:?}")))),
    };
    names.iter().map(border).collect()
}

/// The names in each swap, and whether there was a list of swaps. A field stands for its name.
pub fn read_swap(given: &Bound<'_, PyAny>) -> PyResult<(Vec<Vec<String>>, bool)> {
    let name = |field: &Bound<'_, PyAny>| {
        if field.is_instance_of::<PyString>() {
            field.extract().ok()
        } else {
            field.getattr("name").ok()?.extract().ok()
        }
    };
    let names = |swap: &Bound<'_, PyAny>| {
        items(swap)?
            .iter()
            .map(name)
            .collect::<Option<Vec<String>>>()
    };
    let list = || items(given)?.iter().map(names).collect::<Option<Vec<_>>>();
    let swaps = (list().map(|swaps| (swaps, true))).or_else(|| Some((vec![names(given)?], false)));
    swaps.ok_or_else(|| {
        PyTypeError::new_err(format!(
            "swap expected the names of fields, as in (\"src\", \"dst\") or [(\"u\", \"u_new\"), (\"v\", \"v_new\")], but got another {}",
            class_of(given)
        ))
    })
}

/// Those of a list or a tuple. An array is a sequence too, but may be huge.
fn items<'py>(object: &Bound<'py, PyAny>) -> Option<Vec<Bound<'py, PyAny>>> {
    let is_list = object.is_instance_of::<pyo3::types::PyList>()
        || object.is_instance_of::<pyo3::types::PyTuple>();
    is_list.then(|| object.extract().ok())?
}

pub fn read_steps(given: &Bound<'_, PyAny>) -> PyResult<u64> {
    let is_whole = given.hasattr("__index__")? && !given.is_instance_of::<PyBool>();
    if !is_whole {
        let found = class_of(given);
        return Err(PyTypeError::new_err(format!(
            "steps expected an integer, but got {found}"
        )));
    }
    let steps = given
        .extract::<i64>()
        .ok()
        .and_then(|steps| steps.try_into().ok());
    steps.ok_or_else(|| {
        PyValueError::new_err(format!(
            "steps expected an integer from 0 to 2**63 - 1, but got {given}"
        ))
    })
}
