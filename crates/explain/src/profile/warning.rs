//! Reasons to doubt a profile, or to miss some of its figures, with what to do.

use std::fmt;

use kernroof_cuda::{Arithmetic, Error};

use super::ledger::Gap;

#[derive(Clone, Debug, PartialEq)]
pub enum Warning {
    Incomplete(Error),
    NoCounters(Error),
    /// With the share of the time.
    Uncounted(Gap, f64),
    NoCeilings(String),
    NoRate(Arithmetic),
    Uneven(Vec<String>),
    AboveRoof(f64),
    Common(crate::Warning),
}

impl Warning {
    /// Its name in JSON.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Incomplete(_) => "incomplete_trace",
            Self::NoCounters(_) => "no_counters",
            Self::Uncounted(..) => "uncounted",
            Self::NoCeilings(_) | Self::NoRate(_) => "no_ceilings",
            Self::Uneven(_) => "uneven_launches",
            Self::AboveRoof(_) => "above_roof",
            Self::Common(warning) => warning.kind(),
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Incomplete(error) => write!(f, "the totals may be too low: {error}"),
            Self::NoCounters(Error::CuptiTaken) => f.write_str(
                "there are times but no counts, since another profiler holds CUPTI, as \
                 torch.profiler does once it has been used: start a new process. Declared bytes \
                 and flops give a roof meanwhile",
            ),
            Self::NoCounters(error) => write!(
                f,
                "there are times but no counts: {error}. Declared bytes and flops give a roof meanwhile"
            ),
            Self::Uncounted(gap, share) => {
                write!(
                    f,
                    "kernels with {:.0}% of the time have no counts, {gap}",
                    100.0 * share
                )
            }
            Self::NoCeilings(reason) => {
                write!(f, "there is no roof, for want of ceilings: {reason}")
            }
            Self::NoRate(kind) => write!(
                f,
                "the declared flops have no roof, since the device's rate for {kind} is not known. \
                 It takes a GPU with that format, and cuBLASLt; or name another dtype"
            ),
            Self::Uneven(names) => write!(
                f,
                "launches of one shape differ in time by more than 1.5×, so they may differ in work: \
                 {}{}. Their roofs are for the launches that are like the counted one. Look at a \
                 smaller part to count others",
                names[..names.len().min(3)].join(", "),
                if names.len() > 3 { " and more" } else { "" }
            ),
            Self::AboveRoof(fraction) => write!(
                f,
                "this is {fraction:.2}× as fast as the declared work allows. Check the bytes, the \
                 flops and their dtype, and that the inputs were written"
            ),
            Self::Common(warning) => warning.fmt(f),
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InGraph => f.write_str(
                "since they ran only in CUDA graphs. Turn graphs off for the analysis (in JAX: \
                 XLA_FLAGS=--xla_gpu_enable_command_buffer=)",
            ),
            Self::Communicates => {
                f.write_str("since they wait for other GPUs, and so cannot be replayed")
            }
            Self::OverLimit => f.write_str(
                "since counting stops after 16 shapes of a kernel, and after a minute. Choose \
                 fewer kernels or launches",
            ),
            Self::Failed(error) => write!(f, "since {error}"),
            Self::NoCounters => f.write_str("since the counters were not read"),
        }
    }
}
