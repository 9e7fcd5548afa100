//! How well a multiprocessor's warps keep its resources busy at once.
//!
//! The resident warps are the customers of a closed queueing network, with memory, the schedulers
//! and L1 as stations that serve faster the more customers they have. Buzen's convolution gives the
//! time in which each warp goes round once. The first wave of blocks starts together, so its loads
//! and its arithmetic take turns.

use kernroof_machine::InFlight;
use kernroof_units::Seconds;

use super::device::Device;
use super::hardware::Resource;

/// A launch. The first four times are those for which all its warps keep a resource busy.
pub(super) struct Network {
    pub memory: Seconds,
    pub l2: Seconds,
    pub l1: Seconds,
    pub instructions: Seconds,
    /// The time of one warp's instructions, if each waits for the one before.
    pub chain: Seconds,
    /// How often a warp waits for loads, as its registers hold only so many.
    pub trips: f64,
    pub blocks: f64,
    pub warps: f64,
    /// The most that a multiprocessor holds.
    pub resident_blocks: f64,
}

impl Network {
    /// The time of the launch, and what each resource would take alone.
    pub fn time(&self, device: &Device) -> (Seconds, Vec<(Resource, Seconds)>) {
        let (costs, units) = (&device.costs, device.multiprocessors);
        let copies = if self.memory.0 > 0.0 {
            &costs.memory_copies
        } else {
            &costs.l2_copies
        };
        // The time that each station takes to serve so many warps of one multiprocessor.
        let share = |warps: f64| warps * units / self.warps;
        let loading = |warps| {
            let busy = self.memory.max(self.l2) * share(warps);
            trip(copies, units, busy / self.trips) * self.trips
        };
        let computing = |warps| (self.instructions * share(warps)).max(self.chain);
        let in_l1 = |warps| self.l1 * share(warps);

        let (blocks, block_warps) = (self.blocks / units, self.warps / self.blocks);
        let resident = self.resident_blocks.min(blocks.ceil());
        let warps = resident * block_warps;
        let memory = loading(resident.min(blocks) * block_warps);
        let core = computing(warps).max(in_l1(warps));
        let first_wave = memory.max(core) + memory.min(core) / self.trips;
        let later_waves = blocks.ceil() / resident - 1.0;
        let waves = first_wave + round(warps, &[&loading, &computing, &in_l1]) * later_waves;
        let (starts, alone) = (costs.block * self.blocks, loading(1.0) + self.chain);
        let busy = vec![
            (Resource::Memory, self.memory),
            (Resource::L2, self.l2),
            (Resource::L1, self.l1),
            (Resource::Instructions, self.instructions),
            (Resource::Latency, alone * (1.0 + later_waves)),
            (Resource::Launch, device.overhead + starts),
        ];
        (device.overhead + waves.max(starts + alone), busy)
    }
}

/// How long loads wait when those in flight would keep the level `busy` for so long, as the copies
/// with few resident threads found.
pub(super) fn trip(copies: &[InFlight], multiprocessors: f64, busy: Seconds) -> Seconds {
    let peak = copies
        .iter()
        .map(|copy| copy.rate)
        .fold(copies[0].rate, |a, b| a.max(b));
    let point =
        |copy: &InFlight| [peak, copy.rate].map(|rate| copy.bytes * 2.0 * multiprocessors / rate);
    let mut before = [Seconds(0.0), point(&copies[0])[1]];
    for copy in copies {
        let next = point(copy);
        if busy < next[0] {
            let wait =
                before[1] + (next[1] - before[1]) * ((busy - before[0]) / (next[0] - before[0]));
            return wait.max(busy);
        }
        if copy.rate == peak {
            break;
        }
        before = next;
    }
    busy
}

/// The time in which each of `customers` passes all stations once.
fn round(customers: f64, stations: &[&dyn Fn(f64) -> Seconds]) -> Seconds {
    let count = customers.round().max(1.0) as usize;
    let service = |station: &dyn Fn(f64) -> Seconds, n: usize| station(n as f64).0 / n as f64;
    // In units of the slowest station's service, so that no product overflows.
    let unit = stations
        .iter()
        .map(|station| service(station, count))
        .fold(0.0, f64::max);
    let mut weights = vec![0.0; count + 1];
    weights[0] = 1.0;
    for station in stations {
        let mut own = vec![1.0];
        (1..=count).for_each(|n| own.push(own[n - 1] * service(station, n) / unit));
        weights = (0..=count)
            .map(|n| (0..=n).map(|k| own[k] * weights[n - k]).sum())
            .collect();
    }
    Seconds(customers * unit * weights[count] / weights[count - 1])
}

#[cfg(test)]
mod tests {
    use kernroof_units::{Bytes, BytesPerSecond};

    use super::*;

    #[test]
    fn a_network_has_the_times_of_queueing_theory() {
        let (queue, delay) = (|n: f64| Seconds(2.0 * n), |_| Seconds(6.0));
        let is = |time: Seconds, expected: f64| assert!((time.0 - expected).abs() < 1e-9, "{time}");
        is(round(1.0, &[&queue, &delay]), 8.0);
        // k equal queues: (n + k - 1) services.
        is(round(10.0, &[&queue, &queue, &queue]), 24.0);
        // The machine repairman with two machines: the other one is in repair a quarter of the time.
        is(round(2.0, &[&queue, &delay]), 6.0 + 2.0 * 1.25);
    }

    #[test]
    fn a_wait_runs_from_the_latency_to_the_time_at_the_peak_rate() {
        let copies = [(1.0, 1.0), (4.0, 2.0), (8.0, 1.9)].map(|(bytes, rate)| InFlight {
            bytes: Bytes(bytes),
            rate: BytesPerSecond(rate),
        });
        let waits = [0.1, 1.0, 2.5, 4.0, 6.0].map(|busy| trip(&copies, 1.0, Seconds(busy)).0);
        assert_eq!(waits, [2.0, 2.0, 3.0, 4.0, 6.0]);
    }
}
