//! Refuses two stages in one sweep: one writes a field, and the next reads that field's neighbours.
//!
//! The second would find new values in the cells that have been visited, and old ones in the others.
//! A *recurrence* is different, since its author wants the new ones: what it writes depends on what
//! it wrote in earlier cells.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::StencilError;
use crate::{Access, Affine, Array, LoopId, Nest, Op, ValueId};

/// The cell that writes an element, as seen from a cell that reads it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Writer {
    Earlier,
    Same,
    Later,
    Unknown,
}

/// A load that can find what a store writes, and goes into `target`, but not into that store.
struct Use {
    store: ValueId,
    target: ValueId,
    writer: Writer,
    follows_store: bool,
}

pub(super) fn check(nest: &Nest, arrays: &[Array]) -> Result<(), StencilError> {
    let body = &nest.body;
    let stored = HashSet::<_>::from_iter(body.stores().map(|(access, _)| access.array));
    let loads = Vec::from_iter(body.iter().filter_map(
        |(load, instruction)| match &instruction.op {
            Op::Load(read) if stored.contains(&read.array) => Some((load, read)),
            _ => None,
        },
    ));
    let mut meetings = Vec::new();
    for (store, instruction) in body.iter() {
        if let Op::Store(written, _) = &instruction.op {
            let meeting = |&(load, read)| Some((store, load, writer(nest, written, read)?));
            meetings.extend(loads.iter().filter_map(meeting));
        }
    }
    if meetings
        .iter()
        .all(|&(_, _, writer)| writer == Writer::Same)
    {
        return Ok(());
    }
    let targets = body
        .iter()
        .filter(|(_, instruction)| instruction.op.is_effect());
    let targets = Vec::from_iter(targets.map(|(target, _)| (target, body.reads_behind(target))));
    let (mut uses, mut recurs) = (Vec::new(), false);
    for (store, load, writer) in meetings {
        let users = targets.iter().filter(|(_, loads)| loads.contains(&load));
        let users = Vec::from_iter(users.map(|&(target, _)| target));
        if users.contains(&store) {
            recurs |= writer == Writer::Earlier;
            continue;
        }
        uses.extend(users.into_iter().map(|target| Use {
            store,
            target,
            writer,
            follows_store: load > store,
        }));
    }
    let closes_cycle = |used: &Use| used.writer == Writer::Earlier && leads_back(&uses, used);
    recurs |= uses.iter().any(closes_cycle);
    let also_finds_old = |used: &Use| {
        let mut others = uses.iter().filter(|other| !other.finds_new());
        others.any(|other| other.store == used.store && other.target == used.target)
    };
    let mixes = |used: &&Use| match used.writer {
        Writer::Same => false,
        Writer::Later => used.follows_store,
        Writer::Earlier => !recurs || also_finds_old(used),
        Writer::Unknown => true,
    };
    let name = |effect: ValueId| {
        let array = body[effect].op.target();
        array.map_or_else(String::new, |array| arrays[array.0].name.clone())
    };
    uses.iter().find(mixes).map_or(Ok(()), |used| {
        Err(StencilError::TwoStages {
            written: name(used.store),
            target: name(used.target),
        })
    })
}

impl Use {
    fn finds_new(&self) -> bool {
        self.writer == Writer::Earlier || (self.writer == Writer::Same && self.follows_store)
    }
}

/// Whether the new values of `first`'s target come to be used for its store.
fn leads_back(uses: &[Use], first: &Use) -> bool {
    let (mut pending, mut reached) = (vec![first.target], HashSet::new());
    while let Some(store) = pending.pop() {
        if reached.insert(store) {
            let onward = uses
                .iter()
                .filter(|used| used.store == store && used.finds_new());
            pending.extend(onward.map(|used| used.target));
        }
    }
    reached.contains(&first.store)
}

/// `None` if no cell writes what any reads.
fn writer(nest: &Nest, written: &Access, read: &Access) -> Option<Writer> {
    if written.array != read.array {
        return None;
    }
    let difference = |a: &Affine, b: &Affine| a.plus(-1, b)?.as_constant();
    let mut distances = vec![Some(0); nest.loops.len()];
    for (written, read) in written.subscripts.iter().zip(&read.subscripts) {
        let distance = difference(read, written);
        let Some((LoopId(counter), slope)) = written.counters().next() else {
            if distance.is_some_and(|distance| distance != 0) {
                return None;
            }
            continue;
        };
        let along = &nest.loops[counter];
        let length = difference(&along.stop, &along.start);
        distances[counter] = match distance {
            Some(distance) if distance % (slope * along.step) != 0 => return None,
            Some(distance) if length.is_some_and(|cells| (distance / slope).abs() >= cells) => {
                return None;
            }
            Some(distance) => Some(distance / slope * along.step.signum()),
            None => (length == Some(1)).then_some(0),
        };
    }
    let first = distances.into_iter().find(|&distance| distance != Some(0));
    Some(
        match first.unwrap_or(Some(0)).map(|distance| distance.cmp(&0)) {
            Some(Ordering::Less) => Writer::Earlier,
            Some(Ordering::Equal) => Writer::Same,
            Some(Ordering::Greater) => Writer::Later,
            None => Writer::Unknown,
        },
    )
}
