//! Reads `batch_axes=`, and finds the scalars that have a value for each problem.

use kernroof_ir::{Batch, ScalarArray};
use kernroof_runtime::{Arguments, Part};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt};

use crate::arrays::{Reader, split_complex};
use crate::compiled::Compiled;
use crate::errors::{class_of, from_runtime, wrong_type};
use crate::keywords::Keywords;
use crate::options::read_borders;

/// Far more than any array of problems has.
const MOST_AXES: usize = 16;

/// The kernel of a call that has many problems.
pub struct Batched {
    /// That of one problem, with the call's borders.
    single: Part,
    batch: Batch,
    pub part: Part,
}

impl Batched {
    /// `None` if the call is of one problem.
    pub fn of(
        py: Python<'_>,
        kernel: &Compiled,
        keywords: Keywords<'_, '_>,
    ) -> PyResult<Option<Self>> {
        let parameters = &kernel.parameters;
        let axes = keywords.option(parameters, "batch_axes")?;
        let axes = axes.as_ref().map_or(Ok(0), read_batch_axes)?;
        if axes == 0 {
            return Ok(None);
        }
        let value = |name: &str| keywords.require_named(name, parameters).map(Some);
        let batch = batch_of(kernel, axes, value)?;
        let borders = keywords.option(parameters, "borders")?;
        let borders = borders.as_ref().map(read_borders).transpose()?;
        let single = kernel.part(borders.as_deref(), Default::default());
        let batched = single.and_then(|single| {
            Ok(Self {
                part: single.clone().batched(&batch)?,
                single,
                batch,
            })
        });
        batched.map(Some).map_err(|error| from_runtime(py, error))
    }

    /// The kernel that these `arguments` get. They lose all but one of the batch's axes, if they can.
    pub fn finish(self, py: Python<'_>, arguments: &mut Arguments) -> PyResult<Part> {
        let Some(flat) = arguments.with_one_batch_axis(self.part.executable.kernel()) else {
            return Ok(self.part);
        };
        *arguments = flat;
        let batch = Batch {
            axes: 1,
            ..self.batch
        };
        (self.single.batched(&batch)).map_err(|error| from_runtime(py, error))
    }
}

#[pyfunction]
pub fn read_batch_axes(given: &Bound<'_, PyAny>) -> PyResult<usize> {
    if !given.hasattr("__index__")? || given.is_instance_of::<PyBool>() {
        return Err(PyTypeError::new_err(format!(
            "batch_axes expected the number of leading axes that count the problems, such as 1, but got {}",
            class_of(given)
        )));
    }
    let axes = given.extract().ok().filter(|&axes| axes <= MOST_AXES);
    axes.ok_or_else(|| {
        PyValueError::new_err(format!(
            "batch_axes expected an integer from 0 to {MOST_AXES}, but got {given}"
        ))
    })
}

/// A batch of the `kernel` with so many `axes`. `value` finds a scalar by its name.
pub fn batch_of<'py>(
    kernel: &Compiled,
    axes: usize,
    value: impl Fn(&str) -> PyResult<Option<Bound<'py, PyAny>>>,
) -> PyResult<Batch> {
    let mut scalars = Vec::<ScalarArray>::new();
    for scalar in &kernel.executable.kernel().scalars {
        if scalars.iter().all(|known| known.name != scalar.name)
            && let Some(object) = value(&scalar.name)?.filter(has_axes)
        {
            scalars.push(scalar_array(&scalar.name, object)?);
        }
    }
    Ok(Batch { axes, scalars })
}

fn has_axes(object: &Bound<'_, PyAny>) -> bool {
    let rank = || {
        object
            .getattr(intern!(object.py(), "ndim"))?
            .extract::<usize>()
    };
    !object.is_instance_of::<PyFloat>()
        && !object.is_instance_of::<PyInt>()
        && rank().is_ok_and(|rank| rank > 0)
}

fn scalar_array(name: &str, object: Bound<'_, PyAny>) -> PyResult<ScalarArray> {
    let py = object.py();
    let array = Reader::default().read(name, object)?.array;
    let is_complex = array.element.is_err();
    let element = split_complex(array).element.map_err(|found| {
        wrong_type(
            py,
            format!("scalar '{name}' expected an array of numbers, but got dtype {found}"),
        )
    })?;
    Ok(ScalarArray {
        name: name.into(),
        element,
        is_complex,
    })
}
