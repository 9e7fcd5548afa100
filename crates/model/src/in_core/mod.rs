//! The time that a loop takes with all its data in L1.
//!
//! [`analytic`] needs only an outline. With a compiler, [`Listing`] finds the real loops in its
//! assembly, and [`Compiled`] prices their instructions, by measured costs or by llvm-mca's report.

mod assumed;
mod bound;
mod compiled;
mod demand;
mod dependences;
mod figures;
mod instruction;
mod listing;
mod mca;
mod site;
mod syntax;
#[cfg(test)]
mod tests;
mod ways;

pub use assumed::assumed_costs;
pub use compiled::{Choice, ChoiceError, Compiled};
pub use demand::analytic;
pub use figures::InCore;
pub use listing::Listing;
pub use mca::{McaReport, sample_loads};
pub use site::Site;
