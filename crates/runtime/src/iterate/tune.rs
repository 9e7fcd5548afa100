//! Tries the most promising ways to take steps within a budget, and remembers the fastest.

use std::time::Instant;

use kernroof_ir::Rotation;
use kernroof_units::Seconds;

use super::bench::{Bench, since};
use super::choice::{self, MANY_STEPS};
use super::method::{self, Candidate, Method, Runner};
use super::run::Run;
use super::{Check, Job, Trial, Tuning};
use crate::{Arguments, Error, Executable, Scratch, threads};

/// A smaller gain over the untuned choice may be noise.
const REAL_GAIN: f64 = 1.01;

/// What to tune for, and for how long.
#[derive(Clone, Debug)]
pub struct Effort {
    /// The steps of the runs to come; by default, many.
    pub steps: Option<u64>,
    /// No trial starts that would end later. Plain steps and the untuned choice are always tried.
    pub budget: Seconds,
    /// A JSON list of parameters to try in place of the model's. Nothing is then remembered.
    #[doc(hidden)]
    pub only: Option<serde_json::Value>,
}

impl Default for Effort {
    fn default() -> Self {
        Self {
            steps: None,
            budget: Seconds(10.0),
            only: None,
        }
    }
}

impl Executable {
    /// Measures plain stepping and the model's best ways to fuse steps, on copies of the arrays.
    /// [`Self::iterate`] then takes the fastest whose result is right, also in other processes.
    /// `None` if `interrupted` said so, which it is asked between trials.
    ///
    /// # Safety
    /// The layouts describe live arrays at the arguments' place, which nothing writes meanwhile.
    pub unsafe fn tune(
        &self,
        arguments: &Arguments,
        swap: &Rotation,
        effort: &Effort,
        mut interrupted: impl FnMut() -> bool,
    ) -> Result<Option<Tuning>, Error> {
        let start = Instant::now();
        let is_in_time = |next: Seconds| since(start) + next < effort.budget;
        let own = Job {
            executable: self,
            arguments,
            rotation: swap,
        };
        Run::new(own)?;
        // SAFETY: the caller's promise.
        let scratch = unsafe { self.scratch_for_steps(arguments, swap) }?;
        let job = Job {
            arguments: scratch.arguments(),
            ..own
        };
        let mut bench = Bench::new(job, &scratch, effort.steps)?;

        let mut queue = match &effort.only {
            None => method::candidates(job, choice::horizon(effort.steps.unwrap_or(MANY_STEPS)))?,
            Some(list) => given(job, list)?,
        };
        let mut trials =
            vec![bench.trial(Method::Plain.predicted(job)?, &Runner::Plain, Some(0))?];
        let mut untuned = Method::Plain;
        if effort.only.is_none() {
            untuned = choice::untuned(job, &queue)?.method;
            queue.sort_by_key(|it| it.method != untuned);
        }
        let (mut methods, mut longest_trial, mut compiling) =
            (vec![Method::Plain], Seconds(0.0), Seconds(0.0));
        for batch in queue.chunks(threads::available()) {
            // The untuned choice comes first, and one way to fuse is tried however short the time.
            let is_owed = |it: &Candidate| it.method == queue[0].method;
            let batch = match is_in_time(compiling + longest_trial) {
                true => batch,
                false if is_owed(&batch[0]) => &batch[..1],
                false => break,
            };
            let began = Instant::now();
            let compiled = compile_all(job, batch)?;
            compiling = since(began);
            for (it, (runner, spilled)) in batch.iter().zip(compiled) {
                if interrupted() {
                    return Ok(None);
                }
                if is_owed(it) || is_in_time(longest_trial) {
                    let began = Instant::now();
                    trials.push(bench.trial(*it, &runner, spilled)?);
                    methods.push(it.method);
                    longest_trial = longest_trial.max(since(began));
                }
            }
        }

        (trials.iter_mut().zip(&methods))
            .for_each(|(it, &method)| it.is_untuned = method == untuned);
        let (winner, step) = winner(&trials);
        trials[winner].is_winner = true;
        Ok(Some(Tuning {
            name: self.kernel().name.clone(),
            is_unsaved: effort.only.is_none() && !choice::remember(own, methods[winner], step)?,
            trials,
        }))
    }

    /// Copies of all that steps change.
    ///
    /// # Safety
    /// As for [`Scratch::copy_of`].
    #[doc(hidden)]
    pub unsafe fn scratch_for_steps(
        &self,
        arguments: &Arguments,
        swap: &Rotation,
    ) -> Result<Scratch, Error> {
        let mut changed = self.written().to_vec();
        swap.arrays().for_each(|it| changed[it] = true);
        // SAFETY: the caller's promise.
        unsafe { Scratch::changing(self, arguments, &changed) }
    }
}

fn given(job: Job, list: &serde_json::Value) -> Result<Vec<Candidate>, Error> {
    let methods: Vec<Method> =
        serde_json::from_value(list.clone()).map_err(|_| crate::ArgumentError::Parameters)?;
    methods.into_iter().map(|it| it.predicted(job)).collect()
}

/// Each runner with its spills, compiled on a thread of its own.
fn compile_all(job: Job, batch: &[Candidate]) -> Result<Vec<(Runner, Option<u32>)>, Error> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(batch.iter().map(|it| {
            scope.spawn(move || {
                let runner = it.method.runner();
                runner.compile(job).map(|spilled| (runner, spilled))
            })
        }));
        let join = |it: std::thread::ScopedJoinHandle<_>| {
            it.join().unwrap_or_else(|it| std::panic::resume_unwind(it))
        };
        threads.into_iter().map(join).collect()
    })
}

fn winner(trials: &[Trial]) -> (usize, Seconds) {
    let right = trials
        .iter()
        .enumerate()
        .filter(|it| it.1.check == Check::Identical);
    let score = |&(at, time): &(usize, Seconds)| {
        time.0
            / if trials[at].is_untuned {
                REAL_GAIN
            } else {
                1.0
            }
    };
    let timed = right.filter_map(|(at, it)| Some((at, it.measured?)));
    timed
        .min_by(|a, b| score(a).total_cmp(&score(b)))
        .expect("plain steps are timed")
}
