//! What got faster or slower, and when that cannot be told.
//!
//! `read` turns each tool's files into the same [`Results`], `matching` pairs their cases, and
//! `judging` judges each pair. [`interleave`] times two workloads in turns and judges them alike.
//! [`gather`] reads the same files to draw them, and [`check`] has the rules for whether a result is right.

mod change;
pub mod check;
mod disturbance;
mod error;
mod estimate;
pub mod gather;
mod groupings;
mod interleave;
mod judging;
mod lines;
mod matching;
mod read;
mod results;

pub use error::{Fault, ReadError};
pub use interleave::{Doubt, Interleaved, interleave};
pub use judging::Rules;
pub use matching::{Matched, Mismatch, compare};
pub use read::{Folder, read};
pub use results::Results;

/// The smallest change that matters unless the user names another, as a fraction.
pub const DEFAULT_THRESHOLD: f64 = 0.02;
