//! Reads other libraries' arrays, without copying them and afresh in every call.
//!
//! NumPy, CuPy and PyTorch are read by their quickest routes. Anything else is asked for the CUDA
//! array interface, the buffer protocol and DLPack, in that order.

mod buffer;
mod complex;
mod cuda_interface;
mod cupy;
mod dlpack;
mod members;
mod ndarray;
mod torch;

use std::sync::{Mutex, PoisonError};

use kernroof_cuda::{Device, Stream};
use kernroof_ir::{Layout, Type};
use kernroof_runtime::{ArrayArgument, Gpu, Place};
use pyo3::exceptions::{PyException, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyType;

use crate::errors::{class_of, from_cuda};

pub use complex::split as split_complex;
pub use cupy::current_stream as cupy_stream;
pub use torch::note_write;

const NO_MEMORY: &str = "it has no memory of its own; pass an array that holds its values, such as a \
                         DTensor's to_local(), or a sharded parameter while it is gathered";

/// An array that has been read.
pub struct View<'py> {
    pub array: ArrayArgument,
    pub ordering: Ordering,
    pub loan: Loan<'py>,
    /// The array, if it is PyTorch's, which must be told of writes.
    pub tensor: Option<Bound<'py, PyAny>>,
}

/// What the stream of an array on a GPU means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    /// It is the one that the array's library is using at present.
    Current,
    /// The array says that it is ready only on that stream.
    Declared,
    /// The array is ready on it, but its library works on one that it does not reveal.
    Hidden,
}

/// Keeps an array's memory valid.
#[allow(dead_code, reason = "held only to be released")]
pub enum Loan<'py> {
    Object(Bound<'py, PyAny>),
    Buffer(buffer::Export),
    Tensor(dlpack::Managed),
}

/// Reads the arrays of one call.
#[derive(Default)]
pub struct Reader {
    /// CuPy's current stream, which is slow enough to ask for only once.
    cupy: Option<Gpu>,
}

#[derive(Clone, Copy)]
enum Library {
    NumPy,
    /// A subclass of NumPy's array with a `mask`.
    Masked,
    CuPy,
    Torch(Option<dlpack::Exchange>),
    Jax,
    Other,
}

impl Reader {
    pub fn read<'py>(&mut self, field: &str, object: Bound<'py, PyAny>) -> PyResult<View<'py>> {
        let view = match library_of(&object)? {
            Library::NumPy => ndarray::read(&object).map(Some),
            Library::Masked => {
                (ndarray::refuse_mask(&object)).and_then(|()| ndarray::read(&object).map(Some))
            }
            Library::CuPy => cupy::read(&object, &mut self.cupy).map(Some),
            Library::Torch(exchange) => torch::read(&object, exchange).map(Some),
            Library::Jax => read_jax(&object),
            Library::Other => read_by_protocol(&object),
        };
        view.map_err(|cause| unusable(("field", field), &object, cause))?.ok_or_else(|| {
            PyTypeError::new_err(format!(
                "field '{field}' expected an array (NumPy, CuPy, PyTorch, or any with DLPack, the CUDA array \
                 interface or the buffer protocol), but got {}",
                class_of(&object)
            ))
        })
    }
}

/// Refuses an array as a scalar's value where it would be refused as a field's, for what it carries
/// beside its numbers.
pub fn check_scalar(name: &str, object: &Bound<'_, PyAny>) -> PyResult<()> {
    let checked = match library_of(object)? {
        Library::Masked => ndarray::refuse_mask(object),
        Library::Torch(_) => torch::refuse_recorded(object),
        _ => Ok(()),
    };
    checked.map_err(|cause| unusable(("scalar", name), object, cause))
}

pub fn is_cupy(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    Ok(matches!(library_of(object)?, Library::CuPy))
}

fn read_by_protocol<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<View<'py>>> {
    if let Some(view) = cuda_interface::read(object)? {
        return Ok(Some(view));
    }
    match buffer::read(object) {
        Some(view) => Ok(Some(view)),
        None => dlpack::read(object),
    }
}

/// JAX hands out a GPU array's address before it is computed, and its arrays must never change.
fn read_jax<'py>(object: &Bound<'py, PyAny>) -> PyResult<Option<View<'py>>> {
    if class_of(object).ends_with("Tracer") {
        return Err(PyValueError::new_err(
            "JAX is tracing, and does not see a kernel; under jit, grad and vmap, call \
             ps.as_function(kernel)",
        ));
    }
    object.call_method0("block_until_ready")?;
    let mut view = read_by_protocol(object)?;
    view.iter_mut().for_each(|view| view.array.writable = false);
    Ok(view)
}

fn unusable((kind, name): (&str, &str), object: &Bound<'_, PyAny>, cause: PyErr) -> PyErr {
    let py = object.py();
    if !cause.is_instance_of::<PyException>(py) {
        return cause;
    }
    let (class, reason) = (class_of(object), cause.value(py).to_string());
    let error = PyValueError::new_err(format!("{kind} '{name}' cannot use this {class}: {reason}"));
    error.set_cause(py, Some(cause));
    error
}

/// Goes by the names of the class and its bases, so that no library is imported to find out.
fn library_of(object: &Bound<'_, PyAny>) -> PyResult<Library> {
    const MAX_CLASSES: usize = 32;
    static KNOWN: Mutex<Vec<(Py<PyType>, Library)>> = Mutex::new(Vec::new());
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(entry) = known()
        .iter()
        .find(|(class, _)| class.as_ptr() == object.get_type_ptr().cast())
    {
        return Ok(entry.1);
    }
    let (class, mut library) = (object.get_type(), Library::Other);
    for base in class.mro() {
        let name = base.cast_into::<PyType>()?.fully_qualified_name()?;
        library = match name.to_str()? {
            "numpy.ndarray" if class.hasattr("mask")? => Library::Masked,
            "numpy.ndarray" => Library::NumPy,
            "cupy.ndarray" | "cupy._core.core.ndarray" => Library::CuPy,
            "torch.Tensor" => Library::Torch(dlpack::Exchange::of(&class)?),
            name if name.starts_with("jax.") || name.starts_with("jaxlib.") => Library::Jax,
            _ => library,
        };
    }
    let mut known = known();
    if known.len() < MAX_CLASSES {
        known.push((class.unbind(), library));
    }
    Ok(library)
}

/// A GPU in its primary context, which all libraries but PyCUDA use.
fn gpu(ordinal: u32, stream: Stream) -> PyResult<Gpu> {
    let device = Device::get(ordinal).map_err(from_cuda)?;
    Ok(Gpu {
        device,
        context: device.primary_context().map_err(from_cuda)?,
        stream,
    })
}

/// The type of NumPy's kind letter and size.
fn element(kind: u8, size: usize) -> Option<Type> {
    Some(match (kind, size) {
        (b'b', 1) => Type::Bool,
        (b'i', 1) => Type::Int8,
        (b'i', 2) => Type::Int16,
        (b'i', 4) => Type::Int32,
        (b'i', 8) => Type::Int64,
        (b'u', 1) => Type::UInt8,
        (b'u', 2) => Type::UInt16,
        (b'u', 4) => Type::UInt32,
        (b'u', 8) => Type::UInt64,
        (b'f', 2) => Type::Float16,
        (b'f', 4) => Type::Float32,
        (b'f', 8) => Type::Float64,
        _ => return None,
    })
}

/// How an error describes big-endian elements.
fn swapped(ty: Type) -> String {
    format!("{ty} in big-endian byte order")
}

/// All three protocols leave out the strides of a dense row-major array.
fn layout(address: u64, shape: Vec<i64>, strides: Option<Vec<i64>>, element_size: usize) -> Layout {
    match strides {
        Some(strides) => Layout {
            address,
            shape,
            strides,
        },
        None => Layout::row_major(address, &shape, element_size),
    }
}

fn on_host(
    layout: Layout,
    element: Result<Type, String>,
    writable: bool,
    loan: Loan<'_>,
) -> View<'_> {
    let array = ArrayArgument {
        layout,
        element,
        writable,
        place: Place::Host,
    };
    View {
        array,
        ordering: Ordering::Current,
        loan,
        tensor: None,
    }
}
