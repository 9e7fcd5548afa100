//! The two common ways in which lines crowd into a few sets, which layer conditions do not see.

use std::collections::{HashMap, HashSet};

use super::reuse::Profile;
use crate::cpu::nest::Nest;
use crate::cpu::{Caveat, Hierarchy};

pub(super) fn find(
    nest: &Nest,
    profile: &Profile,
    machine: &Hierarchy,
    cores: usize,
) -> Option<Caveat> {
    let line = machine.line as u64;
    let sites = profile.streams.chunk_by(|a, b| a.site == b.site);
    let sites = Vec::from_iter(sites.filter(|group| nest.sites[group[0].site].is_inner));
    let is_crowded = |sets: u64, ways: usize| {
        // A column whose stride shares a factor with the sets falls on few of them.
        let by_column = sites.iter().copied().flatten().any(|stream| {
            let (inner, outer) = stream.motions.split_last().expect("it is in a loop");
            let used = sets * line / gcd(inner.slope.unsigned_abs(), sets * line).max(line);
            let fits = |sets| inner.trips <= (sets * ways as u64) as f64;
            let comes_back = outer.iter().any(|motion| motion.bytes() < line as f64);
            inner.slope != 0 && comes_back && fits(sets) && !fits(used)
        });
        // References that move in step stay in one set if they start in it.
        let in_step = sites.iter().any(|streams| {
            let mut lines = HashMap::<_, HashSet<_>>::new();
            for stream in *streams {
                let slope = stream.motions.last().map(|inner| inner.slope);
                for number in stream
                    .references
                    .iter()
                    .map(|own| own.address as u64 / line)
                {
                    let set = lines.entry((slope, number % sets)).or_default();
                    set.insert(number);
                }
            }
            lines.values().any(|set| set.len() > ways)
        });
        by_column || in_step
    };
    let mut caches = machine.caches_of_one(cores).into_iter();
    let cache = caches.find(|cache| is_crowded(cache.sets as u64, cache.ways))?;
    Some(Caveat::Conflicts(cache.name))
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
