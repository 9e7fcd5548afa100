//! Reductions within one block of cells.
//!
//! A schedule with stores only keeps each cell's term, in the cells' order, in a buffer that stays in the
//! first-level cache. So the result is the same whichever way its vectors are aligned, however wide
//! they are and however they are stored. A full buffer is folded in a fixed order, and the buffers'
//! totals are combined pairwise.

use kernroof_ir::LoopId;

use crate::expression::{Printer, c_type};
use crate::reduce::{combine, define_functions, distinct, identity};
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

/// The vectors that it does so in: enough to hide the latency of combining, unless the body's own work does.
pub(super) fn chains(printer: Printer) -> i64 {
    match printer.body.len() * printer.body.reductions().count() {
        ..16 => 4,
        16..48 => 2,
        _ => 1,
    }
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

/// Opens the loop over the segments of a row, each of which is run like a row in vectors of `lanes`.
/// It has `width` cells, and room for its terms at `row_terms`.
pub(super) fn open_segments(
    writer: &mut Writer,
    printer: Printer,
    LoopId(inner): LoopId,
    lanes: i64,
) {
    // A short rest joins the last segment. Without stores, each leaves only one vector of terms.
    let (cells, rest, terms) = if printer.sweep.only_reduces() {
        (
            CHAIN_LENGTH * chains(printer) * lanes,
            lanes,
            lanes.to_string(),
        )
    } else {
        (FULL, NARROWEST_REDUCED_BLOCK, "width".into())
    };
    let most = cells + rest;
    emit!(
        writer,
        "for (long long segment = begin{inner}, width; segment < end{inner}; segment += width) {{
             width = end{inner} - segment <= {most} ? end{inner} - segment : {cells};"
    );
    fold_if(writer, printer, &format!("filled + {terms} > {CAPACITY}"));
    for (at, reduce) in printer.body.reductions().enumerate() {
        let ty = c_type(reduce.ty);
        emit!(writer, "{ty}* const row_terms{at} = terms{at} + filled;");
    }
    emit!(writer, "filled += {terms};");
    writer.line(&indexing::counter(LoopId(inner), "segment"));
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
