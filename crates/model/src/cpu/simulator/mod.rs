//! The cache simulator: runs an outline's accesses through the caches of one core.
//!
//! A small outline runs twice, and the second run counts. A long loop runs until the caches have
//! forgotten what came before it, then for a window of whole passes that stands for all the rest. The
//! caches are then aged by the misses that the rest would have had. So time and memory depend on the
//! caches alone.

mod caches;
mod program;

use std::ops::Range;

use kernroof_ir::outline::Guard;

use self::caches::Caches;
use self::program::{Core, Loop, Statement};
use super::nest::{Nest, array_bytes};
use super::{Error, Flow, Hierarchy, Options};
use crate::loops::{counter, range};

/// The effort that one loop may spend on warming up, for each line of cache. A stencil of 50
/// points fills the caches within it.
const EFFORT_PER_LINE: f64 = 220.0;
const LEAST_EFFORT: f64 = 1e6;
/// After so many such budgets in one simulation, windows are cut short.
const MOST_BUDGETS: f64 = 12.0;
/// The parts in which a loop is sampled if the loops inside it change their lengths.
const PARTS: u64 = 6;
/// The passes of an innermost loop between two looks at the budget.
const CHUNK: u64 = 4096;

pub(super) struct Simulation {
    /// By stage and link, for one pass of the stage. Empty for a stage that no window met.
    pub flows: Vec<Vec<Flow>>,
    /// Whether windows were cut short.
    pub is_rough: bool,
}

pub(super) fn simulate(
    nest: &Nest,
    machine: &Hierarchy,
    options: &Options,
    interrupted: &mut dyn FnMut() -> bool,
) -> Result<Simulation, Error> {
    let caches = Caches::new(&machine.caches_of_one(options.cores));
    let statements = program::statements(nest, machine.line);
    let mut sampler = Sampler {
        budget: (caches.lines() as f64 * EFFORT_PER_LINE).max(LEAST_EFFORT),
        core: Core::new(nest, caches, machine.line, options.indirect),
        tally: vec![vec![Flow::default(); machine.caches.len()]; nest.stages.len()],
        passes: vec![0.0; nest.stages.len()],
        has_skipped: false,
        next_look: 0.0,
        interrupted,
    };
    if !options.cold {
        sampler.preload(machine, options);
    }
    sampler.run(&statements, 1.0)?;
    if options.cold {
        (0..machine.caches.len()).for_each(|level| sampler.core.caches.drain(level));
        sampler.charge(nest.stages.len() - 1, 1.0);
    } else if !sampler.has_skipped {
        sampler.run_again(&statements)?;
    }
    let per_pass = |(flows, &passes): (&Vec<Flow>, &f64)| {
        let flows = flows.iter().filter(|_| passes > 0.0);
        flows.map(|&flow| flow * passes.recip()).collect()
    };
    Ok(Simulation {
        flows: (sampler.tally.iter().zip(&sampler.passes).map(per_pass)).collect(),
        is_rough: sampler.is_exhausted(),
    })
}

struct Sampler<'a> {
    core: Core<'a>,
    budget: f64,
    /// By stage and link, with each window weighted by what it stands for.
    tally: Vec<Vec<Flow>>,
    /// By stage, weighted alike.
    passes: Vec<f64>,
    has_skipped: bool,
    next_look: f64,
    interrupted: &'a mut dyn FnMut() -> bool,
}

impl Sampler<'_> {
    /// Arrays that fit stay in the caches from run to run, also the parts that a window leaves out.
    fn preload(&mut self, machine: &Hierarchy, options: &Options) {
        let (nest, line) = (self.core.nest, machine.line as u64);
        let touches = || nest.touches();
        let used = (0..nest.addresses.len()).filter(|&at| touches().any(|touch| touch.array == at));
        let sizes = Vec::from_iter(used.map(|at| (at, array_bytes(nest.outline, at))));
        let capacity = machine.capacities(options.cores).pop().unwrap_or(0.0);
        if sizes.iter().map(|(_, bytes)| bytes).sum::<f64>() > capacity {
            return;
        }
        for (array, bytes) in sizes {
            let is_written = touches().any(|touch| touch.array == array && touch.is_store);
            let first = nest.addresses[array] / line;
            for line in first..first + (bytes as u64).div_ceil(line) {
                self.core.caches.access(line, is_written);
            }
        }
        self.charge(0, 0.0);
    }

    /// The steady state of an outline that runs whole. Here the evictions are the truth, and the
    /// stores that were counted ahead only say which stage caused them.
    fn run_again(&mut self, statements: &[Statement]) -> Result<(), Error> {
        self.tally
            .iter_mut()
            .for_each(|flows| flows.fill(Flow::default()));
        self.passes.fill(0.0);
        self.core.caches.evicted.fill(0.0);
        self.run(statements, 1.0)?;
        for (link, evicted) in self.core.caches.evicted.iter().enumerate() {
            let counted: f64 = self.tally.iter().map(|flows| flows[link].stored).sum();
            if counted > 0.0 && !self.has_skipped {
                (self.tally.iter_mut()).for_each(|flows| flows[link].stored *= evicted / counted);
            }
        }
        Ok(())
    }

    fn is_exhausted(&self) -> bool {
        self.core.effort > MOST_BUDGETS * self.budget
    }

    /// Moves what the caches have counted to a stage.
    fn charge(&mut self, stage: usize, weight: f64) {
        let counted = &mut self.core.caches.flows;
        for (total, flow) in self.tally[stage].iter_mut().zip(counted) {
            *total = *total + std::mem::take(flow) * weight;
        }
    }

    fn run(&mut self, statements: &[Statement], weight: f64) -> Result<(), Error> {
        for statement in statements {
            match statement {
                Statement::Block(site) => {
                    self.core.run_block(*site);
                    self.charge(self.core.nest.sites[*site].stage, weight);
                }
                Statement::Loop(inner) => self.run_loop(inner, weight)?,
            }
        }
        Ok(())
    }

    fn run_loop(&mut self, own: &Loop, weight: f64) -> Result<(), Error> {
        if !Guard::admits(own.repeat.guard.as_ref(), &self.core.counters) {
            return Ok(());
        }
        let (first, trips) = range(own.repeat, &self.core.counters);
        self.core.counters.push(first);
        let parts = self.parts(own, first, trips);
        let budget = self.budget / (parts.len() as f64 / 2.0).max(1.0);
        let is_slanted = parts.len() > 2;
        for mut part in parts {
            // Where passes grow or shrink, only the middle of a long part is typical.
            let (length, middle) = (part.end - part.start, part.start.midpoint(part.end));
            if is_slanted && self.size(own, first, middle) * length as f64 > budget {
                part.start = middle;
            }
            let weight = weight * length as f64 / (part.end - part.start) as f64;
            self.has_skipped |= part.end - part.start < length;
            self.sample(own, first, part, weight, budget)?;
        }
        self.core.counters.pop();
        Ok(())
    }

    /// The innermost passes in one pass of an outer loop, roughly.
    fn size(&mut self, outer: &Loop, first: i64, pass: u64) -> f64 {
        let counters = &mut self.core.counters;
        *counters.last_mut().expect("pushed") = counter(outer.repeat, first, pass);
        typical_passes(&outer.body, counters)
    }

    /// Stretches of a loop whose passes are alike.
    fn parts(&mut self, outer: &Loop, first: i64, trips: u64) -> Vec<Range<u64>> {
        let mut size = |pass| self.size(outer, first, pass);
        let even = |parts: u64| {
            let cut = |part| (u128::from(trips) * u128::from(part) / u128::from(parts)) as u64;
            (0..=parts).map(cut).collect()
        };
        let cuts = if outer.decides_branches {
            even(2 * PARTS)
        } else if outer.stage.is_some() || trips < 2 {
            vec![0, trips]
        } else if size(trips / 4) != size((trips - 1) / 2 + trips / 4) {
            even(PARTS)
        } else if trips <= 16 && size(trips - 2) != size(trips - 1) {
            vec![0, trips - 1, trips]
        } else {
            vec![0, trips]
        };
        let parts = cuts.windows(2).map(|ends| ends[0]..ends[1]);
        parts.filter(|part| !part.is_empty()).collect()
    }

    /// Warms up, runs a window and skips the rest.
    fn sample(
        &mut self,
        own: &Loop,
        first: i64,
        mut left: Range<u64>,
        weight: f64,
        budget: f64,
    ) -> Result<(), Error> {
        let far_misses = |this: &Self| this.core.caches.misses.last().copied().unwrap_or(0.0);
        let chunk = if own.stage.is_some() { CHUNK } else { 1 };
        let (start, effort, misses) = (left.start, self.core.effort, far_misses(self));
        let lines = self.core.caches.lines() as f64;
        let mut forgotten = false;
        while !left.is_empty() && !forgotten && self.core.effort - effort < budget {
            if self.is_exhausted() {
                break;
            }
            let end = left.end.min(left.start + chunk);
            self.advance(own, first, left.start..end, weight)?;
            left.start = end;
            forgotten = far_misses(self) - misses > lines;
        }
        if left.is_empty() {
            return Ok(());
        }
        let (done, remaining) = (left.start - start, left.end - left.start);
        let each = (self.core.effort - effort) / done.max(1) as f64;
        let window = match done {
            0 => chunk,
            _ if each * (remaining as f64) < LEAST_EFFORT / 4.0 => remaining,
            // Nothing survives from one pass to the next.
            1 if forgotten && each > LEAST_EFFORT / 8.0 => 1,
            // An eighth of the warm-up.
            _ => (done.div_ceil(8).max((LEAST_EFFORT / 8.0 / each) as u64))
                .next_multiple_of(chunk.max(own.period)),
        };
        let window = window.min(remaining);
        let before = self.core.caches.misses.clone();
        let share = remaining as f64 / window as f64;
        for pass in (left.start..left.start + window).step_by(chunk as usize) {
            let end = (pass + chunk).min(left.start + window);
            self.advance(own, first, pass..end, weight * share)?;
        }
        if window < remaining {
            self.has_skipped = true;
            for (level, before) in before.into_iter().enumerate() {
                let misses = self.core.caches.misses[level] - before;
                self.core.caches.age(level, misses * (share - 1.0));
            }
            let sites = &self.core.nest.sites[own.sites.clone()];
            self.charge(sites.last().map_or(0, |site| site.stage), weight);
        }
        Ok(())
    }

    /// Runs one pass of an outer loop, or some of an innermost one.
    fn advance(
        &mut self,
        own: &Loop,
        first: i64,
        passes: Range<u64>,
        weight: f64,
    ) -> Result<(), Error> {
        if self.core.effort >= self.next_look {
            self.next_look = self.core.effort + 4e6;
            if (self.interrupted)() {
                return Err(Error::Interrupted);
            }
        }
        self.core.effort += 1.0;
        *self.core.counters.last_mut().expect("pushed") = counter(own.repeat, first, passes.start);
        let Some(stage) = own.stage else {
            return self.run(&own.body, weight);
        };
        let count = passes.end - passes.start;
        self.core.run_innermost(own, count);
        self.passes[stage] += count as f64 * weight;
        self.charge(stage, weight);
        Ok(())
    }
}

/// The passes of the innermost loops in `statements`, if all were like the middle one.
fn typical_passes(statements: &[Statement], counters: &mut Vec<i64>) -> f64 {
    let mut total = 0.0;
    for statement in statements {
        if let Statement::Loop(own) = statement
            && Guard::admits(own.repeat.guard.as_ref(), counters)
        {
            let (first, trips) = range(own.repeat, counters);
            counters.push(counter(own.repeat, first, trips.saturating_sub(1) / 2));
            total += trips as f64 * typical_passes(&own.body, counters).max(1.0);
            counters.pop();
        }
    }
    total
}
