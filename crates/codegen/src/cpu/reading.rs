//! Vectors for a sweep that only reduces.
//!
//! With no store to align to, vectors start where the row does, so each cell has the same lane at any
//! address. Terms are then combined in registers, and a segment leaves only one vector of them.

use kernroof_ir::{Reduce, Reduction};

use super::lanes::{Lanes, bits_of};
use super::row::Row;
use super::strands::Strand;
use super::terms::{chains, row_parts};
use crate::expression::c_type;
use crate::reduce::{combine, distinct, identity};
use crate::writer::{Writer, emit, linear};

pub(super) fn combine_vectors(reduce: Reduce) -> String {
    format!("{}_lanes", combine(reduce))
}

/// Defines each [`combine_vectors`].
pub(super) fn prelude(writer: &mut Writer, lanes: Lanes) {
    for reduce @ Reduce { kind, ty, .. } in distinct(lanes.printer.body) {
        let (vector, bits, name) = (lanes.vector(ty), lanes.bits(ty), combine_vectors(reduce));
        let (less, more) = (format!("({bits})(a < b)"), format!("({bits})(a > b)"));
        // Where neither wins, the bits of both give -0 or a NaN, as for single values.
        let least = |a: &str, b: &str, [first, second]: [&str; 2]| {
            format!("({vector})((({bits}){a} & ~{second}) | (({bits}){b} & ~{first}))")
        };
        let result = match kind {
            Reduction::Sum => "a + b".to_owned(),
            Reduction::Product => "a * b".to_owned(),
            Reduction::Min => least("a", "b", [&less, &more]),
            Reduction::Max if ty.is_float() => format!("-{}", least("-a", "-b", [&more, &less])),
            Reduction::Max => least("a", "b", [&more, &less]),
        };
        emit!(
            writer,
            "\nstatic inline {vector} {name}({vector} a, {vector} b) {{"
        );
        let floats = lanes.vector_type(ty);
        if matches!(kind, Reduction::Min | Reduction::Max) && ty.is_float() && floats.bytes() >= 16
        {
            let sign = if kind == Reduction::Max { "-" } else { "" };
            floats.return_extreme(writer, sign, &bits);
        }
        emit!(writer, "return {result};");
        writer.close(1);
    }
}

pub(super) fn loops(writer: &mut Writer, lanes: Lanes, strand: Strand) {
    let (printer, width) = (lanes.printer, lanes.vectors.lanes);
    let row = Row::open(writer, lanes, strand);
    let (chains, reductions) = (chains(printer), || printer.body.reductions().enumerate());
    for (at, reduce) in reductions() {
        let (vector, copies) = (
            lanes.vector(reduce.ty),
            lanes.copies(&identity(printer, reduce)),
        );
        emit!(writer, "const {vector} neutral{at} = {copies};");
        for chain in 0..chains {
            emit!(writer, "{vector} chain{at}_{chain} = neutral{at};");
        }
    }
    let take = |writer: &mut Writer, x: &str, chain, term: &dyn Fn(usize, Reduce) -> String| {
        emit!(writer, "const long long x = {x};");
        row.prefetch(writer, width);
        row.compute(writer, "x");
        for (at, reduce) in reductions() {
            let (name, chain) = (combine_vectors(reduce), format!("chain{at}_{chain}"));
            emit!(writer, "{chain} = {name}({chain}, {});", term(at, reduce));
        }
        writer.close(1);
    };
    let whole = |_, reduce: Reduce| lanes.stored(reduce.term);
    emit!(writer, "long long from = 0;");
    if chains > 1 {
        let (all, shared) = (chains * width, chains / row_parts(printer));
        emit!(
            writer,
            "for (long long at = 0; from <= width - {all}; from += {all}, at += pace) {{"
        );
        for chain in 0..chains {
            emit!(writer, "{{");
            let x = linear([("at", 1), ("gap", chain / shared)], chain % shared * width);
            take(writer, &x, chain, &whole);
        }
        writer.close(1);
    }
    // The last vector is moved back inside the row, and its lanes that have been taken are left out.
    emit!(writer, "for (; from < width; from += {width}) {{");
    let x = format!("from < width - {width} ? from : width - {width}");
    take(writer, &x, 0, &|at, reduce| {
        let (bits, numbers) = (lanes.bits(reduce.ty), lanes.numbers(bits_of(reduce.ty)));
        let taken = format!("({})(from - x)", c_type(bits_of(reduce.ty)));
        let (is_new, neutral) = (
            format!("({bits})({numbers} >= {taken})"),
            format!("neutral{at}"),
        );
        lanes.select(reduce.ty, &is_new, &whole(at, reduce), &neutral)
    });
    for (at, reduce) in reductions() {
        let (name, vector) = (combine_vectors(reduce), lanes.stored_vector(reduce.ty));
        let total = (1..chains).fold(format!("chain{at}_0"), |total, chain| {
            format!("{name}({total}, chain{at}_{chain})")
        });
        emit!(writer, "*({vector}*)row_terms{at} = {total};");
    }
}
