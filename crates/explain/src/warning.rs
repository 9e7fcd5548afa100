//! Reasons to doubt a finding, or to miss some of its figures: what was found, why it matters and
//! what to do.

use kernroof_cuda::Arithmetic;
use kernroof_machine::{Doubt, Machine};
use kernroof_results::finding;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Warning {
    #[error(
        "the compiled kernel and the reference interpreter disagree ({0}). Do not use its results, \
         and please report this with the kernel's code"
    )]
    WrongResult(String),

    #[error("the result is WRONG: {0}")]
    UnlikeAsWritten(String),

    #[error("the result was not compared with the reference interpreter: {0}")]
    Unchecked(String),

    #[error(
        "the kernel is {:.1}% faster than its roof, which is within the error of the measured \
         ceilings: take it as being at the roof",
        100.0 * (.0 - 1.0)
    )]
    JustAboveRoof(f64),

    #[error(
        "the kernel is {0:.2}× as fast as its roof allows. An input that was never written, as from \
         numpy.zeros, takes no memory traffic, and some CPUs write zeros faster: fill it with other \
         values. Or other work slowed the measuring of the ceilings: run this again in a minute to renew them"
    )]
    AboveRoof(f64),

    #[error(
        "this is {0:.2}× as fast as the declared work allows. Check the bytes, the flops and their \
         dtype, and that the inputs were written"
    )]
    AboveDeclaredRoof(f64),

    #[error(
        "the kernel was {0:.2}× as fast as one with nothing to do, so the device's speed changed \
         between the two measurements. Its time is all overhead"
    )]
    BelowOverhead(f64),

    #[error(
        "other work shared the cores while the ceilings were measured, so the share of the roof may \
         be overstated. Run kernroof probe when the machine is quiet"
    )]
    BusyMachine,

    #[error(
        "its {threads} threads compute only {cores:.1}× as fast as one just now, so they share cores \
         with each other or with other work. The model allows for that, and the roof does not"
    )]
    SharedCores { threads: usize, cores: f64 },

    #[error(
        "little memory was free, so its bandwidth was measured on small arrays and may be \
         overstated. Run kernroof probe when more is free"
    )]
    LittleMemory,

    #[error(
        "too little GPU memory was free to measure its bandwidth, so the roof uses the nominal one, \
         which no kernel reaches. Run kernroof probe when more is free"
    )]
    NominalBandwidth,

    #[error(
        "the system does not tell the sizes of its caches, so the roof is that of memory, and data \
         that fits a cache can beat it. Make /sys/devices/system/cpu readable"
    )]
    UnknownCaches,

    #[error(
        "the roof is that of the machine file's {0}, and the time was taken on another device, so \
         their ratio does not judge the kernel. Leave the file out for that"
    )]
    OtherDevice(String),

    #[error("there is no prediction: {0}")]
    NoPrediction(String),

    #[error("the totals may be too low: {0}")]
    IncompleteTrace(String),

    #[error("there are times but no counts: {0}. Declared bytes and flops give a roof meanwhile")]
    NoCounters(String),

    #[error("kernels with {:.0}% of the time have no counts, {why}", 100.0 * share)]
    Uncounted { why: Uncounted, share: f64 },

    #[error("there is no roof, for want of ceilings: {0}")]
    NoCeilings(String),

    #[error(
        "the declared flops have no roof, since the device's rate for {0} is not known. It takes a \
         GPU with that format, and cuBLASLt; or name another dtype"
    )]
    NoRate(Arithmetic),

    #[error(
        "kernels with {:.0}% of the time have their bytes counted but not their operations, which \
         takes three launches outside CUDA graphs. The busy time of their units stands in",
        100.0 * .0
    )]
    NoOperations(f64),

    #[error("{0}")]
    Timing(kernroof_timing::Warning),
}

/// Why a kernel has no counts.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Uncounted {
    #[error(
        "since they ran only in CUDA graphs, where only kernels of some microseconds that run alone \
         are counted, at the second launch. Turn graphs off for the analysis (in JAX: \
         XLA_FLAGS=--xla_gpu_enable_command_buffer=)"
    )]
    InGraph,

    #[error("since they ran only in CUDA graphs, which could not be sampled: {0}")]
    Unsampled(String),

    #[error("since they wait for other GPUs or the host, and so cannot run alone")]
    Communicates,

    #[error(
        "since no counted launch was like them. Counting stops after 64 shapes of a kernel, and \
         after half a minute: choose fewer kernels or launches"
    )]
    Unmet,

    #[error("since {0}")]
    Failed(String),

    #[error("since the counters were not read")]
    NoCounters,
}

impl Warning {
    /// Those about the ceilings that `device` is held against.
    pub fn about(ceilings: &Machine, device: &str) -> impl Iterator<Item = Self> + use<> {
        let other = (ceilings.device != device).then(|| Self::OtherDevice(ceilings.device.clone()));
        other
            .into_iter()
            .chain(ceilings.doubt.map(|doubt| match doubt {
                Doubt::Busy => Self::BusyMachine,
                Doubt::LittleMemory => Self::LittleMemory,
                Doubt::NominalMemory => Self::NominalBandwidth,
            }))
    }
}

impl From<Warning> for finding::Warning {
    fn from(warning: Warning) -> Self {
        use Warning::*;
        let kind = match &warning {
            WrongResult(_) | UnlikeAsWritten(_) => "wrong_result",
            Unchecked(_) => "unchecked",
            JustAboveRoof(_) | AboveRoof(_) | AboveDeclaredRoof(_) | BelowOverhead(_) => {
                "above_roof"
            }
            BusyMachine => "busy_machine",
            SharedCores { .. } => "shared_cores",
            LittleMemory => "little_memory",
            NominalBandwidth => "nominal_bandwidth",
            UnknownCaches => "unknown_caches",
            OtherDevice(_) => "other_device",
            NoPrediction(_) => "no_prediction",
            IncompleteTrace(_) => "incomplete_trace",
            NoCounters(_) => "no_counters",
            Uncounted { .. } => "uncounted",
            NoCeilings(_) | NoRate(_) => "no_ceilings",
            NoOperations(_) => "no_operations",
            Timing(warning) => warning.kind(),
        };
        Self::new(kind, warning)
    }
}
