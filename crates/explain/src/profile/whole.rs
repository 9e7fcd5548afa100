//! A call or a program as a whole: its time, its roof, and what it is bound by.

use kernroof_cuda::Arithmetic;
use kernroof_timing::{Cache, Measurement, Timer};
use kernroof_units::{Bytes, Flops, Seconds};
use serde::Serialize;

use super::ceilings::{Place, Places};
use super::entry::Entry;
use super::ledger::{Gap, Ledger};
use super::names::readable;
use super::timeline::{LONGEST_LAUNCH, Usage};
use super::warning::Warning;
use super::{Declared, Options};
use crate::Limiter;
use crate::analysis::roof::Bound;

/// The host, or transfers, limit the whole once they take this share of its time.
const MUCH: f64 = 1.0 / 3.0;
/// Sums over the kernels stand for the whole if they take in this share of the time.
const NEARLY_ALL: f64 = 0.95;
/// Matrix products beat the measured rate by up to this, on operands that draw less power.
pub(super) const ABOVE_ROOF: f64 = 1.15;

/// How the time was taken.
#[derive(Clone, Debug)]
pub(super) enum Timing {
    /// The ledger holds so many calls.
    Calls(u64, Box<Measurement>),
    Program(Usage),
}

/// What takes most of the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum BoundBy {
    Kernels,
    Transfers,
    Launches,
    Host,
}

/// The GPU kernels of a call or a program, with their roofs. It prints as a short report.
#[derive(Clone, Debug)]
pub struct Profile {
    pub(super) name: String,
    /// The longest first.
    pub(super) entries: Vec<Entry>,
    /// The sum of their times, in which overlap counts twice.
    pub(super) total: Seconds,
    pub(super) timing: Timing,
    pub(super) places: Places,
    pub(super) declared: Declared,
    pub(super) is_filtered: bool,
    pub(super) is_from_file: bool,
    /// What was noticed on the way.
    noticed: Vec<Warning>,
}

impl Profile {
    pub(super) fn new(
        options: &Options,
        ledger: &Ledger,
        timing: Timing,
        places: Places,
        mut noticed: Vec<Warning>,
    ) -> Self {
        let calls = match timing {
            Timing::Calls(calls, _) => calls,
            Timing::Program(_) => 1,
        };
        let names = readable(&Vec::from_iter(ledger.rows().map(|it| it.0)));
        let rows = names.into_iter().zip(ledger.rows());
        let mut entries =
            Vec::from_iter(rows.map(|(name, row)| Entry::of(name, row, ledger, calls)));
        let is_cold = matches!(&timing, Timing::Calls(_, timed) if timed.cache == Cache::Cold);
        let traffic = |entry: &Entry| Some(entry.bytes()? * entry.launches);
        let from_cold = is_cold.then(|| entries.iter().filter_map(traffic).sum());
        for entry in &mut entries {
            if let Some(machine) = &places[&entry.work.device].machine {
                entry.find_roof(machine, from_cold);
            }
        }
        entries.sort_by(|a, b| b.total.0.total_cmp(&a.total.0));
        noticed.extend(ledger.refusal.clone().map(Warning::NoCounters));
        Self {
            name: options.name.clone(),
            total: entries.iter().map(|it| it.total).sum(),
            entries,
            timing,
            places,
            declared: options.declared,
            is_filtered: options.kernels.is_some(),
            is_from_file: options.machines.is_some(),
            noticed,
        }
    }

    /// The time that the GPU was busy, or that a call takes on the CPU.
    pub fn time(&self) -> Seconds {
        match &self.timing {
            Timing::Calls(_, it) if self.is_filtered && it.timer == Timer::Cupti => self.total,
            Timing::Calls(_, measurement) => measurement.median,
            // The counted launches are not on the timeline.
            Timing::Program(usage) => usage.busy + self.sum(|it| it.untimed),
        }
    }

    /// The shortest time for the declared work. Without any, the time with each kernel on its own roof.
    pub fn roof(&self) -> Option<Seconds> {
        if !self.declared.is_empty() {
            return self.declared_roof().map(|it| it.time);
        }
        let kept = 1.0 - self.sum(Entry::saving) / self.total;
        (self.share_of(|it| it.roof.is_some()) >= 0.5).then(|| self.time() * kept)
    }

    /// The roof over the time.
    pub fn fraction_of_roof(&self) -> Option<f64> {
        Some(self.roof()? / self.time()).filter(|it| it.is_finite())
    }

    /// The ceiling that sets the declared roof, or else the roofs of most of the time.
    pub fn limiter(&self) -> Option<Limiter> {
        if !self.declared.is_empty() {
            return self.declared_roof().map(|it| it.limiter);
        }
        let share = |limiter| self.share_of(|it| it.roof.is_some_and(|it| it.limiter == limiter));
        let limiters = self
            .entries
            .iter()
            .filter_map(|it| it.roof)
            .map(|it| it.limiter);
        self.roof()
            .and(limiters.max_by(|&a, &b| share(a).total_cmp(&share(b))))
    }

    /// The bytes that were read from the GPU's memory and written to it, if nearly all were counted.
    pub fn bytes(&self) -> Option<Bytes> {
        let bytes = self
            .entries
            .iter()
            .filter_map(|it| Some(it.bytes()? * it.alike));
        self.is_counted().then(|| bytes.sum())
    }

    /// The floating-point operations that were carried out, on the same condition.
    pub fn flops(&self) -> Option<Flops> {
        self.is_counted()
            .then(|| self.operations().iter().map(|it| it.1).sum())
    }

    /// Reasons to doubt the figures, and why some are missing.
    #[doc(hidden)]
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = self.gaps();
        let uneven = self
            .entries
            .iter()
            .filter(|it| it.is_uneven() && self.matters(it));
        let uneven = Vec::from_iter(uneven.map(|it| it.name.clone()));
        warnings.extend((!uneven.is_empty()).then_some(Warning::Uneven(uneven)));
        warnings.extend(
            self.fraction_of_roof()
                .filter(|&it| it > ABOVE_ROOF)
                .map(Warning::AboveRoof),
        );
        if let Timing::Calls(_, measurement) = &self.timing {
            // The verdict says so.
            let is_news = |it: &&_| !matches!(it, kernroof_timing::Warning::HostBound { .. });
            let timers = measurement.warnings.iter().filter(is_news).cloned();
            warnings.extend(timers.map(|it| Warning::Common(crate::Warning::Timing(it))));
        }
        warnings
    }

    /// Why roofs are missing.
    pub(super) fn gaps(&self) -> Vec<Warning> {
        let mut warnings = self.noticed.clone();
        let mut seen = vec![&Gap::NoCounters];
        for gap in self.entries.iter().filter_map(|it| it.gap.as_ref()) {
            if !seen.contains(&gap) {
                seen.push(gap);
                let share = self.share_of(|it| it.gap.as_ref() == Some(gap));
                warnings.extend((share >= 0.005).then(|| Warning::Uncounted(gap.clone(), share)));
            }
        }
        if let Some(Err(kind)) = self.try_declared_roof() {
            warnings.push(Warning::NoRate(kind));
        }
        warnings
    }

    /// Whether the roof speaks for nearly all of the time.
    pub(super) fn is_covered(&self) -> bool {
        !self.declared.is_empty() || self.is_counted()
    }

    fn is_counted(&self) -> bool {
        let known = |it: &Entry| it.bytes().map_or(Seconds(0.0), |_| it.known_time());
        self.sum(known) / self.total >= NEARLY_ALL
    }

    pub(super) fn declared_roof(&self) -> Option<Bound> {
        self.try_declared_roof()?.ok()
    }

    /// The counters tell the mix of reads and writes, and the kind of arithmetic, where they can.
    fn try_declared_roof(&self) -> Option<Result<Bound, Arithmetic>> {
        let machine = self
            .place()
            .machine
            .as_ref()
            .filter(|_| !self.declared.is_empty())?;
        let read = self
            .entries
            .iter()
            .filter_map(|it| Some(it.traffic()?[0] * it.alike));
        let read_share = self
            .bytes()
            .map(|all| read.sum::<Bytes>() / all)
            .filter(|it| it.is_finite());
        let mix = (read_share.unwrap_or(0.5), self.declared_arithmetic());
        Some(
            self.declared
                .roof(machine, self.cache().unwrap_or(Cache::Cold), mix),
        )
    }

    pub(super) fn declared_arithmetic(&self) -> Arithmetic {
        let commonest = self
            .operations()
            .into_iter()
            .max_by(|a, b| a.1.0.total_cmp(&b.1.0));
        (self.declared.arithmetic.or(commonest.map(|it| it.0))).unwrap_or(Arithmetic::Float32)
    }

    fn operations(&self) -> Vec<(Arithmetic, Flops)> {
        let mut totals = Vec::<(Arithmetic, Flops)>::new();
        for entry in &self.entries {
            for &(kind, flops) in entry.counts.iter().flat_map(|it| &it.operations) {
                match totals.iter_mut().find(|it| it.0 == kind) {
                    Some((_, total)) => *total = *total + flops * entry.alike,
                    None => totals.push((kind, flops * entry.alike)),
                }
            }
        }
        totals
    }

    /// The device that is busiest.
    pub(super) fn place(&self) -> &Place {
        let share = |device| self.share_of(|it| it.work.device == device);
        let busiest = (self.places.iter()).max_by(|a, b| share(*a.0).total_cmp(&share(*b.0)));
        busiest.expect("every profile has a device").1
    }

    /// `None` in a program, where each kernel finds what the one before left.
    pub(super) fn cache(&self) -> Option<Cache> {
        self.measurement().map(|it| it.cache)
    }

    pub(super) fn measurement(&self) -> Option<&Measurement> {
        match &self.timing {
            Timing::Calls(_, measurement) => Some(measurement),
            Timing::Program(_) => None,
        }
    }

    /// `None` on the CPU, and if a filter hides what filled the gaps.
    pub(super) fn usage(&self) -> Option<Usage> {
        let busy = self.time();
        match &self.timing {
            _ if self.is_filtered => None,
            Timing::Program(usage) => Some(Usage { busy, ..*usage }),
            // In a loop the host runs ahead of the GPU, unless it takes longer.
            Timing::Calls(_, measurement) => {
                let host = measurement.host?;
                let idle = (host - busy).max(Seconds(0.0));
                let is_launching = host / self.launches().max(1.0) <= LONGEST_LAUNCH;
                let launching = if is_launching { idle } else { Seconds(0.0) };
                Some(Usage {
                    busy,
                    launching,
                    waiting: idle - launching,
                })
            }
        }
    }

    pub(super) fn bound_by(&self) -> Option<BoundBy> {
        let usage = self.usage()?;
        let idle = usage.launching + usage.waiting;
        Some(match idle / (idle + usage.busy) >= MUCH {
            true if usage.launching >= usage.waiting => BoundBy::Launches,
            true => BoundBy::Host,
            false if self.share_of(Entry::crosses_link) >= MUCH => BoundBy::Transfers,
            false => BoundBy::Kernels,
        })
    }

    /// With copies and fills.
    pub(super) fn launches(&self) -> f64 {
        self.entries.iter().map(|it| it.launches).sum()
    }

    pub(super) fn matters(&self, entry: &Entry) -> bool {
        self.share(entry) >= 0.01
    }

    pub(super) fn share(&self, entry: &Entry) -> f64 {
        entry.total / self.total
    }

    pub(super) fn share_of(&self, is_chosen: impl Fn(&Entry) -> bool) -> f64 {
        let chosen = self.entries.iter().filter(|it| is_chosen(it));
        chosen.fold(0.0, |sum, it| sum + self.share(it))
    }

    fn sum(&self, time: impl Fn(&Entry) -> Seconds) -> Seconds {
        self.entries.iter().map(time).sum()
    }
}
