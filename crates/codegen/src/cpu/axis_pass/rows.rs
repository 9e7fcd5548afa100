//! The loops and the vectors of terms that all passes have.

use kernroof_ir::{Access, LoopId, Reduce, Type, ValueId};

use crate::axis_passes::AxisPass;
use crate::cpu::function::open_loops;
use crate::cpu::lanes::Lanes;
use crate::indexing;
use crate::walk::Hooks;
use crate::writer::{Writer, emit};

/// What all reductions have of a buffer, or of one level of a stack. The lowest levels stay in the
/// first-level cache.
pub(super) const BUFFER_BYTES: i64 = 8 << 10;

pub(super) struct Rows<'a> {
    pub pass: &'a AxisPass<'a>,
    pub lanes: Lanes<'a>,
    /// The loop along which vectors lie.
    pub inner: LoopId,
}

impl Rows<'_> {
    pub fn reductions(&self) -> impl Iterator<Item = (usize, Reduce)> {
        self.lanes.printer.body.reductions().enumerate()
    }

    /// The vectors that each reduction has in [`BUFFER_BYTES`].
    pub fn slots(&self) -> i64 {
        (BUFFER_BYTES / self.lanes.widest_bytes() / self.reductions().count() as i64).max(4)
    }

    /// Opens these `loops`, and defines `start` and `length` as the passes of the chunk.
    pub fn open_chunks(&self, writer: &mut Writer, loops: &[LoopId]) {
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
    pub fn each_vector(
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

    pub fn compute(&self, writer: &mut Writer, is_short: bool) {
        let mut hooks = Vector {
            rows: self,
            is_short,
        };
        self.lanes.printer.walk(writer, &mut hooks);
    }

    pub fn store(&self, writer: &mut Writer, reduce: Reduce, address: &str, total: &str) {
        let element = format!("*({}_element*)({address})", reduce.ty);
        emit!(
            writer,
            "{element} = {};",
            self.pass.new_value(reduce, &element, total)
        );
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
