//! The full probe of a GPU.
//!
//! The clock is cycles against the GPU's timer, right after a spell of arithmetic, and the nominal
//! peaks are the architecture's units at that clock. For the rates of L1 and shared memory, every
//! block rereads 16 KiB in 16-byte loads. For a latency, one thread follows a cycle of pointers. Empty
//! launches are timed many in a row, and each with a wait.
//!
//! A fault can end the context for everything after it, so other people's code runs last.

use std::time::Instant;

use kernroof_cuda::{DeviceBuffer, Stream, Tachometer, fill};
use kernroof_machine::{
    Details, GpuDetails, HostLink, Latency, Launch, Machine, Multiprocessor, TensorRate,
    nominal_peaks, nominal_tensor_peak,
};
use kernroof_units::{Bytes, BytesPerSecond, Hertz, Seconds};

use super::bench::{Bench, EFFORT};
use super::kernels::{empty, launch};
use super::tensor;
use crate::best::Effort;
use crate::error::{Result, check_result};
use crate::survey::{Observer, Survey};

pub(super) const SOURCE: &str = include_str!("details.cu");

const TOLERANCE: f64 = 0.03;
const BRIEF: Effort = Effort {
    budget: Seconds(0.04),
    ..EFFORT
};
/// The parts of [`Bench::survey`] other than matrix products.
const PARTS: usize = 10;

// These follow the source.
const BLOCK: u32 = 256;
const BYTES_PER_STEP: usize = 4 * 256 * 16;
const LINE_BYTES: usize = 128;
const LOADS_PER_STEP: u32 = 16;

/// A ceiling that only some work needs, and that takes seconds to measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// The rates of pinned copies.
    HostLink,
    /// The rate of matrix products in this format.
    TensorCores(&'static str),
}

impl Extra {
    pub(super) fn is_in(self, gpu: &GpuDetails) -> bool {
        match self {
            Self::HostLink => gpu.host_link.is_some(),
            Self::TensorCores(name) => gpu.tensor_cores.iter().any(|rate| rate.format == name),
        }
    }
}

/// What the driver says of a GPU, and nothing that is measured.
pub fn stated(
    compute_capability: (u32, u32),
    properties: &kernroof_cuda::Properties,
) -> GpuDetails {
    GpuDetails {
        compute_capability,
        memory: Bytes(properties.memory_bytes as f64),
        multiprocessor: Multiprocessor {
            threads: properties.threads_per_multiprocessor,
            blocks: properties.blocks_per_multiprocessor,
            registers: properties.registers_per_multiprocessor,
            shared_bytes: properties.shared_bytes_per_multiprocessor,
        },
        nominal_clock: properties.clock,
        ..GpuDetails::default()
    }
}

impl Bench<'_> {
    pub fn survey(&self, observer: Observer) -> Result<Machine> {
        let formats = tensor::formats(self.capability);
        let mut survey = Survey::new(PARTS + formats.len(), TOLERANCE, Some(observer));
        let mut gpu = self.stated();

        survey.announce("ceilings")?;
        let mut machine = self.ceilings(self.gpu.overhead()?)?;
        let clock = survey.part("clock", |survey| self.clock(survey))?;
        gpu.l1_read = survey.part("L1", |survey| self.on_chip("read_l1", survey))?;
        gpu.shared_read = survey.part("shared memory", |survey| {
            self.on_chip("read_shared", survey)
        })?;
        self.latencies(&mut survey)?;
        gpu.launch = survey.part("launches", |survey| self.launches(survey))?;
        gpu.host_link = survey.part("host link", |survey| self.host_link(survey))?;
        // Heavy work just before the probe lowers the clock, which has had time to recover by now.
        machine.overhead = machine.overhead.min(self.gpu.overhead()?);
        gpu.costs = survey.part("costs for the model", |_| self.costs(&machine, |_| true))?;

        let cycles =
            clock.unwrap_or(gpu.nominal_clock) * f64::from(self.properties.multiprocessors);
        gpu.nominal_peaks = nominal_peaks(self.capability, cycles);
        for format in formats {
            let rate = survey.part(format.name, |survey| self.matrix_products(format, survey))?;
            let nominal = nominal_tensor_peak(self.capability, format.bytes(), cycles);
            (gpu.tensor_cores).extend(rate.map(|rate| TensorRate { nominal, ..rate }));
        }

        (survey.details.clock, survey.details.gpu) = (clock, Some(gpu));
        machine.details = Some(survey.details);
        Ok(machine)
    }

    /// What the model needs besides `ceilings`, for a kernel with these slow `operations`.
    pub fn survey_briefly(&self, ceilings: &Machine, operations: &[&str]) -> Result<Details> {
        let mut survey = Survey::new(1, TOLERANCE, None);
        survey.details.gpu = Some(GpuDetails {
            l1_read: survey.part("L1", |survey| self.on_chip("read_l1", survey))?,
            costs: Some(self.costs(ceilings, |name| operations.contains(&name))?),
            ..self.stated()
        });
        Ok(survey.details)
    }

    /// One part of the full probe.
    pub fn survey_extra(&self, extra: Extra) -> Result<GpuDetails> {
        let (mut gpu, survey) = (self.stated(), &mut Survey::new(1, TOLERANCE, None));
        if extra == Extra::HostLink {
            gpu.host_link = Some(self.host_link(survey)?);
        }
        for format in tensor::formats(self.capability) {
            if extra == Extra::TensorCores(format.name) {
                gpu.tensor_cores.push(self.matrix_products(format, survey)?);
            }
        }
        Ok(gpu)
    }

    fn stated(&self) -> GpuDetails {
        stated(self.capability, &self.properties)
    }

    fn host_link(&self, survey: &mut Survey) -> Result<HostLink> {
        let (byte, mut nominal) = (Bytes(1.0), None);
        let times = survey.best(|| {
            let link = kernroof_transfer::host_link(self.gpu.device)?;
            nominal = link.nominal;
            Ok([link.to_device, link.to_host].map(|rate| byte / rate))
        })?;
        let [to_device, to_host] = times.map(|time| byte / time);
        Ok(HostLink {
            to_device,
            to_host,
            nominal,
        })
    }

    /// The best time of one repeat of `launch`, confirmed by further runs.
    fn confirmed(
        &self,
        survey: &mut Survey,
        launch: impl Fn(u32) -> Result<()>,
    ) -> Result<Seconds> {
        Ok(survey.best(|| Ok([self.best(BRIEF, &launch)?]))?[0])
    }

    fn clock(&self, survey: &mut Survey) -> Result<Hertz> {
        let tachometer = Tachometer::new()?;
        // The first reading loads its kernel, which would let the clock settle.
        tachometer.read()?;
        let [cycle] = survey.best(|| {
            self.peaks()?;
            Ok([Seconds(1.0 / tachometer.read()?.0)])
        })?;
        Ok(Hertz(1.0 / cycle.0))
    }

    fn on_chip(&self, name: &str, survey: &mut Survey) -> Result<BytesPerSecond> {
        let kernel = self.gpu.load(SOURCE)?.function(name)?;
        let buffer = DeviceBuffer::allocate(BYTES_PER_STEP + LINE_BYTES)?;
        buffer.fill(1, Stream::DEFAULT)?;
        let (blocks, mask) = (4 * self.wave(BLOCK), 1);
        let time = self.confirmed(survey, |repeats| {
            let arguments = [
                buffer.address(),
                repeats.into(),
                mask,
                self.report.address(),
            ];
            // SAFETY: the arguments are the kernel's. It reads one step's bytes and a line more,
            // and writes only the report.
            unsafe { launch(&kernel, [blocks, 1], BLOCK, arguments) }
        })?;
        self.check_report(name)?;
        Ok(Bytes(f64::from(blocks) * BYTES_PER_STEP as f64) / time)
    }

    fn latencies(&self, survey: &mut Survey) -> Result<()> {
        let l2 = self.properties.l2_bytes;
        for (part, level, kernel, bytes) in [
            ("L1 latency", Some(1), "chase_through_l1", 8 << 10),
            (
                "L2 latency",
                Some(2),
                "chase_past_l1",
                (l2 / 8).min(1 << 20),
            ),
            ("memory latency", None, "chase_past_l1", 4 * l2),
        ] {
            let time = survey.part(part, |survey| self.latency(kernel, bytes, survey))?;
            (survey.details.latencies).extend(time.map(|time| Latency { level, time }));
        }
        Ok(())
    }

    /// The time of one load in a cycle through `bytes` or up to twice as many.
    fn latency(&self, kernel: &str, bytes: usize, survey: &mut Survey) -> Result<Seconds> {
        const CHECKED_STEPS: u32 = 3;
        let module = self.gpu.load(SOURCE)?;
        let (link, chase) = (module.function("link_lines")?, module.function(kernel)?);
        let bytes = bytes.max(LINE_BYTES).next_power_of_two();
        let lines = (bytes / LINE_BYTES) as u32;
        let buffer = DeviceBuffer::allocate(2 * bytes)?;
        let (position, start, mask) = (DeviceBuffer::allocate(8)?, buffer.address(), lines - 1);
        // SAFETY: the arguments are the kernel's, and it writes within the buffer's first half.
        // The fill is of the second half.
        unsafe {
            launch(
                &link,
                [lines.div_ceil(BLOCK), 1],
                BLOCK,
                [start, mask.into()],
            )?;
            // This pushes a long chain out of L2, and leaves a short one there.
            fill(start + bytes as u64, 1, bytes, Stream::DEFAULT)?;
        }
        position.write(&start.to_le_bytes())?;
        // SAFETY: the arguments are the kernel's, and every address that it meets is a line's.
        let walk =
            |steps: u32| unsafe { launch(&chase, [1, 1], 1, [position.address(), steps.into()]) };

        walk(CHECKED_STEPS)?;
        let mut reached = [0; 8];
        position.read(0, &mut reached)?;
        let line = (0..CHECKED_STEPS * LOADS_PER_STEP).fold(0, |line, _| next_line(line, mask));
        let expected = start + u64::from(line) * LINE_BYTES as u64;
        check_result(u64::from_le_bytes(reached) == expected, kernel)?;
        Ok(self.confirmed(survey, walk)? / f64::from(LOADS_PER_STEP))
    }

    fn launches(&self, survey: &mut Survey) -> Result<Launch> {
        const ROUND_TRIPS: u32 = 500;
        let launch = empty(&self.kernels)?;
        let interval = self.confirmed(survey, |count| (0..count).try_for_each(|_| launch()))?;
        let [round_trip] = survey.best(|| {
            let start = Instant::now();
            for _ in 0..ROUND_TRIPS {
                launch()?;
                Stream::DEFAULT.synchronize()?;
            }
            Ok([Seconds::from(start.elapsed() / ROUND_TRIPS)])
        })?;
        Ok(Launch {
            interval,
            round_trip,
        })
    }
}

/// What `link_lines` computes.
fn next_line(line: u32, mask: u32) -> u32 {
    line.wrapping_mul(1_664_525).wrapping_add(1_013_904_223) & mask
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lines_form_one_cycle() {
        for lines in [1, 64, 1 << 15] {
            let walk = std::iter::successors(Some(0), |&line| Some(next_line(line, lines - 1)));
            assert_eq!(
                walk.skip(1).position(|line| line == 0),
                Some(lines as usize - 1)
            );
        }
    }
}
