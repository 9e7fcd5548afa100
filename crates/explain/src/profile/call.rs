//! The profile of a call that can be repeated. The timer takes its times, and one more call its counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kernroof_bench::{Record, Trial};
use kernroof_cuda::{Attempt, Context, Operation, Submission, Watch, Watcher};
use kernroof_timing::{Error, Mark, Measurement, OtherProfiler, Timer, Workload, measure};

use super::ledger::Ledger;
use super::selection::Names;
use super::whole::Timing;
use super::{Declared, Options, Profile, ceilings};

/// Times `workload` as [`measure`] does, and explains the GPU kernels that it launches.
///
/// It is called once more for the counters. A call that gives no GPU any work is held against the
/// CPU's ceilings, if its work is declared.
pub fn profile<W: Workload>(
    workload: &mut W,
    options: &Options,
) -> Result<Profile, Error<W::Error>> {
    let timing = kernroof_timing::Options {
        cache: options.cache,
        other_profiler: options.other_profiler,
        ..Default::default()
    };
    let mut observed = Observed::new(workload, options);
    let measurement = measure(&mut observed, &timing)?;
    observed.explain(measurement, options)
}

/// Runs a state of a benchmark suite, with a column for the share of its roof on a GPU.
///
/// The state's declared traffic sets the roof, and without any the counters do.
pub fn run_trial<W: Workload>(trial: &Trial, launcher: &mut W) -> Result<Record, Error<W::Error>> {
    let mut record = trial.run(launcher)?;
    let Some((context, bytes, cold)) = trial.subject_of_roof(&record) else {
        return Ok(record);
    };
    let _current = context.enter()?;
    let declared = Declared {
        bytes: Some(bytes).filter(|it| it.0 > 0.0),
        ..Declared::default()
    };
    let options = Options {
        declared,
        counters: declared.is_empty(),
        other_profiler: trial.other_profiler,
        ..Options::default()
    };
    let mut observed = Observed::new(launcher, &options);
    let measurement = match options.counters {
        true => measure(&mut observed, &trial.glance())?,
        false => cold,
    };
    let profile = observed.explain(measurement, &options)?;
    let found = profile
        .roof()
        .zip(profile.limiter())
        .filter(|_| profile.is_covered());
    let source = if options.counters {
        "hardware counters"
    } else {
        "the declared bytes"
    };
    let reason = || {
        profile
            .gaps()
            .first()
            .map(ToString::to_string)
            .unwrap_or_default()
    };
    record.add_roof(
        found
            .map(|it| (it.0, format!("{}, from {source}", it.1)))
            .ok_or_else(reason),
    );
    Ok(record)
}

/// A workload whose timed work goes to a ledger.
struct Observed<'a, W> {
    workload: &'a mut W,
    ledger: Ledger,
    names: Names,
    calls: u64,
}

impl<'a, W: Workload> Observed<'a, W> {
    fn new(workload: &'a mut W, options: &Options) -> Self {
        Self {
            workload,
            ledger: Ledger::new(options.counters),
            names: Names::new(options.kernels.clone()),
            calls: 0,
        }
    }

    fn explain(
        self,
        measurement: Measurement,
        options: &Options,
    ) -> Result<Profile, Error<W::Error>> {
        let ledger = match measurement.timer {
            Timer::Cupti if options.counters => {
                count(self.workload, self.ledger, self.names, options)?
            }
            Timer::Cupti => self.ledger,
            _ => Ledger::new(false),
        };
        let mut warnings = Vec::new();
        let places = match measurement.timer {
            Timer::Cpu => ceilings::of_cpu(options, &mut warnings),
            _ => {
                let first = Context::in_use()?
                    .first()
                    .map(|it| it.device())
                    .transpose()?;
                let first = first.map_or(0, |it| it.ordinal());
                ceilings::of_gpus(&ledger, first, options, &mut warnings)
            }
        };
        let timing = Timing::Calls(self.calls.max(1), Box::new(measurement));
        Ok(Profile::new(options, &ledger, timing, places, warnings))
    }
}

impl<W: Workload> Workload for Observed<'_, W> {
    type Error = W::Error;

    fn observe(&mut self, call: &[Operation]) {
        self.calls += 1;
        for operation in call.iter().filter(|it| self.names.admit(&it.work)) {
            self.ledger.add(operation.clone());
        }
    }

    #[inline]
    fn run(&mut self) -> Result<(), W::Error> {
        self.workload.run()
    }

    #[inline]
    fn finish(&mut self) -> Result<(), W::Error> {
        self.workload.finish()
    }

    fn setup(&mut self) -> Result<(), W::Error> {
        self.workload.setup()
    }

    fn has_setup(&self) -> bool {
        self.workload.has_setup()
    }

    fn marks_its_part(&self) -> bool {
        self.workload.marks_its_part()
    }

    fn run_marked(&mut self, mark: &mut dyn FnMut(Mark)) -> Result<(), W::Error> {
        self.workload.run_marked(mark)
    }

    fn check_interrupt(&mut self) -> Result<(), W::Error> {
        self.workload.check_interrupt()
    }

    fn while_waiting<T: Send>(&mut self, wait: impl FnOnce() -> T + Send) -> T {
        self.workload.while_waiting(wait)
    }
}

struct Counter {
    ledger: Ledger,
    names: Names,
    is_on: Arc<AtomicBool>,
}

impl Watcher for Counter {
    fn wants_counts(&mut self, _: u32, submission: Submission) -> bool {
        let Submission::Kernel(work) = submission else {
            return false;
        };
        self.is_on.load(Ordering::Relaxed)
            && self.names.admit(work)
            && self.ledger.wants_counts(work)
    }

    fn attempted(&mut self, attempt: Attempt) {
        self.ledger.add_attempt(attempt, false);
    }

    fn ran(&mut self, _: u32, _: Operation) {}
}

/// Makes one call with the counters on.
fn count<W: Workload>(
    workload: &mut W,
    ledger: Ledger,
    names: Names,
    options: &Options,
) -> Result<Ledger, Error<W::Error>> {
    let is_on = Arc::new(AtomicBool::new(!workload.marks_its_part()));
    let mut counter = Counter {
        ledger,
        names,
        is_on: Arc::clone(&is_on),
    };
    if options.other_profiler == OtherProfiler::Recording {
        counter.ledger.refusal = Some(kernroof_cuda::Error::CuptiTaken);
        return Ok(counter.ledger);
    }
    workload.setup().map_err(Error::Workload)?;
    let watch = match Watch::counting(counter) {
        Ok(watch) => watch,
        Err((mut counter, error)) => {
            counter.ledger.refusal = Some(error);
            return Ok(counter.ledger);
        }
    };
    let called = match workload.marks_its_part() {
        true => {
            workload.run_marked(&mut |mark| is_on.store(mark == Mark::Start, Ordering::Relaxed))
        }
        false => workload.run(),
    };
    let called = called.and_then(|()| workload.finish());
    let (counter, _) = workload.while_waiting(|| watch.finish());
    called.map(|()| counter.ledger).map_err(Error::Workload)
}
