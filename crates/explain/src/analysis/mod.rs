//! The finding on one kernel call, or on a run of `steps`: is it right, how fast is it, and how fast could it be?
//!
//! `driver` gathers the `evidence`: the counted work, the time from a `trial` beside that of a `copy`, the
//! device's ceilings and the models' `prediction`. All that follows from it, such as the `advice`, is pure.

mod advice;
pub mod c_loops;
mod copy;
mod count;
mod driver;
mod error;
mod evidence;
mod options;
pub(crate) mod prediction;
pub mod schedules;
mod steps;
#[cfg(test)]
pub(crate) mod tests;
mod trial;

pub use driver::{Gain, analyze, analyze_run, predict_gain};
pub use error::Error;
pub use options::Options;

pub use crate::ceilings::NoCeilings;
