//! How a job ends.

/// How the command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Status {
    Done = 0,
    Failed = 1,
    /// Bad usage, bad input or a missing requirement.
    Refused = 2,
    /// What a shell reports for Ctrl-C.
    Interrupted = 130,
    /// And for SIGTERM.
    Terminated = 143,
}

impl Status {
    pub fn failed_if(has_failed: bool) -> Self {
        if has_failed { Self::Failed } else { Self::Done }
    }
}

/// A job's status, or why its request cannot be met.
pub(crate) type Outcome<T = Status> = Result<T, Box<dyn std::error::Error>>;
