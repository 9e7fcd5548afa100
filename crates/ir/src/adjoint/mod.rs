//! Derives the step that takes gradients back through a step.
//!
//! Each array that carries a gradient has an *adjoint* of its shape. Going back through a phase, the adjoint
//! of each stored element is handed to the elements that it was computed from, and is then cleared. Where a
//! cell would add into its neighbours' adjoints, it *spreads* its shares into arrays of its own, from which
//! the neighbours *collect* them. So cells stay independent, and the order of all sums is fixed.
//!
//! What the way back needs of values that a later phase overwrites goes onto a *tape*. It has the arrays of
//! one step, and whoever runs many steps gives each its own memory.

mod activity;
mod cells;
mod collect;
mod derivation;
mod error;
mod inline;
mod lists;
mod partials;
mod reverse;
mod step;
mod tape;
mod zeros;

pub use cells::Cuboid;
pub use error::AdjointError;
pub use step::{Phase, Role, Step};

use crate::{ArrayId, Rotation};

/// What is to be differentiated, and by what.
#[derive(Clone, Copy, Debug)]
pub struct Question<'a> {
    /// The arrays whose last values have a gradient.
    pub outputs: &'a [ArrayId],
    /// Those whose first values get one.
    pub wanted: &'a [ArrayId],
    /// Those whose first values can be read at any time.
    pub given: &'a [ArrayId],
    /// Those that stand for another value in each step.
    pub series: &'a [ArrayId],
    /// The turns between steps.
    pub rotation: &'a Rotation,
    /// Whether there is one step, and no turn.
    pub is_single: bool,
    /// Whether the way back may run in passes that keep what is spread out of memory.
    pub may_fuse: bool,
}

/// The way back through a step.
#[derive(Clone, Debug)]
pub struct Adjoint {
    /// The step, with phases and stores that fill the tape, and with all further arrays.
    pub taping: Step,
    /// From its end to its start. They read the tape, and the given values of arrays that do not change.
    pub backward: Vec<Phase>,
    /// What follows the way back through the first step.
    pub closing: Vec<Phase>,
    /// The adjoints that are written whole before they are read, and so need not start as zeros.
    pub assigned: Vec<ArrayId>,
}

impl Step {
    /// Its adjoint, or why it has none.
    pub fn adjoint(&self, question: Question) -> Result<Adjoint, AdjointError> {
        derivation::derive(self, question)
    }
}
