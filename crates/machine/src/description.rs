//! A device and its ceilings.
//!
//! A ceiling is the best rate that any sample reached, not a typical one. Bandwidths count bytes
//! read plus bytes written; a line that is fetched only to be overwritten is not counted.

use kernroof_units::{Bytes, BytesPerSecond, Seconds};
use serde::{Deserialize, Serialize};

use crate::{Bandwidths, Core, Details, Peaks, Team, TeamCache};

/// A GPU, or a CPU as a given number of threads see it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// The product name.
    pub device: String,
    /// What only one kind of device has.
    pub processor: Processor,
    /// The caches that keep data from one kernel call to the next, innermost first.
    pub caches: Vec<Cache>,
    /// Main memory, or the GPU's own.
    pub memory: Bandwidths,
    /// The rates of fused multiply-adds.
    #[serde(rename = "flops_per_s")]
    pub peaks: Peaks,
    /// The time of a kernel that has nothing to do.
    #[serde(rename = "overhead_s")]
    pub overhead: Seconds,
    /// Why the ceilings may be off, if there is a reason.
    pub doubt: Option<Doubt>,
    /// What a full probe adds.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub details: Option<Details>,
}

/// The kind of device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Processor {
    /// The host.
    Cpu {
        /// How many threads the ceilings are for.
        threads: usize,
    },
    /// A GPU or a MIG slice.
    Gpu {
        /// The number of streaming multiprocessors.
        multiprocessors: u32,
        /// The physical limit of the memory bus, if the driver states its clock and width.
        #[serde(rename = "nominal_bytes_per_s")]
        nominal_bandwidth: Option<BytesPerSecond>,
    },
}

/// One level of cache.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cache {
    /// 1 for L1.
    pub level: u8,
    /// The size of all its instances that the threads can use at once.
    #[serde(rename = "capacity_bytes")]
    pub capacity: Bytes,
    /// Its rates.
    #[serde(flatten)]
    pub bandwidths: Bandwidths,
}

/// What kept a measurement from being as good as it can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// Other work took the cores away for part of the time.
    Busy,
    /// Memory was measured on less data than usual, for want of room.
    LittleMemory,
    /// There was no room to measure memory at all: its rates are the nominal one.
    NominalMemory,
}

impl Machine {
    /// The rates of each cache from the innermost outward, and then those of memory.
    pub fn levels(&self) -> impl Iterator<Item = &Bandwidths> {
        let caches = self.caches.iter().map(|cache| &cache.bandwidths);
        caches.chain([&self.memory])
    }

    /// Raises each cache's rates to those further out: nearer data can be moved at least as fast.
    pub fn raise_inner_levels(&mut self) {
        let mut further_out = self.memory;
        for cache in self.caches.iter_mut().rev() {
            cache.bandwidths = cache.bandwidths.at_least(&further_out);
            further_out = cache.bandwidths;
        }
    }

    /// The plain loops of a CPU, if they were measured.
    pub fn core(&self) -> Option<&Core> {
        self.details.as_ref()?.cpu.as_ref()?.core.as_ref()
    }

    /// Takes over the plain loops that `other`, a measurement of the same device, found faster.
    pub fn keep_best_core_of(&mut self, other: &Self) {
        let cpu = (self.details.as_mut()).and_then(|details| details.cpu.as_mut());
        if let Some((own, other)) = cpu.and_then(|cpu| cpu.core.as_mut()).zip(other.core()) {
            own.keep_best_of(other);
        }
    }

    /// The ceilings of a CPU for a call on `threads` threads: those of the smallest team that was
    /// measured and is no smaller. `None` if there is none, or if this is a GPU.
    pub fn for_threads(&self, threads: usize) -> Option<Self> {
        let Processor::Cpu { threads: all } = self.processor else {
            return None;
        };
        let cpu = self
            .details
            .as_ref()
            .and_then(|details| details.cpu.as_ref());
        let teams = cpu.iter().flat_map(|cpu| &cpu.scaling);
        let suitable = teams.filter(|team| (threads..all).contains(&team.threads));
        let ceilings = match suitable.min_by_key(|team| team.threads) {
            Some(team) => team.ceilings(self),
            None if threads <= all => self.clone(),
            None => return None,
        };
        Some(Self {
            processor: Processor::Cpu { threads },
            details: None,
            ..ceilings
        })
    }

    /// Takes over every rate that `earlier`, a measurement of the same device, found higher.
    /// Rates on data of another size do not compare, and are left alone.
    pub fn keep_best_of(&mut self, earlier: &Self) {
        let caches = self.caches.iter_mut().map(|cache| &mut cache.bandwidths);
        for (level, other) in caches.chain([&mut self.memory]).zip(earlier.levels()) {
            if level.working_set == other.working_set {
                *level = level.at_least(other);
            }
        }
        self.peaks.float32 = self.peaks.float32.max(earlier.peaks.float32);
        self.peaks.float64 = self.peaks.float64.max(earlier.peaks.float64);
    }
}

impl Team {
    /// The ceilings that this team reached, on the device of `machine`.
    pub fn ceilings(&self, machine: &Machine) -> Machine {
        let cache = |cache: &TeamCache| Cache {
            level: cache.level,
            capacity: cache.capacity,
            bandwidths: cache.rates.ceilings(),
        };
        let mut ceilings = Machine {
            device: machine.device.clone(),
            processor: Processor::Cpu {
                threads: self.threads,
            },
            caches: self.caches.iter().map(cache).collect(),
            memory: self.memory.ceilings(),
            peaks: self.peaks,
            overhead: self.overhead,
            doubt: machine.doubt,
            details: None,
        };
        ceilings.raise_inner_levels();
        ceilings
    }
}
