//! NVML, the management library that comes with the driver. Nothing depends on its presence.

use std::ffi::{CString, c_char, c_uint};
use std::path::Path;
use std::sync::OnceLock;

use crate::Device;
use crate::driver::Handle;
use crate::library::{Library, functions};

functions!(Functions {
    fn nvmlInit_v2();
    fn nvmlDeviceGetHandleByIndex_v2(c_uint, *mut Handle);
    fn nvmlDeviceGetCudaComputeCapability(Handle, *mut c_uint, *mut c_uint);
    fn nvmlDeviceGetHandleByUUID(*const c_char, *mut Handle);
    fn nvmlDeviceGetCurrentClocksThrottleReasons(Handle, *mut u64);
    fn nvmlDeviceGetMaxPcieLinkGeneration(Handle, *mut c_uint);
    fn nvmlDeviceGetCurrPcieLinkWidth(Handle, *mut c_uint);
});

static NVML: OnceLock<Option<Functions>> = OnceLock::new();

/// Those of all the machine's GPUs, without initialising CUDA.
pub(crate) fn compute_capabilities() -> Vec<(u32, u32)> {
    let capability = |index| {
        let nvml = NVML.get_or_init(load).as_ref()?;
        let (mut handle, mut major, mut minor) = (0, 0, 0);
        // SAFETY: the pointers are to live integers, and the handle is NVML's.
        let is_known = unsafe {
            (nvml.nvmlDeviceGetHandleByIndex_v2)(index, &mut handle) == 0
                && (nvml.nvmlDeviceGetCudaComputeCapability)(handle, &mut major, &mut minor) == 0
        };
        is_known.then_some((major, minor))
    };
    (0..).map_while(capability).collect()
}

/// The library and its handle for `device`. `None` without it, and on a MIG slice.
pub(crate) fn find(device: Device) -> Option<(&'static Functions, Handle)> {
    let uuid = CString::new(format!("GPU-{}", device.uuid().ok()?)).ok()?;
    let nvml = NVML.get_or_init(load).as_ref()?;
    let mut handle = 0;
    // SAFETY: the pointers are to a C string and to a live handle.
    let status = unsafe { (nvml.nvmlDeviceGetHandleByUUID)(uuid.as_ptr(), &mut handle) };
    (status == 0).then_some((nvml, handle))
}

fn load() -> Option<Functions> {
    let functions = Functions::bind(&Library::open(Path::new("libnvidia-ml.so.1")).ok()?).ok()?;
    // SAFETY: the call takes no arguments. NVML counts its users, so others are not disturbed.
    (unsafe { (functions.nvmlInit_v2)() } == 0).then_some(functions)
}
