//! Infers the type of each node.

use super::state::Lowering;
use super::typing::{Inferred, Kind};
use super::{Function, Node, NodeId, StencilError};
use crate::Type;

impl Lowering<'_> {
    pub fn infer(&mut self, node: NodeId) -> Result<Inferred, StencilError> {
        if let Some(&inferred) = self.memo.inferred.get(&node) {
            return Ok(inferred);
        }
        let inferred = match self.stencil.nodes[node] {
            Node::Integer(value) => Inferred::of_integer(value),
            Node::Rational(a, b) => Inferred::of_integer(a)
                .join(Inferred::of_integer(b))
                .at_least(Kind::Fraction),
            Node::Float(_) => Inferred::untyped(Kind::Real),
            Node::Boolean(_) => Inferred::of(Type::Bool),
            Node::Symbol(symbol) if !self.is_position(node) => self.symbol(symbol)?.inferred,
            Node::Symbol(_) | Node::Coordinate(_) | Node::Extent(..) => {
                Inferred::untyped(Kind::Integer).held_as(Type::Int64)
            }
            Node::Access(ref access) => Inferred::of(self.signature.arrays[access.field].element),
            Node::Reduction(..) | Node::AxisReduction(..) => {
                return Err(StencilError::ResultInUse(self.target.to_owned()));
            }
            Node::Lookup(_, ref entries) => match self.joined(entries)? {
                joined if joined.kind == Kind::Fraction => joined.at_least(Kind::Real),
                joined => joined,
            },
            Node::Cast(_, ty) => Inferred::of(ty),
            Node::Apply(function, ref operands) => self.infer_call(function, operands)?,
        };
        self.memo.inferred.insert(node, inferred);
        Ok(inferred)
    }

    fn infer_call(
        &mut self,
        function: Function,
        operands: &[NodeId],
    ) -> Result<Inferred, StencilError> {
        if function.is_logical() {
            return Ok(Inferred::of(Type::Bool));
        }
        if function == Function::Select {
            return Ok(self.infer(operands[1])?.join(self.infer(operands[2])?));
        }
        if function == Function::Mod
            && self.wraps_to_64_bits(operands)
            && self.infer(operands[0])?.kind <= Kind::Integer
        {
            return Ok(Inferred::of(Type::UInt64));
        }
        let joined = self.joined(operands)?;
        Ok(match function {
            Function::Math(_) => joined.at_least(Kind::Real),
            Function::Floor | Function::Ceil if joined.kind == Kind::Fraction => {
                joined.held_as(joined.wide_integer_type())
            }
            Function::Pow => match self.stencil.nodes[operands[1]] {
                Node::Integer(0..) => joined,
                _ if joined.kind == Kind::Integer
                    && matches!(self.stencil.nodes[operands[0]], Node::Integer(-1)) =>
                {
                    self.infer(operands[0])?
                }
                _ if self.infer(operands[1])?.kind <= Kind::Integer => {
                    joined.at_least(Kind::Fraction)
                }
                _ => joined.at_least(Kind::Real),
            },
            _ if function.needs_integers() && joined.kind > Kind::Integer => {
                return Err(StencilError::NotAnInteger(self.target.to_owned()));
            }
            // SymPy gathers the numbers of a product, also those that were divisors, into one.
            Function::Mul if operands.iter().any(|&factor| self.is_extreme(factor)) => {
                joined.join(Inferred::of(Type::Float64))
            }
            _ if !joined.mixes_signs() => joined,
            Function::ShiftRight if self.infer(operands[0])?.integer_type() != Type::UInt64 => {
                self.infer(operands[0])?.held_as(Type::Int64)
            }
            Function::Mod if !self.infer(operands[1])?.may_be_negative => joined.never_negative(),
            // These work on the 64 bits.
            _ if function.needs_integers() && !function.heeds_signs() => joined.never_negative(),
            _ => joined,
        })
    }

    /// The inferred type of arithmetic on `operands`.
    pub fn joined(&mut self, operands: &[NodeId]) -> Result<Inferred, StencilError> {
        let start = Inferred::untyped(Kind::Integer);
        operands
            .iter()
            .try_fold(start, |all, &operand| Ok(all.join(self.infer(operand)?)))
    }

    /// Whether it is a coordinate or the length of an axis.
    pub fn is_position(&self, node: NodeId) -> bool {
        match self.stencil.nodes[node] {
            Node::Symbol(symbol) => self.stencil.positions.contains(&symbol),
            Node::Coordinate(_) | Node::Extent(..) => true,
            _ => false,
        }
    }

    /// Whether it is a literal that `float32` would turn into zero or infinity, or nearly.
    fn is_extreme(&self, node: NodeId) -> bool {
        matches!(self.stencil.nodes[node], Node::Float(value)
            if value.is_normal() && !(value as f32).is_normal())
    }
}
