//! Calls to the operating system.
//!
//! - Processors: the [`Topology`] and [`Layout`] of CPUs and caches, and a thread's [`Affinity`].
//! - Memory: a [`Mapping`] of pages, and the [`free_memory`].
//! - Processes: a [`Child`] runs another program, and a [`Fork`] runs code that may crash.
//! - Files: every file that a user names for results is an [`Output`]. It replaces only a file of its
//!   own [`Kind`], and none of the other [`Files`] of its run. Its bytes go to a [`Draft`] first, so a
//!   reader never sees a part, and `litter` clears away what killed processes have left.

mod affinity;
mod child;
mod draft;
mod fork;
mod free;
mod interrupt;
mod kind;
mod layout;
mod litter;
mod mapping;
mod output;
mod stream;
#[cfg(test)]
mod tests;
mod topology;
mod waiting;

pub use affinity::Affinity;
pub use child::Child;
pub use draft::Draft;
pub use fork::{Crash, Fork};
pub use free::free_memory;
pub use interrupt::is_interrupted;
pub use kind::{Contents, Kind};
pub use layout::{Layout, Node};
pub use litter::{clear_litter, scratch_prefix};
pub use mapping::{Advice, HUGE_PAGE, MOST_NODES, Mapping, base_page};
pub use output::{Files, Output, Refusal};
pub use topology::{CacheDesign, CacheGeometry, DataCache, Topology};
pub use waiting::Waiting;
