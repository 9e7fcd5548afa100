//! Predicts loops without running them: layer conditions, cache simulation, ECM and Roofline.

pub(crate) mod as_run;
mod c_source;
mod error;
mod gpu;
mod kernel;
mod limits;
mod machine;
mod nests;
mod options;
mod study;

pub use c_source::CSource;
pub use error::Error;
pub use kernel::{arguments_of_shape, of_kernel};
pub use kernroof_cfront::Options as SourceOptions;
pub use machine::Machine;
pub use options::Options;
