//! One row of a vector schedule: its pointers, and the vectors of cells along it.
//!
//! A row is cut into groups at the places where the first store is aligned. The pieces at its ends
//! are shorter than a group, but are computed as whole groups moved inside the row, so that no cell
//! outside it is ever read. Each pass is *responsible* for the cells `from..to`; it may store its
//! other cells too only if a second store of them changes nothing.

use kernroof_ir::{Access, LoopId, Op, Type, ValueId, Variable};

use super::function::open_loops;
use super::lanes::Lanes;
use super::schedule::{Stores, Vectors};
use super::strands::Strand;
use super::terms;
use crate::indexing;
use crate::sweep::Sweep;
use crate::walk::Hooks;
use crate::writer::{Writer, emit, linear};

/// Far enough ahead to cover the latency of memory at full rate.
const PREFETCH_BYTES: i64 = 4096;

pub(super) struct Row<'a> {
    pub sweep: &'a Sweep<'a>,
    pub lanes: Lanes<'a>,
    pub vectors: Vectors,
    /// What is computed and stored.
    pub strand: Strand,
    inner: LoopId,
    /// The accesses that have a pointer to the start of their row.
    starts: Vec<Access>,
}

impl<'a> Row<'a> {
    /// Opens the loops over rows. Inside them, `width` is the number of cells in a row.
    pub fn open(writer: &mut Writer, lanes: Lanes<'a>) -> Self {
        let (sweep, vectors) = (lanes.printer.sweep, lanes.vectors);
        let mut outer = sweep.order.clone();
        let inner @ LoopId(at) = outer.pop().expect("a vectorisable sweep has a loop");
        if vectors.planes_inward {
            outer.reverse();
        }
        lanes.broadcasts(writer);
        open_loops(writer, &outer);
        if sweep.reduces() {
            terms::open_segments(writer, lanes.printer, inner, vectors.lanes);
        } else {
            emit!(writer, "const long long width = end{at} - begin{at};");
            writer.line(&indexing::counter(inner, &format!("begin{at}")));
        }
        let mut row = Self {
            sweep,
            lanes,
            vectors,
            strand: Strand::whole(sweep),
            inner,
            starts: Vec::new(),
        };
        row.define_pointers(writer);
        row
    }

    /// Whether the body is short enough that a second copy of it costs little time to compile.
    pub fn is_short(&self) -> bool {
        self.strand.len() < 100
    }

    /// Neighbours along a contiguous row share a pointer, as they lie at constant distances. In
    /// code for one layout, so do all accesses to an array.
    fn start_of(&self, access: &Access) -> Access {
        if !self.vectors.one_layout || !self.sweep.is_contiguous(access) {
            return self.without_offset(access);
        }
        let (strides, mut all) = (self.sweep.strides(access), self.sweep.body().accesses());
        let first = all.find(|own| own.array == access.array && self.sweep.strides(own) == strides);
        first.unwrap_or(access).clone()
    }

    /// `access` without its offset along the row, if it is contiguous.
    pub fn without_offset(&self, access: &Access) -> Access {
        let (mut start, is_contiguous) = (access.clone(), self.sweep.is_contiguous(access));
        for subscript in &mut start.subscripts {
            if is_contiguous && subscript.coefficient(Variable::Counter(self.inner)) != 0 {
                *subscript = subscript.with_constant(0);
            }
        }
        start
    }

    fn define_pointers(&mut self, writer: &mut Writer) {
        for access in self.sweep.body().accesses() {
            let start = self.start_of(access);
            if self.starts.contains(&start) {
                continue;
            }
            let (at, address) = (self.starts.len(), indexing::address(self.sweep, &start));
            emit!(writer, "char* const row{at} = (char*)({address});");
            if self.is_loaded_once(access) {
                let ty = self.sweep.placement().kernel().arrays[access.array.0].element;
                emit!(
                    writer,
                    "const {ty}_element same{at} = *({ty}_element*)row{at};"
                );
            }
            if self.sweep.skips_one(access) {
                let pitch = 2 * self.sweep.size(access);
                emit!(writer, "const long long pitch{at} = {pitch};");
            } else if !self.sweep.is_contiguous(access) {
                let pitch = indexing::step(access, self.inner);
                emit!(writer, "const long long pitch{at} = {pitch};");
            }
            self.starts.push(start);
        }
    }

    /// Whether all cells of a row read the same value there.
    fn is_loaded_once(&self, access: &Access) -> bool {
        self.sweep.stays_along_row(access) && !self.sweep.may_change(access.array)
    }

    /// That of the pointer which starts there.
    fn number_of(&self, start: &Access) -> usize {
        self.starts.iter().take_while(|&own| own != start).count()
    }

    /// The address of `access` in the row's cell `x`.
    pub fn pointer(&self, access: &Access, x: &str) -> String {
        let (sweep, start) = (self.sweep, self.start_of(access));
        let at = self.number_of(&start);
        if !sweep.is_contiguous(access) {
            return format!("row{at} + {x} * pitch{at}");
        }
        let distance = sweep.start(access).wrapping_sub(sweep.start(&start)) as i64;
        let row = format!("row{at}");
        linear([(&*row, 1), (x, sweep.size(access))], distance)
    }

    /// Each store, with its type and the vector to store.
    pub fn stores(&self) -> impl Iterator<Item = (&Access, Type, String)> {
        let body = self.sweep.body();
        (body.iter().filter(|&(at, _)| self.strand.has(at))).filter_map(|(_, each)| {
            match &each.op {
                Op::Store(access, value) => {
                    Some((access, body[*value].ty, self.lanes.stored(*value)))
                }
                _ => None,
            }
        })
    }

    /// Keeps the terms of the vector of cells at `x`.
    pub fn keep_terms(&self, writer: &mut Writer, x: &str) {
        for (at, reduce) in self.sweep.body().reductions().enumerate() {
            let (vector, term) = (
                self.lanes.stored_vector(reduce.ty),
                self.lanes.stored(reduce.term),
            );
            emit!(writer, "*({vector}*)(row_terms{at} + {x}) = {term};");
        }
    }

    /// Keeps only those of its lane `l`.
    pub fn keep_lane_terms(&self, writer: &mut Writer) {
        for (at, reduce) in self.sweep.body().reductions().enumerate() {
            let term = self.lanes.stored(reduce.term);
            emit!(writer, "row_terms{at}[x + l] = {term}[l];");
        }
    }

    /// The last of the cells `1..=cells` in which the first store is at a multiple of `aligned` cells.
    pub fn first_cut(&self, cells: i64, aligned: i64) -> String {
        let (anchor, mut first) = (self.sweep.anchor(), cells.to_string());
        if self.sweep.is_contiguous(anchor) {
            let (start, size) = (self.pointer(anchor, "0"), self.sweep.size(anchor));
            first += &format!(" - (unsigned long long)({start}) / {size} % {aligned}");
        }
        first
    }

    /// Opens a loop over pieces `from..to` of `cells` cells, which end where the first store is at
    /// a multiple of `aligned` cells. The last one's `to` may be beyond the row.
    pub fn open_pieces(&self, writer: &mut Writer, cells: i64, aligned: i64) {
        let first = self.first_cut(cells, aligned);
        emit!(
            writer,
            "long long to = {first};
             for (long long from = 0; from < width; from = to, to += {cells}) {{"
        );
    }

    /// Defines `x`, where the group for the cells from `from` on starts.
    pub fn place_group(&self, writer: &mut Writer, from: &str) {
        let last = format!("width - {}", self.vectors.group);
        emit!(
            writer,
            "const long long x = {from} < {last} ? {from} : {last};"
        );
    }

    /// Asks for what the group at `x` will need some way further on.
    pub fn prefetch(&self, writer: &mut Writer) {
        let mut streams = self.sweep.leading_loads();
        if self.vectors.stores == Stores::Cached && !self.sweep.is_in_place() {
            streams.extend(self.sweep.body().stores().map(|(store, _)| store));
        }
        streams.retain(|stream| self.vectors.prefetch && self.sweep.is_contiguous(stream));
        for pointer in streams.iter().map(|stream| self.pointer(stream, "x")) {
            emit!(writer, "__builtin_prefetch({pointer} + {PREFETCH_BYTES});");
        }
    }

    /// Computes the vector of cells that starts at `x`.
    pub fn compute(&self, writer: &mut Writer, x: &str) {
        self.compute_rest(writer, x, &[]);
    }

    /// The same, where the `known` values are defined already.
    pub fn compute_rest(&self, writer: &mut Writer, x: &str, known: &[ValueId]) {
        let is_missing = |value| self.strand.has(value) && !known.contains(&value);
        (self.lanes.printer).walk_only(writer, &mut Vector { row: self, x }, is_missing);
    }
}

/// The cells of a row that start at `x`.
struct Vector<'a> {
    row: &'a Row<'a>,
    x: &'a str,
}

impl Hooks for Vector<'_> {
    fn counter(&self, writer: &mut Writer, value: ValueId, LoopId(at): LoopId) {
        let Self { row, x } = self;
        let counter = if at == row.inner.0 {
            let numbers = row.lanes.numbers(Type::Int64);
            format!("{numbers} * step{at} + (i{at} + {x} * step{at})")
        } else {
            format!("({}){{0}} + i{at}", row.lanes.vector(Type::Int64))
        };
        row.lanes.define(writer, value, &counter);
    }

    fn load(&mut self, writer: &mut Writer, value: ValueId, access: &Access) {
        let Self { row, x } = self;
        if row.sweep.is_contiguous(access) {
            return row.lanes.load(writer, value, &row.pointer(access, x));
        }
        if row.sweep.skips_one(access) {
            let (pointer, size) = (row.pointer(access, x), row.sweep.size(access));
            return row.lanes.load_every_other(writer, value, &pointer, size);
        }
        if row.is_loaded_once(access) {
            let same = format!("same{}", row.number_of(&row.start_of(access)));
            return row.lanes.define_by_lane(writer, value, &same);
        }
        let pointer = row.pointer(access, &format!("({x} + l)"));
        let element = format!("*({}_element*)({pointer})", row.sweep.body()[value].ty);
        row.lanes.define_by_lane(writer, value, &element);
    }

    fn compute(&self, writer: &mut Writer, value: ValueId) {
        self.row.lanes.compute(writer, value);
    }
}
