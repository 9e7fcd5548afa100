//! Layer conditions: traffic in closed form, for fully associative caches that evict the least
//! recently used line.
//!
//! Accesses are grouped into streams, each stream's lines are sorted by when they are used again,
//! and a reuse hits in every cache that is as large as it needs. Loops whose lengths vary are taken
//! for boxes at several points, and so are loops with branches on counters.
//! The cost depends on the number of accesses, and on no size.

mod conflicts;
mod reuse;
mod stream;

use kernroof_ir::outline::{Atom, Compound, Repeat, Term, Touch};
use kernroof_units::Bytes;

use self::reuse::{Cause, Profile, Reuse};
use self::stream::{Reference, Stream};
use super::nest::{Nest, bounds_use};
use super::{Caveat, Condition, Fill, Flow, Hierarchy, Kept, Options};

/// The cost grows with the cube of the accesses at worst; beyond this the simulator is faster.
const MOST_TOUCHES: usize = 2000;
const MOST_BLOCKS: usize = 200;
const POINTS: usize = 24;
const GOLDEN: f64 = 0.618_033_988_749_895;

pub(super) struct Layers {
    /// By stage and link, for one pass of the stage.
    pub flows: Vec<Vec<Flow>>,
    /// The part of those that leaping accesses cause, if there are any.
    pub leaping: Option<Vec<Vec<Flow>>>,
    pub conditions: Vec<Condition>,
    pub caveats: Vec<Caveat>,
}

/// Whether it is a sum of linear terms, and of minima and maxima of such sums.
fn is_straight(term: &Term) -> bool {
    term.parts.iter().all(|(atom, factor)| match atom {
        Atom::Compound(compound, _) => {
            *factor == 1
                && matches!(**compound, Compound::Minimum(..) | Compound::Maximum(..))
                && compound.terms().into_iter().all(is_straight)
        }
        _ => true,
    })
}

/// Whether a loop starts at a quotient or a remainder of counters that moves it by more than a pass, as
/// where tiles are numbered in one loop.
fn jumps(repeat: &Repeat) -> bool {
    repeat.first.parts.iter().any(|(atom, factor)| {
        let Atom::Compound(compound, _) = atom else {
            return false;
        };
        let is_division = matches!(**compound, Compound::Quotient(..) | Compound::Remainder(..));
        is_division && factor.unsigned_abs() > repeat.step.unsigned_abs()
    })
}

/// Why there is no closed form, if so.
pub(super) fn obstacle(nest: &Nest) -> Option<Caveat> {
    let is_bent = |touch: &&Touch| !touch.subscripts.iter().all(is_straight);
    if let Some(touch) = nest.touches().find(is_bent) {
        let array = &nest.outline.arrays[touch.array];
        return Some(Caveat::NotAffine(array.name.clone()));
    }
    if let Some(repeat) = nest.loops.iter().find(|repeat| jumps(repeat)) {
        return Some(Caveat::Jumps(repeat.counter.clone()));
    }
    let is_large = nest.touches().count() > MOST_TOUCHES || nest.sites.len() > MOST_BLOCKS;
    is_large.then_some(Caveat::TooManyAccesses)
}

/// With `edges`, the lines at the margins of rows and planes count; the classical model omits them.
pub(super) fn analyse(nest: &Nest, machine: &Hierarchy, options: &Options, edges: bool) -> Layers {
    let depth = (nest.sites.iter().map(|site| site.loops.len())).fold(0, usize::max);
    let varies = (nest.loops.iter()).any(|repeat| (0..depth).any(|at| bounds_use(repeat, at)));
    let skips_accesses = nest.touches().any(|touch| touch.guard.is_some());
    let branches = skips_accesses || nest.loops.iter().any(|repeat| repeat.guard.is_some());
    let points = if skips_accesses {
        4 * POINTS
    } else if varies || branches {
        POINTS
    } else {
        1
    };
    let (line, mut weights) = (machine.line as f64, vec![0.0; nest.sites.len()]);
    let mut profile = |shares: &[f64], only_unseen: bool| {
        let mut streams = Vec::new();
        for (at, weight) in weights.iter_mut().enumerate() {
            if !only_unseen || *weight == 0.0 {
                let sample = stream::sample(nest, at, shares, machine.line, edges, only_unseen);
                *weight += sample.passes;
                streams.extend(sample.streams);
            }
        }
        Profile::new(nest, streams, edges)
    };
    let at_point = |point| profile(&lattice(point, points, depth, branches), false);
    let profiles = Vec::from_iter((0..points).map(at_point));
    let rare = branches.then(|| profile(&vec![0.5; depth], true));
    let none = vec![vec![[0.0; 3]; machine.caches.len()]; nest.sites.len()];
    let mut misses = Misses {
        nest,
        line,
        capacities: machine.capacities(options.cores),
        total: profiles.iter().map(Profile::total).sum::<f64>() / points as f64 * line,
        cold: options.cold,
        by_site: none.clone(),
        leaping: none,
        weights,
        conditions: Vec::new(),
        caveats: Vec::new(),
    };
    for profile in profiles.iter().chain(&rare) {
        misses.weigh(profile, edges);
    }
    misses.note(Kept::Everything, misses.total);
    let caveats = [
        varies.then_some(Caveat::VaryingBounds),
        conflicts::find(nest, &profiles[points / 2], machine, options.cores),
        misses.borderline(machine),
    ];
    (misses.conditions).sort_by(|a, b| a.need.0.total_cmp(&b.need.0));
    misses.caveats.extend(caveats.into_iter().flatten());
    let mut streams = profiles.iter().flat_map(|profile| &profile.streams);
    Layers {
        flows: misses.flows(&misses.by_site, machine),
        leaping: (streams.any(Stream::leaps)).then(|| misses.flows(&misses.leaping, machine)),
        conditions: misses.conditions,
        caveats: misses.caveats,
    }
}

/// How far each of `depth` loops is done at one of some points. Each loop takes every share once, in an
/// order of its own.
fn lattice(point: usize, points: usize, depth: usize, branches: bool) -> Vec<f64> {
    let share = |at: usize| {
        let place = (point * [1, 7, 17, 11, 5, 13][at % 6] + at / 6) % points;
        // Even distances could all fall on passes that a test of a remainder treats alike.
        let scattered = ((point * (at + 1)) as f64 * GOLDEN).fract();
        (place as f64 + if branches { scattered } else { 0.5 }) / points as f64
    };
    (0..depth).map(share).collect()
}

const ALL: usize = 0;
const LOADS: usize = 1;
const STORES: usize = 2;

struct Misses<'a> {
    nest: &'a Nest<'a>,
    line: f64,
    capacities: Vec<f64>,
    /// The bytes of all data.
    total: f64,
    cold: bool,
    /// By site and cache: the misses of all accesses, of the loads alone and of the stores alone.
    by_site: Vec<Vec<[f64; 3]>>,
    /// The same for the streams that leap.
    leaping: Vec<Vec<[f64; 3]>>,
    /// By site: the passes that those are for.
    weights: Vec<f64>,
    conditions: Vec<Condition>,
    caveats: Vec<Caveat>,
}

impl Misses<'_> {
    fn weigh(&mut self, all: &Profile, edges: bool) {
        let part = |stores: bool| {
            let keeps = |own: &Reference| if stores { own.is_store } else { own.is_load };
            let streams = all.streams.iter().filter_map(|stream| stream.only(keeps));
            Profile::new(self.nest, streams.collect(), edges)
        };
        let mut by_array = vec![vec![[0.0; 3]; self.capacities.len()]; self.nest.addresses.len()];
        let mut misses = Vec::new();
        for (kind, profile) in [(ALL, all), (LOADS, &part(false)), (STORES, &part(true))] {
            for reuse in &profile.reuses {
                let stream = &profile.streams[reuse.stream];
                let [least, need] = self.need(all, profile, reuse);
                let leaps = stream.leaps();
                let too_small = (self.capacities.iter())
                    .take_while(|&capacity| need > capacity * (1.0 + 1e-12));
                for (level, &capacity) in too_small.enumerate() {
                    let share = if least < capacity {
                        (need - capacity) / (need - least)
                    } else {
                        1.0
                    };
                    let lines = reuse.rate * stream.passes(0) * share;
                    by_array[stream.array][level][kind] += lines;
                    misses.push((stream.site, stream.array, leaps, level, kind, lines));
                }
                if kind == ALL {
                    self.explain(all, reuse, need);
                }
            }
        }
        // Accesses of the other kind can keep a line in the cache, where it causes no traffic.
        for (site, array, leaps, level, kind, lines) in misses {
            let totals = by_array[array][level];
            let lines = lines * (totals[ALL] / totals[kind]).min(1.0);
            self.by_site[site][level][kind] += lines;
            if leaps {
                self.leaping[site][level][kind] += lines;
            }
        }
    }

    /// The bytes of cache in which the first and the last lines of a reuse of `part` hit, while
    /// `all` accesses go on.
    fn need(&self, all: &Profile, part: &Profile, reuse: &Reuse) -> [f64; 2] {
        let stream = &part.streams[reuse.stream];
        let since = |site, depth| {
            all.between(site, stream.site, depth)
                .map(|lines| lines * self.line)
        };
        let or_round = |need: f64, depth| match part.last_user(reuse.stream, depth) {
            Some(site) => since(site, depth).map(|bytes| bytes.min(need)),
            None => [need; 2],
        };
        match reuse.cause {
            Cause::Loop { depth, after } => {
                let need = (all.window(stream, depth, after) * self.line).min(self.total);
                match stream.motions[depth].slope {
                    0 => or_round(need, depth + 1),
                    _ => [need; 2],
                }
            }
            Cause::Neighbour { depth, source } => since(part.streams[source].site, depth),
            Cause::Rerun if self.cold => [f64::INFINITY; 2],
            // Data of exactly a cache's size counts as too large.
            Cause::Rerun => or_round(self.total + 1.0, 0),
        }
    }

    /// Makes a condition of a reuse that matters.
    fn explain(&mut self, all: &Profile, reuse: &Reuse, need: f64) {
        let stream = &all.streams[reuse.stream];
        let site = &self.nest.sites[stream.site];
        let (kept, depth) = match reuse.cause {
            Cause::Loop { depth, .. } => (Kept::Across(site.loops[depth].number), depth + 1),
            Cause::Neighbour { depth, source } => {
                // In another order, or for a part of the lines, the need differs from line to line.
                let path = |walker: &Stream| {
                    let slopes = walker.motions[depth..].iter().map(|motion| motion.slope);
                    Vec::from_iter(slopes.filter(|&slope| slope != 0))
                };
                let keeps_part = |capacity: &f64| (need / 20.0..1.2 * need).contains(capacity);
                if site.is_inner
                    && path(stream) != path(&all.streams[source])
                    && self.capacities.iter().any(keeps_part)
                    && !self.caveats.contains(&Caveat::UnlikeSweeps)
                {
                    self.caveats.push(Caveat::UnlikeSweeps);
                }
                let until = site.loops.get(depth).map_or(0, |own| own.number);
                (Kept::Until(until), depth)
            }
            Cause::Rerun => return,
        };
        let share = reuse.rate * stream.period(depth) / all.lines(reuse.stream, depth);
        let is_trivial = depth == site.loops.len() && need < self.capacities[0] / 4.0;
        if site.is_inner && !is_trivial && (share > 0.02 || depth == site.loops.len()) {
            self.note(kept, need);
        }
    }

    /// The first cache that has about as much as a condition needs.
    fn borderline(&self, machine: &Hierarchy) -> Option<Caveat> {
        let needs = || self.conditions.iter().map(|condition| condition.need.0);
        let is_near = |size: &f64| needs().any(|need| (0.9..1.1).contains(&(need / size)));
        let level = self.capacities.iter().position(is_near)?;
        Some(Caveat::Borderline(machine.level_name(level).into()))
    }

    fn note(&mut self, kept: Kept, need: f64) {
        let need = Bytes((need * 1024.0).round() / 1024.0);
        match self.conditions.iter_mut().find(|known| known.kept == kept) {
            Some(known) => known.need = known.need.max(need),
            None => self.conditions.push(Condition::new(self.nest, kept, need)),
        }
    }

    fn flows(&self, by_site: &[Vec<[f64; 3]>], machine: &Hierarchy) -> Vec<Vec<Flow>> {
        let mut flows = vec![vec![Flow::default(); machine.caches.len()]; self.nest.stages.len()];
        for (at, site) in self.nest.sites.iter().enumerate() {
            let stage = self.nest.stages[site.stage].passes;
            if self.weights[at] == 0.0 || stage == 0.0 {
                continue;
            }
            let beyond = |level: usize| {
                let [all, loads, stored] = by_site[at][level];
                let allocated = (all - loads).max(0.0);
                let claimed = if machine.caches[0].write_allocate {
                    0.0
                } else {
                    allocated
                };
                Flow {
                    loaded: all - claimed,
                    allocated: allocated - claimed,
                    stored,
                    streamed: 0.0,
                }
            };
            for (link, total) in flows[site.stage].iter_mut().enumerate() {
                let mut flow = beyond(link);
                if let Some(Fill::Victims { bypassed }) =
                    machine.caches.get(link + 1).map(|cache| cache.fill)
                {
                    flow.stored = by_site[at][link][ALL];
                    if bypassed {
                        flow.loaded -= beyond(link + 1).loaded;
                        flow.allocated = (flow.allocated - beyond(link + 1).allocated).max(0.0);
                    }
                }
                *total = *total + flow * (site.passes / stage / self.weights[at]);
            }
        }
        flows
    }
}
