//! Whether a GPU is holding its clocks down to protect itself, by NVML, which comes with the driver.
//!
//! The power cap is left out: it is how a fully loaded GPU normally runs, and some report it idle.

use crate::{Device, nvml};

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

impl Device {
    /// What slows the GPU down just now. `None` also if NVML cannot tell, as on a MIG slice.
    pub fn slowdown(self) -> Option<Slowdown> {
        let (nvml, device) = nvml::find(self)?;
        let mut reasons = 0;
        // SAFETY: the pointer is to a live integer, and the handle is NVML's.
        let is_known =
            unsafe { (nvml.nvmlDeviceGetCurrentClocksThrottleReasons)(device, &mut reasons) } == 0;
        [
            (HEAT, Slowdown::Heat),
            (POWER_SUPPLY, Slowdown::PowerSupply),
        ]
        .into_iter()
        .find_map(|(bits, cause)| (is_known && reasons & bits != 0).then_some(cause))
    }
}
