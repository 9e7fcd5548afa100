//! The device's own timestamps, through CUPTI.
//!
//! Each call gets a section of the trace that opens after the setup and the flush, and closes once
//! the device is idle again, so that it also holds what other threads launched meanwhile.

use kernroof_cuda::Trace;
use kernroof_units::Seconds;

use super::Rig;
use super::tally::Tally;
use crate::clock::Clock;
use crate::sampling::{self, Sampler};
use crate::{Error, Measurement, Options, OtherProfiler, Timer, Workload};

/// Whether another timer could succeed where this one gave `error`.
pub(super) fn is_fault_of_cupti(error: &kernroof_cuda::Error) -> bool {
    use kernroof_cuda::Error::*;
    matches!(
        error,
        LibraryMissing { .. } | CuptiTaken | Cupti { .. } | TraceIncomplete { .. }
    )
}

/// `None` if the calls gave the GPU no work.
pub(super) fn measure<W: Workload>(
    rig: &mut Rig<'_, W>,
    options: &Options,
    clock: &impl Clock,
) -> Result<Option<Measurement>, Error<W::Error>> {
    let trace = match options.other_profiler {
        OtherProfiler::Unknown => Trace::start(rig.context()),
        OtherProfiler::Idle => Trace::start_beside_idle_subscriber(rig.context()),
        OtherProfiler::Recording => Err(kernroof_cuda::Error::CuptiTaken),
    }?;
    let mut sampler = Traced {
        rig,
        trace,
        tally: Tally::default(),
    };
    let outcome = sampler.measure(options, clock);
    // Ending the trace waits for the device. After a failed call, let the workload wrap that wait.
    let _ = sampler.rig.wait();
    outcome
}

struct Traced<'a, 'r, W> {
    rig: &'a mut Rig<'r, W>,
    trace: Trace,
    tally: Tally,
}

impl<W: Workload> Traced<'_, '_, W> {
    fn measure(
        &mut self,
        options: &Options,
        clock: &impl Clock,
    ) -> Result<Option<Measurement>, Error<W::Error>> {
        sampling::warm_up(self, options, clock)?;
        if self.tally.is_empty() {
            return Ok(None);
        }
        let samples = sampling::collect(self, options, clock)?;
        if self.tally.is_empty() {
            return Ok(None);
        }
        let mut measurement = Measurement::from_samples(samples, Timer::Cupti, self.rig.cache());
        measurement.span = self.tally.span();
        measurement.kernels = self.tally.kernels();
        measurement.warnings.extend(self.tally.variation());
        Ok(Some(measurement))
    }
}

impl<W: Workload> Sampler for Traced<'_, '_, W> {
    type Error = Error<W::Error>;
    /// The GPU's timer ticks every 32 ns, and conversion to the host's clock may add one more.
    const RESOLUTION: Seconds = Seconds(34e-9);

    fn take(&mut self, count: usize) -> Result<Vec<Seconds>, Self::Error> {
        for _ in 0..count {
            self.rig.prepare()?;
            self.trace.open_section()?;
            self.rig.run()?;
            self.rig.finish()?;
            self.trace.close_section()?;
        }
        // Another thread may have launched something between the last wait and the section's end.
        self.rig.wait()?;
        let calls = self.trace.take_sections()?;
        Ok(calls.into_iter().map(|call| self.tally.add(call)).collect())
    }

    fn start_counting(&mut self) {
        self.tally = Tally::default();
    }
}
