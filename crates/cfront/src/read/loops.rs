//! Loops. Whatever a loop assigns is unknown inside it, unless it is an induction variable, or a
//! pointer that trades arrays with another.

use std::mem::take;

use kernroof_ir::outline::Term;
use lang_c::ast::{Expression as E, ForInitializer, Statement as S};
use lang_c::span::{Node, Span};

use super::changes::Changes;
use super::declarations::Site;
use super::findings::{Finding, Note, Rule};
use super::header::Header;
use super::inductions::{Induction, Trade};
use super::reader::Reader;
use super::state::{Destination, Jump, State, Tail};
use crate::error::{Reason, Result, within};
use crate::limits;
use crate::routine::{Loop, Statement, distance};

/// A loop of any of the three kinds, after its initialiser.
struct Open<'a> {
    node: &'a Node<S>,
    condition: Option<&'a Node<E>>,
    step: Option<&'a Node<E>>,
    body: &'a Node<S>,
    /// Whether it holds further loops.
    is_outer: bool,
    on_entry: State,
    changes: Changes<'a>,
    inductions: Vec<Induction<'a>>,
    trades: Vec<Trade>,
}

impl Open<'_> {
    fn is_do(&self) -> bool {
        matches!(self.node.node, S::DoWhile(_))
    }
}

impl<'a> Reader<'a> {
    pub(super) fn repeat(&mut self, node: &'a Node<S>) -> Result<()> {
        let Some(open) = self.open_loop(node)? else {
            return Ok(());
        };
        let mut header = self.header(open.condition, &open.inductions)?;
        let onward = self.end_at_jumps(&open, &mut header)?;
        let logged = self.log.len();
        match &mut header {
            Some(header) => self.check_count(&open, header)?,
            None => self.take_one_pass(&open)?,
        }
        let made = self.loop_body(&open, header.as_ref())?;
        self.leave_loop(onward, header.is_some(), node.span)?;

        let is_plain = header.as_ref().is_some_and(Header::is_plain);
        let is_plain = is_plain && open.inductions.len() == 1 && made.swaps.is_empty();
        let is_shared = self.share(node.span, &open.changes, is_plain, logged)?;
        if open.is_outer && header.is_some() && !is_shared {
            self.keep_passes_apart(&made, open.body.span, &open.changes, logged);
        }
        let ends_early = header.is_some_and(|header| header.has_effects || header.is_cut);
        self.close_loop(&open, made.passes().filter(|_| !ends_early && !is_shared));
        self.block.push(Statement::Loop(made));
        Ok(())
    }

    /// Runs the initialiser, and forgets what the passes assign.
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
        let on_entry = self.state.clone();
        let trades = self.forget(&changes);
        Ok(Some(Open {
            node,
            condition,
            step,
            body,
            is_outer: self.has_loops(body.span),
            inductions: self.inductions(&changes, &on_entry),
            on_entry,
            changes,
            trades,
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

    /// Reads a pass, and checks that each induction variable has moved by its step.
    fn loop_body(&mut self, open: &Open<'a>, header: Option<&Header<'a>>) -> Result<Loop> {
        let (span, logged) = (open.node.span, self.log.len());
        let around = (self.context.clone(), self.frame);
        let (first, last, step) = match header {
            Some(header) => (header.first.clone(), header.last.clone(), header.step),
            None => (Term::from(0), Term::from(0), 1),
        };
        let counter = header.map(|header| header.counter);
        self.enter(&first, &last, step);
        self.frame.in_outer_loop = Some(open.is_outer);
        let values = self.advance(&open.inductions, counter, span);
        let (outcome, body) = self.collect(|reader| {
            if let Some(header) = header.filter(|header| header.has_effects) {
                reader.condition(header.bounds[0])?;
            }
            reader.statement(open.body, Tail::Loop)?;
            reader.land(&Destination::NextPass);
            reader.without_jumps(|reader| open.step.map_or(Ok(()), |step| reader.effect(step)))
        });
        outcome?;
        for (induction, value) in open.inductions.iter().zip(values) {
            if self.value_of(induction) != value.and_then(|value| value.offset(induction.step)) {
                return self.uncounted(open.condition, span);
            }
        }
        let swaps = self.swaps(&open.trades, logged, span)?;
        (self.context, self.frame) = around;
        Ok(Loop {
            counter: counter.map_or("pass", |at| open.inductions[at].name).into(),
            first,
            last,
            step,
            body,
            swaps,
            at: self.at(span),
        })
    }

    /// A pointer that kept its value for the body must end the pass at the start of an array of the
    /// same kind, unless the body never used that value.
    fn swaps(
        &mut self,
        trades: &[Trade],
        logged: usize,
        span: Span,
    ) -> Result<Vec<(usize, usize)>> {
        let mut swaps = Vec::new();
        for trade in trades {
            self.spend((self.log.len() - logged) / 16, span)?;
            let is_used = self.log[logged..].iter().any(|finding| {
                matches!(*finding, Finding::Follows { pointer, array } if *trade == Trade { pointer, array })
            });
            match &self.state.pointers[trade.pointer] {
                _ if !is_used => self.state.pointers[trade.pointer] = None,
                Some(after) if after.is_start() => {
                    let pair = [trade.array, after.array];
                    self.log.push(Finding::Swaps(pair, self.at(span)));
                    swaps.push(pair.into());
                }
                _ => {
                    let what =
                        "a pointer that moves from pass to pass of this loop by no fixed step";
                    let fix = "compute it from an array and the counters in each pass";
                    return self.unsupported(what, fix, span);
                }
            }
        }
        Ok(swaps)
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

    /// Leaves the induction variables where so many passes take them, and forgets the rest.
    fn close_loop(&mut self, open: &Open<'a>, passes: Option<i64>) {
        self.forget(&open.changes);
        for induction in &open.inductions {
            let end =
                passes.and_then(|passes| induction.start.plus(passes, &induction.step.into()));
            self.set_induction(induction, end, open.node.span);
        }
    }
}
