//! The tiled schedule's kernel: each thread loads every element of its tile's neighbourhood once,
//! in packs of up to 16 bytes, and computes its cells from registers.
//!
//! Lanes beyond the ends of a row may read elements that no cell needs, but never outside the
//! array's span: the few packs that could reach past its first or last element are checked.

use std::collections::HashMap;

use kernroof_ir::{Access, LoopId, ValueId};

use super::geometry::{Geometry, Outer};
use super::interleave::define_counter;
use super::launch::{Grid, open_kernel};
use super::partials;
use super::schedule::Tile;
use super::thread::{Cell, Pack, Thread};
use crate::expression::{Printer, c_type};
use crate::names;
use crate::walk::Hooks;
use crate::writer::{Writer, emit, linear, list, plus};

pub(super) fn open(writer: &mut Writer, printer: Printer, tile: Tile) {
    writer.line(include_str!("prelude.cu").trim_end());
    partials::prelude(writer, printer);
    let bounds = list([tile.threads].into_iter().chain(tile.resident_blocks));
    open_kernel(writer, printer, &bounds, printer.sweep.reduces().into());
}

pub(super) fn work(writer: &mut Writer, printer: Printer, tile: Tile) -> Grid {
    let (sweep, thread) = (printer.sweep, &Thread::new(printer.sweep, tile));
    let mut grid = thread.geometry.grid();
    if sweep.reduces() {
        grid = partials::open_turns(writer, printer, grid, tile.turns);
        thread.find_corner(writer, "block", "continue");
    } else {
        thread.find_corner(writer, "blockIdx.x", "return");
    }
    printer.invariants(writer, true);
    if tile.prefetch_ends && !sweep.only_reduces() {
        thread.prefetch_ends(writer);
    }
    if tile.prefetch_tile {
        thread.prefetch_tile(writer);
    }
    let mut hooks = TileCell {
        thread,
        printer,
        cell: Cell::CORNER,
        packs: HashMap::new(),
    };
    for batch in thread.batches() {
        let together = if tile.interleaves {
            batch.len()
        } else {
            tile.lanes as usize
        };
        for cells in batch.chunks(together) {
            for (cell, value) in thread.steps(cells) {
                hooks.cell = cell;
                printer.walk_in_order(writer, &mut hooks, [value].into_iter());
            }
            let terms = cells
                .iter()
                .map(|&cell| (suffix(cell), thread.ownership(&[cell])));
            partials::take(writer, printer, &Vec::from_iter(terms));
        }
        if !sweep.only_reduces() {
            thread.store(writer, printer, &batch);
        }
    }
    partials::close(writer, printer);
    grid
}

fn suffix(Cell { row, lane }: Cell) -> String {
    format!("_{}_{}_{lane}", row[0], row[1])
}

struct TileCell<'a> {
    thread: &'a Thread<'a>,
    printer: Printer<'a>,
    cell: Cell,
    /// The number of each that has been loaded.
    packs: HashMap<Pack, usize>,
}

impl Hooks for TileCell<'_> {
    fn counter(&self, writer: &mut Writer, value: ValueId, counter: LoopId) {
        let (distance, suffix) = (self.thread.distance(self.cell), suffix(self.cell));
        define_counter(writer, self.printer, value, counter, distance, &suffix);
    }

    /// A pack is loaded when the first cell needs it.
    fn load(&mut self, writer: &mut Writer, value: ValueId, access: &Access) {
        let (pack, next) = (self.thread.loaded(access, self.cell), self.packs.len());
        let number = *self.packs.entry(pack.clone()).or_insert(next);
        if number == next {
            let load = self.thread.load(&pack);
            emit!(writer, "const auto pack{number} = {load};");
        }
        let (_, offset) = self.thread.locate(access, self.cell);
        let lane = (offset - pack.bytes.start) / self.printer.sweep.size(access);
        let element = format!("pack{number}.v[{lane}]");
        (self.printer).define(writer, value, &suffix(self.cell), &element);
    }

    fn compute(&self, writer: &mut Writer, value: ValueId) {
        self.printer.compute(writer, value, &suffix(self.cell));
    }
}

impl Thread<'_> {
    /// A thread of `block` that has no cell does `leave`.
    fn find_corner(&self, writer: &mut Writer, block: &str, leave: &str) {
        let geometry = &self.geometry;
        let Geometry {
            counts,
            tile,
            lead,
            strip,
            strips,
            band_blocks,
            threads,
            ..
        } = *geometry;
        let index = if geometry.is_small(self.sweep) {
            "int"
        } else {
            "long long"
        };
        let ([planes, rows, lanes], layers) = (tile, geometry.tiles(0));
        let (per_layer, per_band) = (strips * band_blocks, strips * band_blocks * layers);
        let block = self.find_outer_passes(writer, block, index);
        let passes = (0..geometry.outer.len()).map(|depth| format!("w{depth}"));
        let passes = Vec::from_iter(passes.chain(["z", "y", "x"].map(String::from)));
        emit!(
            writer,
            "const unsigned strip = {block} % {strips}, in_band = {block} / {strips} % {band_blocks};
             const unsigned layer = {block} / {per_layer} % {layers}, band = {block} / {per_band};
             const unsigned {index} in_strip = (unsigned {index})(band * {band_blocks} + in_band) * {threads} + threadIdx.x;
             const {index} own_z = ({index})layer * {planes}, own_y = in_strip / {strip} * {rows};"
        );
        for (axis, name) in ["z", "y"].into_iter().enumerate() {
            let inside = match counts[axis] - tile[axis] {
                last if last % tile[axis] == 0 => format!("own_{name}"),
                last => format!("own_{name} < {last} ? own_{name} : {last}"),
            };
            emit!(writer, "const {index} {name} = {inside};");
        }
        let leads = geometry.outer.iter().map(|outer| outer.lead);
        let lead = linear(passes.iter().zip(leads.chain([lead[0], lead[1]])), lead[2]);
        let (mask, height, [low, high]) = (geometry.granule - 1, counts[1], geometry.x_range());
        emit!(
            writer,
            "const {index} x = ({index})((({index})strip * {strip} + in_strip % {strip}) * {lanes}) - (({lead}) & {mask});
             if (own_y >= {height} || x < {low} || x > {high}) {leave};"
        );
        for (at, stream) in self.streams.iter().enumerate() {
            let strides = stream.outer.iter().copied().chain(stream.strides);
            let offset = linear(passes.iter().zip(strides), 0);
            let array = names::array(self.sweep.placement.kernel(), stream.array);
            emit!(writer, "const {index} at{at} = {offset};");
            emit!(writer, "const auto p{at} = {array} + at{at};");
        }
    }

    /// Defines those of `block`, and gives its number among the blocks that share them. Each strand has as
    /// many blocks as the one that needs most, so some may be left over.
    fn find_outer_passes(&self, writer: &mut Writer, block: &str, index: &str) -> String {
        let (outer, inner) = (&self.geometry.outer, self.geometry.inner_blocks());
        if outer.is_empty() {
            return block.into();
        }
        let mut blocks = inner;
        for (depth, Outer { count, .. }) in outer.iter().enumerate().rev() {
            emit!(
                writer,
                "const {index} w{depth} = {block} / {blocks} % {count};"
            );
            blocks *= count;
        }
        emit!(writer, "if ({block} >= {blocks}u) return;");
        format!("({block} % {inner})")
    }

    fn prefetch_ends(&self, writer: &mut Writer) {
        for row in self.geometry.rows() {
            let first = self.geometry.skew(row);
            let last = first + self.geometry.counts[2] - self.tile.lanes;
            emit!(writer, "if (x <= {first} || x >= {last}) {{");
            for (store, _) in self.sweep.body().stores() {
                let (stream, offset) = self.locate(store, Cell { row, lane: 0 });
                emit!(writer, "prefetch({});", pointer(stream, offset));
            }
            writer.close(1);
        }
    }

    fn prefetch_tile(&self, writer: &mut Writer) {
        for leader in self.sweep.leading_loads() {
            let span = self
                .sweep
                .placement
                .layout(leader.array)
                .span(self.sweep.size(leader) as usize);
            for row in self.geometry.rows() {
                let (stream, offset) = self.locate(leader, Cell { row, lane: 0 });
                let within = format!(
                    "at{stream} >= {} && at{stream} < {}",
                    span.start - offset,
                    span.end - offset
                );
                emit!(
                    writer,
                    "if ({within}) prefetch({});",
                    pointer(stream, offset)
                );
            }
        }
    }

    /// The arguments of the template `Pack`.
    fn shape(&self, pack: &Pack) -> String {
        let ty = self.streams[pack.stream].ty;
        let lanes = (pack.bytes.end - pack.bytes.start) / ty.size() as i64;
        format!("<{}, {lanes}>", c_type(ty))
    }

    /// The expression that loads `pack`.
    fn load(&self, pack: &Pack) -> String {
        let (stream, placement) = (&self.streams[pack.stream], &self.sweep.placement);
        let (start, end, shape) = (pack.bytes.start, pack.bytes.end, self.shape(pack));
        let span = placement.layout(stream.array).span(stream.ty.size());
        let [low, high] = self.geometry.offset_range(&stream.outer, stream.strides);
        let has_wide_form = match stream.ty {
            ty if ty.is_half() => matches!(end - start, 4 | 8),
            ty => ty.is_float() && end - start == ty.size() as i64,
        };
        let pointer = pointer(pack.stream, start);
        if low + start < span.start || high + end > span.end {
            let array = names::array(placement.kernel(), stream.array);
            let offset = plus(&format!("(long long)at{}", pack.stream), start);
            let bounds = list([span.start, span.end]);
            format!("load_within{shape}({array}, {offset}, {bounds})")
        } else if self.tile.wide_fetch && has_wide_form && !self.sweep.may_change(stream.array) {
            format!("load_widely{shape}({pointer})")
        } else {
            format!("*(const Pack{shape}*)({pointer})")
        }
    }

    /// Stores whole rows: in packs if all their cells are the thread's own, and else cell by cell.
    fn store(&self, writer: &mut Writer, printer: Printer, cells: &[Cell]) {
        let (whole, lanes) = (self.ownership(cells), self.tile.lanes as usize);
        if whole.is_empty() {
            return self.store_packs(writer, printer, cells);
        }
        emit!(writer, "if ({whole}) {{");
        self.store_packs(writer, printer, cells);
        if cells.len() > 1 {
            emit!(writer, "}} else {{");
        }
        if cells.len() > lanes {
            (cells.chunks(lanes)).for_each(|row| self.store(writer, printer, row));
        } else if cells.len() > 1 {
            for cell in cells.chunks(1) {
                let own = self.ownership(cell);
                let condition = if own.is_empty() { "true" } else { &own };
                emit!(writer, "if ({condition}) {{");
                self.store_packs(writer, printer, cell);
                writer.close(1);
            }
        }
        writer.close(1);
    }

    /// The condition that all `cells` are in the sweep and no other thread's; empty if they always are.
    fn ownership(&self, cells: &[Cell]) -> String {
        let Geometry { counts, tile, .. } = self.geometry;
        let along = |axis: usize| cells.iter().map(move |&cell| self.distance(cell)[axis]);
        let mut conditions = Vec::new();
        for (axis, name) in ["z", "y"].into_iter().enumerate() {
            let moved_back = (-counts[axis]).rem_euclid(tile[axis]);
            if along(axis).any(|distance| distance < moved_back) {
                conditions.push(format!("{name} == own_{name}"));
            }
        }
        let [low, high] = self.geometry.x_range();
        let first = -along(2).min().unwrap_or(0);
        let last = counts[2] - 1 - along(2).max().unwrap_or(0);
        conditions.extend((first > low).then(|| format!("x >= {first}")));
        conditions.extend((last < high).then(|| format!("x <= {last}")));
        conditions.join(" && ")
    }

    fn store_packs(&self, writer: &mut Writer, printer: Printer, cells: &[Cell]) {
        let mut values = HashMap::new();
        for (store, value) in printer.body.stores() {
            for &cell in cells {
                values.insert(self.locate(store, cell), printer.name(value, &suffix(cell)));
            }
        }
        for pack in self.stored(cells) {
            let offsets = pack.bytes.clone();
            let packed = list(offsets.filter_map(|offset| values.get(&(pack.stream, offset))));
            let (shape, pointer) = (self.shape(&pack), pointer(pack.stream, pack.bytes.start));
            emit!(writer, "*(Pack{shape}*)({pointer}) = {{{{{packed}}}}};");
        }
    }
}

fn pointer(stream: usize, offset: i64) -> String {
    plus(&format!("p{stream}"), offset)
}
