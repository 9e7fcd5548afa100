//! Reasons to doubt a measurement: what was found, why it matters and what to do.

use std::fmt;

use kernroof_units::{BytesPerSecond, Seconds};
use serde::{Deserialize, Serialize};

/// A reason to doubt a measurement, or to read it with care.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Warning {
    NoGpuWork,
    WorkVaries {
        fewest: usize,
        most: usize,
    },
    HostBound {
        host: Seconds,
        gpu: Seconds,
    },
    Drift {
        first: Seconds,
        last: Seconds,
    },
    Throttled {
        by_heat: bool,
    },
    TwoModes {
        fast: Seconds,
        slow: Seconds,
        slow_share: f64,
    },
    BeyondHardware {
        rate: BytesPerSecond,
        limit: BytesPerSecond,
    },
    NoCupti {
        reason: String,
    },
    EscapedWork,
    CallSynchronizes,
    CacheNotFlushed {
        reason: String,
    },
}

impl Warning {
    /// The variant's name in JSON, for programs to match on.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::NoGpuWork => "no_gpu_work",
            Self::WorkVaries { .. } => "work_varies",
            Self::HostBound { .. } => "host_bound",
            Self::Drift { .. } => "drift",
            Self::Throttled { .. } => "throttled",
            Self::TwoModes { .. } => "two_modes",
            Self::BeyondHardware { .. } => "beyond_hardware",
            Self::NoCupti { .. } => "no_cupti",
            Self::EscapedWork => "escaped_work",
            Self::CallSynchronizes => "call_synchronizes",
            Self::CacheNotFlushed { .. } => "cache_not_flushed",
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoGpuWork => write!(
                f,
                "no GPU work was seen, so this is CPU time. Check that the arrays are on the GPU \
                 and that the result is not cached; for CPU code, name the CPU as the device"
            ),
            Self::WorkVaries { fewest, most } => {
                write!(f, "the calls differ in their GPU work (")?;
                if fewest == most {
                    write!(f, "other kernels, grids or sizes")?;
                } else {
                    write!(f, "{fewest} to {most} kernels and copies")?;
                }
                write!(
                    f,
                    "), so the median mixes them. Restore the inputs in a setup"
                )
            }
            Self::HostBound { host, gpu } => write!(
                f,
                "the call takes {host} on the host for {gpu} on the GPU, so in a loop the GPU \
                 would mostly wait. Give each call more work, or replay it as a CUDA graph"
            ),
            Self::Drift { first, last } if last > first => write!(
                f,
                "the calls slowed from {first} to {last} while they were measured. Look for \
                 throttling, another program on the device, or state that grows with each call"
            ),
            Self::Drift { first, last } => write!(
                f,
                "the calls sped up from {first} to {last} while they were measured, as when \
                 clocks are still rising. Measure again, or take more samples"
            ),
            Self::Throttled { by_heat: true } => write!(
                f,
                "the GPU has lowered its clocks because it is too hot, so the time is longer than \
                 it should be. Let it cool down, or check its cooling"
            ),
            Self::Throttled { by_heat: false } => write!(
                f,
                "the GPU's hardware has lowered its clocks, so the time is longer than it should \
                 be. Check its power supply: `nvidia-smi -q -d PERFORMANCE` gives the reason"
            ),
            Self::TwoModes {
                fast,
                slow,
                slow_share,
            } => write!(
                f,
                "the samples fall in two groups, at {fast} and ({:.0}% of them) at {slow}, and \
                 the median shows only one. Look for periodic work, or another program on the \
                 device",
                100.0 * slow_share
            ),
            Self::BeyondHardware { rate, limit } => write!(
                f,
                "the stated bytes in this time make {rate}, but the memory can deliver only \
                 {limit}. Check the byte count, and that the call does all of its work"
            ),
            Self::NoCupti { reason } => write!(
                f,
                "the GPU's own timestamps were not available, so times include a few µs of \
                 launch delay and any gaps between kernels: {reason}"
            ),
            Self::EscapedWork => write!(
                f,
                "the call left work on a stream that events do not see, so it was timed from the \
                 host until the whole GPU was idle, which is an upper bound. Name its stream, or \
                 make CUPTI available"
            ),
            Self::CallSynchronizes => write!(
                f,
                "the call waits for the GPU, so it was timed from the host, which is an upper \
                 bound. Take the wait out of the call, or make CUPTI available"
            ),
            Self::CacheNotFlushed { reason } => write!(
                f,
                "the cache could not be flushed, so this is a warm time: {reason}"
            ),
        }
    }
}
