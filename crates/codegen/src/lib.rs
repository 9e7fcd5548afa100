//! Turns a placed nest and a schedule into C or CUDA C. It does no I/O.
//!
//! Every generated function takes the same arguments, as 8-byte words: the address of each of the
//! kernel's arrays, the bits of each of its scalars, and then [`Program::layout_words`]. Source is
//! generated afresh for each placement, and holds only what its schedule needs to know at compile
//! time; placements that give the same text share one compiled function.
//!
//! Each device has a *plain* schedule, which runs any nest exactly as it is written, and a fast one
//! for nests whose cells are independent.
//!
//! The order in which a reduction's terms are combined follows from the nest, shapes and strides,
//! and never from an address.

pub mod cpu;
mod expression;
pub mod gpu;
mod indexing;
pub mod indirect;
mod names;
mod plain;
mod reduce;
mod rule;
mod shell;
mod sweep;
mod walk;
mod writer;

pub use rule::{Rule, Stream};
pub use shell::{Block, Shell};
pub use sweep::Sweep;

/// Generated code, with the arguments that it needs for the placement that it was made for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Program {
    /// A whole translation unit that includes no header.
    pub source: String,
    /// The name of its function.
    pub entry: String,
    /// Strides, extents and loop ranges that were left to run time.
    pub layout_words: Vec<i64>,
}
