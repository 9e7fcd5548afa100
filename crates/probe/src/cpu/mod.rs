//! The ceilings of the CPU, for a number of threads.

mod details;
mod kernels;
mod overhead;
mod pinning;
mod plain;
mod plan;
mod team;
mod workspace;

use std::path::Path;

use kernroof_host::free_memory;
use kernroof_machine::{Bandwidths, Cache, Doubt, Machine, Peaks, Processor, Topology};
use kernroof_toolchain::Key;
use kernroof_units::{Bytes, Flops, Seconds};

pub(crate) use self::details::{survey, survey_one_core};
use self::kernels::{Arithmetic, Kernels, MOST_STEPS, Sweep, Variant};
pub(crate) use self::overhead::overhead;
pub use self::pinning::Pinned;
use self::plan::Plan;
use self::team::{Stopwatch, on_each};
use self::workspace::Workspace;
use crate::error::{Error, Result};
use crate::race::{Effort, Pattern, bandwidths, best_times};

/// Long against waking the threads, and short against the scheduler's time slice.
const SAMPLE: Seconds = Seconds(1.5e-3);
const CACHE_BUDGET: Seconds = Seconds(0.09);
const MEMORY_BUDGET: Seconds = Seconds(0.8);
const ARITHMETIC_BUDGET: Seconds = Seconds(0.05);
/// What the sweeps write. Any value but zero and the workspace's own serves.
const KEY: u64 = 0x3ff3_c0ca_428c_59fb;

/// Everything that the ceilings depend on.
pub(crate) fn key(topology: &Topology, threads: usize) -> Key {
    let key = Key::new("CPU ceilings").with(kernels::source());
    let key = plain::SOURCES.iter().fold(key, Key::with);
    // Nodes with the same processor can still differ in their memory.
    let host = std::fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
    key.with(format!("{topology:?} {threads}")).with(host)
}

pub(crate) fn measure(topology: &Topology, threads: usize, overhead: Seconds) -> Result<Machine> {
    let plan = Plan::new(topology, threads, free_memory(Path::new("/")))?;
    let kernels = Kernels::compile()?;
    let mut bench = Bench::new(&kernels, &plan, threads)?;
    // The cores are measured twice, a second apart, since a virtual machine cannot see when its
    // host slows them.
    let before = bench.cores(&plan, &kernels)?;
    let memory = bench.bandwidths(plan.memory, Reach::Memory)?;
    let memory_was_disturbed = bench.stopwatch.take_disturbed();
    let after = bench.cores(&plan, &kernels)?;

    let is_busy = memory_was_disturbed || (before.was_disturbed && after.was_disturbed);
    let doubt = match (plan.has_enough_memory, is_busy) {
        (false, _) => Some(Doubt::LittleMemory),
        (true, busy) => busy.then_some(Doubt::Busy),
    };
    let [mut machine, earlier] = [after, before].map(|cores| Machine {
        device: topology.name.clone(),
        processor: Processor::Cpu { threads },
        caches: cores.caches,
        memory,
        peaks: cores.peaks,
        overhead,
        doubt,
        details: None,
    });
    machine.keep_best_of(&earlier);
    machine.raise_inner_levels();
    Ok(machine)
}

/// The ceilings that follow the cores' clock.
struct Cores {
    caches: Vec<Cache>,
    peaks: Peaks,
    was_disturbed: bool,
}

/// How far from the core the data is, which decides the variants that are worth a try.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    InnerCache,
    LastCache,
    Memory,
}

impl Reach {
    fn suits(self, variant: Variant) -> bool {
        // In the last cache a streaming copy can win: it reads there while it writes to memory.
        self != Self::InnerCache || !variant.is_streaming()
    }
}

struct Bench<'a> {
    sweeps: Vec<Sweep<'a>>,
    /// One for each thread.
    workspaces: Vec<Workspace>,
    stopwatch: Stopwatch,
}

impl<'a> Bench<'a> {
    fn new(kernels: &'a Kernels, plan: &Plan, threads: usize) -> Result<Self> {
        let workspaces = on_each(0..threads, |thread| Workspace::new(plan.memory, thread));
        Ok(Self {
            sweeps: kernels.sweeps()?,
            workspaces: workspaces.into_iter().collect::<Result<_>>()?,
            stopwatch: Stopwatch::default(),
        })
    }

    fn cores(&mut self, plan: &Plan, kernels: &Kernels) -> Result<Cores> {
        let arithmetic = kernels.arithmetic()?;
        let times = self.arithmetic_times(arithmetic)?;
        let peaks = self.peaks(arithmetic, times);
        let mut caches = Vec::new();
        for cache in &plan.caches {
            let reach = match caches.len() + 1 == plan.caches.len() {
                true => Reach::LastCache,
                false => Reach::InnerCache,
            };
            caches.push(Cache {
                level: cache.level,
                capacity: Bytes(cache.capacity as f64),
                bandwidths: self.bandwidths(cache.working_set, reach)?,
            });
        }
        Ok(Cores {
            caches,
            peaks,
            was_disturbed: self.stopwatch.take_disturbed(),
        })
    }

    /// The best rates when each thread sweeps `bytes`.
    fn bandwidths(&mut self, bytes: usize, reach: Reach) -> Result<Bandwidths> {
        let races = Pattern::ALL
            .map(|pattern| self.entrants(|it| it.job() == pattern.into() && reach.suits(it)));
        let times = self.sweep_times(&races, bytes, reach)?;
        Ok(bandwidths(bytes * self.workspaces.len(), times))
    }

    fn entrants(&self, takes_part: impl Fn(Variant) -> bool) -> Vec<Sweep<'a>> {
        Vec::from_iter(
            self.sweeps
                .iter()
                .filter(|it| takes_part(it.variant))
                .copied(),
        )
    }

    /// The best time of one sweep over `bytes` in each race.
    fn sweep_times<const N: usize>(
        &mut self,
        races: &[Vec<Sweep>; N],
        bytes: usize,
        reach: Reach,
    ) -> Result<[Seconds; N]> {
        let effort = Effort {
            sample: SAMPLE,
            most_repeats: u32::MAX,
            budget: match reach {
                Reach::Memory => MEMORY_BUDGET,
                Reach::InnerCache | Reach::LastCache => CACHE_BUDGET,
            } * (N as f64 / Pattern::ALL.len() as f64),
        };
        best_times(races, effort, |sweep, passes| {
            let run = |workspace: &mut Workspace, passes| {
                sweep.run(workspace, bytes, passes, KEY);
                Ok::<_, Error>(())
            };
            if reach != Reach::Memory {
                on_each(&mut self.workspaces, |workspace| run(workspace, 2));
            }
            self.stopwatch
                .time(&mut self.workspaces, |workspace| run(workspace, passes))
        })
    }

    /// The best time of one step of each kernel.
    fn arithmetic_times(&mut self, kernels: [Arithmetic; 2]) -> Result<[Seconds; 2]> {
        let threads = self.workspaces.len();
        let effort = Effort {
            sample: SAMPLE,
            most_repeats: MOST_STEPS,
            budget: ARITHMETIC_BUDGET,
        };
        best_times(&kernels.map(|it| vec![it]), effort, |kernel, steps| {
            self.stopwatch.time(0..threads, |_| kernel.run(steps))
        })
    }

    fn peaks(&self, kernels: [Arithmetic; 2], times: [Seconds; 2]) -> Peaks {
        let threads = self.workspaces.len();
        let rate = |at: usize| Flops(2.0 * kernels[at].multiply_adds * threads as f64) / times[at];
        Peaks {
            float32: rate(0),
            float64: rate(1),
        }
    }
}
