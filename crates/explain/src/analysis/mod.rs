//! The verdict on one kernel call: is it right, how fast is it, and how fast could it be?
//!
//! This file gathers the facts: the counted `work`, the time from a `trial`, and the device's
//! ceilings, with the models' `prediction`. All that follows from them (`roof`, `advice`, `report`, `json`) is pure.

mod advice;
pub mod c_loops;
mod error;
mod findings;
#[cfg(any(test, feature = "fixtures"))]
pub(crate) mod fixtures;
mod json;
pub(crate) mod prediction;
pub(crate) mod report;
pub(crate) mod roof;
pub mod schedules;
mod steps;
mod trial;
mod warning;
pub(crate) mod work;

pub use error::Error;
pub use findings::Analysis;
pub use json::document;
use kernroof_ir::{ArrayId, Kernel, Layout, Placement};
use kernroof_machine::{Machine, Processor, Topology};
use kernroof_probe::{Reuse, probe_cpu, probe_gpu, survey_cpu_briefly, survey_gpu_briefly};
use kernroof_runtime::{Arguments, Check, Executable, Place, Swap, Verdict, inspect};
use kernroof_timing::{Cache, OtherProfiler};
pub use roof::Limiter;
pub use warning::Warning;

use self::findings::{CEILING_ERROR, Subject};
use self::prediction::Predicted;
use self::trial::Trial;
use self::work::{Work, reads_what_it_writes, scattered_array};

/// How to analyse. Start from the default, and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What the caches hold when a call starts. `None` is cold on a GPU and warm on the CPU.
    pub cache: Option<Cache>,
    /// What is known about other users of CUPTI in this process.
    pub other_profiler: OtherProfiler,
    /// The devices of a machine file, to take the ceilings from. `None` measures them here.
    pub machines: Option<Vec<Machine>>,
    /// Analyses [`Executable::iterate`] of so many steps, in place of a call. Figures are then for
    /// one step, and the caches are as the step before left them.
    pub iterate: Option<(Swap, u64)>,
    /// The call is one of so many in a row, with this swap between them.
    #[doc(hidden)]
    pub in_loop: Option<(Swap, u64)>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cache: None,
            other_profiler: OtherProfiler::Unknown,
            machines: None,
            iterate: None,
            in_loop: None,
        }
    }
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
) -> Result<Analysis, Error> {
    // This also refuses arguments that do not suit the kernel, so it comes first.
    let mut check = executable.verify(arguments)?;

    let (
        kernel,
        Arguments {
            layouts, scalars, ..
        },
    ) = (executable.kernel(), arguments);
    let place = |nest| Placement::new(kernel, nest, layouts, scalars);
    let nests = inspect::nests(executable, arguments)?;
    let sweeps = nests.iter().map(place).collect::<Result<Vec<_>, _>>()?;
    // SAFETY: the caller's promise.
    let scattered = unsafe { inspect::scattered(executable, arguments) }?;
    let work = Work::of(&sweeps).with_scattered(kernel, scattered.iter().flatten());
    if work.cells == 0 {
        return Err(Error::NoCells);
    }

    let (timing, threads, stepped) = match &options.iterate {
        Some((_, 0)) => return Err(Error::NoSteps),
        Some((swap, steps)) => {
            // SAFETY: the caller's promise.
            let (timing, threads, stepped) =
                unsafe { steps::Run::time(executable, arguments, (swap, *steps), &interrupted) }?;
            (timing, threads, Some(stepped))
        }
        None => {
            let restores = reads_what_it_writes(&sweeps);
            // SAFETY: the caller's promise, and the trial ends within this call.
            let trial = unsafe { Trial::new(executable, arguments, restores, &interrupted) }?;
            let (timing, threads) = trial.time(work.bytes(), options)?;
            (timing, threads, None)
        }
    };
    let fused = stepped.as_ref().and_then(|it| it.fused.as_ref());
    if fused.is_some_and(|it| it.check != Check::Identical) {
        check = Verdict::Different("fused steps do not give the bits of plain ones".into());
    }

    // The scratch copies are gone by now, which leaves their memory to the probe.
    let probe = |reuse| match &arguments.place {
        Place::Host => probe_cpu(threads, reuse),
        Place::Gpu(gpu) => probe_gpu(gpu.context, options.other_profiler, reuse),
    };
    let (device, threads) = match &arguments.place {
        Place::Host => (Topology::detect().name, Some(threads)),
        Place::Gpu(gpu) => {
            let name = gpu.context.device().and_then(|device| device.name());
            (name.map_err(kernroof_probe::Error::from)?, None)
        }
    };
    let given = (options.machines.as_deref()).map(|all| choose(all, &device, threads));
    let given = given.transpose()?;
    let from_file = given.is_some();
    let (machine, described) = match given {
        Some((ceilings, whole)) => (ceilings, Ok(whole.clone())),
        None => (
            probe(Reuse::Any)?,
            match &arguments.place {
                Place::Host => survey_cpu_briefly(),
                Place::Gpu(gpu) => {
                    let operations = kernroof_model::gpu::slow_operations(kernel);
                    survey_gpu_briefly(gpu.context, options.other_profiler, &operations)
                }
            },
        ),
    };
    let mut loop_advice = None;
    let predicted: Result<_, prediction::Reason> =
        described.map_err(Into::into).and_then(|described| {
            // The overhead is that of today's timer and threads.
            let described = Machine {
                overhead: machine.overhead / steps::steps_per_call(stepped.as_ref(), &machine),
                ..described
            };
            let plain = Predicted::of(
                executable,
                arguments,
                (&described, timing.cache),
                &interrupted,
            )?;
            loop_advice = (options.in_loop.as_ref()).and_then(|(swap, calls)| {
                steps::advice_for_loop(
                    executable,
                    arguments,
                    (swap, *calls),
                    &described,
                    plain.time,
                )
            });
            let (Some(fused), Some((swap, _))) = (fused, &options.iterate) else {
                return Ok(plain);
            };
            let time = executable.fused_step_on(arguments, swap, &fused.schedule, &described)?;
            Ok(Predicted {
                time: time.ok_or("the model takes the tuned parameters not to fit")?,
                plain_step: Some(plain.time),
                ..Predicted::default()
            })
        });
    if interrupted() {
        return Err(Error::Interrupted);
    }
    let mut analysis = Analysis {
        subject: subject(kernel, layouts, &sweeps),
        from_file,
        machine,
        predicted: predicted.map_err(|it| it.to_string()),
        device,
        calls: None,
        loop_advice,
        borders: executable.borders(),
        stepped,
        work,
        check,
        timing,
    };
    // Ceilings that a kernel beats were measured on a bad day.
    if !analysis.from_file
        && analysis.fraction_of_roof() > 1.0 + CEILING_ERROR
        && analysis.limiter() != Limiter::Overhead
    {
        analysis.machine = probe(Reuse::Recent)?;
    }
    Ok(analysis)
}

/// The ceilings for a call on the CPU's `threads`, or else on a GPU, and the description that they
/// are from. Those of `device` come first.
pub(crate) fn choose<'a>(
    machines: &'a [Machine],
    device: &str,
    threads: Option<usize>,
) -> Result<(Machine, &'a Machine), Error> {
    let ceilings = |machine: &Machine| match (threads, &machine.processor) {
        (Some(threads), _) => machine.for_threads(threads),
        (None, Processor::Gpu { .. }) => Some(Machine {
            details: None,
            ..machine.clone()
        }),
        (None, Processor::Cpu { .. }) => None,
    };
    (machines
        .iter()
        .filter_map(|it| Some((ceilings(it)?, it)))
        .min_by_key(|it| it.0.device != device))
    .ok_or(Error::NotInMachineFile { threads })
}

fn subject(kernel: &Kernel, layouts: &[Layout], sweeps: &[Placement]) -> Subject {
    let mut types = Vec::from_iter(kernel.arrays.iter().map(|array| array.element));
    types.sort_unstable();
    types.dedup();
    // The results of reductions have no shape.
    let fields = || (0..layouts.len()).filter(|&array| !layouts[array].shape.is_empty());
    let written = fields().find(|&array| kernel.writes(ArrayId(array)));
    let written = written.or_else(|| fields().next());
    let scattered = sweeps.iter().find_map(scattered_array);
    Subject {
        name: kernel.name.clone(),
        types,
        shape: written.map_or_else(Vec::new, |array| layouts[array].shape.clone()),
        scattered: scattered.map(|array| kernel.arrays[array.0].name.clone()),
    }
}
