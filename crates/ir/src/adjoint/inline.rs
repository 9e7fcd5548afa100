//! Collects without spreading first: an element computes each neighbour's factor itself.
//!
//! That saves passes over memory. Only the slabs around the inner elements ask which neighbours
//! exist. In place of one that does not, they read its ghost cell, or else the nearest cell.

use super::cells::{Cells, Cuboid};
use super::collect::Stencil;
use super::reverse::{Term, add_terms, cone, copy};
use super::{Phase, Step};
use crate::{Access, Binary, Border, Builder, Comparison, LoopId, Op, Type, ValueId, Variable};

/// The instructions for each term that cost less than a further pass over memory.
const CHEAP_TERM: usize = 24;
const MOST_INSTRUCTIONS: usize = 2048;
/// So few elements take less time than further launches would.
const FEW_CELLS: i64 = 1 << 14;
/// To check the subscripts of so many takes longer than further launches would.
const MANY_CELLS: i64 = 1 << 19;

/// A stencil whose factors are values of `spreading`.
pub(super) struct Inline<'a> {
    pub step: &'a Step,
    pub phase: &'a Phase,
    pub stencil: &'a Stencil,
    pub spreading: &'a Builder,
}

impl Inline<'_> {
    /// Whether it is right and gains, for independent cells.
    pub fn suits(&self) -> bool {
        let (nest, terms) = (&self.phase.nest, &self.stencil.terms);
        let values = terms
            .iter()
            .flat_map(|(_, term)| cone(self.spreading, term.factor));
        let ops = Vec::from_iter(values.map(|own| &self.spreading.get(own).op));
        let counts = |op: &&Op| matches!(op, Op::Variable(Variable::Counter(_)));
        let wraps = self
            .phase
            .borders
            .iter()
            .all(|&own| own == Border::Periodic)
            && !ops.iter().any(counts);
        (self.phase.borders.is_empty() || wraps)
            && !nest.body.writes(self.stencil.centre.array)
            && !Cells::of(nest).have_gaps()
            && ops.len() <= MOST_INSTRUCTIONS.min(CHEAP_TERM * (terms.len() + 4))
    }

    /// The collecting cells, in parts that do not overlap.
    pub fn parts(&self) -> Vec<Cuboid> {
        let hull = Cells::of(&self.phase.nest).hull();
        if !self.phase.borders.is_empty() {
            return vec![hull];
        }
        let [all, inner] = [[0, 1], [1, 0]].map(|[low, high]| {
            let spans = hull.0.iter().enumerate().map(|(along, cells)| {
                let distances = self.stencil.distances(along);
                cells.start + distances[low]..cells.end + distances[high]
            });
            Cuboid(spans.collect())
        });
        if inner.volume() <= FEW_CELLS {
            return vec![all];
        }
        let mut boxes = vec![all.clone()];
        // The phase's own cells mostly find ghost cells, and the others lack most terms. At the ends of rows,
        // both share their sectors, and so a slab.
        if all.volume() - inner.volume() >= MANY_CELLS && hull.holds(&inner) && all.holds(&hull) {
            let row = hull.0.len() - 1;
            boxes.extend([all, hull].map(|mut cells| {
                cells.0[row] = inner.0[row].clone();
                cells
            }));
        }
        boxes.push(inner.clone());
        let slabs = boxes.windows(2).flat_map(|pair| pair[0].around(&pair[1]));
        [inner].into_iter().chain(slabs).collect()
    }

    /// The sum for the cells of a `part`, after `start`.
    pub fn total(
        &self,
        builder: &mut Builder,
        part: &Cuboid,
        start: Option<ValueId>,
    ) -> Option<ValueId> {
        let terms = self.stencil.terms.iter();
        let terms =
            Vec::from_iter(terms.filter_map(|(far, term)| self.term(builder, part, far, *term)));
        (start.is_some() || !terms.is_empty()).then(|| add_terms(builder, start, terms))
    }

    /// That of the cells at these `distances` before the part's, unless there is none.
    fn term(
        &self,
        builder: &mut Builder,
        part: &Cuboid,
        distances: &[i64],
        term: Term,
    ) -> Option<Term> {
        let (hull, mut exists) = (Cells::of(&self.phase.nest).hull(), None);
        let (mut counters, wraps) = (Vec::new(), !self.phase.borders.is_empty());
        for (along, (cells, distance)) in hull.0.iter().zip(distances).enumerate() {
            let own = part.0[along].start - distance..part.0[along].end - distance;
            (wraps || (own.start < cells.end && cells.start < own.end)).then_some(())?;
            let counter = builder.add(Op::Variable(Variable::Counter(LoopId(along))), Type::Int64);
            let mut counter = plus(builder, counter, -distance);
            if !wraps && (own.start < cells.start || cells.end < own.end) {
                let [first, last] = [cells.start, cells.end - 1]
                    .map(|end| builder.integer(Type::Int64, end.into()));
                let not_below = builder.maximum(first, counter);
                let nearest = builder.minimum(last, not_below);
                let is_own = builder.compare(Comparison::Equal, nearest, counter);
                exists = Some(
                    exists.map_or(is_own, |others| builder.binary(Binary::And, others, is_own)),
                );
                counter = nearest;
            }
            counters.push(counter);
        }
        // A ghost cell need not hold a valid subscript.
        let has_indices = (cone(self.spreading, term.factor).iter())
            .any(|&own| self.spreading.get(own).op.is_indirect());
        let is_there = |load: &Access| {
            let whole = Cuboid::whole(&self.step.layouts[load.array.0].shape);
            !has_indices && whole.holds(&Cells::of_loops(&part.loops()).reached_by(load))
        };
        let add = |builder: &mut Builder, op, ty| match op {
            Op::Load(load) if exists.is_none() || is_there(&load.moved_back(distances)) => {
                builder.add(Op::Load(load.moved_back(distances)), ty)
            }
            op => builder.add_in_cell(&self.step.kernel, op, ty, &counters),
        };
        let mut factor = copy(self.spreading, term.factor, builder, add);
        if let Some(exists) = exists {
            let zero = builder.integer(builder.get(factor).ty, 0);
            factor = builder.select(exists, factor, zero);
        }
        let weight = copy(self.spreading, term.weight, builder, Builder::add);
        Some(Term { weight, factor })
    }
}

fn plus(builder: &mut Builder, value: ValueId, number: i64) -> ValueId {
    let number = builder.integer(Type::Int64, number.into());
    builder.binary(Binary::Add, value, number)
}
