//! Linked kernels as a function that changes none of its arguments, with its gradient.
//!
//! The caller brings all memory, whose sizes are known beforehand: that of the results, what the way there
//! *saves* for the way back, and room to work in. So a framework can own all of it, and capture it in a graph.

mod checkpoints;
mod derived;
mod memory;
mod moves;
mod phase;
mod run;
mod steps;
mod way;

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use kernroof_ir::{ArrayId, Constant, Layout, Program, Type};

use self::checkpoints::Checkpoints;
use self::derived::Derived;
pub use self::memory::Constants;
use self::memory::Floor;
use self::run::Run;
use crate::iterate::LEAST_GPU_STEPS;
use crate::memo::Memo;
use crate::{ArgumentError, Arguments, Error, Linked, Place, RunSettings, Target};

/// A scalar that an array gives.
#[derive(Clone, Debug)]
pub struct Held {
    /// That of the scalar.
    pub name: String,
    /// That of the array.
    pub element: Type,
    /// If it has a value for each step: the index of the first, and its length. Otherwise it has no axis.
    pub steps: Option<Range<u64>>,
}

/// What a function is made for. The arrays of `held` are numbered after those of the kernels.
#[derive(Clone, Debug)]
pub struct Definition {
    /// By array of the kernels: its shape, and the order of its axes.
    pub forms: Vec<Layout>,
    /// Those of the first step. Any value will do for one that is held.
    pub scalars: Vec<Constant>,
    /// The scalars that arrays give.
    pub held: Vec<Held>,
    /// Arrays of one element, each with the result of a reduction that it is.
    pub aliases: Vec<[ArrayId; 2]>,
    /// The arrays that have first values. The others start as zeros, or as their reduction does.
    pub given: Vec<ArrayId>,
    /// Those whose last values are the results.
    pub outputs: Vec<ArrayId>,
    /// Those among the given that get a gradient.
    pub wanted: Vec<ArrayId>,
    /// The steps.
    pub settings: RunSettings,
    /// The most bytes to save and to work in.
    pub memory: u64,
    /// Whether to refuse a function that needs more, and not just to take the least.
    pub is_memory_strict: bool,
    /// Where it is likely to run.
    pub target: Target,
}

/// The bytes that a caller brings.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// From the way there to the way back.
    pub saved: u64,
    /// For the way there.
    pub forward: u64,
    /// For the way back.
    pub backward: u64,
}

/// The memory of one way.
pub struct Operands<'a> {
    /// For each given array that is not among the constants.
    pub inputs: &'a [Layout],
    /// For each output: its values, or on the way back its gradient.
    pub outputs: &'a [Layout],
    /// On the way back, for each wanted array.
    pub gradients: &'a [Layout],
    /// The address of what is saved.
    pub saved: u64,
    /// That of the room to work in.
    pub work: u64,
    /// Where all are.
    pub place: Place,
}

/// A function for arrays of some shapes, and scalars of some values.
pub struct Function {
    linked: Arc<Linked>,
    /// With its rotation and series.
    program: Program,
    definition: Definition,
    constants: Constants,
    derived: Arc<Derived>,
    checkpoints: Checkpoints,
    floor: Floor,
}

/// What the functions of some kernels have in common, if their arrays have the same shapes.
pub struct Derivations {
    linked: Arc<Linked>,
    known: Memo<String, Arc<Derived>>,
}

impl Derivations {
    /// There are none yet.
    pub fn of(linked: Arc<Linked>) -> Self {
        let known = Memo::new(64);
        Self { linked, known }
    }
}

impl Definition {
    /// Whether it has as many steps as a GPU fuses at least. A CPU gains little with fewer.
    fn may_fuse(&self) -> bool {
        self.settings.count >= LEAST_GPU_STEPS
    }

    fn may_fuse_on_gpu(&self) -> bool {
        self.target == Target::Gpu && self.may_fuse()
    }

    /// The array whose memory this one has.
    fn real(&self, array: ArrayId) -> ArrayId {
        let alias = self.aliases.iter().find(|[alias, _]| *alias == array);
        alias.map_or(array, |&[_, result]| result)
    }
}

impl Function {
    /// Checks the shapes, and derives the way back if a gradient is wanted. It compiles nothing yet.
    pub fn new(
        Derivations { linked, known }: &Derivations,
        definition: Definition,
        constants: Constants,
    ) -> Result<Self, Error> {
        let program = Program {
            rotation: definition.settings.swap.clone(),
            series: definition.settings.series.clone(),
            ..linked.whole().program().clone()
        };
        let arguments = Arguments {
            layouts: definition.forms.clone(),
            scalars: definition.scalars.clone(),
            place: Place::Host,
        };
        check(linked, &program, &definition, &arguments)?;
        let kernels = Derived::kernels(linked, &program, &definition, &arguments);
        let derive = || Derived::new(linked, &program, &definition, &kernels).map(Arc::new);
        let derived = known.get_or_make(Derived::key(linked, &definition, &kernels), derive)?;
        let floor = Floor::new(&derived, &definition);
        let checkpoints = floor.checkpoints(&derived, &definition);
        let function = Self {
            linked: linked.clone(),
            program,
            definition,
            constants,
            derived,
            checkpoints,
            floor,
        };
        let (
            Sizes {
                saved,
                forward,
                backward,
            },
            memory,
        ) = (function.sizes(), function.definition.memory);
        let least = saved + forward.max(backward);
        if function.definition.is_memory_strict && least > memory {
            return Err(ArgumentError::Budget { memory, least }.into());
        }
        Ok(function)
    }

    /// What it was made for.
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    /// The given arrays that each call brings.
    pub fn inputs(&self) -> impl Iterator<Item = ArrayId> {
        (self.definition.given.iter().copied()).filter(|&array| !self.constants.has(array))
    }

    /// A dense layout of `array`, with the order of its axes, and the type of its elements.
    pub fn form(&self, array: ArrayId) -> (&Layout, Type) {
        let declared = &self.derived.arrays[array.0];
        (&declared.form, declared.element)
    }

    /// The memory that it needs.
    pub fn sizes(&self) -> Sizes {
        self.floor.sizes(self.checkpoints)
    }

    /// Writes the outputs and what is saved. `progress` may stop it between steps.
    ///
    /// # Safety
    /// The operands are alive, and have their forms' shapes and types and the [sizes](Self::sizes). Only
    /// inputs overlap.
    pub unsafe fn forward(
        &self,
        operands: &Operands,
        progress: &mut dyn FnMut() -> ControlFlow<()>,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { Run::new(self, operands, progress)?.forward() }
    }

    /// Writes the gradients, from those of the outputs, and from the inputs and what was saved for them.
    ///
    /// # Safety
    /// As for [`Self::forward`].
    pub unsafe fn backward(
        &self,
        operands: &Operands,
        progress: &mut dyn FnMut() -> ControlFlow<()>,
    ) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { Run::new(self, operands, progress)?.backward() }
    }
}

fn check(
    linked: &Linked,
    program: &Program,
    definition: &Definition,
    arguments: &Arguments,
) -> Result<(), ArgumentError> {
    let (whole, kernel) = (linked.whole(), linked.whole().kernel());
    whole.check_signature(arguments)?;
    crate::iterate::check_series(program, definition.settings.count)?;
    arguments.check_layouts(kernel)?;
    for part in &linked.parts {
        part.arguments(arguments)
            .check_layouts(&part.part.renamed().kernel)?;
    }
    for pair in definition
        .settings
        .swap
        .cycles()
        .iter()
        .flat_map(|cycle| cycle.windows(2))
    {
        let [expected, found] = [pair[0], pair[1]].map(|own| definition.forms[own.0].shape.clone());
        let [other, field] = [pair[0], pair[1]].map(|own| kernel.arrays[own.0].name.clone());
        if expected != found {
            return Err(ArgumentError::UnequalShapes {
                field,
                other,
                expected,
                found,
            });
        }
    }
    for (at, scalar) in kernel.scalars.iter().enumerate() {
        let Some(held) = definition.held.iter().find(|own| own.name == scalar.name) else {
            continue;
        };
        let reason = match scalar.meaning {
            _ if whole.index_scalars.contains(&kernroof_ir::ScalarId(at)) => "chooses cells",
            kernroof_ir::Meaning::Excess => continue,
            kernroof_ir::Meaning::Value if scalar.ty.is_float() || !held.element.is_float() => {
                continue;
            }
            kernroof_ir::Meaning::Value => "is an integer, and its array has floats",
            kernroof_ir::Meaning::Part(_) => "is complex",
            _ => "counts the steps",
        };
        return Err(ArgumentError::Held {
            name: scalar.name.clone(),
            reason,
        });
    }
    Ok(())
}
