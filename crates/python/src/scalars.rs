//! Casts Python numbers to a kernel's scalar types.

use kernroof_ir::{Constant, Kernel, Meaning, Part, Scalar};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyFloat, PyInt, PyString};

use crate::arrays;
use crate::errors::{class_of, wrong_type};

/// The value of each of a kernel's scalars. `require` finds a parameter by its number and name.
pub fn read_all<'py>(
    kernel: &Kernel,
    require: impl Fn(usize, &str) -> PyResult<Bound<'py, PyAny>>,
) -> PyResult<Vec<Constant>> {
    let mut values = Vec::with_capacity(kernel.scalars.len());
    for (at, scalar) in (kernel.arrays.len()..).zip(&kernel.scalars) {
        values.push(read(scalar, &require(at, &scalar.name)?)?);
    }
    Ok(values)
}

/// A float is rounded to the scalar's precision. An integer scalar takes only values that it holds.
pub fn read(scalar: &Scalar, object: &Bound<'_, PyAny>) -> PyResult<Constant> {
    let Scalar { name, ty, meaning } = scalar;
    if let Meaning::Reduced(_) = meaning {
        // The object is the result's array, which is read before each stage.
        return Ok(Constant::from_integer(*ty, 0));
    }
    if !is_plain(object) {
        arrays::check_scalar(name, object)?;
    }
    if let Meaning::Part(part) = *meaning {
        return Ok(Constant::from_float(*ty, read_part(scalar, part, object)?));
    }
    let real = || {
        (!is_complex(object))
            .then(|| object.extract::<f64>().ok())
            .flatten()
            .ok_or_else(|| {
                let found = class_of(object);
                let remedy = if is_complex(object) { "; declare it as a TypedSymbol with a complex dtype" } else { "" };
                wrong_type(
                    object.py(),
                    format!(
                        "scalar '{name}' expected a real number to use as {ty}, but got {found}{remedy}"
                    ),
                )
            })
    };
    if *meaning == Meaning::Excess {
        let whole = (!object.is_instance_of::<PyFloat>()).then(|| object.extract::<i128>().ok());
        let excess = whole
            .flatten()
            .map_or(0, |whole| whole - whole as f64 as i128);
        return Ok(Constant::from_integer(*ty, excess));
    }
    if ty.is_float() {
        return Ok(Constant::from_float(*ty, real()?));
    }
    let whole = match object.extract::<i64>() {
        Ok(value) => Some(value.into()),
        Err(_) => match object.extract::<i128>() {
            Ok(value) => Some(value),
            Err(_) => Some(real()?)
                // A fraction or a long double can round to a whole float that it does not equal.
                .filter(|&value| value.fract() == 0.0 && object.eq(value).unwrap_or(false))
                .map(|value| value as i128),
        },
    };
    let range = ty.integer_range();
    let value = whole.filter(|value| range.contains(value)).ok_or_else(|| {
        let (low, high) = (range.start(), range.end());
        PyValueError::new_err(format!(
            "scalar '{name}' is {ty}, so it expected a whole number from {low} to {high}, but got {object}; \
             round it, or declare the symbol with TypedSymbol and another type"
        ))
    })?;
    Ok(Constant::from_integer(*ty, value))
}

/// One part of any number that has a complex value.
fn read_part(scalar: &Scalar, part: Part, object: &Bound<'_, PyAny>) -> PyResult<f64> {
    let py = object.py();
    // `complex` would also read text.
    let number = (!object.is_instance_of::<PyString>())
        .then(|| py.get_type::<PyComplex>().call1((object,)).ok());
    let Some(number) = number.flatten() else {
        let (name, dtype, found) = (&scalar.name, scalar.ty.complex_name(), class_of(object));
        return Err(wrong_type(
            py,
            format!("scalar '{name}' expected a number to use as {dtype}, but got {found}"),
        ));
    };
    number.getattr(part.name())?.extract()
}

/// A value as Python's `float` or `int`.
pub fn number(py: Python<'_>, value: Constant) -> PyResult<Py<PyAny>> {
    if value.ty().is_float() {
        value.to_float().into_py_any(py)
    } else {
        value.to_integer().into_py_any(py)
    }
}

fn is_plain(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyFloat>() || object.is_instance_of::<PyInt>()
}

/// NumPy's complex numbers would drop their imaginary part with only a warning, and `complex64`
/// does not derive from Python's `complex`.
fn is_complex(object: &Bound<'_, PyAny>) -> bool {
    let imaginary = || object.getattr("imag").and_then(|part| part.is_truthy());
    !is_plain(object) && (object.is_instance_of::<PyComplex>() || imaginary().unwrap_or(false))
}
