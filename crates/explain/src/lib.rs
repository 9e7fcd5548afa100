//! Findings: how fast a piece of compute is, how fast it could be, and what closes the gap.
//!
//! [`analysis`] explains a stencil or C loops, [`profile`] any GPU work, and [`model`] predicts
//! without running. The `kernroof` crate chooses which of these names are public.

pub mod analysis;
pub mod as_written;
pub mod machine;
pub mod model;
pub mod pictures;
pub mod profile;

use analysis::{Error, Limiter, Warning};
use kernroof_ir::{Constant, Kernel, Layout};
use kernroof_runtime::{Arguments, Executable, Place, Target};
use kernroof_timing::Measurement;
use profile::Profile;
