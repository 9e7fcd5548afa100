//! Hardware counters, through CUPTI's range profiler and, for graphs, its sampler.
//!
//! A [`Session`] counts one [`Pass`] of every kernel that is launched while it runs, and no kernel runs
//! twice for it. On an H200 it takes 0.35 s to open and close, 30 ms to stop and start again, and 1.3 ms
//! for each launch. It cannot be paused. CUPTI ignores a second configuration, so each pass needs a session of its own.
//! While one is open, even if stopped, kernels that are bound by memory take 16% longer on an H100.

mod api;
mod counts;
mod details;
mod inspection;
mod metrics;
mod sampling;

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_int};
use std::sync::Arc;

use self::api::{Api, profiler_call};
pub use self::counts::{Arithmetic, Counts, Pass, TensorCounter};
pub use self::details::{Accesses, Pipes};
pub(super) use self::inspection::Inspector;
pub use self::inspection::{Inspection, Tallies, Tally};
use self::metrics::MetricSet;
pub(super) use self::sampling::{Sample, Sampler, share_out};
use super::attachment::{Attachment, ignore};
use super::library::Cupti;
use crate::driver::Handle;
use crate::{Context, Error, Result};

/// With this variable set, the counters are refused as by a driver that keeps them for administrators.
const WITHHOLD: &str = "KERNROOF_WITHHOLD_COUNTERS";
/// `CUPTI_AutoRange`: each kernel is a range.
const RANGE_PER_KERNEL: c_int = 1;
/// `CUPTI_KernelReplay` and `CUPTI_UserReplay`.
const REPLAY_BY_CUPTI: c_int = 2;
const NO_REPLAY: c_int = 3;
/// The launches between a start and a stop. Room for more makes each session dearer.
pub(super) const MOST_LAUNCHES: usize = 63;

/// Whether the counters of the GPU that `context` belongs to can be read.
pub fn check_counters(context: Context) -> Result<()> {
    let _current = context.enter()?;
    let _attachment = Attachment::new(ignore, false)?;
    Profiler::new()?.open(context, Pass::Traffic)?.start()
}

struct Chip {
    name: CString,
    availability: Vec<u8>,
}

/// The initialised profiler, with the chips and metrics that it has met.
pub(super) struct Profiler {
    api: Arc<Api>,
    chips: HashMap<u32, Chip>,
    metric_sets: HashMap<(u32, Pass), Arc<MetricSet>>,
}

/// It has to end before its profiler does, and while its context is current.
pub(super) struct Session {
    pub context: Context,
    pub pass: Pass,
    api: Arc<Api>,
    metrics: Arc<MetricSet>,
    profiler: Handle,
    /// CUPTI writes to this until it is disabled.
    data: Vec<u8>,
    is_started: bool,
}

impl Profiler {
    pub fn new() -> Result<Self> {
        if std::env::var_os(WITHHOLD).is_some_and(|value| !value.is_empty()) {
            return Err(Error::CountersForbidden);
        }
        let api = Arc::new(Api::load()?);
        // SAFETY: the call has no pointers.
        unsafe { profiler_call!(api.Initialise {}) }?;
        Ok(Self {
            api,
            chips: HashMap::new(),
            metric_sets: HashMap::new(),
        })
    }

    /// `context` is current and idle, and has no other session.
    pub fn open(&mut self, context: Context, pass: Pass) -> Result<Session> {
        let (api, metrics) = (Arc::clone(&self.api), self.metrics(context, pass)?);
        // SAFETY: the context is live.
        let enabled = unsafe { profiler_call!(api.Enable { context: context.handle }) }?;
        let mut session = Session {
            context,
            pass,
            api,
            metrics,
            profiler: enabled.profiler,
            data: Vec::new(),
            is_started: false,
        };
        session.configure().map(|()| session)
    }

    /// Likewise.
    pub fn inspect(&self, context: Context, inspection: Inspection) -> Result<Inspector> {
        Inspector::open(&self.api, context, inspection)
    }

    fn metrics(&mut self, context: Context, pass: Pass) -> Result<Arc<MetricSet>> {
        let device = Cupti::get()?.device_of(context)?;
        if let Some(metrics) = self.metric_sets.get(&(device, pass)) {
            return Ok(Arc::clone(metrics));
        }
        if !self.chips.contains_key(&device) {
            self.chips.insert(device, self.chip(context, device)?);
        }
        let Chip { name, availability } = &self.chips[&device];
        // That account is of the range profiler's counters.
        let availability = if pass == Pass::Samples {
            &[][..]
        } else {
            availability
        };
        let metrics = Arc::new(MetricSet::new(pass, name, availability)?);
        self.metric_sets
            .insert((device, pass), Arc::clone(&metrics));
        Ok(metrics)
    }

    fn chip(&self, context: Context, device: u32) -> Result<Chip> {
        let (api, context) = (&self.api, context.handle);
        // SAFETY: the context is live, the image has the size asked for, and the name is static.
        unsafe {
            let name = profiler_call!(api.ChipName { device: device as usize })?.name;
            let bytes = profiler_call!(api.Availability { context })?.bytes;
            let mut availability = vec![0; bytes];
            profiler_call!(api.Availability { context, bytes, image: availability.as_mut_ptr() })?;
            let name = name
                .as_ref()
                .map_or(c"", |name| CStr::from_ptr(name))
                .into();
            Ok(Chip { name, availability })
        }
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
    fn configure(&mut self) -> Result<()> {
        let (api, profiler, names) = (&self.api, self.profiler, self.metrics.names());
        let is_replay = self.pass == Pass::Replay;
        // One more than is wanted, so that a stray launch shows.
        let ranges = 1 + if is_replay { 1 } else { MOST_LAUNCHES };
        // SAFETY: the profiler is enabled. Each pointer comes with its own length, and the two
        // images outlive the profiler.
        unsafe {
            let bytes = profiler_call!(api.DataSize {
                profiler,
                names: names.as_ptr(),
                count: names.len(),
                ranges,
                nodes: ranges as u32,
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
                replay_mode: if is_replay { REPLAY_BY_CUPTI } else { NO_REPLAY },
                ranges_per_pass: ranges,
                levels: 1,
                first_level: 1,
                target_level: 1,
            })
            .map(drop)
        }
    }

    pub fn tensor_counters(&self) -> Arc<[TensorCounter]> {
        self.metrics.tensor_counters[..].into()
    }

    pub fn is_started(&self) -> bool {
        self.is_started
    }

    pub fn start(&mut self) -> Result<()> {
        let (api, profiler) = (&self.api, self.profiler);
        // SAFETY: the profiler is enabled and configured.
        unsafe { profiler_call!(api.Start { profiler }) }?;
        self.is_started = true;
        Ok(())
    }

    /// The counts of each of the `launches` since the start, which have ended.
    pub fn stop(&mut self, launches: usize) -> Result<Vec<Result<Counts>>> {
        let (api, profiler) = (&self.api, self.profiler);
        self.is_started = false;
        let (data, bytes) = (self.data.as_mut_ptr(), self.data.len());
        // SAFETY: the profiler is enabled, and the data are its own.
        let (dropped, ranges) = unsafe {
            profiler_call!(api.Stop { profiler })?;
            let dropped = profiler_call!(api.Decode { profiler })?.dropped;
            (
                dropped,
                profiler_call!(api.DataInfo { data, bytes })?.ranges,
            )
        };
        let counts =
            (0..ranges).map(|range| self.metrics.evaluate(&self.data, range).map(own_writes));
        let counts = counts.collect();
        // SAFETY: as above.
        unsafe { profiler_call!(api.ClearData { profiler, bytes, data }) }?;
        let what = if dropped + ranges > launches {
            "other kernels ran beside it"
        } else if ranges < launches {
            "the profiler did not see it"
        } else {
            return Ok(counts);
        };
        Err(Error::NotCounted { what })
    }
}

/// Writes to memory beyond those to L2 were left dirty there by earlier work.
fn own_writes(mut counts: Counts) -> Counts {
    counts.l2_read = counts.l2_read.min(counts.l2);
    counts.memory_written = counts.memory_written.min(counts.l2 - counts.l2_read);
    counts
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
