//! What a clamp, a minimum or a maximum makes of a value that does not exist, in a rule of pystencils.
//!
//! Its build gives the limit for any NaN, and rules count on that where a formula has no value, as
//! lbmpy's for a fluid below its yield stress does. Here they get it for a NaN that the rule made from
//! finite numbers. One that came with the data stays.

use std::collections::HashSet;

use super::state::{Context, Lowered, Lowering};
use super::{Function, Node, NodeId};
use crate::{Binary, Comparison, Op, Unary, ValueId};

impl Lowering<'_> {
    /// The condition of `Select(operands)`, widened if it is that of a clamp.
    pub fn or_invalid(
        &mut self,
        condition: ValueId,
        operands: &[NodeId],
        context: Context,
    ) -> Lowered {
        let Some(clamped) = self.clamped(operands) else {
            return Ok(condition);
        };
        let value = self.value(clamped, context)?;
        Ok(match self.is_invalid(value) {
            Some(is_invalid) => self.builder.binary(Binary::Or, condition, is_invalid),
            None => condition,
        })
    }

    /// `extreme`, which is the lesser or the greater of `a` and `b`, or the other if one is invalid.
    pub fn without_invalid(&mut self, extreme: ValueId, a: ValueId, b: ValueId) -> ValueId {
        let mut result = extreme;
        for (value, other) in [(a, b), (b, a)] {
            if let Some(is_invalid) = self.is_invalid(value) {
                result = self.builder.select(is_invalid, other, result);
            }
        }
        result
    }

    /// The `x` of `limit if x < limit else ... else x`.
    fn clamped(&self, operands: &[NodeId]) -> Option<NodeId> {
        use Function::*;
        let (nodes, limit) = (&self.stencil.nodes, operands[1]);
        let Node::Apply(Lt | Le | Gt | Ge, sides) = &nodes[operands[0]] else {
            return None;
        };
        let clamped = sides[1 - sides.iter().position(|&side| side == limit)?];
        let mut otherwise = operands[2];
        while let (Node::Apply(Select, branches), true) = (&nodes[otherwise], otherwise != clamped)
        {
            otherwise = branches[2];
        }
        (otherwise == clamped).then_some(clamped)
    }

    /// Whether `value` is NaN although all that it is computed from is finite, if that can be.
    fn is_invalid(&mut self, value: ValueId) -> Option<ValueId> {
        let ty = self.builder.get(value).ty;
        if !self.stencil.limits_invalid_values || !ty.is_float() {
            return None;
        }
        let (mut pending, mut seen) = (vec![value], HashSet::new());
        let (mut inputs, mut has_gaps) = (Vec::new(), false);
        while let Some(next) = pending.pop() {
            let instruction = self.builder.get(next);
            if !instruction.ty.is_float() || !seen.insert(next) {
                continue;
            }
            match instruction.op {
                Op::Load(_) | Op::Gather(_) | Op::Variable(_) => inputs.push(next),
                Op::Unary(Unary::Sqrt, _) | Op::Binary(Binary::Divide, ..) | Op::Call(..) => {
                    has_gaps = true;
                }
                _ => {}
            }
            pending.extend(instruction.op.operands());
        }
        if !has_gaps {
            return None;
        }
        // Zero times a number is zero, and times anything else NaN.
        let zero = self.builder.integer(ty, 0);
        let probe = inputs.into_iter().fold(zero, |sum, input| {
            let input = self.builder.convert(input, ty);
            self.builder.add(Op::MultiplyAdd(input, zero, sum), ty)
        });
        let is_from_numbers = self.builder.compare(Comparison::Equal, probe, zero);
        let is_nan = self.builder.compare(Comparison::NotEqual, value, value);
        Some(self.builder.binary(Binary::And, is_nan, is_from_numbers))
    }
}
