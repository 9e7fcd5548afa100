//! The handler through which XLA calls a function, on its own stream and without the interpreter.
//!
//! The structs are the leading parts of those in XLA's `ffi/api/c_api.h`, which only ever grow at their ends.
//! A call has one attribute, the key of a way. Its arguments and results are that way's operands, but the
//! way back has the saved bytes as its last argument.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{null, null_mut};
use std::sync::{Arc, Mutex, PoisonError};

use kernroof_cuda::{Device, Stream};
use kernroof_ir::Layout;
use kernroof_runtime::{Function, Gpu, Place};
use pyo3::prelude::*;

use super::Way;

const METADATA: c_int = 1;
const INVALID_ARGUMENT: c_int = 3;
/// The major and minor version of the interface that these structs are from.
const VERSION: [c_int; 2] = [0, 3];

static WAYS: Mutex<BTreeMap<u64, (Arc<Function>, Way)>> = Mutex::new(BTreeMap::new());

/// What most structs start with.
#[repr(C)]
struct Header {
    size: usize,
    extension: *const Extension,
}

#[repr(C)]
struct Extension {
    size: usize,
    kind: c_int,
    next: *const Extension,
    /// If that is its kind.
    metadata: *mut Metadata,
}

#[repr(C)]
struct Metadata {
    size: usize,
    version: Version,
    traits: u32,
}

#[repr(C)]
struct Version {
    header: Header,
    numbers: [c_int; 2],
}

#[repr(C)]
struct Api {
    header: Header,
    version: Version,
    internal: *const c_void,
    create_error: unsafe extern "C" fn(*mut NewError) -> *mut c_void,
    unused: [*const c_void; 3],
    get_stream: unsafe extern "C" fn(*mut StreamQuery) -> *mut c_void,
}

#[repr(C)]
struct NewError {
    header: Header,
    message: *const c_char,
    code: c_int,
}

#[repr(C)]
struct StreamQuery {
    header: Header,
    context: *mut c_void,
    stream: *mut c_void,
}

#[repr(C)]
struct Buffer {
    header: Header,
    dtype: c_int,
    data: *mut c_void,
    rank: i64,
    shape: *const i64,
}

#[repr(C)]
struct Buffers {
    header: Header,
    count: i64,
    kinds: *const c_int,
    buffers: *const *const Buffer,
}

#[repr(C)]
struct Scalar {
    dtype: c_int,
    value: *const u64,
}

#[repr(C)]
struct Attributes {
    header: Header,
    count: i64,
    kinds: *const c_int,
    names: *const c_void,
    values: *const *const Scalar,
}

#[repr(C)]
struct Frame {
    header: Header,
    api: *const Api,
    context: *mut c_void,
    stage: c_int,
    arguments: Buffers,
    results: Buffers,
    attributes: Attributes,
}

impl Header {
    fn of<T>() -> Self {
        Self {
            size: size_of::<T>(),
            extension: null(),
        }
    }
}

/// The keys of both ways. They differ from process to process, as XLA may keep compiled calls on disk.
pub fn register(function: &Arc<Function>, random: u64) -> [u64; 2] {
    [Way::Forward, Way::Backward].map(|way| {
        let key = 2 * random + way as u64;
        (WAYS.lock().unwrap_or_else(PoisonError::into_inner)).insert(key, (function.clone(), way));
        key
    })
}

/// A capsule with the handler for a GPU, or else for the CPU.
#[pyfunction]
pub fn xla_handler(py: Python<'_>, on_gpu: bool) -> PyResult<Bound<'_, PyAny>> {
    let handler = if on_gpu {
        handle::<true>
    } else {
        handle::<false>
    };
    // SAFETY: the pointer is valid for good, and the call gives a new reference or an error.
    unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            pyo3::ffi::PyCapsule_New(handler as *mut c_void, null(), None),
        )
    }
}

/// # Safety
/// XLA calls it, for an operation that the package has made for that key.
unsafe extern "C" fn handle<const ON_GPU: bool>(frame: *const Frame) -> *mut c_void {
    // SAFETY: XLA keeps all that a frame points to alive for the call.
    unsafe {
        let frame = &*frame;
        if let Some(extension) = frame
            .header
            .extension
            .as_ref()
            .filter(|own| own.kind == METADATA)
        {
            let version = Version {
                header: Header::of::<Version>(),
                numbers: VERSION,
            };
            ((*extension.metadata).version, (*extension.metadata).traits) = (version, 0);
            return null_mut();
        }
        let message = match catch_unwind(AssertUnwindSafe(|| execute(frame, ON_GPU))) {
            Ok(Ok(())) => return null_mut(),
            Ok(Err(cause)) => cause.to_string(),
            Err(_) => "kernroof has failed; please report this".into(),
        };
        let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
        let (header, message) = (Header::of::<NewError>(), message.as_ptr());
        ((*frame.api).create_error)(&mut NewError {
            header,
            message,
            code: INVALID_ARGUMENT,
        })
    }
}

/// # Safety
/// As for [`handle`].
unsafe fn execute(frame: &Frame, on_gpu: bool) -> Result<(), Box<dyn std::error::Error>> {
    // SAFETY: the operation has that one attribute, and only buffers as its arguments and results.
    let (key, mut buffers) = unsafe {
        let all = [&frame.arguments, &frame.results].into_iter();
        let buffers = all.flat_map(|own| (0..own.count as usize).map(|at| &**own.buffers.add(at)));
        (*(**frame.attributes.values).value, Vec::from_iter(buffers))
    };
    let way = WAYS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .get(&key)
        .cloned();
    let (function, way) =
        way.ok_or("a kernroof function runs only in the process that has traced it")?;
    if way == Way::Backward {
        let last = buffers.len() - 1;
        buffers[frame.arguments.count as usize - 1..last].rotate_left(1);
    }
    let forms = way
        .arrays(&function)
        .into_iter()
        .flatten()
        .map(|array| Some(function.form(array).0));
    let layout = |(buffer, form): (&&Buffer, Option<&Layout>)| {
        // SAFETY: a buffer has that many lengths.
        let lengths = (0..buffer.rank as usize).map(|axis| unsafe { *buffer.shape.add(axis) });
        let own = Layout::row_major(buffer.data as u64, &Vec::from_iter(lengths), 1);
        // A form has an axis for the parts of complex numbers, and none for a result.
        let is_alike = |form: &&Layout| {
            form.shape.starts_with(&own.shape) || own.shape.iter().all(|&length| length == 1)
        };
        form.filter(is_alike).map_or(own.clone(), |form| Layout {
            address: own.address,
            ..form.clone()
        })
    };
    let layouts = Vec::from_iter(buffers.iter().zip(forms.chain([None; 2])).map(layout));
    let mut place = Place::Host;
    if on_gpu {
        let (header, context) = (Header::of::<StreamQuery>(), frame.context);
        let mut query = StreamQuery {
            header,
            context,
            stream: null_mut(),
        };
        // SAFETY: the query is whole.
        if !unsafe { ((*frame.api).get_stream)(&mut query) }.is_null() {
            return Err("XLA has not told its stream".into());
        }
        // SAFETY: it is XLA's, which outlives the call.
        let (device, stream) = (Device::current()?, unsafe {
            Stream::from_raw(query.stream as usize)
        });
        place = Place::Gpu(Gpu {
            device,
            context: device.primary_context()?,
            stream,
        });
    }
    // SAFETY: XLA keeps the buffers, whose types the package has checked, until its stream has passed the call.
    Ok(unsafe {
        way.go(
            &function,
            &layouts,
            place,
            &mut || ControlFlow::Continue(()),
        )
    }?)
}
