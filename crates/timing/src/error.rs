//! Why a measurement gave no result.

/// A failure of the workload, whose own error is `E`, or of the request.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error<E> {
    /// The workload failed or was interrupted.
    #[error(transparent)]
    Workload(E),
    /// CUDA failed, most often because a kernel of the workload did.
    #[error(transparent)]
    Cuda(#[from] kernroof_cuda::Error),
    /// An option is out of range.
    #[error("{name} must be {expected}, not {found}")]
    BadOption {
        /// The option.
        name: &'static str,
        /// What it may be.
        expected: &'static str,
        /// What it was.
        found: f64,
    },
}
