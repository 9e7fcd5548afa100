//! Puts the traffic and instructions of a launch together to its time.

use kernroof_codegen::Sweep;
use kernroof_codegen::gpu::{Mapping, Schedule, with_strands};
use kernroof_units::{Bytes, Seconds};
use serde::Serialize;

use super::blocks::BlockTraffic;
use super::device::{self, Device};
use super::dram;
use super::hardware::{LINE, Resource, SECTOR};
use super::instructions::Instructions;
use super::overlap::Network;

/// What a thread needs beside its data: addresses, counters and what the hardware reserves.
const OTHER_REGISTERS: u32 = 16;

/// How a sweep is launched.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// The schedule.
    pub schedule: Schedule,
    /// A thread's registers, if the compiler has told.
    pub registers: Option<u32>,
    /// Whether L2 is full of other results, or else as the same sweep left it.
    pub is_cold: bool,
}

impl Launch {
    /// After other work, and not yet compiled.
    pub fn cold(schedule: Schedule) -> Self {
        Self {
            schedule,
            registers: None,
            is_cold: true,
        }
    }

    /// In a loop of its own, and not yet compiled.
    pub fn warm(schedule: Schedule) -> Self {
        Self {
            is_cold: false,
            ..Self::cold(schedule)
        }
    }
}

/// Bytes through a level, towards the threads and from them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Traffic {
    /// Read.
    #[serde(rename = "loaded_bytes")]
    pub loaded: Bytes,
    /// Written.
    #[serde(rename = "stored_bytes")]
    pub stored: Bytes,
}

/// What the model expects of one launch.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Prediction {
    /// The kernel's time on the device.
    #[serde(rename = "time_s")]
    pub time: Seconds,
    /// The time that each resource would take alone, the longest first.
    #[serde(rename = "busy_s")]
    pub busy: Vec<(Resource, Seconds)>,
    /// Between L2 and memory.
    pub memory: Traffic,
    /// Between L1 and L2, in whole sectors.
    pub l2: Traffic,
    /// Passes through L1 times the length of a line.
    #[serde(rename = "l1_bytes")]
    pub l1: Bytes,
    /// Those of all warps.
    pub instructions: f64,
    /// Those of a thread.
    pub registers: u32,
    /// The share of a multiprocessor's threads that are resident.
    pub occupancy: f64,
}

impl Prediction {
    /// The resource that is busy for longest.
    pub fn limiter(&self) -> Resource {
        self.busy[0].0
    }

    /// With the `next` strand of the launch, which shares its `overhead`.
    fn with(mut self, next: Self, overhead: Seconds) -> Self {
        for (resource, time) in &mut self.busy {
            let shared = if *resource == Resource::Launch {
                overhead
            } else {
                Seconds(0.0)
            };
            *time = *time + next.busy_time(*resource) - shared;
        }
        let sum = |a: Traffic, b: Traffic| Traffic {
            loaded: a.loaded + b.loaded,
            stored: a.stored + b.stored,
        };
        Self {
            time: self.time + next.time - overhead,
            memory: sum(self.memory, next.memory),
            l2: sum(self.l2, next.l2),
            l1: self.l1 + next.l1,
            instructions: self.instructions + next.instructions,
            ..self
        }
    }

    /// What `resource` would take alone.
    pub fn busy_time(&self, resource: Resource) -> Seconds {
        let own = self.busy.iter().find(|(own, _)| *own == resource);
        own.map_or(Seconds(0.0), |&(_, time)| time)
    }
}

/// Predicts a sweep that has cells, which are independent or in independent columns.
pub fn predict(sweep: &Sweep, launch: Launch, device: &Device) -> Prediction {
    let data = Bytes(sweep.placement().footprint().resident as f64);
    let predict = |strand: &Sweep| predict_strand(strand, data, launch, device);
    let mut all = match launch.schedule {
        Schedule::Plain => predict(sweep),
        _ => with_strands(sweep, |strands| {
            let rest = strands[1..].iter().map(predict);
            rest.fold(predict(&strands[0]), |all, next| {
                all.with(next, device.overhead)
            })
        }),
    };
    all.busy.sort_by(|a, b| b.1.0.total_cmp(&a.1.0));
    all
}

/// `data` is what all strands touch.
fn predict_strand(sweep: &Sweep, data: Bytes, launch: Launch, device: &Device) -> Prediction {
    let mapping = Mapping::new(sweep, launch.schedule);
    let instructions = Instructions::of(sweep, &mapping, launch.schedule, device);
    let registers =
        (launch.registers).unwrap_or_else(|| likely_registers(&mapping, launch, device));
    let shared_bytes = mapping.brick.map_or(0, |brick| brick.shared_bytes) as usize;
    let fitting = (device.limits.shared_bytes / shared_bytes.max(1)).clamp(1, 1 << 10) as u32;
    // The registers of a column's batch keep as many loads in flight as further threads would.
    let crowding = match launch.schedule {
        Schedule::Columns(_) => likely_registers(&mapping, launch, device),
        _ => registers,
    };
    let resident = (device.resident_blocks(mapping.threads(), crowding)).min(fitting);
    let sharing = (mapping.blocks() as f64 / device.multiprocessors).clamp(1.0, resident.into());
    // L1 and shared memory are one array, and kernels that load through L1 use none of the latter.
    let blocks = BlockTraffic::of(&mapping, Bytes(device.limits.shared_bytes as f64) / sharing);

    let memory = memory_traffic(sweep, &mapping, data, launch, device);
    let sectors = |count: f64| Bytes(count * SECTOR as f64);
    let l2 = Traffic {
        loaded: sectors(blocks.loaded_sectors),
        stored: sectors(blocks.stored_sectors + blocks.partly_stored_sectors),
    };
    let l1 = Bytes(blocks.wavefronts * LINE as f64);
    let loads = mapping
        .transfers
        .iter()
        .filter(|transfer| !transfer.is_store);
    let loaded_words: u64 = loads.map(|transfer| transfer.bytes.div_ceil(4)).sum();
    let at_once = registers.saturating_sub(OTHER_REGISTERS).max(8);
    // A block that takes several turns is one whose warps each do so many times the work.
    let turns = match launch.schedule {
        Schedule::Tiled(tile) => f64::from(tile.turns),
        _ => 1.0,
    };
    let network = Network {
        memory: device::time_of(&device.memory, memory.loaded, memory.stored),
        l2: device::time_of(&device.l2, l2.loaded, sectors(blocks.stored_sectors))
            + device.costs.partial_sector * blocks.partly_stored_sectors,
        l1: l1 / device.l1,
        instructions: instructions.time * blocks.warps,
        chain: device.costs.dependent_instruction * (instructions.count * turns),
        trips: loaded_words.div_ceil(at_once.into()).max(1) as f64 * turns,
        blocks: mapping.blocks() as f64 / turns,
        warps: blocks.warps / turns,
        resident_blocks: resident.into(),
    };
    let (mut time, mut busy) = network.time(device);
    if let Some(depth) = sweep.column_depth() {
        // The cells of a column wait for each other.
        let cell = Instructions::of_body(sweep.body(), device).count + 1.0;
        let column = device.costs.dependent_instruction * (cell * sweep.counts()[depth] as f64);
        time = time.max(device.overhead + column);
        let waits = busy.iter_mut().filter(|(own, _)| *own == Resource::Latency);
        waits.for_each(|(_, time)| *time = time.max(column));
    }
    if sweep.reduces() {
        // A second launch folds the blocks' results.
        time = time + device.overhead;
        let launches = busy.iter_mut().filter(|(own, _)| *own == Resource::Launch);
        launches.for_each(|(_, time)| *time = *time + device.overhead);
    }
    Prediction {
        time,
        busy,
        memory,
        l2,
        l1,
        instructions: instructions.count * blocks.warps,
        registers,
        occupancy: f64::from(resident * mapping.threads()) / f64::from(device.limits.threads),
    }
}

fn likely_registers(mapping: &Mapping, launch: Launch, device: &Device) -> u32 {
    let blocks = match launch.schedule {
        Schedule::Tiled(tile) => tile.resident_blocks.unwrap_or(1) as u32,
        _ => 1,
    };
    let allowed = device.limits.registers / (blocks * mapping.threads()) / 8 * 8;
    (mapping.live_words + OTHER_REGISTERS).min(allowed).min(255)
}

fn memory_traffic(
    sweep: &Sweep,
    mapping: &Mapping,
    data: Bytes,
    launch: Launch,
    device: &Device,
) -> Traffic {
    // An L2 in two partitions holds a line in each one that uses it.
    let kept = device.l2_capacity / 2.0;
    let prefetches = matches!(launch.schedule, Schedule::Tiled(tile) if tile.prefetch_ends);
    let [loaded, stored] = dram::traffic(sweep, mapping, kept, prefetches);
    if launch.is_cold {
        // Results stay by their share of the traffic, until a third of L2 is dirty.
        let share = (stored / (loaded + stored)).min(0.5);
        let stored = stored - (device.l2_capacity * (share * 2.0 / 3.0)).min(stored);
        return Traffic { loaded, stored };
    }
    let passing = (data / kept - 1.0).clamp(0.0, 1.0);
    Traffic {
        loaded: loaded * passing,
        stored: stored * passing,
    }
}
