//! Turns a placed nest and a schedule into C or CUDA C. It does no I/O.
//!
//! Every generated function takes the same arguments, as 8-byte words: the address of each of the
//! kernel's arrays, the bits of each of its scalars, and then [`Generated::layout_words`]. Source is
//! generated afresh for each placement, and holds only what its schedule needs to know at compile
//! time; placements that give the same text share one compiled function.
//!
//! Each device has a *plain* schedule, which runs any nest exactly as it is written, and a fast one
//! for nests whose cells or columns are independent.
//!
//! The order in which a reduction's terms are combined follows from the nest, shapes and strides,
//! and never from an address.

mod axis_passes;
mod carried;
pub mod cpu;
mod expression;
pub mod gpu;
mod halves;
mod indexing;
pub mod indirect;
mod names;
mod plain;
mod reduce;
mod rule;
mod shell;
mod sweep;
mod touch;
mod walk;
mod writer;

pub use axis_passes::AxisPasses;
pub use expression::Generated;
pub use rule::{Rule, Stream};
pub use shell::{Block, Shell};
pub use sweep::{Problems, Sweep};
pub use touch::Use;
