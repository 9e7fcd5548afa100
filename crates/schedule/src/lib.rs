//! Chooses a schedule, in one way for sweeps and for time steps, on a CPU and on a GPU.
//!
//! A [`Space`] lists the candidates, which all give the same bits, with the model's time for each.
//! [`choose`] ranks them, [`tune`] measures them if the user asks, and [`Winners`] remembers the
//! fastest. Nothing here runs a kernel: compiling and timing are the caller's.

mod choice;
mod cpu_sweep;
mod gpu_sweep;
mod host;
mod measure;
mod online;
mod passes;
mod pipelines;
mod processor;
mod steps;
#[cfg(test)]
mod tests;
mod tuning;
mod winners;

pub use choice::{Candidate, Space, choose};
pub use cpu_sweep::{CpuSchedule, CpuSweep, Variant, parallel_shares, shares};
pub use gpu_sweep::GpuSweep;
pub use host::this_cpu;
pub use measure::{Bench, Compiled, tune};
pub use online::OnlineTuner;
pub use passes::Patched;
pub use processor::{LAUNCH, Processor};
pub use steps::{Levels, Stepping, Steps};
pub use tuning::{Check, Trial, Tuning};
pub use winners::Winners;
