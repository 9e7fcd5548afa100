//! Which counters are read, and what they add up to.
//!
//! Chips name their counters differently. The table has every name that is known, and a chip's
//! [`MetricSet`] takes those that it has. No chip has two that count the same event.

use std::collections::HashSet;
use std::ffi::{CStr, CString, c_char};
use std::fmt;
use std::slice;

use kernroof_units::{Bytes, Flops, Seconds};

use super::api::{Api, profiler_call};
use crate::driver::Handle;
use crate::library::text_at;
use crate::{Error, Result};

const SECTOR_BYTES: f64 = 32.0;

/// A kind of arithmetic that has a rate of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Arithmetic {
    /// Either format of 16 bits, outside the tensor cores.
    Float16,
    Float32,
    Float64,
    /// On the tensor cores, with operands of this format: `bf16`, for one.
    Tensor(&'static str),
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Float16 => f.write_str("float16"),
            Self::Float32 => f.write_str("float32"),
            Self::Float64 => f.write_str("float64"),
            Self::Tensor(format) => write!(f, "tensor {format}"),
        }
    }
}

/// What the hardware counted in one launch.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    /// The launch's time while it was counted.
    pub time: Seconds,
    /// Read from the GPU's memory.
    pub memory_read: Bytes,
    /// Written to it.
    pub memory_written: Bytes,
    /// What the multiprocessors read from L2 and wrote to it.
    pub l2: Bytes,
    /// The part of that which was read.
    pub l2_read: Bytes,
    /// Additions and multiplications, in each kind of arithmetic that had any.
    pub operations: Vec<(Arithmetic, Flops)>,
    /// The resident warps as a share of the most there can be, on busy multiprocessors.
    pub occupancy: f64,
    /// The share of the cycles in which an instruction was issued.
    pub issue_share: f64,
    /// The share of the cycles in which the tensor cores were busy.
    pub tensor_share: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Quantity {
    Time,
    MemoryRead,
    MemoryWritten,
    L2,
    L2Read,
    Operations(Arithmetic),
    Occupancy,
    IssueShare,
    TensorShare,
}

/// A counter, how its instances are combined, and what one unit of it adds to a quantity.
struct Metric {
    counter: String,
    rollup: &'static str,
    quantity: Quantity,
    factor: f64,
}

#[rustfmt::skip]
fn known_metrics() -> Vec<Metric> {
    use {Arithmetic::*, Quantity::*};
    let metric = |counter: &str, rollup, quantity, factor| Metric { counter: counter.into(), rollup, quantity, factor };
    let sum = |counter: &str, quantity, factor| metric(counter, "sum", quantity, factor);
    let mut metrics = vec![
        sum("gpu__time_duration", Time, 1e-9),
        sum("dram__bytes_read", MemoryRead, 1.0),
        sum("dram__bytes_op_read", MemoryRead, 1.0),
        sum("dram__bytes_write", MemoryWritten, 1.0),
        sum("dram__bytes_op_write", MemoryWritten, 1.0),
        // Without the traffic between L2's partitions, which the measured rates leave out too.
        sum("lts__t_sectors_srcunit_tex", L2, SECTOR_BYTES),
        sum("lts__t_sectors_srcunit_tex_op_read", L2Read, SECTOR_BYTES),
        metric("sm__warps_active", "avg.pct_of_peak_sustained_active", Occupancy, 0.01),
        metric("smsp__issue_active", "avg.pct_of_peak_sustained_elapsed", IssueShare, 0.01),
        metric("sm__pipe_tensor_cycles_active", "avg.pct_of_peak_sustained_elapsed", TensorShare, 0.01),
    ];
    // Instructions on 16 bits, and those that end in 2, work on pairs.
    let instructions = [
        ("hadd", Float16, 2.0), ("hmul", Float16, 2.0), ("hfma", Float16, 4.0),
        ("fadd", Float32, 1.0), ("fmul", Float32, 1.0), ("ffma", Float32, 2.0),
        ("fadd2", Float32, 2.0), ("fmul2", Float32, 2.0), ("ffma2", Float32, 4.0),
        ("dadd", Float64, 1.0), ("dmul", Float64, 1.0), ("dfma", Float64, 2.0),
    ];
    metrics.extend(instructions.map(|(name, kind, factor)| {
        sum(&format!("smsp__sass_thread_inst_executed_op_{name}_pred_on"), Operations(kind), factor)
    }));
    let products: [(_, &[_]); 7] = [
        ("fp64", &["fp64"]),
        ("tf32", &["tf32_dst_fp32"]),
        ("bf16", &["bf16_dst_fp32"]),
        ("fp16", &["fp16", "fp16_dst_fp16", "fp16_dst_fp32", "fp16_bf16_tf32_dst_fp32"]),
        ("fp8", &["fp8", "fp8_dst_fp16", "fp8_dst_fp32", "fp4_fp6_fp8_dst_fp16", "fp4_fp6_fp8_dst_fp32"]),
        ("fp4", &["fp4_dst_fp32", "fp4_fp6_dst_fp16", "fp4_fp6_dst_fp32"]),
        ("int8", &["int8"]),
    ];
    for (format, paths) in products {
        let on_path = |path| sum(&format!("sm__ops_path_tensor_src_{path}"), Operations(Tensor(format)), 1.0);
        metrics.extend(paths.iter().map(on_path));
    }
    metrics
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
const NEEDED: [Quantity; 6] = [
    Quantity::Time,
    Quantity::MemoryRead,
    Quantity::MemoryWritten,
    Quantity::L2,
    Quantity::L2Read,
    Quantity::Operations(Arithmetic::Float32),
];

/// The metrics of one chip, and the passes that collect them.
pub(super) struct MetricSet {
    api: Api,
    host: Handle,
    metrics: Vec<Metric>,
    names: Vec<CString>,
    pub configuration: Vec<u8>,
}

impl MetricSet {
    /// `availability` is the device's account of its counters, or empty for all that the chip has.
    pub fn new(chip: &CStr, availability: &[u8]) -> Result<Self> {
        let api = Api::load()?;
        let availability = availability.first().map_or(std::ptr::null(), |first| first);
        // SAFETY: the name is a C string, and the image is whole or absent.
        let opened = unsafe { profiler_call!(api.OpenHost { chip: chip.as_ptr(), availability }) }?;
        let mut set = Self {
            api,
            host: opened.host,
            metrics: known_metrics(),
            names: Vec::new(),
            configuration: Vec::new(),
        };
        let present = set.counters()?;
        if !present.iter().any(|counter| counter.starts_with("dram__")) {
            set.metrics.extend(shared_memory_metrics());
        }
        set.metrics
            .retain(|metric| present.contains(&metric.counter));
        let has = |quantity: &&Quantity| {
            set.metrics
                .iter()
                .any(|metric| metric.quantity == **quantity)
        };
        if let Some(lacking) = NEEDED.iter().find(|quantity| !has(quantity)) {
            let reason = format!("{chip:?} offers no counter for {lacking:?}");
            return Err(Error::CountersUnsupported { reason });
        }
        let name = |metric: &Metric| CString::new(format!("{}.{}", metric.counter, metric.rollup));
        set.names = set.metrics.iter().flat_map(name).collect();
        set.configuration = set.schedule()?;
        Ok(set)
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

    /// The counts of the first range in `data`, which was collected with this set.
    pub fn evaluate(&self, data: &[u8]) -> Result<Counts> {
        let (api, names) = (&self.api, self.names());
        let mut values = vec![f64::NAN; names.len()];
        // SAFETY: the host is open, and there is room for a value for each name.
        unsafe {
            profiler_call!(api.Evaluate {
                host: self.host,
                data: data.as_ptr(),
                bytes: data.len(),
                names: names.as_ptr(),
                count: names.len(),
                values: values.as_mut_ptr(),
            })
        }?;
        add_up(&self.metrics, &values)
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
            Quantity::Operations(_) if amount == 0.0 => {}
            Quantity::Operations(kind) => {
                match counts
                    .operations
                    .iter_mut()
                    .find(|(found, _)| *found == kind)
                {
                    Some((_, total)) => total.0 += amount,
                    None => counts.operations.push((kind, Flops(amount))),
                }
            }
        }
    }
    // The two come from different passes.
    counts.l2_read = counts.l2_read.min(counts.l2);
    // Any more was left dirty in L2 by earlier work, or by the replay.
    counts.memory_written = counts.memory_written.min(counts.l2 - counts.l2_read);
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
            let set = MetricSet::new(chip, &[]).unwrap();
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
        let metrics = known_metrics();
        let mut values = vec![1.0; metrics.len()];
        let counts = add_up(&metrics, &values).unwrap();
        assert_eq!(counts.operations[1], (Arithmetic::Float32, Flops(12.0)));
        values[1] = f64::NAN;
        assert!(add_up(&metrics, &values).is_err());
    }
}
