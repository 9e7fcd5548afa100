//! An indirect nest on the CPU, where running the cells in order is always right.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use kernroof_codegen::Sweep;
use kernroof_codegen::indirect::{GuardWords, for_cpu};

use super::notes::Fault;
use crate::arguments::Words;
use crate::backends::Backends;
use crate::blocks::Blocks;
use crate::{Arguments, Error, cpu, reduce};

/// The word for the order of cells that have no other than their own.
const AS_LISTED: u64 = 0;

pub(super) struct Code {
    function: cpu::Code,
    in_order: Blocks,
    shared: Blocks,
    pub is_brief: bool,
}

/// Aligned as generated code expects.
#[derive(Default)]
#[repr(align(16))]
struct Notes([u64; 3]);

impl Code {
    pub fn new(backends: Backends, sweep: &Sweep, is_independent: bool) -> Result<Self, Error> {
        let shares = kernroof_schedule::shares(sweep);
        let independent = if is_independent { shares } else { 1 };
        let threads = cpu::team(independent, backends.options.threads);
        let blocks = |threads| cpu::blocks(sweep, &sweep.counts(), 1, threads);
        Ok(Self {
            function: backends.cpu.load(sweep, for_cpu(sweep))?,
            in_order: blocks(1),
            shared: blocks(threads),
            is_brief: shares < cpu::BRIEF_SHARES,
        })
    }

    pub fn threads(&self) -> usize {
        self.shared.threads()
    }

    /// Runs some entries of a list on this thread. Those whose guards fail are skipped.
    ///
    /// # Safety
    /// As for [`Self::run`]. The nest has one loop, and no reduction.
    pub unsafe fn run_entries(
        &self,
        arguments: &Arguments,
        order: &[i64],
        runs: impl Iterator<Item = Range<usize>>,
    ) {
        let (mut notes, mut words) = (Notes::default(), self.function.words(arguments));
        let guard = GuardWords {
            notes: (&raw mut notes).expose_provenance() as u64,
            ..GuardWords::default()
        };
        words.extend(guard.words().map(|word| word as u64));
        words.push(order.as_ptr().expose_provenance() as u64);
        for run in runs {
            // SAFETY: the caller's promise, and the code checks each subscript that the plan has not.
            unsafe {
                self.function
                    .run_words(&words, &[run.start as i64, run.end as i64])
            };
        }
    }

    /// Gives the first failed guard, and the digest of a survey.
    ///
    /// # Safety
    /// As for [`crate::Executable::run_plan`]; cells that are shared out write nothing that another touches.
    pub unsafe fn run(
        &self,
        arguments: &Arguments,
        guard: GuardWords,
        shares: bool,
    ) -> (Option<Fault>, u64) {
        let outcome = Mutex::new((None::<Fault>, 0_u64));
        let blocks = if shares { &self.shared } else { &self.in_order };
        let run = |words: &[u64], block: &[i64]| {
            let (mut notes, mut words) = (Notes::default(), Words::from_slice(words));
            let guard = GuardWords {
                notes: (&raw mut notes).expose_provenance() as u64,
                ..guard
            };
            words.extend(guard.words().map(|word| word as u64));
            words.push(AS_LISTED);
            // SAFETY: the caller's promise, and the code checks each subscript that the plan has not.
            unsafe { self.function.run_words(&words, block) };
            let (first, digest) = &mut *outcome.lock().unwrap_or_else(PoisonError::into_inner);
            *first = first.iter().copied().chain(Fault::of(&notes.0)).min();
            *digest = digest.wrapping_add(notes.0[2]);
        };
        let results = if guard.surveys {
            &[]
        } else {
            &self.function.results[..]
        };
        // SAFETY: the caller's promise.
        unsafe { reduce::run_blocks(results, &self.function.words(arguments), blocks, run) };
        outcome.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}
