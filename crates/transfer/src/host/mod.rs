//! Host memory that comes from the operating system. Nothing here needs a GPU.
//!
//! A request is first held against what the system has, because Linux grants too much and then
//! kills the process. Afterwards the pages are checked, because it takes many requests as hints.

mod allocators;
mod audit;
mod room;

pub(crate) use allocators::{malloc, map, touch};
pub(crate) use audit::audit;
pub(crate) use room::{check_placement, check_room};
