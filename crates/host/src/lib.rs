//! Calls to the operating system.
//!
//! Every file that a user names for results is an [`Output`]. It replaces only a file of its own
//! [`Kind`], and none of the other [`Files`] of its run. Its bytes go to a [`Draft`] first, so a
//! reader never sees a part, and `litter` clears away what killed processes have left.

mod child;
mod draft;
mod interrupt;
mod kind;
mod litter;
mod output;
mod stream;
#[cfg(test)]
mod tests;
mod waiting;

pub use child::Child;
pub use draft::Draft;
pub use interrupt::is_interrupted;
pub use kind::{Contents, Kind};
pub use litter::{clear_litter, scratch_prefix};
pub use output::{Files, Output, Refusal};
pub use waiting::Waiting;
