//! `break`, `continue`, `return`, `goto` and `exit`.
//!
//! A jump that counters decide is followed exactly. It is handed outward with the condition under
//! which it is made, and what it passes over is read under the opposite. So is one that data decide,
//! if it leaves no loop. Otherwise it is taken out of an outer loop, which then makes all its passes,
//! and is refused in an innermost one.

use kernroof_ir::outline::Condition;
use kernroof_ir::{Binary, Comparison, Type};
use lang_c::ast::{self, BinaryOperator, BlockItem, Statement as S};
use lang_c::span::{Node, Span};

use super::arithmetic::connected;
use super::findings::Note;
use super::places::Target;
use super::reader::Reader;
use super::state::{Destination, Jump, Tail};
use super::tree::{label_of, last_of, operands};
use super::values::{Doubt, Number, Pointer, Value};
use crate::error::{Reason, Result};
use crate::routine::{Expression, Operator, Place};

/// The name under which the outermost function's result is handed back.
const RESULT: &str = "kernroof_result";
/// The label after the statements of the outermost function.
pub const END: &str = "kernroof_end";
const EXITS: [&str; 4] = ["exit", "_Exit", "_exit", "abort"];

/// The expression for a condition. What data decide has been computed where the jump is.
fn computing(condition: &Condition) -> Expression {
    let truth = |operator, operands| Expression::Operation(operator, Type::Bool.into(), operands);
    let join = |parts: &[Condition], join| {
        let parts = parts.iter().map(computing);
        parts.reduce(|a, b| truth(Operator::Binary(join), vec![a, b]))
    };
    let computed = match condition {
        _ if condition.as_constant().is_some() => None,
        Condition::NotNegative(term) if term.loads().is_empty() => {
            let sides = [0.into(), term.clone()].map(|side| Expression::Index(side, Type::Int64));
            let at_most = Operator::Compare(Comparison::LessOrEqual);
            Some(truth(at_most, sides.into()))
        }
        Condition::All(parts) => join(parts, Binary::And),
        Condition::Any(parts) => join(parts, Binary::Or),
        _ => Some(truth(Operator::OtherInstruction, Vec::new())),
    };
    computed.unwrap_or_else(|| Expression::Constant(condition.holds(&[]).into()))
}

impl<'a> Reader<'a> {
    /// Whether it has a jump that can leave a loop.
    pub(super) fn may_leave(&self, span: Span) -> bool {
        self.mentions(span, &["break", "return", "goto"]) || self.mentions(span, &EXITS)
    }

    /// Adds the jump to those under way, unless it is taken out.
    pub(super) fn jump(&mut self, to: Destination, span: Span) -> Result<()> {
        let (open, levels) = (self.context.levels.len(), self.levels_at(&to, span)?);
        let innermost = levels + usize::from(to == Destination::AfterLoop);
        let branch = self.frame.data_branch;
        let is_near = levels == open
            && (open > 0 || self.frame.calls > 0 || matches!(to, Destination::Place(_)));
        let Some(branch) = branch.filter(|branch| branch.levels >= innermost && !is_near) else {
            let when = true.into();
            self.state.jumps.push(Jump { to, levels, when });
            return Ok(());
        };
        if branch.is_mixed && levels < open {
            let fix = "both counters and data decide it, so give the test of the counters an if of its own";
            return self.refuse(Reason::Jump(fix), span);
        }
        if levels == open || self.frame.in_outer_loop != Some(true) {
            let fix =
                "data decide in which pass it ends this loop, so put what it skips under an if";
            return self.unsupported("this jump", fix, span);
        }
        self.replace_statement(span);
        self.note(Note::NoEarlyExit, span);
        Ok(())
    }

    /// The loops that are open where a jump from here lands.
    fn levels_at(&self, to: &Destination, span: Span) -> Result<usize> {
        let open = self.context.levels.len();
        match to {
            Destination::NextPass | Destination::AfterLoop if open == self.frame.first_level => {
                self.refuse(Reason::Jump("it is in no loop"), span)
            }
            Destination::NextPass | Destination::Place(_) => Ok(open),
            Destination::AfterLoop => Ok(open - 1),
            Destination::End => Ok(self.frame.first_level),
            Destination::Label(name) => {
                let label = self.state.labels.iter().rfind(|(label, _)| label == name);
                let fix = "a goto must lead forward and into no block, so write a loop or an if";
                label.map_or_else(
                    || self.refuse(Reason::Jump(fix), span),
                    |&(_, levels)| Ok(levels),
                )
            }
        }
    }

    pub(super) fn return_statement(
        &mut self,
        value: Option<&'a Node<ast::Expression>>,
        tail: Tail,
        span: Span,
    ) -> Result<()> {
        if tail != Tail::Function {
            let under_way = self.state.jumps.len();
            self.jump(Destination::End, span)?;
            if self.state.jumps.len() == under_way {
                return Ok(());
            }
        }
        // The value may have calls, which must start with no jump under way.
        self.without_jumps(|reader| match (value, reader.frame.result) {
            _ if reader.frame.calls == 0 => reader.return_to_kernroof(value, span),
            (Some(value), Some(variable)) => {
                let (result, value) = (Place::Variable(variable), reader.value(value)?);
                reader.assign(Target::Place(result), value, span).map(drop)
            }
            (Some(value), None) => match reader.frame.struct_result.map(Pointer::start) {
                Some(result) => {
                    let (result, value) = (Value::Struct(result), reader.value(value)?);
                    reader.assign(Target::Value(result), value, span).map(drop)
                }
                None => reader.effect(value),
            },
            (None, _) => Ok(()),
        })
    }

    /// In the text, a `return` of the outermost function assigns the result and goes to the end.
    fn return_to_kernroof(
        &mut self,
        value: Option<&'a Node<ast::Expression>>,
        span: Span,
    ) -> Result<()> {
        let assignment = match value.map(|value| self.attempt(|reader| reader.result(value))) {
            Some(Err(refusal)) if self.has_loops(span) => return Err(refusal),
            Some(Ok(text)) => text,
            _ => self.keepers(span),
        };
        self.edit(span, &format!("{{ {assignment} goto {END}; }}"));
        Ok(())
    }

    /// Assigns the result, and gives the text that does the same.
    fn result(&mut self, node: &'a Node<ast::Expression>) -> Result<String> {
        let number = self.number(node)?;
        let ty = self.frame.returns.unwrap_or(number.ty);
        let variable = match self.variables.iter().position(|known| known.is_returned) {
            Some(variable) => variable,
            None => self.new_variable(RESULT, ty, self.at(node.span))?,
        };
        self.variables[variable].is_outer = true;
        self.variables[variable].is_returned = true;
        self.store(Place::Variable(variable), number, node.span);
        Ok(format!("{RESULT} = ({});", self.edited(node.span)))
    }

    /// Whether it is a call that ends the program, and that counters alone lead to.
    pub(super) fn is_sure_exit(&self, span: Span) -> bool {
        let is_exit = matches!(self.syntax.tokens(span), [name, open, ..] if name.is_any(&EXITS) && open.is("("));
        let is_mixed = self.frame.data_branch.is_some_and(|branch| branch.is_mixed);
        is_exit
            && (!self.frame.is_conditional || is_mixed)
            && self.prover().range(&0.into()).is_some()
    }

    pub(super) fn exit_statement(&mut self, span: Span) -> Result<()> {
        if self.frame.calls > 0 {
            let fix = "it ends the program from a called function, so return from that instead";
            return self.refuse(Reason::Jump(fix), span);
        }
        self.return_statement(None, Tail::Nothing, span)
    }

    /// The condition of an `if`. Of `error < tolerance || step == last` before a jump out of an
    /// outer loop, only the tests of counters stay.
    pub(super) fn condition_of(&mut self, node: &'a ast::IfStatement) -> Result<Number> {
        let (whole, last) = (&*node.condition, last_of(&node.then_statement));
        let is_simple = matches!(
            last.node,
            S::Break | S::Return(_) | S::Goto(_) | S::Expression(_)
        );
        let stays = last.node == S::Break && self.after_break() != Destination::AfterLoop;
        let leaves = is_simple && !stays && self.may_leave(last.span);
        if !leaves || self.frame.in_outer_loop != Some(true) || self.has_loops(whole.span) {
            return self.condition(whole);
        }
        let parts = operands(whole, &BinaryOperator::LogicalOr);
        let (of_counters, of_data): (Vec<_>, Vec<_>) = parts.into_iter().partition(|part| {
            let read = self.rehearse(|reader| reader.condition(part));
            read.is_ok_and(|truth| truth.test().condition.without_loads().is_known())
        });
        let (Some((first, others)), false) = (of_counters.split_first(), of_data.is_empty()) else {
            return self.condition(whole);
        };
        for part in of_data {
            self.replace_expression(part.span, 0);
            self.note(Note::NoEarlyExit, part.span);
        }
        let mut any = self.condition(first)?;
        for part in others {
            any = connected(Binary::Or, any, self.condition(part)?);
        }
        Ok(any)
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
        let is_guess = self.context.levels.is_empty() && doubts.iter().any(Doubt::is_missing);
        for jump in &mut jumps {
            let condition = if jump.levels < self.context.levels.len() {
                condition.without_loads()
            } else {
                condition.clone()
            };
            jump.when = Condition::all([condition, jump.when.clone()]);
        }
        jumps.retain(|jump| !is_guess && jump.when.as_constant() != Some(false));
        jumps
    }

    pub(super) fn expect_labels(&mut self, items: &[Node<BlockItem>]) {
        let levels = self.context.levels.len();
        let names = items.iter().filter_map(label_of);
        let labels = names.map(|name| (name.to_owned(), levels));
        self.state.labels.extend(labels);
    }

    /// Ends the jumps to the label of `item`, if it has one.
    pub(super) fn arrive_at(&mut self, item: &Node<BlockItem>) {
        self.land(&Destination::Place(item.span.start));
        if let Some(name) = label_of(item) {
            self.state.labels.retain(|(label, _)| label != name);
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
        let (first_local, has_jumped) = (self.variables.len(), computing(&condition));
        let mut sides = self.fork(&condition.into(), span, |reader, has_jumped| {
            if !has_jumped {
                reader.sequence(items, tail)?;
            }
            Ok(reader.state.clone())
        })?;
        // The next pass starts from the values of one that has not left the loop.
        let open = self.context.levels.len();
        if jumps.iter().all(|jump| jump.levels < open) {
            let going_on = std::mem::take(&mut sides[1].value);
            self.without_jumps(|reader| reader.restore(going_on));
        }
        self.push_branch(has_jumped, sides, first_local, span);
        self.state.jumps.splice(0..0, jumps);
        Ok(())
    }
}
