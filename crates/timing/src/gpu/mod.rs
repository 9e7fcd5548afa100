//! Timing on the GPU: choosing the best timer that works, and what all of them share.
//!
//! Every sample starts and ends with an idle device, so no work is counted twice or for the wrong
//! call. The timers, best first:
//! 1. `traced`: the device's own timestamps, through CUPTI.
//! 2. `events`: two events on one stream, behind a gate.
//! 3. `synchronized`: the host's clock, for calls that defeat the gate or leave the stream.

mod events;
mod repeat;
mod rig;
mod synchronized;
mod tally;
mod traced;

pub use self::repeat::{Repeats, repeat};
pub(crate) use self::rig::Gpu;
use self::rig::Rig;
use self::synchronized::HostTimes;
use crate::{Error, Measurement, Options, Warning, Workload, diagnosis};

/// What came of timing on the GPU.
pub(crate) enum GpuOutcome {
    Measured(Box<Measurement>),
    /// The calls gave the GPU nothing to do.
    NoWork(Vec<Warning>),
}

pub(crate) fn measure<W: Workload>(
    gpu: &Gpu,
    workload: &mut W,
    options: &Options,
) -> Result<GpuOutcome, Error<W::Error>> {
    let mut rig = Rig::new(gpu, workload, options)?;

    // Tracing slows every CUDA call, so the host's time is taken before it starts.
    let HostTimes { host, elapsed } = synchronized::warm_up(&mut rig)?;

    let mut no_cupti = None;
    let measurement = match traced::measure(&mut rig) {
        Err(error) => {
            no_cupti = Some(traced::warn_of(error)?);
            events::measure(&mut rig, host)?
        }
        Ok(measurement) => measurement,
    };
    let Some(mut measurement) = measurement else {
        let warnings = [Warning::NoGpuWork].into_iter().chain(no_cupti);
        return Ok(GpuOutcome::NoWork(warnings.collect()));
    };

    let warnings = &mut measurement.warnings;
    warnings.splice(..0, rig.not_flushed.into_iter().chain(no_cupti));
    warnings.extend(gpu.throttling());
    warnings.extend(diagnosis::host_bound(host, measurement.median));
    if let Some(bytes) = options.bytes {
        warnings.extend(gpu.check_rate(bytes, measurement.median)?);
    }
    measurement.host = Some(host);
    measurement.elapsed = Some(elapsed);
    Ok(GpuOutcome::Measured(Box::new(measurement)))
}

pub(crate) fn measure_end_to_end<W: Workload>(
    gpu: &Gpu,
    workload: &mut W,
    options: &Options,
) -> Result<Measurement, Error<W::Error>> {
    let mut rig = Rig::new(gpu, workload, options)?;
    let mut measurement = synchronized::measure(&mut rig)?;
    measurement.warnings.extend(rig.not_flushed);
    Ok(measurement)
}
