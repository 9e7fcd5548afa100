//! Loops on a CPU: from an outline and a [`Hierarchy`] to [`traffic`], and from there to time.
//!
//! Layer conditions or the simulator give the lines that each innermost loop moves over each link.
//! [`Ecm`] and [`roofline`] turn those into time, and [`predict`] does it all and adds advice.

mod advice;
mod adviser;
mod blocking;
mod caveat;
mod condition;
mod ecm;
mod error;
mod estimate;
mod flow;
mod hierarchy;
mod interchange;
mod kerncraft;
mod layers;
mod leaps;
mod link_costs;
mod nest;
mod options;
mod order;
mod overlap;
mod prediction;
mod probed;
mod rewrite;
mod roofline;
mod simulator;
mod traffic;

pub use advice::{Advice, Change};
pub use adviser::{advise, predict};
pub use blocking::{Blocking, conditions, largest};
pub use caveat::Caveat;
pub use condition::{Condition, Kept};
pub use ecm::{Ecm, Transfer, transfers};
pub use error::Error;
pub use estimate::{Estimate, Stated, UsedStream};
pub use flow::Flow;
pub use hierarchy::{
    Benchmark, CacheLevel, Fill, Hierarchy, Known, LineCosts, Link, Mca, Missing, Throughput,
};
pub use interchange::{Interchange, interchanges};
pub use leaps::{LeapCosts, Leaps};
pub use options::{Indirect, Options, Predictor};
pub use order::Reordering;
pub use overlap::Overlap;
pub use prediction::{Limiter, Prediction};
pub use rewrite::blocked;
pub use roofline::{Roof, roofline};
pub use traffic::{LoopTraffic, Traffic, traffic};
