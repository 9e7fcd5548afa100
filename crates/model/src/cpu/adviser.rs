//! What would make the loops faster, and by how much: each change is made to the outline or the
//! figures, and the model is run again.

use kernroof_ir::outline::Outline;
use kernroof_units::{Cycles, Seconds};

use super::advice::LEAST_GAIN;
use super::nest::Nest;
use super::{
    Advice, Change, Error, Hierarchy, Indirect, Kept, Options, Prediction, Predictor, rewrite,
    traffic,
};
use crate::in_core::InCore;

/// Blocks fill only this share of a cache, since real caches keep less than their size.
const SAFE_SHARE: f64 = 0.5;
/// Only so many conditions are tried, so that a long program stays quick.
const MOST_CONDITIONS: usize = 8;

/// Predicts one run. `in_core` is for each innermost loop, in the order of the source, and
/// `interrupted` is asked now and then.
pub fn predict(
    outline: &Outline,
    machine: &Hierarchy,
    in_core: &[InCore],
    options: &Options,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<Prediction, Error> {
    let found = traffic(outline, machine, options, interrupted)?;
    let mut prediction = Prediction::new(found, machine, in_core, options.cores)?;
    if prediction.traffic.is_indirect && options.indirect == Indirect::Best {
        let options = Options {
            indirect: Indirect::Worst,
            ..*options
        };
        let worst = traffic(outline, machine, &options, interrupted)?;
        prediction.worst_time = Some(Prediction::new(worst, machine, in_core, options.cores)?.time);
    }
    if options.advice {
        prediction.advice = advise(outline, machine, &prediction, options, interrupted)?;
    }
    Ok(prediction)
}

/// The advice for a prediction of `outline` that was made with these options.
pub fn advise(
    outline: &Outline,
    machine: &Hierarchy,
    prediction: &Prediction,
    options: &Options,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<Vec<Advice>, Error> {
    let nest = Nest::new(outline, machine.line)?;
    let mut adviser = Adviser {
        nest: &nest,
        machine,
        prediction,
        in_core: Vec::from_iter(prediction.loops.iter().map(|ecm| ecm.in_core.clone())),
        options: Options {
            predictor: Predictor::LayersAndMargins,
            ..*options
        },
        before: None,
        interrupted,
    };
    let all = [
        adviser.block()?,
        adviser.streaming_stores()?,
        adviser.core()?,
    ];
    let mut all = Vec::from_iter(
        all.into_iter()
            .flatten()
            .filter(|advice| advice.gain >= LEAST_GAIN),
    );
    all.sort_by(|a, b| b.gain.total_cmp(&a.gain));
    all.extend(adviser.cores());
    Ok(all)
}

struct Adviser<'a> {
    nest: &'a Nest<'a>,
    machine: &'a Hierarchy,
    prediction: &'a Prediction,
    in_core: Vec<InCore>,
    /// Both sides of a comparison use the closed form, which is quick.
    options: Options,
    before: Option<Seconds>,
    interrupted: &'a mut dyn FnMut() -> bool,
}

impl Adviser<'_> {
    fn time(&mut self, outline: &Outline, options: Options) -> Result<Seconds, Error> {
        if (self.interrupted)() {
            return Err(Error::Interrupted);
        }
        let traffic = traffic(outline, self.machine, &options, self.interrupted)?;
        Ok(Prediction::new(traffic, self.machine, &self.in_core, options.cores)?.time)
    }

    fn gain(&mut self, outline: &Outline, options: Options) -> Result<f64, Error> {
        let before = match self.before {
            Some(time) => time,
            None => self.time(self.nest.outline, self.options)?,
        };
        self.before = Some(before);
        Ok(before / self.time(outline, options)?)
    }

    fn counters(&self, loops: [usize; 2]) -> [String; 2] {
        loops.map(|depth| self.nest.loops[depth].counter.escape_debug().to_string())
    }

    /// Larger blocks are tried first, and smaller ones have to be clearly better.
    fn block(&mut self) -> Result<Option<Advice>, Error> {
        let (outline, machine, mut best) = (self.nest.outline, self.machine, None::<Advice>);
        let conditions = self.prediction.traffic.conditions.iter();
        for condition in conditions.rev().take(MOST_CONDITIONS) {
            let Kept::Across(outer) = condition.kept else {
                continue;
            };
            if !rewrite::is_permutable(outline, outer) {
                continue;
            }
            let capacities = machine.capacities(self.options.cores);
            let levels = capacities.into_iter().enumerate().rev();
            for (level, capacity) in levels.filter(|&(_, capacity)| !condition.holds_in(capacity)) {
                let found =
                    condition.blocking(outline, machine, &self.options, capacity * SAFE_SHARE);
                let Some(found) = found else { continue };
                // Three leading bits make a round number.
                let spare = found.size.ilog2().saturating_sub(2);
                let (inner, size) = (found.blocked, found.size >> spare << spare);
                let Some(blocked) = rewrite::blocked(outline, outer, inner, size) else {
                    continue;
                };
                let gain = self.gain(&blocked, self.options)?;
                if best
                    .as_ref()
                    .is_none_or(|best| gain > best.gain * LEAST_GAIN)
                {
                    let change = Change::Block {
                        outer,
                        inner,
                        line: self.nest.loops[outer].line,
                        counters: self.counters([outer, inner]),
                        size,
                        cache: machine.level_name(level).into(),
                    };
                    best = Some(Advice { change, gain });
                }
            }
        }
        Ok(best)
    }

    fn streaming_stores(&mut self) -> Result<Option<Advice>, Error> {
        let arrays = rewrite::streamable(self.nest);
        let memory = self
            .prediction
            .traffic
            .per_line(self.machine.links.len() - 1);
        if self.options.streaming_stores || arrays.is_empty() || memory.allocated < 0.01 {
            return Ok(None);
        }
        let options = Options {
            streaming_stores: true,
            ..self.options
        };
        let name = |array: usize| {
            self.nest.outline.arrays[array]
                .name
                .escape_debug()
                .to_string()
        };
        let change = Change::StreamingStores {
            arrays: arrays.into_iter().map(name).collect(),
        };
        Ok(Some(Advice {
            change,
            gain: self.gain(self.nest.outline, options)?,
        }))
    }

    /// The slowest loop without its divisions or its chain, if one of them is its limit.
    fn core(&mut self) -> Result<Option<Advice>, Error> {
        let stage = self.prediction.slowest_loop(self.options.cores);
        let mut all = self.in_core.clone();
        let core = &mut all[stage];
        let (mut divider, mut others) = (Cycles(0.0), Cycles(0.0));
        for (name, time) in &core.ports {
            let divides = name.to_lowercase().contains("div");
            let busiest = if divides { &mut divider } else { &mut others };
            *busiest = busiest.max(*time);
        }
        let counter = self.prediction.traffic.loops[stage].counter.escape_debug();
        let counter = counter.to_string();
        let (change, rest) = if core.latency >= core.overlapping * 0.95 {
            let chain = (self.nest.inner_sites(stage)).find_map(|site| site.block.chain.as_ref());
            let change = Change::Chain {
                counter,
                through: chain.map(|chain| chain.through.escape_debug().to_string()),
                is_reduction: chain.is_some_and(|chain| chain.is_reduction),
            };
            (change, divider.max(others))
        } else if divider >= core.overlapping * 0.9 {
            (Change::Division { counter }, others.max(core.latency))
        } else {
            return Ok(None);
        };
        core.overlapping = core.overlapping.min(rest);
        let traffic = self.prediction.traffic.clone();
        let after = Prediction::new(traffic, self.machine, &all, self.options.cores)?;
        Ok(Some(Advice {
            change,
            gain: self.prediction.time / after.time,
        }))
    }

    fn cores(&self) -> Option<Advice> {
        let (prediction, cores) = (self.prediction, self.options.cores);
        let enough = prediction.loops[prediction.slowest_loop(cores)].saturation?;
        let time = |cores| prediction.per_line(|ecm| ecm.on(cores));
        // Other loops may go on scaling.
        let domain = self.machine.cores_per_domain.clone().ok()?;
        (enough < domain && time(enough) / time(domain) < 1.1).then(|| Advice {
            change: Change::Cores { enough },
            gain: (time(cores) / time(enough)).max(1.0),
        })
    }
}
