//! Keeps a GPU busy with plain steps while another thread chooses and compiles its passes.
//!
//! A run that ends first waits for that thread, so that one which warms up leaves nothing to the next. Only
//! a long one leaves its pass compiling, and not twice in a row.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, ScopedJoinHandle};
use std::time::{Duration, Instant};

use kernroof_schedule::Space;
use kernroof_units::Seconds;

use super::choose::{choose, choose_by, known, with_space};
use super::compilation::Compilation;
use super::job::Job;
use super::pace::Pace;
use crate::choice::{Choice, Runner, Speed};
use crate::{Error, Gpu, Place};

/// A shorter run has too little to do meanwhile.
const SHORTEST_RUN: Seconds = Seconds(0.05);
/// A longer one is no warm-up.
const LONG_RUN: Seconds = Seconds(0.5);
/// Code from the disk cache is there by then.
const PATIENCE: Duration = Duration::from_millis(20);
const POLLING: Duration = Duration::from_millis(1);
/// Up to two such segments of plain steps are still queued when the passes are ready.
const SEGMENT: Seconds = Seconds(0.01);
const SEGMENTS_IN_A_REPORT: u64 = 8;

/// Why there is no choice.
enum Unchosen {
    Failed(Error),
    Compiling(Compilation),
}

impl From<Error> for Unchosen {
    fn from(cause: Error) -> Self {
        Self::Failed(cause)
    }
}

/// The choice for a run of `steps` steps, or `None` if the run has ended without it. Until it is there,
/// `take` is asked for further plain steps: whole turns of the arrays, or all that are left.
pub(super) fn choose_while_stepping(
    job: Job,
    steps: u64,
    take: impl FnMut(u64) -> Result<(), Error>,
    progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
) -> Result<Option<Arc<Choice>>, Error> {
    let (Place::Gpu(gpu), None) = (job.arguments.place, known(job, steps)) else {
        return choose(job, steps).map(Some);
    };
    let (_context, earlier) = (gpu.context.enter()?, Compilation::kept());
    let Some(speed) = plain_speed(job, gpu, steps)? else {
        drop(earlier);
        return choose(job, steps).map(Some);
    };
    let may_leave = earlier.is_none() && speed.expected * steps as f64 >= LONG_RUN;
    let has_left = &AtomicBool::new(false);
    let chooser = move || {
        drop(earlier);
        choose_by(job, steps, |runner| compile(job, gpu, &runner, has_left))
    };
    thread::scope(|scope| {
        let Ok(chooser) = thread::Builder::new().spawn_scoped(scope, chooser) else {
            return choose(job, steps).map(Some);
        };
        let stepped = step_beside(&chooser, job, steps, &speed, take, progress);
        let goes_on = matches!(stepped, Ok(ControlFlow::Continue(())));
        has_left.store(may_leave && !goes_on, Relaxed);
        let choice = match chooser.join() {
            Ok(Ok(choice)) => Some(choice),
            Ok(Err(Unchosen::Failed(cause))) => return Err(cause),
            Ok(Err(Unchosen::Compiling(compilation))) => {
                compilation.keep();
                None
            }
            Err(panic) => std::panic::resume_unwind(panic),
        };
        stepped.map(|_| choice.filter(|_| goes_on))
    })
}

/// [`Runner::compile`], which stops waiting for a pass once the run `has_left`.
fn compile(
    job: Job,
    gpu: Gpu,
    runner: &Runner,
    has_left: &AtomicBool,
) -> Result<Option<u32>, Unchosen> {
    if let Runner::Gpu(runner) = runner
        && let Some(source) = runner.source(job)?
    {
        let capability = gpu.device.compute_capability().map_err(Error::from)?;
        let compilation = Compilation::start(source, capability);
        while !compilation.is_finished() {
            if has_left.load(Relaxed) {
                return Err(Unchosen::Compiling(compilation));
            }
            thread::sleep(POLLING);
        }
    }
    Ok(runner.compile(job)?)
}

/// Takes plain steps until the `chooser` has finished, and breaks if the run ends first.
fn step_beside<T>(
    chooser: &ScopedJoinHandle<T>,
    job: Job,
    steps: u64,
    speed: &Speed,
    mut take: impl FnMut(u64) -> Result<(), Error>,
    progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
) -> Result<ControlFlow<()>, Error> {
    let start = Instant::now();
    while !chooser.is_finished() && start.elapsed() < PATIENCE {
        thread::sleep(POLLING);
    }
    let mut pace = Pace::new(job.arguments.place, [job.rotation.period(); 2], speed, 0);
    pace.gpu_segment = SEGMENT;
    let (mut taken, mut segments) = (0, 0);
    while !chooser.is_finished() {
        let segment = pace.segment(steps - taken);
        take(segment)?;
        (taken, segments) = (taken + segment, segments + 1);
        let finished = pace.mark(taken)?;
        let reports = segments % SEGMENTS_IN_A_REPORT == 0;
        if taken == steps || (reports && progress(finished).is_break()) {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// That of plain steps, if they may run meanwhile and that is worth it.
fn plain_speed(job: Job, gpu: Gpu, steps: u64) -> Result<Option<Speed>, Error> {
    // The clock must not decide what a caller's graph holds, or how a sum is rounded.
    if gpu.stream.is_capturing().unwrap_or(true) || !job.watched_sums().is_empty() {
        return Ok(None);
    }
    with_space(job, steps, |space| {
        let step = space.usual_time();
        let pays = space.has_choice() && step * steps as f64 >= SHORTEST_RUN;
        Ok(pays.then(|| Speed::new(step)))
    })
}
