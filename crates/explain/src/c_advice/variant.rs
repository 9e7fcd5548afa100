//! Loops and flags, with what the compiler and the model make of them.

use kernroof_cfront::Loops;
use kernroof_ir::outline::Outline;
use kernroof_model::cpu::{self, Caveat, Hierarchy, Prediction, Predictor, Reordering, Traffic};
use kernroof_units::Seconds;

use crate::as_written::{self, Build, InCoreOptions, Tool};

/// Why a figure or a version is missing, in words.
pub(crate) type Reason = Box<dyn std::error::Error>;

#[derive(Clone)]
pub(crate) struct Variant {
    pub loops: Loops,
    pub build: Build,
    pub reorderings: Vec<Reordering>,
    /// After those.
    pub outline: Outline,
    /// Without advice.
    pub prediction: Prediction,
}

/// How variants are predicted.
pub(crate) struct Forecast<'a> {
    pub machine: &'a Hierarchy,
    /// The predictor is the closed form, unless that is in doubt.
    pub options: cpu::Options,
    pub interrupted: &'a dyn Fn() -> bool,
}

impl Forecast<'_> {
    /// It has the traffic of a `similar` one, if the compiled loops are the same.
    pub fn variant(
        &self,
        loops: Loops,
        build: Build,
        similar: Option<&Variant>,
    ) -> Result<Variant, Reason> {
        let (text, machine) = (loops.as_written().text, self.machine);
        let reorderings = as_written::reorderings(&text, loops.outline(), &build, machine)?;
        let outline = Reordering::applied(&reorderings, loops.outline());
        let mut options = InCoreOptions::default();
        // Measured costs come before llvm-mca's anyway.
        if machine.overlap.is_some() {
            options.tool = Tool::Analytic;
        }
        let core = as_written::in_core(&text, &outline, &build, machine, &options)?;
        let traffic = match similar.filter(|other| other.outline == outline) {
            Some(other) => other.prediction.traffic.clone(),
            None => self.traffic(&outline)?,
        };
        Ok(Variant {
            prediction: Prediction::new(traffic, machine, &core, self.options.cores)?,
            loops,
            build,
            reorderings,
            outline,
        })
    }

    fn traffic(&self, outline: &Outline) -> Result<Traffic, cpu::Error> {
        let by = |predictor| {
            let options = cpu::Options {
                predictor,
                ..self.options
            };
            cpu::traffic(outline, self.machine, &options, &mut || {
                (self.interrupted)()
            })
        };
        let closed = by(Predictor::LayersAndMargins)?;
        if closed.caveats.iter().any(Caveat::needs_simulator) {
            return by(Predictor::Simulator);
        }
        Ok(closed)
    }

    /// The time with random index arrays, if there are any.
    pub fn worst_time(&self, variant: &Variant) -> Result<Option<Seconds>, cpu::Error> {
        let (known, mut options) = (&variant.prediction, self.options);
        if !known.traffic.is_indirect {
            return Ok(None);
        }
        options.indirect = cpu::Indirect::Worst;
        let traffic = Self { options, ..*self }.traffic(&variant.outline)?;
        let core = Vec::from_iter(known.loops.iter().map(|ecm| ecm.in_core.clone()));
        let worst = Prediction::new(traffic, self.machine, &core, options.cores)?;
        Ok(Some(worst.time))
    }

    /// That of the model alone.
    pub fn advice(&self, variant: &Variant) -> Result<Vec<cpu::Advice>, cpu::Error> {
        let (outline, prediction) = (&variant.outline, &variant.prediction);
        cpu::advise(
            outline,
            self.machine,
            prediction,
            &self.options,
            &mut || (self.interrupted)(),
        )
    }
}

impl Variant {
    /// The share of each innermost loop in the predicted time on so many cores.
    pub fn shares(&self, cores: usize) -> Vec<f64> {
        let Prediction { loops, traffic, .. } = &self.prediction;
        let stages = loops.iter().zip(&traffic.loops);
        let cycles = Vec::from_iter(stages.map(|(ecm, stage)| ecm.on(cores).0 * stage.passes));
        let all: f64 = cycles.iter().sum();
        cycles.iter().map(|own| own / all).collect()
    }
}
