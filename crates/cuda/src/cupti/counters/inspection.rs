//! What each instruction of one launch did, through CUPTI's PC sampling and SASS metrics.
//!
//! Neither collects beside a session of the counters. On an H200, sampling takes 0.15 s to start and end, and
//! does not slow the kernel. Counting patches the kernel, which then takes up to 100 times as long.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_int};
use std::mem::offset_of;
use std::sync::Arc;

use kernroof_units::Seconds;

use super::super::library::Cupti;
use super::super::records::CONCURRENT_KERNEL;
use super::api::{Api, ReadSass, profiler_call};
use crate::{Context, Result};

/// Of a large GPU: the cycles of all its multiprocessors in a second.
const CYCLES: f64 = 2.5e11;
const SAMPLES_OF_A_LAUNCH: f64 = 2e5;
const PERIODS: [f64; 2] = [5.0, 31.0];
/// A sample takes about 16 bytes.
const HARDWARE_BUFFER: usize = 64 << 20;
const SCRATCH_BUFFER: usize = 8 << 20;
const WORKERS_SLEEP_MS: usize = 5;
const PLACES_OF_A_BUFFER: usize = 2048;
const MOST_BUFFERS: usize = 256;
const LONGEST_REASON: usize = 128;
const STALLED: &str = "smsp__pcsamp_warps_issue_stalled_";

type Figure = fn(&mut Tally) -> &mut u64;

#[rustfmt::skip]
const METRICS: [(&CStr, Figure); 6] = [
    (c"smsp__sass_inst_executed", |tally| &mut tally.executed),
    (c"smsp__sass_thread_inst_executed_pred_on", |tally| &mut tally.lanes),
    (c"smsp__sass_sectors_mem_global", |tally| &mut tally.sectors),
    (c"smsp__sass_sectors_mem_global_ideal", |tally| &mut tally.needed_sectors),
    (c"smsp__sass_l1tex_pipe_lsu_wavefronts_mem_shared", |tally| &mut tally.wavefronts),
    (c"smsp__sass_l1tex_pipe_lsu_wavefronts_mem_shared_ideal", |tally| &mut tally.needed_wavefronts),
];

/// A way to look into a launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inspection {
    /// Samples where the warps are, and why they wait. The launch is timed as well.
    Samples {
        /// The binary logarithm of the cycles between two samples.
        period: u8,
    },
    /// Counts what each instruction does.
    Counts,
}

/// What one instruction did in a launch. What an inspection leaves out is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The samples of warps that waited here for global or local memory.
    pub memory_waits: u64,
    /// Those that waited for shared memory, or for another result of varying latency.
    pub short_waits: u64,
    /// Those that waited at the barrier before.
    pub barrier_waits: u64,
    /// Those that waited for their stores, in order to end.
    pub store_waits: u64,
    /// All other samples.
    pub other_samples: u64,
    /// By whole warps.
    pub executed: u64,
    /// By threads.
    pub lanes: u64,
    /// Those of global memory.
    pub sectors: u64,
    /// Those that would hold the same bytes.
    pub needed_sectors: u64,
    /// Those of shared memory.
    pub wavefronts: u64,
    /// Those that it would take without bank conflicts.
    pub needed_wavefronts: u64,
}

/// By the offsets of the instructions in their kernel.
pub type Tallies = BTreeMap<u64, Tally>;

impl Inspection {
    /// Enough samples of a launch that takes this long, and not so many that reading them takes long.
    pub fn samples_for(time: Seconds) -> Self {
        let period = (time.0 * CYCLES / SAMPLES_OF_A_LAUNCH).log2().ceil();
        Self::Samples {
            period: period.clamp(PERIODS[0], PERIODS[1]) as u8,
        }
    }
}

/// `CUpti_PCSamplingConfigurationInfo`.
#[repr(C)]
struct Setting {
    attribute: c_int,
    status: c_int,
    values: [usize; 3],
}

/// `CUpti_PCSamplingStallReason`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Stall {
    reason: u32,
    samples: u32,
}

/// `CUpti_PCSamplingPCData`, as it is since CUDA 12.4.
#[repr(C)]
#[derive(Default)]
struct SampledPlace {
    size: usize,
    cubin: u64,
    offset: u64,
    function_index: [u32; 2],
    function: *const c_char,
    stall_count: usize,
    stalls: *mut Stall,
    correlation: u32,
}

/// `CUpti_PCSamplingData`.
#[repr(C)]
#[derive(Default)]
struct Samples {
    size: usize,
    room: usize,
    all: u64,
    dropped: u64,
    filled: usize,
    remaining: usize,
    range: u64,
    places: *mut SampledPlace,
    of_others: u64,
    is_full: u8,
}

/// `CUpti_SassMetrics_Config`.
#[repr(C)]
struct Metric {
    id: u64,
    granularity: u8,
}

/// `CUpti_SassMetrics_InstanceValue`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Value {
    metric: u64,
    value: u64,
}

/// `CUpti_SassMetrics_Data`.
#[repr(C)]
#[derive(Default)]
struct CountedPlace {
    size: usize,
    private: usize,
    cubin: u32,
    function_index: u32,
    function: *const c_char,
    offset: u32,
    values: *mut Value,
}

/// What CUPTI writes samples to. Each part points into the next.
struct Buffer {
    head: Box<Samples>,
    places: Vec<SampledPlace>,
    stalls: Vec<Stall>,
    reasons: usize,
}

impl Buffer {
    fn new(reasons: usize) -> Self {
        let mut stalls = vec![Stall::default(); PLACES_OF_A_BUFFER * reasons];
        let mut places = Vec::from_iter(stalls.chunks_mut(reasons).map(|stalls| SampledPlace {
            size: size_of::<SampledPlace>(),
            stalls: stalls.as_mut_ptr(),
            ..SampledPlace::default()
        }));
        let head = Box::new(Samples {
            size: size_of::<Samples>(),
            room: places.len(),
            places: places.as_mut_ptr(),
            ..Samples::default()
        });
        Self {
            head,
            places,
            stalls,
            reasons,
        }
    }
}

/// It has to end before its profiler does, and while its context is current.
pub(in crate::cupti) struct Inspector {
    pub context: Context,
    pub inspection: Inspection,
    api: Arc<Api>,
    /// By the numbers of the reasons or the metrics.
    figures: BTreeMap<u64, Figure>,
    /// CUPTI keeps the first for what is left at the end, and wants another to be read.
    buffers: Vec<Buffer>,
}

// SAFETY: its pointers are into its own buffers.
unsafe impl Send for Inspector {}

impl Inspector {
    /// `context` is current and idle, and has no session.
    pub(super) fn open(api: &Arc<Api>, context: Context, inspection: Inspection) -> Result<Self> {
        if inspection != Inspection::Counts {
            // SAFETY: the context is live.
            unsafe { profiler_call!(api.EnablePcs { context: context.handle }) }?;
        }
        let mut inspector = Self {
            context,
            inspection,
            api: Arc::clone(api),
            figures: BTreeMap::new(),
            buffers: Vec::new(),
        };
        match inspection {
            Inspection::Samples { period } => inspector.configure_samples(period),
            Inspection::Counts => inspector.configure_counts(),
        }?;
        Ok(inspector)
    }
}

fn figure_of(reason: &str) -> Option<Figure> {
    Some(match reason.strip_prefix(STALLED)? {
        // These count some of the same samples again.
        reason if reason.ends_with("_not_issued") => return None,
        "long_scoreboard" => |tally| &mut tally.memory_waits,
        "short_scoreboard" => |tally| &mut tally.short_waits,
        "barrier" => |tally| &mut tally.barrier_waits,
        "drain" => |tally| &mut tally.store_waits,
        _ => |tally| &mut tally.other_samples,
    })
}

/// # Safety
/// `function` is null or a C string.
unsafe fn is_named(function: *const c_char, symbol: &str) -> bool {
    // SAFETY: the caller's promise.
    !function.is_null() && unsafe { CStr::from_ptr(function) }.to_bytes() == symbol.as_bytes()
}

impl Inspector {
    fn configure_samples(&mut self, period: u8) -> Result<()> {
        let (api, context, mut count) = (&self.api, self.context.handle, 0);
        // SAFETY: sampling is enabled, and the pointer is to a live integer.
        unsafe { profiler_call!(api.ReasonCount { context, count: &raw mut count }) }?;
        let (mut numbers, mut texts) = (vec![0; count], vec![[0u8; LONGEST_REASON]; count]);
        let mut names = Vec::from_iter(texts.iter_mut().map(|text| text.as_mut_ptr()));
        // SAFETY: both lists have `count` members, and each name has the room that CUPTI states.
        unsafe {
            profiler_call!(api.Reasons { context, count, numbers: numbers.as_mut_ptr(), names: names.as_mut_ptr() })
        }?;
        for (&number, text) in numbers.iter().zip(&texts) {
            let name = CStr::from_bytes_until_nul(text).unwrap_or_default();
            let figure = figure_of(&name.to_string_lossy());
            self.figures
                .extend(figure.map(|figure| (number.into(), figure)));
        }
        self.buffers = vec![Buffer::new(count.max(1)), Buffer::new(count.max(1))];
        let setting = |attribute, first, second| Setting {
            attribute,
            status: 0,
            values: [first, second, 0],
        };
        // The attributes are those of `CUpti_PCSamplingConfigurationAttributeType`.
        let (is_continuous, has_start_and_stop) = (1, 1);
        let mut settings = [
            setting(1, period.into(), 0),
            setting(5, is_continuous, 0),
            setting(4, HARDWARE_BUFFER, 0),
            setting(3, SCRATCH_BUFFER, 0),
            setting(6, has_start_and_stop, 0),
            setting(8, &raw mut *self.buffers[0].head as usize, 0),
            setting(9, WORKERS_SLEEP_MS, 0),
            setting(2, count, numbers.as_ptr() as usize),
        ];
        // SAFETY: the settings come with their number, and the buffer lives until sampling is disabled.
        unsafe {
            profiler_call!(api.ConfigurePcs { context, count: settings.len(), settings: settings.as_mut_ptr().cast() })
        }
        .map(drop)
    }

    /// CUPTI 13.0 takes one configuration in the life of a process, even if that is unset. So it is left
    /// in place, and only the start can tell whether there is one.
    fn configure_counts(&mut self) -> Result<()> {
        let (api, device) = (&self.api, Cupti::get()?.device_of(self.context)?);
        // SAFETY: all names are static, and the metrics come with their number.
        unsafe {
            let chip = profiler_call!(api.ChipName { device: device as usize })?.name;
            let mut metrics = Vec::new();
            for (name, figure) in METRICS {
                let id = profiler_call!(api.SassMetric { chip, name: name.as_ptr() })?.id;
                self.figures.insert(id, figure);
                metrics.push(Metric { id, granularity: 0 });
            }
            let _ = profiler_call!(api.ConfigureSass { count: metrics.len(), metrics: metrics.as_mut_ptr().cast(), device });
        }
        Ok(())
    }

    /// Comes before a launch. The context is idle.
    pub fn start(&mut self) -> Result<()> {
        let (api, context, cupti) = (&self.api, self.context.handle, Cupti::get()?);
        if self.inspection != Inspection::Counts {
            // SAFETY: sampling is enabled and configured.
            return unsafe { profiler_call!(api.StartPcs { context }) }.map(drop);
        }
        // All counts are zero for a kernel that has a record.
        cupti.set_recording(CONCURRENT_KERNEL, false)?;
        // SAFETY: the context is live.
        let started = unsafe { profiler_call!(api.EnableSass { context, is_lazy: 1 }) };
        started
            .map(drop)
            .inspect_err(|_| _ = cupti.set_recording(CONCURRENT_KERNEL, true))
    }

    /// Waits for the launch since the start, which was of the kernel with that symbol.
    pub fn finish(&mut self, symbol: &str) -> Result<Tallies> {
        let (api, context) = (Arc::clone(&self.api), self.context.handle);
        let ended = self.context.synchronize();
        if self.inspection != Inspection::Counts {
            // SAFETY: sampling has been started.
            unsafe { profiler_call!(api.StopPcs { context }) }?;
            return ended.and_then(|()| self.read_samples(symbol));
        }
        let tallies = ended.and_then(|()| self.read_counts(symbol));
        // SAFETY: counting is enabled. This restores the kernel's code.
        let restored = unsafe { profiler_call!(api.DisableSass { context }) };
        Cupti::get()?.set_recording(CONCURRENT_KERNEL, true)?;
        restored.and(tallies)
    }

    fn read_samples(&mut self, symbol: &str) -> Result<Tallies> {
        let (api, context, mut tallies) = (&self.api, self.context.handle, Tallies::new());
        let buffer = &mut self.buffers[1];
        for _ in 0..MOST_BUFFERS {
            // SAFETY: the buffer has the room that it states.
            unsafe {
                profiler_call!(api.ReadPcs { context, samples: (&raw mut *buffer.head).cast() })
            }?;
            let places = buffer
                .places
                .iter()
                .zip(buffer.stalls.chunks(buffer.reasons));
            for (place, stalls) in places.take(buffer.head.filled) {
                // SAFETY: CUPTI has stored a name that it does not free.
                if unsafe { is_named(place.function, symbol) } {
                    let tally = tallies.entry(place.offset).or_default();
                    for stall in stalls.iter().take(place.stall_count) {
                        if let Some(figure) = self.figures.get(&stall.reason.into()) {
                            *figure(tally) += u64::from(stall.samples);
                        }
                    }
                }
            }
            if buffer.head.filled + buffer.head.remaining == 0 {
                break;
            }
        }
        Ok(tallies)
    }

    fn read_counts(&self, symbol: &str) -> Result<Tallies> {
        let (api, context, mut tallies) = (&self.api, self.context.handle, Tallies::new());
        // SAFETY: counting is enabled.
        let size = unsafe { profiler_call!(api.SassSize { context }) }?;
        let (count, instances) = (size.count, size.instances);
        if count == 0 || instances == 0 {
            return Ok(tallies);
        }
        let mut values = vec![Value::default(); count * instances];
        let mut places = Vec::from_iter(values.chunks_mut(instances).map(|values| CountedPlace {
            size: size_of::<CountedPlace>(),
            values: values.as_mut_ptr(),
            ..CountedPlace::default()
        }));
        // The size that CUPTI's header gives these parameters leaves out the last.
        let size = offset_of!(ReadSass, places);
        // SAFETY: there are `count` places, each with room for its instances.
        unsafe {
            profiler_call!(api.ReadSass { size, context, count, instances, places: places.as_mut_ptr().cast() })
        }?;
        for (place, values) in places.iter().zip(values.chunks(instances)) {
            // SAFETY: CUPTI has stored a name, which lasts while counting is enabled.
            if unsafe { is_named(place.function, symbol) } {
                let tally = tallies.entry(place.offset.into()).or_default();
                for value in values {
                    if let Some(figure) = self.figures.get(&value.metric) {
                        *figure(tally) += value.value;
                    }
                }
            }
        }
        Ok(tallies)
    }
}

impl Drop for Inspector {
    fn drop(&mut self) {
        let (api, context) = (&self.api, self.context.handle);
        if self.inspection != Inspection::Counts {
            // SAFETY: sampling is enabled, and its buffer is still there.
            let _ = unsafe { profiler_call!(api.DisablePcs { context }) };
        }
    }
}
