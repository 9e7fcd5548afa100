//! Writes the kernel.

use std::ops::Range;

use kernroof_ir::{Access, LoopId, ValueId};

use super::Columns;
use super::code::Code;
use super::lines::Line;
use super::plan::Plan;
use crate::expression::{Dialect, Printer, c_type};
use crate::gpu::launch::open_kernel;
use crate::walk::Hooks;
use crate::writer::{Writer, emit, linear, plus};

/// Those of a thread. Elements of under four bytes go through its registers.
const COPIES_IN_FLIGHT: usize = 16;

/// Writes the stages that have these `plans`. The `printer` has the bodies of all.
pub(crate) fn generate(writer: &mut Writer, printer: Printer, plans: &[Plan], lines: &[Line]) {
    if plans.iter().any(|plan| plan.shared_bytes() > 0) {
        writer.line("template <class T, int N> struct alignas(sizeof(T) * N) Pack { T v[N]; };");
        writer.line(include_str!("prelude.cu").trim_end());
    }
    open_kernel(writer, printer, &plans[0].schedule.threads.to_string(), 0);
    choose_column(writer, plans[0].schedule);
    for (number, plan) in plans.iter().enumerate() {
        let mut code = Code {
            printer: Printer::new(Dialect::Cuda, plan.carried.sweep),
            plan,
            stages: &plan.stages(),
            lines,
        };
        if number == 0 && !lines.is_empty() {
            code.load_lines(writer);
        }
        writer.line("{");
        code.run_stage(writer);
        writer.close(1);
        if !lines.is_empty() {
            writer.line("__syncthreads();");
        }
        if number + 1 == plans.len() {
            code.store_lines(writer);
        }
    }
}

/// Defines the number of the thread's `own` column in the block. Where only some warps compute, those differ
/// from block to block, so that they do not all share one scheduler.
fn choose_column(
    writer: &mut Writer,
    Columns {
        columns, threads, ..
    }: Columns,
) {
    if threads == columns {
        return writer.line("const int own = threadIdx.x;");
    }
    emit!(
        writer,
        "const int own = (threadIdx.x + (blockIdx.x * 2654435761u >> 29) * 32) % {threads};"
    );
}

impl Code<'_> {
    fn run_stage(&mut self, writer: &mut Writer) {
        self.printer.invariants(writer, true);
        self.start_column(writer);
        let (levels, stretch) = (self.plan.carried.levels(), self.plan.schedule.stretch);
        let index = self.level_type();
        emit!(
            writer,
            "#pragma unroll 1
             for ({index} first = 0; first < {levels}; first += {stretch}) {{
                 const {index} end = {levels} - first < {stretch} ? {levels} : first + {stretch};"
        );
        self.stage_loads(writer);
        self.compute_stretch(writer);
        self.stage_stores(writer);
        writer.close(1);
        self.end_column(writer);
    }

    /// Has the block's threads `copy` some `rows` of a line, given each one's place in shared memory and its address.
    fn copy_line(
        self,
        writer: &mut Writer,
        line: &Line,
        rows: &Range<i64>,
        copy: fn(&str, &str, &str) -> String,
    ) {
        if rows.is_empty() {
            return;
        }
        let (
            Columns {
                columns, threads, ..
            },
            count,
        ) = (self.plan.schedule, rows.end - rows.start);
        let (number, row) = if self.plan.lies_along(&line.address) {
            (format!("cell / {count}"), format!("cell % {count}"))
        } else {
            (
                format!("threadIdx.x % {columns}"),
                format!("cell / {columns}"),
            )
        };
        emit!(
            writer,
            "#pragma unroll 8
             for (unsigned cell = threadIdx.x; cell < {}; cell += {threads}) {{
                 const unsigned number = {number}, row = {} + {row};",
            columns * count,
            rows.start
        );
        self.find_column(writer, "number");
        let far = self.in_array(line.array, &line.address, "row");
        let statement = copy(c_type(line.ty), &self.kept(line, "number", "row"), &far);
        emit!(
            writer,
            "if (column < {}) {statement}\n}}",
            self.plan.carried.columns()
        );
    }

    fn load_lines(self, writer: &mut Writer) {
        for line in self.lines {
            self.copy_line(writer, line, &line.loaded, |_, near, far| {
                format!("stage(&{near}, {far});")
            });
        }
        writer.line("wait_for_stages();");
    }

    fn store_lines(self, writer: &mut Writer) {
        for line in self.lines {
            self.copy_line(writer, line, &line.stored, |ty, near, far| {
                format!("*({ty}*)({far}) = {near};")
            });
        }
    }

    /// Fills the slots, and starts to fetch the first batch.
    fn start_column(self, writer: &mut Writer) {
        let (all, Columns { columns, batch, .. }) =
            (self.plan.carried.columns(), self.plan.schedule);
        self.find_column(writer, "own");
        emit!(
            writer,
            "const bool has_column = own < {columns} && column < {all};"
        );
        for (at, track) in self.tracks() {
            let ty = c_type(track.ty);
            for lag in 0..track.slots() {
                let first = self.element(track, track.leader(), &(-lag).to_string());
                if track.first_slots().contains(&lag) {
                    emit!(writer, "{ty} slot{at}_{lag} = has_column ? {first} : 0;");
                } else {
                    emit!(writer, "{ty} slot{at}_{lag} = 0;");
                }
            }
            if track.pace == 0 && track.sole_store().is_some() {
                emit!(writer, "{ty} last{at} = 0;");
            }
        }
        for (at, track) in self.direct_tracks() {
            emit!(writer, "{} next{at}[{batch}] = {{}};", c_type(track.ty));
        }
        writer.line("if (has_column) {");
        self.fetch_batch(writer, "0");
        writer.close(1);
    }

    fn open_batch(self, writer: &mut Writer) {
        let batch = self.plan.schedule.batch;
        emit!(
            writer,
            "#pragma unroll
for (int b = 0; b < {batch}; ++b) {{"
        );
    }

    /// Only the last batch of a column tests each level.
    fn fetch_batch(self, writer: &mut Writer, start: &str) {
        if self.direct_tracks().next().is_none() {
            return;
        }
        let (levels, batch) = (self.plan.carried.levels(), self.plan.schedule.batch);
        let branches = [
            (
                format!("if ({start} <= {levels} - {batch}) {{"),
                String::new(),
            ),
            (
                "} else {".to_owned(),
                format!("if ({start} + b < {levels}) "),
            ),
        ];
        for (head, test) in branches {
            writer.line(&head);
            self.open_batch(writer);
            for (at, track) in self.direct_tracks() {
                let element = self.element(track, track.leader(), &format!("{start} + b"));
                emit!(writer, "{test}next{at}[b] = {element};");
            }
            writer.close(1);
        }
        writer.close(1);
    }

    /// Opens a loop in which the block's threads share the cells of the stretch, at `number` and `level`.
    fn open_stretch(self, writer: &mut Writer) {
        let Columns {
            columns,
            threads,
            stretch,
            ..
        } = self.plan.schedule;
        let rounds = (COPIES_IN_FLIGHT / self.stages.loads.iter().flatten().count().max(1)).max(2);
        emit!(
            writer,
            "#pragma unroll {rounds}
             for (unsigned cell = threadIdx.x; cell < {}; cell += {threads}) {{
                 const unsigned number = cell / {stretch};
                 const {} level = first + cell % {stretch};",
            columns * stretch,
            self.level_type()
        );
        self.find_column(writer, "number");
        let all = self.plan.carried.columns();
        emit!(writer, "if (column < {all} && level < end) {{");
    }

    fn stage_loads(self, writer: &mut Writer) {
        if self.stages.loads.iter().all(Option::is_none) {
            return;
        }
        self.open_stretch(writer);
        for (at, track) in self.tracks() {
            if let Some(place) = self.stages.loads[at] {
                let near = self.copy(track, place, "number", "level");
                let far = self.address(track.leader(), "level");
                emit!(writer, "stage(&{near}, {far});");
            }
        }
        writer.close(2);
        writer.line("wait_for_stages();");
    }

    fn stage_stores(self, writer: &mut Writer) {
        if self.stages.bytes == 0 {
            return;
        }
        writer.line("__syncthreads();");
        self.open_stretch(writer);
        for (at, track) in self.tracks() {
            if let Some((place, store)) = self.stages.stores[at].zip(track.sole_store()) {
                let near = self.copy(track, place, "number", "level");
                let far = self.element(track, store.access, "level");
                emit!(writer, "{far} = {near};");
            }
        }
        writer.close(2);
        writer.line("__syncthreads();");
    }

    /// Whole batches test no level, so that the work of their cells can overlap.
    fn compute_stretch(&mut self, writer: &mut Writer) {
        let (index, batch) = (self.level_type(), self.plan.schedule.batch);
        emit!(
            writer,
            "if (has_column) {{
                 {index} start = first;
                 #pragma unroll 1
                 for (; start <= end - {batch}; start += {batch}) {{"
        );
        self.compute_batch(writer, "true", &format!("start + {batch}"));
        writer.lines("}\nif (start < end) {");
        self.compute_batch(writer, "start + b < end", "end");
        writer.close(2);
    }

    /// Computes those cells `b` from `start` on that `exist`, and fetches the batch at the `following` level.
    fn compute_batch(&mut self, writer: &mut Writer, exists: &str, following: &str) {
        let (index, batch) = (self.level_type(), self.plan.schedule.batch);
        let depth = writer.depth();
        let code = *self;
        let fetched = || code.tracks().filter(|(_, track)| track.is_fetched());
        for (at, track) in fetched() {
            emit!(writer, "{} batch{at}[{batch}];", c_type(track.ty));
        }
        self.open_batch(writer);
        for (at, track) in fetched() {
            let staged = |place| self.copy(track, place, "own", "start + b");
            match self.stages.loads[at].map(staged) {
                Some(copy) => emit!(writer, "batch{at}[b] = {exists} ? {copy} : 0;"),
                None => emit!(writer, "batch{at}[b] = next{at}[b];"),
            }
        }
        writer.close(1);
        self.fetch_batch(writer, following);
        self.open_batch(writer);
        emit!(
            writer,
            "const {index} level = start + b;
             if ({exists}) {{"
        );
        for (at, _) in fetched() {
            emit!(writer, "slot{at}_0 = batch{at}[b];");
        }
        code.printer.walk(writer, self);
        let stored = |value| code.printer.name(value, "");
        for statement in self.plan.carried.pass_on("slot", stored) {
            writer.line(&statement);
        }
        writer.close_to(depth);
    }

    /// Writes the elements that all cells of the column share.
    fn end_column(self, writer: &mut Writer) {
        for (at, track) in self.tracks().filter(|(_, track)| track.pace == 0) {
            if let Some(store) = track.sole_store() {
                let element = self.element(track, store.access, "0");
                emit!(writer, "if (has_column) {element} = last{at};");
            }
        }
    }
}

impl Hooks for Code<'_> {
    fn counter(&self, writer: &mut Writer, value: ValueId, counter: LoopId) {
        let range = self.printer.sweep.placement.ranges()[counter.0];
        let pass = if counter == self.plan.carried.along {
            "(long long)level".to_owned()
        } else {
            format!("n{}", counter.0)
        };
        let moved = linear([(pass, range.step)], 0);
        (self.printer).define(writer, value, "", &plus(&moved, range.first));
    }

    fn load(&mut self, writer: &mut Writer, value: ValueId, _: &Access) {
        let (at, load) = self.plan.carried.find(value);
        (self.printer).define(writer, value, "", &format!("slot{at}_{}", load.lag));
    }

    fn compute(&self, writer: &mut Writer, value: ValueId) {
        self.printer.compute(writer, value, "");
    }

    fn store(&self, writer: &mut Writer, value: ValueId, stored: ValueId) {
        let (at, store) = self.plan.carried.find(value);
        let track = &self.plan.carried.tracks[at];
        let target = match self.stages.stores[at] {
            Some(place) => self.copy(track, place, "own", "level"),
            None if track.pace == 0 => format!("last{at}"),
            None => self.element(track, store.access, "level"),
        };
        emit!(writer, "{target} = {};", self.printer.name(stored, ""));
    }
}
