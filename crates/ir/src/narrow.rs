//! Computes the indices of tables in 32 bits where that changes no value.
//!
//! The widest type of a body sets the cells in a vector, so one `int64` index would halve them.

use crate::{Body, Builder, Op, Type, ValueId};

impl Body {
    /// The same, unless it has tables and no indirect accesses.
    pub(crate) fn with_narrow_indices(self) -> Self {
        let looks_up =
            (self.iter()).any(|(_, instruction)| matches!(instruction.op, Op::Lookup(..)));
        if !looks_up || self.has_sites() {
            return self;
        }
        let (intervals, int32) = (self.intervals(), Type::Int32.integer_range());
        // By value: itself in the new body, and an `int32` that equals it. What goes unused is dropped.
        let (mut body, mut same, mut narrow) = (Builder::default(), Vec::new(), Vec::new());
        for (value, instruction) in self.iter() {
            let twin = |operand: ValueId| match self[operand].ty {
                Type::Int64 => narrow[operand.0],
                _ => Some(same[operand.0]),
            };
            let has_twins =
                (instruction.op.operands().iter()).all(|&operand| twin(operand).is_some());
            let wide = instruction.op.map_operands(|operand| same[operand.0]);
            let on_twins =
                (instruction.op).map_operands(|operand| twin(operand).unwrap_or(operand));
            let ends = [intervals[value.0].low, intervals[value.0].high];
            let fits = instruction.ty == Type::Int64 && ends.iter().all(|end| int32.contains(end));
            narrow.push(match on_twins {
                _ if !fits || !has_twins => None,
                Op::Constant(constant) => Some(body.constant(constant.convert(Type::Int32))),
                Op::Convert(operand) => Some(body.convert(operand, Type::Int32)),
                Op::Binary(..) | Op::Select(..) => Some(body.add(on_twins.clone(), Type::Int32)),
                _ => None,
            });
            let takes_twins = has_twins && matches!(wide, Op::Compare(..) | Op::Lookup(..));
            same.push(body.add(if takes_twins { on_twins } else { wide }, instruction.ty));
        }
        body.finish()
    }
}
