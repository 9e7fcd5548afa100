//! The driver's functions, and its initialisation.
//!
//! Loading the driver is harmless, but initialising it costs time and spoils later forks, so the
//! two are separate steps. Every call goes through [`driver`], which refuses in a forked child;
//! so do the destructors, which then leave the parent's resources alone.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use kernroof_host::{after_each_fork, file_of};

use crate::library::{Library, LibraryInfo, functions, text_at};
use crate::sync::get_or_make;
use crate::{Error, Result, Version};

/// A context, stream, event, library or kernel. The driver treats them as opaque pointers.
pub(crate) type Handle = usize;

const NOT_INITIALIZED: c_int = 3;
const STUB_LIBRARY: c_int = 34;
const NO_DEVICE: c_int = 100;
pub(crate) const NOT_FOUND: c_int = 500;

const SONAME: &str = "libcuda.so.1";
const STUB: &str = "the libcuda.so.1 on the loader's path is the toolkit's stub";

functions!(Driver {
    fn cuInit(c_uint);
    fn cuGetErrorName(c_int, *mut *const c_char);
    fn cuGetErrorString(c_int, *mut *const c_char);
    fn cuDeviceGetCount(*mut c_int);
    fn cuDeviceGet(*mut c_int, c_int);
    fn cuDeviceGetName(*mut c_char, c_int, c_int);
    fn cuDeviceGetUuid_v2(*mut [u8; 16], c_int);
    fn cuDeviceGetAttribute(*mut c_int, c_int, c_int);
    fn cuDeviceGetPCIBusId(*mut c_char, c_int, c_int);
    fn cuDeviceCanAccessPeer(*mut c_int, c_int, c_int);
    fn cuDeviceTotalMem_v2(*mut usize, c_int);
    fn cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    fn cuDevicePrimaryCtxGetState(c_int, *mut c_uint, *mut c_int);
    fn cuCtxGetCurrent(*mut Handle);
    fn cuCtxGetDevice(*mut c_int);
    fn cuCtxPushCurrent_v2(Handle);
    fn cuCtxPopCurrent_v2(*mut Handle);
    fn cuCtxSynchronize();
    fn cuCtxResetPersistingL2Cache();
    fn cuCtxEnablePeerAccess(Handle, c_uint);
    fn cuCtxDisablePeerAccess(Handle);
    fn cuCtxGetSharedMemConfig(*mut c_int);
    fn cuProfilerStart();
    fn cuProfilerStop();
    fn cuStreamCreate(*mut Handle, c_uint);
    fn cuStreamDestroy_v2(Handle);
    fn cuStreamSynchronize(Handle);
    fn cuStreamWaitEvent(Handle, Handle, c_uint);
    fn cuStreamIsCapturing(Handle, *mut c_int);
    fn cuStreamBeginCapture_v2(Handle, c_int);
    fn cuStreamEndCapture(Handle, *mut Handle);
    fn cuGraphInstantiateWithFlags(*mut Handle, Handle, u64);
    fn cuGraphLaunch(Handle, Handle);
    fn cuGraphExecDestroy(Handle);
    fn cuGraphDestroy(Handle);
    fn cuEventCreate(*mut Handle, c_uint);
    fn cuEventDestroy_v2(Handle);
    fn cuEventRecord(Handle, Handle);
    fn cuEventSynchronize(Handle);
    fn cuEventElapsedTime(*mut f32, Handle, Handle);
    fn cuLibraryLoadData(
        *mut Handle, *const c_void,
        *mut c_int, *mut *mut c_void, c_uint,
        *mut c_int, *mut *mut c_void, c_uint,
    );
    fn cuLibraryUnload(Handle);
    fn cuLibraryGetKernel(*mut Handle, Handle, *const c_char);
    fn cuFuncGetAttribute(*mut c_int, c_int, Handle);
    fn cuKernelGetAttribute(*mut c_int, c_int, Handle, c_int);
    fn cuKernelSetAttribute(c_int, c_int, Handle, c_int);
    fn cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint,
        c_uint, Handle, *mut *mut c_void, *mut *mut c_void,
    );
    fn cuPointerGetAttributes(c_uint, *mut c_int, *mut *mut c_void, u64);
    fn cuMemGetInfo_v2(*mut usize, *mut usize);
    fn cuMemAlloc_v2(*mut u64, usize);
    fn cuMemFree_v2(u64);
    fn cuMemPoolCreate(*mut Handle, *const c_void);
    fn cuMemPoolSetAttribute(Handle, c_int, *mut c_void);
    fn cuMemAllocFromPoolAsync(*mut u64, usize, Handle, Handle);
    fn cuMemAllocAsync(*mut u64, usize, Handle);
    fn cuMemFreeAsync(u64, Handle);
    fn cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    fn cuMemFreeHost(*mut c_void);
    fn cuMemHostRegister_v2(*mut c_void, usize, c_uint);
    fn cuMemHostUnregister(*mut c_void);
    fn cuMemHostGetDevicePointer_v2(*mut u64, *mut c_void, c_uint);
    fn cuMemAllocManaged(*mut u64, usize, c_uint);
    fn cuMemcpyAsync(u64, u64, usize, Handle);
    fn cuMemcpyHtoD_v2(u64, *const c_void, usize);
    fn cuMemcpyDtoH_v2(*mut c_void, u64, usize);
    fn cuMemcpyDtoDAsync_v2(u64, u64, usize, Handle);
    fn cuMemsetD8Async(u64, u8, usize, Handle);
});

/// Calls a function of the initialised driver, and turns its status into a `Result`.
macro_rules! call {
    ($name:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::driver().and_then(|driver| {
            driver.check(stringify!($name), (driver.$name)($($argument),*))
        })
    };
}
pub(crate) use call;

struct Loaded {
    functions: Driver,
    info: LibraryInfo,
}

static LOADED: OnceLock<Loaded> = OnceLock::new();
static INITIALISED: OnceLock<&'static Driver> = OnceLock::new();
static FORKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    static IS_IN_INIT: Cell<bool> = const { Cell::new(false) };
}

/// Runs `act` for an injected library's entry point, which is inside `cuInit` and must not ask about that.
pub fn during_initialisation<T>(act: impl FnOnce() -> T) -> T {
    IS_IN_INIT.set(true);
    let outcome = act();
    IS_IN_INIT.set(false);
    outcome
}

/// The driver's file and the newest CUDA release that it supports. Does not initialise CUDA.
pub fn driver_library() -> Result<LibraryInfo> {
    Ok(load()?.info.clone())
}

/// Whether anything in this process has initialised CUDA. Loads and initialises nothing.
pub fn driver_is_initialised() -> bool {
    if is_forked() || IS_IN_INIT.get() || Library::already_loaded(SONAME).is_none() {
        return false;
    }
    let mut count = 0;
    // SAFETY: the pointer is to a live integer. Before cuInit the call only reports an error.
    load().is_ok_and(|loaded| unsafe { (loaded.functions.cuDeviceGetCount)(&mut count) } == 0)
}

/// The driver, initialised on first use.
#[inline]
pub(crate) fn driver() -> Result<&'static Driver> {
    match INITIALISED.get() {
        _ if is_forked() => Err(Error::Forked),
        Some(driver) => Ok(driver),
        None => initialise(),
    }
}

#[inline]
pub(crate) fn is_forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}

fn load() -> Result<&'static Loaded> {
    get_or_make(&LOADED, || {
        let library = Library::open(SONAME).map_err(no_driver)?;
        let version = supported_version(&library)?;
        if version.major < 12 {
            return Err(Error::DriverTooOld { found: version });
        }
        let functions = Driver::bind(&library)?;
        let path = file_of(functions.cuInit as *const c_void);
        let info = LibraryInfo { path, version };
        Ok(Loaded { functions, info })
    })
}

/// Asked before the other functions are bound, since an old driver lacks some of them.
fn supported_version(library: &Library) -> Result<Version> {
    type Ask = unsafe extern "C" fn(*mut u32) -> c_int;
    let mut number = 0;
    // SAFETY: this is the header's signature, and the call is allowed before cuInit.
    if unsafe { library.function::<Ask>("cuDriverGetVersion")?(&mut number) } != 0 {
        return Err(no_driver(STUB));
    }
    Ok(Version {
        major: number / 1000,
        minor: number % 1000 / 10,
    })
}

fn no_driver(reason: impl ToString) -> Error {
    let reason = reason.to_string();
    Error::NoDriver { reason }
}

#[cold]
fn initialise() -> Result<&'static Driver> {
    extern "C" fn mark_forked() {
        FORKED.store(true, Ordering::Relaxed);
    }

    let driver = &load()?.functions;
    // SAFETY: cuInit may be called at any time, from any thread, and more than once.
    match unsafe { (driver.cuInit)(0) } {
        NO_DEVICE => return Err(Error::NoDevice),
        STUB_LIBRARY => return Err(no_driver(STUB)),
        // This is cuInit's answer when another library initialised CUDA before a fork.
        NOT_INITIALIZED => return Err(Error::Forked),
        status => driver.check("cuInit", status)?,
    }
    Ok(INITIALISED.get_or_init(|| {
        // SAFETY: the handler only stores to an atomic, which is allowed after a fork.
        unsafe { after_each_fork(mark_forked) };
        driver
    }))
}

impl Driver {
    #[inline]
    pub(crate) fn check(&self, call: &'static str, status: c_int) -> Result<()> {
        match status {
            0 => Ok(()),
            code => Err(self.failure(call, code)),
        }
    }

    #[cold]
    fn failure(&self, call: &'static str, code: c_int) -> Error {
        let [name, description] = [self.cuGetErrorName, self.cuGetErrorString].map(|describe| {
            let mut text = ptr::null();
            // SAFETY: both functions store null or a static C string.
            unsafe {
                describe(code, &mut text);
                text_at(text)
            }
        });
        Error::Driver {
            call,
            code,
            name,
            description,
        }
    }
}
