//! The conditions on counters under which statements run.

use std::collections::BTreeSet;
use std::convert::identity;

use kernroof_ir::outline::{Atom, Compound, Condition, Guard, Term};
use kernroof_ir::{Binary, Comparison, Type, Unary};

use crate::routine::{BY_DATA, Expression, Operator, Routine, Statement, compared, decisions};

/// A statement, with the branches on counters that lie between it and the loop around it.
pub struct Guarded<'a> {
    pub statement: &'a Statement,
    pub when: Condition,
}

fn integer(operand: &Expression) -> Option<Term> {
    match operand {
        Expression::Index(term, _) => Some(term.clone()),
        Expression::Constant(value) if !value.ty().is_float() => {
            i64::try_from(value.to_integer()).ok().map(Term::from)
        }
        _ => None,
    }
}

/// What the counters say of an expression's truth.
pub fn condition(expression: &Expression) -> Condition {
    let compare = |comparison, a: Option<Term>, b: Option<Term>| match (a, b) {
        (Some(a), Some(b)) => compared(comparison, &a, &b),
        _ => Condition::Unknown,
    };
    let Expression::Operation(operator, ty, operands) = expression else {
        return compare(Comparison::NotEqual, integer(expression), Some(0.into()));
    };
    match (operator, &operands[..]) {
        _ if ty.part != Type::Bool => Condition::Unknown,
        (Operator::Convert, [a]) => condition(a),
        (Operator::Unary(Unary::Not), [a]) => condition(a).opposite(),
        (Operator::Binary(Binary::And), [a, b]) => Condition::all([a, b].map(condition)),
        (Operator::Binary(Binary::Or), [a, b]) => Condition::any([a, b].map(condition)),
        (Operator::Compare(comparison), [a, b]) => compare(*comparison, integer(a), integer(b)),
        _ => Condition::Unknown,
    }
}

/// When each side of a branch may be taken, if the branch is reached `when`.
pub fn cases(test: &Expression, when: &Condition) -> [Condition; 2] {
    let test = condition(test);
    [test.clone(), test.opposite()]
        .map(|side| Condition::all([when.clone(), side.with_unknown(true)]))
}

/// The sides of a branch around loops follow one another.
pub fn flatten<'a>(statements: &'a [Statement], when: &Condition) -> Vec<Guarded<'a>> {
    let one = |statement: &'a Statement| match statement {
        Statement::Branch {
            condition, sides, ..
        } if statement.has_loop() => {
            let both = sides.iter().zip(cases(condition, when));
            both.flat_map(|(side, when)| flatten(side, &when)).collect()
        }
        _ => {
            let when = when.clone();
            vec![Guarded { statement, when }]
        }
    };
    statements.iter().flat_map(one).collect()
}

/// `None` if the condition always holds.
pub fn guard(routine: &Routine, condition: &Condition, share: f64) -> Option<Guard> {
    let mut test = condition.clone();
    for term in test.terms_mut() {
        *term = renumbered(routine, term);
    }
    (share < 1.0).then_some(Guard { test, share })
}

/// `term` with its arrays numbered as the outline has them.
pub fn renumbered(routine: &Routine, term: &Term) -> Term {
    let mut term = term.clone();
    term.renumber(&identity, &|array| routine.public(array));
    term
}

/// The subscripts for each way in which data can decide the tests in them.
pub fn alternatives(subscripts: &[Term]) -> BTreeSet<Vec<Term>> {
    let mut all = BTreeSet::from([subscripts.to_vec()]);
    for test in decisions(subscripts) {
        let both = |own: &Vec<Term>| {
            [0, -1].map(|outcome| {
                Option::from_iter(own.iter().map(|term| decided(term, test, outcome)))
            })
        };
        all = all.iter().flat_map(both).flatten().collect();
    }
    all
}

fn decided(term: &Term, test: &[Term], outcome: i64) -> Option<Term> {
    let add = |sum: Term, (atom, factor): &(Atom, i64)| {
        let value = match atom {
            Atom::Compound(compound, _) => match &**compound {
                Compound::Loaded(BY_DATA, own) if own == test => outcome.into(),
                other => other.with_terms(|part| decided(part, test, outcome))?,
            },
            other => other.clone().into(),
        };
        sum.plus(*factor, &value)
    };
    term.parts.iter().try_fold(term.constant.into(), add)
}
