//! What all GPU timers share: the devices, and what comes before and after each timed call.

use kernroof_cuda::{Context, Eviction, Slowdown, Stream, driver_is_initialised};
use kernroof_units::{Bytes, Seconds};

use crate::workload::run_part;
use crate::{Cache, Error, Mark, Options, Target, Warning, Workload, diagnosis};

/// Where a workload may put work.
pub(crate) struct Gpu {
    /// Never empty. The stream belongs to the first.
    contexts: Vec<Context>,
    pub(super) stream: Stream,
    /// How many of the contexts, from the first, have their cache flushed.
    flushed: usize,
}

impl Gpu {
    /// `None` if the target is the CPU, or is left open and nothing in the process uses a GPU.
    pub(crate) fn for_target(target: Target) -> kernroof_cuda::Result<Option<Self>> {
        let (contexts, stream, flushed) = match target {
            // The named context is current by now, and so comes first.
            Target::Gpu { stream, .. } => (Context::in_use()?, stream, 1),
            Target::Automatic if driver_is_initialised() => {
                (Context::in_use()?, Stream::DEFAULT, usize::MAX)
            }
            Target::Automatic | Target::Cpu => return Ok(None),
        };
        Ok((!contexts.is_empty()).then_some(Self {
            contexts,
            stream,
            flushed,
        }))
    }

    fn synchronize(&self) -> kernroof_cuda::Result<()> {
        (self.contexts.iter()).try_for_each(|context| context.synchronize())
    }

    /// Throttling that began before the measurement, and so shows as no drift.
    pub fn throttling(&self) -> Option<Warning> {
        let slowdown = self.contexts[0].device().ok()?.slowdown()?;
        let by_heat = slowdown == Slowdown::Heat;
        Some(Warning::Throttled { by_heat })
    }

    pub fn check_rate(
        &self,
        bytes: Bytes,
        time: Seconds,
    ) -> kernroof_cuda::Result<Option<Warning>> {
        let device = self.contexts[0].device()?.properties()?;
        let (cache, limit) = (Bytes(device.l2_bytes as f64), device.peak_bandwidth());
        Ok(diagnosis::beyond_hardware(bytes, time, cache, limit))
    }
}

/// The moments of a call at which a timer acts, in order.
#[derive(Clone, Copy)]
pub(super) enum Moment {
    /// The cache is as it should be, and the device idle.
    Start,
    /// The host has queued the work.
    Queued,
    /// The device is idle again.
    Idle,
}

/// A workload on its GPU, with the steps that come before and after each timed call.
pub(super) struct Rig<'a, W> {
    pub gpu: &'a Gpu,
    pub workload: &'a mut W,
    pub options: &'a Options,
    /// Empty for a warm cache.
    evictions: Vec<Eviction>,
    /// Why it is warm although it should be cold.
    pub not_flushed: Option<Warning>,
}

impl<'a, W: Workload> Rig<'a, W> {
    pub fn new(
        gpu: &'a Gpu,
        workload: &'a mut W,
        options: &'a Options,
    ) -> kernroof_cuda::Result<Self> {
        workload.while_waiting(|| gpu.synchronize())?;
        let is_cold = options.cache != Some(Cache::Warm);
        let flushed = gpu.contexts.iter().take(gpu.flushed).filter(|_| is_cold);
        let (evictions, not_flushed) = match flushed.copied().map(Eviction::new).collect() {
            Err(error @ kernroof_cuda::Error::OutOfMemory { .. }) => {
                let reason = error.to_string();
                (Vec::new(), Some(Warning::CacheNotFlushed { reason }))
            }
            evictions => (evictions?, None),
        };
        Ok(Self {
            gpu,
            workload,
            options,
            evictions,
            not_flushed,
        })
    }

    pub fn context(&self) -> Context {
        self.gpu.contexts[0]
    }

    pub fn cache(&self) -> Cache {
        match self.evictions[..] {
            [] => Cache::Warm,
            _ => Cache::Cold,
        }
    }

    /// Runs the setup, then flushes the cache unless a mark will, and leaves the device idle.
    pub fn prepare(&mut self) -> Result<(), Error<W::Error>> {
        self.workload.check_interrupt().map_err(Error::Workload)?;
        if self.workload.has_setup() {
            self.workload.setup().map_err(Error::Workload)?;
            self.wait()?;
        }
        if self.cache() == Cache::Cold && !self.workload.marks_its_part() {
            self.evictions.iter().try_for_each(Eviction::queue)?;
            self.wait()?;
        }
        Ok(())
    }

    /// Prepares and makes one call, and tells a timer of the moments of the part that counts.
    pub fn call(
        &mut self,
        mut at: impl FnMut(Moment) -> kernroof_cuda::Result<()>,
    ) -> Result<(), Error<W::Error>> {
        self.prepare()?;
        if !self.workload.marks_its_part() {
            at(Moment::Start)?;
            self.run()?;
            at(Moment::Queued)?;
            self.finish()?;
            return Ok(at(Moment::Idle)?);
        }
        let (gpu, evictions) = (self.gpu, &self.evictions);
        let mut on_mark = |mark| match mark {
            Mark::Start => {
                gpu.synchronize()?;
                evictions.iter().try_for_each(Eviction::queue)?;
                gpu.synchronize()?;
                at(Moment::Start)
            }
            Mark::Stop => {
                at(Moment::Queued)?;
                gpu.synchronize()?;
                at(Moment::Idle)
            }
        };
        let mut outcome = Ok(());
        run_part(self.workload, |mark| {
            if outcome.is_ok() {
                outcome = on_mark(mark);
            }
        })
        .map_err(Error::Workload)?;
        outcome?;
        Ok(self.wait()?)
    }

    pub fn run(&mut self) -> Result<(), Error<W::Error>> {
        self.workload.run().map_err(Error::Workload)
    }

    /// Waits until all of the call's work has been launched, and has ended.
    pub fn finish(&mut self) -> Result<(), Error<W::Error>> {
        self.workload.finish().map_err(Error::Workload)?;
        Ok(self.wait()?)
    }

    /// Waits until every device is idle.
    pub fn wait(&mut self) -> kernroof_cuda::Result<()> {
        let gpu = self.gpu;
        self.workload.while_waiting(|| gpu.synchronize())
    }
}
