//! `sizeof`. The generated text has pointers for arrays, and other structs, so it gets the number.

use kernroof_ir::{Constant, Type};
use lang_c::ast::{BinaryOperator, Expression as E, MemberOperator, UnaryOperator};
use lang_c::span::{Node, Span};

use super::ctype::{Axis, Base, CType, Extent};
use super::findings::Finding;
use super::names::Meaning;
use super::reader::Reader;
use super::tree::infix;
use super::values::Value;
use crate::error::Result;
use crate::routine::Numeric;

const FIX: &str = "write the number";

impl Reader<'_> {
    /// For the `sizeof` at `span`.
    pub(super) fn size_of(&mut self, mut ty: CType, span: Span) -> Result<Value> {
        self.rely_on_extents(&ty.axes)?;
        for axis in &mut ty.axes {
            if let Axis::Array(extent) = axis {
                extent.doubts.clear();
            }
        }
        let Some(layout) = self.layout(&ty) else {
            return self.unsupported("the size of this type", FIX, span);
        };
        let (tokens, text) = (self.syntax.range(span), format!("{}UL", layout.size));
        let differs = |finding: &Finding| matches!(finding, Finding::Edit(own, other) if *own == tokens && *other != text);
        self.spend(self.log.len() / 16, span)?;
        if self.log.iter().any(differs) {
            return self.unsupported("a sizeof that differs from call to call", FIX, span);
        }
        self.edit(span, &text);
        let size = Constant::from_integer(Type::UInt64, layout.size.into());
        Ok(Value::Number(size.into()))
    }

    /// That of a variable or of a part of one, which is not evaluated.
    pub(super) fn type_of_operand(&self, node: &Node<E>) -> Result<CType> {
        let unknown = || self.unsupported("the size of this expression", FIX, node.span);
        let element = |of: &Node<E>| {
            let CType { element, axes } = self.type_of_operand(of)?;
            let axes = axes.get(1..).map(<[_]>::to_vec);
            axes.map_or_else(unknown, |axes| Ok(CType { element, axes }))
        };
        if let Some((BinaryOperator::Index, array, _)) = infix(node) {
            return element(array);
        }
        match &node.node {
            E::UnaryOperator(unary) if unary.node.operator.node == UnaryOperator::Indirection => {
                element(&unary.node.operand)
            }
            E::Member(selection) => {
                let Node { node, span } = &**selection;
                let whole = match node.operator.node {
                    MemberOperator::Direct => self.type_of_operand(&node.expression)?,
                    MemberOperator::Indirect => element(&node.expression)?,
                };
                let Base::Struct(tag) = whole.element else {
                    return unknown();
                };
                let mut members = self.record(&tag, *span)?.members.iter();
                let member = members.find(|own| own.name == node.identifier.node.name);
                member.map_or_else(unknown, |own| own.ty.clone())
            }
            E::Identifier(name) => match self.meaning(&name.node.name) {
                Some(&Meaning::Variable(variable)) => Ok(self.variables[variable].ty.into()),
                Some(Meaning::Constant(value)) => Ok(Numeric::from(value.ty()).into()),
                Some(&Meaning::Pointer(pointer)) => {
                    let declared = &self.pointers[pointer];
                    let mut ty = declared.ty.clone();
                    // A parameter is a pointer, however it is declared.
                    if let Some(first) = ty.axes.first_mut().filter(|_| declared.is_assignable) {
                        *first = Axis::Pointer;
                    }
                    Ok(ty)
                }
                Some(Meaning::Table(table)) => {
                    let axis = |&length: &i64| {
                        Axis::Array(Extent {
                            length,
                            formula: None,
                            doubts: Vec::new(),
                            span: node.span,
                        })
                    };
                    Ok(CType {
                        element: Base::Number(self.variables[table.start.variables.start].ty),
                        axes: table.shape.iter().map(axis).collect(),
                    })
                }
                Some(Meaning::Unusable(refusal)) => Err(refusal.clone()),
                _ => unknown(),
            },
            _ => unknown(),
        }
    }
}
