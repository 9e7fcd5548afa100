//! What an analysis needs to know of a run: how it takes its steps, and whether that is right.

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};
use std::time::Instant;

use kernroof_ir::Layout;
use kernroof_machine::Machine;
use kernroof_schedule::{Check, Space, Stepping, Steps, Tuning};
use kernroof_units::Seconds;

use super::arrangement::{Arrangement, Pass, Unfused};
use super::bench::{Bench, enter, finish, scratch_for, since};
use super::call::Call;
use super::choose::{
    choose, choose_within, processor, time_of_sweeps, winner, with_space, with_space_on,
};
use super::columns::lasting;
use super::job::Job;
use super::omission::Omission;
use super::run::Run;
use super::tune::tune;
use crate::choice::Runner;
use crate::{Arguments, Error, Executable, Place, Scratch};

/// A GPU's stage is launched so often in a row, so that waiting for it takes little of its time.
const LAUNCHES: u32 = 8;

/// A checked run of one kernel or of linked ones, on arrays that outlive it. Only [`Self::take`]
/// and [`Self::time_stages`] write them.
pub struct ArrangedRun<'a> {
    given: Job<'a>,
    arrangement: Arrangement,
    steps: u64,
    /// What its steps lack, if they are the middle of a longer run.
    pub omissions: Vec<Omission>,
}

/// How a run takes its steps.
#[derive(Clone, Debug, PartialEq)]
pub struct StepSchedule {
    /// In words.
    pub description: String,
    /// The steps in one pass over memory, or why there are only plain ones.
    pub depth: Result<u64, Unfused>,
    /// The steps that make whole passes, and bring every array back to its place.
    pub stride: u64,
    /// The runs of stages that share a pass within a plain step.
    pub within: Vec<Range<usize>>,
    /// About the time of a step, which serves to pace a run.
    pub step: Seconds,
}

/// What the model expects a step to take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepTimes {
    /// With each stage alone.
    pub plain: Seconds,
    /// In the run's passes, if it has any and the model takes them to fit.
    pub fused: Option<Seconds>,
}

impl<'a> ArrangedRun<'a> {
    /// # Safety
    /// As for [`crate::Linked::with_arranged`].
    pub(super) unsafe fn new(given: Job<'a>, steps: u64) -> Result<Self, Error> {
        Ok(Self {
            // SAFETY: the caller's promise.
            arrangement: unsafe { Arrangement::of(given, steps) }?,
            given,
            steps,
            omissions: Vec::new(),
        })
    }

    fn job(&self) -> Job<'_> {
        self.arrangement.job(self.given)
    }

    /// Their number.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// All stages as one kernel, with the arguments of the first step.
    pub fn whole(&self) -> (&'a Executable, &'a Arguments) {
        (self.given.executable, self.given.arguments)
    }

    /// The kernel of each stage, with its own arguments.
    pub fn calls(&self) -> Vec<(&'a Executable, Arguments)> {
        self.given.calls(self.given.arguments)
    }

    /// Those arrays of the whole that a program's stage writes.
    pub fn written_by(&self, stage: usize) -> Vec<usize> {
        let linked = &self.given.parts[stage];
        let arrays = linked.arrays.iter().zip(linked.part.executable.written());
        (arrays.filter_map(|(array, written)| written.then_some(array.0))).collect()
    }

    /// Whether it has been linked from kernels, and is no run of `iterate`.
    pub fn is_program(&self) -> bool {
        !self.given.parts.is_empty()
    }

    /// The arrays that take turns.
    pub fn turning(&self) -> Vec<&'a Layout> {
        let layouts = &self.given.arguments.layouts;
        self.given
            .rotation
            .arrays()
            .map(|at| &layouts[at])
            .collect()
    }

    /// The arrays that a pass through these `stages` must write to memory, even if it has not read them.
    pub fn lasting(&self, stages: &Range<usize>) -> Vec<&'a Layout> {
        if self.job().columns.iter().any(|own| own.parts == *stages) {
            return lasting(self.given, stages);
        }
        self.turning()
    }

    /// Copies of all that the steps change.
    ///
    /// # Safety
    /// The result does not outlive the run.
    pub unsafe fn scratch(&self) -> Result<Scratch, Error> {
        // SAFETY: the caller's promise.
        unsafe { scratch_for(self.given) }
    }

    /// The same run on the copies of [`Self::scratch`].
    pub fn on<'b>(&'b self, scratch: &'b Scratch) -> Result<ArrangedRun<'b>, Error> {
        let arguments = scratch.arguments();
        // SAFETY: the scratch has the arrays that change, and the others outlive this run.
        unsafe {
            ArrangedRun::new(
                Job {
                    arguments,
                    ..self.given
                },
                self.steps,
            )
        }
    }

    /// It may compile.
    pub fn schedule(&self) -> Result<StepSchedule, Error> {
        let job = self.job();
        let choice = choose(job, self.steps)?;
        let within = choose_within(job)?;
        let chained = job.chain.filter(|_| choice.stepping != Stepping::Plain);
        let depth = |space: &Steps| match choice.stepping {
            Stepping::Plain if !space.has_choice() => {
                Err(self.arrangement.unfused().unwrap_or(Unfused::NoRule))
            }
            Stepping::Plain if winner(job, space).is_some() => Err(Unfused::Tuned),
            Stepping::Plain => Err(Unfused::NoGain),
            fused => Ok(space.depth(&fused).min(self.steps)),
        };
        with_space(job, self.steps, |space| {
            Ok(StepSchedule {
                description: within.iter().fold(
                    job.columns
                        .iter()
                        .fold(space.describe(&choice.stepping), |text, own| {
                            let (first, last) = (own.parts.start, own.parts.end - 1);
                            format!("{text}; stages {first} to {last} column by column")
                        }),
                    |text, (own, choice)| {
                        let Range { start, end } = own.parts;
                        format!(
                            "{text}; the levels of stages {start} to {} as {}",
                            end - 1,
                            choice.stepping
                        )
                    },
                ),
                depth: depth(space),
                within: (within.iter().map(|(own, _)| own.parts.clone()))
                    .chain(job.columns.iter().map(|own| own.parts.clone()))
                    .chain(chained.map(|chain| chain.parts.clone()))
                    .collect(),
                stride: choice.runner.stride(job),
                step: choice.speed.expected,
            })
        })
    }

    /// Which stages share a pass under that schedule, and why not the others.
    pub fn passes(&self, schedule: &StepSchedule) -> Vec<Pass> {
        (self.arrangement).passes(
            self.given.parts.len().max(1),
            schedule.depth,
            &schedule.within,
        )
    }

    /// On a machine that was probed. `None` if its description does not suffice.
    pub fn times_on(&self, machine: &Machine) -> Result<Option<StepTimes>, Error> {
        let job = self.job();
        let (Some(measured), choice) = (
            processor(job)?.as_measured(machine),
            choose(job, self.steps)?,
        ) else {
            return Ok(None);
        };
        let times = |job, steps, stepping| {
            with_space_on(&measured, job, steps, |space| {
                Ok(StepTimes {
                    plain: space.usual_time(),
                    fused: space.fused_time(stepping),
                })
            })
        };
        let mut step = times(job, self.steps, choice.stepping)?;
        for (own, choice) in choose_within(job)? {
            let pass = times(
                Job {
                    levels: Some(own),
                    ..job
                },
                1,
                choice.stepping,
            )?;
            // The two models may disagree on what these stages take alone.
            let rest = (step.fused.unwrap_or(step.plain) - pass.plain).max(Seconds(0.0));
            step.fused = Some(rest + pass.fused.unwrap_or(pass.plain));
        }
        let calls = job.calls(job.arguments);
        for joined in job.columns {
            for (executable, own) in &calls[joined.parts.clone()] {
                let saved = time_of_sweeps(executable, own, &measured)? * (1.0 - joined.traffic);
                step.fused = Some(step.fused.unwrap_or(step.plain) - saved);
            }
        }
        Ok(Some(step))
    }

    /// The code that runs: that of a GPU's pass, or else that of each stage in turn.
    pub fn source(&self) -> Result<String, Error> {
        let (job, choice) = (self.job(), choose(self.job(), self.steps)?);
        let within = choose_within(job)?;
        choice.runner.compile(job)?;
        for (own, choice) in &within {
            let levels = Some(*own);
            choice.runner.compile(Job { levels, ..job })?;
        }
        let fused = |stage: usize| {
            let mut choices = within.iter().map(|(_, own)| own).chain([&choice]);
            choices.find_map(|choice| match &choice.runner {
                Runner::Cpu(runner) => {
                    Some(runner.steppers.get(&stage)??.vectors.source.to_string())
                }
                _ => None,
            })
        };
        let heading = format!("// {}\n", self.schedule()?.description);
        if let Runner::Gpu(runner) = &choice.runner
            && let Some(Some(launch)) = runner.launches.get(&runner.fusion.pipeline.depth)
        {
            return Ok(heading + &launch.source);
        }
        if let (Runner::Patched(runner), Some(chain)) = (&choice.runner, job.chain)
            && let Some(Some(code)) = runner.codes.get(&(runner.patched.steps, chain.digest))
        {
            return Ok(code
                .launches()
                .fold(heading, |text, launch| text + &launch.source));
        }
        let (mut text, mut shown) = (heading, Vec::new());
        for (stage, (executable, own)) in job.calls(job.arguments).iter().enumerate() {
            let joined = job.columns.iter().find(|own| own.parts.contains(&stage));
            let source = (joined.map(|own| own.launch.source.to_string()))
                .or_else(|| fused(stage))
                .map_or_else(|| executable.source(own.place.target(), own), Ok)?;
            text += &match shown.iter().position(|earlier| *earlier == source) {
                Some(earlier) => format!("// Stage {stage} has the code of stage {earlier}\n"),
                None => format!("// Stage {stage}\n{source}\n"),
            };
            shown.push(source);
        }
        Ok(text)
    }

    /// As [`Executable::tune`] does for steps. It leaves out the temporaries where it compares results.
    pub fn tune(
        &self,
        budget: Seconds,
        mut interrupted: impl FnMut() -> bool,
    ) -> Result<Option<Tuning>, Error> {
        let start = Instant::now();
        // SAFETY: it ends here.
        let scratch = unsafe { self.scratch() }?;
        let (copy, interrupted) = (self.on(&scratch)?, &mut interrupted);
        let mut bench = Bench::new(copy.job(), &scratch, self.steps, start);
        let mut tuning = tune(copy.job(), self.steps, &mut bench, budget, interrupted)?;
        if let (Some(tuning), Some(unfused)) = (&mut tuning, copy.arrangement.unfused())
            && copy.job().chain.is_none()
        {
            tuning.remark = Some(format!("There is nothing to choose from: {unfused}."));
        }
        Ok(tuning)
    }

    /// Compares the first passes with plain steps. `None` if it fuses nothing.
    ///
    /// # Safety
    /// It is a run [on](Self::on) this `scratch`.
    pub unsafe fn check_fused_steps(&self, scratch: &Scratch) -> Result<Option<Check>, Error> {
        let job = self.job();
        let mut bench = Bench::new(job, scratch, self.steps, Instant::now());
        let runner = &choose(job, self.steps)?.runner;
        // SAFETY: the arrays that change are scratch.
        if unsafe { runner.advance(job, bench.steps_to_check(runner)?) }? == 0 {
            bench.settle(job)?;
            if choose_within(job)?.is_empty() && job.columns.is_empty() {
                return Ok(None);
            }
        }
        bench.compare(job, runner).map(Some)
    }

    /// Takes the first `steps` steps as the whole run would, and waits for them.
    ///
    /// # Safety
    /// As for [`Executable::iterate`].
    pub unsafe fn take(
        &self,
        steps: u64,
        mut progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let choice = choose(self.job(), self.steps)?;
        let mut run = Run::new(self.job())?.with_chosen_passes()?;
        // SAFETY: the caller's promise.
        unsafe { run.paced(&choice, steps.min(self.steps), &mut progress) }?;
        self.finish()
    }

    /// Waits for what is queued on its stream.
    pub fn finish(&self) -> Result<(), Error> {
        finish(self.given.arguments.place)
    }

    /// Takes the first step with each stage alone, and gives the time of each.
    ///
    /// # Safety
    /// As for [`Executable::iterate`].
    pub unsafe fn time_stages(&self) -> Result<Vec<Seconds>, Error> {
        let (job, arguments) = (self.given, self.given.arguments);
        let _context = enter(arguments.place)?;
        let repeats = if arguments.place == Place::Host {
            1
        } else {
            LAUNCHES
        };
        self.finish()?;
        let time = |mut call: Call| {
            let start = Instant::now();
            // SAFETY: the caller's promise.
            (0..repeats).try_for_each(|_| unsafe { call.run(&arguments.scalars) })?;
            self.finish()?;
            Ok(since(start) / f64::from(repeats))
        };
        let calls = Call::all(job, &job.program(), Cow::Borrowed(arguments))?;
        calls.into_iter().map(time).collect()
    }
}
