//! Why an analysis gave no result.

/// An analysis that could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(
        "the kernel visits no cell of these arrays, so there is nothing to time: pass arrays that \
         are larger than their ghost layers"
    )]
    NoCells,

    #[error(
        "the machine file describes no {}: write one that does with kernroof probe --json",
        threads.map_or("GPU".into(), |threads| format!("CPU with {threads} or more threads"))
    )]
    NotInMachineFile { threads: Option<usize> },

    #[error("no step is taken, so there is nothing to time: pass one or more steps")]
    NoSteps,

    #[error("the analysis was interrupted")]
    Interrupted,

    #[error(transparent)]
    Bounds(#[from] kernroof_ir::BoundsError),

    #[error(transparent)]
    Runtime(#[from] kernroof_runtime::Error),

    #[error(transparent)]
    Probe(Box<kernroof_probe::Error>),

    #[error(transparent)]
    Timing(Box<kernroof_timing::Error<Self>>),
}

impl From<kernroof_probe::Error> for Error {
    fn from(error: kernroof_probe::Error) -> Self {
        Self::Probe(Box::new(error))
    }
}

impl From<kernroof_timing::Error<Self>> for Error {
    fn from(error: kernroof_timing::Error<Self>) -> Self {
        match error {
            kernroof_timing::Error::Workload(error) => error,
            other => Self::Timing(Box::new(other)),
        }
    }
}
