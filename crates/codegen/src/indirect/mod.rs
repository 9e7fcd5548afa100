//! The schedule for a nest whose subscripts depend on data: the plain one, with guards.
//!
//! A cell first computes all that steers it, and checks each subscript. One that fails is reported,
//! and stores nothing. The same function can instead *survey* the cells: it then stops after the
//! checks, and adds a digest of the addresses to the notes.

mod c;
mod cell;
mod cuda;

pub use c::for_cpu;
pub use cell::{DIGESTS, GuardWords, SCHEDULE};
pub use cuda::for_gpu;
