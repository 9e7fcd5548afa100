//! One way of a function, there or back, on the memory of one call.
//!
//! An array's *memory* is numbered by the array that has it in the first step. The names take turns on that.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use kernroof_ir::adjoint::Role;
use kernroof_ir::{ArrayId, Constant, Layout, Series};

use super::checkpoints::{Action, Kept};
use super::derived::Derived;
use super::memory::Reserve;
use super::moves::{Source, Typed};
use super::phase::CompiledPhase;
use super::{Function, Operands};
use crate::loan::ALIGNMENT;
use crate::{Arguments, Error, RunSettings};

pub(super) struct Run<'a> {
    function: &'a Function,
    derived: &'a Derived,
    operands: &'a Operands<'a>,
    progress: &'a mut dyn FnMut() -> ControlFlow<()>,
    /// By array.
    given: Vec<Option<Layout>>,
    memory: Vec<Layout>,
    /// The first byte of the room to work in that has no use yet.
    free: u64,
    loan: u64,
    spare: u64,
    tape: u64,
}

impl<'a> Run<'a> {
    pub fn new(
        function: &'a Function,
        operands: &'a Operands,
        progress: &'a mut dyn FnMut() -> ControlFlow<()>,
    ) -> Result<Self, Error> {
        let (derived, inputs) = (&*function.derived, operands.inputs.iter().cloned());
        let mut given = vec![None; derived.arrays.len()];
        for (array, layout) in function
            .inputs()
            .zip(inputs)
            .chain(function.constants.at(operands.place)?)
        {
            given[array.0] = Some(layout);
        }
        let memory = given.iter().zip(&derived.arrays);
        Ok(Self {
            memory: Vec::from_iter(
                memory.map(|(given, own)| given.as_ref().unwrap_or(&own.form).clone()),
            ),
            free: operands.work.next_multiple_of(ALIGNMENT),
            loan: 0,
            spare: 0,
            tape: 0,
            function,
            derived,
            operands,
            progress,
            given,
        })
    }

    /// # Safety
    /// As for [`Function::forward`].
    pub unsafe fn forward(mut self) -> Result<(), Error> {
        let Function {
            floor,
            definition,
            checkpoints,
            ..
        } = self.function;
        self.lodge(&floor.forward);
        self.loan = self.take(floor.loan);
        let sources = definition
            .settings
            .swap
            .sources(self.memory.len(), checkpoints.steps);
        for (output, layout) in definition.outputs.iter().zip(self.operands.outputs) {
            self.memory[sources[output.0]] = layout.clone();
        }
        // SAFETY: the caller's promise.
        unsafe {
            self.start(|own| own.changes)?;
            if self.derived.plain.is_some() {
                self.function
                    .linked
                    .check(&self.arguments(0), &self.settings(0..checkpoints.steps))?;
            }
            for number in 0..checkpoints.saved {
                let end = (number + 1) * checkpoints.interval();
                self.advance(end - checkpoints.interval()..end)?;
                self.act(Action::Keep(Kept::Saved(number), end))?;
            }
            self.advance(checkpoints.saved * checkpoints.interval()..checkpoints.steps)
        }
    }

    /// # Safety
    /// As for [`Function::backward`].
    pub unsafe fn backward(mut self) -> Result<(), Error> {
        let Function {
            floor, checkpoints, ..
        } = self.function;
        self.lodge(&floor.backward);
        self.lodge(&floor.again);
        self.loan = self.take(floor.loan * u64::from(floor.again.bytes > 0));
        self.spare = self.take(checkpoints.spare * floor.state.bytes);
        self.tape = self.take(checkpoints.taped * floor.tape.bytes);
        // SAFETY: the caller's promise.
        unsafe {
            self.seed()?;
            checkpoints.go_back(|action| self.act(action))?;
            self.hand_over()
        }
    }

    fn take(&mut self, bytes: u64) -> u64 {
        self.free += bytes;
        self.free - bytes
    }

    fn lodge(&mut self, shelf: &super::memory::Shelf) {
        for (array, layout) in shelf.at(self.derived, self.take(shelf.bytes)) {
            self.memory[array.0] = layout;
        }
    }

    fn typed(&self, array: ArrayId, layout: &Layout) -> Typed {
        Typed(layout.clone(), self.derived.arrays[array.0].element)
    }

    /// Gives an array's memory its first values, apart from those that are written before they are read.
    unsafe fn fill(&self, array: ArrayId, source: &Source) -> Result<(), Error> {
        let own = self.typed(array, &self.memory[array.0]);
        let spared = self.derived.arrays[array.0].spared.as_ref();
        // SAFETY: the caller's promise.
        unsafe { own.assign(source, spared, self.operands.place) }
    }

    /// Gives the arrays that are `meant` their first values.
    unsafe fn start(
        &self,
        is_meant: impl Fn(&super::derived::Declared) -> bool,
    ) -> Result<(), Error> {
        let temporaries = &self.function.definition.settings.temporaries;
        for (array, own) in self
            .derived
            .all(|own| own.role == Role::Primal && is_meant(own))
        {
            let given = self.given[array.0]
                .as_ref()
                .map(|layout| self.typed(array, layout));
            let source = given.map_or(Source::Value(own.start), Source::Array);
            if !temporaries.contains(&array) {
                // SAFETY: the caller's promise.
                unsafe { self.fill(array, &source) }?;
            }
        }
        Ok(())
    }

    /// Gives the adjoints the gradients of the outputs, and the caller's memory where they can have it.
    unsafe fn seed(&mut self) -> Result<(), Error> {
        let Function {
            definition,
            checkpoints,
            ..
        } = self.function;
        let sources = definition
            .settings
            .swap
            .sources(self.memory.len(), checkpoints.steps);
        for (array, own) in self
            .derived
            .all(|own| matches!(own.role, Role::Adjoint(_) | Role::Spread))
        {
            let mut source = Source::Value(own.start);
            if let Role::Adjoint(primal) = own.role {
                let mut seeds = definition.outputs.iter().zip(self.operands.outputs);
                let seed = seeds
                    .find(|(output, _)| sources[output.0] == primal.0)
                    .map(|(_, seed)| seed);
                let is_alike = own.element == self.derived.arrays[primal.0].element;
                match (self.gradient(primal).filter(|_| is_alike), seed) {
                    (Some(gradient), _) => self.memory[array.0] = gradient.clone(),
                    (None, Some(seed)) if is_alike && !own.changes => {
                        self.memory[array.0] = seed.clone();
                        continue;
                    }
                    _ => {}
                }
                source = seed.map_or(source, |seed| Source::Array(self.typed(primal, seed)));
            }
            // SAFETY: the caller's promise.
            unsafe { self.fill(array, &source) }?;
        }
        Ok(())
    }

    fn gradient(&self, array: ArrayId) -> Option<&'a Layout> {
        let at = self
            .function
            .definition
            .wanted
            .iter()
            .position(|&own| own == array)?;
        self.operands.gradients.get(at)
    }

    /// Writes the gradients that are not an adjoint's own memory.
    unsafe fn hand_over(&self) -> Result<(), Error> {
        for (&array, gradient) in self
            .function
            .definition
            .wanted
            .iter()
            .zip(self.operands.gradients)
        {
            let adjoint = self
                .derived
                .all(|own| own.role == Role::Adjoint(array))
                .next();
            let source = match adjoint {
                Some((adjoint, _)) if self.memory[adjoint.0] == *gradient => continue,
                Some((adjoint, _)) => Source::Array(self.typed(adjoint, &self.memory[adjoint.0])),
                None => Source::Value(Constant::from_integer(
                    self.derived.arrays[array.0].element,
                    0,
                )),
            };
            // SAFETY: the caller's promise.
            unsafe {
                self.typed(array, gradient)
                    .assign(&source, None, self.operands.place)
            }?;
        }
        Ok(())
    }

    unsafe fn act(&mut self, action: Action) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match action {
                Action::Restore(..) if self.derived.taping.is_empty() => Ok(()),
                Action::Restore(Kept::Given, _) => self.start(|own| own.carries),
                Action::Restore(kept, step) => self.copy_state(kept, step, false),
                Action::Keep(kept, step) => self.copy_state(kept, step, true),
                Action::Advance(steps) => self.advance(steps),
                Action::Reverse(steps) => self.reverse(steps),
            }
        }
    }

    /// Between the arrays before that `step` and where they are `kept`.
    unsafe fn copy_state(&self, kept: Kept, step: u64, keeps: bool) -> Result<(), Error> {
        let (state, layouts) = (&self.function.floor.state, self.layouts(step, 0));
        let address = match kept {
            Kept::Saved(number) => {
                self.operands.saved.next_multiple_of(ALIGNMENT) + number * state.bytes
            }
            Kept::Spare(number) => self.spare + number * state.bytes,
            Kept::Given => return Ok(()),
        };
        for (array, kept) in state.at(self.derived, address) {
            let [current, kept] =
                [&layouts[array.0], &kept].map(|layout| self.typed(array, layout));
            let (to, from) = if keeps {
                (kept, current)
            } else {
                (current, kept)
            };
            // SAFETY: the caller's promise.
            unsafe { to.assign(&Source::Array(from), None, self.operands.place) }?;
        }
        Ok(())
    }

    unsafe fn advance(&mut self, steps: Range<u64>) -> Result<(), Error> {
        if let Some(plain) = &self.derived.plain {
            // SAFETY: the caller's promise.
            return (steps.into_iter()).try_for_each(|step| unsafe {
                self.step(plain, step, self.layouts(step, 0), false)
            });
        }
        let (arguments, settings) = (self.arguments(steps.start), self.settings(steps));
        // SAFETY: the caller's promise.
        let taken = unsafe {
            (self.function.linked).iterate(&arguments, &settings, |_| (self.progress)())
        }?;
        if taken < settings.count {
            Err(Error::Stopped)
        } else {
            Ok(())
        }
    }

    unsafe fn reverse(&mut self, steps: Range<u64>) -> Result<(), Error> {
        let Derived {
            taping, backward, ..
        } = self.derived;
        for step in steps.clone().filter(|_| !taping.is_empty()) {
            // SAFETY: the caller's promise.
            unsafe { self.step(taping, step, self.layouts(step, step - steps.start), false) }?;
        }
        for step in steps.clone().rev() {
            let mut layouts = self.layouts(step, step - steps.start);
            // The way back reads such an array only where it still has its given values.
            for (array, _) in self
                .derived
                .all(|own| own.role == Role::Primal && own.changes)
            {
                layouts[array.0] = self.given[array.0].clone().unwrap_or_default();
            }
            let is_first = step + 1 == self.function.checkpoints.steps;
            // SAFETY: the caller's promise.
            unsafe { self.step(backward, step, layouts, is_first) }?;
        }
        Ok(())
    }

    unsafe fn step(
        &mut self,
        phases: &[CompiledPhase],
        step: u64,
        layouts: Vec<Layout>,
        is_first: bool,
    ) -> Result<(), Error> {
        let scalars = self.scalars(step);
        for phase in phases {
            // SAFETY: the caller's promise.
            unsafe { phase.run(&layouts, &scalars, self.operands.place, is_first) }?;
        }
        if (self.progress)().is_break() {
            Err(Error::Stopped)
        } else {
            Ok(())
        }
    }

    /// Those of all arrays in that `step`, which has this `place` on the tape.
    fn layouts(&self, step: u64, place: u64) -> Vec<Layout> {
        let Function {
            floor, definition, ..
        } = self.function;
        let sources = definition.settings.swap.sources(self.memory.len(), step);
        let layout = |(array, own): (ArrayId, &super::derived::Declared)| {
            let (primal, memory) = match own.role {
                Role::Adjoint(primal) => {
                    let source = Role::Adjoint(ArrayId(sources[primal.0]));
                    let mut adjoints = self.derived.all(|other| other.role == source);
                    (
                        primal,
                        adjoints.next().map_or(array, |(adjoint, _)| adjoint).0,
                    )
                }
                _ => (array, sources[array.0]),
            };
            let layout = &self.memory[memory];
            let held = (primal.0.checked_sub(definition.forms.len()))
                .and_then(|at| definition.held.get(at));
            match held.and_then(|own| own.steps.as_ref()) {
                Some(steps) => Layout {
                    address: layout.address_of(&[(steps.start + step) as i64]) as u64,
                    ..Layout::default()
                },
                None => layout.clone(),
            }
        };
        let mut layouts = Vec::from_iter(self.derived.all(|_| true).map(layout));
        for (array, layout) in floor
            .tape
            .at(self.derived, self.tape + place * floor.tape.bytes)
        {
            layouts[array.0] = layout;
        }
        for [alias, result] in &definition.aliases {
            layouts[alias.0].address = layouts[result.0].address;
        }
        layouts
    }

    fn scalars(&self, step: u64) -> Vec<Constant> {
        let (first, program) = (&self.function.definition.scalars, &self.function.program);
        let mut scalars = first.clone();
        if step < self.function.checkpoints.steps {
            program.count(first, step, &mut scalars);
        }
        scalars
    }

    /// Those of the linked kernels in that `step`.
    fn arguments(&self, step: u64) -> Arguments {
        let mut layouts = self.layouts(step, 0);
        layouts.truncate(self.function.definition.forms.len());
        Arguments {
            layouts,
            scalars: self.scalars(step),
            place: self.operands.place,
        }
    }

    fn settings(&self, steps: Range<u64>) -> RunSettings {
        let whole = &self.function.definition.settings;
        let series = whole.series.iter().map(|Series { scalar, values }| Series {
            scalar: *scalar,
            values: values[steps.start as usize..steps.end as usize].into(),
        });
        RunSettings {
            count: steps.end - steps.start,
            series: series.collect(),
            lender: Some(Arc::new(Reserve {
                address: self.loan,
                bytes: self.function.floor.loan,
            })),
            ..whole.clone()
        }
    }
}
