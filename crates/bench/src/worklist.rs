//! From benchmarks to their states: GPUs outermost, and the first axis varying fastest.
//!
//! States are counted before any is made, and CUDA is touched only if a benchmark needs a GPU.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;

use crate::axis::Coordinate;
use crate::gpu::{self, Gpu};
use crate::{Axis, Benchmark, Error, State};

/// Hours of measuring, and about a gigabyte of JSON.
pub(crate) const MOST_STATES: usize = 100_000;

/// Everything that a run will measure, and so far has.
#[derive(Debug, Default)]
pub(crate) struct Worklist {
    pub(crate) gpus: BTreeMap<u32, Arc<Gpu>>,
    pub(crate) groups: Vec<Group>,
}

/// A benchmark with its states.
#[derive(Debug)]
pub(crate) struct Group {
    /// Its position among the registered benchmarks.
    pub(crate) registered: usize,
    pub(crate) benchmark: Benchmark,
    pub(crate) devices: Vec<u32>,
    pub(crate) states: Vec<State>,
}

impl Worklist {
    pub(crate) fn new(benchmarks: Vec<(usize, Benchmark)>) -> Result<Self, Error> {
        let mut worklist = Self::default();
        for (registered, benchmark) in benchmarks {
            // A mistake in the axes is reported even where there is no GPU.
            worklist.check_room(&benchmark, 1)?;
            let gpus = worklist
                .gpus_of(&benchmark)
                .map_err(|reason| match reason {
                    kernroof_cuda::Error::NoSuchDevice { .. } => Error::Cuda(reason),
                    _ => Error::NoGpu {
                        benchmark: benchmark.name.clone(),
                        reason,
                    },
                })?;
            worklist.check_room(&benchmark, gpus.len())?;
            worklist
                .groups
                .push(Group::new(registered, benchmark, &gpus));
        }
        Ok(worklist)
    }

    /// For listing: the GPUs if there are any, and no states.
    pub(crate) fn outline(benchmarks: Vec<(usize, Benchmark)>) -> Self {
        let ids = gpu::all().unwrap_or_default().into_iter();
        let gpus = ids.filter_map(|id| Some((id, Arc::new(gpu::describe(id).ok()?))));
        let groups = (benchmarks.into_iter()).map(|(at, benchmark)| Group::new(at, benchmark, &[]));
        Self {
            gpus: gpus.collect(),
            groups: groups.collect(),
        }
    }

    pub(crate) fn state_count(&self) -> usize {
        self.groups.iter().map(|group| group.states.len()).sum()
    }

    fn check_room(&self, benchmark: &Benchmark, gpus: usize) -> Result<(), Error> {
        if benchmark.combinations().saturating_mul(gpus) > MOST_STATES - self.state_count() {
            let (benchmark, most) = (benchmark.name.clone(), MOST_STATES);
            return Err(Error::TooManyStates { benchmark, most });
        }
        Ok(())
    }

    /// A single `None` for the CPU.
    fn gpus_of(&mut self, benchmark: &Benchmark) -> kernroof_cuda::Result<Vec<Option<Arc<Gpu>>>> {
        if benchmark.is_cpu_only {
            return Ok(vec![None]);
        }
        let mut ids = benchmark.devices.clone().map_or_else(gpu::all, Ok)?;
        ids.sort_unstable();
        ids.dedup();
        let describe = |id| {
            Ok(Some(match self.gpus.entry(id) {
                Entry::Occupied(entry) => entry.get().clone(),
                Entry::Vacant(entry) => entry.insert(Arc::new(gpu::describe(id)?)).clone(),
            }))
        };
        ids.into_iter().map(describe).collect()
    }
}

impl Group {
    pub(crate) fn new(registered: usize, benchmark: Benchmark, gpus: &[Option<Arc<Gpu>>]) -> Self {
        let axes = Vec::from_iter(benchmark.axes.iter().map(Axis::coordinates));
        let mut states = Vec::new();
        for gpu in gpus {
            let state = |number| State::new(&benchmark, gpu.clone(), combination(&axes, number));
            states.extend((0..benchmark.combinations()).map(state));
        }
        Self {
            registered,
            benchmark,
            devices: gpus.iter().flatten().map(|gpu| gpu.id).collect(),
            states,
        }
    }
}

/// Reads `number` as digits whose bases are the lengths of the axes.
fn combination(axes: &[Vec<Coordinate>], mut number: usize) -> Vec<Coordinate> {
    let digit = |axis: &Vec<Coordinate>| {
        let coordinate = axis[number % axis.len()].clone();
        number /= axis.len();
        coordinate
    };
    axes.iter().map(digit).collect()
}
