//! Arrays of complex numbers, which a kernel sees as arrays of their parts.

use kernroof_ir::{Array, Type};
use kernroof_runtime::ArrayArgument;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::{Reader, View};
use crate::errors::wrong_type;

/// The type of the parts, if each protocol's reader has described the elements as complex.
pub fn parts_of(array: &ArrayArgument) -> Option<Type> {
    let described = array.element.as_ref().err()?;
    let types = [Type::Float32, Type::Float64];
    types.into_iter().find(|ty| ty.complex_name() == described)
}

/// Gives an array of complex numbers a last axis with their parts, and leaves any other as it is.
pub fn split(mut array: ArrayArgument) -> ArrayArgument {
    if let Some(ty) = parts_of(&array) {
        array.element = Ok(ty);
        array.layout.shape.push(2);
        array.layout.strides.push(ty.size() as i64);
    }
    array
}

impl Reader {
    /// A complex field, or one part of a complex result.
    pub fn read_complex<'py>(
        &mut self,
        declared: &Array,
        object: Bound<'py, PyAny>,
    ) -> PyResult<View<'py>> {
        let (py, name, ty) = (object.py(), &declared.name, declared.element);
        let mut view = self.read(name, object)?;
        let array = &mut view.array;
        if parts_of(array) != Some(ty) {
            let found = array
                .element
                .as_ref()
                .map_or_else(String::as_str, |ty| ty.name());
            let expected = declared.dtype();
            return Err(wrong_type(
                py,
                format!(
                    "field '{name}' expected dtype {expected}, but got {found}; convert the array, or declare the field with its dtype"
                ),
            ));
        }
        if let Some(part) = declared.part() {
            array.element = Ok(ty);
            array.layout.address += part as u64 * ty.size() as u64;
        } else if [1, 1 + declared.batch_axes()]
            .map(|more| array.layout.shape.len() + more)
            .contains(&declared.shape.len())
        {
            view.array = split(view.array);
        } else {
            let (expected, shape) = (declared.shape.len().saturating_sub(1), &array.layout.shape);
            return Err(PyValueError::new_err(format!(
                "field '{name}' expected an array with {expected} dimensions, but got one with shape {shape:?}"
            )));
        }
        Ok(view)
    }
}
