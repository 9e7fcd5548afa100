//! Orders the terms of a box's sum plane by plane, along the slowest axis.
//!
//! A schedule that moves along that axis can then add each plane's terms as the plane arrives, and
//! hold a partial sum for a cell in place of the plane's cells around it. A star has nothing to gain.

use std::collections::HashMap;

use crate::{Access, ArrayId, Builder, Op, ValueId};

/// By loop, the outermost first.
pub(super) type Offsets = [i64; 3];

/// The last of the neighbours that a value is computed from, in the order of the loops.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Neighbour {
    offsets: Offsets,
    load: ValueId,
}

/// Remembers each value's last neighbour.
#[derive(Default)]
pub(super) struct Planes(Vec<Option<Neighbour>>);

impl Planes {
    /// The offsets at which each of a sum's `terms` has all its cells, if the sum is like a box: it reads
    /// one component at several cells of a plane that is not the cell's own.
    pub fn of_box(&mut self, builder: &Builder, terms: &[[ValueId; 2]]) -> Option<Vec<Offsets>> {
        let mut last = |&[a, b]: &[ValueId; 2]| self.last(builder, a).max(self.last(builder, b));
        let neighbours = Vec::from_iter(terms.iter().map(&mut last));
        let mut seen = HashMap::new();
        let is_box = neighbours
            .iter()
            .flatten()
            .any(|&Neighbour { offsets, load }| {
                let plane = (builder.get(load).op.access().map(component), offsets[0]);
                offsets[0] != 0 && *seen.entry(plane).or_insert(offsets) != offsets
            });
        let offsets = |last: &Option<Neighbour>| last.map_or([0; 3], |last| last.offsets);
        is_box.then(|| neighbours.iter().map(offsets).collect())
    }

    fn last(&mut self, builder: &Builder, value: ValueId) -> Option<Neighbour> {
        for next in (self.0.len()..=value.0).map(ValueId) {
            self.0.push(match &builder.get(next).op {
                Op::Load(access) => neighbour(access, next),
                op => (op.operands().iter().filter_map(|operand| self.0[operand.0])).max(),
            });
        }
        self.0[value.0]
    }
}

fn neighbour(access: &Access, load: ValueId) -> Option<Neighbour> {
    let mut offsets = [0; 3];
    for subscript in &access.subscripts {
        for (along, _) in subscript.counters() {
            offsets[along.0] = subscript.constant();
        }
    }
    (offsets != [0; 3]).then_some(Neighbour { offsets, load })
}

fn component(access: &Access) -> (ArrayId, Vec<i64>) {
    let fixed = access.subscripts.iter().filter_map(|own| own.as_constant());
    (access.array, fixed.collect())
}
