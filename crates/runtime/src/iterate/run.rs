//! Takes a job's steps: fused as far as its runner goes, and the rest one by one.

use std::borrow::Cow;
use std::ops::ControlFlow;

use kernroof_cuda::Graph;
use kernroof_ir::{Constant, Program};
use kernroof_schedule::{LAUNCH, Stepping};
use kernroof_units::Seconds;

use super::Job;
use super::call::Call;
use super::choose::choose_within;
use super::cpu::Tiled;
use super::head_start::choose_while_stepping;
use super::pace::Pace;
use super::race::{self, Favourite, Lap};
use crate::choice::{Choice, Runner};
use crate::levels::Levels;
use crate::{ArgumentError, Arguments, Error, Gpu, Place};

/// The least steps in a graph, which make its own launch cheap.
const GRAPH_STEPS: u64 = 64;
/// Recording a step costs as much as replaying it saves this many times.
const GRAPH_REPLAYS: u64 = 6;
/// Beside a longer call, the gap between two launches does not count.
const GRAPH_STEP: Seconds = Seconds(5.0 * LAUNCH.0);

pub(crate) struct Run<'a> {
    job: Job<'a>,
    program: Cow<'a, Program>,
    /// Those of the next step.
    scalars: Vec<Constant>,
    /// The calls of each step, until the arrays are back in their places.
    turns: Vec<Vec<Call<'a>>>,
    /// The runs of calls that a CPU fuses within such a step, in order.
    passes: Vec<Tiled<'a>>,
    /// Which start, if it races steps that fuse nothing against fused ones.
    race: Option<Favourite>,
    pub taken: u64,
    /// Plain steps from the first turn on, and their number.
    graph: Option<(Graph, u64)>,
}

impl<'a> Run<'a> {
    /// Checks the arguments of every step.
    pub fn new(job: Job<'a>) -> Result<Self, Error> {
        job.executable.check_signature(job.arguments)?;
        check_distinct(job)?;
        let program = job.counting();
        let turn = |steps| {
            let mut arguments = Cow::Borrowed(job.arguments);
            if steps > 0 {
                job.rotation.rotate(&mut arguments.to_mut().layouts, steps);
            }
            match Call::all(job, &program, arguments) {
                Err(Error::Argument(cause)) if steps > 0 => {
                    let cause = cause.into();
                    Err(ArgumentError::Swapped { steps, cause }.into())
                }
                outcome => outcome,
            }
        };
        let turns = (0..job.rotation.period())
            .map(turn)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            job,
            program,
            scalars: job.arguments.scalars.clone(),
            turns,
            passes: Vec::new(),
            race: None,
            taken: 0,
            graph: None,
        })
    }

    /// The run of the job that an arrangement has made of its own.
    pub fn of(self, job: Job<'a>) -> Result<Self, Error> {
        if std::ptr::eq(job.executable, self.job.executable) {
            Ok(Self { job, ..self })
        } else {
            Self::new(job)
        }
    }

    /// Makes plain steps run some stages in the tiles of a `runner`, if it has any that fit. They come
    /// after all that have been given so.
    pub fn fuse_within(&mut self, levels: &'a Levels, runner: &Runner) -> Result<(), Error> {
        if let Runner::Cpu(runner) = runner {
            self.passes.extend(runner.tiled(self.job, levels)?);
        }
        Ok(())
    }

    /// The same run, whose plain steps fuse those stages that gain by it.
    pub fn with_chosen_passes(mut self) -> Result<Self, Error> {
        for (levels, own) in choose_within(self.job)? {
            self.fuse_within(levels, &own.runner)?;
        }
        Ok(self)
    }

    /// [`Self::paced`], in the way that is chosen for the job.
    ///
    /// # Safety
    /// As for [`crate::Executable::iterate`].
    pub unsafe fn take(
        mut self,
        steps: u64,
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<u64, Error> {
        if steps == 0 {
            return Ok(0);
        }
        self = self.with_chosen_passes()?;
        // SAFETY: the caller's promise.
        unsafe { self.choose_and_take(steps, progress) }.map_err(|cause| match self.taken {
            0 => cause,
            steps => Error::Midway {
                steps,
                cause: cause.into(),
            },
        })
    }

    unsafe fn choose_and_take(
        &mut self,
        steps: u64,
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<u64, Error> {
        let job = self.job;
        // SAFETY: the caller's promise.
        let plain = |steps| unsafe { self.advance(&Runner::Plain, steps) };
        let Some(choice) = choose_while_stepping(job, steps, plain, progress)? else {
            return Ok(self.taken);
        };
        self.race = race::favourite(job, &choice, &choose_within(job)?);
        // SAFETY: the caller's promise.
        unsafe { self.paced(&choice, steps, progress) }
    }

    /// Goes on until it has taken `steps` steps, or fewer if `progress` breaks, and gives their number.
    ///
    /// # Safety
    /// As for [`crate::Executable::iterate`].
    pub unsafe fn paced(
        &mut self,
        choice: &Choice,
        steps: u64,
        progress: &mut dyn FnMut(u64) -> ControlFlow<()>,
    ) -> Result<u64, Error> {
        let (place, mut _context) = (self.job.arguments.place, None);
        self.graph = None;
        if let Place::Gpu(gpu) = place {
            _context = Some(gpu.context.enter()?);
            if gpu.stream.is_capturing().unwrap_or(true) {
                // Nothing can be waited for, and no buffer would live as long as the caller's graph.
                let has_buffers = self
                    .job
                    .rotation
                    .cycles()
                    .iter()
                    .any(|cycle| cycle.len() > 2);
                let runner = if has_buffers || self.job.chain.is_some() {
                    &Runner::Plain
                } else {
                    &choice.runner
                };
                // SAFETY: the caller's promise.
                return unsafe { self.advance(runner, steps) }.map(|()| steps);
            }
            if choice.stepping == Stepping::Plain
                && choice.speed.expected < GRAPH_STEP * self.turns[0].len() as f64
                && !self.program.counts()
                && self.job.columns.is_empty()
                && !self.turns[0].iter().any(|call| call.plan.reads_scalars())
                && (self.job.parts.iter()).all(|linked| self.job.has_steady_indices(linked))
            {
                // SAFETY: the caller's promise.
                unsafe { self.record(gpu, steps - self.taken) }?;
            }
        }
        let stride =
            (self.graph.as_ref()).map_or(choice.runner.stride(self.job), |&(_, length)| length);
        let mut pace = Pace::new(
            place,
            [stride, self.turns.len() as u64],
            &choice.speed,
            self.taken,
        );
        pace.is_fixed = self.job.chain.is_some() && !self.job.watched_sums().is_empty();
        let leaves_scratch = self.job.leaves_scratch;
        while self.taken < steps {
            let segment = pace.segment(steps - self.taken);
            // Renewing the scratch takes a plain step, which would leave a rest in every segment.
            self.job.leaves_scratch = leaves_scratch || self.taken + segment < steps;
            // SAFETY: the caller's promise.
            unsafe { self.segment(choice, segment) }?;
            if self.taken < steps && progress(pace.mark(self.taken)?).is_break() {
                let has_scratch = !leaves_scratch && matches!(choice.runner, Runner::Gpu(_));
                let turn = self.turns.len() as u64 * u64::from(has_scratch);
                // SAFETY: the caller's promise.
                unsafe { self.advance(&Runner::Plain, turn.min(steps - self.taken)) }?;
                break;
            }
        }
        self.job.leaves_scratch = leaves_scratch;
        self.graph = None;
        Ok(self.taken)
    }

    /// Takes `steps` more steps, or fewer as a trial.
    unsafe fn segment(&mut self, choice: &Choice, steps: u64) -> Result<(), Error> {
        let Some(favourite) = self.race else {
            // SAFETY: the caller's promise.
            return unsafe { self.advance(&choice.runner, steps) };
        };
        let units = [choice.runner.stride(self.job), self.turns.len() as u64];
        let lap = Lap::start(&choice.race, favourite, steps, units);
        let (runner, set_aside) = if lap.is_plain {
            (&Runner::Plain, std::mem::take(&mut self.passes))
        } else {
            (&choice.runner, Vec::new())
        };
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.advance(runner, lap.steps) };
        self.passes.extend(set_aside);
        outcome.map(|()| lap.finish())
    }

    /// Takes exactly `steps` more steps.
    ///
    /// # Safety
    /// As for [`crate::Executable::iterate`].
    pub unsafe fn advance(&mut self, runner: &Runner, steps: u64) -> Result<(), Error> {
        let (end, period) = (self.taken + steps, self.turns.len() as u64);
        // Code is compiled for the alignment of the first turn.
        if self.taken.is_multiple_of(period) {
            let job = Job {
                done: self.taken,
                ..self.job
            };
            // SAFETY: the caller's promise.
            match unsafe { runner.advance(job, steps) } {
                Err(Error::Midway { steps, cause }) => {
                    self.taken += steps;
                    return Err(*cause);
                }
                fused => self.taken += fused?,
            }
            while let (Some((graph, length)), Place::Gpu(gpu)) =
                (&self.graph, self.job.arguments.place)
                && self.taken + length <= end
            {
                // SAFETY: the caller's promise; the plans keep the functions loaded.
                match unsafe { graph.launch(gpu.stream) } {
                    Ok(()) => self.taken += length,
                    Err(_) => self.graph = None,
                }
            }
        }
        let counts = self.program.counts();
        while self.taken < end {
            if counts {
                let first = &self.job.arguments.scalars;
                self.program.count(first, self.taken, &mut self.scalars);
            }
            // SAFETY: the caller's promise.
            unsafe { self.step() }?;
            self.taken += 1;
        }
        Ok(())
    }

    /// Runs the calls of the next step, alone or in their passes.
    unsafe fn step(&mut self) -> Result<(), Error> {
        let turn = self.taken % self.turns.len() as u64;
        let (calls, scalars) = (&mut self.turns[turn as usize], &self.scalars);
        let (mut passes, mut at) = (self.passes.iter().peekable(), 0);
        while at < calls.len() {
            if let Some(joined) = self.job.columns.iter().find(|own| own.parts.start == at)
                && let Place::Gpu(gpu) = self.job.arguments.place
            {
                let mut arguments = self.job.arguments.clone();
                self.job.rotation.rotate(&mut arguments.layouts, turn);
                arguments.scalars.clone_from(scalars);
                let _context = gpu.context.enter()?;
                // SAFETY: the caller's promise; the code suits the arrays of every turn.
                unsafe { joined.launch.run(&arguments, gpu) }?;
                at = joined.parts.end;
                continue;
            }
            if let Some(pass) = passes.next_if(|pass| pass.levels.parts.start == at) {
                let fused = &mut calls[pass.levels.parts.clone()];
                // SAFETY: the caller's promise.
                let is_ready = fused
                    .iter_mut()
                    .all(|call| unsafe { call.update(scalars) }.is_ok());
                if is_ready && pass.suits(fused.iter().map(|call| call.executable)) {
                    let arguments = fused.iter().map(|call| &*call.arguments).collect();
                    // SAFETY: the caller's promise; the levels suit every step.
                    unsafe { pass.run(&[arguments], 1) };
                    at += fused.len();
                    continue;
                }
            }
            // SAFETY: the caller's promise.
            match unsafe { calls[at].run(scalars) } {
                // Ctrl-C also kills the compiler, and a step that has begun must still end.
                // SAFETY: as before, and a call compiles before it writes.
                Err(Error::Toolchain(_)) if at > 0 => unsafe { calls[at].run(scalars) }?,
                outcome => outcome?,
            }
            at += 1;
        }
        Ok(())
    }

    /// Records plain steps as a graph, if `steps` are enough to repay that. It first takes each turn
    /// once, so that nothing is compiled or loaded meanwhile.
    unsafe fn record(&mut self, gpu: Gpu, steps: u64) -> Result<(), Error> {
        let period = self.turns.len() as u64;
        let length = GRAPH_STEPS.next_multiple_of(period);
        if steps < GRAPH_REPLAYS * length {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { self.advance(&Runner::Plain, period) }?;
        let graph = Graph::capture(|stream| {
            let turns = self.turns.iter().cycle().take(length as usize);
            turns.flatten().try_for_each(|call| {
                let place = Place::Gpu(Gpu { stream, ..gpu });
                let arguments = Arguments {
                    place,
                    ..call.arguments.as_ref().clone()
                };
                // SAFETY: the plan is for these arguments, and nothing runs yet.
                unsafe { call.executable.run_plan(&call.plan, &arguments) }
            })
        });
        self.graph = graph.ok().map(|graph| (graph, length));
        Ok(())
    }
}

fn check_distinct(job: Job) -> Result<(), ArgumentError> {
    let layouts = &job.arguments.layouts;
    for (at, a) in job.rotation.arrays().enumerate() {
        let is_shared =
            |axis| layouts[a].strides.get(axis) == Some(&0) && layouts[a].shape[axis] > 1;
        if (0..job.executable.batch_axes).any(is_shared) && !layouts[a].shape.contains(&0) {
            let field = job.executable.kernel().arrays[a].name.clone();
            return Err(ArgumentError::SharedOutput { field });
        }
        let is_same = |&b: &usize| layouts[a] == layouts[b] && !layouts[a].shape.contains(&0);
        if let Some(b) = job.rotation.arrays().take(at).find(is_same) {
            let [field, other] =
                [b, a].map(|array| job.executable.kernel().arrays[array].name.clone());
            return Err(ArgumentError::SameArray { field, other });
        }
    }
    Ok(())
}
