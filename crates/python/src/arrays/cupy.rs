//! CuPy arrays, read from their attributes: several times quicker than its array interface.

use kernroof_cuda::Stream;
use kernroof_ir::Layout;
use kernroof_runtime::{ArrayArgument, Gpu, Place};
use numpy::PyArrayDescr;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use super::{Loan, Ordering, View, gpu, ndarray};
use crate::streams;

/// `known` is the GPU and stream that an earlier array of this call gave.
pub fn read<'py>(object: &Bound<'py, PyAny>, known: &mut Option<Gpu>) -> PyResult<View<'py>> {
    let py = object.py();
    let memory = object.getattr(intern!(py, "data"))?;
    let ordinal: u32 = memory.getattr(intern!(py, "device_id"))?.extract()?;
    let place = match known.filter(|gpu| gpu.device.ordinal() == ordinal) {
        Some(gpu) => gpu,
        None => *known.insert(gpu(ordinal, current_stream(py, ordinal)?)?),
    };
    let array = ArrayArgument {
        layout: Layout {
            address: memory.getattr(intern!(py, "ptr"))?.extract()?,
            shape: numbers(&object.getattr(intern!(py, "shape"))?)?,
            strides: numbers(&object.getattr(intern!(py, "strides"))?)?,
        },
        element: ndarray::element_of(
            object
                .getattr(intern!(py, "dtype"))?
                .cast::<PyArrayDescr>()?,
        ),
        writable: true,
        place: Place::Gpu(place),
    };
    Ok(View {
        array,
        ordering: Ordering::Current,
        loan: Loan::Object(object.clone()),
        tensor: None,
    })
}

/// The stream that CuPy is using on a GPU.
pub fn current_stream(py: Python<'_>, ordinal: u32) -> PyResult<Stream> {
    static CURRENT_STREAM: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let stream = CURRENT_STREAM
        .import(py, "cupy.cuda", "get_current_stream")?
        .call1((ordinal,))?;
    Ok(streams::from_handle(
        stream.getattr(intern!(py, "ptr"))?.extract()?,
    ))
}

/// Quicker than extracting a vector, which goes through an iterator object.
fn numbers(tuple: &Bound<'_, PyAny>) -> PyResult<Vec<i64>> {
    tuple
        .cast::<PyTuple>()?
        .iter_borrowed()
        .map(|number| number.extract())
        .collect()
}
