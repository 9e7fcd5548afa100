//! Host memory that comes from the operating system. Nothing here needs a GPU.
//!
//! A request is first held against what the system has, because Linux grants too much and then
//! kills the process. Afterwards the pages are checked, because it takes many requests as hints.

mod audit;
mod free;
mod mapping;
mod system;

pub(crate) use audit::audit;
pub use free::free_memory;
pub(crate) use mapping::{Heap, Mapping, touch};
pub(crate) use system::System;
