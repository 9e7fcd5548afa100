//! The tiled schedule's kernel: each thread loads every element of its tile's neighbourhood once,
//! in packs of up to 16 bytes, and computes its cells from registers.
//!
//! Lanes beyond the ends of a row may read elements that no cell needs, but never outside the
//! array's span: the few packs that could reach past its first or last element are checked.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use kernroof_ir::{Access, ArrayId, LoopId, Type, ValueId, Variable};

use super::geometry::{Geometry, three};
use super::packs::{Alignment, Elements};
use super::schedule::VECTOR_BYTES;
use super::{Grid, Tile, open_kernel, partials};
use crate::expression::{Printer, c_type};
use crate::walk::Hooks;
use crate::writer::{Writer, emit, linear};
use crate::{Sweep, indexing, names};

/// The accesses to one array that move alike, and so lie at constant distances from one pointer.
pub(super) struct Stream {
    pub array: ArrayId,
    ty: Type,
    pub strides: [i64; 3],
    alignment: Alignment,
    /// The offsets of all elements that the tile loads.
    pub loaded: BTreeSet<i64>,
}

impl Stream {
    pub fn elements<'a>(&self, offsets: &'a BTreeSet<i64>) -> Elements<'a> {
        Elements {
            offsets,
            size: self.ty.size() as i64,
            alignment: self.alignment,
        }
    }

    fn pack_parameters(&self, pack: &Range<i64>) -> String {
        format!(
            "<{}, {}>",
            c_type(self.ty),
            (pack.end - pack.start) / self.ty.size() as i64
        )
    }
}

/// A cell of the tile: its plane and row, and its lane.
pub(super) type Cell = ([i64; 2], i64);

pub(super) struct Thread<'a> {
    sweep: &'a Sweep<'a>,
    printer: Printer<'a>,
    pub geometry: Geometry,
    pub streams: Vec<Stream>,
    /// For each access, its stream and its offset in the corner's cell.
    places: HashMap<&'a Access, (usize, i64)>,
    /// The number of each pack that has been loaded, by its stream and offset.
    packs: HashMap<(usize, i64), usize>,
    wide_fetch: bool,
}

pub(super) fn kernel(writer: &mut Writer, sweep: &Sweep, printer: Printer, tile: Tile) -> Grid {
    let mut thread = Thread::new(sweep, printer, tile);
    writer.line(include_str!("prelude.cu").trim_end());
    let mut parameters = indexing::data_parameters(sweep);
    if sweep.reduces() {
        partials::prelude(writer, printer);
        parameters.push(partials::parameter(writer, 1));
    }
    let bounds = tile
        .resident_blocks
        .map_or(String::new(), |blocks| format!(", {blocks}"));
    open_kernel(
        writer,
        sweep,
        &format!("{}{bounds}", tile.threads),
        &parameters,
    );
    let mut grid = thread.geometry.grid();
    if sweep.reduces() {
        grid = partials::open_turns(writer, printer, grid, tile.turns);
        thread.find_corner(writer, "block", "continue");
    } else {
        thread.find_corner(writer, "blockIdx.x", "return");
    }
    printer.invariants(writer, |variable| match variable {
        Variable::Extent(array, axis) => sweep.placement.layout(array).shape[axis].to_string(),
        _ => names::variable(printer.kernel, variable),
    });
    let rows: Vec<_> = thread.geometry.rows().collect();
    if tile.prefetch_ends && !sweep.only_reduces() {
        thread.prefetch_ends(writer, &rows);
    }
    for rows in rows.chunks(if tile.stores_last { rows.len() } else { 1 }) {
        for &row in rows {
            for lane in 0..tile.lanes {
                let (thread, cell) = (&mut thread, (row, lane));
                printer.walk(writer, &mut TileCell { thread, cell });
            }
            let cells = (0..tile.lanes).map(|lane| (row, lane));
            let cells = cells.map(|cell| (suffix(cell), thread.ownership(&[cell])));
            partials::take(writer, printer, &Vec::from_iter(cells));
        }
        if !sweep.only_reduces() {
            thread.store(writer, rows);
        }
    }
    partials::close(writer, printer);
    grid
}

fn suffix(([plane, row], lane): Cell) -> String {
    format!("_{plane}_{row}_{lane}")
}

struct TileCell<'a, 'b> {
    thread: &'b mut Thread<'a>,
    cell: Cell,
}

impl Hooks for TileCell<'_, '_> {
    fn counter(&self, writer: &mut Writer, value: ValueId, counter: LoopId) {
        let Thread { sweep, printer, .. } = *self.thread;
        let outward = sweep.order.iter().rev();
        let axis = 2 - outward.take_while(|&&other| other != counter).count();
        let range = sweep.placement.ranges()[counter.0];
        let first = range.first + range.step * self.thread.distance(self.cell)[axis];
        let pass = format!("(long long){}", ["z", "y", "x"][axis]);
        let text = linear([(pass, range.step)], first);
        printer.define(writer, value, &suffix(self.cell), &text);
    }

    fn load(&mut self, writer: &mut Writer, value: ValueId, access: &Access) {
        let element = self.thread.load(writer, access, self.cell);
        (self.thread.printer).define(writer, value, &suffix(self.cell), &element);
    }

    fn compute(&self, writer: &mut Writer, value: ValueId) {
        (self.thread.printer).compute(writer, value, &suffix(self.cell));
    }
}

impl<'a> Thread<'a> {
    pub fn new(sweep: &'a Sweep, printer: Printer<'a>, tile: Tile) -> Self {
        let geometry = Geometry::new(sweep, tile);
        let (mut streams, mut places) = (Vec::<Stream>::new(), HashMap::new());
        for access in printer.body.accesses() {
            let (array, strides) = (access.array, three(&sweep.strides(access), 0));
            let known = streams
                .iter()
                .position(|it| (it.array, it.strides) == (array, strides));
            let stream = known.unwrap_or_else(|| {
                let (modulus, corner) = geometry.alignment(strides, VECTOR_BYTES);
                let remainder =
                    (sweep.placement.layout(array).address % modulus as u64) as i64 + corner;
                let (ty, alignment) = (
                    printer.kernel.arrays[array.0].element,
                    Alignment { modulus, remainder },
                );
                streams.push(Stream {
                    array,
                    ty,
                    strides,
                    alignment,
                    loaded: BTreeSet::new(),
                });
                streams.len() - 1
            });
            places.insert(access, (stream, sweep.placement.address(access).offset));
        }
        let mut thread = Self {
            sweep,
            printer,
            geometry,
            streams,
            places,
            packs: HashMap::new(),
            wide_fetch: tile.wide_fetch,
        };
        for row in thread.geometry.rows() {
            for (lane, load) in (0..thread.geometry.tile[2])
                .flat_map(|lane| printer.body.loads().map(move |it| (lane, it)))
            {
                let (stream, offset) = thread.locate(load, (row, lane));
                thread.streams[stream].loaded.insert(offset);
            }
        }
        thread
    }

    /// How far `cell` is from the corner along z, y and x.
    fn distance(&self, (row, lane): Cell) -> [i64; 3] {
        [row[0], row[1], lane - self.geometry.skew(row)]
    }

    /// The stream of `access`, and its offset from that stream's pointer in `cell`.
    pub fn locate(&self, access: &Access, cell: Cell) -> (usize, i64) {
        let (stream, offset) = self.places[access];
        let steps = self
            .distance(cell)
            .into_iter()
            .zip(self.streams[stream].strides);
        (
            stream,
            offset + steps.map(|(cells, stride)| cells * stride).sum::<i64>(),
        )
    }

    /// A thread of `block` that has no cell does `leave`.
    fn find_corner(&self, writer: &mut Writer, block: &str, leave: &str) {
        let geometry = &self.geometry;
        let Geometry {
            counts,
            tile,
            lead,
            granule,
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
        let (layers, [low, high]) = (geometry.tiles(0), geometry.x_range());
        emit!(
            writer,
            "const unsigned strip = {block} % {strips}, in_band = {block} / {strips} % {band_blocks};"
        );
        emit!(
            writer,
            "const unsigned layer = {block} / {} % {layers}, band = {block} / {};",
            strips * band_blocks,
            strips * band_blocks * layers
        );
        emit!(
            writer,
            "const unsigned {index} in_strip = (unsigned {index})(band * {band_blocks} + in_band) * {threads} + threadIdx.x;"
        );
        emit!(
            writer,
            "const {index} own_z = ({index})layer * {}, own_y = in_strip / {strip} * {};",
            tile[0],
            tile[1]
        );
        for (axis, name) in ["z", "y"].into_iter().enumerate() {
            match counts[axis] - tile[axis] {
                last if last % tile[axis] == 0 => {
                    emit!(writer, "const {index} {name} = own_{name};")
                }
                last => emit!(
                    writer,
                    "const {index} {name} = own_{name} < {last} ? own_{name} : {last};"
                ),
            }
        }
        let lead = linear([("z", lead[0]), ("y", lead[1])], lead[2]);
        emit!(
            writer,
            "const {index} x = ({index})((({index})strip * {strip} + in_strip % {strip}) * {}) - (({lead}) & {});",
            tile[2],
            granule - 1
        );
        emit!(
            writer,
            "if (own_y >= {} || x < {low} || x > {high}) {leave};",
            counts[1]
        );
        for (at, stream) in self.streams.iter().enumerate() {
            let offset = linear(["z", "y", "x"].into_iter().zip(stream.strides), 0);
            emit!(writer, "const {index} at{at} = {offset};");
            emit!(
                writer,
                "const auto p{at} = {} + at{at};",
                names::array(self.printer.kernel, stream.array)
            );
        }
    }

    fn prefetch_ends(&self, writer: &mut Writer, rows: &[[i64; 2]]) {
        for &row in rows {
            let (skew, lanes) = (self.geometry.skew(row), self.geometry.tile[2]);
            emit!(
                writer,
                "if (x <= {skew} || x >= {}) {{",
                self.geometry.counts[2] - lanes + skew
            );
            for (access, _) in self.printer.body.stores() {
                let (stream, offset) = self.locate(access, (row, 0));
                emit!(
                    writer,
                    "prefetch({});",
                    linear([(format!("p{stream}"), 1)], offset)
                );
            }
            writer.close(1);
        }
    }

    /// The element of `access` in `cell`. Its pack is loaded when the first cell needs it.
    fn load(&mut self, writer: &mut Writer, access: &Access, cell: Cell) -> String {
        let (at, offset) = self.locate(access, cell);
        let stream = &self.streams[at];
        let pack = stream.elements(&stream.loaded).load(offset);
        let next = self.packs.len();
        let number = *self.packs.entry((at, pack.start)).or_insert(next);
        if number == next {
            let span = self
                .sweep
                .placement
                .layout(stream.array)
                .span(stream.ty.size());
            let [low, high] = self.geometry.offset_range(stream.strides);
            let parameters = stream.pack_parameters(&pack);
            let pointer = linear([(format!("p{at}"), 1)], pack.start);
            let is_inside = low + pack.start >= span.start && high + pack.end <= span.end;
            let is_one_float =
                stream.ty.is_float() && pack.end - pack.start == stream.ty.size() as i64;
            let load = if is_inside
                && self.wide_fetch
                && is_one_float
                && !self.sweep.may_change(stream.array)
            {
                format!("load_widely<{}>({pointer})", c_type(stream.ty))
            } else if is_inside {
                format!("*(const Pack{parameters}*)({pointer})")
            } else {
                let array = names::array(self.printer.kernel, stream.array);
                let offset = linear([(format!("(long long)at{at}"), 1)], pack.start);
                format!(
                    "load_within{parameters}({array}, {offset}, {}, {})",
                    span.start, span.end
                )
            };
            emit!(writer, "const auto pack{number} = {load};");
        }
        format!(
            "pack{number}.v[{}]",
            (offset - pack.start) / stream.ty.size() as i64
        )
    }

    /// Stores rows: in packs if all their cells are the thread's own, and else cell by cell.
    fn store(&self, writer: &mut Writer, rows: &[[i64; 2]]) {
        let lanes = self.geometry.tile[2];
        let cells: Vec<Cell> = rows
            .iter()
            .flat_map(|&row| (0..lanes).map(move |lane| (row, lane)))
            .collect();
        let whole = self.ownership(&cells);
        if whole.is_empty() {
            return self.store_cells(writer, &cells);
        }
        emit!(writer, "if ({whole}) {{");
        self.store_cells(writer, &cells);
        if cells.len() > 1 {
            emit!(writer, "}} else {{");
            if rows.len() > 1 {
                rows.iter().for_each(|&row| self.store(writer, &[row]));
            } else {
                for cell in cells {
                    let own = self.ownership(&[cell]);
                    emit!(
                        writer,
                        "if ({}) {{",
                        if own.is_empty() { "true" } else { &own }
                    );
                    self.store_cells(writer, &[cell]);
                    writer.close(1);
                }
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

    fn store_cells(&self, writer: &mut Writer, cells: &[Cell]) {
        for (at, stream) in self.streams.iter().enumerate() {
            let mut values = HashMap::new();
            for (access, value) in self
                .printer
                .body
                .stores()
                .filter(|it| self.places[it.0].0 == at)
            {
                let named = |&cell: &Cell| {
                    (
                        self.locate(access, cell).1,
                        self.printer.name(value, &suffix(cell)),
                    )
                };
                values.extend(cells.iter().map(named));
            }
            let offsets = values.keys().copied().collect();
            let elements = stream.elements(&offsets);
            let mut packs: Vec<_> = offsets
                .iter()
                .map(|&offset| elements.store(offset))
                .collect();
            packs.dedup();
            for pack in packs {
                let packed: Vec<_> = offsets
                    .range(pack.clone())
                    .map(|it| values[it].as_str())
                    .collect();
                let (parameters, pointer) = (
                    stream.pack_parameters(&pack),
                    linear([(format!("p{at}"), 1)], pack.start),
                );
                emit!(
                    writer,
                    "*(Pack{parameters}*)({pointer}) = {{{{{}}}}};",
                    packed.join(", ")
                );
            }
        }
    }
}
