//! The passes for many short runs of one program, which find its lists and its code only once.

use std::convert::Infallible;
use std::sync::Arc;

use kernroof_model::gpu::Device;
use kernroof_schedule::{Processor, Steps};
use kernroof_units::Seconds;

use super::Job;
use super::arrangement::{Arrangement, LEAST_GPU_STEPS};
use super::choose::choose;
use crate::chain::Chain;
use crate::choice::Choice;
use crate::{Error, Place};

/// A caller gets to look up about this often.
const LONGEST: Seconds = Seconds(0.2);

/// Passes through whole steps.
pub(crate) struct Stretches {
    arrangement: Arrangement,
    choice: Arc<Choice>,
    /// The most steps to ask for at once.
    pub most_steps: u64,
}

impl Stretches {
    /// For runs like `job` of about `each` steps, which come to `all`. `None` unless a pass can have
    /// whole steps. It may still take none, for lack of a clear gain.
    ///
    /// # Safety
    /// The job's layouts describe live arrays at its place.
    pub unsafe fn new(job: Job, each: u64, all: u64) -> Result<Option<Self>, Error> {
        if let Place::Gpu(gpu) = job.arguments.place {
            let _context = gpu.context.enter()?;
            // Lists cannot be waited for.
            if gpu.stream.is_capturing()? {
                return Ok(None);
            }
        }
        // SAFETY: the caller's promise.
        let arrangement = unsafe { Arrangement::on_one_grid(job, all) }?;
        if arrangement.unfused().is_some() {
            return Ok(None);
        }
        let choice = choose(arrangement.job(job), each)?;
        let stride = choice.runner.stride(arrangement.job(job));
        Ok(Some(Self {
            most_steps: ((LONGEST / choice.speed.expected) as u64).max(2 * stride) / stride
                * stride,
            arrangement,
            choice,
        }))
    }

    /// Whether a typical one would, by the model. It reads no array, and so is false if the job has a list.
    pub fn would_gain_on_gpu(job: Job) -> bool {
        let (nests, processor) = (
            &job.executable.kernel().nests,
            Processor::Gpu(Device::typical().clone().into()),
        );
        if nests.iter().any(|nest| nest.body.is_indirect()) {
            return false;
        }
        // SAFETY: only lists are read.
        let Ok(Ok(chain @ Chain { obstacle: None, .. })) = (unsafe { job.find_chain(0) }) else {
            return false;
        };
        let calls = job.calls(job.arguments);
        let sweeps = (calls
            .iter()
            .flat_map(|(executable, own)| executable.stage_calls(own)))
        .filter_map(|call| {
            call.with_inner_sweep(|sweep, _| Ok(processor.sweep_time(sweep)))
                .ok()?
        });
        let space = Steps {
            rule: None,
            levels: None,
            passes: Some(&chain.passes),
            count: LEAST_GPU_STEPS,
            processor: &processor,
            sweeps: sweeps.sum(),
            beside: Seconds(0.0),
        };
        let Ok(best) = kernroof_schedule::choose(&space, None, |_| Ok::<_, Infallible>(Some(0)));
        best.is_some()
    }

    /// Fuses as many of `steps` steps as it can, and returns their number.
    ///
    /// # Safety
    /// As for [`crate::Executable::iterate`]. The job has the lists, shapes and alignments of the first one,
    /// perhaps in another turn, and its lists have been checked for these steps.
    pub unsafe fn advance(&self, job: Job, steps: u64) -> Result<u64, Error> {
        if self.choice.is_doubtful {
            return Ok(0);
        }
        // SAFETY: the caller's promise.
        unsafe { self.choice.runner.advance(self.arrangement.job(job), steps) }
    }
}
