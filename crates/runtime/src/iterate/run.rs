//! Takes a job's steps: fused as far as its runner goes, and the rest one by one.

use std::ops::ControlFlow;
use std::sync::Arc;

use kernroof_cuda::Graph;
use kernroof_schedule::{LAUNCH, Stepping};
use kernroof_units::Seconds;

use super::Job;
use super::pace::Pace;
use crate::choice::{Choice, Runner};
use crate::{ArgumentError, Arguments, Error, Gpu, Place, Plan};

/// The least steps in a graph, which make its own launch cheap.
const GRAPH_STEPS: u64 = 64;
/// Recording a step costs as much as replaying it saves this many times.
const GRAPH_REPLAYS: u64 = 6;
/// Beside a longer step, the gap between two launches does not count.
const GRAPH_STEP: Seconds = Seconds(5.0 * LAUNCH.0);

pub(super) struct Run<'a> {
    job: Job<'a>,
    /// The arguments and plan of each step, until the arrays are back in their places.
    turns: Vec<(Arguments, Arc<Plan>)>,
    pub taken: u64,
    /// Plain steps from the first turn on, and their number.
    graph: Option<(Graph, u64)>,
}

impl<'a> Run<'a> {
    /// Checks the arguments of every step.
    pub fn new(job: Job<'a>) -> Result<Self, Error> {
        job.executable.check_signature(job.arguments)?;
        check_distinct(job)?;
        let turn = |steps| {
            let mut arguments = job.arguments.clone();
            job.rotation.rotate(&mut arguments.layouts, steps);
            match job.executable.plan(&arguments) {
                Ok(plan) => Ok((arguments, plan)),
                Err(Error::Argument(cause)) if steps > 0 => {
                    let cause = cause.into();
                    Err(ArgumentError::Swapped { steps, cause }.into())
                }
                Err(error) => Err(error),
            }
        };
        let turns = (0..job.rotation.period())
            .map(turn)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            job,
            turns,
            taken: 0,
            graph: None,
        })
    }

    /// Takes `steps` steps from the first turn on, or fewer if `progress` breaks, and gives their number.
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
        (self.taken, self.graph) = (0, None);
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
                let runner = if has_buffers {
                    &Runner::Plain
                } else {
                    &choice.runner
                };
                // SAFETY: the caller's promise.
                return unsafe { self.advance(runner, steps) }.map(|()| steps);
            }
            if choice.stepping == Stepping::Plain
                && choice.speed.expected < GRAPH_STEP
                && !self.job.executable.program().counts()
            {
                // SAFETY: the caller's promise.
                unsafe { self.record(gpu, steps) }?;
            }
        }
        let stride =
            (self.graph.as_ref()).map_or(choice.runner.stride(self.job), |&(_, length)| length);
        let mut pace = Pace::new(place, [stride, self.turns.len() as u64], &choice.speed);
        while self.taken < steps {
            // SAFETY: the caller's promise.
            unsafe { self.advance(&choice.runner, pace.segment(steps - self.taken)) }?;
            if self.taken < steps && progress(pace.mark(self.taken)?).is_break() {
                break;
            }
        }
        self.graph = None;
        Ok(self.taken)
    }

    /// Takes exactly `steps` more steps.
    ///
    /// # Safety
    /// As for [`crate::Executable::iterate`].
    pub unsafe fn advance(&mut self, runner: &Runner, steps: u64) -> Result<(), Error> {
        let (end, period) = (self.taken + steps, self.turns.len() as u64);
        // Code is compiled for the alignment of the first turn.
        if self.taken.is_multiple_of(period) {
            // SAFETY: the caller's promise.
            self.taken += unsafe { runner.advance(self.job, steps) }?;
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
        let program = self.job.executable.program();
        let counts = program.counts();
        while self.taken < end {
            let (arguments, plan) = &mut self.turns[(self.taken % period) as usize];
            if counts {
                program.count(
                    &self.job.arguments.scalars,
                    self.taken,
                    &mut arguments.scalars,
                );
                // A counter may also choose the cells.
                *plan = self.job.executable.plan(arguments)?;
            }
            // SAFETY: the caller's promise.
            unsafe { self.job.executable.run_plan(plan, arguments) }?;
            self.taken += 1;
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
            let mut turns = self.turns.iter().cycle().take(length as usize);
            turns.try_for_each(|(arguments, plan)| {
                let place = Place::Gpu(Gpu { stream, ..gpu });
                let arguments = Arguments {
                    place,
                    ..arguments.clone()
                };
                // SAFETY: the plan is for these arguments, and nothing runs yet.
                unsafe { self.job.executable.run_plan(plan, &arguments) }
            })
        });
        self.graph = graph.ok().map(|graph| (graph, length));
        Ok(())
    }
}

fn check_distinct(job: Job) -> Result<(), ArgumentError> {
    let turning = Vec::from_iter(job.rotation.arrays());
    let layouts = &job.arguments.layouts;
    for (at, &a) in turning.iter().enumerate() {
        let is_same = |b: &&usize| layouts[a] == layouts[**b] && !layouts[a].shape.contains(&0);
        if let Some(&b) = turning[..at].iter().find(is_same) {
            let [field, other] =
                [b, a].map(|array| job.executable.kernel().arrays[array].name.clone());
            return Err(ArgumentError::SameArray { field, other });
        }
    }
    Ok(())
}
