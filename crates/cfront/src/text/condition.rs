//! Evaluates integer expressions of literals, such as the condition of an `#if`.

use lang_c::ast::{
    BinaryOperator as B, Constant, Expression, ExternalDeclaration, Initializer, Integer,
    IntegerBase, UnaryOperator as U,
};
use lang_c::span::Node;

use super::lexer::Token;
use super::syntax::Syntax;
use crate::error::Position;

/// `None` if it is malformed, or if it depends on a name that is left in it.
pub fn value(expression: Vec<Token>) -> Option<i128> {
    let at = Position(0);
    let declaration = Token::words("int x =", at).chain(expression);
    let syntax = Syntax::parse(declaration.chain(Token::words(";", at)).collect());
    let ExternalDeclaration::Declaration(Node { node, .. }) = syntax.ok()?.unit.0.pop()?.node
    else {
        return None;
    };
    match &node.declarators.first()?.node.initializer.as_ref()?.node {
        Initializer::Expression(value) => evaluate(&value.node),
        Initializer::List(_) => None,
    }
}

pub fn integer_value(literal: &Integer) -> Option<u64> {
    let radix = match literal.base {
        IntegerBase::Binary => 2,
        IntegerBase::Octal => 8,
        IntegerBase::Decimal => 10,
        IntegerBase::Hexadecimal => 16,
    };
    u64::from_str_radix(&literal.number, radix).ok()
}

fn evaluate(expression: &Expression) -> Option<i128> {
    Some(match expression {
        Expression::Constant(constant) => match &constant.node {
            Constant::Integer(literal) => integer_value(literal)?.into(),
            _ => return None,
        },
        Expression::Conditional(choice) => match evaluate(&choice.node.condition.node)? {
            0 => evaluate(&choice.node.else_expression.node)?,
            _ => evaluate(&choice.node.then_expression.node)?,
        },
        Expression::UnaryOperator(unary) => {
            let a = evaluate(&unary.node.operand.node)?;
            match unary.node.operator.node {
                U::Plus => a,
                U::Minus => a.checked_neg()?,
                U::Complement => !a,
                U::Negate => (a == 0).into(),
                _ => return None,
            }
        }
        Expression::BinaryOperator(binary) => {
            let operator = &binary.node.operator.node;
            let sides = [&binary.node.lhs, &binary.node.rhs].map(|side| evaluate(&side.node));
            let has = |truth| sides.iter().flatten().any(|&side| (side != 0) == truth);
            match operator {
                B::LogicalAnd if has(false) => return Some(0),
                B::LogicalOr if has(true) => return Some(1),
                _ => {}
            }
            let (a, b) = (sides[0]?, sides[1]?);
            match operator {
                B::Multiply => a.checked_mul(b)?,
                B::Divide => a.checked_div(b)?,
                B::Modulo => a.checked_rem(b)?,
                B::Plus => a.checked_add(b)?,
                B::Minus => a.checked_sub(b)?,
                B::ShiftLeft => a.checked_shl(b.try_into().ok()?)?,
                B::ShiftRight => a.checked_shr(b.try_into().ok()?)?,
                B::Less => (a < b).into(),
                B::Greater => (a > b).into(),
                B::LessOrEqual => (a <= b).into(),
                B::GreaterOrEqual => (a >= b).into(),
                B::Equals => (a == b).into(),
                B::NotEquals => (a != b).into(),
                B::BitwiseAnd => a & b,
                B::BitwiseXor => a ^ b,
                B::BitwiseOr => a | b,
                B::LogicalAnd | B::LogicalOr => (b != 0).into(),
                _ => return None,
            }
        }
        _ => return None,
    })
}
