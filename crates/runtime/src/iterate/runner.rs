//! The ways to take steps, on either kind of device, and what the models expect of them.

use std::fmt;

use kernroof_codegen::Sweep;
use kernroof_codegen::cpu::Diamonds;
use kernroof_model::gpu::{Device, Fusion, Launch, predict, predict_fused};
use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

use super::{Job, cpu, gpu};
use crate::executable::Step;
use crate::{Error, Place};

/// What the host takes to queue a kernel.
pub(super) const LAUNCH: Seconds = Seconds(4e-6);

/// How steps are taken.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum Method {
    Plain,
    Cpu(Diamonds),
    Gpu(Fusion),
}

/// A method with its predicted time for a step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub method: Method,
    pub step: Option<Seconds>,
    /// Those of a GPU's thread, as estimated.
    pub registers: i64,
}

impl Method {
    /// The steps in a pass over memory.
    pub fn depth(self) -> u64 {
        match self {
            Self::Plain => 1,
            Self::Cpu(it) => it.depth(),
            Self::Gpu(it) => it.pipeline.depth as u64,
        }
    }

    pub fn runner(self) -> Runner {
        match self {
            Self::Plain => Runner::Plain,
            Self::Cpu(it) => Runner::Cpu(cpu::Runner::new(it)),
            Self::Gpu(it) => Runner::Gpu(gpu::Runner::new(it)),
        }
    }

    /// What the model expects, if it takes the method to fit.
    pub fn predicted(self, job: Job) -> Result<Candidate, Error> {
        let mut it = Candidate {
            method: self,
            step: None,
            registers: 0,
        };
        match (self, job.arguments.place) {
            (Self::Plain, _) => it.step = Some(plain_step(job)?),
            (Self::Cpu(diamonds), Place::Host) => it.step = cpu::predicted(job, Some(diamonds))?,
            (Self::Gpu(fusion), Place::Gpu(gpu)) => {
                let device = Device::like(&gpu::described(gpu)?);
                let fused = gpu::with_rule(job, |rule| {
                    Ok(predict_fused(rule, fusion.pipeline, &device))
                });
                if let Some(fused) = fused?.flatten() {
                    it = Candidate {
                        method: self,
                        ..fused.into()
                    };
                }
            }
            _ => {}
        }
        Ok(it)
    }
}

impl From<kernroof_model::cpu::Fused> for Candidate {
    fn from(it: kernroof_model::cpu::Fused) -> Self {
        Self {
            method: Method::Cpu(it.diamonds),
            step: Some(it.step),
            registers: 0,
        }
    }
}

impl From<kernroof_model::gpu::Fused> for Candidate {
    fn from(it: kernroof_model::gpu::Fused) -> Self {
        let method = Method::Gpu(it.fusion);
        Self {
            method,
            step: Some(it.step.max(LAUNCH / method.depth() as f64)),
            registers: it.registers,
        }
    }
}

/// The ways to fuse up to `steps` steps, the most promising first.
pub(super) fn candidates(job: Job, steps: u64) -> Result<Vec<Candidate>, Error> {
    if job.rotation.is_empty() || steps < 2 {
        return Ok(Vec::new());
    }
    let mut found: Vec<Candidate> = match job.arguments.place {
        Place::Host => {
            cpu::candidates(job, steps).map(|all| all.into_iter().map(Into::into).collect())
        }
        Place::Gpu(gpu) => {
            gpu::candidates(job, gpu, steps).map(|all| all.into_iter().map(Into::into).collect())
        }
    }?;
    found.sort_by(|a, b| {
        a.step
            .partial_cmp(&b.step)
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    Ok(found)
}

/// The predicted time of a plain step.
pub(super) fn plain_step(job: Job) -> Result<Seconds, Error> {
    let (executable, place) = (job.executable, job.arguments.place);
    let device = match place {
        Place::Host => match cpu::predicted(job, None)? {
            Some(step) => return Ok(step),
            None => None,
        },
        Place::Gpu(gpu) => Some(Device::like(&gpu::described(gpu)?)),
    };
    let time = |sweep: &Sweep| {
        Ok(match &device {
            _ if sweep.placement().cells() == 0 => Seconds(0.0),
            Some(device) => {
                let launch = Launch {
                    schedule: crate::gpu::best_schedule(sweep),
                    registers: None,
                    is_cold: false,
                };
                predict(sweep, launch, device).time.max(LAUNCH)
            }
            None => {
                let threads = crate::cpu::threads_for(sweep, executable.options.threads);
                Seconds(1e-9 * crate::cpu::nanoseconds(sweep) as f64 / threads as f64)
            }
        })
    };
    let plan = executable.plan(job.arguments)?;
    let steps = plan.steps.iter().zip(executable.occasions(job.arguments));
    let times = steps.map(|(step, occasion)| match step {
        Step::Bordered(_) if device.is_none() => {
            occasion.with_shell(&executable.borders, place.target(), |it, _| time(it.sweep))
        }
        // The shell is a launch of its own.
        Step::Bordered(_) => Ok(step
            .inner_occasion(occasion)
            .with_sweep(place.target(), time)?
            + LAUNCH),
        // No model knows its traffic. This only paces the first steps, until they have been timed.
        _ if occasion.nest.body.is_indirect() => {
            occasion.with_indirect_sweep(place.target(), |sweep, _| {
                Ok(match &device {
                    Some(_) => LAUNCH + Seconds(1e-11 * sweep.placement().cells() as f64),
                    None => Seconds(1e-9 * crate::cpu::nanoseconds(sweep) as f64),
                })
            })
        }
        _ => occasion.with_sweep(place.target(), time),
    });
    let total = times.sum::<Result<Seconds, _>>()?;
    Ok(total.max(if device.is_some() {
        LAUNCH
    } else {
        Seconds(0.0)
    }))
}

/// A method's code, for jobs whose arguments are alike.
pub(crate) enum Runner {
    Plain,
    Cpu(cpu::Runner),
    Gpu(gpu::Runner),
}

impl Runner {
    /// The steps that make whole passes, and bring every array back to its place.
    pub fn stride(&self, job: Job) -> u64 {
        match self {
            Self::Plain => job.rotation.period(),
            Self::Cpu(it) => it.stride(job.rotation),
            Self::Gpu(it) => it.stride(job.rotation),
        }
    }

    /// Compiles, and gives the bytes that spill from registers. `None` if the method does not suit the job.
    pub fn compile(&self, job: Job) -> Result<Option<u32>, Error> {
        match (self, job.arguments.place) {
            (Self::Plain, _) => Ok(Some(0)),
            (Self::Cpu(it), Place::Host) => it.compile(job).map(|fits| fits.then_some(0)),
            (Self::Gpu(it), Place::Gpu(gpu)) => it
                .compile(job, gpu)
                .map(|it| (it != u32::MAX).then_some(it)),
            _ => Ok(None),
        }
    }

    /// Fuses as many of `steps` steps as it can, and returns their number.
    ///
    /// # Safety
    /// As for [`crate::Executable::iterate`].
    pub unsafe fn advance(&self, job: Job, steps: u64) -> Result<u64, Error> {
        // SAFETY: the caller's promise.
        if matches!(self, Self::Plain) || !unsafe { job.executable.check_indices(job.arguments) }? {
            return Ok(0);
        }
        match (self, job.arguments.place) {
            // SAFETY: the caller's promise.
            (Self::Cpu(it), Place::Host) => unsafe { it.advance(job, steps) },
            // SAFETY: the caller's promise.
            (Self::Gpu(it), Place::Gpu(gpu)) => unsafe { it.advance(job, gpu, steps) },
            _ => Ok(0),
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain => write!(f, "plain steps"),
            Self::Cpu(it) => it.fmt(f),
            Self::Gpu(it) => write!(f, "{}, {} planes", it.pipeline, it.planes),
        }
    }
}
