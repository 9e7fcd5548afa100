//! Why a device could not be measured.

use kernroof_units::Bytes;

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// A probe that gave no ceilings.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(
        "measuring the memory's bandwidth takes {needed}, and only {free} is free: free some, or \
         raise the job's memory limit. The result is kept, so this is needed only once"
    )]
    TooLittleMemory { needed: Bytes, free: Bytes },

    #[error("{bytes} for measuring bandwidth could not be allocated ({reason}): free some memory")]
    Allocation {
        bytes: Bytes,
        reason: std::io::Error,
    },

    #[error(
        "the measuring kernel {kernel} gave a wrong result, so its rate means nothing: try \
         another compiler, and please report this"
    )]
    WrongResult { kernel: String },

    #[error("the clock did not advance while the device was measured: try again")]
    StoppedClock,

    #[error("a thread could not be pinned to CPU {cpu} ({reason}): allow sched_setaffinity")]
    Pinning { cpu: usize, reason: std::io::Error },

    #[error("the probe was interrupted")]
    Interrupted,

    #[error(transparent)]
    Toolchain(#[from] kernroof_toolchain::Error),

    #[error(transparent)]
    Cuda(#[from] kernroof_cuda::Error),

    #[error(transparent)]
    Transfer(#[from] kernroof_transfer::Error),

    #[error(transparent)]
    Runtime(#[from] kernroof_runtime::Error),

    #[error(transparent)]
    Timing(Box<kernroof_timing::Error<Self>>),
}

impl From<kernroof_timing::Error<Self>> for Error {
    fn from(error: kernroof_timing::Error<Self>) -> Self {
        Self::Timing(Box::new(error))
    }
}

/// Refuses the rate of a kernel whose result is not right.
pub(crate) fn check_result(is_right: bool, kernel: &str) -> Result<()> {
    if is_right {
        return Ok(());
    }
    let kernel = kernel.into();
    Err(Error::WrongResult { kernel })
}
