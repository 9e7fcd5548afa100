//! An indirect nest on the CPU.
//!
//! Scattered elements come from memory one by one, and a processor looks only a few cells ahead. So
//! cells run in batches: one pass checks their subscripts and prefetches, and a second does the work.

use kernroof_ir::{LoopId, Op, ValueId};

use super::cell::{Cell, GuardWords, address};
use crate::cpu::{function, terms};
use crate::expression::{Dialect, Generated, c_type};
use crate::indexing;
use crate::sweep::Sweep;
use crate::writer::emit;

const REPORT: &str = "\
    static void report(long long notes, long long place, long long index) {
        long long* const first = (long long*)notes;
        if (!first[0]) first[0] = place, first[1] = index;
    }";

/// The addresses and values that a batch keeps. Their cache lines fit the first-level cache.
const KEPT: usize = 256;

/// C that runs any block of the sweep. One word follows the [`GuardWords`]: zero, or the address of the
/// passes of the innermost loop in the order in which a block counts them.
pub fn for_cpu(sweep: &Sweep) -> Generated {
    let mut cell = Cell::new(sweep, Dialect::C, terms::take_cell);
    let (printer, writer) = (cell.printer, &mut cell.writer);
    function::declarations(writer, printer);
    terms::prelude(writer, printer);
    writer.lines(REPORT);
    let later = [&GuardWords::NAMES[..], &["order"]].concat();
    let layout_words = function::open(writer, printer, &later);
    emit!(writer, "unsigned long long digests = 0;");
    terms::open(writer, printer);
    let (&row, outer) = sweep.order.split_last().expect("a stencil has a loop");
    function::open_loops(writer, outer);
    batch(&mut cell, sweep, row);
    cell.writer.close(outer.len());
    emit!(cell.writer, "((unsigned long long*)notes)[2] += digests;");
    cell.end_survey();
    terms::close(&mut cell.writer, printer);
    printer.finish(cell.writer, layout_words)
}

/// Runs the innermost loop.
fn batch(cell: &mut Cell, sweep: &Sweep, LoopId(row): LoopId) {
    let (printer, body, (sites, values)) = (cell.printer, sweep.body(), kept(cell));
    let length = (KEPT / (sites.len() + values.len()).max(1)).max(1);
    emit!(
        cell.writer,
        "for (long long batch = begin{row}; batch < end{row}; batch += {length}) {{
             const int slots = end{row} - batch < {length} ? end{row} - batch : {length};
             unsigned char is_inside[{length}];"
    );
    for ValueId(at) in &sites {
        emit!(cell.writer, "const char* address{at}[{length}];");
    }
    for &value in &values {
        let ty = c_type(body[value].ty);
        emit!(cell.writer, "{ty} kept{}[{length}];", value.0);
    }
    let counter = indexing::counter(LoopId(row), &format!("n{row}"));
    let pass = format!(
        "for (int slot = 0; slot < slots; ++slot) {{
             const long long n{row} = order ? ((const long long*)order)[batch + slot] : batch + slot;
             {counter}"
    );
    let kept_address = |ValueId(at)| format!("address{at}[slot]");
    let kept_value = |ValueId(at)| format!("kept{at}[slot]");

    emit!(cell.writer, "{pass}\nis_inside[slot] = 0;");
    cell.open("digests += digest;");
    for &at in &sites {
        let writes = u8::from(matches!(body[at].op, Op::Scatter(..)));
        let noted = format!("{} = {}", kept_address(at), address(sweep, at));
        emit!(cell.writer, "__builtin_prefetch({noted}, {writes});");
    }
    for &value in &values {
        let name = printer.name(value, "");
        emit!(cell.writer, "{} = {name};", kept_value(value));
    }
    emit!(cell.writer, "is_inside[slot] = 1;");
    cell.close();
    cell.writer.close(1);

    emit!(cell.writer, "if (surveys) continue;");
    emit!(cell.writer, "{pass}\nif (!is_inside[slot]) continue;");
    for &value in &values {
        printer.define(&mut cell.writer, value, "", &kept_value(value));
    }
    cell.work(&|at| match body[at].op.site() {
        Some(_) => kept_address(at),
        None => address(sweep, at),
    });
    cell.writer.close(2);
}

/// What the work needs of the first pass: the addresses of its indirect accesses, and values.
fn kept(cell: &Cell) -> (Vec<ValueId>, Vec<ValueId>) {
    let body = cell.printer.body;
    let operands = cell.working().flat_map(|at| match body[at].op {
        Op::Gather(_) => Vec::new(),
        Op::Scatter(_, stored) => vec![stored],
        ref op => op.operands(),
    });
    let mut values = Vec::from_iter(
        operands.filter(|&operand| body[operand].varies && cell.steering[operand.0]),
    );
    values.sort_unstable();
    values.dedup();
    let sites = cell.working().filter(|&at| body[at].op.site().is_some());
    (sites.collect(), values)
}
