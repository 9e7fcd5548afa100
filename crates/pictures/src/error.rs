//! Why something cannot be drawn.

const KNOWN: &str = "give a file that --json wrote for analyze, bench, compare, copy, model or probe, \
     or one that compare reads";

/// Why there is no page, or no such chart on it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error("this is not JSON, or it is damaged ({0}): {KNOWN}")]
    Damaged(#[from] serde_json::Error),

    #[error("this is JSON, but holds no results that can be drawn: {KNOWN}")]
    Foreign,

    #[error("this {0}")]
    OfAnotherTool(String),

    #[error("these results have format {0}, which is too new: upgrade kernroof")]
    TooNew(u64),

    #[error("result {number} has no valid {key}: write the file again")]
    Lacks { number: usize, key: &'static str },

    #[error("{0} and {1} do not go on one page: draw them one by one")]
    Mixed(&'static str, &'static str),

    #[error("there is no chart named {name:?}: give one of {}", known.join(", "))]
    NoSuchChart { name: String, known: Vec<String> },

    #[error("these results have no chart: write the whole page as HTML")]
    NoChart,
}
