//! Gathers the evidence on one call.

use std::collections::BTreeMap;

use kernroof_ir::{ArrayId, Type};
use kernroof_machine::{Machine, Topology};
use kernroof_probe::{Reuse, probe_cpu, probe_gpu, survey_cpu_briefly, survey_gpu_briefly};
use kernroof_results::finding::{Finding, Stencil};
use kernroof_results::roof::Limiter;
use kernroof_runtime::{Arguments, ArrangedRun, Executable, Pass, Place, StepTimes, Verdict};

use super::advice::conclude;
use super::count::{Counted, KernelCall, Step};
use super::error::Error;
use super::evidence::Evidence;
use super::options::Options;
use super::prediction::{Predicted, Reason};
use super::steps::time_steps;
use super::trial::{Timed, Trial};
use crate::ceilings::{NoCeilings, choose};
use crate::roof::CEILING_ERROR;
use crate::work::Work;

/// A kernel that beats its model by this factor casts doubt on the probe.
const MODEL_ERROR: f64 = 1.25;

/// What a run is predicted to make of a loop of calls.
#[derive(Clone, Debug, PartialEq)]
pub struct Gain {
    /// The name of each stage's kernel.
    pub names: Vec<String>,
    /// Those of a step.
    pub passes: Vec<Pass>,
    /// `None` if the machine's description does not suffice.
    pub times: Option<StepTimes>,
    /// Whether those are from a trial on copies of the arrays, and not from the model.
    pub is_tried: bool,
}

/// Checks a kernel against the interpreter, times it on copies of its arrays and finds its roof.
///
/// The first analysis on a device measures its ceilings, which takes about two seconds.
/// `interrupted` is asked between samples, and ends the analysis by returning true.
///
/// # Safety
/// Each layout in `arguments` describes memory in the stated place that can be read, and that
/// nothing writes to, until this returns.
pub unsafe fn analyze(
    executable: &Executable,
    arguments: &Arguments,
    options: &Options,
    interrupted: impl Fn() -> bool,
) -> Result<Finding, Error> {
    if let Some((swap, steps)) = &options.iterate {
        // SAFETY: the caller's promise.
        let run = unsafe { executable.arranged(arguments, swap, *steps) }?;
        return analyze_run(&run, options, interrupted);
    }
    let call = Call {
        executable,
        arguments,
        run: None,
        options,
        interrupted: &interrupted,
    };
    // SAFETY: the caller's promise.
    unsafe { call.analyze() }
}

/// [`analyze`] for one step of a run, be it that of a kernel or of a program.
pub fn analyze_run(
    run: &ArrangedRun,
    options: &Options,
    interrupted: impl Fn() -> bool,
) -> Result<Finding, Error> {
    // SAFETY: the arrays outlive the run.
    unsafe { Call::of(run, options, &interrupted).analyze() }
}

/// What `run` would gain over separate calls on so many CPU `threads`. Several stages that share a pass
/// are tried, if there is memory for that, since the model can be off by a factor of two for those.
pub fn predict_gain(
    run: &ArrangedRun,
    threads: Option<usize>,
    options: &Options,
    interrupted: impl Fn() -> bool,
) -> Result<Gain, Error> {
    let passes = run.passes(&run.schedule()?);
    let names = Vec::from_iter(run.calls().iter().map(|(own, _)| own.kernel().name.clone()));
    if passes.iter().any(|pass| pass.stages.len() > 1) {
        match time_steps(run, &interrupted) {
            Ok(Timed {
                finding,
                run: Some(tried),
                ..
            }) => {
                let (plain, fused) = (tried.stage_times.into_iter().sum(), Some(finding.time_s));
                return Ok(Gain {
                    names,
                    passes: tried.passes,
                    times: Some(StepTimes { plain, fused }),
                    is_tried: true,
                });
            }
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            _ => {}
        }
    }
    let call = Call::of(run, options, &interrupted);
    let (_, described) = call.machine(&call.device()?, threads)?;
    let times = described.map_or(Ok(None), |machine| run.times_on(&machine))?;
    Ok(Gain {
        names,
        passes,
        times,
        is_tried: false,
    })
}

fn beats_its_ceilings(finding: &Finding) -> bool {
    finding.fraction_of_roof > Some(1.0 + CEILING_ERROR)
        && finding.limiter != Some(Limiter::Overhead)
}

fn beats_its_model(finding: &Finding) -> bool {
    let predicted = finding.prediction.as_ref();
    predicted.is_some_and(|predicted| predicted.time_s > finding.time_s * MODEL_ERROR)
}

/// The lists of a program go unchecked, if it has sweeps.
fn gravest(verdicts: Vec<Verdict>) -> Verdict {
    let gravity = |verdict: &Verdict| match verdict {
        Verdict::Unchecked(_) => -1.0,
        Verdict::Identical => 0.0,
        Verdict::Close { largest_error } => *largest_error,
        Verdict::Different(_) => f64::INFINITY,
    };
    let gravest = (verdicts.into_iter()).max_by(|a, b| gravity(a).total_cmp(&gravity(b)));
    gravest.unwrap_or(Verdict::Identical)
}

struct Call<'a> {
    /// For a program, all its stages as one.
    executable: &'a Executable,
    arguments: &'a Arguments,
    run: Option<&'a ArrangedRun<'a>>,
    options: &'a Options,
    interrupted: &'a dyn Fn() -> bool,
}

impl<'a> Call<'a> {
    fn of(run: &'a ArrangedRun, options: &'a Options, interrupted: &'a dyn Fn() -> bool) -> Self {
        let (executable, arguments) = run.whole();
        Self {
            executable,
            arguments,
            run: Some(run),
            options,
            interrupted,
        }
    }

    /// # Safety
    /// As for [`analyze`].
    unsafe fn analyze(&self) -> Result<Finding, Error> {
        let calls = self.calls();
        // This also refuses arguments that do not suit a kernel, so it comes first.
        let verdicts = calls.iter().map(|(kernel, own)| kernel.verify(own));
        let check = gravest(verdicts.collect::<Result<_, _>>()?);
        // SAFETY: the caller's promise.
        let counted = calls.iter().map(|call| unsafe { Counted::of(call) });
        let counted = counted.collect::<Result<Vec<_>, _>>()?;
        let largest = counted.iter().max_by_key(|stage| stage.work.cells);
        let largest = (largest.filter(|stage| stage.work.cells > 0)).ok_or(Error::NoCells)?;
        // SAFETY: as above.
        let timed = unsafe { self.time(largest) }?;
        // The scratch copies are gone by now, which leaves their memory to the probe.
        let device = self.device()?;
        let (mut ceilings, described) = self.machine(&device, timed.finding.threads)?;
        if self.options.machines.is_none() && timed.finding.threads > Some(1) {
            let earlier = described.as_ref().map(|machine| machine.overhead);
            ceilings.overhead = timed.credible_overhead(ceilings.overhead, earlier.ok());
        }
        let predicted = described.and_then(|described| self.predict(&timed, &ceilings, described));
        if (self.interrupted)() {
            return Err(Error::Interrupted);
        }
        let step = (self.program().zip(timed.run.as_ref()))
            .map(|(program, run)| Step::of(program, &counted, &run.stage_times, &run.passes));
        let all = counted.iter().map(|stage| stage.work);
        let mut evidence = Evidence {
            name: self.executable.kernel().name.clone(),
            device,
            stencil: self.stencil(),
            work: Work {
                cells: largest.work.cells,
                ..all.fold(Work::default(), Work::then)
            },
            step: step.transpose()?,
            scattered: largest.scattered.clone(),
            is_double: (self.executable.kernel().arrays.iter())
                .any(|array| array.element == Type::Float64),
            check,
            timed,
            ceilings,
            is_from_file: self.options.machines.is_some(),
            predicted: predicted.map_err(|reason| reason.to_string()),
        };
        if !evidence.is_from_file {
            self.probe_again_if_beaten(&mut evidence)?;
        }
        Ok(conclude(&evidence))
    }

    /// Ceilings that a kernel beats were measured on a bad day, and so may the model's costs have been.
    fn probe_again_if_beaten(&self, evidence: &mut Evidence) -> Result<(), NoCeilings> {
        let finding = evidence.finding();
        if beats_its_ceilings(&finding) {
            evidence.ceilings = self.probe(finding.threads, Reuse::Recent)?;
        }
        if self.arguments.place == Place::Host
            && beats_its_model(&finding)
            && let Ok(described) = survey_cpu_briefly(Reuse::Recent)
            && let Ok(predicted) = self.predict(&evidence.timed, &evidence.ceilings, described)
        {
            evidence.predicted = Ok(predicted);
        }
        Ok(())
    }

    fn program(&self) -> Option<&'a ArrangedRun<'a>> {
        self.run.filter(|run| run.is_program())
    }

    fn calls(&self) -> Vec<KernelCall<'a>> {
        let alone = || vec![(self.executable, self.arguments.clone())];
        self.run.map_or_else(alone, ArrangedRun::calls)
    }

    /// # Safety
    /// As for [`analyze`].
    unsafe fn time(&self, counted: &Counted) -> Result<Timed, Error> {
        if let Some(run) = self.run {
            return time_steps(run, self.interrupted);
        }
        let restores = counted.reads_what_it_writes;
        // SAFETY: the caller's promise, and the trial ends within this call.
        let mut trial =
            unsafe { Trial::new(self.executable, self.arguments, restores, self.interrupted) }?;
        let mut timed = trial.time(counted.work.bytes(), self.options)?;
        // The ceilings of a file may be those of another computer.
        if self.options.machines.is_none() {
            timed.turns = trial.beside_copy(&timed, counted.work)?;
        }
        Ok(timed)
    }

    fn device(&self) -> Result<String, NoCeilings> {
        let Place::Gpu(gpu) = self.arguments.place else {
            return Ok(Topology::detect().name);
        };
        let name = gpu.context.device().and_then(|device| device.name());
        Ok(name.map_err(kernroof_probe::Error::from)?)
    }

    fn probe(&self, threads: Option<usize>, reuse: Reuse) -> Result<Machine, NoCeilings> {
        Ok(match self.arguments.place {
            Place::Host => probe_cpu(threads.unwrap_or(1), reuse),
            Place::Gpu(gpu) => probe_gpu(gpu.context, self.options.other_profiler, reuse),
        }?)
    }

    /// The ceilings, and the fuller description that the models need.
    fn machine(
        &self,
        device: &str,
        threads: Option<usize>,
    ) -> Result<(Machine, Result<Machine, Reason>), NoCeilings> {
        if let Some(machines) = &self.options.machines {
            let chosen = choose(machines, device, threads)?;
            return Ok((chosen.ceilings, Ok(chosen.described.clone())));
        }
        let ceilings = self.probe(threads, Reuse::Any)?;
        let described = match self.arguments.place {
            Place::Host => survey_cpu_briefly(Reuse::Any),
            Place::Gpu(gpu) => {
                let operations = kernroof_model::gpu::slow_operations(self.executable.kernel());
                survey_gpu_briefly(gpu.context, self.options.other_profiler, &operations)
            }
        };
        Ok((ceilings, described.map_err(Reason::from)))
    }

    fn predict(
        &self,
        timed: &Timed,
        ceilings: &Machine,
        mut described: Machine,
    ) -> Result<Predicted, Reason> {
        // The overhead is that of today's timer and threads.
        described.overhead = ceilings.overhead / timed.steps_per_call(timed.depth());
        let times = |run: &ArrangedRun| -> Result<StepTimes, Reason> {
            Ok(run
                .times_on(&described)?
                .ok_or("the machine's description lacks what the model of steps needs")?)
        };
        let plain = match self.program() {
            Some(program) => Predicted {
                time: times(program)?.plain,
                ..Predicted::default()
            },
            None => Predicted::of(
                self.executable,
                self.arguments,
                (&described, timed.cache()),
                self.interrupted,
            )?,
        };
        let Some(run) = self.run.filter(|_| timed.is_fused()) else {
            return Ok(plain);
        };
        Ok(Predicted {
            time: (times(run)?.fused).ok_or("the model takes the tuned parameters not to fit")?,
            plain_step: Some(plain.time),
            ..Predicted::default()
        })
    }

    /// The types, the borders, and the shape of the first array that is written, or a program's largest.
    fn stencil(&self) -> Stencil {
        let layouts = &self.arguments.layouts;
        // The results of reductions have no shape.
        let arrays = &self.executable.kernel().arrays;
        let fields = || (0..layouts.len()).filter(|&array| !arrays[array].is_single());
        let mut written = fields().filter(|&array| self.executable.kernel().writes(ArrayId(array)));
        let written = match self.program() {
            Some(_) => written.max_by_key(|&array| layouts[array].shape.iter().product::<i64>()),
            None => written.next(),
        };
        let written = written.or_else(|| fields().next());
        let borders = self.calls().into_iter().map(|(kernel, _)| kernel.borders());
        let borders = borders.max_by_key(Vec::len).into_iter().flatten();
        // The caller's complex array has no axis for its two parts.
        let shape = |array: usize| {
            let seen = &layouts[array].shape;
            seen[..seen.len() - usize::from(arrays[array].is_complex)].to_vec()
        };
        let dtypes =
            (arrays.iter()).map(|array| ((array.is_complex, array.element), array.dtype()));
        Stencil {
            shape: written.map_or_else(Vec::new, shape),
            dtypes: (BTreeMap::from_iter(dtypes).into_values().map(String::from)).collect(),
            borders: borders.map(|border| border.to_string()).collect(),
            ..Stencil::default()
        }
    }
}
