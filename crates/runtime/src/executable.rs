//! A kernel that can be called, with the plans and code that its calls have needed so far.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use kernroof_codegen::Sweep;
use kernroof_codegen::indirect::SCHEDULE;
use kernroof_ir::{
    ArrayId, Border, Dependences, Kernel, Nest, Placement, Program, Rotation, ScalarId,
};
use kernroof_schedule::{GpuSweep, Winners};
use smallvec::SmallVec;

use crate::borders::{Rim, Split};
use crate::memo::Memo;
use crate::{ArgumentError, Arguments, Error, Place, cpu, gpu, indirect, iterate};

/// Schedules look at addresses only modulo this: a GPU's cache line.
pub(crate) const ALIGNMENT: u64 = 128;

const MAX_PLANS: usize = 1024;

/// A kind of device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The host's processor.
    Cpu,
    /// An NVIDIA GPU.
    Gpu,
}

/// Restrictions on how a kernel runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Refuses arrays on any other kind of device.
    pub target: Option<Target>,
    /// The most threads to use on a CPU, in place of [`crate::threads::available`].
    pub threads: Option<usize>,
    /// Checks an index list only when its address is new, and lets a GPU run cells that meet.
    pub trusts_lists: bool,
}

/// How a call runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    /// The CPU threads that do the work; 1 for a GPU.
    pub threads: usize,
    /// The schedule, in words.
    pub schedule: String,
}

/// A kernel that can be called. It compiles what it needs, when it needs it.
pub struct Executable {
    kernel: Kernel,
    pub(crate) options: Options,
    written: Vec<bool>,
    index_scalars: Vec<ScalarId>,
    pub(crate) plans: Memo<Key, Arc<Plan>>,
    /// By loop; none if all are fixed.
    pub(crate) borders: Vec<Border>,
    /// The same kernel with other borders.
    pub(crate) bordered: Memo<Vec<Border>, Arc<Executable>>,
    pub(crate) choices: iterate::Choices,
    pub(crate) winners: Winners,
    pub(crate) tunings: AtomicU64,
    pub(crate) cpu: cpu::Backend,
    pub(crate) gpu: gpu::Backend,
}

/// Everything about a call's arguments that its checks and schedules depend on.
pub(crate) type Key = SmallVec<[i64; 64]>;

/// How to run calls whose arguments are alike. Making one has checked those arguments.
pub struct Plan {
    /// One for each nest.
    pub(crate) steps: Vec<Step>,
}

pub(crate) enum Step {
    Nothing,
    Cpu(cpu::Stage),
    Gpu(Box<gpu::Stage>),
    Bordered(Box<Split>),
    Indirect(Box<indirect::Stage>),
}

impl Plan {
    /// Whether calls have stopped trying out schedules, and run at their lasting speed.
    pub fn is_settled(&self) -> bool {
        self.steps.iter().all(Step::is_settled)
    }

    /// Whether a call is over within microseconds, and cannot block.
    pub fn is_brief(&self) -> bool {
        self.steps.iter().all(|step| match step {
            Step::Nothing => true,
            Step::Cpu(step) => step.is_brief(),
            Step::Gpu(_) => false,
            Step::Indirect(step) => step.is_brief(),
            Step::Bordered(it) => {
                it.threads() == 1 && matches!(&it.inner, Step::Cpu(inner) if inner.is_brief())
            }
        })
    }
}

impl Step {
    fn is_settled(&self) -> bool {
        match self.inner() {
            Self::Cpu(step) => step.is_settled(),
            Self::Gpu(step) => step.is_settled(),
            Self::Indirect(step) => step.surveyed().is_none_or(Self::is_settled),
            _ => true,
        }
    }

    /// What runs the cells that reach no border.
    pub fn inner(&self) -> &Self {
        match self {
            Self::Bordered(split) => &split.inner,
            _ => self,
        }
    }

    /// The occasion of [`Self::inner`].
    pub fn inner_occasion<'a>(&'a self, occasion: Occasion<'a>) -> Occasion<'a> {
        match self {
            Self::Bordered(split) => Occasion {
                nest: &split.inner_nest,
                ..occasion
            },
            _ => occasion,
        }
    }

    /// # Safety
    /// As for [`Executable::run_plan`].
    #[inline]
    pub unsafe fn run(&self, executable: &Executable, occasion: Occasion) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe {
            match (self, occasion.arguments.place) {
                (Self::Cpu(step), _) => step.run(&executable.cpu, occasion),
                (Self::Gpu(step), Place::Gpu(gpu)) => step.run(&executable.gpu, occasion, gpu),
                (Self::Bordered(split), _) => split.run(executable, occasion),
                (Self::Indirect(step), _) => step.run(executable, occasion),
                _ => Ok(()),
            }
        }
    }

    fn describe(&self) -> Description {
        let (threads, schedule) = match self {
            Self::Nothing => (1, "no cells".to_owned()),
            Self::Gpu(step) => (1, step.schedule().to_string()),
            Self::Cpu(step) => (step.threads(), step.schedule().to_string()),
            Self::Indirect(step) => match step.surveyed().map(Self::describe) {
                Some(Description { threads, schedule }) => {
                    (threads, format!("{schedule}, after a check of each index"))
                }
                None => (step.threads(), SCHEDULE.to_owned()),
            },
            Self::Bordered(split) => {
                let Description { threads, schedule } = split.inner.describe();
                let schedule = match (&split.inner, &split.shell) {
                    (_, Rim::Nothing) => schedule,
                    (Self::Nothing, _) => "cell by cell, across the borders".to_owned(),
                    _ => format!("{schedule}; then the cells near a border"),
                };
                (threads.max(split.threads()), schedule)
            }
        };
        Description { threads, schedule }
    }
}

/// One nest of one call, from which its sweep can be worked out when code is needed.
#[derive(Clone, Copy)]
pub(crate) struct Occasion<'a> {
    pub kernel: &'a Kernel,
    pub nest: &'a Nest,
    pub arguments: &'a Arguments,
}

impl<'a> Occasion<'a> {
    /// Checks bounds and dependences, and calls `then` with the sweep.
    pub fn with_sweep<T>(
        self,
        target: Target,
        then: impl FnOnce(&Sweep) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if self.nest.body.is_indirect() {
            let consequence = "its traffic can only be counted in a call, and not predicted";
            return Err(ArgumentError::Indirect(consequence).into());
        }
        let (placement, dependences) = self.checked(target)?;
        then(&Sweep::new(&placement, &dependences))
    }

    /// Checks the bounds and dependences of the affine accesses.
    pub fn checked(self, target: Target) -> Result<(Placement<'a>, Dependences), Error> {
        let Arguments {
            layouts, scalars, ..
        } = self.arguments;
        let placement = Placement::new(self.kernel, self.nest, layouts, scalars)
            .map_err(ArgumentError::from)?;
        let dependences = placement.dependences().map_err(ArgumentError::from)?;
        if let (Some(ArrayId(array)), Target::Gpu) = (dependences.ordered_by, target) {
            let field = self.kernel.arrays[array].name.clone();
            return Err(ArgumentError::OrderDependent { field }.into());
        }
        Ok((placement, dependences))
    }
}

impl Executable {
    /// Compiles nothing yet.
    pub fn new(kernel: Kernel, options: Options) -> Self {
        Self {
            written: (0..kernel.arrays.len())
                .map(|it| kernel.writes(ArrayId(it)))
                .collect(),
            index_scalars: kernel.index_scalars(),
            plans: Memo::new(MAX_PLANS),
            borders: Vec::new(),
            bordered: Memo::new(64),
            choices: Memo::new(MAX_PLANS),
            winners: Winners::default(),
            tunings: AtomicU64::new(0),
            cpu: cpu::Backend::new(),
            gpu: gpu::Backend::new(),
            kernel,
            options,
        }
    }

    /// The kernel.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// A call, as one step of a program.
    #[doc(hidden)]
    pub fn program(&self) -> Program<'_> {
        Program {
            borders: &self.borders,
            ..Program::of(&self.kernel)
        }
    }

    /// For each array, whether the kernel stores to it.
    #[doc(hidden)]
    pub fn written(&self) -> &[bool] {
        &self.written
    }

    /// Runs the kernel. On a GPU it returns once the work is queued.
    ///
    /// # Safety
    /// The layouts describe live arrays of the kernel's element types at the arguments' place, and
    /// nothing else writes them, or reads those that the kernel writes, until it has finished.
    pub unsafe fn run(&self, arguments: &Arguments) -> Result<(), Error> {
        // SAFETY: the caller's promise, and the plan is for these arguments.
        unsafe { self.run_plan(&*self.plan(arguments)?, arguments) }
    }

    /// [`Self::run`] in two parts, for a caller that treats long calls differently.
    ///
    /// # Safety
    /// As for [`Self::run`], and this executable gave `plan` for these arguments.
    #[doc(hidden)]
    pub unsafe fn run_plan(&self, plan: &Plan, arguments: &Arguments) -> Result<(), Error> {
        for (step, occasion) in plan.steps.iter().zip(self.occasions(arguments)) {
            // SAFETY: the caller's promise.
            unsafe { step.run(self, occasion) }?;
        }
        Ok(())
    }

    /// The plan, if there has been a call like this one.
    #[doc(hidden)]
    pub fn known_plan(&self, arguments: &Arguments) -> Option<Arc<Plan>> {
        self.check_signature(arguments).ok()?;
        self.plans.get(&self.key(arguments))
    }

    /// Checks the arguments and plans a call, which may take a compilation.
    #[doc(hidden)]
    pub fn plan(&self, arguments: &Arguments) -> Result<Arc<Plan>, Error> {
        self.check_signature(arguments)?;
        self.plans.get_or_make(self.key(arguments), || {
            self.check_target(arguments.place)?;
            arguments.check_layouts(&self.kernel)?;
            let step = |occasion| match self.borders.is_empty() {
                true => self.step(occasion),
                false => Ok(Step::Bordered(Split::new(self, occasion)?.into())),
            };
            let steps = self
                .occasions(arguments)
                .map(step)
                .collect::<Result<_, _>>()?;
            Ok(Arc::new(Plan { steps }))
        })
    }

    /// Plans a nest that reads ghost cells wherever it leaves its range.
    pub(crate) fn step(&self, occasion: Occasion) -> Result<Step, Error> {
        if occasion.nest.body.is_indirect() {
            let step = indirect::Stage::new(self, occasion)?;
            return Ok(step.map_or(Step::Nothing, |it| Step::Indirect(it.into())));
        }
        let place = occasion.arguments.place;
        occasion.with_sweep(place.target(), |sweep| {
            Ok(match place {
                _ if sweep.placement().cells() == 0 => Step::Nothing,
                Place::Host => {
                    let variants = self.cpu_variants(sweep, occasion.arguments);
                    Step::Cpu(cpu::Stage::new(&self.cpu, sweep, variants)?)
                }
                Place::Gpu(_) => {
                    let space = GpuSweep { sweep };
                    let winner = self.winner(&space, occasion.arguments, &Rotation::default());
                    Step::Gpu(gpu::Stage::new(&self.gpu, &space, winner).into())
                }
            })
        })
    }

    /// How calls with these arguments run at present.
    #[doc(hidden)]
    pub fn describe(&self, arguments: &Arguments) -> Result<Description, Error> {
        let (mut threads, mut schedules) = (1, Vec::new());
        for step in &self.plan(arguments)?.steps {
            let it = step.describe();
            threads = threads.max(it.threads);
            schedules.push(it.schedule);
        }
        Ok(Description {
            threads,
            schedule: schedules.join("; then "),
        })
    }

    pub(crate) fn occasions<'a>(
        &'a self,
        arguments: &'a Arguments,
    ) -> impl Iterator<Item = Occasion<'a>> {
        let kernel = &self.kernel;
        kernel.nests.iter().map(move |nest| Occasion {
            kernel,
            nest,
            arguments,
        })
    }

    pub(crate) fn check_signature(&self, arguments: &Arguments) -> Result<(), ArgumentError> {
        let expected = (self.kernel.arrays.len(), self.kernel.scalars.len());
        let found = (arguments.layouts.len(), arguments.scalars.len());
        let mut scalars = self.kernel.scalars.iter().zip(&arguments.scalars);
        let fits = found == expected && scalars.all(|(scalar, value)| scalar.ty == value.ty());
        if fits {
            Ok(())
        } else {
            Err(ArgumentError::Signature { expected, found })
        }
    }

    fn check_target(&self, place: Place) -> Result<(), Error> {
        let expected = match self.options.target {
            Some(target) if target == place.target() => return Ok(()),
            None => return Ok(()),
            Some(Target::Cpu) => "the CPU",
            Some(Target::Gpu) => "a GPU",
        };
        let field = self
            .kernel
            .arrays
            .first()
            .map(|array| array.name.clone())
            .unwrap_or_default();
        Err(ArgumentError::Target {
            field,
            expected,
            found: place.to_string(),
        }
        .into())
    }

    pub(crate) fn key(&self, arguments: &Arguments) -> Key {
        let mut key = Key::new();
        key.push(
            arguments
                .place
                .device()
                .map_or(-1, |device| device.ordinal().into()),
        );
        key.extend(
            self.index_scalars
                .iter()
                .map(|it| arguments.scalars[it.0].bits() as i64),
        );
        let mut spans = SmallVec::<[_; 8]>::new();
        for (layout, array) in arguments.layouts.iter().zip(&self.kernel.arrays) {
            key.push((layout.address % ALIGNMENT) as i64);
            key.push(layout.shape.len() as i64);
            key.extend_from_slice(&layout.shape);
            key.extend_from_slice(&layout.strides);
            spans.push((layout.addresses(array.element.size()), layout.address));
        }
        for (a, (first, from)) in spans.iter().enumerate() {
            for (b, (second, to)) in spans[..a].iter().enumerate() {
                if first.start < second.end && second.start < first.end {
                    key.extend([a as i64, b as i64, to.wrapping_sub(*from) as i64]);
                }
            }
        }
        key
    }
}
