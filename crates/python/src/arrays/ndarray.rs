//! NumPy arrays, read from their C structure.

use kernroof_ir::{Layout, Type};
use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::{Loan, View, element, on_host, swapped};

pub fn read<'py>(object: &Bound<'py, PyAny>) -> PyResult<View<'py>> {
    let array = object.cast::<PyUntypedArray>()?;
    // SAFETY: it is a NumPy array, and the interpreter is held.
    let fields = unsafe { &*_PyArray_GET_ITEM_DATA(array.as_array_ptr()) };
    let layout = Layout {
        address: fields.data as u64,
        shape: array.shape().iter().map(|&extent| extent as i64).collect(),
        strides: array
            .strides()
            .iter()
            .map(|&stride| stride as i64)
            .collect(),
    };
    let writable = fields.flags & NPY_ARRAY_WRITEABLE != 0;
    Ok(on_host(
        layout,
        element_of(&array.dtype()),
        writable,
        Loan::Object(object.clone()),
    ))
}

/// A mask that hides nothing, as readers of netCDF give, does no harm.
pub fn refuse_mask(object: &Bound<'_, PyAny>) -> PyResult<()> {
    let numpy = object.py().import("numpy")?;
    let hidden = numpy.call_method1("count_nonzero", (object.getattr("mask")?,))?;
    if hidden.is_truthy()? {
        return Err(PyValueError::new_err(
            "it has masked elements, and kernels know no masks; pass its filled(numpy.nan), or its \
             data and its mask as two fields",
        ));
    }
    Ok(())
}

pub fn element_of(dtype: &Bound<'_, PyArrayDescr>) -> Result<Type, String> {
    // Other packages' types, such as those of ml_dtypes, have numbers from `NPY_USERDEF` on.
    const FIRST_FOREIGN_TYPE: i32 = 256;
    let known = if dtype.num() < FIRST_FOREIGN_TYPE {
        element(dtype.kind(), dtype.itemsize())
    } else {
        let is_bfloat16 = dtype.typeobj().name().is_ok_and(|name| name == "bfloat16");
        (is_bfloat16 && dtype.itemsize() == 2).then_some(Type::BFloat16)
    };
    match known {
        Some(ty) if dtype.byteorder() == b'>' => Err(swapped(ty)),
        Some(ty) => Ok(ty),
        // NumPy takes microseconds to print a struct, which is read by its members anyway.
        None if dtype.has_fields() => Err("a struct".to_owned()),
        // And so it does a complex type, which every call of a complex kernel meets.
        None if dtype.kind() == b'c'
            && dtype.num() < FIRST_FOREIGN_TYPE
            && dtype.byteorder() != b'>' =>
        {
            Err(format!("complex{}", 8 * dtype.itemsize()))
        }
        None => Err(dtype.to_string()),
    }
}
