//! Files of kernroof's or of another tool's as documents, which can be drawn.

use std::io;
use std::path::{Path, PathBuf};

use kernroof_results::encoding::strict_json;
use kernroof_results::{Document, Error};

use crate::error::Fault;
use crate::read::{self, Folder};

/// Drawing takes about ten times the memory of the text.
const MOST_BYTES: u64 = 512 << 20;

/// Results that cannot be drawn.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum ReadError {
    #[error("{0:?} cannot be read ({1}): give a file of less than 512 MiB that --json wrote")]
    Unreadable(PathBuf, io::Error),

    #[error(transparent)]
    Document(#[from] Error),

    #[error("this {0}")]
    OfAnotherTool(Fault),

    #[error("{0:?}: {1}")]
    InFile(PathBuf, Box<Self>),

    #[error(transparent)]
    Folder(#[from] crate::error::ReadError),
}

/// Adds the results of a JSON text, of kernroof or of any tool that `kernroof compare` reads. Its
/// `path` serves a tool that keeps names in another file.
pub fn add(all: &mut Document, json: Vec<u8>, path: Option<&Path>) -> Result<(), ReadError> {
    let more = match Document::parse(&strict_json(json.clone())) {
        Err(Error::Foreign) => match read::parse(json, path) {
            Ok(times) => times.into(),
            Err(Fault::Foreign) => return Err(Error::Foreign.into()),
            Err(fault) => return Err(ReadError::OfAnotherTool(fault)),
        },
        own => own?,
    };
    Ok(all.append(more)?)
}

/// Adds those of a file, or the times of the files in a folder.
pub fn add_path(all: &mut Document, path: &Path) -> Result<(), ReadError> {
    let added = if path.is_dir() {
        let times = read::read(path, Folder::Suites)?;
        all.append(times.into()).map_err(ReadError::from)
    } else {
        let bytes = kernroof_toolchain::read_at_most(path, MOST_BYTES);
        let bytes = bytes.map_err(|reason| ReadError::Unreadable(path.into(), reason))?;
        add(all, bytes, Some(path))
    };
    added.map_err(|error| ReadError::InFile(path.into(), error.into()))
}
