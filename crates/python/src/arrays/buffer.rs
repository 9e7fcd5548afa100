//! The buffer protocol. It joined the stable ABI in Python 3.11, unchanged since 3.3, so it is
//! declared here for the sake of 3.10.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;

use kernroof_ir::Type;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use super::{Loan, View, element, layout, on_host, swapped};

#[repr(C)]
struct PyBuffer {
    address: *mut c_void,
    owner: *mut PyObject,
    length: isize,
    item_size: isize,
    read_only: c_int,
    rank: c_int,
    format: *const c_char,
    shape: *const i64,
    strides: *const i64,
    suboffsets: *const isize,
    internal: *mut c_void,
}

/// `PyBUF_RECORDS_RO`: with strides and a format, writable or not.
const RECORDS: c_int = 0x1c;

unsafe extern "C" {
    fn PyObject_GetBuffer(object: *mut PyObject, buffer: *mut PyBuffer, flags: c_int) -> c_int;
    fn PyBuffer_Release(buffer: *mut PyBuffer);
}

/// Boxed, as an exporter may point into it. It lives only inside a [`Loan`], so the interpreter is
/// held when it is dropped.
pub struct Export(Box<PyBuffer>);

impl Drop for Export {
    fn drop(&mut self) {
        // SAFETY: the buffer was filled by `PyObject_GetBuffer`, and is released once.
        unsafe { PyBuffer_Release(&raw mut *self.0) };
    }
}

/// `None` if the object exports no buffer.
pub fn read<'py>(object: &Bound<'py, PyAny>) -> Option<View<'py>> {
    let mut buffer = Box::new(MaybeUninit::<PyBuffer>::zeroed());
    // SAFETY: the interpreter is held, and the structure is Python's `Py_buffer`.
    if unsafe { PyObject_GetBuffer(object.as_ptr(), buffer.as_mut_ptr(), RECORDS) } != 0 {
        PyErr::take(object.py());
        return None;
    }
    // SAFETY: it has just been filled.
    let export = Export(unsafe { buffer.assume_init() });
    let buffer = &*export.0;
    // SAFETY: each of these is null or valid while the buffer is exported.
    let (shape, strides, format) = unsafe {
        let format = buffer
            .format
            .as_ref()
            .map_or(c"B", |first| CStr::from_ptr(first));
        (
            numbers(buffer.shape, buffer.rank),
            numbers(buffer.strides, buffer.rank),
            format,
        )
    };
    let size = buffer.item_size as usize;
    let layout = layout(
        buffer.address as u64,
        shape.unwrap_or_default(),
        strides,
        size,
    );
    let (element, writable) = (
        element_of(&format.to_string_lossy(), size),
        buffer.read_only == 0,
    );
    Some(on_host(layout, element, writable, Loan::Buffer(export)))
}

/// # Safety
/// `first` is null, or points to `count` numbers.
pub(super) unsafe fn numbers(first: *const i64, count: c_int) -> Option<Vec<i64>> {
    // SAFETY: the caller's promise.
    (!first.is_null())
        .then(|| unsafe { std::slice::from_raw_parts(first, count.max(0) as usize) }.to_vec())
}

/// Reads a format of the `struct` module.
fn element_of(format: &str, size: usize) -> Result<Type, String> {
    let kind = match format.trim_start_matches(['@', '=', '<', '>', '!']) {
        "?" => b'b',
        "b" | "h" | "i" | "l" | "q" | "n" => b'i',
        "B" | "H" | "I" | "L" | "Q" | "N" => b'u',
        "e" | "f" | "d" => b'f',
        "Zf" | "Zd" if !format.starts_with(['>', '!']) => {
            return Err(format!("complex{}", 8 * size));
        }
        _ => 0,
    };
    match element(kind, size) {
        Some(ty) if format.starts_with(['>', '!']) && size > 1 => Err(swapped(ty)),
        Some(ty) => Ok(ty),
        None => Err(format!("the buffer format '{format}'")),
    }
}
