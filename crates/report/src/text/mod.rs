//! Results as the lines that a person reads in a terminal.
//!
//! No report holds its warnings, which a command sends to standard error. Names come last in a table,
//! so that a long one bends no column.

pub(crate) mod check;
pub(crate) mod comparison;
mod copies;
mod ecm;
mod finding;
mod hot_lines;
pub(crate) mod machine;
mod paragraphs;
mod prediction;
mod profile;
mod size_table;

pub use check::{headroom, verdict};
pub use comparison::comparison;
pub use copies::copies;
pub use finding::finding;
pub use machine::{machine, warnings as machine_warnings};
pub use paragraphs::with_warnings;
pub use prediction::prediction;
pub use profile::{profile, rows};
pub use size_table::SizeTable;

pub use crate::words::sizes;
