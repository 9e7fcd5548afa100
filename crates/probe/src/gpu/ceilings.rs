//! The ceilings of a GPU: its peaks, and the bandwidths of L2 and memory.
//!
//! A peak is that of independent fused multiply-adds. A bandwidth is the best of all tile shapes and,
//! for a copy, of the driver's own. Memory is measured on 1 GiB or 16 times L2, whichever is more.

use kernroof_cuda::{DeviceBuffer, Stream, free_bytes};
use kernroof_machine::{Bandwidths, Cache, Doubt, Machine, Peaks, Processor};
use kernroof_units::{Bytes, BytesPerSecond, Flops, Seconds};

use super::bench::{Bench, EFFORT};
use super::kernels::{GRANULE, Pattern, Variant, launch};
use crate::best::{bandwidths, best_times};
use crate::error::{Error, Result};

/// No sum is above this key, so a read reports nothing.
const SILENT: u32 = u32::MAX;
/// `CHAINS * LINKS` in the source.
const MULTIPLY_ADDS_PER_REPEAT: u32 = 512;
const ARITHMETIC_BLOCK: u32 = 256;

impl Bench<'_> {
    pub fn ceilings(&self, overhead: Seconds) -> Result<Machine> {
        let properties = &self.properties;
        let nominal = Some(properties.peak_bandwidth()).filter(|rate| rate.0 > 0.0);
        // Arithmetic goes first, since it also brings the clocks up.
        let peaks = self.peaks()?;

        let sizes = Sizes::for_cache(properties.l2_bytes);
        let buffer = sizes.allocate()?;
        let variants = self.checked_variants(&buffer)?;
        let (memory, doubt) = match buffer.bytes() {
            bytes if bytes >= sizes.least_memory => (
                self.bandwidths(&variants, &buffer, bytes)?,
                (bytes < sizes.memory).then_some(Doubt::LittleMemory),
            ),
            bytes => {
                let rate = nominal.ok_or(Error::TooLittleMemory {
                    needed: Bytes(sizes.least_memory as f64),
                    free: Bytes(bytes as f64),
                })?;
                (uniform(sizes.memory, rate), Some(Doubt::NominalMemory))
            }
        };
        let l2 = self.bandwidths(&variants, &buffer, sizes.cache.min(buffer.bytes()))?;
        Ok(Machine {
            device: self.gpu.device.name()?,
            processor: Processor::Gpu {
                multiprocessors: properties.multiprocessors,
                nominal_bandwidth: nominal,
            },
            caches: vec![Cache {
                level: 2,
                capacity: Bytes(properties.l2_bytes as f64),
                bandwidths: l2.at_least(&memory),
            }],
            memory,
            peaks,
            overhead,
            doubt,
            details: None,
        })
    }

    pub fn peaks(&self) -> Result<Peaks> {
        let (blocks, one) = (4 * self.wave(ARITHMETIC_BLOCK), 1f32.to_bits().into());
        let load = |name| self.kernels.function(name).map(|kernel| vec![kernel]);
        let kernels = [load("multiply_add_float32")?, load("multiply_add_float64")?];
        let times = best_times(&kernels, EFFORT, |kernel, repeats| {
            self.time(repeats, |repeats| {
                let arguments = [repeats.into(), one, one, self.report.address()];
                // SAFETY: the arguments are the kernel's, and it writes only the report.
                unsafe { launch(kernel, [blocks, 1], ARITHMETIC_BLOCK, arguments) }
            })
        })?;
        self.check_report("multiply_add")?;
        let threads = f64::from(blocks) * f64::from(ARITHMETIC_BLOCK);
        let work = Flops(2.0 * f64::from(MULTIPLY_ADDS_PER_REPEAT) * threads);
        let [float32, float64] = times.map(|time| work / time);
        Ok(Peaks { float32, float64 })
    }

    /// The variants of each pattern, once they have given the right result. Fills the buffer.
    fn checked_variants(&self, buffer: &DeviceBuffer) -> Result<[Vec<Variant>; 4]> {
        use Pattern::*;
        buffer.fill(0x5a, Stream::DEFAULT)?;
        let of = |pattern| Variant::all(&self.kernels, pattern);
        let variants = [of(Read)?, of(Write)?, of(Copy)?, of(Update)?];
        for variant in variants.iter().flatten() {
            variant.check(buffer, &self.report)?;
        }
        Ok(variants)
    }

    fn bandwidths(
        &self,
        variants: &[Vec<Variant>; 4],
        buffer: &DeviceBuffer,
        bytes: usize,
    ) -> Result<Bandwidths> {
        let times = best_times(variants, EFFORT, |variant, passes| {
            self.time(passes, |passes| {
                variant.launch(buffer, bytes, passes, SILENT, &self.report)
            })
        })?;
        Ok(bandwidths(bytes, times))
    }
}

fn uniform(working_set: usize, rate: BytesPerSecond) -> Bandwidths {
    Bandwidths {
        working_set: Bytes(working_set as f64),
        read: rate,
        write: rate,
        copy: rate,
        update: rate,
    }
}

/// Working sets, all of whole granules.
struct Sizes {
    cache: usize,
    memory: usize,
    /// On less than this, the cache would pass for memory.
    least_memory: usize,
}

impl Sizes {
    fn for_cache(l2_bytes: usize) -> Self {
        let whole = |bytes: usize| bytes.max(1).next_multiple_of(GRANULE);
        Self {
            // An L2 in two partitions may hold each line twice.
            cache: whole(l2_bytes / 4),
            memory: whole((16 * l2_bytes).max(1 << 30)),
            least_memory: whole((4 * l2_bytes).max(32 << 20)),
        }
    }

    /// As much of `memory` as there is room for, leaving a quarter of what is free to others.
    fn allocate(&self) -> Result<DeviceBuffer> {
        let mut bytes = self.memory.min(free_bytes()? / 4 * 3);
        loop {
            match DeviceBuffer::allocate((bytes / GRANULE).max(1) * GRANULE) {
                Err(kernroof_cuda::Error::OutOfMemory { .. }) if bytes > GRANULE => bytes /= 2,
                outcome => return Ok(outcome?),
            }
        }
    }
}
