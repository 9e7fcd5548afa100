//! A list on the shared grid: each entry belongs to the cell that it writes, or else first reads.
//!
//! A survey tells where that is, for all steps. Only in a *table*, such as that of a source's values or
//! a receiver's, may the step's number choose the element.

use std::cmp::Reverse;
use std::sync::Arc;

use kernroof_ir::{ArrayId, Body, Layout, Limit, Op, ScalarId, ValueId, Variable};
use smallvec::SmallVec;

use super::place::{Cells, OnGrid, Placed, Position, Use};
use crate::Plan;
use crate::stage::StageCall;

/// The arrays of which the step's number is a subscript. `None` if any other subscript changes from
/// step to step. `counts` is `None` for a scalar that stays, and else says whether it counts the steps.
pub(super) fn tables(
    body: &Body,
    counts: &dyn Fn(ScalarId) -> Option<bool>,
) -> Option<Vec<ArrayId>> {
    let counting = |value: ValueId| match body[value].op {
        Op::Variable(Variable::Scalar(scalar)) => counts(scalar),
        _ => None,
    };
    for ((_, instruction), steers) in body.iter().zip(body.steering()) {
        let varies = |&operand: &ValueId| counting(operand).is_some();
        if steers && instruction.op.operands().iter().any(varies) {
            return None;
        }
    }
    let mut tables = Vec::new();
    for (_, instruction) in body.iter() {
        let subscripts = instruction.op.site().map(|site| &site.subscripts[..]);
        for counts in subscripts
            .into_iter()
            .flatten()
            .filter_map(|&index| counting(index))
        {
            counts.then_some(())?;
            tables.extend(instruction.op.array());
        }
    }
    let mut guards = body.guards().into_iter();
    let looks_up = guards
        .any(|guard| matches!(guard.limit, Limit::Table(_)) && counting(guard.index).is_some());
    (!looks_up).then_some(tables)
}

/// From the `offsets` of a survey. `on_grid` tells of each of the stage's arrays that
/// changes and is no table. `None` if an entry has no cell, or writes several.
pub(super) fn place(
    call: StageCall,
    plan: Arc<Plan>,
    offsets: &[i64],
    axes: usize,
    on_grid: &dyn Fn(ArrayId) -> Option<OnGrid>,
) -> Option<Placed> {
    let touches = call.nest.body.touches();
    let mut uses = Vec::from_iter(touches.iter().enumerate().filter_map(|(at, touch)| {
        let OnGrid { array, origin } = on_grid(touch.array)?;
        let (layout, count) = (&call.arguments.layouts[touch.array.0], touches.len());
        let element = move |entry: usize| {
            let index = position(layout, offsets[entry * count + at], axes)?;
            Some([0, 1, 2].map(|axis| index[axis] + origin[axis]))
        };
        let used = Use {
            array,
            is_store: touch.is_store,
            offsets: [[0; 2]; 3],
        };
        Some((element, used))
    }));
    uses.sort_by_key(|(_, used)| !used.is_store);
    let (own, mut entries, mut neighbours) = (uses.first()?.0, Vec::new(), Vec::new());
    for entry in 0..offsets.len() / touches.len() {
        let cell = own(entry)?;
        for (element, used) in &mut uses {
            let element = element(entry)?;
            (!used.is_store || element == cell).then_some(())?;
            neighbours.extend((element != cell).then_some(element));
            for (axis, [low, high]) in used.offsets.iter_mut().enumerate() {
                let offset = element[axis] - cell[axis];
                (*low, *high) = (offset.min(*low), offset.max(*high));
            }
        }
        entries.push((cell, entry as i64));
    }
    Some(Placed {
        cells: Cells::Listed(entries, plan),
        uses: uses.into_iter().map(|(_, used)| used).collect(),
        wraps: [false; 3],
        neighbours,
    })
}

/// Whether all of each axis lies within one step of the next slower, so that an element has one index.
pub(super) fn is_nested(layout: &Layout) -> bool {
    let (order, Layout { shape, strides, .. }) = (slowest_first(layout), layout);
    let span = |axis: usize| strides[axis].saturating_mul(shape[axis]);
    order.iter().all(|&axis| strides[axis] > 0)
        && (order.windows(2)).all(|pair| span(pair[1]) <= strides[pair[0]])
}

/// That of the element at `offset` bytes, in an array that [is nested](is_nested).
fn position(layout: &Layout, mut offset: i64, axes: usize) -> Option<Position> {
    let mut position = [0; 3];
    for axis in slowest_first(layout) {
        if axis < axes {
            position[axis] = offset / layout.strides[axis];
        }
        offset %= layout.strides[axis];
    }
    (layout.shape.len() >= axes).then_some(position)
}

/// The axes that have more than one element.
fn slowest_first(layout: &Layout) -> SmallVec<[usize; 6]> {
    let mut order =
        SmallVec::from_iter((0..layout.shape.len()).filter(|&axis| layout.shape[axis] > 1));
    order.sort_by_key(|&axis| Reverse(layout.strides[axis]));
    order
}
