//! Runs kernels: checks a call's arguments, chooses a schedule, compiles it and launches it.
//!
//! All that follows from the arguments' layouts is worked out once and kept as a [`Plan`], so a
//! repeated call costs a look-up. Plans are keyed on what the arrays are, never on which they are.

mod along_axes;
mod arguments;
mod backends;
mod batch;
mod blocks;
mod borders;
mod buffer;
mod chain;
mod choice;
mod cpu;
mod error;
mod executable;
mod function;
mod gpu;
mod indirect;
pub mod inspect;
mod iterate;
mod levels;
mod loan;
mod memo;
mod miniature;
mod obstacle;
mod part;
mod plan;
mod reduce;
mod scratch;
mod source;
mod stage;
mod stepper;
mod sweep;
#[cfg(test)]
mod tests;
pub mod threads;
mod verify;

pub use arguments::{Arguments, ArrayArgument, Gpu, Place, Target};
pub use backends::Options;
pub use error::{ArgumentError, Error};
pub use executable::Executable;
pub use function::{Constants, Definition, Derivations, Function, Held, Operands, Sizes};
pub use iterate::{
    ArrangedRun, Effort, LONG_RUN, Linked, Needless, Omission, Pass, RunSettings, StepSchedule,
    StepTimes, Unfused, digest,
};
pub use kernroof_schedule::{Check, Trial, Tuning};
pub use loan::Lender;
pub use obstacle::{Hindrance, Obstacle};
pub use part::Part;
pub use plan::Plan;
pub use scratch::Scratch;
pub use sweep::Description;
pub use verify::Verdict;
