//! Reductions within one block of cells.
//!
//! A schedule with stores only keeps each cell's term, in the cells' order, in a buffer that stays in the
//! first-level cache. So the result is the same whichever way its vectors are aligned, however wide
//! they are and however they are stored. A full buffer is folded in a fixed order, and the buffers'
//! totals are combined pairwise.

use kernroof_ir::{LoopId, Op};

use super::function::open_loops;
use crate::expression::{Printer, c_type};
use crate::reduce::{combine, define_functions, distinct, identity};
use crate::sweep::Sweep;
use crate::writer::{Writer, emit};
use crate::{indexing, names};

/// No schedule computes more cells at a time, so blocks this wide suit them all.
pub const NARROWEST_REDUCED_BLOCK: i64 = 64;

/// A macro that leaves out the loops that fold, for a model that must find the loop over a row.
pub const WITHOUT_FOLDS: &str = "WITHOUT_FOLDS";

/// The terms that fill a buffer, and those that it has room for.
const FULL: i64 = 1024;
const CAPACITY: i64 = FULL + NARROWEST_REDUCED_BLOCK;

/// Enough independent chains of operations to hide their latency.
const CHAIN_BYTES: usize = 256;

/// The terms that a lane of a sweep without stores combines in turn, which bounds their rounding errors.
const CHAIN_LENGTH: i64 = 16;

/// The vectors from which a part of a row is a stream of its own for the prefetchers.
const STREAM_VECTORS: i64 = 128;
/// A core reads so many of those fastest.
const BEST_STREAMS: i64 = 4;

/// The vectors that it does so in: enough to hide the latency of combining, unless the body's own work does.
pub(super) fn chains(printer: Printer) -> i64 {
    match printer.body.len() * printer.body.reductions().count() {
        ..16 => 4,
        16..48 => 2,
        _ => 1,
    }
}

/// The parts of a long row among which those are shared.
pub(super) fn row_parts(printer: Printer) -> i64 {
    let streams = printer.sweep.leading_loads().len() as i64;
    chains(printer).min(BEST_STREAMS / streams.max(1)).max(1)
}

pub(crate) fn prelude(writer: &mut Writer, printer: Printer) {
    define_functions(writer, printer);
    for reduce in distinct(printer.body) {
        let (ty, name, neutral) = (
            c_type(reduce.ty),
            combine(reduce),
            identity(printer, reduce),
        );
        let chains = CHAIN_BYTES / reduce.ty.size().max(4);
        let halvings = (0..chains.ilog2()).rev().map(|power| 1 << power).map(|half| {
            format!("for (int l = 0; l < {half}; ++l) chains[l] = {name}(chains[l], chains[l + {half}]);")
        });
        let halvings = Vec::from_iter(halvings).join("\n");
        let parameters = format!("{ty}* terms, long long count, {ty}* levels, long long folds");
        emit!(
            writer,
            "\n// levels[n] holds the total of 2^n buffers, if that bit of folds is set.
             #ifdef {WITHOUT_FOLDS}
             void fold_{name}({parameters});
             #else
             static __attribute__((noinline)) void fold_{name}({parameters}) {{
                 for (long long at = count; at % {chains}; ++at) terms[at] = {neutral};
                 {ty} chains[{chains}];
                 for (int l = 0; l < {chains}; ++l) chains[l] = terms[l];
                 for (long long at = {chains}; at < count; at += {chains}) {{
                     #pragma GCC unroll 16
                     for (int l = 0; l < {chains}; ++l) chains[l] = {name}(chains[l], terms[at + l]);
                 }}
                 {halvings}
                 {ty} total = chains[0];
                 for (; folds & 1; folds >>= 1) total = {name}(*levels++, total);
                 *levels = total;
             }}
             #endif"
        );
    }
}

/// Declares the buffers, before the loops.
pub(crate) fn open(writer: &mut Writer, printer: Printer) {
    for (at, reduce) in printer.body.reductions().enumerate() {
        let terms = format!("terms{at}[{CAPACITY}] __attribute__((aligned(64)))");
        emit!(writer, "{} {terms}, levels{at}[64];", c_type(reduce.ty));
    }
    if printer.body.reduces() {
        emit!(writer, "long long filled = 0, folds = 0;");
    }
}

fn fold_if(writer: &mut Writer, printer: Printer, condition: &str) {
    emit!(writer, "if ({condition}) {{");
    for (at, name) in printer.body.reductions().map(combine).enumerate() {
        emit!(writer, "fold_{name}(terms{at}, filled, levels{at}, folds);");
    }
    emit!(writer, "filled = 0, ++folds;");
    writer.close(1);
}

/// Keeps the terms of the cell that has just been written out.
pub(crate) fn take_cell(writer: &mut Writer, printer: Printer) {
    for (at, reduce) in printer.body.reductions().enumerate() {
        let term = printer.name(reduce.term, "");
        emit!(writer, "terms{at}[filled] = {term};");
    }
    fold_if(writer, printer, &format!("++filled == {FULL}"));
}

/// Opens the loop over the segments of a row, each of which is run like a row. It has `width` cells, and
/// room for their terms at `row_terms`.
pub(super) fn open_segments(writer: &mut Writer, printer: Printer, along @ LoopId(inner): LoopId) {
    // A short rest joins the last segment.
    emit!(
        writer,
        "for (long long segment = begin{inner}, width; segment < end{inner}; segment += width) {{
             width = end{inner} - segment <= {CAPACITY} ? end{inner} - segment : {FULL};"
    );
    start_segment(writer, printer, along, "width");
}

/// Opens all loops of a sweep without stores, each of whose segments leaves only one vector of terms.
///
/// A core reads several streams faster than one. So the chains take a long row's vectors from parts that
/// lie `gap` cells apart, and move on by `pace` cells. Rows that follow each other without a gap count as one.
pub(super) fn open_read_segments(writer: &mut Writer, printer: Printer, lanes: i64) {
    let (sweep, chains) = (printer.sweep, chains(printer));
    let (&along @ LoopId(inner), outer) = sweep.order.split_last().expect("it has vectors");
    let mut end = format!("end{inner}");
    if let [others @ .., rows @ LoopId(at)] = outer
        && rows_adjoin(sweep)
    {
        open_loops(writer, others);
        emit!(
            writer,
            "const long long rows = end{inner} - begin{inner} == count{inner} ? end{at} - begin{at} : 1;
             for (long long n{at} = begin{at}; n{at} < end{at}; n{at} += rows) {{"
        );
        writer.line(&indexing::counter(*rows, &format!("n{at}")));
        end += &format!(" + (rows - 1) * count{inner}");
    } else {
        open_loops(writer, outer);
    }
    let parts = row_parts(printer);
    let (all, own) = (chains * lanes, chains / parts * lanes);
    let (cells, length, fewest) = (
        CHAIN_LENGTH * all,
        CHAIN_LENGTH * own,
        parts * STREAM_VECTORS * lanes,
    );
    // Parts of an odd length start at different offsets in a page.
    emit!(
        writer,
        "const long long row_end = {end}, row_cells = row_end - begin{inner};
         const long long part = row_cells < {fewest} ? 0 : ((row_cells / {cells} - 1) | 1) * {length};
         for (long long segment = begin{inner}, next; segment < row_end; segment = next) {{
             const int is_parted = segment - begin{inner} < part;
             const long long width = !is_parted && row_end - segment <= {cells} + {lanes} ? row_end - segment : {cells};
             const long long gap = is_parted ? part : {own}, pace = is_parted ? {own} : {all};
             next = segment + (is_parted ? {length} : width);
             if (is_parted && next == begin{inner} + part) next = begin{inner} + {parts} * part;"
    );
    start_segment(writer, printer, along, &lanes.to_string());
}

/// Whether each load goes on in the next row as if it were the same, and nothing else tells rows apart.
fn rows_adjoin(sweep: &Sweep) -> bool {
    let width = sweep.counts().last().copied().unwrap_or(0);
    let goes_on = |load| matches!(sweep.strides(load)[..], [.., row, cell] if row == cell * width);
    sweep.body().loads().all(goes_on)
        && (sweep.varying()).all(|(_, value)| !matches!(value.op, Op::Variable(_)))
}

/// Makes room for so many `terms`.
fn start_segment(writer: &mut Writer, printer: Printer, inner: LoopId, terms: &str) {
    fold_if(writer, printer, &format!("filled + {terms} > {CAPACITY}"));
    for (at, reduce) in printer.body.reductions().enumerate() {
        let ty = c_type(reduce.ty);
        emit!(writer, "{ty}* const row_terms{at} = terms{at} + filled;");
    }
    emit!(writer, "filled += {terms};");
    writer.line(&indexing::counter(inner, "segment"));
}

/// Closes the loops, and combines the block's totals into the results.
pub(crate) fn close(writer: &mut Writer, printer: Printer) {
    if !printer.body.reduces() {
        return;
    }
    writer.close_to(1);
    fold_if(writer, printer, "filled");
    for (at, reduce) in printer.body.reductions().enumerate() {
        let (ty, name, neutral) = (
            c_type(reduce.ty),
            combine(reduce),
            identity(printer, reduce),
        );
        let array = names::array(printer.kernel, reduce.result);
        let result = format!("*({}_element*){array}", reduce.ty);
        emit!(
            writer,
            "{ty} total{at} = {neutral};
             for (int n = 0; folds >> n; ++n) if (folds >> n & 1) total{at} = {name}(levels{at}[n], total{at});
             {result} = {name}({result}, total{at});"
        );
    }
}
