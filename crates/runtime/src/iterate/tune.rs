//! Has the chooser measure a kernel's calls or its steps, on copies of the arrays.

use std::time::Instant;

use kernroof_codegen::Sweep;
use kernroof_ir::Rotation;
use kernroof_schedule::{CpuSweep, GpuSweep, Tuning, tune};
use kernroof_units::Seconds;

use super::bench::Bench;
use super::choose::{with_largest_sweep, with_space};
use super::job::Job;
use super::run::Run;
use crate::{Arguments, Error, Executable, Place, Scratch, cpu};

/// What to tune for, and for how long.
#[derive(Clone, Debug)]
pub struct Effort {
    /// The steps of the runs to come; by default, many.
    pub steps: Option<u64>,
    /// No trial starts that would end later. The usual schedule and the untuned choice are always tried.
    pub budget: Seconds,
}

impl Default for Effort {
    fn default() -> Self {
        Self {
            steps: None,
            budget: Seconds(10.0),
        }
    }
}

impl Executable {
    /// Measures the model's best ways to take steps or, if nothing is swapped, to run a single call, on
    /// copies of the arrays. [`Self::iterate`] or [`Self::run`] then takes the fastest whose result is
    /// right, also in other processes. `None` if `interrupted` said so, which it is asked between trials.
    ///
    /// # Safety
    /// The layouts describe live arrays at the arguments' place, which nothing writes meanwhile.
    pub unsafe fn tune(
        &self,
        arguments: &Arguments,
        swap: &Rotation,
        effort: &Effort,
        mut interrupted: impl FnMut() -> bool,
    ) -> Result<Option<Tuning>, Error> {
        let (start, budget, stop) = (Instant::now(), effort.budget, &mut interrupted);
        Run::new(Job::new(self, arguments, swap))?;
        // SAFETY: the caller's promise.
        let scratch = unsafe { self.scratch_for_steps(arguments, swap) }?;
        let job = Job::new(self, scratch.arguments(), swap);
        let steps = effort.steps.unwrap_or(u64::MAX);
        let bench = &mut Bench::new(job, &scratch, steps, start);
        let key = &self.backends().tuning_key(arguments, swap)?;
        let of_calls = |sweep: &Sweep| match arguments.place {
            Place::Host => {
                let threads = cpu::threads_for(sweep, self.options.threads);
                tune(&CpuSweep { sweep, threads }, bench, budget, key, stop)
            }
            Place::Gpu(_) => tune(&GpuSweep { sweep }, bench, budget, key, stop),
        };
        let tuning = match with_largest_sweep(job, of_calls)? {
            Some(tuning) => tuning,
            None => with_space(job, steps, |space| tune(space, bench, budget, key, stop))?,
        };
        self.forget_choices();
        Ok(tuning)
    }

    /// Copies of all that steps change.
    ///
    /// # Safety
    /// As for [`Scratch::copy_of`].
    #[doc(hidden)]
    pub unsafe fn scratch_for_steps(
        &self,
        arguments: &Arguments,
        swap: &Rotation,
    ) -> Result<Scratch, Error> {
        let mut changed = self.written().to_vec();
        swap.arrays().for_each(|array| changed[array] = true);
        // SAFETY: the caller's promise.
        unsafe { Scratch::changing(self, arguments, &changed) }
    }
}
