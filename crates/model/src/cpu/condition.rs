//! A layer condition as it is reported.

use std::fmt;

use kernroof_units::Bytes;

use super::nest::Nest;

/// Data that a cache has to keep. Loops are numbered from 0 in the order of the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kept {
    /// What later passes of this loop use again.
    Across(usize),
    /// What this loop finds from the loops before it.
    Until(usize),
    /// All data, from one run to the next.
    Everything,
}

/// A reuse of data, which hits in every cache that is large enough.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    /// What is reused.
    pub kept: Kept,
    /// The loop's counter.
    pub counter: Option<String>,
    /// The loop's line in the source.
    pub line: Option<usize>,
    /// The cache that it takes.
    pub need: Bytes,
}

impl Condition {
    pub(super) fn new(nest: &Nest, kept: Kept, need: Bytes) -> Self {
        let repeat = match kept {
            Kept::Across(number) | Kept::Until(number) => Some(nest.loops[number]),
            Kept::Everything => None,
        };
        Self {
            kept,
            counter: repeat.map(|repeat| repeat.counter.clone()),
            line: repeat.and_then(|repeat| repeat.line),
            need,
        }
    }

    /// Whether it holds in a cache of so many bytes.
    pub fn holds_in(&self, capacity: f64) -> bool {
        match self.kept {
            Kept::Everything => self.need.0 < capacity,
            _ => self.need.0 <= capacity,
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counter = self.counter.as_deref().unwrap_or_default().escape_debug();
        match self.kept {
            Kept::Across(_) => write!(f, "reuse across {counter}")?,
            Kept::Until(_) => write!(f, "data left for {counter}")?,
            Kept::Everything => write!(f, "all data")?,
        }
        self.line.map_or(Ok(()), |line| write!(f, " (line {line})"))
    }
}
