//! Results as HTML pages and SVG charts, drawn from their JSON.

use std::io;
use std::path::{Path, PathBuf};

use kernroof_compare::{Fault, Folder};
pub use kernroof_pictures::{Error, Page};

/// Drawing takes about ten times the memory of the text.
const MOST_BYTES: u64 = 512 << 20;

/// A file that cannot be drawn.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum ReadError {
    #[error("{0:?} cannot be read ({1}): give a file of less than 512 MiB that --json wrote")]
    Unreadable(PathBuf, io::Error),

    #[error("{0:?}: {1}")]
    Undrawable(PathBuf, Error),

    #[error(transparent)]
    Folder(kernroof_compare::ReadError),
}

/// The name of a file for an SVG chart that promises another format.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} would hold SVG: end its name in .svg, and convert that, as with rsvg-convert")]
pub struct NotSvg(PathBuf);

/// Refuses a name under which no program would open an SVG chart.
pub fn check_svg_name(path: &Path) -> Result<(), NotSvg> {
    const OTHERS: [&str; 9] = [
        "png", "pdf", "jpg", "jpeg", "eps", "ps", "gif", "webp", "tiff",
    ];
    let ending = path.extension().unwrap_or_default();
    match OTHERS.iter().any(|it| ending.eq_ignore_ascii_case(it)) {
        true => Err(NotSvg(path.into())),
        false => Ok(()),
    }
}

/// Documents of one kind, which are gathered for one page.
#[derive(Default)]
pub struct Results(kernroof_pictures::Document);

impl Results {
    /// Adds the results of a JSON document, of kernroof or of any tool that `kernroof compare` reads.
    pub fn add(&mut self, json: impl Into<Vec<u8>>) -> Result<(), Error> {
        self.add_contents(json.into(), None)
    }

    /// Adds those of a file, or the times of the files in a folder.
    pub fn read(&mut self, path: &Path) -> Result<(), ReadError> {
        let added = if path.is_dir() {
            let times = kernroof_compare::read(path, Folder::Suites).map_err(ReadError::Folder)?;
            self.0.add(&times.to_document())
        } else {
            let bytes = kernroof_toolchain::read_at_most(path, MOST_BYTES);
            let bytes = bytes.map_err(|reason| ReadError::Unreadable(path.into(), reason))?;
            self.add_contents(bytes, Some(path))
        };
        added.map_err(|error| ReadError::Undrawable(path.into(), error))
    }

    fn add_contents(&mut self, bytes: Vec<u8>, path: Option<&Path>) -> Result<(), Error> {
        match self.0.add(&kernroof_compare::strict_json(bytes.clone())) {
            Err(Error::Foreign) => match kernroof_compare::parse(bytes, path) {
                Ok(times) => self.0.add(&times.to_document()),
                Err(Fault::Foreign) => Err(Error::Foreign),
                Err(fault) => Err(Error::OfAnotherTool(fault.to_string())),
            },
            outcome => outcome,
        }
    }

    /// Arranges all that were added.
    pub fn page(&self) -> Page {
        Page::from(&self.0)
    }
}
