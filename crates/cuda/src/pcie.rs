//! The PCI Express link between a GPU and its host.

use std::fmt;

use kernroof_units::BytesPerSecond;

use crate::{Device, nvml};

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
    /// The link to the host. `None` if NVML is missing or cannot tell.
    pub fn pcie_link(self) -> Option<PcieLink> {
        let (nvml, device) = nvml::find(self)?;
        let (mut generation, mut lanes) = (0, 0);
        // SAFETY: the pointers are to live integers, and the handle is NVML's.
        let is_known = unsafe {
            (nvml.nvmlDeviceGetMaxPcieLinkGeneration)(device, &mut generation) == 0
                && (nvml.nvmlDeviceGetCurrPcieLinkWidth)(device, &mut lanes) == 0
        };
        (is_known && lanes > 0).then_some(PcieLink { generation, lanes })
    }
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
