//! A sweep on the shared grid.

use kernroof_codegen::{Stream, Sweep};
use kernroof_ir::{Access, ArrayId, Border, LoopId};

use super::place::{Cells, Placed, Use};
use crate::stepper::by_axis;

/// Far more than any tile has room for.
const FURTHEST: i128 = 64;

/// `None` unless its cells are independent, store only to themselves, and read changing arrays nearby.
/// `changing` gives the program's array for one of the stage's, if that changes.
pub(super) fn place(
    sweep: &Sweep,
    borders: &[Border],
    changing: &dyn Fn(ArrayId) -> Option<ArrayId>,
) -> Option<Placed> {
    let (placement, body) = (sweep.placement(), sweep.body());
    let loops = loops_of(body.stores().next()?.0)?;
    let is_fit = sweep.is_independent()
        && !sweep.reduces()
        && loops.len() == sweep.order().len()
        && loops.len() <= 3
        && placement.ranges().iter().all(|range| range.step > 0);
    is_fit.then_some(())?;
    let (mut uses, mut wraps) = (Vec::new(), [false; 3]);
    for (_, instruction) in body.iter() {
        let Some((access, array)) =
            (instruction.op.access()).and_then(|access| Some((access, changing(access.array)?)))
        else {
            continue;
        };
        let (is_store, mut reach) = (instruction.op.is_effect(), [0; 3]);
        (loops_of(access)? == loops).then_some(())?;
        for (axis, along) in loops.iter().enumerate() {
            let offset = placement.evaluate(&access.subscripts[axis], |_| 0).abs();
            (offset <= if is_store { 0 } else { FURTHEST }).then_some(())?;
            reach[axis] = offset as i64;
            wraps[axis] |= offset > 0 && borders.get(along.0) == Some(&Border::Periodic);
        }
        uses.push(Use {
            array,
            is_store,
            reach,
        });
    }
    let along = |counter: &LoopId| {
        let axis = loops.iter().position(|own| own == counter)?;
        Some((axis, placement.ranges()[counter.0]))
    };
    Some(Placed {
        cells: Cells::Swept(sweep.order().iter().map(along).collect::<Option<_>>()?),
        uses,
        wraps,
    })
}

/// The loop that moves each of the leading axes by one cell, if no other subscript moves.
fn loops_of(access: &Access) -> Option<Vec<LoopId>> {
    let mut loops = Vec::new();
    for (axis, subscript) in access.subscripts.iter().enumerate() {
        match Vec::from_iter(subscript.counters())[..] {
            [] => {}
            [(along, 1)] if axis == loops.len() && !loops.contains(&along) => loops.push(along),
            _ => return None,
        }
    }
    Some(loops)
}

/// Each access of an array that has all of the sweep's axes, with its array and its component.
pub(super) fn streams(sweep: &Sweep) -> Vec<(ArrayId, Vec<i128>, Stream)> {
    let (placement, axes) = (sweep.placement(), sweep.order().len());
    let is_of_grid = |access: &&Access| loops_of(access).is_some_and(|loops| loops.len() == axes);
    let stream = |access: &Access| {
        let components = access.subscripts[axes..].iter();
        let component = components.map(|subscript| placement.evaluate(subscript, |_| 0));
        let stream = Stream {
            size: sweep.size(access),
            arrays: 1,
            strides: by_axis(&sweep.strides(access), 0),
        };
        (access.array, component.collect(), stream)
    };
    (sweep.body().accesses().filter(is_of_grid).map(stream)).collect()
}
