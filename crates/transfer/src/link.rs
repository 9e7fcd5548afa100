//! The link between host and GPU as a ceiling: the best that pinned memory reaches.

use kernroof_cuda::{Device, PcieLink};
use kernroof_units::{Bytes, BytesPerSecond, Seconds};

use crate::kinds::Memory;
use crate::rig::Rig;
use crate::{Direction, Engine, MemoryType, Result};

/// The fixed cost of a copy is under 1% of this one's time on PCIe 5.
const BYTES: usize = 64 << 20;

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

/// Measures the link in the device's primary context, with 64 MiB on each side.
pub fn host_link(device: Device) -> Result<HostLink> {
    let rig = Rig::new(device, device)?;
    let (kind, placement) = (MemoryType::Pinned, None);
    let mut buffers = rig.allocate(Memory { kind, placement }, BYTES)?;
    let mut shortest = |direction, bytes, times| -> Result<Seconds> {
        let timings = rig.copy(&mut buffers, (direction, Engine::CopyEngine), bytes, times)?;
        let times = timings.iter().map(|timing| timing.time);
        Ok(times.fold(Seconds(f64::INFINITY), Seconds::min))
    };
    let mut rate = |direction| shortest(direction, BYTES, 16).map(|it| Bytes(BYTES as f64) / it);
    let (to_device, to_host) = (
        rate(Direction::HostToDevice)?,
        rate(Direction::DeviceToHost)?,
    );
    let nominal = device.pcie_link().and_then(PcieLink::nominal_rate);
    Ok(HostLink {
        to_device,
        to_host,
        both_ways: rate(Direction::Bidirectional)?,
        latency: shortest(Direction::HostToDevice, TINY, 100)?,
        nominal: nominal.filter(|&nominal| to_device.max(to_host) <= nominal),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tiny_copy_is_quicker_than_a_large_one_and_slower_per_byte() {
        let device = match Device::get(0) {
            Ok(device) => device,
            Err(reason) => return eprintln!("skipped: {reason}"),
        };
        let link = host_link(device).unwrap();
        for rate in [link.to_device, link.to_host, link.both_ways] {
            let (tiny, large) = (Bytes(TINY as f64) / rate, Bytes(BYTES as f64) / rate);
            assert!(tiny < link.latency && link.latency < large, "{link:?}");
        }
    }
}
