//! A program with the arguments of its first step, and the rule that it follows.

use std::borrow::Cow;
use std::ops::Range;

use kernroof_codegen::gpu::staged::Tape;
use kernroof_codegen::{Rule, Shell};
use kernroof_ir::shortcut::PlacedStep;
use kernroof_ir::{ArrayId, Program, Rotation, Series};
use kernroof_schedule::Processor;

use crate::chain::Chain;
use crate::choice::ColumnLaunch;
use crate::cpu::most_threads;
use crate::levels::{Levels, Passes, Step};
use crate::part::LinkedPart;
use crate::{Arguments, Error, Executable, Lender, Obstacle, indirect};

#[derive(Clone, Copy)]
pub(crate) struct Job<'a> {
    pub executable: &'a Executable,
    pub arguments: &'a Arguments,
    pub rotation: &'a Rotation,
    /// The kernels that run the stages, if the executable has been linked from some.
    pub parts: &'a [LinkedPart],
    pub series: &'a [Series],
    /// How the parts lie on one grid, if a CPU can fuse them.
    pub levels: Option<&'a Levels>,
    /// Or else the runs of them that it can fuse within a step.
    pub within: &'a [Levels],
    /// Or how they lie, if a GPU can fuse them.
    pub chain: Option<&'a Chain>,
    /// Or the runs of them that it takes column by column.
    pub columns: &'a [ColumnLaunch],
    /// The arrays that a run need not leave any values in.
    pub temporaries: &'a [ArrayId],
    /// Only passes through whole steps follow them.
    pub tapes: &'a [Tape],
    pub lender: Option<&'a dyn Lender>,
    /// Whether the inner cells of an array that the next step would only write may end as scratch.
    pub leaves_scratch: bool,
    /// The steps that have been taken since that of the arguments.
    pub done: u64,
}

impl<'a> Job<'a> {
    pub fn new(
        executable: &'a Executable,
        arguments: &'a Arguments,
        rotation: &'a Rotation,
    ) -> Self {
        Self {
            executable,
            arguments,
            rotation,
            parts: &[],
            series: &[],
            levels: None,
            within: &[],
            chain: None,
            columns: &[],
            temporaries: &[],
            tapes: &[],
            lender: None,
            leaves_scratch: true,
            done: 0,
        }
    }

    /// Those of an array in the first step.
    pub fn addresses(self, array: ArrayId) -> Range<u64> {
        self.arguments.addresses(self.executable.kernel(), array)
    }

    /// The results of sums and products of floats that none of its parts reads. Passes may round those
    /// in their own way.
    pub fn watched_sums(self) -> Vec<ArrayId> {
        if self.parts.is_empty() {
            return Vec::new();
        }
        self.placed_step(&self.counting()).watched_sums()
    }

    /// The first step of its `program`.
    pub fn placed_step<'b>(self, program: &'b Program) -> PlacedStep<'b>
    where
        'a: 'b,
    {
        PlacedStep {
            program,
            layouts: &self.arguments.layouts,
            scalars: &self.arguments.scalars,
            temporaries: self.temporaries,
            is_split: false,
        }
    }

    /// Those of the step that follows so many others of its `program`.
    pub fn arguments_after(self, program: &Program, steps: u64) -> Arguments {
        let mut arguments = self.arguments.clone();
        program.count(&self.arguments.scalars, steps, &mut arguments.scalars);
        self.rotation.rotate(&mut arguments.layouts, steps);
        self.wind(&mut arguments, steps);
        arguments
    }

    /// Moves the tapes on by so many steps.
    pub fn wind(self, arguments: &mut Arguments, steps: u64) {
        for &Tape { array, stride } in self.tapes {
            let address = &mut arguments.layouts[array.0].address;
            *address = address.wrapping_add_signed(stride * steps as i64);
        }
    }

    /// The kernels that a step calls, each with its own of the `arguments`.
    pub fn calls(self, arguments: &Arguments) -> Vec<(&'a Executable, Arguments)> {
        if self.parts.is_empty() {
            return vec![(self.executable, arguments.clone())];
        }
        Vec::from_iter(self.parts.iter().map(|linked| linked.call(arguments)))
    }

    /// The calls of its first step, as passes take them. A stage that divides by a scalar which changes
    /// has the kernel for all but extreme values.
    pub fn fused_calls(self) -> Vec<(&'a Executable, Arguments)> {
        let (program, mut calls) = (self.counting(), self.calls(self.arguments));
        for (linked, (executable, _)) in self.parts.iter().zip(&mut calls) {
            if linked.has_changing_divisor(&program) {
                *executable = &linked.part.executable;
            }
        }
        calls
    }

    /// Its [program](Self::program) for all questions but those of the rotation, which is quicker to get.
    pub fn counting(self) -> Cow<'a, Program> {
        match self.series {
            [] => Cow::Borrowed(self.executable.program()),
            _ => Cow::Owned(self.program()),
        }
    }

    pub fn program(self) -> Program {
        Program {
            rotation: self.rotation.clone(),
            series: self.series.to_vec(),
            ..self.executable.program().clone()
        }
    }

    /// Those of its parts that this CPU can fuse, on one grid. No list has more than `most_touches`.
    ///
    /// # Safety
    /// The arrays can be read on the host.
    pub unsafe fn find_passes(self, most_touches: u64) -> Result<Passes, Error> {
        let Processor::Cpu(cpu) = Processor::host(most_threads(self.executable.options.threads))
        else {
            unreachable!("the host is a CPU");
        };
        // SAFETY: the caller's promise.
        self.with_step(|step| unsafe { Passes::of(step, self.temporaries, cpu, most_touches) })
    }

    /// The same for a GPU.
    ///
    /// # Safety
    /// The arrays can be read.
    pub unsafe fn find_chain(self, most_touches: u64) -> Result<Result<Chain, Obstacle>, Error> {
        // SAFETY: the caller's promise.
        self.with_step(|step| unsafe { Chain::of(step, self.temporaries, most_touches) })
    }

    /// Calls `then` with the step that is to be fused.
    fn with_step<T>(self, then: impl FnOnce(Step) -> T) -> T {
        let (program, mut watched_sums) = (&self.program(), self.watched_sums());
        // An extreme divisor makes the rest of a segment plain, and a CPU's segments follow the clock.
        if (self.parts.iter()).any(|linked| linked.has_changing_divisor(program)) {
            watched_sums.clear();
        }
        then(Step {
            program,
            parts: self.parts,
            arguments: self.arguments,
            calls: &self.fused_calls(),
            watched_sums: &watched_sums,
            tapes: self.tapes,
        })
    }

    /// Whether the subscripts that a part takes from data are the same in every step.
    pub fn has_steady_indices(self, linked: &LinkedPart) -> bool {
        let changes = |array: ArrayId| {
            self.executable.written()[array.0] || self.rotation.arrays().any(|at| at == array.0)
        };
        let nests = linked.part.executable.kernel().nests.iter();
        let mut steering = nests.flat_map(|nest| nest.body.steering_arrays());
        !steering.any(|own| changes(linked.arrays[own.0]))
    }

    /// Calls `then` with the job's rule, if it is one, and its shell, if it has borders.
    pub fn with_rule<T>(
        self,
        then: impl FnOnce(&Rule, Option<Shell>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let program = &self.program();
        let first = self.executable.stage_calls(self.arguments).next();
        let is_one_sweep = self.parts.is_empty() && self.executable.single.is_none();
        let Some(mut call) = first.filter(|_| !program.counts() && is_one_sweep) else {
            return Ok(None);
        };
        let clamped;
        if call.nest.body.is_indirect() {
            // One survey serves many steps only if they leave its indices alone.
            let steering = call.nest.body.steering_arrays();
            let turns =
                (self.rotation.cycles().iter().flatten()).any(|array| steering.contains(array));
            let Some(nest) =
                indirect::clamped(call.nest, self.executable.options).filter(|_| !turns)
            else {
                return Ok(None);
            };
            clamped = nest;
            call.nest = &clamped;
        }
        let ruled = call.with_inner_sweep(|sweep, shell| {
            let rule = Rule::new(sweep, program);
            (rule.map(|rule| then(&rule, shell.map(|(shell, _)| shell)))).transpose()
        });
        Ok(ruled?.flatten())
    }
}
