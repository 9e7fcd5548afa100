//! The reference: runs a program one instruction at a time, in the order in which it is written.
//!
//! It shares no address arithmetic and no rewriting with the code generators that it checks.

use crate::evaluate::evaluate;
use crate::{
    Access, Affine, ArrayId, Border, BorderError, BorderRule, Bordered, BoundsError, Constant,
    Layout, LoopId, Meaning, Op, Placement, Program, Reduce, Site, Stage, Type, Variable,
};

/// A stage cannot run on the arrays that it is given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each cause documents its variant")]
pub enum StageError {
    #[error(transparent)]
    Border(#[from] BorderError),
    #[error(transparent)]
    Bounds(#[from] BoundsError),
}

/// For the result of each reduction, how far from the interpreter's a schedule's may be.
pub type Tolerances = Vec<(ArrayId, f64)>;

impl Program {
    /// Takes `steps` steps on arrays inside `memory`. The layouts and scalars are those of the first
    /// step, and the layouts' addresses are offsets into `memory`.
    ///
    /// # Panics
    /// If an array does not lie inside `memory`, or an indirect access outside its array.
    pub fn interpret(
        &self,
        memory: &mut [u8],
        layouts: &[Layout],
        first: &[Constant],
        steps: u64,
    ) -> Result<Tolerances, StageError> {
        let (mut layouts, mut scalars, mut tolerance) =
            (layouts.to_vec(), first.to_vec(), Tolerances::new());
        for step in 0..steps {
            self.count(first, step, &mut scalars);
            for stage in &self.stages {
                if let Stage::BorderRule(rule) = stage {
                    for field in &rule.fields {
                        let size = self.kernel.arrays[field.0].element.size();
                        fill_ghost_cells(rule, &layouts[field.0], size, memory);
                    }
                } else if let Some(nest) = stage.nest() {
                    for (scalar, value) in self.kernel.scalars.iter().zip(&mut scalars) {
                        if let Meaning::Reduced(ArrayId(result)) = scalar.meaning {
                            let bytes = &memory[layouts[result].address as usize..];
                            let ty = self.kernel.arrays[result].element;
                            *value = Constant::read(ty, bytes).as_argument(scalar.ty);
                        }
                    }
                    let (nest, borders) = (&self.kernel.nests[nest], stage.borders());
                    let bordered = Bordered::new(&self.kernel, nest, &layouts, &scalars, borders)?;
                    tolerance.extend(run_nest(
                        &bordered.placement()?.with_nest(nest),
                        borders,
                        memory,
                    ));
                }
            }
            self.rotation.rotate(&mut layouts, 1);
        }
        Ok(tolerance)
    }
}

fn fill_ghost_cells(rule: &BorderRule, layout: &Layout, size: usize, memory: &mut [u8]) {
    for (mut index, target) in layout.elements() {
        let mut is_wall = false;
        for ((index, border), &length) in index.iter_mut().zip(&rule.borders).zip(&layout.shape) {
            let inner = i128::from(rule.ghost)..i128::from(length - rule.ghost);
            is_wall |= *border == Border::Fixed && !inner.contains(&(*index).into());
            *index = border.source((*index).into(), inner) as i64;
        }
        if rule.fills_walls || !is_wall {
            let source = layout.address_of(&index);
            memory.copy_within(source..source + size, target);
        }
    }
}

fn run_nest(placement: &Placement, borders: &[Border], memory: &mut [u8]) -> Tolerances {
    if placement.nest().body.reduces_along_axes() {
        return reduce_along_axes(placement, memory);
    }
    let reductions = placement.nest().body.reductions();
    let mut reductions = Vec::from_iter(reductions.map(|reduce| (reduce, Vec::new())));
    let mut values = Vec::with_capacity(placement.nest().body.len());
    let mut counters = vec![0; placement.ranges().len()];
    for cell in 0..placement.cells() {
        let mut rest = cell;
        for (counter, range) in counters.iter_mut().zip(placement.ranges()).rev() {
            *counter = range.first + (rest % range.count as u64) as i64 * range.step;
            rest /= range.count as u64;
        }
        run_cell(placement, borders, &counters, memory, &mut values);
        for (reduce, terms) in &mut reductions {
            terms.push(values[reduce.term.0]);
        }
    }
    let mut tolerance = Tolerances::new();
    for (reduce, terms) in reductions {
        // The problems of a batch have come one after the other.
        let results = Vec::from_iter(placement.layout(reduce.result).elements());
        let (cells, mut widest) = (terms.len() / results.len().max(1), 0.0_f64);
        for (problem, (_, address)) in results.into_iter().enumerate() {
            let result = &mut memory[address..];
            let terms = [
                &terms[problem * cells..][..cells],
                &[Constant::read(reduce.ty, result)],
            ]
            .concat();
            reduce.kind.fold(reduce.ty, &terms).write(result);
            widest = widest.max(reduce.kind.tolerance(reduce.ty, &terms));
        }
        tolerance.push((reduce.result, widest));
    }
    tolerance
}

fn run_cell(
    placement: &Placement,
    borders: &[Border],
    counters: &[i64],
    memory: &mut [u8],
    values: &mut Vec<Constant>,
) {
    let unmapped = |subscript: &Affine| placement.evaluate(subscript, |along| counters[along.0]);
    let crossed = |subscript: &Affine| {
        subscript.counters().find_map(|(LoopId(at), _)| {
            let (border, range) = (*borders.get(at)?, placement.ranges()[at].rising());
            let cells = range.first.into()..i128::from(range.last()) + 1;
            (!cells.contains(&unmapped(subscript))).then_some((border, cells))
        })
    };
    let index = |subscript: &Affine| match crossed(subscript) {
        Some((border, cells)) => border.source(unmapped(subscript), cells),
        None => unmapped(subscript),
    };
    let constant = |load: &Access| {
        let mut borders = load.subscripts.iter().rev().filter_map(crossed);
        borders.find_map(|(border, _)| border.value_for(placement.kernel(), load))
    };
    let bytes_of = |access: &Access| {
        let layout = placement.layout(access.array);
        let axes = access.subscripts.iter().zip(&layout.strides);
        let start = axes.fold(i128::from(layout.address), |at, (subscript, &stride)| {
            at + index(subscript) * i128::from(stride)
        }) as usize;
        start..start + placement.element_size(access.array)
    };
    let bytes_at = |site: &Site, values: &[Constant]| {
        let shape = &placement.layout(site.array).shape;
        let subscripts = site.subscripts.iter().zip(shape).map(|(value, &length)| {
            let index = values[value.0].to_integer() as i64;
            assert!((0..length).contains(&index), "an access leaves its array");
            index.into()
        });
        bytes_of(&Access {
            array: site.array,
            subscripts: subscripts.collect(),
        })
    };
    values.clear();
    for (_, instruction) in placement.nest().body.iter() {
        let ty = instruction.ty;
        let value = match instruction.op {
            Op::Variable(Variable::Scalar(scalar)) => placement.scalars()[scalar.0],
            Op::Variable(variable) => {
                let value = placement.evaluate(&variable.into(), |along| counters[along.0]);
                Constant::from_integer(Type::Int64, value)
            }
            Op::Load(ref access) => {
                constant(access).unwrap_or_else(|| Constant::read(ty, &memory[bytes_of(access)]))
            }
            Op::Store(ref access, value) => {
                values[value.0].write(&mut memory[bytes_of(access)]);
                values[value.0]
            }
            Op::Reduce(_, _, term) => values[term.0],
            Op::Gather(ref site) => Constant::read(ty, &memory[bytes_at(site, values)]),
            Op::Scatter(ref site, value) => {
                values[value.0].write(&mut memory[bytes_at(site, values)]);
                values[value.0]
            }
            ref op => evaluate(op, ty, |operand| Some(values[operand.0]))
                .expect("a well-typed operation on known operands has a value"),
        };
        values.push(value);
    }
}

/// The order of the terms is fixed, so there is no tolerance.
fn reduce_along_axes(placement: &Placement, memory: &mut [u8]) -> Tolerances {
    let (nest, ranges) = (placement.nest(), placement.ranges());
    let (terms, reduced) = (nest.terms(), nest.reduced_loops());
    let kept = Vec::from_iter((0..ranges.len()).filter(|&at| !reduced.contains(&LoopId(at))));
    let mut tree = Tree {
        terms: placement.with_nest(&terms),
        reductions: terms.body.reductions().collect(),
        counters: vec![0; ranges.len()],
        memory,
    };
    let elements: i64 = kept.iter().map(|&at| ranges[at].count).product();
    for mut rest in (0..elements).filter(|_| placement.cells() > 0) {
        for &at in kept.iter().rev() {
            tree.counters[at] = ranges[at].first + rest % ranges[at].count * ranges[at].step;
            rest /= ranges[at].count;
        }
        let totals = tree.totals(&reduced);
        for ((result, reduce), total) in nest.body.axis_results().zip(&tree.reductions).zip(totals)
        {
            let index = |subscript| placement.evaluate(subscript, |at| tree.counters[at.0]) as i64;
            let index = Vec::from_iter(result.subscripts.iter().map(index));
            let element = &mut tree.memory[placement.layout(result.array).address_of(&index)..];
            let old = Constant::read(reduce.ty, element);
            reduce.kind.combine(old, total).write(element);
        }
    }
    Tolerances::new()
}

/// The terms of one element of each result.
struct Tree<'a> {
    terms: Placement<'a>,
    reductions: Vec<Reduce>,
    counters: Vec<i64>,
    memory: &'a mut [u8],
}

impl Tree<'_> {
    /// By result, over all passes of these `loops`.
    fn totals(&mut self, loops: &[LoopId]) -> Vec<Constant> {
        if let Some(along) = loops.first() {
            return self.pairwise(loops, 0, self.terms.ranges()[along.0].count);
        }
        let mut values = Vec::new();
        run_cell(&self.terms, &[], &self.counters, self.memory, &mut values);
        Vec::from_iter(self.reductions.iter().map(|own| values[own.term.0]))
    }

    /// The same over `count` passes of the outermost loop, from the `first` on.
    fn pairwise(&mut self, loops: &[LoopId], first: i64, count: i64) -> Vec<Constant> {
        if count == 1 {
            let range = self.terms.ranges()[loops[0].0];
            self.counters[loops[0].0] = range.first + first * range.step;
            return self.totals(&loops[1..]);
        }
        let half = 1 << (count - 1).ilog2();
        let low = self.pairwise(loops, first, half);
        let high = self.pairwise(loops, first + half, count - half);
        let pairs = self.reductions.iter().zip(low).zip(high);
        Vec::from_iter(pairs.map(|((own, low), high)| own.kind.combine(low, high)))
    }
}

impl Constant {
    /// What a scalar of `ty` becomes if a caller passes this, which is of that type unless `ty` is a float.
    pub fn as_argument(self, ty: Type) -> Self {
        if ty == self.ty() {
            self
        } else {
            self.convert(Type::Float64).convert(ty)
        }
    }

    /// The value at the start of `bytes`, which are little-endian.
    pub fn read(ty: Type, bytes: &[u8]) -> Self {
        let mut word = [0; 8];
        word[..ty.size()].copy_from_slice(&bytes[..ty.size()]);
        Self::from_bits(ty, u64::from_le_bytes(word))
    }

    /// Writes the value to the start of `bytes`.
    pub fn write(self, bytes: &mut [u8]) {
        let size = self.ty().size();
        bytes[..size].copy_from_slice(&self.bits().to_le_bytes()[..size]);
    }
}
