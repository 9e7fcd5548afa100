//! Any GPU work, explained: which kernels ran, how close each is to its roof, and what could be saved.
//!
//! `call` times a workload that can be repeated, and `program` follows one that runs once. Both fill a
//! `ledger` with times and counts. All that follows from it (`entry`, `whole`, `advice`, `report`,
//! `json`) is pure.

mod advice;
mod call;
mod ceilings;
mod declared;
mod entry;
mod json;
mod ledger;
mod names;
mod program;
mod report;
mod selection;
mod timeline;
mod warning;
mod whole;

pub use call::{profile, run_trial};
pub use declared::{Declared, InvalidWork};
use kernroof_machine::Machine;
use kernroof_timing::{Cache, OtherProfiler};
pub use program::{Nothing, Recording};
pub use selection::KernelFilter;
pub use selection::Window;
pub use whole::Profile;

/// How to profile. Start from the default, and set what differs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// What to call the whole in the report.
    pub name: String,
    /// The work that the whole needs, which then sets its roof.
    pub declared: Declared,
    /// What the caches hold when a call starts. `None` is cold on a GPU and warm on the CPU.
    pub cache: Option<Cache>,
    /// Whether to read the hardware counters, which replays one launch of each kernel.
    pub counters: bool,
    /// Looks at these kernels alone.
    pub kernels: Option<KernelFilter>,
    /// The devices of a machine file, to take the ceilings from. `None` measures them here.
    pub machines: Option<Vec<Machine>>,
    /// What is known about other users of CUPTI in this process.
    pub other_profiler: OtherProfiler,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            name: "call".into(),
            declared: Declared::default(),
            cache: None,
            counters: true,
            kernels: None,
            machines: None,
            other_profiler: OtherProfiler::Unknown,
        }
    }
}
