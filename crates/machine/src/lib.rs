//! What a CPU or GPU is, and the most that it can do.
//!
//! A [`Machine`] is plain data: it is measured elsewhere, and can be written to a file and used on
//! another computer. [`Topology`] is what the operating system says about the processor's caches.

mod description;
mod file;
mod topology;

pub use description::{Bandwidths, Cache, Doubt, Machine, Peaks, Processor};
pub use file::FormatError;
pub use topology::{CacheGeometry, Topology};
