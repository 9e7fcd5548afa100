//! Lowers field accesses and look-ups: to affine subscripts where there are any, and else to values.

use std::collections::HashMap;

use super::state::{Context, Lowered, Lowering};
use super::typing::Kind;
use super::validate::MAX_INDEX;
use super::{FieldAccess, NodeId, Role, Space, StencilError, indices};
use crate::{
    Access, Affine, ArrayId, Binary, Comparison, Constant, LoopId, Op, Site, Type, ValueId,
    Variable,
};

const INDEX: Context = Context::exact(Type::Int64);

/// An element of a field.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Place {
    Affine(Access),
    Indirect(Site),
}

impl Place {
    pub fn load(self) -> Op {
        match self {
            Self::Affine(access) => Op::Load(access),
            Self::Indirect(site) => Op::Gather(site),
        }
    }

    pub fn store(self, value: ValueId) -> Op {
        match self {
            Self::Affine(access) => Op::Store(access, value),
            Self::Indirect(site) => Op::Scatter(site, value),
        }
    }
}

impl Lowering<'_> {
    /// Reads an index list's coordinates, once and before anything is stored.
    pub fn read_coordinates(&mut self) {
        let Space::List(members) = &self.stencil.space else {
            return;
        };
        for &member in members {
            let access = Access {
                array: ArrayId(member),
                subscripts: vec![Variable::Counter(LoopId(0)).into()],
            };
            let ty = self.signature.arrays[member].element;
            let value = self.builder.add(Op::Load(access), ty);
            let value = self.builder.convert(value, Type::Int64);
            self.listed.push(value);
        }
    }

    /// The cell's index along a spatial axis.
    pub fn coordinate(&mut self, axis: usize) -> Lowered {
        if let Space::List(members) = &self.stencil.space {
            let dimensions = members.len();
            let listed = self.listed.get(axis).copied();
            return listed.ok_or(StencilError::NoSuchAxis { axis, dimensions });
        }
        let position = self.signature.cell(axis)?;
        Ok(self.value_of(&position))
    }

    /// That of a `position`, which is a multiple of a counter plus a constant.
    fn value_of(&mut self, position: &Affine) -> ValueId {
        let (counter, factor) = position.terms()[0];
        let mut value = self.builder.add(Op::Variable(counter), Type::Int64);
        let steps = [
            (Binary::Multiply, factor, 1),
            (Binary::Add, position.constant(), 0),
        ];
        for (op, operand, neutral) in steps {
            if operand != neutral {
                let operand = self.builder.integer(Type::Int64, operand.into());
                value = self.builder.binary(op, value, operand);
            }
        }
        value
    }

    /// The index of the element in which the cell starts, along one of a field's own axes.
    fn own_element(&mut self, field: usize, axis: usize) -> Lowered {
        let field = &self.stencil.fields[field];
        if matches!(self.stencil.space, Space::List(_)) {
            return self.coordinate(field.sampling(axis).along);
        }
        let position = self.signature.element(field, axis)?;
        Ok(self.value_of(&position))
    }

    /// `Mod(operands)`, if the phase decides it, as it does `x % 2` in a field that is twice as fine.
    pub fn remainder_of_phase(&self, operands: &[NodeId]) -> Option<i64> {
        let (stencil, signature) = (self.stencil, self.signature);
        let affine = |node| indices::affine(stencil, signature, node, &mut HashMap::new());
        signature.has_phases().then_some(())?;
        let modulus = affine(operands[1])?.as_constant().filter(|&own| own > 0)?;
        let dividend = affine(operands[0])?;
        let is_decided = dividend
            .terms()
            .iter()
            .all(|&(_, factor)| factor % modulus == 0);
        is_decided.then(|| dividend.constant().rem_euclid(modulus))
    }

    /// The offsets of `access` that the phase makes constants.
    fn offsets_of_phase(&mut self, access: &FieldAccess) -> HashMap<NodeId, Affine> {
        let offsets = access
            .offsets
            .iter()
            .filter(|_| self.signature.has_phases());
        let offsets = Vec::from_iter(offsets.copied());
        let constant = |node| {
            let value = self.index(node, String::new).ok()?;
            let offset = self.builder.as_constant(value)?.to_integer();
            (offset.abs() <= MAX_INDEX.into()).then(|| (node, (offset as i64).into()))
        };
        offsets.into_iter().filter_map(constant).collect()
    }

    pub fn place(&mut self, access: &FieldAccess) -> Result<Place, StencilError> {
        let known = self.offsets_of_phase(access);
        if let Some(affine) = indices::access(self.stencil, self.signature, access, known)? {
            return Ok(Place::Affine(affine));
        }
        let field = &self.stencil.fields[access.field];
        let what = || format!("each index of '{}'", field.name);
        let mut subscripts = Vec::new();
        for (axis, &node) in access.offsets.iter().chain(&access.components).enumerate() {
            let mut index = self.index(node, what)?;
            if axis < access.offsets.len() && !access.absolute {
                let origin = match field.role {
                    Role::List => {
                        (self.builder).add(Op::Variable(Variable::Counter(LoopId(0))), Type::Int64)
                    }
                    _ => self.own_element(access.field, axis)?,
                };
                index = match self.builder.as_constant(index).map(Constant::bits) {
                    Some(0) => origin,
                    _ => self.builder.binary(Binary::Add, origin, index),
                };
                index = self.in_region(access.field, axis, index);
            }
            subscripts.push(index);
        }
        let array = ArrayId(access.field);
        Ok(Place::Indirect(Site { array, subscripts }))
    }

    /// The subscript of `field` for the cell that has this `index` on the grid.
    fn in_region(&mut self, field: usize, axis: usize, index: ValueId) -> ValueId {
        let origin = self.stencil.origin_of(field, axis);
        if origin == 0.into() {
            return index;
        }
        let mut start = self.builder.integer(Type::Int64, origin.constant().into());
        if let [(length, _)] = *origin.terms() {
            let length = self.builder.add(Op::Variable(length), Type::Int64);
            start = self.builder.binary(Binary::Add, length, start);
        }
        self.builder.binary(Binary::Subtract, index, start)
    }

    fn index(&mut self, node: NodeId, what: impl Fn() -> String) -> Lowered {
        match self.infer(node)?.kind {
            Kind::Truth | Kind::Integer => self.value(node, INDEX),
            _ => Err(StencilError::NotAnIndex(what())),
        }
    }

    /// The entry of a table, which a constant index picks at once.
    pub fn lookup(&mut self, index: NodeId, entries: &[NodeId], context: Context) -> Lowered {
        let index = self.index(index, || "the index of a table".into())?;
        if let Some(index) = self.builder.as_constant(index).map(Constant::to_integer) {
            let length = entries.len();
            let entry = usize::try_from(index).ok().and_then(|at| entries.get(at));
            let entry = entry.ok_or(StencilError::NoSuchEntry { index, length })?;
            return self.value(*entry, context);
        }
        let values = self.values(entries, context)?;
        let finite = |&value: &ValueId| {
            let constant = self.builder.as_constant(value);
            constant.filter(|entry| !entry.ty().is_float() || entry.to_float().is_finite())
        };
        if let Some(table) = values.iter().map(finite).collect() {
            return Ok(self.builder.add(Op::Lookup(table, index), context.ty));
        }
        // Looking the index itself up has it checked.
        let positions = (0..values.len()).map(|at| Constant::from_integer(Type::Int32, at as i128));
        let index = (self.builder).add(Op::Lookup(positions.collect(), index), Type::Int32);
        let mut result = values[0];
        for (at, &value) in values.iter().enumerate().skip(1) {
            let position = self.builder.integer(Type::Int32, at as i128);
            let is_chosen = self.builder.compare(Comparison::Equal, index, position);
            result = self.builder.select(is_chosen, value, result);
        }
        Ok(result)
    }
}
