//! Chooses how a job takes its steps: as tuning found best, or else as the model expects.

use std::sync::Arc;

use kernroof_ir::Rotation;
use kernroof_toolchain::{Cache, host_identity};
use kernroof_units::Seconds;

use super::Job;
use super::method::{Candidate, Method, Runner, candidates, plain_step};
use super::pace::Speed;
use crate::executable::Key;
use crate::memo::Memo;
use crate::{Error, Place, threads};

/// A smaller predicted gain is within the models' error.
const CLEAR_GAIN: f64 = 1.1;
/// What a fused pass spills up to here is in its rounds at the borders, and costs little.
const HARMLESS_SPILL_BYTES: u32 = 300;
/// The most candidates to compile in search of one that does not spill.
const TRIES: usize = 4;
/// More steps than this open no further way to fuse them.
pub(super) const MANY_STEPS: u64 = 256;

/// By the plan's key, the rotation and [`horizon`].
pub(crate) type Choices = Memo<(Key, Rotation, u64), Arc<Choice>>;

/// A method, ready to run.
pub(crate) struct Choice {
    pub method: Method,
    pub runner: Runner,
    /// The expected time of a step.
    pub step: Seconds,
    pub speed: Speed,
}

impl Choice {
    pub fn new(method: Method, step: Seconds) -> Self {
        Self {
            method,
            runner: method.runner(),
            step,
            speed: Speed::default(),
        }
    }
}

pub(super) fn choose(job: Job, steps: u64) -> Result<Arc<Choice>, Error> {
    let steps = horizon(steps);
    let key = (
        job.executable.key(job.arguments),
        job.rotation.clone(),
        steps,
    );
    job.executable.choices.get_or_make(key, || {
        if let Some(tuned) = recall(job)?
            && tuned.runner.compile(job)?.is_some()
        {
            return Ok(Arc::new(tuned));
        }
        untuned(job, &candidates(job, steps)?).map(Arc::new)
    })
}

/// Rounds down, so that runs of many lengths share a few choices.
pub(super) fn horizon(steps: u64) -> u64 {
    match steps {
        ..16 => steps,
        _ => 1 << steps.min(MANY_STEPS).ilog2(),
    }
}

/// The first candidate that promises a clear gain and fits the registers, or else plain steps.
pub(super) fn untuned(job: Job, candidates: &[Candidate]) -> Result<Choice, Error> {
    let plain = plain_step(job)?;
    let (mut too_many_registers, mut tries) = (i64::MAX, 0);
    for it in candidates {
        let Some(step) = it.step.filter(|&step| pays(step, plain) && tries < TRIES) else {
            break;
        };
        if it.registers < too_many_registers {
            let choice = Choice::new(it.method, step);
            match choice.runner.compile(job)? {
                Some(..=HARMLESS_SPILL_BYTES) => return Ok(choice),
                Some(_) => too_many_registers = it.registers,
                None => {}
            }
            tries += 1;
        }
    }
    Ok(Choice::new(Method::Plain, plain))
}

pub(super) fn pays(fused: Seconds, plain: Seconds) -> bool {
    fused * CLEAR_GAIN < plain
}

/// Makes later jobs like this one take `method`, also in other processes. `false` if the cache
/// cannot be written.
pub(super) fn remember(job: Job, method: Method, step: Seconds) -> Result<bool, Error> {
    let entry = serde_json::to_vec(&(method, step)).expect("it holds only numbers");
    let is_kept = Cache::open().put(&disk_key(job)?, &entry).is_ok();
    job.executable.choices.clear();
    Ok(is_kept)
}

fn recall(job: Job) -> Result<Option<Choice>, Error> {
    let entry = Cache::open().get(&disk_key(job)?);
    let entry = entry.and_then(|it| serde_json::from_slice(&it).ok());
    Ok(entry.map(|(method, step)| Choice::new(method, step)))
}

/// It leaves out alignment, which changes from one process to the next.
fn disk_key(job: Job) -> Result<kernroof_toolchain::Key, Error> {
    let (kernel, arguments) = (job.executable.kernel(), job.arguments);
    let device = match arguments.place {
        Place::Host => {
            let threads = job
                .executable
                .options
                .threads
                .unwrap_or_else(threads::available);
            format!("{:?} {threads}", host_identity())
        }
        Place::Gpu(gpu) => {
            let it = super::gpu::described(gpu)?;
            format!("{} {}", it.name, it.multiprocessors)
        }
    };
    let layouts = Vec::from_iter(arguments.layouts.iter().map(|it| (&it.shape, &it.strides)));
    let bounds = Vec::from_iter(
        kernel
            .index_scalars()
            .iter()
            .map(|it| arguments.scalars[it.0]),
    );
    let mut cycles = job.rotation.cycles().to_vec();
    cycles.sort();
    Ok(
        kernroof_toolchain::Key::new(concat!("tuning ", env!("CARGO_PKG_VERSION")))
            .with(format!("{:?} {:?}", kernel.arrays, kernel.nests))
            .with(format!(
                "{layouts:?} {bounds:?} {cycles:?} {:?}",
                job.program().borders
            ))
            .with(device),
    )
}
