//! Tells the scalars that loops compute from those that they only use on the way.

use std::collections::BTreeSet;

use crate::routine::{Expression, Place, Routine, Statement, Uses, arrays, variables};

/// The outer variables whose final values count: what is returned, and what a loop hands from pass
/// to pass, such as a sum. If the loops would then have no effect, all that they assign.
pub fn results(routine: &Routine) -> BTreeSet<usize> {
    let uses = Uses::of(&routine.body);
    let (mut found, mut assigned) = (variables(&uses.writes), BTreeSet::new());
    found.retain(|&variable| routine.variables[variable].is_returned);
    for each in &uses.loops {
        let written = variables(&Uses::of(&each.body).writes);
        found.extend(written.intersection(&inputs(&each.body)));
        assigned.extend(written);
    }
    let is_outer = |variable: &usize| routine.variables[*variable].is_outer;
    found.retain(is_outer);
    if found.is_empty() && arrays(&uses.writes).is_empty() {
        found.extend(assigned.into_iter().filter(is_outer));
    }
    found
}

/// The variables whose first values count.
pub fn inputs(statements: &[Statement]) -> BTreeSet<usize> {
    read_before_written(statements, &mut BTreeSet::new())
}

fn read_before_written(statements: &[Statement], written: &mut BTreeSet<usize>) -> BTreeSet<usize> {
    let mut early = BTreeSet::new();
    for statement in statements {
        if let Some(value) = statement.expression() {
            value.visit(&mut |part| {
                if let Expression::Read(Place::Variable(variable)) = *part {
                    early.extend((!written.contains(&variable)).then_some(variable));
                }
            });
        }
        match statement {
            Statement::Assign(Place::Variable(variable), ..) => _ = written.insert(*variable),
            Statement::Assign(..) => {}
            Statement::Loop(inner) => {
                early.extend(read_before_written(&inner.body, &mut written.clone()));
            }
            Statement::Branch { sides, .. } => {
                let mut taken = written.clone();
                early.extend(read_before_written(&sides[0], &mut taken));
                early.extend(read_before_written(&sides[1], written));
                written.retain(|variable| taken.contains(variable));
            }
        }
    }
    early
}

/// Counters and subscripts live on as terms, so their assignments are no work.
pub fn remove_unread_integers(routine: &mut Routine) {
    let (read, all) = (
        variables(&Uses::of(&routine.body).reads),
        &routine.variables,
    );
    let is_needed = |own| read.contains(&own) || all[own].ty.is_float() || all[own].is_returned;
    remove(&mut routine.body, &is_needed);
}

fn remove(statements: &mut Vec<Statement>, is_needed: &dyn Fn(usize) -> bool) {
    statements.retain_mut(|statement| {
        let has_effect = match statement {
            Statement::Assign(Place::Variable(variable), ..) => is_needed(*variable),
            Statement::Assign(..) => true,
            Statement::Loop(inner) => {
                remove(&mut inner.body, is_needed);
                true
            }
            Statement::Branch { sides, .. } => {
                sides.iter_mut().for_each(|side| remove(side, is_needed));
                !sides.iter().all(Vec::is_empty)
            }
        };
        has_effect || !Uses::of(std::slice::from_ref(statement)).reads.is_empty()
    });
}
