//! A sweep on the shared grid.

use kernroof_codegen::{Stream, Sweep};
use kernroof_ir::{Access, ArrayId, Border, LoopId};

use super::place::{Cells, OnGrid, Placed, Use};
use crate::Hindrance;
use crate::borders::loops_by_axis;
use crate::stepper::by_axis;

/// Far more than any tile has room for.
const FURTHEST: i128 = 64;

/// Its cells must be independent, store only to themselves, and read changing arrays nearby.
/// `on_grid` tells of each of the stage's arrays that changes.
pub(super) fn place(
    sweep: &Sweep,
    borders: &[Border],
    on_grid: &dyn Fn(ArrayId) -> Option<OnGrid>,
) -> Result<Placed, Hindrance> {
    let (placement, axes) = (sweep.placement(), sweep.order().len());
    Hindrance::Ordered.unless(sweep.is_independent())?;
    Hindrance::OtherAxes.unless((1..=3).contains(&axes))?;
    Hindrance::TangledArrays.unless(placement.ranges().iter().all(|range| range.step > 0))?;
    let loops = grid_loops(sweep);
    let (mut uses, mut wraps) = (Vec::new(), [false; 3]);
    for (_, instruction) in sweep.body().iter() {
        let Some((access, OnGrid { array, origin })) =
            (instruction.op.access()).and_then(|access| Some((access, on_grid(access.array)?)))
        else {
            continue;
        };
        let (is_store, mut offsets) = (instruction.op.is_effect(), [[0; 2]; 3]);
        let (distant, furthest) = if is_store {
            (Hindrance::DistantStore, 0)
        } else {
            (Hindrance::DistantRead, FURTHEST)
        };
        distant.unless(loops_of(access).as_ref() == Some(&loops))?;
        for (axis, along) in loops.iter().enumerate() {
            let index = placement.evaluate(&access.subscripts[axis], |_| 0);
            let offset = index + i128::from(origin[axis]);
            distant.unless(offset.abs() <= furthest)?;
            offsets[axis] = [offset as i64; 2];
            // A border maps the subscript, whatever the array's origin.
            let border = borders.get(along.0).copied().unwrap_or_default();
            distant.unless(border == Border::Fixed || origin[axis] == 0)?;
            wraps[axis] |= index != 0 && border == Border::Periodic;
        }
        uses.push(Use {
            array,
            is_store,
            offsets,
        });
    }
    let along = |(axis, along): (usize, &LoopId)| (axis, placement.ranges()[along.0]);
    Ok(Placed {
        cells: Cells::Swept(
            axes_in_order(sweep)
                .into_iter()
                .zip(sweep.order())
                .map(along)
                .collect(),
        ),
        uses,
        wraps,
        neighbours: Vec::new(),
    })
}

/// The loop that moves each of the leading axes by one cell, if no other subscript moves.
pub(super) fn loops_of(access: &Access) -> Option<Vec<LoopId>> {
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

/// The loop along each axis of the grid. Loops are numbered by the fields' layout.
pub(crate) fn grid_loops(sweep: &Sweep) -> Vec<LoopId> {
    let in_order = || (0..sweep.order().len()).map(LoopId).collect();
    loops_by_axis(sweep.placement().nest()).unwrap_or_else(in_order)
}

/// The axis of each loop, outermost first.
pub(super) fn axes_in_order(sweep: &Sweep) -> Vec<usize> {
    let loops = grid_loops(sweep);
    let axis = |along| loops.iter().position(|own| own == along);
    sweep.order().iter().filter_map(axis).collect()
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
