//! Timing on the GPU: choosing the best timer that works, and what all of them share.
//!
//! Every sample starts and ends with an idle device, so no work is counted twice or for the wrong
//! call. The timers, best first:
//! 1. `traced`: the device's own timestamps, through CUPTI.
//! 2. `events`: two events on one stream, behind a gate.
//! 3. `synchronized`: the host's clock, for calls that defeat the gate or leave the stream.

mod events;
mod repeat;
mod synchronized;
mod tally;
mod traced;

use kernroof_cuda::{Context, Eviction, Slowdown, Stream, driver_is_initialised};
use kernroof_units::{Bytes, Seconds};

pub use self::repeat::{Repeats, repeat};
use self::synchronized::HostTimes;
use crate::clock::Clock;
use crate::workload::run_part;
use crate::{Cache, Error, Mark, Measurement, Options, Target, Warning, Workload, diagnosis};

/// What came of timing on the GPU.
pub(crate) enum Verdict {
    Measured(Box<Measurement>),
    /// The calls gave the GPU nothing to do.
    NoWork(Vec<Warning>),
}

/// Where a workload may put work.
pub(crate) struct Gpu {
    /// Never empty. The stream belongs to the first.
    contexts: Vec<Context>,
    stream: Stream,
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

    pub(crate) fn measure<W: Workload>(
        &self,
        workload: &mut W,
        options: &Options,
        clock: &impl Clock,
    ) -> Result<Verdict, Error<W::Error>> {
        let (mut rig, mut warnings) = self.rig(workload, options)?;

        // Tracing slows every CUDA call, so the host's time is taken before it starts.
        let HostTimes { host, elapsed } = synchronized::warm_up(&mut rig, options, clock)?;

        let measurement = match traced::measure(&mut rig, options, clock) {
            Err(Error::Cuda(reason)) if traced::is_fault_of_cupti(&reason) => {
                warnings.push(Warning::NoCupti {
                    reason: reason.to_string(),
                });
                events::measure(&mut rig, host, options, clock)?
            }
            outcome => outcome?,
        };
        let Some(mut measurement) = measurement else {
            warnings.retain(|warning| matches!(warning, Warning::NoCupti { .. }));
            warnings.insert(0, Warning::NoGpuWork);
            return Ok(Verdict::NoWork(warnings));
        };

        warnings.append(&mut measurement.warnings);
        warnings.extend(self.throttling());
        warnings.extend(diagnosis::host_bound(host, measurement.median));
        if let Some(bytes) = options.bytes {
            warnings.extend(self.check_rate(bytes, measurement.median)?);
        }
        measurement.host = Some(host);
        measurement.elapsed = Some(elapsed);
        measurement.warnings = warnings;
        Ok(Verdict::Measured(Box::new(measurement)))
    }

    pub(crate) fn measure_end_to_end<W: Workload>(
        &self,
        workload: &mut W,
        options: &Options,
        clock: &impl Clock,
    ) -> Result<Measurement, Error<W::Error>> {
        let (mut rig, warnings) = self.rig(workload, options)?;
        let mut measurement = synchronized::measure(&mut rig, options, clock)?;
        measurement.warnings.extend(warnings);
        Ok(measurement)
    }

    fn rig<'a, W: Workload>(
        &'a self,
        workload: &'a mut W,
        options: &Options,
    ) -> kernroof_cuda::Result<(Rig<'a, W>, Vec<Warning>)> {
        let mut rig = Rig {
            gpu: self,
            workload,
            evictions: Vec::new(),
        };
        rig.wait()?;
        let warning = match options.cache {
            Some(Cache::Warm) => None,
            _ => rig.prepare_evictions()?,
        };
        Ok((rig, Vec::from_iter(warning)))
    }

    fn synchronize(&self) -> kernroof_cuda::Result<()> {
        (self.contexts.iter()).try_for_each(|context| context.synchronize())
    }

    /// Throttling that began before the measurement, and so shows as no drift.
    fn throttling(&self) -> Option<Warning> {
        let slowdown = self.contexts[0].device().ok()?.slowdown()?;
        let by_heat = slowdown == Slowdown::Heat;
        Some(Warning::Throttled { by_heat })
    }

    fn check_rate(&self, bytes: Bytes, time: Seconds) -> kernroof_cuda::Result<Option<Warning>> {
        let device = self.contexts[0].device()?.properties()?;
        let cache = Bytes(device.l2_bytes as f64);
        Ok(diagnosis::beyond_hardware(
            bytes,
            time,
            cache,
            device.peak_bandwidth(),
        ))
    }
}

/// The moments of a call at which a timer acts, in order.
#[derive(Clone, Copy)]
enum Moment {
    /// The cache is as it should be, and the device idle.
    Start,
    /// The host has queued the work.
    Queued,
    /// The device is idle again.
    Idle,
}

/// A workload on its GPU, with the steps that come before and after each timed call.
struct Rig<'a, W> {
    gpu: &'a Gpu,
    workload: &'a mut W,
    /// Empty for a warm cache.
    evictions: Vec<Eviction>,
}

impl<W: Workload> Rig<'_, W> {
    fn context(&self) -> Context {
        self.gpu.contexts[0]
    }

    fn cache(&self) -> Cache {
        match self.evictions[..] {
            [] => Cache::Warm,
            _ => Cache::Cold,
        }
    }

    fn prepare_evictions(&mut self) -> kernroof_cuda::Result<Option<Warning>> {
        let flushed = self.gpu.contexts.iter().take(self.gpu.flushed);
        match flushed.copied().map(Eviction::new).collect() {
            Ok(evictions) => self.evictions = evictions,
            Err(error @ kernroof_cuda::Error::OutOfMemory { .. }) => {
                return Ok(Some(Warning::CacheNotFlushed {
                    reason: error.to_string(),
                }));
            }
            Err(error) => return Err(error),
        }
        Ok(None)
    }

    /// Runs the setup, then flushes the cache unless a mark will, and leaves the device idle.
    fn prepare(&mut self) -> Result<(), Error<W::Error>> {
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
    fn call(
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

    fn run(&mut self) -> Result<(), Error<W::Error>> {
        self.workload.run().map_err(Error::Workload)
    }

    /// Waits until all of the call's work has been launched, and has ended.
    fn finish(&mut self) -> Result<(), Error<W::Error>> {
        self.workload.finish().map_err(Error::Workload)?;
        Ok(self.wait()?)
    }

    /// Waits until every device is idle.
    fn wait(&mut self) -> kernroof_cuda::Result<()> {
        let gpu = self.gpu;
        self.workload.while_waiting(|| gpu.synchronize())
    }
}
