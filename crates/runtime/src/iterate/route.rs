//! Where each pass of a program reads and writes on a GPU.
//!
//! Each array that is kept has a second copy during a run. A pass reads the current copies, and the
//! ones that it writes become current. The number of passes is chosen so that the caller's arrays are
//! current at the end, and their depths differ by one at most.

use kernroof_codegen::gpu::staged::{MOST_DEPTH, Passes};
use kernroof_ir::{ArrayId, Constant, Program};

use super::Job;
use crate::Arguments;

/// Two depths up to `most`, each with its number of passes, for as many of `steps` as can be fused.
pub(crate) fn depths(passes: &Passes, most: u64, steps: u64) -> [(u64, u64); 2] {
    let rotation = &passes.step().rotation;
    let ends_at_home = |depths: &[(u64, u64); 2]| {
        let mut is_away = vec![false; passes.step().layouts.len()];
        for &(depth, count) in depths.iter().filter(|&&(_, count)| count > 0) {
            let stored = passes.stored(depth);
            for _ in 0..count {
                stored.iter().for_each(|array| is_away[array.0] ^= true);
                rotation.rotate(&mut is_away, depth);
            }
        }
        !is_away.contains(&true)
    };
    let evenly = |steps: u64| {
        let count = steps.div_ceil(most).next_multiple_of(2).min(steps);
        let (depth, deeper) = (steps / count, steps % count);
        [(depth + 1, deeper), (depth, count - deeper)]
    };
    let lengths = (2..=steps.saturating_sub(passes.plain_steps())).rev();
    lengths.map(evenly).find(ends_at_home).unwrap_or_default()
}

/// The copies of all arrays, from one pass to the next.
pub(crate) struct Route<'a> {
    job: Job<'a>,
    passes: &'a Passes,
    pub program: Program,
    /// By name: the address of the current copy, and that of the other.
    copies: Vec<[u64; 2]>,
    pub steps: u64,
}

/// The arguments of one pass.
pub(crate) struct Turn {
    /// On the current copies.
    arguments: Arguments,
    /// The other copy of each array that is kept.
    newer: Vec<i64>,
    /// Those that vary, step by step.
    scalars: Vec<Constant>,
    varying: usize,
}

impl<'a> Route<'a> {
    /// With the `others` of the arrays that are kept.
    pub fn new(job: Job<'a>, passes: &'a Passes, others: &[u64]) -> Self {
        let mut copies = Vec::from_iter(job.arguments.layouts.iter().map(|own| [own.address; 2]));
        for (&ArrayId(array), &other) in passes.kept().iter().zip(others) {
            copies[array][1] = other;
        }
        Self {
            program: job.program(),
            steps: 0,
            job,
            passes,
            copies,
        }
    }

    /// Those of the next step, on the current copies.
    pub fn arguments(&self) -> Arguments {
        let mut arguments = self.job.arguments.clone();
        for (layout, &[current, _]) in arguments.layouts.iter_mut().zip(&self.copies) {
            layout.address = current;
        }
        self.count(0, &mut arguments.scalars);
        self.job.wind(&mut arguments, self.job.done + self.steps);
        arguments
    }

    /// Gives `scalars` their values in the step that lies so far `ahead`.
    fn count(&self, ahead: u64, scalars: &mut [Constant]) {
        let steps = self.job.done + self.steps + ahead;
        (self.program).count(&self.job.arguments.scalars, steps, scalars);
    }

    /// All scalars of each of the next so many `steps`.
    pub fn scalars(&self, steps: u64) -> Vec<Vec<Constant>> {
        let mut all = vec![self.job.arguments.scalars.clone(); steps as usize];
        for (ahead, scalars) in (0..).zip(&mut all) {
            self.count(ahead, scalars);
        }
        all
    }

    /// That of a pass through steps that have these `scalars`.
    pub fn turn(&self, scalars: &[Vec<Constant>]) -> Turn {
        let (arguments, varying) = (self.arguments(), &self.passes.step().varying);
        let scalars = scalars
            .iter()
            .flat_map(|all| varying.iter().map(|own| all[own.0]))
            .collect();
        let newer = self.passes.kept().iter();
        let newer = newer.map(|array| self.copies[array.0][1] as i64).collect();
        Turn {
            arguments,
            newer,
            scalars,
            varying: varying.len(),
        }
    }

    /// Makes the copies current that such a pass has written. Until then, they may hold anything.
    pub fn end_pass(&mut self, depth: u64) {
        for array in self.passes.stored(depth) {
            self.copies[array.0].reverse();
        }
    }

    /// Ends so many steps, with their swaps.
    pub fn move_on(&mut self, steps: u64) {
        self.job.rotation.rotate(&mut self.copies, steps);
        self.steps += steps;
    }

    /// Each array whose current copy is not the caller's, with the addresses of those two.
    pub fn away(&self) -> impl Iterator<Item = (ArrayId, [u64; 2])> {
        let homes = &self.job.arguments.layouts;
        let all = (0..).map(ArrayId).zip(self.copies.iter().copied());
        all.filter(|(_, [current, _])| homes.iter().all(|home| home.address != *current))
    }
}

impl Turn {
    /// With the words of a core whose tiles store so many `planes`, unless its `flags` leave them to patches.
    pub fn of_core(&self, planes: i64, flags: Option<u64>) -> (Arguments, Vec<i64>) {
        let mut arguments = self.arguments.clone();
        arguments.scalars.extend(&self.scalars);
        let flags = flags.unwrap_or(0) as i64;
        (arguments, [&[planes], &self.newer[..], &[flags]].concat())
    }

    /// With the words of patches whose orders are at `table`.
    pub fn of_patches(&self, table: u64) -> (Arguments, Vec<i64>) {
        let mut words = [&[table as i64], &self.newer[..]].concat();
        words.extend(self.scalars.iter().map(|scalar| scalar.bits() as i64));
        words.resize(1 + self.newer.len() + MOST_DEPTH as usize * self.varying, 0);
        (self.arguments.clone(), words)
    }
}
