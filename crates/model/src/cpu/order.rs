//! The order in which a compiler runs the passes of a nest, which need not be that of the source.
//!
//! It shows in the assembly of any compiler. The addresses of the compiled loop move as the
//! subscripts do with one counter: if that is not the innermost one, the two were interchanged. And
//! if it computes more than those passes do, it makes several passes of the loop around it at once.

use std::fmt;

use kernroof_ir::outline::Outline;

use super::nest::{Nest, Numbered, bounds_use};
use super::rewrite::{interchanged, made_perfect, merged};
use crate::in_core::{Listing, Site};

/// A change of order that alters the traffic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reordering {
    /// The number of a loop in the order of the source.
    outer: usize,
    counter: String,
    line: Option<usize>,
    kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    /// It has changed places with this innermost loop.
    Interchange { inner: usize, counter: String },
    /// So many of its passes, which use the same lines, are made in one sweep.
    Merge(u64),
}

impl Reordering {
    /// Those of the compiler that turned the loops of `outline` into `listing`.
    pub fn all_in(listing: &Listing, outline: &Outline, line: usize) -> Vec<Self> {
        let mut all = interchanges(listing, outline).unwrap_or_default();
        all.extend(merges(listing, &Self::applied(&all, outline), line).unwrap_or_default());
        all
    }

    /// `outline` as it runs after all of them.
    pub fn applied(all: &[Self], outline: &Outline) -> Outline {
        let make = |outline: Outline, next: &Self| next.made_in(&outline).unwrap_or(outline);
        all.iter().fold(outline.clone(), make)
    }

    fn new(&Numbered { number, repeat }: &Numbered, kind: Kind) -> Self {
        Self {
            outer: number,
            counter: repeat.counter.clone(),
            line: repeat.line,
            kind,
        }
    }

    fn made_in(&self, outline: &Outline) -> Option<Outline> {
        match self.kind {
            Kind::Interchange { inner, .. } => {
                interchanged(&made_perfect(outline, inner - 1), self.outer, inner)
            }
            Kind::Merge(passes) => Some(merged(outline, self.outer, passes)),
        }
    }
}

fn interchanges(listing: &Listing, outline: &Outline) -> Option<Vec<Reordering>> {
    let (nest, sites) = (Nest::new(outline, 1).ok()?, Site::all(outline));
    let (compiled, mut found) = (listing.hot_loops(&sites), Vec::new());
    for (number, (stage, hot)) in nest.stages.iter().zip(compiled).enumerate() {
        if hot.is_none_or(|hot| hot.moves_as_written() || hot.is_outer()) {
            continue;
        }
        let (inner, around) = stage.loops.split_last()?;
        let kind = Kind::Interchange {
            inner: inner.number,
            counter: inner.repeat.counter.clone(),
        };
        let explains = |candidate: &Reordering| {
            let changed = candidate.made_in(outline)?;
            let new_sites = Site::all(&changed);
            let hot = listing.hot_loops(&new_sites).swap_remove(number)?;
            // A loop that was unrolled completely leaves the same trace.
            let is_unrolled = hot.across >= sites[number].length();
            Some(hot.moves_as_written() && hot.does_its_work() && !is_unrolled)
        };
        let candidates = around
            .iter()
            .map(|outer| Reordering::new(outer, kind.clone()));
        found.extend(
            candidates
                .rev()
                .find(|candidate| explains(candidate) == Some(true)),
        );
    }
    Some(found)
}

/// Time steps that share a sweep, and columns that share a vector. Merged passes over different
/// rows save only what the first-level cache would mostly have kept.
fn merges(listing: &Listing, outline: &Outline, line: usize) -> Option<Vec<Reordering>> {
    let (nest, sites) = (Nest::new(outline, line).ok()?, Site::all(outline));
    let compiled = listing.hot_loops(&sites);
    let merge = |number: usize| {
        let (hot, loops) = (compiled[number].as_ref()?, &nest.stages[number].loops);
        let [.., outer, inner] = &loops[..] else {
            return None;
        };
        let (depth, site) = (loops.len() - 2, nest.inner_sites(number).next()?);
        let reach = |touch| nest.stride(site, touch, depth).unsigned_abs() as f64 * hot.across;
        let shares_lines = (site.block.touches.iter()).all(|touch| reach(touch) <= line as f64);
        let around = nest
            .stages
            .iter()
            .filter_map(|stage| stage.loops.get(depth));
        let is_alone = around.filter(|own| own.number == outer.number).count() == 1;
        let is_jammed = hot.across > 1.0 && !hot.is_outer();
        (is_jammed && is_alone && shares_lines && !bounds_use(inner.repeat, depth))
            .then(|| Reordering::new(outer, Kind::Merge(hot.across as u64)))
    };
    Some((0..sites.len()).filter_map(merge).collect())
}

impl fmt::Display for Reordering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut outer = self.counter.escape_debug().to_string();
        outer.extend(self.line.map(|line| format!(" (line {line})")));
        let change = match &self.kind {
            Kind::Interchange { counter, .. } => {
                format!("interchanges loops {outer} and {}", counter.escape_debug())
            }
            Kind::Merge(passes) => format!("makes {passes} passes of loop {outer} in one sweep"),
        };
        write!(f, "The compiler {change}, and the model follows it.")
    }
}
