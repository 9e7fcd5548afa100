//! Calls to the operating system. No other crate makes any beyond those of Rust's standard library.
//!
//! - The [`System`]: what `/proc` and `/sys` say about the computer and its free memory.
//! - Processors: the [`Topology`] and [`Layout`] of CPUs and caches, and a thread's [`Affinity`].
//! - Memory: a [`Mapping`] of pages.
//! - Code: a [`Child`] runs another program, a [`Fork`] runs code that may crash, and a [`Library`]
//!   is loaded into this process. [`supervise`] waits for a process that stands in for this one, and
//!   [`keep_saving`] serves a library that was injected into another program.
//! - Files: every file that a user names for results is an [`Output`]. It replaces only a file of its
//!   own [`Kind`], and none of the other [`Files`] of its run. Its bytes go to a [`Draft`] first, so a
//!   reader never sees a part, and `scratch` clears away what killed processes have left.

mod affinity;
mod child;
mod deadline;
mod draft;
mod fork;
mod interrupt;
mod kind;
mod layout;
mod library;
mod mapping;
mod memory;
mod output;
pub mod private;
mod saving;
mod scheduler;
mod scratch;
mod stream;
mod supervise;
mod sync;
mod system;
#[cfg(test)]
mod tests;
mod topology;
mod weaken;

pub use affinity::Affinity;
pub use child::Child;
pub use deadline::{lead_a_group, wait_at_most};
pub use draft::Draft;
pub use fork::{Crash, Fork, after_each_fork, around_each_fork};
pub use interrupt::is_interrupted;
pub use kind::{Contents, Kind};
pub use layout::{Layout, Node};
pub use library::{Library, file_of};
pub use mapping::{Advice, HUGE_PAGE, Mapping, base_page};
pub use memory::{HugePagePool, PageSizes};
pub use output::{Files, Output, Refusal};
pub use saving::{SaveFor, keep_saving};
pub use scheduler::{Waiting, running_time};
pub use scratch::scratch_folder;
pub use supervise::{
    can_supervise_a_fork, end_with_parent, exit_at_once, run_supervised, supervise,
};
pub use sync::lock;
pub use system::System;
pub use topology::{CacheDesign, CacheGeometry, DataCache, Topology, identity};
pub use weaken::copy_without_need_of_python;
