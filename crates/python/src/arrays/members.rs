//! One member of an array of structs, or of a dictionary that has an array for each member.

use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::{Reader, View, ndarray};
use crate::errors::{class_of, wrong_type};

impl Reader {
    /// Members go by name, so their order and their padding are the array's own affair.
    pub fn read_member<'py>(
        &mut self,
        field: &str,
        member: &str,
        object: Bound<'py, PyAny>,
    ) -> PyResult<View<'py>> {
        let py = object.py();
        let refuse = |found: String| {
            let expected = "an array of structs, or a dict of arrays";
            wrong_type(
                py,
                format!(
                    "field '{field}' expected {expected}, with the member '{member}', but got {found}"
                ),
            )
        };
        if let Ok(members) = object.cast::<PyDict>() {
            let array = members.get_item(member)?;
            return self.read(
                field,
                array.ok_or_else(|| refuse(format!("the keys {}", members.keys())))?,
            );
        }
        let dtype = object.getattr_opt(intern!(py, "dtype"))?;
        let dtype = dtype.ok_or_else(|| refuse(class_of(&object)))?;
        let found = dtype
            .cast::<PyArrayDescr>()
            .ok()
            .filter(|descriptor| descriptor.has_fields());
        let (ty, offset) = (found.and_then(|descriptor| descriptor.get_field(member).ok()))
            .ok_or_else(|| refuse(format!("the dtype {dtype}")))?;
        let mut view = self.read(field, object)?;
        view.array.element = ndarray::element_of(&ty);
        view.array.layout.address += offset as u64;
        Ok(view)
    }
}
