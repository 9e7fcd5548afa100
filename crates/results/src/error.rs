//! Why a text is no document.

use serde::Deserializer;
use serde::de::DeserializeOwned;

const KNOWN: &str = "give a file that --json wrote for analyze, bench, compare, copy, model or probe, \
     or one that compare reads";

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("this is not JSON, or it is damaged ({0}): {KNOWN}")]
    NotJson(#[from] serde_json::Error),

    #[error("this is JSON, but holds no results that can be drawn: {KNOWN}")]
    Foreign,

    #[error("these results have format {0}, which is too new: upgrade kernroof")]
    TooNew(u64),

    #[error("these results are damaged ({0}): write the file again")]
    Invalid(String),

    #[error("{0} and {1} do not go on one page: draw them one by one")]
    Mixed(&'static str, &'static str),
}

/// Reads a `T`, or says which value is wrong and why.
pub(crate) fn typed<'a, T: DeserializeOwned>(json: impl Deserializer<'a>) -> Result<T, String> {
    serde_path_to_error::deserialize(json).map_err(|error| error.to_string())
}
