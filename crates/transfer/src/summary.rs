//! A short survey of a GPU's copies: rates, latencies, and what pinning is worth.
//!
//! To finish in seconds, it allocates once for each memory type and takes medians of repeated
//! copies. A type that cannot be measured is left out with its reason.

use std::time::{Duration, Instant};

use kernroof_cuda::{Device, PcieLink};
use kernroof_host::System;
use kernroof_results::copies::{CopySummary, Pinning, Rates, Timed};
use kernroof_units::order::median;
use kernroof_units::{Bytes, BytesPerSecond, Seconds};

use crate::kinds::Memory;
use crate::rig::{Buffers, Rig};
use crate::{Direction, Engine, Error, MemoryType, PageType, Result, Warning};

/// More than the CPU's caches hold for one core, so a pageable copy reads from memory.
const BYTES: usize = 256 << 20;
/// The copy whose time counts as the latency.
const TINY: usize = 8;

const LINES: [(MemoryType, Engine); 6] = [
    (MemoryType::System, Engine::CopyEngine),
    (MemoryType::Numa, Engine::CopyEngine),
    (MemoryType::NumaPinned, Engine::CopyEngine),
    (MemoryType::Pinned, Engine::CopyEngine),
    (MemoryType::Pinned, Engine::Kernel),
    (MemoryType::Device, Engine::CopyEngine),
];

/// A summary, with what it does not say.
#[derive(Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The rates, the latencies, and what pinning is worth.
    pub figures: CopySummary,
    /// What qualifies the figures.
    pub warnings: Vec<Warning>,
    /// What was left out, and why.
    pub failures: Vec<(String, Error)>,
}

/// Surveys a GPU, in its primary context. `interrupted` is asked between copies.
pub fn summary(device: u32, mut interrupted: impl FnMut() -> bool) -> Result<Summary> {
    let device = Device::get(device)?;
    let node = System::this().node_near(&device.pci_address()?);
    let mut survey = Survey {
        rig: Rig::new(device, device)?,
        interrupted: &mut interrupted,
        warnings: Vec::new(),
        pin: None,
    };
    let (mut rates, mut failures) = (Vec::new(), Vec::new());
    for (kind, engine) in LINES {
        match survey.measure(Memory::new(kind, node, PageType::Default), engine) {
            Ok(line) => rates.push(line),
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => failures.push((kind.by(engine), error)),
        }
    }
    let has_kernels = rates.iter().any(|line| line.engine == Engine::Kernel);
    let load_latency = has_kernels.then(|| survey.rig.load_latency()).transpose();
    let load_latency = load_latency.unwrap_or_else(|error| {
        failures.push(("a kernel's load".into(), error));
        None
    });
    let (link, mut warnings) = (device.pcie_link(), survey.warnings);
    let nominal = credible(link.and_then(PcieLink::nominal_rate), &rates);
    warnings.extend(nominal.clone().err());
    let figures = CopySummary {
        device: device.name()?,
        bytes: BYTES,
        memory_node: node,
        link: link
            .filter(|_| nominal.is_ok())
            .map(|link| link.to_string()),
        nominal: nominal.ok(),
        pinning: survey.pin.and_then(|pin| pinning(pin, BYTES, &rates)),
        rates,
        load_latency,
    };
    Ok(Summary {
        figures,
        warnings,
        failures,
    })
}

struct Survey<'a> {
    rig: Rig,
    interrupted: &'a mut dyn FnMut() -> bool,
    warnings: Vec<Warning>,
    pin: Option<Seconds>,
}

impl Survey<'_> {
    fn measure(&mut self, memory: Memory, engine: Engine) -> Result<Rates> {
        self.rig.check_reach(memory.kind, engine)?;
        let mut buffers = self.allocate(memory)?;
        let mut time = |direction, bytes| self.time(&mut buffers, (direction, engine), bytes);
        let rate = |time| Bytes(BYTES as f64) / time;
        let to_device = rate(time(Direction::HostToDevice, BYTES)?.0);
        let to_host = rate(time(Direction::DeviceToHost, BYTES)?.0);
        let (both_ways, transfers_overlap) = time(Direction::Bidirectional, BYTES)?;
        let upload = |bytes| time(Direction::HostToDevice, bytes).map(|(time, _)| time);
        let (half_rate_bytes, to_device_by_size) = by_size(to_device, upload)?;
        Ok(Rates {
            mem_type: memory.kind,
            engine,
            to_device,
            to_host,
            both_ways: rate(both_ways),
            transfers_overlap,
            latency: to_device_by_size[0].time,
            half_rate_bytes,
            to_device_by_size,
        })
    }

    fn allocate(&mut self, memory: Memory) -> Result<Buffers> {
        let deadline = Instant::now() + Duration::from_secs(2);
        let mut buffers = self.rig.allocate(memory, BYTES)?;
        let mut pins = Vec::from_iter(buffers.host.costs.pin);
        // The advice rests on this time, so it is taken three times unless that is slow.
        while (1..3).contains(&pins.len()) && Instant::now() < deadline {
            drop(buffers);
            buffers = self.rig.allocate(memory, BYTES)?;
            pins.extend(buffers.host.costs.pin);
        }
        self.pin = median(pins.into_iter().map(Seconds::from)).or(self.pin);
        for warning in &buffers.host.costs.warnings {
            if !self.warnings.contains(warning) {
                self.warnings.push(warning.clone());
            }
        }
        Ok(buffers)
    }

    /// The median after one warm-up, and whether most of the copies overlapped.
    fn time(
        &mut self,
        buffers: &mut Buffers,
        way: (Direction, Engine),
        bytes: usize,
    ) -> Result<(Seconds, bool)> {
        if (self.interrupted)() {
            return Err(Error::Interrupted);
        }
        let samples = (BYTES / bytes).clamp(5, 25);
        let timings = &self.rig.copy(buffers, way, bytes, 1 + samples)?[1..];
        let overlapped = timings.iter().filter(|timing| timing.overlap == Some(true));
        let time = median(timings.iter().map(|timing| timing.time)).unwrap_or_default();
        Ok((time, 2 * overlapped.count() > samples))
    }
}

/// The size that reaches half of `rate`, which is that of the largest copy, and the times from the
/// smallest to the largest. Beyond that size the curve is flat, so every second one will do.
fn by_size(
    rate: BytesPerSecond,
    mut upload: impl FnMut(usize) -> Result<Seconds>,
) -> Result<(usize, Vec<Timed>)> {
    let mut all = Vec::new();
    let mut timed = |bytes| upload(bytes).inspect(|&time| all.push(Timed { bytes, time }));
    let half = size_that_reaches(rate / 2.0, &mut timed)?;
    for power in (half.ilog2() + 2..BYTES.ilog2()).step_by(2) {
        timed(1 << power)?;
    }
    all.retain(|timed| timed.bytes < BYTES);
    let time = Bytes(BYTES as f64) / rate;
    all.push(Timed { bytes: BYTES, time });
    Ok((half, all))
}

/// Doubles the size until a copy reaches `rate`. Between the last two sizes, time is taken to be
/// linear in size.
fn size_that_reaches(
    rate: BytesPerSecond,
    mut time: impl FnMut(usize) -> Result<Seconds>,
) -> Result<usize> {
    let mut previous: Option<(f64, f64)> = None;
    for bytes in (TINY.ilog2()..=BYTES.ilog2()).map(|power| 1usize << power) {
        let (size, shortfall) = (bytes as f64, rate.0 * time(bytes)?.0 - bytes as f64);
        if shortfall <= 0.0 {
            return Ok(previous.map_or(bytes, |(before, was_short)| {
                (before + (size - before) * was_short / (was_short - shortfall)).round() as usize
            }));
        }
        previous = Some((size, shortfall));
    }
    Ok(BYTES)
}

/// The nominal rate, unless it is unknown or the measurements refute it.
fn credible(
    nominal: Option<BytesPerSecond>,
    rates: &[Rates],
) -> std::result::Result<BytesPerSecond, Warning> {
    let nominal = nominal.ok_or(Warning::NoNominalRate)?;
    let over_link = rates.iter().filter_map(Rates::best_over_link);
    match over_link.fold(BytesPerSecond(0.0), BytesPerSecond::max) {
        measured if measured > nominal => Err(Warning::AboveNominal { measured, nominal }),
        _ => Ok(nominal),
    }
}

/// Pinning `bytes` took `pin`.
fn pinning(pin: Seconds, bytes: usize, rates: &[Rates]) -> Option<Pinning> {
    /// A smaller speed-up is within the noise of a pageable copy.
    const WORTHWHILE: f64 = 1.05;
    let time = |kind| {
        let line = rates.iter().find(|line| line.mem_type == kind)?;
        Some(Bytes(bytes as f64) / line.to_device)
    };
    let (pageable, pinned) = (time(MemoryType::System)?, time(MemoryType::NumaPinned)?);
    let (speedup, copies) = (pageable / pinned, pin / (pageable - pinned));
    Some(Pinning {
        pin,
        speedup,
        pays_after_copies: (speedup >= WORTHWHILE).then_some(copies.ceil() as u64),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(mem_type: MemoryType, gigabytes: f64) -> Rates {
        Rates {
            mem_type,
            engine: Engine::CopyEngine,
            to_device: BytesPerSecond(1e9 * gigabytes),
            to_host: BytesPerSecond(0.9e9 * gigabytes),
            both_ways: BytesPerSecond(1.1e9 * gigabytes),
            transfers_overlap: !mem_type.is_pageable(),
            latency: Seconds(5e-6),
            half_rate_bytes: 250 << 10,
            to_device_by_size: vec![],
        }
    }

    fn lines(pinned: f64) -> Vec<Rates> {
        vec![
            line(MemoryType::System, 10.0),
            line(MemoryType::NumaPinned, pinned),
            line(MemoryType::Device, 1000.0),
        ]
    }

    #[test]
    fn half_the_rate_is_reached_at_latency_times_bandwidth() {
        for (latency, rate) in [(5e-6, 50e9), (12e-6, 7e9), (3e-6, 1.4e12)] {
            let time = |bytes| Ok(Seconds(latency + bytes as f64 / rate));
            let size = size_that_reaches(BytesPerSecond(rate / 2.0), time).unwrap();
            assert_eq!(size, (latency * rate).round() as usize);
        }
    }

    #[test]
    fn the_sizes_rise_from_the_smallest_to_the_largest_with_their_own_times() {
        for (latency, rate) in [(5e-6, 50e9), (3e-6, 1.4e12), (0.0, 1e9), (1.0, 1e9)] {
            let time = |bytes| Seconds(latency + bytes as f64 / rate);
            let best = Bytes(BYTES as f64) / time(BYTES);
            let (_, all) = by_size(best, |bytes| Ok(time(bytes))).unwrap();
            assert_eq!((all[0].bytes, all[all.len() - 1].bytes), (TINY, BYTES));
            assert!(
                all.windows(2)
                    .all(|pair| (2..=4).contains(&(pair[1].bytes / pair[0].bytes)))
            );
            assert!(
                all.iter()
                    .all(|timed| (timed.time / time(timed.bytes) - 1.0).abs() < 1e-12)
            );
        }
    }

    #[test]
    fn pinning_pays_once_the_saved_time_covers_it() {
        // A gigabyte takes 100 ms pageable and 20 ms pinned.
        let copies = |pin, pinned| {
            let pinning = pinning(Seconds(pin), 1_000_000_000, &lines(pinned));
            pinning.unwrap().pays_after_copies
        };
        assert_eq!(copies(0.05, 50.0), Some(1));
        assert_eq!(copies(0.25, 50.0), Some(4));
        assert_eq!((copies(0.25, 10.1), copies(0.25, 9.0)), (None, None));
        assert_eq!(pinning(Seconds(1.0), 1, &lines(50.0)[1..]), None);
    }

    #[test]
    fn a_nominal_rate_below_the_measured_one_is_withheld() {
        let nominal = BytesPerSecond(63e9);
        assert_eq!(credible(Some(nominal), &lines(50.0)), Ok(nominal));
        let refuted = credible(Some(nominal), &lines(400.0));
        assert!(matches!(refuted, Err(Warning::AboveNominal { .. })));
        assert_eq!(credible(None, &lines(50.0)), Err(Warning::NoNominalRate));
    }

    #[test]
    fn the_table_gives_shares_of_the_link_and_advice_in_figures() {
        let summary = CopySummary {
            device: "Card".into(),
            bytes: BYTES,
            memory_node: 1,
            link: Some("PCIe 5.0 x16".into()),
            nominal: Some(BytesPerSecond(62.5e9)),
            rates: lines(50.0),
            pinning: pinning(Seconds(0.05), BYTES, &lines(50.0)),
            load_latency: None,
        };
        let text = kernroof_report::text::copies(&summary);
        let text = Vec::from_iter(text.split_whitespace()).join(" ");
        for words in [
            "System 10.0 GB/s 9.00 GB/s 11.0 GB/s* 16% 5.00 µs 250 KiB",
            "NumaPinned 50.0 GB/s 45.0 GB/s 55.0 GB/s 80% 5.00",
            "Device 1.00 TB/s 900 GB/s 1.10 TB/s - 5.00",
            "5.0× as fast",
            "256 MiB takes 50.0 ms, and has paid for itself after 3 copies",
        ] {
            assert!(text.contains(words), "{words:?} is not in {text}");
        }
    }
}
