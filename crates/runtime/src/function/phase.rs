//! One phase of a derived step, ready to run on some of the step's arrays.
//!
//! Entries that read one element in the way there all add to its adjoint in the way back. A CPU takes those
//! in order. A GPU takes them in *turns*, each of which has entries that do not meet.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use kernroof_ir::adjoint::{Phase, Step};
use kernroof_ir::{ArrayId, Layout, ScalarId};

use crate::buffer::Buffer;
use crate::part::LinkedPart;
use crate::plan::PlannedStage;
use crate::{ArgumentError, Arguments, Error, Executable, Options, Part, Place};

pub(super) struct CompiledPhase {
    executable: Arc<Executable>,
    arrays: Vec<ArrayId>,
    scalars: Vec<ScalarId>,
    /// If it scatters.
    in_turns: Option<InTurns>,
}

struct InTurns {
    /// It takes the counters of its cells from a further array.
    executable: Executable,
    /// Whether the same entries meet in every step.
    is_steady: bool,
    last: Mutex<Option<Turns>>,
}

struct Turns {
    /// For each, the counters of its cells.
    counters: Vec<Vec<i64>>,
    /// All of those, unless there is only one turn.
    listed: Option<Buffer>,
    place: Option<kernroof_cuda::Device>,
}

impl CompiledPhase {
    /// One of the way there.
    pub fn new(step: &Step, phase: &Phase, threads: Option<usize>) -> Self {
        let (program, arrays, scalars) = step.program(std::slice::from_ref(phase), &[]);
        let options = Options {
            threads,
            trusts_lists: phase.trusts_lists,
            ..Options::default()
        };
        Self {
            executable: Executable::of(program, options).into(),
            arrays,
            scalars,
            in_turns: None,
        }
    }

    /// One of the way back, where these arrays `change` from step to step.
    pub fn backward(
        step: &Step,
        phase: &Phase,
        threads: Option<usize>,
        changes: impl Fn(ArrayId) -> bool,
    ) -> Self {
        let (mut own, body) = (Self::new(step, phase, threads), &phase.nest.body);
        if body.touches().iter().any(|touch| touch.is_store) {
            let options = Options {
                trusts_lists: true,
                ..own.executable.options
            };
            own.in_turns = Some(InTurns {
                executable: Executable::new(own.executable.kernel().with_listed_cells(), options),
                is_steady: body.meets_alike(changes, |scalar| step.varies(scalar)),
                last: Mutex::default(),
            });
        }
        own
    }

    /// As a part of a program that has these of the step's `arrays` and `scalars`.
    pub fn part(&self, arrays: &[ArrayId], scalars: &[ScalarId]) -> LinkedPart {
        let array = |own| ArrayId(arrays.partition_point(|other| other < own));
        let scalar = |own| ScalarId(scalars.partition_point(|other| other < own));
        LinkedPart {
            part: Part {
                executable: self.executable.clone(),
                true_quotients: None,
                names: HashMap::new(),
            },
            arrays: self.arrays.iter().map(array).collect(),
            scalars: self.scalars.iter().map(scalar).collect(),
        }
    }

    /// `is_first` in a run, it looks at its lists anew.
    ///
    /// # Safety
    /// As for [`Executable::run`], with the arguments of the whole `step`.
    pub unsafe fn run(&self, step: &Arguments, is_first: bool) -> Result<(), Error> {
        let mut arguments = step.select(&self.arrays, &self.scalars);
        let (Some(in_turns), Place::Gpu(gpu)) = (&self.in_turns, step.place) else {
            // SAFETY: the caller's promise.
            return unsafe { self.executable.run(&arguments) };
        };
        let mut last = in_turns.last.lock().unwrap_or_else(PoisonError::into_inner);
        let _context = gpu.context.enter()?;
        if (is_first || !in_turns.is_steady) && !gpu.stream.is_capturing()? {
            // SAFETY: the caller's promise.
            unsafe { self.find_turns(&arguments, &mut last) }?;
        } else if !in_turns.is_steady {
            *last = None;
        }
        let kernel = self.executable.kernel();
        let turns = last.as_ref().ok_or_else(|| ArgumentError::UnknownTurns {
            kernel: kernel.name.clone(),
        })?;
        let Some(listed) = &turns.listed else {
            // SAFETY: the caller's promise.
            return unsafe { self.executable.run(&arguments) };
        };
        let (loops, mut address) = (kernel.nests[0].loops.len() as i64, listed.address());
        for counters in &turns.counters {
            let shape = [counters.len() as i64 / loops, loops];
            arguments
                .layouts
                .push(Layout::row_major(address, &shape, 8));
            // SAFETY: the caller's promise, and the buffer stays until a survey has waited for the stream.
            unsafe { in_turns.executable.run(&arguments) }?;
            arguments.layouts.pop();
            address += 8 * counters.len() as u64;
        }
        Ok(())
    }

    /// Keeps the `last` if they are the same, since a graph may have been captured with them.
    unsafe fn find_turns(
        &self,
        arguments: &Arguments,
        last: &mut Option<Turns>,
    ) -> Result<(), Error> {
        let (plan, mut counters) = (self.executable.plan(arguments)?, Vec::new());
        for (stage, call) in plan
            .stages
            .iter()
            .zip(self.executable.stage_calls(arguments))
        {
            if let PlannedStage::Indirect(list) = stage {
                // SAFETY: the caller's promise.
                counters = unsafe { list.turns(call) }?;
            }
        }
        let place = arguments.place.device();
        if last
            .as_ref()
            .is_some_and(|last| (&last.counters, last.place) == (&counters, place))
        {
            return Ok(());
        }
        let mut listed = None;
        if counters.len() > 1 {
            let bytes = Vec::from_iter(counters.iter().flatten().flat_map(|own| own.to_le_bytes()));
            listed
                .insert(Buffer::new(arguments.place, bytes.len(), 0)?)
                .write(&bytes)?;
        }
        *last = Some(Turns {
            counters,
            listed,
            place,
        });
        Ok(())
    }
}
