//! Checks that a description is well formed and within limits, so that later passes can index.

use super::{Field, Node, Role, Space, Stencil, StencilError};
use crate::{Array, Body, Span, Type};

/// A D3Q27 cumulant rule has about a thousand nodes.
const MAX_NODES: usize = 200_000;
pub(super) const MAX_DEPTH: usize = 10_000;
/// Stores are compared with all accesses, and fields with each other, to find what overlaps.
const MAX_FIELDS: usize = 1024;
const MAX_STORES: usize = 1024;
const MAX_LOADS: usize = 16_384;
/// The largest constant in an index, so that sums of them cannot overflow.
pub(super) const MAX_INDEX: i64 = 1 << 40;

/// Returns how deeply expressions nest.
pub(super) fn validate(stencil: &Stencil) -> Result<usize, StencilError> {
    let nodes = stencil.nodes.len();
    at_most(MAX_NODES, nodes, "distinct subexpressions")?;
    at_most(MAX_FIELDS, stencil.fields.len(), "fields")?;
    stencil.fields.iter().try_for_each(validate_field)?;
    validate_list(stencil)?;
    validate_regions(stencil)?;
    let mut depths: Vec<usize> = Vec::with_capacity(nodes);
    for node in &stencil.nodes {
        validate_node(stencil, node)?;
        let children = node.children();
        require(
            children.iter().all(|&child| child < depths.len()),
            "a node refers to a later one",
        )?;
        depths.push(
            1 + children
                .iter()
                .map(|&child| depths[child])
                .max()
                .unwrap_or(0),
        );
    }
    for assignment in &stencil.assignments {
        let target = stencil.nodes.get(assignment.target);
        let assignable = match target {
            Some(&Node::AxisReduction(_, result)) => {
                matches!(stencil.nodes[result], Node::Access(_))
            }
            _ => matches!(
                target,
                Some(Node::Symbol(_) | Node::Access(_) | Node::Reduction(..))
            ),
        };
        require(
            assignable,
            "only a symbol or a field access can be assigned to",
        )?;
        require(assignment.value < nodes, "an assignment has no value")?;
    }
    require(
        stencil.space.nodes().iter().all(|&bound| bound < nodes),
        "a slice has no bound",
    )?;
    match depths.into_iter().max().unwrap_or(0) {
        depth if depth > MAX_DEPTH => Err(StencilError::TooDeep { depth }),
        depth => Ok(depth),
    }
}

/// Checks what the stencil was lowered to.
pub(super) fn validate_body(body: &Body, arrays: &[Array]) -> Result<(), StencilError> {
    at_most(MAX_STORES, body.stores().count(), "stores in a cell")?;
    at_most(MAX_LOADS, body.loads().count(), "loads in a cell")?;
    let written = (body.steering_arrays().into_iter()).find(|&array| body.writes(array));
    written.map_or(Ok(()), |array| {
        Err(StencilError::WritesItsIndices(arrays[array.0].name.clone()))
    })
}

fn at_most(limit: usize, count: usize, what: &'static str) -> Result<(), StencilError> {
    if count > limit {
        return Err(StencilError::TooLarge { count, what, limit });
    }
    Ok(())
}

fn validate_list(stencil: &Stencil) -> Result<(), StencilError> {
    let mut lists = stencil
        .fields
        .iter()
        .filter(|field| field.role == Role::List);
    let Space::List(members) = &stencil.space else {
        return lists
            .next()
            .map_or(Ok(()), |list| Err(StencilError::NoList(list.name.clone())));
    };
    require(
        lists.all(|list| list.spatial_dimensions == 1),
        "an index list has one spatial axis",
    )?;
    let holds_coordinates = |&member: &usize| {
        stencil.fields.get(member).is_some_and(|field| {
            field.role == Role::List
                && field.shape.len() == 1
                && field.dtype.is_some_and(Type::is_integer)
        })
    };
    require(
        !members.is_empty() && members.iter().all(holds_coordinates),
        "coordinates are integers of an index list",
    )
}

fn validate_regions(stencil: &Stencil) -> Result<(), StencilError> {
    let is_near = |span: &Span| {
        let mut bounds = [span.start, span.stop.unwrap_or(0)].into_iter();
        bounds.all(|bound| (-MAX_INDEX..=MAX_INDEX).contains(&bound))
    };
    for field in &stencil.fields {
        let axes = field.spatial_dimensions * usize::from(field.role == Role::Region);
        require(
            field.region.len() == axes && field.region.iter().all(is_near),
            "a region needs bounds within 2**40 for each spatial axis",
        )?;
        require(
            field.shape[..axes].iter().all(Option::is_none),
            "the shape of a region follows from the grid",
        )?;
    }
    let Some((_, first)) = stencil.on_regions().next() else {
        return Ok(());
    };
    let is_coordinate = |node: &Node| matches!(node, Node::Coordinate(_));
    let chooses_cells = match &stencil.space {
        Space::Auto => false,
        Space::GhostLayers(layers) => layers.iter().any(|&pair| pair != [0; 2]),
        Space::Slices(_) | Space::List(_) => true,
    };
    let needs_grid = chooses_cells
        || stencil.shaped().next().is_some()
        || stencil.nodes.iter().any(is_coordinate)
        || (stencil.on_regions()).any(|(_, field)| field.region != first.region);
    if needs_grid && stencil.fields.iter().all(|field| field.role != Role::Grid) {
        return Err(StencilError::RegionWithoutGrid(first.name.clone()));
    }
    Ok(())
}

fn validate_field(field: &Field) -> Result<(), StencilError> {
    let found = field.spatial_dimensions;
    if !(1..=3).contains(&found) {
        let field = field.name.clone();
        return Err(StencilError::Dimensions { field, found });
    }
    let mut axes = field.layout.clone();
    axes.sort_unstable();
    require(
        axes.into_iter().eq(0..found),
        "a layout must name each spatial axis once",
    )?;
    require(field.shape.len() >= found, "a field's shape lacks an axis")?;
    require(
        field.shape.iter().flatten().all(|&length| length >= 0),
        "a field's shape is negative",
    )?;
    let strides = field.strides.as_ref();
    let complete = strides.is_none_or(|strides| strides.len() == field.shape.len());
    require(complete, "a field needs one stride for each axis")
}

fn validate_node(stencil: &Stencil, node: &Node) -> Result<(), StencilError> {
    match node {
        Node::Rational(_, denominator) => {
            require(*denominator > 0, "a denominator is not positive")
        }
        Node::Symbol(symbol) | Node::Reduction(_, symbol) => {
            require(*symbol < stencil.symbols.len(), "a symbol is missing")
        }
        Node::Extent(field, axis) => {
            let field = stencil.fields.get(*field);
            require(
                field.is_some_and(|field| *axis < field.shape.len()),
                "an extent is missing",
            )
        }
        Node::Lookup(_, entries) => require(!entries.is_empty(), "a table has no entries"),
        Node::Apply(function, operands) => {
            let problem = format!("{function:?} cannot take {} operands", operands.len());
            require(function.accepts(operands.len()), &problem)
        }
        Node::Access(access) => {
            require(access.field < stencil.fields.len(), "a field is missing")?;
            let field = &stencil.fields[access.field];
            let complete = access.offsets.len() == field.spatial_dimensions;
            require(complete, "an access needs one offset for each spatial axis")?;
            let expected = field.shape.len() - field.spatial_dimensions;
            match access.components.len() {
                found if found == expected => Ok(()),
                found => Err(StencilError::Components {
                    field: field.name.clone(),
                    expected,
                    found,
                }),
            }
        }
        _ => Ok(()),
    }
}

pub(super) fn require(holds: bool, problem: &str) -> Result<(), StencilError> {
    holds
        .then_some(())
        .ok_or_else(|| StencilError::Malformed(problem.to_owned()))
}
