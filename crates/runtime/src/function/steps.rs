//! Takes some steps of a function, there or back: fused as far as that goes, and the rest phase by phase.
//!
//! An array's *memory* is numbered by the array that has it in the first step. The names take turns on that.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use kernroof_ir::adjoint::Role;
use kernroof_ir::{ArrayId, Constant, Layout, Series};

use super::Function;
use super::derived::{Declared, Derived};
use super::memory::Reserve;
use super::way::{Stretch, Way};
use crate::iterate::{Job, Stretches};
use crate::{Arguments, Error, Place, RunSettings};

/// No more steps have their scalars listed at once.
const MOST_STEPS: u64 = 1 << 12;

pub(super) struct Steps<'a> {
    function: &'a Function,
    derived: &'a Derived,
    place: Place,
    progress: &'a mut dyn FnMut() -> ControlFlow<()>,
    /// By array.
    pub given: Vec<Option<Layout>>,
    pub memory: Vec<Layout>,
    /// What steps that do not tape may borrow. It has the tape at other times.
    pub loan: Reserve,
    /// What the others may.
    pub taping_loan: Reserve,
    /// By direction, once they have been looked for.
    passes: [Option<Option<Arc<Stretches>>>; 3],
    /// Whether the phases of the way back have looked at their lists.
    knows_lists: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Direction {
    Forward,
    Taping,
    Backward,
}

/// Steps in one direction. The first of them has the start of the tape.
#[derive(Clone, Copy)]
struct Leg<'a> {
    way: &'a Way,
    direction: Direction,
    first: u64,
    count: u64,
}

impl Leg<'_> {
    /// The step that is taken after so many others.
    fn step(self, taken: u64) -> u64 {
        match self.direction {
            Direction::Backward => self.first + self.count - 1 - taken,
            _ => self.first + taken,
        }
    }
}

impl<'a> Steps<'a> {
    pub fn new(
        function: &'a Function,
        given: Vec<Option<Layout>>,
        place: Place,
        progress: &'a mut dyn FnMut() -> ControlFlow<()>,
    ) -> Self {
        let arrays = given.iter().zip(&function.derived.arrays);
        Self {
            memory: Vec::from_iter(
                arrays.map(|(given, own)| given.as_ref().unwrap_or(&own.form).clone()),
            ),
            derived: &function.derived,
            taping_loan: Reserve::default(),
            loan: Reserve::default(),
            passes: Default::default(),
            knows_lists: false,
            function,
            given,
            place,
            progress,
        }
    }

    /// Makes the checks of a whole run.
    ///
    /// # Safety
    /// All arrays have their memory. That holds for the other unsafe functions too.
    pub unsafe fn check(&self) -> Result<(), Error> {
        let settings = self.settings(0..self.function.checkpoints.steps);
        // SAFETY: the caller's promise.
        unsafe { self.function.linked.check(&self.arguments(0), &settings) }
    }

    /// As a run of the linked kernels.
    pub unsafe fn iterate(&mut self, steps: Range<u64>) -> Result<(), Error> {
        let (arguments, settings) = (self.arguments(steps.start), self.settings(steps));
        // SAFETY: the caller's promise.
        let taken = unsafe {
            (self.function.linked).iterate(&arguments, &settings, |_| (self.progress)())
        }?;
        (taken == settings.count)
            .then_some(())
            .ok_or(Error::Stopped)
    }

    pub unsafe fn advance(&mut self, steps: Range<u64>) -> Result<(), Error> {
        let leg = self.leg(Direction::Forward, &steps);
        // SAFETY: the caller's promise.
        unsafe {
            match leg {
                Some(leg) if !self.derived.is_linked || self.passes(leg)?.is_some() => {
                    self.take(leg)
                }
                _ => self.iterate(steps),
            }
        }
    }

    /// Tapes these steps, and goes back through them.
    pub unsafe fn reverse(&mut self, steps: Range<u64>) -> Result<(), Error> {
        let legs = [Direction::Taping, Direction::Backward].map(|own| self.leg(own, &steps));
        // SAFETY: the caller's promise.
        (legs.into_iter().flatten()).try_for_each(|leg| unsafe { self.take(leg) })
    }

    /// Sums the totals, once the way back has reached the start.
    pub unsafe fn close(&self) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        (self.derived.closing.iter())
            .try_for_each(|phase| unsafe { phase.run(&self.all_arguments(0, 0), false) })
    }

    fn leg(&self, direction: Direction, steps: &Range<u64>) -> Option<Leg<'a>> {
        let way = match direction {
            Direction::Forward => self.derived.forward.as_ref(),
            Direction::Taping => self.derived.taping.as_ref(),
            Direction::Backward => Some(&self.derived.backward),
        };
        way.map(|way| Leg {
            way,
            direction,
            first: steps.start,
            count: steps.end - steps.start,
        })
    }

    unsafe fn take(&mut self, leg: Leg) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        let (passes, mut taken) = (unsafe { self.passes(leg) }?, 0);
        while taken < leg.count {
            let mut end = leg.count;
            if let Some(passes) = passes.as_ref().filter(|_| taken + 1 < end) {
                end = end.min(taken + passes.most_steps.min(MOST_STEPS));
                let count = end - taken;
                // SAFETY: the caller's promise, and the way there has checked the lists.
                taken +=
                    self.with_job(leg, taken..end, |job| unsafe { passes.advance(job, count) })?;
                self.look_up()?;
            }
            for taken in taken..end {
                // SAFETY: the caller's promise.
                unsafe { self.step(leg, taken) }?;
                self.look_up()?;
            }
            taken = end;
        }
        Ok(())
    }

    /// Those for all legs in its direction, if a pass can have whole steps.
    unsafe fn passes(&mut self, leg: Leg) -> Result<Option<Arc<Stretches>>, Error> {
        let (at, checkpoints) = (leg.direction as usize, self.function.checkpoints);
        // Another kind of device would need other loans and temporaries.
        let may_fuse = leg.way.may_fuse && self.place.target() == self.function.definition.target;
        if self.passes[at].is_none() && leg.count > 1 && may_fuse {
            let each = match leg.direction {
                Direction::Forward => checkpoints.interval(),
                _ => checkpoints.taped,
            };
            // SAFETY: the caller's promise.
            let find = |job: Job| unsafe { Stretches::new(job, each, checkpoints.steps) };
            self.passes[at] = Some(self.with_job(leg, 0..2, find)?.map(Arc::new));
        }
        Ok(self.passes[at].clone().flatten())
    }

    /// For at least two steps of a `leg`, by the number of those that are taken before.
    fn with_job<T>(&self, leg: Leg, steps: Range<u64>, then: impl FnOnce(Job) -> T) -> T {
        let stretch = Stretch {
            arguments: [0, 1].map(|ahead| self.arguments_on(leg, steps.start + ahead)),
            scalars: steps.map(|taken| self.scalars(leg.step(taken))).collect(),
            varies: &|scalar| self.function.program.varies(scalar),
            lender: Arc::new(match leg.direction {
                Direction::Forward => self.loan,
                _ => self.taping_loan,
            }),
        };
        leg.way.with_job(stretch, then)
    }

    /// Runs the phases of the step that follows so many `taken` ones.
    unsafe fn step(&mut self, leg: Leg, taken: u64) -> Result<(), Error> {
        let arguments = self.arguments_on(leg, taken);
        let is_first =
            leg.direction == Direction::Backward && !std::mem::replace(&mut self.knows_lists, true);
        // SAFETY: the caller's promise.
        (leg.way.phases.iter()).try_for_each(|phase| unsafe { phase.run(&arguments, is_first) })
    }

    fn look_up(&mut self) -> Result<(), Error> {
        ((self.progress)().is_continue().then_some(())).ok_or(Error::Stopped)
    }

    fn arguments_on(&self, leg: Leg, taken: u64) -> Arguments {
        let step = leg.step(taken);
        let mut arguments = self.all_arguments(step, step - leg.first);
        if leg.direction == Direction::Backward {
            // It reads such an array only where that still has its given values.
            for (array, _) in self
                .derived
                .all(|own| own.role == Role::Primal && own.changes)
            {
                arguments.layouts[array.0] = self.given[array.0].clone().unwrap_or_default();
            }
        }
        arguments
    }

    /// With the [layouts](Self::layouts) of all arrays.
    fn all_arguments(&self, step: u64, place: u64) -> Arguments {
        Arguments {
            layouts: self.layouts(step, place),
            scalars: self.scalars(step),
            place: self.place,
        }
    }

    /// Those of all arrays in that `step`, which has this `place` on the tape.
    pub fn layouts(&self, step: u64, place: u64) -> Vec<Layout> {
        let Function {
            floor, definition, ..
        } = self.function;
        let sources = definition.settings.swap.sources(self.memory.len(), step);
        let layout = |(array, own): (ArrayId, &Declared)| {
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
            .at(self.derived, self.loan.address + place * floor.tape.bytes)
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
        let mut arguments = self.all_arguments(step, 0);
        (arguments.layouts).truncate(self.function.definition.forms.len());
        arguments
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
            lender: Some(Arc::new(self.loan)),
            ..whole.clone()
        }
    }
}
