//! Reasons to doubt an analysis: what was found, why it matters and what to do.

use std::fmt;

use kernroof_machine::Doubt;

use super::findings::CEILING_ERROR;

/// A reason to doubt an analysis.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Warning {
    WrongResult(String),
    Unchecked(String),
    AboveRoof { fraction: f64 },
    BelowOverhead { fraction: f64 },
    DoubtfulCeilings(Doubt),
    UnknownCaches,
    OtherDevice(String),
    NoPrediction(String),
    Timing(kernroof_timing::Warning),
}

impl Warning {
    /// The warning's name in JSON, for programs to match on.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::WrongResult(_) => "wrong_result",
            Self::Unchecked(_) => "unchecked",
            Self::AboveRoof { .. } | Self::BelowOverhead { .. } => "above_roof",
            Self::DoubtfulCeilings(Doubt::Busy) => "busy_machine",
            Self::DoubtfulCeilings(Doubt::LittleMemory) => "little_memory",
            Self::DoubtfulCeilings(Doubt::NominalMemory) => "nominal_bandwidth",
            Self::UnknownCaches => "unknown_caches",
            Self::OtherDevice(_) => "other_device",
            Self::NoPrediction(_) => "no_prediction",
            Self::Timing(warning) => warning.kind(),
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WrongResult(difference) => write!(
                f,
                "the compiled kernel and the reference interpreter disagree ({difference}). Do \
                 not use its results, and please report this with the kernel's code"
            ),
            Self::Unchecked(reason) => write!(
                f,
                "the result was not compared with the reference interpreter: {reason}"
            ),
            Self::AboveRoof { fraction } if *fraction <= 1.0 + CEILING_ERROR => write!(
                f,
                "the kernel is {:.1}% faster than its roof, which is within the error of the \
                 measured ceilings: take it as being at the roof",
                100.0 * (fraction - 1.0)
            ),
            Self::AboveRoof { fraction } => write!(
                f,
                "the kernel is {fraction:.2}× as fast as its roof allows. An input that was never \
                 written, as from numpy.zeros, takes no memory traffic: fill it. Or other work \
                 slowed the measuring of the ceilings: run this again in a minute to renew them"
            ),
            Self::BelowOverhead { fraction } => write!(
                f,
                "the kernel was {fraction:.2}× as fast as one with nothing to do, so the device's \
                 speed changed between the two measurements. Its time is all overhead"
            ),
            Self::DoubtfulCeilings(Doubt::Busy) => f.write_str(
                "other work shared the cores while the ceilings were measured, so the share of \
                 the roof may be overstated. Run kernroof probe when the machine is quiet",
            ),
            Self::DoubtfulCeilings(Doubt::LittleMemory) => f.write_str(
                "little memory was free, so its bandwidth was measured on small arrays and may be \
                 overstated. Run kernroof probe when more is free",
            ),
            Self::DoubtfulCeilings(Doubt::NominalMemory) => f.write_str(
                "too little GPU memory was free to measure its bandwidth, so the roof uses the \
                 nominal one, which no kernel reaches. Run kernroof probe when more is free",
            ),
            Self::UnknownCaches => f.write_str(
                "the system does not tell the sizes of its caches, so the roof is that of memory, \
                 and data that fits a cache can beat it. Make /sys/devices/system/cpu readable",
            ),
            Self::OtherDevice(name) => write!(
                f,
                "the roof is that of the machine file's {name}, and the time was taken on another \
                 device, so their ratio does not judge the kernel. Leave the file out for that"
            ),
            Self::NoPrediction(reason) => write!(f, "there is no prediction: {reason}"),
            Self::Timing(warning) => warning.fmt(f),
        }
    }
}
