//! The functions of CUPTI's profiler. Each takes one struct, which begins with its own size.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

use super::super::library::Cupti;
use crate::driver::Handle;
use crate::library::Library;
use crate::{Error, Result};

const INSUFFICIENT_PRIVILEGES: c_int = 35;
const VIRTUAL_DEVICE_INSUFFICIENT_PRIVILEGES: c_int = 40;

/// The parameters of one function.
pub(super) trait Parameters: Default {
    const FUNCTION: &str;
}

/// The size that CUPTI expects ends with the last field, before any padding.
macro_rules! parameters {
    ($($function:ident($name:ident { $($field:ident: $kind:ty),* $(,)? });)*) => {$(
        #[repr(C)]
        pub(super) struct $name {
            pub size: usize,
            pub private: usize,
            $(pub $field: $kind,)*
        }

        impl Default for $name {
            fn default() -> Self {
                let ends = [16, $(offset_of!(Self, $field) + size_of::<$kind>()),*];
                Self { size: ends[ends.len() - 1], private: 0, $($field: Default::default(),)* }
            }
        }

        impl Parameters for $name {
            const FUNCTION: &str = stringify!($function);
        }
    )*};
}

type Names = *const *const c_char;

parameters! {
    cuptiProfilerInitialize(Initialise {});
    cuptiProfilerDeInitialize(Deinitialise {});
    cuptiDeviceGetChipName(ChipName { device: usize, name: *const c_char });
    cuptiProfilerGetCounterAvailability(Availability { context: Handle, bytes: usize, image: *mut u8 });

    cuptiProfilerHostInitialize(OpenHost {
        profiler_kind: c_int, chip: *const c_char, availability: *const u8, host: Handle,
    });
    cuptiProfilerHostDeinitialize(CloseHost { host: Handle });
    cuptiProfilerHostGetBaseMetrics(BaseMetrics { host: Handle, kind: c_int, names: Names, count: usize });
    cuptiProfilerHostConfigAddMetrics(AddMetrics { host: Handle, names: Names, count: usize });
    cuptiProfilerHostGetConfigImageSize(ConfigurationSize { host: Handle, bytes: usize });
    cuptiProfilerHostGetConfigImage(Configuration { host: Handle, bytes: usize, image: *mut u8 });
    cuptiProfilerHostGetNumOfPasses(PassCount { bytes: usize, image: *const u8, passes: usize });
    cuptiProfilerHostEvaluateToGpuValues(Evaluate {
        host: Handle, data: *const u8, bytes: usize, range: usize,
        names: Names, count: usize, values: *mut f64,
    });

    cuptiRangeProfilerEnable(Enable { context: Handle, profiler: Handle });
    cuptiRangeProfilerDisable(Disable { profiler: Handle });
    cuptiRangeProfilerGetCounterDataSize(DataSize {
        profiler: Handle, names: Names, count: usize, ranges: usize, nodes: u32, bytes: usize,
    });
    cuptiRangeProfilerCounterDataImageInitialize(ClearData { profiler: Handle, bytes: usize, data: *mut u8 });
    cuptiRangeProfilerSetConfig(Configure {
        profiler: Handle, configuration_bytes: usize, configuration: *const u8,
        data_bytes: usize, data: *mut u8, range_mode: c_int, replay_mode: c_int,
        ranges_per_pass: usize, levels: u16, first_level: u16, pass: usize, target_level: u16,
    });
    cuptiRangeProfilerStart(Start { profiler: Handle });
    cuptiRangeProfilerStop(Stop { profiler: Handle, pass: usize, target_level: usize, is_complete: u8 });
    cuptiRangeProfilerDecodeData(Decode { profiler: Handle, dropped: usize });
    cuptiRangeProfilerGetCounterDataInfo(DataInfo { data: *const u8, bytes: usize, ranges: usize });

    cuptiPmSamplingEnable(EnableSampler { device: usize, sampler: Handle });
    cuptiPmSamplingDisable(DisableSampler { sampler: Handle });
    cuptiPmSamplingSetConfig(ConfigureSampler {
        sampler: Handle, configuration_bytes: usize, configuration: *const u8,
        buffer_bytes: usize, interval: u64, trigger: c_int, append_mode: c_int,
    });
    cuptiPmSamplingStart(StartSampler { sampler: Handle });
    cuptiPmSamplingStop(StopSampler { sampler: Handle });
    cuptiPmSamplingGetCounterDataSize(SamplesSize { sampler: Handle, names: Names, count: usize, samples: u32, bytes: usize });
    cuptiPmSamplingCounterDataImageInitialize(ClearSamples { sampler: Handle, bytes: usize, data: *mut u8 });
    cuptiPmSamplingDecodeData(DecodeSamples { sampler: Handle, data: *mut u8, bytes: usize, ending: c_int, overflow: u8 });
    cuptiPmSamplingGetCounterDataInfo(SamplesInfo { data: *const u8, bytes: usize, room: usize, begun: usize, complete: usize });
    cuptiPmSamplingCounterDataGetSampleInfo(SampleTimes {
        sampler: Handle, data: *const u8, bytes: usize, index: usize, start: u64, end: u64,
    });

    cuptiPCSamplingEnable(EnablePcs { context: Handle });
    cuptiPCSamplingDisable(DisablePcs { context: Handle });
    cuptiPCSamplingGetNumStallReasons(ReasonCount { context: Handle, count: *mut usize });
    cuptiPCSamplingGetStallReasons(Reasons { context: Handle, count: usize, numbers: *mut u32, names: *mut *mut u8 });
    cuptiPCSamplingSetConfigurationAttribute(ConfigurePcs { context: Handle, count: usize, settings: *mut c_void });
    cuptiPCSamplingStart(StartPcs { context: Handle });
    cuptiPCSamplingStop(StopPcs { context: Handle });
    cuptiPCSamplingGetData(ReadPcs { context: Handle, samples: *mut c_void });

    cuptiSassMetricsGetProperties(SassMetric { chip: *const c_char, name: *const c_char, id: u64, texts: [usize; 2] });
    cuptiSassMetricsSetConfig(ConfigureSass { count: usize, metrics: *mut c_void, device: u32 });
    cuptiSassMetricsEnable(EnableSass { context: Handle, is_lazy: u8 });
    cuptiSassMetricsDisable(DisableSass { context: Handle, dropped: usize });
    cuptiSassMetricsGetDataProperties(SassSize { context: Handle, count: usize, instances: usize });
    cuptiSassMetricsFlushData(ReadSass { context: Handle, count: usize, instances: usize, places: *mut c_void });
}

/// CUPTI with its profiler.
pub(super) struct Api {
    cupti: &'static Cupti,
    library: Library,
}

impl Api {
    pub fn load() -> Result<Self> {
        let cupti = Cupti::get()?;
        let path = &cupti.info.path;
        // CUPTI asks the loader for these by name, and a wheel's folder is not on its path.
        for name in ["libnvperf_host.so", "libnvperf_target.so"] {
            let _ = Library::open(path.with_file_name(name));
        }
        let library = Library::open(path).map_err(|error| Error::CountersUnsupported {
            reason: error.to_string(),
        })?;
        let api = Self { cupti, library };
        api.function::<Enable>().map(|_| api)
    }

    fn function<P: Parameters>(&self) -> Result<unsafe extern "C" fn(*mut P) -> c_int> {
        // SAFETY: every function of the profiler has this signature.
        unsafe { self.library.function(P::FUNCTION) }.map_err(|_| Error::CountersNeedNewerCupti {
            found: self.cupti.info.version,
        })
    }

    /// Returns the parameters, with those that the function writes filled in.
    ///
    /// # Safety
    /// Handles are live, and each pointer is valid for the size or count beside it.
    pub unsafe fn call<P: Parameters>(&self, mut parameters: P) -> Result<P> {
        // SAFETY: the caller's promise.
        match unsafe { self.function()?(&mut parameters) } {
            INSUFFICIENT_PRIVILEGES | VIRTUAL_DEVICE_INSUFFICIENT_PRIVILEGES => {
                Err(Error::CountersForbidden)
            }
            status => match self.cupti.check(P::FUNCTION, status) {
                Err(Error::Cupti { call, name }) => Err(Error::CountersUnsupported {
                    reason: format!("{call} failed with {name}"),
                }),
                outcome => outcome.map(|()| parameters),
            },
        }
    }
}

/// Calls the function whose parameters are given. The fields that are left out are zero.
macro_rules! profiler_call {
    ($api:ident.$name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $api.call($crate::cupti::counters::api::$name { $($field $(: $value)?,)* ..Default::default() })
    };
}
pub(super) use profiler_call;
