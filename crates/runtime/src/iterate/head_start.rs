//! Keeps a GPU busy with plain steps while another thread chooses and compiles its passes.
//!
//! That thread ends with the call, so the next run finds the choice, and nothing compiles while the
//! process exits.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use kernroof_schedule::Space;
use kernroof_units::Seconds;

use super::choose::{choose, known, with_space};
use super::job::Job;
use super::pace::Pace;
use crate::choice::{Choice, Speed};
use crate::{Error, Gpu, Place};

/// A shorter run has too little to do meanwhile.
const SHORTEST_RUN: Seconds = Seconds(0.05);
/// Code from the disk cache is there by then.
const PATIENCE: Duration = Duration::from_millis(20);
/// Up to two such segments of plain steps are still queued when the passes are ready.
const SEGMENT: Seconds = Seconds(0.01);
const SEGMENTS_IN_A_REPORT: u64 = 8;

/// The choice for a run of `steps` steps, or `None` if `progress` has stopped the run. Until it is there,
/// `take` is asked for further plain steps: whole turns of the arrays, or all that are left.
pub(super) fn choose_while_stepping(
    job: Job,
    steps: u64,
    mut take: impl FnMut(u64) -> Result<(), Error>,
    progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
) -> Result<Option<Arc<Choice>>, Error> {
    let (Place::Gpu(gpu), None) = (job.arguments.place, known(job, steps)) else {
        return choose(job, steps).map(Some);
    };
    let _context = gpu.context.enter()?;
    let Some(speed) = plain_speed(job, gpu, steps)? else {
        return choose(job, steps).map(Some);
    };
    let mut pace = Pace::new(job.arguments.place, [job.rotation.period(); 2], &speed, 0);
    pace.gpu_segment = SEGMENT;
    std::thread::scope(|scope| {
        let (tell, told) = mpsc::channel();
        let chooser = move || tell.send(choose(job, steps));
        let is_started = std::thread::Builder::new()
            .spawn_scoped(scope, chooser)
            .is_ok();
        let (mut taken, mut segments, mut patience) = (0, 0, PATIENCE);
        while is_started && taken < steps {
            match told.recv_timeout(std::mem::take(&mut patience)) {
                Ok(choice) => return choice.map(Some),
                Err(RecvTimeoutError::Disconnected) => break,
                Err(RecvTimeoutError::Timeout) => {}
            }
            let segment = pace.segment(steps - taken);
            take(segment)?;
            (taken, segments) = (taken + segment, segments + 1);
            let finished = pace.mark(taken)?;
            if segments % SEGMENTS_IN_A_REPORT == 0 && progress(finished).is_break() {
                return Ok(None);
            }
        }
        told.recv().unwrap_or_else(|_| choose(job, steps)).map(Some)
    })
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
