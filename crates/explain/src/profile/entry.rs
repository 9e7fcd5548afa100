//! One kernel in one launch shape, or one kind of copy: its time, and the roof of what it did.
//!
//! A launch shape does not fix the work: a kernel may loop over any amount with the same grid. The
//! counts hold for the launches that take about as long as the counted one, and no claim is made for
//! the others.

use kernroof_cuda::{Counts, OperationKind, Route, Work};
use kernroof_machine::Machine;
use kernroof_units::order::median;
use kernroof_units::{Bytes, Flops, Seconds};

use super::ceilings::{details, rate_of};
use super::ledger::{Gap, Ledger, Row};
use crate::Limiter;
use crate::analysis::roof::{Bound, transfer_time};

/// Caches and clocks alone make two launches of the same work differ by up to this factor,
const ALIKE: f64 = 1.5;
/// and the profiler adds up to this.
const PROFILER_OVERHEAD: Seconds = Seconds(4e-6);
/// If this share of the launches is alike, the rest are taken for outliers.
const NEARLY_ALL: f64 = 0.8;

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub work: Work,
    pub name: String,
    /// In one call, or in the program.
    pub launches: f64,
    /// The time of all of them.
    pub total: Seconds,
    /// The part of that which stands for the counted launch.
    pub untimed: Seconds,
    /// The time of a typical launch, which the counts and the roof are for.
    pub time: Seconds,
    /// The launches that are like that one.
    pub alike: f64,
    /// Whether `time` is that of the counted launch, for want of another like it.
    pub is_timed_by_counters: bool,
    pub counts: Option<Counts>,
    pub gap: Option<Gap>,
    pub roof: Option<Bound>,
    /// Whether the roof is the tensor cores' busy time, for want of a measured rate.
    pub is_nominal: bool,
}

impl Entry {
    /// `calls` is the number of calls that the ledger holds.
    pub fn of(name: String, (work, row): (&Work, &Row), ledger: &Ledger, calls: u64) -> Self {
        let (counts, timed) = (row.counts(), row.timed as f64);
        let (alike, share) = alike(&row.samples, counts);
        let time = match work.kind {
            OperationKind::Kernel => median(alike).or(counts.map(|it| it.time)),
            _ => Some(row.total / timed),
        };
        let (time, untimed) = (time.unwrap_or_default(), f64::from(row.has_untimed));
        Self {
            work: Work {
                registers: row.registers,
                bytes: (row.bytes.0 / timed).round() as u64,
                ..work.clone()
            },
            name,
            launches: (timed + untimed) / calls as f64,
            total: (row.total + time * untimed) / calls as f64,
            untimed: time * untimed,
            time,
            alike: (share * timed + untimed) / calls as f64,
            is_timed_by_counters: share == 0.0,
            counts: counts.cloned(),
            gap: ledger
                .gap_of(row)
                .filter(|_| work.kind == OperationKind::Kernel),
            roof: None,
            is_nominal: false,
        }
    }

    pub fn is_kernel(&self) -> bool {
        self.work.kind == OperationKind::Kernel
    }

    pub fn crosses_link(&self) -> bool {
        matches!(
            self.work.route,
            Route::ToDevice | Route::ToHost | Route::BetweenDevices
        )
    }

    pub fn is_uneven(&self) -> bool {
        self.alike < 0.999 * self.launches
    }

    /// The time that the counts account for.
    pub fn known_time(&self) -> Seconds {
        match self.is_uneven() {
            true => self.time * self.alike,
            false => self.total,
        }
    }

    pub fn fraction_of_roof(&self) -> Option<f64> {
        Some(self.roof?.time / self.time).filter(|it| it.is_finite())
    }

    /// What all launches together would gain on their roof.
    pub fn saving(&self) -> Seconds {
        let each = self.roof.map(|it| (self.time - it.time).max(Seconds(0.0)));
        (each.unwrap_or_default() * self.alike).min(self.total)
    }

    /// What one launch reads from the GPU's memory, and writes to it.
    pub fn traffic(&self) -> Option<[Bytes; 2]> {
        let (bytes, none) = (Bytes(self.work.bytes as f64), Bytes(0.0));
        match (self.work.kind, self.work.route) {
            (OperationKind::Kernel, _) => {
                (self.counts.as_ref()).map(|it| [it.memory_read, it.memory_written])
            }
            (OperationKind::Fill, _) | (_, Route::ToDevice) => Some([none, bytes]),
            (_, Route::WithinDevice) => Some([bytes, bytes]),
            (_, Route::ToHost | Route::BetweenDevices) => Some([bytes, none]),
            (_, Route::WithinHost | Route::None) => Some([none, none]),
        }
    }

    pub fn bytes(&self) -> Option<Bytes> {
        self.traffic().map(|[read, written]| read + written)
    }

    /// The operations of one launch, outside the tensor cores and on them.
    pub fn flops(&self) -> Option<[Flops; 2]> {
        let operations = &self.counts.as_ref()?.operations;
        Some([Limiter::Compute, Limiter::Tensor].map(|unit| {
            let own = operations.iter().filter(|it| Limiter::of(it.0) == unit);
            own.map(|it| it.1).sum()
        }))
    }

    /// `from_cold` is the traffic of a whole call that starts with a clean cache. Its results stay
    /// there by their share of that, and are never waited for.
    pub fn find_roof(&mut self, machine: &Machine, from_cold: Option<Bytes>) {
        let Some([read, written]) = self.traffic() else {
            return;
        };
        let bound = |limiter, time, bytes| Bound {
            limiter,
            time,
            bytes,
        };
        let through = |rates, read, written| transfer_time(rates, read, written, Bytes(0.0));
        let cache = machine.caches.last().zip(from_cold);
        let staying = cache.map_or(0.0, |(cache, traffic)| (cache.capacity / traffic).min(1.0));
        let leaving = written * (1.0 - staying);
        let memory = through(&machine.memory, read, leaving);
        let mut bounds = vec![bound(Limiter::Memory, memory, Some(read + leaving))];
        if let Some(counts) = &self.counts {
            // A replay disturbs the cache. A launch that beat memory had found its data there.
            let fits = (machine.caches.last()).is_some_and(|it| read.max(written) <= it.capacity);
            bounds.retain(|_| !(fits && memory > self.time));
            bounds.extend(machine.caches.last().map(|it| {
                let time = through(&it.bandwidths, counts.l2_read, counts.l2 - counts.l2_read);
                bound(Limiter::Cache(it.level), time, Some(counts.l2))
            }));
            for &(kind, flops) in &counts.operations {
                let time = rate_of(machine, kind).map(|rate| flops / rate);
                self.is_nominal |= time.is_none();
                let busy = counts.time.min(self.time) * counts.tensor_share;
                bounds.push(bound(Limiter::of(kind), time.unwrap_or(busy), None));
            }
        } else if self.work.kind == OperationKind::Copy && self.work.route != Route::WithinDevice {
            let link = details(machine).and_then(|it| it.host_link);
            let rate = match (self.work.route, link) {
                (Route::ToDevice, Some(link)) => link.to_device,
                (Route::ToHost, Some(link)) => link.to_host,
                _ => return,
            };
            bounds = vec![bound(
                Limiter::Link,
                (read + written) / rate,
                Some(read + written),
            )];
        }
        bounds.push(bound(Limiter::Overhead, machine.overhead, None));
        self.roof = bounds
            .into_iter()
            .reduce(|a, b| if b.time > a.time { b } else { a });
        self.is_nominal &= self.roof.is_some_and(|it| it.limiter == Limiter::Tensor);
    }
}

/// The times that may be of the counted work, and their share of all.
fn alike(samples: &[Seconds], counts: Option<&Counts>) -> (Vec<Seconds>, f64) {
    let Some(counted) = counts.map(|it| it.time) else {
        return (samples.into(), 1.0);
    };
    let near = (counted - PROFILER_OVERHEAD) / ALIKE..=counted * ALIKE;
    let alike = Vec::from_iter(samples.iter().copied().filter(|it| near.contains(it)));
    match alike.len() as f64 / samples.len().max(1) as f64 {
        NEARLY_ALL.. => (samples.into(), 1.0),
        share => (alike, share),
    }
}
