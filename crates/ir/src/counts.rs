//! Counts what one cell does.

use serde::Serialize;

use crate::rewrite::{Sharing, with_stores_last};
use crate::{Access, Binary, Body, Op, Reduction, Type, Unary};

/// The work of one cell. What is the same for all cells is done once, and is not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct OperationCounts {
    /// Distinct elements read.
    pub loads: u64,
    /// Distinct elements written.
    pub stores: u64,
    /// Floating-point additions and subtractions, apart from fused ones.
    pub additions: u64,
    /// Floating-point multiplications, apart from fused ones.
    pub multiplications: u64,
    /// Fused multiply-adds.
    pub multiply_adds: u64,
    /// Floating-point divisions.
    pub divisions: u64,
    /// Square roots.
    pub square_roots: u64,
    /// Calls of the maths library.
    pub calls: u64,
    /// Integer and logical operations, comparisons, selections, conversions and changes of sign.
    pub others: u64,
    /// `float32` operations: two for a multiply-add; one for a division, a root or a call.
    pub float32_flops: u64,
    /// `float64` operations, counted in the same way.
    pub float64_flops: u64,
}

impl Body {
    /// Counts the work of one cell, for arrays that do not overlap.
    pub fn operation_counts(&self) -> OperationCounts {
        let sharing = |a: &Access, b: &Access| {
            if a == b {
                Sharing::Same
            } else {
                Sharing::Disjoint
            }
        };
        let merged = with_stores_last(self, sharing);
        let mut counts = OperationCounts::default();
        for (_, instruction) in merged
            .as_ref()
            .unwrap_or(self)
            .iter()
            .filter(|(_, instruction)| instruction.varies)
        {
            let (counter, flops) = match instruction.op {
                Op::Variable(_) => continue,
                Op::Load(_) | Op::Gather(_) => (&mut counts.loads, 0),
                Op::Scatter(..) => (&mut counts.stores, 0),
                Op::Store(..) => (&mut counts.stores, 0),
                _ if !instruction.ty.is_float() => (&mut counts.others, 0),
                Op::Reduce(Reduction::Sum, ..) | Op::Combine(Reduction::Sum, ..) => {
                    (&mut counts.additions, 1)
                }
                Op::Reduce(Reduction::Product, ..) | Op::Combine(Reduction::Product, ..) => {
                    (&mut counts.multiplications, 1)
                }
                Op::Binary(Binary::Multiply, ..) => (&mut counts.multiplications, 1),
                Op::Binary(Binary::Divide, ..) => (&mut counts.divisions, 1),
                Op::Binary(..) => (&mut counts.additions, 1),
                Op::MultiplyAdd(..) => (&mut counts.multiply_adds, 2),
                Op::Unary(Unary::Sqrt, _) => (&mut counts.square_roots, 1),
                Op::Call(..) => (&mut counts.calls, 1),
                _ => (&mut counts.others, 0),
            };
            *counter += 1;
            match instruction.ty {
                Type::Float32 => counts.float32_flops += flops,
                _ => counts.float64_flops += flops,
            }
        }
        counts
    }
}
