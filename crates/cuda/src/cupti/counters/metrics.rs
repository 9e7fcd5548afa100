//! Which counters are read, and what they add up to.
//!
//! Chips name their counters differently. The tables have every name that is known, and a chip's
//! [`MetricSet`] takes those that it has. No chip has two in one set that count the same event.

use std::collections::HashSet;
use std::ffi::{CStr, CString, c_char, c_int};
use std::slice;

use kernroof_units::Flops;

use super::api::{Api, profiler_call};
use super::counts::{Arithmetic, Counts, Pass, SECTOR_BYTES, TensorCounter};
use super::details::{ACCESSES, PIPES};
use crate::driver::Handle;
use crate::library::text_at;
use crate::{Error, Result};

/// `CUPTI_PROFILER_TYPE_PM_SAMPLING`.
const FOR_SAMPLING: c_int = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Quantity {
    Time,
    MemoryRead,
    MemoryWritten,
    L2,
    L2Read,
    Operations(Arithmetic),
    Instructions,
    Occupancy,
    IssueShare,
    TensorShare,
    /// By its place in [`PIPES`].
    Pipe(usize),
    /// By its place in [`ACCESSES`].
    Access(usize),
}

/// A counter, how its instances are combined, and what one unit of it adds to a quantity.
struct Metric {
    counter: String,
    rollup: &'static str,
    quantity: Quantity,
    factor: f64,
}

/// The counters of the tensor cores that may fit a pass, by format.
#[rustfmt::skip]
const TENSOR_PATHS: [(&str, &[&str]); 7] = [
    ("bf16", &["src_bf16_dst_fp32"]),
    ("tf32", &["src_tf32_dst_fp32"]),
    ("fp16", &["op_hgmma_src_fp16", "op_hmma_src_fp16_dst_fp32", "src_fp16_dst_fp32", "src_fp16_bf16_tf32_dst_fp32", "op_hmma_src_fp16_dst_fp16", "src_fp16_dst_fp16"]),
    ("fp8", &["src_fp8", "src_fp8_dst_fp32", "src_fp8_dst_fp16", "src_fp4_fp6_fp8_dst_fp32", "src_fp4_fp6_fp8_dst_fp16"]),
    ("fp64", &["src_fp64"]),
    ("fp4", &["src_fp4_dst_fp32", "src_fp4_fp6_dst_fp32", "src_fp4_fp6_dst_fp16"]),
    ("int8", &["op_igmma_src_int8", "op_imma_src_int8_sparsity_off", "src_int8_sparsity_off", "src_int8"]),
];

/// Those that a pass can do without come last, and the least useful is the very last.
#[rustfmt::skip]
fn known_metrics(pass: Pass) -> Vec<Metric> {
    use {Arithmetic::*, Quantity::*};
    let metric = |counter: &str, rollup, quantity, factor| Metric { counter: counter.into(), rollup, quantity, factor };
    let sum = |counter: &str, quantity, factor| metric(counter, "sum", quantity, factor);
    let share = |counter: &str, quantity| metric(counter, "avg.pct_of_peak_sustained_elapsed", quantity, 0.01);
    let on_path = |format, path| sum(&format!("sm__ops_path_tensor_{path}"), Operations(Tensor(format)), 1.0);
    let time = sum("gpu__time_duration", Time, 1e-9);
    let bytes = [
        sum("dram__bytes_read", MemoryRead, 1.0),
        sum("dram__bytes_op_read", MemoryRead, 1.0),
        sum("dram__bytes_write", MemoryWritten, 1.0),
        sum("dram__bytes_op_write", MemoryWritten, 1.0),
        // Without the traffic between L2's partitions, which the measured rates leave out too.
        sum("lts__t_sectors_srcunit_tex", L2, SECTOR_BYTES),
    ];
    let of_ranges = [
        share("sm__pipe_tensor_cycles_active", TensorShare),
        share("smsp__inst_executed", IssueShare),
        metric("sm__warps_active", "avg.pct_of_peak_sustained_active", Occupancy, 0.01),
        sum("lts__t_sectors_srcunit_tex_op_read", L2Read, SECTOR_BYTES),
    ];
    let of_samples = [
        share("sm__pipe_tensor_cycles_active_realtime", TensorShare),
        share("smsp__issue_active", IssueShare),
        share("sm__warps_active_realtime", Occupancy),
    ];
    // Instructions on 16 bits, and those that end in 2, work on pairs.
    let instructions = [
        ("hadd", Float16, 2.0), ("hmul", Float16, 2.0), ("hfma", Float16, 4.0),
        ("fadd", Float32, 1.0), ("fmul", Float32, 1.0), ("ffma", Float32, 2.0),
        ("fadd2", Float32, 2.0), ("fmul2", Float32, 2.0), ("ffma2", Float32, 4.0),
        ("dadd", Float64, 1.0), ("dmul", Float64, 1.0), ("dfma", Float64, 2.0),
    ].map(|(name, kind, factor)| sum(&format!("smsp__sass_thread_inst_executed_op_{name}_pred_on"), Operations(kind), factor));
    let paths = TENSOR_PATHS.into_iter().flat_map(|(format, paths)| paths.iter().map(move |&path| (format, path)));
    let totals = paths.filter(|(_, path)| path.starts_with("src") && !path.contains("sparsity")).chain([("fp16", "src_fp16")]);
    let executed = sum("smsp__inst_executed", Instructions, 1.0);
    let pipes = PIPES.iter().enumerate().map(|(at, pipe)| metric(pipe.counter, pipe.rollup, Pipe(at), pipe.factor));
    let accesses = ACCESSES.iter().enumerate().map(|(at, access)| sum(&format!("smsp__sass_{}", access.counter), Access(at), access.factor));
    match pass {
        Pass::Traffic => [time].into_iter().chain(bytes).chain(of_ranges).chain([executed]).chain(pipes).collect(),
        Pass::Instructions => instructions.into_iter().chain([sum("smsp__sass_inst_executed", Instructions, 1.0)]).collect(),
        Pass::Accesses => instructions.into_iter().chain(accesses).collect(),
        Pass::Tensor(counter) => vec![on_path(counter.format, counter.path), time],
        Pass::Replay => ([time, executed].into_iter().chain(bytes).chain(of_ranges).chain(pipes).chain(instructions).chain(accesses))
            .chain(totals.map(|(format, path)| on_path(format, path))).collect(),
        Pass::Samples => bytes.into_iter().chain(of_samples).collect(),
    }
}

/// What stands in for the bytes of memory on chips that share the CPU's, such as Orin, Thor and
/// GB10. The counters of their memory controllers, `mcc__*`, give only shares of the peak, and GB10
/// has none. So reads are the sectors that L2 fetches, and writes all that it is given.
fn shared_memory_metrics() -> [Metric; 2] {
    [
        ("lts__d_sectors_fill_sysmem", Quantity::MemoryRead),
        (
            "lts__t_sectors_aperture_sysmem_op_write",
            Quantity::MemoryWritten,
        ),
    ]
    .map(|(counter, quantity)| Metric {
        counter: counter.into(),
        rollup: "sum",
        quantity,
        factor: SECTOR_BYTES,
    })
}

/// Without these, a roof would be wrong.
fn needed(pass: Pass) -> Vec<Quantity> {
    use Quantity::*;
    let plain = [Arithmetic::Float32, Arithmetic::Float64].map(Operations);
    let traffic = [MemoryRead, MemoryWritten, L2, Time];
    match pass {
        Pass::Traffic => traffic.into(),
        Pass::Instructions | Pass::Accesses => plain.into(),
        Pass::Tensor(counter) => vec![Operations(Arithmetic::Tensor(counter.format)), Time],
        Pass::Replay => [&traffic[..], &plain].concat(),
        Pass::Samples => vec![MemoryRead, MemoryWritten, L2, TensorShare],
    }
}

/// The metrics of one pass on one chip.
pub(super) struct MetricSet {
    api: Api,
    host: Handle,
    metrics: Vec<Metric>,
    names: Vec<CString>,
    pub configuration: Vec<u8>,
    /// All that the chip has.
    pub tensor_counters: Vec<TensorCounter>,
}

impl MetricSet {
    /// `availability` is the device's account of its counters, or empty for all that the chip has.
    pub fn new(pass: Pass, chip: &CStr, availability: &[u8]) -> Result<Self> {
        let mut most = usize::MAX;
        loop {
            let set = Self::of_first(most, pass, chip, availability)?;
            if pass == Pass::Replay || set.passes()? <= 1 {
                return Ok(set);
            }
            most = set.metrics.len() - 1;
        }
    }

    fn of_first(most: usize, pass: Pass, chip: &CStr, availability: &[u8]) -> Result<Self> {
        let api = Api::load()?;
        let availability = availability.first().map_or(std::ptr::null(), |first| first);
        let profiler_kind = if pass == Pass::Samples {
            FOR_SAMPLING
        } else {
            0
        };
        // SAFETY: the name is a C string, and the image is whole or absent.
        let opened = unsafe {
            profiler_call!(api.OpenHost { profiler_kind, chip: chip.as_ptr(), availability })
        }?;
        let mut set = Self {
            api,
            host: opened.host,
            metrics: known_metrics(pass),
            names: Vec::new(),
            configuration: Vec::new(),
            tensor_counters: Vec::new(),
        };
        let (present, needed) = (set.counters()?, needed(pass));
        if needed.contains(&Quantity::MemoryRead)
            && !present.iter().any(|counter| counter.starts_with("dram__"))
        {
            set.metrics.splice(..0, shared_memory_metrics());
        }
        set.metrics
            .retain(|metric| present.contains(&metric.counter));
        set.metrics.truncate(most);
        let has = |quantity: &&Quantity| {
            set.metrics
                .iter()
                .any(|metric| metric.quantity == **quantity)
        };
        if let Some(lacking) = needed.iter().find(|quantity| !has(quantity)) {
            let reason = format!("{chip:?} offers no counter for {lacking:?} in one pass");
            return Err(Error::CountersUnsupported { reason });
        }
        for (format, paths) in TENSOR_PATHS {
            let is_present =
                |path: &&&str| present.contains(&format!("sm__ops_path_tensor_{path}"));
            (set.tensor_counters).extend(
                paths
                    .iter()
                    .filter(is_present)
                    .map(|path| TensorCounter { format, path }),
            );
        }
        let name = |metric: &Metric| CString::new(format!("{}.{}", metric.counter, metric.rollup));
        set.names = set.metrics.iter().flat_map(name).collect();
        set.configuration = set.schedule()?;
        Ok(set)
    }

    fn passes(&self) -> Result<usize> {
        let (api, bytes, image) = (
            &self.api,
            self.configuration.len(),
            self.configuration.as_ptr(),
        );
        // SAFETY: the pointer comes with its length.
        Ok(unsafe { profiler_call!(api.PassCount { bytes, image }) }?.passes)
    }

    /// The names of the metrics, for as long as the set lives.
    pub fn names(&self) -> Vec<*const c_char> {
        self.names.iter().map(|name| name.as_ptr()).collect()
    }

    fn counters(&self) -> Result<HashSet<String>> {
        let (api, host) = (&self.api, self.host);
        // SAFETY: the host is open, and owns the list of C strings that it returns.
        unsafe {
            let listed = profiler_call!(api.BaseMetrics { host })?;
            if listed.names.is_null() {
                return Ok(HashSet::new());
            }
            let names = slice::from_raw_parts(listed.names, listed.count);
            Ok(names.iter().map(|&name| text_at(name)).collect())
        }
    }

    fn schedule(&self) -> Result<Vec<u8>> {
        let (api, host, names) = (&self.api, self.host, self.names());
        // SAFETY: the host is open, and each pointer comes with its own length.
        unsafe {
            profiler_call!(api.AddMetrics { host, names: names.as_ptr(), count: names.len() })?;
            let bytes = profiler_call!(api.ConfigurationSize { host })?.bytes;
            let mut image = vec![0; bytes];
            profiler_call!(api.Configuration { host, bytes, image: image.as_mut_ptr() })?;
            Ok(image)
        }
    }

    /// The counts of one range or sample in `data`, which was collected with this set.
    pub fn evaluate(&self, data: &[u8], range: usize) -> Result<Counts> {
        let (api, names) = (&self.api, self.names());
        let mut values = vec![f64::NAN; names.len()];
        // SAFETY: the host is open, and there is room for a value for each name.
        unsafe {
            profiler_call!(api.Evaluate {
                host: self.host,
                data: data.as_ptr(),
                bytes: data.len(),
                range,
                names: names.as_ptr(),
                count: names.len(),
                values: values.as_mut_ptr(),
            })
        }?;
        let mut counts = add_up(&self.metrics, &values)?;
        // The sampler and a V100 cannot tell L2's reads from its writes.
        if !(self.metrics.iter()).any(|metric| metric.quantity == Quantity::L2Read) {
            counts.l2_read = (counts.l2 - counts.memory_written).max(counts.memory_read);
        }
        Ok(counts)
    }
}

impl Drop for MetricSet {
    fn drop(&mut self) {
        let (api, host) = (&self.api, self.host);
        // SAFETY: the host is open, and is not used again.
        let _ = unsafe { profiler_call!(api.CloseHost { host }) };
    }
}

fn add_up(metrics: &[Metric], values: &[f64]) -> Result<Counts> {
    let mut counts = Counts::default();
    for (metric, value) in metrics.iter().zip(values) {
        let amount = metric.factor * value;
        if !(amount.is_finite() && amount >= 0.0) {
            let what = "some counters came back without a value";
            return Err(Error::NotCounted { what });
        }
        match metric.quantity {
            Quantity::Time => counts.time.0 += amount,
            Quantity::MemoryRead => counts.memory_read.0 += amount,
            Quantity::MemoryWritten => counts.memory_written.0 += amount,
            Quantity::L2 => counts.l2.0 += amount,
            Quantity::L2Read => counts.l2_read.0 += amount,
            Quantity::Occupancy => counts.occupancy += amount,
            Quantity::IssueShare => counts.issue_share += amount,
            Quantity::TensorShare => counts.tensor_share += amount,
            Quantity::Instructions => counts.instructions += amount,
            Quantity::Operations(kind) => counts.add_operations(kind, Flops(amount)),
            Quantity::Pipe(at) => {
                *(PIPES[at].field)(counts.pipes.get_or_insert_default()) += amount
            }
            Quantity::Access(at) => {
                *(ACCESSES[at].field)(counts.accesses.get_or_insert_default()) += amount
            }
        }
    }
    if let Some(accesses) = counts.accesses.filter(|_| counts.instructions == 0.0) {
        counts.instructions = accesses.instructions;
    }
    Ok(counts)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// CUPTI schedules a chip's counters without a GPU.
    #[test]
    #[ignore = "needs CUPTI: 13.0, or any with a driver"]
    fn nvidias_library_accepts_the_metrics_of_each_generation_needing_cupti() {
        for chip in [
            c"GV100", c"TU102", c"GA100", c"AD102", c"GH100", c"GB100", c"GB110", c"GB202",
            c"GA10B", c"GB10B", c"GB20B",
        ] {
            let [traffic, _, accesses] = [Pass::Traffic, Pass::Instructions, Pass::Accesses]
                .map(|pass| MetricSet::new(pass, chip, &[]).unwrap());
            if chip == c"GH100" {
                let last = |set: &MetricSet| set.metrics.last().unwrap().quantity;
                assert_eq!(last(&traffic), Quantity::Pipe(PIPES.len() - 1));
                assert_eq!(last(&accesses), Quantity::Access(ACCESSES.len() - 1));
            }
            assert!(
                traffic
                    .metrics
                    .iter()
                    .any(|metric| metric.quantity == Quantity::TensorShare),
                "{chip:?}"
            );
            for &counter in traffic
                .tensor_counters
                .iter()
                .filter(|counter| counter.format == "bf16")
            {
                MetricSet::new(Pass::Tensor(counter), chip, &[]).unwrap();
            }
            let set = MetricSet::new(Pass::Replay, chip, &[]).unwrap();
            assert!(!set.configuration.is_empty());
            let is_read =
                |counter: &str| set.metrics.iter().any(|metric| metric.counter == counter);
            for counter in set.counters().unwrap() {
                let is_total = counter.starts_with("sm__ops_path_tensor_src_")
                    && !["sparsity", "realtime", "int1", "int4"]
                        .iter()
                        .any(|word| counter.contains(word));
                assert!(!is_total || is_read(&counter), "{chip:?} has {counter}");
            }
            for one in &set.metrics {
                let part = format!("{}_dst", one.counter);
                let counts_twice = set
                    .metrics
                    .iter()
                    .any(|metric| metric.counter.starts_with(&part));
                assert!(!counts_twice, "{chip:?}: {}", one.counter);
            }
            let reads = set
                .metrics
                .iter()
                .filter(|metric| metric.quantity == Quantity::MemoryRead);
            assert_eq!(reads.count(), 1);
        }
    }

    #[test]
    fn a_counter_without_a_value_is_never_taken_for_zero() {
        let metrics = known_metrics(Pass::Replay);
        let mut values = vec![1.0; metrics.len()];
        let counts = add_up(&metrics, &values).unwrap();
        assert_eq!(counts.operations[1], (Arithmetic::Float32, Flops(12.0)));
        values[1] = f64::NAN;
        assert!(add_up(&metrics, &values).is_err());
    }
}
