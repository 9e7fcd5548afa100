//! Checks and times a run of steps on scratch copies. All figures are for one step, so that they
//! compare with those of a call.

use std::ops::ControlFlow;

use kernroof_results::finding::Finding;
use kernroof_runtime::{ArrangedRun, Check, Place, Scratch, Unfused};
use kernroof_timing::{Workload, measure};
use kernroof_units::Seconds;

use super::error::Error;
use super::trial::{Run, Timed};

/// A sample of a long run is cut to about this long.
const SAMPLE: Seconds = Seconds(0.03);
/// The plain steps in which each stage is timed. The first may compile.
const STAGE_SAMPLES: usize = 5;

/// The first steps of a run on its scratch.
struct Sample<'a> {
    run: &'a ArrangedRun<'a>,
    scratch: &'a Scratch,
    steps: u64,
    interrupted: &'a dyn Fn() -> bool,
}

pub(super) fn time_steps(
    given: &ArrangedRun,
    interrupted: &dyn Fn() -> bool,
) -> Result<Timed, Error> {
    if given.steps() == 0 {
        return Err(Error::NoSteps);
    }
    // SAFETY: it ends here.
    let scratch = &unsafe { given.scratch() }?;
    let run = &given.on(scratch)?;
    let mut schedule = run.schedule()?;
    // SAFETY: the run is on that scratch.
    let check = unsafe { run.check_fused_steps(scratch) }?;
    if check.is_none() {
        schedule.depth = schedule.depth.and(Err(Unfused::NoRoom));
    }
    let strides = SAMPLE / (schedule.step * schedule.stride as f64);
    let mut sample = Sample {
        run,
        scratch,
        steps: (strides.ceil().clamp(1.0, 1e5) as u64 * schedule.stride).min(run.steps()),
        interrupted,
    };
    // The gaps between launches are part of a run, so a GPU too is timed by the host's clock.
    let measurement = measure(&mut sample, &kernroof_timing::Options::cpu())?;
    let stage_times = if run.is_program() {
        sample.time_stages()?
    } else {
        Vec::new()
    };

    let calls = run.calls().into_iter();
    let sweeps = calls.map(|(executable, own)| executable.describe(&own));
    let sweeps = sweeps.collect::<Result<Vec<_>, _>>()?;
    let threads = sweeps.iter().map(|sweep| sweep.threads).max();
    Ok(Timed {
        finding: Finding {
            threads: threads.filter(|_| scratch.arguments().place == Place::Host),
            source: run.source().ok(),
            ..Finding::timed(&measurement, sample.steps as f64)
        },
        timer: measurement.timer,
        schedule: match (check, &sweeps[..]) {
            (Some(_), _) => schedule.description.clone(),
            (None, [only]) => format!("plain steps: {}", only.schedule),
            (None, _) => "plain steps".into(),
        },
        warnings: measurement.warnings,
        run: Some(Run {
            steps: run.steps(),
            steps_per_sample: sample.steps,
            passes: run.passes(&schedule),
            is_identical: check.map(|check| check == Check::Identical),
            stage_times,
        }),
        turns: None,
    })
}

impl Sample<'_> {
    /// The shortest of a few for each.
    fn time_stages(&mut self) -> Result<Vec<Seconds>, Error> {
        let mut shortest = vec![Seconds(f64::INFINITY); self.run.calls().len()];
        for _ in 0..STAGE_SAMPLES {
            self.check_interrupt()?;
            self.setup()?;
            // SAFETY: the arrays that change are scratch.
            let times = unsafe { self.run.time_stages() }?;
            for (shortest, time) in shortest.iter_mut().zip(times) {
                *shortest = shortest.min(time);
            }
        }
        Ok(shortest)
    }
}

impl Workload for Sample<'_> {
    type Error = Error;

    fn run(&mut self) -> Result<(), Error> {
        let progress = |_| {
            if (self.interrupted)() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        // SAFETY: the arrays that change are scratch.
        Ok(unsafe { self.run.take(self.steps, progress) }?)
    }

    fn setup(&mut self) -> Result<(), Error> {
        // SAFETY: the originals outlive the run.
        unsafe { self.scratch.restore() }?;
        Ok(self.run.finish()?)
    }

    fn has_setup(&self) -> bool {
        true
    }

    fn check_interrupt(&mut self) -> Result<(), Error> {
        if (self.interrupted)() {
            return Err(Error::Interrupted);
        }
        Ok(())
    }
}
