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

    #[error("no step is taken, so there is nothing to time: pass one or more steps")]
    NoSteps,

    #[error("the analysis was interrupted")]
    Interrupted,

    #[error(transparent)]
    Bounds(#[from] kernroof_ir::BoundsError),

    #[error(transparent)]
    Runtime(#[from] kernroof_runtime::Error),

    #[error(transparent)]
    Ceilings(#[from] crate::ceilings::NoCeilings),

    #[error(transparent)]
    Timing(Box<kernroof_timing::Error<Self>>),
}

impl From<kernroof_timing::Error<Self>> for Error {
    fn from(error: kernroof_timing::Error<Self>) -> Self {
        match error {
            kernroof_timing::Error::Workload(error) => error,
            other => Self::Timing(Box::new(other)),
        }
    }
}
