//! Any GPU work, explained: which kernels ran, how close each is to its roof, and what could be saved.
//!
//! `call` times a workload that can be repeated, and `program` has a `follower` `injected` into each process
//! of one that runs once. Both get a `trace` of times and counts, and make a `table` of that. All that
//! follows from it (`entry`, `whole`, `advice`) is pure.

mod advice;
mod call;
mod code;
mod declared;
mod devices;
mod entry;
mod follower;
mod injected;
mod names;
mod needed;
mod options;
mod program;
mod rehearsal;
mod remedies;
mod selection;
mod sourced;
mod table;
mod trace;
mod verdicts;
mod whole;

pub use call::{profile, run_trial};
pub use code::set_string_finder;
pub use declared::{Declared, InvalidWork};
pub use injected::own_library;
pub use options::Options;
pub use program::{Choice, NoProfile, Recording, end_own_trace, notice_frameworks};
pub use selection::{KernelFilter, Window};
