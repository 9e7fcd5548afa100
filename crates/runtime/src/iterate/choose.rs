//! Puts a job's steps before the chooser, and keeps its answer ready to run.

use std::sync::Arc;

use kernroof_codegen::{Rule, Sweep};
use kernroof_ir::Rotation;
use kernroof_model::gpu::{Device, Stated};
use kernroof_schedule::{Candidate, LAUNCH, Processor, Space, Stepping, Steps};
use kernroof_units::Seconds;

use super::job::Job;
use crate::choice::{Choice, Runner};
use crate::executable::Key;
use crate::levels::Levels;
use crate::plan::PlannedStage;
use crate::stage::StageCall;
use crate::sweep::PlannedSweep;
use crate::{Arguments, Error, Executable, Place, cpu};

/// More steps than this open no further way to fuse them.
const MANY_STEPS: u64 = 256;

/// As tuning found best, or else as the model expects.
pub(super) fn choose(job: Job, steps: u64) -> Result<Arc<Choice>, Error> {
    choose_by(job, steps, |runner| runner.compile(job))
}

/// The same, where `compile` stands for [`Runner::compile`] and may give up.
pub(super) fn choose_by<E: From<Error>>(
    job: Job,
    steps: u64,
    mut compile: impl FnMut(Runner) -> Result<Option<u32>, E>,
) -> Result<Arc<Choice>, E> {
    let mut choose = |space: &Steps| {
        let compile = |&stepping: &Stepping| compile(Runner::new(stepping));
        let (winner, usual) = (winner(job, space), || {
            Choice::new(space.usual(), space.usual_time())
        });
        let choice = match kernroof_schedule::choose(space, winner, compile)? {
            Some(tuned) if Some(tuned) == winner => Choice::new(tuned.schedule, tuned.time),
            // No race may settle that, since the clock must not decide how a sum is rounded.
            Some(best)
                if job.levels.is_some_and(Levels::rounds) && space.is_doubtful(best.time) =>
            {
                usual()
            }
            Some(best) => Choice {
                is_doubtful: space.is_doubtful(best.time),
                ..Choice::new(best.schedule, best.time)
            },
            None => usual(),
        };
        Ok(Arc::new(choice))
    };
    let make = || with_space(job, steps, |space| Ok(choose(space)))?;
    job.executable.choices.get_or_make(key(job, steps), make)
}

/// That choice, if it has been made.
pub(super) fn known(job: Job, steps: u64) -> Option<Arc<Choice>> {
    job.executable.choices.get(&key(job, steps))
}

/// Those of its runs of stages that gain by being fused within a step, each with its tiles.
pub(super) fn choose_within<'a>(job: Job<'a>) -> Result<Vec<(&'a Levels, Arc<Choice>)>, Error> {
    let mut chosen = Vec::new();
    for own in job.within {
        let levels = Some(own);
        let choice = choose(Job { levels, ..job }, 1)?;
        chosen.extend((choice.stepping != Stepping::Plain).then_some((own, choice)));
    }
    Ok(chosen)
}

/// What tuning has found fastest for the job, in any process.
pub(super) fn winner(job: Job, space: &Steps) -> Option<Candidate<Stepping>> {
    (job.executable.winners).recall(space, || tuning_key(job).ok())
}

/// What the job's winner is kept under.
pub(super) fn tuning_key(job: Job) -> Result<kernroof_toolchain::Key, Error> {
    let key = (job.executable.backends()).tuning_key(job.arguments, job.rotation)?;
    if job.parts.is_empty() {
        return Ok(key);
    }
    let series = Vec::from_iter(job.series.iter().map(|series| series.scalar));
    Ok(key.with(format!("{:?} {series:?}", job.temporaries)))
}

/// The plan's key, with all else that fused stages depend on: their kernels, and what lists reach.
fn key(job: Job, steps: u64) -> (Key, Rotation, u64) {
    let mut key = job.executable.key(job.arguments);
    if job.levels.is_some() || job.chain.is_some() {
        let calls = job.fused_calls().into_iter();
        key.extend(calls.map(|(kernel, _)| std::ptr::from_ref(kernel).addr() as i64));
    }
    key.extend(job.chain.map(|chain| chain.form as i64));
    if let Some(levels) = job.levels {
        key.extend(
            levels
                .axes()
                .iter()
                .flat_map(|axis| [axis.cells, axis.slope]),
        );
        let counts = [
            levels.parts.start,
            levels.parts.end,
            levels.temporaries.len(),
        ];
        key.push(levels.model.count as i64);
        key.extend(counts.map(|count| count as i64));
    }
    (key, job.rotation.clone(), horizon(steps))
}

/// Rounds down, so that runs of many lengths share a few choices.
fn horizon(steps: u64) -> u64 {
    match steps {
        ..16 => steps,
        _ => 1 << steps.min(MANY_STEPS).ilog2(),
    }
}

/// Calls `then` with the ways to take `steps` steps.
pub(crate) fn with_space<T>(
    job: Job,
    steps: u64,
    then: impl FnMut(&Steps) -> Result<T, Error>,
) -> Result<T, Error> {
    with_space_on(&processor(job)?, job, steps, then)
}

/// The same, with the times that they would take on `processor`.
pub(super) fn with_space_on<T>(
    processor: &Processor,
    job: Job,
    steps: u64,
    mut then: impl FnMut(&Steps) -> Result<T, Error>,
) -> Result<T, Error> {
    let time = |(executable, arguments): &(&Executable, _)| {
        time_of_sweeps(executable, arguments, processor)
    };
    let mut times: Vec<_> =
        (job.calls(job.arguments).iter().map(time)).collect::<Result<_, _>>()?;
    let sweeps = times.iter().copied().sum();
    times.drain(job.chain.map_or(0..0, |chain| chain.parts.clone()));
    let mut with = |rule: Option<&Rule>| {
        then(&Steps {
            rule,
            levels: job.levels.map(|levels| &levels.model),
            passes: job.chain.map(|chain| &chain.passes),
            count: horizon(steps),
            processor,
            sweeps,
            beside: times.iter().copied().sum(),
        })
    };
    match job.with_rule(|rule, _| with(Some(rule)))? {
        Some(outcome) => Ok(outcome),
        None => with(None),
    }
}

/// Calls `then` with the sweep that takes most of a call, if the job is one kernel that swaps nothing.
pub(super) fn with_largest_sweep<T>(
    job: Job,
    then: impl FnOnce(&Sweep) -> Result<T, Error>,
) -> Result<Option<T>, Error> {
    if !job.parts.is_empty() || !job.rotation.is_empty() {
        return Ok(None);
    }
    let (plan, target) = (
        job.executable.plan(job.arguments)?,
        job.arguments.place.target(),
    );
    let stages = plan
        .stages
        .iter()
        .zip(job.executable.stage_calls(job.arguments));
    // A reduction along axes has one schedule.
    let stages = stages.filter(|(stage, _)| !matches!(stage, PlannedStage::AlongAxes(_)));
    let nests = stages.filter_map(|(stage, call)| direct(stage, call));
    let bytes = |nest: &StageCall| {
        nest.with_sweep(target, |sweep| Ok(sweep.bytes()))
            .unwrap_or(0)
    };
    let largest = nests.filter(|nest| bytes(nest) > 0).max_by_key(bytes);
    largest
        .map(|nest| nest.with_sweep(target, then))
        .transpose()
}

/// As the system or the driver states it.
pub(super) fn processor(job: Job) -> Result<Processor, Error> {
    let Place::Gpu(gpu) = job.arguments.place else {
        let threads = cpu::most_threads(job.executable.options.threads);
        return Ok(Processor::host(threads));
    };
    let properties = gpu.device.properties()?;
    let device = Device::like(&Stated {
        name: gpu.device.name()?,
        compute_capability: gpu.device.compute_capability()?,
        multiprocessors: properties.multiprocessors,
        clock: properties.clock,
        bandwidth: properties.peak_bandwidth(),
        l2_bytes: properties.l2_bytes,
        limits: kernroof_machine::Multiprocessor {
            threads: properties.threads_per_multiprocessor,
            blocks: properties.blocks_per_multiprocessor,
            registers: properties.registers_per_multiprocessor,
            shared_bytes: properties.shared_bytes_per_multiprocessor,
        },
    });
    Ok(Processor::Gpu(device.into()))
}

pub(super) fn time_of_sweeps(
    executable: &Executable,
    arguments: &Arguments,
    processor: &Processor,
) -> Result<Seconds, Error> {
    let place = arguments.place;
    let (plan, target) = (executable.plan(arguments)?, place.target());
    let time = |sweep: &Sweep| Ok(processor.sweep_time(sweep));
    let stages = plan.stages.iter().zip(executable.stage_calls(arguments));
    let times = stages.map(|(stage, call)| match (stage, direct(stage, call)) {
        (PlannedStage::Reducing(batch), _) if batch.is_in_turn() => {
            let (executable, own) = batch.single.typical(arguments);
            Ok(time_of_sweeps(executable, &own, processor)? * batch.single.count(arguments) as f64)
        }
        (PlannedStage::Reducing(_), _) => call.with_shell(target, |shell, _| time(shell.sweep)),
        (PlannedStage::Bordered(_), _) if place == Place::Host => {
            call.with_shell(target, |shell, _| time(shell.sweep))
        }
        (PlannedStage::Bordered(split), _) if matches!(split.inner, PlannedSweep::Nothing) => {
            call.with_nest(&call.centred()?).with_sweep(target, time)
        }
        // The shell is a launch of its own.
        (PlannedStage::Bordered(_), Some(inner)) => Ok(inner.with_sweep(target, time)? + LAUNCH),
        (_, Some(direct)) => direct.with_sweep(target, time),
        (_, None) => call.with_indirect_sweep(target, |sweep, _| time(sweep)),
    });
    times.sum()
}

/// The part of a stage that runs by the schedules of a sweep, unless its cells are checked one by one.
fn direct<'a>(stage: &'a PlannedStage, call: StageCall<'a>) -> Option<StageCall<'a>> {
    match stage {
        PlannedStage::Indirect(stage) => (stage.surveyed_nest()).map(|nest| call.with_nest(nest)),
        PlannedStage::Reducing(_) => None,
        _ if call.nest.body.is_indirect() => None,
        _ => Some(stage.inner_call(call)),
    }
}
