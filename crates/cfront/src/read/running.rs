//! Finds the integers and pointers that move regularly, though no single increment shows it: a
//! counter that runs on across a nest, or one that lags a pass behind.
//!
//! A pass is rehearsed with each candidate moved by its own multiple of an unknown. If that multiple
//! comes out again, the candidate gains; if none does, it lags. Each guess is checked like any other.

use kernroof_ir::outline::{Atom, Term};

use super::inductions::{Course, Induction, Open, Slot};
use super::reader::Reader;
use super::values::joined;
use crate::error::Result;

impl<'a> Reader<'a> {
    pub(super) fn running(&mut self, open: &Open<'a>) -> Result<Vec<Induction<'a>>> {
        let variables = open.assigned.variables.iter().copied().map(Slot::Variable);
        let pointers = open.assigned.pointers.keys().filter_map(|&pointer| {
            let value = open.on_entry.pointers[pointer].clone()?;
            (!self.objects.contains_key(&value.array)).then_some(Slot::Pointer(pointer, value))
        });
        let is_new = |slot: &Slot| open.inductions.iter().all(|own| own.slot != *slot);
        let slots = variables.chain(pointers).filter(is_new);
        let candidates = slots.filter_map(|slot| Induction::at_rest("", slot, &open.on_entry));
        let candidates = Vec::from_iter(candidates);
        let header = self.header(open.condition, &open.inductions)?;
        let Some(header) = header.filter(|_| !candidates.is_empty()) else {
            return Ok(Vec::new());
        };
        let (depth, span) = (self.context.levels.len(), open.node.span);
        let multiple = |number: usize| 1009 + 2 * number as i64;
        let ends = self.rehearse(|reader| {
            reader.enter(&0.into(), &0.into(), 1);
            for (number, own) in candidates.iter().enumerate() {
                let moved = own.start.plus(multiple(number), &Term::counter(depth));
                reader.set_induction(own, moved, span);
            }
            reader.pass(open, Some(&header))?;
            Ok(Vec::from_iter(
                candidates.iter().map(|own| reader.value_of(own)),
            ))
        })?;
        let guess = |(number, mut own): (usize, Induction<'a>)| {
            let end = ends[number]
                .as_ref()
                .filter(|end| end.term.loads().is_empty())?;
            let lags = match end.term.slope(depth)? {
                0 => true,
                slope if slope == multiple(number) => false,
                _ => return None,
            };
            let rest = end.term.without(&Atom::Counter(depth));
            let change = rest.plus(-i64::from(!lags), &own.start)?;
            let growth = change.slope(depth + 1)?.checked_mul(header.step)?;
            let first = change.with_counter(depth + 1, &header.first)?;
            let missing = end.doubts.iter().filter(|doubt| doubt.is_missing());
            own.doubts = joined(&own.doubts, &Vec::from_iter(missing.copied()));
            match first.as_constant() {
                Some(step) if growth == 0 && !lags => own.step = step,
                _ => {
                    own.course = Some(Course {
                        first,
                        growth,
                        lags,
                    })
                }
            }
            Some(own)
        };
        Ok(candidates
            .into_iter()
            .enumerate()
            .filter_map(guess)
            .collect())
    }
}
