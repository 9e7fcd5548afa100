//! Copies between host and GPU: the samples of a sweep, and a summary.

mod kinds;

use kernroof_units::{BytesPerSecond, Seconds};
pub use kinds::{Direction, Engine, MemoryType, PageType, UnknownName};
use serde::{Deserialize, Serialize};

/// One sample. The fields are the columns of the CSV file, the first thirteen of which are those
/// of fast-interconnects. What does not apply is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopySample {
    /// The computer's name.
    pub hostname: String,
    /// The GPU's product name.
    pub device_codename: String,
    /// The memory on the host's side.
    pub mem_type: MemoryType,
    /// Its pages.
    pub page_type: Option<PageType>,
    /// Its NUMA node.
    pub memory_node: Option<u32>,
    /// Which way the data went.
    pub copy_method: Direction,
    /// Whether this is the first sample of its case.
    pub warm_up: bool,
    /// Whether the two directions ran together for at least half of the shorter one.
    pub transfers_overlap: Option<bool>,
    /// The bytes that were moved, in both directions together.
    pub bytes: usize,
    /// The time to allocate the memory and to touch each page.
    pub malloc_ns: u64,
    /// The time of `cuMemHostRegister`.
    pub pin_ns: Option<u64>,
    /// The time of `mlock`.
    pub mlock_ns: Option<u64>,
    /// The time of the copy, by the GPU's clock.
    pub copy_ns: u64,
    /// What moved the data.
    pub engine: Engine,
    /// The GPU that copied.
    pub device_id: u32,
    /// The GPU that held `Device` memory.
    pub peer_id: Option<u32>,
}

/// The survey of one GPU.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopySummary {
    /// The GPU's product name.
    pub device: String,
    /// The size of the copies that give the rates.
    pub bytes: usize,
    /// The node of the `Numa` and `NumaPinned` memory.
    pub memory_node: u32,
    /// The link, such as `PCIe 5.0 x16`.
    pub link: Option<String>,
    /// Its nominal rate each way.
    #[serde(rename = "nominal_bytes_per_s")]
    pub nominal: Option<BytesPerSecond>,
    /// One for each memory type and engine.
    pub rates: Vec<Rates>,
    /// What pinning costs and gains.
    pub pinning: Option<Pinning>,
    /// The time of a kernel's load from pinned memory.
    #[serde(rename = "load_latency_s")]
    pub load_latency: Option<Seconds>,
}

/// The copies of one memory type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rates {
    /// The memory on the host's side.
    pub mem_type: MemoryType,
    /// What moved the data.
    pub engine: Engine,
    /// The rate from host to device.
    #[serde(rename = "to_device_bytes_per_s")]
    pub to_device: BytesPerSecond,
    /// The rate from device to host.
    #[serde(rename = "to_host_bytes_per_s")]
    pub to_host: BytesPerSecond,
    /// The rate with half of the bytes going each way.
    #[serde(rename = "both_ways_bytes_per_s")]
    pub both_ways: BytesPerSecond,
    /// Whether the two directions ran together in most samples.
    pub transfers_overlap: bool,
    /// The time of a copy of eight bytes to the device.
    #[serde(rename = "latency_s")]
    pub latency: Seconds,
    /// The size from which a copy to the device reaches half of its rate.
    pub half_rate_bytes: usize,
    /// The copies to the device that were timed, the smallest first.
    pub to_device_by_size: Vec<Timed>,
}

/// The median time of copies of one size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timed {
    /// The size.
    pub bytes: usize,
    /// The time.
    #[serde(rename = "time_s")]
    pub time: Seconds,
}

/// Pinning an existing buffer, against copying it to the device from `System` memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pinning {
    /// The time to pin it.
    #[serde(rename = "pin_s")]
    pub pin: Seconds,
    /// The pinned rate over the pageable one.
    pub speedup: f64,
    /// The copies after which the time is won back. `None` if the gain is too small to tell.
    pub pays_after_copies: Option<u64>,
}

impl MemoryType {
    /// Its name, with the engine unless that is the usual one.
    pub fn by(self, engine: Engine) -> String {
        match engine {
            Engine::CopyEngine => self.to_string(),
            Engine::Kernel => format!("{self} by kernel"),
        }
    }
}

impl Rates {
    /// The faster direction, if the data crosses the link.
    pub fn best_over_link(&self) -> Option<BytesPerSecond> {
        (self.mem_type != MemoryType::Device).then_some(self.to_device.max(self.to_host))
    }
}
