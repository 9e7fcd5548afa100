//! Unrolls short inner loops that look up tables, as compilers do.
//!
//! `a[i + offset[q]]` then has constant offsets, so the models see the stencil that it is.

use kernroof_ir::outline::{Atom, Compound, Term};

use crate::program::{Access, Element, Expression, Loop, Place, Statement, Uses};

const MAX_PASSES: i64 = 32;
/// Parts of subscripts that unrolling may copy in one function.
const MAX_PARTS: usize = 200_000;

pub fn unroll(body: &mut Vec<Statement>) {
    within(body, 0, &mut { MAX_PARTS });
}

fn within(body: &mut Vec<Statement>, depth: usize, budget: &mut usize) {
    for mut statement in std::mem::take(body) {
        if let Statement::Loop(it) = &mut statement {
            within(&mut it.body, depth + 1, budget);
            if let Some(passes) = unrolled(it, depth, budget) {
                body.extend(passes.into_iter().flatten());
                continue;
            }
        }
        body.push(statement);
    }
}

fn unrolled(it: &Loop, depth: usize, budget: &mut usize) -> Option<Vec<Vec<Statement>>> {
    let passes = it.passes().filter(|&it| depth > 0 && it <= MAX_PASSES)?;
    let (first, uses) = (it.first.as_constant()?, Uses::of(&it.body));
    let looks_up =
        |place: &&Place| matches!(place, Place::Element(it) if it.index.uses_counter(depth));
    let mut chooses = false;
    for term in &uses.terms {
        term.visit(&mut |atom| {
            let is_choice =
                matches!(atom, Atom::Compound(it, _) if matches!(**it, Compound::Choice(..)));
            chooses |= is_choice && only_of(atom, depth);
        });
    }
    if !(chooses || uses.reads.iter().chain(&uses.writes).any(looks_up)) || !it.swaps.is_empty() {
        return None;
    }
    let parts =
        uses.terms.iter().map(|it| it.size()).sum::<usize>() + uses.reads.len() + uses.writes.len();
    *budget = budget.checked_sub(parts * passes as usize)?;
    let pass = |at| {
        Pass {
            depth,
            value: first + at * it.step,
        }
        .statements(&it.body)
    };
    (0..passes).map(pass).collect()
}

/// Whether an atom depends on this counter and on no other.
fn only_of(atom: &Atom, depth: usize) -> bool {
    let term = Term::from(atom.clone());
    term.uses_counter(depth) && !(0..depth).any(|it| term.uses_counter(it))
}

/// Copies code with a value in place of one counter. It gives `None` for code with a loop.
struct Pass {
    depth: usize,
    value: i64,
}

impl Pass {
    fn statements(&self, all: &[Statement]) -> Option<Vec<Statement>> {
        let copy = |statement: &Statement| match statement {
            Statement::Assign(place, value, at) => Some(Statement::Assign(
                self.place(place)?,
                self.expression(value)?,
                *at,
            )),
            Statement::Branch {
                condition,
                sides,
                first_local,
                at,
            } => Some(Statement::Branch {
                condition: self.expression(condition)?,
                sides: [self.statements(&sides[0])?, self.statements(&sides[1])?],
                first_local: *first_local,
                at: *at,
            }),
            Statement::Loop(_) => None,
        };
        all.iter().map(copy).collect()
    }

    fn expression(&self, expression: &Expression) -> Option<Expression> {
        Some(match expression {
            Expression::Constant(it) => Expression::Constant(*it),
            Expression::Index(term, ty) => Expression::Index(self.term(term)?, *ty),
            Expression::Read(place) => Expression::Read(self.place(place)?),
            Expression::Operation(operator, ty, operands) => {
                let operands = operands.iter().map(|it| self.expression(it));
                Expression::Operation(*operator, *ty, operands.collect::<Option<_>>()?)
            }
        })
    }

    fn place(&self, place: &Place) -> Option<Place> {
        Some(match place {
            Place::Variable(it) => Place::Variable(*it),
            Place::Element(it) => Element {
                variables: it.variables.clone(),
                index: self.term(&it.index)?,
            }
            .place(),
            Place::Memory(it) => Place::Memory(Access {
                subscripts: self.terms(&it.subscripts)?,
                ..*it
            }),
        })
    }

    fn terms(&self, terms: &[Term]) -> Option<Vec<Term>> {
        terms.iter().map(|it| self.term(it)).collect()
    }

    fn term(&self, term: &Term) -> Option<Term> {
        term.with_counter(self.depth, &self.value.into())
    }
}
