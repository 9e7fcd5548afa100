//! Gathers the evidence on one call.

use kernroof_ir::{ArrayId, Placement, Type};
use kernroof_machine::{Machine, Topology};
use kernroof_probe::{Reuse, probe_cpu, probe_gpu, survey_cpu_briefly, survey_gpu_briefly};
use kernroof_results::finding::{Finding, Stencil};
use kernroof_results::roof::Limiter;
use kernroof_runtime::{Arguments, Executable, Place, inspect};

use super::advice::conclude;
use super::error::Error;
use super::evidence::Evidence;
use super::options::Options;
use super::prediction::{Predicted, Reason};
use super::steps::advice_for_loop;
use super::trial::{Timed, Trial};
use crate::ceilings::{NoCeilings, choose};
use crate::roof::CEILING_ERROR;
use crate::work::{Work, reads_what_it_writes, scattered_array};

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
    let call = Call {
        executable,
        arguments,
        options,
        interrupted: &interrupted,
    };
    // This also refuses arguments that do not suit the kernel, so it comes first.
    let check = executable.verify(arguments)?;
    // SAFETY: the caller's promise.
    let counted = unsafe { call.count() }?;
    // SAFETY: as above.
    let timed = unsafe { call.time(&counted) }?;
    // The scratch copies are gone by now, which leaves their memory to the probe.
    let device = call.device()?;
    let (ceilings, described) = call.machine(&device, &timed)?;
    let predicted = described.and_then(|described| call.predict(&timed, &ceilings, described));
    if interrupted() {
        return Err(Error::Interrupted);
    }
    let mut evidence = Evidence {
        name: executable.kernel().name.clone(),
        device,
        stencil: call.stencil(),
        work: counted.work,
        scattered: counted.scattered,
        is_double: call.types().contains(&Type::Float64),
        check,
        timed,
        ceilings,
        is_from_file: options.machines.is_some(),
        loop_advice: predicted
            .as_ref()
            .ok()
            .and_then(|(_, advice)| advice.clone()),
        predicted: predicted
            .map(|(predicted, _)| predicted)
            .map_err(|reason| reason.to_string()),
    };
    // Ceilings that a kernel beats were measured on a bad day.
    if !evidence.is_from_file && beats_its_ceilings(&evidence.finding()) {
        evidence.ceilings = call.probe(&evidence.timed, Reuse::Recent)?;
    }
    Ok(conclude(&evidence))
}

fn beats_its_ceilings(finding: &Finding) -> bool {
    finding.fraction_of_roof > Some(1.0 + CEILING_ERROR)
        && finding.limiter != Some(Limiter::Overhead)
}

struct Call<'a> {
    executable: &'a Executable,
    arguments: &'a Arguments,
    options: &'a Options,
    interrupted: &'a dyn Fn() -> bool,
}

/// What the sweeps of a call say about it.
struct Counted {
    work: Work,
    /// The name of an array that is not contiguous along a sweep.
    scattered: Option<String>,
    reads_what_it_writes: bool,
}

impl Call<'_> {
    /// # Safety
    /// As for [`analyze`].
    unsafe fn count(&self) -> Result<Counted, Error> {
        let (
            kernel,
            Arguments {
                layouts, scalars, ..
            },
        ) = (self.executable.kernel(), self.arguments);
        let nests = inspect::nests(self.executable, self.arguments)?;
        let sweeps = nests
            .iter()
            .map(|nest| Placement::new(kernel, nest, layouts, scalars));
        let sweeps = sweeps.collect::<Result<Vec<_>, _>>()?;
        // SAFETY: the caller's promise.
        let listed = unsafe { inspect::scattered(self.executable, self.arguments) }?;
        let work = Work::of(&sweeps).with_scattered(kernel, listed.iter().flatten());
        if work.cells == 0 {
            return Err(Error::NoCells);
        }
        let scattered = sweeps.iter().find_map(scattered_array);
        Ok(Counted {
            work,
            scattered: scattered.map(|array| kernel.arrays[array.0].name.clone()),
            reads_what_it_writes: reads_what_it_writes(&sweeps),
        })
    }

    /// # Safety
    /// As for [`analyze`].
    unsafe fn time(&self, counted: &Counted) -> Result<Timed, Error> {
        let Self {
            executable,
            arguments,
            options,
            interrupted,
        } = *self;
        if let Some((swap, steps)) = &options.iterate {
            // SAFETY: the caller's promise.
            return unsafe {
                Trial::time_steps(executable, arguments, (swap, *steps), interrupted)
            };
        }
        // SAFETY: the caller's promise, and the trial ends within this call.
        let trial = unsafe {
            Trial::new(
                executable,
                arguments,
                counted.reads_what_it_writes,
                interrupted,
            )
        }?;
        trial.time(counted.work.bytes(), options)
    }

    fn device(&self) -> Result<String, NoCeilings> {
        let Place::Gpu(gpu) = self.arguments.place else {
            return Ok(Topology::detect().name);
        };
        let name = gpu.context.device().and_then(|device| device.name());
        Ok(name.map_err(kernroof_probe::Error::from)?)
    }

    fn probe(&self, timed: &Timed, reuse: Reuse) -> Result<Machine, NoCeilings> {
        Ok(match self.arguments.place {
            Place::Host => probe_cpu(timed.finding.threads.unwrap_or(1), reuse),
            Place::Gpu(gpu) => probe_gpu(gpu.context, self.options.other_profiler, reuse),
        }?)
    }

    /// The ceilings, and the fuller description that the models need.
    fn machine(
        &self,
        device: &str,
        timed: &Timed,
    ) -> Result<(Machine, Result<Machine, Reason>), NoCeilings> {
        if let Some(machines) = &self.options.machines {
            let chosen = choose(machines, device, timed.finding.threads)?;
            return Ok((chosen.ceilings, Ok(chosen.described.clone())));
        }
        let ceilings = self.probe(timed, Reuse::Any)?;
        let described = match self.arguments.place {
            Place::Host => survey_cpu_briefly(),
            Place::Gpu(gpu) => {
                let operations = kernroof_model::gpu::slow_operations(self.executable.kernel());
                survey_gpu_briefly(gpu.context, self.options.other_profiler, &operations)
            }
        };
        Ok((ceilings, described.map_err(Reason::from)))
    }

    /// The prediction, and the advice on the loop that the call was made in.
    fn predict(
        &self,
        timed: &Timed,
        ceilings: &Machine,
        mut described: Machine,
    ) -> Result<(Predicted, Option<String>), Reason> {
        let Self {
            executable,
            arguments,
            options,
            interrupted,
        } = *self;
        // The overhead is that of today's timer and threads.
        described.overhead = ceilings.overhead / timed.steps_per_call();
        let plain = Predicted::of(
            executable,
            arguments,
            (&described, timed.cache()),
            interrupted,
        )?;
        let advice = options.in_loop.as_ref().and_then(|(swap, calls)| {
            advice_for_loop(
                executable,
                arguments,
                (swap, *calls),
                &described,
                plain.time,
            )
        });
        let (Some(fused), Some((swap, _))) = (timed.fused(), &options.iterate) else {
            return Ok((plain, advice));
        };
        let time = executable.fused_step_on(arguments, swap, &fused.schedule, &described)?;
        let predicted = Predicted {
            time: time.ok_or("the model takes the tuned parameters not to fit")?,
            plain_step: Some(plain.time),
            ..Predicted::default()
        };
        Ok((predicted, advice))
    }

    /// The element types, each once.
    fn types(&self) -> Vec<Type> {
        let types = self
            .executable
            .kernel()
            .arrays
            .iter()
            .map(|array| array.element);
        Vec::from_iter(std::collections::BTreeSet::from_iter(types))
    }

    /// The types, the borders, and the shape of the first array that is written.
    fn stencil(&self) -> Stencil {
        let layouts = &self.arguments.layouts;
        // The results of reductions have no shape.
        let fields = || (0..layouts.len()).filter(|&array| !layouts[array].shape.is_empty());
        let written = fields().find(|&array| self.executable.kernel().writes(ArrayId(array)));
        let written = written.or_else(|| fields().next());
        let borders = self.executable.borders().into_iter();
        Stencil {
            shape: written.map_or_else(Vec::new, |array| layouts[array].shape.clone()),
            dtypes: self.types().iter().map(Type::to_string).collect(),
            borders: borders.map(|border| border.name().into()).collect(),
            ..Stencil::default()
        }
    }
}
