//! The full probe of the CPU: clocks, latencies, and each loop at each level on ever more threads.
//!
//! Threads are pinned and fill their own memory, so that it lies on their NUMA node. With several
//! nodes, the CPUs of each are also measured by themselves.
//!
//! The clock is read from a chain of dependent additions at one a cycle, which needs no counters.
//! POWER takes two, and so reads half. A latency is that of a load in a random cycle of pointers, in
//! huge pages where the system grants them.

use kernroof_machine::{
    CpuDetails, Details, Latency, Layout, LoopRates, Machine, NodeRates, Team, TeamCache, Topology,
};
use kernroof_units::text::counted;
use kernroof_units::{Bytes, Hertz};

use super::bench::{Bench, EFFORT, Reach, ceilings};
use super::kernels::{ADDITIONS_PER_STEP, Kernels, Pattern, Variant};
use super::overhead::overhead;
use super::plain::{self, Depth};
use super::team::{Pinned, Stopwatch};
use super::working_sets::WorkingSets;
use super::workspace::{Workspace, third_of};
use crate::best::{bandwidths, best_time};
use crate::error::{Result, check_result};
use crate::survey::{Observer, Survey};

/// Cores that share a host with others repeat no better than this.
const TOLERANCE: f64 = 0.05;
/// The patterns of [`LoopRates`], each with whether its stores stream.
const LOOPS: [(Pattern, bool); 8] = [
    (Pattern::Read, false),
    (Pattern::Write, false),
    (Pattern::Copy, false),
    (Pattern::Update, false),
    (Pattern::Triad, false),
    (Pattern::Write, true),
    (Pattern::Copy, true),
    (Pattern::Triad, true),
];
/// Some CPUs fetch lines in pairs, so only one line of each pair is in a chain.
const LINK_WORDS: usize = 16;

pub(super) fn survey(topology: &Topology, threads: usize, observer: Observer) -> Result<Machine> {
    let layout = Layout::detect(topology);
    let sizes = team_sizes(&layout, threads);
    let several_nodes = Vec::from_iter(layout.nodes.iter().filter(|_| layout.nodes.len() > 1));
    let mut survey = Survey::new(
        3 + sizes.len() + several_nodes.len(),
        TOLERANCE,
        Some(observer),
    );

    survey.announce("ceilings")?;
    let mut machine = ceilings(topology, threads, overhead(threads)?)?;
    let kernels = Kernels::compile()?;
    let first = |threads| &layout.cpus[..threads];

    let latencies = survey.part("latencies", |survey| {
        latencies(&kernels, topology, first(1), survey)
    })?;
    let mut scaling = Vec::new();
    for size in sizes {
        let name = counted(size, "thread");
        scaling.extend(survey.part(&name, |survey| {
            team(&kernels, topology, first(size), survey)
        })?);
    }
    let mut nodes = Vec::new();
    for node in several_nodes {
        let (node, cpus) = (node.node, &node.cpus[..threads.min(node.cpus.len())]);
        let memory = survey.part(&format!("node {node}"), |survey| {
            let (_pinned, sets) = settle(topology, cpus)?;
            Bench::new(&kernels, &sets, cpus.len())?.loops(sets.memory, Reach::Memory, survey)
        })?;
        nodes.extend(memory.map(|memory| NodeRates {
            node,
            threads: cpus.len(),
            memory,
        }));
    }

    let core = survey.part("plain loops", |survey| {
        let (_pinned, sets) = settle(topology, first(1))?;
        plain::measure(&sets, Depth::Full, &mut || survey.report())
    })?;

    if let Some(all) = scaling.last_mut().filter(|team| team.threads == threads) {
        machine.keep_best_of(&all.ceilings(&machine));
        machine.raise_inner_levels();
        // A host may put two virtual CPUs on one core for a while, which halves a peak in every
        // repeat. The same threads were timed seconds earlier, so the better figure stands for both.
        all.peaks = machine.peaks;
    }
    let mut details = survey.details;
    details.clock = scaling.first().map(|team| team.clock);
    details.latencies = latencies.unwrap_or_default();
    details.cpu = Some(CpuDetails {
        layout,
        scaling,
        nodes,
        core,
    });
    machine.details = Some(details);
    Ok(machine)
}

/// No details but the layout and a brief look at plain loops.
pub(super) fn survey_one_core(topology: &Topology) -> Result<Details> {
    let layout = Layout::detect(topology);
    let (_pinned, sets) = settle(topology, &layout.cpus[..1])?;
    let core = plain::measure(&sets, Depth::Brief, &mut || Ok(()))?;
    Ok(Details {
        clock: Some(core.clock),
        cpu: Some(CpuDetails {
            layout,
            scaling: Vec::new(),
            nodes: Vec::new(),
            core: Some(core),
        }),
        ..Details::default()
    })
}

/// Powers of two, the cores without their further threads, and all that may be used.
fn team_sizes(layout: &Layout, threads: usize) -> Vec<usize> {
    let most = threads.min(layout.cpus.len());
    let powers = (0..usize::BITS).map(|power| 1 << power);
    let mut sizes = Vec::from_iter(
        powers
            .chain([layout.cores, most])
            .filter(|&size| size <= most),
    );
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

/// Pins a thread to each of `cpus`, and chooses working sets for the caches that they have.
fn settle(topology: &Topology, cpus: &[usize]) -> Result<(Pinned, WorkingSets)> {
    let sets = WorkingSets::new(&topology.narrowed_to(cpus), cpus.len())?;
    Ok((Pinned::to(cpus)?, sets))
}

fn team(
    kernels: &Kernels,
    topology: &Topology,
    cpus: &[usize],
    survey: &mut Survey,
) -> Result<Team> {
    let threads = cpus.len();
    let overhead = overhead(threads)?;
    let (_pinned, sets) = settle(topology, cpus)?;
    let mut bench = Bench::new(kernels, &sets, threads)?;

    let [step, float32, float64] = survey.best(|| {
        let count = |steps| bench.stopwatch.time(0..threads, |_| kernels.count(steps));
        let step = best_time(EFFORT, count)?;
        let [float32, float64] = bench.arithmetic_times()?;
        Ok([step, float32, float64])
    })?;
    let mut caches = Vec::new();
    for cache in &sets.caches {
        caches.push(TeamCache {
            level: cache.level,
            capacity: Bytes(cache.capacity as f64),
            rates: bench.loops(cache.working_set, Reach::LastCache, survey)?,
        });
    }
    Ok(Team {
        threads,
        clock: Hertz(f64::from(ADDITIONS_PER_STEP) / step.0),
        peaks: bench.peaks([float32, float64]),
        overhead,
        caches,
        memory: bench.loops(sets.memory, Reach::Memory, survey)?,
    })
}

impl Bench<'_> {
    fn loops(&mut self, bytes: usize, reach: Reach, survey: &mut Survey) -> Result<LoopRates> {
        let groups = LOOPS.map(|wanted| {
            move |variant: Variant| (variant.pattern, variant.is_streaming()) == wanted
        });
        let [read, write, copy, update, triad, streaming @ ..] =
            survey.best(|| self.pass_times(groups, bytes, reach))?;
        let threads = self.workspaces.len();
        let [whole, thirds] =
            [bytes, 3 * third_of(bytes)].map(|each| Bytes((each * threads) as f64));
        Ok(LoopRates {
            ordinary: bandwidths(bytes * threads, [read, write, copy, update]),
            triad: thirds / triad,
            streaming_write: whole / streaming[0],
            streaming_copy: whole / streaming[1],
            streaming_triad: thirds / streaming[2],
        })
    }
}

fn latencies(
    kernels: &Kernels,
    topology: &Topology,
    cpu: &[usize],
    survey: &mut Survey,
) -> Result<Vec<Latency>> {
    let (_pinned, sets) = settle(topology, cpu)?;
    let mut workspace = Workspace::new(sets.memory, 0)?;
    let caches = sets
        .caches
        .iter()
        .map(|cache| (Some(cache.level), cache.working_set));
    let measure = |(level, bytes)| {
        let words = workspace.whole(bytes);
        let links = link_at_random(words);
        let start = words.as_ptr().expose_provenance() as u64;
        // SAFETY: each link holds the address of another, and `words` outlives every walk.
        let walk = |from, loads| unsafe { kernels.chase(from, loads) };
        // A whole round also leaves the caches as the timed walks will.
        check_result(walk(start, links as i64) == start, "chase")?;
        // Each sample goes on from the last, so that it meets no line that was just loaded.
        let mut position = start;
        let mut sample = |loads: u32| {
            Stopwatch::default().time([&mut position], |position| {
                *position = walk(*position, loads.into());
                Ok(())
            })
        };
        let [time] = survey.best(|| Ok([best_time(EFFORT, &mut sample)?]))?;
        Ok(Latency { level, time })
    };
    caches.chain([(None, sets.memory)]).map(measure).collect()
}

/// Makes one cycle of addresses through `words`, by Sattolo's shuffle. Returns its length.
fn link_at_random(words: &mut [u64]) -> usize {
    let (start, links) = (words.as_ptr().addr(), words.len() / LINK_WORDS);
    let mut random = fastrand::Rng::with_seed(1);
    for link in 0..links {
        words[link * LINK_WORDS] = (start + 8 * link * LINK_WORDS) as u64;
    }
    for link in (1..links).rev() {
        words.swap(link * LINK_WORDS, random.usize(..link) * LINK_WORDS);
    }
    links
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_chain_visits_every_link_before_it_returns() {
        for links in [1, 2, 8, 1001] {
            let mut words = vec![0; links * LINK_WORDS];
            assert_eq!(link_at_random(&mut words), links);
            let next = |at: &usize| Some((words[*at] as usize - words.as_ptr().addr()) / 8);
            let visited: HashSet<_> = std::iter::successors(Some(0), next).take(links).collect();
            assert_eq!(visited.len(), links);
        }
    }

    #[test]
    fn teams_grow_to_the_cores_and_to_the_limit() {
        let layout = Layout {
            cores: 6,
            cpus: (0..12).collect(),
            ..Layout::detect(&Topology::detect())
        };
        assert_eq!(team_sizes(&layout, 12), [1, 2, 4, 6, 8, 12]);
        assert_eq!(team_sizes(&layout, 3), [1, 2, 3]);
        assert_eq!(team_sizes(&layout, 1), [1]);
    }
}
