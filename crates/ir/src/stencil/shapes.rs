//! Fields of other shapes than the grid's: those that lack an axis, lie on faces or are finer.
//!
//! Each axis is measured by its *ruler*, one of the coarsest fields that have it, and the loop along it
//! counts the ruler's elements. So all lengths and subscripts are affine. A stencil visits the elements
//! of the field that it writes. If that is finer than the ruler, each pass of the loop has several of
//! them, its *phases*.

use super::regions::Neighbour;
use super::validate::{MAX_INDEX, require};
use super::{FieldAccess, Node, Role, Sampling, Slice, Space, Stencil, StencilError};
use crate::{Affine, Array, ArrayId, Extent, Loop, Scaled, Variable};

/// One axis of the grid, as a cell sees it.
#[derive(Clone, Copy)]
pub(super) struct GridAxis {
    /// The ruler, and its own number for the axis.
    ruler: (ArrayId, usize),
    ruler_has_faces: bool,
    /// The layers at each end that no field refines.
    pub ghost: i64,
    /// That of the elements that are visited.
    pub visited: Sampling,
    /// Which of those the cell is, from the first in the ruler's element.
    pub phase: i64,
}

impl GridAxis {
    fn scaled(self, own: Sampling) -> Scaled {
        let ((array, axis), times) = (self.ruler, own.refinement);
        let beyond_cells = |faces: bool| i64::from(faces) + 2 * self.ghost;
        Scaled {
            array,
            axis,
            times,
            plus: beyond_cells(own.faces) - times * beyond_cells(self.ruler_has_faces),
        }
    }

    /// The ruler's length.
    pub fn ruler(self) -> Variable {
        Variable::Extent(self.ruler.0, self.ruler.1)
    }

    /// That of the arrays whose elements are visited.
    pub fn length(self) -> Affine {
        let Scaled { times, plus, .. } = self.scaled(self.visited);
        Affine::multiple(times, self.ruler()).with_constant(plus)
    }

    /// The index of the element of a field of this `refinement` in which the cell starts.
    pub fn position(self, counter: Variable, refinement: i64) -> Affine {
        let within = self.phase * refinement / self.visited.refinement;
        Affine::multiple(refinement, counter).with_constant(self.ghost * (1 - refinement) + within)
    }

    /// The elements to visit, less those at the ends that have this phase and lack one of their
    /// `neighbours`, and less the ghost layers.
    pub fn with_neighbours(self, stencil: &Stencil, neighbours: &[Neighbour]) -> Loop {
        let (length, refinement) = (self.length(), self.visited.refinement);
        let visited = |counter: i64| refinement * (counter - self.ghost) + self.ghost + self.phase;
        let (mut start, mut stop) = (self.ghost, length.constant() - self.ghost);
        for &Neighbour { array, offset } in neighbours {
            let Some((_, own)) = stencil.axis_along(array.0, self.visited.along) else {
                continue;
            };
            // From where on the counter takes the subscript to this index, or beyond.
            let reaches = |index: i64| -(offset - index).div_euclid(own.refinement);
            start = start.max(visited(reaches(0) - 1) + 1);
            stop = stop.min(visited(reaches(self.scaled(own).plus)));
        }
        Loop {
            start: start.into(),
            stop: length.with_constant(stop),
            step: 1,
        }
    }
}

impl Stencil {
    /// The numbers of the fields of other shapes.
    pub(crate) fn shaped(&self) -> impl Iterator<Item = usize> {
        (0..self.fields.len()).filter(|&field| self.fields[field].role == Role::Shaped)
    }

    /// Whether a field lies on faces, or is finer than another.
    pub(crate) fn has_other_cells(&self) -> bool {
        let mut axes = self.fields.iter().flat_map(|field| &field.axes);
        axes.any(|own| *own != Sampling::plain(own.along))
    }

    /// The axis of a field that lies along this one of the grid, if the field has a place there.
    pub(super) fn axis_along(&self, field: usize, along: usize) -> Option<(usize, Sampling)> {
        let is_placed = !matches!(self.fields[field].role, Role::List | Role::Free);
        let axes = (0..self.fields[field].spatial_dimensions).filter(|_| is_placed);
        (axes.map(|axis| (axis, self.fields[field].sampling(axis))))
            .find(|(_, own)| own.along == along)
    }

    /// The elements that it assigns to, or reduces into.
    pub(super) fn written(&self) -> impl Iterator<Item = &FieldAccess> {
        self.assignments.iter().filter_map(|assignment| {
            let target = match self.nodes[assignment.target] {
                Node::AxisReduction(_, element) => element,
                _ => assignment.target,
            };
            match &self.nodes[target] {
                Node::Access(access) => Some(access),
                _ => None,
            }
        })
    }

    /// Whether it is the cell's own element.
    pub(super) fn is_centre(&self, access: &FieldAccess) -> bool {
        let is_zero = |&offset: &usize| matches!(self.nodes[offset], Node::Integer(0));
        !access.absolute && access.offsets.iter().all(is_zero)
    }

    fn name_of(&self, field: usize) -> String {
        self.fields[field].name.clone()
    }
}

pub(super) fn validate(stencil: &Stencil) -> Result<(), StencilError> {
    /// Far beyond any coarsening at once.
    const MAX_REFINEMENT: i64 = 1 << 10;
    for field in &stencil.fields {
        let axes = field.spatial_dimensions * usize::from(field.role == Role::Shaped);
        let is_valid = |own: &Sampling| (1..=MAX_REFINEMENT).contains(&own.refinement);
        require(
            field.axes.len() == axes
                && field.axes.iter().all(|own| own.along < 3 && is_valid(own))
                && field.axes.is_sorted_by(|a, b| a.along < b.along),
            "a field of another shape needs rising axes, each refined at most 1024 times",
        )?;
    }
    require(
        (0..=MAX_INDEX / MAX_REFINEMENT).contains(&stencil.unrefined_layers),
        "the ghost layers of a refined field are out of range",
    )?;
    let is_listed = matches!(stencil.space, Space::List(_));
    let has_region = stencil.on_regions().next().is_some();
    for field in stencil.shaped().map(|field| &stencil.fields[field]) {
        let is_finer = field.axes.iter().any(|own| own.refinement > 1);
        if is_finer && is_listed {
            return Err(StencilError::RefinedList(field.name.clone()));
        } else if has_region && (is_finer || field.axes.iter().any(|own| own.faces)) {
            return Err(StencilError::RegionBesideOtherCells(field.name.clone()));
        }
    }
    Ok(())
}

/// Those of the `frame`, which is a field with all axes.
pub(super) fn axes(stencil: &Stencil, frame: ArrayId) -> Result<Vec<GridAxis>, StencilError> {
    let dimensions = stencil.fields[frame.0].spatial_dimensions;
    for field in stencil.shaped() {
        if let Some(own) = (stencil.fields[field].axes.iter()).find(|own| own.along >= dimensions) {
            return Err(StencilError::LacksAxis {
                field: stencil.name_of(field),
                axis: own.along,
                other: stencil.name_of(frame.0),
                dimensions,
            });
        }
    }
    (0..dimensions)
        .map(|along| axis(stencil, frame, along))
        .collect()
}

fn axis(stencil: &Stencil, frame: ArrayId, along: usize) -> Result<GridAxis, StencilError> {
    let coarsest = |field| {
        let found = stencil.axis_along(field, along);
        let (axis, own) = found.filter(|(_, own)| own.refinement == 1)?;
        Some(((ArrayId(field), axis), own.faces))
    };
    let (ruler, ruler_has_faces) = match stencil.fields[frame.0].role {
        Role::Shaped => (stencil.shaped().find_map(coarsest))
            .ok_or_else(|| StencilError::Malformed("an axis has no coarsest field".into()))?,
        _ => ((frame, along), false),
    };
    check_written_layer(stencil, along)?;
    Ok(GridAxis {
        ruler,
        ruler_has_faces,
        ghost: stencil.unrefined_layers,
        visited: visited(stencil, along)?,
        phase: 0,
    })
}

/// That of what is written or, if nothing is along this axis, of the finest field. Of faces and cells
/// it takes the cells.
fn visited(stencil: &Stencil, along: usize) -> Result<Sampling, StencilError> {
    let own = |field| Some((field, stencil.axis_along(field, along)?.1));
    let mut fields = Vec::from_iter(stencil.written().filter_map(|access| own(access.field)));
    let is_chosen = !matches!(stencil.space, Space::Auto);
    for pair in fields.windows(2) {
        let [(first, a), (second, b)] = [pair[0], pair[1]];
        if a.refinement != b.refinement || (a.faces != b.faces && !is_chosen) {
            let [first, second] = [first, second].map(|field| stencil.name_of(field));
            return Err(StencilError::MixedCells(first, second));
        }
    }
    if fields.is_empty() {
        fields.extend((0..stencil.fields.len()).filter_map(own));
    }
    let finest =
        (fields.iter().map(|&(_, own)| own)).max_by_key(|own| (own.refinement, !own.faces));
    Ok(finest.unwrap_or(Sampling::plain(along)))
}

/// All cells along an axis that a field lacks would assign to one element of it.
fn check_written_layer(stencil: &Stencil, along: usize) -> Result<(), StencilError> {
    let is_one_layer = match &stencil.space {
        Space::Slices(slices) => matches!(slices.get(along), Some(Slice::Index(_))),
        space => matches!(space, Space::List(_)),
    };
    for assignment in stencil.assignments.iter().filter(|_| !is_one_layer) {
        if let Node::Access(FieldAccess { field, .. }) = stencil.nodes[assignment.target]
            && stencil.fields[field].role == Role::Shaped
            && stencil.axis_along(field, along).is_none()
        {
            let field = stencil.name_of(field);
            return Err(StencilError::WritesAlongAxis { field, axis: along });
        }
    }
    Ok(())
}

/// Ties the length of each such field to the ruler's. One that is fixed fixes the ruler's.
pub(super) fn require_lengths(
    stencil: &Stencil,
    axes: &[GridAxis],
    arrays: &mut [Array],
) -> Result<(), StencilError> {
    for field in stencil.shaped() {
        for (axis, &own) in stencil.fields[field].axes.iter().enumerate() {
            let scaled = axes[own.along].scaled(own);
            if (scaled.array.0, scaled.axis) == (field, axis) {
                continue;
            }
            arrays[field].shape[axis] = Extent::Scaled(scaled);
            let Some(found) = stencil.fields[field].shape[axis] else {
                continue;
            };
            let ruler = &mut arrays[scaled.array.0].shape[scaled.axis];
            let length = match *ruler {
                Extent::Fixed(length) => length,
                _ => found.saturating_sub(scaled.plus) / scaled.times,
            };
            if scaled.length(length) != found {
                return Err(StencilError::UnfitLength {
                    field: stencil.name_of(field),
                    axis,
                    found,
                    rule: scaled.rule(&stencil.name_of(scaled.array.0)),
                });
            }
            *ruler = Extent::Fixed(length);
        }
    }
    Ok(())
}
