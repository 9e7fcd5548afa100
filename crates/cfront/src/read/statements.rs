//! Statements and branches.
//!
//! Whatever decides it, a `continue` or `return` is understood where nothing would follow it anyway,
//! and in `if (...) continue;`, which makes the rest of its block an `else`. Others are `jumps`.

use kernroof_ir::Constant;
use kernroof_ir::outline::Condition;
use lang_c::ast::{self, BlockItem, Statement as S};
use lang_c::span::{Node, Span};

use super::declarations::Site;
use super::jumps::{DataBranch, Destination, label_of, last_of};
use super::types::declared_name;
use super::values::{Doubt, Test};
use super::{Meaning, Note, Reader};
use crate::error::{Reason, Refusal, Result, unsupported};
use crate::program::{Expression, Statement, Uses};

/// What a statement is the last one of.
#[derive(Clone, Copy, PartialEq)]
pub enum Tail {
    Nothing,
    Loop,
    Function,
}

impl Tail {
    /// Whether `statement` ends by going where the end of this block leads anyway.
    fn is_reached_by(self, statement: &Node<S>) -> bool {
        matches!(
            (&last_of(statement).node, self),
            (S::Continue, Self::Loop) | (S::Return(_), Self::Function)
        )
    }
}

impl<'a> Reader<'a> {
    /// Whether what is not arithmetic, such as output, can be left out here. In an innermost loop
    /// it would be the main cost.
    pub(super) fn may_leave_out(&self) -> bool {
        self.frame.in_outer_loop.unwrap_or(self.frame.calls == 0)
    }

    fn can_skip(&self, span: Span, refusal: &Refusal) -> bool {
        let is_outside_loops = self.frame.in_outer_loop.is_none();
        let is_foreign =
            matches!(*refusal.reason, Reason::UnknownType(_)) || self.calls_outside(span);
        let is_fatal = matches!(
            *refusal.reason,
            Reason::TooLarge { .. } | Reason::SizeOutOfRange { .. } | Reason::Jump(_)
        );
        self.may_leave_out()
            && !is_fatal
            && !self.has_loops(span)
            && (is_outside_loops || is_foreign)
    }

    pub(super) fn statement(&mut self, node: &'a Node<S>, tail: Tail) -> Result<()> {
        self.spend(1 + self.syntax.range(node.span).len() / 16, node.span)?;
        if !self.may_leave_out() {
            return self.understood(node, tail);
        }
        let mark = self.mark();
        let outcome = self.understood(node, tail);
        let is_skipped = match &outcome {
            Err(refusal) => self.can_skip(node.span, refusal),
            // Such as `if (verbose) puts(...);`, whose condition then needs no `-D`.
            Ok(()) if matches!(node.node, S::If(_)) && self.calls_outside(node.span) => {
                let tokens = self.syntax.tokens(node.span);
                Uses::of(&self.block[mark.lengths[1]..]).writes.is_empty()
                    && mark.state.pointers == self.state.pointers
                    && self.state.jumps.is_empty()
                    && !self.has_loops(node.span)
                    && !tokens
                        .iter()
                        .any(|token| token.is_any(&["break", "continue"]))
            }
            Ok(()) => false,
        };
        if !is_skipped {
            return outcome;
        }
        self.undo(mark);
        self.replace_statement(node.span);
        self.note(Note::LeftOut, node.span);
        Ok(())
    }

    fn understood(&mut self, node: &'a Node<S>, tail: Tail) -> Result<()> {
        let (span, at) = (node.span, self.at(node.span));
        match &node.node {
            S::Expression(None) => Ok(()),
            S::Expression(_) if self.is_sure_exit(span) => self.exit_statement(span),
            S::Expression(Some(it)) => self.effect(it),
            S::Compound(items) => {
                self.expect_labels(items);
                self.scoped(|it| it.sequence(items, tail))
            }
            S::If(it) => self.branch(&it.node, span, |reader, holds| {
                match (holds, &it.node.else_statement) {
                    (true, _) => reader.statement(&it.node.then_statement, tail),
                    (false, Some(other)) => reader.statement(other, tail),
                    (false, None) => Ok(()),
                }
            }),
            S::For(_) | S::While(_) | S::DoWhile(_) => self.scoped(|it| it.repeat(node)),
            S::Continue if tail == Tail::Loop => Ok(()),
            S::Continue => self.jump(Destination::NextPass, span).map(drop),
            S::Break => self.jump(Destination::AfterLoop, span).map(drop),
            S::Goto(label) => self
                .jump(Destination::Label(label.node.name.clone()), span)
                .map(drop),
            S::Return(value) => self.return_statement(value.as_deref(), tail, span),
            S::Labeled(labeled) if matches!(labeled.node.label.node, ast::Label::Identifier(_)) => {
                self.statement(&labeled.node.statement, tail)
            }
            S::Switch(_) | S::Labeled(_) => unsupported("a switch", "use if and else", at),
            S::Asm(_) => unsupported("assembly", "write it in C", at),
        }
    }

    pub(super) fn sequence(&mut self, mut rest: &'a [Node<BlockItem>], tail: Tail) -> Result<()> {
        while let [item, after @ ..] = rest {
            self.arrive_at(item);
            if !self.state.jumps.is_empty() {
                let unlabelled = after.iter().take_while(|item| label_of(item).is_none());
                let (passed_over, after) = rest.split_at(1 + unlabelled.count());
                self.unless_jumped(
                    passed_over,
                    if after.is_empty() {
                        tail
                    } else {
                        Tail::Nothing
                    },
                    item.span,
                )?;
                rest = after;
                continue;
            }
            rest = after;
            match &item.node {
                BlockItem::Declaration(it) => self.inner_declaration(it)?,
                BlockItem::StaticAssert(_) => self.edit(item.span, ";"),
                BlockItem::Statement(Node {
                    node: S::If(it),
                    span,
                }) if tail.is_reached_by(&it.node.then_statement)
                    && it.node.else_statement.is_none()
                    && !rest.iter().any(|item| label_of(item).is_some()) =>
                {
                    return self.branch(&it.node, *span, |reader, holds| match holds {
                        true => reader.statement(&it.node.then_statement, tail),
                        false => reader.sequence(rest, tail),
                    });
                }
                BlockItem::Statement(it) => {
                    self.statement(it, if rest.is_empty() { tail } else { Tail::Nothing })?
                }
            }
        }
        Ok(())
    }

    pub(super) fn inner_declaration(&mut self, node: &'a Node<ast::Declaration>) -> Result<()> {
        match self.declaration(node, Site::Inner) {
            Err(refusal)
                if self.may_leave_out()
                    && node.node.declarators.len() == 1
                    && !self.has_loops(node.span) =>
            {
                let name = declared_name(&node.node.declarators[0].node.declarator.node);
                let is_foreign = self.spell(node.span).starts_with("struct")
                    || matches!(*refusal.reason, Reason::UnknownType(_));
                let Some(name) = name.filter(|_| is_foreign) else {
                    return Err(refusal);
                };
                self.bind(
                    &name.node.name,
                    Meaning::Unusable(refusal),
                    None,
                    self.at(name.span),
                );
                self.edit(node.span, ";");
                Ok(())
            }
            other => other,
        }
    }

    fn branch(
        &mut self,
        node: &'a ast::IfStatement,
        span: Span,
        side: impl FnMut(&mut Self, bool) -> Result<()>,
    ) -> Result<()> {
        let (condition, test) = self.condition_of(node)?;
        let first_local = self.variables.len();
        let (_, sides) = self.fork(&test, node.condition.span, side)?;
        self.push_branch(condition.expression, sides, first_local, span);
        Ok(())
    }

    pub(super) fn push_branch(
        &mut self,
        condition: Expression,
        sides: [Vec<Statement>; 2],
        first_local: usize,
        span: Span,
    ) {
        let at = self.at(span);
        match (condition, sides) {
            (Expression::Constant(it), [taken, _]) if it == Constant::from(true) => {
                self.block.extend(taken)
            }
            (Expression::Constant(_), [_, taken]) => self.block.extend(taken),
            (condition, sides) => self.block.push(Statement::Branch {
                condition,
                sides,
                first_local,
                at,
            }),
        }
    }

    /// Reads what happens if the test holds and what if not, and merges the values that result.
    pub(super) fn fork<T>(
        &mut self,
        test: &Test,
        span: Span,
        mut side: impl FnMut(&mut Self, bool) -> Result<T>,
    ) -> Result<([T; 2], [Vec<Statement>; 2])> {
        let of_counters = test.condition.without_loads();
        let mut guard = of_counters.clone();
        if !guard.terms().is_empty() {
            let is_missing = |it: &&Doubt| matches!(it, Doubt::Missing(_));
            self.rely_on(
                &Vec::from_iter(test.doubts.iter().filter(is_missing).copied()),
                span,
            );
        }
        if !test.doubts.is_empty() {
            guard = Condition::Unknown;
        }
        let before = self.mark();
        let mut jumps = Vec::new();
        let mut read = |reader: &mut Self, holds| {
            let on_side = |test: &Condition| if holds { test.clone() } else { test.opposite() };
            let condition = on_side(&of_counters);
            reader.assume(on_side(&guard));
            reader.frame.is_conditional |= !condition.is_known();
            if !condition.is_known() {
                reader.frame.data_branch = Some(DataBranch {
                    levels: reader.context.levels.len(),
                    is_mixed: condition.with_unknown(false).as_constant() != Some(false),
                });
            }
            let result = reader.collect(|it| side(it, holds));
            (reader.context, reader.frame) = (before.context.clone(), before.frame);
            jumps.extend(reader.jumps_under(&condition, &test.doubts, span));
            result
        };
        let (a, first) = read(self, true)?;
        let mut taken = self.restore(before.state.clone());
        let (b, second) = read(self, false)?;
        self.state.jumps = jumps;
        taken.integers.resize(self.variables.len(), None);
        for (other, taken) in self.state.integers.iter_mut().zip(&taken.integers) {
            if other != taken {
                *other = test.choose(taken.as_ref(), other.as_ref());
            }
        }
        for (other, taken) in self.state.pointers.iter_mut().zip(taken.pointers) {
            match guard.as_constant() {
                Some(true) => *other = taken,
                None if *other != taken => *other = None,
                _ => {}
            }
        }
        Ok(([a, b], [first, second]))
    }
}
