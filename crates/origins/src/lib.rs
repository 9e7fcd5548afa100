//! Where a launch came from, and the work that its operator needs.
//!
//! While [`Following`], each launch gets a number for all that its `thread` knows: the `python` stack,
//! the open `torch` operator with its tensors, and the NVTX ranges. A program that goes round `cycles` is
//! mostly spared the operators. No Python code is run and nothing is patched, so the program computes what
//! it would have. Nothing is linked against Python or PyTorch: a process that lacks them has less to tell.
//!
//! Afterwards each number becomes a [`Source`], with an `estimate` from the operator's shapes, or from
//! the code that `inductor` generated.

mod cache;
mod chain;
mod cycles;
mod estimate;
mod following;
mod gpu;
mod inductor;
mod operator;
mod python;
mod ranges;
mod registry;
mod source;
mod thread;
mod torch;

pub use following::{Following, Repeats, note_eviction, notice_frameworks};
pub use source::{Estimate, Fusion, Product, Source, Sources, Unit};
