//! What makes one step differ from the last: the arrays that it reads, and the counters of its random
//! numbers.

use kernroof_ir::{ArrayId, Meaning, Program, ScalarId};

use super::Job;
use crate::{ArgumentError, Executable};

impl Executable {
    /// Checks that `steps` steps lead somewhere without a swap, if each field has an array of its own.
    #[doc(hidden)]
    pub fn check_in_place(&self, steps: u64) -> Result<(), ArgumentError> {
        self.check_rereads(steps, |written, read| written == read)
    }

    pub(super) fn check_rereads(
        &self,
        steps: u64,
        is_same: impl Fn(usize, usize) -> bool,
    ) -> Result<(), ArgumentError> {
        let (kernel, all) = (self.kernel(), 0..self.written().len());
        let is_field = |&at: &usize| self.written()[at] && !kernel.arrays[at].is_single();
        let is_reread =
            |at| (all.clone()).any(|other| is_same(at, other) && kernel.reads(ArrayId(other)));
        let changes = |array: ArrayId| {
            let is_written = |other| self.written()[other] && is_same(array.0, other);
            kernel.reads(array) && all.clone().any(is_written)
        };
        let follows_a_change = |at| {
            (kernel.nests.iter().map(|nest| &nest.body)).any(|body| {
                let effects = body.iter().filter(|(_, effect)| effect.op.is_effect());
                let own = effects.filter(|(_, effect)| effect.op.array() == Some(ArrayId(at)));
                let reads = own.flat_map(|(effect, _)| body.reads_behind(effect));
                reads.filter_map(|read| body[read].op.array()).any(changes)
            })
        };
        let mut written = all.clone().filter(|at| steps > 1 && is_field(at));
        match written.find(|&at| !is_reread(at) && !follows_a_change(at)) {
            Some(at) => Err(ArgumentError::NoSwap {
                field: kernel.arrays[at].name.clone(),
            }),
            None => Ok(()),
        }
    }
}

/// The scalars that count up in a run of `steps` steps.
fn counters(program: &Program, steps: u64) -> Result<Vec<usize>, ArgumentError> {
    let mut counters = Vec::new();
    for (at, scalar) in program.kernel.scalars.iter().enumerate() {
        match scalar.meaning {
            _ if program.has_series(ScalarId(at)) => {}
            Meaning::Counter => counters.push(at),
            Meaning::PartOfCounter if steps > 1 => {
                let name = scalar.name.clone();
                return Err(ArgumentError::UnclearCounter { name });
            }
            _ => {}
        }
    }
    Ok(counters)
}

impl Job<'_> {
    /// Checks that the counters can count `steps` steps.
    pub(super) fn check_counters(self, steps: u64) -> Result<(), ArgumentError> {
        for at in counters(&self.counting(), steps)? {
            let first = self.arguments.scalars[at];
            let (last, ty) = (first.to_integer() + i128::from(steps) - 1, first.ty());
            if ty.is_integer() && last > *ty.integer_range().end() {
                let name = self.executable.kernel().scalars[at].name.clone();
                return Err(ArgumentError::CounterOverflow { name, last, ty });
            }
        }
        Ok(())
    }
}
