//! Finds the [`Nature`] of each node.

use super::lower::Lowering;
use super::typing::{Kind, Nature};
use super::{Function, Node, NodeId, StencilError};
use crate::Type;

impl Lowering<'_> {
    pub fn nature(&mut self, node: NodeId) -> Result<Nature, StencilError> {
        if let Some(&nature) = self.memo.natures.get(&node) {
            return Ok(nature);
        }
        let nature = match self.stencil.nodes[node] {
            Node::Integer(value) => Nature::of_integer(value),
            Node::Rational(a, b) => Nature::of_integer(a)
                .join(Nature::of_integer(b))
                .at_least(Kind::Fraction),
            Node::Float(_) => Nature::untyped(Kind::Real),
            Node::Boolean(_) => Nature::of(Type::Bool),
            Node::Symbol(symbol) if !self.is_position(node) => self.symbol(symbol)?.nature,
            Node::Symbol(_) | Node::Coordinate(_) | Node::Extent(..) => {
                Nature::untyped(Kind::Integer).held_as(Type::Int64)
            }
            Node::Access(ref access) => Nature::of(self.signature.arrays[access.field].element),
            Node::Reduction(..) => return Err(StencilError::ResultInUse(self.target.to_owned())),
            Node::Lookup(_, ref entries) => match self.joined(entries)? {
                joined if joined.kind == Kind::Fraction => joined.at_least(Kind::Real),
                joined => joined,
            },
            Node::Cast(_, ty) => Nature::of(ty),
            Node::Apply(function, ref operands) => self.nature_of_call(function, operands)?,
        };
        self.memo.natures.insert(node, nature);
        Ok(nature)
    }

    fn nature_of_call(
        &mut self,
        function: Function,
        operands: &[NodeId],
    ) -> Result<Nature, StencilError> {
        if function.is_logical() {
            return Ok(Nature::of(Type::Bool));
        }
        if function == Function::Select {
            return Ok(self.nature(operands[1])?.join(self.nature(operands[2])?));
        }
        if function == Function::Mod
            && self.wraps_to_64_bits(operands)
            && self.nature(operands[0])?.kind <= Kind::Integer
        {
            return Ok(Nature::of(Type::UInt64));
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
                    self.nature(operands[0])?
                }
                _ if self.nature(operands[1])?.kind <= Kind::Integer => {
                    joined.at_least(Kind::Fraction)
                }
                _ => joined.at_least(Kind::Real),
            },
            _ if function.needs_integers() && joined.kind > Kind::Integer => {
                return Err(StencilError::NotAnInteger(self.target.to_owned()));
            }
            // SymPy gathers the numbers of a product, also those that were divisors, into one.
            Function::Mul if operands.iter().any(|&factor| self.is_extreme(factor)) => {
                joined.join(Nature::of(Type::Float64))
            }
            _ if !joined.mixes_signs() => joined,
            Function::ShiftRight if self.nature(operands[0])?.integer_type() != Type::UInt64 => {
                self.nature(operands[0])?.held_as(Type::Int64)
            }
            Function::Mod if !self.nature(operands[1])?.may_be_negative => joined.never_negative(),
            // These work on the 64 bits.
            _ if function.needs_integers() && !function.heeds_signs() => joined.never_negative(),
            _ => joined,
        })
    }

    /// The nature of arithmetic on `operands`.
    pub fn joined(&mut self, operands: &[NodeId]) -> Result<Nature, StencilError> {
        let start = Nature::untyped(Kind::Integer);
        operands
            .iter()
            .try_fold(start, |all, &it| Ok(all.join(self.nature(it)?)))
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
