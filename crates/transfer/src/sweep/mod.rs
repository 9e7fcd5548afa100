//! Every combination that was asked for, sample by sample.
//!
//! Each sample allocates afresh, and the first of each case is its warm-up. A case that fails is
//! reported and the next one runs.

use std::fmt;
use std::ops::ControlFlow;
use std::time::Duration;

use kernroof_cuda::Device;
use kernroof_host::System;
use kernroof_units::order::median;
use kernroof_units::{Bytes, BytesPerSecond, Seconds};

use crate::buffer::Costs;
use crate::error::size;
use crate::kinds::Memory;
use crate::legs::Timing;
use crate::rig::Rig;
use crate::size::LARGEST;
use crate::{Direction, Engine, Error, MemoryType, PageType, Result, Row, Warning};

/// What to measure: every combination of the lists.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Combinations {
    /// By default `NumaPinned`.
    pub memory_types: Vec<MemoryType>,
    /// For `Numa` and `NumaPinned`. By default `Default`.
    pub page_types: Vec<PageType>,
    /// For `Numa` and `NumaPinned`. By default none, which stands for the node of the GPU.
    pub nodes: Vec<u32>,
    /// By default all three.
    pub directions: Vec<Direction>,
    /// By default the copy engine.
    pub engines: Vec<Engine>,
    /// In bytes. By default 1 GiB.
    pub sizes: Vec<usize>,
    /// The samples of each case after its warm-up. By default 10.
    pub repeat: u32,
    /// The GPU that copies.
    pub device: u32,
    /// The GPU that holds `Device` memory, if it is another.
    pub peer: Option<u32>,
}

impl Default for Combinations {
    fn default() -> Self {
        Self {
            memory_types: vec![MemoryType::NumaPinned],
            page_types: vec![PageType::Default],
            nodes: Vec::new(),
            directions: Direction::ALL.into(),
            engines: vec![Engine::CopyEngine],
            sizes: vec![1 << 30],
            repeat: 10,
            device: 0,
            peer: None,
        }
    }
}

/// One combination. It prints as its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    memory: Memory,
    direction: Direction,
    engine: Engine,
    bytes: usize,
}

/// What a sweep reports, as it happens.
#[derive(Debug)]
#[non_exhaustive]
pub enum Progress {
    /// A sample was measured.
    Row(Row),
    /// A case has all its samples.
    Finished(Medians),
    /// The case's rows need a remark.
    Warning(Case, Warning),
    /// The case was given up.
    Failed(Case, Error),
}

/// The medians of a case without its warm-up. It prints as a line under [`Medians::HEADING`].
#[derive(Clone, Debug, PartialEq)]
pub struct Medians {
    case: Case,
    allocate: Option<Seconds>,
    pin: Option<Seconds>,
    lock: Option<Seconds>,
    copy: Seconds,
}

/// Measures the combinations, until all are done or `report` breaks off.
///
/// An error means that nothing could be measured: a choice is wrong, or the GPU is missing.
pub fn sweep(
    combinations: &Combinations,
    report: impl FnMut(Progress) -> ControlFlow<()>,
) -> Result<()> {
    combinations.check()?;
    let (device, system) = (Device::get(combinations.device)?, System::this());
    let rig = Rig::new(device, combinations.peer.map_or(Ok(device), Device::get)?)?;
    let near = system.node_near(&device.pci_address()?);
    let sample = |case: Case| {
        rig.check_reach(case.memory.kind, case.engine)?;
        let mut buffers = rig.allocate(case.memory, case.bytes)?;
        let timings = rig.copy(&mut buffers, (case.direction, case.engine), case.bytes, 1)?;
        Ok((buffers.host.costs.clone(), timings[0]))
    };
    let mut sampler = Sampler {
        combinations,
        hostname: system.hostname(),
        gpu_name: device.name()?,
        sample,
        report,
    };
    _ = combinations
        .cases(near)
        .try_for_each(|case| sampler.run(case));
    Ok(())
}

impl Combinations {
    fn check(&self) -> Result<()> {
        let counts = [
            ("memory type", self.memory_types.len()),
            ("page type", self.page_types.len()),
            ("direction", self.directions.len()),
            ("engine", self.engines.len()),
            ("size", self.sizes.len()),
            ("repeat", self.repeat as usize),
        ];
        if let Some(&(what, _)) = counts.iter().find(|&&(_, count)| count == 0) {
            return Err(Error::Empty(what));
        }
        if let Some(bytes) = self
            .sizes
            .iter()
            .find(|bytes| !(1..=LARGEST).contains(bytes))
        {
            return Err(Error::BadSize(format!("{bytes} B")));
        }
        let is_placed = self.memory_types.iter().any(|kind| kind.is_placed());
        let (choice, applies_to) = if !is_placed && self.page_types != [PageType::Default] {
            ("page type", "Numa and NumaPinned")
        } else if !is_placed && !self.nodes.is_empty() {
            ("node", "Numa and NumaPinned")
        } else if self.peer.is_some() && !self.memory_types.contains(&MemoryType::Device) {
            ("peer", "Device")
        } else {
            return Ok(());
        };
        Err(Error::DoesNotApply { choice, applies_to })
    }

    fn cases(&self, near: u32) -> impl Iterator<Item = Case> {
        let default = self.nodes.is_empty().then_some(near);
        let mut memories = Vec::new();
        for &kind in &self.memory_types {
            for node in self.nodes.iter().copied().chain(default) {
                let placed = |&pages| Memory::new(kind, node, pages);
                memories.extend(self.page_types.iter().map(placed));
            }
        }
        // A type that has neither node nor page type is measured once.
        memories.dedup();
        let ways = (self.engines.iter()).flat_map(|&engine| {
            self.directions
                .iter()
                .map(move |&direction| (engine, direction))
        });
        memories.into_iter().flat_map(move |memory| {
            ways.clone().flat_map(move |(engine, direction)| {
                self.sizes.iter().map(move |&bytes| Case {
                    memory,
                    direction,
                    engine,
                    bytes,
                })
            })
        })
    }
}

struct Sampler<'a, S, R> {
    combinations: &'a Combinations,
    hostname: String,
    gpu_name: String,
    sample: S,
    report: R,
}

impl<S, R> Sampler<'_, S, R>
where
    S: FnMut(Case) -> Result<(Costs, Timing)>,
    R: FnMut(Progress) -> ControlFlow<()>,
{
    fn run(&mut self, case: Case) -> ControlFlow<()> {
        let (mut kept, mut warned) = (Vec::new(), Vec::new());
        for number in 0..=self.combinations.repeat {
            let (costs, timing) = match (self.sample)(case) {
                Ok(sample) => sample,
                Err(error) => return (self.report)(Progress::Failed(case, error)),
            };
            let row = self.row(case, number == 0, &costs, timing);
            (self.report)(Progress::Row(row))?;
            for warning in &costs.warnings {
                if !warned.contains(warning) {
                    warned.push(warning.clone());
                    (self.report)(Progress::Warning(case, warning.clone()))?;
                }
            }
            kept.extend((number > 0).then_some((costs, timing)));
        }
        (self.report)(Progress::Finished(Medians::of(case, &kept)))?;
        let serial = kept
            .iter()
            .filter(|(_, timing)| timing.overlap == Some(false))
            .count() as u32;
        if serial > 0 {
            let samples = self.combinations.repeat;
            (self.report)(Progress::Warning(
                case,
                Warning::NoOverlap { serial, samples },
            ))?;
        }
        ControlFlow::Continue(())
    }

    fn row(&self, case: Case, warm_up: bool, costs: &Costs, timing: Timing) -> Row {
        let nanoseconds = |time: Duration| time.as_nanos() as u64;
        let (Memory { kind, placement }, combinations) = (case.memory, self.combinations);
        Row {
            hostname: self.hostname.clone(),
            device_codename: self.gpu_name.clone(),
            mem_type: kind,
            page_type: placement.map(|placement| placement.pages),
            memory_node: placement.map(|placement| placement.node),
            copy_method: case.direction,
            warm_up,
            transfers_overlap: timing.overlap,
            bytes: case.bytes,
            malloc_ns: nanoseconds(costs.allocate),
            pin_ns: costs.pin.map(nanoseconds),
            mlock_ns: costs.lock.map(nanoseconds),
            copy_ns: (1e9 * timing.time.0).round() as u64,
            engine: case.engine,
            device_id: combinations.device,
            peer_id: (kind == MemoryType::Device)
                .then_some(combinations.peer.unwrap_or(combinations.device)),
        }
    }
}

impl Medians {
    /// The names of the columns.
    pub const HEADING: &str = "      rate      copy  allocate       pin     mlock  case";

    fn of(case: Case, samples: &[(Costs, Timing)]) -> Self {
        let of_costs = |time: fn(&Costs) -> Option<Duration>| {
            median(
                samples
                    .iter()
                    .filter_map(|(costs, _)| time(costs))
                    .map(Seconds::from),
            )
        };
        Self {
            case,
            allocate: of_costs(|costs| Some(costs.allocate)),
            pin: of_costs(|costs| costs.pin),
            lock: of_costs(|costs| costs.lock),
            copy: median(samples.iter().map(|(_, timing)| timing.time)).unwrap_or_default(),
        }
    }

    /// The bytes of one copy over its median time.
    pub fn rate(&self) -> BytesPerSecond {
        Bytes(self.case.bytes as f64) / self.copy
    }
}

impl fmt::Display for Medians {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:>10}", self.rate())?;
        for time in [Some(self.copy), self.allocate, self.pin, self.lock] {
            write!(
                f,
                "{:>10}",
                time.map_or("-".into(), |time| time.to_string())
            )?;
        }
        write!(f, "  {}", self.case)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.memory.kind)?;
        if let Some(placement) = self.memory.placement {
            write!(f, " ({} pages, node {})", placement.pages, placement.node)?;
        }
        write!(f, " {} {}", self.direction, size(self.bytes))?;
        match self.engine {
            Engine::CopyEngine => Ok(()),
            Engine::Kernel => write!(f, " by kernel"),
        }
    }
}

#[cfg(test)]
mod tests;
