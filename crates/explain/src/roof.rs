//! The shortest time that a machine's ceilings allow for some work. Runs nothing.
//!
//! Each level of the memory hierarchy, the arithmetic units and the overhead of a call give a lower
//! bound on the time. All of them can overlap, so the roof is the largest. Wherever something is
//! not known, the bound takes the side of the kernel, so that no kernel is faster than its roof.

use kernroof_cuda::{Arithmetic, Counts};
use kernroof_machine::{Bandwidths, GpuDetails, Machine, Processor, nominal_tensor_peak};
use kernroof_results::roof::{Bound, Limiter};
use kernroof_timing::Cache;
use kernroof_units::{Bytes, Flops, FlopsPerSecond, Seconds};

use crate::work::Work;

/// How far two measurements of a ceiling may differ.
pub(crate) const CEILING_ERROR: f64 = 0.03;
/// Matrix products beat the measured rate by up to this, on operands that draw less power. Nothing else
/// comes as far.
pub(crate) const ABOVE_ROOF: f64 = 1.15;
/// From this share of the roof on, there is little left to gain.
pub(crate) const NEAR: f64 = 0.85;

/// What has to reach memory, a cache or the link. Over the link, loads go to the device.
#[derive(Clone, Copy)]
pub(crate) struct Traffic {
    pub level: Limiter,
    pub loaded: Bytes,
    pub stored: Bytes,
    /// The part of both that is the same bytes.
    pub updated: Bytes,
}

impl Traffic {
    pub fn new(level: Limiter, loaded: Bytes, stored: Bytes) -> Self {
        let updated = Bytes(0.0);
        Self {
            level,
            loaded,
            stored,
            updated,
        }
    }

    /// `None` if the machine does not describe its level.
    pub fn time(self, machine: &Machine) -> Option<Seconds> {
        let rates = match self.level {
            Limiter::Link => {
                let link = gpu_details(machine)?.host_link?;
                return Some(self.loaded / link.to_device + self.stored / link.to_host);
            }
            Limiter::Cache(level) => {
                &machine
                    .caches
                    .iter()
                    .find(|cache| cache.level == level)?
                    .bandwidths
            }
            _ => &machine.memory,
        };
        Some(transfer_time(rates, self))
    }
}

/// [`bounds`] or [`physical_bounds`].
pub(crate) type Bounds = fn(&Machine, &[Traffic], &[(Arithmetic, Flops)]) -> Vec<Bound>;

/// Every bound, the roof first, and of equal ones the first given. What has no known rate has none.
pub(crate) fn bounds(
    machine: &Machine,
    traffic: &[Traffic],
    operations: &[(Arithmetic, Flops)],
) -> Vec<Bound> {
    let bound = |limiter, time_s, bytes| Bound {
        limiter,
        time_s,
        bytes,
    };
    let moving = traffic.iter().filter_map(|moved| {
        Some(bound(
            moved.level,
            moved.time(machine)?,
            Some(moved.loaded + moved.stored),
        ))
    });
    let computing = [Limiter::Compute, Limiter::Tensor]
        .into_iter()
        .filter_map(|unit| {
            let own = operations
                .iter()
                .filter(|&&(kind, _)| unit_of(kind) == unit);
            let times = own.filter_map(|&(kind, flops)| Some(flops / rate_of(machine, kind)?));
            let time = match machine.processor {
                Processor::Cpu { .. } => times.reduce(std::ops::Add::add),
                // Each precision has units of its own.
                Processor::Gpu { .. } => times.reduce(Seconds::max),
            };
            Some(bound(unit, time?, None))
        });
    let overhead = bound(Limiter::Overhead, least_overhead(machine), None);
    longest_first(moving.chain(computing).chain([overhead]).collect())
}

/// A team's overhead is no bound: it is mostly a wait for the other threads, which is a thousand times
/// as long on a busy computer, and which a call on one thread is spared. No call is as quick as a
/// nanosecond, though.
fn least_overhead(machine: &Machine) -> Seconds {
    match machine.processor {
        Processor::Cpu { threads: 2.. } => machine.overhead.min(Seconds(1e-9)),
        _ => machine.overhead,
    }
}

/// As [`bounds`], at rates that nothing can beat: the nominal ones, or else more than the measured ones.
pub(crate) fn physical_bounds(
    machine: &Machine,
    traffic: &[Traffic],
    operations: &[(Arithmetic, Flops)],
) -> Vec<Bound> {
    let nominal_bandwidth = match machine.processor {
        Processor::Gpu {
            nominal_bandwidth, ..
        } => nominal_bandwidth,
        Processor::Cpu { .. } => None,
    };
    let (nominal, measured): (Vec<_>, Vec<_>) =
        (operations.iter()).partition(|&&(kind, _)| nominal_rate(machine, kind).is_some());
    let products = nominal.into_iter().filter_map(|(kind, flops)| {
        Some(Bound {
            limiter: Limiter::Tensor,
            time_s: flops / nominal_rate(machine, kind)?,
            bytes: None,
        })
    });
    let relaxed = |bound: Bound| {
        let time_s = match (bound.limiter, bound.bytes.zip(nominal_bandwidth)) {
            (Limiter::Memory, Some((bytes, rate))) => bytes / rate,
            _ => bound.time_s / ABOVE_ROOF,
        };
        Bound { time_s, ..bound }
    };
    let others = bounds(machine, traffic, &measured).into_iter().map(relaxed);
    longest_first(others.chain(products).collect())
}

/// The bounds that the counted busy times of a GPU's further units set, on a launch of this `time`.
pub(crate) fn pipe_bounds(counts: &Counts, time: Seconds) -> impl Iterator<Item = Bound> {
    let pipes = counts.pipes.unwrap_or_default();
    let shares = [
        (Limiter::Issue, counts.issue_share),
        (Limiter::Integer, pipes.integer),
        (Limiter::Special, pipes.special),
        (Limiter::Cache(1), pipes.l1),
        (Limiter::Requests, pipes.requests),
        (Limiter::Atomics, pipes.atomics),
    ];
    let busy = shares.into_iter().filter(|&(_, share)| share > 0.0);
    busy.map(move |(limiter, share)| Bound {
        limiter,
        time_s: (counts.time * share).min(time),
        bytes: None,
    })
}

/// Such as `at most 1.3×`. It is rounded up, so that it stays a bound.
pub(crate) fn at_most(gain: f64) -> String {
    format!("at most {:.1}×", (gain * 10.0 - 1e-6).ceil() / 10.0)
}

pub(crate) fn longest_first(mut bounds: Vec<Bound>) -> Vec<Bound> {
    bounds.sort_by(|a, b| b.time_s.0.total_cmp(&a.time_s.0));
    bounds
}

/// The bound on so many times the work.
pub(crate) fn scaled(bound: Bound, factor: f64) -> Bound {
    Bound {
        time_s: bound.time_s * factor,
        bytes: bound.bytes.map(|bytes| bytes * factor),
        ..bound
    }
}

/// The ceiling behind a limiter, in words.
pub(crate) fn ceiling(limiter: Limiter) -> String {
    match limiter {
        Limiter::Compute => "arithmetic".into(),
        Limiter::Tensor => "the tensor cores".into(),
        Limiter::Issue => "the issue of instructions".into(),
        Limiter::Integer => "the integer units".into(),
        Limiter::Special => "the special-function units".into(),
        Limiter::Requests => "L2's rate of requests".into(),
        Limiter::Atomics => "L2's rate of atomics".into(),
        Limiter::Link => "the link to the host".into(),
        Limiter::Overhead => "the time of an empty kernel".into(),
        level => format!("{level} bandwidth"),
    }
}

pub(crate) fn unit_of(arithmetic: Arithmetic) -> Limiter {
    match arithmetic {
        Arithmetic::Tensor(_) => Limiter::Tensor,
        _ => Limiter::Compute,
    }
}

pub(crate) fn gpu_details(machine: &Machine) -> Option<&GpuDetails> {
    machine.details.as_ref()?.gpu.as_ref()
}

pub(crate) fn rate_of(machine: &Machine, arithmetic: Arithmetic) -> Option<FlopsPerSecond> {
    match arithmetic {
        // It is not measured. No architecture is faster than this.
        Arithmetic::Float16 => Some(machine.peaks.float32 * 4.0),
        Arithmetic::Float32 => Some(machine.peaks.float32),
        Arithmetic::Float64 => Some(machine.peaks.float64),
        Arithmetic::Tensor(format) => {
            let mut rates = gpu_details(machine)?.tensor_cores.iter();
            let found = rates.find(|cores| cores.format == format)?;
            Some(found.burst.unwrap_or(found.rate))
        }
    }
}

/// What the tensor cores would reach at the GPU's highest clock.
pub(crate) fn nominal_rate(machine: &Machine, arithmetic: Arithmetic) -> Option<FlopsPerSecond> {
    let bytes = match arithmetic {
        Arithmetic::Tensor("tf32") => 4,
        Arithmetic::Tensor("bf16" | "fp16") => 2,
        Arithmetic::Tensor("fp8" | "int8") => 1,
        _ => return None,
    };
    let Processor::Gpu {
        multiprocessors, ..
    } = machine.processor
    else {
        return None;
    };
    let gpu = gpu_details(machine)?;
    let cycles = gpu.nominal_clock * f64::from(multiprocessors);
    nominal_tensor_peak(gpu.compute_capability, bytes, cycles).filter(|rate| rate.0 > 0.0)
}

/// The bounds on any schedule of `work`. `cache` is the state of the caches when a call starts.
pub(crate) fn bounds_of_work(machine: &Machine, work: &Work, cache: Cache) -> Vec<Bound> {
    let operations = [
        (Arithmetic::Float32, work.float32),
        (Arithmetic::Float64, work.float64),
    ];
    bounds(machine, &least_traffic(machine, work, cache), &operations)
}

/// What the caches cannot keep from each level. The one furthest out, which causes the others, is first.
pub(crate) fn least_traffic(machine: &Machine, work: &Work, cache: Cache) -> Vec<Traffic> {
    let caches = (machine.caches.iter()).map(|cache| (Limiter::Cache(cache.level), cache.capacity));
    let levels = caches.chain([(Limiter::Memory, Bytes(0.0))]);
    // Capacities add up, since a cache need not hold copies of what is further in.
    let (mut traffic, mut further_in) = (Vec::new(), Bytes(0.0));
    for ((level, capacity), rates) in levels.zip(machine.levels()) {
        let share = share_beyond(further_in, work.resident, rates.working_set);
        further_in = further_in + capacity;
        // Even from cold, results may still be in the caches when the call ends.
        let loaded = work.loaded * if cache == Cache::Cold { 1.0 } else { share };
        let (stored, updated) = (work.stored * share, work.updated * share);
        traffic.insert(
            0,
            Traffic {
                level,
                loaded,
                stored,
                updated,
            },
        );
    }
    traffic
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

/// The time to move a mix of loads and stores.
///
/// As many loads as stores go at the rate of a copy, or of an update. The surplus of either may
/// have to wait its turn, as on one bus, or overlap with them, as where a core has separate queues
/// for the two. Both views agree with the measured mixes, and the shorter time is the bound.
fn transfer_time(rates: &Bandwidths, traffic: Traffic) -> Seconds {
    let Traffic {
        loaded,
        stored,
        updated,
        ..
    } = traffic;
    let (more, own_rate, other_rate) = if loaded >= stored {
        (loaded, rates.read, rates.write)
    } else {
        (stored, rates.write, rates.read)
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
    use super::*;
    use crate::analysis::tests::{cpu, rates, sweep};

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
        let roof = bounds_of_work(machine, &work, cache)[0];
        (roof.limiter, (roof.time_s.0 * 1e6).round() / 1e6)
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
        let roof = bounds_of_work(&cpu(), &sweep(1000.0, 1000.0), Cache::Warm)[0];
        assert_eq!(roof.limiter, Limiter::Memory);
        assert_eq!(
            (roof.bytes, roof.time_s),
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
