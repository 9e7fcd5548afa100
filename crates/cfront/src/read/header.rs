//! Finds a loop's counter and its last value.
//!
//! The condition is read with a variable that moves by a fixed step standing for the counter. What
//! comes out is solved for the counter, so every spelling of a bound is one case.

use kernroof_ir::Type;
use kernroof_ir::outline::{Atom, Compound, Condition, Term};
use lang_c::ast::{BinaryOperator, Expression as E};
use lang_c::span::{Node, Span};

use super::Reader;
use super::findings::Failure;
use super::moving::{Moving, Slot};
use crate::error::{Position, Reason, Result};
use crate::limits;
use crate::prove::Interval;

#[derive(Clone)]
pub struct Header<'a> {
    /// An index into the loop's moving variables.
    pub counter: usize,
    pub first: Term,
    pub last: Term,
    pub step: i64,
    /// The parts of the condition that bound the counter, and the others.
    pub bounds: Vec<&'a Node<E>>,
    pub exits: Vec<&'a Node<E>>,
}

/// The parts that `operator` joins.
pub fn operands<'a>(node: &'a Node<E>, operator: &BinaryOperator) -> Vec<&'a Node<E>> {
    match &node.node {
        E::BinaryOperator(it) if it.node.operator.node == *operator => {
            let mut all = operands(&it.node.lhs, operator);
            all.extend(operands(&it.node.rhs, operator));
            all
        }
        _ => vec![node],
    }
}

impl<'a> Reader<'a> {
    pub(super) fn header(
        &mut self,
        condition: &'a Node<E>,
        moving: &[Moving],
    ) -> Result<Option<Header<'a>>> {
        let parts = operands(condition, &BinaryOperator::LogicalAnd);
        let tokens = self.syntax.tokens(condition.span);
        for (counter, it) in moving.iter().enumerate() {
            self.spend(tokens.len(), condition.span)?;
            if !tokens.iter().any(|token| token.is(&it.name)) {
                continue;
            }
            let (mut last, mut bounds, mut exits) = (None::<Term>, Vec::new(), Vec::new());
            for &part in &parts {
                let Some(bound) = self.bound(part, moving, counter)? else {
                    exits.push(part);
                    continue;
                };
                bounds.push(part);
                let both = match last {
                    None => Some(bound),
                    Some(other) if it.step > 0 => Compound::Minimum(other, bound).term(),
                    Some(other) => Compound::Maximum(other, bound).term(),
                };
                last =
                    Some(both.ok_or_else(|| Reason::NotFollowed("bound").at(self.at(part.span)))?);
            }
            if let Some(last) = last {
                let (first, step) = (it.start.term.clone(), it.step);
                if !(first.loads().is_empty() && last.loads().is_empty()) {
                    let why = "a bound is read from memory; for a sparse matrix, give each row the same length";
                    return Err(Reason::NotCounted(why).at(self.at(condition.span)));
                }
                self.rely_on(&it.start.doubts, condition.span);
                self.rely_on(&it.step_doubts, condition.span);
                let last = reached(&first, last, step);
                return Ok(Some(Header {
                    counter,
                    first,
                    last,
                    step,
                    bounds,
                    exits,
                }));
            }
        }
        Ok(None)
    }

    /// For a loop that only a jump can end on time: as many passes as any loop may make.
    pub(super) fn endless_header(
        &self,
        condition: Option<&'a Node<E>>,
        moving: &[Moving],
    ) -> Option<Header<'a>> {
        let counter = (0..moving.len()).min_by_key(|&at| moving[at].step.unsigned_abs())?;
        let Moving { start, step, .. } = &moving[counter];
        Some(Header {
            counter,
            first: start.term.clone(),
            last: start.term.plus(limits::PASSES as i64, &(*step).into())?,
            step: *step,
            bounds: Vec::new(),
            exits: Vec::from_iter(condition.filter(|test| self.spell(test.span) != "1")),
        })
        .filter(|_| start.term.loads().is_empty())
    }

    /// The last value of the counter for which `part` holds, if it is a bound on it.
    fn bound(
        &mut self,
        part: &'a Node<E>,
        moving: &[Moving],
        counter: usize,
    ) -> Result<Option<Term>> {
        let (depth, it, span) = (self.context.levels.len(), &moving[counter], part.span);
        let read = self.rehearse(|reader| {
            reader.enter(&i64::from(i32::MIN).into(), &i64::from(i32::MAX).into(), 1);
            reader.advance(moving, Some(counter), &it.start.term, it.step, span);
            Ok(reader.condition(part)?.1.condition)
        });
        let condition = match read {
            Err(_) if self.calls_outside(span) => return Ok(None),
            other => other?,
        };
        let atom = Atom::Counter(depth);
        let solve = |condition: &Condition| {
            let Condition::NotNegative(term) = condition else {
                return None;
            };
            let (slope, rest) = (term.coefficient(&atom), term.without(&atom));
            if slope.signum() != -it.step.signum() || rest.uses_counter(depth) {
                return None;
            }
            match slope.abs() {
                1 => rest.times(-slope),
                size => Term::from(rest.as_constant()?.div_euclid(size)).times(it.step.signum()),
            }
        };
        let at = self.at(span);
        let last = match &condition {
            // `!=` ends the loop only if the counter meets the value exactly.
            Condition::Any(sides) if sides.len() == 2 => {
                let is_unequal = |a: &Term, b: &Term| {
                    a.plus(1, b) == Some((-2).into()) && a.coefficient(&atom).abs() == 1
                };
                let last = sides.iter().find_map(solve);
                let last =
                    last.filter(|_| matches!(condition.terms()[..], [a, b] if is_unequal(a, b)));
                let distance = last.as_ref().and_then(|last| {
                    let end = last.offset(it.step.signum())?;
                    end.plus(-1, &it.start.term)?.times(it.step.signum())
                });
                let Some(distance) = distance else {
                    return unsolved(&condition, at);
                };
                let failure = Failure::Unsafe("the counter can miss the value that ends this loop");
                self.require(&distance, Interval::of_type(Type::UInt64), failure, span);
                if it.step.abs() > 1 {
                    let rest = Compound::Remainder(distance, it.step.abs().into()).term();
                    self.require(
                        &rest.unwrap_or(1.into()),
                        Interval::new(0, 0),
                        failure,
                        span,
                    );
                }
                last
            }
            Condition::NotNegative(term)
                if term.coefficient(&atom).signum() == it.step.signum() =>
            {
                return Err(Reason::NotCounted("its counter moves away from this bound").at(at));
            }
            _ => solve(&condition),
        };
        last.map_or_else(|| unsolved(&condition, at), |last| Ok(Some(last)))
    }

    /// Logs what must hold wherever the condition is tested, which is one step past the last pass
    /// too. Gives whether testing it changes a variable.
    pub(super) fn check_header(
        &mut self,
        header: &Header<'a>,
        moving: &[Moving],
        span: Span,
    ) -> Result<bool> {
        let (first, step) = (&header.first, header.step);
        let end = header.last.offset(step).and_then(|past| match step > 0 {
            true => Compound::Maximum(first.clone(), past).term(),
            false => Compound::Minimum(first.clone(), past).term(),
        });
        let end = end.ok_or_else(|| Reason::NotFollowed("bound").at(self.at(span)))?;
        let mut mark = self.mark();
        let counter = Term::counter(self.context.levels.len());
        self.enter(first, &end, step);
        self.advance(moving, Some(header.counter), first, step, span);
        if let Slot::Variable(variable) = moving[header.counter].slot {
            let ty = self.variables[variable].ty.part;
            self.require(
                &counter,
                Interval::of_type(ty),
                Failure::CounterOverflow(ty),
                span,
            );
        }
        let before = self.state.clone();
        for part in &header.bounds {
            let doubts = self.condition(part)?.1.doubts;
            self.rely_on(&doubts, part.span);
        }
        let has_effects = !self.state.integers.starts_with(&before.integers)
            || !self.state.pointers.starts_with(&before.pointers);
        mark.lengths[2] = self.log.len();
        self.undo(mark);
        Ok(has_effects)
    }

    pub(super) fn uncounted(
        &self,
        condition: Option<&Node<E>>,
        span: Span,
    ) -> crate::error::Refusal {
        let why = "expected a counter that starts at a known value, moves by a constant step in \
                   every pass and nowhere else, and is compared with a bound that the loop leaves alone";
        Reason::NotCounted(why).at(self.at(condition.map_or(span, |it| it.span)))
    }
}

/// A part of a loop's condition that is no bound may be ignored only if data alone can make it fail.
fn unsolved(condition: &Condition, at: Position) -> Result<Option<Term>> {
    if condition.without_loads().with_unknown(true).as_constant() == Some(true) {
        return Ok(None);
    }
    let why = "this test is no plain bound on its counter; put it into an if with a break";
    Err(Reason::NotCounted(why).at(at))
}

/// The last value that the counter really takes, where that is always the same distance away.
fn reached(first: &Term, last: Term, step: i64) -> Term {
    let distance = last.plus(-1, first).and_then(|it| it.as_constant());
    let whole = distance.and_then(|it| match it.signum() * step.signum() {
        -1 => first.offset(-step),
        _ => first.offset(it - it % step),
    });
    whole.unwrap_or(last)
}
