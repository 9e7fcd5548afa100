//! The CUDA driver, NVRTC and CUPTI, found and loaded at run time, behind safe types.
//!
//! Nothing is linked and nothing is loaded until it is asked for, so a program that uses this
//! crate builds and starts without CUDA. A missing piece is an [`Error`] that says how to get it.
//! One binary serves CUDA 12 and 13.
//!
//! Calls that name no context act on the thread's current one: [`Context::enter`] sets it.

mod context;
mod cublas_lt;
mod cupti;
mod device;
mod driver;
mod error;
mod eviction;
mod gate;
mod graph;
mod library;
mod memory;
mod module;
mod nvml;
mod nvrtc;
mod nvtx;
mod peer;
mod pinned;
mod pool;
mod search;
mod stream;
mod symbol;
mod sync;
mod tachometer;
mod version;

pub use context::{Context, ContextGuard};
pub use cublas_lt::{MatrixFormat, MatrixProduct};
pub use cupti::{
    Accesses, Arithmetic, Aside, Attempt, Counts, Delay, Inspection, Launch, Look, ModuleImage,
    Operation, OperationKind, OriginId, OriginProvider, Pass, Pipes, Provenance, Resources, Route,
    Shape, Submission, Tallies, Tally, TensorCounter, Trace, Watch, Watcher, Wish, Work,
    check_counters, cupti_library, set_origin_provider,
};
pub use device::{Device, Properties};
pub use driver::{driver_is_initialised, driver_library, during_initialisation};
pub use error::{Error, Result};
pub use eviction::Eviction;
pub use gate::{ClosedGate, Gate};
pub use graph::Graph;
pub use library::LibraryInfo;
pub use memory::{
    DeviceBuffer, PointerOwner, copy, copy_on_device, download, fill, free_bytes, pointer_owner,
    upload,
};
pub use module::{Function, Module};
pub use nvml::{PcieLink, Slowdown};
pub use nvrtc::{Compiled, Nvrtc};
pub use nvtx::{NvtxRange, RangeName, pushed_ranges};
pub use peer::PeerAccess;
pub use pinned::{PinnedBuffer, Registration};
pub use pool::StreamBuffer;
pub use search::{add_search_roots, search_roots};
pub use stream::{Event, OwnedStream, Stream};
pub use symbol::demangled;
pub use tachometer::Tachometer;
pub use version::Version;
