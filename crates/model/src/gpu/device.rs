//! The figures of a GPU that the model needs, all present.

use std::sync::LazyLock;

use kernroof_machine::{Bandwidths, GpuCosts, Machine, Multiprocessor, Peaks, Processor};
use kernroof_units::{Bytes, BytesPerSecond, Cycles, Hertz, Seconds};

/// Each scheduler of a multiprocessor issues an instruction a cycle.
const SCHEDULERS: f64 = 4.0;

/// A description that lacks something.
#[derive(Debug, thiserror::Error)]
#[error(
    "the description of {device:?} has no {missing}, which the GPU model needs: give a file that \
     kernroof probe --json wrote on a GPU"
)]
pub struct Incomplete {
    device: String,
    missing: &'static str,
}

/// What a driver states of a GPU.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the fields are those of a machine file")]
pub struct Stated {
    pub name: String,
    pub compute_capability: (u32, u32),
    pub multiprocessors: u32,
    pub clock: Hertz,
    /// The nominal rate of memory, or zero.
    pub bandwidth: BytesPerSecond,
    pub l2_bytes: usize,
    pub limits: Multiprocessor,
}

/// A GPU.
#[derive(Clone, Debug)]
pub struct Device {
    /// The product name.
    pub name: String,
    /// `(9, 0)` for an H100.
    pub compute_capability: (u32, u32),
    pub(super) multiprocessors: f64,
    pub(super) limits: Multiprocessor,
    pub(super) clock: Hertz,
    pub(super) peaks: Peaks,
    pub(super) memory: Bandwidths,
    pub(super) l2: Bandwidths,
    pub(super) l2_capacity: Bytes,
    pub(super) l1: BytesPerSecond,
    pub(super) overhead: Seconds,
    /// From one launch to the next in a long run.
    pub(super) launch_interval: Seconds,
    pub(super) costs: GpuCosts,
}

impl Device {
    /// Takes the figures from a probe's description.
    pub fn of(machine: &Machine) -> Result<Self, Incomplete> {
        let lacks = |missing| Incomplete {
            device: machine.device.clone(),
            missing,
        };
        let details = machine.details.as_ref();
        let (
            Processor::Gpu {
                multiprocessors: multiprocessors @ 1..,
                ..
            },
            Some(gpu),
        ) = (
            &machine.processor,
            details.and_then(|details| details.gpu.as_ref()),
        )
        else {
            return Err(lacks("details of a GPU"));
        };
        let limits = gpu.multiprocessor;
        if limits.threads < 1024 || limits.registers < 32 << 10 || limits.blocks == 0 {
            return Err(lacks("plausible limits of a multiprocessor"));
        }
        let l2 = machine.caches.last().ok_or_else(|| lacks("L2 cache"))?;
        let has_copies =
            |costs: &GpuCosts| !costs.l2_copies.is_empty() && !costs.memory_copies.is_empty();
        Ok(Self {
            name: machine.device.clone(),
            compute_capability: gpu.compute_capability,
            multiprocessors: (*multiprocessors).into(),
            limits,
            clock: details
                .and_then(|details| details.clock)
                .unwrap_or(gpu.nominal_clock),
            peaks: machine.peaks,
            overhead: machine.overhead,
            launch_interval: gpu
                .launch
                .map_or(machine.overhead, |launch| launch.interval),
            memory: machine.memory,
            l2: l2.bandwidths,
            l2_capacity: l2.capacity,
            l1: gpu.l1_read.ok_or_else(|| lacks("rate of L1"))?,
            costs: (gpu.costs.clone().filter(has_copies)).ok_or_else(|| lacks("costs"))?,
        })
    }

    /// An H100, for choices that are made without a probe.
    pub fn typical() -> &'static Self {
        static TYPICAL: LazyLock<Device> = LazyLock::new(|| {
            let machine = kernroof_machine::shipped("h100");
            machine
                .and_then(|machine| Device::of(&machine).ok())
                .expect("the shipped file is whole")
        });
        &TYPICAL
    }

    /// The typical GPU, scaled to what the driver states of another.
    pub fn like(stated: &Stated) -> Self {
        let mut h100 = Self::typical().clone();
        let multiprocessors = f64::from(stated.multiprocessors.max(1));
        let clock = if stated.clock.0 > 0.0 {
            stated.clock
        } else {
            h100.clock
        };
        let size = multiprocessors / h100.multiprocessors * (clock / h100.clock);
        let scaled = |rates: Bandwidths, factor: f64| Bandwidths {
            read: rates.read * factor,
            write: rates.write * factor,
            copy: rates.copy * factor,
            update: rates.update * factor,
            ..rates
        };
        // Reading comes within a few per cent of the nominal rate.
        let memory = if stated.bandwidth.0 > 0.0 {
            stated.bandwidth / h100.memory.write
        } else {
            size
        };
        let own =
            kernroof_machine::nominal_peaks(stated.compute_capability, clock * multiprocessors);
        let peaks = own.unwrap_or(Peaks {
            float32: h100.peaks.float32 * size,
            float64: h100.peaks.float64 * size,
        });
        for operation in &mut h100.costs.operations {
            operation.float32 = operation.float32 * (h100.peaks.float32 / peaks.float32);
            operation.float64 = operation.float64 * (h100.peaks.float64 / peaks.float64);
        }
        Self {
            name: stated.name.clone(),
            compute_capability: stated.compute_capability,
            multiprocessors,
            limits: stated.limits,
            clock,
            peaks,
            memory: scaled(h100.memory, memory),
            l2: scaled(h100.l2, size),
            l2_capacity: Bytes(stated.l2_bytes as f64),
            l1: h100.l1 * size,
            ..h100
        }
    }

    /// A warp's share of the whole device's time for issuing one instruction.
    pub(super) fn issue(&self) -> Seconds {
        Seconds(1.0 / (self.clock.0 * self.multiprocessors * SCHEDULERS))
    }

    /// The same device, if divisions, roots and calls cost no more than an addition.
    #[must_use]
    pub fn without_slow_operations(&self) -> Self {
        let mut device = self.clone();
        device.costs.operations.clear();
        device
    }

    /// The cycles of all multiprocessors together in `time`.
    pub fn cycles(&self, time: Seconds) -> Cycles {
        Cycles(time.0 * self.clock.0 * self.multiprocessors)
    }

    pub(super) fn resident_blocks(&self, threads: u32, registers: u32) -> u32 {
        self.limits.resident_blocks(threads, registers)
    }
}

/// As many loads as stores go at the rate of a copy, and the surplus of either at its own.
pub(super) fn time_of(rates: &Bandwidths, loaded: Bytes, stored: Bytes) -> Seconds {
    let paired = loaded.min(stored);
    paired * 2.0 / rates.copy + (loaded - paired) / rates.read + (stored - paired) / rates.write
}
