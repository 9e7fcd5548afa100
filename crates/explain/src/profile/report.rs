//! A profile as the lines that a person reads. Names come last, so that a long one bends no column.

use std::fmt;

use kernroof_timing::Timer;
use kernroof_units::Seconds;
use kernroof_units::text::{counted, joined, printable};

use super::Profile;
use super::entry::Entry;
use crate::Limiter;
use crate::analysis::report::bar;

const MOST_ROWS: usize = 15;
const HEADINGS: [&str; 11] = [
    "share",
    "launches",
    "each",
    "DRAM",
    "L2",
    "FLOP",
    "tensor",
    "occupancy",
    "of roof",
    "limiter",
    "to save",
];

fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.0995), 100.0 * share)
}

fn rounded(count: f64) -> String {
    ((100.0 * count).round() / 100.0).to_string()
}

impl Profile {
    /// The report without the warnings.
    #[doc(hidden)]
    pub fn summary(&self) -> String {
        let mut verdict = vec![format!("  {}", self.verdict())];
        verdict.extend(self.advice().iter().map(|it| format!("  Next: {it}")));
        let method = vec![format!("  method  {}", self.method())];
        let paragraphs = [
            vec![self.headline()],
            self.totals(),
            self.table(),
            verdict,
            method,
        ];
        let text =
            |lines: &Vec<String>| Vec::from_iter(lines.iter().map(|it| printable(it))).join("\n");
        Vec::from_iter(paragraphs.iter().filter(|it| !it.is_empty()).map(text)).join("\n\n")
    }

    fn headline(&self) -> String {
        let mut device = self.place().name.clone();
        match (self.places.len(), self.place().threads()) {
            (_, Some(threads)) => device += &format!(", {}", counted(threads, "thread")),
            (count @ 2.., _) => device += &format!(" and {}", counted(count - 1, "more GPU")),
            _ => {}
        }
        let mut parts = vec![self.name.clone(), device];
        let kernels = || self.entries.iter().filter(|it| it.is_kernel());
        if let count @ 1.. = kernels().count() {
            let launches = rounded(kernels().map(|it| it.launches).sum());
            let plural = if launches == "1" { "" } else { "es" };
            parts.push(format!(
                "{}, {launches} launch{plural}",
                counted(count, "kernel")
            ));
        }
        parts.join(" · ")
    }

    fn totals(&self) -> Vec<String> {
        let line =
            |label: &str, figure: String, note: String| format!("  {label:<7}{figure:<17}{note}");
        let (mut time, mut notes) = (self.time().to_string(), Vec::new());
        match self.measurement() {
            Some(it) if it.timer == Timer::Cpu => {}
            _ if self.is_filtered => notes.push("in the chosen kernels".into()),
            _ => notes.push("GPU busy".into()),
        }
        if let Some(measurement) = self.measurement() {
            if !self.is_filtered {
                time += &format!(" ± {:.1}%", 100.0 * measurement.relative_error());
            }
            notes.push(format!("{} cache", measurement.cache));
            notes.extend(measurement.host.map(|it| format!("host {it}")));
        } else if let Some(usage) = self.usage() {
            notes.push(format!(
                "idle for {} in between",
                usage.launching + usage.waiting
            ));
        }
        let mut lines = vec![line("time", time, notes.join(", "))];
        if let Some((moved, needed)) = self.bytes().zip(self.declared.bytes) {
            let note = format!("through memory, {:.2}× the {needed} needed", moved / needed);
            lines.push(line("moved", moved.to_string(), note));
        }
        if let Some((roof, fraction)) = self.roof().zip(self.fraction_of_roof()) {
            lines.push(line("roof", roof.to_string(), self.reason_for_roof()));
            lines.push(format!("  {}", bar(fraction)));
        }
        lines
    }

    fn reason_for_roof(&self) -> String {
        let Some(roof) = self.declared_roof() else {
            return "with each kernel on its own roof".into();
        };
        match (
            roof.limiter,
            roof.bytes.zip(self.declared.bytes),
            self.declared.flops,
        ) {
            (level, Some((bytes, all)), _) if bytes < all * 0.98 => format!(
                "{bytes} of the declared {all} through {level} at {}; the rest can stay in cache",
                bytes / roof.time
            ),
            (level, Some((bytes, _)), _) => format!(
                "the declared {bytes} through {level} at {}",
                bytes / roof.time
            ),
            (Limiter::Compute | Limiter::Tensor, _, Some(flops)) => {
                format!(
                    "the declared {flops} at {} in {}",
                    flops / roof.time,
                    self.declared_arithmetic()
                )
            }
            _ => "the time of a kernel with nothing to do".into(),
        }
    }

    fn cells(&self, entry: &Entry) -> [Option<String>; 11] {
        let (counts, text) = (entry.counts.as_ref(), |it: &dyn ToString| it.to_string());
        let flops = entry
            .flops()
            .map(|it| it.map(|it| kernroof_units::with_prefix(it.0, "")));
        let has_tensor = entry.flops().is_some_and(|it| it[1].0 > 0.0);
        let star = if entry.is_timed_by_counters { "*" } else { "" };
        let nominal = if entry.is_nominal { ", nominal" } else { "" };
        [
            Some(percent(self.share(entry))),
            Some(rounded(entry.launches)),
            Some(format!("{star}{}", entry.time)),
            entry.bytes().map(|it| text(&it)),
            counts.map(|it| text(&it.l2)),
            flops.as_ref().map(|it| it[0].trim().into()),
            flops.filter(|_| has_tensor).map(|it| it[1].trim().into()),
            counts.map(|it| percent(it.occupancy)),
            entry.fraction_of_roof().map(percent),
            entry.roof.map(|it| format!("{}{nominal}", it.limiter)),
            Some(entry.saving())
                .filter(|it| it.0 > 0.0)
                .map(|it| text(&it)),
        ]
    }

    /// With its launch shape, if that tells it from another.
    pub(super) fn label(&self, entry: &Entry) -> String {
        let mut label = entry.name.clone();
        if entry.is_kernel()
            && self
                .entries
                .iter()
                .filter(|it| it.name == entry.name)
                .count()
                > 1
        {
            let sizes = |it: &[u32; 3]| {
                joined(
                    &it[..it.iter().rposition(|&it| it != 1).unwrap_or(0) + 1],
                    "×",
                )
            };
            label += &match entry.work.shape {
                shape if shape.grid[0] == 0 => ", further shapes".into(),
                shape => format!(", {} blocks of {}", sizes(&shape.grid), sizes(&shape.block)),
            };
        }
        if self.places.len() > 1 {
            label += &format!(", GPU {}", entry.work.device);
        }
        label
    }

    /// Leaves out the columns that are empty.
    fn table(&self) -> Vec<String> {
        let (shown, rest) = self.entries.split_at(self.entries.len().min(MOST_ROWS));
        if shown.is_empty() {
            return Vec::new();
        }
        let mut rows = vec![(HEADINGS.map(|it| Some(it.into())), "kernel".to_owned())];
        rows.extend(shown.iter().map(|it| (self.cells(it), self.label(it))));
        let width = |column: usize| {
            let widths = rows
                .iter()
                .filter_map(|it| Some(it.0[column].as_ref()?.chars().count()));
            (widths.clone().count() > 1).then(|| (column, widths.max().unwrap_or(0)))
        };
        let columns = Vec::from_iter((0..HEADINGS.len()).filter_map(width));
        let mut lines = Vec::from_iter(rows.iter().map(|(cells, name)| {
            let cell = |&(column, width): &(usize, usize)| {
                format!("  {:>width$}", cells[column].as_deref().unwrap_or("-"))
            };
            format!("{}  {name}", String::from_iter(columns.iter().map(cell)))
        }));
        if !rest.is_empty() {
            let share = percent(rest.iter().map(|it| it.total).sum::<Seconds>() / self.total);
            lines.push(format!(
                "  and {} more with {share}, which the JSON lists",
                rest.len()
            ));
        }
        if shown.iter().any(|it| it.is_timed_by_counters) {
            lines.push(
                "  * timed by the profiler, which adds a few µs, for want of another such launch"
                    .into(),
            );
        }
        lines
    }

    pub(super) fn method(&self) -> String {
        let mut parts = vec![match self.measurement() {
            Some(it) => format!(
                "median of {} by {}",
                counted(it.samples.len(), "sample"),
                it.timer.source()
            ),
            None => "each launch timed by CUPTI as the program ran".into(),
        }];
        if self.entries.iter().any(|it| it.counts.is_some()) {
            parts.push("bytes and FLOPs from hardware counters, for one launch of each".into());
        }
        if self.place().machine.is_some() {
            parts.push(format!(
                "ceilings {}",
                if self.is_from_file {
                    "from the machine file"
                } else {
                    "measured"
                }
            ));
        }
        parts.join("; ")
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        let mut warnings = self.warnings().into_iter();
        warnings.try_for_each(|it| write!(f, "\n  warning: {}", printable(&it.to_string())))
    }
}
