//! The profile of a call that can be repeated. A `rehearsal` takes its counts, and the timer its times.

use kernroof_bench::{Record, Trial};
use kernroof_cuda::{Context, Operation};
use kernroof_results::finding::Subject;
use kernroof_results::profile::Profile;
use kernroof_timing::{Error, Mark, Measurement, Timer, Workload, measure};
use kernroof_units::{Bytes, Seconds};

use super::advice::conclude;
use super::declared::Declared;
use super::devices;
use super::options::Options;
use super::rehearsal::{Rehearsed, rehearse};
use super::selection::Names;
use super::table::{Chosen, Table};
use super::trace::timeline::{Logged, Part};
use super::whole::{Timing, Whole};

/// Half of what `measure` takes at most. The rehearsal has warmed the call up.
const TIMING: Seconds = Seconds(0.5);

/// Times `workload` as [`measure`] does, and explains the GPU kernels that it launches.
///
/// It is called a few more times before that, for the origins and for each pass of the counters. A call
/// that gives no GPU any work is held against the CPU's ceilings, if its work is declared.
pub fn profile<W: Workload>(
    workload: &mut W,
    options: &Options,
) -> Result<Profile, Error<W::Error>> {
    let timing = kernroof_timing::Options {
        cache: options.cache,
        budget: TIMING,
        other_profiler: options.other_profiler,
        ..Default::default()
    };
    let mut observed = Observed::new(workload, options);
    observed.found = rehearse(&mut observed, options, false).map_err(Error::Workload)?;
    let measurement = measure(&mut observed, &timing)?;
    let runs = observed.runs;
    let mut profile = conclude(&observed.explain(measurement, options)?);
    if let Subject::Whole(whole) = &mut profile.whole.subject {
        whole.calls = Some(runs);
    }
    Ok(profile)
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
        bytes: Some(bytes).filter(|bytes| bytes.0 > 0.0),
        ..Declared::default()
    };
    let options = Options {
        declared,
        counters: declared.is_empty(),
        other_profiler: trial.other_profiler,
        ..Options::default()
    };
    let mut observed = Observed::new(launcher, &options);
    let measurement = if options.counters {
        observed.found = rehearse(&mut observed, &options, true).map_err(Error::Workload)?;
        measure(&mut observed, &trial.glance())?
    } else {
        cold
    };
    let whole = observed.explain(measurement, &options)?;
    let finding = whole.finding();
    let source = if options.counters && whole.is_estimated() {
        "operators' shapes"
    } else if options.counters {
        "hardware counters"
    } else {
        "the declared bytes"
    };
    record.add_roof(
        match finding
            .roof_s
            .zip(finding.limiter)
            .filter(|_| whole.is_covered())
        {
            Some((roof, limiter)) => Ok((roof, format!("{limiter}, from {source}"))),
            None => Err(whole
                .gaps()
                .iter()
                .take(1)
                .map(ToString::to_string)
                .collect()),
        },
    );
    Ok(record)
}

/// A workload whose timed work is added up.
struct Observed<'a, W> {
    workload: &'a mut W,
    names: Names,
    found: Rehearsed,
    timed: Part,
    /// All calls, for whatever purpose.
    runs: u64,
}

impl<'a, W: Workload> Observed<'a, W> {
    fn new(workload: &'a mut W, options: &Options) -> Self {
        Self {
            workload,
            names: Names::new(options.kernels.clone()),
            found: Rehearsed::default(),
            timed: Part::default(),
            runs: 0,
        }
    }

    fn table(self, options: &Options) -> Table {
        let Rehearsed {
            numbering,
            origins,
            mut trace,
        } = self.found;
        trace.sites = numbering.sites;
        for (site, origin) in origins {
            trace.sites.list[site].origin = origin;
        }
        Table::new(
            &[Chosen {
                trace: &trace,
                part: &self.timed,
            }],
            options.counters,
        )
    }

    fn explain(
        self,
        measurement: Measurement,
        options: &Options,
    ) -> Result<Whole<'_>, Error<W::Error>> {
        let table = match measurement.timer {
            Timer::Cupti => self.table(options),
            _ => Table::default(),
        };
        let mut warnings = Vec::new();
        let devices = match measurement.timer {
            Timer::Cpu => devices::of_cpu(options, &mut warnings),
            _ => {
                let first = Context::in_use()?
                    .first()
                    .map(|context| context.device())
                    .transpose()?;
                let first = first.map_or(0, |device| device.ordinal());
                devices::of_gpus(&table, first, options, &mut warnings)
            }
        };
        let timing = Timing::Calls(Box::new(measurement));
        Ok(Whole::new(options, &table, timing, devices, warnings))
    }
}

impl<W: Workload> Workload for Observed<'_, W> {
    type Error = W::Error;

    fn observe(&mut self, call: &[Operation]) {
        let admitted = call
            .iter()
            .filter(|operation| self.names.admit(&operation.work));
        let mut call = Vec::from_iter(admitted.cloned());
        let sites = self.found.sites_of(&mut call);
        let launches = Vec::from_iter(call.iter().zip(sites).map(|(operation, site)| Logged {
            site,
            stream: operation.stream,
            start: operation.start,
            time: operation.end - operation.start,
            bytes: Bytes(operation.work.bytes as f64),
            period: Some(0),
            ..Logged::default()
        }));
        launches.iter().for_each(|launch| self.timed.add(launch));
        self.timed.repeats += 1;
        self.timed.spans.clear();
        self.timed.draw(&launches);
    }

    #[inline]
    fn run(&mut self) -> Result<(), W::Error> {
        self.runs += 1;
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
        self.runs += 1;
        self.workload.run_marked(mark)
    }

    fn check_interrupt(&mut self) -> Result<(), W::Error> {
        self.workload.check_interrupt()
    }

    fn while_waiting<T: Send>(&mut self, wait: impl FnOnce() -> T + Send) -> T {
        self.workload.while_waiting(wait)
    }
}
