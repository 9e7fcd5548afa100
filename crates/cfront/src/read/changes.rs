//! Finds the names that a loop assigns, and guesses which of them move by a fixed step.
//!
//! Every assignment is found. A guess is checked once the body has been read.

use std::collections::BTreeMap;

use lang_c::ast::{BinaryOperator as B, Expression as E, Statement, UnaryOperator as U};
use lang_c::span::{Node, Span};
use lang_c::visit::{self, Visit};

use super::expressions::applied;

/// A sign, and what is added with it; `None` is one.
pub type Step<'a> = (i64, Option<&'a Node<E>>);

#[derive(Default)]
pub struct Changes<'a> {
    /// For each name its steps, unless it changes in some other way.
    pub names: BTreeMap<&'a str, Option<Vec<Step<'a>>>>,
    /// The names whose elements are assigned.
    pub subscripted: Vec<&'a str>,
    /// The branches and inner loops around the current place.
    depth: usize,
    /// Whether a `continue` may have skipped it.
    is_skippable: bool,
}

fn name(node: &Node<E>) -> Option<&str> {
    match &node.node {
        E::Identifier(it) => Some(&it.node.name),
        _ => None,
    }
}

impl<'a> Changes<'a> {
    pub fn of(header: &[&'a Node<E>], body: &'a Node<Statement>) -> Self {
        let mut changes = Self::default();
        for it in header {
            changes.visit_expression(&it.node, &it.span);
        }
        changes.visit_statement(&body.node, &body.span);
        changes
    }

    fn record(&mut self, mut target: &'a Node<E>, step: Option<Step<'a>>) {
        while let E::BinaryOperator(it) = &target.node
            && it.node.operator.node == B::Index
        {
            target = &it.node.lhs;
            if let Some(name) = name(target) {
                self.subscripted.push(name);
                return;
            }
        }
        if let Some(name) = name(target) {
            let steps = self.names.entry(name).or_insert(Some(Vec::new()));
            match (
                steps.as_mut(),
                step.filter(|_| self.depth == 0 && !self.is_skippable),
            ) {
                (Some(steps), Some(step)) => steps.push(step),
                _ => *steps = None,
            }
        }
    }
}

/// The step in `i = i + step`.
fn step_in<'a>(target: &Node<E>, value: &'a Node<E>) -> Option<Step<'a>> {
    let (target, E::BinaryOperator(it)) = (Some(name(target)?), &value.node) else {
        return None;
    };
    match it.node.operator.node {
        B::Plus if name(&it.node.lhs) == target => Some((1, Some(&it.node.rhs))),
        B::Plus if name(&it.node.rhs) == target => Some((1, Some(&it.node.lhs))),
        B::Minus if name(&it.node.lhs) == target => Some((-1, Some(&it.node.rhs))),
        _ => None,
    }
}

impl<'a> Visit<'a> for Changes<'a> {
    fn visit_expression(&mut self, expression: &'a E, span: &'a Span) {
        let mut branches = matches!(expression, E::Conditional(_));
        match expression {
            E::UnaryOperator(it) => match it.node.operator.node {
                U::PreIncrement | U::PostIncrement => {
                    self.record(&it.node.operand, Some((1, None)))
                }
                U::PreDecrement | U::PostDecrement => {
                    self.record(&it.node.operand, Some((-1, None)))
                }
                _ => {}
            },
            E::BinaryOperator(it) => {
                let (target, value) = (&it.node.lhs, &*it.node.rhs);
                match &it.node.operator.node {
                    B::Assign => self.record(target, step_in(target, value)),
                    B::AssignPlus => self.record(target, Some((1, Some(value)))),
                    B::AssignMinus => self.record(target, Some((-1, Some(value)))),
                    B::LogicalAnd | B::LogicalOr => branches = true,
                    other if applied(other).is_some() => self.record(target, None),
                    _ => {}
                }
            }
            _ => {}
        }
        self.depth += usize::from(branches);
        visit::visit_expression(self, expression, span);
        self.depth -= usize::from(branches);
    }

    fn visit_statement(&mut self, statement: &'a Statement, span: &'a Span) {
        let is_loop = matches!(
            statement,
            Statement::For(_) | Statement::While(_) | Statement::DoWhile(_)
        );
        let nests = usize::from(is_loop || matches!(statement, Statement::If(_)));
        let was_skippable = self.is_skippable;
        self.is_skippable |= matches!(statement, Statement::Continue);
        if let Statement::If(Node { node, .. }) = statement {
            self.visit_expression(&node.condition.node, &node.condition.span);
            self.depth += nests;
            for side in std::iter::once(&node.then_statement).chain(&node.else_statement) {
                self.visit_statement(&side.node, &side.span);
            }
        } else {
            self.depth += nests;
            visit::visit_statement(self, statement, span);
        }
        self.depth -= nests;
        if is_loop {
            self.is_skippable = was_skippable;
        }
    }
}
