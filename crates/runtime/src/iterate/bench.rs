//! Measures a schedule on scratch copies, and checks it against plain steps.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::Instant;

use kernroof_codegen::{Sweep, gpu};
use kernroof_ir::ArrayId;
use kernroof_schedule::{Check, Compiled, CpuSchedule, GpuSweep, Space, Stepping};
use kernroof_units::Seconds;

use super::choose::{with_largest_sweep, with_space};
use super::digest::digest;
use super::job::Job;
use super::run::Run;
use crate::choice::{Choice, Runner};
use crate::{Error, Executable, Place, Scratch, threads};

/// A timed run lasts at least about this long, unless the user's own runs are shorter.
const SAMPLE: Seconds = Seconds(0.03);
const SAMPLES: usize = 3;
/// A run that lasts this long is not repeated.
const LONG_SAMPLE: Seconds = Seconds(0.25);
/// A check on the CPU is cut to the plain steps of about this time, but not to very few.
const CHECK: Seconds = Seconds(0.5);
const FEWEST_CHECKED_STEPS: u64 = 16;
/// A CPU's plan tries its own variants in fewer steps than this.
const SETTLING_STEPS: usize = 64;

pub(super) fn since(start: Instant) -> Seconds {
    Seconds(start.elapsed().as_secs_f64())
}

/// Makes a GPU's context current, which a stage needs that reads the result of a reduction.
pub(super) fn enter(place: Place) -> Result<Option<impl Sized>, Error> {
    Ok(match place {
        Place::Host => None,
        Place::Gpu(gpu) => Some(gpu.context.enter()?),
    })
}

/// Waits for what is queued there.
pub(super) fn finish(place: Place) -> Result<(), Error> {
    if let Place::Gpu(gpu) = place {
        let _context = gpu.context.enter()?;
        gpu.stream.synchronize()?;
    }
    Ok(())
}

/// Copies of all that the job's steps change.
///
/// # Safety
/// As for [`Scratch::copy_of`].
pub(super) unsafe fn scratch_for(job: Job) -> Result<Scratch, Error> {
    let (mut changed, mut threads) = (job.executable.written().to_vec(), 1);
    job.rotation
        .arrays()
        .for_each(|array| changed[array] = true);
    for (executable, own) in job.calls(job.arguments) {
        threads = threads.max(executable.describe(&own)?.threads);
    }
    // SAFETY: the caller's promise.
    unsafe { Scratch::changing(job.executable, job.arguments, &changed, threads) }
}

/// A job on scratch copies, whose originals outlive it.
pub(super) struct Bench<'a> {
    job: Job<'a>,
    scratch: &'a Scratch,
    most_steps: u64,
    start: Instant,
    /// What so many plain steps give.
    expected: HashMap<u64, Vec<u64>>,
}

/// A schedule of either kind, as a way to take steps.
pub(super) struct Contender {
    stepping: Stepping,
    /// For that of a sweep: the kernel, held to it.
    held: Option<Executable>,
}

/// What the chooser can have measured.
pub(super) trait Measurable {
    /// `None` if it does not suit the job.
    fn compile(&self, job: Job) -> Result<Option<Compiled<Contender>>, Error>;
}

impl Measurable for Stepping {
    fn compile(&self, job: Job) -> Result<Option<Compiled<Contender>>, Error> {
        let spilled = Runner::new(*self).compile(job)?;
        Ok(spilled.map(|bytes| compiled(*self, None, bytes)))
    }
}

impl Measurable for CpuSchedule {
    fn compile(&self, job: Job) -> Result<Option<Compiled<Contender>>, Error> {
        let held = job.executable.held_to(self);
        held.plan(job.arguments)?;
        Ok(Some(compiled(Stepping::Plain, Some(held), 0)))
    }
}

impl Measurable for gpu::Schedule {
    /// A tile that has to shrink is another one, which only the untuned choice may become.
    fn compile(&self, job: Job) -> Result<Option<Compiled<Contender>>, Error> {
        let Place::Gpu(gpu) = job.arguments.place else {
            return Ok(None);
        };
        let (held, _context) = (job.executable.held_to(self), gpu.context.enter()?);
        let spilled = with_largest_sweep(job, |sweep: &Sweep| {
            let (space, launch) = (
                GpuSweep { sweep },
                held.gpu.compile(sweep, *self, gpu.device)?,
            );
            let fits = launch.schedule == *self || [space.usual(), space.best(None)].contains(self);
            Ok(fits.then_some(launch.spilled_bytes))
        })?;
        Ok((spilled.flatten()).map(|bytes| compiled(Stepping::Plain, Some(held), bytes)))
    }
}

fn compiled(
    stepping: Stepping,
    held: Option<Executable>,
    spilled_bytes: u32,
) -> Compiled<Contender> {
    Compiled {
        code: Contender { stepping, held },
        spilled_bytes,
    }
}

impl<S: Measurable> kernroof_schedule::Bench<S> for Bench<'_> {
    type Code = Contender;
    type Error = Error;

    fn name(&self) -> &str {
        &self.job.executable.kernel().name
    }

    fn compile(&self, schedule: &S) -> Result<Option<Compiled<Contender>>, Error> {
        schedule.compile(self.job)
    }

    fn compilers(&self) -> usize {
        threads::available()
    }

    fn check(&mut self, contender: &Contender) -> Result<Check, Error> {
        if contender.stepping == Stepping::Plain && contender.held.is_none() {
            return Ok(Check::Identical);
        }
        self.compare(contender.job(self.job), &Runner::new(contender.stepping))
    }

    /// That of a step in the fastest of a few runs, after one that tells how long to make them.
    fn time(&self, contender: &Contender, expected: Seconds) -> Result<Seconds, Error> {
        let (job, choice) = (
            contender.job(self.job),
            Choice::new(contender.stepping, expected),
        );
        let (mut run, stride) = (
            Run::new(job)?.with_chosen_passes()?,
            choice.runner.stride(job),
        );
        choice.runner.compile(job)?;
        if contender.stepping == Stepping::Plain {
            self.settle(job)?;
        }
        let mut sample = |strides: u64| {
            let steps = strides.saturating_mul(stride).min(self.most_steps);
            // SAFETY: the originals are alive.
            unsafe { self.scratch.restore() }?;
            finish(job.arguments.place)?;
            run.taken = 0;
            let start = Instant::now();
            // SAFETY: the arrays that change are scratch.
            unsafe { run.paced(&choice, steps, &mut |_| ControlFlow::Continue(())) }?;
            finish(job.arguments.place)?;
            Ok::<_, Error>(since(start) / steps as f64)
        };
        let mut best = sample(1)?;
        let is_long = best * stride.min(self.most_steps) as f64 > LONG_SAMPLE;
        // On a GPU, that run may have compiled passes of other depths.
        let samples = if is_long {
            usize::from(job.arguments.place != Place::Host)
        } else {
            SAMPLES
        };
        for at in 0..samples {
            let time = sample((SAMPLE / (best * stride as f64)).ceil() as u64)?;
            best = if at == 0 { time } else { best.min(time) };
        }
        Ok(best)
    }

    fn elapsed(&self) -> Seconds {
        since(self.start)
    }
}

impl Contender {
    fn job<'a>(&'a self, job: Job<'a>) -> Job<'a> {
        let executable = self.held.as_ref().unwrap_or(job.executable);
        Job { executable, ..job }
    }
}

impl<'a> Bench<'a> {
    /// For runs of so many `steps`, with a budget that counts from `start`.
    pub fn new(job: Job<'a>, scratch: &'a Scratch, steps: u64, start: Instant) -> Self {
        Self {
            job,
            scratch,
            most_steps: steps.max(1),
            start,
            expected: HashMap::new(),
        }
    }

    /// Takes plain steps of `job` until they run at their lasting speed.
    pub fn settle(&self, job: Job) -> Result<(), Error> {
        let _context = enter(job.arguments.place)?;
        let calls = job.calls(job.arguments).into_iter();
        let plans = calls.map(|(executable, own)| executable.plan(&own));
        let plans = plans.collect::<Result<Vec<_>, _>>()?;
        for _ in (0..SETTLING_STEPS).take_while(|_| !plans.iter().all(|plan| plan.is_settled())) {
            let turns = job.rotation.period().min(self.most_steps);
            // SAFETY: the arrays that change are scratch.
            unsafe { Run::new(job)?.advance(&Runner::Plain, turns) }?;
        }
        Ok(())
    }

    /// Whole passes, unless a CPU's are too deep to wait for.
    pub fn steps_to_check(&self, runner: &Runner) -> Result<u64, Error> {
        let (stride, most) = (runner.stride(self.job), self.most_steps);
        let steps = if self.job.parts.is_empty() {
            stride.min(most)
        } else {
            // Passes may leave the last step to plain calls. Series and tables end with the run.
            (stride + self.job.rotation.period()).min(most - closing_steps(self.job))
        };
        if self.job.arguments.place != Place::Host {
            return Ok(steps);
        }
        let plain = with_space(self.job, steps, |space| Ok(space.usual_time()))?;
        Ok(steps.min(((CHECK / plain) as u64).max(FEWEST_CHECKED_STEPS)))
    }

    /// Compares some steps of `job` with the bench's own plain ones, both from the user's data.
    pub fn compare(&mut self, job: Job, runner: &Runner) -> Result<Check, Error> {
        let steps = self.steps_to_check(runner)?;
        if !self.expected.contains_key(&steps) {
            let apart = Job {
                within: &[],
                columns: &[],
                ..self.job
            };
            let plain = self.digests(apart, &Runner::Plain, steps)?;
            self.expected.insert(steps, plain);
        }
        let is_same = self.digests(job, runner, steps)? == self.expected[&steps];
        Ok(if is_same {
            Check::Identical
        } else {
            Check::Different
        })
    }

    fn digests(&self, job: Job, runner: &Runner, steps: u64) -> Result<Vec<u64>, Error> {
        let (mut run, place) = (Run::new(job)?.with_chosen_passes()?, job.arguments.place);
        let _context = enter(place)?;
        let (arrays, watched) = (&job.executable.kernel().arrays, job.watched_sums());
        // By address, since the stage that resets a result has a name of its own for it.
        let is_compared = |&array: &ArrayId| {
            let mut left_out = job.temporaries.iter().chain(&watched);
            left_out.all(|&own| job.addresses(own) != job.addresses(array))
        };
        let compared = (0..arrays.len()).map(ArrayId).filter(is_compared);
        let spans = compared.map(|array| (job.addresses(array), arrays[array.0].element));
        // SAFETY: the arrays that change are scratch, and all are alive.
        unsafe {
            self.scratch.restore()?;
            run.advance(runner, steps)?;
            run.advance(&Runner::Plain, closing_steps(job))?;
            spans.map(|(span, ty)| digest(place, span, ty)).collect()
        }
    }
}

/// The plain steps that fill the cells which fused ones leave undefined, and keep their result.
fn closing_steps(job: Job) -> u64 {
    u64::from(!job.rotation.is_empty())
}
