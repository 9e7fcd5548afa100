//! The verdict on C loops: as they are written, and as kernroof compiles them for each device.
//!
//! All versions start from the same values, and kernroof's results are compared with those of the
//! C compiler's code.

mod agreement;
mod kept;
mod nests;
mod reductions;
mod request;
mod rescale;
mod trials;
mod versions;
mod written;

pub use request::Request;
pub use versions::{Version, versions};
pub use written::Written;
