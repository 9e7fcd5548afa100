//! Why a step cannot be a function, or has no gradient.

use crate::{BorderError, BoundsError, Race};

/// Each names the kernel or the array that is the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
#[non_exhaustive]
pub enum AdjointError {
    #[error(transparent)]
    Border(#[from] BorderError),
    #[error(transparent)]
    Bounds(#[from] BoundsError),
    #[error(transparent)]
    Race(#[from] Race),
    #[error(
        "the cells of '{kernel}' move with '{scalar}', which changes from step to step; in a function, give it fixed cells and a Piecewise"
    )]
    MovingCells { kernel: String, scalar: String },
    #[error("'{kernel}' reads '{result}' while it reduces into it; in a function, use two results")]
    OwnResult { kernel: String, result: String },
    #[error(
        "the {kind} that '{kernel}' takes into '{result}' has no gradient here; use a sum, or leave it out of the outputs and pass its value as an argument"
    )]
    Reduction {
        kernel: String,
        result: String,
        kind: &'static str,
    },
    #[error(
        "'{kernel}' reads '{array}' with a subscript that follows several axes, or with one axis in several subscripts, which has no gradient here; pass '{array}' without a gradient"
    )]
    Subscript { kernel: String, array: String },
    #[error(
        "'{kernel}' reads '{array}' across a border while it {doing}, which has no gradient here; give it fixed borders and ghost cells"
    )]
    AcrossBorder {
        kernel: String,
        array: String,
        doing: &'static str,
    },
}
