//! Expressions. Their effects become statements, which run before what uses their value.

use kernroof_ir::{Constant, Type, Unary};
use lang_c::ast::{self, BinaryOperator as B, Expression as E, UnaryOperator as U};
use lang_c::span::{Node, Span};

use super::Reader;
use super::arithmetic::{common, comparison, connected, int, promoted, tested};
use super::places::Target;
use super::values::{Known, Number, Test, Value, joined};
use crate::error::{Reason, Result, unsupported};
use crate::program::{Numeric, Operator, Place};
use crate::text::integer_value;

/// The operator that a compound assignment applies.
pub fn applied(operator: &B) -> Option<B> {
    Some(match operator {
        B::AssignPlus => B::Plus,
        B::AssignMinus => B::Minus,
        B::AssignMultiply => B::Multiply,
        B::AssignDivide => B::Divide,
        B::AssignModulo => B::Modulo,
        B::AssignShiftLeft => B::ShiftLeft,
        B::AssignShiftRight => B::ShiftRight,
        B::AssignBitwiseAnd => B::BitwiseAnd,
        B::AssignBitwiseOr => B::BitwiseOr,
        B::AssignBitwiseXor => B::BitwiseXor,
        _ => return None,
    })
}

impl<'a> Reader<'a> {
    pub(super) fn value(&mut self, node: &'a Node<E>) -> Result<Value> {
        let target = self.target(node)?;
        self.load(target, node.span)
    }

    pub(super) fn number(&mut self, node: &'a Node<E>) -> Result<Number> {
        match self.value(node)? {
            Value::Number(number) => Ok(number),
            _ => Err(self.not_a_number(node.span)),
        }
    }

    fn not_a_number(&self, span: Span) -> crate::error::Refusal {
        Reason::Invalid("expected a number here; an array needs a subscript for each axis")
            .at(self.at(span))
    }

    pub(super) fn condition(&mut self, node: &'a Node<E>) -> Result<(Number, Test)> {
        let number = self.number(node)?;
        Ok(self.truth(number, node.span))
    }

    /// An expression whose value is not used.
    pub(super) fn effect(&mut self, node: &'a Node<E>) -> Result<()> {
        match &node.node {
            E::Comma(all) => all.iter().try_for_each(|it| self.effect(it)),
            E::Cast(it) if self.spell(it.node.type_name.span) == "void" => {
                self.effect(&it.node.expression)
            }
            E::UnaryOperator(it) if it.node.operator.node == U::PostIncrement => self
                .update(&it.node.operand, &B::Plus, Value::Number(int(1)), false)
                .map(drop),
            E::UnaryOperator(it) if it.node.operator.node == U::PostDecrement => self
                .update(&it.node.operand, &B::Minus, Value::Number(int(1)), false)
                .map(drop),
            _ => self.value(node).map(drop),
        }
    }

    /// Anything but a name, a subscript or a dereference.
    pub(super) fn computed(&mut self, node: &'a Node<E>) -> Result<Value> {
        let (span, at) = (node.span, self.at(node.span));
        match &node.node {
            E::Constant(it) => literal(&it.node).map(Value::Number).ok_or_else(|| {
                Reason::Invalid(
                    "expected a decimal float or double, or an integer of at most 64 bits",
                )
                .at(at)
            }),
            E::Call(it) => self.call(it),
            E::UnaryOperator(it) => self.unary(&it.node.operator.node, &it.node.operand, span),
            E::BinaryOperator(it) => self.infix(&it.node, span),
            E::Conditional(it) => self.conditional(&it.node, span),
            E::Comma(all) => all.iter().try_fold(Value::Nothing, |_, it| self.value(it)),
            E::Cast(it) => {
                let value = self.value(&it.node.expression)?;
                let ty = self.type_name(&it.node.type_name)?;
                match value {
                    Value::Pointer(it) => self.retyped(it, &ty, span).map(Value::Pointer),
                    Value::Number(it) if ty.axes.is_empty() => {
                        Ok(Value::Number(self.convert(it, ty.element, span)))
                    }
                    _ => unsupported("this cast", "cast numbers to numbers", at),
                }
            }
            E::SizeOfTy(it) => match self.type_name(&it.node.0)? {
                ty if ty.axes.is_empty() => {
                    let size = Constant::from_integer(Type::UInt64, ty.element.size() as i128);
                    Ok(Value::Number(size.into()))
                }
                _ => unsupported("the size of this type", "write the number", at),
            },
            E::SizeOfVal(_) => unsupported(
                "sizeof of a variable",
                "use the size that it is declared with",
                at,
            ),
            _ => unsupported(
                "this expression",
                "keep to arithmetic on numbers and arrays",
                at,
            ),
        }
    }

    fn unary(&mut self, operator: &U, operand: &'a Node<E>, span: Span) -> Result<Value> {
        let one = Value::Number(int(1));
        Ok(Value::Number(match operator {
            U::PreIncrement => return self.update(operand, &B::Plus, one, false),
            U::PreDecrement => return self.update(operand, &B::Minus, one, false),
            U::PostIncrement => return self.update(operand, &B::Plus, one, true),
            U::PostDecrement => return self.update(operand, &B::Minus, one, true),
            U::Address | U::Indirection => {
                return match self.target(operand)? {
                    Target::Pointee(pointer) => Ok(Value::Pointer(pointer)),
                    _ => unsupported(
                        "this address",
                        "take that of an array's element",
                        self.at(span),
                    ),
                };
            }
            U::Negate => {
                let (number, Test { condition, doubts }) = self.condition(operand)?;
                let condition = condition.opposite();
                tested(
                    Operator::Unary(Unary::Not),
                    vec![number],
                    Test { condition, doubts },
                )
            }
            U::Plus => {
                let number = self.number(operand)?;
                let ty = promoted(number.ty);
                self.convert(number, ty, span)
            }
            U::Minus => {
                let number = self.number(operand)?;
                self.negate(number, span)
            }
            U::Complement => {
                let number = self.number(operand)?;
                self.binary(&B::BitwiseXor, number, int(-1), span)?
            }
        }))
    }

    fn update(
        &mut self,
        node: &'a Node<E>,
        operator: &B,
        by: Value,
        gives_old: bool,
    ) -> Result<Value> {
        let (target, span) = (self.target(node)?, node.span);
        let mut old = self.load(target.clone(), span)?;
        if gives_old {
            old = self.kept(old, span)?;
        }
        let new = self.combine(operator, old.clone(), by, span)?;
        let new = self.assign(target, new, span)?;
        Ok(if gives_old { old } else { new })
    }

    fn infix(&mut self, node: &'a ast::BinaryOperatorExpression, span: Span) -> Result<Value> {
        let operator = &node.operator.node;
        if matches!(operator, B::LogicalAnd | B::LogicalOr) {
            return self
                .logical(node, *operator == B::LogicalAnd)
                .map(Value::Number);
        }
        if let Some(operator) = applied(operator) {
            let by = self.value(&node.rhs)?;
            return self.update(&node.lhs, &operator, by, false);
        }
        if *operator == B::Assign {
            let value = self.value(&node.rhs)?;
            let target = self.target(&node.lhs)?;
            return self.assign(target, value, node.lhs.span);
        }
        let (a, b) = (self.value(&node.lhs)?, self.value(&node.rhs)?);
        self.combine(operator, a, b, span)
    }

    fn combine(&mut self, operator: &B, a: Value, b: Value, span: Span) -> Result<Value> {
        use Value::{Number as N, Pointer as P};
        match (operator, a, b) {
            (_, N(a), N(b)) => self.binary(operator, a, b, span).map(N),
            (B::Plus, P(a), N(b)) | (B::Plus, N(b), P(a)) => self.moved(a, 1, b, span).map(P),
            (B::Minus, P(a), N(b)) => self.moved(a, -1, b, span).map(P),
            (_, P(a), P(b))
                if a.array == b.array
                    && a.clone().with_offset(b.offset().clone()).subscripts == b.subscripts =>
            {
                let condition = comparison(operator, a.offset(), b.offset());
                let condition = condition.ok_or_else(|| self.not_a_number(span))?;
                let doubts = joined(&a.doubts, &b.doubts);
                Ok(N(tested(
                    Operator::OtherInstruction,
                    Vec::new(),
                    Test { condition, doubts },
                )))
            }
            _ => Err(self.not_a_number(span)),
        }
    }

    /// Reads two expressions of which `condition` picks one. If they have effects, their values
    /// are handed on through a variable.
    fn either(
        &mut self,
        condition: &(Number, Test),
        span: Span,
        mut side: impl FnMut(&mut Self, bool) -> Result<Number>,
    ) -> Result<std::result::Result<[Number; 2], Number>> {
        let (values, mut sides) = self.fork(&condition.1, span, |reader, holds| {
            let number = side(reader, holds)?;
            Ok(reader.settled(number, span))
        })?;
        if sides.iter().all(Vec::is_empty) {
            return Ok(Ok(values));
        }
        let (ty, at) = (common(values[0].ty, values[1].ty), self.at(span));
        let variable = self.new_variable("temporary", ty, at)?;
        let target = Target::Place(Place::Variable(variable));
        let mut known = Vec::<Option<Known>>::new();
        for (value, side) in values.into_iter().zip(&mut sides) {
            let assigned = self.collect(|it| it.assign(target.clone(), Value::Number(value), span));
            side.append(&mut assigned?.1);
            known.push(self.state.integers[variable].take());
        }
        self.state.integers[variable] = condition.1.choose(known[0].as_ref(), known[1].as_ref());
        self.push_branch(condition.0.expression.clone(), sides, variable + 1, span);
        match self.load(target, span)? {
            Value::Number(number) => Ok(Err(number)),
            _ => Err(self.not_a_number(span)),
        }
    }

    fn conditional(&mut self, node: &'a ast::ConditionalExpression, span: Span) -> Result<Value> {
        let condition = self.condition(&node.condition)?;
        let sides = self.either(&condition, span, |reader, holds| match holds {
            true => reader.number(&node.then_expression),
            false => reader.number(&node.else_expression),
        })?;
        Ok(Value::Number(match sides {
            Ok([a, b]) => self.select(condition, a, b, span),
            Err(result) => result,
        }))
    }

    fn logical(&mut self, node: &'a ast::BinaryOperatorExpression, is_and: bool) -> Result<Number> {
        let left = self.condition(&node.lhs)?;
        let sides = self.either(&left, node.rhs.span, |reader, holds| {
            match holds == is_and {
                true => Ok(reader.condition(&node.rhs)?.0),
                false => Ok(Constant::from(holds).into()),
            }
        })?;
        let (right, test) = match sides {
            Ok([right, _]) if is_and => self.truth(right, node.rhs.span),
            Ok([_, right]) => self.truth(right, node.rhs.span),
            Err(result) => return Ok(result),
        };
        Ok(connected(is_and, vec![left.0, right], [left.1, test]))
    }
}

fn literal(constant: &ast::Constant) -> Option<Number> {
    match constant {
        ast::Constant::Integer(it) if !it.suffix.imaginary => {
            let value = i128::from(integer_value(it)?);
            let may_be_unsigned = it.suffix.unsigned || it.base != ast::IntegerBase::Decimal;
            let holds = |ty: &Type| {
                (it.suffix.size == ast::IntegerSize::Int || ty.size() == 8)
                    && if ty.is_signed() {
                        !it.suffix.unsigned
                    } else {
                        may_be_unsigned
                    }
                    && ty.integer_range().contains(&value)
            };
            let ty = [Type::Int32, Type::UInt32, Type::Int64, Type::UInt64]
                .into_iter()
                .find(holds)?;
            Some(Constant::from_integer(ty, value).into())
        }
        ast::Constant::Float(it) if it.base == ast::FloatBase::Decimal => {
            let value = match it.suffix.format {
                ast::FloatFormat::Float => Constant::from(it.number.parse::<f32>().ok()?),
                ast::FloatFormat::Double => Constant::from(it.number.parse::<f64>().ok()?),
                _ => return None,
            };
            let complex = Numeric {
                part: value.ty(),
                is_complex: true,
            };
            Some(match it.suffix.imaginary {
                true => Number::opaque(Operator::OtherInstruction, complex, vec![value.into()]),
                false => value.into(),
            })
        }
        ast::Constant::Character(text) => match text.as_bytes() {
            [b'\'', letter @ b' '..=b'~', b'\''] => Some(int((*letter).into())),
            _ => None,
        },
        _ => None,
    }
}
