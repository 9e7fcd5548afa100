//! CuPy arrays, read from their attributes: several times quicker than its array interface.

use kernroof_ir::Layout;
use kernroof_runtime::{ArrayArgument, Gpu, Place};
use numpy::PyArrayDescr;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::{Loan, Ordering, View, gpu, ndarray};
use crate::streams;

/// `known` is the GPU and stream that an earlier array of this call gave.
pub fn read<'py>(object: &Bound<'py, PyAny>, known: &mut Option<Gpu>) -> PyResult<View<'py>> {
    static CURRENT_STREAM: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = object.py();
    let memory = object.getattr(intern!(py, "data"))?;
    let ordinal: u32 = memory.getattr(intern!(py, "device_id"))?.extract()?;
    let place = match known.filter(|gpu| gpu.device.ordinal() == ordinal) {
        Some(gpu) => gpu,
        None => {
            let stream = CURRENT_STREAM
                .import(py, "cupy.cuda", "get_current_stream")?
                .call1((ordinal,))?;
            let stream = streams::from_handle(stream.getattr(intern!(py, "ptr"))?.extract()?);
            *known.insert(gpu(ordinal, stream)?)
        }
    };
    let array = ArrayArgument {
        layout: Layout {
            address: memory.getattr(intern!(py, "ptr"))?.extract()?,
            shape: object.getattr(intern!(py, "shape"))?.extract()?,
            strides: object.getattr(intern!(py, "strides"))?.extract()?,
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
    })
}
