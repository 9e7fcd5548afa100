//! One row of a vector schedule: its pointers, and the vectors of cells along it.
//!
//! A row is cut into groups at the places where the first store is aligned. The pieces at its ends
//! are shorter than a group, but are computed as whole groups moved inside the row, so that no cell
//! outside it is ever read. Each pass is *responsible* for the cells `from..to`; it may store its
//! other cells too only if a second store of them changes nothing.

use kernroof_ir::{Access, LoopId, Type, ValueId, Variable};

use super::lanes::Lanes;
use super::{Stores, Vectors, open_loops, reading, terms};
use crate::expression::Printer;
use crate::walk::Hooks;
use crate::writer::{Writer, emit, linear};
use crate::{Sweep, indexing};

/// Far enough ahead to cover the latency of memory at full rate.
const PREFETCH_BYTES: i64 = 4096;

pub(super) struct Row<'a> {
    pub sweep: &'a Sweep<'a>,
    pub printer: Printer<'a>,
    pub lanes: Lanes<'a>,
    pub vectors: Vectors,
    inner: LoopId,
    /// The accesses that have a pointer to the start of their row.
    starts: Vec<Access>,
}

impl<'a> Row<'a> {
    /// Opens the loops over rows. Inside them, `width` is the number of cells in a row.
    pub fn open(
        writer: &mut Writer,
        sweep: &'a Sweep,
        printer: Printer<'a>,
        vectors: Vectors,
    ) -> Self {
        let (&inner, outer) = sweep
            .order
            .split_last()
            .expect("a vectorisable sweep has a loop");
        let lanes = Lanes::new(printer, vectors);
        let mut row = Self {
            sweep,
            printer,
            lanes,
            vectors,
            inner,
            starts: Vec::new(),
        };
        lanes.broadcasts(writer);
        let mut outer = outer.to_vec();
        if vectors.planes_inward {
            outer.reverse();
        }
        open_loops(writer, &outer);
        if sweep.only_reduces() {
            reading::segments(printer, vectors).open(writer, printer, inner);
        } else if sweep.reduces() {
            terms::Segments::WHOLE.open(writer, printer, inner);
        } else {
            emit!(
                writer,
                "const long long width = end{0} - begin{0};",
                inner.0
            );
            writer.line(&indexing::counter(inner, &format!("begin{}", inner.0)));
        }
        row.define_pointers(writer);
        row
    }

    /// Whether the body is short enough that a second copy of it costs little time to compile.
    pub fn is_short(&self) -> bool {
        self.printer.body.len() < 100
    }

    /// Neighbours along a contiguous row share a pointer, as they lie at constant distances. In
    /// code for one layout, so do all accesses to an array.
    fn start_of(&self, access: &Access) -> Access {
        let contiguous = self.sweep.is_contiguous(access);
        if contiguous && self.vectors.one_layout {
            let strides = self.sweep.strides(access);
            let is_alike =
                |it: &&Access| it.array == access.array && self.sweep.strides(it) == strides;
            return self
                .printer
                .body
                .accesses()
                .find(is_alike)
                .unwrap_or(access)
                .clone();
        }
        self.without_offset(access)
    }

    /// `access` without its offset along the row, if it is contiguous.
    pub fn without_offset(&self, access: &Access) -> Access {
        let contiguous = self.sweep.is_contiguous(access);
        let subscripts = access.subscripts.iter().map(|subscript| {
            let moves = subscript.coefficient(Variable::Counter(self.inner)) != 0;
            if contiguous && moves {
                subscript.with_constant(0)
            } else {
                subscript.clone()
            }
        });
        Access {
            array: access.array,
            subscripts: subscripts.collect(),
        }
    }

    fn define_pointers(&mut self, writer: &mut Writer) {
        for access in self.printer.body.accesses() {
            let start = self.start_of(access);
            if self.starts.contains(&start) {
                continue;
            }
            let at = self.starts.len();
            emit!(
                writer,
                "char* const row{at} = (char*)({});",
                indexing::address(self.sweep, &start)
            );
            if !self.sweep.is_contiguous(access) {
                emit!(
                    writer,
                    "const long long pitch{at} = {};",
                    indexing::step(access, self.inner)
                );
            }
            self.starts.push(start);
        }
    }

    /// The address of `access` in the row's cell `x`.
    pub fn pointer(&self, access: &Access, x: &str) -> String {
        let start = self.start_of(access);
        let at = self
            .starts
            .iter()
            .position(|it| *it == start)
            .expect("every access has a row");
        if !self.sweep.is_contiguous(access) {
            return format!("row{at} + {x} * pitch{at}");
        }
        let distance = self
            .sweep
            .start(access)
            .wrapping_sub(self.sweep.start(&start)) as i64;
        linear(
            [
                (format!("row{at}").as_str(), 1),
                (x, self.sweep.size(access)),
            ],
            distance,
        )
    }

    /// Each store, with its type and the vector to store.
    pub fn stores(&self) -> impl Iterator<Item = (&Access, Type, String)> {
        let body = self.printer.body;
        body.stores()
            .map(|(access, value)| (access, body[value].ty, self.lanes.stored(value)))
    }

    /// Keeps the terms of the vector of cells at `x`.
    pub fn keep_terms(&self, writer: &mut Writer, x: &str) {
        for (at, it) in self.printer.body.reductions().enumerate() {
            let (vector, term) = (self.lanes.stored_vector(it.ty), self.lanes.stored(it.term));
            emit!(writer, "*({vector}*)(row_terms{at} + {x}) = {term};");
        }
    }

    /// Keeps only those of its lane `l`.
    pub fn keep_lane_terms(&self, writer: &mut Writer) {
        for (at, it) in self.printer.body.reductions().enumerate() {
            let term = self.lanes.stored(it.term);
            emit!(writer, "row_terms{at}[x + l] = {term}[l];");
        }
    }

    /// Opens a loop over pieces `from..to` of `cells` cells, which end where the first store is at
    /// a multiple of `aligned` cells. The last one's `to` may be beyond the row.
    pub fn open_pieces(&self, writer: &mut Writer, cells: i64, aligned: i64) {
        let anchor = self.sweep.anchor();
        if self.sweep.is_contiguous(anchor) {
            let (start, size) = (self.pointer(anchor, "0"), self.sweep.size(anchor));
            emit!(
                writer,
                "long long to = {cells} - (unsigned long long)({start}) / {size} % {aligned};"
            );
        } else {
            emit!(writer, "long long to = {cells};");
        }
        emit!(
            writer,
            "for (long long from = 0; from < width; from = to, to += {cells}) {{"
        );
    }

    /// Defines `x`, where the group for the cells from `from` on starts.
    pub fn place_group(&self, writer: &mut Writer, from: &str) {
        emit!(
            writer,
            "const long long x = {from} < width - {0} ? {from} : width - {0};",
            self.vectors.group
        );
    }

    /// Asks for what the group at `x` will need some way further on.
    pub fn prefetch(&self, writer: &mut Writer) {
        let is_read = self.vectors.stores == Stores::Cached && !self.sweep.is_in_place();
        let stores = self.stores().map(|it| it.0).filter(|_| is_read);
        let streams = self.sweep.leading_loads().into_iter().chain(stores);
        for access in streams.filter(|it| self.vectors.prefetch && self.sweep.is_contiguous(it)) {
            emit!(
                writer,
                "__builtin_prefetch({} + {PREFETCH_BYTES});",
                self.pointer(access, "x")
            );
        }
    }

    /// Computes the vector of cells that starts at `x`.
    pub fn compute(&self, writer: &mut Writer, x: &str) {
        self.compute_rest(writer, x, &[]);
    }

    /// The same, where the `known` values are defined already.
    pub fn compute_rest(&self, writer: &mut Writer, x: &str, known: &[ValueId]) {
        let is_missing = |value| !known.contains(&value);
        (self.printer).walk_only(writer, &mut Vector { row: self, x }, is_missing);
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
        let pointer = row.pointer(access, &format!("({x} + l)"));
        let element = format!("*({}_element*)({pointer})", row.printer.body[value].ty);
        row.lanes.define_by_lane(writer, value, &element);
    }

    fn compute(&self, writer: &mut Writer, value: ValueId) {
        self.row.lanes.compute(writer, value);
    }
}
