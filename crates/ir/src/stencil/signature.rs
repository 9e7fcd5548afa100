//! Works out a stencil's arguments: their types, and what is required of their shapes.

use std::cmp::Reverse;
use std::collections::HashSet;

use super::shapes::{self, GridAxis};
use super::{Field, Node, Role, Sampling, Space, Stencil, StencilError};
use crate::{
    Affine, Array, ArrayId, Extent, LoopId, Meaning, Part, Scalar, ScalarId, Type, Variable,
};

#[derive(Clone)]
pub(super) struct Signature {
    /// One for each field, and then one for each result of a reduction.
    pub arrays: Vec<Array>,
    /// For each symbol, the array that it is, if it is such a result.
    pub results: Vec<Option<ArrayId>>,
    pub scalars: Vec<Scalar>,
    /// For each symbol, the scalar that it is, unless it is a temporary.
    pub parameters: Vec<Option<ScalarId>>,
    /// The precision of real values that nothing else gives one.
    pub default_float: Type,
    /// The array whose shape the loops run over: one of the grid, or of the index list.
    pub grid: ArrayId,
    /// The spatial axes, outermost loop first.
    pub loop_axes: Vec<usize>,
    /// Those of the fields on the grid.
    pub axes: Vec<GridAxis>,
}

impl Signature {
    pub fn of(stencil: &Stencil) -> Result<Self, StencilError> {
        let reduces = (stencil.nodes.iter()).any(|node| matches!(node, Node::Reduction(..)));
        if stencil.first_written().is_none() && !reduces {
            return Err(StencilError::NothingWritten);
        } else if stencil.fields.is_empty() {
            return Err(StencilError::NoField);
        }
        let named_float = named_types(stencil).filter(|ty| ty.is_float()).max();
        let default_float = stencil.default_dtype.filter(|ty| ty.is_float());
        let default_float = default_float.or(named_float).unwrap_or(Type::Float64);
        let grid = stencil.grid().ok_or(StencilError::NoGrid)?;
        let mut arrays = arrays(stencil, stencil.default_dtype.unwrap_or(default_float))?;
        let axes = shapes::axes(stencil, stencil.frame().unwrap_or(grid))?;
        shapes::require_lengths(stencil, &axes, &mut arrays)?;
        let default_float = default_float.computed();

        // A float64 holds every 32-bit integer, but would spoil arithmetic on wider ones.
        let only_integers =
            named_float.is_none() && arrays.iter().all(|array| !array.element.is_float());
        let wide = arrays
            .iter()
            .map(|array| array.element)
            .filter(|ty| only_integers && ty.size() == 8);
        let untyped = stencil
            .default_dtype
            .map(Type::computed)
            .or(wide.min())
            .unwrap_or(default_float);
        let (scalars, parameters) = scalars(stencil, untyped);
        let results = super::results::declare(stencil, untyped, &mut arrays)?;

        let mut names = HashSet::new();
        let is_first = |scalar: &&Scalar| scalar.meaning != Meaning::Part(Part::Imaginary);
        let mut all = arrays
            .iter()
            .map(|array| (&array.name, array.member.as_ref()))
            .chain(
                scalars
                    .iter()
                    .filter(is_first)
                    .map(|scalar| (&scalar.name, None)),
            );
        let is_struct =
            |name| (arrays.iter()).any(|array| array.member.is_some() && array.name == name);
        let repeated =
            all.find(|key| !names.insert(*key) || key.1.is_none() && is_struct(key.0.as_str()));
        if let Some((name, _)) = repeated {
            return Err(StencilError::DuplicateName(name.clone()));
        }
        Ok(Self {
            arrays,
            results,
            scalars,
            parameters,
            default_float,
            grid,
            loop_axes: stencil.loop_axes().to_vec(),
            axes,
        })
    }

    /// Whether a pass of the loops has several cells.
    pub fn has_phases(&self) -> bool {
        self.axes.iter().any(|axis| axis.visited.refinement > 1)
    }

    /// The index of the element in which the cell starts, along one of a `field`'s own axes.
    pub fn element(&self, field: &Field, axis: usize) -> Result<Affine, StencilError> {
        match field.role {
            Role::Free => self.cell(axis),
            _ => self.position(field.sampling(axis)),
        }
    }

    fn position(&self, own: Sampling) -> Result<Affine, StencilError> {
        let counter = self.coordinate(own.along)?;
        Ok(self.axes[own.along].position(counter, own.refinement))
    }

    /// The cell's index along a spatial axis.
    pub fn cell(&self, axis: usize) -> Result<Affine, StencilError> {
        let visited = self.axes.get(axis).map(|own| own.visited);
        self.position(visited.unwrap_or(Sampling::plain(axis)))
    }

    /// The counter of the loop along a spatial axis.
    pub fn coordinate(&self, axis: usize) -> Result<Variable, StencilError> {
        let dimensions = self.loop_axes.len();
        let position = self.loop_axes.iter().position(|&own| own == axis);
        let position = position.ok_or(StencilError::NoSuchAxis { axis, dimensions })?;
        Ok(Variable::Counter(LoopId(position)))
    }
}

impl Stencil {
    /// The spatial axes, outermost loop first.
    pub(crate) fn loop_axes(&self) -> &[usize] {
        let (written, grid) = (
            self.first_written().unwrap_or(0),
            self.grid().map_or(0, |grid| grid.0),
        );
        let kind = |field: usize| (self.fields[field].role, self.fields[field].layout.len());
        let leads = kind(written) == kind(grid);
        &self.fields[if leads { written } else { grid }].layout
    }

    fn grid(&self) -> Option<ArrayId> {
        match &self.space {
            Space::List(members) => Some(ArrayId(members[0])),
            _ => self.frame(),
        }
    }

    /// The field that the others are placed on. It is an ordinary one if there is any.
    pub(super) fn frame(&self) -> Option<ArrayId> {
        let fewer_axes = |&field: &usize| Reverse(self.fields[field].spatial_dimensions);
        (reference(self, Role::Grid).or_else(|| reference(self, Role::Region)))
            .or_else(|| self.shaped().min_by_key(fewer_axes).map(ArrayId))
    }

    fn first_written(&self) -> Option<usize> {
        self.written().next().map(|access| access.field)
    }
}

/// The types of the fields or, if none of them is a float, of the symbols and casts too.
fn named_types(stencil: &Stencil) -> impl Iterator<Item = Type> {
    let fields = || stencil.fields.iter().filter_map(|field| field.dtype);
    let symbols = stencil.symbols.iter().filter_map(|symbol| symbol.dtype);
    let casts = stencil.nodes.iter().filter_map(|node| match node {
        Node::Cast(_, ty) => Some(*ty),
        _ => None,
    });
    let untyped_field = stencil.fields.iter().any(|field| field.dtype.is_none());
    let open = !untyped_field && !fields().any(Type::is_float);
    let untyped = (untyped_field && !fields().any(Type::is_float)).then_some(Type::Float64);
    fields()
        .chain(untyped)
        .chain(symbols.chain(casts).filter(move |_| open))
}

/// The field whose shape the others of `role` must have.
fn reference(stencil: &Stencil, role: Role) -> Option<ArrayId> {
    let fields = (0..stencil.fields.len()).filter(|&field| stencil.fields[field].role == role);
    (fields.min_by_key(|&field| stencil.fields[field].shape[0].is_none())).map(ArrayId)
}

fn arrays(stencil: &Stencil, default: Type) -> Result<Vec<Array>, StencilError> {
    let mut arrays = Vec::new();
    for (at, field) in stencil.fields.iter().enumerate() {
        let grid = match field.role {
            Role::Free | Role::Shaped => None,
            Role::Region => stencil.frame(),
            role => reference(stencil, role),
        };
        let grid = grid.unwrap_or(ArrayId(at));
        let reference = &stencil.fields[grid.0];
        let dimensions = reference.spatial_dimensions;
        if let (Space::List(members), Role::Grid) = (&stencil.space, field.role)
            && members.len() < dimensions
        {
            return Err(StencilError::MissingCoordinates {
                field: field.name.clone(),
                found: field.spatial_dimensions,
                listed: members.len(),
            });
        }
        let (name, other) = (field.name.clone(), reference.name.clone());
        if field.spatial_dimensions != dimensions {
            let (found, expected) = (field.spatial_dimensions, dimensions);
            return Err(StencilError::MixedDimensions {
                field: name,
                found,
                other,
                expected,
            });
        }
        let mut shape = Vec::new();
        for (axis, &extent) in field.shape.iter().enumerate() {
            let shared = axis < dimensions && at != grid.0;
            shape.push(match (extent, shared.then(|| reference.shape[axis])) {
                (Some(found), Some(Some(expected))) if found != expected => {
                    return Err(StencilError::MixedShapes {
                        field: name,
                        axis,
                        found,
                        other,
                        expected,
                    });
                }
                (Some(extent), _) => Extent::Fixed(extent),
                (None, Some(_)) if field.role != reference.role => {
                    Extent::Part(grid, stencil.span_of(at, axis))
                }
                (None, Some(_)) => Extent::Like(grid),
                (None, None) => Extent::Any,
            });
        }
        let (element, strides) = (field.dtype.unwrap_or(default), field.strides.clone());
        arrays.push(Array {
            name,
            member: field.member.clone(),
            element,
            is_complex: stencil.complex_fields.contains(&at),
            shape,
            strides,
        });
    }
    Ok(arrays)
}

fn scalars(stencil: &Stencil, untyped: Type) -> (Vec<Scalar>, Vec<Option<ScalarId>>) {
    let mut assigned = vec![false; stencil.symbols.len()];
    for assignment in &stencil.assignments {
        if let Node::Symbol(symbol) | Node::Reduction(_, symbol) = stencil.nodes[assignment.target]
        {
            assigned[symbol] = true;
        }
    }
    let integral = integral_symbols(stencil);
    let mut scalars = Vec::new();
    let parameters = stencil.symbols.iter().enumerate().map(|(at, symbol)| {
        (!assigned[at]).then(|| {
            let untyped = if integral[at] && !untyped.is_integer() {
                Type::Int64
            } else {
                untyped
            };
            let (name, ty) = (symbol.name.clone(), symbol.dtype.unwrap_or(untyped));
            let meaning = (stencil.part_of(at)).map_or(meaning(stencil, &name, ty), Meaning::Part);
            scalars.push(Scalar { name, ty, meaning });
            ScalarId(scalars.len() - 1)
        })
    });
    let parameters = parameters.collect();
    (scalars, parameters)
}

fn meaning(stencil: &Stencil, name: &String, ty: Type) -> Meaning {
    let counters = || stencil.counters.iter().filter(|names| names.contains(name));
    if counters().next().is_none() {
        Meaning::Value
    } else if ty.is_integer() && counters().all(|names| names.len() == 1) {
        Meaning::Counter
    } else {
        Meaning::PartOfCounter
    }
}

/// For each symbol, whether it stands where only an integer can.
fn integral_symbols(stencil: &Stencil) -> Vec<bool> {
    use super::Function::{Add, Mul};
    let mut nodes = vec![false; stencil.nodes.len()];
    let mut symbols = vec![false; stencil.symbols.len()];
    for bound in stencil.space.nodes() {
        nodes[bound] = true;
    }
    for (at, node) in stencil.nodes.iter().enumerate().rev() {
        let children = match node {
            Node::Symbol(symbol) => {
                symbols[*symbol] |= nodes[at];
                false
            }
            Node::Access(_) => true,
            Node::Lookup(index, _) => {
                nodes[*index] = true;
                false
            }
            Node::Apply(Add | Mul, _) => nodes[at],
            Node::Apply(function, _) => function.needs_integers(),
            _ => false,
        };
        for child in node.children() {
            nodes[child] |= children;
        }
    }
    symbols
}
