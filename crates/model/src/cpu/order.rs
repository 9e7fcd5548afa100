//! The order in which a compiler runs the passes of a nest, which need not be that of the source.
//!
//! It shows in the assembly of any compiler. The addresses of the compiled loop move as the
//! subscripts do with one counter: if that is not the innermost one, the two were interchanged. And
//! if it computes more than those passes do, it makes several passes of the loop around it at once.

use std::fmt;

use kernroof_ir::outline::{Outline, Repeat};

use super::nest::{Nest, bounds_use};
use super::rewrite::{interchanged, made_perfect, merged};
use crate::in_core::{Choice, Listing, Site};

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

    fn new(&(outer, repeat): &(usize, &Repeat), kind: Kind) -> Self {
        Self {
            outer,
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
    let (compiled, mut found) = (
        listing.hot_loops(&sites, Choice::default()).ok()?,
        Vec::new(),
    );
    for (number, (stage, hot)) in nest.stages.iter().zip(compiled).enumerate() {
        if hot.is_none_or(|hot| hot.moves_as_written() || hot.is_outer()) {
            continue;
        }
        let (&(inner, repeat), around) = stage.loops.split_last()?;
        let kind = Kind::Interchange {
            inner,
            counter: repeat.counter.clone(),
        };
        let explains = |candidate: &Reordering| {
            let changed = candidate.made_in(outline)?;
            let new_sites = Site::all(&changed);
            let hot = listing
                .hot_loops(&new_sites, Choice::default())
                .ok()?
                .swap_remove(number)?;
            // A loop that was unrolled completely leaves the same trace.
            Some(
                hot.moves_as_written()
                    && hot.does_its_work()
                    && hot.across < sites[number].length(),
            )
        };
        let mut candidates = around
            .iter()
            .rev()
            .map(|outer| Reordering::new(outer, kind.clone()));
        found.extend(candidates.find(|candidate| explains(candidate) == Some(true)));
    }
    Some(found)
}

/// Time steps that share a sweep, and columns that share a vector. Merged passes over different
/// rows save only what the first-level cache would mostly have kept.
fn merges(listing: &Listing, outline: &Outline, line: usize) -> Option<Vec<Reordering>> {
    let (nest, sites) = (Nest::new(outline, line).ok()?, Site::all(outline));
    let compiled = listing.hot_loops(&sites, Choice::default()).ok()?;
    let merge = |number: usize| {
        let hot = compiled[number]
            .as_ref()
            .filter(|hot| hot.across > 1.0 && !hot.is_outer())?;
        let loops = &nest.stages[number].loops;
        let [.., outer, (_, inner)] = &loops[..] else {
            return None;
        };
        let (depth, site) = (loops.len() - 2, nest.inner_sites(number).next()?);
        let reach = |touch| nest.stride(site, touch, depth).unsigned_abs() as f64 * hot.across;
        let is_alone = nest
            .stages
            .iter()
            .filter(|stage| {
                stage
                    .loops
                    .get(depth)
                    .is_some_and(|other| other.0 == outer.0)
            })
            .count()
            == 1;
        let shares_lines = site
            .block
            .touches
            .iter()
            .all(|touch| reach(touch) <= line as f64);
        (is_alone && shares_lines && !bounds_use(inner, depth))
            .then(|| Reordering::new(outer, Kind::Merge(hot.across as u64)))
    };
    Some((0..sites.len()).filter_map(merge).collect())
}

impl fmt::Display for Reordering {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self
            .line
            .map_or(String::new(), |line| format!(" (line {line})"));
        let outer = format!("{}{line}", self.counter.escape_debug());
        match &self.kind {
            Kind::Interchange { counter, .. } => write!(
                f,
                "The compiler interchanges loops {outer} and {}",
                counter.escape_debug()
            ),
            Kind::Merge(passes) => write!(
                f,
                "The compiler makes {passes} passes of loop {outer} in one sweep"
            ),
        }?;
        f.write_str(", and the model follows it.")
    }
}
