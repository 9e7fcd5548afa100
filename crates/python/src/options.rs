//! Reads the options of a call: `borders`, `swap` and the number of steps.

use kernroof_ir::{Border, Constant, Type};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyString};

use crate::errors::class_of;

/// One border, or one for each axis.
pub fn read_borders(given: &Bound<'_, PyAny>) -> PyResult<Vec<Border>> {
    if is_one_border(given) {
        return Ok(vec![read_border(given)?]);
    }
    let all: Vec<Bound<'_, PyAny>> =
        (given.extract()).map_err(|_| PyTypeError::new_err(no_border(given)))?;
    all.iter().map(read_border).collect()
}

/// Those borders, each under the one name that reports give it.
#[pyfunction]
pub fn border_names(given: &Bound<'_, PyAny>) -> PyResult<Vec<String>> {
    Ok(read_borders(given)?.iter().map(Border::to_string).collect())
}

/// Whether it is not one for each axis.
pub fn is_one_border(given: &Bound<'_, PyAny>) -> bool {
    given.is_instance_of::<PyString>() || given.len().is_err()
}

/// A name, also one of SciPy's, or the value of a constant border.
fn read_border(given: &Bound<'_, PyAny>) -> PyResult<Border> {
    let Ok(name) = given.extract::<String>() else {
        let is_real = given.is_instance(&given.py().import("numbers")?.getattr("Real")?)?;
        if !is_real || given.is_instance_of::<PyBool>() {
            return Err(PyTypeError::new_err(no_border(given)));
        }
        let whole = given.extract().ok().and_then(whole_value);
        return Ok(Border::Constant(
            whole.unwrap_or(given.extract::<f64>()?.into()),
        ));
    };
    let border = match name.to_ascii_lowercase().as_str() {
        "fixed" => Some(Border::Fixed),
        "periodic" | "wrap" => Some(Border::Periodic),
        "zero_gradient" | "zero-gradient" | "nearest" => Some(Border::ZeroGradient),
        "reflect" => Some(Border::Reflect),
        "mirror" => Some(Border::Mirror),
        "constant" => whole_value(0).map(Border::Constant),
        other => other.strip_prefix("constant ").and_then(|text| {
            let whole = text.parse().ok().and_then(whole_value);
            (whole.or(text.parse::<f64>().ok().map(Constant::from))).map(Border::Constant)
        }),
    };
    border.ok_or_else(|| PyValueError::new_err(no_border(given)))
}

/// A `float64` would round a large one.
fn whole_value(value: i128) -> Option<Constant> {
    let mut types = [Type::Int64, Type::UInt64].into_iter();
    let ty = types.find(|ty| ty.integer_range().contains(&value))?;
    Some(Constant::from_integer(ty, value))
}

fn no_border(found: &Bound<'_, PyAny>) -> String {
    format!(
        "borders expected \"fixed\", \"periodic\", \"zero_gradient\", \"reflect\", \"mirror\" or a real number, or one of them for each axis, but got {found:?}"
    )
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
