//! The orders of a nest that are worth a try. Whether one is legal is for the source to tell.

use kernroof_ir::outline::{Chain, Outline};

use super::nest::{Nest, bounds_use};

/// Another order for the loops around an innermost one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Interchange {
    /// Where the outermost loop that moves starts.
    pub line: usize,
    /// Its counter.
    pub outer: String,
    /// The loops that become the innermost, the last of them last.
    pub counters: Vec<String>,
    /// The counter of the loop that is innermost now.
    pub inner: String,
    /// Whether fewer accesses then jump from line to line. If not, it breaks a chain.
    pub follows_rows: bool,
}

/// For innermost loop number `stage`, on a machine whose cache lines have `line` bytes.
pub fn interchanges(outline: &Outline, stage: usize, line: usize) -> Vec<Interchange> {
    let Ok(nest) = Nest::new(outline, line) else {
        return Vec::new();
    };
    let Some(site) = nest.inner_sites(stage).next() else {
        return Vec::new();
    };
    let (loops, last) = (&site.loops, site.loops.len() - 1);
    let strides = |depth| {
        let touches = site.block.touches.iter();
        Vec::from_iter(touches.map(|touch| nest.stride(site, touch, depth).unsigned_abs()))
    };
    let jumps = |depth| {
        strides(depth)
            .iter()
            .filter(|&&stride| stride >= line as u64)
            .count()
    };
    let bytes = |depth| strides(depth).into_iter().fold(0, u64::saturating_add);
    // A loop that moves no access counts time steps.
    let can_move = |&depth: &usize| {
        bytes(depth) > 0 && (loops[depth + 1..].iter()).all(|own| !bounds_use(own.repeat, depth))
    };
    let is_better = |&depth: &usize| {
        // A sum can also be broken by a flag, which leaves the accesses as they are.
        let spare = |chain: &Chain| usize::from(!chain.is_reduction);
        let pays = |chain| jumps(depth) <= jumps(last) + spare(chain);
        jumps(depth) < jumps(last) || site.block.chain.as_ref().is_some_and(pays)
    };
    let order = |depths: Vec<usize>| {
        let counter = |depth: usize| loops[depth].repeat.counter.clone();
        let outer = *depths.iter().min()?;
        Some(Interchange {
            line: loops[outer].repeat.line?,
            outer: counter(outer),
            inner: counter(last),
            follows_rows: jumps(*depths.last()?) < jumps(last),
            counters: depths.into_iter().map(counter).collect(),
        })
    };
    let mut movable = Vec::from_iter((0..last).rev().filter(can_move));
    movable.sort_by_key(|&depth| (jumps(depth), bytes(depth)));
    let mut all = Vec::from_iter(
        movable
            .iter()
            .copied()
            .filter(is_better)
            .map(|depth| vec![depth]),
    );
    all.truncate(2);
    // A nest that is wholly the wrong way round.
    if let [best, second, ..] = movable[..]
        && jumps(best) < jumps(last)
        && bytes(second) < bytes(last)
    {
        all.push(vec![second, best]);
    }
    all.into_iter().filter_map(order).collect()
}
