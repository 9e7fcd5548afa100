//! How far the check of one candidate has come. Its process replaces a file at each stage.

use std::path::Path;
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
