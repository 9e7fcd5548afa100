//! The instructions of a strand, for one vector of cells or for several at once.
//!
//! Each operation of a long sum waits some cycles for the one before, and a core looks too few
//! instructions ahead to find other work. So a pass computes several vectors, its *parts*, an
//! instruction of each in turn. They also share the loads of weights.

use std::collections::{BTreeSet, HashMap};

use kernroof_ir::{Access, Body, Instruction, LoopId, Op, Type, ValueId};

use super::components::Component;
use super::lanes::Lanes;
use super::row::Row;
use super::schedule::{LINE_BYTES, Stores};
use crate::walk::Hooks;
use crate::writer::{Writer, emit};

/// From so many operations on, a core no longer overlaps enough passes by itself.
const LONG_SUM: usize = 10;
/// More in a pass would take too long to compile, and not fit the cache of decoded ones.
const MOST_INSTRUCTIONS: usize = 1200;

/// The address for a store in one part of a pass.
type Place<'a> = &'a dyn Fn(&Access, i64) -> String;

impl Row<'_> {
    /// Computes the vector of cells that starts at `x`.
    pub fn compute(&self, writer: &mut Writer, x: &str) {
        self.compute_parts(writer, x, 1, &[]);
    }

    /// The same for so many vectors, where the `known` values are defined already.
    pub fn compute_parts(&self, writer: &mut Writer, x: &str, parts: i64, known: &[ValueId]) {
        self.walk(writer, x, parts, known, None);
    }

    /// Computes so many vectors, and stores each result at its `place`. Those of dense rows leave their
    /// registers at once.
    pub fn compute_and_store(&self, writer: &mut Writer, x: &str, parts: i64, place: Place) {
        if self
            .stores()
            .all(|(store, ..)| self.sweep.is_contiguous(store))
        {
            return self.walk(writer, x, parts, &[], Some(place));
        }
        self.compute_parts(writer, x, parts, &[]);
        for part in 0..parts {
            let (x, results) = (self.cell(x, part), self.results(part));
            self.store_at(writer, &x, &results, |store| place(store, part));
        }
    }

    fn walk(
        &self,
        writer: &mut Writer,
        x: &str,
        parts: i64,
        known: &[ValueId],
        place: Option<Place>,
    ) {
        let part = |part| (self.lanes.in_part(part), self.cell(x, part));
        let (body, order) = (self.sweep.body(), self.order());
        let mut uses = vec![0; body.len()];
        for operand in order.iter().flat_map(|&user| body[user].op.operands()) {
            uses[operand.0] += 1;
        }
        let mut hooks = Parts {
            uses,
            row: self,
            place,
            parts: (0..parts).map(part).collect(),
            cells: Vec::new(),
            pieces: BTreeSet::new(),
        };
        let missing = order.into_iter().filter(|value| !known.contains(value));
        (self.lanes.printer).walk_in_order(writer, &mut hooks, missing);
    }

    /// The vectors in a pass through the middle of the row: as many as gain, and fit the registers.
    pub fn parts(&self) -> i64 {
        let (body, order) = (self.sweep.body(), self.order());
        let is_by_lane = |&value: &ValueId| match &body[value].op {
            Op::Call(..) => true,
            Op::Load(load) => !self.loads_vectors(load),
            _ => false,
        };
        let is_operation = |value: &&ValueId| body[**value].op.access().is_none();
        let wanted = match order.iter().filter(is_operation).count() {
            _ if order.iter().any(is_by_lane) => 1,
            // Two vectors make a cache line.
            ..LONG_SUM if self.vectors.prefetch || self.vectors.stores != Stores::Cached => 2,
            ..LONG_SUM => 1,
            _ => 4,
        };
        // Components that are shuffled out together take turns already.
        let components = order.iter().filter_map(|&value| self.shuffled(value));
        let is_pair = |own: &Component| own.count == 2;
        let wanted = match Vec::from_iter(components) {
            all if 4 * all.len() < order.len() => wanted,
            all if all.iter().all(is_pair) => wanted.min(2),
            _ => 1,
        };
        // The others are for weights, and for the times when more values wait.
        let (registers, needed) = (0.75 * self.registers() as f64, self.mean_live(&order));
        let fits = |&parts: &usize| {
            parts as f64 * needed <= registers && parts * order.len() <= MOST_INSTRUCTIONS
        };
        let halvings = [wanted, wanted / 2].into_iter();
        halvings.filter(|&parts| parts > 1).find(fits).unwrap_or(1) as i64
    }

    /// Moves weights that are too many for the registers to the stack, and gives them. Left to itself, gcc
    /// would spill the sums instead.
    pub fn set_weights_aside(&self, writer: &mut Writer) -> BTreeSet<ValueId> {
        let (body, registers) = (self.sweep.body(), self.registers());
        let operands = (self.order().into_iter()).flat_map(|user| body[user].op.operands());
        let weights = BTreeSet::from_iter(operands.filter(|&value| !body[value].varies));
        if weights.len() <= registers || self.parts() == 1 {
            return BTreeSet::new();
        }
        let aside = BTreeSet::from_iter(weights.into_iter().skip(registers / 2));
        for &weight @ ValueId(at) in &aside {
            let (vector, name) = (self.lanes.vector(body[weight].ty), self.lanes.name(weight));
            emit!(
                writer,
                "volatile {vector} aside{at} = {name};\n{vector} {name} = aside{at};"
            );
        }
        aside
    }

    /// Those that are free for vectors. AVX-512 has twice as many.
    fn registers(&self) -> usize {
        if self.lanes.widest_bytes() == LINE_BYTES {
            30
        } else {
            14
        }
    }

    /// The values that wait for a later use, in the mean over the operations.
    fn mean_live(&self, order: &[ValueId]) -> f64 {
        let (body, mut spans, mut now) = (self.sweep.body(), HashMap::new(), 0);
        for &value in order {
            now += usize::from(body[value].op.access().is_none());
            for operand in body[value].op.operands() {
                spans
                    .entry(operand)
                    .and_modify(|[_, last]: &mut [usize; 2]| *last = now);
            }
            let is_load = self.shuffled(value).is_none() && body[value].op.access().is_some();
            // A load is part of the operation that first uses it.
            spans.insert(value, [now + usize::from(is_load); 2]);
        }
        let lives = spans
            .values()
            .map(|[first, last]| last.saturating_sub(*first));
        lives.sum::<usize>() as f64 / now.max(1) as f64
    }

    /// The component that `value` is, if it is shuffled out of its cell.
    fn shuffled(&self, value: ValueId) -> Option<Component> {
        match &self.sweep.body()[value].op {
            Op::Load(load) if !self.packing.has(self.sweep, load) => Some(self.pieces(load)?.1),
            _ => None,
        }
    }

    /// The strand's instructions, with each load just before its first use. Where components are
    /// shuffled out of a cell together, all that they lead to follows at once.
    fn order(&self) -> Vec<ValueId> {
        let (body, mut order) = (self.sweep.body(), Vec::new());
        let mut is_loaded = vec![false; body.len()];
        let is_load = |value: ValueId| matches!(body[value].op, Op::Load(_));
        for (value, instruction) in self.sweep.varying() {
            if self.strand.has(value) && !is_load(value) {
                let loads = instruction
                    .op
                    .operands()
                    .into_iter()
                    .filter(|&own| is_load(own));
                order.extend(loads.filter(|own| !std::mem::replace(&mut is_loaded[own.0], true)));
                order.push(value);
            }
        }
        let (mut turns, mut cells) = (vec![0; body.len()], Vec::new());
        for &value in &order {
            let operands = body[value].op.operands().into_iter();
            turns[value.0] = match self.shuffled(value) {
                Some(component) => 1 + number_in(&mut cells, component.first),
                None if is_load(value) || body[value].op.is_effect() => cells.len(),
                None => operands.map(|own| turns[own.0]).max().unwrap_or(0),
            };
        }
        order.sort_by_key(|value| turns[value.0]);
        with_stores_early(body, order)
    }
}

/// Moves each store up to its value, but not beyond the last load.
fn with_stores_early(body: &Body, mut order: Vec<ValueId>) -> Vec<ValueId> {
    let last_load = (order.iter()).rposition(|&value| matches!(body[value].op, Op::Load(_)));
    let mut places = vec![0; body.len()];
    for (at, &value) in order.iter().enumerate() {
        places[value.0] = match body[value].op {
            Op::Store(_, stored) => places[stored.0].max(last_load.unwrap_or(0)),
            _ => at,
        };
    }
    order.sort_by_key(|&value| (places[value.0], body[value].op.is_effect()));
    order
}

/// The place of `cell` in a list, which gets it if it is new.
fn number_in(cells: &mut Vec<Access>, cell: Access) -> usize {
    cells
        .iter()
        .position(|own| *own == cell)
        .unwrap_or_else(|| {
            cells.push(cell);
            cells.len() - 1
        })
}

/// Some vectors of a row.
struct Parts<'a> {
    row: &'a Row<'a>,
    /// Without one, the results are stored later.
    place: Option<Place<'a>>,
    /// By value.
    uses: Vec<usize>,
    /// Each with its first cell.
    parts: Vec<(Lanes<'a>, String)>,
    /// The first components of the cells that have been loaded in pieces, and the names of those.
    cells: Vec<Access>,
    pieces: BTreeSet<String>,
}

impl Hooks for Parts<'_> {
    fn counter(&self, writer: &mut Writer, value: ValueId, along @ LoopId(at): LoopId) {
        for (lanes, x) in &self.parts {
            let counter = if along == self.row.inner {
                let numbers = lanes.numbers(Type::Int64);
                format!("{numbers} * step{at} + (i{at} + {x} * step{at})")
            } else {
                format!("({}){{0}} + i{at}", lanes.vector(Type::Int64))
            };
            lanes.define(writer, value, &counter);
        }
    }

    fn load(&mut self, writer: &mut Writer, value: ValueId, access: &Access) {
        let (row, sweep) = (self.row, self.row.sweep);
        for (part, (lanes, x)) in self.parts.iter().enumerate() {
            let dense = || sweep.is_contiguous(access).then(|| row.pointer(access, x));
            if let Some(pointer) = row.packing.pointer(sweep, access, x).or_else(dense) {
                if self.uses[value.0] > 1 {
                    lanes.load_once(writer, value, &pointer);
                } else {
                    lanes.load(writer, value, &pointer);
                }
            } else if let Some((pieces, component)) = row.pieces(access) {
                let cell = number_in(&mut self.cells, component.first.clone());
                let (pointer, stem) = (
                    row.pointer(&component.first, x),
                    format!("cell{cell}_{part}"),
                );
                let text = pieces.part(writer, &component, (&pointer, &stem), &mut self.pieces);
                lanes.define(writer, value, &text);
            } else if sweep.skips_one(access) {
                lanes.load_every_other(writer, value, &row.pointer(access, x), sweep.size(access));
            } else if let Some(same) = row.loaded_once(access) {
                lanes.define_by_lane(writer, value, &same);
            } else {
                let pointer = row.pointer(access, &format!("({x} + l)"));
                let element = format!("*({}_element*)({pointer})", sweep.body()[value].ty);
                lanes.define_by_lane(writer, value, &element);
            }
        }
    }

    fn compute(&self, writer: &mut Writer, value: ValueId) {
        for operand in self.row.sweep.body()[value].op.operands() {
            if self.row.aside.contains(&operand) {
                emit!(
                    writer,
                    "{} = aside{};",
                    self.row.lanes.name(operand),
                    operand.0
                );
            }
        }
        for (lanes, _) in &self.parts {
            lanes.compute(writer, value);
        }
    }

    fn store(&self, writer: &mut Writer, at: ValueId, stored: ValueId) {
        let Instruction { op, ty, .. } = &self.row.sweep.body()[at];
        let (Some(place), Some(store)) = (self.place, op.access()) else {
            return;
        };
        for (part, (lanes, _)) in (0..).zip(&self.parts) {
            let (vector, value) = (lanes.stored_vector(*ty), lanes.stored(stored));
            emit!(writer, "*({vector}*)({}) = {value};", place(store, part));
        }
    }
}
