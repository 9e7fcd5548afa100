//! One kernel's call in a step, kept ready for the same turn of the arrays in later steps.

use std::borrow::Cow;
use std::sync::Arc;

use kernroof_ir::{ArrayId, Constant, Meaning, Program, ScalarId, Type};

use super::job::Job;
use crate::part::{LinkedPart, Part};
use crate::{Arguments, Error, Executable, Place, Plan, threads};

pub(super) struct Call<'a> {
    part: Option<&'a Part>,
    pub executable: &'a Executable,
    pub arguments: Cow<'a, Arguments>,
    pub plan: Arc<Plan>,
    /// Those of its scalars that change from step to step.
    changing: Vec<(ScalarId, Source)>,
    /// One of them is in a bound or a subscript.
    moves: bool,
}

/// Where a scalar gets its value in each step.
#[derive(Clone, Copy)]
enum Source {
    /// From this one of the program's.
    Scalar(ScalarId),
    /// From the result of a reduction, which has this type and address.
    Result(Type, u64),
}

impl<'a> Call<'a> {
    /// Checks and plans the calls of a step of the job's `program` that has these arguments.
    pub fn all(
        job: Job<'a>,
        program: &Program,
        all: Cow<'a, Arguments>,
    ) -> Result<Vec<Self>, Error> {
        if job.parts.is_empty() {
            let changing = sources(program, &all, (0..all.scalars.len()).map(ScalarId));
            return Ok(vec![Self::new(None, job.executable, all, changing)?]);
        }
        let calls = job.calls(&all);
        let is_new = |(executable, own): &&(&Executable, _)| executable.known_plan(own).is_none();
        if all.place == Place::Host {
            let new = Vec::from_iter(calls.iter().filter(is_new));
            threads::side_by_side(&new, |(executable, own)| executable.plan(own))?;
        }
        let call = |(linked, (executable, own)): (&'a LinkedPart, _)| {
            let changing = sources(program, &all, linked.scalars.iter().copied());
            Self::new(Some(&linked.part), executable, Cow::Owned(own), changing)
        };
        job.parts.iter().zip(calls).map(call).collect()
    }

    fn new(
        part: Option<&'a Part>,
        executable: &'a Executable,
        arguments: Cow<'a, Arguments>,
        changing: Vec<(ScalarId, Source)>,
    ) -> Result<Self, Error> {
        Ok(Self {
            part,
            plan: executable.plan(&arguments)?,
            moves: (changing.iter()).any(|(own, _)| executable.index_scalars.contains(own)),
            changing,
            executable,
            arguments,
        })
    }

    /// Runs it in the step in which the program has these `scalars`.
    ///
    /// # Safety
    /// As for [`Executable::run`], and a GPU's context is current.
    pub unsafe fn run(&mut self, scalars: &[Constant]) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.update(scalars) }?;
        // SAFETY: the caller's promise, and the plan is for these arguments.
        unsafe { self.executable.run_plan(&self.plan, &self.arguments) }
    }

    /// Gives it the arguments of that step, and their plan.
    ///
    /// # Safety
    /// As for [`Self::run`].
    pub unsafe fn update(&mut self, scalars: &[Constant]) -> Result<(), Error> {
        if self.changing.is_empty() {
            return Ok(());
        }
        let place = self.arguments.place;
        for &(ScalarId(own), source) in &self.changing {
            let value = &mut self.arguments.to_mut().scalars[own];
            *value = match source {
                Source::Scalar(scalar) => scalars[scalar.0],
                Source::Result(ty, address) => {
                    // SAFETY: the caller's promise.
                    unsafe { read(ty, address, place) }?.as_argument(value.ty())
                }
            };
        }
        let suitable = (self.part).map(|part| &**part.executable_for(&self.arguments));
        let suitable = suitable.unwrap_or(self.executable);
        if self.moves || !std::ptr::eq(suitable, self.executable) {
            (self.plan, self.executable) = (suitable.plan(&self.arguments)?, suitable);
        }
        Ok(())
    }
}

/// Those of a kernel's `scalars`, which are among the program's, that change from step to step.
fn sources(
    program: &Program,
    all: &Arguments,
    scalars: impl Iterator<Item = ScalarId>,
) -> Vec<(ScalarId, Source)> {
    let source = |scalar: ScalarId| match program.kernel.scalars[scalar.0].meaning {
        Meaning::Reduced(ArrayId(at)) => {
            Source::Result(program.kernel.arrays[at].element, all.layouts[at].address)
        }
        _ => Source::Scalar(scalar),
    };
    let changing = scalars
        .enumerate()
        .filter(|&(_, scalar)| program.varies(scalar));
    (changing.map(|(own, scalar)| (ScalarId(own), source(scalar)))).collect()
}

/// What a scalar of the `program` is for a stage that begins now, in the step that has these arguments.
///
/// # Safety
/// As for [`Call::run`].
pub(super) unsafe fn current_value(
    program: &Program,
    all: &Arguments,
    scalar: ScalarId,
) -> Result<Constant, Error> {
    let given = all.scalars[scalar.0];
    match sources(program, all, [scalar].into_iter())[..] {
        [(_, Source::Result(ty, address))] => {
            // SAFETY: the caller's promise.
            Ok(unsafe { read(ty, address, all.place) }?.as_argument(given.ty()))
        }
        _ => Ok(given),
    }
}

/// The value of an element, once the work that is queued has finished.
///
/// # Safety
/// It can be read, and a GPU's context is current.
unsafe fn read(ty: Type, address: u64, place: Place) -> Result<Constant, Error> {
    let mut word = [0; 8];
    // SAFETY: the caller's promise.
    unsafe { place.read(address, &mut word[..ty.size()]) }?;
    Ok(Constant::read(ty, &word))
}
