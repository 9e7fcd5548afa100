//! Finds the names that a loop assigns, and guesses which of them move by a fixed step.
//!
//! A guess is checked once the body has been read, which also shows the assignments that name no
//! variable: those to members, through pointers, and in called functions.

use std::collections::BTreeMap;

use lang_c::ast::{
    BinaryOperator as B, Expression as E, MemberOperator, Statement as S, UnaryOperator,
};
use lang_c::span::{Node, Span};
use lang_c::visit::{self, Visit};

use super::tree::{applied, incremented, infix};

pub struct Increment<'a> {
    pub sign: i64,
    /// `None` is one.
    pub size: Option<&'a Node<E>>,
}

#[derive(Default)]
pub struct Changes<'a> {
    /// For each name its increments, unless it changes in some other way.
    pub names: BTreeMap<&'a str, Option<Vec<Increment<'a>>>>,
    /// The names whose elements are assigned.
    pub subscripted: Vec<&'a str>,
    /// Those whose address is taken.
    pub addressed: Vec<&'a str>,
    /// The branches and inner loops around the current place.
    depth: usize,
    /// Whether a `continue` may have skipped it.
    is_skippable: bool,
}

fn name(node: &Node<E>) -> Option<&str> {
    match &node.node {
        E::Identifier(identifier) => Some(&identifier.node.name),
        _ => None,
    }
}

fn increment<'a>(operator: &B, size: Option<&'a Node<E>>) -> Option<Increment<'a>> {
    match operator {
        B::Plus => Some(Increment { sign: 1, size }),
        B::Minus => Some(Increment { sign: -1, size }),
        _ => None,
    }
}

/// That of `i = i + size`.
fn increment_in<'a>(target: &Node<E>, value: &'a Node<E>) -> Option<Increment<'a>> {
    let target = Some(name(target)?);
    match infix(value)? {
        (operator, own, size) if name(own) == target => increment(operator, Some(size)),
        (B::Plus, size, own) if name(own) == target => increment(&B::Plus, Some(size)),
        _ => None,
    }
}

impl<'a> Changes<'a> {
    pub fn of(header: impl Iterator<Item = &'a Node<E>>, body: &'a Node<S>) -> Self {
        let mut changes = Self::default();
        header.for_each(|part| changes.visit_expression(&part.node, &part.span));
        changes.visit_statement(&body.node, &body.span);
        changes
    }

    fn record(&mut self, mut target: &'a Node<E>, increment: Option<Increment<'a>>) {
        if let Some(name) = name(target) {
            let in_every_pass = self.depth == 0 && !self.is_skippable;
            match (
                self.names.entry(name).or_insert(Some(Vec::new())),
                increment,
            ) {
                (Some(all), Some(increment)) if in_every_pass => all.push(increment),
                (all, _) => *all = None,
            }
        }
        while let E::Member(member) = &target.node
            && member.node.operator.node == MemberOperator::Direct
        {
            target = &member.node.expression;
            self.names.extend(name(target).map(|whole| (whole, None)));
        }
        while let Some((B::Index, base, _)) = infix(target) {
            self.subscripted.extend(name(base));
            target = base;
        }
    }
}

impl<'a> Visit<'a> for Changes<'a> {
    fn visit_expression(&mut self, expression: &'a E, span: &'a Span) {
        let mut branches = matches!(expression, E::Conditional(_));
        if let Some((operator, target)) = incremented(expression) {
            self.record(target, increment(&operator, None));
        } else if let E::UnaryOperator(unary) = expression
            && unary.node.operator.node == UnaryOperator::Address
        {
            self.addressed.extend(name(&unary.node.operand));
        } else if let E::BinaryOperator(both) = expression {
            let (target, value) = (&both.node.lhs, &*both.node.rhs);
            let operator = &both.node.operator.node;
            branches = matches!(operator, B::LogicalAnd | B::LogicalOr);
            if *operator == B::Assign {
                self.record(target, increment_in(target, value));
            } else if let Some(operator) = applied(operator) {
                self.record(target, increment(&operator, Some(value)));
            }
        }
        self.depth += usize::from(branches);
        visit::visit_expression(self, expression, span);
        self.depth -= usize::from(branches);
    }

    fn visit_statement(&mut self, statement: &'a S, span: &'a Span) {
        let was_skippable = self.is_skippable;
        match statement {
            S::If(Node { node, .. }) => {
                self.visit_expression(&node.condition.node, &node.condition.span);
                self.depth += 1;
                for side in std::iter::once(&node.then_statement).chain(&node.else_statement) {
                    self.visit_statement(&side.node, &side.span);
                }
                self.depth -= 1;
            }
            S::For(_) | S::While(_) | S::DoWhile(_) => {
                self.depth += 1;
                visit::visit_statement(self, statement, span);
                self.depth -= 1;
                self.is_skippable = was_skippable;
            }
            S::Switch(_) => {
                self.depth += 1;
                visit::visit_statement(self, statement, span);
                self.depth -= 1;
            }
            S::Continue => self.is_skippable = true,
            _ => visit::visit_statement(self, statement, span),
        }
    }
}
