//! Reads the CUDA streams of other libraries.

use kernroof_cuda::Stream;
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;

use crate::errors::class_of;

/// `CU_STREAM_LEGACY`: the default stream's other name.
pub const LEGACY: usize = 1;

/// The stream of a handle that a library has given out.
pub fn from_handle(handle: usize) -> Stream {
    // SAFETY: Python's CUDA libraries exchange streams as such integers, and the object that owns
    // this one outlives the call.
    unsafe { Stream::from_raw(if handle == LEGACY { 0 } else { handle }) }
}

/// A handle, or a stream object of any CUDA library.
pub fn read(object: &Bound<'_, PyAny>) -> PyResult<Stream> {
    let py = object.py();
    if let Some(protocol) = object.getattr_opt(intern!(py, "__cuda_stream__"))? {
        // It was an attribute before it became a method.
        let pair = if protocol.is_callable() {
            protocol.call0()?
        } else {
            protocol
        };
        return Ok(from_handle(pair.extract::<(u32, usize)>()?.1));
    }
    // CuPy, PyTorch, and PyCUDA or Numba, whose handle may be a ctypes pointer.
    let mut handle = object.clone();
    for name in ["ptr", "cuda_stream", "handle", "value"] {
        handle = handle.getattr_opt(name)?.unwrap_or(handle);
    }
    if handle.is_none() {
        return Ok(Stream::DEFAULT);
    }
    handle.extract().map(from_handle).map_err(|_| {
        let found = class_of(object);
        PyTypeError::new_err(format!(
            "stream expected a CUDA stream object or its handle, but got {found}"
        ))
    })
}
