//! The nests of a stencil. One that writes a finer field has all [phases](super::shapes) in one body.
//!
//! Where the number of its cells along an axis is no multiple of the phases, the first few get a nest of
//! their own. So that axis doubles the nests, though all but the first have little to do.

use std::ops::Range;

use super::lower::{self, Cells};
use super::results::MAX_REDUCTIONS;
use super::shapes::GridAxis;
use super::signature::Signature;
use super::validate::MAX_INDEX;
use super::{Node, Role, Stencil, StencilError, indices};
use crate::lattice::combinations;
use crate::{Affine, Loop};

/// A body is repeated for each.
const MAX_PHASES: i64 = 64;

/// Some passes of a loop, and the cells that each has.
#[derive(Clone)]
struct Piece {
    passes: Loop,
    phases: Range<i64>,
}

/// The bodies, and the loops of each.
pub(super) fn nests(
    stencil: &Stencil,
    signature: &Signature,
    use_reciprocals: bool,
) -> Result<(Cells, Vec<Vec<Loop>>), StencilError> {
    check(stencil, signature)?;
    let axes = Vec::from_iter(signature.loop_axes.iter().map(|&axis| signature.axes[axis]));
    let all = in_phases(
        signature,
        axes.iter().map(|axis| 0..axis.visited.refinement),
    );
    let alone = Vec::from_iter(all.iter().map(std::slice::from_ref));
    let cells = lower::cells(stencil, &alone, use_reciprocals)?;
    let mut visited = indices::loops(stencil, &all[0], &cells.bodies[0])?;
    if !signature.has_phases() {
        return Ok((cells, vec![visited]));
    }
    for (phase, body) in all.iter().zip(&cells.bodies) {
        for (common, own) in visited
            .iter_mut()
            .zip(indices::loops(stencil, phase, body)?)
        {
            // They differ only in their constants.
            common.start = own.start.max(common.start.clone());
            common.stop = own.stop.min(common.stop.clone());
        }
    }
    let pieces = axes
        .iter()
        .zip(&visited)
        .map(|(&axis, own)| pieces(axis, own));
    let boxes = combinations(pieces.collect::<Result<Vec<_>, _>>()?);
    let phases = |own: &Vec<Piece>| in_phases(signature, own.iter().map(|own| own.phases.clone()));
    let phases = Vec::from_iter(boxes.iter().map(phases));
    let phases = Vec::from_iter(phases.iter().map(Vec::as_slice));
    let loops = |own: Vec<Piece>| own.into_iter().map(|piece| piece.passes).collect();
    Ok((
        lower::cells(stencil, &phases, use_reciprocals)?,
        boxes.into_iter().map(loops).collect(),
    ))
}

/// Phases and nests do not run in the order of the cells, so no cell may touch what another writes.
fn check(stencil: &Stencil, signature: &Signature) -> Result<(), StencilError> {
    let count: i64 = (signature.axes.iter().map(|axis| axis.visited.refinement)).product();
    if count > MAX_PHASES {
        return Err(StencilError::TooManyPhases(count, MAX_PHASES));
    }
    let targets = (stencil.assignments.iter()).map(|own| &stencil.nodes[own.target]);
    let reductions = targets.filter(|own| matches!(own, Node::Reduction(..)));
    let reductions = reductions.count() * count as usize;
    if reductions > MAX_REDUCTIONS {
        return Err(StencilError::TooLarge {
            count: reductions,
            what: "reductions in a coarse cell",
            limit: MAX_REDUCTIONS,
        });
    }
    for node in stencil.nodes.iter().filter(|_| signature.has_phases()) {
        if let Node::Access(access) = node
            && stencil.fields[access.field].role != Role::Free
            && !stencil.is_centre(access)
            && stencil.written().any(|own| own.field == access.field)
        {
            let name = stencil.fields[access.field].name.clone();
            return Err(StencilError::RefinedNeighbour(name));
        }
    }
    Ok(())
}

/// The signature of each cell in a pass that has these `phases`, which are by loop.
fn in_phases(signature: &Signature, phases: impl Iterator<Item = Range<i64>>) -> Vec<Signature> {
    let with = |phases: Vec<i64>| {
        let mut own = signature.clone();
        for (&axis, phase) in signature.loop_axes.iter().zip(phases) {
            own.axes[axis].phase = phase;
        }
        own
    };
    let all = combinations(phases.map(Vec::from_iter));
    all.into_iter().map(with).collect()
}

/// The passes that have all phases, and the one before them that has the rest of these `cells`.
fn pieces(axis: GridAxis, cells: &Loop) -> Result<Vec<Piece>, StencilError> {
    let (refinement, ghost) = (axis.visited.refinement, axis.ghost);
    if refinement == 1 {
        let (passes, phases) = (cells.clone(), 0..1);
        return Ok(vec![Piece { passes, phases }]);
    }
    // The counter and the phase of the cell that comes so many after a bound.
    let locate = |bound: &Affine, after: i64| {
        let from_end = match *bound.terms() {
            [] => 0,
            [term] if term == (axis.ruler(), refinement) => 1,
            _ => return Err(StencilError::RefinedSlice),
        };
        let inner = bound.constant() + after - ghost;
        let counter = Affine::multiple(from_end, axis.ruler());
        let counter = counter.with_constant(inner.div_euclid(refinement) + ghost);
        Ok((counter, inner.rem_euclid(refinement)))
    };
    let rest = (cells.stop.constant() - cells.start.constant()).rem_euclid(refinement);
    let ((head, first), (start, phase)) = (locate(&cells.start, 0)?, locate(&cells.start, rest)?);
    let (stop, _) = locate(&cells.stop, 0)?;
    if cells.step != 1 {
        return Err(StencilError::RefinedSlice);
    }
    // With such a step it runs once, or not at all if the array is so short that there are no cells.
    let once = Loop {
        stop: stop.with_constant(stop.constant() + 1 + head.constant() - start.constant()),
        start: head,
        step: MAX_INDEX,
    };
    let whole = Piece {
        passes: Loop {
            start,
            stop,
            step: 1,
        },
        phases: phase..phase + refinement,
    };
    let rest = (rest > 0).then_some(Piece {
        passes: once,
        phases: first..first + rest,
    });
    Ok([whole].into_iter().chain(rest).collect())
}
