//! Expressions. Their effects become statements, which run before what uses their value.

use kernroof_ir::{Binary, Constant, Type, Unary};
use lang_c::ast::{self, BinaryOperator as B, Expression as E, UnaryOperator as U};
use lang_c::span::{Node, Span};

use super::arithmetic::{common, comparison, connected, int, tested};
use super::declarations::Site;
use super::findings::Finding;
use super::places::Target;
use super::reader::Reader;
use super::tree::{applied, incremented};
use super::values::{Number, Test, Value, joined};
use crate::error::{Reason, Result};
use crate::routine::{Numeric, Operator, Place, compared};
use crate::text::integer_value;

const NO_NUMBER: &str = "expected a number here; an array needs a subscript for each axis";
const NO_LITERAL: &str = "expected a decimal float or double, or an integer of at most 64 bits";

impl<'a> Reader<'a> {
    pub(super) fn value(&mut self, node: &'a Node<E>) -> Result<Value> {
        let target = self.target(node)?;
        self.load(target, node.span)
    }

    pub(super) fn number(&mut self, node: &'a Node<E>) -> Result<Number> {
        match self.value(node)? {
            Value::Number(number) => Ok(number),
            _ => self.refuse(Reason::Invalid(NO_NUMBER), node.span),
        }
    }

    /// A truth value, which has a test.
    pub(super) fn condition(&mut self, node: &'a Node<E>) -> Result<Number> {
        let number = self.number(node)?;
        Ok(self.truth(number, node.span))
    }

    /// An expression whose value is not used.
    pub(super) fn effect(&mut self, node: &'a Node<E>) -> Result<()> {
        if let Some((operator, operand)) = incremented(&node.node) {
            let one = Value::Number(int(1));
            return self.update(operand, &operator, one, false).map(drop);
        }
        match &node.node {
            E::Comma(all) => all.iter().try_for_each(|part| self.effect(part)),
            E::Cast(cast) if self.spell(cast.node.type_name.span) == "void" => {
                self.effect(&cast.node.expression)
            }
            _ => self.value(node).map(drop),
        }
    }

    /// Anything but a name, a subscript or a dereference.
    pub(super) fn computed(&mut self, node: &'a Node<E>) -> Result<Value> {
        let span = node.span;
        match &node.node {
            E::Constant(constant) => match literal(&constant.node) {
                Some(number) => Ok(Value::Number(number)),
                None => self.refuse(Reason::Invalid(NO_LITERAL), span),
            },
            E::Call(call) => self.call(call),
            E::UnaryOperator(one) => self.unary(&one.node.operator.node, &one.node.operand, span),
            E::BinaryOperator(both) => self.infix(&both.node, span),
            E::Conditional(choice) => self.conditional(&choice.node, span).map(Value::Number),
            E::Comma(all) => all
                .iter()
                .try_fold(Value::Nothing, |_, part| self.value(part)),
            E::Cast(cast) => {
                let value = self.value(&cast.node.expression)?;
                let ty = self.type_name(&cast.node.type_name)?;
                match (value, ty.as_number()) {
                    (Value::Pointer(own), _) => self.retyped(own, &ty, span).map(Value::Pointer),
                    (Value::Number(number), Some(ty)) => {
                        Ok(Value::Number(self.convert(number, ty, span)))
                    }
                    _ => self.unsupported("this cast", "cast numbers to numbers", span),
                }
            }
            E::CompoundLiteral(literal) => match self.type_name(&literal.node.type_name)? {
                ty if ty.axes.is_empty() && ty.as_number().is_none() => {
                    let whole = self.temporary_struct(ty, span)?;
                    let list = &literal.node.initializer_list;
                    self.initialize_struct(&whole, list, Site::Inner, span)?;
                    Ok(Value::Struct(whole))
                }
                _ => self.unsupported("this literal", "declare it as a table", span),
            },
            E::SizeOfTy(size) => {
                let ty = self.type_name(&size.node.0)?;
                self.size_of(ty, span)
            }
            E::SizeOfVal(size) => self.size_of(self.type_of_operand(&size.node.0)?, span),
            _ => {
                let fix = "keep to arithmetic on numbers and arrays";
                self.unsupported("this expression", fix, span)
            }
        }
    }

    fn unary(&mut self, operator: &U, operand: &'a Node<E>, span: Span) -> Result<Value> {
        let one = Value::Number(int(1));
        match operator {
            U::PreIncrement => return self.update(operand, &B::Plus, one, false),
            U::PreDecrement => return self.update(operand, &B::Minus, one, false),
            U::PostIncrement => return self.update(operand, &B::Plus, one, true),
            U::PostDecrement => return self.update(operand, &B::Minus, one, true),
            U::Address | U::Indirection => {
                return match self.target(operand)? {
                    Target::Pointee(pointer) | Target::Value(Value::Struct(pointer)) => {
                        Ok(Value::Pointer(pointer))
                    }
                    Target::Place(Place::Variable(variable)) => {
                        Ok(Value::Pointer(self.address_of(variable, span)))
                    }
                    _ => self.unsupported("this address", "take that of an array's element", span),
                };
            }
            U::Negate | U::Plus | U::Minus | U::Complement => {}
        }
        let number = self.number(operand)?;
        let ty = number.ty.promoted();
        Ok(Value::Number(match operator {
            U::Plus => self.convert(number, ty, span),
            U::Minus => self.negate(number, span),
            U::Complement => self.binary(&B::BitwiseXor, number, int(-1), span)?,
            _ => {
                let truth = self.truth(number, operand.span);
                let mut test = truth.test();
                test.condition = test.condition.opposite();
                tested(Operator::Unary(Unary::Not), vec![truth], test)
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
        let old = match self.load(target.clone(), span)? {
            Value::Number(number) if gives_old => Value::Number(self.copy(number, span)?),
            other => other,
        };
        let new = self.combine(operator, old.clone(), by, span)?;
        let new = self.assign(target, new, span)?;
        Ok(if gives_old { old } else { new })
    }

    fn infix(&mut self, node: &'a ast::BinaryOperatorExpression, span: Span) -> Result<Value> {
        let operator = &node.operator.node;
        match (operator, applied(operator)) {
            (B::LogicalAnd, _) => self.logical(node, Binary::And).map(Value::Number),
            (B::LogicalOr, _) => self.logical(node, Binary::Or).map(Value::Number),
            (B::Assign, _) => {
                let (value, target) = (self.value(&node.rhs)?, self.target(&node.lhs)?);
                self.assign(target, value, node.lhs.span)
            }
            (_, Some(applied)) => {
                let by = self.value(&node.rhs)?;
                self.update(&node.lhs, &applied, by, false)
            }
            (_, None) => {
                let (a, b) = (self.value(&node.lhs)?, self.value(&node.rhs)?);
                self.combine(operator, a, b, span)
            }
        }
    }

    fn combine(&mut self, operator: &B, a: Value, b: Value, span: Span) -> Result<Value> {
        use Value::{Number as N, Pointer as P};
        if let Some((kind, [P(a), P(b)])) = comparison(operator, &a, &b)
            && a.has_row_of(b)
        {
            let test = Test {
                condition: compared(kind, a.offset(), b.offset()),
                doubts: joined(&a.doubts, &b.doubts),
            };
            return Ok(N(tested(Operator::OtherInstruction, Vec::new(), test)));
        }
        match (operator, a, b) {
            (_, N(a), N(b)) => self.binary(operator, a, b, span).map(N),
            (B::Plus, P(a), N(b)) | (B::Plus, N(b), P(a)) => self.moved(a, 1, b, span).map(P),
            (B::Minus, P(a), N(b)) => self.moved(a, -1, b, span).map(P),
            _ => self.refuse(Reason::Invalid(NO_NUMBER), span),
        }
    }

    /// Reads two expressions of which `condition` picks one. If they have no effects, `join` makes
    /// one operation of the three. Otherwise a branch hands their values on through a variable.
    fn either(
        &mut self,
        condition: Number,
        span: Span,
        mut side: impl FnMut(&mut Self, bool) -> Result<Number>,
        join: impl FnOnce(&mut Self, Number, [Number; 2]) -> Number,
    ) -> Result<Number> {
        let test = condition.test();
        let mut sides = self.fork(&test, span, |reader, holds| {
            side(reader, holds).map(|number| reader.settled(number, span))
        })?;
        if sides.iter().all(|side| side.statements.is_empty()) {
            return Ok(join(self, condition, sides.map(|side| side.value)));
        }
        let ty = common(sides[0].value.ty, sides[1].value.ty);
        let variable = self.new_variable("temporary", ty, self.at(span))?;
        let [a, b] = sides.each_mut().map(|side| {
            let (place, value) = (Place::Variable(variable), side.value.clone());
            let (stored, assignment) = self.collect(|reader| reader.store(place, value, span));
            side.statements.extend(assignment);
            stored.known
        });
        self.state.integers[variable] = test.choose(a.as_ref(), b.as_ref());
        self.push_branch(condition.expression, sides, variable + 1, span);
        Ok(self.read(Place::Variable(variable)))
    }

    fn conditional(&mut self, node: &'a ast::ConditionalExpression, span: Span) -> Result<Number> {
        let condition = self.condition(&node.condition)?;
        let (a, b) = (&node.then_expression, &node.else_expression);
        if let Some(holds) = condition.test().outcome() {
            let off = if holds { b.span } else { a.span };
            let tokens = &self.syntax.tokens[self.syntax.range(off)];
            if tokens.iter().any(|token| token.is_any(&["[", "*"])) {
                self.log.push(Finding::SwitchedOff(self.at(off)));
            }
        }
        let side = |reader: &mut Self, holds| match reader.value(if holds { a } else { b })? {
            Value::Number(number) => Ok(number),
            _ => reader.unsupported(
                "an array that ?: chooses",
                "put a subscript on each side",
                span,
            ),
        };
        self.either(condition, span, side, |reader, condition, [a, b]| {
            reader.select(condition, a, b, span)
        })
    }

    fn logical(&mut self, node: &'a ast::BinaryOperatorExpression, kind: Binary) -> Result<Number> {
        let (left, is_and) = (self.condition(&node.lhs)?, kind == Binary::And);
        let side = |reader: &mut Self, holds| {
            if holds == is_and {
                return reader.condition(&node.rhs);
            }
            Ok(Constant::from(holds).into())
        };
        self.either(left, node.rhs.span, side, |_, left, [a, b]| {
            connected(kind, left, if is_and { a } else { b })
        })
    }
}

fn literal(constant: &ast::Constant) -> Option<Number> {
    match constant {
        ast::Constant::Integer(integer) if !integer.suffix.imaginary => {
            let (value, suffix) = (integer_value(integer)?.into(), &integer.suffix);
            let is_decimal = integer.base == ast::IntegerBase::Decimal;
            let holds = |ty: &Type| {
                let has_size = suffix.size == ast::IntegerSize::Int || ty.size() == 8;
                let has_sign = ty.is_signed() != suffix.unsigned || !(ty.is_signed() || is_decimal);
                has_size && has_sign && ty.integer_range().contains(&value)
            };
            let mut types = [Type::Int32, Type::UInt32, Type::Int64, Type::UInt64].into_iter();
            Some(Constant::from_integer(types.find(holds)?, value).into())
        }
        ast::Constant::Float(float) if float.base == ast::FloatBase::Decimal => {
            let value = match float.suffix.format {
                ast::FloatFormat::Float => Constant::from(float.number.parse::<f32>().ok()?),
                ast::FloatFormat::Double => Constant::from(float.number.parse::<f64>().ok()?),
                _ => return None,
            };
            if !float.suffix.imaginary {
                return Some(value.into());
            }
            let (complex, parts) = (Numeric::complex(value.ty()), vec![value.into()]);
            Some(Number::opaque(Operator::OtherInstruction, complex, parts))
        }
        ast::Constant::Character(text) => match text.as_bytes() {
            [b'\'', letter @ b' '..=b'~', b'\''] => Some(int((*letter).into())),
            _ => None,
        },
        _ => None,
    }
}
