//! One row of a vector schedule: its pointers, and the vectors of cells along it.
//!
//! A row is cut into groups at the places where the first store is aligned. The pieces at its ends
//! are shorter than a group, but are computed as whole groups moved inside the row, so that no cell
//! outside it is ever read. Each pass is *responsible* for the cells `from..to`; it may store its
//! other cells too only if a second store of them changes nothing.

use std::collections::BTreeSet;

use kernroof_ir::{Access, Affine, LoopId, Op, Type, ValueId, Variable};

use super::components::{Component, Pieces};
use super::function::open_loops;
use super::lanes::Lanes;
use super::packing::Packing;
use super::schedule::{LINE_BYTES, Stores, Vectors};
use super::strands::Strand;
use super::terms;
use crate::indexing;
use crate::sweep::Sweep;
use crate::writer::{Writer, emit, linear, plus};

/// Far enough ahead to cover the latency of memory at full rate.
const PREFETCH_BYTES: i64 = 4096;
/// The same for the stores of many streams. Their loads are left to the processor.
const NEAR_PREFETCH_BYTES: i64 = 256;
/// gcc would take seconds to choose the pointers for a loop of more instructions, so it is not told how
/// that moves.
const LONG_PASS: usize = 400;

pub(super) struct Row<'a> {
    pub sweep: &'a Sweep<'a>,
    pub lanes: Lanes<'a>,
    pub vectors: Vectors,
    /// What is computed and stored.
    pub strand: Strand,
    pub packing: Packing,
    /// The weights that are fetched for each use.
    pub aside: BTreeSet<ValueId>,
    pub inner: LoopId,
    /// The accesses that have a pointer to the start of their row.
    starts: Vec<Access>,
}

impl<'a> Row<'a> {
    /// Opens the loops over rows. Inside them, `width` is the number of cells in a row.
    pub fn open(writer: &mut Writer, lanes: Lanes<'a>, strand: Strand) -> Self {
        let (sweep, vectors) = (lanes.printer.sweep, lanes.vectors);
        let mut outer = sweep.order.clone();
        let inner @ LoopId(at) = outer.pop().expect("a vectorisable sweep has a loop");
        let mut row = Self {
            sweep,
            lanes,
            vectors,
            packing: Packing::new(sweep, &strand, vectors),
            strand,
            aside: BTreeSet::new(),
            inner,
            starts: Vec::new(),
        };
        row.aside = row.set_weights_aside(writer);
        if !row.packing.is_empty() {
            row.packing.open(writer, lanes);
        } else if sweep.only_reduces() {
            terms::open_read_segments(writer, lanes.printer, vectors.lanes);
        } else if sweep.reduces() {
            open_rows(writer, &outer, vectors.planes);
            terms::open_segments(writer, lanes.printer, inner);
        } else {
            open_rows(writer, &outer, vectors.planes);
            emit!(writer, "const long long width = end{at} - begin{at};");
            writer.line(&indexing::counter(inner, &format!("begin{at}")));
        }
        row.define_pointers(writer);
        row
    }

    /// Whether the body is short enough that a second copy of it costs little time to compile.
    pub fn is_short(&self) -> bool {
        self.strand.len() < 100
    }

    /// How the vector of `access` is shuffled out of its cells, or into them.
    pub fn pieces(&self, access: &Access) -> Option<(Pieces<'a>, Component)> {
        let ty = self.sweep.placement().kernel().arrays[access.array.0].element;
        Pieces::new(self.lanes, ty).zip(Component::in_row(self.sweep, access))
    }

    /// Whether `load` needs no loop over the lanes.
    pub fn loads_vectors(&self, load: &Access) -> bool {
        self.sweep.is_contiguous(load)
            || self.packing.has(self.sweep, load)
            || self.pieces(load).is_some()
            || self.sweep.skips_one(load)
            || self.is_loaded_once(load)
    }

    /// Neighbours along a row without gaps share a pointer, as they lie at constant distances. In
    /// code for one layout, so do all accesses to an array.
    fn start_of(&self, access: &Access) -> Access {
        if !self.vectors.one_layout || self.sweep.pitch(access).is_none() {
            return self.without_offset(access);
        }
        let strides = self.sweep.strides(access);
        let is_alike =
            |own: &Access| own.array == access.array && self.sweep.strides(own) == strides;
        let first = self.starts.iter().find(|own| is_alike(own));
        first.unwrap_or(access).clone()
    }

    /// `access` without its offset along the row, if that has no gaps.
    pub fn without_offset(&self, access: &Access) -> Access {
        if self.sweep.pitch(access).is_none() {
            return access.clone();
        }
        let cell = Component::in_row(self.sweep, access);
        let mut start = cell.map_or_else(|| access.clone(), |component| component.first);
        for subscript in &mut start.subscripts {
            if subscript.coefficient(Variable::Counter(self.inner)) != 0 {
                *subscript = subscript.with_constant(0);
            }
        }
        start
    }

    fn define_pointers(&mut self, writer: &mut Writer) {
        for (access, is_store) in self.strand.accesses(self.sweep).collect::<Vec<_>>() {
            let start = self.start_of(access);
            if self.starts.contains(&start) || !is_store && self.packing.has(self.sweep, access) {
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
            if self.sweep.pitch(access).is_none() {
                let pitch = if self.sweep.skips_one(access) {
                    (2 * self.sweep.size(access)).to_string()
                } else {
                    indexing::step(access, self.inner)
                };
                emit!(writer, "const long long pitch{at} = {pitch};");
            }
            self.starts.push(start);
        }
    }

    /// The name of the value that all cells of a row read there, if they do.
    pub fn loaded_once(&self, load: &Access) -> Option<String> {
        (self.is_loaded_once(load)).then(|| format!("same{}", self.number_of(&self.start_of(load))))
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
        let Some(pitch) = self.sweep.pitch(access) else {
            return format!("row{at} + {x} * pitch{at}");
        };
        let distance = sweep.start(access).wrapping_sub(sweep.start(&start)) as i64;
        let row = format!("row{at}");
        linear([(&*row, 1), (x, pitch)], distance)
    }

    /// The first cell of a `part` of the pass at `x`.
    pub fn cell(&self, x: &str, part: i64) -> String {
        match part {
            0 => x.to_owned(),
            _ => format!("({})", plus(x, part * self.vectors.lanes)),
        }
    }

    /// Each store, with its type and the vector to store.
    pub fn stores(&self) -> impl Iterator<Item = (&Access, Type, String)> {
        self.stores_in(0)
    }

    /// The same for one `part` of a pass.
    pub fn stores_in(&self, part: i64) -> impl Iterator<Item = (&Access, Type, String)> {
        let (body, lanes) = (self.sweep.body(), self.lanes.in_part(part));
        (body.iter().filter(|&(at, _)| self.strand.has(at))).filter_map(
            move |(_, each)| match &each.op {
                Op::Store(access, value) => Some((access, body[*value].ty, lanes.stored(*value))),
                _ => None,
            },
        )
    }

    /// Stores a vector for each of [`Self::stores`] to the cells at `x`.
    pub fn store(&self, writer: &mut Writer, x: &str, vectors: &[String]) {
        self.store_at(writer, x, vectors, |store| self.pointer(store, x));
    }

    /// The same, but those that leave no gaps go to the `place` of their cells' first component.
    pub fn store_at(
        &self,
        writer: &mut Writer,
        x: &str,
        vectors: &[String],
        place: impl Fn(&Access) -> String,
    ) {
        let stores = self.stores();
        let components = Vec::from_iter(stores.map(|(store, ..)| Some(self.pieces(store)?.1)));
        for ((store, ty, _), vector) in self.stores().zip(vectors) {
            if self.sweep.is_contiguous(store) {
                let ty = self.lanes.stored_vector(ty);
                emit!(writer, "*({ty}*)({}) = {vector};", place(store));
            } else if let Some((pieces, component)) = self.pieces(store)
                && let Some(cell) = component.whole_cell(&components)
            {
                if component.number == 0 {
                    let cell = Vec::from_iter(cell.into_iter().map(|at| &*vectors[at]));
                    pieces.join(writer, &cell, &place(store));
                }
            } else if let Some([first, second]) = self.pair_of(store) {
                if self.stores().nth(first).is_some_and(|own| own.0 == store) {
                    let pair = [&*vectors[first], &*vectors[second]];
                    (self.lanes).store_in_turns(writer, ty, pair, &self.pointer(store, x));
                }
            } else {
                (self.lanes).for_each_lane(writer, &self.store_lane(store, ty, x, vector));
            }
        }
    }

    /// The places among the stores of `store` and another, if together they leave no gaps along the row,
    /// as those of a field that is twice as fine do.
    fn pair_of(&self, store: &Access) -> Option<[usize; 2]> {
        let (sweep, inner) = (self.sweep, Variable::Counter(self.inner));
        let is_fine = |own: &Affine| own.coefficient(inner) == 2;
        let axis =
            (store.subscripts.iter().position(is_fine)).filter(|_| sweep.skips_one(store))?;
        let place = |distance: i64| {
            let (mut other, own) = (store.clone(), &store.subscripts[axis]);
            other.subscripts[axis] = own.with_constant(own.constant() + distance);
            let apart = sweep.start(&other).wrapping_sub(sweep.start(store)) as i64;
            (self.stores().position(|(own, ..)| *own == other))
                .filter(|_| apart == distance * sweep.size(store))
        };
        let pair = |first| Some([place(first)?, place(first + 1)?]);
        pair(0).or_else(|| pair(-1))
    }

    /// What one `part` of a pass has for each store.
    pub fn results(&self, part: i64) -> Vec<String> {
        self.stores_in(part).map(|(.., vector)| vector).collect()
    }

    /// The statement that stores the lane `l` of a `vector` for the cells at `x`.
    pub fn store_lane(&self, access: &Access, ty: Type, x: &str, vector: &str) -> String {
        let pointer = self.pointer(access, &format!("({x} + l)"));
        format!("*({ty}_element*)({pointer}) = {vector}[l];")
    }

    /// Keeps the terms of so many `parts` of the pass at `x`.
    pub fn keep_terms(&self, writer: &mut Writer, x: &str, parts: i64) {
        for (at, reduce) in self.sweep.body().reductions().enumerate() {
            let vector = self.lanes.stored_vector(reduce.ty);
            for part in 0..parts {
                let (x, term) = (
                    self.cell(x, part),
                    self.lanes.in_part(part).stored(reduce.term),
                );
                emit!(writer, "*({vector}*)(row_terms{at} + {x}) = {term};");
            }
        }
    }

    /// Keeps only those of its lane `l`.
    pub fn keep_lane_terms(&self, writer: &mut Writer) {
        for (at, reduce) in self.sweep.body().reductions().enumerate() {
            let term = self.lanes.stored(reduce.term);
            emit!(writer, "row_terms{at}[x + l] = {term}[l];");
        }
    }

    /// The last of the cells `1..=cells` in which the first store is aligned, as it is every `aligned` cells.
    /// Components that lie side by side are aligned only for streaming.
    pub fn first_cut(&self, cells: i64, aligned: i64) -> String {
        let sweep = self.sweep;
        let anchor = (self.stores().next()).map_or(sweep.anchor(), |(store, ..)| store);
        let is_worth = sweep.is_contiguous(anchor) || self.vectors.stores != Stores::Cached;
        let Some(pitch) = sweep.pitch(anchor).filter(|_| is_worth) else {
            return cells.to_string();
        };
        let first = Component::in_row(sweep, anchor).map_or(anchor.clone(), |own| own.first);
        let (start, unit) = (self.pointer(&first, "0"), pitch & -pitch);
        // So many cells move the store by one unit, and otherwise by whole lines.
        let inverse = (2..aligned).find(|cells| cells * pitch / unit % aligned == 1);
        let factor = inverse.map_or(String::new(), |cells| format!(" * {cells}"));
        format!("{cells} - (unsigned long long)({start}) / {unit}{factor} % {aligned}")
    }

    /// Opens the loop over the passes of so many `parts`, from `from` up to the one at `last`.
    pub fn open_passes(&self, writer: &mut Writer, parts: i64, last: &str) {
        let cells = parts * self.vectors.lanes;
        emit!(
            writer,
            "for (const long long last = {last}; from <= last; from += {cells}) {{"
        );
        if parts as usize * self.strand.len() < LONG_PASS {
            emit!(writer, "const long long x = from;");
        } else {
            emit!(writer, r#"long long x = from; __asm__("" : "+r"(x));"#);
        }
        self.prefetch(writer, cells);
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

    /// Asks for what so many `cells` from `x` on will need some way further on.
    pub fn prefetch(&self, writer: &mut Writer, cells: i64) {
        let (sweep, packing) = (self.sweep, &self.packing);
        if !self.vectors.prefetch {
            return;
        }
        let few = self.strand.has_few_streams(sweep);
        let mut streams = self.strand.leading_loads(sweep);
        streams.retain(|load| few && !packing.has(sweep, load) && !sweep.is_carried(load));
        let loads_its_results = sweep.is_in_place() && sweep.is_independent();
        if self.vectors.stores == Stores::Cached && !(few && loads_its_results) {
            streams.extend(self.strand.leading_stores(sweep));
        }
        let mut ahead = packing.ahead("x");
        for stream in streams {
            // A tile's next rows do not follow its last in memory.
            let distance = match packing.next_row() {
                Some(along) => format!("2 * ({})", indexing::step(stream, along)),
                None if !few => NEAR_PREFETCH_BYTES.to_string(),
                None => (PREFETCH_BYTES / self.vectors.planes.min(2)).to_string(),
            };
            let pointer = format!("{} + {distance}", self.pointer(stream, "x"));
            ahead.extend(self.sweep.pitch(stream).map(|pitch| (pointer, pitch)));
        }
        for (pointer, pitch) in ahead {
            for line in (0..cells * pitch).step_by(LINE_BYTES as usize) {
                emit!(writer, "__builtin_prefetch({});", plus(&pointer, line));
            }
        }
    }
}

/// Opens the `outer` loops. So many `planes` take turns, row by row.
fn open_rows(writer: &mut Writer, outer: &[LoopId], planes: i64) {
    let (&[.., along @ LoopId(at), rows], 2..) = (outer, planes) else {
        return open_loops(writer, outer);
    };
    open_loops(writer, &outer[..outer.len() - 2]);
    emit!(
        writer,
        "for (long long slab = begin{at}; slab < end{at}; slab += {planes}) {{
             const long long slab_end = slab + {planes} < end{at} ? slab + {planes} : end{at};"
    );
    open_loops(writer, &[rows]);
    emit!(
        writer,
        "for (long long n{at} = slab; n{at} < slab_end; ++n{at}) {{"
    );
    writer.line(&indexing::counter(along, &format!("n{at}")));
}
