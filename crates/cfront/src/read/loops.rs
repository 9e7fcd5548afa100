//! Loops. Whatever a loop assigns is unknown inside it, unless it moves by a fixed step in every
//! pass, or is a pointer that trades arrays with another.

use lang_c::ast::{self, Expression as E, ForInitializer, Statement as S};
use lang_c::span::{Node, Span};

use super::changes::Changes;
use super::declarations::Site;
use super::findings::Failure;
use super::header::Header;
use super::jumps::{Destination, Jump};
use super::moving::{Moving, Slot};
use super::statements::Tail;
use super::values::Known;
use super::{Finding, Note, Reader};
use crate::error::{Reason, Result, unsupported, within};
use crate::limits;
use crate::program::{Loop, Statement};
use crate::prove::Interval;

/// The three kinds of loop in one form.
struct Parts<'a> {
    condition: Option<&'a Node<E>>,
    step: Option<&'a Node<E>>,
    body: &'a Node<S>,
    span: Span,
}

impl<'a> Reader<'a> {
    pub(super) fn repeat(&mut self, node: &'a Node<S>) -> Result<()> {
        let (span, at) = (node.span, self.at(node.span));
        let (condition, step, body) = match &node.node {
            S::For(it) => {
                self.start(&it.node.initializer.node)?;
                (
                    it.node.condition.as_deref(),
                    it.node.step.as_deref(),
                    &*it.node.statement,
                )
            }
            S::DoWhile(it) if self.spell(it.node.expression.span) == "0" => {
                return self.once(&it.node);
            }
            S::DoWhile(it) => (Some(&*it.node.expression), None, &*it.node.statement),
            S::While(it) => (Some(&*it.node.expression), None, &*it.node.statement),
            _ => return Ok(()),
        };
        let parts = Parts {
            condition,
            step,
            body,
            span,
        };
        within(
            self.context.levels.len() + 1,
            limits::DEPTH,
            "nested loops",
            at,
        )?;
        self.spend(self.syntax.range(span).len(), span)?;
        let (is_outer, is_do) = (
            self.has_loops(body.span),
            matches!(node.node, S::DoWhile(_)),
        );
        let changes = Changes::of(&Vec::from_iter(condition.into_iter().chain(step)), body);
        let on_entry = self.state.integers.clone();
        let (moving, trading) = self.forget(&changes, span)?;
        let mut header = condition
            .map(|it| self.header(it, &moving))
            .transpose()?
            .flatten();
        let mut onward = None;
        if self.may_leave(body.span) {
            onward = self.end_at_jumps(&parts, &mut header, &moving, &trading)?;
        }
        let (mut tests_in_body, logged_before) = (false, self.log.len());
        match (&header, condition) {
            (Some(header), _) if is_outer || header.exits.is_empty() => {
                tests_in_body = self.check_header(header, &moving, span)?;
                if tests_in_body && (is_do || header.bounds.len() > 1) {
                    return Err(self.uncounted(condition, span));
                }
                for exit in &header.exits {
                    if self.is_set_by_counters(exit, &on_entry, &parts, header, &moving) {
                        let why = "counters decide this flag; leave the loop with a break instead";
                        return Err(Reason::NotCounted(why).at(self.at(exit.span)));
                    }
                    self.replace_expression(exit.span, 1);
                    self.note(Note::NoEarlyExit, exit.span);
                }
                if is_do {
                    self.require_a_pass(header, span);
                }
            }
            (Some(header), _) => return Err(self.uncounted(Some(header.exits[0]), span)),
            (None, Some(condition)) if is_outer && is_do => {
                self.replace_expression(condition.span, 0)
            }
            (None, _) if is_outer && !self.counts_in_header(&node.node) => {
                let once = "for (int kernroof_once = 1; kernroof_once; kernroof_once = 0)";
                self.edit(Span::span(span.start, body.span.start), once);
            }
            (None, _) => return Err(self.uncounted(condition, span)),
        }
        let logged = self.log.len();
        if header.is_none() {
            self.note(Note::OnePass, span);
        }
        self.passes(
            &parts,
            header.as_ref(),
            &moving,
            &trading,
            (is_outer, tests_in_body),
        )?;
        let is_cut = onward.is_some();
        self.leave_loop(onward, header.is_some(), span)?;
        let swaps = matches!(self.block.last(), Some(Statement::Loop(it)) if !it.swaps.is_empty());
        let is_plain = header
            .as_ref()
            .is_some_and(|it| it.bounds.len() == 1 && it.exits.is_empty());
        let is_shared = self.share(
            span,
            &changes,
            is_plain && moving.len() == 1 && !swaps && !is_cut,
            logged,
        )?;
        let is_kept = self.log[logged_before..]
            .iter()
            .any(|finding| matches!(finding, Finding::Keeps));
        if is_outer && header.is_some() && !is_shared && !is_kept {
            self.keep_passes_apart(body.span, changes.names.keys().copied());
        }
        let jumps = std::mem::take(&mut self.state.jumps);
        self.forget(&changes, span)?;
        self.state.jumps = jumps;
        let made = match self.block.last() {
            Some(Statement::Loop(made)) => made
                .passes()
                .filter(|_| !tests_in_body && !is_shared && !is_cut),
            _ => None,
        };
        for it in &moving {
            let end = made.and_then(|passes| it.start.term.plus(passes, &it.step.into()));
            self.place_moving(it, end, span);
        }
        Ok(())
    }

    /// Whether `exit` tests an integer to which a pass gives a value that no data has a say in.
    fn is_set_by_counters(
        &mut self,
        exit: &Node<E>,
        on_entry: &[Option<Known>],
        parts: &Parts<'a>,
        header: &Header<'a>,
        moving: &[Moving],
    ) -> bool {
        let tokens = self.syntax.tokens(exit.span);
        let is_flag = |&variable: &usize| {
            let name = &self.variables[variable].name;
            on_entry[variable].is_some()
                && self.state.integers[variable].is_none()
                && moving.iter().all(|other| other.name != *name)
                && tokens.iter().any(|token| token.is(name))
        };
        let flags = Vec::from_iter((0..on_entry.len()).filter(is_flag));
        let after_a_pass = |reader: &mut Self| {
            for &flag in &flags {
                reader.state.integers[flag] = on_entry[flag].clone();
            }
            reader.passes(parts, Some(header), moving, &[], (true, false))?;
            Ok(flags.iter().any(|&flag| {
                let value = &reader.state.integers[flag];
                let is_counted = |known: &Known| known.term.loads().is_empty();
                *value != on_entry[flag] && value.as_ref().is_some_and(is_counted)
            }))
        };
        !flags.is_empty() && self.rehearse(after_a_pass).unwrap_or(false)
    }

    /// Reads the body once to learn of its jumps. If one can leave the loop, the header ends with
    /// that pass, and the result is the jumps that go further.
    fn end_at_jumps(
        &mut self,
        parts: &Parts<'a>,
        header: &mut Option<Header<'a>>,
        moving: &[Moving],
        trading: &[(usize, usize)],
    ) -> Result<Option<Vec<Jump>>> {
        let (span, is_outer) = (parts.span, self.has_loops(parts.body.span));
        let Some(whole) = header
            .clone()
            .or_else(|| self.endless_header(parts.condition, moving))
        else {
            return Ok(None);
        };
        let jumps = self.rehearse(|reader| {
            let tests_in_body = reader.check_header(&whole, moving, span)?;
            reader.passes(
                parts,
                Some(&whole),
                moving,
                trading,
                (is_outer, tests_in_body),
            )?;
            Ok(std::mem::take(&mut reader.state.jumps))
        })?;
        if jumps.is_empty() {
            return Ok(None);
        }
        let exit = self
            .exit(&whole, &jumps)
            .filter(|exit| exit.is_sure || header.is_some());
        let why = "the pass in which a jump leaves it cannot be found; put that into its bounds";
        let exit = exit.ok_or_else(|| Reason::NotCounted(why).at(self.at(span)))?;
        let counter = &moving[whole.counter];
        self.rely_on(&counter.start.doubts, span);
        self.rely_on(&counter.step_doubts, span);
        let is_cut = exit.last != whole.last || exit.is_sure || !exit.onward.is_empty();
        *header = Some(Header {
            last: exit.last,
            ..whole
        });
        Ok(is_cut.then_some(exit.onward))
    }

    /// Replaces the jumps of the loop's body by those that go on after it.
    fn leave_loop(
        &mut self,
        onward: Option<Vec<Jump>>,
        is_counted: bool,
        span: Span,
    ) -> Result<()> {
        self.land(&Destination::AfterLoop);
        if let Some(result) = self.frame.result.filter(|_| !self.state.jumps.is_empty()) {
            self.state.integers[result] = None;
        }
        if is_counted {
            self.state.jumps = onward.unwrap_or_default();
            return Ok(());
        }
        let (depth, at) = (self.context.levels.len(), self.at(span));
        for jump in &mut self.state.jumps {
            let in_only_pass = jump.when.with_counter(depth, &0.into());
            jump.when = in_only_pass.ok_or_else(|| Reason::NotFollowed("condition").at(at))?;
        }
        Ok(())
    }

    fn counts_in_header(&self, statement: &S) -> bool {
        matches!(statement, S::For(it) if it.node.step.is_some() || it.node.initializer.node != ForInitializer::Empty)
    }

    fn start(&mut self, initializer: &'a ForInitializer) -> Result<()> {
        match initializer {
            ForInitializer::Expression(it) => self.effect(it),
            ForInitializer::Declaration(it) => self.declaration(it, Site::Inner),
            _ => Ok(()),
        }
    }

    /// `do { ... } while (0)`, as macros have it.
    fn once(&mut self, node: &'a ast::DoWhileStatement) -> Result<()> {
        if self
            .syntax
            .tokens(node.statement.span)
            .iter()
            .any(|it| it.is("break"))
        {
            return unsupported(
                "a break in do-while (0)",
                "use if",
                self.at(node.statement.span),
            );
        }
        self.statement(&node.statement, Tail::Loop)?;
        self.land(&Destination::NextPass);
        Ok(())
    }

    fn require_a_pass(&mut self, header: &Header, span: Span) {
        let distance = header.last.plus(-1, &header.first);
        let distance = distance.and_then(|it| it.times(header.step.signum()));
        let failure =
            Failure::Unsafe("this do-while makes a pass that its condition would not allow");
        self.require(
            &distance.unwrap_or((-1).into()),
            Interval::new(0, u64::MAX),
            failure,
            span,
        );
    }

    /// Reads the body, and adds the loop.
    fn passes(
        &mut self,
        parts: &Parts<'a>,
        header: Option<&Header<'a>>,
        moving: &[Moving],
        trading: &[(usize, usize)],
        (is_outer, tests_in_body): (bool, bool),
    ) -> Result<()> {
        let (span, at) = (parts.span, self.at(parts.span));
        let (first, last, step) = header.map_or((0.into(), 0.into(), 1), |it| {
            (it.first.clone(), it.last.clone(), it.step)
        });
        let (around, logged) = (
            (self.context.clone(), self.frame, self.passes),
            self.log.len(),
        );
        let distance = last.plus(-1, &first).and_then(|it| it.times(step.signum()));
        let most = distance.map_or(Some(Interval::ALL), |it| {
            self.with_prover(|prover| prover.range(&it))
        });
        self.passes = self.passes.saturating_mul(
            most.map_or(0, |it| it.high / i128::from(step.abs()) + 1)
                .max(0),
        );
        if self.passes > limits::PASSES {
            self.hazard(
                "this loop can make more than 4e12 passes in all; choose smaller sizes",
                span,
            );
        }
        self.enter(&first, &last, step);
        self.frame.in_outer_loop = Some(is_outer);
        let values = self.advance(moving, header.map(|it| it.counter), &first, step, span);
        let ((), body) = self.collect(|it| {
            if let Some(header) = header.filter(|_| tests_in_body) {
                it.condition(header.bounds[0])?;
            }
            it.statement(parts.body, Tail::Loop)?;
            it.land(&Destination::NextPass);
            let jumps = std::mem::take(&mut it.state.jumps);
            parts.step.map_or(Ok(()), |step| it.effect(step))?;
            it.state.jumps = jumps;
            Ok(())
        })?;
        for (it, value) in moving.iter().zip(values) {
            let expected = value.and_then(|value| value.offset(it.step));
            let has_stepped = match &it.slot {
                Slot::Variable(it) => {
                    self.state.integers[*it].as_ref().map(|it| &it.term) == expected.as_ref()
                }
                Slot::Pointer(it, start) => {
                    let expected =
                        expected.map(|it| (start.array, start.clone().with_offset(it).subscripts));
                    self.state.pointers[*it]
                        .clone()
                        .map(|it| (it.array, it.subscripts))
                        == expected
                }
            };
            if !has_stepped {
                return Err(self.uncounted(parts.condition, span));
            }
        }
        let swaps = self.swaps(trading, logged, span)?;
        (self.context, self.frame, self.passes) = around;
        let counter = header
            .map_or("pass", |it| &moving[it.counter].name)
            .to_owned();
        self.block.push(Statement::Loop(Loop {
            counter,
            first,
            last,
            step,
            body,
            swaps,
            at,
        }));
        Ok(())
    }

    /// A pointer that kept its value for the body must end the pass at the start of an array of the
    /// same kind, unless the body never used that value.
    fn swaps(
        &mut self,
        trading: &[(usize, usize)],
        logged: usize,
        span: Span,
    ) -> Result<Vec<(usize, usize)>> {
        let mut swaps = Vec::new();
        for &(slot, before) in trading {
            self.spend((self.log.len() - logged) / 16, span)?;
            let follows = |it: &Finding| matches!(*it, Finding::Follows { pointer, array } if (pointer, array) == (slot, before));
            let after = self.state.pointers[slot]
                .as_ref()
                .filter(|it| it.is_start());
            match after.map(|it| it.array) {
                _ if !self.log[logged..].iter().any(follows) => self.state.pointers[slot] = None,
                Some(after) => {
                    self.log.push(Finding::Swaps(before, after, self.at(span)));
                    swaps.push((before, after));
                }
                None => {
                    let what =
                        "a pointer that moves from pass to pass of this loop by no fixed step";
                    let fix = "compute it from an array and the counters in each pass";
                    return Err(Reason::Unsupported { what, fix }.at(self.at(span)));
                }
            }
        }
        Ok(swaps)
    }
}
