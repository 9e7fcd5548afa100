//! Outputs that share nothing, as the colours of an image, are sweeps of their own in one launch.
//!
//! Each then has the registers for a whole tile, and is aligned for its own rows.

use kernroof_ir::{Access, Nest, Op, ValueId};

use crate::sweep::{Sweep, same_stream};

/// More than this many outputs are not compared with each other.
const MOST_STORES: usize = 32;

/// Some stores, and all that they and their values touch.
struct Strand<'a> {
    stores: Vec<ValueId>,
    accesses: Vec<&'a Access>,
}

/// Gives `work` the strands of `sweep`, the one with the most loads first. They may run in any order.
/// The sweep is the only one unless splitting gains.
pub fn with_strands<R>(sweep: &Sweep, work: impl FnOnce(&[Sweep]) -> R) -> R {
    let nests = nests(sweep);
    if nests.len() < 2 {
        return work(std::slice::from_ref(sweep));
    }
    let strand = |nest| Sweep {
        placement: sweep.placement.with_nest(nest),
        ..sweep.clone()
    };
    work(&Vec::from_iter(nests.iter().map(strand)))
}

fn nests(sweep: &Sweep) -> Vec<Nest> {
    let body = sweep.body();
    let has_rows = |access: &Access| sweep.strides(access).contains(&sweep.size(access));
    let has_table = body.iter().any(|(_, own)| matches!(own.op, Op::Lookup(..)));
    if !(2..=MOST_STORES).contains(&body.stores().count())
        || !sweep.vectorisable
        || sweep.reduces()
        || has_table
        || !body.accesses().all(has_rows)
        || (sweep.is_dense() && sweep.reuse_distances().iter().all(|&passes| passes == 0))
    {
        return Vec::new();
    }
    let mut strands = Vec::<Strand>::new();
    for (store, _) in body.iter().filter(|(_, own)| own.op.is_effect()) {
        let is_behind = body.behind([store]);
        let behind = body.iter().filter(|(value, _)| is_behind[value.0]);
        let mut own = Strand {
            stores: vec![store],
            accesses: behind.filter_map(|(_, own)| own.op.access()).collect(),
        };
        let is_tied = |other: &mut Strand| {
            (own.accesses.iter()).any(|a| other.accesses.iter().any(|b| may_meet(sweep, a, b)))
        };
        for tied in Vec::from_iter(strands.extract_if(.., is_tied)) {
            own.stores.extend(tied.stores);
            own.accesses.extend(tied.accesses);
        }
        strands.push(own);
    }
    strands.sort_by_key(|strand| std::cmp::Reverse(strand.accesses.len()));
    let nest = |strand: &Strand| Nest {
        loops: sweep.placement.nest().loops.clone(),
        body: body.with_effects(|effect| strand.stores.contains(&effect)),
    };
    strands.iter().map(nest).collect()
}

/// Whether they share their data or, in one cell, may touch the same element.
fn may_meet(sweep: &Sweep, a: &Access, b: &Access) -> bool {
    if a.array != b.array {
        return sweep.placement.spans_overlap(a.array, b.array);
    }
    same_stream(a, b) || sweep.strides(a) != sweep.strides(b) || sweep.start(a) == sweep.start(b)
}
