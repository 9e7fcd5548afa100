//! Which arrays and values depend on what a gradient is wanted by, and which an output depends on.

use super::{Question, Step};
use crate::{ArrayId, Body, Op, Rotation};

/// By array.
pub(super) type Marks = Vec<bool>;

pub(super) struct Activity {
    /// For each phase and the end, the arrays that may depend on a wanted one by then.
    pub varied: Vec<Marks>,
    /// Those that an output may depend on.
    pub useful: Marks,
}

impl Activity {
    pub fn of(step: &Step, question: Question) -> Self {
        let marked = |arrays: &[ArrayId]| {
            Vec::from_iter((0..step.layouts.len()).map(|at| arrays.contains(&ArrayId(at))))
        };
        let bodies = || step.phases.iter().map(|phase| &phase.nest.body);
        let mut varied = vec![marked(question.wanted)];
        if !question.is_single {
            settle(&mut varied[0], |marks| {
                share_in_cycles(marks, question.rotation);
                bodies().for_each(|body| vary(body, marks));
            });
        }
        for (at, body) in bodies().enumerate() {
            let mut marks = varied[at].clone();
            settle(&mut marks, |marks| vary(body, marks));
            varied.push(marks);
        }
        let mut useful = marked(question.outputs);
        settle(&mut useful, |marks| {
            share_in_cycles(marks, question.rotation);
            bodies().rev().for_each(|body| make_use(body, marks));
        });
        Self { varied, useful }
    }
}

/// For each value, whether it has a derivative by the `varied` arrays.
pub(super) fn varied_values(body: &Body, varied: &Marks) -> Vec<bool> {
    let mut values = Vec::with_capacity(body.len());
    for (_, instruction) in body.iter() {
        let follows = match &instruction.op {
            op @ (Op::Load(_) | Op::Gather(_)) => op.array().is_some_and(|own| varied[own.0]),
            op => op.operands().iter().any(|operand| values[operand.0]),
        };
        values.push(follows && instruction.ty.is_float());
    }
    values
}

fn vary(body: &Body, marks: &mut Marks) {
    for ((_, instruction), is_varied) in body.iter().zip(varied_values(body, marks)) {
        if let Some(ArrayId(target)) = instruction.op.target() {
            marks[target] |= is_varied;
        }
    }
}

fn make_use(body: &Body, marks: &mut Marks) {
    let mut is_used = vec![false; body.len()];
    for (value, instruction) in body.iter().rev() {
        let op = &instruction.op;
        let matters = op.target().map_or(is_used[value.0], |own| marks[own.0]);
        if matters && instruction.ty.is_float() {
            op.array().into_iter().for_each(|own| marks[own.0] = true);
            (op.operands().iter()).for_each(|operand| is_used[operand.0] = true);
        }
    }
}

fn share_in_cycles(marks: &mut Marks, rotation: &Rotation) {
    for cycle in rotation.cycles() {
        let any = cycle.iter().any(|array| marks[array.0]);
        cycle.iter().for_each(|array| marks[array.0] = any);
    }
}

/// Lets `mark` add marks until it finds no more.
fn settle(marks: &mut Marks, mark: impl Fn(&mut Marks)) {
    let mut before = Vec::new();
    while before != *marks {
        before.clone_from(marks);
        mark(marks);
    }
}
