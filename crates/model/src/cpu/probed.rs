//! The hierarchy of a machine that kernroof probed.
//!
//! A link costs what plain loops on one core took longer with their data one level further out. So
//! victim traffic, write-allocate and its evasion are all in the costs, and need no rule. Several
//! cores are held to the rates that the probe's teams reached.

use kernroof_machine::{
    Bandwidths, CacheDesign, Core, LoopRates, Machine, PlainLevel, Processor, Team, TeamCache,
};
use kernroof_units::{BytesPerSecond, Cycles};

use super::link_costs::{PROBED_LINE, add_streaming, link_costs, prefetched};
use super::{
    Benchmark, CacheLevel, Fill, Hierarchy, LeapCosts, LineCosts, Link, Missing, Throughput,
};

impl Hierarchy {
    /// From a full or a brief probe of a CPU.
    pub fn from_probe(machine: &Machine) -> Result<Self, Missing> {
        let missing = |key: &str| Missing {
            key: key.into(),
            problem: "is absent: write the file with kernroof probe --device cpu --json".into(),
        };
        let cpu = machine
            .details
            .as_ref()
            .and_then(|details| details.cpu.as_ref());
        let cpu = cpu.ok_or_else(|| missing("details.cpu"))?;
        let core = cpu
            .core
            .as_ref()
            .ok_or_else(|| missing("details.cpu.core"))?;
        let designs = &cpu.layout.caches;
        let first = designs
            .first()
            .ok_or_else(|| missing("details.cpu.layout.caches"))?;
        let line = first
            .line_bytes
            .filter(|bytes| bytes.is_power_of_two())
            .unwrap_or(64);
        let numbers = Vec::from_iter(
            designs
                .iter()
                .map(|design| Some(design.level))
                .chain([None]),
        );
        let find = |&number: &Option<u8>| core.levels.iter().find(|level| level.level == number);
        let levels: Option<Vec<_>> = numbers.iter().map(find).collect();
        let levels = levels.ok_or_else(|| missing("details.cpu.core.levels"))?;

        let teams = match cpu.scaling.first() {
            Some(first) if first.threads == 1 => cpu.scaling.clone(),
            _ => stand_in_teams(machine, core),
        };
        let (mut costs, overlap) = link_costs(core, &levels);
        add_streaming(&mut costs, &teams[0].memory);
        let link = |costs: LineCosts| {
            let scale = line as f64 / PROBED_LINE;
            Link {
                throughput: Throughput::PerLine(LineCosts {
                    load: costs.load * scale,
                    allocate: costs.allocate * scale,
                    store: costs.store * scale,
                    stream: costs.stream * scale,
                }),
                full_duplex: false,
                overlaps: Some(false),
                load_penalty: Cycles(0.0),
                store_penalty: Cycles(0.0),
            }
        };
        let streamed = levels.last().and_then(|memory| memory.streamed);
        let prefetched = streamed.and_then(|blend| prefetched(core, blend, &costs, &overlap));
        let cores = cpu.layout.cpus.len().max(1);
        Ok(Self {
            name: machine.device.clone(),
            line,
            caches: (designs
                .iter()
                .zip(&levels)
                .map(|(design, level)| cache(design, level, line)))
            .collect(),
            links: costs.into_iter().map(link).map(Ok).collect(),
            prefetched: prefetched.map(|(costs, overlap)| (link(costs), overlap)),
            leaps: LeapCosts::of(core),
            registers_overlap: Ok(false),
            benchmarks: numbers
                .iter()
                .map(|&number| Ok(benchmarks(&teams, number)))
                .collect(),
            clock: Ok(core.clock),
            cores: Ok(cores),
            cores_per_domain: Ok(cores),
            float32_per_cycle: Ok(teams[0].peaks.float32.0 / core.clock.0),
            float64_per_cycle: Ok(teams[0].peaks.float64.0 / core.clock.0),
            compilers: Vec::new(),
            mca: None,
            instructions: core.instructions.clone(),
            overlap: Some(overlap),
        })
    }

    /// The same for a loop that prefetches and has streaming stores, if the probe has timed one.
    pub fn with_prefetching(&self) -> Self {
        let mut machine = self.clone();
        let last = (machine.links.last_mut()).zip(machine.overlap.iter_mut().flatten().last());
        if let Some(((link, overlap), (own_link, own_overlap))) = last.zip(self.prefetched) {
            (*link, *overlap) = (Ok(own_link), own_overlap);
        }
        machine
    }
}

fn cache(design: &CacheDesign, level: &PlainLevel, line: usize) -> CacheLevel {
    let ways = design.ways.unwrap_or(8).max(1);
    let effective = level
        .effective_capacity
        .map_or(usize::MAX, |capacity| capacity.0 as usize);
    CacheLevel {
        name: format!("L{}", design.level),
        sets: (design.size_bytes.min(effective) / line / ways).max(1),
        ways,
        sharers: design.shared_by.unwrap_or(1),
        fill: Fill::OnLoad,
        write_allocate: true,
    }
}

/// For a brief probe: one core by its plain loops, and all by the ceilings. Neither tells what
/// streaming stores gain.
fn stand_in_teams(machine: &Machine, core: &Core) -> Vec<Team> {
    let threads = match machine.processor {
        Processor::Cpu { threads } => threads.max(1),
        Processor::Gpu { .. } => 1,
    };
    let alone = |number: Option<u8>, ceilings: &Bandwidths| {
        let mixes = core
            .levels
            .iter()
            .filter(|level| level.level == number)
            .flat_map(|level| &level.mixes);
        let rate = |shape, lines: f64, otherwise| {
            let mix = mixes
                .clone()
                .find(|mix| [mix.read, mix.written, mix.updated] == shape);
            mix.map_or(otherwise, |mix| {
                BytesPerSecond(lines * PROBED_LINE * core.clock.0 / mix.cycles.0)
            })
        };
        Bandwidths {
            read: rate([1, 0, 0], 1.0, ceilings.read),
            write: rate([0, 1, 0], 1.0, ceilings.write),
            copy: rate([1, 1, 0], 2.0, ceilings.copy),
            update: rate([0, 0, 1], 2.0, ceilings.update),
            ..*ceilings
        }
    };
    let team = |size: usize| {
        let rates = |number, ceilings: &Bandwidths| {
            let ordinary = if size == threads {
                *ceilings
            } else {
                alone(number, ceilings)
            };
            LoopRates {
                ordinary,
                triad: ordinary.copy,
                streaming_write: ordinary.write,
                streaming_copy: ordinary.copy,
                streaming_triad: ordinary.copy,
            }
        };
        let cache = |design: &kernroof_machine::Cache| TeamCache {
            level: design.level,
            capacity: design.capacity,
            rates: rates(Some(design.level), &design.bandwidths),
        };
        let mut peaks = machine.peaks;
        peaks.float32 = peaks.float32 * (size as f64 / threads as f64);
        peaks.float64 = peaks.float64 * (size as f64 / threads as f64);
        Team {
            threads: size,
            clock: core.clock,
            peaks,
            overhead: machine.overhead,
            caches: machine.caches.iter().map(cache).collect(),
            memory: rates(None, &machine.memory),
        }
    };
    [1].into_iter()
        .chain((threads > 1).then_some(threads))
        .map(team)
        .collect()
}

/// Those of memory for `None`, and for a cache that was not measured.
fn rates(team: &Team, level: Option<u8>) -> &LoopRates {
    let cache = team.caches.iter().find(|cache| Some(cache.level) == level);
    cache.map_or(&team.memory, |cache| &cache.rates)
}

fn benchmarks(teams: &[Team], level: Option<u8>) -> Vec<Benchmark> {
    // In the order of `LoopRates::all`: arrays read, written and both.
    const LOOPS: [(&str, [u8; 3]); 8] = [
        ("load", [1, 0, 0]),
        ("store", [0, 1, 0]),
        ("copy", [1, 1, 0]),
        ("update", [1, 1, 1]),
        ("triad", [2, 1, 0]),
        ("streaming store", [0, 1, 0]),
        ("streaming copy", [1, 1, 0]),
        ("streaming triad", [2, 1, 0]),
    ];
    let benchmark = |(at, (name, [read, written, updated])): (usize, (&str, [u8; 3]))| {
        let rate = |team: &Team| (team.threads, rates(team, level).all()[at]);
        let mut rates = Vec::from_iter(teams.iter().map(rate));
        rates.sort_by_key(|&(cores, _)| cores);
        Benchmark {
            name: name.into(),
            read: read.into(),
            written: written.into(),
            updated: updated.into(),
            is_streaming: name.starts_with("streaming"),
            rates,
        }
    };
    LOOPS.into_iter().enumerate().map(benchmark).collect()
}
