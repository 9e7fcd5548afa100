//! The hardware counters of one launch, through CUPTI's range profiler.
//!
//! The counters take several passes. CUPTI replays the kernel for them, and restores the memory that
//! it wrote in between, so the program sees the effect of one launch. The profiler is enabled for
//! that launch alone. That costs 0.15 s each time, but while it is enabled, even if stopped, kernels
//! that are bound by memory take 16% longer on an H100.

mod api;
mod metrics;

use std::collections::HashMap;
use std::ffi::{CStr, c_int};
use std::sync::Arc;

use self::api::{Api, profiler_call};
use self::metrics::MetricSet;
pub use self::metrics::{Arithmetic, Counts};
use super::attachment::{Attachment, ignore};
use super::library::Cupti;
use crate::driver::Handle;
use crate::{Context, Error, Result};

/// `CUPTI_AutoRange`: each kernel is a range.
const RANGE_PER_KERNEL: c_int = 1;
/// `CUPTI_KernelReplay`.
const REPLAY_BY_CUPTI: c_int = 2;
/// One more than is wanted, so that a stray launch shows.
const RANGES: usize = 2;

/// Whether the counters of the GPU that `context` belongs to can be read.
pub fn check_counters(context: Context) -> Result<()> {
    let _current = context.enter()?;
    let _attachment = Attachment::new(ignore, false)?;
    Profiler::new()?.begin(context).map(drop)
}

/// The initialised profiler, with the metrics of each device that it has met.
pub(super) struct Profiler {
    api: Arc<Api>,
    metric_sets: HashMap<u32, Arc<MetricSet>>,
}

/// Counts the next launch in its context. It has to end before its profiler does.
pub(super) struct Session {
    api: Arc<Api>,
    metrics: Arc<MetricSet>,
    profiler: Handle,
    /// CUPTI writes to this until it is disabled.
    data: Vec<u8>,
    is_started: bool,
}

impl Profiler {
    pub fn new() -> Result<Self> {
        let api = Arc::new(Api::load()?);
        // SAFETY: the call has no pointers.
        unsafe { profiler_call!(api.Initialise {}) }?;
        let metric_sets = HashMap::new();
        Ok(Self { api, metric_sets })
    }

    /// `context` is current and idle.
    pub fn begin(&mut self, context: Context) -> Result<Session> {
        let (api, metrics) = (Arc::clone(&self.api), self.metrics(context)?);
        let context = context.handle;
        // SAFETY: the context is live.
        let enabled = unsafe { profiler_call!(api.Enable { context }) }?;
        let mut session = Session {
            api,
            metrics,
            profiler: enabled.profiler,
            data: Vec::new(),
            is_started: false,
        };
        session.start().map(|()| session)
    }

    fn metrics(&mut self, context: Context) -> Result<Arc<MetricSet>> {
        let (api, device) = (&self.api, Cupti::get()?.device_of(context)?);
        if let Some(metrics) = self.metric_sets.get(&device) {
            return Ok(Arc::clone(metrics));
        }
        let context = context.handle;
        // SAFETY: the context is live, the image has the size asked for, and the name is static.
        let metrics = unsafe {
            let chip = profiler_call!(api.ChipName { device: device as usize })?.name;
            let bytes = profiler_call!(api.Availability { context })?.bytes;
            let mut image = vec![0; bytes];
            profiler_call!(api.Availability { context, bytes, image: image.as_mut_ptr() })?;
            let chip = if chip.is_null() {
                c""
            } else {
                CStr::from_ptr(chip)
            };
            MetricSet::new(chip, &image)?
        };
        let metrics = Arc::new(metrics);
        self.metric_sets.insert(device, Arc::clone(&metrics));
        Ok(metrics)
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.metric_sets.clear();
        let api = &self.api;
        // SAFETY: the call has no pointers.
        let _ = unsafe { profiler_call!(api.Deinitialise {}) };
    }
}

impl Session {
    fn start(&mut self) -> Result<()> {
        let (api, profiler, names) = (&self.api, self.profiler, self.metrics.names());
        // SAFETY: the profiler is enabled. Each pointer comes with its own length, and the two
        // images outlive the profiler.
        unsafe {
            let bytes = profiler_call!(api.DataSize {
                profiler,
                names: names.as_ptr(),
                count: names.len(),
                ranges: RANGES,
                nodes: RANGES as u32,
            })?
            .bytes;
            self.data = vec![0; bytes];
            let data = self.data.as_mut_ptr();
            profiler_call!(api.ClearData { profiler, bytes, data })?;
            profiler_call!(api.Configure {
                profiler,
                configuration_bytes: self.metrics.configuration.len(),
                configuration: self.metrics.configuration.as_ptr(),
                data_bytes: bytes,
                data,
                range_mode: RANGE_PER_KERNEL,
                replay_mode: REPLAY_BY_CUPTI,
                ranges_per_pass: RANGES,
                levels: 1,
                first_level: 1,
                target_level: 1,
            })?;
            profiler_call!(api.Start { profiler })?;
        }
        self.is_started = true;
        Ok(())
    }

    /// The launch has been made, and has ended.
    pub fn finish(mut self) -> Result<Counts> {
        let (api, profiler) = (&self.api, self.profiler);
        self.is_started = false;
        let (data, bytes) = (self.data.as_ptr(), self.data.len());
        // SAFETY: the profiler is enabled, and the data are its own.
        let (dropped, ranges) = unsafe {
            profiler_call!(api.Stop { profiler })?;
            let dropped = profiler_call!(api.Decode { profiler })?.dropped;
            (
                dropped,
                profiler_call!(api.DataInfo { data, bytes })?.ranges,
            )
        };
        let what = match dropped + ranges {
            1 if ranges == 1 => return self.metrics.evaluate(&self.data),
            0 | 1 => "the profiler did not see it",
            _ => "other kernels ran beside it",
        };
        Err(Error::NotCounted { what })
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let (api, profiler) = (&self.api, self.profiler);
        // SAFETY: the profiler is enabled, and is not used again.
        unsafe {
            if self.is_started {
                let _ = profiler_call!(api.Stop { profiler });
            }
            let _ = profiler_call!(api.Disable { profiler });
        }
    }
}
