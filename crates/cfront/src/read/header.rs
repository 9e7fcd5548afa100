//! Finds a loop's counter and its last value.
//!
//! The condition is read with an induction variable standing for the counter. What comes out is
//! solved for the counter, so every spelling of a bound is one case.

use kernroof_ir::Interval;
use kernroof_ir::outline::{Atom, Compound, Condition, Term};
use lang_c::ast::{BinaryOperator, Expression as E};
use lang_c::span::{Node, Span};

use super::findings::Rule;
use super::inductions::{Induction, Slot};
use super::reader::Reader;
use super::tree::operands;
use crate::error::{Reason, Result};
use crate::routine::distance;

/// The passes within which a jump is sought that ends a loop without a bound.
const ENDLESS: i64 = 1 << 42;

#[derive(Clone, Default)]
pub struct Header<'a> {
    /// Its number among the loop's induction variables.
    pub counter: usize,
    pub first: Term,
    pub last: Term,
    pub step: i64,
    /// The parts of the condition that bound the counter, and the others.
    pub bounds: Vec<&'a Node<E>>,
    pub exits: Vec<&'a Node<E>>,
    /// Whether testing the bounds changes a variable, as `i-- > 0` does.
    pub has_effects: bool,
    /// Whether a jump leaves the loop.
    pub is_cut: bool,
}

impl Header<'_> {
    /// Whether one bound alone ends the loop.
    pub fn is_plain(&self) -> bool {
        self.bounds.len() == 1 && self.exits.is_empty() && !self.is_cut
    }
}

impl<'a> Reader<'a> {
    /// For the first induction variable that the condition bounds.
    pub(super) fn header(
        &mut self,
        condition: Option<&'a Node<E>>,
        inductions: &[Induction],
    ) -> Result<Option<Header<'a>>> {
        let Some(condition @ &Node { span, .. }) = condition else {
            return Ok(None);
        };
        for (counter, induction) in inductions.iter().enumerate() {
            self.spend(self.syntax.range(span).len(), span)?;
            if !self.mentions(span, &[induction.name]) {
                continue;
            }
            let mut header = header_of(inductions, counter);
            for part in operands(condition, &BinaryOperator::LogicalAnd) {
                let Some(mut last) = self.bound(part, inductions, counter)? else {
                    header.exits.push(part);
                    continue;
                };
                if !header.bounds.is_empty() {
                    let both = earlier(header.last, last, header.step);
                    last = self.followed(both, "bound", part.span)?;
                }
                header.last = last;
                header.bounds.push(part);
            }
            if header.bounds.is_empty() {
                continue;
            }
            if !(header.first.loads().is_empty() && header.last.loads().is_empty()) {
                return self.bounded_by_memory([&header.first, &header.last], span);
            }
            self.rely_on(&induction.doubts, span);
            header.last = reached(&header).unwrap_or(header.last);
            return Ok(Some(header));
        }
        Ok(None)
    }

    /// For a loop that only a jump can end on time.
    pub(super) fn endless_header(
        &self,
        condition: Option<&'a Node<E>>,
        inductions: &[Induction],
    ) -> Option<Header<'a>> {
        let counter = (0..inductions.len()).min_by_key(|&at| inductions[at].step.unsigned_abs())?;
        let mut header = header_of(inductions, counter);
        header.last = header.first.plus(ENDLESS, &header.step.into())?;
        header.exits = Vec::from_iter(condition.filter(|test| self.spell(test.span) != "1"));
        header.first.loads().is_empty().then_some(header)
    }

    /// The last value of the counter for which `part` holds, if it is a bound on it.
    fn bound(&mut self, part: &'a Node<E>, all: &[Induction], own: usize) -> Result<Option<Term>> {
        let (depth, step, span) = (self.context.levels.len(), all[own].step, part.span);
        let read = self.rehearse(|reader| {
            reader.enter(&i64::from(i32::MIN).into(), &i64::from(i32::MAX).into(), 1);
            reader.advance(all, Some(own), span);
            reader.condition(part)
        });
        let condition = match read {
            Err(_) if self.calls_outside(span) => return Ok(None),
            other => other?.test().condition,
        };
        let last = match &condition {
            Condition::Any(sides) => self.bound_by_inequality(sides, &all[own], span),
            Condition::NotNegative(term)
                if term.coefficient(&Atom::Counter(depth)).signum() == step.signum() =>
            {
                let why = "its counter moves away from this bound";
                return self.refuse(Reason::NotCounted(why), span);
            }
            _ => solve(&condition, depth, step),
        };
        // A part that is no bound may be ignored only if data alone can make it fail.
        let is_of_data = condition.without_loads().with_unknown(true).as_constant() == Some(true);
        if last.is_none() && !is_of_data {
            let why = "this test is no plain bound on its counter; put it into an if with a break";
            return self.refuse(Reason::NotCounted(why), span);
        }
        Ok(last)
    }

    /// `!=` ends the loop only if the counter meets the value exactly.
    fn bound_by_inequality(
        &mut self,
        sides: &[Condition],
        own: &Induction,
        span: Span,
    ) -> Option<Term> {
        const MISSES: &str = "the counter can miss the value that ends this loop";
        let (depth, step) = (self.context.levels.len(), own.step);
        let [Condition::NotNegative(a), Condition::NotNegative(b)] = sides else {
            return None;
        };
        if a.plus(1, b)? != (-2).into() || a.coefficient(&Atom::Counter(depth)).abs() != 1 {
            return None;
        }
        let last = sides.iter().find_map(|side| solve(side, depth, step))?;
        let ahead = distance(&own.start, &last.offset(step.signum())?, step)?;
        self.require(&ahead, Rule::not_negative(MISSES), span);
        if step.abs() > 1 {
            let rest = Compound::Remainder(ahead, step.abs().into()).term()?;
            self.require(&rest, Rule::Within(Interval::new(0, 0), MISSES), span);
        }
        Some(last)
    }

    /// Logs what must hold wherever the condition is tested, which is one step past the last pass
    /// too, and finds out whether testing it has effects.
    pub(super) fn check_header(
        &mut self,
        header: &mut Header<'a>,
        inductions: &[Induction],
        span: Span,
    ) -> Result<()> {
        let (first, step) = (&header.first, header.step);
        let past = header.last.offset(step);
        let countable = past.filter(|past| distance(first, past, step).is_some());
        let end = countable.and_then(|past| earlier(first.clone(), past, -step));
        let end = self.followed(end, "bound", span)?;
        let mut mark = self.mark();
        let counter = Term::counter(self.context.levels.len());
        self.enter(first, &end, step);
        self.advance(inductions, Some(header.counter), span);
        if let Slot::Variable(variable) = inductions[header.counter].slot {
            let ty = self.variables[variable].ty.part;
            self.require(&counter, Rule::Counter(ty), span);
        }
        let before = self.state.clone();
        for part in &header.bounds {
            let doubts = self.condition(part)?.test().doubts;
            self.rely_on(&doubts, part.span);
        }
        header.has_effects = !self.state.integers.starts_with(&before.integers)
            || !self.state.pointers.starts_with(&before.pointers);
        mark.log = self.log.len();
        self.undo(mark);
        Ok(())
    }

    pub(super) fn uncounted<T>(&self, condition: Option<&Node<E>>, span: Span) -> Result<T> {
        let why = "expected a counter that starts at a known value, moves by a constant step in \
                   every pass and nowhere else, and is compared with a bound that the loop leaves alone";
        let span = condition.map_or(span, |condition| condition.span);
        self.refuse(Reason::NotCounted(why), span)
    }
}

/// Without an end yet.
fn header_of<'a>(inductions: &[Induction], counter: usize) -> Header<'a> {
    Header {
        counter,
        first: inductions[counter].start.clone(),
        step: inductions[counter].step,
        ..Header::default()
    }
}

/// The value that a counter with this step meets first.
fn earlier(a: Term, b: Term, step: i64) -> Option<Term> {
    match step {
        1.. => Compound::Minimum(a, b).term(),
        _ => Compound::Maximum(a, b).term(),
    }
}

/// The last value of the counter at `depth` for which a linear comparison holds.
fn solve(condition: &Condition, depth: usize, step: i64) -> Option<Term> {
    let Condition::NotNegative(term) = condition else {
        return None;
    };
    let slope = term
        .slope(depth)
        .filter(|slope| slope.signum() == -step.signum())?;
    let rest = term.without(&Atom::Counter(depth));
    match slope.abs() {
        1 => rest.times(-slope),
        size => Term::from(rest.as_constant()?.div_euclid(size)).times(step.signum()),
    }
}

/// The last value that the counter really takes, if that is always the same distance away.
fn reached(header: &Header) -> Option<Term> {
    let (first, step) = (&header.first, header.step);
    match distance(first, &header.last, step)?.as_constant()? {
        ..0 => first.offset(-step),
        ahead => first.offset(ahead / step.abs() * step),
    }
}
