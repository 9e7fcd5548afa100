//! Turns offsets, components, ghost layers and slices into affine subscripts and loop bounds.

use std::collections::HashMap;

use super::regions::Neighbour;
use super::signature::Signature;
use super::validate::MAX_INDEX;
use super::{
    FieldAccess, Function, Node, NodeId, Role, Slice, Space, Stencil, StencilError, regions,
};
use crate::{Access, Affine, ArrayId, Binary, Body, Loop, LoopId, Op, ValueId, Variable};

/// `None` if a subscript is not affine in the counters. The values of some nodes are `known`.
pub(super) fn access(
    stencil: &Stencil,
    signature: &Signature,
    access: &FieldAccess,
    mut known: HashMap<NodeId, Affine>,
) -> Result<Option<Access>, StencilError> {
    let field = &stencil.fields[access.field];
    let mut affine = |node| affine(stencil, signature, node, &mut known);
    let mut subscripts = Vec::new();
    for (axis, &offset) in access.offsets.iter().enumerate() {
        let origin = match (&stencil.space, field.role) {
            _ if access.absolute => Some(0.into()),
            (_, Role::List) => Some(Variable::Counter(LoopId(0)).into()),
            (Space::List(_), _) => None,
            _ => (signature.element(field, axis)?).plus(-1, &stencil.origin_of(access.field, axis)),
        };
        subscripts.push(origin.and_then(|origin: Affine| origin.plus(1, &affine(offset)?)));
    }
    for &component in &access.components {
        let component = affine(component);
        if let Some(index) = component.as_ref().and_then(Affine::as_constant)
            && let Some(extent) = field.shape[subscripts.len()]
            && !(0..extent).contains(&index)
        {
            let field = field.name.clone();
            return Err(StencilError::NoSuchComponent {
                field,
                index,
                extent,
            });
        }
        subscripts.push(component);
    }
    let array = ArrayId(access.field);
    let subscripts: Option<_> = subscripts.into_iter().collect();
    Ok(subscripts.map(|subscripts| Access { array, subscripts }))
}

pub(super) fn loops(
    stencil: &Stencil,
    signature: &Signature,
    body: &Body,
) -> Result<Vec<Loop>, StencilError> {
    let dimensions = signature.loop_axes.len();
    let extent = |axis: usize| match signature.axes.get(axis) {
        Some(own) if !matches!(stencil.space, Space::List(_)) => own.length(),
        _ => Variable::Extent(signature.grid, axis).into(),
    };
    let inside = |axis, [low, high]: [i64; 2]| match [low, high]
        .into_iter()
        .find(|layers| !(0..=MAX_INDEX).contains(layers))
    {
        Some(layers) => Err(StencilError::GhostLayers(layers)),
        None => Ok(Loop {
            start: low.into(),
            stop: extent(axis).with_constant(extent(axis).constant() - high),
            step: 1,
        }),
    };
    let has_region = stencil.on_regions().next().is_some();
    let by_axis: Result<Vec<_>, _> = match &stencil.space {
        Space::List(_) => return Ok(vec![inside(0, [0; 2])?]),
        Space::Auto if has_region => {
            let offsets = (0..dimensions).map(|axis| offsets(stencil, signature, body, axis));
            regions::with_neighbours(stencil, &offsets.collect::<Result<Vec<_>, _>>()?)
        }
        Space::Auto if stencil.has_other_cells() => {
            let offsets = |axis| offsets(stencil, signature, body, axis);
            let axes = signature.axes.iter().enumerate();
            axes.map(|(axis, own)| Ok(own.with_neighbours(stencil, &offsets(axis)?)))
                .collect()
        }
        Space::Auto => {
            let layers = reach(stencil, signature, body)?;
            (0..dimensions)
                .map(|axis| inside(axis, [layers; 2]))
                .collect()
        }
        Space::GhostLayers(layers) => layers
            .iter()
            .enumerate()
            .map(|(axis, &layers)| inside(axis, layers))
            .collect(),
        Space::Slices(slices) => {
            let slices = slices.iter().enumerate();
            slices
                .map(|(axis, &own)| slice(stencil, signature, own, extent(axis)))
                .collect()
        }
    };
    let mut by_axis = by_axis?;
    if by_axis.len() != dimensions {
        return Err(StencilError::SpaceDimensions {
            found: by_axis.len(),
            dimensions,
        });
    }
    if has_region && matches!(stencil.space, Space::GhostLayers(_)) {
        by_axis = regions::within(stencil, &by_axis)?;
    }
    Ok(signature
        .loop_axes
        .iter()
        .map(|&axis| by_axis[axis].clone())
        .collect())
}

/// The largest offset along any axis.
fn reach(stencil: &Stencil, signature: &Signature, body: &Body) -> Result<i64, StencilError> {
    let mut reach = 0;
    for axis in 0..signature.loop_axes.len() {
        for Neighbour { offset, .. } in offsets(stencil, signature, body, axis)? {
            reach = reach.max(offset.saturating_abs());
        }
    }
    Ok(reach)
}

/// How far from the counter's element each access to a field on the grid lies along `axis`.
fn offsets(
    stencil: &Stencil,
    signature: &Signature,
    body: &Body,
    axis: usize,
) -> Result<Vec<Neighbour>, StencilError> {
    let counter = signature.coordinate(axis)?;
    let sites = body
        .iter()
        .filter_map(|(_, instruction)| instruction.op.site());
    let of_sites = sites.filter_map(|site| {
        let (own, sampling) = stencil.axis_along(site.array.0, axis)?;
        let mut index = site.subscripts[own];
        if stencil.origin_of(site.array.0, own) != 0.into()
            && let Op::Binary(Binary::Subtract, on_grid, _) = body[index].op
        {
            index = on_grid;
        }
        let offset = constant_offset(body, index, counter);
        Some((site.array, offset.filter(|_| sampling.refinement == 1)))
    });
    let of_accesses = body.accesses().filter_map(|access| {
        let (own, sampling) = stencil.axis_along(access.array.0, axis)?;
        let on_grid = access.subscripts[own].plus(1, &stencil.origin_of(access.array.0, own));
        let on_grid = on_grid.filter(|index| index.terms() == [(counter, sampling.refinement)]);
        Some((access.array, on_grid.map(|index| index.constant())))
    });
    let neighbour = |(array, offset): (ArrayId, Option<i64>)| {
        let unknown = || StencilError::UnknownReach(stencil.fields[array.0].name.clone());
        let offset = offset.ok_or_else(unknown)?;
        Ok(Neighbour { array, offset })
    };
    of_sites.chain(of_accesses).map(neighbour).collect()
}

/// How far `index` is from `counter`, if that is the same in every cell.
fn constant_offset(body: &Body, index: ValueId, counter: Variable) -> Option<i64> {
    let is_counter = |value: ValueId| body[value].op == Op::Variable(counter);
    match body[index].op {
        Op::Binary(Binary::Add, origin, offset) if is_counter(origin) => match body[offset].op {
            Op::Constant(offset) => Some(offset.to_integer() as i64),
            _ => None,
        },
        _ => is_counter(index).then_some(0),
    }
}

fn slice(
    stencil: &Stencil,
    signature: &Signature,
    slice: Slice,
    extent: Affine,
) -> Result<Loop, StencilError> {
    let bound = |node| {
        let bound = affine(stencil, signature, node, &mut HashMap::new())
            .filter(|bound| bound.counters().next().is_none())
            .ok_or_else(|| StencilError::NotAffine("each bound of iteration_slice".into()))?;
        Ok(match bound.as_constant() {
            Some(from_end @ ..0) => extent.with_constant(extent.constant() + from_end),
            _ => bound,
        })
    };
    match slice {
        Slice::Index(index) => {
            let start = bound(index)?;
            Ok(Loop {
                stop: start.with_constant(start.constant() + 1),
                start,
                step: 1,
            })
        }
        Slice::Range { step, .. } if !(1..=MAX_INDEX).contains(&step.saturating_abs()) => {
            Err(StencilError::Step(step))
        }
        Slice::Range { start, stop, step } if step < 0 => {
            let above = |node| bound(node).map(|at: Affine| at.with_constant(at.constant() + 1));
            Ok(Loop {
                start: stop.map_or(Ok(0.into()), above)?,
                stop: start.map_or(Ok(extent.clone()), above)?,
                step,
            })
        }
        Slice::Range { start, stop, step } => Ok(Loop {
            start: start.map_or(Ok(0.into()), bound)?,
            stop: stop.map_or(Ok(extent.clone()), bound)?,
            step,
        }),
    }
}

pub(super) fn affine(
    stencil: &Stencil,
    signature: &Signature,
    node: NodeId,
    known: &mut HashMap<NodeId, Affine>,
) -> Option<Affine> {
    if let Some(affine) = known.get(&node) {
        return Some(affine.clone());
    }
    let mut operand = |node| affine(stencil, signature, node, known);
    let result = match stencil.nodes[node] {
        Node::Integer(value) => i64::try_from(value).ok()?.into(),
        Node::Coordinate(_) if matches!(stencil.space, Space::List(_)) => return None,
        Node::Coordinate(axis) => signature.cell(axis).ok()?,
        Node::Extent(field, axis) => Variable::Extent(ArrayId(field), axis).into(),
        Node::Symbol(symbol) => {
            let scalar = signature.parameters[symbol]?;
            signature.scalars[scalar.0]
                .ty
                .is_integer()
                .then_some(Variable::Scalar(scalar))?
                .into()
        }
        Node::Cast(inner, crate::Type::Int64) => operand(inner)?,
        Node::Apply(Function::Add, ref terms) => terms
            .iter()
            .try_fold(Affine::default(), |sum, &term| sum.plus(1, &operand(term)?))?,
        Node::Apply(Function::Mul, ref factors) => {
            factors.iter().try_fold(Affine::from(1), |product, &node| {
                let factor = operand(node)?;
                match product.as_constant() {
                    Some(constant) => Affine::default().plus(constant, &factor),
                    None => Affine::default().plus(factor.as_constant()?, &product),
                }
            })?
        }
        _ => return None,
    };
    let constants = result
        .terms()
        .iter()
        .map(|term| term.1)
        .chain([result.constant()]);
    if constants.map(i64::unsigned_abs).max() > Some(MAX_INDEX as u64) {
        return None;
    }
    known.insert(node, result.clone());
    Some(result)
}
