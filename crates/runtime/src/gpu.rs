//! Runs a sweep on a GPU.
//!
//! The fast schedule is compiled for one layout. A kernel's first few large layouts get that at
//! once. Further ones run the plain schedule, which serves all, until they have run for about as
//! long as a compilation takes. So a program with many shapes does not compile again and again.
//! A sweep with reductions never changes its schedule, since that would change their last bits.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use kernroof_codegen::gpu::fused::Pass;
use kernroof_codegen::gpu::partials::{Folding, generate_fold};
use kernroof_codegen::gpu::{Grid, Schedule, generate, generate_shell};
use kernroof_codegen::{Block, Generated, Shell, Sweep};
use kernroof_cuda::{Device, Function, Module, StreamBuffer};
use kernroof_schedule::{Candidate, GpuSweep, Space};
use kernroof_toolchain::compile_cuda;
use smallvec::SmallVec;

use crate::memo::{Memo, get_or_make};
use crate::stage::StageCall;
use crate::{Arguments, Error, Gpu, Target};

/// A few spilled registers cost less than a smaller tile does.
const HARMLESS_SPILL_BYTES: u32 = 32;
/// The threads of a block that folds partials.
const FOLDING_THREADS: u32 = 1024;
const EAGER_LAYOUTS: usize = 8;
/// What a GPU moves in about the time of a compilation.
const COMPILATION_BYTES: u64 = 200 << 30;

/// One kernel's compiled functions, by their source and compute capability.
pub(crate) struct Backend {
    functions: Memo<(String, (u32, u32)), Compiled>,
    large_layouts: AtomicUsize,
}

#[derive(Clone)]
struct Compiled {
    function: Function,
    spilled_bytes: u32,
    /// The most shared memory that any of its launches has.
    allowed_bytes: Arc<Mutex<u32>>,
}

/// A compiled function with its grid and arguments for one layout.
#[derive(Clone)]
pub(crate) struct Launch {
    pub schedule: Schedule,
    function: Function,
    pub spilled_bytes: u32,
    shared_bytes: u32,
    allowed_bytes: Arc<Mutex<u32>>,
    pub grid: Grid,
    pub layout_words: Vec<i64>,
    pub source: Arc<str>,
    fold: Option<Arc<Fold>>,
}

/// What follows the launch of a sweep with reductions.
struct Fold {
    kernel: Launch,
    folding: Folding,
}

impl Backend {
    pub fn new() -> Self {
        Self {
            functions: Memo::new(256),
            large_layouts: AtomicUsize::new(0),
        }
    }

    /// Compiles `schedule`, or the nearest one that fits the registers.
    pub fn compile(
        &self,
        sweep: &Sweep,
        schedule: Schedule,
        device: Device,
    ) -> Result<Launch, Error> {
        let launch = self.load(sweep, generate(sweep, schedule), device)?;
        if let Some(roomier) = fallback(sweep, schedule, launch.spilled_bytes) {
            return self.compile(sweep, roomier, device);
        }
        let launch = Launch { schedule, ..launch };
        match schedule.shared_bytes(sweep) {
            0 => Ok(launch),
            // Older GPUs have less.
            bytes => launch.share(bytes as u32, device).or_else(|_| {
                self.compile(sweep, schedule.roomier().unwrap_or(Schedule::Plain), device)
            }),
        }
    }

    /// Whether one more large layout gets code of its own at once.
    pub fn takes_layout(&self) -> bool {
        self.large_layouts.fetch_add(1, Relaxed) < EAGER_LAYOUTS
    }

    /// Compiles a fused pass, whose tiles store so many planes each.
    pub fn compile_pass(&self, pass: &Pass, planes: i64, device: Device) -> Result<Launch, Error> {
        let launch = self.load(
            pass.rule.sweep(),
            (pass.generate(), pass.grid(planes)),
            device,
        )?;
        launch.share(pass.demand().shared_bytes as u32, device)
    }

    /// Compiles blocks of cells that read across borders.
    pub fn compile_shell(
        &self,
        shell: Shell,
        blocks: &[Block],
        device: Device,
    ) -> Result<Launch, Error> {
        self.load(shell.sweep, generate_shell(shell, blocks), device)
    }

    /// Compiles any code for `sweep`, with what must follow it if it has reductions.
    pub fn load(
        &self,
        sweep: &Sweep,
        (code, grid): (Generated, Grid),
        device: Device,
    ) -> Result<Launch, Error> {
        let mut launch = self.load_alone(code, grid, device)?;
        if sweep.reduces() {
            launch.fold = Some(Arc::new(Fold {
                kernel: self.load_alone(generate_fold(sweep), grid, device)?,
                folding: Folding::new(sweep.body(), grid, FOLDING_THREADS),
            }));
        }
        Ok(launch)
    }

    /// Compiles code that needs nothing to follow it.
    pub fn load_alone(&self, code: Generated, grid: Grid, device: Device) -> Result<Launch, Error> {
        let capability = device.compute_capability()?;
        let compiled = (self.functions).get_or_make((code.source.clone(), capability), || {
            let cubin = compile_cuda(&code.source, capability)?;
            Ok::<_, Error>(Compiled {
                function: Module::load(&cubin.bytes)?.function(&code.entry)?,
                spilled_bytes: cubin.spilled_bytes.unwrap_or(0),
                allowed_bytes: Arc::default(),
            })
        })?;
        Ok(Launch {
            schedule: Schedule::Plain,
            function: compiled.function,
            spilled_bytes: compiled.spilled_bytes,
            grid,
            shared_bytes: 0,
            allowed_bytes: compiled.allowed_bytes,
            layout_words: code.layout_words,
            source: code.source.into(),
            fold: None,
        })
    }
}

impl Launch {
    /// Gives each block so many `bytes` of shared memory. Other launches of the function keep theirs.
    pub fn share(mut self, bytes: u32, device: Device) -> Result<Self, Error> {
        let mut allowed = (self.allowed_bytes.lock()).unwrap_or_else(PoisonError::into_inner);
        *allowed = bytes.max(*allowed);
        self.function.allow_shared_bytes(*allowed, device)?;
        drop(allowed);
        self.shared_bytes = bytes;
        Ok(self)
    }

    /// # Safety
    /// As for [`crate::Executable::run`]; it was compiled for these arguments, and their context is current.
    pub unsafe fn run(&self, arguments: &Arguments, gpu: Gpu) -> Result<(), Error> {
        // SAFETY: the caller's promise.
        unsafe { self.run_with(arguments, &self.layout_words, gpu) }
    }

    /// # Safety
    /// As for [`Self::run`], and the layout's words are those that the code expects.
    pub unsafe fn run_with(
        &self,
        arguments: &Arguments,
        layout_words: &[i64],
        gpu: Gpu,
    ) -> Result<(), Error> {
        let Some(Fold { kernel, folding }) = self.fold.as_deref() else {
            // SAFETY: the caller's promise.
            return unsafe { self.queue(self.grid, arguments, layout_words, gpu) };
        };
        let bytes = folding.scratch_bytes() as usize;
        let scratch = StreamBuffer::allocate(bytes, gpu.device, gpu.stream)?;
        let mut words = SmallVec::<[i64; 64]>::from_slice(layout_words);
        words.push(scratch.address() as i64);
        // SAFETY: the caller's promise; the scratch memory is freed behind these launches.
        unsafe {
            self.queue(self.grid, arguments, &words, gpu)?;
            folding
                .launches(scratch.address())
                .try_for_each(|(grid, own)| {
                    let words = kernel.layout_words.iter().copied().chain(own);
                    kernel.queue(
                        grid,
                        arguments,
                        &SmallVec::<[i64; 16]>::from_iter(words),
                        gpu,
                    )
                })
        }
    }

    /// Queues only the function.
    ///
    /// # Safety
    /// As for [`Self::run_with`], and so is the grid.
    pub unsafe fn queue(
        &self,
        grid: Grid,
        arguments: &Arguments,
        layout_words: &[i64],
        gpu: Gpu,
    ) -> Result<(), Error> {
        let mut words = arguments.words(layout_words);
        let mut pointers: SmallVec<[*mut c_void; 64]> = words
            .iter_mut()
            .take(arguments.layouts.len() + arguments.scalars.len() + 1)
            .map(|word| std::ptr::from_mut(word).cast())
            .collect();
        // SAFETY: each parameter's value is in the low bytes of its word, and the layout's words
        // follow each other.
        unsafe {
            self.function.launch_sharing(
                grid.blocks,
                grid.threads,
                self.shared_bytes,
                gpu.stream,
                &mut pointers,
            )
        }
        .map_err(Error::from)
    }
}

/// One nest, planned.
pub(crate) struct Stage {
    best: Schedule,
    /// The calls that are still to run the plain schedule.
    plain_calls: AtomicU64,
    /// The plain schedule and the best one, each compiled when it is first needed.
    launches: [OnceLock<Launch>; 2],
}

impl Stage {
    /// `winner` is that of a tuning.
    pub fn new(backend: &Backend, space: &GpuSweep, winner: Option<Candidate<Schedule>>) -> Self {
        let usual = space.usual();
        let at_once = usual == Schedule::Plain
            || winner.is_some()
            || space.sweep.reduces()
            || backend.takes_layout();
        // The model takes milliseconds, which a program with many shapes would notice.
        let (best, plain_calls) = if at_once {
            (space.best(winner), 0)
        } else {
            (usual, COMPILATION_BYTES / space.sweep.bytes())
        };
        Self {
            best,
            plain_calls: plain_calls.into(),
            launches: Default::default(),
        }
    }

    /// # Safety
    /// As for [`crate::Executable::run_plan`].
    pub unsafe fn run(&self, backend: &Backend, call: StageCall, gpu: Gpu) -> Result<(), Error> {
        let _context = gpu.context.enter()?;
        let (schedule, slot) = match self
            .plain_calls
            .fetch_update(Relaxed, Relaxed, |calls| calls.checked_sub(1))
        {
            Ok(_) => (Schedule::Plain, &self.launches[0]),
            Err(_) => (self.best, &self.launches[1]),
        };
        let compile = |sweep: &Sweep| backend.compile(sweep, schedule, gpu.device);
        let launch = get_or_make(slot, || call.with_sweep(Target::Gpu, compile))?;
        // SAFETY: the caller's promise.
        unsafe { launch.run(call.arguments, gpu) }
    }

    pub fn is_settled(&self) -> bool {
        self.launches[1].get().is_some()
    }

    /// The schedule of the next call.
    pub fn schedule(&self) -> Schedule {
        match self.launches[1].get() {
            Some(launch) => launch.schedule,
            None if self.plain_calls.load(Relaxed) > 0 => Schedule::Plain,
            None => self.best,
        }
    }
}

/// The schedule to try next, if this one spills too much.
pub(crate) fn fallback(sweep: &Sweep, schedule: Schedule, spilled_bytes: u32) -> Option<Schedule> {
    let may_shrink =
        matches!(schedule, Schedule::Tiled(_) | Schedule::Columns(_)) && !sweep.reduces();
    (schedule.roomier()).filter(|_| spilled_bytes > HARMLESS_SPILL_BYTES && may_shrink)
}
