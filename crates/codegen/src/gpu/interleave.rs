//! The order in which a thread works on several cells at once.
//!
//! Cell after cell, it would hold each element until its last neighbour is done. A box's sum takes
//! its terms in the order of the loops. So a thread that goes through the elements in that order,
//! and gives each to all the cells that wait for it, holds little more than their partial sums.

use kernroof_ir::{Access, Affine, LoopId, Op, ValueId, Variable};

use crate::expression::Printer;
use crate::sweep::Sweep;
use crate::writer::{Writer, linear};

/// Which of z, y and x a loop is, unless it is an outer one.
fn axis_of(sweep: &Sweep, counter: LoopId) -> Option<usize> {
    let outward = sweep.order.iter().rev();
    2_usize.checked_sub(outward.take_while(|&&other| other != counter).count())
}

/// Each varying value of each of the `cells`, by its number among them, after all its operands.
pub(super) fn in_load_order(sweep: &Sweep, cells: &[[i64; 3]]) -> Vec<(usize, ValueId)> {
    let (body, placement) = (sweep.body(), &sweep.placement);
    let mut loads = vec![0; placement.kernel().arrays.len()];
    body.loads().for_each(|load| loads[load.array.0] += 1);
    let mut order = Vec::new();
    for (number, cell) in cells.iter().enumerate() {
        let counter = |along: LoopId| {
            placement.ranges()[along.0].step * axis_of(sweep, along).map_or(0, |axis| cell[axis])
        };
        // A batch's loops come first, and no load has an offset along them.
        let first = sweep.order.len().saturating_sub(3);
        let subscripts = |load: &Access| {
            [first, first + 1, first + 2].map(|along| {
                let moves = |own: &&Affine| own.coefficient(Variable::Counter(LoopId(along))) != 0;
                let own = load.subscripts.iter().find(moves);
                own.map_or(0, |own| placement.evaluate(own, counter))
            })
        };
        // The last element that each value waits for. One that no neighbour shares can be had at any time.
        let mut waits = vec![None; body.len()];
        for (value, instruction) in sweep.varying() {
            if let Op::Load(load) = &instruction.op {
                waits[value.0] = (loads[load.array.0] > 1).then(|| subscripts(load));
                continue;
            }
            let operands = instruction.op.operands();
            waits[value.0] = operands.iter().filter_map(|operand| waits[operand.0]).max();
            order.push((waits[value.0], number, value));
        }
    }
    order.sort_by_key(|&(wait, number, value)| (wait, number, value.0));
    let mut is_loaded = vec![false; cells.len() * body.len()];
    let mut steps = Vec::new();
    for (_, number, value) in order {
        for operand in body[value].op.operands() {
            let is_load = body[operand].varies && matches!(body[operand].op, Op::Load(_));
            if is_load && !std::mem::replace(&mut is_loaded[number * body.len() + operand.0], true)
            {
                steps.push((number, operand));
            }
        }
        steps.push((number, value));
    }
    steps
}

/// Defines `value` as a loop's counter, in a cell at some `distance` from z, y and x.
pub(super) fn define_counter(
    writer: &mut Writer,
    printer: Printer,
    value: ValueId,
    counter: LoopId,
    distance: [i64; 3],
    suffix: &str,
) {
    let (sweep, range) = (printer.sweep, printer.sweep.placement.ranges()[counter.0]);
    let depth = sweep
        .order
        .iter()
        .take_while(|&&own| own != counter)
        .count();
    let (pass, distance) = match axis_of(sweep, counter) {
        Some(axis) => (["z", "y", "x"][axis].into(), distance[axis]),
        None => (format!("w{depth}"), 0),
    };
    let pass = format!("(long long){pass}");
    let text = linear([(pass, range.step)], range.first + range.step * distance);
    printer.define(writer, value, suffix, &text);
}
