//! Loops. Whatever a loop assigns is unknown inside it, unless it is an induction variable, or a
//! pointer that trades arrays with another.

use std::mem::take;

use kernroof_ir::Interval;
use kernroof_ir::outline::{Compound, Term};
use lang_c::ast::{Expression as E, ForInitializer, Statement as S};
use lang_c::span::{Node, Span};

use super::changes::Changes;
use super::declarations::Site;
use super::findings::{Finding, Note, Rule};
use super::header::Header;
use super::inductions::{Assigned, Open, Slot, Trade};
use super::reader::Reader;
use super::state::{Destination, Jump, Tail};
use super::values::Known;
use crate::error::{Reason, Refusal, Result, within};
use crate::limits;
use crate::routine::{Loop, Statement, Uses, distance};

impl<'a> Reader<'a> {
    pub(super) fn repeat(&mut self, node: &'a Node<S>) -> Result<()> {
        let Some(mut open) = self.open_loop(node)? else {
            return Ok(());
        };
        if self.read_each_pass(&mut open)? {
            return Ok(());
        }
        loop {
            let mark = self.mark();
            let (before, logged) = (self.block.len(), self.log.len());
            self.start_passes(&mut open);
            match self.passes(&open) {
                Err(refusal) if may_come_from_running(&refusal) => {
                    let log = self.log.split_off(logged);
                    self.undo(mark.clone());
                    self.passes_with_running(&mut open, refusal)
                        .inspect_err(|_| self.log.extend(log))?;
                }
                outcome => outcome?,
            }
            if !self.add_hidden(&mut open, before, logged) {
                return Ok(());
            }
            self.undo(mark);
        }
    }

    /// Reads the few passes of an outer loop in turn, if sizes decide them and yet it has no counter,
    /// as when a width is halved. Gives whether it is one.
    fn read_each_pass(&mut self, open: &mut Open<'a>) -> Result<bool> {
        let (body, mark) = (open.body, self.mark());
        let is_straight = !self.may_leave(body.span) && !self.mentions(body.span, &["continue"]);
        let Some(condition) = open.condition.filter(|_| open.is_outer && is_straight) else {
            return Ok(false);
        };
        self.start_passes(open);
        let has_counter = !matches!(self.header(open.condition, &open.inductions), Ok(None));
        self.undo(mark.clone());
        (self.frame.in_outer_loop, self.frame.is_repeated) = (Some(true), true);
        for pass in (0..=limits::PASSES_IN_TURN).take_while(|_| !has_counter) {
            if pass > 0 || !open.is_do() {
                let Ok(test) = self.condition(condition).map(|truth| truth.test()) else {
                    break;
                };
                self.rely_on(&test.doubts, condition.span);
                match test.condition.as_constant() {
                    Some(true) => {}
                    Some(false) => {
                        self.frame = mark.frame;
                        return Ok(true);
                    }
                    None => break,
                }
            }
            if pass == limits::PASSES_IN_TURN
                && self.mentions(condition.span, &["<", "<=", ">", ">="])
            {
                return self.uncounted(open.condition, condition.span);
            }
            self.statement(body, Tail::Loop)?;
            open.step.map_or(Ok(()), |step| self.effect(step))?;
        }
        self.undo(mark);
        Ok(false)
    }

    /// Forgets what the passes assign, and finds what moves by a step.
    fn start_passes(&mut self, open: &mut Open<'a>) {
        open.trades = self.forget(&open.assigned);
        open.inductions = self.inductions(&open.changes, &open.on_entry);
    }

    /// Reads a loop again that has been refused, if there are more induction variables to be found.
    fn passes_with_running(&mut self, open: &mut Open<'a>, refusal: Refusal) -> Result<()> {
        self.start_passes(open);
        let running = match self.running(open) {
            Ok(running) if !running.is_empty() => running,
            Err(other) if !matches!(*other.reason, Reason::TooLarge { .. }) => return Err(other),
            _ => return Err(refusal),
        };
        let runs = |trade: &Trade| {
            let mut slots = running.iter().map(|own| &own.slot);
            slots.any(|slot| matches!(*slot, Slot::Pointer(own, _) if own == trade.pointer))
        };
        open.trades.retain(|trade| !runs(trade));
        open.inductions.extend(running);
        self.passes(open)
    }

    /// Adds what the loop has turned out to assign besides, and gives whether there is any. Its
    /// statements start at `before`, and its findings at `logged`.
    fn add_hidden(&mut self, open: &mut Open, before: usize, logged: usize) -> bool {
        let Assigned {
            variables,
            pointers,
        } = &mut open.assigned;
        let known = variables.len() + pointers.len();
        let written = crate::routine::variables(&Uses::of(&self.block[before..]).writes);
        let outer = written.range(..open.on_entry.integers.len());
        variables.extend(outer.filter(|&&own| !self.variables[own].ty.is_float()));
        // What is left out has no statement, but takes their values from integers.
        let is_fixed = |value: &Option<Known>| value.as_ref().is_some_and(|own| !own.lacks_size());
        let values = open.on_entry.integers.iter().zip(&self.state.integers);
        let lost = (values.enumerate()).filter(|(_, (old, new))| is_fixed(old) && !is_fixed(new));
        variables.extend(lost.map(|(variable, _)| variable));
        for finding in &self.log[logged..] {
            if let Finding::Moves(pointer) = *finding
                && pointer < open.on_entry.pointers.len()
            {
                pointers.entry(pointer).or_insert(true);
            }
        }
        self.work += (self.log.len() - logged) / 16;
        let has_more = variables.len() + pointers.len() > known;
        open.has_hidden |= has_more;
        has_more
    }

    fn passes(&mut self, open: &Open<'a>) -> Result<()> {
        let node = open.node;
        let mut header = self.header(open.condition, &open.inductions)?;
        let onward = self.end_at_jumps(open, &mut header)?;
        let logged = self.log.len();
        match &mut header {
            Some(header) => self.check_count(open, header)?,
            None => self.take_one_pass(open)?,
        }
        let made = self.loop_body(open, header.as_ref())?;
        self.leave_loop(onward, header.is_some(), node.span)?;

        let is_plain = header.as_ref().is_some_and(Header::is_plain);
        let is_plain =
            is_plain && open.inductions.len() == 1 && made.swaps.is_empty() && !open.has_hidden;
        let is_shared = self.share(node.span, &open.changes, is_plain, logged)?;
        if open.is_outer && header.is_some() && !is_shared {
            self.keep_passes_apart(&made, open.body.span, &open.changes, logged);
        }
        let ends_early = header.is_some_and(|header| header.has_effects || header.is_cut);
        self.close_loop(open, Some(&made).filter(|_| !ends_early && !is_shared));
        self.block.push(Statement::Loop(made));
        Ok(())
    }

    /// Runs the initialiser.
    fn open_loop(&mut self, node: &'a Node<S>) -> Result<Option<Open<'a>>> {
        let (condition, step, body) = match &node.node {
            S::For(Node { node, .. }) => {
                match &node.initializer.node {
                    ForInitializer::Expression(start) => self.effect(start)?,
                    ForInitializer::Declaration(start) => self.declaration(start, Site::Inner)?,
                    _ => {}
                }
                (node.condition.as_ref(), node.step.as_ref(), &node.statement)
            }
            S::DoWhile(Node { node, .. }) => (Some(&node.expression), None, &node.statement),
            S::While(Node { node, .. }) => (Some(&node.expression), None, &node.statement),
            _ => return Ok(None),
        };
        let [condition, step] = [condition, step].map(|part| part.map(Box::as_ref));
        let depth = self.context.levels.len() + 1;
        within(depth, limits::DEPTH, "nested loops", self.at(node.span))?;
        self.spend(self.syntax.range(node.span).len(), node.span)?;
        let changes = Changes::of(condition.into_iter().chain(step), body);
        let mut assigned = Assigned::default();
        self.add_assigned(&changes, &mut assigned);
        Ok(Some(Open {
            node,
            condition,
            step,
            body,
            is_outer: self.has_loops(body.span),
            on_entry: self.state.clone(),
            changes,
            assigned,
            has_hidden: false,
            inductions: Vec::new(),
            trades: Vec::new(),
        }))
    }

    /// Reads the body once to learn of its jumps. If one can leave the loop, the header ends with
    /// that pass, and the result is the jumps that go further.
    fn end_at_jumps(
        &mut self,
        open: &Open<'a>,
        header: &mut Option<Header<'a>>,
    ) -> Result<Vec<Jump>> {
        let span = open.node.span;
        let endless = || self.endless_header(open.condition, &open.inductions);
        let whole = header.clone().or_else(endless);
        let Some(mut whole) = whole.filter(|_| self.may_leave(open.body.span)) else {
            return Ok(Vec::new());
        };
        let jumps = self.rehearse(|reader| {
            reader.check_header(&mut whole, &open.inductions, span)?;
            reader.loop_body(open, Some(&whole))?;
            Ok(take(&mut reader.state.jumps))
        })?;
        if jumps.is_empty() {
            return Ok(jumps);
        }
        let exit = self.exit(&whole, &jumps);
        let Some(exit) = exit.filter(|exit| exit.is_sure || header.is_some()) else {
            let why =
                "the pass in which a jump leaves it cannot be found; put that into its bounds";
            return self.refuse(Reason::NotCounted(why), span);
        };
        self.rely_on(&open.inductions[whole.counter].doubts, span);
        whole.is_cut = exit.last != whole.last || exit.is_sure || !exit.onward.is_empty();
        whole.last = exit.last;
        *header = Some(whole);
        Ok(exit.onward)
    }

    /// Makes sure that the loop makes the passes that its header gives: the tests of data go.
    fn check_count(&mut self, open: &Open<'a>, header: &mut Header<'a>) -> Result<()> {
        let span = open.node.span;
        if !open.is_outer && !header.exits.is_empty() {
            return self.uncounted(Some(header.exits[0]), span);
        }
        self.check_header(header, &open.inductions, span)?;
        if header.has_effects && (open.is_do() || header.bounds.len() > 1) {
            return self.uncounted(open.condition, span);
        }
        for exit in &header.exits {
            if self.is_set_by_counters(exit, open, header) {
                let why = "counters decide this flag; leave the loop with a break instead";
                return self.refuse(Reason::NotCounted(why), exit.span);
            }
            self.replace_expression(exit.span, 1);
            self.note(Note::NoEarlyExit, exit.span);
        }
        if open.is_do() {
            let ahead = distance(&header.first, &header.last, header.step).unwrap_or((-1).into());
            let otherwise = "this do-while makes a pass that its condition would not allow";
            self.require(&ahead, Rule::not_negative(otherwise), span);
        }
        Ok(())
    }

    /// Whether `exit` tests an integer to which a pass gives a value that no data has a say in.
    fn is_set_by_counters(&mut self, exit: &Node<E>, open: &Open<'a>, header: &Header<'a>) -> bool {
        let on_entry = &open.on_entry.integers;
        let is_flag = |&variable: &usize| {
            let name = &self.variables[variable].name;
            on_entry[variable].is_some()
                && self.state.integers[variable].is_none()
                && open.inductions.iter().all(|other| other.name != name)
                && self.mentions(exit.span, &[name])
        };
        let flags = Vec::from_iter((0..on_entry.len()).filter(is_flag));
        let after_a_pass = |reader: &mut Self| {
            for &flag in &flags {
                reader.state.integers[flag] = on_entry[flag].clone();
            }
            let is_read = reader.loop_body(open, Some(header)).is_ok();
            let is_set = |&flag: &usize| match &reader.state.integers[flag] {
                value @ Some(known) => *value != on_entry[flag] && known.term.loads().is_empty(),
                None => false,
            };
            is_read && flags.iter().any(is_set)
        };
        !flags.is_empty() && self.rehearse(after_a_pass)
    }

    /// For an outer loop that has no count, such as one that runs until data converge.
    fn take_one_pass(&mut self, open: &Open<'a>) -> Result<()> {
        let span = open.node.span;
        let has_start = matches!(&open.node.node, S::For(parts)
            if parts.node.initializer.node != ForInitializer::Empty);
        if !open.is_outer || has_start || open.step.is_some() {
            return self.uncounted(open.condition, span);
        }
        if let Some(condition) = open.condition.filter(|_| open.is_do()) {
            self.replace_expression(condition.span, 0);
        } else {
            let once = "for (int kernroof_once = 1; kernroof_once; kernroof_once = 0)";
            self.edit(Span::span(span.start, open.body.span.start), once);
        }
        self.note(Note::OnePass, span);
        Ok(())
    }

    /// Reads a pass, checks that each induction variable has moved as it should, and stays in the loop.
    pub(super) fn pass(&mut self, open: &Open<'a>, header: Option<&Header<'a>>) -> Result<Loop> {
        let span = open.node.span;
        let (first, last, step) = match header {
            Some(header) => (header.first.clone(), header.last.clone(), header.step),
            None => (Term::from(0), Term::from(0), 1),
        };
        let counter = header.map(|header| header.counter);
        self.enter(&first, &last, step);
        self.frame.in_outer_loop = Some(open.is_outer);
        let ends = self.advance(&open.inductions, counter, span);
        let (outcome, body) = self.collect(|reader| {
            if let Some(header) = header.filter(|header| header.has_effects) {
                reader.condition(header.bounds[0])?;
            }
            reader.statement(open.body, Tail::Loop)?;
            reader.land(&Destination::NextPass);
            reader.without_jumps(|reader| open.step.map_or(Ok(()), |step| reader.effect(step)))
        });
        outcome?;
        for (induction, end) in open.inductions.iter().zip(ends) {
            let value = self.value_of(induction);
            if value.as_ref().map(|value| &value.term) != end.as_ref() {
                // Such as a size that a call overwrites.
                let Some(size) = value.filter(Known::lacks_size) else {
                    return self.uncounted(open.condition, span);
                };
                self.ask_for_sizes(&size.doubts, span);
                continue;
            }
            // One that was found by a rehearsal may have been through any arithmetic.
            if let Some(mut value) = value.filter(|_| induction.name.is_empty()) {
                value.doubts.retain(|doubt| !doubt.is_missing());
                self.rely_on(&value.doubts, span);
            }
        }
        Ok(Loop {
            counter: counter.map_or("pass", |at| open.inductions[at].name).into(),
            first,
            last,
            step,
            body,
            swaps: Vec::new(),
            at: self.at(span),
        })
    }

    fn loop_body(&mut self, open: &Open<'a>, header: Option<&Header<'a>>) -> Result<Loop> {
        let (around, logged) = ((self.context.clone(), self.frame), self.log.len());
        let mut made = self.pass(open, header)?;
        made.swaps = self.swaps(&open.trades, &made.body, logged, open.node.span)?;
        (self.context, self.frame) = around;
        Ok(made)
    }

    /// Replaces the jumps of the loop's body by those that go on after it.
    fn leave_loop(&mut self, onward: Vec<Jump>, is_counted: bool, span: Span) -> Result<()> {
        self.land(&Destination::AfterLoop);
        if let Some(result) = self.frame.result.filter(|_| !self.state.jumps.is_empty()) {
            self.state.integers[result] = None;
        }
        if is_counted {
            self.state.jumps = onward;
            return Ok(());
        }
        for jump in take(&mut self.state.jumps) {
            let in_only_pass = jump.when.with_counter(self.context.levels.len(), &0.into());
            let when = self.followed(in_only_pass, "condition", span)?;
            self.state.jumps.push(Jump { when, ..jump });
        }
        Ok(())
    }

    /// Leaves the induction variables where the passes of `made` take them, and forgets the rest.
    fn close_loop(&mut self, open: &Open<'a>, made: Option<&Loop>) {
        self.forget(&open.assigned);
        let passes = made.and_then(|made| self.count(made));
        for induction in &open.inductions {
            let end = passes.as_ref().and_then(|passes| induction.after(passes));
            self.set_induction(induction, end, open.node.span);
        }
    }

    /// The passes of a loop, which may depend on the counters around it.
    fn count(&self, made: &Loop) -> Option<Term> {
        if let Some(passes) = made.passes() {
            return Some(passes.into());
        }
        let mut reach = distance(&made.first, &made.last, made.step)?.offset(made.step.abs())?;
        if self
            .prover()
            .escape(&reach, Interval::new(0, i64::MAX))
            .is_some()
        {
            reach = Compound::Maximum(reach, 0.into()).term()?;
        }
        Compound::Quotient(reach, made.step.abs().into()).term()
    }
}

/// Whether a value that is not known in a loop may be the cause.
fn may_come_from_running(refusal: &Refusal) -> bool {
    use Reason::{NotCounted, NotFollowed, Unsupported};
    matches!(
        *refusal.reason,
        NotFollowed(_) | NotCounted(_) | Unsupported { .. }
    )
}
