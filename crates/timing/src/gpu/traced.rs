//! The device's own timestamps, through CUPTI.
//!
//! Each call gets a section of the trace that opens after the setup and the flush, and closes once
//! the device is idle again, so that it also holds what other threads launched meanwhile.

use kernroof_cuda::{Operation, Trace};
use kernroof_units::Seconds;

use super::rig::{Moment, Rig};
use super::tally::Tally;
use crate::clock::SystemClock;
use crate::sampling::{self, Sampler, Samples};
use crate::{Error, Measurement, Options, OtherProfiler, Timer, Warning, Workload};

/// The warning that goes with another timer, if one could succeed where this one gave `error`.
pub(super) fn warn_of<E>(error: Error<E>) -> Result<Warning, Error<E>> {
    use kernroof_cuda::Error::*;
    let Error::Cuda(
        reason @ (LibraryMissing { .. }
        | CuptiTaken
        | Cupti { .. }
        | TraceIncomplete { .. }
        | NoGpuRecords),
    ) = error
    else {
        return Err(error);
    };
    let reason = reason.to_string();
    Ok(Warning::NoCupti { reason })
}

/// `None` if the calls gave the GPU no work.
pub(super) fn measure<W: Workload>(
    rig: &mut Rig<'_, W>,
) -> Result<Option<Measurement>, Error<W::Error>> {
    let (options, clock) = (rig.options, &SystemClock::new());
    let mut sampler = Traced::start(rig)?;
    // The untraced calls before these have lasted as long as was asked.
    let settling = Options {
        warm_up: Seconds(0.0),
        ..*options
    };
    sampling::warm_up(&mut sampler, &settling, clock)?;
    if sampler.tally.is_empty() {
        return Ok(None);
    }
    let samples = sampling::collect(&mut sampler, options, clock)?;
    Ok(sampler.summarise(samples))
}

pub(super) struct Traced<'a, 'r, W: Workload> {
    rig: &'a mut Rig<'r, W>,
    trace: Trace,
    tally: Tally,
    is_warm: bool,
}

impl<'a, 'r, W: Workload> Traced<'a, 'r, W> {
    pub(super) fn start(rig: &'a mut Rig<'r, W>) -> kernroof_cuda::Result<Self> {
        let trace = match rig.options.other_profiler {
            OtherProfiler::Unknown => Trace::start(rig.context()),
            OtherProfiler::Idle => Trace::start_beside_idle_subscriber(rig.context()),
            OtherProfiler::Recording => Err(kernroof_cuda::Error::CuptiTaken),
        }?;
        Ok(Self {
            rig,
            trace,
            tally: Tally::default(),
            is_warm: false,
        })
    }

    /// The work of `count` more calls.
    pub(super) fn record(&mut self, count: usize) -> Result<Vec<Vec<Operation>>, Error<W::Error>> {
        for _ in 0..count {
            self.rig.call(|moment| match moment {
                Moment::Start => self.trace.open_section(),
                Moment::Queued => Ok(()),
                Moment::Idle => self.trace.close_section(),
            })?;
        }
        // Another thread may have launched something between the last wait and the section's end.
        self.rig.wait()?;
        Ok(self.trace.take_sections()?)
    }

    /// Notes the calls, and returns the busy time of each.
    pub(super) fn add_up(&mut self, calls: Vec<Vec<Operation>>) -> Vec<Seconds> {
        calls.into_iter().map(|call| self.tally.add(call)).collect()
    }

    /// `None` if the calls that count gave the GPU no work.
    pub(super) fn summarise(&self, samples: Samples) -> Option<Measurement> {
        if self.tally.is_empty() {
            return None;
        }
        let mut measurement = Measurement::from_samples(samples, Timer::Cupti, self.rig.cache());
        measurement.span = self.tally.span();
        measurement.kernels = self.tally.kernels();
        measurement.warnings.extend(self.tally.variation());
        Some(measurement)
    }
}

impl<W: Workload> Drop for Traced<'_, '_, W> {
    fn drop(&mut self) {
        // Ending the trace waits for the device. After a failed call, the workload wraps that wait.
        let _ = self.rig.wait();
    }
}

impl<W: Workload> Sampler for Traced<'_, '_, W> {
    type Error = Error<W::Error>;
    /// The GPU's timer ticks every 32 ns, and conversion to the host's clock may add one more.
    const RESOLUTION: Seconds = Seconds(34e-9);

    fn take(&mut self, count: usize) -> Result<Vec<Seconds>, Self::Error> {
        let calls = self.record(count)?;
        if self.is_warm {
            calls
                .iter()
                .for_each(|call| self.rig.workload.observe(call));
        }
        Ok(self.add_up(calls))
    }

    fn start_counting(&mut self) {
        self.tally = Tally::default();
        self.is_warm = true;
    }
}
