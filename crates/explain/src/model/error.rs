//! Why there is no prediction.

use std::io;
use std::path::PathBuf;

use kernroof_model::cpu;

use crate::as_written;

/// Why there is no prediction.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("{0:?} cannot be read ({1}): give the path of a C file")]
    Unreadable(PathBuf, io::Error),

    /// The C is refused; the text has the line, a caret and the reason.
    #[error("{0}")]
    Source(String),

    #[error("{0:?}: {1}")]
    MachineFile(PathBuf, String),

    #[error(transparent)]
    Read(#[from] crate::machine::ReadError),

    #[error("this machine could not be probed ({0}): give a machine file")]
    Probe(crate::machine::Error),

    #[error("the machine file describes no {0}: write one with kernroof probe --json")]
    NoSuchDevice(&'static str),

    /// The sizes, the options and the machine do not go together.
    #[error("{0}")]
    Model(String),

    /// The loops could not be compiled or run.
    #[error("{0}")]
    AsWritten(String),

    #[error(
        "one run of these loops would take about {0}, too long to time: give smaller sizes or fewer \
         time steps, or leave out the Benchmark model"
    )]
    TooLong(kernroof_units::Seconds),

    #[error(
        "each iteration needs {0:?} from one before it, so they run in order, and a GPU has none: \
         give the machine file of a CPU"
    )]
    InOrder(String),

    #[error("{0} takes C source: to time a kernel, use kernroof.analyze")]
    NeedsSource(&'static str),

    #[error("the shape {shape:?} does not suit {field:?}, which has {axes} axes of free length")]
    Shape {
        field: String,
        shape: Vec<i64>,
        axes: usize,
    },

    /// The arguments do not suit the kernel.
    #[error("{0}")]
    Arguments(String),

    #[error("interrupted")]
    Interrupted,
}

impl From<kernroof_cfront::Error> for Error {
    fn from(error: kernroof_cfront::Error) -> Self {
        Self::Source(error.to_string())
    }
}

impl From<cpu::Error> for Error {
    fn from(error: cpu::Error) -> Self {
        match error {
            cpu::Error::Interrupted => Self::Interrupted,
            other => Self::Model(other.to_string()),
        }
    }
}

impl From<cpu::Missing> for Error {
    fn from(missing: cpu::Missing) -> Self {
        cpu::Error::from(missing).into()
    }
}

impl From<as_written::Error> for Error {
    fn from(error: as_written::Error) -> Self {
        match error {
            as_written::Error::Interrupted => Self::Interrupted,
            other => Self::AsWritten(other.to_string()),
        }
    }
}
