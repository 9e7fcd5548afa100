//! A kernel that can be called, with the plans and code that its calls have needed so far.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kernroof_ir::{ArrayId, Batch, Border, Constant, Kernel, LoopId, Program, Rotation, ScalarId};
use kernroof_schedule::Winners;
use smallvec::SmallVec;

use crate::backends::{Backends, Options};
use crate::batch::{Reducing, Single};
use crate::choice::{Choice, ColumnLaunch};
use crate::memo::Memo;
use crate::plan::{Plan, PlannedStage};
use crate::stage::StageCall;
use crate::sweep::Description;
use crate::{ArgumentError, Arguments, ArrayArgument, Error, Part, Place, Target};
use crate::{borders, cpu, gpu};

/// Schedules look at addresses only modulo this: a GPU's cache line.
pub(crate) const ALIGNMENT: u64 = 128;

const MAX_PLANS: usize = 1024;

/// A kernel that can be called. It compiles what it needs, when it needs it.
pub struct Executable {
    /// A stage for each nest. It rotates nothing, since each run brings its own swap.
    program: Program,
    pub(crate) options: Options,
    written: Vec<bool>,
    pub(crate) index_scalars: Vec<ScalarId>,
    plans: Memo<Key, Arc<Plan>>,
    /// The same kernel with other borders.
    bordered: Memo<Vec<Border>, Arc<Executable>>,
    /// The same kernel for many problems.
    pub(crate) batched: Memo<Batch, Part>,
    pub(crate) batch_axes: usize,
    /// That of one problem, if it is a batch that reduces.
    pub(crate) single: Option<Arc<Single>>,
    /// By the plan's key, the rotation and the number of steps, rounded down.
    pub(crate) choices: Memo<(Key, Rotation, u64), Arc<Choice>>,
    /// By the plan's key with the stages' kernels, and the rotation.
    pub(crate) column_launches: Memo<(Key, Rotation), Arc<[ColumnLaunch]>>,
    pub(crate) winners: Winners,
    tunings: AtomicU64,
    pub(crate) cpu: cpu::Backend,
    pub(crate) gpu: gpu::Backend,
}

/// Everything about a call's arguments that its checks and schedules depend on.
pub(crate) type Key = SmallVec<[i64; 64]>;

impl Executable {
    /// Compiles nothing yet.
    pub fn new(kernel: Kernel, options: Options) -> Self {
        Self::of(Program::of(kernel), options)
    }

    pub(crate) fn of(program: Program, options: Options) -> Self {
        let kernel = &program.kernel;
        Self {
            written: (0..kernel.arrays.len())
                .map(|array| kernel.writes(ArrayId(array)))
                .collect(),
            index_scalars: kernel.index_scalars(),
            plans: Memo::new(MAX_PLANS),
            bordered: Memo::new(64),
            batched: Memo::new(64),
            batch_axes: kernel.batch_axes(),
            single: None,
            choices: Memo::new(MAX_PLANS),
            column_launches: Memo::new(MAX_PLANS),
            winners: Winners::default(),
            tunings: AtomicU64::new(0),
            cpu: cpu::Backend::new(),
            gpu: gpu::Backend::new(),
            program,
            options,
        }
    }

    /// The kernel.
    pub fn kernel(&self) -> &Kernel {
        &self.program.kernel
    }

    /// A call, as one step of a program.
    #[doc(hidden)]
    pub fn program(&self) -> &Program {
        &self.program
    }

    /// The same kernel with other borders: one for all spatial axes of its arrays, or one for each.
    /// Reads beyond the cells that it updates then find what its border says, in every
    /// array. Ghost cells on such axes are neither read nor written, and need not exist.
    pub fn with_borders(&self, borders: &[Border]) -> Result<Arc<Self>, ArgumentError> {
        self.bordered.get_or_make(borders.into(), || {
            let by_loop = borders::by_loop(self.kernel(), borders)?;
            let program = self.program.clone().with_borders(&by_loop);
            Ok(Arc::new(Self::of(program, self.options)))
        })
    }

    /// The border of each spatial axis; none if all are fixed.
    pub fn borders(&self) -> Vec<Border> {
        let by_axis = self.program.nests().flat_map(|(nest, by_loop)| {
            let loops = borders::loops_by_axis(nest).into_iter().flatten();
            let loops = loops.skip(self.batch_axes);
            loops.filter_map(|LoopId(along)| by_loop.get(along).copied())
        });
        by_axis.collect()
    }

    /// Checks each array's type, device and write permission. The call takes the stream of the
    /// first array that it writes.
    pub fn arguments(
        &self,
        arrays: impl IntoIterator<Item = ArrayArgument>,
        scalars: Vec<Constant>,
    ) -> Result<Arguments, ArgumentError> {
        let kernel = self.kernel();
        let mut layouts = Vec::with_capacity(kernel.arrays.len());
        let (mut first, mut destination) = (None, None);
        for ((array, given), &written) in kernel.arrays.iter().zip(arrays).zip(self.written()) {
            let field = || array.name.clone();
            let place = *first.get_or_insert(given.place);
            if place.device() != given.place.device() {
                let (found, expected) = (given.place.to_string(), place.to_string());
                let other = kernel.arrays[0].name.clone();
                return Err(ArgumentError::Devices {
                    field: field(),
                    found,
                    other,
                    expected,
                });
            }
            if given.element != Ok(array.element) {
                let found = given
                    .element
                    .map_or_else(|other| other, |ty| ty.to_string());
                return Err(ArgumentError::Dtype {
                    field: (array.member.iter())
                        .fold(field(), |name, member| format!("{name}.{member}")),
                    expected: array.element,
                    found,
                });
            }
            if written && !given.writable {
                return Err(ArgumentError::ReadOnly { field: field() });
            }
            destination = destination.or(written.then_some(given.place));
            layouts.push(match array.shape[..] {
                [] => crate::reduce::result_layout(array, given.layout)?,
                _ => given.layout,
            });
        }
        if self.batch_axes > 0 {
            self.share_among_problems(&mut layouts)?;
        }
        let place = destination.or(first).unwrap_or(Place::Host);
        Ok(Arguments {
            layouts,
            scalars,
            place,
        })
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
        for (stage, call) in plan.stages.iter().zip(self.stage_calls(arguments)) {
            // SAFETY: the caller's promise.
            unsafe { stage.run(self.backends(), call) }?;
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
            arguments.check_layouts(self.kernel())?;
            let calls = self.stage_calls(arguments);
            let stages = match &self.single {
                Some(single) => Reducing::stages(self.backends(), single, calls.collect())?,
                None => (calls.map(|call| PlannedStage::new(self.backends(), call)))
                    .collect::<Result<_, _>>()?,
            };
            Ok(Arc::new(Plan { stages }))
        })
    }

    /// How calls with these arguments run at present.
    #[doc(hidden)]
    pub fn describe(&self, arguments: &Arguments) -> Result<Description, Error> {
        let (mut threads, mut schedules) = (1, Vec::new());
        for stage in &self.plan(arguments)?.stages {
            let own = stage.describe();
            threads = threads.max(own.threads);
            if !schedules.contains(&own.schedule) {
                schedules.push(own.schedule);
            }
        }
        Ok(Description {
            threads,
            schedule: schedules.join("; elsewhere "),
        })
    }

    /// Surveys the subscripts that depend on data, if there are any. `false` if it cannot wait for that.
    ///
    /// # Safety
    /// The arrays can be read.
    pub(crate) unsafe fn check_indices(&self, arguments: &Arguments) -> Result<bool, Error> {
        let plan = self.plan(arguments)?;
        for (stage, call) in plan.stages.iter().zip(self.stage_calls(arguments)) {
            let PlannedStage::Indirect(list) = stage else {
                continue;
            };
            // SAFETY: the caller's promise.
            if !unsafe { list.check(call) }? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// How often it has been tuned. A plan that is kept elsewhere is out of date once this rises.
    #[doc(hidden)]
    pub fn tunings(&self) -> u64 {
        self.tunings.load(Relaxed)
    }

    /// Makes the next calls look for their winners again.
    pub(crate) fn forget_choices(&self) {
        self.plans.clear();
        self.choices.clear();
        self.tunings.fetch_add(1, Relaxed);
    }

    /// A copy whose sweeps run by `schedule` wherever they can.
    #[doc(hidden)]
    pub fn held_to(&self, schedule: &impl serde::Serialize) -> Self {
        Self {
            winners: Winners::only(schedule),
            single: self.single.clone(),
            ..Self::of(self.program.clone(), self.options)
        }
    }

    pub(crate) fn stage_calls<'a>(
        &'a self,
        arguments: &'a Arguments,
    ) -> impl Iterator<Item = StageCall<'a>> {
        let kernel = self.kernel();
        (self.program.nests()).map(move |(nest, borders)| StageCall {
            kernel,
            nest,
            borders,
            arguments,
        })
    }

    pub(crate) fn backends(&self) -> Backends<'_> {
        Backends {
            program: &self.program,
            winners: &self.winners,
            cpu: &self.cpu,
            gpu: &self.gpu,
            options: self.options,
        }
    }

    pub(crate) fn check_signature(&self, arguments: &Arguments) -> Result<(), ArgumentError> {
        let expected = (self.kernel().arrays.len(), self.kernel().scalars.len());
        let found = (arguments.layouts.len(), arguments.scalars.len());
        let mut scalars = self.kernel().scalars.iter().zip(&arguments.scalars);
        let fits = found == expected && scalars.all(|(scalar, value)| scalar.ty == value.ty());
        if fits {
            Ok(())
        } else {
            Err(ArgumentError::Signature { expected, found })
        }
    }

    fn check_target(&self, place: Place) -> Result<(), ArgumentError> {
        let expected = match self.options.target {
            Some(target) if target == place.target() => return Ok(()),
            None => return Ok(()),
            Some(Target::Cpu) => "the CPU",
            Some(Target::Gpu) => "a GPU",
        };
        let field = self.kernel().arrays.first().map(|array| array.name.clone());
        let (field, found) = (field.unwrap_or_default(), place.to_string());
        Err(ArgumentError::Target {
            field,
            expected,
            found,
        })
    }

    pub(crate) fn key(&self, arguments: &Arguments) -> Key {
        let mut key = Key::new();
        let device = arguments.place.device();
        key.push(device.map_or(-1, |device| device.ordinal().into()));
        let bits = |scalar: &ScalarId| arguments.scalars[scalar.0].bits() as i64;
        key.extend(self.index_scalars.iter().map(bits));
        let mut spans = SmallVec::<[_; 8]>::new();
        for (layout, array) in arguments.layouts.iter().zip(&self.kernel().arrays) {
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
