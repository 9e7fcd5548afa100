//! What keeps the way back through sources and receivers as simple as they are.
//!
//! A fused pass takes a list only if each entry writes one cell of the grid, or else only a table.

use super::reverse::{cone, copy};
use super::{Phase, Question, Step};
use crate::{ArrayId, Binary, Body, Builder, Instruction, Op, ValueId};

/// If `effect` is the body's only one on its array and adds to its element: the sum, and the number of the
/// operand that is the element. Its adjoint stays as it is.
pub(super) fn addition(body: &Body, effect: &Op) -> Option<(ValueId, usize)> {
    let Op::Scatter(site, sum) = effect else {
        return None;
    };
    let numbers = match body[*sum].op {
        Op::Binary(Binary::Add, ..) => 0..2,
        Op::Binary(Binary::Subtract, ..) => 0..1,
        Op::MultiplyAdd(..) => 2..3,
        _ => 0..0,
    };
    let (ops, operands) = (
        || body.iter().map(|(_, own)| &own.op),
        body[*sum].op.operands(),
    );
    let is_alone = ops().filter(|op| op.target() == Some(site.array)).count() == 1
        && ops()
            .flat_map(Op::operands)
            .filter(|own| own == sum)
            .count()
            == 1;
    let is_own =
        |&number: &usize| matches!(&body[operands[number]].op, Op::Gather(own) if own == site);
    Some((*sum, numbers.filter(|_| is_alone).find(is_own)?))
}

/// The tables of which each element is written once in a run, and whose first values get no gradient.
/// Nothing reads their adjoints again, so those need not be cleared.
pub(super) fn records(step: &Step, question: Question) -> Vec<ArrayId> {
    let ops = || {
        let bodies = step.phases.iter().map(|phase| (phase, &phase.nest.body));
        bodies.flat_map(|(phase, body)| body.iter().map(move |(_, own)| (phase, &own.op)))
    };
    let record = |(phase, op): (&Phase, &Op)| {
        let Op::Scatter(site, _) = op else {
            return None;
        };
        let counts = |&index: &ValueId| step.counts(&phase.nest.body[index].op);
        let touches = ops().filter(|(_, other)| other.array() == Some(site.array));
        (phase.trusts_lists
            && site.subscripts.iter().any(counts)
            && touches.count() == 1
            && !question.wanted.contains(&site.array)
            && question.rotation.arrays().all(|own| own != site.array.0))
        .then_some(site.array)
    };
    ops().filter_map(record).collect()
}

/// A builder for each scatter of a list, if each only adds to its own element. Otherwise the whole.
pub(super) fn by_scatter(whole: Builder) -> Vec<Builder> {
    let body = whole.body();
    let effects = Vec::from_iter(body.iter().filter(|(_, own)| own.op.is_effect()));
    let only_adds = |&(effect, own): &(ValueId, &Instruction)| {
        let behind = cone(&whole, effect)
            .into_iter()
            .map(|own| &whole.get(own).op);
        let changing =
            behind.filter(|op| !op.is_effect() && op.array().is_some_and(|own| body.writes(own)));
        matches!((&Vec::from_iter(changing)[..], &own.op), ([Op::Gather(old)], Op::Scatter(new, _)) if old == new)
    };
    if !effects.iter().all(only_adds) {
        return vec![whole];
    }
    let alone = |&(effect, _): &(ValueId, _)| {
        let mut builder = Builder::default();
        copy(&whole, effect, &mut builder, Builder::add);
        builder
    };
    effects.iter().map(alone).collect()
}
