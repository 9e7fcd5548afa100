//! A study as a person reads it: a section for each model.

use kernroof_model::cpu::{Prediction, Predictor};
use kernroof_model::in_core::InCore;
use kernroof_units::text::{binary_size, counted, printable};
use kernroof_units::{Cycles, Seconds, with_prefix};

use super::figures::short;
use super::inspection::Inspection;
use super::study::{Measured, Roofline, Study, Verdict};
use super::{Link, Model, Unit};

impl Study<'_> {
    pub(super) fn text(&self) -> String {
        let (options, mut sections) = (self.options, vec![self.heading()]);
        if options.verbosity > 0 {
            sections.push(self.accesses());
        }
        if options.wants(&[Model::LayerConditions]) {
            sections.push(self.layer_conditions());
        }
        if options.models.iter().any(|&it| it != Model::EcmCpu) || options.models.is_empty() {
            sections.push(self.transfers());
        }
        sections.push(self.core());
        sections.extend(self.rooflines.iter().map(|it| self.roofs(it)));
        sections.extend(self.prediction.iter().map(|it| self.ecm(it)));
        sections.extend(self.measured.iter().map(|it| self.benchmark(it)));
        let advice = self.prediction.iter().flat_map(|it| &it.advice);
        sections.push(advice.map(|it| format!("Next: {it}")).collect());
        sections.extend(self.standalone.iter().map(|[program, source]| {
            vec![format!(
                "Standalone benchmark: {}, built from {}",
                program.display(),
                source.display()
            )]
        }));
        sections.retain(|it| !it.is_empty());
        let text = |lines: &Vec<String>| {
            Vec::from_iter(lines.iter().map(|it| printable(it.trim_end()))).join("\n")
        };
        Vec::from_iter(sections.iter().map(text)).join("\n\n")
    }

    fn heading(&self) -> Vec<String> {
        let sizes = Vec::from_iter(self.constants.iter().map(|it| format!("{}={}", it.0, it.1)));
        let mut parts = vec![
            self.outline.name.clone(),
            self.machine.name.clone(),
            sizes.join(" "),
            counted(self.options.cores(), "core"),
        ];
        parts.extend(
            self.options
                .streaming_stores
                .then(|| "streaming stores".into()),
        );
        parts.extend(self.options.cold.then(|| "cold caches".into()));
        parts.retain(|it| !it.is_empty());
        let (flops, unit) = (short(self.flops()), short(self.traffic.passes_per_line()));
        vec![
            parts.join(" · "),
            format!("{flops} FLOP in an iteration, {unit} iterations in a cache line of work (CL)"),
        ]
    }

    fn accesses(&self) -> Vec<String> {
        let (inspection, mut lines) = (Inspection::of(self.outline), vec!["Loops".to_owned()]);
        lines.extend(inspection.loops.iter().map(|it| {
            format!(
                "  {}{} from {} to {} by {}",
                "  ".repeat(it.depth),
                it.counter,
                it.first,
                it.last,
                it.step
            )
        }));
        for (verb, all) in [
            ("reads ", &inspection.reads),
            ("writes", &inspection.writes),
        ] {
            for (array, accesses) in all {
                let accesses = accesses
                    .iter()
                    .map(|it| format!("{array}[{}]", it.join("][")));
                lines.push(format!("  {verb} {}", Vec::from_iter(accesses).join("  ")));
            }
        }
        lines
    }

    fn layer_conditions(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (condition, verdicts) in &self.conditions {
            lines.push(format!(
                "  {condition} needs {}",
                binary_size(condition.need.0)
            ));
            let row = |(level, it): (usize, &Verdict)| {
                let sizes = it
                    .sizes
                    .iter()
                    .map(|(name, most)| format!("{name} <= {most}"));
                let block = it
                    .blocking
                    .iter()
                    .map(|it| format!("{} blocked to {}", it.counter, it.size));
                let ways = Vec::from_iter(sizes.chain(block)).join(", or ");
                let verdict = match (it.holds, ways.is_empty()) {
                    (true, true) => "holds".into(),
                    (true, false) => format!("holds   while {ways}"),
                    (false, true) => "broken".into(),
                    (false, false) => format!("broken  it takes {ways}"),
                };
                format!(
                    "    {:<3} {:>9}  {verdict}",
                    self.machine.level_name(level),
                    binary_size(it.capacity.0)
                )
            };
            lines.extend(verdicts.iter().enumerate().map(row));
        }
        if !lines.is_empty() {
            let whose = if self.options.cores() > 1 {
                ", for each core's share of data and caches"
            } else {
                ""
            };
            lines.insert(0, format!("Layer conditions{whose}"));
        }
        lines
    }

    fn transfers(&self) -> Vec<String> {
        let by = match self.traffic.predictor {
            Predictor::Simulator => "simulated",
            _ => "by layer conditions",
        };
        let row = |it: &Link| {
            let cycles = it.cycles.map_or(String::new(), |it| self.term(it));
            format!(
                "  {:<8}{:>8.2}{:>8.2}{cycles:>8}",
                it.name, it.loaded_lines, it.stored_lines
            )
        };
        let unit = self
            .transfers
            .as_ref()
            .map_or(String::new(), |_| self.term_unit().to_string());
        let mut lines = vec![
            format!("Cache lines per CL, {by}"),
            format!("{:>18}{:>8}{unit:>8}", "loaded", "stored"),
        ];
        let main = self
            .transfers
            .as_ref()
            .map(|it| &it[self.traffic.main_loop()]);
        for (at, link) in self.links(&self.traffic).iter().enumerate() {
            let measured = main
                .and_then(|it| it[at].measured.as_ref())
                .filter(|_| link.cycles > Some(0.0));
            lines.push(
                row(link)
                    + &measured.map_or(String::new(), |it| format!("  at {}, like {}", it.1, it.0)),
            );
        }
        if let Some(worst) = &self.worst {
            lines.push("  That is with rising index arrays. With random ones:".into());
            lines.extend(self.links(worst).iter().map(row));
        }
        lines
    }

    fn loop_name(&self, at: usize) -> String {
        let it = &self.traffic.loops[at];
        format!("loop {}", it.counter)
            + &it.line.map_or(String::new(), |it| format!(" (line {it})"))
    }

    fn core(&self) -> Vec<String> {
        let (mut lines, verbosity) = (Vec::new(), self.options.verbosity);
        let Some(all) = &self.in_core else {
            return lines;
        };
        lines.push(
            "In the core".to_owned()
                + &self
                    .compiler
                    .as_ref()
                    .map_or(String::new(), |it| format!(", compiled by {it}")),
        );
        for (at, it) in all
            .iter()
            .enumerate()
            .filter(|it| self.traffic.loops[it.0].passes > 0.0)
        {
            let cycles = |it: Cycles| it.0 * self.traffic.passes_per_line();
            lines.push(format!(
                "  {}: {}, limited by {}",
                self.loop_name(at),
                self.speed(cycles(it.overlapping.max(it.non_overlapping))),
                it.limit
            ));
            let is_detailed = verbosity > 0 || self.options.wants(&[Model::EcmCpu]);
            if is_detailed {
                let [a, b, c] = [it.overlapping, it.non_overlapping, it.latency]
                    .map(|it| self.term(cycles(it)));
                lines.push(format!(
                    "    overlapping {a}, loads and stores {b}, chain {c} {}",
                    self.term_unit()
                ));
            }
            lines.push(format!("    {}", it.method));
            let ports = |it: &InCore| {
                let shown = it.ports.iter().filter(|_| verbosity > 0);
                Vec::from_iter(
                    shown.map(|it| format!("    {:>8}  {}", self.term(cycles(it.1)), it.0)),
                )
            };
            lines.extend(ports(it));
            if let Some(it) = it.simulation.as_ref().filter(|_| is_detailed) {
                let [time, chain] = [it.overlapping.max(it.non_overlapping), it.latency]
                    .map(|it| self.term(cycles(it)));
                lines.push(format!(
                    "    beside it: {time}, chain {chain} {}, by {}",
                    self.term_unit(),
                    it.method
                ));
                lines.extend(ports(it));
            }
            let assembly = it
                .assembly
                .iter()
                .flat_map(|it| it.lines())
                .filter(|_| verbosity > 1);
            lines.extend(assembly.map(|it| format!("      {}", it.trim().replace('\t', " "))));
        }
        lines
    }

    fn roofs(&self, roofline: &Roofline) -> Vec<String> {
        let whole = |pass: Seconds| self.speed(self.cycles_per_line(pass * self.traffic.passes()));
        let mut lines = vec![roofline.model.to_string()];
        for roof in roofline.roofs.iter().filter(|it| it.time.0 > 0.0) {
            let source = roof
                .measured
                .as_ref()
                .map_or(String::new(), |(benchmark, rate)| {
                    format!(
                        "{:>8.3} FLOP/B at {rate}, like {benchmark}",
                        self.flops() / roof.bytes.0
                    )
                });
            lines.push(format!(
                "  {:<4}{:>14}{source}",
                roof.name,
                whole(roof.time)
            ));
        }
        let (run, rate) = (
            roofline.time * self.traffic.passes(),
            self.flops() / roofline.time.0,
        );
        let rate = if rate > 0.0 && self.options.unit != Unit::FlopsPerSecond {
            format!(", {}", with_prefix(rate, "FLOP/s"))
        } else {
            String::new()
        };
        lines.push(format!(
            "  {}{rate}, {run} for a run; limited by {}",
            whole(roofline.time),
            roofline.lowest().name
        ));
        lines
    }

    fn ecm(&self, prediction: &Prediction) -> Vec<String> {
        let (used, unit) = (self.options.cores(), self.traffic.passes_per_line());
        let mut lines = vec!["ECM".to_owned()];
        for (at, it) in prediction
            .loops
            .iter()
            .enumerate()
            .filter(|it| self.traffic.loops[it.0].passes > 0.0)
        {
            let term = |it: Cycles| self.term(it.0 * unit);
            let links = it.transfers.iter().map(|it| term(it.cycles + it.penalty));
            let name = if prediction.loops.len() > 1 {
                format!(" in {}", self.loop_name(at))
            } else {
                String::new()
            };
            lines.push(format!(
                "  {{{} || {} | {}}} gives {} {} on one core{name}",
                term(it.in_core.overlapping),
                term(it.in_core.non_overlapping),
                Vec::from_iter(links).join(" | "),
                term(it.single()),
                self.term_unit(),
            ));
        }
        let slowest = &prediction.loops[prediction.slowest_loop(used)];
        let domain = self.machine.cores_per_domain.clone().unwrap_or(1);
        let last = slowest
            .saturation
            .unwrap_or(domain)
            .max(used)
            .min(slowest.scaling.len());
        let shown = (1..=last).filter(|it| last <= 8 || it.is_power_of_two() || *it == last);
        let points = shown.map(|cores| {
            format!(
                "{cores}: {}",
                self.term(prediction.per_line(|it| it.on(cores)).0)
            )
        });
        if last > 1 {
            lines.push(format!(
                "  by cores  {} {}",
                Vec::from_iter(points).join("  "),
                self.term_unit()
            ));
        }
        let whole = |time| {
            format!(
                "{}, {time} for a run",
                self.speed(self.cycles_per_line(time))
            )
        };
        lines.push(format!(
            "  {} on {}; limited by {}",
            whole(prediction.time),
            counted(used, "core"),
            prediction.limiter
        ));
        lines.extend(
            prediction
                .worst_time
                .map(|it| format!("  {} with random index arrays", whole(it))),
        );
        lines
    }

    fn benchmark(&self, measured: &Measured) -> Vec<String> {
        let speed = self.speed(self.cycles_per_line(measured.time));
        let error = self.time().map_or(String::new(), |it| {
            format!(
                "; the prediction is {:+.0}%",
                (it / measured.time - 1.0) * 100.0
            )
        });
        let mut lines = vec![
            "Benchmark".to_owned(),
            format!("  {speed}, {} for a run{error}", measured.time),
        ];
        let lines_of_work = self.traffic.passes() / self.traffic.passes_per_line();
        let counts = measured
            .counts()
            .map(|(name, count)| format!("{name} {:.2}", count / lines_of_work));
        let counts = Vec::from_iter(counts).join(", ");
        lines.extend(
            (!counts.is_empty()).then(|| format!("  counted per CL on the first core: {counts}")),
        );
        lines.extend(
            measured
                .counters
                .as_ref()
                .err()
                .map(|it| format!("  time alone, since {it}")),
        );
        lines.push(format!(
            "  median of {} samples; {}",
            measured.measurement.samples.len(),
            measured.method
        ));
        lines
    }
}
