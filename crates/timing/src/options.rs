//! What to measure, and for how long.

use std::fmt;

use kernroof_cuda::{Context, ContextGuard, Stream};
use kernroof_units::{Bytes, Seconds};
use serde::{Deserialize, Serialize};

use crate::{Error, Rule};

/// Whose time is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The GPU's if the workload gives it work, else the CPU's. Never initialises CUDA.
    Automatic,
    /// The time until the call returns. Never touches CUDA.
    Cpu,
    /// The GPU's.
    Gpu {
        /// Made current while the workload runs.
        context: Context,
        /// Where the workload queues its work. It matters only when CUPTI cannot be had.
        stream: Stream,
    },
}

impl Target {
    /// Makes a named GPU's context current for as long as the result lives.
    pub(crate) fn enter(self) -> kernroof_cuda::Result<Option<ContextGuard>> {
        match self {
            Self::Gpu { context, .. } => context.enter().map(Some),
            Self::Cpu | Self::Automatic => Ok(None),
        }
    }
}

/// What the caches hold when a call starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cache {
    /// Nothing of the workload's.
    Cold,
    /// Whatever the last call and the setup left there.
    Warm,
}

impl fmt::Display for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cold => "cold",
            Self::Warm => "warm",
        })
    }
}

/// What the caller knows about another user of CUPTI in this process.
///
/// CUPTI tells whether it has a subscriber, but not whether that one is recording, and
/// torch.profiler stays subscribed for good once it has been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherProfiler {
    /// Nothing: CUPTI is used if it has no subscriber.
    Unknown,
    /// A subscriber, if there is one, is not recording, so CUPTI may be borrowed from it.
    Idle,
    /// One is recording, so CUPTI is left alone.
    Recording,
}

/// How to measure. Start from [`Options::default`], [`Options::cpu`] or [`Options::gpu`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Options {
    /// Whose time is measured.
    pub target: Target,
    /// `None` is cold on the GPU and warm on the CPU.
    pub cache: Option<Cache>,
    /// Take exactly this many samples, whatever the precision and the budget.
    pub samples: Option<usize>,
    /// Stop once the median's 95% interval is within this fraction of it, either way.
    pub precision: f64,
    /// Stop sampling after this long, with three samples at least. Warm-up may add half.
    pub budget: Seconds,
    /// When to stop within the budget.
    pub rule: Rule,
    /// The rule is not met by fewer samples than this.
    pub min_samples: usize,
    /// Warm up for this long at least, beyond the budget: for clocks that are slow to rise.
    pub warm_up: Seconds,
    /// Stop sampling after this long even if `samples` is fixed, with one sample at least.
    pub time_limit: Seconds,
    /// The memory traffic of one call, if known: a rate that the GPU cannot reach is flagged.
    pub bytes: Option<Bytes>,
    /// What is known about other users of CUPTI.
    pub other_profiler: OtherProfiler,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: Target::Automatic,
            cache: None,
            samples: None,
            precision: 0.005,
            budget: Seconds(1.0),
            rule: Rule::Steady {
                patience: Seconds(f64::INFINITY),
            },
            min_samples: 0,
            warm_up: Seconds(0.0),
            time_limit: Seconds(f64::INFINITY),
            bytes: None,
            other_profiler: OtherProfiler::Unknown,
        }
    }
}

impl Options {
    /// The defaults, for the CPU.
    pub fn cpu() -> Self {
        Self {
            target: Target::Cpu,
            ..Self::default()
        }
    }

    /// The defaults, for work on `stream` in `context`.
    pub fn gpu(context: Context, stream: Stream) -> Self {
        Self {
            target: Target::Gpu { context, stream },
            ..Self::default()
        }
    }

    pub(crate) fn check<E>(&self) -> Result<(), Error<E>> {
        let within = |name, found: f64, range: std::ops::RangeInclusive<f64>, expected| {
            let error = Error::BadOption {
                name,
                expected,
                found,
            };
            range.contains(&found).then_some(()).ok_or(error)
        };
        let (samples, bytes) = (self.samples.unwrap_or(1), self.bytes.unwrap_or_default());
        within(
            "samples",
            samples as f64,
            1.0..=1e8,
            "from 1 to 100 million",
        )?;
        within(
            "precision",
            self.precision,
            0.0..=1.0,
            "a fraction from 0 to 1",
        )?;
        for (name, time) in [("budget", self.budget), ("warm_up", self.warm_up)] {
            within(
                name,
                time.0,
                0.0..=f64::MAX,
                "a finite time of 0 seconds or more",
            )?;
        }
        within(
            "time_limit",
            self.time_limit.0,
            0.0..=f64::INFINITY,
            "0 seconds or more",
        )?;
        within("bytes", bytes.0, 0.0..=f64::MAX, "finite and not negative")
    }
}
