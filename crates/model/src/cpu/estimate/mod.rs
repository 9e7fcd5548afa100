//! The tiles for fused steps on a CPU that promise the least time.
//!
//! A call never probes, so it chooses by the caches that the system states and by typical rates.
//! An analysis has a probe or a machine file, and predicts by that.

mod caches;
mod grid;
#[cfg(test)]
mod tests;
mod time;

use kernroof_codegen::Rule;
use kernroof_codegen::cpu::{Axis, Cpu, Diamonds, Tiling};
use kernroof_machine::Topology;
use kernroof_units::{Bytes, BytesPerSecond, Hertz, Seconds};
use serde::Serialize;

use self::grid::Grid;
use super::{Benchmark, Hierarchy, Known};

const RISES: [i64; 11] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64];
/// The sizes of a block along z, y and x, in units.
const BLOCKS: [&[i64]; 3] = [
    &[1, 2, 3, 4, 6, 8, 16, 32],
    &[8, 16, 32],
    &[64, 128, 256, 512],
];

/// A processor as the system states it, or as it was measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stated {
    /// One core.
    pub core: Cpu,
    /// The threads that may be used.
    pub threads: usize,
    /// The third-level caches that they reach.
    pub shared_cache: Bytes,
    /// What one core moves to and from there.
    pub shared_rate: BytesPerSecond,
    /// What one core moves to and from memory.
    pub memory_rate: BytesPerSecond,
    /// A team's rate grows with this power of its size.
    pub memory_scaling: f64,
    /// The clock of a busy core.
    pub clock: Hertz,
}

impl Stated {
    /// `threads` cores of a computer.
    pub fn new(core: Cpu, topology: &Topology, threads: usize) -> Self {
        let shared = topology.caches.iter().find(|it| it.level == 3);
        // AMD's serves a few cores at their own clock. Others lie across a mesh.
        let is_near = topology.model.contains("AMD");
        Self {
            core,
            threads,
            shared_cache: Bytes(shared.map_or(0, |it| it.capacity(threads)) as f64),
            shared_rate: BytesPerSecond(if is_near { 90e9 } else { 25e9 }),
            memory_rate: BytesPerSecond(25e9),
            memory_scaling: 0.6,
            clock: Hertz(3e9),
        }
    }

    /// The same code and threads, with the clock, caches and rates of `machine`.
    pub fn on(self, machine: &Hierarchy) -> Known<Self> {
        // Fused steps write the lines that they have read.
        let rate = |level: usize, cores: usize| {
            let all = machine.benchmarks[level].clone()?;
            Ok(Benchmark::most_like(&all, 1.0, 1.0, false).rate(cores))
        };
        let (memory, threads) = (machine.caches.len(), self.threads);
        let bytes = |level: usize| {
            let cache = machine.caches.get(level);
            cache.map_or(0, |cache| cache.sets * cache.ways * machine.line)
        };
        let instances = machine
            .caches
            .get(2)
            .map_or(0, |cache| threads.div_ceil(cache.sharers.max(1)));
        let gain: f64 = rate(memory, threads)? / rate(memory, 1)?;
        Ok(Self {
            core: Cpu {
                core_cache_bytes: bytes(1).max(bytes(0)) as _,
                ..self.core
            },
            threads,
            shared_cache: Bytes((bytes(2) * instances) as f64),
            shared_rate: rate(memory.min(2), threads)? / threads as f64,
            memory_rate: rate(memory, 1)?,
            memory_scaling: gain.log(threads.max(2) as f64),
            clock: machine.clock.clone()?,
        })
    }
}

/// What the model expects of [`Diamonds`], for each step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Fused {
    /// What it is about.
    pub diamonds: Diamonds,
    /// The time of a step.
    pub step: Seconds,
    /// What the cores would take alone.
    pub computing: Seconds,
    /// What goes to and from memory.
    pub memory_bytes: Bytes,
}

/// The ways to run `steps` steps, the fastest first, whether or not they beat plain steps.
pub fn fusions(rule: &Rule, steps: u64, processor: Stated) -> Vec<Fused> {
    let grid = Grid::new(rule, processor);
    let batch = grid.batch(steps);
    let ranked = |all: Vec<Diamonds>| {
        let mut all = Vec::from_iter(all.into_iter().filter_map(|it| grid.fused(it, batch)));
        all.sort_by(|a, b| a.step.0.total_cmp(&b.step.0));
        all
    };
    let mut found = vec![resident(2, 1, 1)];
    for axis in (0..3).filter(|&it| grid.axes[it].cells > 1) {
        for rise in RISES.into_iter().filter(|&it| it <= batch) {
            let teams = teams(processor.threads).filter(|&it| it > 1);
            found.extend(teams.map(|threads| resident(axis, rise, threads)));
            let passing = ranked(passing(grid.axes, axis, rise, processor.threads));
            // The model knows least about blocks, so tuning gets a second one.
            let is_other = |it: &&Fused| it.diamonds.block != passing[0].diamonds.block;
            let best = [passing.first(), passing.iter().find(is_other)];
            found.extend(best.into_iter().flatten().map(|it| it.diamonds));
        }
    }
    ranked(found)
}

/// What the model expects of `diamonds` in a long run. `None` if they do not fit the grid.
pub fn predict_fused(rule: &Rule, diamonds: Diamonds, processor: Stated) -> Option<Fused> {
    let grid = Grid::new(rule, processor);
    grid.fused(diamonds, grid.batch(u64::MAX))
}

/// The time of a plain step, by the same model.
pub fn plain_step(rule: &Rule, processor: Stated) -> Seconds {
    let grid = Grid::new(rule, processor);
    let times = teams(processor.threads).map(|it| grid.plain(it));
    times.fold(Seconds(f64::INFINITY), Seconds::min)
}

/// All threads, half of them, and so on.
fn teams(threads: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(threads), |&it| (it > 1).then_some(it / 2))
}

fn resident(axis: usize, rise: i64, threads: usize) -> Diamonds {
    Diamonds {
        axis,
        tiles: threads as i64,
        rise,
        block: [0; 3],
        threads,
        resident: true,
    }
}

/// The tiles and blocks to consider for a grid that passes through the caches.
fn passing(axes: [Axis; 3], axis: usize, rise: i64, threads: usize) -> Vec<Diamonds> {
    let most = axes[axis].units / (2 * axes[axis].slope * rise).max(1);
    let tiles = std::iter::successors(Some(most.min(Tiling::MOST)), |it| Some(it * 3 / 4));
    let sizes = |at: usize| {
        let sizes = BLOCKS[at].iter().map(move |size| size * axes[at].unit);
        let is_cut = at == 1 && axis == 1;
        sizes
            .filter(move |&size| size < axes[at].cells && !is_cut)
            .chain([0])
    };
    let mut all = Vec::new();
    for tiles in tiles.take_while(|&it| it > 0) {
        for (z, y) in sizes(0).flat_map(|z| sizes(1).map(move |y| (z, y))) {
            all.extend(sizes(2).map(|x| Diamonds {
                axis,
                tiles,
                rise,
                block: [z, y, x],
                threads,
                resident: false,
            }));
        }
    }
    all
}
