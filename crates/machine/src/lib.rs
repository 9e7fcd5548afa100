//! What a CPU or GPU is, and the most that it can do.
//!
//! A [`Machine`] is plain data: it is measured elsewhere, and can be written to a file and used on
//! another computer. [`Topology`] is what the operating system says about the processor's caches.

mod description;
mod details;
mod file;
mod gpu_costs;
mod nominal;
mod plain;
mod rates;
mod shipped;

pub use description::{Cache, Doubt, Machine, Processor};
pub use details::{
    CpuDetails, Details, Gap, GpuDetails, HostLink, Latency, Launch, LoopRates, Multiprocessor,
    NodeRates, Noise, Team, TeamCache, TensorRate,
};
pub use file::{FormatError, from_json, to_json};
pub use gpu_costs::{GpuCosts, InFlight, SlowOperation};
pub use kernroof_host::{CacheDesign, CacheGeometry, Layout, Node, Topology};
pub use nominal::{nominal_peaks, nominal_tensor_peak};
pub use plain::{
    Blend, CallCost, ColumnWalk, ColumnWalks, Core, Cost, InstructionCosts, Mix, NearWork,
    PlainLevel, WidthCosts,
};
pub use rates::{Bandwidths, Peaks};
pub use shipped::{shipped, shipped_names};
