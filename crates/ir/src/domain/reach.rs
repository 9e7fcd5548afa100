//! Which cells of a domain a stencil visits, and which elements around each it touches.
//!
//! Subscripts that are computed in the cell are followed as far as the arguments decide them. So an
//! offset may come from a table, and a component from the data.

use std::sync::Arc;

use super::{Domain, DomainError, combinations};
use crate::evaluate::evaluate;
use crate::stencil::{Node, Role, Sampling, Space, Stencil};
use crate::{
    Access, Affine, ArrayId, Binary, Body, Constant, Extent, Kernel, Layout, LoopId, Op, Range,
    ScalarId, Type, ValueId, Variable,
};

/// A stencil with what is known of its arguments before it runs.
#[derive(Clone)]
pub struct GridKernel {
    /// The description, which alone tells the fields of the grid from lists and tables.
    pub stencil: Arc<Stencil>,
    /// What it is lowered to.
    pub kernel: Arc<Kernel>,
    /// By array: its shape on the whole domain.
    pub shapes: Vec<Option<Vec<i64>>>,
    /// By scalar.
    pub scalars: Vec<Option<Constant>>,
    /// The layers that the fields of the grid have around the domain.
    pub ghost: i64,
}

/// An element of a field of the grid, as a cell sees it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Contact {
    /// Which one.
    pub field: ArrayId,
    /// By axis, from the cell.
    pub offset: Vec<i64>,
    /// Its number among all that a cell of the field has.
    pub component: i64,
    /// Whether it is written, and not read.
    pub is_write: bool,
}

/// A sweep on the whole domain.
pub struct Reach<'a> {
    pub(super) known: &'a GridKernel,
    /// By axis.
    pub(super) cells: Vec<Range>,
    /// What each touches.
    pub contacts: Vec<Contact>,
}

/// What is known of an integer.
#[derive(Clone, Copy)]
enum Index {
    Constant(Constant),
    /// The cell's own along an axis, plus an offset.
    Near {
        axis: usize,
        offset: i64,
    },
    Unknown,
}

impl GridKernel {
    /// The fields that have the shape of the grid.
    pub fn grid_fields(&self) -> impl Iterator<Item = ArrayId> {
        (0..self.kernel.arrays.len())
            .map(ArrayId)
            .filter(|&field| self.is_on_grid(field))
    }

    pub(super) fn is_on_grid(&self, array: ArrayId) -> bool {
        (self.stencil.fields.get(array.0)).is_some_and(|field| field.role == Role::Grid)
    }

    pub(super) fn name(&self, array: ArrayId) -> String {
        self.kernel.arrays[array.0].name.clone()
    }

    pub(super) fn body(&self) -> &Body {
        &self.kernel.nests[0].body
    }

    /// Checks that the fields of the grid are arrays of `domain`, with the same ghost layers.
    pub fn check_fields(&self, domain: &Domain) -> Result<(), DomainError> {
        if let Some((array, _)) = self.stencil.on_regions().next() {
            return Err(DomainError::Region(self.name(array)));
        }
        self.check_shaped_fields(domain)?;
        let spatial = Vec::from_iter(
            domain
                .axes
                .iter()
                .map(|axis| axis.length() + 2 * self.ghost),
        );
        for array in self.grid_fields() {
            let (field, extents) = (self.name(array), &self.kernel.arrays[array.0].shape);
            let Some(shape) = self.shapes[array.0].clone() else {
                return Err(DomainError::Foreign(field));
            };
            let differs =
                |(extent, &found)| matches!(extent, &Extent::Fixed(fixed) if fixed != found);
            if self.stencil.fields[array.0].spatial_dimensions != spatial.len()
                || extents.len() != shape.len()
                || extents.iter().zip(&shape).any(differs)
            {
                return Err(DomainError::Shape { field, shape });
            }
            if !shape.starts_with(&spatial) {
                let other = self
                    .grid_fields()
                    .next()
                    .map_or_else(String::new, |first| self.name(first));
                return Err(DomainError::GhostLayers { field, other });
            }
        }
        Ok(())
    }

    /// Every rank can read the whole of a field that lacks the axes that are split.
    fn check_shaped_fields(&self, domain: &Domain) -> Result<(), DomainError> {
        for array in self.stencil.shaped().map(ArrayId) {
            let (field, axes) = (self.name(array), &self.stencil.fields[array.0].axes);
            let is_other = |own: &Sampling| *own != Sampling::plain(own.along);
            if axes.iter().any(is_other) || self.kernel.writes(array) {
                return Err(DomainError::OtherShape(field));
            }
            let is_split = |&axis: &usize| domain.axes.get(axis).is_some_and(|own| own.is_split());
            if let Some(axis) = axes.iter().map(|own| own.along).find(is_split) {
                return Err(DomainError::SplitAxis { field, axis });
            }
        }
        Ok(())
    }

    /// The integer scalars that choose cells or elements of the grid.
    pub fn deciding_scalars(&self) -> Vec<ScalarId> {
        let (body, loops) = (self.body(), &self.kernel.nests[0].loops);
        let accesses = body
            .accesses()
            .filter(|access| self.is_on_grid(access.array));
        let affines = (accesses.flat_map(|access| &access.subscripts))
            .chain(loops.iter().flat_map(|along| [&along.start, &along.stop]));
        let sites = body
            .iter()
            .filter_map(|(_, instruction)| instruction.op.site());
        let sites = sites.filter(|site| self.is_on_grid(site.array));
        let steers = body.behind(sites.flat_map(|site| site.subscripts.iter().copied()));
        let mut used = Vec::from_iter(
            affines
                .flat_map(Affine::terms)
                .map(|&(variable, _)| variable),
        );
        for (value, instruction) in body.iter() {
            if let Op::Variable(variable) = instruction.op
                && steers[value.0]
            {
                used.push(variable);
            }
        }
        let decides = |&scalar: &ScalarId| {
            self.kernel.scalars[scalar.0].ty.is_integer()
                && used.contains(&Variable::Scalar(scalar))
        };
        (0..self.kernel.scalars.len())
            .map(ScalarId)
            .filter(decides)
            .collect()
    }

    /// The cells and contacts of a sweep.
    pub fn reach(&self) -> Result<Reach<'_>, DomainError> {
        if matches!(self.stencil.space, Space::List(_)) {
            return Err(DomainError::List);
        }
        let (contacts, loops) = (self.contacts(None)?, &self.kernel.nests[0].loops);
        let bound = |affine| self.constant(affine).ok_or(DomainError::UnknownCells);
        let mut cells = vec![Range::up_to(0, 0, 1); loops.len()];
        for (along, &axis) in loops.iter().zip(self.stencil.loop_axes()) {
            let (start, stop) = (bound(&along.start)?, bound(&along.stop)?);
            cells[axis] =
                Range::of_loop(start - self.ghost, stop - self.ghost, along.step).rising();
        }
        Ok(Reach {
            known: self,
            cells,
            contacts,
        })
    }

    /// Those of any cell, or of an entry of a list whose member `dir` is `direction`.
    pub(super) fn contacts(&self, direction: Option<i64>) -> Result<Vec<Contact>, DomainError> {
        for node in &self.stencil.nodes {
            if let Node::Access(access) = node
                && access.absolute
                && self.is_on_grid(ArrayId(access.field))
            {
                return Err(DomainError::UnknownReach(self.name(ArrayId(access.field))));
            }
        }
        let (mut indices, mut contacts) = (Vec::<Index>::new(), Vec::new());
        for (_, instruction) in self.body().iter() {
            let op = &instruction.op;
            indices.push(self.index(op, instruction.ty, &indices, direction));
            let subscripts: Vec<_> = match (op.access(), op.site()) {
                (Some(access), _) => access
                    .subscripts
                    .iter()
                    .map(|affine| self.affine(affine))
                    .collect(),
                (_, Some(site)) => site
                    .subscripts
                    .iter()
                    .map(|value| indices[value.0])
                    .collect(),
                _ => continue,
            };
            if let Some(field) = op.array().filter(|&array| self.is_on_grid(array)) {
                contacts.extend(self.contacts_at(field, &subscripts, op.is_effect())?);
            }
        }
        contacts.sort_unstable();
        contacts.dedup();
        Ok(contacts)
    }

    fn contacts_at(
        &self,
        field: ArrayId,
        subscripts: &[Index],
        is_write: bool,
    ) -> Result<Vec<Contact>, DomainError> {
        let dimensions = self.stencil.fields[field.0].spatial_dimensions;
        let offset = (0..dimensions).map(|own| match subscripts[own] {
            Index::Near { axis, offset } if axis == own => Ok(offset),
            _ => Err(DomainError::UnknownReach(self.name(field))),
        });
        let offset = offset.collect::<Result<Vec<_>, _>>()?;
        let shape = self.shapes[field.0]
            .as_ref()
            .ok_or(DomainError::UnknownCells)?;
        if shape.len() != subscripts.len() {
            let (field, shape) = (self.name(field), shape.clone());
            return Err(DomainError::Shape { field, shape });
        }
        let lengths = &shape[dimensions..];
        let choices = subscripts[dimensions..]
            .iter()
            .zip(lengths)
            .map(|(index, &length)| {
                let known = index.integer().filter(|known| (0..length).contains(known));
                known.map_or_else(|| Vec::from_iter(0..length), |known| vec![known])
            });
        let (choices, numbering) = (combinations(choices), Layout::row_major(0, lengths, 1));
        // A write to any one of several components may leave each as it was.
        let kinds = if is_write && choices.len() > 1 {
            &[false, true][..]
        } else {
            &[is_write]
        };
        let contacts = choices.iter().flat_map(|choice| {
            let (offset, component) = (&offset, numbering.address_of(choice) as i64);
            kinds.iter().map(move |&is_write| Contact {
                field,
                offset: offset.clone(),
                component,
                is_write,
            })
        });
        Ok(contacts.collect())
    }

    fn index(&self, op: &Op, ty: Type, indices: &[Index], direction: Option<i64>) -> Index {
        let operand = |value: ValueId| indices[value.0];
        let near = match *op {
            Op::Variable(Variable::Scalar(scalar)) => self.scalars[scalar.0].map(Index::Constant),
            Op::Variable(variable) => Some(self.affine(&variable.into())),
            Op::Load(ref access) => self.member(access, direction),
            Op::Convert(value) if ty == Type::Int64 => operand(value).moved(0),
            Op::Binary(Binary::Add, a, b) if ty == Type::Int64 => [(a, b), (b, a)]
                .into_iter()
                .find_map(|(cell, by)| operand(cell).moved(operand(by).integer()?)),
            _ => None,
        };
        let constant = || evaluate(op, ty, |value| operand(value).constant()).map(Index::Constant);
        near.or_else(constant).unwrap_or(Index::Unknown)
    }

    /// What a load finds in the cell's own entry of the list.
    fn member(&self, access: &Access, direction: Option<i64>) -> Option<Index> {
        let Space::List(coordinates) = &self.stencil.space else {
            return None;
        };
        let own_entry = [Variable::Counter(LoopId(0)).into()];
        let array =
            Some(&self.kernel.arrays[access.array.0]).filter(|_| access.subscripts == own_entry)?;
        if array.member.as_deref() == Some("dir") {
            return Some(Index::Constant(Constant::from_integer(
                array.element,
                direction?.into(),
            )));
        }
        let axis = coordinates
            .iter()
            .position(|&field| field == access.array.0)?;
        Some(Index::Near { axis, offset: 0 })
    }

    fn affine(&self, affine: &Affine) -> Index {
        let is_sweep = !matches!(self.stencil.space, Space::List(_));
        match (
            &Vec::from_iter(affine.counters())[..],
            self.constant(affine),
        ) {
            ([], Some(value)) => Index::Constant(Constant::from_integer(Type::Int64, value.into())),
            (&[(LoopId(along), 1)], Some(offset)) if is_sweep => Index::Near {
                axis: self.stencil.loop_axes()[along],
                offset,
            },
            _ => Index::Unknown,
        }
    }

    /// The value with all counters at zero.
    fn constant(&self, affine: &Affine) -> Option<i64> {
        let value = |variable| match variable {
            Variable::Counter(_) => Some(0),
            Variable::Extent(array, axis) => {
                Some((*self.shapes[array.0].as_ref()?.get(axis)?).into())
            }
            Variable::Scalar(scalar) => Some(self.scalars[scalar.0]?.to_integer()),
        };
        let is_known = affine
            .terms()
            .iter()
            .all(|&(variable, _)| value(variable).is_some());
        is_known.then(|| Range::bound(affine.evaluate(|variable| value(variable).unwrap_or(0))))
    }
}

impl Index {
    fn constant(self) -> Option<Constant> {
        match self {
            Self::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    fn integer(self) -> Option<i64> {
        Some(Range::bound(self.constant()?.to_integer()))
    }

    fn moved(self, by: i64) -> Option<Self> {
        let Self::Near { axis, offset } = self else {
            return None;
        };
        let offset = Range::bound(i128::from(offset) + i128::from(by));
        Some(Self::Near { axis, offset })
    }
}
