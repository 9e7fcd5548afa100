//! Findings: how fast a piece of compute is, how fast it could be, and what closes the gap.
//!
//! [`analysis`] explains a stencil or C loops, [`profile`] any GPU work, and [`model`] predicts
//! without running. Each gives a document of `kernroof_results`, and every roof is that of `roof`.

pub mod analysis;
pub mod as_written;
mod c_advice;
mod ceilings;
pub mod machine;
pub mod model;
pub mod profile;
mod roof;
mod warning;
mod work;
