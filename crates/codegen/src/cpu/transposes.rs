//! The functions that turn columns into a vector for each level, and back.
//!
//! Columns lie `apart` bytes from each other, and their levels `pace` bytes. A *square* is the levels that
//! fill one piece of a contiguous column, which shuffles transpose. All else goes element by element.

use kernroof_ir::Type;

use super::components::Pieces;
use super::lanes::Lanes;
use crate::writer::{Writer, emit};

const INLINE: &str = "static inline __attribute__((always_inline)) void";
const STEPS: &str = "long long apart, long long pace";

/// Defines `gather_{ty}` and `scatter_{ty}`, and the same for one square if the type has pieces.
pub(super) fn define(writer: &mut Writer, lanes: Lanes, ty: Type) {
    let (pieces, width) = (Pieces::new(lanes, ty), lanes.vectors.lanes);
    if let Some(pieces) = pieces {
        pieces.define(writer);
        gather_square(writer, lanes, ty, pieces);
        scatter_square(writer, lanes, ty, pieces);
    }
    let (lane, element) = (
        format!("(({ty}_element*)(vectors + n))[l]"),
        format!("*({ty}_element*)(column + n * pace)"),
    );
    // Lanes without a column repeat the last one, so they compute nothing slower than it does.
    let ways = [
        ("gather", width.to_string(), format!("{lane} = {element}")),
        (
            "scatter",
            format!("{width} && l < columns"),
            format!("{element} = {lane}"),
        ),
    ];
    for (way, end, copy) in ways {
        emit!(
            writer,
            "\nstatic __attribute__((noinline)) void {way}_{ty}({}* vectors, char* first, {STEPS}, long long columns, long long levels) {{",
            lanes.stored_vector(ty)
        );
        if let Some(side) = pieces.map(Pieces::length) {
            let size = ty.size();
            // The last square overlaps the one before.
            emit!(
                writer,
                "if (columns >= {width} && levels >= {side} && (pace == {size} || pace == -{size})) {{
                     for (long long next = 0; next < levels; next += {side}) {{
                         const long long n = next < levels - {side} ? next : levels - {side};
                         {way}_square_{ty}(vectors + n, first + n * pace, apart, pace);
                     }}
                     return;
                 }}"
            );
        }
        emit!(
            writer,
            "for (long long l = 0; l < {end}; ++l) {{
                 char* const column = first + (l < columns ? l : columns - 1) * apart;
                 for (long long n = 0; n < levels; ++n) {copy};
             }}
             }}"
        );
    }
}

/// Opens a function for one square. Its elements lie in memory from `near` on, and have the vectors `lowest`,
/// `lowest + up` and so on.
fn open_square(writer: &mut Writer, lanes: Lanes, way: &str, ty: Type, side: i64) {
    emit!(
        writer,
        "\n{INLINE} {way}_square_{ty}({}* vectors, char* first, {STEPS}) {{
             const long long up = pace > 0 ? 1 : -1, lowest = pace > 0 ? 0 : {};
             char* const near = first + lowest * pace;",
        lanes.stored_vector(ty),
        side - 1
    );
}

fn gather_square(writer: &mut Writer, lanes: Lanes, ty: Type, pieces: Pieces) {
    let side = pieces.length();
    open_square(writer, lanes, "gather", ty, side);
    let names = Vec::from_iter((0..side).map(|column| format!("column{column}")));
    for (column, name) in names.iter().enumerate() {
        pieces.load(
            writer,
            name,
            &format!("near + {column} * apart"),
            &format!("{side} * apart"),
        );
    }
    for level in 0..side {
        let places = Vec::from_iter(names.iter().map(|name| (name.clone(), level)));
        emit!(
            writer,
            "vectors[lowest + {level} * up] = {};",
            pieces.picked(&places)
        );
    }
    writer.close(1);
}

fn scatter_square(writer: &mut Writer, lanes: Lanes, ty: Type, pieces: Pieces) {
    let (side, vector) = (pieces.length(), lanes.vector(ty));
    open_square(writer, lanes, "scatter", ty, side);
    for level in 0..side {
        emit!(
            writer,
            "const {vector} level{level} = vectors[lowest + {level} * up];"
        );
    }
    for column in 0..side {
        let places = Vec::from_iter((0..side).map(|level| (format!("level{level}"), column)));
        let picked = pieces.picked(&places);
        emit!(
            writer,
            "store_pieces_{vector}(near + {column} * apart, {side} * apart, {picked});"
        );
    }
    writer.close(1);
}
