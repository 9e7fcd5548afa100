//! Measures copies between host and GPU.
//!
//! [`sweep`] gives a row for every sample of some [`Combinations`], [`summary`] a short survey with advice,
//! and [`host_link`] the ceiling for a machine's description. Every copy moves non-zero data, which
//! is verified where it arrives.

mod buffer;
mod error;
mod host;
mod kinds;
mod legs;
mod link;
mod pattern;
mod rig;
mod row;
mod size;
mod summary;
mod sweep;

pub use error::{Error, Result, Warning};
pub use kinds::{Direction, Engine, MemoryType, PageType};
pub use link::host_link;
pub use row::{CsvWriter, Row};
pub use size::parse_sizes;
pub use summary::{Pinning, Rates, Summary, Timed, summary};
pub use sweep::{Case, Combinations, Medians, Progress, sweep};
