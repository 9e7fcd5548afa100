//! When each line of a stream is used again, and how much cache it takes to keep it that long.
//!
//! If a share `r` of the passes comes to a line that was last used `t` passes ago, then a window of
//! `w` passes touches `Σ r min(t, w)` lines. That is the cache that a reuse after `w` passes needs.
//! For a stencil it is the classical layer condition. Between loops that follow one another, the
//! need is the data of the loops in between.

use super::stream::{Region, Stream};
use crate::cpu::nest::Nest;

/// Some of a stream's accesses, which all find their line equally old.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reuse {
    pub stream: usize,
    /// Lines for each pass of the block.
    pub rate: f64,
    pub cause: Cause,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Cause {
    /// The loop at this depth comes back after so many passes of the block.
    Loop { depth: usize, after: f64 },
    /// An earlier stream under the same `depth` loops left the line.
    Neighbour { depth: usize, source: usize },
    /// The run before left it.
    Rerun,
}

pub(super) struct Profile<'a> {
    nest: &'a Nest<'a>,
    pub streams: Vec<Stream>,
    pub reuses: Vec<Reuse>,
    /// By stream and depth.
    regions: Vec<Vec<Vec<Region>>>,
    /// By stream and depth: the share of its lines that no earlier stream has.
    own: Vec<Vec<f64>>,
    /// Margins are left out, so what overlaps nearly does so wholly.
    rounds: bool,
}

impl<'a> Profile<'a> {
    pub fn new(nest: &'a Nest<'a>, streams: Vec<Stream>, edges: bool) -> Self {
        let regions = |stream: &Stream| {
            (0..=stream.motions.len())
                .map(|at| stream.regions(at))
                .collect()
        };
        let mut profile = Self {
            nest,
            regions: streams.iter().map(regions).collect(),
            streams,
            reuses: Vec::new(),
            own: Vec::new(),
            rounds: !edges,
        };
        (0..profile.streams.len()).for_each(|stream| profile.add_reuses(stream));
        profile
    }

    pub fn lines(&self, stream: usize, depth: usize) -> f64 {
        self.regions[stream][depth]
            .iter()
            .map(|region| region.lines)
            .sum()
    }

    fn loop_at(&self, stream: usize, depth: usize) -> Option<usize> {
        let site = &self.nest.sites[self.streams[stream].site];
        site.loops.get(depth).map(|own| own.number)
    }

    /// How many outer loops move two streams of one array together.
    fn common_depth(&self, a: usize, b: usize) -> Option<usize> {
        let (first, second) = (&self.streams[a], &self.streams[b]);
        let together = |&depth: &usize| {
            self.loop_at(a, depth) == self.loop_at(b, depth)
                && first.motions[depth].slope == second.motions[depth].slope
        };
        let depths = 0..first.motions.len().min(second.motions.len());
        (first.array == second.array).then(|| depths.take_while(together).count())
    }

    /// The share of `stream`'s lines at `depth` that `other` has too.
    fn overlap(&self, stream: usize, other: usize, depth: usize) -> f64 {
        let Some(common) = self
            .common_depth(stream, other)
            .filter(|&common| common >= depth)
        else {
            return 0.0;
        };
        // These are the separate parts of an array.
        let motions = self.streams[stream].motions.len();
        if self.streams[stream].site == self.streams[other].site && common == motions {
            return 0.0;
        }
        let density = |region: &Region| region.lines / (region.end - region.start);
        let shared = |own: &Region| {
            let with = |region: &Region| {
                let bytes = (own.end.min(region.end) - own.start.max(region.start)).max(0.0);
                bytes * density(own).min(density(region))
            };
            (self.regions[other][depth].iter().map(with).sum::<f64>()).min(own.lines)
        };
        let share = self.regions[stream][depth].iter().map(shared).sum::<f64>();
        match share / self.lines(stream, depth) {
            share if self.rounds && share > 0.85 => 1.0,
            share if self.rounds && share < 0.02 => 0.0,
            share => share,
        }
    }

    /// Works outward: what a loop's passes touch beyond the loop's own lines, it reuses.
    fn add_reuses(&mut self, at: usize) {
        let stream = self.streams[at].clone();
        let innermost = stream.motions.len();
        let gaps = gaps(&stream);
        let (mut own, mut open) = (vec![1.0; innermost + 1], f64::MAX);
        let mut reuses = Vec::new();
        let mut add = |rate: f64, cause| {
            let stream = at;
            reuses.extend((rate > 1e-13).then_some(Reuse {
                stream,
                rate,
                cause,
            }));
        };
        for depth in (0..=innermost).rev() {
            let rate = self.lines(at, depth) / stream.period(depth);
            let is_inside = |other: &usize| self.common_depth(at, *other) > Some(depth);
            let inside = (0..at)
                .filter(is_inside)
                .map(|other| self.overlap(at, other, depth));
            let mut covered = inside.fold(0.0, f64::max);
            let left = (rate * (1.0 - covered)).min(open);
            if depth < innermost {
                let carried = Vec::from_iter(gaps.iter().filter(|gap| gap.0 == depth));
                let each = stream.lines_of_one(depth) / stream.period(depth);
                let each = each.min((open - left) / carried.len().max(1) as f64);
                for &&(depth, after) in &carried {
                    add(each, Cause::Loop { depth, after });
                }
                // A line that the next pass uses again stays in any cache.
                let is_next = stream.motions[depth + 1..]
                    .iter()
                    .all(|motion| motion.slope == 0)
                    && depth + 2 >= innermost;
                if !is_next || !self.nest.sites[stream.site].is_inner {
                    let rest = open - left - each * carried.len() as f64;
                    let after = stream.period(depth + 1);
                    add(rest, Cause::Loop { depth, after });
                }
            }
            open = left;
            for source in (0..at).rev() {
                if covered < 1.0 && self.common_depth(at, source) == Some(depth) {
                    let more = self.overlap(at, source, depth) - covered;
                    if more > 0.0 {
                        let found = (rate * more).min(open);
                        add(found, Cause::Neighbour { depth, source });
                        (covered, open) = (covered + more, open - found);
                    }
                }
            }
            own[depth] = 1.0 - covered;
        }
        add(open, Cause::Rerun);
        self.own.push(own);
        self.reuses.extend(reuses);
    }

    /// The lines that all streams touch.
    pub fn total(&self) -> f64 {
        let own = |stream| self.lines(stream, 0) * self.own[stream][0];
        (0..self.streams.len()).map(own).sum()
    }

    /// The lines touched while the loop at `depth` around `stream` makes `after` passes of its block.
    pub fn window(&self, stream: &Stream, depth: usize, after: f64) -> f64 {
        let around = self.nest.sites[stream.site].loops[depth].number;
        let lines = |reuse: &Reuse| {
            if self.loop_at(reuse.stream, depth) != Some(around) {
                return 0.0;
            }
            let other = &self.streams[reuse.stream];
            let window = after * other.passes(depth + 1) / stream.passes(depth + 1);
            match reuse.cause {
                Cause::Loop { depth: at, after } if at > depth => {
                    reuse.rate * after.min(window) * self.own[reuse.stream][depth + 1]
                }
                Cause::Loop { after, .. } => reuse.rate * after.min(window),
                Cause::Neighbour { depth: at, .. } if at > depth => 0.0,
                _ => reuse.rate * window,
            }
        };
        self.reuses.iter().map(lines).sum()
    }

    /// Which child of the body at `depth` holds a site.
    fn child(&self, site: usize, depth: usize) -> (Option<usize>, usize) {
        let inner = self.nest.sites[site].loops.get(depth).map(|own| own.number);
        (inner, if inner.is_some() { 0 } else { site })
    }

    /// The lines touched between a use in site `from` and the next in site `to`, going round the
    /// body at `depth` if need be. The first lines wait for all of the first loop and the last ones
    /// for all of the second, so the result is a range.
    pub fn between(&self, from: usize, to: usize, depth: usize) -> [f64; 2] {
        let body = |site: usize| {
            let loops = &self.nest.sites[site].loops;
            depth
                .checked_sub(1)
                .map(|outer| loops.get(outer).map(|own| own.number))
        };
        let (first, last) = (self.child(from, depth), self.child(to, depth));
        let child = |stream: usize| self.child(self.streams[stream].site, depth);
        let is_on_the_way = |&stream: &usize| {
            let site = self.streams[stream].site;
            let within = if from <= to {
                (from..=to).contains(&site)
            } else {
                !(to..=from).contains(&site)
            };
            body(site) == body(to) && (within || child(stream) == first || child(stream) == last)
        };
        let all = Vec::from_iter((0..self.streams.len()).filter(is_on_the_way));
        let without = |left_out| {
            let mut kept = all.clone();
            kept.retain(|&stream| first == last || child(stream) != left_out);
            let own = |(at, &stream): (usize, &usize)| {
                let overlap = |&other: &usize| self.overlap(stream, other, depth);
                let shared = kept[..at].iter().map(overlap).fold(0.0, f64::max);
                self.lines(stream, depth) * (1.0 - shared)
            };
            kept.iter().enumerate().map(own).sum::<f64>()
        };
        let (a, b) = (without(first), without(last));
        [a.min(b), a.max(b)]
    }

    /// The site of the last later stream under the same `depth` loops that has the lines of `stream`.
    pub fn last_user(&self, stream: usize, depth: usize) -> Option<usize> {
        let child = |other: usize| self.child(self.streams[other].site, depth);
        let has_them = |&other: &usize| {
            child(other) != child(stream) && self.overlap(stream, other, depth) > 0.85
        };
        let found = (stream + 1..self.streams.len()).rfind(has_them);
        found.map(|other| self.streams[other].site)
    }
}

/// For each reference that follows another: the loop that brings it there, and after how many passes.
fn gaps(stream: &Stream) -> Vec<(usize, f64)> {
    let periods = Vec::from_iter((1..=stream.motions.len()).map(|depth| stream.period(depth)));
    let nearest = |own: &super::stream::Reference| {
        let gaps = stream.references.iter().filter_map(|other| {
            let leads = || (other.lead.iter().zip(&own.lead)).map(|(a, b)| *a as f64 - *b as f64);
            let after: f64 = leads()
                .zip(&periods)
                .map(|(lead, period)| lead * period)
                .sum();
            Some((leads().position(|lead| lead != 0.0)?, after)).filter(|&(_, after)| after > 0.0)
        });
        gaps.min_by(|a, b| a.1.total_cmp(&b.1))
    };
    stream.references.iter().filter_map(nearest).collect()
}
