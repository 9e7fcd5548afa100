//! Loops as a performance model sees them: which bytes they touch, in which order, and how much
//! they compute. All sizes are numbers.
//!
//! An [`Outline`] has room for more than a [`crate::Kernel`] can run: imperfect and triangular nests,
//! tiles, and subscripts that are read from memory. It says nothing about values.

mod condition;
mod placed;
mod term;

pub use term::{Atom, Compound, Condition, Term};

use crate::OperationCounts;

/// Loops over arrays.
#[derive(Clone, Debug, PartialEq)]
pub struct Outline {
    /// Any text.
    pub name: String,
    /// The arrays.
    pub arrays: Vec<Storage>,
    /// What runs, in order.
    pub body: Vec<Node>,
}

/// An array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Storage {
    /// Any text.
    pub name: String,
    /// The name of its elements' type, for reports.
    pub element: String,
    /// The size of an element in bytes.
    pub element_size: usize,
    /// The length of each axis.
    pub shape: Vec<i64>,
    /// The bytes between neighbours along each axis.
    pub strides: Vec<i64>,
    /// Where its first element lies, if it exists.
    pub address: Option<u64>,
}

/// A step of an outline.
#[derive(Clone, Debug, PartialEq)]
pub enum Node {
    /// A loop.
    Loop(Repeat),
    /// Straight-line code.
    Block(Block),
}

/// `for (counter = first; counter has not passed last; counter += step)`.
#[derive(Clone, Debug, PartialEq)]
pub struct Repeat {
    /// The counter's name.
    pub counter: String,
    /// Its line in the source, if there is one.
    pub line: Option<usize>,
    /// It depends only on the counters of enclosing loops, and on nothing in memory.
    pub first: Term,
    /// Inclusive; otherwise like `first`.
    pub last: Term,
    /// Not zero.
    pub step: i64,
    /// What each pass runs.
    pub body: Vec<Node>,
    /// The branches on counters around it, also those outside the enclosing loops. The share is
    /// that of its passes.
    pub guard: Option<Guard>,
    /// How many of its passes the compiled code makes in one sweep over the same lines.
    pub together: u64,
}

/// A condition on counters under which something runs.
#[derive(Clone, Debug, PartialEq)]
pub struct Guard {
    /// It has no unknown part.
    pub test: Condition,
    /// How often it holds: above zero, and below one.
    pub share: f64,
}

impl Guard {
    /// Whether what may have a guard runs at these counters.
    pub fn admits(guard: Option<&Self>, counters: &[i64]) -> bool {
        guard.is_none_or(|guard| guard.test.holds(counters))
    }

    /// How often what may have a guard runs.
    pub fn share_of(guard: Option<&Self>) -> f64 {
        guard.map_or(1.0, |guard| guard.share)
    }
}

/// The statements between two loop headers or ends.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    /// The distinct elements that it reads, and then those that it writes.
    pub touches: Vec<Touch>,
    /// What every pass computes. Both sides of a branch on data count.
    pub operations: OperationCounts,
    /// What is computed besides under branches on counters.
    pub occasional: Vec<Occasional>,
    /// The longest chain of operations that one pass of the enclosing loop hands to a later one.
    pub chain: Option<Chain>,
}

impl Block {
    /// One of the counts, as a mean over all passes.
    pub fn mean(&self, count: impl Fn(&OperationCounts) -> u64) -> f64 {
        let parts = self
            .occasional
            .iter()
            .map(|part| part.share * count(&part.operations) as f64);
        count(&self.operations) as f64 + parts.sum::<f64>()
    }
}

/// Operations that only some passes make.
#[derive(Clone, Debug, PartialEq)]
pub struct Occasional {
    /// Of the block's passes.
    pub share: f64,
    /// What each of those makes.
    pub operations: OperationCounts,
}

/// A load or store.
#[derive(Clone, Debug, PartialEq)]
pub struct Touch {
    /// An index into [`Outline::arrays`].
    pub array: usize,
    /// One for each axis.
    pub subscripts: Vec<Term>,
    /// Whether it writes.
    pub is_store: bool,
    /// Whether a branch on data may skip it.
    pub is_conditional: bool,
    /// The branches on counters around it. The share is that of the block's passes.
    pub guard: Option<Guard>,
}

/// A dependence from pass to pass.
#[derive(Clone, Debug, PartialEq)]
pub struct Chain {
    /// The scalar or array that carries it.
    pub through: String,
    /// The operations on it. It has a load and a store if it goes through an array.
    pub operations: OperationCounts,
    /// How many passes it spans.
    pub distance: u64,
    /// Whether it is a sum, product, minimum or maximum that could be taken in another order.
    pub is_reduction: bool,
}
