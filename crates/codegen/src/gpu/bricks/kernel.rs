//! Prints the kernel of a brick. Each turn waits for its planes, computes tiles, and stores the results.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use kernroof_ir::{Access, LoopId, ValueId};

use super::Brick;
use super::plan::{Offsets, Plan};
use super::window::{Runs, Slab};
use crate::expression::{Printer, c_type};
use crate::gpu::geometry::common_power_of_two;
use crate::gpu::interleave::{define_counter, in_load_order};
use crate::gpu::launch::{Grid, open_kernel};
use crate::gpu::packs::{Alignment, Elements};
use crate::gpu::schedule::VECTOR_BYTES;
use crate::names;
use crate::sweep::three;
use crate::walk::Hooks;
use crate::writer::{Writer, emit, linear, list, plus};

pub(in crate::gpu) fn open(writer: &mut Writer, printer: Printer, brick: Brick) {
    writer.line(include_str!("../prelude.cu").trim_end());
    writer.line(include_str!("prelude.cu").trim_end());
    open_kernel(writer, printer, &brick.threads.to_string(), 0);
}

pub(in crate::gpu) fn work(writer: &mut Writer, printer: Printer, brick: Brick) -> Grid {
    let plan = &Plan::new(printer.sweep, brick);
    plan.find_brick(writer);
    plan.load_planes(writer, |runs| {
        ("0".into(), runs.old_planes + runs.new_planes)
    });
    printer.invariants(writer, true);
    plan.open_turns(writer);
    plan.open_tiles(writer);
    let cells = plan.tile_cells();
    let mut hooks = BrickCell {
        plan,
        printer,
        cell: [0; 3],
        loaded: plan.offsets(printer.body.loads()),
        packs: HashMap::new(),
    };
    for (cell, value) in in_load_order(plan.sweep, &cells) {
        hooks.cell = cells[cell];
        printer.walk_in_order(writer, &mut hooks, [value].into_iter());
    }
    plan.store_tile(writer, printer, &cells);
    writer.close(1);
    plan.store_planes(writer);
    plan.blocks.grid()
}

fn suffix([z, y, x]: [i64; 3]) -> String {
    format!("_{z}_{y}_{x}")
}

fn pointer(Slab { window, plane }: Slab) -> String {
    format!("p{window}_{plane}")
}

struct BrickCell<'a> {
    plan: &'a Plan<'a>,
    printer: Printer<'a>,
    cell: [i64; 3],
    /// All that a tile loads.
    loaded: Offsets,
    /// The number of each pack that has been loaded, by its start.
    packs: HashMap<(Slab, i64), usize>,
}

impl Hooks for BrickCell<'_> {
    fn counter(&self, writer: &mut Writer, value: ValueId, counter: LoopId) {
        define_counter(
            writer,
            self.printer,
            value,
            counter,
            self.cell,
            &suffix(self.cell),
        );
    }

    fn load(&mut self, writer: &mut Writer, value: ValueId, access: &Access) {
        let (slab, offset) = self.plan.locate(access, self.cell);
        let elements = self.plan.elements(slab, &self.loaded[&slab]);
        let (bytes, next) = (elements.load(offset), self.packs.len());
        let number = *self.packs.entry((slab, bytes.start)).or_insert(next);
        if number == next {
            let pack = self.plan.pack(slab, &bytes);
            emit!(writer, "const auto pack{number} = {pack};");
        }
        let element = format!("pack{number}.v[{}]", (offset - bytes.start) / elements.size);
        (self.printer).define(writer, value, &suffix(self.cell), &element);
    }

    fn compute(&self, writer: &mut Writer, value: ValueId) {
        self.printer.compute(writer, value, &suffix(self.cell));
    }
}

impl Plan<'_> {
    /// Defines its first cell, the cells `begin..end` of its `planes` and `rows` that the sweep has, and its windows.
    fn find_brick(&self, writer: &mut Writer) {
        let ([layers, rows, columns], lead) = (self.blocks.along, self.blocks.lead);
        let ([deep, high, _], step) = (self.brick.cells, self.blocks.step);
        emit!(
            writer,
            "const unsigned column = blockIdx.x % {columns}, row = blockIdx.x / {columns} % {rows}, layer = blockIdx.x / {};
             if (layer >= {layers}) return;
             const long long first_z = (long long)layer * {deep}, first_y = (long long)row * {high};
             const long long first_x = (long long)column * {step} - {lead};
             const int begin = first_x < 0 ? -first_x : 0;",
            columns * rows
        );
        let ends = [
            ("planes", "first_z"),
            ("rows", "first_y"),
            ("end", "first_x"),
        ];
        for (axis, (name, first)) in ends.into_iter().enumerate() {
            let (all, own) = (self.counts[axis], self.brick.cells[axis]);
            emit!(
                writer,
                "const int {name} = {first} + {own} > {all} ? {all} - {first} : {own};"
            );
        }
        for (at, window, runs, start) in self.copies() {
            let corner = ["first_z", "first_y", "first_x"]
                .into_iter()
                .zip(window.strides);
            let shape = [
                runs.rows,
                runs.bytes,
                window.strides[0],
                runs.far,
                runs.near,
            ];
            emit!(
                writer,
                "const Window<{}, {}, {}> window{at} = {{(char*)shared + {start}, (char*){}, {}}};",
                c_type(window.ty),
                list(shape),
                list([runs.slots, runs.slot_bytes, self.brick.threads]),
                names::array(self.sweep.placement.kernel(), window.array),
                linear(corner, runs.start)
            );
        }
    }

    /// `planes` gives a window's first, and their number.
    fn load_planes(&self, writer: &mut Writer, planes: impl Fn(&Runs) -> (String, i64)) {
        for (at, window, runs, _) in self.copies().filter(|(_, window, ..)| window.is_loaded) {
            let span = (self.sweep.placement.layout(window.array)).span(window.ty.size());
            if let (first, count @ 1..) = planes(runs) {
                let bounds = list([span.start, span.end]);
                emit!(writer, "window{at}.load<{count}>({first}, {bounds});");
            }
        }
    }

    fn open_turns(&self, writer: &mut Writer) {
        let (deep, step) = (self.brick.cells[0], self.brick.tile[0]);
        emit!(
            writer,
            "#pragma unroll 1
             for (int own_z = 0; own_z < {deep} && own_z < planes; own_z += {step}) {{
                 wait_for_windows();"
        );
        if deep > step {
            emit!(writer, "if (own_z + {step} < planes) {{");
            self.load_planes(writer, |runs| {
                (plus("own_z", runs.old_planes + step), runs.new_planes)
            });
            writer.close(1);
        }
    }

    /// Opens the loop over a thread's tiles, each with its corner at z, y and x.
    fn open_tiles(&self, writer: &mut Writer) {
        let ([_, rows], threads) = (self.brick.tile, self.brick.threads);
        let [high, wide] = [self.brick.cells[1] / rows, self.brick.cells[2]];
        emit!(
            writer,
            "#pragma unroll 1
             for (unsigned tile = threadIdx.x; tile < {}; tile += {threads}) {{
                 const int own_y = tile / {wide} * {rows}, own_x = tile % {wide};
                 if (own_y >= rows || own_x < begin || own_x >= end) continue;
                 const long long z = first_z + own_z, y = first_y + own_y, x = first_x + own_x;",
            high * wide
        );
        for slab in self.offsets(self.sweep.body().accesses()).into_keys() {
            let (window, runs) = &self.windows[slab.window];
            if window.is_loaded || window.is_stored {
                let plane = linear([("own_z", runs.new_planes.signum())], slab.plane);
                let offset = linear(["own_y", "own_x"].into_iter().zip(runs.strides), 0);
                let (name, at) = (pointer(slab), slab.window);
                emit!(
                    writer,
                    "char* const {name} = window{at}.copy({plane}) + ({offset});"
                );
            }
        }
    }

    /// `offsets` are from a tile's pointer into `slab`.
    fn elements<'a>(&self, slab: Slab, offsets: &'a BTreeSet<i64>) -> Elements<'a> {
        let (window, runs) = &self.windows[slab.window];
        let ([planes, rows], [z, y, x]) = (self.brick.tile, window.strides);
        let moves = [planes * z, rows * y, x];
        let modulus = common_power_of_two(VECTOR_BYTES, moves);
        let address = self.sweep.placement.layout(window.array).address % VECTOR_BYTES as u64;
        let moved = slab.plane * window.strides[0] - self.blocks.lead * window.strides[2];
        let remainder = address as i64 + runs.start + moved;
        Elements {
            offsets,
            size: window.ty.size() as i64,
            alignment: Alignment { modulus, remainder },
        }
    }

    /// These `bytes` from a tile's pointer into `slab`.
    fn pack(&self, slab: Slab, bytes: &Range<i64>) -> String {
        let ty = self.windows[slab.window].0.ty;
        let lanes = (bytes.end - bytes.start) / ty.size() as i64;
        format!(
            "*(Pack<{}, {lanes}>*)({})",
            c_type(ty),
            plus(&pointer(slab), bytes.start)
        )
    }

    fn store_tile(&self, writer: &mut Writer, printer: Printer, cells: &[[i64; 3]]) {
        let is_gathered = |slab: Slab| self.windows[slab.window].0.is_stored;
        let mut gathered = HashMap::new();
        for (store, value) in printer.body.stores() {
            for &cell in cells {
                let ((slab, offset), value) =
                    (self.locate(store, cell), printer.name(value, &suffix(cell)));
                if is_gathered(slab) {
                    gathered.insert((slab, offset), value);
                } else {
                    self.store_cell(writer, store, cell, &value);
                }
            }
        }
        let stored = self.offsets(printer.body.stores().map(|(store, _)| store));
        for (&slab, offsets) in stored.iter().filter(|(slab, _)| is_gathered(**slab)) {
            let elements = self.elements(slab, offsets);
            let mut packs = Vec::from_iter(offsets.iter().map(|&offset| elements.store(offset)));
            packs.dedup();
            for bytes in packs {
                let pack = self.pack(slab, &bytes);
                let values = list(bytes.filter_map(|offset| gathered.get(&(slab, offset))));
                emit!(writer, "{pack} = {{{{{values}}}}};");
            }
        }
    }

    /// Straight to memory, if the sweep has the cell.
    fn store_cell(&self, writer: &mut Writer, store: &Access, cell: [i64; 3], value: &str) {
        let placement = &self.sweep.placement;
        let strides = three(&self.sweep.strides(store), 0);
        let moved: i64 = (0..3).map(|axis| cell[axis] * strides[axis]).sum();
        let corner = linear(["z", "y", "x"].into_iter().zip(strides), 0);
        let array = names::array(placement.kernel(), store.array);
        let address = plus(
            &format!("{array} + ({corner})"),
            placement.address(store).offset + moved,
        );
        let (z, y) = (plus("own_z", cell[0]), plus("own_y", cell[1]));
        let mut own = format!("{z} < planes && {y} < rows");
        if self.blocks.step < self.brick.cells[2] {
            let [size, bytes] = [strides[2], strides[2] * self.blocks.step];
            own += &format!(" && owns_sector<{bytes}>(to, own_x * {size}, column)");
        }
        let ty = c_type(placement.kernel().arrays[store.array.0].element);
        emit!(
            writer,
            "if (char* const to = {address}; {own}) *({ty}*)to = {value};"
        );
    }

    fn store_planes(&self, writer: &mut Writer) {
        let stored = self.copies().filter(|(_, window, ..)| window.is_stored);
        for (number, (at, window, runs, _)) in stored.enumerate() {
            if number == 0 {
                writer.line("__syncthreads();");
            }
            let (count, cell) = (runs.new_planes.max(1), window.strides[2]);
            emit!(
                writer,
                "window{at}.store<{count}>(own_z, planes, rows, begin * {cell}, end * {cell});"
            );
        }
    }
}
