//! How far the check of one candidate has come. Its process replaces a file at each stage.

use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use kernroof_results::check::Checked;
use serde::{Deserialize, Serialize};

/// The stages, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    /// The reference is loaded and tried.
    #[default]
    Reference,
    /// It cannot serve, for this reason.
    Refused(String),
    /// The candidate is imported.
    Loading,
    /// It is called for the first time.
    Compiling,
    /// It is checked and timed.
    Running,
    /// It has this verdict, and is profiled.
    Judged(Box<Checked>),
    /// Nothing is left to do.
    Done(Box<Checked>),
}

impl Progress {
    /// Which of the parts with a time limit of their own this is: the reference, the candidate or its profile.
    pub fn part(&self) -> usize {
        match self {
            Self::Reference | Self::Refused(_) => 0,
            Self::Loading | Self::Compiling | Self::Running => 1,
            Self::Judged(_) | Self::Done(_) => 2,
        }
    }

    /// A reader finds this or the one before, whenever the process dies.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let draft = path.with_extension("draft");
        fs::write(&draft, serde_json::to_string(self)?)?;
        fs::rename(draft, path)
    }

    /// The first stage, if none was saved.
    pub fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap_or_default();
        serde_json::from_str(&text).unwrap_or_default()
    }
}

/// Whose code is running. That changes with each call, so it is one byte in a file beside the [`Progress`].
#[derive(Debug)]
pub struct Turns(fs::File);

impl Turns {
    /// Beside the file of this `progress`.
    pub fn create(progress: &Path) -> io::Result<Self> {
        fs::File::create(Self::path(progress)).map(Self)
    }

    /// Notes that the candidate's turn begins, or that it has ended.
    pub fn set(&self, is_candidates: bool) -> io::Result<()> {
        self.0.write_all_at(&[is_candidates.into()], 0)
    }

    /// Whether the last one was the candidate's.
    pub fn is_candidates(progress: &Path) -> bool {
        !fs::read(Self::path(progress)).is_ok_and(|bytes| bytes == [0])
    }

    fn path(progress: &Path) -> PathBuf {
        progress.with_extension("turn")
    }
}
