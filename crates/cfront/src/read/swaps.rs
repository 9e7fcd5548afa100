//! Pointers that trade arrays from pass to pass. Those that trade structs trade all arrays in them.

use lang_c::span::Span;

use super::findings::Finding;
use super::inductions::Trade;
use super::names::{Binding, Meaning};
use super::reader::Reader;
use crate::error::Result;
use crate::routine::{Place, Statement, Uses, variables};

impl Reader<'_> {
    /// A pointer that kept its value for the `body` must end the pass at the start of an array of the
    /// same kind, unless the body never used that value.
    pub(super) fn swaps(
        &mut self,
        trades: &[Trade],
        body: &[Statement],
        logged: usize,
        span: Span,
    ) -> Result<Vec<(usize, usize)>> {
        let mut pairs = Vec::new();
        for trade in trades {
            self.spend((self.log.len() - logged) / 16, span)?;
            let is_used = self.log[logged..].iter().any(|finding| {
                matches!(*finding, Finding::Follows { pointer, array } if *trade == Trade { pointer, array })
            });
            match &self.state.pointers[trade.pointer] {
                _ if !is_used => self.state.pointers[trade.pointer] = None,
                Some(after) if after.is_start() => pairs.push([trade.array, after.array]),
                _ => {
                    let what =
                        "a pointer that moves from pass to pass of this loop by no fixed step";
                    let fix = "compute it from an array and the counters in each pass";
                    return self.unsupported(what, fix, span);
                }
            }
        }
        // Among three structs, a member that one uses is handed on in two steps.
        let mut swaps = Vec::new();
        for _ in 0..pairs.len().min(8) {
            for &pair in &pairs {
                self.swap(pair, body, &mut swaps, span)?;
            }
        }
        Ok(swaps)
    }

    fn swap(
        &mut self,
        pair: [usize; 2],
        body: &[Statement],
        swaps: &mut Vec<(usize, usize)>,
        span: Span,
    ) -> Result<()> {
        match pair.map(|array| self.objects.get(&array).cloned()) {
            [Some(_), Some(_)] if pair[0] == pair[1] => {}
            [Some(before), Some(after)] => {
                for (name, own) in before {
                    let Some(other) = after.get(&name).filter(|_| !name.is_empty()) else {
                        return self.unsupported("a swap of these pointers", "swap arrays", span);
                    };
                    self.swap_members([own, other.clone()], body, swaps, span)?;
                }
            }
            _ if swaps.contains(&pair.into()) => {}
            _ => {
                pair.into_iter()
                    .for_each(|array| self.treat_as_memory(array));
                self.log.push(Finding::Swaps(pair, self.at(span)));
                swaps.push(pair.into());
            }
        }
        Ok(())
    }

    fn swap_members(
        &mut self,
        both: [Binding; 2],
        body: &[Statement],
        swaps: &mut Vec<(usize, usize)>,
        span: Span,
    ) -> Result<()> {
        self.spend(self.log.len() / 16, span)?;
        let is_idle = |own: &Binding| own.outer.is_some_and(|outer| !self.is_used(outer, 0));
        if both
            .iter()
            .all(|own| is_idle(own) || matches!(own.meaning, Meaning::Unusable(_)))
        {
            return Ok(());
        }
        let [one, other] = both;
        let are_alike = match (self.used(one)?, self.used(other)?) {
            (Meaning::Variable(a), Meaning::Variable(b)) => {
                let written =
                    &variables(&Uses::of(body).writes) | &variables(&Uses::of(&self.block).writes);
                // Both are read in some pass.
                for own in [a, b] {
                    let value = self.read(Place::Variable(own));
                    self.copy(value, span)?;
                }
                let known = [a, b].map(|own| self.state.integers[own].clone());
                let lacks_size = known.iter().flatten().any(|known| known.lacks_size());
                known
                    .iter()
                    .flatten()
                    .for_each(|known| self.rely_on(&known.doubts, span));
                let is_same = match known {
                    [Some(a), Some(b)] => lacks_size || a == b,
                    _ => {
                        self.variables[a].value == self.variables[b].value
                            && !written.contains(&a)
                            && !written.contains(&b)
                    }
                };
                is_same && !variables(&Uses::of(body).writes).contains(&a)
            }
            (Meaning::Pointer(a), Meaning::Pointer(b)) if self.pointers[a].ty.axes.is_empty() => {
                return self.swap([a, b], body, swaps, span);
            }
            (Meaning::Pointer(a), Meaning::Pointer(b)) => {
                let (a, b) = (self.follow(a, span)?, self.follow(b, span)?);
                self.swap([a.array, b.array], body, swaps, span)?;
                a.is_start() && b.is_start()
            }
            _ => false,
        };
        if !are_alike {
            let what = "a swap of structs whose numbers differ or change";
            return self.unsupported(what, "swap the arrays that they point to", span);
        }
        Ok(())
    }
}
