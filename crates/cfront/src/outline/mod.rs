//! A program as the models see it.

mod chain;
mod flow;
mod share;

use std::convert::identity;

use kernroof_ir::outline::{Condition, Guard, Node, Outline, Repeat, Storage, Term};
use kernroof_ir::{Binary, Comparison, Layout, Type, Unary};

use crate::program::{Expression, Loop, Operator, Program, Statement};
use crate::text::File;
use flow::Flow;
use share::share;

pub fn outline(name: String, file: &File, program: &Program) -> Outline {
    let used = program.arrays.iter().filter(|it| it.public.is_some());
    let arrays = used.map(|it| Storage {
        name: it.name.clone(),
        element: match it.element.is_complex {
            true => format!("complex{}", 8 * it.element.size()),
            false => it.element.part.to_string(),
        },
        element_size: it.element.size(),
        shape: it.shape.clone(),
        strides: Layout::row_major(0, &it.shape, it.element.size()).strides,
        address: None,
    });
    Outline {
        name,
        arrays: arrays.collect(),
        body: nodes(file, program, &program.body, &[], &true.into()),
    }
}

/// A statement, with the branches on counters that lie between it and the loop around it.
struct Guarded<'a> {
    statement: &'a Statement,
    when: Condition,
}

/// What the counters say of an expression's truth.
fn condition(expression: &Expression) -> Condition {
    let integer = |operand: &Expression| match operand {
        Expression::Index(term, _) => Some(term.clone()),
        Expression::Constant(value) if !value.ty().is_float() => {
            i64::try_from(value.to_integer()).ok().map(Term::from)
        }
        _ => None,
    };
    let Expression::Operation(operator, ty, operands) = expression else {
        let differs = |term: Term| Condition::equal(&term, &0.into()).opposite();
        return integer(expression).map_or(Condition::Unknown, differs);
    };
    match (operator, &operands[..]) {
        _ if ty.part != Type::Bool => Condition::Unknown,
        (Operator::Convert, [a]) => condition(a),
        (Operator::Unary(Unary::Not), [a]) => condition(a).opposite(),
        (Operator::Binary(Binary::And), [a, b]) => Condition::all([a, b].map(condition)),
        (Operator::Binary(Binary::Or), [a, b]) => Condition::any([a, b].map(condition)),
        (Operator::Compare(comparison), [a, b]) => match (comparison, integer(a).zip(integer(b))) {
            (_, None) => Condition::Unknown,
            (Comparison::Less, Some((a, b))) => Condition::exceeds(&b, &a, 1),
            (Comparison::LessOrEqual, Some((a, b))) => Condition::exceeds(&b, &a, 0),
            (Comparison::Equal, Some((a, b))) => Condition::equal(&a, &b),
            (Comparison::NotEqual, Some((a, b))) => Condition::equal(&a, &b).opposite(),
        },
        _ => Condition::Unknown,
    }
}

/// When each side of a branch may be taken, if the branch is reached `when`.
fn sides(test: &Expression, when: &Condition) -> [Condition; 2] {
    let test = condition(test);
    [test.clone(), test.opposite()]
        .map(|side| Condition::all([when.clone(), side.with_unknown(true)]))
}

/// The sides of a branch around loops follow one another.
fn flattened<'a>(statements: &'a [Statement], when: &Condition, all: &mut Vec<Guarded<'a>>) {
    for statement in statements {
        match statement {
            Statement::Branch {
                condition,
                sides: both,
                ..
            } if statement.has_loop() => {
                for (side, when) in both.iter().zip(sides(condition, when)) {
                    flattened(side, &when, all);
                }
            }
            _ => all.push(Guarded {
                statement,
                when: when.clone(),
            }),
        }
    }
}

/// `None` if the condition always holds.
fn guard(program: &Program, condition: &Condition, share: f64) -> Option<Guard> {
    let mut test = condition.clone();
    for term in test.terms_mut() {
        *term = index(program, term);
    }
    (share < 1.0).then_some(Guard { test, share })
}

/// The loops `around` run only if `given` holds.
fn nodes(
    file: &File,
    program: &Program,
    body: &[Statement],
    around: &[&Loop],
    given: &Condition,
) -> Vec<Node> {
    let mut statements = Vec::new();
    flattened(body, &true.into(), &mut statements);
    let is_loop = |guarded: &Guarded| matches!(guarded.statement, Statement::Loop(_));
    let runs = statements.chunk_by(|a, b| !is_loop(a) && !is_loop(b));
    Vec::from_iter(runs.filter_map(|run| match run {
        [
            Guarded {
                statement: Statement::Loop(it),
                when,
            },
        ] => {
            let (loops, when) = (
                [around, &[it]].concat(),
                Condition::all([given.clone(), when.clone()]),
            );
            let share = share(&loops, &true.into(), &when);
            (share > 0.0).then(|| {
                Node::Loop(Repeat {
                    counter: it.counter.clone(),
                    line: Some(file.line(it.at)),
                    first: index(program, &it.first),
                    last: index(program, &it.last),
                    step: it.step,
                    body: nodes(file, program, &it.body, &loops, &when),
                    guard: guard(program, &when, share),
                    together: 1,
                })
            })
        }
        _ => {
            let block = Flow::of(program, run, around).block(&|when| share(around, given, when));
            let is_setup = around.is_empty() && block.touches.is_empty();
            (!is_setup && block != Default::default()).then_some(Node::Block(block))
        }
    }))
}

/// `term` with its arrays numbered as the outline has them.
fn index(program: &Program, term: &Term) -> Term {
    let mut term = term.clone();
    term.renumber(&identity, &|array| {
        program.arrays[array].public.unwrap_or(0)
    });
    term
}
