//! A call or a program as a whole: its time, its roof, and what it is bound by.

use std::collections::BTreeMap;

use kernroof_cuda::Arithmetic;
use kernroof_results::finding::{self, BoundBy, Finding, Subject};
use kernroof_results::roof::{Bound, Limiter};
use kernroof_timing::{Cache, Measurement, Timer};
use kernroof_units::text::counted;
use kernroof_units::{Bytes, Flops, Seconds};

use super::devices::{Device, Devices};
use super::entry::Entry;
use super::names::readable;
use super::options::Options;
use super::table::Table;
use super::trace::timeline::{LONGEST_LAUNCH, Usage};
use crate::roof::{ABOVE_ROOF, Bounds, bounds, physical_bounds};
use crate::warning::{Uncounted, Warning};

/// The host, or transfers, limit the whole once they take this share of its time.
const MUCH: f64 = 1.0 / 3.0;
/// Sums over the kernels stand for the whole if they take in this share of the time.
const NEARLY_ALL: f64 = 0.95;
/// A bound is of use if it speaks for this share.
const MOST: f64 = 0.8;

/// How the time was taken.
#[derive(Clone, Debug)]
pub(super) enum Timing {
    Calls(Box<Measurement>),
    Program {
        usage: Usage,
        /// Whether that is of the step that it repeats.
        is_steady: bool,
    },
}

/// The GPU kernels of a call or a program, with their roofs.
pub(super) struct Whole<'a> {
    pub options: &'a Options,
    /// The longest first.
    pub entries: Vec<Entry>,
    /// The sum of their times, in which overlap counts twice.
    total: Seconds,
    timing: Timing,
    pub devices: Devices,
    /// What was noticed on the way.
    noticed: Vec<Warning>,
}

/// The share of each entry's results that a clean cache takes. Only the first launches of a call find
/// room there, and the later ones have to write out what those left.
fn staying_from_cold(entries: &[Entry], devices: &Devices) -> Vec<f64> {
    let starts = entries.iter().enumerate().flat_map(|(at, entry)| {
        let spans = entry.spans.iter();
        spans.map(move |span| (span.start_s, at))
    });
    let mut starts = Vec::from_iter(starts);
    starts.sort_by(|(a, _), (b, _)| a.0.total_cmp(&b.0));
    let capacity = |device: &Device| Some(device.machine.as_ref()?.caches.last()?.capacity);
    let mut rooms = BTreeMap::from_iter(
        (devices.iter()).filter_map(|(&number, device)| Some((number, capacity(device)?))),
    );
    let mut staying = vec![0.0; entries.len()];
    for (_, at) in starts {
        let entry = &entries[at];
        let traffic = entry.bytes().filter(|bytes| bytes.0 > 0.0);
        if let Some((room, traffic)) = rooms.get_mut(&entry.work.device).zip(traffic) {
            let taken = traffic.min(*room);
            staying[at] += taken / traffic / entry.spans.len() as f64;
            *room = *room - taken;
        }
    }
    staying
}

impl<'a> Whole<'a> {
    pub fn new(
        options: &'a Options,
        table: &Table,
        timing: Timing,
        devices: Devices,
        mut noticed: Vec<Warning>,
    ) -> Self {
        let names = readable(&Vec::from_iter(table.rows().map(|row| &row.work)));
        let rows = names.into_iter().zip(table.rows());
        let mut entries = Vec::from_iter(rows.map(|(name, row)| Entry::of(name, row, table)));
        let is_cold = matches!(&timing, Timing::Calls(timed) if timed.cache == Cache::Cold);
        let staying = if is_cold {
            staying_from_cold(&entries, &devices)
        } else {
            vec![0.0; entries.len()]
        };
        let is_alone = entries.iter().map(|entry| entry.launches).sum::<f64>() <= 1.0;
        for (entry, staying) in entries.iter_mut().zip(staying) {
            let device = &devices[&entry.work.device];
            if let Some(machine) = &device.machine {
                entry.find_roof(machine, staying);
            }
            entry.explain(device, staying > 0.0 && is_alone);
        }
        entries.sort_by(|a, b| b.total.0.total_cmp(&a.total.0));
        noticed.extend(table.refusal.clone().map(Warning::NoCounters));
        let total = entries.iter().map(|entry| entry.total).sum();
        Self {
            options,
            entries,
            total,
            timing,
            devices,
            noticed,
        }
    }

    /// It lacks its transfers, its verdict and its advice.
    pub fn finding(&self) -> Finding {
        let (declared, measurement) = (self.options.declared, self.measurement());
        let whole = finding::Whole {
            is_counted: self.is_known() && !self.is_estimated(),
            is_estimated: self.is_estimated(),
            is_filtered: self.is_filtered(),
            declared_bytes: declared.bytes,
            declared_flops: declared.flops,
            dtype: declared
                .flops
                .map(|_| self.declared_arithmetic().to_string()),
            needed_roof_s: self.needed_roof(),
            bound_by: self.bound_by(),
            timer: measurement.map(|timed| timed.timer),
            host_s: measurement.and_then(|timed| timed.host),
            idle_s: self.usage().map(|usage| usage.launching + usage.waiting),
            devices: self.devices.len(),
            ..finding::Whole::default()
        };
        // The samples are of all kernels.
        let sampled = measurement.filter(|_| !self.is_filtered());
        let flops = self.operations().into_iter().map(|(_, flops)| flops).sum();
        let finding = Finding {
            name: self.options.name.clone(),
            device: self.device().name.clone(),
            time_s: self.time(),
            bytes: self.bytes().or(declared.bytes),
            flops: (self.is_known() && self.has_operations())
                .then_some(flops)
                .or(declared.flops),
            subject: Subject::Whole(whole),
            method: self.method(),
            cache: measurement.map(|timed| timed.cache),
            threads: self.device().threads(),
            unsteadiness: measurement.and_then(|timed| timed.unsteadiness.clone()),
            machine: self.device().machine.clone(),
            ..sampled.map_or_else(Finding::default, |timed| Finding::timed(timed, 1.0))
        };
        let mut finding = match self.declared_bounds(bounds) {
            Some(declared) => finding.under(declared.unwrap_or_default()),
            None => self.under_roofs_of_kernels(finding),
        };
        finding.warnings = self
            .warnings(&finding)
            .into_iter()
            .map(Into::into)
            .collect();
        finding
    }

    /// With each kernel on its own roof, and limited by the ceiling that sets those of most of the time.
    fn under_roofs_of_kernels(&self, mut finding: Finding) -> Finding {
        if self.share_of(|entry| entry.limiter().is_some()) >= 0.5 {
            let kept = 1.0 - self.sum(Entry::saving) / self.total;
            let share =
                |limiter: &Limiter| self.share_of(|entry| entry.limiter() == Some(*limiter));
            let limiters = self.entries.iter().filter_map(Entry::limiter);
            finding.limiter = limiters.max_by(|a, b| share(a).total_cmp(&share(b)));
            (finding.roof_s, finding.fraction_of_roof) = (Some(finding.time_s * kept), Some(kept));
        }
        finding
    }

    /// That of the declared work, or else with each kernel on that of the work it needs. One whose needs
    /// are not known may need nothing.
    fn needed_roof(&self) -> Option<Seconds> {
        if let Some(declared) = self.declared_bounds(physical_bounds) {
            return Some(declared.ok()?.first()?.time_s);
        }
        let needed = |entry: &Entry| {
            (entry.needed).map_or(Seconds(0.0), |roof| {
                entry.total * (roof.time_s / entry.time)
            })
        };
        let is_known = self.share_of(|entry| entry.needed.is_some()) >= MOST;
        is_known.then(|| self.time() * (self.sum(needed) / self.total))
    }

    /// The time that the GPU was busy, or that a call takes on the CPU.
    fn time(&self) -> Seconds {
        match &self.timing {
            Timing::Calls(timed) if self.is_filtered() && timed.timer == Timer::Cupti => self.total,
            Timing::Calls(timed) => timed.median,
            // The counted launches are not on the timeline.
            Timing::Program { usage, .. } => usage.busy + self.sum(|entry| entry.untimed),
        }
    }

    /// The bytes that were read from the GPU's memory and written to it, if nearly all are known.
    pub fn bytes(&self) -> Option<Bytes> {
        let bytes = (self.entries.iter()).filter_map(|entry| Some(entry.bytes()? * entry.launches));
        self.is_known().then(|| bytes.sum())
    }

    /// Reasons to doubt the figures, and why some are missing.
    fn warnings(&self, finding: &Finding) -> Vec<Warning> {
        let mut warnings = self.gaps();
        let is_partial = |entry: &Entry| entry.counts.is_some() && entry.operations().is_none();
        let partial = Some(self.share_of(is_partial)).filter(|&share| share >= 1.0 - NEARLY_ALL);
        warnings.extend(partial.map(Warning::NoOperations));
        let above = (finding.fraction_of_roof).filter(|&fraction| fraction > ABOVE_ROOF);
        warnings.extend(above.map(Warning::AboveDeclaredRoof));
        // The verdict says so.
        let is_news = |warning: &&_| !matches!(warning, kernroof_timing::Warning::HostBound { .. });
        let timers = self
            .measurement()
            .into_iter()
            .flat_map(|timed| &timed.warnings);
        warnings.extend(timers.filter(is_news).cloned().map(Warning::Timing));
        warnings
    }

    /// Why roofs are missing.
    pub fn gaps(&self) -> Vec<Warning> {
        let (mut warnings, mut seen) = (self.noticed.clone(), vec![Uncounted::NoCounters]);
        for why in (self.entries.iter()).filter_map(|entry| entry.uncounted.clone()) {
            if !seen.contains(&why) {
                seen.push(why.clone());
                let share = self.share_of(|entry| {
                    entry.uncounted.as_ref() == Some(&why) && !entry.is_estimated()
                });
                warnings.extend((share >= 0.005).then_some(Warning::Uncounted { why, share }));
            }
        }
        if let Some(Err(kind)) = self.declared_bounds(bounds) {
            warnings.push(Warning::NoRate(kind));
        }
        warnings
    }

    fn method(&self) -> String {
        let mut method = match self.measurement() {
            Some(Measurement { samples, timer, .. }) => {
                format!(
                    "median of {} by {}",
                    counted(samples.len(), "sample"),
                    timer.source()
                )
            }
            None => "each launch timed by CUPTI as the program ran".into(),
        };
        if self.entries.iter().any(|entry| entry.counts.is_some()) {
            method += "; bytes and FLOPs from hardware counters";
        }
        if self.entries.iter().any(Entry::is_estimated) {
            method += "; what was not counted is estimated from operators' shapes";
        }
        method
            + match (&self.device().machine, &self.options.machines) {
                (None, _) => "",
                (Some(_), Some(_)) => "; ceilings from the machine file",
                (Some(_), None) => "; ceilings measured",
            }
    }

    /// Whether starting up may be part of its time.
    pub fn may_have_startup(&self) -> bool {
        matches!(self.timing, Timing::Program { is_steady, .. } if !is_steady)
    }

    pub fn is_filtered(&self) -> bool {
        self.options.kernels.is_some()
    }

    /// Whether the roof speaks for nearly all of the time.
    pub fn is_covered(&self) -> bool {
        !self.options.declared.is_empty() || self.is_known()
    }

    /// Whether nearly all of the work is known, but not without the estimates.
    pub fn is_estimated(&self) -> bool {
        self.is_known() && self.known_share() - self.share_of(Entry::is_estimated) < NEARLY_ALL
    }

    fn has_operations(&self) -> bool {
        self.share_of(|entry| entry.counts.is_some() && entry.operations().is_none())
            < 1.0 - NEARLY_ALL
    }

    fn is_known(&self) -> bool {
        self.known_share() >= NEARLY_ALL
    }

    fn known_share(&self) -> f64 {
        let known = |entry: &Entry| entry.bytes().map_or(Seconds(0.0), |_| entry.total);
        self.sum(known) / self.total
    }

    /// `None` if nothing is declared, and empty without ceilings. The counters tell the mix of reads
    /// and writes, and the kind of arithmetic, where they can.
    fn declared_bounds(&self, bounds: Bounds) -> Option<Result<Vec<Bound>, Arithmetic>> {
        let declared = Some(self.options.declared).filter(|declared| !declared.is_empty())?;
        let Some(machine) = &self.device().machine else {
            return Some(Ok(Vec::new()));
        };
        let read =
            (self.entries.iter()).filter_map(|entry| Some(entry.traffic()?[0] * entry.launches));
        let read_share = self.bytes().map(|all| read.sum::<Bytes>() / all);
        let read_share = read_share.filter(|share| share.is_finite()).unwrap_or(0.5);
        let cache = self.measurement().map_or(Cache::Cold, |timed| timed.cache);
        Some(declared.bounds(
            machine,
            cache,
            read_share,
            self.declared_arithmetic(),
            bounds,
        ))
    }

    fn declared_arithmetic(&self) -> Arithmetic {
        let commonest =
            (self.operations().into_iter()).max_by(|(_, a), (_, b)| a.0.total_cmp(&b.0));
        let arithmetic = (self.options.declared.arithmetic).or(commonest.map(|(kind, _)| kind));
        arithmetic.unwrap_or(Arithmetic::Float32)
    }

    fn operations(&self) -> Vec<(Arithmetic, Flops)> {
        let mut totals = Vec::<(Arithmetic, Flops)>::new();
        for entry in &self.entries {
            for (kind, flops) in entry.operations().unwrap_or_default() {
                match totals.iter_mut().find(|(known, _)| *known == kind) {
                    Some((_, total)) => *total = *total + flops * entry.launches,
                    None => totals.push((kind, flops * entry.launches)),
                }
            }
        }
        totals
    }

    /// The device that is busiest.
    pub fn device(&self) -> &Device {
        let share = |device| self.share_of(|entry| entry.work.device == device);
        let busiest = (self.devices.iter()).max_by(|a, b| share(*a.0).total_cmp(&share(*b.0)));
        busiest.expect("every profile has a device").1
    }

    pub fn measurement(&self) -> Option<&Measurement> {
        match &self.timing {
            Timing::Calls(measurement) => Some(measurement),
            Timing::Program { .. } => None,
        }
    }

    /// `None` on the CPU, and if a filter hides what filled the gaps.
    pub fn usage(&self) -> Option<Usage> {
        let busy = self.time();
        match &self.timing {
            _ if self.is_filtered() => None,
            Timing::Program { usage, .. } => Some(Usage { busy, ..*usage }),
            // In a loop the host runs ahead of the GPU, unless it takes longer.
            Timing::Calls(measurement) => {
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

    fn bound_by(&self) -> Option<BoundBy> {
        let usage = self.usage()?;
        Some(if usage.idle_share() >= MUCH {
            if usage.launching >= usage.waiting {
                BoundBy::Launches
            } else {
                BoundBy::Host
            }
        } else if self.share_of(Entry::crosses_link) >= MUCH {
            BoundBy::Transfers
        } else {
            BoundBy::Kernels
        })
    }

    /// With copies and fills.
    pub fn launches(&self) -> f64 {
        self.entries.iter().map(|entry| entry.launches).sum()
    }

    pub fn share(&self, entry: &Entry) -> f64 {
        entry.total / self.total
    }

    pub fn share_of(&self, is_chosen: impl Fn(&Entry) -> bool) -> f64 {
        let chosen = self.entries.iter().filter(|entry| is_chosen(entry));
        chosen.fold(0.0, |sum, entry| sum + self.share(entry))
    }

    fn sum(&self, time: impl Fn(&Entry) -> Seconds) -> Seconds {
        self.entries.iter().map(time).sum()
    }
}
