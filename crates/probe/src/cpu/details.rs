//! The full probe of the CPU: clocks, latencies, and each loop at each level on ever more threads.
//!
//! Threads are pinned and fill their own memory, so that it lies on their NUMA node.

use std::path::Path;

use kernroof_host::free_memory;
use kernroof_machine::{
    CpuDetails, Details, Latency, Layout, LoopRates, Machine, NodeRates, Team, TeamCache, Topology,
};
use kernroof_units::text::counted;
use kernroof_units::{Bytes, Hertz, Seconds};

use super::kernels::{ADDITIONS_PER_STEP, Job, Kernels};
use super::pinning::Pinned;
use super::plain::{self, Depth};
use super::plan::Plan;
use super::team::Stopwatch;
use super::workspace::{Workspace, third_of};
use super::{ARITHMETIC_BUDGET, Bench, Reach, SAMPLE, overhead};
use crate::error::{Error, Result};
use crate::race::{Effort, bandwidths, best_times};
use crate::survey::{Observer, Repeater, Survey};

/// Cores that share a host with others repeat no better than this.
const TOLERANCE: f64 = 0.05;
const EFFORT: Effort = Effort {
    sample: SAMPLE,
    most_repeats: u32::MAX,
    budget: ARITHMETIC_BUDGET,
};
/// The jobs of [`LoopRates`], each with whether its stores stream.
const LOOPS: [(Job, bool); 8] = [
    (Job::Read, false),
    (Job::Write, false),
    (Job::Copy, false),
    (Job::Update, false),
    (Job::Triad, false),
    (Job::Write, true),
    (Job::Copy, true),
    (Job::Triad, true),
];
/// Some CPUs fetch lines in pairs, so only one line of each pair is in a chain.
const LINK_WORDS: usize = 16;

pub(crate) fn survey(topology: &Topology, threads: usize, observer: Observer) -> Result<Machine> {
    let layout = Layout::detect(topology);
    let sizes = team_sizes(&layout, threads);
    let several_nodes = if layout.nodes.len() > 1 {
        &layout.nodes[..]
    } else {
        &[]
    };
    let mut survey = Survey::new(3 + sizes.len() + several_nodes.len(), TOLERANCE, observer);

    survey.announce("ceilings")?;
    let mut machine = super::measure(topology, threads, overhead(threads)?)?;
    let kernels = Kernels::compile()?;
    let first = |threads| &layout.cpus[..threads];

    let latencies = survey.part("latencies", |it| {
        latencies(&kernels, topology, first(1), it)
    })?;
    let mut scaling = Vec::new();
    for size in sizes {
        let name = counted(size, "thread");
        scaling.extend(survey.part(&name, |it| team(&kernels, topology, first(size), it))?);
    }
    let mut nodes = Vec::new();
    for node in several_nodes {
        let (node, cpus) = (node.node, &node.cpus[..threads.min(node.cpus.len())]);
        let memory = survey.part(&format!("node {node}"), |repeater| {
            let (_pinned, plan) = settle(topology, cpus)?;
            Bench::new(&kernels, &plan, cpus.len())?.loops(plan.memory, Reach::Memory, repeater)
        })?;
        nodes.extend(memory.map(|memory| NodeRates {
            node,
            threads: cpus.len(),
            memory,
        }));
    }

    let core = survey.part("plain loops", |repeater| {
        let (_pinned, plan) = settle(topology, first(1))?;
        plain::measure(&plan, Depth::Full, &mut || repeater.report())
    })?;

    if let Some(all) = scaling.last_mut().filter(|it| it.threads == threads) {
        machine.keep_best_of(&all.ceilings(&machine));
        machine.raise_inner_levels();
        // A host may put two virtual CPUs on one core for a while, which halves a peak in every
        // repeat. The same threads were timed seconds earlier, so the better figure stands for both.
        all.peaks = machine.peaks;
    }
    let mut details = survey.details;
    details.clock = scaling.first().map(|it| it.clock);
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

/// The `ceilings`, with no details but the layout and a brief look at plain loops.
pub(crate) fn survey_one_core(
    topology: &Topology,
    ceilings: impl FnOnce() -> Result<Machine>,
) -> Result<Machine> {
    std::thread::scope(|scope| {
        scope.spawn(plain::compile_ahead);
        Kernels::compile().map(drop)
    })?;
    let ceilings = ceilings()?;
    let layout = Layout::detect(topology);
    let (_pinned, plan) = settle(topology, &layout.cpus[..1])?;
    let core = plain::measure(&plan, Depth::Brief, &mut || Ok(()))?;
    let details = Details {
        clock: Some(core.clock),
        cpu: Some(CpuDetails {
            layout,
            scaling: Vec::new(),
            nodes: Vec::new(),
            core: Some(core),
        }),
        ..Details::default()
    };
    Ok(Machine {
        details: Some(details),
        ..ceilings
    })
}

/// Powers of two, the cores without their further threads, and all that may be used.
fn team_sizes(layout: &Layout, threads: usize) -> Vec<usize> {
    let most = threads.min(layout.cpus.len());
    let powers = (0..usize::BITS).map(|power| 1 << power);
    let mut sizes = Vec::from_iter(powers.chain([layout.cores, most]).filter(|&it| it <= most));
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

/// Pins a thread to each of `cpus`, and plans for the caches that they have.
fn settle(topology: &Topology, cpus: &[usize]) -> Result<(Pinned, Plan)> {
    let plan = Plan::new(
        &topology.narrowed_to(cpus),
        cpus.len(),
        free_memory(Path::new("/")),
    )?;
    Ok((Pinned::to(cpus)?, plan))
}

fn team(
    kernels: &Kernels,
    topology: &Topology,
    cpus: &[usize],
    repeater: &mut Repeater,
) -> Result<Team> {
    let threads = cpus.len();
    let overhead = overhead(threads)?;
    let (_pinned, plan) = settle(topology, cpus)?;
    let mut bench = Bench::new(kernels, &plan, threads)?;

    let (count, arithmetic) = (kernels.counter()?, kernels.arithmetic()?);
    let [step, float32, float64] = repeater.best(|| {
        let [step] = best_times(&[vec![()]], EFFORT, |(), steps| {
            bench.stopwatch.time(0..threads, |_| count(steps))
        })?;
        let [float32, float64] = bench.arithmetic_times(arithmetic)?;
        Ok([step, float32, float64])
    })?;
    let mut caches = Vec::new();
    for cache in &plan.caches {
        caches.push(TeamCache {
            level: cache.level,
            capacity: Bytes(cache.capacity as f64),
            rates: bench.loops(cache.working_set, Reach::LastCache, repeater)?,
        });
    }
    Ok(Team {
        threads,
        clock: Hertz(f64::from(ADDITIONS_PER_STEP) / step.0),
        peaks: bench.peaks(arithmetic, [float32, float64]),
        overhead,
        caches,
        memory: bench.loops(plan.memory, Reach::Memory, repeater)?,
    })
}

impl Bench<'_> {
    fn loops(&mut self, bytes: usize, reach: Reach, repeater: &mut Repeater) -> Result<LoopRates> {
        let races = LOOPS.map(|(job, streaming)| {
            self.entrants(|it| it.job() == job && it.is_streaming() == streaming)
        });
        let [read, write, copy, update, triad, streaming @ ..] =
            repeater.best(|| self.sweep_times(&races, bytes, reach))?;
        let threads = self.workspaces.len();
        let [whole, thirds] = [bytes, 3 * third_of(bytes)].map(|it| Bytes((it * threads) as f64));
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
    repeater: &mut Repeater,
) -> Result<Vec<Latency>> {
    let (_pinned, plan) = settle(topology, cpu)?;
    let (mut workspace, chase) = (Workspace::new(plan.memory, 0)?, kernels.chaser()?);
    let caches = plan
        .caches
        .iter()
        .map(|it| (Some(it.level), it.working_set));
    let measure = |(level, bytes)| {
        let words = workspace.whole(bytes);
        let links = link_at_random(words);
        let start = words.as_ptr().expose_provenance() as u64;
        // SAFETY: each link holds the address of another, and `words` outlives every walk.
        let walk = |from, loads| unsafe { chase(from, loads) };
        // A whole round also leaves the caches as the timed walks will.
        if walk(start, links as i64) != start {
            return Err(Error::WrongResult {
                kernel: "chase".into(),
            });
        }
        // Each sample goes on from the last, so that it meets no line that was just loaded.
        let mut position = start;
        let mut sample = |(): &(), loads: u32| {
            Stopwatch::default().time([&mut position], |position| {
                *position = walk(*position, loads.into());
                Ok::<_, Error>(())
            })
        };
        let [time]: [Seconds; 1] =
            repeater.best(|| best_times(&[vec![()]], EFFORT, &mut sample))?;
        Ok(Latency { level, time })
    };
    caches.chain([(None, plan.memory)]).map(measure).collect()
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
