//! A processor in the few figures that an estimate needs.

use kernroof_codegen::cpu::Cpu;
use kernroof_machine::Topology;
use kernroof_units::{Bytes, BytesPerSecond, Hertz};

use crate::cpu::flow::Flow;
use crate::cpu::hierarchy::{Benchmark, Hierarchy, Known};

/// A processor as the system states it, or as it was measured.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stated {
    /// One core.
    pub core: Cpu,
    /// The threads that may be used.
    pub threads: usize,
    /// A core's first-level cache for data.
    pub first_cache: Bytes,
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
    /// `threads` cores with typical rates, which share no cache.
    pub fn new(core: Cpu, threads: usize) -> Self {
        Self {
            core,
            threads,
            first_cache: Bytes(48.0 * 1024.0),
            shared_cache: Bytes(0.0),
            shared_rate: BytesPerSecond(25e9),
            memory_rate: BytesPerSecond(25e9),
            memory_scaling: 0.6,
            clock: Hertz(3e9),
        }
    }

    /// With the first- and third-level caches of a computer.
    pub fn sharing(mut self, topology: &Topology) -> Self {
        let [first, shared] =
            [1, 3].map(|level| topology.caches.iter().find(|cache| cache.level == level));
        self.first_cache = first.map_or(self.first_cache, |cache| Bytes(cache.capacity(1) as f64));
        self.shared_cache = Bytes(shared.map_or(0, |cache| cache.capacity(self.threads)) as f64);
        // AMD's serves a few cores at their own clock. Others lie across a mesh.
        if topology.model.contains("AMD") {
            self.shared_rate = BytesPerSecond(90e9);
        }
        self
    }

    /// The same code and threads, with the clock, caches and rates of `machine`.
    pub fn on(self, machine: &Hierarchy) -> Known<Self> {
        // Fused steps write the lines that they have read.
        let update = Flow {
            loaded: 1.0,
            stored: 1.0,
            ..Flow::default()
        };
        let rate = |level: usize, cores: usize| {
            let all = machine.benchmarks[level].clone()?;
            Ok(Benchmark::most_like(&all, &update).rate(cores))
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
            first_cache: Bytes(bytes(0) as f64),
            shared_cache: Bytes((bytes(2) * instances) as f64),
            shared_rate: rate(memory.min(2), threads)? / threads as f64,
            memory_rate: rate(memory, 1)?,
            memory_scaling: gain.log(threads.max(2) as f64),
            clock: machine.clock.clone()?,
        })
    }
}
