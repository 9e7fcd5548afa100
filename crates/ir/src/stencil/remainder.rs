//! Remainders of integer sums and products by a constant, computed so that they do not overflow.
//!
//! SymPy reduces the constants of a dividend: `-i % m` arrives as `(m - 1) * i % m`. So the sum or
//! product may be far larger than any value that the stencil's author wrote.

use super::state::{Context, Lowered, Lowering};
use super::{Function, Node, NodeId};
use crate::{Binary, Type, ValueId};

impl Lowering<'_> {
    /// Whether `Mod(operands)` divides by 2⁶⁴, which no integer type holds.
    pub fn wraps_to_64_bits(&self, operands: &[NodeId]) -> bool {
        matches!(self.stencil.nodes[operands[1]], Node::Integer(modulus) if modulus == 1 << 64)
    }

    /// Whether `Mod(operands)` is right for a dividend of mixed signs when that is taken as unsigned,
    /// as a whole or in parts.
    pub fn ignores_signs(&self, operands: &[NodeId]) -> bool {
        matches!(self.stencil.nodes[operands[1]], Node::Integer(modulus @ 1..)
            if modulus.count_ones() == 1 || self.delicate_modulus(operands).is_some())
    }

    /// The divisor of `Mod(operands)`, if an overflow in the dividend could change the result.
    pub fn delicate_modulus(&self, operands: &[NodeId]) -> Option<i128> {
        let nodes = &self.stencil.nodes;
        match (&nodes[operands[0]], &nodes[operands[1]]) {
            (Node::Apply(Function::Add | Function::Mul, _), &Node::Integer(modulus)) => {
                (modulus.unsigned_abs().count_ones() > 1).then_some(modulus)
            }
            _ => None,
        }
    }

    /// `node % modulus` with Python's sign, where `ty` has 64 bits.
    pub fn residue(&mut self, node: NodeId, modulus: i128, ty: Type) -> Lowered {
        if let Some(&value) = self.memo.residues.get(&(node, modulus, ty)) {
            return Ok(value);
        }
        let whole = self.value(node, Context::exact(ty))?;
        let in_parts = self.builder.magnitude(whole) >= 1 << 63 && (1..1 << 62).contains(&modulus);
        let value = match self.stencil.nodes[node] {
            // A negative literal would wrap in an unsigned type.
            Node::Integer(value) if modulus > 0 => {
                self.builder.integer(ty, value.rem_euclid(modulus))
            }
            Node::Apply(function @ (Function::Add | Function::Mul), ref operands) if in_parts => {
                let mut result = self.residue(operands[0], modulus, ty)?;
                for &operand in &operands[1..] {
                    let next = self.residue(operand, modulus, ty)?;
                    let combined = match function {
                        Function::Add => self.builder.binary(Binary::Add, result, next),
                        _ => self.congruent_product(result, next, modulus),
                    };
                    result = self.reduced(combined, modulus);
                }
                result
            }
            _ if ty == Type::UInt64 && self.infer(node)?.may_be_negative => {
                let (a, b) = (
                    self.signed_value(node)?,
                    self.builder.signed_integer(modulus),
                );
                self.builder.divide_signed(Function::Mod, a, b).bits
            }
            _ => self.reduced(whole, modulus),
        };
        self.memo.residues.insert((node, modulus, ty), value);
        Ok(value)
    }

    /// Multiplies two residues. A constant `a` just below the modulus was a small negative one.
    fn congruent_product(&mut self, a: ValueId, b: ValueId, modulus: i128) -> ValueId {
        let ty = self.builder.get(a).ty;
        let constant = self
            .builder
            .as_constant(a)
            .map(|factor| factor.to_integer());
        let Some(constant) = constant.filter(|&factor| factor > modulus / 2) else {
            return self.builder.binary(Binary::Multiply, a, b);
        };
        let [factor, top] =
            [modulus - constant, modulus].map(|whole| self.builder.integer(ty, whole));
        let opposite = self.builder.binary(Binary::Multiply, factor, b);
        let opposite = self.reduced(opposite, modulus);
        self.builder.binary(Binary::Subtract, top, opposite)
    }

    fn reduced(&mut self, value: ValueId, modulus: i128) -> ValueId {
        let ty = self.builder.get(value).ty;
        let modulus = self.builder.integer(ty, modulus);
        let (a, b) = self.builder.narrowed((value, modulus));
        let remainder = self.builder.modulo(a, b);
        self.builder.convert(remainder, ty)
    }
}
