//! DLPack: capsules of both generations, and the C exchange API of version 1.2 and later.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{NonNull, null_mut};

use kernroof_cuda::Stream;
use kernroof_runtime::{ArrayArgument, Place};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyType};
use pyo3::{ffi, intern};

use super::buffer::numbers;
use super::{Loan, Ordering, View, element, gpu, layout};
use crate::streams;

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;
const CUDA_MANAGED: i32 = 13;

/// A copy is no place for results either.
const READ_ONLY_OR_COPIED: u64 = 0b11;

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device_type: i32,
    device_id: i32,
    rank: i32,
    type_code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements.
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Legacy {
    tensor: Tensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Legacy)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Versioned)>,
    flags: u64,
    tensor: Tensor,
}

#[repr(C)]
struct ExchangeApi {
    version: [u32; 2],
    previous: usize,
    allocate: usize,
    export: unsafe extern "C" fn(*mut ffi::PyObject, *mut *mut Versioned) -> c_int,
    import: usize,
    borrow: usize,
    current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

/// A library's table of exchange functions, which lives as long as the process.
#[derive(Clone, Copy)]
pub struct Exchange(&'static ExchangeApi);

impl Exchange {
    pub fn of(class: &Bound<'_, PyType>) -> PyResult<Option<Self>> {
        let capsule = class.getattr_opt("__dlpack_c_exchange_api__")?;
        let table = capsule
            .and_then(|capsule| capsule_pointer::<ExchangeApi>(&capsule, c"dlpack_exchange_api"));
        // SAFETY: DLPack specifies what a capsule of that name holds; the version comes first.
        let table = table.map(|table| unsafe { table.as_ref() });
        Ok(table.filter(|table| table.version[0] == 1).map(Self))
    }

    /// `object` must be of the class that gave the table.
    pub fn export(self, object: &Bound<'_, PyAny>) -> PyResult<Managed> {
        let mut tensor = null_mut();
        // SAFETY: the interpreter is held, and the object is of the table's class.
        let status = unsafe { (self.0.export)(object.as_ptr(), &raw mut tensor) };
        let tensor = NonNull::new(tensor).filter(|_| status == 0);
        Ok(Managed(Generation::Versioned(
            tensor.ok_or_else(|| PyErr::fetch(object.py()))?,
        )))
    }

    pub fn current_stream(self, py: Python<'_>, device: u32) -> PyResult<Stream> {
        let mut stream = null_mut();
        // SAFETY: the interpreter is held.
        match unsafe { (self.0.current_stream)(CUDA, device as i32, &raw mut stream) } {
            0 => Ok(streams::from_handle(stream as usize)),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// A tensor that is ours to delete.
pub struct Managed(Generation);

enum Generation {
    Legacy(NonNull<Legacy>),
    Versioned(NonNull<Versioned>),
}

impl Drop for Managed {
    fn drop(&mut self) {
        // SAFETY: the tensor is valid until its deleter runs, which is only here.
        unsafe {
            match self.0 {
                Generation::Legacy(own) => own.as_ref().deleter.map(|delete| delete(own.as_ptr())),
                Generation::Versioned(own) => {
                    own.as_ref().deleter.map(|delete| delete(own.as_ptr()))
                }
            };
        }
    }
}

impl Managed {
    /// Takes the tensor out of a capsule, which is renamed to say so.
    pub fn take(capsule: &Bound<'_, PyAny>) -> PyResult<Self> {
        let versioned = capsule_pointer(capsule, c"dltensor_versioned");
        let (tensor, used) = match (versioned, capsule_pointer(capsule, c"dltensor")) {
            (Some(tensor), _) => (Generation::Versioned(tensor), c"used_dltensor_versioned"),
            (_, Some(tensor)) => (Generation::Legacy(tensor), c"used_dltensor"),
            _ => {
                return Err(PyValueError::new_err(
                    "its __dlpack__ gave no unused DLPack capsule",
                ));
            }
        };
        // SAFETY: it is a capsule, and the name is static.
        unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), used.as_ptr()) };
        Ok(Self(tensor))
    }

    /// `stream` gives the stream on a GPU of the given number.
    pub fn view<'py>(
        self,
        ordering: Ordering,
        stream: impl FnOnce(u32) -> PyResult<Stream>,
    ) -> PyResult<View<'py>> {
        // SAFETY: the tensor is valid until `self` is dropped, and has this layout in version 1.
        let (tensor, flags) = unsafe {
            match self.0 {
                Generation::Legacy(own) => (&own.as_ref().tensor, 0),
                Generation::Versioned(own) if own.as_ref().version[0] == 1 => {
                    (&own.as_ref().tensor, own.as_ref().flags)
                }
                Generation::Versioned(_) => {
                    return Err(PyValueError::new_err("it uses a DLPack newer than 1.x"));
                }
            }
        };
        let place = match (tensor.device_type, tensor.device_id as u32) {
            (CPU | CUDA_HOST, _) => Place::Host,
            (CUDA | CUDA_MANAGED, device) => Place::Gpu(gpu(device, stream(device)?)?),
            _ => {
                return Err(PyValueError::new_err(
                    "it is neither in host memory nor on an NVIDIA GPU",
                ));
            }
        };
        let size = usize::from(tensor.bits / 8);
        // SAFETY: both are null or have a number for each axis.
        let (shape, mut strides) = unsafe {
            (
                numbers(tensor.shape, tensor.rank),
                numbers(tensor.strides, tensor.rank),
            )
        };
        strides
            .iter_mut()
            .flatten()
            .for_each(|stride| *stride = stride.saturating_mul(size as i64));
        let shape = shape.unwrap_or_default();
        if tensor.data.is_null() && !shape.contains(&0) {
            return Err(PyValueError::new_err(super::NO_MEMORY));
        }
        let array = ArrayArgument {
            layout: layout(
                tensor.data as u64 + tensor.byte_offset,
                shape,
                strides,
                size,
            ),
            element: tensor.element(),
            writable: flags & READ_ONLY_OR_COPIED == 0,
            place,
        };
        Ok(View {
            array,
            ordering,
            loan: Loan::Tensor(self),
            tensor: None,
        })
    }
}

impl Tensor {
    fn element(&self) -> Result<kernroof_ir::Type, String> {
        let (kind, name) = match self.type_code {
            0 => (b'i', "int"),
            1 => (b'u', "uint"),
            2 => (b'f', "float"),
            4 if (self.bits, self.lanes) == (16, 1) => return Ok(kernroof_ir::Type::BFloat16),
            4 => (0, "bfloat"),
            5 => (0, "complex"),
            6 => (b'b', "bool"),
            _ => (0, "a type with bits: "),
        };
        let plain = self.lanes == 1 && self.bits.is_multiple_of(8);
        let element = element(kind, usize::from(self.bits / 8)).filter(|_| plain);
        element.ok_or_else(|| format!("{name}{}", self.bits))
    }
}

/// Any producer, through `__dlpack__`. `None` if the object has none.
pub fn read<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<View<'py>>> {
    let py = object.py();
    let Some(export) = object.getattr_opt(intern!(py, "__dlpack__"))? else {
        return Ok(None);
    };
    let options = PyDict::new(py);
    let device_type: i32 = object
        .call_method0("__dlpack_device__")?
        .get_item(0)?
        .extract()?;
    if matches!(device_type, CUDA | CUDA_MANAGED) {
        options.set_item("stream", streams::LEGACY)?;
    }
    let modern = options.copy()?;
    modern.set_item("max_version", (1, 0))?;
    let capsule = match export.call((), Some(&modern)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => export.call((), Some(&options))?,
        capsule => capsule?,
    };
    Managed::take(&capsule)?
        .view(Ordering::Hidden, |_| Ok(Stream::DEFAULT))
        .map(Some)
}

fn capsule_pointer<T>(capsule: &Bound<'_, PyAny>, name: &CStr) -> Option<NonNull<T>> {
    // SAFETY: the interpreter is held; the second call is made only for a capsule of that name.
    unsafe {
        let valid = ffi::PyCapsule_IsValid(capsule.as_ptr(), name.as_ptr()) != 0;
        NonNull::new(
            valid
                .then(|| ffi::PyCapsule_GetPointer(capsule.as_ptr(), name.as_ptr()))?
                .cast(),
        )
    }
}
