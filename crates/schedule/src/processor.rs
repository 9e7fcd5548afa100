//! The processor that a choice is made for. A call never probes, so this is what the system states.

use kernroof_codegen::Sweep;
use kernroof_machine::Machine;
use kernroof_model::cpu::{Estimate, Hierarchy, Stated};
use kernroof_model::gpu::Device;
use kernroof_units::Seconds;

use crate::cpu_sweep::parallel_shares;
use crate::gpu_sweep::GpuSweep;
use crate::host;

/// What the host takes to queue a kernel.
pub const LAUNCH: Seconds = Seconds(4e-6);

/// A CPU with the threads that may be used, or a GPU.
#[allow(missing_docs)]
pub enum Processor {
    Cpu(Stated),
    Gpu(Box<Device>),
}

impl Processor {
    /// This computer's CPU.
    pub fn host(threads: usize) -> Self {
        Self::Cpu(host::stated(threads))
    }

    /// The same code and threads with the rates of a probe, if its description suffices.
    pub fn as_measured(&self, machine: &Machine) -> Option<Self> {
        Some(match self {
            Self::Cpu(cpu) => Self::Cpu(cpu.on(&Hierarchy::from_probe(machine).ok()?).ok()?),
            Self::Gpu(_) => Self::Gpu(Device::of(machine).ok()?.into()),
        })
    }

    /// The time of a sweep that has not been tuned.
    pub fn sweep_time(&self, sweep: &Sweep) -> Seconds {
        let cells = sweep.placement().cells();
        match self {
            _ if cells == 0 => Seconds(0.0),
            Self::Cpu(cpu) => {
                let threads = parallel_shares(sweep).clamp(1, cpu.threads);
                Estimate::of_sweep(sweep, *cpu).plain(threads)
            }
            // No model knows its traffic. This only paces the first steps, until they have been timed.
            Self::Gpu(_) if sweep.body().is_indirect() => LAUNCH + Seconds(1e-11 * cells as f64),
            Self::Gpu(device) => GpuSweep { sweep }.untuned_time(device).max(LAUNCH),
        }
    }
}
