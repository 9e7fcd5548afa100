//! C loops as their author wrote them: what the compiler makes of them, and how long they take.
//!
//! One [`Build`] serves the in-core analysis, the timing and the standalone benchmark, so that all
//! three are about the same instructions.

mod benchmark;
mod build;
mod calls;
mod clocks;
mod counters;
mod data;
mod error;
mod in_core;
mod run;
mod standalone;
#[cfg(test)]
mod tests;
mod values;

pub use build::Build;
pub(crate) use build::is_parallel;
pub(crate) use clocks::NestTime;
pub(crate) use counters::Counters;
pub(crate) use data::Data;
pub use error::Error;
pub(crate) use in_core::{AsmBlock, InCoreOptions, Tool, in_core, reorderings};
pub(crate) use run::{Run, RunOptions, run};
pub(crate) use standalone::standalone;
pub use standalone::standalone_outputs;
pub(crate) use values::Values;
