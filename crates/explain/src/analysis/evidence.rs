//! Everything that was found out about one call, and the figures that follow from it.

use kernroof_machine::{Doubt, Machine};
use kernroof_results::finding::{self, Check, Finding, Iterate, Stencil, Subject};
use kernroof_results::roof::{Bound, Limiter};
use kernroof_runtime::Verdict;

use super::prediction::Predicted;
use super::trial::Timed;
use crate::roof::{CEILING_ERROR, bounds_of_work, longest_first, scaled};
use crate::warning::Warning;
use crate::work::Work;

pub(super) struct Evidence {
    pub name: String,
    pub device: String,
    /// It knows the kernel's arrays and borders.
    pub stencil: Stencil,
    pub work: Work,
    /// The name of an array that is not contiguous along a sweep.
    pub scattered: Option<String>,
    pub is_double: bool,
    pub check: Verdict,
    pub timed: Timed,
    pub ceilings: Machine,
    pub is_from_file: bool,
    /// Or why the models have no answer.
    pub predicted: Result<Predicted, String>,
    /// What would replace the loop that a script made the call in.
    pub loop_advice: Option<String>,
}

impl Evidence {
    /// It lacks its verdict and its advice.
    pub fn finding(&self) -> Finding {
        let (check, largest_error, doubt) = self.check();
        let of_sweep = bounds_of_work(&self.ceilings, &self.work, self.timed.cache());
        let (sweep_roof_s, depth) = (of_sweep[0].time_s, self.timed.depth());
        let stencil = Stencil {
            check: Some(check),
            largest_error,
            cells: self.work.cells,
            iterate: self.timed.run.as_ref().map(|run| Iterate {
                steps: run.steps,
                steps_per_pass: depth,
                steps_per_sample: run.steps_per_sample,
                sweep_roof_s,
                speedup_over_sweep_roof: sweep_roof_s / self.timed.finding.time_s,
            }),
            timer: Some(self.timed.timer),
            schedule: self.timed.schedule.clone(),
            ..self.stencil.clone()
        };
        let finding = Finding {
            name: self.name.clone(),
            device: self.device.clone(),
            // Fused steps share the bytes of a pass.
            bytes: Some(self.work.bytes() / depth as f64),
            flops: Some(self.work.flops()),
            subject: Subject::Stencil(stencil),
            prediction: self.predicted.as_ref().ok().map(prediction),
            method: self.method(),
            machine: Some(self.ceilings.clone()),
            ..self.timed.finding.clone()
        };
        let mut finding = finding.under(self.of_a_step(of_sweep));
        let warnings = doubt.into_iter().chain(self.warnings(&finding));
        finding.warnings = warnings.map(Into::into).collect();
        finding
    }

    /// Its outcome, the largest error if that is not zero, and any reason for doubt.
    fn check(&self) -> (Check, Option<f64>, Option<Warning>) {
        let wrong = |difference: &str| {
            (
                Check::Different,
                None,
                Some(Warning::WrongResult(difference.into())),
            )
        };
        match &self.check {
            _ if self.timed.fused().is_some_and(|fused| !fused.is_identical) => {
                wrong("fused steps do not give the bits of plain ones")
            }
            Verdict::Different(difference) => wrong(difference),
            Verdict::Identical => (Check::Identical, None, None),
            Verdict::Close { largest_error } => (Check::Close, Some(*largest_error), None),
            Verdict::Unchecked(reason) => (
                Check::Unchecked,
                None,
                Some(Warning::Unchecked(reason.clone())),
            ),
        }
    }

    /// Fused steps share everything but their arithmetic.
    fn of_a_step(&self, of_sweep: Vec<Bound>) -> Vec<Bound> {
        let shared = of_sweep.into_iter().map(|bound| match bound.limiter {
            Limiter::Compute => bound,
            Limiter::Overhead => scaled(bound, 1.0 / self.timed.steps_per_call()),
            _ => scaled(bound, 1.0 / self.timed.depth() as f64),
        });
        longest_first(shared.collect())
    }

    fn method(&self) -> String {
        let ceilings = match self.ceilings.doubt {
            Some(Doubt::NominalMemory) => "memory bandwidth nominal",
            _ if self.is_from_file => "ceilings from the machine file",
            _ => "ceilings measured",
        };
        format!("bytes and FLOPs counted; {ceilings}")
    }

    /// The gravest first.
    fn warnings(&self, finding: &Finding) -> Vec<Warning> {
        let mut warnings = Vec::from_iter(Warning::about(&self.ceilings, &self.device));
        warnings.extend(match finding.fraction_of_roof.unwrap_or_default() {
            ..=1.0 => None,
            fraction if finding.limiter == Some(Limiter::Overhead) => {
                Some(Warning::BelowOverhead(fraction))
            }
            fraction if fraction <= 1.0 + CEILING_ERROR => Some(Warning::JustAboveRoof(fraction)),
            fraction => Some(Warning::AboveRoof(fraction)),
        });
        warnings.extend((self.ceilings.caches.is_empty()).then_some(Warning::UnknownCaches));
        warnings.extend(self.predicted.clone().err().map(Warning::NoPrediction));
        warnings.extend(self.timed.warnings.iter().cloned().map(Warning::Timing));
        warnings
    }
}

fn prediction(predicted: &Predicted) -> finding::Predicted {
    finding::Predicted {
        time_s: predicted.time,
        parts: predicted.parts.clone(),
        worst_time_s: None,
        plain_step_s: predicted.plain_step,
    }
}
