//! The full probe of a GPU.
//!
//! A fault can end the context for everything after it, so other people's code runs last.

use std::ops::ControlFlow;
use std::time::Instant;

use kernroof_cuda::{
    Device, DeviceBuffer, Module, Properties, Stream, Tachometer, download, fill, upload,
};
use kernroof_machine::{
    Details, GpuDetails, HostLink, Latency, Launch, Machine, Multiprocessor, TensorRate,
};
use kernroof_toolchain::compile_cuda;
use kernroof_units::{Bytes, BytesPerSecond, Hertz, Seconds};

use super::kernels::{Report, argument};
use super::{Bench, EFFORT, costs, tensor};
use crate::Extra;
use crate::error::{Error, Result};
use crate::race::{Effort, best_times};
use crate::survey::{Observer, Progress, Repeater, Survey};

pub(super) const SOURCE: &str = include_str!("details.cu");

const TOLERANCE: f64 = 0.03;
const BRIEF: Effort = Effort {
    budget: Seconds(0.04),
    ..EFFORT
};
/// The parts of [`survey`] other than matrix products.
const PARTS: usize = 10;

// These follow the source.
const BLOCK: u32 = 256;
const BYTES_PER_STEP: usize = 4 * 256 * 16;
const LINE_BYTES: usize = 128;
const LOADS_PER_STEP: u32 = 16;

pub(crate) fn survey(device: Device, timer: costs::Timer, observer: Observer) -> Result<Machine> {
    let (properties, capability) = (device.properties()?, device.compute_capability()?);
    let formats = tensor::formats(capability);
    let mut survey = Survey::new(PARTS + formats.len(), TOLERANCE, observer);

    survey.announce("ceilings")?;
    let bench = Bench::new(device)?;
    let empty = bench.kernels.empty()?;
    let mut machine = super::measure(device, timer(&empty)?)?;
    let load = loader(capability);
    let module = || load(SOURCE);

    let clock = survey.part("clock", |it| bench.clock(&properties, it))?;
    let mut on_chip = |part, kernel| {
        survey.part(part, |it| {
            bench.on_chip(&module()?, kernel, &properties, it)
        })
    };
    let (l1_read, shared_read) = (
        on_chip("L1", "read_l1")?,
        on_chip("shared memory", "read_shared")?,
    );
    let chains = [
        ("L1 latency", Some(1), 8 << 10),
        (
            "L2 latency",
            Some(2),
            (properties.l2_bytes / 8).min(1 << 20),
        ),
        ("memory latency", None, 4 * properties.l2_bytes),
    ];
    for (part, level, bytes) in chains {
        let time = survey.part(part, |it| bench.latency(&module()?, level, bytes, it))?;
        (survey.details.latencies).extend(time.map(|time| Latency { level, time }));
    }
    let launch = survey.part("launches", |it| bench.launches(it))?;
    let host_link = survey.part("host link", |it| host_link(device, it))?;
    // Heavy work just before the probe lowers the clock, which has had time to recover by now.
    machine.overhead = machine.overhead.min(timer(&empty)?);
    let costs = survey.part("costs for the model", |_| {
        bench.costs(&load, (&machine, &properties), timer, &|_| true)
    })?;

    let cycles = clock.unwrap_or(properties.clock) * f64::from(properties.multiprocessors);
    let mut tensor_cores = Vec::new();
    for format in formats {
        let rate = survey.part(format.name, |it| bench.matrix_products(format, it))?;
        tensor_cores.extend(rate.map(|rate| TensorRate {
            nominal: kernroof_machine::nominal_tensor_peak(capability, format.bytes(), cycles),
            ..rate
        }));
    }

    let mut details = survey.details;
    details.clock = clock;
    details.gpu = Some(GpuDetails {
        nominal_peaks: kernroof_machine::nominal_peaks(capability, cycles),
        l1_read,
        shared_read,
        launch,
        host_link,
        tensor_cores,
        costs,
        ..stated(&properties, capability)
    });
    machine.details = Some(details);
    Ok(machine)
}

/// Adds to `ceilings` what the model needs for a kernel with these slow `operations`.
pub(crate) fn survey_briefly(
    device: Device,
    ceilings: Machine,
    timer: costs::Timer,
    operations: &[&str],
) -> Result<Machine> {
    let (properties, capability) = (device.properties()?, device.compute_capability()?);
    let (bench, load) = (Bench::new(device)?, loader(capability));
    let mut observer = |_: Progress| ControlFlow::Continue(());
    let mut survey = Survey::new(1, TOLERANCE, &mut observer);
    let l1_read = survey.part("L1", |it| {
        bench.on_chip(&load(SOURCE)?, "read_l1", &properties, it)
    })?;
    let wanted = |name: &str| operations.contains(&name);
    let gpu = Some(GpuDetails {
        l1_read,
        costs: Some(bench.costs(&load, (&ceilings, &properties), timer, &wanted)?),
        ..stated(&properties, capability)
    });
    let details = Some(Details {
        gpu,
        ..survey.details
    });
    Ok(Machine {
        details,
        ..ceilings
    })
}

/// Adds one part of the full probe to `ceilings`.
pub(crate) fn survey_extra(device: Device, ceilings: Machine, extra: Extra) -> Result<Machine> {
    let (properties, capability) = (device.properties()?, device.compute_capability()?);
    let mut gpu = stated(&properties, capability);
    let mut observer = |_: Progress| ControlFlow::Continue(());
    let repeater = &mut Repeater::alone(TOLERANCE, &mut observer);
    match extra {
        Extra::HostLink => gpu.host_link = Some(host_link(device, repeater)?),
        Extra::TensorCores(name) => {
            for format in tensor::formats(capability)
                .into_iter()
                .filter(|it| it.name == name)
            {
                let rate = Bench::new(device)?.matrix_products(format, repeater)?;
                gpu.tensor_cores.push(rate);
            }
        }
    }
    let details = Some(Details {
        gpu: Some(gpu),
        ..Details::default()
    });
    Ok(Machine {
        details,
        ..ceilings
    })
}

fn loader(capability: (u32, u32)) -> impl Fn(&str) -> Result<Module> {
    move |source| Ok(Module::load(&compile_cuda(source, capability)?.bytes)?)
}

/// What the driver says, and nothing that is measured.
fn stated(properties: &Properties, capability: (u32, u32)) -> GpuDetails {
    GpuDetails {
        compute_capability: capability,
        memory: Bytes(properties.memory_bytes as f64),
        multiprocessor: Multiprocessor {
            threads: properties.threads_per_multiprocessor,
            blocks: properties.blocks_per_multiprocessor,
            registers: properties.registers_per_multiprocessor,
            shared_bytes: properties.shared_bytes_per_multiprocessor,
        },
        nominal_clock: properties.clock,
        nominal_peaks: None,
        l1_read: None,
        shared_read: None,
        launch: None,
        host_link: None,
        tensor_cores: Vec::new(),
        costs: None,
    }
}

fn host_link(device: Device, repeater: &mut Repeater) -> Result<HostLink> {
    let (byte, mut nominal) = (Bytes(1.0), None);
    let times = repeater.best(|| {
        let link = kernroof_transfer::host_link(device)?;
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

impl Bench {
    /// The best time of one repeat of `launch`.
    fn repeated(
        &self,
        repeater: &mut Repeater,
        launch: impl Fn(u32) -> Result<()>,
    ) -> Result<Seconds> {
        let sample = |(): &(), repeats| self.time(repeats, &launch);
        Ok(repeater.best(|| best_times(&[vec![()]], BRIEF, sample))?[0])
    }

    fn clock(&self, properties: &Properties, repeater: &mut Repeater) -> Result<Hertz> {
        let tachometer = Tachometer::new()?;
        // The first reading loads its kernel, which would let the clock settle.
        tachometer.read()?;
        let [cycle] = repeater.best(|| {
            self.peaks(properties)?;
            Ok([Seconds(1.0 / tachometer.read()?.0)])
        })?;
        Ok(Hertz(1.0 / cycle.0))
    }

    fn on_chip(
        &self,
        module: &Module,
        kernel: &str,
        properties: &Properties,
        repeater: &mut Repeater,
    ) -> Result<BytesPerSecond> {
        let (function, report) = (module.function(kernel)?, Report::new()?);
        let buffer = DeviceBuffer::allocate(BYTES_PER_STEP + LINE_BYTES)?;
        buffer.fill(1, Stream::DEFAULT)?;
        let blocks =
            4 * (properties.threads_per_multiprocessor / BLOCK) * properties.multiprocessors;
        let step = self.repeated(repeater, |mut steps| {
            let (mut data, mut mask, mut wrong) = (buffer.address(), 1u32, report.address());
            let mut arguments = [
                argument(&mut data),
                argument(&mut steps),
                argument(&mut mask),
                argument(&mut wrong),
            ];
            let (grid, block) = ([blocks, 1, 1], [BLOCK, 1, 1]);
            // SAFETY: the arguments are the kernel's. It reads one step's bytes and a line more,
            // and writes only the report.
            Ok(unsafe { function.launch(grid, block, Stream::DEFAULT, &mut arguments) }?)
        })?;
        match report.take()? {
            0 => Ok(Bytes(f64::from(blocks) * BYTES_PER_STEP as f64) / step),
            _ => Err(Error::WrongResult {
                kernel: kernel.into(),
            }),
        }
    }

    /// The time of one load in a cycle through `bytes` or up to twice as many.
    fn latency(
        &self,
        module: &Module,
        level: Option<u8>,
        bytes: usize,
        repeater: &mut Repeater,
    ) -> Result<Seconds> {
        let kernel = if level == Some(1) {
            "chase_through_l1"
        } else {
            "chase_past_l1"
        };
        let (link, chase) = (module.function("link_lines")?, module.function(kernel)?);
        let bytes = bytes.max(LINE_BYTES).next_power_of_two();
        let lines = (bytes / LINE_BYTES) as u32;
        let (buffer, position) = (
            DeviceBuffer::allocate(2 * bytes)?,
            DeviceBuffer::allocate(8)?,
        );
        let (mut start, mut mask) = (buffer.address(), lines - 1);
        let (grid, block) = ([lines.div_ceil(BLOCK), 1, 1], [BLOCK, 1, 1]);
        // SAFETY: the arguments are the kernel's, and it writes within the buffer's first half.
        // The fill is of the second half, and the position has room for an address.
        unsafe {
            link.launch(
                grid,
                block,
                Stream::DEFAULT,
                &mut [argument(&mut start), argument(&mut mask)],
            )?;
            // This pushes a long chain out of L2, and leaves a short one there.
            fill(start + bytes as u64, 1, bytes, Stream::DEFAULT)?;
            upload(position.address(), &start.to_le_bytes())?;
        }
        let walk = |mut steps: u32| {
            let mut position = position.address();
            let mut arguments = [argument(&mut position), argument(&mut steps)];
            // SAFETY: the arguments are the kernel's, and every address that it meets is a line's.
            Ok(unsafe { chase.launch([1; 3], [1; 3], Stream::DEFAULT, &mut arguments) }?)
        };

        const CHECKED_STEPS: u32 = 3;
        walk(CHECKED_STEPS)?;
        let mut reached = [0; 8];
        // SAFETY: the position is as long as the array.
        unsafe { download(&mut reached, position.address()) }?;
        let line = (0..CHECKED_STEPS * LOADS_PER_STEP).fold(0, |line, _| next_line(line, mask));
        if u64::from_le_bytes(reached) != start + u64::from(line) * LINE_BYTES as u64 {
            return Err(Error::WrongResult {
                kernel: kernel.into(),
            });
        }
        Ok(self.repeated(repeater, walk)? / f64::from(LOADS_PER_STEP))
    }

    fn launches(&self, repeater: &mut Repeater) -> Result<Launch> {
        const ROUND_TRIPS: u32 = 500;
        let launch = self.kernels.empty()?;
        let interval = self.repeated(repeater, |count| (0..count).try_for_each(|_| launch()))?;
        let [round_trip] = repeater.best(|| {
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
