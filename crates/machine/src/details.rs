//! What a full probe finds beyond the ceilings of a roof.
//!
//! Any part can fail on its own. Its figures are then absent, and a [`Gap`] says why. Nominal
//! figures are computed from what the driver states, and are always named so.

use kernroof_units::{Bytes, BytesPerSecond, FlopsPerSecond, Hertz, Seconds};
use serde::{Deserialize, Serialize};

use crate::{Bandwidths, Core, Layout, Peaks};

/// The rest of a device's description.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Details {
    /// The measured clock of one busy core, or of a GPU after a spell of arithmetic.
    #[serde(rename = "clock_hz")]
    pub clock: Option<Hertz>,
    /// The time of a load that depends on the one before, innermost level first.
    pub latencies: Vec<Latency>,
    /// What only a CPU has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu: Option<CpuDetails>,
    /// What only a GPU has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<GpuDetails>,
    /// The parts in which no repeat confirmed some best figure.
    pub noisy: Vec<Noise>,
    /// The parts that were not measured.
    pub gaps: Vec<Gap>,
}

/// The latency of one level.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    /// 1 for L1, and none for memory.
    pub level: Option<u8>,
    /// The time of one load.
    #[serde(rename = "time_s")]
    pub time: Seconds,
}

/// A part whose repeats disagreed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Noise {
    /// Its name.
    pub part: String,
    /// The largest share by which a second best time exceeded the best.
    pub spread: f64,
}

/// A part without figures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gap {
    /// Its name.
    pub part: String,
    /// Why, and what to do.
    pub reason: String,
    /// False if it only lacks an optional library.
    pub failed: bool,
}

/// A CPU's layout, and how its rates grow with the threads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CpuDetails {
    /// What the operating system says.
    pub layout: Layout,
    /// From one thread to all.
    pub scaling: Vec<Team>,
    /// The cores of each NUMA node on its own memory, if there are several nodes.
    pub nodes: Vec<NodeRates>,
    /// What a prediction needs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub core: Option<Core>,
}

/// The rates of some threads together, each pinned to a CPU of its own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Team {
    /// How many. They take the first CPUs of [`Layout::cpus`].
    pub threads: usize,
    /// The clock of the slowest while all are busy.
    #[serde(rename = "clock_hz")]
    pub clock: Hertz,
    /// The rates of fused multiply-adds.
    #[serde(rename = "flops_per_s")]
    pub peaks: Peaks,
    /// The time of a kernel that has nothing to do.
    #[serde(rename = "overhead_s")]
    pub overhead: Seconds,
    /// Innermost first.
    pub caches: Vec<TeamCache>,
    /// Main memory.
    pub memory: LoopRates,
}

/// One level of cache as a team sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TeamCache {
    /// 1 for L1.
    pub level: u8,
    /// The size of the instances that the team uses.
    #[serde(rename = "capacity_bytes")]
    pub capacity: Bytes,
    /// Its rates.
    #[serde(flatten)]
    pub rates: LoopRates,
}

/// The memory rates of one NUMA node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeRates {
    /// The node's number.
    pub node: usize,
    /// How many of its CPUs took part.
    pub threads: usize,
    /// Their rates.
    pub memory: LoopRates,
}

/// The rates of simple loops, with ordinary stores and with stores that bypass the caches.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LoopRates {
    /// With ordinary stores.
    #[serde(flatten)]
    pub ordinary: Bandwidths,
    /// Reading two arrays and writing a third.
    #[serde(rename = "triad_bytes_per_s")]
    pub triad: BytesPerSecond,
    /// Writing alone, with streaming stores.
    #[serde(rename = "streaming_write_bytes_per_s")]
    pub streaming_write: BytesPerSecond,
    /// A copy with streaming stores.
    #[serde(rename = "streaming_copy_bytes_per_s")]
    pub streaming_copy: BytesPerSecond,
    /// A triad with streaming stores.
    #[serde(rename = "streaming_triad_bytes_per_s")]
    pub streaming_triad: BytesPerSecond,
}

/// A GPU's resources, and the rates that a roof does not need.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuDetails {
    /// `(9, 0)` for an H100.
    pub compute_capability: (u32, u32),
    /// The size of device memory.
    #[serde(rename = "memory_bytes")]
    pub memory: Bytes,
    /// What limits occupancy.
    pub multiprocessor: Multiprocessor,
    /// The highest clock that the driver states.
    #[serde(rename = "nominal_clock_hz")]
    pub nominal_clock: Hertz,
    /// The architecture's peaks at the measured clock, or else at the nominal one.
    #[serde(rename = "nominal_flops_per_s")]
    pub nominal_peaks: Option<Peaks>,
    /// Reading from L1, over all multiprocessors.
    #[serde(rename = "l1_read_bytes_per_s")]
    pub l1_read: Option<BytesPerSecond>,
    /// Reading from shared memory, over all multiprocessors.
    #[serde(rename = "shared_read_bytes_per_s")]
    pub shared_read: Option<BytesPerSecond>,
    /// What launches cost.
    pub launch: Option<Launch>,
    /// Copies of pinned memory.
    pub host_link: Option<HostLink>,
    /// Dense matrix products, in each format that the GPU has.
    pub tensor_cores: Vec<TensorRate>,
    /// What the model needs besides.
    pub costs: Option<crate::GpuCosts>,
}

/// The resources of one multiprocessor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Multiprocessor {
    /// The most resident threads.
    pub threads: u32,
    /// The most resident blocks.
    pub blocks: u32,
    /// Its 32-bit registers.
    pub registers: u32,
    /// Its shared memory.
    pub shared_bytes: usize,
}

impl Multiprocessor {
    /// The blocks of `threads` that it holds, if shared memory allows. Registers are granted in eights,
    /// from a quarter of the file for each scheduler.
    pub fn resident_blocks(&self, threads: u32, registers: u32) -> u32 {
        const WARP: u32 = 32;
        let per_warp = WARP * registers.max(1).next_multiple_of(8);
        let warps = (self.registers / 4 / per_warp * 4).min(self.threads / WARP);
        (warps / threads.div_ceil(WARP)).min(self.blocks).max(1)
    }
}

/// The cost of launching an empty kernel.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// From one to the next in a long run on one stream.
    #[serde(rename = "interval_s")]
    pub interval: Seconds,
    /// Launching one and waiting for it, by the host's clock.
    #[serde(rename = "round_trip_s")]
    pub round_trip: Seconds,
}

/// The rates between pinned host memory and the device.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostLink {
    /// From the host.
    #[serde(rename = "to_device_bytes_per_s")]
    pub to_device: BytesPerSecond,
    /// From the device.
    #[serde(rename = "to_host_bytes_per_s")]
    pub to_host: BytesPerSecond,
    /// The link's limit in one direction, if it is known.
    #[serde(rename = "nominal_bytes_per_s")]
    pub nominal: Option<BytesPerSecond>,
}

/// The rate of a large matrix product.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TensorRate {
    /// `tf32`, `fp16`, `bf16` or `fp8`.
    pub format: String,
    /// Sustained, under the power limit.
    #[serde(rename = "flops_per_s")]
    pub rate: FlopsPerSecond,
    /// After a rest, before the power limit acts. It is never less than the sustained rate.
    #[serde(rename = "burst_flops_per_s")]
    pub burst: Option<FlopsPerSecond>,
    /// The architecture's, at the same clock as the other nominal peaks.
    #[serde(rename = "nominal_flops_per_s")]
    pub nominal: Option<FlopsPerSecond>,
}

impl LoopRates {
    /// The better of ordinary and streaming stores.
    pub fn ceilings(&self) -> Bandwidths {
        Bandwidths {
            write: self.ordinary.write.max(self.streaming_write),
            copy: self.ordinary.copy.max(self.streaming_copy),
            ..self.ordinary
        }
    }

    /// Read, write, copy, update, triad, and then streaming write, copy and triad.
    pub fn all(&self) -> [BytesPerSecond; 8] {
        let Bandwidths {
            read,
            write,
            copy,
            update,
            ..
        } = self.ordinary;
        [
            read,
            write,
            copy,
            update,
            self.triad,
            self.streaming_write,
            self.streaming_copy,
            self.streaming_triad,
        ]
    }
}
