//! The code that gives a tile its [ghost cells](super::ghosts).

use kernroof_ir::ArrayId;

use super::flow::Stage;
use super::ghosts::Ring;
use super::registers::{Round, Zone, name, stage_name};
use crate::expression::c_type;
use crate::rule::Field;
use crate::writer::{Writer, emit, list, plus};

impl Round<'_> {
    /// Whether its rounds fetch and read frames.
    pub fn has_frames(&self) -> bool {
        self.has_borders() && !self.pass.ghosts.rings.is_empty()
    }

    /// Finds the thread's own ghost cells, and its share of the frames.
    pub fn find_ghosts(&self, writer: &mut Writer) {
        let (rule, pipeline, ghosts) = (self.pass.rule, self.pass.pipeline, &self.pass.ghosts);
        let [height, width] = self.pass.tiling.size;
        for (axis, name, tile) in [(0, "Z", 1), (1, "Y", height), (2, "X", width)] {
            let layers = ghosts.layers[axis];
            let numbers = list([
                rule.counts[axis],
                layers.below,
                layers.above,
                layers.width,
                tile,
            ]);
            emit!(writer, "using Ghosts{name} = Ghosts<{numbers}>;");
        }
        emit!(
            writer,
            "unsigned ghost_rows = 0;
             for (int row = 0; row < {}; ++row) ghost_rows |= GhostsY::has(y + row) << row;
             ghost_rows = unknown(ghost_rows);",
            pipeline.rows
        );
        for (&(field, ArrayId(array)), Ring { planes, offset, .. }) in &ghosts.rings {
            let Field {
                ty,
                strides: [_, down, along],
                ..
            } = rule.fields[field];
            let (ty, frame) = (c_type(ty), format!("frame{field}_{array}"));
            let numbers = list([ghosts.share, pipeline.threads, *planes]);
            emit!(
                writer,
                "Frame<{ty}, GhostsY, GhostsX, {numbers}> {frame}{{(char*)shared + {offset}}};
                 {frame}.locate<Y{field}, X{field}>(tile_y, tile_x, {down}, {along});"
            );
        }
    }

    /// Starts to copy the frames of the round that is `ahead` of `counter`.
    pub fn fetch_frames(&self, writer: &mut Writer, counter: &str, ahead: i64) {
        let rings = self.pass.ghosts.rings.iter();
        for (&(field, ArrayId(array)), ring) in rings.filter(|_| self.has_frames()) {
            let z = plus(counter, ahead - ring.behind);
            let plane = self.plane(field, &z);
            emit!(
                writer,
                "frame{field}_{array}.fetch({z}, ghosts{array} + ({plane}));"
            );
        }
    }

    /// Overwrites the ghost cells of a stage's new plane.
    pub fn restore_ghosts(&self, writer: &mut Writer, stage: Stage) {
        let (rule, ghosts) = (self.pass.rule, &self.pass.ghosts);
        if !self.has_borders() || !ghosts.stages.contains(&stage) {
            return;
        }
        let (z, ArrayId(array)) = (plus("z", -self.pass.flow.behind(stage)), stage.array(rule));
        let (field, rows) = (stage.field, 0..self.pass.pipeline.rows);
        if self.has_frames() {
            let (frame, own) = (format!("frame{field}_{array}"), stage_name(stage));
            emit!(
                writer,
                "const auto {own}_rows = {frame}.rows({z}, y, in_x);
                 const auto {own}_columns = {frame}.columns({z}, in_y);"
            );
            self.restore_columns(writer, stage);
            self.restore_rows(writer, stage);
        }
        if self.zone == Zone::Rim || ghosts.layers[0].width == 0 {
            return;
        }
        emit!(writer, "if (GhostsZ::has({z})) {{");
        for row in rows {
            let address = self.address(&format!("ghosts{array}"), field, &z, row);
            writer.line("{");
            self.assign_row(
                writer,
                stage,
                row,
                &format!("Row{field}::gather<X{field}>({address}, x)"),
            );
        }
        writer.close(1);
    }

    fn restore_rows(&self, writer: &mut Writer, stage: Stage) {
        let (pass, field, own) = (self.pass, stage.field, stage_name(stage));
        for row in (0..pass.pipeline.rows).filter(|_| pass.ghosts.layers[1].width > 0) {
            // Only at an edge can a thread have rows of both sides.
            let below = match self.zone {
                Zone::Edge => format!("GhostsY::place({}) - GhostsY::place(y)", plus("y", row)),
                _ => row.to_string(),
            };
            let cells = format!("Slot{field}::load_plain({own}_rows + ({below}) * GhostsX::SIZE)");
            emit!(writer, "if (ghost_rows >> {row} & 1) {{");
            self.assign_row(writer, stage, row, &cells);
        }
    }

    /// The lanes that they lie in are the same in all tiles.
    fn restore_columns(&self, writer: &mut Writer, stage: Stage) {
        let (pass, layers) = (self.pass, self.pass.ghosts.layers[2]);
        for (x, place) in layers.places(pass.rule.counts[2]) {
            let lane = pass.tiling.lane(x, pass.pipeline.lanes);
            emit!(writer, "if (x == {}) {{", x - lane);
            for row in 0..pass.pipeline.rows {
                let (cell, at) = (name(stage, [row, lane], 0), row * layers.width + place);
                emit!(writer, "{cell} = {}_columns[{at}];", stage_name(stage));
            }
            writer.close(1);
        }
    }

    /// Gives a row of the new plane these `cells`, and closes the block.
    fn assign_row(&self, writer: &mut Writer, stage: Stage, row: i64, cells: &str) {
        let assign = |lane| format!("{} = cells.v[{lane}]", name(stage, [row, lane], 0));
        let assigned = list((0..self.pass.pipeline.lanes).map(assign));
        emit!(writer, "const auto cells = {cells};\n{assigned};\n}}");
    }
}
