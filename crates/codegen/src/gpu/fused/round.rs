//! One round of a fused pass's loop, in which every stage gets a new plane.

use std::collections::BTreeSet;

use kernroof_ir::{Access, Affine, Border, Detour, LoopId, ValueId};

use super::flow::{AgedRow, Cell, Stage, cells};
use super::pass::Pass;
use super::registers::{Round, Zone, name, signed, stage_name, suffix};
use crate::gpu::partials;
use crate::rule::Read;
use crate::walk::Hooks;
use crate::writer::{Writer, emit, linear, list, plus};

impl Round<'_> {
    pub fn print(&self, writer: &mut Writer) {
        let (flow, pipeline) = (&self.pass.flow, self.pass.pipeline);
        let mut fetched = BTreeSet::new();
        if flow.is_backwards {
            for time in (1..=flow.last).rev() {
                self.new_planes(writer, time, &mut fetched);
            }
            self.new_loaded_planes(writer);
        } else {
            self.new_loaded_planes(writer);
            for time in 1..=flow.last {
                self.new_planes(writer, time, &mut fetched);
            }
        }
        self.shift_registers(writer);
        let half = flow.slot_bytes * pipeline.threads;
        if half > 0 {
            emit!(writer, "half = {half} - half;");
        }
        if half > 0 || self.has_frames() {
            writer.line("__syncthreads();");
        }
    }

    fn new_loaded_planes(&self, writer: &mut Writer) {
        self.take_loaded(writer);
        for &stage in self.pass.flow.loaded.keys() {
            self.restore_ghosts(writer, stage);
            self.offer(writer, stage);
        }
    }

    /// Those of a level. The neighbours' cells of some stages have been `fetched` for other levels.
    fn new_planes(&self, writer: &mut Writer, time: i64, fetched: &mut BTreeSet<Stage>) {
        let level = self.pass.rule.level(time);
        let read = BTreeSet::from_iter(level.reads.values().map(|read| Stage::read(read, time)));
        for stage in read.into_iter().filter(|&stage| fetched.insert(stage)) {
            self.fetch(writer, stage);
        }
        self.level(writer, time);
        for &(field, _) in &level.writes {
            self.restore_ghosts(writer, Stage { time, field });
            self.offer(writer, Stage { time, field });
        }
        self.store(writer, time);
    }

    /// Puts the rows of a stage into shared memory that the neighbours need in the next round.
    fn offer(&self, writer: &mut Writer, stage: Stage) {
        let (flow, threads, field) = (&self.pass.flow, self.pass.pipeline.threads, stage.field);
        for (own, slot) in flow.slots.iter().filter(|(row, _)| row.stage == stage) {
            let other_half = format!(
                "(char*)shared - half + {}",
                (flow.slot_bytes + slot) * threads
            );
            let cells = self.row(stage, own.row, own.age);
            emit!(
                writer,
                "Slot{field}::store({other_half}, threadIdx.x, {cells});"
            );
        }
    }

    /// Defines the neighbours' cells of a stage.
    fn fetch(&self, writer: &mut Writer, stage: Stage) {
        let (flow, pipeline, ty) = (&self.pass.flow, self.pass.pipeline, self.ty(stage));
        let (lanes, threads, field) = (pipeline.lanes, pipeline.threads, stage.field);
        let foreign = flow.foreign_rows(pipeline).filter(|row| row.stage == stage);
        for theirs @ AgedRow { row, age, .. } in foreign {
            let slot = flow.slots[&theirs.as_offered(pipeline)] * threads;
            // At the tile's rim, any thread's row will do.
            let owner = (row.div_euclid(pipeline.rows) * pipeline.across).rem_euclid(threads);
            let whole = format!("{}_{}", stage_name(stage), signed(row));
            let unpack = |lane| format!("{} = {whole}.v[{lane}]", name(stage, [row, lane], age));
            let unpacked = list((0..lanes).map(unpack));
            emit!(
                writer,
                "const auto {whole} = Slot{field}::load((char*)shared + half + {slot}, (threadIdx.x + {owner}) % {threads});
                 const {ty} {unpacked};"
            );
        }
        for (&(of, [row, lane]), &[age, _]) in &flow.ages {
            let distance = lane.div_euclid(lanes);
            if of == stage && distance != 0 {
                let [own, theirs] =
                    [lane, lane.rem_euclid(lanes)].map(|at| name(stage, [row, at], age));
                emit!(writer, "const {ty} {own} = beside<{distance}>({theirs});");
            }
        }
    }

    /// Computes the new plane of a level.
    fn level(&self, writer: &mut Writer, time: i64) {
        let (level, leads) = (self.pass.rule.level(time), self.pass.flow.leads(time));
        let z = |lead| plus("z", lead - self.pass.flow.lag(time));
        let mut terms = Vec::new();
        for cell @ [row, lane] in cells(self.pass.pipeline) {
            for lead in leads.all() {
                let mut hooks = StageCell {
                    round: *self,
                    time,
                    lead,
                    cell,
                    position: [z(lead), plus("y", row), plus("x", lane)],
                    suffix: suffix(time, cell, lead),
                };
                (self.printer).walk_only(writer, &mut hooks, |value| leads.defines(value, lead));
            }
            let (suffix, z) = (suffix(time, cell, 0), z(0));
            for &(field, value) in &level.writes {
                self.define(
                    writer,
                    Stage { time, field },
                    cell,
                    &self.printer.name(value, &suffix),
                );
            }
            // Tiles overlap, and a cell's terms count in the one that stores it.
            let mut is_own = format!("stores{row} && {z} >= first && {z} < end");
            if self.has_borders() {
                is_own += &format!(" && X::has({})", plus("x", lane));
            }
            terms.push((suffix, is_own));
        }
        partials::take_among(writer, self.printer, &terms, level.values.clone());
    }
}

/// One of a thread's cells in the level `time` of a pass.
struct StageCell<'a> {
    round: Round<'a>,
    time: i64,
    lead: i64,
    cell: Cell,
    /// Along z, y and x.
    position: [String; 3],
    suffix: String,
}

impl Hooks for StageCell<'_> {
    fn counter(&self, writer: &mut Writer, value: ValueId, counter: LoopId) {
        let rule = self.round.pass.rule;
        let axis = rule.loops.iter().position(|&own| own == Some(counter));
        let axis = axis.unwrap_or(2);
        let position = &self.position[axis];
        // An array that is only read may end before the sweep does.
        let field = (0..rule.fields.len()).find(|&field| rule.changes(field));
        let field = field.unwrap_or_default();
        let pass = match self.round.zone {
            Zone::Core if rule.borders[axis] == Border::Fixed => format!("(long long)({position})"),
            Zone::Edge | Zone::Core => {
                format!("{}{field}::place({position})", ["Z", "Y", "X"][axis])
            }
            _ => format!("(long long)({position})"),
        };
        let range = rule.sweep.placement.ranges()[counter.0];
        let text = linear([(pass, range.step)], range.first);
        (self.round.printer).define(writer, value, &self.suffix, &text);
    }

    fn load(&mut self, writer: &mut Writer, value: ValueId, access: &Access) {
        let read = self.round.pass.rule.level(self.time).reads[access];
        let element = self.unless_beyond(self.element(read, 0), read, access);
        (self.round.printer).define(writer, value, &self.suffix, &element);
    }

    fn compute(&self, writer: &mut Writer, value: ValueId) {
        self.round.printer.compute(writer, value, &self.suffix);
    }
}

impl StageCell<'_> {
    /// Whether a cell of this zone can read across the border of an axis.
    fn meets_border(&self, axis: usize) -> bool {
        self.round.zone == Zone::Edge || (self.round.zone == Zone::Rim && axis > 0)
    }

    /// What a load finds. A border may lead it to another cell, on the axes from `axis` on.
    fn element(&self, read: Read, axis: usize) -> String {
        let Pass { flow, rule, .. } = self.round.pass;
        if axis == 3 {
            let stage = Stage::read(&read, self.time);
            let age = flow.lag(self.time) - self.lead - read.offset[0] - flow.behind(stage);
            let [row, lane] = self.cell;
            return name(stage, [row + read.offset[1], lane + read.offset[2]], age);
        }
        let mut element = self.element(read, axis + 1);
        let detours = self
            .meets_border(axis)
            .then(|| rule.detours(axis, read.offset[axis]));
        for Detour { position, offset } in detours.into_iter().flatten() {
            let mut other = read;
            other.offset[axis] = offset;
            let (own, other) = (&self.position[axis], self.element(other, axis + 1));
            element = format!("({own} == {position} ? {other} : {element})");
        }
        element
    }

    /// The `element` of a `load`, or else the value of the constant border that it reads across.
    fn unless_beyond(&self, mut element: String, read: Read, load: &Access) -> String {
        let (rule, printer) = (self.round.pass.rule, self.round.printer);
        for (along, _) in load.subscripts.iter().flat_map(Affine::counters) {
            if let Some(axis) = rule.loops.iter().position(|&own| own == Some(along))
                && let Some(value) = rule.borders[axis].value_for(printer.kernel, load)
                && self.meets_border(axis)
                && read.offset[axis] != 0
            {
                let wanted = plus(&self.position[axis], read.offset[axis]);
                let (name, value) = (["Z", "Y", "X"][axis], printer.literal(value));
                element = format!("({name}::has({wanted}) ? {element} : {value})");
            }
        }
        element
    }
}
