//! NVML, the management library that comes with the driver. Nothing depends on its presence.

use std::ffi::{CString, c_char, c_int, c_uint};
use std::fmt;
use std::sync::LazyLock;

use kernroof_units::BytesPerSecond;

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

static NVML: LazyLock<Option<Functions>> = LazyLock::new(|| {
    let functions = Functions::bind(&Library::open("libnvidia-ml.so.1").ok()?).ok()?;
    // SAFETY: the call takes no arguments. NVML counts its users, so others are not disturbed.
    (unsafe { (functions.nvmlInit_v2)() } == 0).then_some(functions)
});

/// `SwThermalSlowdown` and `HwThermalSlowdown`.
const HEAT: u64 = 0x20 | 0x40;
/// `HwSlowdown`, which heat may set as well, and `HwPowerBrakeSlowdown`.
const POWER_SUPPLY: u64 = 0x8 | 0x80;

/// Why a GPU runs slower than it should.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slowdown {
    /// It is too hot.
    Heat,
    /// Its power supply has asked it to, or cannot keep up.
    PowerSupply,
}

/// A PCI Express link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PcieLink {
    /// The newest generation that both ends support. An idle link drops to an older one.
    pub generation: u32,
    /// The lanes in use.
    pub lanes: u32,
}

impl PcieLink {
    /// The rate each way after line coding, and before the headers of packets.
    pub fn nominal_rate(self) -> Option<BytesPerSecond> {
        let (gigatransfers, payload) = match self.generation {
            1 => (2.5, 8.0 / 10.0),
            2 => (5.0, 8.0 / 10.0),
            3 => (8.0, 128.0 / 130.0),
            4 => (16.0, 128.0 / 130.0),
            5 => (32.0, 128.0 / 130.0),
            6 => (64.0, 242.0 / 256.0),
            _ => return None,
        };
        let lane = 1e9 * gigatransfers * payload / 8.0;
        Some(BytesPerSecond(lane * f64::from(self.lanes)))
    }
}

impl fmt::Display for PcieLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PCIe {}.0 x{}", self.generation, self.lanes)
    }
}

impl Device {
    /// What slows the GPU down just now. `None` also if NVML cannot tell. The power cap is left out:
    /// it is how a fully loaded GPU normally runs, and some report it idle.
    pub fn slowdown(self) -> Option<Slowdown> {
        match self.ask(|nvml| nvml.nvmlDeviceGetCurrentClocksThrottleReasons)? {
            reasons if reasons & HEAT != 0 => Some(Slowdown::Heat),
            reasons => (reasons & POWER_SUPPLY != 0).then_some(Slowdown::PowerSupply),
        }
    }

    /// The link to the host. `None` if NVML cannot tell.
    pub fn pcie_link(self) -> Option<PcieLink> {
        let generation = self.ask(|nvml| nvml.nvmlDeviceGetMaxPcieLinkGeneration)?;
        let lanes = self.ask(|nvml| nvml.nvmlDeviceGetCurrPcieLinkWidth)?;
        (lanes > 0).then_some(PcieLink { generation, lanes })
    }

    /// One figure. `None` without the library, and on a MIG slice.
    fn ask<T: Default>(
        self,
        query: fn(&Functions) -> unsafe extern "C" fn(Handle, *mut T) -> c_int,
    ) -> Option<T> {
        let uuid = CString::new(format!("GPU-{}", self.uuid().ok()?)).ok()?;
        let (nvml, mut handle, mut answer) = (NVML.as_ref()?, 0, T::default());
        // SAFETY: the pointers are to a C string and to live values, and the handle is NVML's.
        let is_known = unsafe {
            (nvml.nvmlDeviceGetHandleByUUID)(uuid.as_ptr(), &mut handle) == 0
                && query(nvml)(handle, &mut answer) == 0
        };
        is_known.then_some(answer)
    }
}

/// Those of all the machine's GPUs, without initialising CUDA.
pub(crate) fn compute_capabilities() -> Vec<(u32, u32)> {
    let capability = |index| {
        let nvml = NVML.as_ref()?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nominal_rates_are_the_published_ones() {
        let rate = |generation, lanes| {
            let rate = PcieLink { generation, lanes }.nominal_rate();
            rate.map(|rate| rate.to_string())
        };
        assert_eq!(rate(2, 8).unwrap(), "4.00 GB/s");
        assert_eq!(rate(3, 16).unwrap(), "15.8 GB/s");
        assert_eq!(rate(5, 16).unwrap(), "63.0 GB/s");
        assert_eq!(rate(0, 16), None);
    }
}
