//! Runs the models that were asked for on one outline, for a CPU.

use std::collections::BTreeMap;

use kernroof_ir::outline::Outline;
use kernroof_model::cpu::{self, Hierarchy, Indirect, Kept, LoopTraffic, Traffic};
use kernroof_model::in_core::InCore;
use kernroof_results::prediction::Model::{
    Benchmark, Ecm, EcmData, LayerConditions, RooflineAsm, RooflineFlop,
};
use kernroof_results::prediction::{self as result, Model, Prediction, Predictor, Reuse, Unit};
use kernroof_units::{Bytes, Cycles, Seconds};

use super::error::Error;
use super::options::Options;
use super::{as_run, nests};
use crate::c_advice::untried;

/// A long program has more, of which the smallest say the least.
const MOST_CONDITIONS: usize = 12;

pub(super) struct Study<'a> {
    outline: &'a Outline,
    pub machine: &'a Hierarchy,
    pub options: &'a Options,
    traffic: Traffic,
    /// With random index arrays, if there are any.
    worst: Option<Traffic>,
}

impl<'a> Study<'a> {
    /// Finds the traffic, which every model needs.
    pub fn new(
        outline: &'a Outline,
        machine: &'a Hierarchy,
        options: &'a Options,
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Self, Error> {
        let mut settings = options.for_cpu();
        let traffic = cpu::traffic(outline, machine, &settings, interrupted)?;
        settings.indirect = Indirect::Worst;
        let worst =
            (traffic.is_indirect).then(|| cpu::traffic(outline, machine, &settings, interrupted));
        let worst = worst.transpose()?;
        Ok(Self {
            outline,
            machine,
            options,
            traffic,
            worst,
        })
    }

    /// `in_core` has each innermost loop, if a model needs that.
    pub fn predict(
        &self,
        in_core: Option<&[InCore]>,
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Prediction, Error> {
        let options = self.options;
        let mut prediction = self.of_traffic()?;
        self.add_conditions(&mut prediction);
        let loops = in_core.map(|all| all.iter().zip(&self.traffic.loops));
        prediction.in_core =
            loops.map(|all| all.map(|(core, inner)| in_the_core(core, inner)).collect());
        for model in [RooflineFlop, RooflineAsm] {
            if options.wants(&[model]) {
                self.add_roofline(
                    &mut prediction,
                    model,
                    in_core.filter(|_| model == RooflineAsm),
                )?;
            }
        }
        if let Some(in_core) = in_core.filter(|_| options.wants(&[Ecm, Benchmark])) {
            match self.add_ecm(&mut prediction, in_core, interrupted) {
                // Without -p, a machine file gives as much as it can.
                Err(cpu::Error::Missing(missing)) if options.models.is_empty() => {
                    (prediction.warnings).push(format!("there is no ECM model, since {missing}"));
                }
                other => other?,
            }
        }
        if let Unit::IterationsPerSecond | Unit::FlopsPerSecond = options.unit {
            self.machine.clock.clone()?;
        }
        Ok(prediction)
    }

    /// Those that the prediction lists.
    pub fn conditions(&self) -> &[cpu::Condition] {
        let all = &self.traffic.conditions;
        &all[all.len().saturating_sub(MOST_CONDITIONS)..]
    }

    fn of_traffic(&self) -> Result<Prediction, cpu::Error> {
        let (traffic, options) = (&self.traffic, self.options);
        let flops = |at: usize| traffic.loops[at].float32_flops + traffic.loops[at].float64_flops;
        Ok(Prediction {
            name: self.outline.name.clone(),
            device: self.machine.name.clone(),
            models: options.chosen().into(),
            cores: Some(options.cores()),
            clock_hz: self.machine.clock.clone().ok(),
            cold: options.cold,
            streaming_stores: options.streaming_stores,
            predictor: Some(match traffic.predictor {
                cpu::Predictor::Simulator => Predictor::Simulator,
                _ => Predictor::LayerConditions,
            }),
            warnings: traffic.caveats.iter().map(ToString::to_string).collect(),
            iterations: traffic.passes(),
            iterations_per_line: traffic.passes_per_line(),
            flops_per_iteration: traffic.mean(flops),
            nests: nests::describe(self.outline),
            links: self.links(traffic)?,
            worst_links: self
                .worst
                .as_ref()
                .map(|worst| self.links(worst))
                .transpose()?,
            ..Prediction::default()
        })
    }

    /// A figure of each loop's pass, as a mean for a cache line of work.
    fn per_line(&self, of_loop: impl Fn(usize) -> f64) -> f64 {
        self.traffic.mean(of_loop) * self.traffic.passes_per_line()
    }

    fn links(&self, traffic: &Traffic) -> Result<Vec<result::Link>, cpu::Error> {
        let transfers =
            (traffic.loops.iter()).map(|inner| cpu::transfers(&inner.flows, self.machine));
        let transfers: Option<Vec<_>> = match transfers.collect() {
            Err(missing) if self.options.wants(&[EcmData]) => {
                return Err(missing);
            }
            known => known.ok(),
        };
        // Sums of fractions leave dust on what are whole numbers.
        let tidy = |figure: f64| (figure * 1e9).round() / 1e9 + 0.0;
        let link = |at: usize| {
            let cycles = (transfers.as_ref())
                .map(|all| tidy(self.per_line(|inner| all[inner][at].cycles.0)));
            let busy = transfers.as_ref().filter(|_| cycles > Some(0.0));
            let (benchmark, bytes_per_s) = busy
                .and_then(|all| all[traffic.main_loop()][at].measured.clone())
                .unzip();
            result::Link {
                name: self.machine.link_name(at),
                loaded_lines: tidy(traffic.per_line(at).loaded),
                stored_lines: tidy(traffic.per_line(at).outward()),
                cycles,
                benchmark,
                bytes_per_s,
            }
        };
        Ok((0..self.machine.links.len()).map(link).collect())
    }

    /// The picture of a sweep marks them whichever models were chosen, but only `LC` takes time over them.
    fn add_conditions(&self, prediction: &mut Prediction) {
        let (is_chosen, settings) = (
            self.options.wants(&[LayerConditions]),
            self.options.for_cpu(),
        );
        for condition in self.conditions() {
            let in_cache = |(level, capacity)| {
                let holds = condition.holds_in(capacity);
                let blocking = (!holds && is_chosen && !self.options.skips_limits)
                    .then(|| condition.blocking(self.outline, self.machine, &settings, capacity));
                result::InCache {
                    name: self.machine.level_name(level).into(),
                    capacity_bytes: Bytes(capacity),
                    holds,
                    largest_sizes: Default::default(),
                    block: (blocking.flatten())
                        .map(|cpu::Blocking { counter, size, .. }| result::Block { counter, size }),
                }
            };
            let capacities = self.machine.capacities(settings.cores).into_iter();
            prediction.layer_conditions.push(result::Condition {
                kind: match condition.kept {
                    Kept::Across(_) => Reuse::AcrossLoop,
                    Kept::Until(_) => Reuse::BetweenLoops,
                    Kept::Everything => Reuse::AllData,
                },
                counter: condition.counter.clone(),
                line: condition.line,
                needed_bytes: condition.need,
                caches: capacities.enumerate().map(in_cache).collect(),
            });
        }
        let count = self.traffic.conditions.len();
        if is_chosen && count > MOST_CONDITIONS {
            let note =
                format!("of {count} layer conditions, the {MOST_CONDITIONS} largest are shown");
            prediction.warnings.push(note);
        }
    }

    fn add_ecm(
        &self,
        prediction: &mut Prediction,
        in_core: &[InCore],
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<(), cpu::Error> {
        let (settings, cores) = (self.options.for_cpu(), self.options.cores());
        let of =
            |traffic: &Traffic| cpu::Prediction::new(traffic.clone(), self.machine, in_core, cores);
        let mut ecm = of(&self.traffic)?;
        ecm.worst_time = self
            .worst
            .as_ref()
            .map(of)
            .transpose()?
            .map(|worst| worst.time);
        let mut advice = cpu::advise(self.outline, self.machine, &ecm, &settings, interrupted)?;
        advice.retain(|advice| {
            !self.options.is_as_run || as_run::is_left_to_user(&advice.change, cores)
        });
        prediction.advice = advice.iter().map(|own| untried(own, false)).collect();
        (prediction.time_s, prediction.worst_time_s) = (Some(ecm.time), ecm.worst_time);
        prediction.limiter = Some(ecm.limiter.to_string());
        prediction.ecm = Some(self.terms(&ecm));
        Ok(())
    }

    fn terms(&self, ecm: &cpu::Prediction) -> result::Ecm {
        let slowest = &ecm.loops[ecm.slowest_loop(self.options.cores())];
        let on = |cores| ecm.per_line(|inner| inner.on(cores)).0;
        let at_level = |level| ecm.per_line(|inner| inner.by_level[level]).0;
        let per_line = |pass: Cycles| pass.0 * self.traffic.passes_per_line();
        let loops = ecm.loops.iter().map(|inner| result::EcmTerms {
            overlapping_cycles: per_line(inner.in_core.overlapping),
            non_overlapping_cycles: per_line(inner.in_core.non_overlapping),
            link_cycles: (inner
                .transfers
                .iter()
                .map(|link| per_line(link.cycles + link.penalty)))
            .collect(),
            leap_cycles: Some(per_line(inner.leaps)).filter(|&cycles| cycles > 0.0),
            cycles: per_line(inner.single()),
        });
        result::Ecm {
            cycles: on(self.options.cores()),
            cycles_by_level: (0..slowest.by_level.len()).map(at_level).collect(),
            cycles_by_cores: (1..=slowest.scaling.len()).map(on).collect(),
            saturating_cores: slowest.saturation,
            cores_per_domain: self.machine.cores_per_domain.clone().unwrap_or(1),
            parts_s: ecm.parts_on_one_core.iter().cloned().collect(),
            loops: loops.collect(),
        }
    }

    /// Each roof is for a mean pass, with the benchmark of the main loop. In the time of the whole,
    /// each loop is under its own lowest roof.
    fn add_roofline(
        &self,
        prediction: &mut Prediction,
        model: Model,
        in_core: Option<&[InCore]>,
    ) -> Result<(), cpu::Error> {
        let (traffic, cores) = (&self.traffic, self.options.cores());
        let of_loop =
            |(at, inner)| cpu::roofline(inner, in_core.map(|all| &all[at]), self.machine, cores);
        let all: Vec<_> = traffic
            .loops
            .iter()
            .enumerate()
            .map(of_loop)
            .collect::<Result<_, _>>()?;
        let run = |pass: f64| Seconds(pass * traffic.passes());
        let rate =
            |pass: f64| Some(prediction.flops_per_iteration / pass).filter(|rate| rate.is_finite());
        let mean_pass = |level: usize| traffic.mean(|inner| all[inner][level].time.0);
        let level = |(level, roof): (usize, &cpu::Roof)| {
            let pass = mean_pass(level);
            let (benchmark, bytes_per_s) = roof.measured.clone().unzip();
            result::Level {
                name: roof.name.clone(),
                bytes: Bytes(self.per_line(|inner| all[inner][level].bytes.0)),
                benchmark,
                bytes_per_s,
                cycles: prediction.cycles_per_line(run(pass)),
                flops_per_s: rate(pass),
            }
        };
        let levels = Vec::from_iter(all[traffic.main_loop()].iter().enumerate().map(level));
        let lowest = (0..levels.len()).max_by(|&a, &b| mean_pass(a).total_cmp(&mean_pass(b)));
        let pass = traffic.mean(|inner| {
            all[inner]
                .iter()
                .map(|roof| roof.time.0)
                .fold(0.0, f64::max)
        });
        let roofline = result::Roofline {
            model: model.to_string(),
            bottleneck: levels[lowest.unwrap_or(0)].name.clone(),
            time_s: run(pass),
            cycles: prediction.cycles_per_line(run(pass)),
            flops_per_s: rate(pass),
            levels,
        };
        (prediction.time_s, prediction.limiter) =
            (Some(roofline.time_s), Some(roofline.bottleneck.clone()));
        prediction.rooflines.push(roofline);
        Ok(())
    }
}

fn in_the_core(core: &InCore, inner: &LoopTraffic) -> result::InCore {
    let per_line = |pass: Cycles| pass.0 * inner.passes_per_line;
    // The units of a group share its name.
    let mut ports = BTreeMap::<String, f64>::new();
    for (port, pass) in &core.ports {
        let busiest = ports.entry(port.clone()).or_default();
        *busiest = busiest.max(per_line(*pass));
    }
    result::InCore {
        counter: inner.counter.clone(),
        line: inner.line,
        iterations: inner.passes,
        iterations_per_line: inner.passes_per_line,
        overlapping_cycles: per_line(core.overlapping),
        non_overlapping_cycles: per_line(core.non_overlapping),
        latency_cycles: per_line(core.latency),
        ports,
        limit: core.limit.clone(),
        method: core.method.clone(),
        compiler: None,
        assembly: core.assembly.clone(),
        llvm_mca: (core.simulation.as_ref()).map(|other| in_the_core(other, inner).into()),
    }
}
