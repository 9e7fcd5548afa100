//! The values of what a loop assigns, in a pass and after the last.

use std::sync::Arc;

use kernroof_ir::outline::{Compound, Term};
use lang_c::span::Span;

use super::changes::{Changes, Step};
use super::findings::Failure;
use super::values::{Doubt, Known, Pointer, joined};
use super::{Meaning, Reader};
use crate::error::Result;
use crate::prove::{Interval, Level};

/// Pointer variables, each with the array that it starts a loop in.
type Trading = Vec<(usize, usize)>;

#[derive(Clone)]
pub enum Slot {
    Variable(usize),
    /// With its value before the loop.
    Pointer(usize, Pointer),
}

/// An integer or pointer that seems to move by a fixed step.
pub struct Moving {
    pub name: String,
    pub slot: Slot,
    pub start: Known,
    pub step: i64,
    pub step_doubts: Vec<Doubt>,
}

impl<'a> Reader<'a> {
    /// Forgets what the loop assigns. Gives what seems to move by a step, and the pointers that
    /// may trade whole arrays, which keep their values.
    pub(super) fn forget(
        &mut self,
        changes: &Changes<'a>,
        span: Span,
    ) -> Result<(Vec<Moving>, Trading)> {
        for name in &changes.subscripted {
            if let Some(Meaning::Elements { first, shape, .. }) =
                self.find(name).map(|it| &it.meaning)
            {
                let elements = *first..first + shape.iter().product::<i64>() as usize;
                self.steps += elements.len();
                self.state.integers[elements].fill(None);
            }
        }
        let (mut stepping, mut trading) = (Vec::new(), Vec::new());
        for (&name, steps) in &changes.names {
            match self.find(name).map(|it| &it.meaning) {
                Some(&(Meaning::Variable(it) | Meaning::Undeclared(it))) => {
                    let start = self.state.integers[it].take();
                    stepping.extend(
                        start
                            .zip(steps.as_ref())
                            .map(|found| (name, Slot::Variable(it), found)),
                    );
                }
                Some(&Meaning::Pointer(it)) => match (self.state.pointers[it].take(), steps) {
                    (Some(pointer), Some(steps)) => {
                        let start = Known {
                            term: pointer.offset().clone(),
                            doubts: pointer.doubts.clone(),
                        };
                        stepping.push((name, Slot::Pointer(it, pointer), (start, steps)));
                    }
                    (Some(pointer), None) if pointer.is_start() => {
                        trading.push((it, pointer.array));
                        self.state.pointers[it] = Some(pointer);
                    }
                    _ => {}
                },
                _ => {}
            }
        }
        let mut moving = Vec::new();
        for (name, slot, (start, steps)) in stepping {
            let stride = match &slot {
                Slot::Variable(_) => Some(1),
                Slot::Pointer(_, pointer) => pointer.stride(),
            };
            let step = self.total(steps).zip(stride);
            let step = step
                .and_then(|(it, stride)| Some((it.term.times(stride)?.as_constant()?, it.doubts)));
            if let Some((step, step_doubts)) = step.filter(|it| it.0 != 0) {
                let name = name.to_owned();
                moving.push(Moving {
                    name,
                    slot,
                    start,
                    step,
                    step_doubts,
                });
            }
        }
        self.spend(1, span)?;
        Ok((moving, trading))
    }

    fn total(&mut self, steps: &[Step<'a>]) -> Option<Known> {
        steps
            .iter()
            .try_fold(Known::from(Term::from(0)), |sum, &(sign, size)| {
                let size = match size {
                    None => Term::from(1).into(),
                    Some(node) => {
                        let number = self.rehearse(|it| it.number(node)).ok()?;
                        self.settled(number, node.span).known?
                    }
                };
                let term = sum.term.plus(sign, &size.term)?;
                Some(Known {
                    term,
                    doubts: joined(&sum.doubts, &size.doubts),
                })
            })
    }

    pub(super) fn enter(&mut self, first: &Term, last: &Term, step: i64) {
        let (low, high) = if step > 0 {
            (first, last)
        } else {
            (last, first)
        };
        let ends = self.with_prover(|it| it.range(low).zip(it.range(high)));
        let span = ends.map_or(Interval::new(1, 0), |(low, high)| {
            Interval::new(low.low, high.high)
        });
        let (first, last) = (first.clone(), last.clone());
        Arc::make_mut(&mut self.context).levels.push(Level {
            first,
            last,
            step,
            span,
        });
    }

    /// Gives the moving variables their values in a pass of the innermost open loop.
    pub(super) fn advance(
        &mut self,
        moving: &[Moving],
        counter: Option<usize>,
        first: &Term,
        step: i64,
        span: Span,
    ) -> Vec<Option<Term>> {
        let own = Term::counter(self.context.levels.len() - 1);
        let value = |it: &Moving| {
            let moved = own.plus(-1, first)?;
            match it.step % step {
                0 => it.start.term.plus(it.step / step, &moved),
                _ => {
                    let passes = Compound::Quotient(moved.times(step.signum())?, step.abs().into());
                    it.start.term.plus(it.step, &passes.term()?)
                }
            }
        };
        let values = Vec::from_iter(moving.iter().map(value));
        for (index, (it, value)) in moving.iter().zip(&values).enumerate() {
            match it.slot {
                // That it fits its type is required of the loop as a whole.
                Slot::Variable(it) if counter == Some(index) => {
                    self.state.integers[it] = Some(own.clone().into())
                }
                _ => self.place_moving(it, value.clone(), span),
            }
        }
        values
    }

    pub(super) fn place_moving(&mut self, it: &Moving, term: Option<Term>, span: Span) {
        let doubts = joined(&it.start.doubts, &it.step_doubts);
        match it.slot.clone() {
            Slot::Variable(variable) => {
                let (mut known, ty) = (
                    term.map(|term| Known { term, doubts }),
                    self.variables[variable].ty.part,
                );
                if let Some(known) = &mut known {
                    self.doubt(known, Interval::of_type(ty), Failure::Overflow(ty), span);
                }
                self.state.integers[variable] = known;
            }
            Slot::Pointer(slot, start) => {
                self.state.pointers[slot] =
                    term.map(|it| Pointer { doubts, ..start }.with_offset(it));
            }
        }
    }
}
