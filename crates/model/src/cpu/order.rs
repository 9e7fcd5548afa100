//! The order in which a compiler runs the loops of a nest, which need not be that of the source.
//!
//! It shows in the assembly of any compiler: the addresses of the compiled loop move as the
//! subscripts do with one counter. If that is not the innermost one, the two were interchanged.

use std::fmt;

use kernroof_ir::outline::Outline;

use super::nest::Nest;
use super::rewrite::{interchanged, made_perfect};
use crate::in_core::{Choice, Listing, Site};

/// An innermost loop that has changed places with one around it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interchange {
    /// Their numbers in the order of the source, the outer one first.
    loops: [usize; 2],
    counters: [String; 2],
    line: Option<usize>,
}

impl Interchange {
    /// Those that the compiler has made, which turned the loops of `outline` into `listing`.
    pub fn all_in(listing: &Listing, outline: &Outline) -> Vec<Self> {
        let Ok(nest) = Nest::new(outline, 1) else {
            return Vec::new();
        };
        let sites = Site::all(outline);
        let compiled = listing
            .hot_loops(&sites, Choice::default())
            .unwrap_or_default();
        let mut found = Vec::new();
        for (number, (stage, hot)) in nest.stages.iter().zip(compiled).enumerate() {
            let is_changed = hot.is_some_and(|hot| !hot.moves_as_written() && !hot.is_outer());
            let Some((&(inner, repeat), around)) = stage.loops.split_last().filter(|_| is_changed)
            else {
                continue;
            };
            let mut candidates = around.iter().rev().map(|&(outer, other)| Self {
                loops: [outer, inner],
                counters: [other.counter.clone(), repeat.counter.clone()],
                line: other.line,
            });
            let explains = |candidate: &Self| {
                let changed = candidate.made_in(outline)?;
                let new_sites = Site::all(&changed);
                let hot = listing
                    .hot_loops(&new_sites, Choice::default())
                    .ok()?
                    .swap_remove(number)?;
                // A loop that was unrolled completely leaves the same trace.
                Some(hot.moves_as_written() && hot.across < sites[number].length())
            };
            found.extend(candidates.find(|candidate| explains(candidate) == Some(true)));
        }
        found
    }

    fn made_in(&self, outline: &Outline) -> Option<Outline> {
        let [outer, inner] = self.loops;
        interchanged(&made_perfect(outline, inner - 1), outer, inner)
    }

    /// `outline` as it runs after all of them.
    pub fn applied(all: &[Self], outline: &Outline) -> Outline {
        let make = |outline: Outline, next: &Self| next.made_in(&outline).unwrap_or(outline);
        all.iter().fold(outline.clone(), make)
    }
}

impl fmt::Display for Interchange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [outer, inner] = self.counters.each_ref().map(|name| name.escape_debug());
        let line = self
            .line
            .map_or(String::new(), |line| format!(" (line {line})"));
        write!(
            f,
            "The compiler interchanges loops {outer}{line} and {inner}, and the model follows it."
        )
    }
}
