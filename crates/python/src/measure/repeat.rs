//! The engine behind `kernroof.benchmark`, whose Python side has checked the arguments.

use kernroof::timing::{self, Options, Target};
use kernroof::units::Seconds;
use kernroof_cuda::{Device, Error, Stream};
use pyo3::prelude::*;

use super::callable::Callable;
use super::result::Measurement;
use super::{current_context, from_timing, other_profiler};
use crate::errors::from_cuda;
use crate::streams;

/// The devices, the host's time in each call, each device's, and the summary.
type Times = (Vec<u32>, Vec<f64>, Vec<Vec<f64>>, Measurement);

/// Times each call by itself. `devices=None` is the current GPU, or none if there is none.
#[pyfunction]
#[pyo3(signature = (function, samples, warm_up_calls, time_limit, devices, current_stream, /))]
pub fn repeat(
    function: &Bound<'_, PyAny>,
    samples: Option<usize>,
    warm_up_calls: usize,
    time_limit: f64,
    devices: Option<Vec<u32>>,
    current_stream: &Bound<'_, PyAny>,
) -> PyResult<Times> {
    let py = function.py();
    let mut callable = Callable::new(function, None)?;
    let devices = choose(devices).map_err(from_cuda)?;
    let target = if devices.is_empty() {
        Target::Cpu
    } else {
        let stream = current_stream.call0()?;
        let stream = (!stream.is_none()).then(|| streams::read(&stream));
        Target::Gpu {
            context: current_context().map_err(from_cuda)?,
            stream: stream.transpose()?.unwrap_or(Stream::DEFAULT),
        }
    };
    let mut options = Options {
        target,
        samples,
        time_limit: Seconds(time_limit),
        other_profiler: other_profiler(py),
        ..Options::default()
    };
    if time_limit.is_finite() {
        options.budget = options.time_limit;
    }
    let repeats =
        timing::repeat(&mut callable, &options, warm_up_calls, &devices).map_err(from_timing)?;
    let floats = |times: Vec<Seconds>| Vec::from_iter(times.into_iter().map(|time| time.0));
    Ok((
        devices.into_iter().map(Device::ordinal).collect(),
        floats(repeats.host),
        repeats.devices.into_iter().map(floats).collect(),
        Measurement::new(py, repeats.measurement, target)?,
    ))
}

/// Each device that is returned has a context, and so is waited for after every call.
fn choose(ordinals: Option<Vec<u32>>) -> kernroof_cuda::Result<Vec<Device>> {
    let Some(ordinals) = ordinals else {
        return match current_context() {
            Ok(context) => Ok(vec![context.device()?]),
            Err(Error::NoDriver { .. } | Error::NoDevice) => Ok(Vec::new()),
            Err(error) => Err(error),
        };
    };
    // Otherwise a device that is only named could become the one that calls run on.
    if !ordinals.is_empty() {
        current_context()?;
    }
    let open = |ordinal| Device::get(ordinal)?.primary_context()?.device();
    ordinals.into_iter().map(open).collect()
}
