//! What to measure, and for how long.

use kernroof_cuda::{Context, ContextGuard, Stream};
use kernroof_units::{Bytes, Seconds};
use serde::{Deserialize, Serialize};

use crate::Error;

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

/// What the caches hold when a call starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cache {
    /// Nothing of the workload's.
    Cold,
    /// Whatever the last call and the setup left there.
    Warm,
}

/// What the caller knows about another user of CUPTI in this process.
///
/// CUPTI tells whether it has a subscriber, but not whether that one is recording, and
/// torch.profiler stays subscribed for good once it has been used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OtherProfiler {
    /// Nothing: CUPTI is used if it has no subscriber.
    #[default]
    Unknown,
    /// A subscriber, if there is one, is not recording, so CUPTI may be borrowed from it.
    Idle,
    /// One is recording, so CUPTI is left alone.
    Recording,
}

/// When sampling stops, unless the budget runs out first.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Rule {
    /// When the median is known to [`Options::precision`].
    Steady {
        /// Give up after this long. Unlike the budget, this waits for [`Options::min_samples`].
        patience: Seconds,
    },
    /// When the standard deviation is small beside the mean, or has stopped changing.
    RelativeDeviation {
        /// The samples have to add up to more than this.
        min_time: Seconds,
        /// Small, as a fraction of the mean.
        max_noise: f64,
    },
    /// When the entropy of the sample values has levelled off.
    Entropy {
        /// The steepest rise of a line through the latest entropies, in degrees.
        max_angle: f64,
        /// The least that the line has to explain of their variance.
        min_r2: f64,
    },
    /// At this many samples.
    Count(usize),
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

    /// Checks the options, and makes a named GPU's context current for as long as the result lives.
    pub(crate) fn enter<E>(&self) -> Result<Option<ContextGuard>, Error<E>> {
        self.check()?;
        match self.target {
            Target::Gpu { context, .. } => Ok(Some(context.enter()?)),
            Target::Cpu | Target::Automatic => Ok(None),
        }
    }

    fn check<E>(&self) -> Result<(), Error<E>> {
        const TIME: &str = "a finite time of 0 seconds or more";
        let (samples, bytes) = (self.samples.unwrap_or(1), self.bytes.unwrap_or_default());
        #[rustfmt::skip]
        let limits = [
            ("samples", samples as f64, 1.0..=1e8, "from 1 to 100 million"),
            ("precision", self.precision, 0.0..=1.0, "a fraction from 0 to 1"),
            ("budget", self.budget.0, 0.0..=f64::MAX, TIME),
            ("warm_up", self.warm_up.0, 0.0..=f64::MAX, TIME),
            ("time_limit", self.time_limit.0, 0.0..=f64::INFINITY, "0 seconds or more"),
            ("bytes", bytes.0, 0.0..=f64::MAX, "finite and not negative"),
        ];
        for (name, found, range, expected) in limits {
            if !range.contains(&found) {
                return Err(Error::BadOption {
                    name,
                    expected,
                    found,
                });
            }
        }
        Ok(())
    }
}
