//! A `switch`, which is a jump to each of its cases.

use kernroof_ir::outline::Condition;
use lang_c::ast::{BinaryOperator, BlockItem, Label, Statement as S, SwitchStatement};
use lang_c::span::Node;

use super::reader::Reader;
use super::state::{Destination, Jump, Switch, Tail};
use crate::error::Result;

impl<'a> Reader<'a> {
    pub(super) fn switch(&mut self, node: &'a Node<SwitchStatement>) -> Result<()> {
        let (span, levels) = (node.node.expression.span, self.context.levels.len());
        let S::Compound(items) = &node.node.statement.node else {
            return self.unsupported("a switch without braces", "use if", node.span);
        };
        let value = self.number(&node.node.expression)?;
        let value = self.copy(value, span)?;
        let end = Destination::Place(node.span.end);
        let (mut jumps, mut default) = (Vec::new(), end.clone());
        for item in items {
            let BlockItem::Statement(first) = &item.node else {
                continue;
            };
            let (mut statement, to) = (first, Destination::Place(item.span.start));
            while let S::Labeled(labeled) = &statement.node {
                match &labeled.node.label.node {
                    Label::Case(case) => {
                        let case = self.number(case)?;
                        let is_equal =
                            self.binary(&BinaryOperator::Equals, value.clone(), case, span)?;
                        let (test, to) = (is_equal.test(), to.clone());
                        if test.condition.without_loads().is_known() {
                            self.rely_on(&test.doubts, span);
                        }
                        jumps.push(Jump {
                            to,
                            levels,
                            when: test.condition,
                        });
                    }
                    Label::Default => default = to.clone(),
                    _ => break,
                }
                self.cases.insert(statement.span.start);
                statement = &labeled.node.statement;
            }
        }
        let when = Condition::all(jumps.iter().map(|jump| jump.when.opposite()));
        jumps.push(Jump {
            to: default,
            levels,
            when,
        });
        jumps.retain(|jump| jump.when.as_constant() != Some(false));
        self.state.jumps = jumps;
        let around = self.frame.switch.replace(Switch {
            end: node.span.end,
            levels,
        });
        self.expect_labels(items);
        let outcome = self.scoped(|reader| reader.sequence(items, Tail::Nothing));
        self.frame.switch = around;
        self.land(&end);
        outcome
    }

    /// Where a `break` leads from here.
    pub(super) fn after_break(&self) -> Destination {
        match self.frame.switch {
            Some(Switch { end, levels }) if levels == self.context.levels.len() => {
                Destination::Place(end)
            }
            _ => Destination::AfterLoop,
        }
    }
}
