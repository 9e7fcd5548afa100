//! A program: what one time step does, and how it leads to the next.
//!
//! A step runs the *stages* in order, which are the nests of one [`Kernel`] over its fields. The
//! arrays then take turns by one [`Rotation`], and each [counter](Meaning::Counter) rises by one. A
//! call is one step of a program that rotates nothing. [`Program::interpret`] defines the result.

mod dependences;
mod rotation;

pub use dependences::{Dependence, Hazard};
pub use rotation::Rotation;

use crate::{Border, Constant, Kernel, LoopId, Meaning};

/// The parts of a program, which its owner has checked against each other. It is free to make.
#[derive(Clone, Copy, Debug)]
pub struct Program<'a> {
    /// The fields, the scalars and the stages.
    pub kernel: &'a Kernel,
    /// By loop; those that are left out are fixed. Each holds for every array that is read, on its
    /// axis alone, and only a fixed border reads ghost cells. None is written for a border's sake.
    pub borders: &'a [Border],
    /// The arrays that take turns after each step.
    pub rotation: &'a Rotation,
}

impl<'a> Program<'a> {
    /// Calls of `kernel`, with fixed borders and on the same arrays.
    pub fn of(kernel: &'a Kernel) -> Self {
        static NONE: Rotation = Rotation::NONE;
        Self {
            kernel,
            borders: &[],
            rotation: &NONE,
        }
    }

    /// What reads find beyond the ends of a loop.
    pub fn border(self, along: LoopId) -> Border {
        self.borders.get(along.0).copied().unwrap_or_default()
    }

    /// Whether a scalar changes from step to step.
    pub fn counts(self) -> bool {
        (self.kernel.scalars.iter()).any(|scalar| scalar.meaning == Meaning::Counter)
    }

    /// Gives `scalars` the counters of the step that comes `steps` after the one that has `first`.
    pub fn count(self, first: &[Constant], steps: u64, scalars: &mut [Constant]) {
        for (at, scalar) in self.kernel.scalars.iter().enumerate() {
            if scalar.meaning == Meaning::Counter {
                let count = first[at].to_integer() + i128::from(steps);
                scalars[at] = Constant::from_integer(scalar.ty, count);
            }
        }
    }
}
