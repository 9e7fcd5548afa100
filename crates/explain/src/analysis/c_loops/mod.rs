//! The verdict on C loops: as they are written, and as kernroof compiles them for each device.
//!
//! All versions start from the same values, and kernroof's results are compared with those of the
//! C compiler's code.

mod agreement;
mod report;
mod versions;
mod written;

use kernroof_cfront::Loops;

pub use versions::{Version, versions};
pub use written::Written;

use super::Options;
use crate::as_written::Build;

/// Why a figure or a version is missing, in words.
type Reason = Box<dyn std::error::Error>;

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

pub use report::document;
