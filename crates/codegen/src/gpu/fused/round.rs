//! One round of a fused pass's loop, in which every stage gets a new plane.

use kernroof_ir::{Access, Border, LoopId, ValueId};

use super::flow::{Cell, Ghosts, Stage, cells};
use super::{Pass, Pipeline};
use crate::expression::{Printer, c_type};
use crate::rule::Read;
use crate::walk::Hooks;
use crate::writer::{Writer, emit, linear};

/// Where a round can run. Each is slower than the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Zone {
    /// Far from every border.
    Inner,
    /// Far from the ends of z, in a tile that sticks out over fixed borders. Its loads are those of
    /// an inner round: they run on into the next row or plane, whose values are never used.
    Rim,
    /// Anywhere.
    Edge,
}

#[derive(Clone, Copy)]
pub(super) struct Round<'a> {
    pub pass: &'a Pass<'a>,
    pub printer: Printer<'a>,
    pub zone: Zone,
}

/// A part of an identifier, with `m` for a minus sign.
fn signed(number: i64) -> String {
    number.to_string().replace('-', "m")
}

pub(super) fn stage_name(Stage { time, field }: Stage) -> String {
    format!("f{field}_t{}", signed(time))
}

pub(super) fn name(stage: Stage, [row, lane]: Cell, age: i64) -> String {
    format!(
        "{}_{}_{}_age{age}",
        stage_name(stage),
        signed(row),
        signed(lane)
    )
}

pub(super) fn plus(variable: &str, constant: i64) -> String {
    linear([(variable, 1)], constant)
}

impl Round<'_> {
    pub fn ty(&self, stage: Stage) -> &'static str {
        c_type(self.pass.rule.fields[stage.field].ty)
    }

    /// What lives from round to round.
    pub fn declare_registers(&self, writer: &mut Writer) {
        let flow = &self.pass.flow;
        for (&(stage, cell), &[first, last]) in flow.ages.iter().filter(|it| it.1[1] > it.1[0]) {
            let older = (first + 1..=last).map(|age| name(stage, cell, age) + " = 0");
            emit!(
                writer,
                "{} {};",
                self.ty(stage),
                Vec::from_iter(older).join(", ")
            );
        }
    }

    pub fn print(&self, writer: &mut Writer) {
        let Pass {
            flow,
            pipeline,
            rule,
            ..
        } = self.pass;
        for &stage in flow.loaded.keys() {
            self.take_loaded(writer, stage);
            self.load_ghosts(writer, stage, "z", 1);
            self.exchange(writer, stage);
        }
        for time in 1..=pipeline.depth {
            self.step(writer, time);
            for &(field, _) in &rule.writes {
                self.load_ghosts(writer, Stage { time, field }, "z", 1);
                self.exchange(writer, Stage { time, field });
            }
        }
        self.store(writer);
        for (&(stage, cell), &[first, last]) in flow.ages.iter().filter(|it| it.1[1] > it.1[0]) {
            let shift = |age| {
                format!(
                    "{} = {}",
                    name(stage, cell, age + 1),
                    name(stage, cell, age)
                )
            };
            emit!(
                writer,
                "{};",
                Vec::from_iter((first..last).rev().map(shift)).join(", ")
            );
        }
        if let (_, bytes @ 1..) = flow.slots(rule, *pipeline) {
            emit!(writer, "half = {} - half;", bytes * pipeline.threads);
            emit!(writer, "__syncthreads();");
        }
    }

    /// Defines a cell of a stage's new plane at `z`: as `value`, unless it is a ghost cell.
    pub fn define(&self, writer: &mut Writer, (stage, cell): (Stage, Cell), z: &str, value: &str) {
        let (flow, [row, lane]) = (&self.pass.flow, cell);
        let ghost = flow.ghosts.get(&stage).map(|it| match *it {
            Ghosts::Loaded => format!("{}_ghosts[{row}].v[{lane}]", stage_name(stage)),
            Ghosts::Like(earlier) => name(earlier, cell, flow.behind(stage) - flow.behind(earlier)),
        });
        let value = match (ghost, self.zone) {
            (None, _) | (_, Zone::Inner) => value.into(),
            (Some(ghost), Zone::Rim) => format!(
                "outside >> {} & 1 ? {ghost} : {value}",
                row * self.pass.pipeline.lanes + lane
            ),
            (Some(ghost), Zone::Edge) => format!(
                "{} || X::is_ghost({}) ? {ghost} : {value}",
                Self::is_ghost_row(z, row),
                plus("x", lane)
            ),
        };
        emit!(
            writer,
            "const {} {} = {value};",
            self.ty(stage),
            name(stage, cell, 0)
        );
    }

    /// Fetches the neighbours' cells of a stage, and offers them this thread's.
    fn exchange(&self, writer: &mut Writer, stage: Stage) {
        let Pass {
            flow,
            pipeline,
            rule,
            ..
        } = self.pass;
        let Pipeline {
            rows,
            lanes,
            across,
            threads,
            ..
        } = *pipeline;
        let ((slots, bytes), ty, field) =
            (flow.slots(rule, *pipeline), self.ty(stage), stage.field);
        for (_, row, age) in flow.foreign_rows(*pipeline).filter(|it| it.0 == stage) {
            let slot = slots[&(stage, row.rem_euclid(rows), age - 1)] * threads;
            // At the tile's rim, any thread's row will do.
            let thread = format!(
                "(threadIdx.x + {}) % {threads}",
                (row.div_euclid(rows) * across).rem_euclid(threads)
            );
            let whole = format!("{}_{}", stage_name(stage), signed(row));
            emit!(
                writer,
                "const auto {whole} = Slot{field}::load((char*)shared + half + {slot}, {thread});"
            );
            let each = (0..lanes)
                .map(|lane| format!("{} = {whole}.v[{lane}]", name(stage, [row, lane], age)));
            emit!(writer, "const {ty} {};", Vec::from_iter(each).join(", "));
        }
        for (&(_, row, age), slot) in slots.iter().filter(|it| it.0.0 == stage) {
            let (other_half, cells) = ((bytes + slot) * threads, self.row(stage, row, age));
            emit!(
                writer,
                "Slot{field}::store((char*)shared - half + {other_half}, threadIdx.x, {cells});"
            );
        }
        let is_beside =
            |it: &(&(Stage, Cell), _)| it.0.0 == stage && !(0..lanes).contains(&it.0.1[1]);
        for (&(_, [row, lane]), &[age, _]) in flow.ages.iter().filter(is_beside) {
            let (distance, theirs) = (
                lane.div_euclid(lanes),
                name(stage, [row, lane.rem_euclid(lanes)], age),
            );
            emit!(
                writer,
                "const {ty} {} = beside<{distance}>({theirs});",
                name(stage, [row, lane], age)
            );
        }
    }

    /// Computes the new plane of a step.
    fn step(&self, writer: &mut Writer, time: i64) {
        let Pass {
            flow,
            pipeline,
            rule,
            ..
        } = self.pass;
        let z = plus("z", -time * flow.lag);
        for cell @ [row, lane] in cells(*pipeline) {
            let mut hooks = StageCell {
                round: *self,
                time,
                cell,
                position: [z.clone(), plus("y", row), plus("x", lane)],
                suffix: format!("_{time}_{row}_{lane}"),
            };
            self.printer.walk(writer, &mut hooks);
            for &(field, value) in &rule.writes {
                self.define(
                    writer,
                    (Stage { time, field }, cell),
                    &z,
                    &self.printer.name(value, &hooks.suffix),
                );
            }
        }
    }
}

/// One of a thread's cells in the step `time` of a pass.
struct StageCell<'a> {
    round: Round<'a>,
    time: i64,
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
        let pass = match self.round.zone {
            Zone::Edge => format!("{}0::place({position})", ["Z", "Y", "X"][axis]),
            _ => format!("(long long)({position})"),
        };
        let range = rule.sweep.placement.ranges()[counter.0];
        let text = linear([(pass, range.step)], range.first);
        (self.round.printer).define(writer, value, &self.suffix, &text);
    }

    fn load(&mut self, writer: &mut Writer, value: ValueId, access: &Access) {
        let element = self.element(self.round.pass.rule.reads[access], 0);
        (self.round.printer).define(writer, value, &self.suffix, &element);
    }

    fn compute(&self, writer: &mut Writer, value: ValueId) {
        self.round.printer.compute(writer, value, &self.suffix);
    }
}

impl StageCell<'_> {
    /// What a load finds. At a zero-gradient border it is the nearest cell inside, which is looked
    /// for on the axes from `axis` on.
    fn element(&self, read: Read, axis: usize) -> String {
        let Pass { flow, rule, .. } = self.round.pass;
        let stage = Stage::read(&read, self.time);
        let is_clamped = |&axis: &usize| {
            self.round.zone == Zone::Edge
                && rule.borders[axis] == Border::ZeroGradient
                && read.offset[axis] != 0
        };
        let Some(axis) = (axis..3).find(is_clamped) else {
            let age = self.time * flow.lag - read.offset[0] - flow.behind(stage);
            let [row, lane] = self.cell;
            return name(stage, [row + read.offset[1], lane + read.offset[2]], age);
        };
        let mut nearer = read;
        nearer.offset[axis] -= read.offset[axis].signum();
        format!(
            "({}::has({}) ? {} : {})",
            ["Z", "Y", "X"][axis],
            plus(&self.position[axis], read.offset[axis]),
            self.element(read, axis + 1),
            self.element(nearer, axis)
        )
    }
}
