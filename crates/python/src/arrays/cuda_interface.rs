//! The CUDA array interface, versions 0 to 3: Numba, PyCUDA and JAX.

use kernroof_cuda::{Device, Stream, pointer_owner};
use kernroof_ir::Type;
use kernroof_runtime::{ArrayArgument, Gpu, Place};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::{Loan, Ordering, View, element, gpu, layout, swapped};
use crate::errors::from_cuda;
use crate::streams;

pub fn read<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<View<'py>>> {
    let Some(interface) = object.getattr_opt(intern!(object.py(), "__cuda_array_interface__"))?
    else {
        return Ok(None);
    };
    let entries = interface.cast::<PyDict>()?;
    let optional =
        |key: &str| PyResult::Ok(entries.get_item(key)?.filter(|entry| !entry.is_none()));
    if optional("mask")?.is_some() {
        return Err(PyValueError::new_err(
            "it has a mask, which kernels would ignore",
        ));
    }
    let data = interface.get_item("data")?;
    let address = data.get_item(0)?.extract::<Option<u64>>()?.unwrap_or(0);
    let writable = !data.get_item(1)?.is_truthy()?;
    let type_text = interface.get_item("typestr")?.extract::<String>()?;
    let element = element_of(&type_text);
    let strides = optional("strides")?
        .map(|strides| strides.extract())
        .transpose()?;
    let size = size_in(&type_text).unwrap_or(1);
    let layout = layout(
        address,
        interface.get_item("shape")?.extract()?,
        strides,
        size,
    );

    let (stream, ordering) = match optional("stream")? {
        Some(handle) => (streams::read(&handle)?, Ordering::Declared),
        None if writable => (Stream::DEFAULT, Ordering::Current),
        // A library of immutable arrays, as JAX is, may reuse the memory on a stream of its own.
        None => (Stream::DEFAULT, Ordering::Hidden),
    };
    let place = if layout.shape.contains(&0) {
        gpu(Device::current().map_err(from_cuda)?.ordinal(), stream)?
    } else {
        let owner = pointer_owner(address).map_err(from_cuda)?;
        match owner.context {
            Some(context) => Gpu {
                device: owner.device,
                context,
                stream,
            },
            None => gpu(owner.device.ordinal(), stream)?,
        }
    };
    let array = ArrayArgument {
        layout,
        element,
        writable,
        place: Place::Gpu(place),
    };
    Ok(Some(View {
        array,
        ordering,
        loan: Loan::Object(object.clone()),
        tensor: None,
    }))
}

fn size_in(type_text: &str) -> Option<usize> {
    type_text.get(2..)?.parse().ok()
}

/// Reads a type string such as `<f4`.
fn element_of(text: &str) -> Result<Type, String> {
    match size_in(text).and_then(|size| element(text.as_bytes()[1], size)) {
        Some(ty) if text.starts_with('>') && ty.size() > 1 => Err(swapped(ty)),
        Some(ty) => Ok(ty),
        None if text == "<c8" => Err(Type::Float32.complex_name().to_owned()),
        None if text == "<c16" => Err(Type::Float64.complex_name().to_owned()),
        None => Err(format!("'{text}'")),
    }
}
