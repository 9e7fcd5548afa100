//! Periodic borders in place of the copies that fill ghost cells.
//!
//! A border holds for all that a sweep reads. So each box that it reads beyond its cells is followed back
//! through the stages before it. Copies must lead to the box that the border reads in its place, and
//! nothing may have written either since. That fails for a field that is not copied, and for a corner
//! between a periodic end and a wall, which a synchronisation leaves to the wall.

use super::region::{Index, RANK, Region};
use super::touched::{Move, Touched, bordered};
use super::{PlacedStep, Shortcut};
use crate::{Access, ArrayId, Border, LoopId, Placement, Range};

/// A loop that gets a periodic border.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WrappedLoop {
    /// Which one.
    pub along: LoopId,
    /// The axis of the fields that it moves along.
    pub axis: usize,
}

/// The step without its periodic copies, and what its stages touch under their new borders. `None` if it
/// has no such copies, or if a sweep could tell, as by the rounding of a result that is neither `unread`
/// nor watched.
pub(super) fn as_borders(
    step: PlacedStep,
    stages: &[Touched],
    unread: &[ArrayId],
) -> Option<(Shortcut, Vec<Touched>)> {
    let moves = Vec::from_iter(stages.iter().flat_map(|stage| &stage.moves).copied());
    (!moves.is_empty()).then_some(())?;
    let (mut shortcut, mut lean) = (Shortcut::none(stages.len()), stages.to_vec());
    for (at, (nest, borders)) in step.program.nests().enumerate() {
        shortcut.edits[at].is_dropped = !stages[at].moves.is_empty();
        let old = bordered(step, nest, borders)?;
        let placement = old.placement().ok()?;
        if shortcut.edits[at].is_dropped || placement.cells() == 0 {
            continue;
        }
        let wrapped = loops_that_read(step, &placement, &moves);
        if wrapped.is_empty() {
            continue;
        }
        (!nest.body.is_indirect()).then_some(())?;
        for rounded in nest.body.reductions().filter(|own| !own.is_exact()) {
            if unread.contains(&rounded.result) {
                shortcut.needs_real_end = true;
            } else if !step.watched_sums().contains(&rounded.result) {
                return None;
            }
        }
        let new = bordered(
            step,
            nest,
            &with_wrapped(borders, nest.loops.len(), &wrapped),
        )?;
        for load in placement.nest().body.loads() {
            for piece in pieces_beyond(&placement, load, &wrapped)? {
                shortcut.opening =
                    (shortcut.opening).max(steps_since_copy(step, stages, at, piece)?);
            }
        }
        lean[at] = Touched::of(&new.placement().ok()?);
        shortcut.edits[at].wrapped = wrapped;
    }
    Some((shortcut, lean))
}

pub(super) fn with_wrapped(old: &[Border], loops: usize, wrapped: &[WrappedLoop]) -> Vec<Border> {
    let mut borders = old.to_vec();
    for own in wrapped {
        borders.resize(loops, Border::Fixed);
        borders[own.along.0] = Border::Periodic;
    }
    borders
}

/// The axes of `access` that follow a loop cell by cell.
fn loops_of(access: &Access) -> impl Iterator<Item = WrappedLoop> {
    let axes = access.subscripts.iter().enumerate();
    axes.filter_map(
        |(axis, subscript)| match Vec::from_iter(subscript.counters())[..] {
            [(along, 1)] => Some(WrappedLoop { along, axis }),
            _ => None,
        },
    )
}

/// The parts of `region` before and behind the `cells` of an axis, each with the shift to its other end.
fn ends(region: Region, axis: usize, cells: Range) -> impl Iterator<Item = (Region, i64)> {
    let before = region.within(axis, i64::MIN, cells.first - 1);
    let behind = region.within(axis, cells.last() + 1, i64::MAX);
    let both = [(before, cells.count), (behind, -cells.count)];
    both.into_iter().filter_map(|(end, by)| Some((end?, by)))
}

/// Those beyond whose ends a sweep finds what the `moves` have copied along them.
fn loops_that_read(step: PlacedStep, placement: &Placement, moves: &[Move]) -> Vec<WrappedLoop> {
    let mut wrapped = Vec::new();
    for load in placement.nest().body.loads() {
        for own in loops_of(load) {
            let is_copied = |end: Region| {
                moves.iter().any(|Move { target, shift }| {
                    step.family(target.array) == step.family(end.array)
                        && shift[own.axis] != 0
                        && target.in_array(end.array).meets(&end)
                })
            };
            let cells = placement.ranges()[own.along.0].rising();
            let mut ends = ends(Region::of(placement, load), own.axis, cells);
            if !wrapped.contains(&own) && ends.any(|(end, _)| is_copied(end)) {
                wrapped.push(own);
            }
        }
    }
    wrapped
}

/// The boxes that `load` reads across the new borders, each with the shift to what it then reads. `None`
/// if it would wrap around more than once.
fn pieces_beyond(
    placement: &Placement,
    load: &Access,
    wrapped: &[WrappedLoop],
) -> Option<Vec<Move>> {
    let whole = Region::of(placement, load);
    let mut pieces = vec![Move {
        target: whole,
        shift: [0; RANK],
    }];
    let is_wrapped = |own: &WrappedLoop| wrapped.iter().any(|other| other.along == own.along);
    for WrappedLoop { along, axis } in loops_of(load).filter(is_wrapped) {
        let cells = placement.ranges()[along.0].rising();
        ((whole.first[axis] - cells.first).abs() <= cells.count).then_some(())?;
        let cut = |piece: Move| {
            let inside = piece.target.within(axis, cells.first, cells.last());
            let parts = ends(piece.target, axis, cells).chain(inside.map(|inside| (inside, 0)));
            parts.map(move |(target, by)| {
                let mut shift: Index = piece.shift;
                shift[axis] = by;
                Move { target, shift }
            })
        };
        pieces = pieces.into_iter().flat_map(cut).collect();
    }
    pieces.retain(|piece| piece.shift != [0; RANK]);
    Some(pieces)
}

/// How many steps before that of the `reader` the copying began. `None` unless the target of `piece` has
/// the values of its source throughout that stage.
fn steps_since_copy(
    step: PlacedStep,
    stages: &[Touched],
    reader: usize,
    piece: Move,
) -> Option<u64> {
    let (mut found, mut wanted) = (piece.target, piece.target.shifted(piece.shift));
    let rotation = &step.program.rotation;
    let earlier_names = rotation.sources(step.layouts.len(), 1);
    for steps in 0..=rotation.period() {
        let earlier = if steps == 0 {
            &stages[..=reader]
        } else {
            stages
        };
        for stage in earlier.iter().rev() {
            (!stage.writes_in(&wanted)).then_some(())?;
            match stage.moves.iter().find(|own| own.target.covers(&found)) {
                Some(copy) => found = found.shifted(copy.shift),
                None if stage.writes_in(&found) => return None,
                None => {}
            }
            if found == wanted {
                return Some(steps);
            }
        }
        let array = ArrayId(earlier_names[found.array.0]);
        (found, wanted) = (found.in_array(array), wanted.in_array(array));
    }
    None
}
