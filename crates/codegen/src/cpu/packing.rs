//! Inputs that do not lie along the rows, copied to the stack so that they do.
//!
//! A transposed source, or one whose components lie side by side, would be gathered anew for each
//! neighbour. A block is cut into tiles instead, which are walked plane by plane. Each plane of such an
//! input is packed once, into a ring of as many planes as the rule reaches. Its rows are then computed
//! as if they were dense, while the next plane is prefetched.

use kernroof_ir::{Access, LoopId, Variable};

use super::components::Component;
use super::lanes::Lanes;
use super::pack::Pack;
use super::schedule::{LINE_BYTES, Vectors};
use super::strands::Strand;
use crate::indexing;
use crate::sweep::{Sweep, divide_up, same_stream};
use crate::writer::{Writer, emit, linear, plus};

/// The bytes of a row that are enough for memory to see it as sequential.
const LONG_RUN_BYTES: i64 = 8192;
const FEWEST_ROWS: i64 = 4;

/// The packs of a strand, with the tiles that they hold. Axes are planes, rows and cells.
#[derive(Clone, Default)]
pub(super) struct Packing {
    packs: Vec<Pack>,
    loops: [Option<LoopId>; 3],
    /// The most rows and cells in a tile.
    tile: [i64; 2],
}

impl Packing {
    /// It has no packs unless the schedule asks for them, and some gain and fit.
    pub fn new(sweep: &Sweep, strand: &Strand, vectors: Vectors) -> Self {
        if vectors.packed_bytes == 0 || sweep.order.len() > 3 {
            return Self::default();
        }
        let mut loads = strand.loads(sweep);
        loads.retain(|load| {
            !sweep.is_contiguous(load) && !sweep.stays_along_row(load) && is_shifted(sweep, load)
        });
        let mut packing = Self {
            loops: loops_for(sweep, &loads),
            ..Self::default()
        };
        loads.into_iter().for_each(|load| packing.add(sweep, load));
        (packing.packs).retain(|pack| pack.is_transposed || pack.lowest != pack.highest);
        match packing.largest_tile(sweep, vectors) {
            Some(tile) => Self { tile, ..packing },
            None => Self::default(),
        }
    }

    fn add(&mut self, sweep: &Sweep, load: &Access) {
        let Component { first, count, .. } = Component::of(sweep, load);
        let Some(at) = self.number_of(sweep, load) else {
            let strides = sweep.placement.address(load).strides;
            let pitch = count * sweep.size(load);
            return self.packs.push(Pack {
                ty: sweep.placement.kernel().arrays[load.array.0].element,
                components: count,
                lowest: [0; 3],
                highest: [0; 3],
                is_transposed: self.loops[1].is_some_and(|rows| strides[rows.0] == pitch),
                origin: first,
            });
        };
        let pack = &mut self.packs[at];
        for (axis, along) in self.loops.into_iter().enumerate() {
            let offset = pack.offset(sweep, load, along);
            pack.lowest[axis] = pack.lowest[axis].min(offset);
            pack.highest[axis] = pack.highest[axis].max(offset);
        }
    }

    /// A transposed tile is about square in bytes, so that both its source and its results are long runs.
    fn largest_tile(&self, sweep: &Sweep, vectors: Vectors) -> Option<[i64; 2]> {
        let count = |axis: usize| {
            self.loops[axis].map_or(1, |along| sweep.placement.ranges()[along.0].count)
        };
        let bytes = |tile| self.packs.iter().map(|pack| pack.bytes(tile)).sum::<i64>();
        let pitches = self.packs.iter().map(|pack| pack.pitch());
        let widest = (LONG_RUN_BYTES / pitches.max()?).min(count(2));
        let unit = 2 * vectors.group.max(16);
        // Rounding lets similar shapes share their code.
        let tallest = self.loops[1].map_or(1, |_| 64 * divide_up(count(1), 64));
        let tile = |units: i64| {
            let cells = units * unit;
            let for_row = bytes([3, cells]) - bytes([1, cells]);
            let rows = 2 * (vectors.packed_bytes - bytes([1, cells])) / for_row;
            [rows.min(tallest), cells]
        };
        let is_tall = |&[rows, cells]: &[i64; 2]| match self.loops[1] {
            _ if rows < 1 => false,
            Some(_) if self.is_transposed() => rows >= cells.min(count(1)),
            Some(_) => rows >= (FEWEST_ROWS * self.reach(1)).min(count(1)),
            None => true,
        };
        let mut tiles = (1..=divide_up(widest, unit)).rev().map(tile);
        tiles
            .find(is_tall)
            .or(Some(tile(1)).filter(|&[rows, _]| rows >= FEWEST_ROWS))
    }

    /// The most passes by which the loads of a pack differ.
    fn reach(&self, axis: usize) -> i64 {
        let spans = self.packs.iter().map(|pack| pack.span(axis));
        spans.max().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.packs.is_empty()
    }

    pub fn is_transposed(&self) -> bool {
        self.packs.iter().any(|pack| pack.is_transposed)
    }

    /// Whether `load` comes from a pack.
    pub fn has(&self, sweep: &Sweep, load: &Access) -> bool {
        self.number_of(sweep, load).is_some()
    }

    fn number_of(&self, sweep: &Sweep, load: &Access) -> Option<usize> {
        let is_own = |pack: &Pack| same_stream(&pack.origin, &Component::of(sweep, load).first);
        self.packs.iter().position(is_own)
    }

    /// The loop that leads to the row which is computed next.
    pub fn next_row(&self) -> Option<LoopId> {
        self.loops[1].or(self.loops[0])
    }

    /// That of a block with the rows of a tile.
    pub fn block_shape(&self, sweep: &Sweep) -> Vec<i64> {
        let most = |(&along, count): (&LoopId, i64)| match self.loops[1] {
            Some(rows) if rows == along => count.min(self.tile[0]),
            _ => count,
        };
        sweep.order.iter().zip(sweep.counts()).map(most).collect()
    }

    /// The address in its pack of `load`, in the row's cell `x`.
    pub fn pointer(&self, sweep: &Sweep, load: &Access, x: &str) -> Option<String> {
        let at = self.number_of(sweep, load)?;
        let pack = &self.packs[at];
        let [plane, row, cell] =
            [0, 1, 2].map(|axis| pack.offset(sweep, load, self.loops[axis]) - pack.lowest[axis]);
        let line = row * pack.components + Component::of(sweep, load).number;
        let (start, size) = (format!("packed{at}_{plane}"), pack.ty.size() as i64);
        let distance = line * pack.line_bytes(self.tile) + (pack.padding() + cell) * size;
        Some(linear([(&*start, 1), (x, size)], distance))
    }

    /// For each pack that lies along the rows: where the cell `x` is a plane further on, and its bytes.
    pub fn ahead(&self, x: &str) -> Vec<(String, i64)> {
        let packs = self.packs.iter().enumerate();
        let own = packs.filter(|(_, pack)| !pack.is_transposed);
        let ahead = |(at, pack): (usize, &Pack)| {
            let pointer = format!("next{at} + row * row_step{at} + {x} * cell_step{at}");
            (pointer, pack.pitch())
        };
        own.map(ahead).collect()
    }

    /// Opens the loops over tiles, planes and rows. Inside them, `width` is the number of cells in a row.
    pub fn open(&self, writer: &mut Writer, lanes: Lanes) {
        let [planes, rows, cells] = self.loops;
        for (at, pack) in self.packs.iter().enumerate() {
            let (count, bytes) = (pack.span(0) + 1, pack.plane_bytes(self.tile));
            let step = |along: Option<LoopId>| {
                along.map_or("0".into(), |along| indexing::step(&pack.origin, along))
            };
            let [plane, row, cell] = self.loops.map(step);
            emit!(
                writer,
                "char pack{at}[{count}][{bytes}] __attribute__((aligned({LINE_BYTES})));
                 const long long plane_step{at} = {plane}, row_step{at} = {row}, cell_step{at} = {cell};"
            );
        }
        open_tiles(writer, rows, "height", self.tile[0]);
        open_tiles(writer, cells, "width", self.tile[1]);
        let first = -self.reach(0);
        let count = planes.map_or("1".into(), |LoopId(at)| format!("end{at} - begin{at}"));
        emit!(
            writer,
            "for (long long plane = {first}; plane < {count}; ++plane) {{"
        );
        if let Some(along @ LoopId(at)) = planes {
            writer.line(&indexing::counter(along, &format!("(begin{at} + plane)")));
        }
        for at in 0..self.packs.len() {
            self.fill(writer, lanes, at);
        }
        writer.line("for (long long row = 0; plane >= 0 && row < height; ++row) {");
        if let Some(along @ LoopId(at)) = rows {
            writer.line(&indexing::counter(along, &format!("(tile{at} + row)")));
        }
        for at in 0..self.packs.len() {
            self.start_row(writer, at);
        }
    }

    /// Packs the furthest plane that the rows of this one need.
    fn fill(&self, writer: &mut Writer, lanes: Lanes, at: usize) {
        let (pack, sweep) = (&self.packs[at], lanes.printer.sweep);
        let steps = ["plane", "row", "cell"].map(|axis| format!("{axis}_step{at}"));
        let corner = [pack.highest[0], pack.lowest[1], pack.lowest[2]];
        let origin = [(indexing::address(sweep, &pack.origin), 1)];
        let source = linear(origin.into_iter().chain(steps.into_iter().zip(corner)), 0);
        let next = match self.loops[0] {
            Some(_) => format!("plane_step{at}"),
            None => format!("width * cell_step{at}"),
        };
        let [planes, rows, cells] = [0, 1, 2].map(|axis| pack.span(axis));
        let (slots, padding) = (planes + 1, pack.padding() * pack.ty.size() as i64);
        emit!(
            writer,
            "const char *const source{at} = {source}, *const next{at} = source{at} + {next};
             if (plane + {planes} >= 0) {{
                 const char* const from = source{at};
                 char* const to = pack{at}[(plane + {planes}) % {slots}] + {padding};
                 const long long rows = height + {rows}, cells = width + {cells}, row_step = row_step{at}, cell_step = cell_step{at};"
        );
        pack.copy(writer, lanes, pack.line_bytes(self.tile));
        writer.close(1);
    }

    /// Defines where a row lies in each plane of a pack, and asks for its share of a transposed one's next.
    fn start_row(&self, writer: &mut Writer, at: usize) {
        let pack = &self.packs[at];
        let (slots, bytes) = (
            pack.span(0) + 1,
            pack.components * pack.line_bytes(self.tile),
        );
        for plane in 0..slots {
            let slot = format!("(unsigned long long)(plane + {plane}) % {slots}");
            emit!(
                writer,
                "const char* const packed{at}_{plane} = pack{at}[{slot}] + row * {bytes};"
            );
        }
        if pack.is_transposed {
            let cells = plus("width", pack.span(2));
            let run = format!("({}) * {}", plus("height", pack.span(1)), pack.pitch());
            emit!(
                writer,
                "for (long long each = ({cells} - 1) / height + 1, cell = row * each; each-- && cell < {cells}; ++cell) {{
                     const unsigned long long run = (unsigned long long)(next{at} + cell * cell_step{at});
                     for (unsigned long long line = run & -{LINE_BYTES}; line < run + {run}; line += {LINE_BYTES}) __builtin_prefetch((char*)line, 0, 2);
                 }}"
            );
        }
    }
}

/// Whether each loop moves `load` by one index of at most one axis, and no two move it along the same. All
/// elements between such loads then lie in their array too.
fn is_shifted(sweep: &Sweep, load: &Access) -> bool {
    let mut loops = Vec::new();
    load.subscripts
        .iter()
        .all(|subscript| match *subscript.terms() {
            [] => true,
            [(Variable::Counter(along), factor)] if !loops.contains(&along) => {
                loops.push(along);
                factor.abs() == 1 && sweep.placement.ranges()[along.0].step.abs() == 1
            }
            _ => false,
        })
}

/// The rows are those along which a load is transposed. Otherwise, two loops have only planes.
fn loops_for(sweep: &Sweep, loads: &[&Access]) -> [Option<LoopId>; 3] {
    let mut outer = sweep.order.clone();
    let cells = outer.pop();
    let transposed = loads.iter().find_map(|load| {
        let pitch = Component::of(sweep, load).count * sweep.size(load);
        let depth = sweep
            .strides(load)
            .iter()
            .position(|&stride| stride == pitch);
        depth.filter(|&depth| depth < outer.len())
    });
    let rows = transposed.or(outer.len().checked_sub(1).filter(|&depth| depth > 0));
    let rows = rows.map(|depth| outer.remove(depth));
    [outer.pop(), rows, cells]
}

/// Opens a loop over even parts of a block, each with `length` passes of a loop from `tile` on.
fn open_tiles(writer: &mut Writer, along: Option<LoopId>, length: &str, most: i64) {
    let Some(along @ LoopId(at)) = along else {
        return emit!(writer, "const long long {length} = 1;");
    };
    emit!(
        writer,
        "for (long long tile{at} = begin{at}, {length}; tile{at} < end{at}; tile{at} += {length}) {{
             {length} = (end{at} - tile{at}) / ((end{at} - tile{at} - 1) / {most} + 1);"
    );
    writer.line(&indexing::counter(along, &format!("tile{at}")));
}
