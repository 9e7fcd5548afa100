//! The shortest time that a machine's ceilings allow for some work. Runs nothing.
//!
//! Each level of the memory hierarchy, the arithmetic units and the overhead of a call give a lower
//! bound on the time. All of them can overlap, so the roof is the largest. Wherever something is
//! not known, the bound takes the side of the kernel, so that no kernel is faster than its roof.

use std::fmt;

use kernroof_machine::{Bandwidths, Machine, Processor};
use kernroof_timing::Cache;
use kernroof_units::{Bytes, BytesPerSecond, Seconds};
use serde::{Serialize, Serializer};

use super::work::Work;

/// What bounds a kernel's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limiter {
    /// The bandwidth of main memory, or of the GPU's own.
    Memory,
    /// The bandwidth of the cache of this level.
    Cache(u8),
    /// The rate of floating-point operations.
    Compute,
    /// The rate of the tensor cores.
    Tensor,
    /// The rate of the link between the host and a GPU.
    Link,
    /// What it costs to launch or call any kernel.
    Overhead,
}

impl fmt::Display for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str("memory"),
            Self::Cache(level) => write!(f, "L{level}"),
            Self::Compute => f.write_str("compute"),
            Self::Tensor => f.write_str("tensor"),
            Self::Link => f.write_str("link"),
            Self::Overhead => f.write_str("overhead"),
        }
    }
}

impl Serialize for Limiter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The time that one resource needs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) struct Bound {
    pub limiter: Limiter,
    #[serde(rename = "time_s")]
    pub time: Seconds,
    /// For memory or a cache, the traffic that has to reach it.
    pub bytes: Option<Bytes>,
}

/// Every bound, the roof first. `cache` is the state of the caches when a call starts.
pub(crate) fn bounds(machine: &Machine, work: &Work, cache: Cache) -> Vec<Bound> {
    let mut bounds = traffic_bounds(machine, work, cache);
    // Of equal bounds, the one furthest out is the cause of the others.
    bounds.reverse();
    let others = [
        (Limiter::Compute, compute_time(machine, work)),
        (Limiter::Overhead, machine.overhead),
    ];
    bounds.extend(others.map(|(limiter, time)| Bound {
        limiter,
        time,
        bytes: None,
    }));
    bounds.sort_by(|a, b| b.time.0.total_cmp(&a.time.0));
    bounds
}

/// The time of the work's traffic if the caches kept none of it.
pub(crate) fn time_through_memory(machine: &Machine, work: &Work) -> Seconds {
    transfer_time(&machine.memory, work.loaded, work.stored, work.updated)
}

fn compute_time(machine: &Machine, work: &Work) -> Seconds {
    let float32 = work.float32 / machine.peaks.float32;
    let float64 = work.float64 / machine.peaks.float64;
    match machine.processor {
        Processor::Cpu { .. } => float32 + float64,
        // Each precision has units of its own.
        Processor::Gpu { .. } => float32.max(float64),
    }
}

fn traffic_bounds(machine: &Machine, work: &Work, cache: Cache) -> Vec<Bound> {
    let caches =
        (machine.caches.iter()).map(|it| (Limiter::Cache(it.level), &it.bandwidths, it.capacity));
    let memory = (Limiter::Memory, &machine.memory, Bytes(0.0));
    // Capacities add up, since a cache need not hold copies of what is further in.
    let mut further_in = Bytes(0.0);
    let bound = |(limiter, rates, capacity): (_, &Bandwidths, _)| {
        let share = share_beyond(further_in, work.resident, rates.working_set);
        further_in = further_in + capacity;
        // Even from cold, results may still be in the caches when the call ends.
        let (loads, stores) = (if cache == Cache::Cold { 1.0 } else { share }, share);
        let loaded = work.loaded * loads;
        let (stored, updated) = (work.stored * stores, work.updated * stores);
        Bound {
            limiter,
            time: transfer_time(rates, loaded, stored, updated),
            bytes: Some(loaded + stored),
        }
    };
    caches.chain([memory]).map(bound).collect()
}

/// The share of the traffic on `resident` bytes that gets past caches of `capacity`.
///
/// At best they keep `capacity` bytes from one call to the next, and the rest has to pass. They did
/// the same when the level's rates were measured on `measured_on` bytes, so the share is relative
/// to that. It rises without a step from 0, where the data fits, to 1.
fn share_beyond(capacity: Bytes, resident: Bytes, measured_on: Bytes) -> f64 {
    if resident <= capacity {
        0.0
    } else if resident >= measured_on {
        1.0
    } else {
        (1.0 - capacity / resident) / (1.0 - capacity / measured_on)
    }
}

/// The time to move a mix of loads and stores, of which `updated` bytes are both.
///
/// As many loads as stores go at the rate of a copy, or of an update. The surplus of either may
/// have to wait its turn, as on one bus, or overlap with them, as where a core has separate queues
/// for the two. Both views agree with the measured mixes, and the shorter time is the bound.
pub(crate) fn transfer_time(
    rates: &Bandwidths,
    loaded: Bytes,
    stored: Bytes,
    updated: Bytes,
) -> Seconds {
    let (more, own_rate, other_rate): (_, BytesPerSecond, _) = match loaded >= stored {
        true => (loaded, rates.read, rates.write),
        false => (stored, rates.write, rates.read),
    };
    let paired = loaded.min(stored);
    let surplus = more - paired;
    let pairs = updated * 2.0 / rates.update + (paired - updated) * 2.0 / rates.copy;
    let in_turn = pairs + surplus / own_rate;
    // If the mix took less than this, adding the missing partners would beat the measured copy.
    let completed = pairs + surplus * 2.0 / rates.copy - surplus / other_rate;
    let overlapped = pairs.max(more / own_rate).max(completed);
    in_turn.min(overlapped)
}

#[cfg(test)]
mod tests {
    use kernroof_units::Flops;

    use super::*;
    use crate::analysis::fixtures::{cpu, rates, sweep};

    /// The same, but with a memory bus that loses time when it turns round.
    fn gpu() -> Machine {
        Machine {
            processor: Processor::Gpu {
                multiprocessors: 1,
                nominal_bandwidth: None,
            },
            memory: rates(5000.0, [4.0, 4.0, 2.0, 2.0]),
            ..cpu()
        }
    }

    fn roof(machine: &Machine, work: Work, cache: Cache) -> (Limiter, f64) {
        let roof = bounds(machine, &work, cache)[0];
        (roof.limiter, (roof.time.0 * 1e6).round() / 1e6)
    }

    fn warm(work: Work) -> (Limiter, f64) {
        roof(&cpu(), work, Cache::Warm)
    }

    #[test]
    fn each_measured_mix_gets_its_own_rate() {
        let update = Work {
            updated: Bytes(8000.0),
            resident: Bytes(8000.0),
            ..sweep(8000.0, 8000.0)
        };
        assert_eq!(warm(sweep(8000.0, 0.0)), (Limiter::Memory, 4000.0));
        assert_eq!(warm(sweep(0.0, 8000.0)), (Limiter::Memory, 8000.0));
        assert_eq!(warm(sweep(8000.0, 8000.0)), (Limiter::Memory, 8000.0));
        assert_eq!(warm(update), (Limiter::Memory, 4000.0));
    }

    #[test]
    fn further_reads_hide_behind_writes_only_where_the_two_overlap() {
        let triad = sweep(16000.0, 8000.0);
        assert_eq!(warm(triad).1, 8000.0);
        assert_eq!(warm(sweep(24000.0, 8000.0)).1, 12000.0);
        assert_eq!(roof(&gpu(), triad, Cache::Warm).1, 8000.0 + 2000.0);
    }

    #[test]
    fn warm_data_is_judged_against_the_cache_that_it_fits() {
        assert_eq!(warm(sweep(32.0, 32.0)), (Limiter::Cache(1), 1.0));
        assert_eq!(warm(sweep(400.0, 400.0)), (Limiter::Cache(2), 50.0));
        assert_eq!(warm(sweep(500.0, 500.0)), (Limiter::Cache(2), 62.5));
    }

    #[test]
    fn of_data_that_fits_in_part_only_the_rest_goes_to_memory() {
        // Half of the data cannot stay, against four fifths when memory was measured.
        let roof = bounds(&cpu(), &sweep(1000.0, 1000.0), Cache::Warm)[0];
        assert_eq!(roof.limiter, Limiter::Memory);
        assert_eq!(
            (roof.bytes, roof.time),
            (Some(Bytes(1250.0)), Seconds(625.0))
        );
    }

    #[test]
    fn the_roof_rises_with_the_size_and_has_no_step() {
        for (machine, cache) in [(cpu(), Cache::Warm), (cpu(), Cache::Cold)] {
            let time = |half: u32| roof(&machine, sweep(half.into(), half.into()), cache).1;
            for half in 1..4000 {
                let rise = time(half + 1) - time(half);
                assert!((0.0..1.5).contains(&rise), "{rise} at {half}");
            }
        }
    }

    #[test]
    fn cold_data_goes_through_memory_except_for_results_that_the_caches_can_keep() {
        let cold = |machine, half| roof(&machine, sweep(half, half), Cache::Cold);
        assert_eq!(cold(cpu(), 400.0), (Limiter::Memory, 200.0));
        assert_eq!(cold(cpu(), 4000.0), (Limiter::Memory, 4000.0));
        assert_eq!(cold(gpu(), 400.0), (Limiter::Memory, 100.0));
    }

    #[test]
    fn each_precision_has_its_own_peak() {
        let work = |float32, float64| Work {
            float32: Flops(float32),
            float64: Flops(float64),
            ..sweep(8.0, 8.0)
        };
        assert_eq!(warm(work(80.0, 0.0)), (Limiter::Compute, 10.0));
        assert_eq!(warm(work(0.0, 80.0)), (Limiter::Compute, 20.0));
        assert_eq!(warm(work(80.0, 80.0)).1, 30.0);
        assert_eq!(roof(&gpu(), work(80.0, 80.0), Cache::Warm).1, 20.0);
    }

    #[test]
    fn a_tiny_kernel_is_limited_by_overhead() {
        assert_eq!(warm(sweep(4.0, 4.0)), (Limiter::Overhead, 0.25));
    }

    #[test]
    fn a_machine_without_known_caches_has_only_memory() {
        let machine = Machine {
            caches: vec![],
            ..cpu()
        };
        let roof = roof(&machine, sweep(32.0, 32.0), Cache::Warm);
        assert_eq!(roof, (Limiter::Memory, 32.0));
    }
}
