//! The result of a measurement, with how it was obtained.

use std::fmt;

use kernroof_cuda::OperationKind;
use kernroof_units::order::{quantile, sorted};
use kernroof_units::{Bytes, Seconds};
use serde::{Deserialize, Serialize};

use crate::sampling::Samples;
use crate::{Cache, Interval, Stop, Unsteadiness, Warning, diagnosis, statistics};

/// The time of one call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Measurement {
    /// The median of the samples.
    #[serde(rename = "median_s")]
    pub median: Seconds,
    /// Where the median lies, with 95% confidence. Below six samples, their range.
    pub interval: Interval,
    /// The time per call in each sample, in the order taken.
    #[serde(rename = "samples_s")]
    pub samples: Vec<Seconds>,
    /// The calls that each sample is the mean of. Above 1 only on the CPU.
    pub calls_per_sample: u64,
    /// From the start of a call's first GPU work to the end of its last. Needs CUPTI.
    #[serde(rename = "span_s")]
    pub span: Option<Seconds>,
    /// How long a call that queues GPU work takes to return, untraced.
    #[serde(rename = "host_s")]
    pub host: Option<Seconds>,
    /// From the start of such a call until the GPU is idle, untraced.
    #[serde(rename = "elapsed_s")]
    pub elapsed: Option<Seconds>,
    /// The kernels, copies and fills of a call, the longest first. Needs CUPTI.
    pub kernels: Vec<KernelTime>,
    /// What the samples were read from.
    pub timer: Timer,
    /// What the caches held when a call started.
    pub cache: Cache,
    /// Why there are no more samples.
    pub stop: Stop,
    /// What the machine did meanwhile. Only on the CPU.
    pub unsteadiness: Option<Unsteadiness>,
    /// Reasons to doubt the result.
    pub warnings: Vec<Warning>,
}

/// The share of one kernel, or of one kind of copy, in a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KernelTime {
    /// The demangled name, or a description such as `copy host to device`.
    pub name: String,
    /// Kernel, copy or fill.
    pub kind: OperationKind,
    /// How often a call starts it, on average.
    pub launches: f64,
    /// The sum of its launches in one call: the median over the calls that had any.
    #[serde(rename = "time_s")]
    pub time: Seconds,
    /// What a copy or fill moves in one call, on average.
    pub bytes: Option<Bytes>,
}

/// The source of the samples.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Timer {
    /// The GPU's own timestamps: the time that it was busy, over all streams.
    Cupti,
    /// CUDA events round the call on one stream, held back until all of it is queued.
    Events,
    /// The host's clock, from the call until the whole GPU is idle. An upper bound.
    Synchronized,
    /// The host's clock, round a loop of calls.
    Cpu,
}

impl Timer {
    /// What it reads, in words.
    pub fn source(self) -> &'static str {
        match self {
            Self::Cupti => "CUPTI",
            Self::Events => "CUDA events",
            Self::Synchronized | Self::Cpu => "the host's clock",
        }
    }
}

impl Measurement {
    /// The statistics of `samples` and what is odd about them. The sampler adds the rest.
    pub(crate) fn from_samples(samples: Samples, timer: Timer, cache: Cache) -> Self {
        let (median, interval) = statistics::median_with_interval(&samples.times);
        Self {
            median,
            interval,
            warnings: Vec::from_iter(diagnosis::of_samples(&samples.times, samples.resolution)),
            samples: samples.times,
            calls_per_sample: 1,
            span: None,
            host: None,
            elapsed: None,
            kernels: Vec::new(),
            timer,
            cache,
            stop: samples.stop,
            unsteadiness: None,
        }
    }

    /// How far the interval reaches from the median, as a fraction of it: the `±` that is printed.
    pub fn relative_error(&self) -> f64 {
        self.interval.relative_to(self.median)
    }

    /// The mean of the samples.
    pub fn mean(&self) -> Seconds {
        self.samples.iter().copied().sum::<Seconds>() / self.samples.len() as f64
    }

    /// The time below which `fraction` of the samples lie, interpolated. `None` outside 0 to 1.
    pub fn quantile(&self, fraction: f64) -> Option<Seconds> {
        ((0.0..=1.0).contains(&fraction) && !self.samples.is_empty())
            .then(|| quantile(&sorted(self.samples.iter().copied()), fraction))
    }

    fn write_headline(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.median)?;
        match self.samples.len() {
            1 => write!(f, "  (1 sample")?,
            count => write!(
                f,
                " ± {:.1}%  ({count} samples",
                100.0 * self.relative_error()
            )?,
        }
        if self.calls_per_sample > 1 {
            write!(f, " of {} calls", self.calls_per_sample)?;
        }
        let stop = match self.stop {
            Stop::Steady => ", steady",
            Stop::Budget => ", stopped by the time budget",
            Stop::Count => "",
        };
        let timer = match self.timer {
            Timer::Cupti => "GPU busy time by CUPTI",
            Timer::Events => "GPU time by CUDA events",
            Timer::Synchronized => "host clock until the GPU was idle",
            Timer::Cpu => "CPU clock",
        };
        write!(f, "{stop}; {timer}; {} cache)", self.cache)
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_ROWS: usize = 10;
        self.write_headline(f)?;
        if let Some(host) = self.host {
            write!(f, "\n  host {host}")?;
            if let Some(span) = self.span {
                write!(f, ", span {span}")?;
            }
        }
        for kernel in self.kernels.iter().take(MOST_ROWS) {
            write!(f, "\n  {kernel}")?;
        }
        if self.kernels.len() > MOST_ROWS {
            write!(f, "\n  and {} more", self.kernels.len() - MOST_ROWS)?;
        }
        (self.warnings.iter()).try_for_each(|warning| write!(f, "\n  warning: {warning}"))
    }
}

impl fmt::Display for KernelTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LONGEST_NAME: usize = 76;
        let launches = (100.0 * self.launches).round() / 100.0;
        write!(
            f,
            "{:>8} {launches:>4}× {:.LONGEST_NAME$}",
            self.time, self.name
        )?;
        if self.name.chars().count() > LONGEST_NAME {
            write!(f, "…")?;
        }
        self.bytes.map_or(Ok(()), |bytes| write!(f, ", {bytes}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example() -> Measurement {
        let samples = Samples {
            times: [99e-6, 100e-6, 102e-6].map(Seconds).into(),
            resolution: Seconds(0.0),
            stop: Stop::Budget,
        };
        let copy = KernelTime {
            name: "copy host to device".into(),
            kind: OperationKind::Copy,
            launches: 2.0,
            time: Seconds(100e-6),
            bytes: Some(Bytes(4e6)),
        };
        Measurement {
            span: Some(Seconds(120e-6)),
            host: Some(Seconds(9e-6)),
            kernels: vec![copy],
            ..Measurement::from_samples(samples, Timer::Cupti, Cache::Cold)
        }
    }

    #[test]
    fn the_text_says_how_the_time_was_obtained() {
        assert_eq!(
            example().to_string(),
            "100 µs ± 2.0%  (3 samples, stopped by the time budget; GPU busy time by CUPTI; \
             cold cache)\n  host 9.00 µs, span 120 µs\n    100 µs    2× copy host to device, \
             4.00 MB"
        );
    }

    #[test]
    fn json_holds_seconds_and_reads_back() {
        let mut measurement = example();
        measurement.warnings.push(Warning::NoGpuWork);
        let json = serde_json::to_value(&measurement).unwrap();
        assert_eq!(json["median_s"], 100e-6);
        assert_eq!(json["timer"], "cupti");
        assert_eq!(json["warnings"][0]["kind"], measurement.warnings[0].kind());
        assert_eq!(serde_json::from_value(json).ok(), Some(measurement));
    }
}
