//! Vectors with ordinary stores.

use kernroof_ir::{Access, Type};

use super::lanes::Lanes;
use super::row::Row;
use super::windows::Windows;
use crate::writer::{Writer, emit};

pub(super) fn loops(writer: &mut Writer, lanes: Lanes) {
    let (row, lanes) = (Row::open(writer, lanes), lanes.vectors.lanes);
    row.open_pieces(writer, lanes, lanes);
    if row.is_short() {
        // The middle of the row, without the tests that its ends need.
        let windows = Windows::new(&row);
        let last = format!("width - {}", windows.cells_needed());
        emit!(writer, "if (to - from == {lanes} && from <= {last}) {{");
        windows.open(writer, "from");
        emit!(writer, "#pragma GCC unroll 2");
        emit!(writer, "for (; from <= {last}; from += {lanes}) {{");
        emit!(writer, "const long long x = from;");
        row.prefetch(writer);
        windows.compute(writer, "x");
        store_all_lanes(writer, &row);
        writer.close(1);
        emit!(writer, "if (from == width) break;");
        emit!(writer, "to = from + {lanes};");
        writer.close(1);
    }
    row.place_group(writer, "from");
    row.prefetch(writer);
    row.compute(writer, "x");
    if !row.sweep.is_in_place() {
        return store_all_lanes(writer, &row);
    }
    emit!(writer, "if (to - x == {lanes}) {{");
    store_all_lanes(writer, &row);
    writer.line("} else {");
    writer.line("for (long long l = from - x; l < (to < width ? to : width) - x; ++l) {");
    for (access, ty, value) in row.stores() {
        writer.line(&store_lane(&row, access, ty, &value));
    }
    row.keep_lane_terms(writer);
}

fn store_all_lanes(writer: &mut Writer, row: &Row) {
    row.keep_terms(writer, "x");
    for (access, ty, value) in row.stores() {
        if row.sweep.is_contiguous(access) {
            let (vector, pointer) = (row.lanes.stored_vector(ty), row.pointer(access, "x"));
            emit!(writer, "*({vector}*)({pointer}) = {value};");
        } else {
            (row.lanes).for_each_lane(writer, &store_lane(row, access, ty, &value));
        }
    }
}

fn store_lane(row: &Row, access: &Access, ty: Type, value: &str) -> String {
    let pointer = row.pointer(access, "(x + l)");
    format!("*({ty}_element*)({pointer}) = {value}[l];")
}
