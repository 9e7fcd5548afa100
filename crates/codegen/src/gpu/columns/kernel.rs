//! Writes the kernel.

use std::ops::Range;

use kernroof_ir::{Access, Address, ArrayId, LoopId, ValueId};

use super::Columns;
use super::lines::Line;
use super::plan::{Plan, Stages};
use crate::carried::Track;
use crate::expression::{Dialect, Printer, c_type};
use crate::gpu::launch::open_kernel;
use crate::names;
use crate::walk::Hooks;
use crate::writer::{Writer, emit, linear, plus};

/// Writes the stages that have these `plans`. The `printer` has the bodies of all.
pub(crate) fn generate(writer: &mut Writer, printer: Printer, plans: &[Plan], lines: &[Line]) {
    if plans.iter().any(|plan| plan.shared_bytes() > 0) {
        writer.line("template <class T, int N> struct alignas(sizeof(T) * N) Pack { T v[N]; };");
        writer.line(include_str!("prelude.cu").trim_end());
    }
    open_kernel(writer, printer, &plans[0].schedule.threads.to_string(), 0);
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

/// A thread's column has the pass `n{loop}` of each other loop, and a cell the pass `level` along it.
#[derive(Clone, Copy)]
struct Code<'a> {
    printer: Printer<'a>,
    plan: &'a Plan<'a>,
    stages: &'a Stages,
    lines: &'a [Line],
}

impl<'a> Code<'a> {
    fn run_stage(&mut self, writer: &mut Writer) {
        self.printer.invariants(writer, true);
        self.start_column(writer);
        let (levels, stretch) = (self.plan.carried.levels(), self.plan.schedule.stretch);
        let index = self.index_type();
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

    fn tracks(self) -> impl Iterator<Item = (usize, &'a Track<'a>)> {
        self.plan.carried.tracks.iter().enumerate()
    }

    /// Those that a thread fetches for itself.
    fn direct_tracks(self) -> impl Iterator<Item = (usize, &'a Track<'a>)> {
        (self.tracks()).filter(|&(at, track)| track.is_fetched() && self.stages.loads[at].is_none())
    }

    /// That of a column's number and of a level. Dividing 64 bits takes several times as long.
    fn index_type(self) -> &'static str {
        let largest = self.plan.carried.columns().max(self.plan.carried.levels());
        if largest < 1 << 30 {
            "unsigned"
        } else {
            "unsigned long long"
        }
    }

    /// Defines the passes of the block's column of this `number`.
    fn find_column(self, writer: &mut Writer, number: &str) {
        let (index, columns) = (self.index_type(), self.plan.schedule.columns);
        emit!(
            writer,
            "const {index} column = ({index})blockIdx.x * {columns} + {number};"
        );
        let (across, mut inner) = (self.plan.carried.across(), 1);
        for (depth, &LoopId(at)) in across.iter().enumerate().rev() {
            let count = self.printer.sweep.placement.ranges()[at].count;
            let wrap = if depth > 0 {
                format!(" % {count}")
            } else {
                String::new()
            };
            emit!(writer, "const long long n{at} = column / {inner}{wrap};");
            inner *= count;
        }
    }

    /// The address that `access` has at this `level` of the column.
    fn address(self, access: &Access, level: &str) -> String {
        let address = self.printer.sweep.placement.address(access);
        self.in_array(access.array, &address, level)
    }

    fn in_array(self, array: ArrayId, address: &Address, level: &str) -> String {
        let pass = |at: usize| {
            if LoopId(at) == self.plan.carried.along {
                format!("(long long)({level})")
            } else {
                format!("n{at}")
            }
        };
        let moves = (0..).map(pass).zip(address.strides.iter().copied());
        let array = names::array(self.printer.kernel, array);
        linear([(array, 1)].into_iter().chain(moves), address.offset)
    }

    /// The element of `access` at this `level` of the thread's own column.
    fn element(self, track: &Track, access: &Access, level: &str) -> String {
        for line in self.lines {
            if let Some([row, slope]) = line.row_of(&self.plan.carried, access) {
                let row = linear([(format!("(int)({level})"), slope)], row);
                return self.kept(line, "threadIdx.x", &row);
            }
        }
        format!("*({}*)({})", c_type(track.ty), self.address(access, level))
    }

    /// The copy of a track's element, in the stage at this `place`, for the block's column of this `number`.
    fn copy(self, track: &Track, place: i64, number: &str, level: &str) -> String {
        let (ty, pitch) = (c_type(track.ty), self.plan.pitch());
        format!(
            "(({ty}*)((char*)shared + {place}))[{number} * {pitch} + (unsigned)({level} - first)]"
        )
    }

    /// A `row` of a line, for the block's column of this `number`.
    fn kept(self, line: &Line, number: &str, row: &str) -> String {
        let (ty, place) = (c_type(line.ty), line.place * self.plan.schedule.columns);
        format!(
            "(({ty}*)((char*)shared + {place}))[{number} * {} + ({row})]",
            line.pitch()
        )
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
        self.find_column(writer, "threadIdx.x");
        emit!(
            writer,
            "const bool has_column = threadIdx.x < {columns} && column < {all};"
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

    fn fetch_batch(self, writer: &mut Writer, start: &str) {
        let levels = self.plan.carried.levels();
        self.open_batch(writer);
        emit!(writer, "if ({start} + b < {levels}) {{");
        for (at, track) in self.direct_tracks() {
            let element = self.element(track, track.leader(), &format!("{start} + b"));
            emit!(writer, "next{at}[b] = {element};");
        }
        writer.close(2);
    }

    /// Opens a loop in which the block's threads share the cells of the stretch, at `number` and `level`.
    fn open_stretch(self, writer: &mut Writer) {
        let Columns {
            columns,
            threads,
            stretch,
            ..
        } = self.plan.schedule;
        emit!(
            writer,
            "#pragma unroll 4
             for (unsigned cell = threadIdx.x; cell < {}; cell += {threads}) {{
                 const unsigned number = cell / {stretch};
                 const {} level = first + cell % {stretch};",
            columns * stretch,
            self.index_type()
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

    fn compute_stretch(&mut self, writer: &mut Writer) {
        let (index, batch) = (self.index_type(), self.plan.schedule.batch);
        let depth = writer.depth();
        emit!(
            writer,
            "#pragma unroll 1
             for ({index} start = first; has_column && start < end; start += {batch}) {{
                 const {index} following = end - start < {batch} ? end : start + {batch};"
        );
        let code = *self;
        let fetched = || code.tracks().filter(|(_, track)| track.is_fetched());
        for (at, track) in fetched() {
            emit!(writer, "{} batch{at}[{batch}];", c_type(track.ty));
        }
        self.open_batch(writer);
        for (at, track) in fetched() {
            let staged = |place| self.copy(track, place, "threadIdx.x", "start + b");
            match self.stages.loads[at].map(staged) {
                Some(copy) => emit!(writer, "batch{at}[b] = start + b < end ? {copy} : 0;"),
                None => emit!(writer, "batch{at}[b] = next{at}[b];"),
            }
        }
        writer.close(1);
        self.fetch_batch(writer, "following");
        self.open_batch(writer);
        emit!(
            writer,
            "const {index} level = start + b;
             if (level < end) {{"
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
            Some(place) => self.copy(track, place, "threadIdx.x", "level"),
            None if track.pace == 0 => format!("last{at}"),
            None => self.element(track, store.access, "level"),
        };
        emit!(writer, "{target} = {};", self.printer.name(stored, ""));
    }
}
