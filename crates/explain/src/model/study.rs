//! Runs the models that were asked for on one outline, and holds what they found.

use std::collections::BTreeMap;
use std::path::PathBuf;

use kernroof_ir::outline::Outline;
use kernroof_model::cpu::{
    self, Blocking, Condition, Hierarchy, Indirect, Prediction, Roof, Traffic, Transfer,
};
use kernroof_model::in_core::InCore;
use kernroof_units::text::printable;
use kernroof_units::{Bytes, Cycles, Seconds};

use super::Model::{Benchmark, Ecm, EcmData, LayerConditions, RooflineAsm, RooflineFlop};
use super::{Error, Link, Model, Options, Report};
use crate::Measurement;
use crate::as_written::{Counters, Run};

/// A long program has more, of which the smallest say the least.
const MOST_CONDITIONS: usize = 12;

pub(super) struct Study<'a> {
    pub outline: &'a Outline,
    pub machine: &'a Hierarchy,
    pub options: &'a Options,
    pub constants: BTreeMap<String, i64>,
    pub traffic: Traffic,
    /// With random index arrays, if there are any.
    pub worst: Option<Traffic>,
    /// By loop and link, if the machine's links are known.
    pub transfers: Option<Vec<Vec<Transfer>>>,
    /// With a verdict for each cache.
    pub conditions: Vec<(Condition, Vec<Verdict>)>,
    /// By loop.
    pub in_core: Option<Vec<InCore>>,
    pub compiler: Option<String>,
    pub prediction: Option<Prediction>,
    pub rooflines: Vec<Roofline>,
    pub measured: Option<Measured>,
    /// The program and its source.
    pub standalone: Option<[PathBuf; 2]>,
    pub notes: Vec<String>,
}

/// A condition in one cache.
pub(super) struct Verdict {
    pub capacity: Bytes,
    pub holds: bool,
    /// The largest value of each size at which it holds.
    pub sizes: Vec<(String, i64)>,
    pub blocking: Option<Blocking>,
}

pub(super) struct Roofline {
    pub model: Model,
    /// Each roof for a mean pass, with the benchmark of the main loop.
    pub roofs: Vec<Roof>,
    /// Of a mean pass, with each loop under its own lowest roof.
    pub time: Seconds,
}

impl Roofline {
    pub fn lowest(&self) -> &Roof {
        let longer = |a: &&Roof, b: &&Roof| a.time.0.total_cmp(&b.time.0);
        self.roofs
            .iter()
            .max_by(longer)
            .expect("there is the CPU's")
    }
}

pub(super) struct Measured {
    pub measurement: Measurement,
    /// Of the work of one run, on all the cores together.
    pub time: Seconds,
    pub counters: Counters,
    pub method: String,
}

impl Measured {
    /// What the hardware counted in one run, if anything.
    pub fn counts(&self) -> impl Iterator<Item = (&str, f64)> {
        let counts = self.counters.iter().flatten();
        counts.map(|(name, count)| (name.as_str(), *count))
    }
}

impl From<Run> for Measured {
    fn from(run: Run) -> Self {
        Self {
            time: run.measurement.median / run.copies as f64,
            measurement: run.measurement,
            counters: run.counters,
            method: run.method,
        }
    }
}

impl<'a> Study<'a> {
    /// `in_core` is called only if a model needs it.
    pub fn new(
        outline: &'a Outline,
        machine: &'a Hierarchy,
        options: &'a Options,
        in_core: &mut dyn FnMut() -> Result<Vec<InCore>, Error>,
        interrupted: &mut dyn FnMut() -> bool,
    ) -> Result<Self, Error> {
        let settings = options.for_cpu();
        let traffic = cpu::traffic(outline, machine, &settings, interrupted)?;
        let at_worst = cpu::Options {
            indirect: Indirect::Worst,
            ..settings
        };
        let worst =
            (traffic.is_indirect).then(|| cpu::traffic(outline, machine, &at_worst, interrupted));
        let transfers = (traffic.loops.iter()).map(|it| cpu::transfers(&it.flows, machine));
        let mut study = Self {
            outline,
            machine,
            options,
            constants: BTreeMap::new(),
            worst: worst.transpose()?,
            transfers: match transfers.collect() {
                Err(error) if options.wants(&[EcmData]) => return Err(error.into()),
                other => other.ok(),
            },
            conditions: Vec::new(),
            in_core: None,
            compiler: None,
            prediction: None,
            rooflines: Vec::new(),
            measured: None,
            standalone: None,
            notes: traffic.caveats.iter().map(ToString::to_string).collect(),
            traffic,
        };
        study.judge_conditions();
        if options.needs_compiler() {
            study.in_core = Some(in_core()?);
        }
        match study.predict(interrupted) {
            // Without -p, a machine file gives as much as it can.
            Err(cpu::Error::Missing(missing)) if options.models.is_empty() => {
                study
                    .notes
                    .push(format!("there is no ECM model, since {missing}"));
            }
            other => other?,
        }
        for model in [RooflineFlop, RooflineAsm]
            .into_iter()
            .filter(|&it| options.wants(&[it]))
        {
            study.rooflines.push(study.roofline(model)?);
        }
        if matches!(
            options.unit,
            super::Unit::IterationsPerSecond | super::Unit::FlopsPerSecond
        ) {
            machine.clock.clone()?;
        }
        Ok(study)
    }

    /// The picture of a sweep marks them whichever models were chosen, but only `LC` takes time over them.
    fn judge_conditions(&mut self) {
        let is_chosen = self.options.wants(&[LayerConditions]);
        let (settings, all) = (self.options.for_cpu(), &self.traffic.conditions);
        for condition in &all[all.len().saturating_sub(MOST_CONDITIONS)..] {
            let verdict = |capacity| {
                let holds = condition.holds_in(capacity);
                let blocking =
                    || condition.blocking(self.outline, self.machine, &settings, capacity);
                Verdict {
                    capacity: Bytes(capacity),
                    holds,
                    sizes: Vec::new(),
                    blocking: (!holds && is_chosen && self.options.limits)
                        .then(blocking)
                        .flatten(),
                }
            };
            let verdicts = self
                .machine
                .capacities(settings.cores)
                .into_iter()
                .map(verdict);
            self.conditions
                .push((condition.clone(), verdicts.collect()));
        }
        if is_chosen && all.len() > MOST_CONDITIONS {
            self.notes.push(format!(
                "of {} layer conditions, the {MOST_CONDITIONS} largest are shown",
                all.len()
            ));
        }
    }

    fn predict(&mut self, interrupted: &mut dyn FnMut() -> bool) -> Result<(), cpu::Error> {
        let Some(in_core) = self
            .in_core
            .as_ref()
            .filter(|_| self.options.wants(&[Ecm, Benchmark]))
        else {
            return Ok(());
        };
        let settings = self.options.for_cpu();
        let of = |it: &Traffic| Prediction::new(it.clone(), self.machine, in_core, settings.cores);
        let mut prediction = of(&self.traffic)?;
        prediction.worst_time = self.worst.as_ref().map(of).transpose()?.map(|it| it.time);
        prediction.advice = cpu::advise(
            self.outline,
            self.machine,
            &prediction,
            &settings,
            interrupted,
        )?;
        self.prediction = Some(prediction);
        Ok(())
    }

    fn roofline(&self, model: Model) -> Result<Roofline, cpu::Error> {
        let in_core = self.in_core.as_ref().filter(|_| model == RooflineAsm);
        let of_loop = |(at, it)| {
            cpu::roofline(
                it,
                in_core.map(|all| &all[at]),
                self.machine,
                self.options.cores(),
            )
        };
        let all: Vec<Vec<Roof>> = self
            .traffic
            .loops
            .iter()
            .enumerate()
            .map(of_loop)
            .collect::<Result<_, _>>()?;
        let mean = |(level, roof): (usize, &Roof)| Roof {
            bytes: Bytes(self.traffic.mean(|it| all[it][level].bytes.0)),
            time: Seconds(self.traffic.mean(|it| all[it][level].time.0)),
            ..roof.clone()
        };
        Ok(Roofline {
            model,
            roofs: all[self.traffic.main_loop()]
                .iter()
                .enumerate()
                .map(mean)
                .collect(),
            time: Seconds(
                self.traffic
                    .mean(|it| all[it].iter().map(|it| it.time.0).fold(0.0, f64::max)),
            ),
        })
    }

    /// For a mean pass.
    pub fn flops(&self) -> f64 {
        let loops = &self.traffic.loops;
        self.traffic
            .mean(|it| loops[it].float32_flops + loops[it].float64_flops)
    }

    /// A figure of each loop's pass, as a mean for a cache line of work.
    pub fn per_line(&self, of_loop: impl Fn(usize) -> Cycles) -> f64 {
        self.traffic.mean(|it| of_loop(it).0) * self.traffic.passes_per_line()
    }

    /// The time of one run, in cycles for a cache line of work.
    pub fn cycles_per_line(&self, run: Seconds) -> f64 {
        let clock = self.machine.clock.as_ref().map_or(f64::NAN, |it| it.0);
        run.0 * clock / self.traffic.passes() * self.traffic.passes_per_line()
    }

    pub fn links(&self, traffic: &Traffic) -> Vec<Link> {
        let transfers = traffic
            .loops
            .iter()
            .map(|it| cpu::transfers(&it.flows, self.machine).ok());
        let transfers: Option<Vec<_>> = transfers.collect();
        // Sums of fractions leave dust on what are whole numbers.
        let tidy = |it: f64| (it * 1e9).round() / 1e9 + 0.0;
        let link = |at| Link {
            name: self.machine.link_name(at),
            loaded_lines: tidy(traffic.per_line(at).loaded),
            stored_lines: tidy(traffic.per_line(at).outward()),
            cycles: (transfers.as_ref()).map(|all| tidy(self.per_line(|it| all[it][at].cycles))),
        };
        (0..self.machine.links.len()).map(link).collect()
    }

    /// By ECM, or else by Roofline.
    pub fn time(&self) -> Option<Seconds> {
        let by_roofline = || Some(self.rooflines.last()?.time * self.traffic.passes());
        self.prediction
            .as_ref()
            .map(|it| it.time)
            .or_else(by_roofline)
    }

    pub fn report(self) -> Report {
        let by_line = |text: &String| Vec::from_iter(text.lines().map(printable)).join("\n");
        Report {
            time: self.time(),
            links: self.links(&self.traffic),
            warnings: self.notes.iter().map(by_line).collect(),
            text: self.text(),
            row: self.row(),
            json: self.json(),
        }
    }
}
