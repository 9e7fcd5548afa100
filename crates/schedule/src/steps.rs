//! The ways to take time steps: one by one, or fused into fewer passes over memory.

use std::collections::BTreeSet;
use std::fmt;
use std::iter::successors;

use kernroof_codegen::Rule;
use kernroof_codegen::cpu::{Axis, Diamonds, Tiling};
use kernroof_codegen::gpu::staged::Passes;
use kernroof_model::cpu::{Estimate, Stated};
use kernroof_model::gpu::{Fused, Fusion, predict_fused};
use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

use crate::choice::{Candidate, Space};
use crate::passes::{Patched, candidates};
use crate::pipelines::{DEPTHS, pipelines};
use crate::processor::{LAUNCH, Processor};

const RISES: [i64; 11] = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64];
/// The sizes of a CPU's block along z, y and x, in units.
const CPU_BLOCKS: [&[i64]; 3] = [
    &[1, 2, 3, 4, 6, 8, 16, 32],
    &[8, 16, 32],
    &[64, 128, 256, 512],
];
/// What a core spills up to here costs nothing, and so much more doubles its time.
const FREE_SPILL_BYTES: u32 = 32;
const DOUBLING_SPILL_BYTES: f64 = 450.0;

/// How steps are taken.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Stepping {
    /// Each by a call.
    Plain,
    /// Fused on a CPU.
    Diamonds(Diamonds),
    /// Fused on a GPU.
    Pipeline(Fusion),
    /// The stages of a program, fused on a GPU.
    Patched(Patched),
}

/// A run of time steps.
pub struct Steps<'a> {
    /// What a step does, if it can be fused with the next.
    pub rule: Option<&'a Rule<'a>>,
    /// Or else its stages, if a CPU can fuse those.
    pub levels: Option<&'a Levels>,
    /// Or its stages, if a GPU can.
    pub passes: Option<&'a Passes>,
    /// The length of the run.
    pub count: u64,
    /// Where it runs.
    pub processor: &'a Processor,
    /// The time of a step's sweeps, each by [`Processor::sweep_time`].
    pub sweeps: Seconds,
    /// That of those among them which `passes` leaves out.
    pub beside: Seconds,
}

/// The stages of a step, in levels that diamonds take as they take the steps of a rule.
pub struct Levels {
    /// Of a mean one.
    pub estimate: Estimate,
    /// Those in a step.
    pub count: u64,
}

impl Space for Steps<'_> {
    type Schedule = Stepping;

    fn usual(&self) -> Stepping {
        Stepping::Plain
    }

    fn usual_time(&self) -> Seconds {
        if let (Processor::Cpu(cpu), Some(levels)) = (self.processor, self.levels) {
            return plain(&levels.estimate.on(*cpu), *cpu) * levels.count as f64;
        }
        match (self.processor, self.rule) {
            // A rule also tells the model what planes are loaded again.
            (Processor::Cpu(cpu), Some(rule)) => plain(&Estimate::of_rule(rule, *cpu), *cpu),
            (Processor::Cpu(_), None) => self.sweeps,
            (Processor::Gpu(_), _) => self.sweeps.max(LAUNCH),
        }
    }

    fn others(&self) -> Vec<Candidate<Stepping>> {
        if let (Processor::Cpu(cpu), Some(levels)) = (self.processor, self.levels) {
            let mut found = diamonds(&levels.estimate, self.count * levels.count, *cpu);
            for candidate in &mut found {
                candidate.time = candidate.time * levels.count as f64;
            }
            return found;
        }
        if let (Processor::Gpu(device), Some(passes)) = (self.processor, self.passes) {
            let patched = |own: Candidate<_>| Candidate {
                schedule: Stepping::Patched(own.schedule),
                time: own.time + self.beside,
                registers: own.registers,
            };
            return Vec::from_iter(
                candidates(passes, self.count, device)
                    .into_iter()
                    .map(patched),
            );
        }
        match (self.processor, self.rule.filter(|_| self.count > 1)) {
            (_, None) => Vec::new(),
            (Processor::Cpu(cpu), Some(rule)) => {
                diamonds(&Estimate::of_rule(rule, *cpu), self.count, *cpu)
            }
            (Processor::Gpu(device), Some(rule)) => {
                let fuses = DEPTHS.partition_point(|&depth| depth as u64 <= self.count);
                // The order stays among those that the launch limits.
                let found = pipelines(rule, &DEPTHS[1..fuses], device);
                found.into_iter().map(launched).collect()
            }
        }
    }

    fn has_choice(&self) -> bool {
        self.rule.is_some() || self.levels.is_some() || self.passes.is_some()
    }

    fn follows_model(&self) -> bool {
        self.has_choice()
    }

    /// Compiling tells whether it fits.
    fn admits(&self, _: &Stepping) -> bool {
        true
    }

    /// A core has no rounds at borders, so it spills in every round.
    fn slowdown(stepping: &Stepping, spilled_bytes: u32) -> f64 {
        let counted = spilled_bytes.saturating_sub(FREE_SPILL_BYTES);
        match stepping {
            Stepping::Patched(_) => 1.0 + f64::from(counted) / DOUBLING_SPILL_BYTES,
            _ => 1.0,
        }
    }

    fn depth(&self, stepping: &Stepping) -> u64 {
        stepping.depth().div_ceil(self.levels_in_a_step())
    }

    fn describe(&self, stepping: &Stepping) -> String {
        match (stepping, self.levels_in_a_step()) {
            (Stepping::Diamonds(_), count @ 2..) => {
                format!("{stepping}; each of {count} levels counts as a step")
            }
            _ => stepping.to_string(),
        }
    }
}

impl Steps<'_> {
    fn levels_in_a_step(&self) -> u64 {
        self.levels.map_or(1, |levels| levels.count)
    }

    /// Whether fused steps of this `time` gain only if a CPU's caches lose a grid that they could hold.
    pub fn is_doubtful(&self, time: Seconds) -> bool {
        let (estimate, cpu) = match (self.processor, self.levels, self.rule) {
            (Processor::Cpu(cpu), Some(levels), _) => (levels.estimate.on(*cpu), cpu),
            (Processor::Cpu(cpu), None, Some(rule)) => (Estimate::of_rule(rule, *cpu), cpu),
            _ => return false,
        };
        let level = time * Self::CLEAR_GAIN / self.levels_in_a_step() as f64;
        estimate.may_fit() && teams(cpu.threads).any(|team| estimate.plain_in_caches(team) < level)
    }

    /// The model's time for a step, if steps are fused in a way that fits.
    pub fn fused_time(&self, stepping: Stepping) -> Option<Seconds> {
        match (stepping, self.processor, self.levels) {
            (Stepping::Diamonds(diamonds), Processor::Cpu(cpu), Some(levels)) => {
                let estimate = levels.estimate.on(*cpu);
                let level = estimate.fused(diamonds, estimate.batch(self.count * levels.count))?;
                Some(level * levels.count as f64)
            }
            (Stepping::Diamonds(diamonds), Processor::Cpu(cpu), None) => {
                let estimate = Estimate::of_rule(self.rule?, *cpu);
                estimate.fused(diamonds, estimate.batch(u64::MAX))
            }
            (Stepping::Pipeline(fusion), Processor::Gpu(device), _) => {
                Some(launched(predict_fused(self.rule?, fusion.pipeline, device)?).time)
            }
            (Stepping::Patched(patched), Processor::Gpu(device), _) => {
                Some(patched.time(self.passes?, device)? + self.beside)
            }
            _ => None,
        }
    }
}

impl Stepping {
    /// The steps in a pass over memory.
    pub fn depth(self) -> u64 {
        match self {
            Self::Plain => 1,
            Self::Diamonds(diamonds) => diamonds.depth(),
            Self::Pipeline(fusion) => fusion.pipeline.depth as u64,
            Self::Patched(patched) => patched.steps,
        }
    }
}

/// All threads, half of them, and so on.
fn teams(threads: usize) -> impl Iterator<Item = usize> {
    successors(Some(threads), |&team| (team > 1).then_some(team / 2))
}

/// The time of a plain step, on the best team.
fn plain(estimate: &Estimate, cpu: Stated) -> Seconds {
    let times = teams(cpu.threads).map(|threads| estimate.plain(threads));
    times.fold(Seconds(f64::INFINITY), Seconds::min)
}

fn diamonds(estimate: &Estimate, steps: u64, cpu: Stated) -> Vec<Candidate<Stepping>> {
    let (axes, batch) = (estimate.axes, estimate.batch(steps));
    let timed = |diamonds| Some(Candidate::new(diamonds, estimate.fused(diamonds, batch)?));
    let mut found = Vec::from_iter(timed(resident(2, 1, 1)));
    // Tiles end with whole steps, unless those are far higher.
    let period = estimate.period;
    let whole = RISES.map(|rise| (rise + period / 2) / period * period);
    let parts = RISES.into_iter().filter(|&rise| rise < period);
    let rises = BTreeSet::from_iter(parts.chain(whole).filter(|rise| (1..=batch).contains(rise)));
    for axis in (0..3).filter(|&axis| axes[axis].cells > 1) {
        for &rise in &rises {
            let teams = teams(cpu.threads).filter(|&threads| threads > 1);
            found.extend(teams.filter_map(|threads| timed(resident(axis, rise, threads))));
            let passing = passing(axes, axis, rise, cpu.threads).into_iter();
            let mut passing = Vec::from_iter(passing.filter_map(timed));
            passing.sort_by(|a, b| a.time.0.total_cmp(&b.time.0));
            // The model knows least about blocks, so tuning gets a second one.
            passing.dedup_by_key(|candidate| candidate.schedule.block);
            found.extend(passing.into_iter().take(2));
        }
    }
    let stepping =
        |next: Candidate<_>| Candidate::new(Stepping::Diamonds(next.schedule), next.time);
    found.into_iter().map(stepping).collect()
}

/// For a grid that stays in the caches of so many threads.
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
    let counts = successors(Some(most.min(Tiling::MOST)), |tiles| Some(tiles * 3 / 4));
    let sizes = |at: usize| {
        let sizes = CPU_BLOCKS[at].iter().map(move |size| size * axes[at].unit);
        let is_cut = at == 1 && axis == 1;
        sizes
            .filter(move |&size| size < axes[at].cells && !is_cut)
            .chain([0])
    };
    let mut all = Vec::new();
    for tiles in counts.take_while(|&tiles| tiles > 0) {
        for (z, y) in sizes(0).flat_map(|z| sizes(1).map(move |y| (z, y))) {
            all.extend(sizes(2).map(|x| Diamonds {
                tiles,
                block: [z, y, x],
                resident: false,
                ..resident(axis, rise, threads)
            }));
        }
    }
    all
}

/// No pass is quicker than the host can queue it.
fn launched(fused: Fused) -> Candidate<Stepping> {
    Candidate {
        schedule: Stepping::Pipeline(fused.fusion),
        time: fused.step.max(LAUNCH / fused.fusion.pipeline.depth as f64),
        registers: fused.registers,
    }
}

impl fmt::Display for Stepping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain => write!(f, "plain steps"),
            Self::Diamonds(diamonds) => diamonds.fmt(f),
            Self::Pipeline(Fusion { pipeline, planes }) => write!(f, "{pipeline}, {planes} planes"),
            Self::Patched(patched) => patched.fmt(f),
        }
    }
}
