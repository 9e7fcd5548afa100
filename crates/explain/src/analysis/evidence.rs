//! Everything that was found out about one call, and the figures that follow from it.

use kernroof_machine::{Doubt, Machine};
use kernroof_results::finding::{self, Check, Finding, Iterate, Stencil, Subject};
use kernroof_results::roof::{Bound, Limiter};
use kernroof_results::run::Floor;
use kernroof_runtime::Verdict;

use super::copy::PlainCopy;
use super::count::Step;
use super::prediction::Predicted;
use super::trial::{Run, Timed};
use crate::roof::{CEILING_ERROR, bounds_of_work, longest_first, scaled};
use crate::warning::Warning;
use crate::work::Work;

/// Threads that compute at less than this share of one thread's rate do not have a core each.
const FEW_CORES: f64 = 0.7;

pub(super) struct Evidence {
    pub name: String,
    pub device: String,
    /// It knows the kernel's arrays and borders.
    pub stencil: Stencil,
    /// For a program, that of separate sweeps, with the cells of the largest.
    pub work: Work,
    pub step: Option<Step>,
    /// The name of an array that is not contiguous along a sweep.
    pub scattered: Option<String>,
    pub is_double: bool,
    pub check: Verdict,
    pub timed: Timed,
    pub ceilings: Machine,
    pub is_from_file: bool,
    /// Or why the models have no answer.
    pub predicted: Result<Predicted, String>,
}

/// What goes over memory at once, and the steps that share its bytes.
struct Shared {
    work: Work,
    steps: u64,
}

impl Evidence {
    /// It lacks its verdict and its advice.
    pub fn finding(&self) -> Finding {
        let (check, largest_error, doubt) = self.check();
        let passes = self.passes();
        let stencil = Stencil {
            check: Some(check),
            largest_error,
            cells: self.work.cells,
            iterate: self.timed.run.as_ref().map(|run| self.iterate(run)),
            copy_s: self.copy().map(|copy| copy.time),
            timer: Some(self.timed.timer),
            schedule: self.timed.schedule.clone(),
            ..self.stencil.clone()
        };
        let finding = Finding {
            name: self.name.clone(),
            device: self.device.clone(),
            // Fused steps share the bytes of a pass.
            bytes: Some(
                passes
                    .iter()
                    .map(|pass| pass.work.bytes() / pass.steps as f64)
                    .sum(),
            ),
            flops: Some(self.work.flops()),
            subject: Subject::Stencil(stencil),
            prediction: self.prediction(),
            method: self.method(),
            machine: Some(self.ceilings.clone()),
            ..self.timed.finding.clone()
        };
        let mut finding = finding.under(self.bounds(&passes));
        let warnings = doubt.into_iter().chain(self.warnings(&finding));
        finding.warnings = warnings.map(Into::into).collect();
        finding
    }

    fn copy(&self) -> Option<PlainCopy> {
        self.timed.turns?.copy(&self.work, &self.ceilings)
    }

    /// What a team gets from its cores and from memory changes from minute to minute on a shared host.
    /// So several threads are given what they had in the turns, be it more or less than in the probe.
    fn prediction(&self) -> Option<finding::Predicted> {
        let predicted = self.predicted.as_ref().ok()?;
        let (mut time_s, mut parts) = (predicted.time, predicted.parts.clone());
        if let Some((turns, copy)) = self.timed.turns.zip(self.copy())
            && self.timed.finding.threads > Some(1)
        {
            let computing = predicted.on_one_core / turns.cores + self.ceilings.overhead;
            let moving = copy.time * (predicted.memory_bytes / self.work.bytes()).max(1.0);
            time_s = predicted.short_of_memory.max(computing).max(moving);
            for part in &mut parts {
                part.time_s = part.time_s.min(time_s);
            }
        }
        Some(finding::Predicted {
            time_s,
            parts,
            worst_time_s: None,
            plain_step_s: predicted.plain_step,
        })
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
            _ if (self.timed.run.iter()).any(|run| run.is_identical == Some(false)) => {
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

    fn passes(&self) -> Vec<Shared> {
        let Some(step) = &self.step else {
            return vec![Shared {
                work: self.work,
                steps: self.timed.depth(),
            }];
        };
        let passes = step.passes.iter();
        Vec::from_iter(passes.map(|counted| Shared {
            work: counted.work,
            steps: counted.pass.steps,
        }))
    }

    fn iterate(&self, run: &Run) -> Iterate {
        let alone = |work| Shared { work, steps: 1 };
        let roof = |passes: &[Shared]| self.bounds(passes)[0].time_s;
        let step = self.step.as_ref();
        let sweep_roof_s = match step {
            Some(step) => roof(&Vec::from_iter(
                step.stages.iter().map(|stage| alone(stage.work)),
            )),
            None => bounds_of_work(&self.ceilings, &self.work, self.timed.cache())[0].time_s,
        };
        Iterate {
            steps: run.steps,
            steps_per_pass: self.timed.depth(),
            steps_per_sample: run.steps_per_sample,
            sweep_roof_s,
            speedup_over_sweep_roof: sweep_roof_s / self.timed.finding.time_s,
            floor: step.map(|step| Floor {
                bytes: step.floor.bytes(),
                roof_s: roof(&[alone(step.floor)]),
            }),
            stages: step.map(Step::stage_results).unwrap_or_default(),
            passes: step.map(Step::pass_results).unwrap_or_default(),
            omissions: step.map(Step::omission_results).unwrap_or_default(),
        }
    }

    /// Those on one step. Its passes follow each other, and their steps share all but the arithmetic.
    fn bounds(&self, passes: &[Shared]) -> Vec<Bound> {
        let mut sums: Vec<Bound> = Vec::new();
        // A copy can beat the ceilings, above all with zeros, and then so could the call.
        let share_of_ceilings = self.copy().map_or(1.0, |copy| copy.share_of_ceilings);
        for Shared { work, steps } in passes {
            for bound in bounds_of_work(&self.ceilings, work, self.timed.cache()) {
                let share = match bound.limiter {
                    Limiter::Compute => bound,
                    Limiter::Overhead => scaled(bound, 1.0 / self.timed.steps_per_call(*steps)),
                    _ => {
                        let time_s = bound.time_s * share_of_ceilings;
                        scaled(Bound { time_s, ..bound }, 1.0 / *steps as f64)
                    }
                };
                match sums.iter_mut().find(|sum| sum.limiter == share.limiter) {
                    Some(sum) => {
                        sum.time_s = sum.time_s + share.time_s;
                        sum.bytes = sum.bytes.zip(share.bytes).map(|(a, b)| a + b);
                    }
                    None => sums.push(share),
                }
            }
        }
        longest_first(sums)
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
        let team = self.timed.turns.zip(finding.threads);
        warnings.extend(team.and_then(|(turns, threads)| {
            let cores = turns.cores;
            (cores < FEW_CORES * threads as f64).then_some(Warning::SharedCores { threads, cores })
        }));
        warnings.extend(self.predicted.clone().err().map(Warning::NoPrediction));
        warnings.extend(self.timed.warnings.iter().cloned().map(Warning::Timing));
        warnings
    }
}
