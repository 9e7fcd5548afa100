//! The GPU model's opinion of each schedule of a sweep, beside its measured time.

use kernroof_codegen::gpu::Schedule;
use kernroof_model::gpu::{self, Device, Prediction};
use kernroof_runtime::{Arguments, Executable, Place, Target, inspect};
use kernroof_timing::Cache;
use kernroof_units::Seconds;
use serde::Serialize;

use super::error::Error;
use super::options::Options;
use super::prediction::launch;
use super::trial::Trial;

/// One way to run a sweep.
#[derive(Serialize)]
pub struct Entry {
    schedule: String,
    predicted: Prediction,
    measured_s: Option<Seconds>,
}

/// The chosen schedule of a kernel with one nest and then, with `all`, that of the fixed rules and
/// its alternatives. They are timed if the arrays are on a GPU.
///
/// # Safety
/// As for [`super::analyze`].
pub unsafe fn survey(
    executable: &Executable,
    arguments: &Arguments,
    (device, cache): (&Device, Cache),
    all: bool,
) -> Result<Vec<Entry>, Error> {
    let mut sweeps = inspect::sweeps(executable, arguments, Target::Gpu, |nest, sweep| {
        let mut schedules = vec![inspect::gpu_schedule(executable, arguments, (nest, sweep))];
        if all && !sweep.reduces() {
            schedules.push(Schedule::specialised(sweep));
            schedules.extend(Schedule::alternatives(sweep));
        }
        let predict = |schedule| {
            let launch = launch(sweep, schedule, device, cache);
            (launch.schedule, gpu::predict(sweep, launch, device))
        };
        std::thread::scope(|scope| {
            let jobs = Vec::from_iter(
                schedules
                    .iter()
                    .map(|&schedule| scope.spawn(move || predict(schedule))),
            );
            Vec::from_iter(
                jobs.into_iter()
                    .map(|job| job.join().expect("the model does not panic")),
            )
        })
    })?;
    let options = Options {
        cache: Some(cache),
        ..Options::default()
    };
    let entry = |(schedule, predicted): (Schedule, Prediction)| {
        let measure = || {
            let held = executable.held_to(&schedule);
            // SAFETY: the caller's promise.
            let mut trial = unsafe { Trial::new(&held, arguments, false, &|| false) }?;
            Ok::<_, Error>(trial.time(predicted.l2.stored, &options)?.finding.time_s)
        };
        let measured_s = (arguments.place != Place::Host).then(measure).transpose()?;
        Ok(Entry {
            schedule: schedule.to_string(),
            predicted,
            measured_s,
        })
    };
    sweeps.pop().into_iter().flatten().map(entry).collect()
}
