//! Runs a nest whose subscripts depend on data, such as one over an index list.
//!
//! A call first *surveys* its cells: a subscript outside its array is an error before anything is
//! written. The survey also gives a digest of all addresses. The first time that a digest matters,
//! the addresses themselves are searched for cells that meet; such cells run in order on a CPU, and
//! are refused on a GPU.
//!
//! A kernel that *trusts* its lists surveys arrays only when they are new to it. The run itself
//! has the same guards, so a list that has changed since can still never cause a stray write.
//!
//! If only the indices of tables depend on data, a clean survey leaves nothing to check. The cells
//! then run by the schedules of any other sweep.

mod alarm;
mod cpu;
mod gpu;
mod notes;
mod trace;

use kernroof_codegen::Sweep;
use kernroof_codegen::indirect::GuardWords;
use kernroof_ir::{Dependences, Nest, Range};

use self::notes::{Fault, Shape, Source};
pub use self::trace::Scattered;
use self::trace::Trace;
use crate::backends::{Backends, Options};
use crate::buffer::Buffer;
use crate::memo::Memo;
use crate::stage::StageCall;
use crate::sweep::PlannedSweep;
use crate::{ArgumentError, Arguments, Error, Gpu, Place, Target};

/// The most accesses whose addresses are kept at once, in 512 MiB.
const MAX_TOUCHES: u64 = 1 << 26;
const REMEMBERED_LISTS: usize = 256;

/// One nest, planned.
pub(crate) struct Stage {
    code: Code,
    clamped: Option<Clamped>,
    shape: Shape,
    trusts: bool,
    /// For arrays that have been surveyed, whether their cells are known to be independent.
    trusted: Memo<Source, bool>,
    /// The digests that have come up before.
    met: Memo<u64, ()>,
    /// By digest, two cells that meet.
    meetings: Memo<u64, Option<trace::Meeting>>,
}

/// The nest with its look-ups clamped, which runs after a clean survey.
struct Clamped {
    nest: Nest,
    sweep: PlannedSweep,
}

enum Code {
    Cpu(cpu::Code),
    Gpu(gpu::Code),
}

impl StageCall<'_> {
    /// Checks what does not depend on data, and calls `then` with the sweep, and whether its affine
    /// accesses leave the cells independent.
    pub fn with_indirect_sweep<T>(
        self,
        target: Target,
        then: impl FnOnce(&Sweep, bool) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (placement, dependences) = self.checked(target)?;
        // Cells that turn out to meet must run in the nest's own order.
        let scatters = self
            .nest
            .body
            .touches()
            .into_iter()
            .find(|touch| touch.is_store);
        let order = Dependences {
            ordered_by: dependences.ordered_by.or(scatters.map(|touch| touch.array)),
            ..Dependences::default()
        };
        then(
            &Sweep::new(&placement, &order),
            dependences.ordered_by.is_none(),
        )
    }
}

/// What can stand in for an indirect `nest` after a survey. Lists that are trusted get no survey.
pub(crate) fn clamped(nest: &Nest, options: Options) -> Option<Nest> {
    (nest.with_clamped_lookups()).filter(|_| !options.trusts_lists)
}

impl Stage {
    /// `None` if there are no cells.
    pub fn new(backends: Backends, call: StageCall) -> Result<Option<Self>, Error> {
        let place = call.arguments.place;
        call.with_indirect_sweep(place.target(), |sweep, is_independent| {
            let code = match place {
                _ if sweep.placement().cells() == 0 => return Ok(None),
                Place::Host => Code::Cpu(cpu::Code::new(backends, sweep, is_independent)?),
                Place::Gpu(gpu) => Code::Gpu(gpu::Code::new(backends, sweep, gpu)?),
            };
            // A captured graph cannot wait for a survey, and must reduce in the same order as a call.
            let keeps_order = sweep.reduces() && place != Place::Host;
            let clamped = clamped(call.nest, backends.options).filter(|_| !keeps_order);
            let plan = |nest: Nest| {
                let sweep = PlannedSweep::new(backends, call.with_nest(&nest))?;
                Ok::<_, Error>(Clamped { nest, sweep })
            };
            Ok(Some(Self {
                code,
                clamped: clamped.map(plan).transpose()?,
                shape: Shape::of(sweep.placement(), sweep.order()),
                trusts: backends.options.trusts_lists,
                trusted: Memo::new(REMEMBERED_LISTS),
                met: Memo::new(REMEMBERED_LISTS),
                meetings: Memo::new(REMEMBERED_LISTS),
            }))
        })
    }

    /// # Safety
    /// As for [`crate::Executable::run_plan`].
    pub unsafe fn run(&self, backends: Backends, call: StageCall) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(Clamped { nest, sweep }) = &self.clamped
                && self.check(call)?
            {
                return sweep.run(backends, call.with_nest(nest));
            }
            match (&self.code, call.arguments.place) {
                (Code::Gpu(code), Place::Gpu(gpu)) => self.run_on_gpu(code, call, gpu),
                (Code::Cpu(code), _) => self.run_on_cpu(code, call),
                _ => Ok(()),
            }
        }
    }

    /// # Safety
    /// As for [`crate::Executable::run_plan`].
    unsafe fn run_on_cpu(&self, code: &cpu::Code, call: StageCall) -> Result<(), Error> {
        let source = self.trusts.then(|| self.shape.source(call.arguments));
        let shares = match source.as_ref().and_then(|source| self.trusted.get(source)) {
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
        match unsafe { code.run(call.arguments, GuardWords::default(), shares) }.0 {
            None => Ok(()),
            Some(fault) => Err(self.skipped("this call", fault, call)),
        }
    }

    /// Surveys the cells, and says whether threads may share them. Finding that out takes as long as
    /// several calls, so it is left open for addresses that may never come up again.
    unsafe fn may_share(&self, code: &cpu::Code, call: StageCall) -> Result<Option<bool>, Error> {
        // SAFETY: the caller's promise.
        let digest = unsafe { self.survey(call, 0) }?;
        if code.threads() == 1 || !self.shape.scatters() {
            return Ok(Some(true));
        }
        if self.met.get(&digest).is_none() {
            self.met.insert(digest, ());
            return Ok(None);
        }
        // SAFETY: the caller's promise.
        match unsafe { self.meeting(call, digest) } {
            Ok(meeting) => Ok(Some(meeting.is_none())),
            Err(Error::Argument(ArgumentError::TooManyToCheck { .. })) => Ok(Some(false)),
            Err(error) => Err(error),
        }
    }

    /// # Safety
    /// As for [`crate::Executable::run_plan`].
    unsafe fn run_on_gpu(&self, code: &gpu::Code, call: StageCall, gpu: Gpu) -> Result<(), Error> {
        let _context = gpu.context.enter()?;
        self.hear_alarm(code, call)?;
        let source = self.trusts.then(|| self.shape.source(call.arguments));
        let is_known = source
            .iter()
            .any(|source| self.trusted.get(source).is_some());
        // Nothing can be waited for while a graph is captured.
        if !is_known && !gpu.stream.is_capturing().unwrap_or(true) {
            // SAFETY: the caller's promise.
            let digest = unsafe { self.survey(call, 0) }?;
            match source {
                Some(source) => self.trusted.insert(source, true),
                // SAFETY: the caller's promise.
                None => unsafe { self.refuse_meetings(call, digest) }?,
            }
        }
        let guard = GuardWords {
            notes: code.alarm.address(),
            ..GuardWords::default()
        };
        // SAFETY: the caller's promise.
        unsafe { code.launch(call.arguments, guard, gpu) }
    }

    /// Fails if an earlier call has skipped cells.
    fn hear_alarm(&self, code: &gpu::Code, call: StageCall) -> Result<(), Error> {
        let Some(fault) = code.alarm.take() else {
            return Ok(());
        };
        self.trusted.clear();
        Err(self.skipped("an earlier call", fault, call))
    }

    fn skipped(&self, by: &'static str, fault: Fault, call: StageCall) -> Error {
        let cause = self.shape.explain(fault, call).into();
        ArgumentError::Skipped { call: by, cause }.into()
    }

    unsafe fn refuse_meetings(&self, call: StageCall, digest: u64) -> Result<(), Error> {
        if !self.shape.scatters() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        if let Some(meeting) = unsafe { self.meeting(call, digest) }? {
            let [writer, other] =
                [meeting.writer, meeting.other].map(|touch| self.shape.name(touch, call));
            let field = call.kernel.arrays[meeting.array.0].name.clone();
            return Err(ArgumentError::CellsMeet {
                field,
                writer,
                other,
            }
            .into());
        }
        Ok(())
    }

    /// Checks every subscript. `false` if that cannot be waited for, as a graph is being captured.
    ///
    /// # Safety
    /// The arrays can be read.
    pub unsafe fn check(&self, call: StageCall) -> Result<bool, Error> {
        if let (Code::Gpu(code), Place::Gpu(gpu)) = (&self.code, call.arguments.place) {
            let _context = gpu.context.enter()?;
            self.hear_alarm(code, call)?;
            if gpu.stream.is_capturing().unwrap_or(true) {
                return Ok(false);
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.survey(call, 0) }.map(|_| true)
    }

    /// The nest of [`Self::surveyed`].
    pub fn surveyed_nest(&self) -> Option<&Nest> {
        self.clamped.as_ref().map(|clamped| &clamped.nest)
    }

    /// What runs the cells after a survey, unless they are checked one by one.
    pub fn surveyed(&self) -> Option<&PlannedSweep> {
        self.clamped.as_ref().map(|clamped| &clamped.sweep)
    }

    /// The most threads that it runs on.
    pub fn threads(&self) -> usize {
        match &self.code {
            Code::Cpu(code) => code.threads(),
            Code::Gpu(_) => 1,
        }
    }

    pub fn is_brief(&self) -> bool {
        matches!(&self.code, Code::Cpu(code) if code.is_brief)
    }

    /// Checks every subscript, and gives the digest of the addresses.
    ///
    /// # Safety
    /// The arrays can be read, and `trace` is zero or has room for every touch.
    unsafe fn survey(&self, call: StageCall, trace: u64) -> Result<u64, Error> {
        let guard = GuardWords {
            surveys: true,
            trace,
            ..GuardWords::default()
        };
        // SAFETY: the caller's promise; a survey writes none of the arrays.
        let (fault, digest) = unsafe {
            match (&self.code, call.arguments.place) {
                (Code::Gpu(code), Place::Gpu(gpu)) => code.survey(call.arguments, guard, gpu)?,
                (Code::Cpu(code), _) => code.run(call.arguments, guard, true),
                _ => (None, 0),
            }
        };
        fault.map_or(Ok(digest), |fault| {
            Err(self.shape.explain(fault, call).into())
        })
    }

    /// The addresses of all touches, unless there are too many.
    ///
    /// # Safety
    /// The arrays can be read.
    unsafe fn trace<'a>(&'a self, call: StageCall<'a>) -> Result<Option<Trace<'a>>, Error> {
        let touches = &self.shape.touches;
        let count = self.shape.cells.saturating_mul(touches.len() as u64);
        if count > MAX_TOUCHES {
            return Ok(None);
        }
        // SAFETY: the caller's promise, and there is room at the address.
        let survey = |address| unsafe { self.survey(call, address) }.map(drop);
        let offsets = Buffer::filled_by(call.arguments.place, 8 * count as usize, survey)?;
        Ok(Some(Trace::new(call, touches, offsets)))
    }

    /// Two cells that meet, among those whose addresses have this digest. An error if there are too
    /// many to tell.
    ///
    /// # Safety
    /// The arrays can be read.
    pub unsafe fn meeting(
        &self,
        call: StageCall,
        digest: u64,
    ) -> Result<Option<trace::Meeting>, Error> {
        self.meetings.get_or_make(digest, || {
            // SAFETY: the caller's promise.
            match unsafe { self.trace(call) }? {
                Some(trace) => Ok(trace.meeting()),
                None => Err(ArgumentError::TooManyToCheck { most: MAX_TOUCHES }.into()),
            }
        })
    }

    /// The byte offset of each of the body's touches, cell by cell. `None` if cells meet, or if there
    /// are more than `most` touches.
    ///
    /// # Safety
    /// The arrays can be read.
    pub unsafe fn independent_offsets(
        &self,
        call: StageCall,
        most: u64,
    ) -> Result<Option<Vec<i64>>, Error> {
        if self
            .shape
            .cells
            .saturating_mul(self.shape.touches.len() as u64)
            > most
        {
            return Ok(None);
        }
        // SAFETY: the caller's promise.
        let trace = unsafe { self.trace(call) }?.filter(|trace| trace.meeting().is_none());
        Ok(trace.map(|trace| trace.all_offsets()))
    }

    /// The counters of its cells, in turns whose cells do not meet. Cells that do keep their order.
    ///
    /// # Safety
    /// The arrays can be read.
    pub unsafe fn turns(&self, call: StageCall) -> Result<Vec<Vec<i64>>, Error> {
        // SAFETY: the caller's promise.
        let trace = unsafe { self.trace(call) }?;
        let turns = trace
            .ok_or(ArgumentError::TooManyToCheck { most: MAX_TOUCHES })?
            .turns();
        let mut counters = vec![Vec::new(); turns.iter().max().map_or(0, |last| last + 1)];
        for (cell, turn) in (0..).zip(turns) {
            counters[turn].extend(self.shape.counters(cell));
        }
        Ok(counters)
    }

    /// Those of a list's entries, in the order of their numbers.
    pub fn counters(&self) -> Range {
        self.shape.loops[0].1
    }

    /// Runs some entries of a list that has been surveyed on the host. Their numbers are those in some
    /// `runs` of `order`.
    ///
    /// # Safety
    /// As for [`crate::Executable::run_plan`]. The nest has one loop, and no reduction.
    pub unsafe fn run_entries(
        &self,
        arguments: &Arguments,
        order: &[i64],
        runs: impl Iterator<Item = std::ops::Range<usize>>,
    ) {
        if let Code::Cpu(code) = &self.code {
            // SAFETY: the caller's promise.
            unsafe { code.run_entries(arguments, order, runs) }
        }
    }

    /// What the indirect accesses move, unless there are too many to count.
    ///
    /// # Safety
    /// The arrays can be read.
    pub unsafe fn scattered(&self, call: StageCall) -> Result<Option<Vec<Scattered>>, Error> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.trace(call) }?.map(|trace| trace.scattered()))
    }
}
