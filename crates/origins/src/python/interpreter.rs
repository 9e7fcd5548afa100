//! The interpreter of this process, if it has one, and how to ask it for names without a deadlock.
//!
//! No function here runs Python code, so a thread that holds the GIL never lets go of it.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use kernroof_host::{Library, lock};

use super::frames::{Frame, Layout, Object, type_of, word};

/// Several of the interpreter's switch intervals.
const PATIENCE: Duration = Duration::from_millis(50);
/// After so many waits in vain, what is new stays without a name.
const MOST_REFUSALS: u32 = 20;
/// Lists and dictionaries of modules are not called, so they lie between a caller and its callee.
const DEEPEST_CHILD: usize = 4;
/// `tp_name` in a type.
const TYPE_NAME: usize = 24;

static IS_WAITING: AtomicBool = AtomicBool::new(false);
static REFUSALS: AtomicU32 = AtomicU32::new(0);

macro_rules! functions {
    ($(fn $name:ident($($parameter:ty),*) $(-> $result:ty)?;)*) => {
        #[allow(non_snake_case, reason = "the names are those of Python's headers")]
        struct Functions {
            $($name: unsafe extern "C-unwind" fn($($parameter),*) $(-> $result)?,)*
        }

        impl Functions {
            fn bind(process: &Library) -> Option<Self> {
                // SAFETY: each signature is the one in the headers of CPython 3.10 to 3.14.
                Some(Self { $($name: unsafe { process.symbol(stringify!($name)) }?,)* })
            }
        }
    };
}

functions! {
    fn Py_GetVersion() -> *const c_char;
    fn Py_IsInitialized() -> c_int;
    fn Py_IncRef(Object);
    fn Py_DecRef(Object);
    fn PyGILState_GetThisThreadState() -> usize;
    fn PyGILState_Ensure() -> c_int;
    fn PyGILState_Release(c_int);
    fn PyErr_Occurred() -> Object;
    fn PyErr_Clear();
    fn PyCode_Addr2Line(Object, c_int) -> c_int;
    fn PyObject_GenericGetAttr(Object, Object) -> Object;
    fn PyDict_GetItemString(Object, *const c_char) -> Object;
    fn PyDict_Next(Object, *mut isize, *mut Object, *mut Object) -> c_int;
    fn PySet_Contains(Object, Object) -> c_int;
    fn PySys_GetObject(*const c_char) -> Object;
    fn PyUnicode_FromStringAndSize(*const u8, isize) -> Object;
    fn PyUnicode_AsUTF8AndSize(Object, *mut isize) -> *const u8;
}

pub(super) struct Interpreter {
    functions: Functions,
    /// The state of the thread that holds the GIL. From 3.12 on, it is null for any other thread.
    running_thread: unsafe extern "C" fn() -> usize,
    code_type: Object,
    layout: Layout,
}

/// Proof that the GIL is held.
pub(super) struct Gil<'a>(&'a Functions);

/// A reference that is given up when dropped.
struct Owned<'a>(Object, &'a Functions);

/// An interpreter that is ending makes the threads that wait for its GIL exit, which aborts the process
/// if it unwinds one of Rust's. This stops such a thread for good when it is dropped.
struct Halt;

impl Drop for Halt {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

impl Interpreter {
    pub fn get() -> Option<&'static Self> {
        static FOUND: OnceLock<Option<Interpreter>> = OnceLock::new();
        let found = FOUND.get_or_init(Self::find).as_ref();
        // SAFETY: it can be called at any time.
        found.filter(|found| unsafe { (found.functions.Py_IsInitialized)() } != 0)
    }

    fn find() -> Option<Self> {
        // The empty name is the program, with all that it has loaded globally.
        let process = Library::already_loaded("")?;
        let functions = Functions::bind(&process)?;
        let getters = ["PyThreadState_GetUnchecked", "_PyThreadState_UncheckedGet"];
        // SAFETY: these are the symbols' types, and the version is a static C string.
        unsafe {
            Some(Self {
                layout: Layout::of(CStr::from_ptr((functions.Py_GetVersion)()).to_str().ok()?)?,
                running_thread: getters.iter().find_map(|name| process.symbol(name))?,
                code_type: process.symbol("PyCode_Type")?,
                functions,
            })
        }
    }

    /// Appends those of this thread, the innermost first.
    pub fn read_frames(&self, frames: &mut Vec<Frame>) {
        // SAFETY: the layout is this release's, and the state is this thread's own, or null.
        unsafe {
            let thread = (self.functions.PyGILState_GetThisThreadState)();
            self.layout.read(thread, self.code_type, frames);
        }
    }

    /// # Safety
    /// `code` is alive. Like `faulthandler`, this needs no GIL.
    pub unsafe fn line(&self, code: Object, offset: c_int) -> Option<u32> {
        // SAFETY: the caller's promise.
        u32::try_from(unsafe { (self.functions.PyCode_Addr2Line)(code, offset) }).ok()
    }

    /// Runs `job` with the GIL before it returns, or never.
    ///
    /// The thread that has the GIL may be waiting for a lock of this one's. So another thread waits
    /// for it, and this one only for a while.
    pub fn with_gil(&'static self, job: impl FnOnce(&Gil) + Send + 'static) {
        let functions = &self.functions;
        // SAFETY: the first two need no GIL, and the third is called with it.
        unsafe {
            if (self.running_thread)() == (functions.PyGILState_GetThisThreadState)() {
                if (functions.PyErr_Occurred)() == 0 {
                    job(&Gil(functions));
                }
                return;
            }
        }
        let has_refused = REFUSALS.load(Ordering::Relaxed) >= MOST_REFUSALS;
        if has_refused || IS_WAITING.load(Ordering::Relaxed) {
            return;
        }
        let (job, (done, is_done)) = (Arc::new(Mutex::new(Some(job))), mpsc::channel());
        let offered = Arc::clone(&job);
        let borrower = move || {
            if Self::get().is_none() {
                return;
            }
            let halt = Halt;
            // SAFETY: the interpreter is initialised, and the GIL is given back below.
            let state = unsafe { (functions.PyGILState_Ensure)() };
            std::mem::forget(halt);
            let mut offered = lock(&offered);
            match offered.take() {
                Some(job) => job(&Gil(functions)),
                None => IS_WAITING.store(false, Ordering::Relaxed),
            }
            drop(offered);
            // SAFETY: it is the state from above.
            unsafe { (functions.PyGILState_Release)(state) };
            let _ = done.send(());
        };
        let thread = std::thread::Builder::new().spawn(borrower);
        if thread.is_ok() && is_done.recv_timeout(PATIENCE).is_err() {
            // A job that has begun holds the lock until it ends.
            let mut withdrawn = lock(&job);
            if withdrawn.take().is_some() {
                IS_WAITING.store(true, Ordering::Relaxed);
                REFUSALS.fetch_add(1, Ordering::Relaxed);
            }
        }
    }
}

pub(super) fn forget_refusals() {
    REFUSALS.store(0, Ordering::Relaxed);
}

/// Each method's objects must be alive.
impl Gil<'_> {
    /// Keeps `object` for good, so that its address names nothing else.
    pub unsafe fn keep(&self, object: Object) {
        // SAFETY: the caller's promise.
        unsafe { (self.0.Py_IncRef)(object) }
    }

    pub unsafe fn text_of(&self, object: Object, attribute: &str) -> Option<String> {
        // SAFETY: the caller's promise.
        unsafe { self.text(self.attribute(object, attribute)?.0) }
    }

    /// The `__name__` of the module that has these globals.
    pub unsafe fn module_name(&self, globals: Object) -> Option<String> {
        // SAFETY: the caller's promise. The dictionary keeps the value.
        unsafe { self.text((self.0.PyDict_GetItemString)(globals, c"__name__".as_ptr())) }
    }

    pub fn is_standard(&self, package: &str) -> bool {
        // SAFETY: the GIL is held, and `sys` keeps the set.
        unsafe {
            let all = (self.0.PySys_GetObject)(c"stdlib_module_names".as_ptr());
            let name = self.string(package).filter(|_| all != 0);
            name.is_some_and(|name| (self.0.PySet_Contains)(all, name.0) == 1)
        }
    }

    pub unsafe fn class_name(&self, object: Object) -> String {
        // SAFETY: the caller's promise; each type has a name.
        let name = unsafe { CStr::from_ptr(word(type_of(object) + TYPE_NAME) as *const c_char) };
        name.to_string_lossy().into_owned()
    }

    /// The shortest path from one `torch.nn.Module` to another, such as `layers.3`.
    pub unsafe fn path(&self, parent: Object, child: Object) -> Option<String> {
        // SAFETY: the caller's promise.
        (1..=DEEPEST_CHILD).find_map(|depth| unsafe { self.path_within(parent, child, depth) })
    }

    unsafe fn path_within(&self, parent: Object, child: Object, depth: usize) -> Option<String> {
        // SAFETY: the caller's promise. The dictionary keeps its items, and nothing changes it.
        unsafe {
            let children = self.attribute(parent, "_modules")?;
            let (mut position, mut key, mut value) = (0, 0, 0);
            while (self.0.PyDict_Next)(children.0, &mut position, &mut key, &mut value) != 0 {
                if value == child {
                    return self.text(key);
                }
                if depth > 1
                    && let Some(rest) = self.path_within(value, child, depth - 1)
                {
                    return Some(format!("{}.{rest}", self.text(key)?));
                }
            }
        }
        None
    }

    /// Without a class's `__getattr__`.
    unsafe fn attribute(&self, object: Object, name: &str) -> Option<Owned<'_>> {
        // SAFETY: the caller's promise.
        self.owned(unsafe { (self.0.PyObject_GenericGetAttr)(object, self.string(name)?.0) })
    }

    fn string(&self, text: &str) -> Option<Owned<'_>> {
        let (start, length) = (text.as_ptr(), text.len() as isize);
        // SAFETY: the GIL is held, and these are UTF-8.
        self.owned(unsafe { (self.0.PyUnicode_FromStringAndSize)(start, length) })
    }

    /// `None` for null, and for anything but a string.
    unsafe fn text(&self, object: Object) -> Option<String> {
        let mut length = 0;
        // SAFETY: the caller's promise. The string keeps its bytes.
        unsafe {
            let start =
                (object != 0).then(|| (self.0.PyUnicode_AsUTF8AndSize)(object, &mut length));
            self.checked(start? as usize)?;
            let bytes = std::slice::from_raw_parts(start?, length as usize);
            Some(String::from_utf8_lossy(bytes).into_owned())
        }
    }

    fn owned(&self, result: Object) -> Option<Owned<'_>> {
        self.checked(result).map(|object| Owned(object, self.0))
    }

    /// Null stands for an exception, which is dropped.
    fn checked(&self, result: usize) -> Option<usize> {
        if result == 0 {
            // SAFETY: the GIL is held.
            unsafe { (self.0.PyErr_Clear)() };
        }
        (result != 0).then_some(result)
    }
}

impl Drop for Owned<'_> {
    fn drop(&mut self) {
        // SAFETY: it is a reference of its own, made under the GIL that it borrows from.
        unsafe { (self.1.Py_DecRef)(self.0) }
    }
}
