//! The GPU's own account of what it ran, through CUPTI.
//!
//! A [`Trace`] times the calls that a timer makes. A [`Watch`] follows a program that runs by itself,
//! and can read the hardware counters of its launches.

mod attachment;
mod buffers;
mod callbacks;
mod calls;
mod counter;
mod counters;
mod following;
mod library;
mod modules;
mod operation;
mod origins;
mod records;
mod sections;
mod trace;
mod watch;

pub use self::counter::{Attempt, Launch, Look};
pub use self::counters::{
    Accesses, Arithmetic, Counts, Inspection, Pass, Pipes, Tallies, Tally, TensorCounter,
    check_counters,
};
pub use self::following::{Watcher, Wish};
pub use self::library::cupti_library;
pub use self::modules::ModuleImage;
pub use self::operation::{Operation, OperationKind, Resources, Route, Shape, Submission, Work};
pub use self::origins::{Aside, Delay, OriginId, OriginProvider, Provenance, set_origin_provider};
pub use self::trace::Trace;
pub use self::watch::Watch;
