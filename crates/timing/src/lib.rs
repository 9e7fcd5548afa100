//! How long a call takes, on the GPU or the CPU, and how far to trust the answer.
//!
//! A *sampler* (in `cpu` and `gpu`) turns calls into times with one timer. `sampling` drives any
//! of them through warm-up to a stop, and `diagnosis` looks the samples over. A measurement always
//! gives a result: where the best timer cannot be had, a lesser one is used and a warning says so.
//!
//! ```
//! use kernroof_timing::{Options, Timer, measure};
//!
//! let numbers = vec![1.0_f64; 1000];
//! let mut sum = || _ = std::hint::black_box(numbers.iter().sum::<f64>());
//! let measurement = measure(&mut sum, &Options::cpu())?;
//! assert_eq!(measurement.timer, Timer::Cpu);
//! println!("{measurement}");
//! # Ok::<(), kernroof_timing::Error<std::convert::Infallible>>(())
//! ```

mod clock;
mod cpu;
mod diagnosis;
mod error;
mod gpu;
mod measurement;
mod options;
mod provenance;
mod sampling;
mod statistics;
mod stopping;
mod warning;
mod workload;

pub use cpu::{Calmest, Conditions, Unsteadiness};
pub use error::Error;
#[doc(hidden)]
pub use gpu::{Repeats, repeat};
pub use kernroof_cuda::{Context, Device, Error as CudaError, OperationKind, Stream};
pub use measurement::{KernelTime, Measurement, Timer};
pub use options::{Cache, Options, OtherProfiler, Rule, Target};
pub use provenance::Provenance;
pub use statistics::Interval;
pub use stopping::Stop;
pub use warning::Warning;
pub use workload::{Mark, Outcome, Workload, with_setup};

use clock::SystemClock;
use gpu::{Gpu, GpuOutcome};

/// Calls `workload` until its time is known.
///
/// The first call is never counted. An error from the workload ends the measurement and comes
/// back unchanged, with everything that was borrowed for timing given back.
pub fn measure<W: Workload>(
    workload: &mut W,
    options: &Options,
) -> Result<Measurement, Error<W::Error>> {
    let (_current, clock) = (options.enter()?, SystemClock::new());

    // This call compiles, loads and allocates. Only afterwards is it known whether CUDA is in use.
    workload.setup().map_err(Error::Workload)?;
    workload.run().map_err(Error::Workload)?;
    workload.finish().map_err(Error::Workload)?;

    let Some(gpu) = Gpu::for_target(options.target)? else {
        return cpu::measure(workload, options, &clock);
    };
    match gpu::measure(&gpu, workload, options)? {
        GpuOutcome::Measured(measurement) => Ok(*measurement),
        GpuOutcome::NoWork(warnings) => {
            // A cold cache was asked of the GPU, if at all, unless the CPU was left open as well.
            let cache = options
                .cache
                .filter(|_| options.target == Target::Automatic);
            let mut measurement = cpu::measure(workload, &Options { cache, ..*options }, &clock)?;
            measurement.warnings.splice(..0, warnings);
            Ok(measurement)
        }
    }
}

/// Times calls of `workload` on the host's clock alone, until every GPU in use is idle.
///
/// That is what a caller who needs the result waits for. There is no warm-up and no profiler is
/// attached, so a request for one sample makes exactly one call.
#[doc(hidden)]
pub fn measure_end_to_end<W: Workload>(
    workload: &mut W,
    options: &Options,
) -> Result<Measurement, Error<W::Error>> {
    let (_current, clock) = (options.enter()?, SystemClock::new());
    match Gpu::for_target(options.target)? {
        Some(gpu) => gpu::measure_end_to_end(&gpu, workload, options),
        None => cpu::measure_single_calls(workload, options, &clock),
    }
}
