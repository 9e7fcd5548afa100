//! The link between host and GPU as a ceiling: the best that pinned memory reaches.

use kernroof_cuda::{Device, PcieLink};
use kernroof_machine::HostLink;
use kernroof_units::{Bytes, Seconds};

use crate::kinds::Memory;
use crate::rig::Rig;
use crate::{Direction, Engine, MemoryType, Result};

/// The fixed cost of a copy is under 1% of this one's time on PCIe 5.
const BYTES: usize = 64 << 20;

/// The rate depends on where the pages lie, which a virtual machine hides, and on other traffic. So
/// several buffers are tried, and the directions take turns.
const PLACES: usize = 4;
const COPIES: usize = 32;

/// The best of several verified copies each way, in the device's primary context. There is no nominal
/// rate without NVML, or if the data takes a faster path than PCIe.
pub fn host_link(device: Device) -> Result<HostLink> {
    let rig = Rig::new(device, device)?;
    let (kind, placement) = (MemoryType::Pinned, None);
    let allocate = |_| rig.allocate(Memory { kind, placement }, BYTES);
    let mut places: Vec<_> = (0..PLACES).map(allocate).collect::<Result<_>>()?;
    let directions = [Direction::HostToDevice, Direction::DeviceToHost];
    let mut shortest = [Seconds(f64::INFINITY); 2];
    for buffers in &mut places {
        for (best, direction) in shortest.iter_mut().zip(directions) {
            for timing in rig.copy(buffers, (direction, Engine::CopyEngine), BYTES, COPIES)? {
                *best = best.min(timing.time);
            }
        }
    }
    let [to_device, to_host] = shortest.map(|time| Bytes(BYTES as f64) / time);
    let nominal = device.pcie_link().and_then(PcieLink::nominal_rate);
    Ok(HostLink {
        to_device,
        to_host,
        nominal: nominal.filter(|&nominal| to_device.max(to_host) <= nominal),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn both_directions_lie_between_the_slowest_link_and_the_gpus_memory_needing_gpu() {
        let device = Device::get(0).unwrap();
        let (link, memory) = (
            host_link(device).unwrap(),
            device.properties().unwrap().peak_bandwidth(),
        );
        for rate in [link.to_device, link.to_host] {
            assert!(1e8 < rate.0 && rate < memory, "{link:?}");
        }
    }
}
