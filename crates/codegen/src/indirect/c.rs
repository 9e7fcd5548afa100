//! An indirect nest on the CPU.
//!
//! Scattered elements come from memory one by one, and a processor looks only a few cells ahead. So
//! cells run in batches: one pass checks their subscripts and prefetches, and a second does the work.

use kernroof_ir::{LoopId, Op, ValueId};

use super::Errand;
use super::cell::{Cell, address};
use crate::cpu::{self, terms};
use crate::expression::{Dialect, c_type};
use crate::writer::emit;
use crate::{Program, Sweep, indexing};

/// The addresses and values that a batch keeps. Their cache lines fit the first-level cache.
const KEPT: usize = 256;

/// C that runs any block of the sweep.
pub fn for_cpu(sweep: &Sweep) -> Program {
    let mut cell = Cell::new(sweep, Dialect::C, terms::take_cell);
    let (printer, writer) = (cell.printer, &mut cell.writer);
    cpu::declarations(writer, printer);
    terms::prelude(writer, printer);
    emit!(
        writer,
        "static void report(long long notes, long long place, long long index) {{"
    );
    emit!(writer, "long long* const first = (long long*)notes;");
    emit!(writer, "if (!first[0]) first[0] = place, first[1] = index;");
    writer.close(1);
    let layout_words = cpu::open_function(writer, sweep, printer, &Errand::NAMES);
    emit!(writer, "unsigned long long digests = 0;");
    terms::open(writer, printer);
    let (&row, outer) = sweep.order.split_last().expect("a stencil has a loop");
    cpu::open_loops(writer, outer);
    batch(&mut cell, sweep, row);
    cell.writer.close(outer.len());
    emit!(cell.writer, "((unsigned long long*)notes)[2] += digests;");
    cell.end_survey();
    terms::close(&mut cell.writer, printer);
    cell.finish(layout_words)
}

/// Runs the innermost loop.
fn batch(cell: &mut Cell, sweep: &Sweep, row: LoopId) {
    let (printer, body) = (cell.printer, cell.printer.body);
    let (sites, values) = kept(cell);
    let length = (KEPT / (sites.len() + values.len()).max(1)).max(1);
    let (it, writer) = (row.0, &mut cell.writer);
    emit!(
        writer,
        "for (long long batch = begin{it}; batch < end{it}; batch += {length}) {{"
    );
    emit!(
        writer,
        "const int slots = end{it} - batch < {length} ? end{it} - batch : {length};"
    );
    emit!(writer, "unsigned char is_inside[{length}];");
    for at in &sites {
        emit!(writer, "const char* address{}[{length}];", at.0);
    }
    for &value in &values {
        emit!(
            writer,
            "{} kept{}[{length}];",
            c_type(body[value].ty),
            value.0
        );
    }
    let open_pass = |cell: &mut Cell| {
        emit!(cell.writer, "for (int slot = 0; slot < slots; ++slot) {{");
        emit!(cell.writer, "const long long n{it} = batch + slot;");
        cell.writer.line(&indexing::counter(row, &format!("n{it}")));
    };

    open_pass(cell);
    emit!(cell.writer, "is_inside[slot] = 0;");
    cell.open("digests += digest;");
    for &at in &sites {
        let (address, writes) = (address(sweep, at), matches!(body[at].op, Op::Scatter(..)));
        emit!(
            cell.writer,
            "__builtin_prefetch(address{}[slot] = {address}, {});",
            at.0,
            u8::from(writes)
        );
    }
    for &value in &values {
        emit!(
            cell.writer,
            "kept{}[slot] = {};",
            value.0,
            printer.name(value, "")
        );
    }
    emit!(cell.writer, "is_inside[slot] = 1;");
    cell.close();
    cell.writer.close(1);

    open_pass(cell);
    emit!(cell.writer, "if (!is_inside[slot]) continue;");
    for &value in &values {
        printer.define(
            &mut cell.writer,
            value,
            "",
            &format!("kept{}[slot]", value.0),
        );
    }
    cell.work(&|at| match body[at].op.site() {
        Some(_) => format!("address{}[slot]", at.0),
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
    let mut values = Vec::from_iter(operands.filter(|&it| body[it].varies && cell.steering[it.0]));
    values.sort_unstable();
    values.dedup();
    let sites = cell.working().filter(|&at| body[at].op.site().is_some());
    (sites.collect(), values)
}
