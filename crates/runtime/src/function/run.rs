//! One way of a function, there or back, on the memory of one call.

use std::ops::ControlFlow;

use kernroof_ir::adjoint::Role;
use kernroof_ir::{ArrayId, Constant, Layout};

use super::checkpoints::{Action, Kept};
use super::derived::Derived;
use super::memory::Reserve;
use super::moves::{Source, Typed};
use super::steps::Steps;
use super::{Function, Operands};
use crate::Error;
use crate::loan::ALIGNMENT;

pub(super) struct Run<'a> {
    function: &'a Function,
    derived: &'a Derived,
    operands: &'a Operands<'a>,
    steps: Steps<'a>,
    /// The first byte of the room to work in that has no use yet.
    free: u64,
    spare: u64,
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
        Ok(Self {
            steps: Steps::new(function, given, operands.place, progress),
            free: operands.work.next_multiple_of(ALIGNMENT),
            spare: 0,
            function,
            derived,
            operands,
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
        self.steps.loan = self.reserve(floor.loan);
        let sources = definition
            .settings
            .swap
            .sources(self.steps.memory.len(), checkpoints.steps);
        for (output, layout) in definition.outputs.iter().zip(self.operands.outputs) {
            self.steps.memory[sources[output.0]] = layout.clone();
        }
        // SAFETY: the caller's promise.
        unsafe {
            self.start(|own| own.changes)?;
            if self.derived.is_linked && checkpoints.saved == 0 {
                return self.steps.iterate(0..checkpoints.steps);
            }
            self.steps.check()?;
            for number in 0..checkpoints.saved {
                let end = (number + 1) * checkpoints.interval();
                self.steps.advance(end - checkpoints.interval()..end)?;
                self.act(Action::Keep(Kept::Saved(number), end))?;
            }
            self.steps
                .advance(checkpoints.saved * checkpoints.interval()..checkpoints.steps)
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
        self.steps.taping_loan = self.reserve(floor.taping_loan);
        self.spare = self.take(checkpoints.spare * floor.state.bytes);
        self.steps.loan = self.reserve(floor.tape_bytes(*checkpoints));
        // SAFETY: the caller's promise.
        unsafe {
            self.seed()?;
            checkpoints.go_back(|action| self.act(action))?;
            self.steps.close()?;
            self.hand_over()
        }
    }

    fn take(&mut self, bytes: u64) -> u64 {
        self.free += bytes;
        self.free - bytes
    }

    fn reserve(&mut self, bytes: u64) -> Reserve {
        let address = self.take(bytes);
        Reserve { address, bytes }
    }

    fn lodge(&mut self, shelf: &super::memory::Shelf) {
        for (array, layout) in shelf.at(self.derived, self.take(shelf.bytes)) {
            self.steps.memory[array.0] = layout;
        }
    }

    fn typed(&self, array: ArrayId, layout: &Layout) -> Typed {
        Typed(layout.clone(), self.derived.arrays[array.0].element)
    }

    /// Gives an array's memory its first values, apart from those that are written before they are read.
    unsafe fn fill(&self, array: ArrayId, source: &Source) -> Result<(), Error> {
        let own = self.typed(array, &self.steps.memory[array.0]);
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
            let given = self.steps.given[array.0]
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
            .sources(self.steps.memory.len(), checkpoints.steps);
        for (array, own) in self
            .derived
            .all(|own| matches!(own.role, Role::Adjoint(_) | Role::Spread | Role::Total))
        {
            let mut source = Source::Value(own.start);
            if let Role::Adjoint(primal) = own.role {
                let mut seeds = definition.outputs.iter().zip(self.operands.outputs);
                let seed = seeds
                    .find(|(output, _)| sources[output.0] == primal.0)
                    .map(|(_, seed)| seed);
                let is_alike = own.element == self.derived.arrays[primal.0].element;
                match (self.gradient(primal).filter(|_| is_alike), seed) {
                    (Some(gradient), _) => self.steps.memory[array.0] = gradient.clone(),
                    (None, Some(seed)) if is_alike && !own.changes => {
                        self.steps.memory[array.0] = seed.clone();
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
                Some((adjoint, _)) if self.steps.memory[adjoint.0] == *gradient => continue,
                Some((adjoint, _)) => {
                    Source::Array(self.typed(adjoint, &self.steps.memory[adjoint.0]))
                }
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
                Action::Restore(..) if self.derived.taping.is_none() => Ok(()),
                Action::Restore(Kept::Given, _) => self.start(|own| own.carries),
                Action::Restore(kept, step) => self.copy_state(kept, step, false),
                Action::Keep(kept, step) => self.copy_state(kept, step, true),
                Action::Advance(steps) => self.steps.advance(steps),
                Action::Reverse(steps) => self.steps.reverse(steps),
            }
        }
    }

    /// Between the arrays before that `step` and where they are `kept`.
    unsafe fn copy_state(&self, kept: Kept, step: u64, keeps: bool) -> Result<(), Error> {
        let (state, layouts) = (&self.function.floor.state, self.steps.layouts(step, 0));
        let address = match kept {
            // A framework may copy the saved bytes, so no offset may follow from their address.
            Kept::Saved(number) => self.operands.saved + number * state.bytes,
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
}
