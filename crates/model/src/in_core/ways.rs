//! The ways through a compiled loop whose branches counters decide.
//!
//! The source tells how much a mean pass computes. The two ways that come nearest to that, from
//! above and from below, are mixed so that they compute as much. Vector code that computes both
//! sides under masks has only one way, and counts whole.

use super::instruction::{Instruction, Kind};
use super::listing::AssemblyLoop;
use super::site::Site;

const MOST_WAYS: usize = 1024;
/// What a division or a root, and a call, weigh beside an addition.
const SLOW: f64 = 8.0;
const CALL: f64 = 20.0;

#[derive(Debug)]
pub(super) struct Way {
    pub code: Vec<Instruction>,
    /// Of the loop's passes.
    pub share: f64,
}

/// A measure of arithmetic and stores that source and assembly have in common.
pub(super) fn source_work(site: &Site) -> f64 {
    let simple = site.count(|counts| {
        counts.additions + counts.multiplications + 2 * counts.multiply_adds + counts.stores
    });
    let slow = site.count(|counts| counts.divisions + counts.square_roots);
    simple + SLOW * slow + CALL * site.count(|counts| counts.calls)
}

pub(super) fn work(instruction: &Instruction) -> f64 {
    let stores = instruction.accesses.iter().filter(|access| access.is_store);
    let is_slow = matches!(instruction.kind, Kind::Divide | Kind::Root);
    let weight = if is_slow { SLOW } else { 1.0 };
    weight * instruction.flops() as f64
        + (stores.count() * instruction.lanes()) as f64
        + instruction.callee().map_or(0.0, |_| CALL)
}

/// Each as places in the body, from the head back to it.
fn all_ways(code: &AssemblyLoop) -> Vec<Vec<usize>> {
    let (mut found, mut open) = (Vec::new(), vec![vec![0]]);
    for _ in 0..MOST_WAYS * code.body.len() {
        let Some(mut way) = open.pop() else { break };
        let at = way[way.len() - 1];
        let mut ahead = code.successors[at]
            .iter()
            .copied()
            .filter(|&next| next > at);
        if code.successors[at].contains(&0) {
            found.push(way.clone());
        }
        if let Some(first) = ahead.next() {
            open.extend(ahead.map(|next| [&way[..], &[next]].concat()));
            way.push(first);
            open.push(way);
        }
    }
    found
}

/// Those that do the `wanted` work, the most frequent first. There are none if even the heaviest is too light.
pub(super) fn taken(code: &AssemblyLoop, wanted: f64) -> Vec<Way> {
    let body = &code.body;
    let work_of = |way: &[usize]| way.iter().map(|&at| work(&body[at])).sum::<f64>();
    let mut all = all_ways(code);
    all.sort_by_cached_key(|way| (work_of(way) as u64, way.len()));
    all.dedup_by_key(|way| work_of(way) as u64);
    let split = all.partition_point(|way| work_of(way) < wanted);
    let way = |places: &[usize], share| Way {
        code: places.iter().map(|&at| body[at].clone()).collect(),
        share,
    };
    let mut ways = match (all[..split].last(), all.get(split)) {
        (Some(light), Some(heavy)) => {
            let share = (wanted - work_of(light)) / (work_of(heavy) - work_of(light));
            vec![way(heavy, share), way(light, 1.0 - share)]
        }
        (None, Some(only)) => vec![way(only, 1.0)],
        (Some(only), None) if work_of(only) >= 0.8 * wanted => vec![way(only, 1.0)],
        // Both sides of a branch on data count too.
        _ => Vec::new(),
    };
    ways.sort_by(|a, b| b.share.total_cmp(&a.share));
    ways
}
