//! The ceilings of the CPU, for a number of threads.

use kernroof_machine::{Bandwidths, Cache, Doubt, Machine, Peaks, Processor, Topology};
use kernroof_units::{Bytes, Flops, Seconds};

use super::kernels::{KEY, Kernels, MOST_STEPS, Pattern, Variant};
use super::team::{Stopwatch, on_each};
use super::working_sets::WorkingSets;
use super::workspace::Workspace;
use crate::best::{Effort, bandwidths, best_times};
use crate::error::Result;

/// For the kernels that have no variants.
pub(super) const EFFORT: Effort = Effort {
    // Long against waking the threads, and short against the scheduler's time slice.
    sample: Seconds(1.5e-3),
    most_repeats: u32::MAX,
    budget: Seconds(0.05),
};
/// For every four patterns.
const CACHE_BUDGET: Seconds = Seconds(0.09);
const MEMORY_BUDGET: Seconds = Seconds(0.8);

pub(super) fn ceilings(topology: &Topology, threads: usize, overhead: Seconds) -> Result<Machine> {
    let sets = WorkingSets::new(topology, threads)?;
    let kernels = Kernels::compile()?;
    let mut bench = Bench::new(&kernels, &sets, threads)?;
    // The cores are measured twice, a second apart, since a virtual machine cannot see when its
    // host slows them.
    let before = bench.cores(&sets)?;
    let memory = bench.bandwidths(sets.memory, Reach::Memory)?;
    let memory_was_disturbed = bench.stopwatch.take_disturbed();
    let after = bench.cores(&sets)?;

    let is_busy = memory_was_disturbed || (before.was_disturbed && after.was_disturbed);
    let doubt = match (sets.has_enough_memory, is_busy) {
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
pub(super) enum Reach {
    InnerCache,
    LastCache,
    Memory,
}

pub(super) struct Bench<'a> {
    kernels: &'a Kernels,
    /// One for each thread.
    pub workspaces: Vec<Workspace>,
    pub stopwatch: Stopwatch,
}

impl<'a> Bench<'a> {
    pub fn new(kernels: &'a Kernels, sets: &WorkingSets, threads: usize) -> Result<Self> {
        let workspaces = on_each(0..threads, |thread| Workspace::new(sets.memory, thread));
        Ok(Self {
            kernels,
            workspaces: workspaces.into_iter().collect::<Result<_>>()?,
            stopwatch: Stopwatch::default(),
        })
    }

    fn cores(&mut self, sets: &WorkingSets) -> Result<Cores> {
        let times = self.arithmetic_times()?;
        let mut caches = Vec::new();
        for cache in &sets.caches {
            let is_last = caches.len() + 1 == sets.caches.len();
            let reach = if is_last {
                Reach::LastCache
            } else {
                Reach::InnerCache
            };
            caches.push(Cache {
                level: cache.level,
                capacity: Bytes(cache.capacity as f64),
                bandwidths: self.bandwidths(cache.working_set, reach)?,
            });
        }
        Ok(Cores {
            caches,
            peaks: self.peaks(times),
            was_disturbed: self.stopwatch.take_disturbed(),
        })
    }

    /// The best rates when each thread passes over `bytes`.
    fn bandwidths(&mut self, bytes: usize, reach: Reach) -> Result<Bandwidths> {
        use Pattern::*;
        // In the last cache a streaming copy can win: it reads there while it writes to memory.
        let suits = |variant: Variant| reach != Reach::InnerCache || !variant.is_streaming();
        let groups = [Read, Write, Copy, Update]
            .map(|pattern| move |variant: Variant| variant.pattern == pattern && suits(variant));
        let times = self.pass_times(groups, bytes, reach)?;
        Ok(bandwidths(bytes * self.workspaces.len(), times))
    }

    /// The best time of one pass over `bytes`, among the variants of each group.
    pub fn pass_times<const N: usize>(
        &mut self,
        groups: [impl Fn(Variant) -> bool; N],
        bytes: usize,
        reach: Reach,
    ) -> Result<[Seconds; N]> {
        let all = self.kernels.streams.iter();
        let groups =
            groups.map(|holds| Vec::from_iter(all.clone().filter(|kernel| holds(kernel.variant))));
        let budget = match reach {
            Reach::Memory => MEMORY_BUDGET,
            Reach::InnerCache | Reach::LastCache => CACHE_BUDGET,
        } * (N as f64 / 4.0);
        best_times(&groups, Effort { budget, ..EFFORT }, |kernel, passes| {
            let run = |workspace: &mut Workspace, passes| {
                kernel.run(workspace, bytes, passes, KEY);
                Ok(())
            };
            if reach != Reach::Memory {
                on_each(&mut self.workspaces, |workspace| run(workspace, 2));
            }
            (self.stopwatch).time(&mut self.workspaces, |workspace| run(workspace, passes))
        })
    }

    /// The best time of one step of each arithmetic kernel.
    pub fn arithmetic_times(&mut self) -> Result<[Seconds; 2]> {
        let (threads, most_repeats) = (self.workspaces.len(), MOST_STEPS);
        let kernels = self
            .kernels
            .arithmetic
            .each_ref()
            .map(|kernel| vec![kernel]);
        best_times(
            &kernels,
            Effort {
                most_repeats,
                ..EFFORT
            },
            |kernel, steps| self.stopwatch.time(0..threads, |_| kernel.run(steps)),
        )
    }

    pub fn peaks(&self, times: [Seconds; 2]) -> Peaks {
        let (kernels, threads) = (&self.kernels.arithmetic, self.workspaces.len() as f64);
        let [float32, float64] =
            [0, 1].map(|at| Flops(2.0 * kernels[at].multiply_adds * threads) / times[at]);
        Peaks { float32, float64 }
    }
}
