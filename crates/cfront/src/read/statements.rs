//! Statements and branches.
//!
//! Whatever decides it, a `continue` or `return` is understood where nothing would follow it anyway,
//! and in `if (...) continue;`, which makes the rest of its block an `else`. Others are `jumps`.

use std::sync::Arc;

use kernroof_ir::Constant;
use kernroof_ir::outline::Condition;
use lang_c::ast::{self, BlockItem, Statement as S};
use lang_c::span::{Node, Span};

use super::findings::{Finding, Note};
use super::reader::{Mark, Reader};
use super::state::{DataBranch, Destination, State, Tail};
use super::tree::{has_label, last_of};
use super::values::Test;
use crate::error::{Reason, Refusal, Result};
use crate::routine::{Expression, Statement, Uses};

/// What one side of a branch gives, and does.
pub struct Side<T> {
    pub value: T,
    pub statements: Vec<Statement>,
}

/// The `if` in `if (...) continue;`, whose jump goes where the end of its block leads anyway.
fn early_end(statement: &Node<S>, tail: Tail) -> Option<&ast::IfStatement> {
    let S::If(Node { node, .. }) = &statement.node else {
        return None;
    };
    match (
        &last_of(&node.then_statement).node,
        tail,
        &node.else_statement,
    ) {
        (S::Continue, Tail::Loop, None) | (S::Return(_), Tail::Function, None) => Some(node),
        _ => None,
    }
}

impl<'a> Reader<'a> {
    /// Whether what is not arithmetic, such as output, can be left out here. In an innermost loop
    /// it would be the main cost.
    pub(super) fn may_leave_out(&self) -> bool {
        self.frame
            .in_outer_loop
            .unwrap_or(self.frame.calls == 0 || self.frame.is_outside)
    }

    pub(super) fn statement(&mut self, node: &'a Node<S>, tail: Tail) -> Result<()> {
        self.spend(1 + self.syntax.range(node.span).len() / 16, node.span)?;
        let has_loops = self.has_loops(node.span);
        if !self.may_leave_out() || (has_loops && !self.only_reports(node.span)) {
            return self.understood(node, tail);
        }
        let mark = self.mark();
        let outcome = self.understood(node, tail);
        match outcome {
            Ok(()) if has_loops && matches!(node.node, S::If(_)) && self.lacks_size(mark.log) => {}
            Err(refusal) if has_loops && matches!(*refusal.reason, Reason::UnknownCall(_)) => {}
            outcome if has_loops => return outcome,
            Err(refusal) if self.is_foreign(node.span, &refusal) => {}
            Ok(()) if self.only_guards_a_call(node, &mark) => {}
            outcome => return outcome,
        }
        self.undo(mark);
        self.replace_statement(node.span);
        self.forget_overwritten(node);
        self.note(Note::LeftOut, node.span);
        Ok(())
    }

    /// Whether a statement that is refused can be taken for none of the computation.
    fn is_foreign(&self, span: Span, refusal: &Refusal) -> bool {
        match *refusal.reason {
            Reason::TooLarge { .. } | Reason::SizeOutOfRange { .. } | Reason::Jump(_) => false,
            _ if self.frame.calls > 0 && self.mentions(span, &["return"]) => false,
            Reason::UnknownType(_) => true,
            _ if self.frame.calls == 0 && self.frame.in_outer_loop.is_none() => true,
            _ => self.calls_outside(span),
        }
    }

    /// Such as `if (verbose) puts(...);`, whose condition then needs no `-D`.
    fn only_guards_a_call(&self, node: &Node<S>, before: &Mark) -> bool {
        matches!(node.node, S::If(_))
            && self.calls_outside(node.span)
            && Uses::of(&self.block[before.block..]).writes.is_empty()
            && before.state.pointers == self.state.pointers
            && self.state.jumps.is_empty()
            && !self.mentions(node.span, &["break", "continue"])
    }

    fn understood(&mut self, node: &'a Node<S>, tail: Tail) -> Result<()> {
        let span = node.span;
        match &node.node {
            S::Expression(None) => Ok(()),
            S::Expression(_) if self.is_sure_exit(span) => self.exit_statement(span),
            S::Expression(Some(expression)) => self.effect(expression),
            S::Compound(items) => {
                self.expect_labels(items);
                self.scoped(|reader| reader.sequence(items, tail))
            }
            S::If(Node { node, .. }) => self.branch(node, tail, span, |_| Ok(())),
            S::DoWhile(Node { node, .. }) if self.spell(node.expression.span) == "0" => {
                self.once(&node.statement)
            }
            S::For(_) | S::While(_) | S::DoWhile(_) => self.scoped(|reader| reader.repeat(node)),
            S::Continue if tail == Tail::Loop => Ok(()),
            S::Continue => self.jump(Destination::NextPass, span),
            S::Break => self.jump(self.after_break(), span),
            S::Goto(label) => self.jump(Destination::Label(label.node.name.clone()), span),
            S::Return(value) => self.return_statement(value.as_deref(), tail, span),
            S::Labeled(labeled)
                if matches!(labeled.node.label.node, ast::Label::Identifier(_))
                    || self.cases.contains(&span.start) =>
            {
                self.statement(&labeled.node.statement, tail)
            }
            S::Switch(switch) => self.switch(switch),
            S::Labeled(_) => {
                let why = "a case must stand directly in its switch, and have one value";
                self.refuse(Reason::Jump(why), span)
            }
            S::Asm(_) => self.unsupported("assembly", "write it in C", span),
        }
    }

    /// `do { ... } while (0)`, as macros have it.
    fn once(&mut self, body: &'a Node<S>) -> Result<()> {
        if self.mentions(body.span, &["break"]) {
            return self.unsupported("a break in do-while (0)", "use if", body.span);
        }
        self.statement(body, Tail::Loop)?;
        self.land(&Destination::NextPass);
        Ok(())
    }

    pub(super) fn sequence(&mut self, mut rest: &'a [Node<BlockItem>], tail: Tail) -> Result<()> {
        let before = |rest: &[_]| if rest.is_empty() { tail } else { Tail::Nothing };
        while let [item, after @ ..] = rest {
            let unlabelled = || after.iter().take_while(|item| !has_label(item));
            self.arrive_at(item);
            if !self.state.jumps.is_empty() {
                let passed_over;
                (passed_over, rest) = rest.split_at(1 + unlabelled().count());
                self.unless_jumped(passed_over, before(rest), item.span)?;
                continue;
            }
            rest = after;
            match &item.node {
                BlockItem::Declaration(declaration) => self.inner_declaration(declaration)?,
                BlockItem::StaticAssert(_) => self.edit(item.span, ";"),
                BlockItem::Statement(statement) => match early_end(statement, tail) {
                    Some(node) if unlabelled().count() == rest.len() => {
                        let otherwise = |reader: &mut Self| reader.sequence(rest, tail);
                        return self.branch(node, tail, statement.span, otherwise);
                    }
                    _ => self.statement(statement, before(rest))?,
                },
            }
        }
        Ok(())
    }

    fn branch(
        &mut self,
        node: &'a ast::IfStatement,
        tail: Tail,
        span: Span,
        otherwise: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let condition = self.condition_of(node)?;
        let (first_local, test) = (self.variables.len(), condition.test());
        let sides = self.fork(&test, node.condition.span, |reader, holds| {
            match (holds, &node.else_statement) {
                (true, _) => reader.side(&node.then_statement, tail, &test, holds),
                (false, Some(other)) => reader.side(other, tail, &test, holds),
                (false, None) => otherwise(reader),
            }
        })?;
        self.push_branch(condition.expression, sides, first_local, span);
        Ok(())
    }

    /// The side that is taken if the outcome of `test` is `holds`. One that is switched off need not
    /// be understood.
    fn side(&mut self, node: &'a Node<S>, tail: Tail, test: &Test, holds: bool) -> Result<()> {
        let span = node.span;
        let is_off = test.outcome() == Some(!holds);
        self.log
            .extend(is_off.then_some(Finding::SwitchedOff(self.at(span))));
        let lacks_size = test.condition.as_constant().is_some()
            && test.doubts.iter().any(|doubt| doubt.is_missing());
        if !is_off && !lacks_size {
            self.statement(node, tail)?;
            return self.keep_side(true, span);
        }
        let has_loops = self.has_loops(span);
        if is_off && has_loops && !self.frame.is_repeated {
            self.edit(span, "{ }");
            return Ok(());
        }
        match self.attempt(|reader| reader.statement(node, tail)) {
            Err(refusal) if matches!(*refusal.reason, Reason::TooLarge { .. }) => Err(refusal),
            Err(_) if is_off => {
                self.edit(span, "{ }");
                self.keep_side(false, span)
            }
            // The size that may switch it off is asked for first.
            Err(refusal) if has_loops || matches!(*refusal.reason, Reason::UnknownCall(_)) => {
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// All calls of a function share its text.
    fn keep_side(&mut self, stays: bool, span: Span) -> Result<()> {
        if self.frame.is_repeated && *self.sides.entry(span.start).or_insert(stays) != stays {
            let what =
                "output that one call of this function makes, and another in a loop does not,";
            return self.unsupported(what, "move it to the caller", span);
        }
        Ok(())
    }

    pub(super) fn push_branch<T>(
        &mut self,
        condition: Expression,
        sides: [Side<T>; 2],
        first_local: usize,
        span: Span,
    ) {
        match (condition, sides.map(|side| side.statements)) {
            (Expression::Constant(holds), [taken, _]) if holds == Constant::from(true) => {
                self.block.extend(taken)
            }
            (Expression::Constant(_), [_, taken]) => self.block.extend(taken),
            (condition, sides) => self.block.push(Statement::Branch {
                condition,
                sides,
                first_local,
                at: self.at(span),
            }),
        }
    }

    /// Reads what happens if the test holds and what if not, and merges the values that result.
    pub(super) fn fork<T>(
        &mut self,
        test: &Test,
        span: Span,
        mut side: impl FnMut(&mut Self, bool) -> Result<T>,
    ) -> Result<[Side<T>; 2]> {
        let of_counters = test.condition.without_loads();
        if !of_counters.terms().is_empty() {
            self.ask_for_sizes(&test.doubts, span);
        }
        let (before, mut jumps) = (self.mark(), Vec::new());
        let mut read = |reader: &mut Self, holds, condition: Condition| {
            reader.enter_side(&condition.without_loads(), test.doubts.is_empty());
            let (value, statements) = reader.collect(|reader| side(reader, holds));
            (reader.context, reader.frame) = (before.context.clone(), before.frame);
            jumps.extend(reader.jumps_under(&condition, &test.doubts, span));
            value.map(|value| Side { value, statements })
        };
        let first = read(self, true, test.condition.clone())?;
        let taken = self.restore(before.state.clone());
        let second = read(self, false, test.condition.opposite())?;
        self.state.jumps = jumps;
        self.merge(test, taken);
        Ok([first, second])
    }

    /// A condition that `is_sure` to be what C computes is a fact for the proofs.
    fn enter_side(&mut self, condition: &Condition, is_sure: bool) {
        if is_sure && *condition != Condition::Unknown {
            self.work += self.context.guards.len();
            let context = Arc::make_mut(&mut self.context);
            context.guards.push(condition.clone());
        }
        if !condition.is_known() {
            self.frame.is_conditional = true;
            self.frame.data_branch = Some(DataBranch {
                levels: self.context.levels.len(),
                is_mixed: condition.with_unknown(false).as_constant() != Some(false),
            });
        }
    }

    /// Joins the values where `test` has held with the current ones, where it has not.
    fn merge(&mut self, test: &Test, mut taken: State) {
        taken.integers.resize(self.variables.len(), None);
        for (other, taken) in self.state.integers.iter_mut().zip(&taken.integers) {
            if other != taken {
                *other = test.choose(taken.as_ref(), other.as_ref());
            }
        }
        let outcome = test.outcome();
        for (other, taken) in self.state.pointers.iter_mut().zip(taken.pointers) {
            match outcome {
                Some(true) => *other = taken,
                None if *other != taken => *other = None,
                _ => {}
            }
        }
    }
}
