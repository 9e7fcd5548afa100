//! Lowers reductions into fields that lack some of the grid's axes, and checks what goes with them.

use super::places::Place;
use super::results::MAX_REDUCTIONS;
use super::state::Lowering;
use super::{FieldAccess, Node, Role, Space, Stencil, StencilError};
use crate::{Array, Nest, Op, Reduction, Type, ValueId};

impl Lowering<'_> {
    /// Combines `term` into the element of the `result` that all cells along its missing axes share.
    pub fn reduce_along_axes(
        &mut self,
        kind: Reduction,
        result: &FieldAccess,
        term: ValueId,
    ) -> Result<(), StencilError> {
        let (field, ty) = (
            &self.stencil.fields[result.field],
            self.builder.get(term).ty,
        );
        let (name, dimensions) = (field.name.clone(), self.signature.axes.len());
        let refuse = |cause| Err(StencilError::AxisResult(field.name.clone(), cause));
        if ty == Type::Bool {
            return Err(StencilError::BooleanResult(name));
        } else if ty.is_half() {
            return Err(StencilError::HalfResult(name));
        } else if matches!(self.stencil.space, Space::List(_)) {
            return refuse("cannot run over an index list; reduce a field of the grid");
        } else if field.role != Role::Shaped || field.spatial_dimensions == dimensions {
            return refuse(
                "needs a field with an axis that the result lacks; declare the result with fewer axes and axes=",
            );
        } else if self.signature.has_phases() {
            return refuse(
                "cannot visit a field that is finer than another; refine that one first",
            );
        }
        let place = self.place(result)?;
        if !matches!(place, Place::Affine(_)) || !self.stencil.is_centre(result) {
            return refuse(
                "needs the cell's own element as its target, and a component that is the same in all cells",
            );
        }
        let old = self.builder.add(place.clone().load(), ty);
        let new = self.builder.add(Op::Combine(kind, old, term), ty);
        self.builder.add(place.store(new), ty);
        Ok(())
    }
}

/// A schedule computes some terms twice and in any order, so a nest that has them may do nothing else.
pub(super) fn check(stencil: &Stencil, nest: &Nest, arrays: &[Array]) -> Result<(), StencilError> {
    let results = Vec::from_iter(nest.body.axis_results().map(|result| result.array));
    let Some(first) = results.first() else {
        return Ok(());
    };
    let refuse = |cause| {
        Err(StencilError::AxisResult(
            arrays[first.0].name.clone(),
            cause,
        ))
    };
    let axes =
        |field: usize| Vec::from_iter(stencil.fields[field].axes.iter().map(|own| own.along));
    let mut targets = (stencil.assignments.iter()).map(|own| &stencil.nodes[own.target]);
    if results.len() > MAX_REDUCTIONS {
        return Err(StencilError::TooManyReductions(results.len()));
    } else if targets.any(|target| matches!(target, Node::Access(_) | Node::Reduction(..)))
        || results.iter().any(|result| axes(result.0) != axes(first.0))
    {
        return refuse(
            "shares its kernel only with reductions along the same axes; make another kernel for the rest",
        );
    } else if nest.body.is_indirect() {
        return refuse("cannot have subscripts that depend on data; store the terms first");
    }
    let terms = nest.terms();
    let read = terms.body.loads().find(|own| results.contains(&own.array));
    read.map_or(Ok(()), |read| {
        Err(StencilError::ResultInUse(arrays[read.array.0].name.clone()))
    })
}
