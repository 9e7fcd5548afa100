//! Vectors with ordinary stores.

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

pub(super) fn loops(writer: &mut Writer, lanes: Lanes, strand: Strand) {
    let mut row = Row::open(writer, lanes, strand);
    let strands = if row.vectors.minds_aliases {
        Strand::all(row.sweep)
    } else {
        vec![row.strand.clone()]
    };
    let depth = writer.depth();
    for strand in strands {
        row.strand = strand;
        writer.line("{");
        // Pairs cannot be stored lane by lane.
        if row.sweep.is_in_place() && (row.is_short() || row.vectors.by_pairs) {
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
    row.keep_terms(writer, "x", 1);
    for (at, (_, _, value)) in row.stores().enumerate() {
        emit!(writer, "held{at}[end] = {value};");
    }
    let parts = row.parts();
    for parts in [parts, 1].into_iter().skip(usize::from(parts == 1)) {
        let last = format!("width - {} - (end ? 1 : {lanes})", parts * lanes);
        middle(writer, row, parts, &last, None);
    }
    writer.close(1);
    writer.lines(&each_end);
    let held = (0..row.stores().count()).map(|at| format!("held{at}[end]"));
    row.store(writer, "x", &Vec::from_iter(held));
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
    row.compute_and_store(writer, "x", 1, &|store, _| {
        let at = row.stores().take_while(|&(own, ..)| own != store).count();
        format!("run{at} + slot")
    });
    writer.close(1);
    for (at, (access, ty, _)) in row.stores().enumerate() {
        each_vector(writer);
        let (vector, pointer) = (row.lanes.stored_vector(ty), row.pointer(access, "x"));
        emit!(writer, "*({vector}*)({pointer}) = run{at}[slot];");
        writer.close(1);
    }
}

fn by_pieces(writer: &mut Writer, row: &Row) {
    let (lanes, parts) = (row.vectors.lanes, row.parts());
    row.open_pieces(writer, lanes, lanes);
    if row.is_short() || parts > 1 {
        // The middle of the row, without the tests that its ends need.
        let windows = Some(Windows::new(row)).filter(|all| parts <= 2 && !all.is_empty());
        let parts = if windows.is_some() { 1 } else { parts };
        let needed = windows
            .as_ref()
            .map_or(parts * lanes, Windows::cells_needed);
        let last = format!("width - {needed}");
        emit!(writer, "if (to - from == {lanes} && from <= {last}) {{");
        if let Some(windows) = &windows {
            windows.open(writer, "from");
        }
        middle(writer, row, parts, &last, windows);
        emit!(writer, "if (from == width) break;");
        emit!(writer, "to = from + {lanes};");
        writer.close(1);
    }
    row.place_group(writer, "from");
    row.prefetch(writer, lanes);
    row.compute(writer, "x");
    if !row.sweep.is_in_place() {
        return store_all_lanes(writer, row);
    }
    emit!(writer, "if (to - x == {lanes}) {{");
    store_all_lanes(writer, row);
    writer.line("} else {");
    writer.line("for (long long l = from - x; l < (to < width ? to : width) - x; ++l) {");
    for (access, ty, value) in row.stores() {
        writer.line(&row.store_lane(access, ty, "x", &value));
    }
    row.keep_lane_terms(writer);
}

/// The passes of so many `parts` from `from` up to the one at `last`. Where loads would wait for the stores
/// of the vector before, those come a pass later.
fn middle(writer: &mut Writer, row: &Row, parts: i64, last: &str, windows: Option<Windows>) {
    let (sweep, lanes) = (row.sweep, row.vectors.lanes);
    let is_late = row.vectors.minds_aliases
        && sweep.is_dense()
        && row.stores().count() <= MOST_LATE_STORES
        && row.strand.follows_own_stores(sweep, lanes);
    // The vectors before a pass's last have been overtaken by its loads already.
    let late = || row.stores_in(parts - 1).enumerate().filter(|_| is_late);
    writer.line("{");
    for (at, (_, ty, _)) in late() {
        let vector = row.lanes.stored_vector(ty);
        emit!(
            writer,
            "{vector} late{at} = {{0}}, nowhere{at}, *target{at} = &nowhere{at};"
        );
    }
    // Once the passes of several parts are done, too few vectors are left to unroll.
    let is_all = parts == 1 && (row.parts() == 1 || !sweep.is_in_place());
    emit!(writer, "#pragma GCC unroll {}", 1 + u8::from(is_all));
    row.open_passes(writer, parts, last);
    if windows.is_none() && !is_late {
        row.compute_and_store(writer, "x", parts, &|store, part| {
            row.pointer(store, &row.cell("x", part))
        });
    } else {
        match windows {
            Some(windows) => windows.compute(writer, "x"),
            None => row.compute_parts(writer, "x", parts, &[]),
        }
        for (at, (access, _, value)) in late() {
            let pointer = row.pointer(access, &row.cell("x", parts - 1));
            emit!(
                writer,
                "*target{at} = late{at}, target{at} = (void*)({pointer}), late{at} = {value};"
            );
        }
        store_parts(writer, row, parts - i64::from(is_late));
    }
    row.keep_terms(writer, "x", parts);
    writer.close(1);
    for (at, _) in late() {
        emit!(writer, "*target{at} = late{at};");
    }
    writer.close(1);
}

fn store_all_lanes(writer: &mut Writer, row: &Row) {
    row.keep_terms(writer, "x", 1);
    store_parts(writer, row, 1);
}

fn store_parts(writer: &mut Writer, row: &Row, parts: i64) {
    for part in 0..parts {
        row.store(writer, &row.cell("x", part), &row.results(part));
    }
}
