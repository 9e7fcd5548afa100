//! Rewrites that keep a nest's meaning: its stores behind its loads, loops without gaps, and other numbers for arguments.

use crate::{
    Access, Affine, ArrayId, Binary, Body, Builder, Comparison, LoopId, Nest, Op, Range, ScalarId,
    Type, ValueId, Variable,
};

/// How two accesses of one cell relate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sharing {
    Disjoint,
    /// The same bytes as the same type.
    Same,
    /// Some bytes, or the same bytes as another type.
    Partial,
}

/// A load of what the cell has stored takes the stored value, and a second store replaces the
/// first. `None` if an access partly overlaps an earlier store or is indirect, which only memory can
/// resolve.
pub(crate) fn with_stores_last(
    body: &Body,
    sharing: impl Fn(&Access, &Access) -> Sharing,
) -> Option<Body> {
    if body.is_indirect() {
        return None;
    }
    let mut builder = Builder::default();
    let mut renamed: Vec<ValueId> = Vec::with_capacity(body.len());
    let mut pending: Vec<(Access, ValueId)> = Vec::new();
    for (_, instruction) in body.iter() {
        let op = instruction.op.map_operands(|operand| renamed[operand.0]);
        let mut earlier = None;
        if let Some(access) = op.access() {
            for (at, (stored, _)) in pending.iter().enumerate() {
                match sharing(stored, access) {
                    Sharing::Disjoint => {}
                    Sharing::Same => earlier = Some(at),
                    Sharing::Partial => return None,
                }
            }
        }
        renamed.push(match (op, earlier) {
            (Op::Store(access, value), _) => {
                earlier.map(|at| pending.remove(at));
                pending.push((access, value));
                value
            }
            (_, Some(at)) => pending[at].1,
            (op, None) => builder.add(op, instruction.ty),
        });
    }
    for (access, value) in pending {
        builder.add(Op::Store(access, value), builder.get(value).ty);
    }
    Some(builder.finish())
}

impl Nest {
    /// The same nest in a kernel that has its arrays and scalars at these places.
    pub fn renumbered(&self, arrays: &[ArrayId], scalars: &[ScalarId]) -> Self {
        let (arrays, scalars) = (arrays.to_vec(), scalars.to_vec());
        Renaming { arrays, scalars }.nest(self)
    }

    /// For independent cells: the same nest with its loops in this `order`, which has each once.
    pub fn with_loops(&self, order: &[LoopId]) -> Self {
        let variable = |variable| match variable {
            Variable::Counter(old) => {
                Variable::Counter(LoopId(order.iter().take_while(|&&own| own != old).count()))
            }
            other => other,
        };
        let mut nest = self.renamed(variable, |array| array);
        nest.loops = Vec::from_iter(order.iter().map(|old| nest.loops[old.0].clone()));
        nest
    }

    fn renamed(
        &self,
        variable: impl Fn(Variable) -> Variable,
        array: impl Fn(ArrayId) -> ArrayId,
    ) -> Self {
        let rename = |affine: &mut Affine| *affine = affine.renamed(&variable);
        let mut nest = self.clone();
        for along in &mut nest.loops {
            rename(&mut along.start);
            rename(&mut along.stop);
        }
        for instruction in &mut nest.body.0 {
            match &mut instruction.op {
                Op::Variable(own) => *own = variable(*own),
                Op::Load(access) | Op::Store(access, _) => {
                    access.array = array(access.array);
                    access.subscripts.iter_mut().for_each(rename);
                }
                Op::Gather(site) | Op::Scatter(site, _) => site.array = array(site.array),
                Op::Reduce(_, result, _) => *result = array(*result),
                _ => {}
            }
        }
        nest
    }
}

impl Body {
    /// Where `array` has a further, last axis: the same body on its elements at this `index` of that.
    pub fn on_layer(mut self, array: ArrayId, index: i64) -> Self {
        for instruction in &mut self.0 {
            if let Op::Load(access) | Op::Store(access, _) = &mut instruction.op
                && access.array == array
            {
                access.subscripts.push(index.into());
            }
        }
        self
    }

    /// For a body that loads before it stores, on loops with these `ranges`. The result is for loops
    /// without gaps, stores the old values in the cells that the ranges skip, and takes no terms there.
    pub fn skipping(&self, ranges: &[Range]) -> Self {
        let (mut builder, mut renamed) = (Builder::default(), Vec::<ValueId>::new());
        let mut tests = Vec::new();
        for (along, range) in ranges
            .iter()
            .enumerate()
            .filter(|(_, range)| range.step > 1)
        {
            let counter = builder.add(Op::Variable(Variable::Counter(LoopId(along))), Type::Int64);
            let [step, mask, rest] = [
                range.step,
                range.step - 1,
                range.first.rem_euclid(range.step),
            ]
            .map(|value| builder.integer(Type::Int64, value.into()));
            let own = if range.step.count_ones() == 1 {
                builder.binary(Binary::And, counter, mask)
            } else {
                builder.modulo(counter, step)
            };
            tests.push(builder.compare(Comparison::Equal, own, rest));
        }
        let mut stores = Vec::new();
        for (_, instruction) in self.iter() {
            renamed.push(
                match instruction.op.map_operands(|operand| renamed[operand.0]) {
                    Op::Store(access, mut value) => {
                        for &is_own in &tests {
                            let old = builder.add(Op::Load(access.clone()), instruction.ty);
                            value = builder.select(is_own, value, old);
                        }
                        stores.push((Op::Store(access, value), instruction.ty));
                        value
                    }
                    Op::Reduce(kind, result, mut term) => {
                        for &is_own in &tests {
                            let nothing = builder.constant(kind.identity(instruction.ty));
                            term = builder.select(is_own, term, nothing);
                        }
                        builder.add(Op::Reduce(kind, result, term), instruction.ty)
                    }
                    op => builder.add(op, instruction.ty),
                },
            );
        }
        for (store, ty) in stores {
            builder.add(store, ty);
        }
        builder.finish()
    }

    /// Puts the instructions of `other` behind its own. The two share no value.
    pub fn append(&mut self, other: &Self) {
        let before = self.len();
        for mut instruction in other.0.iter().cloned() {
            instruction.op = (instruction.op).map_operands(|operand| ValueId(before + operand.0));
            self.0.push(instruction);
        }
    }
}

/// The new number of each array and scalar.
pub(crate) struct Renaming {
    pub arrays: Vec<ArrayId>,
    pub scalars: Vec<ScalarId>,
}

impl Renaming {
    pub fn nest(&self, nest: &Nest) -> Nest {
        nest.renamed(|old| self.variable(old), |old| self.arrays[old.0])
    }

    fn variable(&self, variable: Variable) -> Variable {
        match variable {
            Variable::Counter(_) => variable,
            Variable::Extent(array, axis) => Variable::Extent(self.arrays[array.0], axis),
            Variable::Scalar(scalar) => Variable::Scalar(self.scalars[scalar.0]),
        }
    }
}
