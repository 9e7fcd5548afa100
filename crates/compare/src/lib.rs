//! What got faster or slower, and when that cannot be told.
//!
//! `read` turns each tool's files into the same [`Results`], `matching` pairs their cases, and
//! `judging` judges each pair. [`interleave`] times two workloads in turns and judges them alike.
//! [`Record`] is how kernroof saves a measurement for a later comparison.

mod change;
mod disturbance;
mod error;
mod estimate;
mod interleave;
mod judging;
mod matching;
mod read;
mod record;
mod results;

pub use change::{Change, Verdict};
pub use error::{Fault, ReadError};
pub use interleave::{Basis, Doubt, Interleaved, interleave};
pub use matching::{Comparison, Mismatch, Row, Rules, Side, Unmatched, compare};
pub use read::{Folder, decode, parse, read, strict_json};
pub use record::{Failure, Record, document, document_with_failures};
pub use results::{Kind, Origin, Results};

/// The smallest change that matters unless the user names another, as a fraction.
pub const DEFAULT_THRESHOLD: f64 = 0.02;
