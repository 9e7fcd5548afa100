//! Reasons to doubt a measurement: what was found, why it matters and what to do.

use kernroof_units::{BytesPerSecond, Seconds};
use serde::{Deserialize, Serialize};

/// A reason to doubt a measurement, or to read it with care.
#[derive(
    Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr, thiserror::Error,
)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Warning {
    #[error(
        "no GPU work was seen, so this is CPU time. Check that the arrays are on the GPU and that \
         the result is not cached; for CPU code, name the CPU as the device"
    )]
    NoGpuWork,

    #[error(
        "the calls differ in their GPU work ({}), so the median mixes them. Restore the inputs in \
         a setup",
        variation(*fewest, *most)
    )]
    WorkVaries { fewest: usize, most: usize },

    #[error(
        "the call takes {host} on the host for {gpu} on the GPU, so in a loop the GPU would mostly \
         wait. Give each call more work, or replay it as a CUDA graph"
    )]
    HostBound { host: Seconds, gpu: Seconds },

    #[error("{}", drift(*first, *last))]
    Drift { first: Seconds, last: Seconds },

    #[error("{}", if *by_heat { THROTTLED_BY_HEAT } else { THROTTLED_BY_SUPPLY })]
    Throttled { by_heat: bool },

    #[error(
        "the samples fall in two groups, at {fast} and ({:.0}% of them) at {slow}, and the median \
         shows only one. Look for periodic work, or another program on the device",
        100.0 * slow_share
    )]
    TwoModes {
        fast: Seconds,
        slow: Seconds,
        slow_share: f64,
    },

    #[error(
        "the stated bytes in this time make {rate}, but the memory can deliver only {limit}. Check \
         the byte count, and that the call does all of its work"
    )]
    BeyondHardware {
        rate: BytesPerSecond,
        limit: BytesPerSecond,
    },

    #[error(
        "the GPU's own timestamps were not available, so times include a few µs of launch delay \
         and any gaps between kernels: {reason}"
    )]
    NoCupti { reason: String },

    #[error(
        "the call left work on a stream that events do not see, so it was timed from the host \
         until the whole GPU was idle, which is an upper bound. Name its stream, or make CUPTI \
         available"
    )]
    EscapedWork,

    #[error(
        "the call waits for the GPU, so it was timed from the host, which is an upper bound. Take \
         the wait out of the call, or make CUPTI available"
    )]
    CallSynchronizes,

    #[error("the cache could not be flushed, so this is a warm time: {reason}")]
    CacheNotFlushed { reason: String },
}

impl Warning {
    /// The variant's name in JSON, for programs to match on.
    pub fn kind(&self) -> &'static str {
        self.into()
    }
}

const THROTTLED_BY_HEAT: &str = "the GPU has lowered its clocks because it is too hot, so the time \
    is longer than it should be. Let it cool down, or check its cooling";
const THROTTLED_BY_SUPPLY: &str = "the GPU's hardware has lowered its clocks, so the time is longer \
    than it should be. Check its power supply: `nvidia-smi -q -d PERFORMANCE` gives the reason";

fn variation(fewest: usize, most: usize) -> String {
    if fewest == most {
        return "other kernels, grids or sizes".into();
    }
    format!("{fewest} to {most} kernels and copies")
}

fn drift(first: Seconds, last: Seconds) -> String {
    if last > first {
        return format!(
            "the calls slowed from {first} to {last} while they were measured. Look for \
             throttling, another program on the device, or state that grows with each call"
        );
    }
    format!(
        "the calls sped up from {first} to {last} while they were measured, as when clocks are \
         still rising. Measure again, or take more samples"
    )
}
