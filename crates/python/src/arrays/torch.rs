//! PyTorch tensors. Their `__dlpack__` is slow and hides the current stream, so it is not used.

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;

use super::dlpack::{Exchange, Managed};
use super::{Ordering, View};
use crate::streams;

pub fn read<'py>(tensor: &Bound<'py, PyAny>, exchange: Option<Exchange>) -> PyResult<View<'py>> {
    let py = tensor.py();
    if tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
        return Err(PyValueError::new_err(
            "its memory holds the negated values; call resolve_neg() first",
        ));
    }
    if let Some(exchange) = exchange {
        return exchange.export(tensor)?.view(Ordering::Current, |device| {
            exchange.current_stream(py, device)
        });
    }
    // Before PyTorch 2.10.
    let capsule = py
        .import("torch.utils.dlpack")?
        .call_method1("to_dlpack", (tensor,))?;
    Managed::take(&capsule)?.view(Ordering::Current, |device| {
        streams::read(
            &py.import("torch.cuda")?
                .call_method1("current_stream", (device,))?,
        )
    })
}
