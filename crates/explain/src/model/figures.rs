//! A study's figures in the user's unit, and as one row of a sweep's table.

use kernroof_units::with_prefix;

use super::study::Study;
use super::{Model, Unit};

impl Study<'_> {
    pub(super) fn row(&self) -> Vec<(String, String)> {
        let mut row = Vec::from_iter(
            self.constants
                .iter()
                .map(|it| (it.0.clone(), it.1.to_string())),
        );
        for link in self.links(&self.traffic) {
            let lines = format!("{:.2}+{:.2}", link.loaded_lines, link.stored_lines);
            row.push((format!("{} lines", link.name), lines));
            if let Some(cycles) = link
                .cycles
                .filter(|_| self.options.wants(&[Model::EcmData]))
            {
                row.push((self.term_unit().to_string(), self.term(cycles)));
            }
        }
        if let Some(all) = self
            .in_core
            .as_ref()
            .filter(|_| self.options.wants(&[Model::EcmCpu]))
        {
            let cycles = self.per_line(|it| all[it].overlapping.max(all[it].non_overlapping));
            row.push(("in the core".into(), self.speed(cycles)));
        }
        let whole = |time| self.speed(self.cycles_per_line(time));
        let passes = self.traffic.passes();
        row.extend(
            self.rooflines
                .iter()
                .map(|it| (it.model.to_string(), whole(it.time * passes))),
        );
        row.extend(
            self.prediction
                .iter()
                .map(|it| ("ECM".into(), whole(it.time))),
        );
        row.extend(
            self.measured
                .iter()
                .map(|it| ("measured".into(), whole(it.time))),
        );
        row
    }

    /// Parts of a time add up only in cycles.
    pub(super) fn term_unit(&self) -> Unit {
        match self.options.unit {
            Unit::CyclesPerIteration => Unit::CyclesPerIteration,
            _ => Unit::CyclesPerLine,
        }
    }

    /// From cycles for a cache line of work.
    pub(super) fn term(&self, cycles: f64) -> String {
        match self.term_unit() {
            Unit::CyclesPerLine => format!("{cycles:.1}"),
            _ => format!("{:.2}", cycles / self.traffic.passes_per_line()),
        }
    }

    /// The same in the user's unit.
    pub(super) fn speed(&self, cycles: f64) -> String {
        let clock = self.machine.clock.as_ref().map_or(f64::NAN, |it| it.0);
        let iterations = clock / cycles * self.traffic.passes_per_line();
        match self.options.unit {
            Unit::IterationsPerSecond | Unit::FlopsPerSecond if cycles == 0.0 => "no limit".into(),
            Unit::IterationsPerSecond => with_prefix(iterations, "It/s"),
            Unit::FlopsPerSecond => with_prefix(iterations * self.flops(), "FLOP/s"),
            unit => format!("{} {unit}", self.term(cycles)),
        }
    }
}

/// With two decimals at most.
pub(super) fn short(number: f64) -> f64 {
    (number * 100.0).round() / 100.0
}
