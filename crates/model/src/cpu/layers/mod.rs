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

use kernroof_ir::outline::{Atom, Compound, Term};
use kernroof_units::Bytes;

use self::reuse::{Cause, Profile, Reuse};
use self::stream::Stream;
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

/// Why there is no closed form, if so.
pub(super) fn obstacle(nest: &Nest) -> Option<Caveat> {
    let touches = || nest.sites.iter().flat_map(|it| &it.block.touches);
    match touches().find(|touch| !touch.subscripts.iter().all(is_straight)) {
        Some(touch) => Some(Caveat::NotAffine(
            nest.outline.arrays[touch.array].name.clone(),
        )),
        None => (touches().count() > MOST_TOUCHES || nest.sites.len() > MOST_BLOCKS)
            .then_some(Caveat::TooManyAccesses),
    }
}

/// With `edges`, the lines at the margins of rows and planes count; the classical model omits them.
pub(super) fn analyse(nest: &Nest, machine: &Hierarchy, options: &Options, edges: bool) -> Layers {
    let depth = nest
        .sites
        .iter()
        .map(|it| it.loops.len())
        .max()
        .unwrap_or(0);
    let varies = (nest.loops.iter()).any(|it| (0..depth).any(|at| bounds_use(it, at)));
    let mut touches = nest.sites.iter().flat_map(|site| &site.block.touches);
    let skips_accesses = touches.any(|touch| touch.guard.is_some());
    let branches = skips_accesses || nest.loops.iter().any(|repeat| repeat.guard.is_some());
    let points = if skips_accesses {
        4 * POINTS
    } else if varies || branches {
        POINTS
    } else {
        1
    };
    let mut weights = vec![0.0; nest.sites.len()];
    let profile = |shares: &[f64], weights: &mut [f64], only_unseen: bool| {
        let mut streams = Vec::new();
        for (at, weight) in weights
            .iter_mut()
            .enumerate()
            .filter(|(_, weight)| !only_unseen || **weight == 0.0)
        {
            let mut sample = stream::sample(nest, at, shares, machine.line, edges, only_unseen);
            *weight += sample.passes;
            streams.append(&mut sample.streams);
        }
        Profile::new(nest, streams, edges)
    };
    let profiles = Vec::from_iter((0..points).map(|point| {
        // A lattice: each depth takes every share once, in an order of its own.
        let place = |at: usize| (point * [1, 7, 17, 11, 5, 13][at % 6] + at / 6) % points;
        // Even distances could all fall on passes that a test of a remainder treats alike.
        let within = |at: usize| {
            if branches {
                ((point * (at + 1)) as f64 * GOLDEN).fract()
            } else {
                0.5
            }
        };
        let shares =
            Vec::from_iter((0..depth).map(|at| (place(at) as f64 + within(at)) / points as f64));
        profile(&shares, &mut weights, false)
    }));
    let rare = branches.then(|| profile(&vec![0.5; depth], &mut weights, true));
    let line = machine.line as f64;
    let mut judge = Judge {
        nest,
        line,
        capacities: machine.capacities(options.cores),
        total: profiles.iter().map(Profile::total).sum::<f64>() / points as f64 * line,
        cold: options.cold,
        misses: vec![vec![[0.0; 3]; machine.caches.len()]; nest.sites.len()],
        weights,
        conditions: Vec::new(),
        caveats: Vec::new(),
    };
    for profile in profiles.iter().chain(&rare) {
        judge.weigh(profile, edges);
    }
    if varies {
        judge.caveats.push(Caveat::VaryingBounds);
    }
    let conflict = conflicts::find(nest, &profiles[points / 2], machine, options.cores);
    judge.caveats.extend(conflict);
    judge.note(Kept::Everything, judge.total);
    let is_near = |size: &f64| {
        judge
            .conditions
            .iter()
            .any(|it| (0.9..1.1).contains(&(it.need.0 / size)))
    };
    let near = judge.capacities.iter().position(is_near);
    judge
        .caveats
        .extend(near.map(|it| Caveat::Borderline(machine.level_name(it).into())));
    let flows = judge.flows(machine);
    judge
        .conditions
        .sort_by(|a, b| a.need.0.total_cmp(&b.need.0));
    Layers {
        flows,
        conditions: judge.conditions,
        caveats: judge.caveats,
    }
}

const ALL: usize = 0;
const LOADS: usize = 1;
const STORES: usize = 2;

struct Judge<'a> {
    nest: &'a Nest<'a>,
    line: f64,
    capacities: Vec<f64>,
    /// The bytes of all data.
    total: f64,
    cold: bool,
    /// By site and cache: the misses of all accesses, of the loads alone and of the stores alone.
    misses: Vec<Vec<[f64; 3]>>,
    /// By site: the passes that those are for.
    weights: Vec<f64>,
    conditions: Vec<Condition>,
    caveats: Vec<Caveat>,
}

impl Judge<'_> {
    fn weigh(&mut self, all: &Profile, edges: bool) {
        let passes = |it: &Stream| it.motions.iter().map(|it| it.trips).product::<f64>();
        let part = |stores: bool| {
            let kept = |it: &Stream| it.only(|it| if stores { it.is_store } else { it.is_load });
            Profile::new(
                self.nest,
                all.streams.iter().filter_map(kept).collect(),
                edges,
            )
        };
        let mut by_array = vec![vec![[0.0; 3]; self.capacities.len()]; self.nest.addresses.len()];
        let mut misses = Vec::new();
        for (kind, profile) in [(ALL, all), (LOADS, &part(false)), (STORES, &part(true))] {
            for reuse in &profile.reuses {
                let stream = &profile.streams[reuse.stream];
                let [least, need] = self.need(all, profile, reuse);
                let too_small =
                    (self.capacities.iter()).take_while(|&it| need > it * (1.0 + 1e-12));
                for (level, &capacity) in too_small.enumerate() {
                    let share = match least < capacity {
                        true => (need - capacity) / (need - least),
                        false => 1.0,
                    };
                    let lines = reuse.rate * passes(stream) * share;
                    by_array[stream.array][level][kind] += lines;
                    misses.push((stream.site, stream.array, level, kind, lines));
                }
                if kind == ALL {
                    self.explain(all, reuse, need);
                }
            }
        }
        // Accesses of the other kind can keep a line in the cache, where it causes no traffic.
        for (site, array, level, kind, lines) in misses {
            let totals = by_array[array][level];
            self.misses[site][level][kind] += lines * (totals[ALL] / totals[kind]).min(1.0);
        }
    }

    /// The bytes of cache in which the first and the last lines of a reuse of `part` hit, while
    /// `all` accesses go on.
    fn need(&self, all: &Profile, part: &Profile, reuse: &Reuse) -> [f64; 2] {
        let stream = &part.streams[reuse.stream];
        let since = |site, depth| {
            all.between(site, stream.site, depth)
                .map(|it| it * self.line)
        };
        let or_round = |need: f64, depth| match part.last_user(reuse.stream, depth) {
            Some(site) => since(site, depth).map(|it| it.min(need)),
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
            Cause::Loop { depth, .. } => (Kept::Across(site.loops[depth].0), depth + 1),
            Cause::Neighbour { depth, source } => {
                // In another order, or for a part of the lines, the need differs from line to line.
                let path = |it: &Stream| {
                    let slopes = it.motions[depth..].iter().map(|it| it.slope);
                    Vec::from_iter(slopes.filter(|&it| it != 0))
                };
                let keeps_part = |it: &f64| (need / 20.0..1.2 * need).contains(it);
                if site.is_inner
                    && path(stream) != path(&all.streams[source])
                    && self.capacities.iter().any(keeps_part)
                    && !self.caveats.contains(&Caveat::UnlikeSweeps)
                {
                    self.caveats.push(Caveat::UnlikeSweeps);
                }
                (
                    Kept::Until(site.loops.get(depth).map_or(0, |it| it.0)),
                    depth,
                )
            }
            Cause::Rerun => return,
        };
        let share = reuse.rate * stream.period(depth) / all.lines(reuse.stream, depth);
        let is_trivial = depth == site.loops.len() && need < self.capacities[0] / 4.0;
        if site.is_inner && !is_trivial && (share > 0.02 || depth == site.loops.len()) {
            self.note(kept, need);
        }
    }

    fn note(&mut self, kept: Kept, need: f64) {
        let need = Bytes((need * 1024.0).round() / 1024.0);
        match self.conditions.iter_mut().find(|it| it.kept == kept) {
            Some(known) => known.need = known.need.max(need),
            None => self.conditions.push(Condition::new(self.nest, kept, need)),
        }
    }

    fn flows(&self, machine: &Hierarchy) -> Vec<Vec<Flow>> {
        let mut flows = vec![vec![Flow::default(); machine.caches.len()]; self.nest.stages.len()];
        for (at, site) in self.nest.sites.iter().enumerate() {
            let stage = self.nest.stages[site.stage].passes;
            if self.weights[at] == 0.0 || stage == 0.0 {
                continue;
            }
            let beyond = |level: usize| {
                let [all, loads, stored] = self.misses[at][level];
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
                    machine.caches.get(link + 1).map(|it| it.fill)
                {
                    flow.stored = self.misses[at][link][ALL];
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
