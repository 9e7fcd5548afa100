//! A program: what one time step does, and how it leads to the next.
//!
//! A step runs the [`Stage`]s in order, over the fields and scalars of one [`Kernel`]. The arrays then
//! take turns by one [`Rotation`], and each [counter](Meaning::Counter) rises by one. A call is one step
//! of a program that rotates nothing. [`Program::interpret`] defines the result.

mod dependences;
mod fold;
mod link;
mod rotation;
mod stage;

use std::sync::Arc;

pub use dependences::{Dependence, Hazard};
pub use link::LinkError;
pub use rotation::Rotation;
pub use stage::{BorderRule, Exchange, Stage};

use crate::{Border, Constant, Kernel, Meaning, Nest};

/// Time steps over some fields. It is cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Program {
    /// The fields, the scalars, and the nests that stages refer to.
    pub kernel: Arc<Kernel>,
    /// What a step does, in order.
    pub stages: Vec<Stage>,
    /// The arrays that take turns after each step.
    pub rotation: Rotation,
}

impl Program {
    /// Calls of `kernel`, with fixed borders and on the same arrays.
    pub fn of(kernel: impl Into<Arc<Kernel>>) -> Self {
        let kernel = kernel.into();
        Self {
            stages: kernel.nests.iter().enumerate().map(Stage::of).collect(),
            rotation: Rotation::default(),
            kernel,
        }
    }

    /// The same stages, with these borders by loop in all but the lists.
    pub fn with_borders(mut self, by_loop: &[Border]) -> Self {
        for stage in &mut self.stages {
            if let Stage::Sweep { borders, .. } | Stage::Reduction { borders, .. } = stage {
                *borders = by_loop.to_vec();
            }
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
        (self.kernel.scalars.iter()).any(|scalar| scalar.meaning == Meaning::Counter)
    }

    /// Gives `scalars` the counters of the step that comes `steps` after the one that has `first`.
    pub fn count(&self, first: &[Constant], steps: u64, scalars: &mut [Constant]) {
        for (at, scalar) in self.kernel.scalars.iter().enumerate() {
            if scalar.meaning == Meaning::Counter {
                let count = first[at].to_integer() + i128::from(steps);
                scalars[at] = Constant::from_integer(scalar.ty, count);
            }
        }
    }
}
