//! One input in a packing: its place on the stack, and the copy to there.
//!
//! A plane of a pack has a *line* for each component of each row.

use kernroof_ir::{Access, LoopId, Type, Variable};

use super::components::{Component, Pieces};
use super::lanes::Lanes;
use super::schedule::LINE_BYTES;
use crate::sweep::{Sweep, divide_up};
use crate::writer::{Writer, emit};

/// The loads of one array that differ only in their offsets, and in components that lie side by side.
#[derive(Clone)]
pub(super) struct Pack {
    /// The first component of a cell that is loaded.
    pub origin: Access,
    pub ty: Type,
    pub components: i64,
    /// The extreme offsets from there, in passes.
    pub lowest: [i64; 3],
    pub highest: [i64; 3],
    /// Whether the next row lies right after each cell.
    pub is_transposed: bool,
}

impl Pack {
    /// The passes of a loop by which `load` is ahead of the origin.
    pub fn offset(&self, sweep: &Sweep, load: &Access, along: Option<LoopId>) -> i64 {
        let Some(along) = along else { return 0 };
        let step = sweep.placement.ranges()[along.0].step;
        let subscripts = load.subscripts.iter().zip(&self.origin.subscripts);
        let ahead = subscripts.map(|(own, origin)| {
            own.coefficient(Variable::Counter(along)) * step * (own.constant() - origin.constant())
        });
        ahead.sum()
    }

    pub fn span(&self, axis: usize) -> i64 {
        self.highest[axis] - self.lowest[axis]
    }

    /// The bytes of a cell.
    pub fn pitch(&self) -> i64 {
        self.components * self.ty.size() as i64
    }

    /// The cells before a line's first, which align the middle of a rule with the tile.
    pub fn padding(&self) -> i64 {
        let cells = LINE_BYTES / self.ty.size() as i64;
        if self.is_transposed {
            0
        } else {
            (-self.span(2) / 2).rem_euclid(cells)
        }
    }

    /// Those of one component of a row.
    pub fn line_bytes(&self, [_, cells]: [i64; 2]) -> i64 {
        in_odd_lines((self.padding() + cells + self.span(2)) * self.ty.size() as i64)
    }

    pub fn plane_bytes(&self, tile: [i64; 2]) -> i64 {
        in_odd_lines((tile[0] + self.span(1)) * self.components * self.line_bytes(tile))
    }

    pub fn bytes(&self, tile: [i64; 2]) -> i64 {
        (self.span(0) + 1) * self.plane_bytes(tile)
    }

    /// Copies so many `rows` and `cells` `from` the array `to` lines that are so many bytes apart.
    pub fn copy(&self, writer: &mut Writer, lanes: Lanes, line: i64) {
        let (ty, size, components) = (self.ty, self.ty.size(), self.components);
        match Pieces::new(lanes, ty) {
            Some(pieces) if self.is_transposed => self.transpose(writer, lanes, pieces, line),
            Some(pieces) if lanes.printer.sweep.is_side_by_side(&self.origin) => {
                self.part(writer, lanes, pieces, line);
            }
            _ => writer.line("{"),
        }
        emit!(
            writer,
            "for (long long x = 0; x < cells; ++x) for (long long y = 0; y < rows; ++y) for (int c = 0; c < {components}; ++c) {{
                 *({ty}_element*)(to + (y * {components} + c) * {line} + x * {size}) = *({ty}_element*)(from + y * row_step + x * cell_step + c * {size});
             }}
             }}"
        );
    }

    /// Fills whole cache lines of a few lines at a time, and opens the branch for a tile that is too small.
    fn transpose(&self, writer: &mut Writer, lanes: Lanes, pieces: Pieces, line: i64) {
        let (size, length) = (self.ty.size() as i64, pieces.length());
        let (cells, lines) = (LINE_BYTES / size, format!("rows * {}", self.components));
        emit!(
            writer,
            "if (cells >= {cells} && {lines} >= {length}) {{
                 for (long long left = 0; left < cells; left += {cells}) for (long long top = 0; top < {lines}; top += {length}) {{
                     const long long y = top < {lines} - {length} ? top : {lines} - {length};
                     #pragma GCC unroll 4
                     for (int part = 0; part < {cells}; part += {}) {{
                         const long long x = (left < cells - {cells} ? left : cells - {cells}) + part;",
            lanes.vectors.lanes
        );
        let names = Vec::from_iter((0..length).map(|cell| format!("column{cell}")));
        for (cell, name) in names.iter().enumerate() {
            let pointer = format!("from + (x + {cell}) * cell_step + y * {size}");
            pieces.load(writer, name, &pointer, &format!("{length} * cell_step"));
        }
        for row in 0..length {
            let places = Vec::from_iter(names.iter().map(|name| (name.clone(), row)));
            let (vector, picked) = (lanes.stored_vector(self.ty), pieces.picked(&places));
            emit!(
                writer,
                "*({vector}*)(to + (y + {row}) * {line} + x * {size}) = {picked};"
            );
        }
        writer.close(2);
        writer.line("} else {");
    }

    /// Gives each component its own line, and opens the branch for a tile that is too small.
    fn part(&self, writer: &mut Writer, lanes: Lanes, pieces: Pieces, line: i64) {
        let (size, count, cells) = (self.ty.size(), self.components, lanes.vectors.lanes);
        emit!(
            writer,
            "if (cells >= {cells}) {{
                 for (long long y = 0; y < rows; ++y) for (long long left = -{}; left < cells; left += {cells}) {{
                     const long long x = left < 0 ? 0 : left < cells - {cells} ? left : cells - {cells};
                     const char* const cell = from + y * row_step + x * {};",
            self.padding() % cells,
            self.pitch()
        );
        let mut loaded = Default::default();
        let parted = |number| {
            let first = self.origin.clone();
            let component = Component {
                first,
                number,
                count,
            };
            pieces.part(writer, &component, ("cell", "piece"), &mut loaded)
        };
        let vector = lanes.stored_vector(self.ty);
        for (number, text) in Vec::from_iter((0..count).map(parted)).iter().enumerate() {
            emit!(
                writer,
                "*({vector}*)(to + (y * {count} + {number}) * {line} + x * {size}) = {text};"
            );
        }
        writer.close(1);
        writer.line("} else {");
    }
}

/// Rounds up so that successive ones use all sets of a cache.
fn in_odd_lines(bytes: i64) -> i64 {
    (divide_up(bytes, LINE_BYTES) | 1) * LINE_BYTES
}
