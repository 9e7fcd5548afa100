//! One kernel in one launch shape, or one kind of copy: its time, and the roof of what it did, and why it is slow.
//!
//! A kernel without counts has the roof of its estimate, unless it beats that. Where its operations were
//! not counted, the time for which its units were busy takes their place.

use kernroof_causes::{Evidence, bound_gains, causes};
use kernroof_cuda::{Arithmetic, Counts, OperationKind, Route, Work, demangled};
use kernroof_machine::Machine;
use kernroof_origins::Estimate;
use kernroof_results::causes::{Cause, CauseKind};
use kernroof_results::code::{Code, Language};
use kernroof_results::finding::{Finding, Kernel, KernelTimer, Launches, Subject, Transfer};
use kernroof_results::launches::{Origin, Span};
use kernroof_results::roof::{Bound, Limiter};
use kernroof_units::{Bytes, Flops, Seconds};

use super::code::is_a_librarys;
use super::devices::Device;
use super::needed::Known;
use super::sourced::{self, Sourced};
use super::table::{Row, Table};
use super::trace::hints::waits;
use crate::roof::{
    ABOVE_ROOF, CEILING_ERROR, Traffic, bounds, longest_first, nominal_rate, pipe_bounds, rate_of,
    scaled, unit_of,
};
use crate::warning::Uncounted;

/// A kernel that is this much faster than a measured rate allows shows that rate to be too low for it.
const MOST_OF_ROOF: f64 = 1.03;

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub work: Work,
    pub name: String,
    /// In one call, or in the program.
    pub launches: f64,
    /// The time of all of them.
    pub total: Seconds,
    /// The part of that which stands for the counted launches.
    pub untimed: Seconds,
    /// The time of a typical launch, which the counts and the roof are for.
    pub time: Seconds,
    timer: KernelTimer,
    pub counts: Option<Counts>,
    /// Whether they have all operations.
    pub has_operations: bool,
    /// From its operator's shapes.
    pub estimate: Option<Estimate>,
    /// Its language, what its instructions show, and its hot lines.
    pub code: Option<Code>,
    pub sourced: Vec<Sourced>,
    origins: Vec<Origin>,
    pub spans: Vec<Span>,
    pub uncounted: Option<Uncounted>,
    /// The roof first.
    pub bounds: Vec<Bound>,
    /// The roof of the work that it needs.
    pub needed: Option<Bound>,
    pub causes: Vec<Cause>,
    /// Whether the roof is a unit's busy time or its nominal rate, for want of a measured rate or of
    /// counted operations.
    is_nominal: bool,
}

impl Entry {
    pub fn of(name: String, row: &Row, table: &Table) -> Self {
        let (counts, mean) = (row.counts(), sourced::mean(row, &table.sources));
        let of_estimate = mean.and_then(|mean| mean.time).filter(|_| counts.is_none());
        let is_kernel = row.work.kind == OperationKind::Kernel;
        let sourced = sourced::sourced(row, &table.sources);
        let origins = sourced::origins(&sourced);
        Self {
            work: row.work.clone(),
            name,
            launches: row.all.launches,
            total: row.all.total,
            untimed: row.untimed,
            time: of_estimate.filter(|_| is_kernel).unwrap_or(row.time),
            timer: if row.is_timed {
                KernelTimer::Cupti
            } else {
                KernelTimer::Counters
            },
            counts: counts.cloned(),
            has_operations: row.has_operations,
            estimate: mean.map(|mean| mean.work),
            spans: sourced::spans(row, &table.sources, &origins),
            code: row.code.clone(),
            sourced,
            origins,
            uncounted: row.counts.clone().err().filter(|_| is_kernel),
            bounds: Vec::new(),
            needed: None,
            causes: Vec::new(),
            is_nominal: false,
        }
    }

    pub fn is_kernel(&self) -> bool {
        self.work.kind == OperationKind::Kernel
    }

    /// Whether its work is known only from its operator's shapes.
    pub fn is_estimated(&self) -> bool {
        self.counts.is_none() && self.estimate.is_some()
    }

    /// Those of one launch. An estimate has only those of a product.
    pub fn operations(&self) -> Option<Vec<(Arithmetic, Flops)>> {
        let counted = (self.counts.as_ref())
            .filter(|_| self.has_operations)
            .map(|counts| counts.operations.clone());
        counted.or_else(|| {
            let product = self.estimate?.product?;
            Some(vec![(product.unit.arithmetic(), product.flops)])
        })
    }

    pub fn crosses_link(&self) -> bool {
        matches!(
            self.work.route,
            Route::ToDevice | Route::ToHost | Route::BetweenDevices
        )
    }

    pub fn limiter(&self) -> Option<Limiter> {
        self.bounds.first().map(|roof| roof.limiter)
    }

    /// What all launches together would gain on their roof.
    pub fn saving(&self) -> Seconds {
        let each = self
            .bounds
            .first()
            .map(|roof| (self.time - roof.time_s).max(Seconds(0.0)));
        (each.unwrap_or_default() * self.launches).min(self.total)
    }

    /// What they would gain without the first of its causes that its user can mend.
    pub fn saving_by_cause(&self) -> Seconds {
        let gain = self.mendable_causes().next().and_then(|cause| cause.gain);
        self.total * gain.map_or(0.0, |gain| 1.0 - 1.0 / gain)
    }

    /// What one launch reads from the GPU's memory, and writes to it.
    pub fn traffic(&self) -> Option<[Bytes; 2]> {
        let (bytes, none) = (Bytes(self.work.bytes as f64), Bytes(0.0));
        match (self.work.kind, self.work.route) {
            (OperationKind::Kernel, _) => {
                let counted = (self.counts.as_ref())
                    .map(|counts| [counts.memory_read, counts.memory_written]);
                counted.or(self.estimate.map(|work| work.in_memory()))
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

    /// `staying` is the share of its results that a clean cache takes, which are never waited for.
    pub fn find_roof(&mut self, machine: &Machine, staying: f64) {
        let Some(traffic) = self.traffic_by_level(machine, staying) else {
            return;
        };
        if self.is_estimated() {
            return self.find_estimated_roof(machine, traffic);
        }
        let operations = self.operations().unwrap_or_default();
        self.bounds = bounds(machine, &traffic, &operations);
        let Some(counts) = &self.counts else { return };
        let lacks_rate = (operations.iter()).any(|&(kind, _)| rate_of(machine, kind).is_none());
        // Operands that draw little power beat the measured rate of the tensor cores.
        let is_beaten = self.bounds.first().is_some_and(|roof| {
            let is_arithmetic = roof.limiter == Limiter::Tensor && counts.tensor_share > 0.0
                || roof.limiter == Limiter::Compute && !self.has_operations;
            is_arithmetic && roof.time_s > self.time * MOST_OF_ROOF
        });
        if is_beaten {
            self.bounds = bounds(machine, &traffic, &[]);
        }
        let busy = Bound {
            limiter: Limiter::Tensor,
            time_s: counts.time.min(self.time) * counts.tensor_share.min(1.0),
            bytes: None,
        };
        if busy.time_s.0 > 0.0 && (is_beaten || lacks_rate || !self.has_operations) {
            self.bounds.push(busy);
        }
        self.bounds.extend(pipe_bounds(counts, self.time));
        self.bounds = longest_first(std::mem::take(&mut self.bounds));
        self.is_nominal = self.bounds.first() == Some(&busy);
    }

    /// Once it has its roof. `is_cold` if L2 holds none of its data when it starts.
    pub fn explain(&mut self, device: &Device, is_cold: bool) {
        if self.crosses_link() {
            let roof = self.bounds.first();
            self.needed = roof.map(|&roof| scaled(roof, 1.0 / ABOVE_ROOF));
            return;
        }
        let has_shape = self.work.shape.blocks() > 0 && self.work.resources.registers > 0;
        if let Some(gpu) = device.gpu.filter(|_| has_shape && !waits(&self.work)) {
            self.causes = causes(&Evidence {
                time: self.time,
                shape: self.work.shape,
                resources: self.work.resources,
                counts: self.counts.as_ref(),
                bounds: &self.bounds,
                code: self.code.as_ref(),
                language: self.language(),
                gpu,
            });
        }
        let transferred = self.traffic().filter(|_| !self.is_kernel());
        let transferred = transferred.map(|[read, written]| Estimate {
            read,
            written,
            ..Estimate::default()
        });
        let known = Known {
            counts: self.counts.as_ref(),
            estimate: transferred.or(self.estimate),
            causes: &self.causes,
            is_cold,
        };
        let needed = (device.machine.as_ref()).and_then(|machine| known.needed_roof(machine));
        // One that is beaten already rests on a wrong estimate.
        self.needed = needed.filter(|roof| roof.time_s <= self.time);
        if let Some(needed) = self.needed {
            bound_gains(&mut self.causes, self.time, needed.time_s);
        }
    }

    /// Of a library's kernel, its user chooses only the layout and the type of the data.
    pub fn mendable_causes(&self) -> impl Iterator<Item = &Cause> {
        let is_own = self.language() != Language::Library;
        let is_of_data = |kind| matches!(kind, CauseKind::Uncoalesced | CauseKind::Float64);
        (self.causes.iter()).filter(move |cause| is_own || is_of_data(cause.kind))
    }

    pub fn language(&self) -> Language {
        let op = self.origins.first().and_then(|origin| origin.op.as_deref());
        let is_a_frameworks =
            op.is_some_and(|op| op.starts_with("aten::") || op == "torch.compile");
        match &self.code {
            _ if is_a_frameworks => Language::Library,
            Some(code) => code.language,
            None if is_a_librarys(&self.work.name) => Language::Library,
            None => Language::CudaC,
        }
    }

    /// An estimate may know too little of what L2 holds. If the kernel beats it even with that cache
    /// full of its data, it is wrong.
    fn find_estimated_roof(&mut self, machine: &Machine, mut traffic: Vec<Traffic>) {
        let most = self.time * (1.0 + CEILING_ERROR);
        let is_beaten = |bounds: &[Bound]| bounds.first().is_some_and(|roof| roof.time_s > most);
        if is_beaten(&bounds(machine, &traffic, &[]))
            && let Some((work, cache)) = self.estimate.as_mut().zip(machine.caches.last())
        {
            let held = (cache.capacity / (work.read + work.written)).min(1.0);
            work.read_cached = work.read_cached.max(work.read * held);
            work.written_cached = work.written_cached.max(work.written * held);
            work.read_again = Bytes(0.0);
            traffic = self.traffic_by_level(machine, 0.0).unwrap_or_default();
        }
        let mut all = bounds(machine, &traffic, &[]);
        let mut lacks_rate = false;
        if let Some(product) = self.estimate.and_then(|work| work.product) {
            let (kind, flops) = (product.unit.arithmetic(), product.flops);
            // Operands that draw little power beat the measured rate of the tensor cores.
            let measured = rate_of(machine, kind).filter(|&rate| flops / rate <= most);
            let time = (measured.or_else(|| nominal_rate(machine, kind))).map(|rate| flops / rate);
            lacks_rate = time.is_none();
            self.is_nominal = measured.is_none() && time > all.first().map(|roof| roof.time_s);
            all.extend(time.map(|time_s| Bound {
                limiter: unit_of(kind),
                time_s,
                bytes: None,
            }));
        }
        self.bounds = longest_first(all);
        if lacks_rate || is_beaten(&self.bounds) {
            (self.estimate, self.bounds, self.is_nominal) = (None, Vec::new(), false);
        }
    }

    /// `None` if its traffic or the rate of its link is not known.
    fn traffic_by_level(&self, machine: &Machine, staying: f64) -> Option<Vec<Traffic>> {
        let ([read, written], cache) = (self.traffic()?, machine.caches.last());
        if self.work.kind == OperationKind::Copy && self.work.route != Route::WithinDevice {
            let link = Traffic::new(Limiter::Link, written, read);
            let is_to_or_from_host = matches!(self.work.route, Route::ToDevice | Route::ToHost);
            return (is_to_or_from_host && link.time(machine).is_some()).then(|| vec![link]);
        }
        if let Some((work, cache)) = self.estimate.filter(|_| self.is_estimated()).zip(cache) {
            let written = written.min(work.written * (1.0 - staying));
            return Some(vec![
                Traffic::new(Limiter::Memory, read, written),
                Traffic::new(Limiter::Cache(cache.level), work.read, work.written),
            ]);
        }
        let memory = Traffic::new(Limiter::Memory, read, written * (1.0 - staying));
        let Some((counts, cache)) = self.counts.as_ref().zip(cache) else {
            return Some(vec![memory]);
        };
        let l2 = Traffic::new(
            Limiter::Cache(cache.level),
            counts.l2_read,
            counts.l2 - counts.l2_read,
        );
        // A replay disturbs the cache. A launch that beat memory had found its data there.
        let was_cached = read.max(written) <= cache.capacity && memory.time(machine)? > self.time;
        Some(if was_cached {
            vec![l2]
        } else {
            vec![memory, l2]
        })
    }

    /// The operations of one launch on the units that are chosen.
    fn flops(&self, is_chosen: fn(Limiter) -> bool) -> Option<Flops> {
        let all = self.operations()?.into_iter();
        let chosen = all.filter(|&(kind, _)| is_chosen(unit_of(kind)));
        Some(chosen.map(|(_, flops)| flops).sum())
    }

    /// It lacks its verdict. `share` is its part of the time of all entries.
    pub fn finding(&self, device: &Device, share: f64) -> Finding {
        let all = Launches {
            gpu: self.work.device,
            launches: self.launches,
            total_s: self.total,
            share,
            saving_s: self.saving().max(self.saving_by_cause()),
            origins: self.origins.clone(),
            timeline: self.spans.clone(),
        };
        let (kind, pageable) = (self.work.kind, self.work.is_pageable);
        let finding = Finding {
            name: self.name.clone(),
            device: device.name.clone(),
            time_s: self.time,
            bytes: self.bytes(),
            flops: self.flops(|_| true),
            subject: match kind {
                OperationKind::Kernel => Subject::Kernel(self.kernel(all)),
                _ => Subject::Transfer(Transfer {
                    all,
                    kind,
                    pageable,
                }),
            },
            machine: device.machine.clone().filter(|_| self.is_kernel()),
            ..Finding::default()
        };
        finding.under(self.bounds.clone())
    }

    fn kernel(&self, all: Launches) -> Kernel {
        let (counts, shape) = (self.counts.as_ref(), Some(self.work.shape));
        let shape = shape.filter(|shape| shape.grid[0] > 0);
        let resources = Some(self.work.resources).filter(|all| all.registers > 0);
        let by_name = |operations: Vec<(Arithmetic, Flops)>| {
            let named = operations.into_iter();
            named
                .map(|(kind, flops)| (kind.to_string(), flops))
                .collect()
        };
        Kernel {
            all,
            symbol: demangled(&self.work.name),
            grid: shape.map(|shape| shape.grid),
            block: shape.map(|shape| shape.block),
            registers: resources.map(|resources| resources.registers),
            shared_bytes: (resources.zip(shape))
                .map(|(resources, shape)| resources.static_shared_bytes + shape.shared_bytes),
            launches_like_counted: counts.map(|_| self.launches),
            timer: self.timer,
            l2_bytes: counts.map(|counts| counts.l2),
            tensor_flops: self.flops(|unit| unit == Limiter::Tensor),
            operations: self.operations().map(by_name),
            occupancy: counts.map(|counts| counts.occupancy),
            is_nominal: self.is_nominal,
            is_estimated: self.is_estimated(),
            estimated_bytes: (self.estimate).map(|work| work.in_memory().into_iter().sum()),
            estimated_flops: self.estimate.and_then(|work| Some(work.product?.flops)),
            code: self.code.clone(),
            needed_roof_s: self.needed.map(|roof| roof.time_s),
            needed_limiter: self.needed.map(|roof| roof.limiter),
            causes: self.causes.clone(),
            counts: self.counts.clone().map(Box::new),
        }
    }
}
