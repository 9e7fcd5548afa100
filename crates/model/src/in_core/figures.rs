//! What every way to find the time in the core gives.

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
