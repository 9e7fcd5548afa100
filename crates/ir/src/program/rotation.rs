//! The arrays that take turns between steps: `swap=` of Python, and a C loop's traded pointers.

use crate::{ArrayId, Kernel};

/// Which of a kernel's arrays take turns between steps. The default swaps none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rotation {
    cycles: Vec<Vec<ArrayId>>,
}

impl Rotation {
    /// Every arrangement of the arrays is planned, so their number is bounded.
    pub const LONGEST_PERIOD: u64 = 840;

    /// After each step, every array of a cycle gets the memory of the next one, and the last that of
    /// the first. Cycles have two arrays or more, and share none. `None` if the period is too long.
    #[doc(hidden)]
    pub fn new(
        mut cycles: Vec<Vec<ArrayId>>,
        is_written: impl Fn(ArrayId) -> bool,
    ) -> Option<Self> {
        for cycle in &mut cycles {
            // Where a cycle starts makes no difference to it.
            let written = (0..cycle.len()).filter(|&at| is_written(cycle[at]));
            if let [at] = Vec::from_iter(written)[..] {
                cycle.rotate_left(at + 1);
            }
        }
        let rotation = Self { cycles };
        (rotation.period() <= Self::LONGEST_PERIOD).then_some(rotation)
    }

    /// The one that gives each array the memory of its entry of `sources`. `None` unless those are a
    /// permutation whose period is not too long.
    #[doc(hidden)]
    pub fn from_sources(kernel: &Kernel, sources: &[usize]) -> Option<Self> {
        let (mut cycles, mut is_listed) = (Vec::new(), vec![false; sources.len()]);
        for first in 0..sources.len() {
            let (mut cycle, mut at) = (Vec::new(), first);
            while !std::mem::replace(is_listed.get_mut(at)?, true) {
                cycle.push(ArrayId(at));
                at = sources[at];
            }
            if at != first {
                return None;
            }
            cycles.extend((cycle.len() > 1).then_some(cycle));
        }
        Self::new(cycles, |array| kernel.writes(array))
    }

    /// Where the kernel writes just one array of a cycle, that is the last.
    #[doc(hidden)]
    pub fn cycles(&self) -> &[Vec<ArrayId>] {
        &self.cycles
    }

    /// The same turns in a kernel that numbers its arrays otherwise.
    pub(super) fn renumbered(&self, new: &[ArrayId]) -> Self {
        let cycle = |cycle: &Vec<ArrayId>| cycle.iter().map(|array| new[array.0]).collect();
        Self {
            cycles: self.cycles.iter().map(cycle).collect(),
        }
    }

    /// Whether no array takes turns.
    pub fn is_empty(&self) -> bool {
        self.cycles.is_empty()
    }

    /// The indices of the arrays that take turns.
    pub fn arrays(&self) -> impl Iterator<Item = usize> {
        self.cycles.iter().flatten().map(|array| array.0)
    }

    /// The names in each cycle.
    pub fn names<'a>(&self, kernel: &'a Kernel) -> Vec<Vec<&'a str>> {
        let name = |array: &ArrayId| kernel.arrays[array.0].name.as_str();
        let names = |cycle: &Vec<ArrayId>| cycle.iter().map(name).collect();
        self.cycles.iter().map(names).collect()
    }

    /// The steps after which every array has its own memory again.
    pub fn period(&self) -> u64 {
        let is_whole = |steps: &u64| {
            (self.cycles.iter()).all(|cycle| steps.is_multiple_of(cycle.len() as u64))
        };
        let period = (1..=Self::LONGEST_PERIOD).find(is_whole);
        period.unwrap_or(u64::MAX)
    }

    /// The pairs of arrays that trade their memory, one after the other, to make `steps` turns.
    pub fn swaps(&self, steps: u64) -> impl Iterator<Item = [ArrayId; 2]> {
        self.cycles.iter().flat_map(move |cycle| {
            let turns = (0..steps % cycle.len() as u64).flat_map(|_| cycle.windows(2));
            turns.map(|pair| [pair[0], pair[1]])
        })
    }

    /// Rearranges what belongs to each array as `steps` steps do.
    pub fn rotate<T>(&self, by_array: &mut [T], steps: u64) {
        for [ArrayId(a), ArrayId(b)] in self.swaps(steps) {
            by_array.swap(a, b);
        }
    }

    /// For each of so many `arrays`, the one whose memory it has after `steps` steps.
    pub fn sources(&self, arrays: usize, steps: u64) -> Vec<usize> {
        let mut sources = Vec::from_iter(0..arrays);
        self.rotate(&mut sources, steps);
        sources
    }

    /// For each cycle, the index of the array that holds the last of `steps` steps.
    pub fn holders(&self, steps: u64) -> Vec<usize> {
        let holder = |cycle: &Vec<ArrayId>| {
            let turns = (steps % cycle.len() as u64) as usize;
            cycle[(cycle.len() - 2 + turns) % cycle.len()].0
        };
        self.cycles.iter().map(holder).collect()
    }
}
