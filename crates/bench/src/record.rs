//! From the engine's measurements to a state's summaries and lines of the log.

use std::sync::Arc;

use kernroof_results::suite::{Hint, Summary};
use kernroof_timing::{Cache, Measurement, Stop, Timer, Unsteadiness};
use kernroof_units::{Bytes, Hertz, Seconds};

use crate::gpu::Gpu;
use crate::log::{Level, Line};
use crate::summary::{mean, statistics, total};
use crate::{Settings, Value};

/// A median that is known less well than this is worth a warning.
const LOOSE: f64 = 0.02;

/// What a trial found.
#[derive(Debug, Default)]
pub struct Record {
    pub(crate) summaries: Vec<Summary>,
    pub(crate) log: Vec<Line>,
    pub(crate) timer: Option<Timer>,
    pub(crate) samples: Option<Samples>,
    pub(crate) unsteadiness: Option<Unsteadiness>,
    pub(crate) skip_reason: Option<String>,
    /// The single launches, unless there was only one.
    pub(crate) single: Option<Measurement>,
}

impl Record {
    /// Takes the roof of a single launch and what sets it, or why there is none.
    #[doc(hidden)]
    pub fn add_roof(&mut self, roof: Result<(Seconds, String), String>) {
        match (roof, &self.single) {
            (Ok((roof, limiter)), Some(single)) => {
                let figure = |key: &str, name, hint, value| {
                    Summary::figure(format!("kernroof/roof/{key}"), name, hint, value)
                };
                let share = figure(
                    "fraction",
                    "Of Roof",
                    Hint::Percentage,
                    roof / mean(&single.samples),
                );
                self.summaries.extend([
                    share.described(format!(
                        "The roof over the GPU time. It is set by {limiter}"
                    )),
                    figure("time", "Roof", Hint::Duration, roof.0).hidden(),
                ]);
            }
            (Err(reason), _) if !reason.is_empty() => {
                let text = format!("no share of the roof, which --no-roof leaves out: {reason}");
                self.log.push(Line::new(Level::Warn, text));
            }
            _ => {}
        }
    }
}

/// The samples of the single launches.
#[derive(Clone, Debug)]
pub(crate) struct Samples {
    /// `nv/cold` or `nv/cpu_only`.
    pub(crate) phase: &'static str,
    pub(crate) times: Vec<Seconds>,
    /// One for each time, or none.
    pub(crate) rates: Vec<Hertz>,
}

/// Adds the phases of a trial to its record.
pub(crate) struct Phases {
    pub(crate) record: Record,
    gpu: Option<Arc<Gpu>>,
    elements: u64,
    bytes: Bytes,
}

impl Phases {
    pub(crate) fn new(gpu: Option<Arc<Gpu>>, elements: u64, bytes: Bytes) -> Self {
        Self {
            record: Record::default(),
            gpu,
            elements,
            bytes,
        }
    }

    /// The cold phase, or the CPU-only one if that is the timer that the engine ended up with.
    pub(crate) fn single_launches(
        &mut self,
        measured: &Measurement,
        cpu_times: &[Seconds],
        wall: Seconds,
    ) {
        let phase = match measured.timer {
            Timer::Cpu => self.cpu_only(measured, wall),
            _ => self.cold(measured, cpu_times, wall),
        };
        self.walltime(phase, wall);
        self.record.timer = Some(measured.timer);
        self.record.unsteadiness = measured.unsteadiness.clone();
        self.record.samples = Some(Samples {
            phase,
            times: measured.samples.clone(),
            rates: Vec::new(),
        });
        for warning in &measured.warnings {
            self.note(Level::Warn, warning.to_string());
        }
    }

    fn cold(&mut self, gpu: &Measurement, cpu_times: &[Seconds], wall: Seconds) -> &'static str {
        const PHASE: &str = "nv/cold";
        let (times, source) = (&gpu.samples, source(gpu.timer, gpu.cache));
        self.sample_size(PHASE, times.len(), "Number of single launches");
        let host = format!(
            "the host's time from a launch until the GPU was idle ({} samples)",
            cpu_times.len()
        );
        self.add(statistics("nv/cold/time/cpu", "CPU Time", &host, cpu_times));
        self.add(statistics("nv/cold/time/gpu", "GPU Time", &source, times));
        self.rates(PHASE, mean(times));
        let text = format!(
            "Cold: {:.6}ms GPU, {:.6}ms CPU, {:.2}s total GPU, {:.2}s total wall, {}x",
            1e3 * mean(times).0,
            1e3 * mean(cpu_times).0,
            total(times).0,
            wall.0,
            times.len()
        );
        self.note(Level::Pass, text);
        PHASE
    }

    fn cpu_only(&mut self, cpu: &Measurement, wall: Seconds) -> &'static str {
        const PHASE: &str = "nv/cpu_only";
        let (times, calls) = (&cpu.samples, cpu.calls_per_sample);
        let source = source(cpu.timer, cpu.cache);
        self.sample_size(PHASE, times.len(), "Number of timed loops of calls");
        self.add(statistics(
            "nv/cpu_only/time/cpu",
            "CPU Time",
            &source,
            times,
        ));
        self.rates(PHASE, mean(times));
        let (tag, value) = ("kernroof/calls_per_sample", Value::Integer(calls as i64));
        self.add([Summary::new(tag.into(), "Calls per Sample", None, value).hidden()]);
        let text = format!(
            "CpuOnly: {:.6}ms mean CPU, {:.2}s total CPU, {:.2}s total wall, {}x",
            1e3 * mean(times).0,
            total(times).0 * calls as f64,
            wall.0,
            times.len()
        );
        self.note(Level::Pass, text);
        PHASE
    }

    /// Each of the samples is the time of so many `launches`.
    pub(crate) fn batches(&mut self, batch: &Measurement, launches: usize, wall: Seconds) {
        // The state names one timer, and two would not be comparable.
        if Some(batch.timer) != self.record.timer {
            let text = "there is no batch time, because launches back to back needed another timer \
                        than single ones. Pass batched=False, or make CUPTI available";
            return self.note(Level::Warn, text.into());
        }
        let (count, total) = (batch.samples.len() * launches, total(&batch.samples));
        let time = total / count as f64;
        self.sample_size("nv/batch", count, "Number of launches in batches");
        let tag = "nv/batch/time/gpu/mean".into();
        let source = source(batch.timer, batch.cache);
        self.add([Summary::figure(tag, "Batch GPU", Hint::Duration, time.0)
            .described(format!("Mean per launch of {source}"))]);
        self.walltime("nv/batch", wall);
        let text = format!(
            "Batch: {:.6}ms GPU, {:.2}s total GPU, {:.2}s total wall, {count}x",
            1e3 * time.0,
            total.0,
            wall.0
        );
        self.note(Level::Pass, text);
    }

    /// The GPU's clock rate at each cold sample.
    pub(crate) fn clock_rates(&mut self, rates: &[Hertz], warning: Option<String>) {
        let (Some(gpu), Some(samples)) = (&self.gpu, &mut self.record.samples) else {
            return;
        };
        samples.rates = rates.into();
        let mean = rates.iter().copied().sum::<Hertz>().0 / rates.len() as f64;
        let share = mean / gpu.sm_default_clock_rate as f64;
        let figure = |key: &str, name, hint, value| {
            Summary::figure(format!("nv/cold/sm_clock_rate/{key}"), name, hint, value).hidden()
        };
        self.add([
            figure("mean", "Clock Rate", Hint::Frequency, mean),
            figure("scaling/percent", "Clock Scaling", Hint::Percentage, share),
        ]);
        let warning = warning.map(|text| Line::new(Level::Warn, text));
        self.record.log.extend(warning);
    }

    /// Warns if sampling ended for lack of time, and that matters.
    pub(crate) fn explain_stop(&mut self, found: &Measurement, wall: Seconds, settings: &Settings) {
        let (error, criterion) = (found.relative_error(), settings.criterion.name());
        let flag = match found.stop {
            Stop::Budget if wall >= settings.timeout => "--timeout",
            Stop::Budget if error > LOOSE => "--max-time",
            _ => return,
        };
        let text = format!(
            "time ran out after {} samples, before the stopping criterion {criterion} was met; the \
             median is known to ±{:.1}%. Raise {flag}, or look for other load on the machine",
            found.samples.len(),
            100.0 * error
        );
        self.note(Level::Warn, text);
    }

    fn rates(&mut self, phase: &str, time: Seconds) {
        let figure = |key: &str, name, hint, amount: f64| {
            let tag = format!("{phase}/bw/{key}");
            (amount > 0.0 && amount.is_finite())
                .then(|| Summary::figure(tag, name, hint, amount / time.0))
        };
        let (elements, bytes) = (self.elements as f64, self.bytes.0);
        let gpu = self.gpu.as_ref().filter(|_| phase == "nv/cold");
        let at_peak = gpu.map_or(0.0, |gpu| bytes / gpu.global_memory_bus_bandwidth as f64);
        let summaries = [
            figure("item_rate", "Elem/s", Hint::ItemRate, elements),
            figure(
                "global/bytes_per_second",
                "GlobalMem BW",
                Hint::ByteRate,
                bytes,
            ),
            figure("global/utilization", "BWUtil", Hint::Percentage, at_peak),
        ];
        self.add(summaries.into_iter().flatten());
    }

    fn sample_size(&mut self, phase: &str, count: usize, description: &str) {
        let tag = format!("{phase}/sample_size");
        let summary = Summary::figure(tag, "Samples", Hint::SampleSize, count as f64);
        self.add([summary.described(description)]);
    }

    fn walltime(&mut self, phase: &str, wall: Seconds) {
        let tag = format!("{phase}/walltime");
        self.add([Summary::figure(tag, "Walltime", Hint::Duration, wall.0).hidden()]);
    }

    fn add(&mut self, summaries: impl IntoIterator<Item = Summary>) {
        self.record.summaries.extend(summaries);
    }

    fn note(&mut self, level: Level, text: String) {
        self.record.log.push(Line::new(level, text));
    }
}

/// How times were obtained.
fn source(timer: Timer, cache: Cache) -> String {
    let what = match timer {
        Timer::Cupti => "the time that the GPU was busy, by CUPTI",
        Timer::Events => "the time between two CUDA events",
        Timer::Synchronized => "the host's time until the GPU was idle",
        Timer::Cpu => "the time per call on the host's clock",
    };
    format!("{what}, with a {cache} cache")
}
