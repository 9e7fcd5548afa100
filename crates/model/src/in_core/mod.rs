//! The time that a loop takes with all its data in L1.
//!
//! [`analytic`] needs only an outline. With a compiler, [`Listing`] finds the real loops in its
//! assembly, and [`Compiled`] prices their instructions, by measured costs or by llvm-mca's report.

mod assumed;
mod bound;
mod compiled;
mod demand;
mod dependences;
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
pub use listing::Listing;
pub use mca::{McaReport, sample_loads};
pub use site::Site;

use kernroof_units::Cycles;

/// What one pass of an innermost loop, as the source counts passes, costs a core.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InCore {
    /// Arithmetic, issue and dependency chains: what goes on while lines move between caches.
    pub overlapping: Cycles,
    /// Loads and stores between the registers and L1.
    pub non_overlapping: Cycles,
    /// The part of `overlapping` that is the longest chain from pass to pass.
    pub latency: Cycles,
    /// The busy time of each port or unit.
    pub ports: Vec<(String, Cycles)>,
    /// What sets the largest of these, in words.
    pub limit: String,
    /// How the figures were obtained, in words.
    pub method: String,
    /// The compiled loop, if there is one.
    pub assembly: Option<String>,
    /// What llvm-mca makes of the same loop, where the figures above come from measured costs.
    pub simulation: Option<Box<InCore>>,
}
