//! Unrolls short inner loops that look up tables, as compilers do.
//!
//! `a[i + offset[q]]` then has constant offsets, so the models see the stencil that it is.

use kernroof_ir::outline::{Atom, Compound, Term};

use crate::routine::{Expression, Loop, Place, Statement, Uses};

const MAX_PASSES: i64 = 32;
/// Parts of subscripts that unrolling may copy in one function.
const MAX_PARTS: usize = 200_000;

pub fn unroll(body: &mut Vec<Statement>) {
    within(body, 0, &mut { MAX_PARTS });
}

fn within(body: &mut Vec<Statement>, depth: usize, budget: &mut usize) {
    for mut statement in std::mem::take(body) {
        if let Statement::Loop(inner) = &mut statement {
            within(&mut inner.body, depth + 1, budget);
            if let Some(passes) = unrolled(inner, depth, budget) {
                body.extend(passes);
                continue;
            }
        }
        body.push(statement);
    }
}

fn unrolled(inner: &Loop, depth: usize, budget: &mut usize) -> Option<Vec<Statement>> {
    let (passes, first) = (inner.passes()?, inner.first.as_constant()?);
    let uses = Uses::of(&inner.body);
    if depth == 0 || passes > MAX_PASSES || !inner.swaps.is_empty() || !looks_up(&uses, depth) {
        return None;
    }
    let parts = uses.terms.iter().map(|term| term.size()).sum::<usize>();
    *budget =
        budget.checked_sub((parts + uses.reads.len() + uses.writes.len()) * passes as usize)?;
    let mut all = Vec::new();
    for pass in 0..passes {
        let (value, mut copy) = ((first + pass * inner.step).into(), inner.body.clone());
        Pass { depth, value }.statements(&mut copy)?;
        all.extend(copy);
    }
    Some(all)
}

/// Whether the counter at `depth` picks an element of a table, or alone makes a choice.
fn looks_up(uses: &Uses, depth: usize) -> bool {
    let picks =
        |place: &&Place| matches!(place, Place::Element(at) if at.index.uses_counter(depth));
    let mut found = uses.places().iter().any(picks);
    for term in &uses.terms {
        term.visit(&mut |atom| {
            if matches!(atom, Atom::Compound(part, _) if matches!(**part, Compound::Choice(..))) {
                let choice = Term::from(atom.clone());
                found |= (0..=depth).find(|&outer| choice.uses_counter(outer)) == Some(depth);
            }
        });
    }
    found
}

/// Puts a value in place of one counter. It gives `None` for code with a loop.
struct Pass {
    depth: usize,
    value: Term,
}

impl Pass {
    fn statements(&self, all: &mut [Statement]) -> Option<()> {
        all.iter_mut().try_for_each(|statement| match statement {
            Statement::Assign(place, value, _) => self.place(place).and(self.expression(value)),
            Statement::Branch {
                condition, sides, ..
            } => {
                self.expression(condition)?;
                sides.iter_mut().try_for_each(|side| self.statements(side))
            }
            Statement::Loop(_) => None,
        })
    }

    fn expression(&self, expression: &mut Expression) -> Option<()> {
        match expression {
            Expression::Constant(_) => Some(()),
            Expression::Index(term, _) => self.term(term),
            Expression::Read(place) => self.place(place),
            Expression::Operation(_, _, all) => all.iter_mut().try_for_each(|a| self.expression(a)),
        }
    }

    fn place(&self, place: &mut Place) -> Option<()> {
        match place {
            Place::Variable(_) => {}
            Place::Element(element) => {
                self.term(&mut element.index)?;
                *place = element.clone().place();
            }
            Place::Memory(at) => at
                .subscripts
                .iter_mut()
                .try_for_each(|term| self.term(term))?,
        }
        Some(())
    }

    fn term(&self, term: &mut Term) -> Option<()> {
        *term = term.with_counter(self.depth, &self.value)?;
        Some(())
    }
}
