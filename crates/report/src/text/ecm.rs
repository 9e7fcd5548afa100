//! The times of a prediction for a CPU: in the core, by Roofline, by ECM and as measured.

use kernroof_results::prediction::{Benchmark, Ecm, InCore, Model, Prediction, Roofline, Unit};
use kernroof_units::{Seconds, with_prefix};

use crate::words::{counted, positive, said, separated, shown};

/// A prediction's figures in the user's unit.
#[derive(Clone, Copy)]
pub(super) struct InUnit<'a> {
    pub of: &'a Prediction,
    pub unit: Unit,
}

impl InUnit<'_> {
    /// Parts of a time add up only in cycles.
    pub fn term_unit(self) -> Unit {
        match self.unit {
            Unit::CyclesPerIteration => Unit::CyclesPerIteration,
            _ => Unit::CyclesPerLine,
        }
    }

    /// From cycles for a cache line of work.
    pub fn term(self, cycles: f64) -> String {
        match self.term_unit() {
            Unit::CyclesPerLine => format!("{cycles:.1}"),
            _ => format!("{:.2}", cycles / self.of.iterations_per_line),
        }
    }

    /// The same with its unit, which may be a rate.
    pub fn speed(self, cycles: f64) -> String {
        let clock = self.of.clock_hz.map_or(f64::NAN, |clock| clock.0);
        let iterations = clock / cycles * self.of.iterations_per_line;
        match self.unit {
            Unit::IterationsPerSecond | Unit::FlopsPerSecond if cycles == 0.0 => "no limit".into(),
            Unit::IterationsPerSecond => with_prefix(iterations, "It/s"),
            Unit::FlopsPerSecond => with_prefix(iterations * self.of.flops_per_iteration, "FLOP/s"),
            unit => format!("{} {unit}", self.term(cycles)),
        }
    }

    fn run(self, time: Seconds) -> String {
        format!(
            "{}, {time} for a run",
            self.speed(self.of.cycles_per_line(time))
        )
    }

    /// From a loop's own cache line of work to that of the whole.
    pub fn scale(self, core: &InCore) -> f64 {
        self.of.iterations_per_line / core.iterations_per_line
    }

    pub fn core(self, loops: &[InCore], verbosity: u8) -> Vec<String> {
        let compiler = loops.first().and_then(|core| core.compiler.as_ref());
        let mut lines = vec![format!(
            "In the core{}",
            said(", compiled by ", compiler, "")
        )];
        let is_detailed = verbosity > 0 || self.of.models.contains(&Model::EcmCpu);
        for core in loops.iter().filter(|core| core.iterations > 0.0) {
            let (term, unit) = (
                |cycles| self.term(cycles * self.scale(core)),
                self.term_unit(),
            );
            let ports = |core: &InCore| {
                let shown = core.ports.iter().filter(|_| verbosity > 0);
                Vec::from_iter(
                    shown.map(|(port, &cycles)| format!("    {:>8}  {port}", term(cycles))),
                )
            };
            let speed = self.speed(core.cycles() * self.scale(core));
            lines.push(format!(
                "  {}: {speed}, limited by {}",
                loop_name(core),
                core.limit
            ));
            if is_detailed {
                let [own, accesses, chain] = [
                    core.overlapping_cycles,
                    core.non_overlapping_cycles,
                    core.latency_cycles,
                ]
                .map(term);
                lines.push(format!(
                    "    overlapping {own}, loads and stores {accesses}, chain {chain} {unit}"
                ));
            }
            lines.push(format!("    {}", core.method));
            lines.extend(ports(core));
            if let Some(other) = core.llvm_mca.as_ref().filter(|_| is_detailed) {
                let (time, chain) = (term(other.cycles()), term(other.latency_cycles));
                lines.push(format!(
                    "    beside it: {time}, chain {chain} {unit}, by {}",
                    other.method
                ));
                lines.extend(ports(other));
            }
            let assembly = core
                .assembly
                .iter()
                .filter(|_| verbosity > 1)
                .flat_map(|code| code.lines());
            lines.extend(assembly.map(|line| format!("      {}", line.trim().replace('\t', " "))));
        }
        lines
    }

    pub fn roofline(self, roofline: &Roofline) -> Vec<String> {
        let mut lines = vec![roofline.model.clone()];
        for level in roofline.levels.iter().filter(|level| level.cycles > 0.0) {
            let intensity =
                self.of.flops_per_iteration * self.of.iterations_per_line / level.bytes.0;
            let source = level.bytes_per_s.zip(level.benchmark.as_ref());
            let source = source
                .map(|(rate, like)| format!("{intensity:>8.3} FLOP/B at {rate}, like {like}"));
            let speed = self.speed(level.cycles);
            lines.push(format!("  {:<4}{speed:>14}{}", level.name, shown(source)));
        }
        let rate =
            (roofline.flops_per_s.and_then(positive)).filter(|_| self.unit != Unit::FlopsPerSecond);
        let rate = said(", ", rate.map(|rate| with_prefix(rate, "FLOP/s")), "");
        let (speed, run) = (self.speed(roofline.cycles), roofline.time_s);
        lines.push(format!(
            "  {speed}{rate}, {run} for a run; limited by {}",
            roofline.bottleneck
        ));
        lines
    }

    pub fn ecm(self, ecm: &Ecm) -> Vec<String> {
        let (mut lines, unit) = (vec!["ECM".to_owned()], self.term_unit());
        let loops = ecm.loops.iter().zip(self.of.in_core.iter().flatten());
        for (terms, core) in loops.filter(|(_, core)| core.iterations > 0.0) {
            let [own, accesses, all] = [
                terms.overlapping_cycles,
                terms.non_overlapping_cycles,
                terms.cycles,
            ]
            .map(|cycles| self.term(cycles));
            let links = separated(
                terms.link_cycles.iter().map(|&cycles| self.term(cycles)),
                " | ",
            );
            let leaps = terms.leap_cycles.map(|cycles| self.term(cycles));
            let leaps = said(" + ", leaps, " for leaps");
            let name = said(" in ", (ecm.loops.len() > 1).then(|| loop_name(core)), "");
            lines.push(format!(
                "  {{{own} || {accesses} | {links}}}{leaps} gives {all} {unit} on one core{name}"
            ));
        }
        let used = self.of.cores.unwrap_or(1);
        let enough = ecm.saturating_cores.unwrap_or(ecm.cores_per_domain);
        let last = enough.max(used).min(ecm.cycles_by_cores.len());
        let points = (1..=last).zip(&ecm.cycles_by_cores);
        let points =
            points.filter(|&(cores, _)| last <= 8 || cores.is_power_of_two() || cores == last);
        let points = points.map(|(cores, &cycles)| format!("{cores}: {}", self.term(cycles)));
        if last > 1 {
            lines.push(format!("  by cores  {} {unit}", separated(points, "  ")));
        }
        let [time, worst] =
            [self.of.time_s, self.of.worst_time_s].map(|time| time.map(|time| self.run(time)));
        let (cores, limiter) = (counted(used, "core"), shown(self.of.limiter.as_ref()));
        lines.push(format!(
            "  {} on {cores}; limited by {limiter}",
            shown(time)
        ));
        lines.push(said("  ", worst, " with random index arrays"));
        lines
    }

    pub fn benchmark(self, measured: &Benchmark) -> Vec<String> {
        let time = measured.time_s.unwrap_or_default();
        let error =
            (self.of.time_s).map(|predicted| format!("{:+.0}", (predicted / time - 1.0) * 100.0));
        let lines_of_work = self.of.iterations / self.of.iterations_per_line;
        let counts = (measured.counters.iter())
            .map(|(name, count)| format!("{name} {:.2}", count / lines_of_work));
        let counts = Some(separated(counts, ", ")).filter(|counts| !counts.is_empty());
        vec![
            "Benchmark".to_owned(),
            format!(
                "  {}{}",
                self.run(time),
                said("; the prediction is ", error, "%")
            ),
            said("  counted per CL on the first core: ", counts, ""),
            said("  time alone, since ", measured.no_counters.as_ref(), ""),
            format!(
                "  median of {} samples; {}",
                measured.samples, measured.method
            ),
        ]
    }
}

fn loop_name(core: &InCore) -> String {
    format!("loop {}{}", core.counter, said(" (line ", core.line, ")"))
}
