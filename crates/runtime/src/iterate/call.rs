//! One kernel's call in a step, kept ready for the same turn of the arrays in later steps.

use std::sync::Arc;

use kernroof_ir::{ArrayId, Constant, Meaning, Program, ScalarId, Type};

use super::job::Job;
use crate::part::Part;
use crate::{Arguments, Error, Executable, Place, Plan};

pub(super) struct Call<'a> {
    part: Option<&'a Part>,
    pub executable: &'a Executable,
    pub arguments: Arguments,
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
    pub fn all(job: Job<'a>, program: &Program, all: &Arguments) -> Result<Vec<Self>, Error> {
        let source = |scalar: ScalarId| match program.kernel.scalars[scalar.0].meaning {
            Meaning::Reduced(ArrayId(at)) => {
                Source::Result(program.kernel.arrays[at].element, all.layouts[at].address)
            }
            _ => Source::Scalar(scalar),
        };
        let mut calls = Vec::new();
        for (at, (executable, arguments)) in job.calls(all).into_iter().enumerate() {
            let linked = job.parts.get(at);
            let changing = (0..arguments.scalars.len()).filter_map(|own| {
                let scalar = linked.map_or(ScalarId(own), |linked| linked.scalars[own]);
                (program.varies(scalar)).then(|| (ScalarId(own), source(scalar)))
            });
            let changing = Vec::from_iter(changing);
            calls.push(Self {
                part: linked.map(|linked| &linked.part),
                plan: executable.plan(&arguments)?,
                moves: (changing.iter()).any(|(own, _)| executable.index_scalars.contains(own)),
                changing,
                executable,
                arguments,
            });
        }
        Ok(calls)
    }

    /// Runs it in the step in which the program has these `scalars`.
    ///
    /// # Safety
    /// As for [`Executable::run`], and a GPU's context is current.
    pub unsafe fn run(&mut self, scalars: &[Constant]) -> Result<(), Error> {
        if !self.changing.is_empty() {
            // SAFETY: the caller's promise.
            unsafe { self.update(scalars) }?;
        }
        // SAFETY: the caller's promise, and the plan is for these arguments.
        unsafe { self.executable.run_plan(&self.plan, &self.arguments) }
    }

    unsafe fn update(&mut self, scalars: &[Constant]) -> Result<(), Error> {
        for &(ScalarId(own), source) in &self.changing {
            let value = &mut self.arguments.scalars[own];
            *value = match source {
                Source::Scalar(scalar) => scalars[scalar.0],
                Source::Result(ty, address) => {
                    // SAFETY: the caller's promise.
                    unsafe { read(ty, address, self.arguments.place) }?.as_argument(value.ty())
                }
            };
        }
        let suitable = self.part.map(|part| part.executable_for(&self.arguments));
        let suitable = suitable.unwrap_or(self.executable);
        if self.moves || !std::ptr::eq(suitable, self.executable) {
            (self.plan, self.executable) = (suitable.plan(&self.arguments)?, suitable);
        }
        Ok(())
    }
}

/// The value of an element, once the work that is queued has finished.
///
/// # Safety
/// It can be read, and a GPU's context is current.
unsafe fn read(ty: Type, address: u64, place: Place) -> Result<Constant, Error> {
    let mut word = [0; 8];
    let bytes = &mut word[..ty.size()];
    // SAFETY: the caller's promise.
    unsafe {
        if let Place::Gpu(gpu) = place {
            gpu.stream.synchronize()?;
            kernroof_cuda::download(bytes, address)?;
        } else {
            bytes.copy_from_slice(std::slice::from_raw_parts(address as *const u8, ty.size()));
        }
    }
    Ok(Constant::read(ty, bytes))
}
