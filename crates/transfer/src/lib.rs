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
pub use kernroof_results::copies::{
    CopySample as Row, Direction, Engine, MemoryType, PageType, Pinning, Rates, Timed,
};
pub use link::host_link;
pub use row::CsvWriter;
pub use size::parse_sizes;
pub use summary::{Summary, summary};
pub use sweep::{Case, Combinations, Medians, Progress, sweep};
