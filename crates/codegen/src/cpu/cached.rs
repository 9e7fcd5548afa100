//! Vectors with ordinary stores.

use kernroof_ir::{Access, Type};

use super::lanes::Lanes;
use super::row::Row;
use super::strands::Strand;
use super::windows::Windows;
use crate::writer::{Writer, emit};

/// Each takes two registers.
const MOST_LATE_STORES: usize = 2;
/// The vectors in a staged run, and the most outputs whose runs fit the first-level cache.
const RUN_VECTORS: i64 = 16;
const MOST_STAGED_STORES: usize = 32;

pub(super) fn loops(writer: &mut Writer, lanes: Lanes) {
    let mut row = Row::open(writer, lanes);
    let strands = if row.vectors.minds_aliases {
        Strand::all(row.sweep)
    } else {
        vec![row.strand.clone()]
    };
    let depth = writer.depth();
    for strand in strands {
        row.strand = strand;
        writer.line("{");
        if row.sweep.is_in_place() && row.is_short() {
            with_ends_held(writer, &row);
        } else if gains_by_staging(&row) {
            by_staged_runs(writer, &row);
        } else {
            by_pieces(writer, &row);
        }
        writer.close_to(depth);
    }
}

/// The vectors at both ends of the row are computed before any that overlaps them is stored, and
/// stored last. So they give the shared cells the same values again, although those are updated in place.
fn with_ends_held(writer: &mut Writer, row: &Row) {
    let lanes = row.vectors.lanes;
    let each_end = format!(
        "for (int end = 0; end < 2; ++end) {{
             const long long x = end ? width - {lanes} : 0;"
    );
    for (at, (_, ty, _)) in row.stores().enumerate() {
        emit!(writer, "{} held{at}[2];", row.lanes.stored_vector(ty));
    }
    emit!(writer, "long long from = {};", row.first_cut(lanes, lanes));
    emit!(writer, "#pragma GCC unroll 1\n{each_end}");
    row.compute(writer, "x");
    row.keep_terms(writer, "x");
    for (at, (_, _, value)) in row.stores().enumerate() {
        emit!(writer, "held{at}[end] = {value};");
    }
    let last = format!("width - {lanes} - (end ? 1 : {lanes})");
    middle(writer, row, &last, |writer| row.compute(writer, "x"));
    writer.close(1);
    writer.lines(&each_end);
    for (at, (access, ty, _)) in row.stores().enumerate() {
        store_vector(writer, row, access, ty, &format!("held{at}[end]"));
    }
}

/// Whether its many outputs get in the way of each other or of its inputs, as the populations of a
/// lattice-Boltzmann step do on a grid whose side is a power of two.
fn gains_by_staging(row: &Row) -> bool {
    let (sweep, strand) = (row.sweep, &row.strand);
    row.vectors.minds_aliases
        && sweep.is_dense()
        && !sweep.is_in_place()
        && !sweep.reduces()
        && (MOST_LATE_STORES + 1..=MOST_STAGED_STORES).contains(&row.stores().count())
        && (strand.is_crowded(sweep) || strand.mostly_follows_own_stores(sweep))
}

/// Computes a run of all outputs onto the stack, and then stores one output's run at a time.
fn by_staged_runs(writer: &mut Writer, row: &Row) {
    let (lanes, cells) = (row.vectors.lanes, RUN_VECTORS * row.vectors.lanes);
    let each_vector = |writer: &mut Writer| {
        emit!(writer, "for (long long slot = 0; slot < slots; ++slot) {{");
        row.place_group(writer, &format!("from + {lanes} * slot"));
    };
    for (at, (_, ty, _)) in row.stores().enumerate() {
        // The spare vector spreads the runs over the cache's sets.
        let run = format!("run{at}[{RUN_VECTORS} + 1] __attribute__((aligned(32)))");
        emit!(writer, "{} {run};", row.lanes.stored_vector(ty));
    }
    emit!(
        writer,
        "for (long long from = 0; from < width; from += {cells}) {{
             const long long slots = width - from < {cells} ? (width - from - 1) / {lanes} + 1 : {RUN_VECTORS};"
    );
    each_vector(writer);
    row.compute(writer, "x");
    for (at, (_, _, value)) in row.stores().enumerate() {
        emit!(writer, "run{at}[slot] = {value};");
    }
    writer.close(1);
    for (at, (access, ty, _)) in row.stores().enumerate() {
        each_vector(writer);
        store_vector(writer, row, access, ty, &format!("run{at}[slot]"));
        writer.close(1);
    }
}

fn by_pieces(writer: &mut Writer, row: &Row) {
    let lanes = row.vectors.lanes;
    row.open_pieces(writer, lanes, lanes);
    if row.is_short() {
        // The middle of the row, without the tests that its ends need.
        let windows = Windows::new(row);
        let last = format!("width - {}", windows.cells_needed());
        emit!(writer, "if (to - from == {lanes} && from <= {last}) {{");
        windows.open(writer, "from");
        middle(writer, row, &last, |writer| windows.compute(writer, "x"));
        emit!(writer, "if (from == width) break;");
        emit!(writer, "to = from + {lanes};");
        writer.close(1);
    }
    row.place_group(writer, "from");
    row.prefetch(writer);
    row.compute(writer, "x");
    if !row.sweep.is_in_place() {
        return store_all_lanes(writer, row);
    }
    emit!(writer, "if (to - x == {lanes}) {{");
    store_all_lanes(writer, row);
    writer.line("} else {");
    writer.line("for (long long l = from - x; l < (to < width ? to : width) - x; ++l) {");
    for (access, ty, value) in row.stores() {
        writer.line(&store_lane(row, access, ty, &value));
    }
    row.keep_lane_terms(writer);
}

/// The whole vectors from `from` up to the one at `last`. Where loads would wait for the stores of the
/// vector before, those come a pass later.
fn middle(writer: &mut Writer, row: &Row, last: &str, compute: impl Fn(&mut Writer)) {
    let (sweep, lanes) = (row.sweep, row.vectors.lanes);
    let is_late = row.vectors.minds_aliases
        && sweep.is_dense()
        && row.stores().count() <= MOST_LATE_STORES
        && row.strand.follows_own_stores(sweep, lanes);
    let late = || row.stores().enumerate().filter(|_| is_late);
    for (at, (_, ty, _)) in late() {
        let vector = row.lanes.stored_vector(ty);
        emit!(
            writer,
            "{vector} late{at} = {{0}}, nowhere{at}, *target{at} = &nowhere{at};"
        );
    }
    emit!(
        writer,
        "#pragma GCC unroll 2
         for (const long long last = {last}; from <= last; from += {lanes}) {{
             const long long x = from;"
    );
    row.prefetch(writer);
    compute(writer);
    if is_late {
        row.keep_terms(writer, "x");
    } else {
        store_all_lanes(writer, row);
    }
    for (at, (access, _, value)) in late() {
        let pointer = row.pointer(access, "x");
        emit!(
            writer,
            "*target{at} = late{at}, target{at} = (void*)({pointer}), late{at} = {value};"
        );
    }
    writer.close(1);
    for (at, _) in late() {
        emit!(writer, "*target{at} = late{at};");
    }
}

fn store_all_lanes(writer: &mut Writer, row: &Row) {
    row.keep_terms(writer, "x");
    for (access, ty, value) in row.stores() {
        store_vector(writer, row, access, ty, &value);
    }
}

fn store_vector(writer: &mut Writer, row: &Row, access: &Access, ty: Type, value: &str) {
    if row.sweep.is_contiguous(access) {
        let (vector, pointer) = (row.lanes.stored_vector(ty), row.pointer(access, "x"));
        emit!(writer, "*({vector}*)({pointer}) = {value};");
    } else {
        (row.lanes).for_each_lane(writer, &store_lane(row, access, ty, value));
    }
}

fn store_lane(row: &Row, access: &Access, ty: Type, value: &str) -> String {
    let pointer = row.pointer(access, "(x + l)");
    format!("*({ty}_element*)({pointer}) = {value}[l];")
}
