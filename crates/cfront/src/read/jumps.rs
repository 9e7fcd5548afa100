//! `break`, `continue`, `return`, `goto` and `exit`.
//!
//! A jump that counters decide is followed exactly. It is handed outward with the condition under
//! which it is made, and what it passes over is read under the opposite. One that data decide is
//! taken out of an outer loop, which then makes all its passes, and is refused elsewhere.

use kernroof_ir::outline::Condition;
use kernroof_ir::{Binary, Comparison, Type};
use lang_c::ast::{self, BinaryOperator, BlockItem, Statement as S};
use lang_c::span::{Node, Span};

use super::arithmetic::tested;
use super::header::operands;
use super::places::Target;
use super::statements::Tail;
use super::values::{Doubt, Number, Test, joined};
use super::{Note, Reader};
use crate::error::{Reason, Result, unsupported};
use crate::program::{Expression, Operator, Place};

/// The label after the statements of the outermost function.
pub const END: &str = "kernroof_end";
const EXITS: [&str; 4] = ["exit", "_Exit", "_exit", "abort"];

#[derive(Clone, PartialEq)]
pub enum Destination {
    NextPass,
    AfterLoop,
    Label(String),
    /// Of the function.
    End,
}

#[derive(Clone)]
pub struct Jump {
    pub to: Destination,
    /// The loops that are open where it lands.
    pub levels: usize,
    pub when: Condition,
}

#[derive(Clone)]
pub struct Label {
    name: String,
    levels: usize,
}

/// A side of a branch that data decide.
#[derive(Clone, Copy)]
pub struct DataBranch {
    /// The loops around it.
    pub levels: usize,
    /// Whether counters alone can lead here too.
    pub is_mixed: bool,
}

pub fn label_of(item: &Node<BlockItem>) -> Option<&str> {
    match &item.node {
        BlockItem::Statement(Node {
            node: S::Labeled(labeled),
            ..
        }) => match &labeled.node.label.node {
            ast::Label::Identifier(name) => Some(&name.node.name),
            _ => None,
        },
        _ => None,
    }
}

/// The last statement of a block, or else the statement itself.
pub fn last_of(statement: &Node<S>) -> &Node<S> {
    match &statement.node {
        S::Compound(items) => match items.last().map(|item| &item.node) {
            Some(BlockItem::Statement(last)) => last_of(last),
            _ => statement,
        },
        _ => statement,
    }
}

/// The expression for a condition that has no unknown part.
fn computing(condition: &Condition) -> Expression {
    let truth = |operator, operands| Expression::Operation(operator, Type::Bool.into(), operands);
    let join = |parts: &[Condition], join| {
        let parts = parts.iter().map(computing);
        parts.reduce(|a, b| truth(Operator::Binary(join), vec![a, b]))
    };
    let computed = match condition {
        _ if condition.as_constant().is_some() => None,
        Condition::NotNegative(term) => {
            let sides = [0.into(), term.clone()].map(|side| Expression::Index(side, Type::Int64));
            Some(truth(
                Operator::Compare(Comparison::LessOrEqual),
                sides.into(),
            ))
        }
        Condition::All(parts) => join(parts, Binary::And),
        Condition::Any(parts) => join(parts, Binary::Or),
        Condition::Unknown => None,
    };
    computed.unwrap_or_else(|| Expression::Constant(condition.holds(&[]).into()))
}

impl<'a> Reader<'a> {
    /// Whether it has a jump that can leave a loop.
    pub(super) fn may_leave(&self, span: Span) -> bool {
        let mut tokens = self.syntax.tokens(span).iter();
        tokens.any(|token| token.is_any(&["break", "return", "goto"]) || token.is_any(&EXITS))
    }

    /// Gives whether the jump is followed.
    pub(super) fn jump(&mut self, to: Destination, span: Span) -> Result<bool> {
        let (open, at) = (self.context.levels.len(), self.at(span));
        let levels = match &to {
            Destination::NextPass | Destination::AfterLoop if open == self.frame.first_level => {
                return Err(Reason::Jump("it is in no loop").at(at));
            }
            Destination::NextPass => open,
            Destination::AfterLoop => open - 1,
            Destination::End => self.frame.first_level,
            Destination::Label(name) => {
                let label = self.state.labels.iter().rfind(|label| label.name == *name);
                let fix = "a goto must lead forward and into no block, so write a loop or an if";
                label.ok_or_else(|| Reason::Jump(fix).at(at))?.levels
            }
        };
        let innermost = levels + usize::from(to == Destination::AfterLoop);
        let Some(branch) = self
            .frame
            .data_branch
            .filter(|branch| branch.levels >= innermost)
        else {
            self.state.jumps.push(Jump {
                to,
                levels,
                when: true.into(),
            });
            return Ok(true);
        };
        if branch.is_mixed && levels < open {
            let fix = "both counters and data decide it, so give the test of the counters an if of its own";
            return Err(Reason::Jump(fix).at(at));
        }
        if levels == open || self.frame.in_outer_loop != Some(true) {
            let fix = "data decide it, so put what it skips under an if";
            return unsupported("this jump", fix, at);
        }
        self.replace_statement(span);
        self.note(Note::NoEarlyExit, span);
        Ok(false)
    }

    pub(super) fn return_statement(
        &mut self,
        value: Option<&'a Node<ast::Expression>>,
        tail: Tail,
        span: Span,
    ) -> Result<()> {
        // The value may have calls, which must start with no jump under way.
        if tail != Tail::Function && !self.jump(Destination::End, span)? {
            return Ok(());
        }
        let jumps = std::mem::take(&mut self.state.jumps);
        match (value, self.frame.result) {
            _ if self.frame.calls == 0 => {
                let assignment =
                    match value.map(|value| self.attempt(|reader| reader.result(value))) {
                        Some(Err(refusal)) if self.has_loops(span) => return Err(refusal),
                        Some(Ok(text)) => text,
                        _ => self.keepers(span),
                    };
                self.edit(span, &format!("{{ {assignment} goto {END}; }}"));
            }
            (Some(value), Some(variable)) => {
                let value = self.value(value)?;
                self.assign(Target::Place(Place::Variable(variable)), value, span)?;
            }
            (Some(value), None) => self.effect(value)?,
            (None, _) => {}
        }
        self.state.jumps = jumps;
        Ok(())
    }

    /// Whether it is a call that ends the program, and that counters alone lead to.
    pub(super) fn is_sure_exit(&self, span: Span) -> bool {
        let is_exit = matches!(self.syntax.tokens(span), [name, open, ..] if name.is_any(&EXITS) && open.is("("));
        let is_mixed = self.frame.data_branch.is_some_and(|branch| branch.is_mixed);
        is_exit
            && (!self.frame.is_conditional || is_mixed)
            && self.with_prover(|prover| prover.range(&0.into()).is_some())
    }

    pub(super) fn exit_statement(&mut self, span: Span) -> Result<()> {
        if self.frame.calls > 0 {
            let fix = "it ends the program from a called function, so return from that instead";
            return Err(Reason::Jump(fix).at(self.at(span)));
        }
        self.return_statement(None, Tail::Nothing, span)
    }

    /// The condition of an `if`. Of `error < tolerance || step == last` before a jump out of an
    /// outer loop, only the tests of counters stay.
    pub(super) fn condition_of(&mut self, node: &'a ast::IfStatement) -> Result<(Number, Test)> {
        let last = last_of(&node.then_statement);
        let leaves = matches!(
            last.node,
            S::Break | S::Return(_) | S::Goto(_) | S::Expression(_)
        ) && self.may_leave(last.span);
        if !leaves || self.frame.in_outer_loop != Some(true) || self.has_loops(node.condition.span)
        {
            return self.condition(&node.condition);
        }
        let parts = operands(&node.condition, &BinaryOperator::LogicalOr);
        let (of_counters, of_data): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| {
            let read = self.rehearse(|reader| reader.condition(part));
            read.is_ok_and(|(_, test)| test.condition.without_loads().is_known())
        });
        let (Some((first, others)), false) = (of_counters.split_first(), of_data.is_empty()) else {
            return self.condition(&node.condition);
        };
        for part in of_data {
            self.replace_expression(part.span, 0);
            self.note(Note::NoEarlyExit, part.span);
        }
        let (mut number, mut test) = self.condition(first)?;
        for part in others {
            let (next, more) = self.condition(part)?;
            test = Test {
                condition: Condition::any([test.condition, more.condition]),
                doubts: joined(&test.doubts, &more.doubts),
            };
            number = tested(
                Operator::Binary(Binary::Or),
                vec![number, next],
                test.clone(),
            );
        }
        Ok((number, test))
    }

    /// Takes the jumps that one side of a branch has made, which is taken under `condition`.
    pub(super) fn jumps_under(
        &mut self,
        condition: &Condition,
        doubts: &[Doubt],
        span: Span,
    ) -> Vec<Jump> {
        let mut jumps = std::mem::take(&mut self.state.jumps);
        if !jumps.is_empty() {
            self.rely_on(doubts, span);
        }
        // A size's stand-in must not hide the loops, and with them the other missing sizes.
        let is_guess =
            self.context.levels.is_empty() && matches!(doubts.first(), Some(Doubt::Missing(_)));
        for jump in &mut jumps {
            jump.when = Condition::all([condition.clone(), jump.when.clone()]);
        }
        jumps.retain(|jump| !is_guess && jump.when.as_constant() != Some(false));
        jumps
    }

    pub(super) fn expect_labels(&mut self, items: &[Node<BlockItem>]) {
        let levels = self.context.levels.len();
        let labels = items.iter().filter_map(label_of).map(|name| Label {
            name: name.to_owned(),
            levels,
        });
        self.state.labels.extend(labels);
    }

    /// Ends the jumps to the label of `item`, if it has one.
    pub(super) fn arrive_at(&mut self, item: &Node<BlockItem>) {
        if let Some(name) = label_of(item) {
            self.state.labels.retain(|label| label.name != name);
            self.land(&Destination::Label(name.to_owned()));
        }
    }

    pub(super) fn land(&mut self, here: &Destination) {
        self.state.jumps.retain(|jump| jump.to != *here);
    }

    /// Reads `items` for the case that none of the jumps under way has been made.
    pub(super) fn unless_jumped(
        &mut self,
        items: &'a [Node<BlockItem>],
        tail: Tail,
        span: Span,
    ) -> Result<()> {
        let jumps = std::mem::take(&mut self.state.jumps);
        let condition = Condition::any(jumps.iter().map(|jump| jump.when.clone()));
        let test = Test {
            condition,
            doubts: Vec::new(),
        };
        let first_local = self.variables.len();
        let ([_, going_on], sides) = self.fork(&test, span, |reader, has_jumped| {
            if !has_jumped {
                reader.sequence(items, tail)?;
            }
            Ok(reader.state.clone())
        })?;
        // The next pass starts from the values of one that has not left the loop.
        if jumps
            .iter()
            .all(|jump| jump.levels < self.context.levels.len())
        {
            let later = std::mem::take(&mut self.state.jumps);
            self.restore(going_on);
            self.state.jumps = later;
        }
        self.push_branch(computing(&test.condition), sides, first_local, span);
        self.state.jumps.splice(0..0, jumps);
        Ok(())
    }
}
