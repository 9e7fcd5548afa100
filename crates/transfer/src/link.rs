//! The link between host and GPU as a ceiling: the best that pinned memory reaches.

use kernroof_cuda::{Device, PcieLink};
use kernroof_units::{Bytes, BytesPerSecond, Seconds};

use crate::kinds::Memory;
use crate::rig::Rig;
use crate::{Direction, Engine, MemoryType, Result};

/// The fixed cost of a copy is under 1% of this one's time on PCIe 5.
const BYTES: usize = 64 << 20;

/// The rate depends on where the pages lie, which a virtual machine hides, and on other traffic. So
/// several buffers are tried, and the directions take turns.
const PLACES: usize = 4;
const COPIES: usize = 32;
/// The copy whose time counts as the latency.
pub(crate) const TINY: usize = 8;

/// The best of several verified copies between pinned memory and a GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct HostLink {
    /// The rate from host to device.
    pub to_device: BytesPerSecond,
    /// The rate from device to host.
    pub to_host: BytesPerSecond,
    /// The sum of both, when they run at once.
    pub both_ways: BytesPerSecond,
    /// The time of a copy of eight bytes to the device, between two events.
    pub latency: Seconds,
    /// The link's rate each way. `None` without NVML, or if the data takes a faster path than PCIe.
    pub nominal: Option<BytesPerSecond>,
}

/// Measures the link in the device's primary context, with 64 MiB on each side at a time.
pub fn host_link(device: Device) -> Result<HostLink> {
    let rig = Rig::new(device, device)?;
    let (kind, placement) = (MemoryType::Pinned, None);
    let allocate = |_| rig.allocate(Memory { kind, placement }, BYTES);
    let mut places: Vec<_> = (0..PLACES).map(allocate).collect::<Result<_>>()?;
    let cases = [
        (Direction::HostToDevice, BYTES),
        (Direction::DeviceToHost, BYTES),
        (Direction::Bidirectional, BYTES),
        (Direction::HostToDevice, TINY),
    ];
    let mut shortest = [Seconds(f64::INFINITY); 4];
    for buffers in &mut places {
        for (best, (direction, bytes)) in shortest.iter_mut().zip(cases) {
            let timings = rig.copy(buffers, (direction, Engine::CopyEngine), bytes, COPIES)?;
            *best = timings.iter().map(|it| it.time).fold(*best, Seconds::min);
        }
    }
    let [to_device, to_host, both_ways, _] = shortest.map(|time| Bytes(BYTES as f64) / time);
    let nominal = device.pcie_link().and_then(PcieLink::nominal_rate);
    Ok(HostLink {
        to_device,
        to_host,
        both_ways,
        latency: shortest[3],
        nominal: nominal.filter(|&nominal| to_device.max(to_host) <= nominal),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn a_tiny_copy_is_quicker_than_a_large_one_and_slower_per_byte_needing_gpu() {
        let device = Device::get(0).unwrap();
        let link = host_link(device).unwrap();
        for rate in [link.to_device, link.to_host, link.both_ways] {
            let (tiny, large) = (Bytes(TINY as f64) / rate, Bytes(BYTES as f64) / rate);
            assert!(tiny < link.latency && link.latency < large, "{link:?}");
        }
    }
}
