//! Timing launches on the default stream of a GPU.
//!
//! A sample is one long launch between two events. A shorter launch of the same kernel goes before
//! the first event: it keeps the device busy while the rest is queued, and leaves L2 as the kernel
//! itself would.

use kernroof_cuda::{Context, ContextGuard, Device, Event, Module, Properties, Stream};
use kernroof_timing::{Options, OtherProfiler};
use kernroof_toolchain::{Key, load_cuda};
use kernroof_units::Seconds;

use super::kernels::{self, MOST_REPEATS, Report};
use crate::best::{Effort, best_time, shortest_time};
use crate::error::{Result, check_result};
use crate::store::Store;

/// The few microseconds that a launch adds are a thousandth of a sample.
pub(super) const EFFORT: Effort = Effort {
    sample: Seconds(3e-3),
    most_repeats: MOST_REPEATS,
    budget: Seconds(0.4),
};

/// A GPU whose context is current.
pub(super) struct Gpu {
    pub device: Device,
    timing: Options,
    _current: ContextGuard,
}

impl Gpu {
    pub fn enter(context: Context, other_profiler: OtherProfiler) -> Result<Self> {
        Ok(Self {
            _current: context.enter()?,
            device: context.device()?,
            timing: Options {
                other_profiler,
                ..Options::gpu(context, Stream::DEFAULT)
            },
        })
    }

    pub fn store(&self) -> Result<Store<'static>> {
        let key = Key::new("GPU ceilings").with(kernels::SOURCE);
        Ok(Store::open(
            key.with(self.device.uuid()?).with(self.device.name()?),
        ))
    }

    pub fn load(&self, source: &str) -> Result<Module> {
        Ok(load_cuda(source, self.device)?)
    }

    /// The shortest time of one launch, as a kernel is timed: with the timer of `measure`.
    pub fn time_alone(&self, launch: impl Fn() -> Result<()>) -> Result<Seconds> {
        shortest_time(launch, self.timing)
    }

    /// That of an empty kernel.
    pub fn overhead(&self) -> Result<Seconds> {
        self.time_alone(kernels::empty(&self.load(kernels::SOURCE)?)?)
    }
}

/// What it takes to measure one. Its properties take the driver milliseconds.
pub(super) struct Bench<'a> {
    pub gpu: &'a Gpu,
    pub properties: Properties,
    pub capability: (u32, u32),
    pub kernels: Module,
    pub report: Report,
    start: Event,
    end: Event,
}

impl<'a> Bench<'a> {
    pub fn new(gpu: &'a Gpu) -> Result<Self> {
        Ok(Self {
            gpu,
            properties: gpu.device.properties()?,
            capability: gpu.device.compute_capability()?,
            kernels: gpu.load(kernels::SOURCE)?,
            report: Report::new()?,
            start: Event::new()?,
            end: Event::new()?,
        })
    }

    pub fn time(&self, repeats: u32, launch: impl Fn(u32) -> Result<()>) -> Result<Seconds> {
        launch(repeats.div_ceil(8))?;
        self.start.record(Stream::DEFAULT)?;
        launch(repeats)?;
        self.end.record(Stream::DEFAULT)?;
        self.end.synchronize()?;
        Ok(self.end.since(&self.start)?)
    }

    /// The best time of one repeat of `launch`.
    pub fn best(&self, effort: Effort, launch: impl Fn(u32) -> Result<()>) -> Result<Seconds> {
        best_time(effort, |repeats| self.time(repeats, &launch))
    }

    /// As many blocks as the GPU holds at once. In whole waves, every multiprocessor gets the same work.
    pub fn wave(&self, block: u32) -> u32 {
        self.properties.threads_per_multiprocessor / block * self.properties.multiprocessors
    }

    /// Refuses a kernel that has reported a wrong result.
    pub fn check_report(&self, kernel: &str) -> Result<()> {
        check_result(self.report.take()? == 0, kernel)
    }
}
