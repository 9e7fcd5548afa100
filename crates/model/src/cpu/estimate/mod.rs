//! The time of kernroof's own code on a CPU: of a sweep on so many threads, and of fused steps.
//!
//! Every choice that a call makes rests on it, so it takes microseconds and needs no compiler. A call
//! never probes, and goes by the caches that the system states and by typical rates. An analysis has a
//! probe or a machine file, and predicts fused steps by that.

mod caches;
mod grid;
mod stated;
mod time;

pub use grid::{Estimate, UsedStream};
pub use stated::Stated;
