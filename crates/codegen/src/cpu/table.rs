//! A long body as a table, which a short loop works through for a run of cells at a time.
//!
//! A compiler's time grows with the square of a function's length, and only in step with a table's. Each
//! kind of operation is a loop over the run, which the compiler turns into vectors. Where an instruction
//! loads, stores or counts is a *place*: a row of the layout's words, so one compilation serves all shapes.

use std::collections::{BTreeSet, HashMap};

use kernroof_ir::{Access, Body, Instruction, LoopId, Op, Type, ValueId, Variable};

use super::orders::Orders;
use super::{function, terms};
use crate::expression::{Dialect, Generated, Printer, c_type};
use crate::indexing;
use crate::shell::{Mapped, Shell};
use crate::sweep::Sweep;
use crate::writer::{Writer, emit, list};

/// The cells of a run. Fewer spend their time on starting each order.
const CELLS: std::ops::RangeInclusive<usize> = 32..=128;
/// What the slots take at best, and at most unless a run has one cell.
const CACHED_BYTES: usize = 24 << 10;
const STACK_BYTES: usize = 512 << 10;

/// Generates any sweep that is not indirect, or with a `shell` that of its cells under borders.
pub fn generate_table(sweep: &Sweep, shell: Option<Shell>) -> Generated {
    let printer = Printer::new(Dialect::C, sweep);
    let orders = Orders::new(sweep.body(), sweep.is_in_place());
    let cells = if sweep.independent && shell.is_none() {
        cells_in_run(orders.slots)
    } else {
        1
    };
    let mut text = printer.start(format!("a table of orders, on {cells} cells at a time"));
    let writer = &mut text;
    function::declarations(writer, printer);
    terms::prelude(writer, printer);
    if shell.is_some() {
        Shell::prelude(writer, Dialect::C);
    }
    let mapped = shell.map_or(Mapped::none(), |shell| shell.map(&mut Writer::default()));
    let table = Table::new(printer, &orders, &mapped);
    table.define(writer, cells);

    // The table has the values that all cells share, too.
    let body = &Body::default();
    let mut layout_words = function::open(writer, Printer { body, ..printer }, &[]);
    let places = printer.kernel.arrays.len() + printer.kernel.scalars.len() + layout_words.len();
    layout_words.extend(table.places);
    let slots = orders.slots.max(1);
    emit!(writer, "slot slots[{slots}] __attribute__((aligned(64)));");
    terms::open(writer, printer);
    open_runs(writer, sweep, cells);
    if let Some(shell) = shell {
        shell.map(writer);
    }
    let passes = sweep.order.iter().map(|LoopId(at)| format!("n{at}"));
    let indices = list(passes.chain(mapped.names().cloned()).chain(["0".into()]));
    emit!(
        writer,
        "const long long indices[] = {{{indices}}};
         run(slots, words, words + {places}, indices, cells);"
    );
    take_terms(writer, printer, &orders);
    terms::close(writer, printer);
    printer.finish(text, layout_words)
}

fn cells_in_run(slots: usize) -> usize {
    let fitting = |bytes: usize| 1 << (bytes / 8 / slots.max(1)).max(1).ilog2();
    let wanted: usize = fitting(CACHED_BYTES);
    (wanted.clamp(*CELLS.start(), *CELLS.end())).min(fitting(STACK_BYTES))
}

/// Inside the loops, the run has `cells` cells from the counters on.
fn open_runs(writer: &mut Writer, sweep: &Sweep, most: usize) {
    let Some((&inner @ LoopId(at), outer)) = sweep.order.split_last() else {
        return writer.line("const int cells = 1;");
    };
    function::open_loops(writer, outer);
    let counter = indexing::counter(inner, &format!("n{at}"));
    emit!(
        writer,
        "for (long long n{at} = begin{at}; n{at} < end{at}; n{at} += {most}) {{
             {counter}
             const int cells = end{at} - n{at} < {most} ? end{at} - n{at} : {most};"
    );
}

fn take_terms(writer: &mut Writer, printer: Printer, orders: &Orders) {
    if !printer.body.reduces() {
        return;
    }
    writer.line("for (int l = 0; l < cells; ++l) {");
    for term in BTreeSet::from_iter(printer.body.reductions().map(|reduce| reduce.term)) {
        let Instruction { op, ty, .. } = &printer.body[term];
        if !matches!(op, Op::Constant(_)) {
            let (ty, slot) = (c_type(*ty), orders.slot_of[term.0]);
            printer.define(writer, term, "", &format!("(({ty}*)slots[{slot}])[l]"));
        }
    }
    terms::take_cell(writer, printer);
}

/// The orders, and what they refer to by number.
struct Table<'a> {
    printer: Printer<'a>,
    mapped: &'a Mapped<'a>,
    /// The code of each kind of order.
    kinds: HashMap<String, usize>,
    /// Each has its kind, its result's slot and three operands.
    rows: Vec<[usize; 5]>,
    constants: Vec<u64>,
    /// Each has an offset, the pitch along a run and a number of terms, and then each term's place
    /// among the `indices` and its factor.
    places: Vec<i64>,
}

impl<'a> Table<'a> {
    fn new(printer: Printer<'a>, orders: &Orders, mapped: &'a Mapped<'a>) -> Self {
        let mut table = Self {
            printer,
            mapped,
            kinds: HashMap::new(),
            rows: Vec::new(),
            constants: Vec::new(),
            places: Vec::new(),
        };
        for &value in &orders.sequence {
            let mut row = [0, orders.slot_of[value.0], 0, 0, 0];
            let operands = printer.body[value].op.operands();
            for (at, operand) in operands.iter().enumerate() {
                row[2 + at] = orders.slot_of[operand.0];
            }
            let code = table.code(value, &mut row);
            let next = table.kinds.len();
            row[0] = *table.kinds.entry(code).or_insert(next);
            table.rows.push(row);
        }
        table
    }

    /// What the order for `value` does. This completes its `row` with an array or a word, and a place.
    fn code(&mut self, value: ValueId, row: &mut [usize; 5]) -> String {
        let (Instruction { op, ty, .. }, kernel) = (&self.printer.body[value], self.printer.kernel);
        let own = c_type(*ty);
        let result = format!("{own}* __restrict__ const to = ({own}*)slots[order->result];");
        let fill = |words: &str| {
            let word = format!("const {own} word = *(const {own}*)({words} + order->b);");
            format!("{result}\n{word}\nEACH_CELL to[l] = word;")
        };
        match *op {
            Op::Constant(constant) => {
                row[3] = self.constants.len();
                self.constants.push(constant.bits());
                fill("constants")
            }
            Op::Variable(Variable::Scalar(scalar)) => {
                row[3] = kernel.arrays.len() + scalar.0;
                fill("words")
            }
            Op::Variable(variable) => {
                row[4] = self.place_of_variable(variable);
                format!("{result}\nFIND_PLACE;\nEACH_CELL to[l] = offset + l * pitch;")
            }
            Op::Load(ref access) => {
                [row[3], row[4]] = [access.array.0, self.place_of_access(access)];
                let test = if *ty == Type::Bool { " != 0" } else { "" };
                let copy = each_element(*ty, |element| format!("to[l] = {element}{test};"));
                format!("{result}\n{copy}")
            }
            Op::Store(ref access, _) => {
                [row[3], row[4]] = [access.array.0, self.place_of_access(access)];
                let copy = each_element(*ty, |element| format!("{element} = from[l];"));
                format!("const {own}* __restrict__ const from = ({own}*)slots[order->a];\n{copy}")
            }
            _ => format!("{result}\n{}", self.computation(value)),
        }
    }

    fn computation(&self, value: ValueId) -> String {
        let (body, mut code) = (self.printer.body, String::new());
        let named = Vec::from_iter(body[value].op.operands().into_iter().zip(["a", "b", "c"]));
        for &(operand, name) in &named {
            let ty = c_type(body[operand].ty);
            code += &format!("const {ty}* const {name} = ({ty}*)slots[order->{name}];\n");
        }
        let expression = self.printer.expression_with(value, &|operand| {
            let mut uses = named.iter().filter(|(own, _)| own == operand);
            uses.next()
                .map_or_else(String::new, |(_, name)| format!("{name}[l]"))
        });
        let saturates = matches!(body[value].op, Op::Convert(from) if body[from].ty.is_float())
            && body[value].ty.is_integer();
        if saturates {
            // gcc 12 crashes where it makes AVX-512 vectors of this.
            code + &format!("EACH_CELL {{ to[l] = {expression}; __asm__ volatile(\"\"); }}")
        } else {
            code + &format!("EACH_CELL to[l] = {expression};")
        }
    }

    /// For a counter or an extent.
    fn place_of_variable(&mut self, variable: Variable) -> usize {
        let sweep = self.printer.sweep;
        let of_loop = |along: &LoopId| {
            let step = sweep.placement.ranges()[along.0].step;
            step * i64::from(variable == Variable::Counter(*along))
        };
        let first = |along: LoopId| sweep.placement.ranges()[along.0].first;
        let offset = sweep.placement.evaluate(&variable.into(), first) as i64;
        self.add_place(offset, Vec::from_iter(sweep.order.iter().map(of_loop)), &[])
    }

    /// In bytes from its array's address.
    fn place_of_access(&mut self, access: &Access) -> usize {
        let (sweep, mut rest, mut mapped) = (self.printer.sweep, access.clone(), Vec::new());
        let strides = &sweep.placement.layout(access.array).strides;
        for (subscript, &stride) in rest.subscripts.iter_mut().zip(strides) {
            if let Some(at) = self.mapped.position(subscript) {
                mapped.push([(sweep.order.len() + at) as i64, stride]);
                *subscript = 0.into();
            }
        }
        let offset = sweep.placement.address(&rest).offset;
        self.add_place(offset, sweep.strides(&rest), &mapped)
    }

    fn add_place(&mut self, offset: i64, by_loop: Vec<i64>, mapped: &[[i64; 2]]) -> usize {
        let (at, pitch) = (self.places.len(), by_loop.last().copied().unwrap_or(0));
        (self.places).extend([offset, pitch, (by_loop.len() + mapped.len()) as i64]);
        (self.places).extend((0..).zip(by_loop).flat_map(|(depth, step)| [depth, step]));
        self.places.extend(mapped.as_flattened());
        at
    }

    /// Writes the tables, and the function `run` that works through them.
    fn define(&self, writer: &mut Writer, cells: usize) {
        // The spare line spreads the slots over the cache's sets.
        let words = if cells < 8 { cells } else { cells + 8 };
        emit!(
            writer,
            "\ntypedef long long slot[{words}];
             static const struct order {{ int kind, result, a, b, c; }} orders[] = {{"
        );
        for row in &self.rows {
            emit!(writer, "{{{}}},", list(row));
        }
        writer.lines("};\nstatic const unsigned long long constants[] = {");
        for bits in self.constants.iter().chain(&[0]) {
            emit!(writer, "{bits:#x},");
        }
        let (count, each) = (self.rows.len(), if cells == 1 { "1" } else { "cells" });
        emit!(
            writer,
            "}};

             static inline long long offset_of(const long long* place, const long long* indices) {{
                 long long offset = place[0];
                 for (int term = 0; term < place[2]; ++term) offset += indices[place[3 + 2 * term]] * place[4 + 2 * term];
                 return offset;
             }}
             #define FIND_PLACE const long long offset = offset_of(places + order->c, indices), pitch = places[order->c + 1]
             #define EACH_CELL for (int l = 0; l < {each}; ++l)

             static void run(slot* slots, const long long* words, const long long* places, const long long* indices, int cells) {{
                 for (const struct order* order = orders; order < orders + {count}; ++order) {{
                     switch (order->kind) {{"
        );
        let mut kinds = Vec::from_iter(self.kinds.iter().map(|(code, kind)| (kind, code)));
        kinds.sort_unstable();
        for (kind, code) in kinds {
            emit!(writer, "case {kind}: {{\n{code}\nbreak;\n}}");
        }
        writer.close_to(0);
    }
}

/// A loop with a `statement` about each element at an order's place, in the array that is its second operand.
fn each_element(ty: Type, statement: impl Fn(&str) -> String) -> String {
    let dense = statement(&format!("(({ty}_element*)first)[l]"));
    let apart = statement(&format!("*({ty}_element*)(first + l * pitch)"));
    format!(
        "FIND_PLACE;
         char* const first = (char*)words[order->b] + offset;
         if (pitch == {}) EACH_CELL {dense}
         else EACH_CELL {apart}",
        ty.size()
    )
}
