//! The values of what a loop assigns, in a pass and after the last.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kernroof_ir::Interval;
use kernroof_ir::outline::{Compound, Condition, Term};
use lang_c::ast::{Expression as E, Statement as S};
use lang_c::span::{Node, Span};

use super::changes::{Changes, Increment};
use super::findings::Rule;
use super::names::Meaning;
use super::reader::Reader;
use super::state::State;
use super::values::{Doubt, Known, Pointer, joined};
use crate::prove::Level;

/// An induction variable: an integer or pointer that seems to move by a fixed step in every pass.
pub struct Induction<'a> {
    pub name: &'a str,
    pub slot: Slot,
    /// For a pointer, its offset.
    pub start: Term,
    pub step: i64,
    /// It takes the place of a step.
    pub course: Option<Course>,
    pub doubts: Vec<Doubt>,
}

/// What pass `p` adds: `first + growth * p`.
pub struct Course {
    pub first: Term,
    pub growth: i64,
    /// Whether the pass assigns that instead.
    pub lags: bool,
}

/// The integers and pointers that a loop assigns.
#[derive(Clone, Default)]
pub struct Assigned {
    pub variables: BTreeSet<usize>,
    /// With whether one may trade whole arrays.
    pub pointers: BTreeMap<usize, bool>,
}

impl<'a> Induction<'a> {
    /// With no step yet, if its value on `entry` is known.
    pub fn at_rest(name: &'a str, slot: Slot, entry: &State) -> Option<Self> {
        let Known { term, doubts } = match &slot {
            Slot::Variable(variable) => entry.integers[*variable].clone()?,
            Slot::Pointer(_, value) => value.known_offset(),
        };
        Some(Self {
            name,
            slot,
            start: term,
            step: 0,
            course: None,
            doubts,
        })
    }

    pub fn after(&self, passes: &Term) -> Option<Term> {
        let Some(course) = &self.course else {
            return self.start.plus(self.step, passes);
        };
        let earlier = passes.offset(-1)?;
        if course.lags {
            let assigned = course.first.plus(course.growth, &earlier)?;
            return Term::choice(&Condition::NotNegative(earlier), &assigned, &self.start);
        }
        // With factors that are never negative, for the sake of the proofs.
        let twice = Compound::Product(passes.clone(), passes.offset(1)?).term()?;
        let pairs = Compound::Quotient(twice, 2.into())
            .term()?
            .plus(-1, passes)?;
        let steady = Compound::Product(passes.clone(), course.first.clone()).term()?;
        self.start.plus(1, &steady)?.plus(course.growth, &pairs)
    }

    /// At the end of a pass that it starts with `value`.
    fn next(&self, value: &Term, passes: &Term) -> Option<Term> {
        let Some(course) = &self.course else {
            return value.offset(self.step);
        };
        let change = course.first.plus(course.growth, passes)?;
        change.plus((!course.lags).into(), value)
    }
}

#[derive(Clone, PartialEq)]
pub enum Slot {
    Variable(usize),
    /// With its value before the loop.
    Pointer(usize, Pointer),
}

/// A pointer that starts a loop at the start of an array, and may trade that for another.
#[derive(PartialEq)]
pub struct Trade {
    pub pointer: usize,
    pub array: usize,
}

/// A loop of any of the three kinds, after its initialiser.
pub struct Open<'a> {
    pub node: &'a Node<S>,
    pub condition: Option<&'a Node<E>>,
    pub step: Option<&'a Node<E>>,
    pub body: &'a Node<S>,
    /// Whether it holds further loops.
    pub is_outer: bool,
    pub on_entry: State,
    pub changes: Changes<'a>,
    pub assigned: Assigned,
    /// Whether it assigns integers or pointers that it does not name.
    pub has_hidden: bool,
    pub inductions: Vec<Induction<'a>>,
    pub trades: Vec<Trade>,
}

impl Open<'_> {
    pub fn is_do(&self) -> bool {
        matches!(self.node.node, S::DoWhile(_))
    }
}

impl<'a> Reader<'a> {
    /// Adds what the names in `changes` stand for.
    pub(super) fn add_assigned(&self, changes: &Changes, assigned: &mut Assigned) {
        for name in &changes.subscripted {
            if let Some(Meaning::Table(table)) = self.meaning(name) {
                assigned.variables.extend(table.start.variables.clone());
            }
        }
        for (name, increments) in &changes.names {
            match self.meaning(name) {
                Some(&(Meaning::Variable(variable) | Meaning::Undeclared(variable))) => {
                    assigned.variables.insert(variable);
                }
                Some(&Meaning::Pointer(own)) => {
                    _ = assigned.pointers.insert(own, increments.is_none())
                }
                _ => {}
            }
        }
    }

    /// Forgets what a loop assigns, except for the pointers that may trade whole arrays.
    pub(super) fn forget(&mut self, assigned: &Assigned) -> Vec<Trade> {
        self.work += assigned.variables.len();
        for &variable in &assigned.variables {
            self.state.integers[variable] = None;
        }
        let mut trades = Vec::new();
        for (&pointer, &may_trade) in &assigned.pointers {
            match &self.state.pointers[pointer] {
                Some(value @ Pointer { array, .. }) if value.is_start() && may_trade => {
                    let array = *array;
                    trades.push(Trade { pointer, array });
                }
                _ => self.state.pointers[pointer] = None,
            }
        }
        trades
    }

    /// Their steps may use nothing that has been forgotten since the loop was entered.
    pub(super) fn inductions(
        &mut self,
        changes: &Changes<'a>,
        entry: &State,
    ) -> Vec<Induction<'a>> {
        let names = changes.names.iter();
        let induction =
            |(&name, all): (_, &Option<Vec<_>>)| self.induction(name, all.as_ref()?, entry);
        names.filter_map(induction).collect()
    }

    fn induction(
        &mut self,
        name: &'a str,
        all: &[Increment<'a>],
        entry: &State,
    ) -> Option<Induction<'a>> {
        let (slot, stride) = match *self.meaning(name)? {
            Meaning::Variable(own) | Meaning::Undeclared(own) => (Slot::Variable(own), 1),
            Meaning::Pointer(pointer) => {
                let value = entry.pointers[pointer].clone()?;
                (Slot::Pointer(pointer, value.clone()), value.stride()?)
            }
            _ => return None,
        };
        let mut own = Induction::at_rest(name, slot, entry)?;
        let mut sum = Term::from(0);
        for increment in all {
            let mut size = Known::from(Term::from(1));
            if let Some(node) = increment.size {
                let number = self.rehearse(|reader| reader.number(node)).ok()?;
                size = self.settled(number, node.span).known?;
            }
            sum = sum.plus(increment.sign, &size.term)?;
            own.doubts = joined(&own.doubts, &size.doubts);
        }
        own.step = sum.times(stride)?.as_constant().filter(|&step| step != 0)?;
        Some(own)
    }

    /// Opens a loop for the proofs.
    pub(super) fn enter(&mut self, first: &Term, last: &Term, step: i64) {
        let mut level = Level {
            first: first.clone(),
            last: last.clone(),
            step,
            span: Interval::new(1, 0),
        };
        if let [Some(low), Some(high)] = level.ends().map(|end| self.prover().range(end)) {
            level.span = Interval::new(low.low, high.high);
        }
        Arc::make_mut(&mut self.context).levels.push(level);
    }

    /// Gives the induction variables their values in a pass of the innermost open loop, which one of
    /// them may count. Gives the values with which they must end it.
    pub(super) fn advance(
        &mut self,
        all: &[Induction],
        counter: Option<usize>,
        span: Span,
    ) -> Vec<Option<Term>> {
        let own = Term::counter(self.context.levels.len() - 1);
        let (first, step) =
            counter.map_or((0.into(), 1), |at| (all[at].start.clone(), all[at].step));
        let moved = own.plus(-1, &first);
        let passes = moved.as_ref().and_then(|moved| {
            Compound::Quotient(moved.times(step.signum())?, step.abs().into()).term()
        });
        let value = |own: &Induction| match own.course {
            None if own.step % step == 0 => own.start.plus(own.step / step, moved.as_ref()?),
            _ => own.after(passes.as_ref()?),
        };
        let values = Vec::from_iter(all.iter().map(value));
        for (at, induction) in all.iter().enumerate() {
            match induction.slot {
                // That it fits its type is required of the loop as a whole.
                Slot::Variable(variable) if counter == Some(at) => {
                    self.state.integers[variable] = Some(own.clone().into());
                }
                _ => self.set_induction(induction, values[at].clone(), span),
            }
        }
        let next = |(own, value): (&Induction, Option<Term>)| own.next(&value?, passes.as_ref()?);
        all.iter().zip(values).map(next).collect()
    }

    pub(super) fn set_induction(&mut self, induction: &Induction, term: Option<Term>, span: Span) {
        let doubts = induction.doubts.clone();
        match induction.slot.clone() {
            Slot::Variable(variable) => {
                let mut known = term.map(|term| Known { term, doubts });
                if let Some(known) = &mut known {
                    self.doubt(known, Rule::Fits(self.variables[variable].ty.part), span);
                }
                self.state.integers[variable] = known;
            }
            Slot::Pointer(pointer, start) => {
                let start = Pointer { doubts, ..start };
                self.state.pointers[pointer] = term.map(|offset| start.with_offset(offset));
            }
        }
    }

    pub(super) fn value_of(&self, induction: &Induction) -> Option<Known> {
        match &induction.slot {
            Slot::Variable(variable) => self.state.integers[*variable].clone(),
            Slot::Pointer(pointer, start) => {
                let now = self.state.pointers[*pointer].as_ref()?;
                now.has_row_of(start).then(|| now.known_offset())
            }
        }
    }
}
