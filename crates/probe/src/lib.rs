//! Measures the ceilings of a CPU or GPU, once.
//!
//! A ceiling has to be an upper bound, so it is the best sample of the best of several kernels.
//! Ceilings are kept on disk under a key of the hardware in use. Only the overhead of a call is
//! measured every time: that takes milliseconds, and depends on the timer that can be had.
//!
//! A survey is the full probe. It begins with the same ceilings, adds the details, and is kept in
//! the same place.

mod best;
mod cpu;
mod error;
mod gpu;
mod store;
mod survey;

pub use cpu::{Pattern, Pinned, Stream, probe_cpu, survey_cpu, survey_cpu_briefly};
pub use error::Error;
pub use gpu::{Extra, probe_gpu, probe_gpu_with, stated, survey_gpu, survey_gpu_briefly};
pub use store::Reuse;
pub use survey::{Observer, Progress};
