//! PyTorch tensors. Their `__dlpack__` is slow and hides the current stream, so it is not used.
//!
//! Autograd does not see a kernel. So a tensor whose gradient is being recorded is refused, and one
//! that is written gets a new version, by which autograd knows that a saved value has been lost.

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::dlpack::{Exchange, Managed};
use super::{Ordering, View};
use crate::streams;

pub fn read<'py>(tensor: &Bound<'py, PyAny>, exchange: Option<Exchange>) -> PyResult<View<'py>> {
    let py = tensor.py();
    refuse_recorded(tensor)?;
    if tensor.call_method0(intern!(py, "is_neg"))?.is_truthy()? {
        return Err(PyValueError::new_err(
            "its memory holds the negated values; call resolve_neg() first",
        ));
    }
    if tensor.call_method0(intern!(py, "is_conj"))?.is_truthy()? {
        return Err(PyValueError::new_err(
            "its memory holds the conjugate values; call resolve_conj() first",
        ));
    }
    let view = export(tensor, exchange)?;
    refuse_without_storage(tensor, &view)?;
    let tensor = Some(tensor.clone());
    Ok(View { tensor, ..view })
}

fn export<'py>(tensor: &Bound<'py, PyAny>, exchange: Option<Exchange>) -> PyResult<View<'py>> {
    let py = tensor.py();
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

pub fn refuse_recorded(tensor: &Bound<'_, PyAny>) -> PyResult<()> {
    static FORWARD: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static IS_GRAD_ENABLED: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let py = tensor.py();
    if tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()?
        && (IS_GRAD_ENABLED
            .import(py, "torch", "is_grad_enabled")?
            .call0()?)
        .is_truthy()?
    {
        return Err(PyValueError::new_err(
            "it requires grad, but autograd does not see a kernel, so gradients would be wrong; \
             call ps.as_function(kernel) to get them. Or else pass its detach(), or call the kernel \
             under torch.no_grad() or in a torch.autograd.Function",
        ));
    }
    let forward = FORWARD.import(py, "torch.autograd", "forward_ad")?;
    // Asking for the level first is several times quicker than asking for the tangent.
    if forward.getattr(intern!(py, "_current_level"))?.ge(0)?
        && !(forward
            .call_method1("unpack_dual", (tensor,))?
            .getattr("tangent")?)
        .is_none()
    {
        return Err(PyValueError::new_err(
            "it has a tangent, which a kernel would drop; call the kernel in a torch.autograd.Function",
        ));
    }
    Ok(())
}

/// A view has an address even if its storage has none, or has been freed or cut short.
fn refuse_without_storage(tensor: &Bound<'_, PyAny>, view: &View) -> PyResult<()> {
    let (py, array) = (tensor.py(), &view.array);
    let size = match (&array.element, super::complex::parts_of(array)) {
        (Ok(element), _) => element.size(),
        (_, Some(part)) => 2 * part.size(),
        _ => return Ok(()),
    };
    let used = array.layout.addresses(size);
    let stored = || {
        let storage = tensor.call_method0(intern!(py, "untyped_storage"))?;
        let start: u64 = storage.call_method0(intern!(py, "data_ptr"))?.extract()?;
        let bytes: u64 = storage.call_method0(intern!(py, "nbytes"))?.extract()?;
        PyResult::Ok(start != 0 && start <= used.start && used.end <= start + bytes)
    };
    if used.is_empty() || stored().unwrap_or(false) {
        return Ok(());
    }
    Err(PyValueError::new_err(super::NO_MEMORY))
}

pub fn note_write(tensor: &Bound<'_, PyAny>) -> PyResult<()> {
    static INCREMENT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let increment = INCREMENT.import(tensor.py(), "torch.autograd.graph", "increment_version")?;
    // A tensor of inference mode has no version.
    if !(tensor.call_method0(intern!(tensor.py(), "is_inference"))?).is_truthy()? {
        increment.call1((tensor,))?;
    }
    Ok(())
}
