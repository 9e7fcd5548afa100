//! The passes for many short runs of one program, which find its lists and its code only once.

use std::sync::Arc;

use kernroof_schedule::Stepping;
use kernroof_units::Seconds;

use super::Job;
use super::arrangement::Arrangement;
use super::choose::choose;
use crate::choice::Choice;
use crate::{Error, Place};

/// A caller gets to look up about this often.
const LONGEST: Seconds = Seconds(0.2);

/// Passes through whole steps.
pub(crate) struct Stretches {
    arrangement: Arrangement,
    choice: Arc<Choice>,
}

impl Stretches {
    /// For runs like `job` of about `each` steps, which come to `all`. `None` unless they clearly gain.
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
        let gains = choice.stepping != Stepping::Plain && !choice.is_doubtful;
        Ok(gains.then_some(Self {
            arrangement,
            choice,
        }))
    }

    /// The most steps to ask for at once.
    pub fn most_steps(&self, job: Job) -> u64 {
        let stride = self.choice.runner.stride(self.arrangement.job(job));
        ((LONGEST / self.choice.speed.expected) as u64).max(2 * stride) / stride * stride
    }

    /// Fuses as many of `steps` steps as it can, and returns their number.
    ///
    /// # Safety
    /// As for [`crate::Executable::iterate`]. The job has the lists, shapes and alignments of the first one,
    /// perhaps in another turn, and its lists have been checked for these steps.
    pub unsafe fn advance(&self, job: Job, steps: u64) -> Result<u64, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.choice.runner.advance(self.arrangement.job(job), steps) }
    }
}
