//! The rules by which a candidate is judged against a reference. Whoever holds the arrays applies them.
//!
//! `tolerance` says how far values may be off, `floor` how short a time can be true, and `verdict` what
//! the times amount to. `headroom` says what is left to gain. `progress` is what a process that may crash leaves
//! for the one that waits for it.

mod floor;
mod headroom;
mod progress;
mod tolerance;
mod verdict;

pub use floor::{Memory, PROBES, least_time, needed_share};
pub use headroom::add_profile;
pub use progress::{Progress, Turns};
pub use tolerance::{Errors, JUMP, Tolerance};
pub use verdict::{Lingering, of_times, time};
