//! Takes the middle of a run by the lean steps of its [`Shortcut`], and its ends by true ones.

use std::ops::ControlFlow;
use std::sync::Arc;

use kernroof_ir::shortcut::{Edit, Shortcut, Survey};
use kernroof_ir::{ArrayId, Meaning, Program, Rotation, ScalarId, Series};

use super::job::Job;
use super::linked::{Linked, RunSettings};
use super::run::Run;
use crate::part::{LinkedPart, Part};
use crate::plan::PlannedStage;
use crate::{Arguments, Error, Executable, Place};

/// A run over fewer bytes would notice the time that it takes to find a shortcut, and to compile it.
const LEAST_RUN_BYTES: u64 = 64 << 20;
/// The steps of a run that hide its true ones, which are not fused with the others.
pub const LONG_RUN: u64 = 48;
/// For each access of a list, the bytes of a run that hide its survey.
const CPU_BYTES_PER_TOUCH: u64 = 16 << 10;
const GPU_BYTES_PER_TOUCH: u64 = 512 << 10;
/// The most accesses of a list whose elements are kept at once.
const MOST_TOUCHES: u64 = 1 << 21;

/// Some of the steps of a run, by its own kernels or by others with the same effect.
struct Stretch {
    linked: Arc<Linked>,
    /// Those of the first of them.
    arguments: Arguments,
    settings: RunSettings,
}

/// A run with a shortcut.
pub(super) struct LeanRun {
    /// By stage of the real steps.
    pub edits: Vec<Edit>,
    opening: u64,
    lean: Stretch,
    /// In their order.
    endings: Vec<Ending>,
}

/// Steps that follow the lean ones, wherever those stop.
struct Ending {
    kernels: Arc<Linked>,
    count: u64,
}

impl Linked {
    fn edited(&self, edits: &[Edit]) -> Option<Arc<Self>> {
        let make = || {
            let kept = self.parts.iter().zip(edits);
            let kept = kept.filter(|(_, edit)| !edit.is_dropped);
            let parts = kept.map(|(linked, edit)| edited_part(linked, edit));
            Self::new(&self.whole().kernel().name, parts.collect()).map(Arc::new)
        };
        self.variants.get_or_make(edits.to_vec(), make).ok()
    }
}

impl LeanRun {
    /// That of `steps` steps, if one could pay.
    ///
    /// # Safety
    /// As for [`Linked::check`].
    pub unsafe fn of(real: &Linked, job: Job, steps: u64) -> Result<Option<Self>, Error> {
        let arrays = job.executable.kernel().arrays.iter();
        let spans = arrays.zip(&job.arguments.layouts).map(|(array, layout)| {
            let span = layout.span(array.element.size());
            span.end.abs_diff(span.start)
        });
        let bytes = spans.sum::<u64>().saturating_mul(steps);
        // A shortcut knows only results of one element.
        let is_reducing_batch = |linked: &LinkedPart| linked.part.executable.single.is_some();
        if steps < 3 || bytes < LEAST_RUN_BYTES || real.parts.iter().any(is_reducing_batch) {
            return Ok(None);
        }
        let most_touches = match job.arguments.place {
            Place::Host => bytes / CPU_BYTES_PER_TOUCH,
            Place::Gpu(_) => bytes / GPU_BYTES_PER_TOUCH,
        };
        // SAFETY: the caller's promise.
        let shortcut = unsafe { find(job, steps >= LONG_RUN, most_touches.min(MOST_TOUCHES)) }?;
        shortcut.map_or(Ok(None), |found| Self::by(&found, real, job, steps))
    }

    /// `None` if the run is too short for it, or the lean kernels do not suit the arguments.
    fn by(found: &Shortcut, real: &Linked, job: Job, steps: u64) -> Result<Option<Self>, Error> {
        let (edits, opening) = (&found.edits, found.opening);
        let at_ends = opening + found.closing + u64::from(found.needs_real_end);
        let count = steps.saturating_sub(at_ends);
        let stretches = || {
            (count >= 2.max(at_ends)).then_some(())?;
            let lean = Stretch::of(real.edited(edits)?, job, opening, count)?;
            let kernels = real.edited(&Vec::from_iter(edits.iter().map(Edit::closing)))?;
            let closing = Stretch::of(kernels, job, opening + count, found.closing)?;
            Some([lean, closing])
        };
        let Some([lean, closing]) = stretches() else {
            return Ok(None);
        };
        match Run::new(lean.job()).and_then(|_| Run::new(closing.job())) {
            Err(Error::Argument(_)) => return Ok(None),
            outcome => drop(outcome?),
        }
        let mut endings = vec![Ending {
            kernels: closing.linked,
            count: found.closing,
        }];
        if found.needs_real_end {
            let Some(kernels) = real.edited(&vec![Edit::default(); edits.len()]) else {
                return Ok(None);
            };
            endings.push(Ending { kernels, count: 1 });
        }
        Ok(Some(Self {
            edits: edits.clone(),
            opening,
            lean,
            endings,
        }))
    }

    /// The job of its lean steps, and their number.
    pub fn middle(&self) -> (Job<'_>, u64) {
        (self.lean.job(), self.lean.settings.count)
    }

    /// Takes the steps of the real kernels' job. Whatever stops the lean ones, closing steps follow.
    ///
    /// # Safety
    /// As for [`Linked::iterate`].
    pub unsafe fn take(
        &self,
        job: Job,
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<u64, Error> {
        // SAFETY: the caller's promise.
        let opened = unsafe { Run::new(job)?.take(self.opening, &mut go_on) }?;
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.lean.take(job, &mut |done| progress(opened + done)) };
        let (mut steps, mut failure) = after(opened, outcome);
        let endings = if steps > opened {
            &self.endings[..]
        } else {
            &[]
        };
        for ending in endings {
            let end = steps + ending.count;
            // Ctrl-C also kills the compiler, and the run must still end with true steps.
            for _ in 0..2 {
                let closing = Stretch::of(ending.kernels.clone(), job, steps, end - steps);
                let closing = closing.expect("these kernels have suited the same arguments");
                // SAFETY: the caller's promise.
                let (reached, cause) = after(steps, unsafe { closing.take(job, &mut go_on) });
                (steps, failure) = (reached, failure.or(cause));
                if steps == end {
                    break;
                }
            }
            if steps < end {
                break;
            }
        }
        match failure {
            None => Ok(steps),
            Some(cause) if steps == 0 => Err(cause),
            Some(cause) => Err(Error::Midway {
                steps,
                cause: cause.into(),
            }),
        }
    }
}

impl Stretch {
    /// The `count` steps of `job` that follow `done` others. `None` if the kernels lack an array that
    /// takes turns, or the stage that makes a scalar count.
    fn of(linked: Arc<Linked>, job: Job, done: u64, count: u64) -> Option<Self> {
        let (program, kernel) = (&job.program(), linked.whole().kernel());
        let (arrays, scalars) = program.places_of(kernel);
        let counts_alike = kernel.scalars.iter().zip(&scalars).all(|(own, at)| {
            own.meaning == Meaning::Counter
                || program.kernel.scalars[at.0].meaning != Meaning::Counter
        });
        counts_alike.then_some(())?;
        let array = |real: &ArrayId| arrays.iter().position(|own| own == real).map(ArrayId);
        let cycle = |cycle: &Vec<ArrayId>| cycle.iter().map(array).collect();
        let cycles: Option<_> = job.rotation.cycles().iter().map(cycle).collect();
        let series = job.series.iter().filter_map(|Series { scalar, values }| {
            Some(Series {
                scalar: ScalarId(scalars.iter().position(|own| own == scalar)?),
                values: values[done as usize..][..count as usize].into(),
            })
        });
        let temporaries = job.temporaries.iter().filter_map(array);
        let settings = RunSettings {
            count,
            swap: Rotation::new(cycles?, |own| kernel.writes(own))?,
            series: series.collect(),
            lender: None,
            temporaries: temporaries.filter(|&own| kernel.writes(own)).collect(),
        };
        let all = job.arguments_after(program, done);
        let arguments = Arguments {
            layouts: Vec::from_iter(arrays.iter().map(|at| all.layouts[at.0].clone())),
            scalars: scalars.iter().map(|at| all.scalars[at.0]).collect(),
            place: all.place,
        };
        Some(Self {
            linked,
            arguments,
            settings,
        })
    }

    fn job(&self) -> Job<'_> {
        self.linked.job(&self.arguments, &self.settings)
    }

    /// # Safety
    /// As for [`Linked::iterate`].
    unsafe fn take(
        &self,
        real: Job,
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<u64, Error> {
        let job = Job {
            lender: real.lender,
            ..self.job()
        };
        // SAFETY: the caller's promise.
        unsafe { Linked::take(job, Run::new(job)?, self.settings.count, progress) }
    }
}

/// One that saves work. Lists with more than `most_touches` are not surveyed.
///
/// # Safety
/// As for [`Linked::check`].
unsafe fn find(job: Job, is_long: bool, most_touches: u64) -> Result<Option<Shortcut>, Error> {
    let (program, layouts) = (&job.program(), &job.arguments.layouts);
    if program.stages.len() != job.parts.len() {
        return Ok(None);
    }
    let mut survey = |stage: usize| {
        if !job.has_steady_indices(&job.parts[stage]) {
            return Ok(None);
        }
        // SAFETY: the caller's promise.
        let offsets = unsafe { offsets_of(&job.parts[stage], job.arguments, most_touches) }?;
        let body = &program.kernel.nests[stage].body;
        Ok::<_, Error>(offsets.and_then(|offsets| Survey::of_offsets(body, layouts, &offsets)))
    };
    let found = job.placed_step(program).shortcut(is_long, &mut survey)?;
    Ok(found.filter(Shortcut::saves_work))
}

/// Those that the entries of a list touch, unless a survey cannot tell.
///
/// # Safety
/// As for [`Linked::check`].
unsafe fn offsets_of(
    linked: &LinkedPart,
    all: &Arguments,
    most: u64,
) -> Result<Option<Vec<i64>>, Error> {
    let (own, mut _context) = (linked.arguments(all), None);
    if let Place::Gpu(gpu) = own.place {
        _context = Some(gpu.context.enter()?);
        if gpu.stream.is_capturing().unwrap_or(true) {
            return Ok(None);
        }
    }
    let executable = linked.part.executable_for(&own);
    let plan = executable.plan(&own)?;
    let (PlannedStage::Indirect(list), Some(call)) =
        (&plan.stages[0], executable.stage_calls(&own).next())
    else {
        return Ok(Some(Vec::new()));
    };
    // SAFETY: the caller's promise.
    match unsafe { list.independent_offsets(call, most) } {
        // A result may steer it, which has no value yet.
        Err(Error::Argument(_)) => Ok(None),
        outcome => outcome,
    }
}

fn edited_part(linked: &LinkedPart, edit: &Edit) -> Part {
    let edited = |executable: &Arc<Executable>| {
        if *edit == Edit::default() {
            return executable.clone();
        }
        let mut kernel = executable.kernel().clone();
        let nest = &mut kernel.nests[0];
        let borders = edit.borders(executable.program().stages[0].borders(), nest.loops.len());
        nest.body = (nest.body).without(|own| edit.unwritten.contains(&linked.arrays[own.0]));
        let program = Program::of(kernel).with_borders(&borders);
        Arc::new(Executable::of(program, executable.options))
    };
    let true_quotients = linked.part.true_quotients.as_ref();
    Part {
        executable: edited(&linked.part.executable),
        true_quotients: true_quotients.map(|(test, exact)| (test.clone(), edited(exact))),
        ..linked.part.clone()
    }
}

fn go_on(_: u64) -> ControlFlow<()> {
    ControlFlow::Continue(())
}

/// The steps that have been taken after `before` others and this `outcome`, and what has stopped them.
fn after(before: u64, outcome: Result<u64, Error>) -> (u64, Option<Error>) {
    match outcome {
        Ok(steps) => (before + steps, None),
        Err(Error::Midway { steps, cause }) => (before + steps, Some(*cause)),
        Err(cause) => (before, Some(cause)),
    }
}
