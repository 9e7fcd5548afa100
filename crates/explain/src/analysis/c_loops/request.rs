//! What all versions of the loops are made from.

use kernroof_cfront::Loops;

use crate::analysis::options::Options;
use crate::as_written::Build;

/// What to analyse, and how.
pub struct Request<'a> {
    /// With their sizes.
    pub loops: &'a Loops,
    /// For the loops as written.
    pub build: &'a Build,
    /// For every version.
    pub options: &'a Options,
    /// The CPU that the model is for.
    pub machine: &'a crate::model::Machine,
    /// Whether Ctrl-C was pressed.
    pub interrupted: &'a dyn Fn() -> bool,
}
