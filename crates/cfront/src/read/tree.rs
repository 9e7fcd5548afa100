//! Questions about the parser's tree that need no state.

use lang_c::ast::{BinaryOperator as B, Expression as E, Statement as S, *};
use lang_c::span::Node;

pub fn declared_name(declarator: &Node<Declarator>) -> Option<&Node<Identifier>> {
    match &declarator.node.kind.node {
        DeclaratorKind::Abstract => None,
        DeclaratorKind::Identifier(name) => Some(name),
        DeclaratorKind::Declarator(inner) => declared_name(inner),
    }
}

pub fn function_name(function: &FunctionDefinition) -> &str {
    declared_name(&function.declarator).map_or("", |name| &name.node.name)
}

pub fn parameters(function: &FunctionDefinition) -> Vec<&Node<ParameterDeclaration>> {
    let lists = function.declarator.node.derived.iter();
    let all = lists.flat_map(|derived| match &derived.node {
        DerivedDeclarator::Function(list) => &list.node.parameters[..],
        _ => &[],
    });
    Vec::from_iter(all.filter(|parameter| parameter.node.declarator.is_some()))
}

pub fn type_specifiers(all: &[Node<DeclarationSpecifier>]) -> Vec<&Node<TypeSpecifier>> {
    Vec::from_iter(all.iter().filter_map(|specifier| match &specifier.node {
        DeclarationSpecifier::TypeSpecifier(ty) => Some(ty),
        _ => None,
    }))
}

pub fn member_specifiers(all: &[Node<SpecifierQualifier>]) -> Vec<&Node<TypeSpecifier>> {
    Vec::from_iter(all.iter().filter_map(|specifier| match &specifier.node {
        SpecifierQualifier::TypeSpecifier(ty) => Some(ty),
        _ => None,
    }))
}

pub fn has_label(item: &Node<BlockItem>) -> bool {
    matches!(&item.node, BlockItem::Statement(own) if matches!(own.node, S::Labeled(_)))
}

pub fn label_of(item: &Node<BlockItem>) -> Option<&str> {
    if let BlockItem::Statement(statement) = &item.node
        && let S::Labeled(labeled) = &statement.node
        && let Label::Identifier(name) = &labeled.node.label.node
    {
        return Some(&name.node.name);
    }
    None
}

/// The last statement of a block, or else the statement itself.
pub fn last_of(statement: &Node<S>) -> &Node<S> {
    if let S::Compound(items) = &statement.node
        && let Some(BlockItem::Statement(last)) = items.last().map(|item| &item.node)
    {
        return last_of(last);
    }
    statement
}

/// The operator and its two operands.
pub fn infix(node: &Node<E>) -> Option<(&B, &Node<E>, &Node<E>)> {
    match &node.node {
        E::BinaryOperator(both) => Some((&both.node.operator.node, &both.node.lhs, &both.node.rhs)),
        _ => None,
    }
}

/// The parts that `operator` joins.
pub fn operands<'a>(node: &'a Node<E>, operator: &B) -> Vec<&'a Node<E>> {
    match infix(node).filter(|(own, ..)| *own == operator) {
        Some((_, left, right)) => [operands(left, operator), operands(right, operator)].concat(),
        None => vec![node],
    }
}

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

/// For `++` and `--`: the operator that they apply, and their operand.
pub fn incremented(node: &E) -> Option<(B, &Node<E>)> {
    let E::UnaryOperator(unary) = node else {
        return None;
    };
    let operator = match unary.node.operator.node {
        UnaryOperator::PreIncrement | UnaryOperator::PostIncrement => B::Plus,
        UnaryOperator::PreDecrement | UnaryOperator::PostDecrement => B::Minus,
        _ => return None,
    };
    Some((operator, &unary.node.operand))
}
