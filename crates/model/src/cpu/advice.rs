//! Changes that would make the loops faster, as data and in words.

use std::fmt;

/// Smaller gains are within the model's error.
pub(super) const LEAST_GAIN: f64 = 1.05;

/// A change and what it brings.
#[derive(Clone, Debug, PartialEq)]
pub struct Advice {
    /// What to do.
    pub change: Change,
    /// The time now over the time then.
    pub gain: f64,
}

/// Loops are numbered from 0 in the order of the source.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the text of each variant explains its fields")]
pub enum Change {
    /// Cut loop `inner` into blocks, with the loop over them around `outer`: see [`super::blocked`].
    Block {
        outer: usize,
        inner: usize,
        line: Option<usize>,
        counters: [String; 2],
        size: u64,
        cache: String,
    },
    /// Write these arrays past the caches.
    StreamingStores { arrays: Vec<String> },
    /// More cores than these, in each memory domain, do not help.
    Cores { enough: usize },
    /// Get rid of the divisions and roots.
    Division { counter: String },
    /// Break the chain from pass to pass.
    Chain {
        counter: String,
        through: Option<String>,
        is_reduction: bool,
    },
}

impl Change {
    /// The size of a block, or the number of cores.
    pub fn size(&self) -> Option<u64> {
        match *self {
            Self::Block { size, .. } => Some(size),
            Self::Cores { enough } => Some(enough as u64),
            _ => None,
        }
    }

    /// A name for programs.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Block { .. } => "block",
            Self::StreamingStores { .. } => "streaming_stores",
            Self::Cores { .. } => "cores",
            Self::Division { .. } => "division",
            Self::Chain { .. } => "chain",
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Block {
                counters: [outer, inner],
                size,
                cache,
                ..
            } => write!(
                f,
                "Block loop {inner} to {size}, with the loop over blocks outside {outer}, so that \
                 {cache} keeps what {outer} reuses"
            ),
            Self::StreamingStores { arrays } => write!(
                f,
                "Use streaming stores for {}, so that lines are not read only to be overwritten",
                arrays.join(", ")
            ),
            Self::Cores { enough } => {
                let cores = if *enough == 1 { "core" } else { "cores" };
                write!(
                    f,
                    "More than {enough} {cores} on one memory domain will not help"
                )
            }
            Self::Division { counter } => write!(
                f,
                "Division or a root limits loop {counter}: multiply by a reciprocal that is computed \
                 once, where you can"
            ),
            Self::Chain {
                counter,
                through,
                is_reduction,
            } => {
                let through =
                    String::from_iter(through.iter().map(|name| format!(" through {name}")));
                let remedy = if *is_reduction {
                    "keep several partial results"
                } else {
                    "interleave independent chains, such as those of several rows"
                };
                write!(
                    f,
                    "The dependency chain{through} limits loop {counter}: {remedy}"
                )
            }
        }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { change, gain } = self;
        let predicted = match change {
            Change::Cores { .. } if *gain < LEAST_GAIN => return write!(f, "{change}."),
            Change::Cores { enough } => format!("{enough} are predicted"),
            Change::Division { .. } | Change::Chain { .. } => "predicted up to".into(),
            _ => "predicted".into(),
        };
        write!(f, "{change}; {predicted} {gain:.2}× faster.")
    }
}
