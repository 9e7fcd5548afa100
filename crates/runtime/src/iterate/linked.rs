//! Time steps of several kernels, which name their fields and scalars alike.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use kernroof_ir::shortcut::Edit;
use kernroof_ir::{ArrayId, Bordered, Constant, LinkError, Meaning, Program, Rotation, Series};

use super::arrangement::Arrangement;
use super::inspect::ArrangedRun;
use super::job::Job;
use super::lean::LeanRun;
use super::omission::Omission;
use super::run::Run;
use crate::memo::Memo;
use crate::part::{LinkedPart, Part};
use crate::{ArgumentError, Arguments, Error, Executable, Lender, Options};

/// Kernels that run one after the other in each step, on one array or value for each name.
pub struct Linked {
    whole: Arc<Executable>,
    pub(crate) parts: Vec<LinkedPart>,
    /// What shortcuts have made of it.
    pub(super) variants: Memo<Vec<Edit>, Arc<Linked>>,
}

/// What a run of linked kernels needs beside the arguments of its first step.
#[derive(Clone, Debug, Default)]
pub struct RunSettings {
    /// Their number.
    pub count: u64,
    /// The arrays that take turns after each.
    pub swap: Rotation,
    /// The scalars that have a value for each.
    pub series: Vec<Series>,
    /// The arrays of which a step must read only what it has written. An earlier kernel resets a result
    /// among them.
    pub temporaries: Vec<ArrayId>,
    /// Is asked first for the memory that passes need on a GPU.
    pub lender: Option<Arc<dyn Lender>>,
}

impl Linked {
    /// Compiles nothing yet.
    pub fn new(name: &str, parts: Vec<Part>) -> Result<Self, LinkError> {
        let renamed = Vec::from_iter(parts.iter().map(Part::renamed));
        let program = Program::link(name, &renamed)?;
        let link = |(part, own): (Part, &Program)| {
            let (arrays, scalars) = program.places_of(&own.kernel);
            LinkedPart {
                part,
                arrays,
                scalars,
            }
        };
        let parts = parts.into_iter().zip(&renamed).map(link).collect();
        Ok(Self::of(program, parts))
    }

    /// The `program` has the stages of the `parts`.
    pub(crate) fn of(program: Program, parts: Vec<LinkedPart>) -> Self {
        let limits = (parts.iter()).filter_map(|own| own.part.executable.options.threads);
        let options = Options {
            threads: limits.min(),
            ..Options::default()
        };
        Self {
            parts,
            whole: Executable::of(program, options).into(),
            variants: Memo::new(16),
        }
    }

    /// All stages as one kernel, which checks the arguments of a run and reads its swap.
    pub fn whole(&self) -> &Arc<Executable> {
        &self.whole
    }

    /// Gives the bits of a loop that calls the kernels in order, and then swaps the arrays. It fuses
    /// them where that pays. In all else it is [`Executable::iterate`]. It first makes the checks of [`Self::check`].
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn iterate(
        &self,
        arguments: &Arguments,
        steps: &RunSettings,
        mut progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<u64, Error> {
        let job = self.job(arguments, steps);
        // SAFETY: the caller's promise.
        let run = unsafe { checked_run(job, steps) }?;
        // SAFETY: the caller's promise.
        unsafe {
            match LeanRun::of(self, job, steps.count)? {
                Some(lean) => lean.take(job, &mut progress),
                None => Self::take(job, run, steps.count, &mut progress),
            }
        }
    }

    /// Takes the steps of a job as they are.
    ///
    /// # Safety
    /// As for [`Self::iterate`].
    pub(super) unsafe fn take<'a>(
        job: Job<'a>,
        run: Run<'a>,
        steps: u64,
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<u64, Error> {
        // SAFETY: the caller's promise.
        let arrangement = unsafe { Arrangement::of(job, steps) }?;
        // SAFETY: the caller's promise.
        unsafe { (run.of(arrangement.job(job))?).take(steps, progress) }
    }

    /// Calls `then` with that run, or with its lean steps if it has any, to be tuned, explained or shown.
    /// It makes the checks of [`Self::check`].
    ///
    /// # Safety
    /// The layouts describe live arrays at the arguments' place, which nothing writes meanwhile.
    #[doc(hidden)]
    pub unsafe fn with_arranged<T>(
        &self,
        arguments: &Arguments,
        steps: &RunSettings,
        then: impl FnOnce(&ArrangedRun) -> T,
    ) -> Result<T, Error> {
        let job = self.job(arguments, steps);
        // SAFETY: the caller's promise.
        unsafe {
            self.check(arguments, steps)?;
            let lean = LeanRun::of(self, job, steps.count)?;
            let (job, count) = lean.as_ref().map_or((job, steps.count), LeanRun::middle);
            let mut run = ArrangedRun::new(job, count)?;
            let edits = lean.as_ref().map_or(&[][..], |lean| &lean.edits);
            run.omissions = Omission::all(self.whole.kernel(), &self.parts, edits);
            Ok(then(&run))
        }
    }

    /// Checks the arguments of every step, and the lists that no step changes. It writes nothing.
    ///
    /// # Safety
    /// The layouts describe live arrays at the arguments' place.
    pub unsafe fn check(&self, arguments: &Arguments, steps: &RunSettings) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { checked_run(self.job(arguments, steps), steps) }.map(drop)
    }

    pub(crate) fn job<'a>(&'a self, arguments: &'a Arguments, steps: &'a RunSettings) -> Job<'a> {
        Job {
            parts: &self.parts,
            series: &steps.series,
            temporaries: &steps.temporaries,
            lender: steps.lender.as_deref(),
            ..Job::new(&self.whole, arguments, &steps.swap)
        }
    }
}

/// # Safety
/// As for [`Linked::check`].
unsafe fn checked_run<'a>(job: Job<'a>, steps: &RunSettings) -> Result<Run<'a>, Error> {
    let program = &job.program();
    check_series(program, steps.count)?;
    let run = Run::new(job)?;
    job.check_counters(steps.count)?;
    for step in telling_steps(job, steps) {
        let arguments = job.arguments_after(program, step);
        let Arguments {
            layouts, scalars, ..
        } = &arguments;
        check_bounds(program, &arguments).map_err(|cause| ArgumentError::InStep {
            step,
            cause: cause.into(),
        })?;
        (program.check_temporaries(&steps.temporaries, layouts, scalars))
            .map_err(ArgumentError::from)?;
    }
    if steps.count > 1 && job.rotation.is_empty() && !program.counts() {
        check_progress(job)?;
    }
    if steps.count > 0 {
        // SAFETY: the caller's promise.
        unsafe { check_lists(job, job.arguments) }?;
    }
    if steps.count > 1 && program.counts() {
        // SAFETY: the caller's promise.
        unsafe { check_lists(job, &job.arguments_after(program, steps.count - 1)) }?;
    }
    Ok(run)
}

pub(crate) fn check_series(program: &Program, steps: u64) -> Result<(), ArgumentError> {
    for Series { scalar, values } in &program.series {
        let declared = program.kernel.scalars.get(scalar.0);
        let is_typed = |value: &Constant| declared.is_some_and(|own| own.ty == value.ty());
        if (values.len() as u64) < steps || !values.iter().all(is_typed) {
            let name = declared.map_or_else(String::new, |own| own.name.clone());
            return Err(ArgumentError::Series { name, steps });
        }
    }
    Ok(())
}

/// The steps whose cells stand for those of all. A counter moves cells in one direction, so the first
/// and the last tell their bounds, but not whether they cross a gap in a temporary.
fn telling_steps(job: Job, settings: &RunSettings) -> Box<dyn Iterator<Item = u64>> {
    let (program, choosing) = (job.counting(), &job.executable.index_scalars);
    let (steps, arrays) = (settings.count, &program.kernel.arrays);
    let moves = choosing.iter().any(|&scalar| program.varies(scalar));
    let may_have_gaps = (settings.temporaries.iter()).any(|at| !arrays[at.0].shape.is_empty());
    if (moves && may_have_gaps) || choosing.iter().any(|&scalar| program.has_series(scalar)) {
        return Box::new(0..steps);
    }
    if !moves && settings.temporaries.is_empty() {
        // Planning the calls has checked their bounds.
        return Box::new(0..0);
    }
    let last = steps.checked_sub(1).filter(|_| moves);
    Box::new((0..steps.min(1)).chain(last))
}

fn check_bounds(program: &Program, arguments: &Arguments) -> Result<(), ArgumentError> {
    let (layouts, scalars) = (&arguments.layouts, &arguments.scalars);
    for (nest, borders) in program.nests() {
        Bordered::new(&program.kernel, nest, layouts, scalars, borders)?.placement()?;
    }
    Ok(())
}

/// Checks that steps without a swap leave something for the next: a stage reads what it or a later one
/// writes.
fn check_progress(job: Job) -> Result<(), ArgumentError> {
    let kernel = job.executable.kernel();
    let (mut read, mut last_written) = (Vec::new(), None);
    for linked in job.parts {
        let own = linked.part.executable.kernel();
        let arrays = || (0..).map(ArrayId).zip(linked.arrays.iter().copied());
        read.extend(
            arrays()
                .filter(|&(at, _)| own.reads(at))
                .map(|(_, array)| job.addresses(array)),
        );
        for (_, array) in arrays().filter(|&(at, _)| own.writes(at)) {
            let written = job.addresses(array);
            let meets = |read: &Range<u64>| read.start < written.end && written.start < read.end;
            if written.is_empty() || read.iter().any(meets) {
                return Ok(());
            }
            let field = &kernel.arrays[array.0];
            last_written = (!field.is_single()).then_some(field).or(last_written);
        }
    }
    last_written.map_or(Ok(()), |field| {
        let field = field.name.clone();
        Err(ArgumentError::NoSwap { field })
    })
}

/// # Safety
/// As for [`Linked::check`].
unsafe fn check_lists(job: Job, arguments: &Arguments) -> Result<(), Error> {
    let scalars = &job.executable.kernel().scalars;
    for (linked, (executable, arguments)) in job.parts.iter().zip(job.calls(arguments)) {
        // A result that steers it has no value yet.
        let nests = executable.kernel().nests.iter();
        let steering = nests.flat_map(|nest| nest.body.steering_scalars());
        let mut meanings = steering.map(|own| scalars[linked.scalars[own.0].0].meaning);
        let follows_result = meanings.any(|meaning| matches!(meaning, Meaning::Reduced(_)));
        if !follows_result && job.has_steady_indices(linked) {
            // SAFETY: the caller's promise.
            unsafe { executable.check_indices(&arguments) }?;
        }
    }
    Ok(())
}
