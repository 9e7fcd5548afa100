//! The one walk over a body.
//!
//! It fixes the order of a cell's instructions, and prints all that is computed from other values.
//! A schedule says through [`Hooks`] only where loads and counters come from, and where results go.

use kernroof_ir::{Access, LoopId, Op, ValueId, Variable};

use crate::expression::Printer;
use crate::writer::Writer;

/// How a schedule reaches a cell, or a vector of cells.
pub(crate) trait Hooks {
    /// Defines `value` as a loop's counter.
    fn counter(&self, writer: &mut Writer, value: ValueId, counter: LoopId);

    /// Defines `value` as the element of `access`.
    fn load(&mut self, writer: &mut Writer, value: ValueId, access: &Access);

    /// Defines `value` as an element whose subscripts depend on data.
    fn gather(&self, _writer: &mut Writer, _value: ValueId) {
        unreachable!("indirect nests have a schedule of their own")
    }

    /// Defines `value`, which is computed from other values.
    fn compute(&self, writer: &mut Writer, value: ValueId);

    /// Writes the store or scatter `at`. A schedule that stores several cells at once leaves this
    /// out, and names the stored values after the walk.
    fn store(&self, _writer: &mut Writer, _at: ValueId, _stored: ValueId) {}

    /// Takes the terms of all reductions, at the end of the cell. It can be left out likewise.
    fn reduce(&self, _writer: &mut Writer) {}
}

impl Printer<'_> {
    /// Writes a whole cell.
    pub fn walk(&self, writer: &mut Writer, hooks: &mut impl Hooks) {
        self.walk_only(writer, hooks, |_| true);
    }

    /// Writes the instructions of a cell that are wanted, in a scope that has their other operands.
    pub fn walk_only(
        &self,
        writer: &mut Writer,
        hooks: &mut impl Hooks,
        is_wanted: impl Fn(ValueId) -> bool,
    ) {
        let values = self.body.iter().map(|(value, _)| value);
        self.walk_in_order(writer, hooks, values.filter(|&value| is_wanted(value)));
    }

    /// Writes these `values`, each of which comes after its operands.
    pub fn walk_in_order(
        &self,
        writer: &mut Writer,
        hooks: &mut impl Hooks,
        values: impl Iterator<Item = ValueId>,
    ) {
        let mut reduces = false;
        for value in values {
            let instruction = &self.body[value];
            match instruction.op {
                _ if !instruction.varies => {}
                Op::Variable(Variable::Counter(counter)) => hooks.counter(writer, value, counter),
                Op::Load(ref access) => hooks.load(writer, value, access),
                Op::Gather(_) => hooks.gather(writer, value),
                Op::Store(_, stored) | Op::Scatter(_, stored) => hooks.store(writer, value, stored),
                Op::Reduce(..) => reduces = true,
                _ => hooks.compute(writer, value),
            }
        }
        if reduces {
            hooks.reduce(writer);
        }
    }
}
