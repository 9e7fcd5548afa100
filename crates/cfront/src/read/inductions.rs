//! The values of what a loop assigns, in a pass and after the last.

use std::sync::Arc;

use kernroof_ir::Interval;
use kernroof_ir::outline::{Compound, Term};
use lang_c::span::Span;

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
    pub doubts: Vec<Doubt>,
}

#[derive(Clone)]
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

impl<'a> Reader<'a> {
    /// Forgets what a loop assigns, except for the pointers that may trade whole arrays.
    pub(super) fn forget(&mut self, changes: &Changes) -> Vec<Trade> {
        for name in &changes.subscripted {
            if let Some(Meaning::Table(table)) = self.meaning(name) {
                let elements = table.start.variables.clone();
                self.work += elements.len();
                self.state.integers[elements].fill(None);
            }
        }
        let mut trades = Vec::new();
        for (name, increments) in &changes.names {
            match self.meaning(name) {
                Some(&(Meaning::Variable(variable) | Meaning::Undeclared(variable))) => {
                    self.state.integers[variable] = None;
                }
                Some(&Meaning::Pointer(pointer)) => match &self.state.pointers[pointer] {
                    Some(value) if value.is_start() && increments.is_none() => {
                        let array = value.array;
                        trades.push(Trade { pointer, array });
                    }
                    _ => self.state.pointers[pointer] = None,
                },
                _ => {}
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
        let (slot, stride, start, mut doubts) = match *self.meaning(name)? {
            Meaning::Variable(variable) | Meaning::Undeclared(variable) => {
                let Known { term, doubts } = entry.integers[variable].clone()?;
                (Slot::Variable(variable), 1, term, doubts)
            }
            Meaning::Pointer(pointer) => {
                let value = entry.pointers[pointer].clone()?;
                let slot = Slot::Pointer(pointer, value.clone());
                (slot, value.stride()?, value.offset().clone(), value.doubts)
            }
            _ => return None,
        };
        let mut sum = Term::from(0);
        for increment in all {
            let mut size = Known::from(Term::from(1));
            if let Some(node) = increment.size {
                let number = self.rehearse(|reader| reader.number(node)).ok()?;
                size = self.settled(number, node.span).known?;
            }
            sum = sum.plus(increment.sign, &size.term)?;
            doubts = joined(&doubts, &size.doubts);
        }
        Some(Induction {
            name,
            slot,
            start,
            step: sum.times(stride)?.as_constant().filter(|&step| step != 0)?,
            doubts,
        })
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
    /// them may count.
    pub(super) fn advance(
        &mut self,
        all: &[Induction],
        counter: Option<usize>,
        span: Span,
    ) -> Vec<Option<Term>> {
        let own = Term::counter(self.context.levels.len() - 1);
        let (first, step) =
            counter.map_or((0.into(), 1), |at| (all[at].start.clone(), all[at].step));
        let value = |induction: &Induction| {
            let moved = own.plus(-1, &first)?;
            if induction.step % step == 0 {
                return induction.start.plus(induction.step / step, &moved);
            }
            let passes = Compound::Quotient(moved.times(step.signum())?, step.abs().into());
            induction.start.plus(induction.step, &passes.term()?)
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
        values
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

    pub(super) fn value_of(&self, induction: &Induction) -> Option<Term> {
        match &induction.slot {
            Slot::Variable(variable) => Some(self.state.integers[*variable].clone()?.term),
            Slot::Pointer(pointer, start) => {
                let now = self.state.pointers[*pointer].as_ref()?;
                now.has_row_of(start).then(|| now.offset().clone())
            }
        }
    }
}
