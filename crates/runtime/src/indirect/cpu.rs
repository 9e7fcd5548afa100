//! An indirect nest on the CPU, where running the cells in order is always right.

use std::sync::{Mutex, PoisonError};

use kernroof_codegen::Sweep;
use kernroof_codegen::indirect::{Errand, for_cpu};
use kernroof_ir::Reduce;

use super::{Fault, REMEMBERED_LISTS, Stage};
use crate::arguments::Words;
use crate::backends::Backends;
use crate::blocks::Blocks;
use crate::memo::Memo;
use crate::stage::StageCall;
use crate::{ArgumentError, Arguments, Error, cpu, reduce};

pub(super) struct Code {
    function: cpu::Code,
    results: Vec<Reduce>,
    in_order: Blocks,
    shared: Blocks,
    /// The digests that have come up before.
    met: Memo<u64, ()>,
    pub is_brief: bool,
}

/// Aligned as generated code expects.
#[derive(Default)]
#[repr(align(16))]
struct Notes([u64; 3]);

impl Code {
    pub fn new(backends: Backends, sweep: &Sweep, is_independent: bool) -> Result<Self, Error> {
        let shares = kernroof_schedule::shares(sweep);
        let threads = cpu::team(
            if is_independent { shares } else { 1 },
            backends.options.threads,
        );
        let blocks = |threads| cpu::blocks(sweep, &sweep.counts(), 1, threads);
        Ok(Self {
            function: backends.cpu.load(for_cpu(sweep))?,
            results: reduce::results(&sweep.placement().nest().body),
            in_order: blocks(1),
            shared: blocks(threads),
            met: Memo::new(REMEMBERED_LISTS),
            is_brief: shares < cpu::BRIEF_SHARES,
        })
    }

    pub fn threads(&self) -> usize {
        self.shared.threads()
    }

    /// Gives the first failed guard, and the digest of a survey.
    ///
    /// # Safety
    /// As for [`crate::Executable::run_plan`]; cells that are shared out write nothing that another touches.
    pub unsafe fn run(
        &self,
        arguments: &Arguments,
        errand: Errand,
        shares: bool,
    ) -> (Option<Fault>, u64) {
        let outcome = Mutex::new((None::<Fault>, 0_u64));
        let blocks = if shares { &self.shared } else { &self.in_order };
        let run = |words: &[u64], block: &[i64]| {
            let (mut notes, mut words) = (Notes::default(), Words::from_slice(words));
            let errand = Errand {
                notes: (&raw mut notes).expose_provenance() as u64,
                ..errand
            };
            words.extend(errand.words().map(|it| it as u64));
            // SAFETY: the caller's promise, and the code checks each subscript that the plan has not.
            unsafe { self.function.run_words(&words, block) };
            let (first, digest) = &mut *outcome.lock().unwrap_or_else(PoisonError::into_inner);
            *first = first.iter().copied().chain(Fault::of(&notes.0)).min();
            *digest = digest.wrapping_add(notes.0[2]);
        };
        let results = if errand.surveys {
            &[]
        } else {
            &self.results[..]
        };
        // SAFETY: the caller's promise.
        unsafe { reduce::run_blocks(results, &self.function.words(arguments), blocks, run) };
        outcome.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Stage {
    /// # Safety
    /// As for [`crate::Executable::run_plan`].
    pub(super) unsafe fn run_on_cpu(&self, code: &Code, call: StageCall) -> Result<(), Error> {
        let source = self.trusts.then(|| self.shape.source(call.arguments));
        let shares = match source.as_ref().and_then(|it| self.trusted.get(it)) {
            Some(shares) => shares,
            None => {
                // SAFETY: the caller's promise.
                let verdict = unsafe { self.may_share(code, call) }?;
                if let (Some(source), Some(shares)) = (source, verdict) {
                    self.trusted.insert(source, shares);
                }
                verdict.unwrap_or(false)
            }
        };
        // SAFETY: the caller's promise, and cells that meet run in order.
        match unsafe { code.run(call.arguments, Errand::default(), shares) }.0 {
            None => Ok(()),
            Some(fault) => Err(ArgumentError::Skipped {
                call: "this call",
                cause: self.shape.explain(fault, call).into(),
            }
            .into()),
        }
    }

    /// Surveys the cells, and says whether threads may share them. Finding that out takes as long as
    /// several calls, so it is left open for addresses that may never come up again.
    unsafe fn may_share(&self, code: &Code, call: StageCall) -> Result<Option<bool>, Error> {
        // SAFETY: the caller's promise.
        let digest = unsafe { self.survey(call, 0) }?;
        if code.threads() == 1 || !self.shape.scatters() {
            return Ok(Some(true));
        }
        if code.met.get(&digest).is_none() {
            code.met.insert(digest, ());
            return Ok(None);
        }
        // SAFETY: the caller's promise.
        match unsafe { self.meeting(call, digest) } {
            Ok(meeting) => Ok(Some(meeting.is_none())),
            Err(Error::Argument(ArgumentError::TooManyToCheck { .. })) => Ok(Some(false)),
            Err(error) => Err(error),
        }
    }
}
