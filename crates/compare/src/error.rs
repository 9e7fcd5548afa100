//! Why a file gave no results.

use std::io;
use std::path::PathBuf;

/// A file or folder, and what is wrong with it.
#[derive(Debug, thiserror::Error)]
#[error("{} {fault}", path.display())]
pub struct ReadError {
    /// The file or folder.
    pub path: PathBuf,
    /// What is wrong.
    pub fault: Fault,
}

const KNOWN: &str = "the JSON of kernroof, NVBench, Google Benchmark, pytest-benchmark, \
                     hyperfine, Criterion or ASV";

/// What can be wrong with a file. Each message continues a sentence that starts with its path.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// The operating system refused.
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),

    /// It is beyond the limit, which is given in MiB.
    #[error("is larger than {0} MiB: split the suite, or save it without raw samples")]
    TooLarge(u64),

    /// It holds white space at most.
    #[error("is empty: the run that wrote it did not finish, so run it again")]
    Empty,

    /// The JSON stops at this line, before its end.
    #[error("is truncated at line {0}: the run or the copy did not finish, so repeat it")]
    Truncated(usize),

    /// It does not start as JSON results do.
    #[error("is not a file of results, since it is not a JSON object: give {KNOWN}")]
    NotJson,

    /// It starts as JSON, but breaks its rules.
    #[error("is damaged JSON ({0}): write it again, with nothing else printed into it")]
    Damaged(serde_json::Error),

    /// It is JSON with something else in it.
    #[error("is JSON, but not a file of timings: give {KNOWN}")]
    Foreign,

    /// It is a known tool's, but a part is missing or has the wrong type.
    #[error("looks like a file of {tool}, but is damaged ({reason}): write it again")]
    Malformed {
        /// The tool.
        tool: &'static str,
        /// The part.
        reason: String,
    },

    /// Its format came after this release.
    #[error("has version {version} of {tool}'s format, which is too new: upgrade kernroof")]
    TooNew {
        /// The tool.
        tool: &'static str,
        /// The version of the format.
        version: u64,
    },

    /// A folder has nothing to read.
    #[error("holds no .json file of results: give a folder with {KNOWN}")]
    NoFiles,
}

impl Fault {
    /// For a file that looks like one of `tool`.
    pub(crate) fn of_document(error: kernroof_results::Error, tool: &'static str) -> Self {
        use kernroof_results::Error;
        match error {
            Error::TooNew(version) => Self::TooNew { tool, version },
            Error::Invalid(reason) => Self::Malformed { tool, reason },
            Error::NotJson(error) => Self::Damaged(error),
            _ => Self::Foreign,
        }
    }

    pub(crate) fn malformed(tool: &'static str) -> impl Fn(serde_json::Error) -> Self {
        move |reason| Self::Malformed {
            tool,
            reason: reason.to_string(),
        }
    }
}
