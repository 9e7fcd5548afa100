//! Vectors for a pass of a reduction along axes.
//!
//! If they lie *across* the reduced loop, each lane has a total of its own, and a stack holds the
//! branches of the tree that wait for their neighbours. If they lie *along* it, the terms of some chunks
//! go to a buffer, whose neighbours are then paired until one value is left of each chunk.

use kernroof_ir::{Access, BoundsError, LoopId, Placement, Reduce, Type, ValueId};

use super::function::{self, open_loops};
use super::lanes::{Lanes, bits_of};
use super::reading::{self, combine_vectors};
use super::schedule::{Cpu, Vectors};
use crate::axis_passes::{AxisPass, AxisPasses, Terms};
use crate::expression::{Dialect, Generated, Printer, c_type};
use crate::indexing;
use crate::reduce::{define_functions, identity};
use crate::walk::Hooks;
use crate::writer::{Writer, emit, list};

/// What all reductions have of a buffer, or of one level of the stack. The lowest levels stay in the
/// first-level cache.
const BUFFER_BYTES: i64 = 8 << 10;
/// Chunks are short enough to give threads work, and long enough to leave few partials.
const CHUNK_ALONG: i64 = 1024;
const CHUNK_ACROSS: i64 = 512;
/// So many rows are read at once, unless the body has more than this weight.
const GROUP: i64 = 4;
const LIGHT_BODY: usize = 400;
/// Far enough ahead to cover the latency of memory.
const PREFETCH_BYTES: i64 = 2048;

/// The function of one pass. Its blocks count chunks along the reduced loop.
pub struct CpuPass {
    /// It takes a block, as a sweep's does.
    pub code: Generated,
    /// The passes or chunks of each loop, outermost first.
    pub counts: Vec<i64>,
    /// The fewest that a block should have of the innermost.
    pub narrowest: i64,
}

/// Generates a placed nest that reduces along axes, and has cells.
pub fn axis_passes(placement: &Placement, cpu: Cpu) -> Result<AxisPasses<CpuPass>, BoundsError> {
    let chunk = |terms: &Terms| {
        let lanes = Vectors::simplest(terms.sweep, cpu).lanes;
        if vector_loop(terms, lanes) == terms.along {
            terms.whole_chunk().clamp(lanes, CHUNK_ALONG)
        } else {
            terms.whole_chunk().min(CHUNK_ACROSS)
        }
    };
    AxisPasses::new(placement, chunk, |pass| generate(pass, cpu))
}

/// The innermost loop that fills a vector, if any does.
fn vector_loop(terms: &Terms, lanes: i64) -> LoopId {
    let loops = terms.sweep.order.iter().copied();
    (loops.max_by_key(|&own| terms.count(own).min(lanes))).unwrap_or(terms.along)
}

fn generate(pass: &AxisPass, cpu: Cpu) -> CpuPass {
    let (sweep, along) = (pass.terms.sweep, pass.terms.along);
    let printer = Printer::new(Dialect::C, sweep);
    let vectors = Vectors {
        windows: true,
        ..Vectors::simplest(sweep, cpu)
    };
    let (lanes, inner) = (
        Lanes::new(printer, vectors),
        vector_loop(&pass.terms, vectors.lanes),
    );
    let mut text = printer.start(format!("chunks of {} terms, pair by pair", pass.chunk));
    let writer = &mut text;
    function::declarations(writer, printer);
    define_functions(writer, printer);
    lanes.prelude(writer);
    reading::prelude(writer, lanes);
    let (names, own_words): (Vec<_>, Vec<_>) = pass.words().into_iter().unzip();
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let layout_words = [function::open(writer, printer, &names), own_words].concat();
    lanes.broadcasts(writer);
    let rows = Rows { pass, lanes, inner };
    for (at, reduce) in rows.reductions() {
        let copies = lanes.copies(&identity(printer, reduce));
        emit!(
            writer,
            "const {} neutral{at} = {copies};",
            lanes.vector(reduce.ty)
        );
    }
    if inner == along {
        rows.along(writer);
    } else {
        rows.across(writer);
    }
    let is_cut_in_cells = inner != along && sweep.order.last() == Some(&inner);
    CpuPass {
        code: printer.finish(text, layout_words),
        counts: pass.counts(),
        narrowest: if is_cut_in_cells {
            16 * vectors.lanes
        } else {
            1
        },
    }
}

struct Rows<'a> {
    pass: &'a AxisPass<'a>,
    lanes: Lanes<'a>,
    /// The loop along which vectors lie.
    inner: LoopId,
}

impl Rows<'_> {
    fn reductions(&self) -> impl Iterator<Item = (usize, Reduce)> {
        self.lanes.printer.body.reductions().enumerate()
    }

    /// The vectors that each reduction has in [`BUFFER_BYTES`].
    fn slots(&self) -> i64 {
        (BUFFER_BYTES / self.lanes.widest_bytes() / self.reductions().count() as i64).max(4)
    }

    /// Opens these `loops`, and defines `start` and `length` as the passes of the chunk.
    fn open_chunks(&self, writer: &mut Writer, loops: &[LoopId]) {
        let (along @ LoopId(at), chunk) = (self.pass.terms.along, self.pass.chunk);
        for &own in loops {
            if own != along {
                open_loops(writer, &[own]);
                continue;
            }
            emit!(
                writer,
                "for (long long n{at} = begin{at}; n{at} < end{at}; ++n{at}) {{
                     const long long start = n{at} * {chunk};
                     const long long length = count{at} - start < {chunk} ? count{at} - start : {chunk};"
            );
        }
    }

    /// Has `take` take each vector of the cells `from..to`, and tells it whether that is the short last one.
    fn each_vector(
        &self,
        writer: &mut Writer,
        [from, to]: [&str; 2],
        take: impl Fn(&mut Writer, bool),
    ) {
        let width = self.lanes.vectors.lanes;
        emit!(writer, "long long x = {from};");
        for is_short in [false, true] {
            if is_short {
                emit!(writer, "if (x < {to}) {{\nconst long long rest = {to} - x;");
            } else {
                emit!(writer, "for (; x <= {to} - {width}; x += {width}) {{");
            }
            writer.line(&indexing::counter(self.inner, "x"));
            take(writer, is_short);
            writer.line("++slot;");
            writer.close(1);
        }
    }

    fn compute(&self, writer: &mut Writer, is_short: bool) {
        let (sweep, inner) = (self.pass.terms.sweep, self.inner);
        let mut hooks = Vector {
            rows: self,
            is_short,
        };
        for load in sweep.leading_loads() {
            if !is_short && sweep.placement.address(load).strides[inner.0] > 0 {
                let address = indexing::address(sweep, load);
                emit!(writer, "__builtin_prefetch({address} + {PREFETCH_BYTES});");
            }
        }
        self.lanes.printer.walk(writer, &mut hooks);
    }

    fn store(&self, writer: &mut Writer, reduce: Reduce, address: &str, total: &str) {
        let element = format!("*({}_element*)({address})", reduce.ty);
        emit!(
            writer,
            "{element} = {};",
            self.pass.new_value(reduce, &element, total)
        );
    }

    fn along(&self, writer: &mut Writer) {
        let (lanes, printer, width) = (self.lanes, self.lanes.printer, self.lanes.vectors.lanes);
        let each = self.pass.chunk / width;
        let most = (self.slots() / each).max(1);
        for (at, reduce) in self.reductions() {
            let (vector, slots) = (lanes.vector(reduce.ty), most * each + 1);
            emit!(
                writer,
                "{vector} terms{at}[{slots}];\nchar* places{at}[{most}];"
            );
        }
        emit!(writer, "long long chunks = 0, slot = 0;");
        self.open_chunks(writer, &printer.sweep.order);
        self.each_vector(writer, ["start", "start + length"], |writer, is_short| {
            self.compute(writer, is_short);
            for (at, Reduce { ty, term, .. }) in self.reductions() {
                let mut term = lanes.name(term);
                if is_short {
                    let (numbers, integer) = (lanes.numbers(bits_of(ty)), c_type(bits_of(ty)));
                    let is_inside = format!("({})({numbers} < ({integer})rest)", lanes.bits(ty));
                    term = lanes.select(ty, &is_inside, &term, &format!("neutral{at}"));
                }
                emit!(writer, "terms{at}[slot] = {term};");
            }
        });
        emit!(writer, "for (; slot % {each}; ++slot) {{");
        for (at, _) in self.reductions() {
            emit!(writer, "terms{at}[slot] = neutral{at};");
        }
        writer.close(1);
        for (at, reduce) in self.reductions() {
            emit!(
                writer,
                "places{at}[chunks] = {};",
                self.pass.target(printer, at, reduce)
            );
        }
        emit!(writer, "if (++chunks == {most}) {{");
        self.empty_buffer(writer);
        writer.close_to(1);
        self.empty_buffer(writer);
    }

    fn empty_buffer(&self, writer: &mut Writer) {
        let (lanes, width) = (self.lanes, self.lanes.vectors.lanes);
        emit!(
            writer,
            "for (int level = 0; level < {}; ++level) {{",
            self.pass.chunk.ilog2()
        );
        for (at, _) in self.reductions() {
            emit!(writer, "terms{at}[slot] = neutral{at};");
        }
        emit!(
            writer,
            "slot = (slot + 1) / 2;\nfor (long long pair = 0; pair < slot; ++pair) {{"
        );
        for (at, reduce) in self.reductions() {
            let [even, odd] = [0, 1].map(|first| {
                let (mask, picked) = (lanes.bits(reduce.ty), (first..2 * width).step_by(2));
                format!(
                    "SHUFFLE(terms{at}[2 * pair], terms{at}[2 * pair + 1], {mask}, {})",
                    list(picked)
                )
            });
            emit!(
                writer,
                "terms{at}[pair] = {}({even}, {odd});",
                combine_vectors(reduce)
            );
        }
        writer.close(2);
        emit!(writer, "for (unsigned at = 0; at < chunks; ++at) {{");
        for (at, reduce) in self.reductions() {
            let total = format!("terms{at}[at / {width}][at % {width}]");
            self.store(writer, reduce, &format!("places{at}[at]"), &total);
        }
        writer.close(1);
        emit!(writer, "chunks = slot = 0;");
    }

    fn across(&self, writer: &mut Writer) {
        let (lanes, printer, along) = (self.lanes, self.lanes.printer, self.pass.terms.along);
        let (LoopId(inner), slots, width) = (self.inner, self.slots(), lanes.vectors.lanes);
        let is_light = printer.body.weight() <= LIGHT_BODY;
        let group = if is_light {
            GROUP.min(self.pass.chunk)
        } else {
            1
        };
        let levels = (self.pass.chunk / group).ilog2() + 1;
        for (at, reduce) in self.reductions() {
            // The spare slot spreads the levels over the cache's sets.
            emit!(
                writer,
                "{} levels{at}[{levels}][{slots} + 1];",
                lanes.vector(reduce.ty)
            );
        }
        // Short rows that follow each other in memory share the stack.
        let mut outer = printer.sweep.order.clone();
        outer.retain(|&own| own != self.inner);
        let middle = outer.pop_if(|own| *own != along);
        self.open_chunks(writer, &outer);
        if let Some(LoopId(at)) = middle {
            emit!(
                writer,
                "const long long vectors = (end{inner} - begin{inner} + {width} - 1) / {width};
                 const long long rows = vectors < {slots} ? {slots} / vectors : 1;
                 for (long long slab = begin{at}; slab < end{at}; slab += rows) {{
                     const long long slab_end = slab + rows < end{at} ? slab + rows : end{at};"
            );
        }
        let open_rows = |writer: &mut Writer| {
            emit!(writer, "long long slot = 0;");
            if let Some(own @ LoopId(at)) = middle {
                emit!(
                    writer,
                    "for (long long n{at} = slab; n{at} < slab_end; ++n{at}) {{"
                );
                writer.line(&indexing::counter(own, &format!("n{at}")));
            }
        };
        let cells = slots * width;
        emit!(
            writer,
            "for (long long from = begin{inner}; from < end{inner}; from += {cells}) {{
                 const long long to = from + {cells} < end{inner} ? from + {cells} : end{inner};
                 const long long groups = (length + {group} - 1) / {group};"
        );
        let depth = writer.depth();
        emit!(
            writer,
            "for (long long group = 0; group < groups; ++group) {{"
        );
        emit!(writer, "const int waiting = __builtin_ctzll(~group);");
        open_rows(writer);
        self.each_vector(writer, ["from", "to"], |writer, is_short| {
            self.push_group(writer, group, is_short);
        });
        writer.close_to(depth);
        open_rows(writer);
        emit!(
            writer,
            "for (long long x = from; x < to; x += {width}, ++slot) {{"
        );
        self.store_stack(writer, levels);
    }

    /// Combines a `group` of rows with the branches that wait for it, and lets that wait in turn.
    fn push_group(&self, writer: &mut Writer, group: i64, is_short: bool) {
        let (lanes, along) = (self.lanes, self.pass.terms.along);
        for (at, reduce) in self.reductions() {
            emit!(writer, "{} terms{at}[{group}];", lanes.vector(reduce.ty));
        }
        emit!(
            writer,
            "#pragma GCC unroll {group}
             for (int row = 0; row < {group}; ++row) {{
                 const int is_inside = group * {group} + row < length;"
        );
        let pass = format!("(start + (is_inside ? group * {group} + row : 0))");
        writer.line(&indexing::counter(along, &pass));
        self.compute(writer, is_short);
        for (at, reduce) in self.reductions() {
            let term = lanes.name(reduce.term);
            emit!(writer, "terms{at}[row] = is_inside ? {term} : neutral{at};");
        }
        writer.close(1);
        for (at, reduce) in self.reductions() {
            let (name, mut branches) = (combine_vectors(reduce), Vec::new());
            branches.extend((0..group).map(|row| format!("terms{at}[{row}]")));
            while branches.len() > 1 {
                branches = Vec::from_iter(
                    branches
                        .chunks(2)
                        .map(|two| format!("{name}({})", list(two))),
                );
            }
            emit!(
                writer,
                "{} total{at} = {};
                 for (int level = 0; level < waiting; ++level) total{at} = {name}(levels{at}[level][slot], total{at});
                 levels{at}[waiting][slot] = total{at};",
                lanes.vector(reduce.ty),
                branches[0]
            );
        }
    }

    /// Combines the branches that are left on the stack for the vector at `x`, and stores its lanes.
    fn store_stack(&self, writer: &mut Writer, levels: u32) {
        let (lanes, LoopId(inner)) = (self.lanes, self.inner);
        for (at, reduce) in self.reductions() {
            let (vector, name) = (lanes.vector(reduce.ty), combine_vectors(reduce));
            emit!(
                writer,
                "{vector} total{at} = neutral{at};
                 for (int level = 0; level < {levels}; ++level) {{
                     if (groups >> level & 1) total{at} = {name}(levels{at}[level][slot], total{at});
                 }}"
            );
        }
        emit!(
            writer,
            "for (int l = 0; l < {} && x + l < to; ++l) {{
                 const long long n{inner} = x + l;",
            lanes.vectors.lanes
        );
        for (at, reduce) in self.reductions() {
            let address = self.pass.target(lanes.printer, at, reduce);
            self.store(writer, reduce, &address, &format!("total{at}[l]"));
        }
    }
}

/// The vector of cells that starts at the counters. A short one repeats the last of its `rest` cells.
struct Vector<'a> {
    rows: &'a Rows<'a>,
    is_short: bool,
}

impl Hooks for Vector<'_> {
    fn counter(&self, writer: &mut Writer, value: ValueId, along @ LoopId(at): LoopId) {
        let lanes = self.rows.lanes;
        let others = if along == self.rows.inner {
            format!("{} * step{at}", lanes.numbers(Type::Int64))
        } else {
            format!("({}){{0}}", lanes.vector(Type::Int64))
        };
        lanes.define(writer, value, &format!("{others} + i{at}"));
    }

    fn load(&mut self, writer: &mut Writer, value: ValueId, access: &Access) {
        let (lanes, inner, sweep) = (self.rows.lanes, self.rows.inner, self.rows.pass.terms.sweep);
        let (pointer, size, ty) = (
            indexing::address(sweep, access),
            sweep.size(access),
            sweep.body()[value].ty,
        );
        let stride = sweep.placement.address(access).strides[inner.0];
        if !self.is_short && stride == size {
            return lanes.load(writer, value, &pointer);
        } else if !self.is_short && stride == 2 * size && ty != Type::Bool {
            return lanes.load_every_other(writer, value, &format!("({pointer})"), size);
        }
        let lane = if self.is_short {
            "(l < rest ? l : rest - 1)"
        } else {
            "l"
        };
        let step = indexing::step(access, inner);
        let element = format!("*({ty}_element*)({pointer} + {lane} * ({step}))");
        lanes.define_by_lane(writer, value, &element);
    }

    fn compute(&self, writer: &mut Writer, value: ValueId) {
        self.rows.lanes.compute(writer, value);
    }
}
