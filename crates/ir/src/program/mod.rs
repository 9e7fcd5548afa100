//! A program: what one time step does, and how it leads to the next.
//!
//! A step runs the [`Stage`]s in order, over the fields and scalars of one [`Kernel`]. The arrays then
//! take turns by one [`Rotation`], each [counter](Meaning::Counter) rises by one, and each
//! [`Series`] moves on. A call is one step of a program that rotates nothing. [`Program::interpret`]
//! defines the result.

mod dependences;
mod fold;
mod link;
mod rotation;
pub mod shortcut;
mod stage;
mod temporaries;

use std::sync::Arc;

pub use dependences::{Dependence, Hazard};
pub use link::LinkError;
pub use rotation::Rotation;
pub use stage::{BorderRule, Exchange, Stage};
pub use temporaries::TemporaryError;

use crate::{Border, Constant, Kernel, Meaning, Nest, Scalar, ScalarId};

/// Time steps over some fields. It is cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    /// The fields, the scalars, and the nests that stages refer to.
    pub kernel: Arc<Kernel>,
    /// What a step does, in order.
    pub stages: Vec<Stage>,
    /// The arrays that take turns after each step.
    pub rotation: Rotation,
    /// The scalars that have a value for each step.
    pub series: Vec<Series>,
}

/// A scalar that has a value of its own in each step, even if it is a counter.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    /// Which one.
    pub scalar: ScalarId,
    /// Of its type, from the first step of a run to the last.
    pub values: Arc<[Constant]>,
}

impl Program {
    /// Calls of `kernel`, with fixed borders and on the same arrays.
    pub fn of(kernel: impl Into<Arc<Kernel>>) -> Self {
        let kernel = kernel.into();
        Self {
            stages: kernel.nests.iter().enumerate().map(Stage::of).collect(),
            rotation: Rotation::default(),
            series: Vec::new(),
            kernel,
        }
    }

    /// The same stages, with these borders by loop in all but the lists.
    pub fn with_borders(mut self, by_loop: &[Border]) -> Self {
        for stage in &mut self.stages {
            stage.set_borders(by_loop);
        }
        self
    }

    /// The same stages, with other turns between the steps.
    pub fn with_rotation(self, rotation: Rotation) -> Self {
        Self { rotation, ..self }
    }

    /// The nest of each stage that has one, with its borders.
    pub fn nests(&self) -> impl Iterator<Item = (&Nest, &[Border])> {
        (self.stages.iter())
            .filter_map(|stage| Some((&self.kernel.nests[stage.nest()?], stage.borders())))
    }

    /// Whether a scalar changes from step to step.
    pub fn counts(&self) -> bool {
        (0..self.kernel.scalars.len()).any(|scalar| self.varies(ScalarId(scalar)))
    }

    /// Whether this one does.
    pub fn varies(&self, scalar: ScalarId) -> bool {
        let meaning = self.kernel.scalars[scalar.0].meaning;
        matches!(meaning, Meaning::Counter | Meaning::Reduced(_)) || self.has_series(scalar)
    }

    /// Whether a series gives its values.
    pub fn has_series(&self, scalar: ScalarId) -> bool {
        self.series.iter().any(|series| series.scalar == scalar)
    }

    /// Gives `scalars` the counters and series of the step that comes `steps` after the one that has
    /// `first`.
    pub fn count(&self, first: &[Constant], steps: u64, scalars: &mut [Constant]) {
        let declared = &self.kernel.scalars;
        for (at, scalar) in declared.iter().enumerate() {
            if scalar.meaning == Meaning::Counter {
                // A float may have rounded the first count, which an integer of its name still has.
                let is_exact = |other: &Scalar| other.ty.is_integer() && other.name == scalar.name;
                let exact = declared.iter().position(is_exact).unwrap_or(at);
                let count = first[exact].to_integer() + i128::from(steps);
                scalars[at] = Constant::from_integer(scalar.ty, count);
            }
        }
        for series in &self.series {
            scalars[series.scalar.0] = series.values[steps as usize];
        }
    }
}
