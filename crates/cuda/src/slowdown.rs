//! Whether a GPU is holding its clocks down to protect itself, by NVML, which comes with the driver.
//!
//! The power cap is left out: it is how a fully loaded GPU normally runs, and some report it idle.

use std::ffi::{CString, c_char};
use std::path::Path;
use std::sync::OnceLock;

use crate::Device;
use crate::driver::Handle;
use crate::library::{Library, functions};

/// `SwThermalSlowdown` and `HwThermalSlowdown`.
const HEAT: u64 = 0x20 | 0x40;
/// `HwSlowdown`, which heat may set as well, and `HwPowerBrakeSlowdown`.
const POWER_SUPPLY: u64 = 0x8 | 0x80;

functions!(Functions {
    fn nvmlInit_v2();
    fn nvmlDeviceGetHandleByUUID(*const c_char, *mut Handle);
    fn nvmlDeviceGetCurrentClocksThrottleReasons(Handle, *mut u64);
});

/// Why a GPU runs slower than it should.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slowdown {
    /// It is too hot.
    Heat,
    /// Its power supply has asked it to, or cannot keep up.
    PowerSupply,
}

impl Device {
    /// What slows the GPU down just now. `None` also if NVML cannot tell, as on a MIG slice.
    pub fn slowdown(self) -> Option<Slowdown> {
        static NVML: OnceLock<Option<Functions>> = OnceLock::new();
        let uuid = CString::new(format!("GPU-{}", self.uuid().ok()?)).ok()?;
        let nvml = NVML.get_or_init(load).as_ref()?;
        let (mut device, mut reasons) = (0, 0);
        // SAFETY: the pointers are to a C string and to live integers, and the handle is NVML's.
        let is_known = unsafe {
            (nvml.nvmlDeviceGetHandleByUUID)(uuid.as_ptr(), &mut device) == 0
                && (nvml.nvmlDeviceGetCurrentClocksThrottleReasons)(device, &mut reasons) == 0
        };
        [
            (HEAT, Slowdown::Heat),
            (POWER_SUPPLY, Slowdown::PowerSupply),
        ]
        .into_iter()
        .find_map(|(bits, cause)| (is_known && reasons & bits != 0).then_some(cause))
    }
}

fn load() -> Option<Functions> {
    let functions = Functions::bind(&Library::open(Path::new("libnvidia-ml.so.1")).ok()?).ok()?;
    // SAFETY: the call takes no arguments. NVML counts its users, so others are not disturbed.
    (unsafe { (functions.nvmlInit_v2)() } == 0).then_some(functions)
}
