//! The loads and stores of one round.
//!
//! Each load is issued at least a round before its values are needed. It waits in registers, or in the
//! thread's own part of a queue in shared memory. A round's copies to shared memory are awaited as a group.

use super::flow::{Stage, results};
use super::pipeline::Pipeline;
use super::registers::{Round, Zone, stage_name};
use crate::names;
use crate::writer::{Writer, emit, linear, plus};

impl Round<'_> {
    /// The address of a thread's cells of one row in the array that a stage is loaded from.
    fn source(&self, stage: Stage, z: &str, row: i64) -> String {
        let array = names::array(self.printer.kernel, stage.array(self.pass.rule));
        self.address(&array, stage.field, z, row)
    }

    /// Starts to load a row for the round that is `ahead` of `counter`.
    fn load(&self, writer: &mut Writer, stage: Stage, row: i64, counter: &str, ahead: i64) {
        let (field, z) = (
            stage.field,
            plus(counter, ahead - self.pass.flow.behind(stage)),
        );
        let (to, from) = (
            self.waiting(stage, row, counter, ahead),
            self.source(stage, &z, row),
        );
        writer.line(&match (self.zone, self.pass.pipeline.queued) {
            (Zone::Edge, 0) => {
                format!("{to} = Row{field}::load_near<X{field}>({from}, x, is_inside_x);")
            }
            (Zone::Edge, _) => format!(
                "Row{field}::queue_near<Slot{field}, X{field}>({to}, {from}, x, is_inside_x);"
            ),
            (_, 0) => format!("{to} = Row{field}::load({from});"),
            (Zone::Rim, _) => format!("if (is_read) Row{field}::queue<Slot{field}>({to}, {from});"),
            (_, _) => format!("Row{field}::queue<Slot{field}>({to}, {from});"),
        });
    }

    /// Where that row waits.
    fn waiting(&self, stage: Stage, row: i64, counter: &str, ahead: i64) -> String {
        let Pipeline {
            threads,
            lanes,
            rows,
            queued,
            ..
        } = self.pass.pipeline;
        if queued == 0 {
            return format!("{}[{row}]", stage_name(stage));
        }
        let bytes = threads * lanes * stage.size(self.pass.rule);
        let place = format!("(({}) & {})", plus(counter, ahead % queued), queued - 1);
        let start = self.pass.flow.queues[&stage] * threads + row * bytes;
        format!("(char*)shared + {}", linear([(place, rows * bytes)], start))
    }

    /// Starts the loads of the first rounds.
    pub fn load_ahead(&self, writer: &mut Writer) {
        let (flow, pipeline) = (&self.pass.flow, self.pass.pipeline);
        for &stage in flow.loaded.keys().filter(|_| pipeline.queued == 0) {
            let (ty, name) = (self.ty(stage), stage_name(stage));
            emit!(
                writer,
                "Cells<{ty}, {}> {name}[{}];",
                pipeline.lanes,
                pipeline.rows
            );
        }
        self.fetch_frames(writer, "next", 0);
        for ahead in 0..pipeline.copies_ahead() {
            for &stage in flow
                .loaded
                .keys()
                .filter(|_| ahead < pipeline.loads_ahead())
            {
                (0..pipeline.rows).for_each(|row| self.load(writer, stage, row, "next", ahead));
            }
            self.end_copies(writer, "next", ahead);
        }
        if self.has_frames() {
            self.await_copies(writer);
            writer.line("__syncthreads();");
        }
    }

    /// Ends the group of the round that is `ahead` of `counter`. Its frames are for the round after that,
    /// since other threads see them only behind a barrier.
    fn end_copies(&self, writer: &mut Writer, counter: &str, ahead: i64) {
        self.fetch_frames(writer, counter, ahead + 1);
        if self.pass.pipeline.queued > 0 || self.has_frames() {
            writer.line("commit_copies();");
        }
    }

    /// Waits for the oldest group.
    fn await_copies(&self, writer: &mut Writer) {
        if self.pass.pipeline.queued > 0 || self.has_frames() {
            emit!(
                writer,
                "await_copies<{}>();",
                self.pass.pipeline.copies_ahead() - 1
            );
        }
    }

    /// Defines the new plane of each loaded stage, and loads another in its place.
    pub(super) fn take_loaded(&self, writer: &mut Writer) {
        let (flow, pipeline) = (&self.pass.flow, self.pass.pipeline);
        self.await_copies(writer);
        let rows = || {
            flow.loaded
                .keys()
                .flat_map(|&stage| (0..pipeline.rows).map(move |row| (stage, row)))
        };
        rows().for_each(|(stage, row)| self.take_row(writer, stage, row));
        for (stage, row) in rows().filter(|_| self.pass.rule.loops[0].is_some()) {
            self.load(writer, stage, row, "z", pipeline.loads_ahead());
            self.prefetch(writer, stage, row);
        }
        self.end_copies(writer, "z", pipeline.copies_ahead());
    }

    fn take_row(&self, writer: &mut Writer, stage: Stage, row: i64) {
        let mut cells = self.waiting(stage, row, "z", 0);
        if self.pass.pipeline.queued > 0 {
            let (field, taken) = (stage.field, format!("{}_taken{row}", stage_name(stage)));
            emit!(
                writer,
                "const auto {taken} = Slot{field}::load({cells}, threadIdx.x);"
            );
            cells = taken;
        }
        for lane in 0..self.pass.pipeline.lanes {
            self.define(writer, stage, [row, lane], &format!("{cells}.v[{lane}]"));
        }
    }

    /// Asks L2 for a row that a later round loads.
    fn prefetch(&self, writer: &mut Writer, stage: Stage, row: i64) {
        let (pass, field) = (self.pass, stage.field);
        let z = plus("z", pass.pipeline.reach() - pass.flow.behind(stage));
        let mut address = self.source(stage, &z, row);
        if self.zone == Zone::Edge {
            address += &format!(
                " + X{field}::place(x) * {}",
                pass.rule.fields[field].strides[2]
            );
        }
        if pass.pipeline.prefetch > 0 {
            emit!(writer, "prefetch({address});");
        }
    }

    /// Stores the results that follow the level of `time`.
    pub(super) fn store(&self, writer: &mut Writer, time: i64) {
        let (flow, rule, lanes) = (&self.pass.flow, self.pass.rule, self.pass.pipeline.lanes);
        if self.results(time).next().is_none() {
            return;
        }
        let (z, is_stored) = (plus("z", -flow.lag(time)), format!("is_stored{time}"));
        emit!(
            writer,
            "const bool {is_stored} = {z} >= first && {z} < end;"
        );
        self.find_targets(writer, time, &z);
        if !self.has_borders() {
            return self.store_lanes(writer, time, &is_stored, "store");
        }
        let is_whole = format!("{is_stored} && has_all_lanes");
        self.store_lanes(writer, time, &is_whole, "store");
        // The threads in which the sweep begins or ends.
        let (count, tiling) = (rule.counts[2], &self.pass.tiling);
        let mut starts = Vec::from([0, count - 1].map(|x| x - tiling.lane(x, lanes)));
        starts.dedup();
        for x in starts.into_iter().filter(|&x| x < 0 || x + lanes > count) {
            let some = format!("store_some<{}, {}>", (-x).max(0), (count - x).min(lanes));
            emit!(writer, "if ({is_stored} && x == {x}) {{");
            self.store_lanes(writer, time, "true", &some);
            writer.close(1);
        }
    }

    fn results(&self, time: i64) -> impl Iterator<Item = Stage> {
        let (flow, rule, pipeline) = (&self.pass.flow, self.pass.rule, self.pass.pipeline);
        results(rule, pipeline).filter(move |&result| flow.stored_at(rule, result) == time)
    }

    /// Defines where the thread's rows of those go. What is stored lies inside the sweep.
    fn find_targets(&self, writer: &mut Writer, time: i64, z: &str) {
        let rule = self.pass.rule;
        for stage in self.results(time) {
            let (field, back, own) = (stage.field, time - stage.time, stage.array(rule));
            let has_copy = rule.core.iter().any(|core| core.arrays.contains(&own));
            let array = match back {
                _ if has_copy => format!("newer{}", own.0),
                0 => names::array(self.printer.kernel, rule.fields[field].array),
                _ => format!("older{}", Stage { time: -back, field }.array(rule).0),
            };
            let to = self.in_zone(Zone::Inner).address(&array, field, z, 0);
            emit!(writer, "char* const {}_to = {to};", stage_name(stage));
        }
    }

    /// Stores those rows by a `function` of theirs, if a `condition` holds.
    fn store_lanes(&self, writer: &mut Writer, after: i64, condition: &str, function: &str) {
        let (flow, rule, pipeline) = (&self.pass.flow, self.pass.rule, self.pass.pipeline);
        for stage @ Stage { field, time } in self.results(after) {
            for row in 0..pipeline.rows {
                let to = plus(
                    &format!("{}_to", stage_name(stage)),
                    row * rule.fields[field].strides[1],
                );
                let cells = self.row(stage, row, flow.lag(after) - flow.lag(time));
                emit!(
                    writer,
                    "if ({condition} && stores{row}) Row{field}::{function}({to}, {cells});"
                );
            }
        }
    }
}
