//! The integers that a statement which is left out overwrites, such as `n = atoi(text)` or `ask(&n)`.

use std::collections::HashSet;

use lang_c::ast::{BinaryOperator, Expression as E, Statement as S};
use lang_c::span::{Node, Span};
use lang_c::visit::{self, Visit};

use super::changes::Changes;
use super::names::Meaning;
use super::places::Target;
use super::reader::Reader;
use super::tree::applied;
use super::values::{Known, Value};
use crate::routine::Place;

#[derive(Default)]
struct Operands<'a> {
    assigned: Vec<&'a Node<E>>,
    arguments: Vec<&'a Node<E>>,
}

impl<'a> Visit<'a> for Operands<'a> {
    fn visit_expression(&mut self, expression: &'a E, span: &'a Span) {
        match expression {
            E::Call(call) => self.arguments.extend(&call.node.arguments),
            E::Cast(cast) => self.arguments.push(&cast.node.expression),
            E::BinaryOperator(both) => {
                let operator = &both.node.operator.node;
                let assigns = *operator == BinaryOperator::Assign || applied(operator).is_some();
                self.assigned.extend(assigns.then_some(&*both.node.lhs));
            }
            _ => {}
        }
        visit::visit_expression(self, expression, span);
    }
}

impl<'a> Reader<'a> {
    /// A branch or a loop overwrites nothing for sure, so an option keeps its default.
    pub(super) fn forget_overwritten(&mut self, statement: &'a Node<S>) {
        if !matches!(statement.node, S::Expression(_)) || self.only_reports(statement.span) {
            return;
        }
        let (mut operands, mut variables) =
            (Operands::default(), self.globals_at_risk(statement.span));
        operands.visit_statement(&statement.node, &statement.span);
        let assigned = operands.assigned.into_iter().map(|node| (node, true));
        let arguments = operands.arguments.into_iter().map(|node| (node, false));
        for (node, is_assigned) in assigned.chain(arguments) {
            let object = match self.rehearse(|reader| reader.target(node)) {
                Ok(Target::Place(Place::Variable(variable))) if is_assigned => {
                    variables.push(variable);
                    continue;
                }
                Ok(Target::Table(table)) if is_assigned || !table.shape.is_empty() => {
                    variables.extend(table.start.variables.filter(|_| !table.is_static));
                    continue;
                }
                Ok(Target::Value(Value::Struct(whole))) if is_assigned => Some(whole),
                Ok(Target::Value(Value::Pointer(pointer))) => Some(pointer),
                Ok(Target::Pointer(own)) if !is_assigned => self.state.pointers[own].clone(),
                _ => None,
            };
            variables.extend(object.iter().flat_map(|own| self.numbers_in(own.array)));
        }
        for variable in variables {
            // One that follows a counter is only being shown, or the loop would have no count.
            let is_fixed = |known: &Known| known.term.parts.is_empty() && !known.lacks_size();
            if self.state.integers[variable].as_ref().is_none_or(is_fixed) {
                self.ask_again(variable);
            }
        }
    }

    /// Those that the function has assigned, and that the calls in a statement may assign again.
    fn globals_at_risk(&self, span: Span) -> Vec<usize> {
        let (reached, mut changed) = (self.reached(span), HashSet::new());
        let bodies = self.bodies(&reached);
        for body in &bodies {
            let changes = Changes::of(std::iter::empty(), body);
            changed.extend(changes.names.into_keys().chain(changes.addressed));
        }
        let calls_other_files = bodies.len() < reached.len();
        let is_at_risk = |&&(global, is_static): &&(usize, bool)| {
            let value = |known: Option<&Known>| known.map(|own| own.term.clone());
            value(self.state.integers[global].as_ref()) != value(self.first_value(global).as_ref())
                && (changed.contains(&*self.variables[global].name)
                    || calls_other_files && !is_static)
        };
        self.globals
            .iter()
            .filter(is_at_risk)
            .map(|&(global, _)| global)
            .collect()
    }

    /// An integer loses its value, unless that is from a `-D`.
    pub(super) fn ask_again(&mut self, variable: usize) {
        let own = &self.variables[variable];
        if !(own.ty.is_float() || (own.is_outer && self.is_given(&own.name))) {
            let missing = Known::missing(variable, own.ty.part);
            self.state.integers[variable] = own.is_outer.then_some(missing);
        }
    }

    /// The variables that are members of an object, or of the structs in it.
    fn numbers_in(&self, object: usize) -> Vec<usize> {
        let members = self.objects.get(&object).into_iter().flatten();
        let numbers = members.flat_map(|(_, member)| match member.meaning {
            Meaning::Variable(variable) => vec![variable],
            Meaning::Pointer(inner) => self.numbers_in(inner),
            _ => Vec::new(),
        });
        numbers.collect()
    }
}
