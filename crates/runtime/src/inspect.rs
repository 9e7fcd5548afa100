//! What a model needs to know of a call, and how a measurement tries other schedules.

use kernroof_codegen::Sweep;
use kernroof_codegen::cpu::{self, WITHOUT_FOLDS};
use kernroof_codegen::gpu::{Schedule, generate};
use kernroof_ir::Nest;
use kernroof_schedule::this_cpu;
use kernroof_toolchain::compile_cuda;

pub use crate::indirect::Scattered;
use crate::plan::PlannedStage;
use crate::sweep::PlannedSweep;
use crate::{ArgumentError, Arguments, Error, Executable, Target, gpu};

/// Calls `then` with each nest's sweep that has cells, as `target` would run it, and its number.
pub fn sweeps<T>(
    executable: &Executable,
    arguments: &Arguments,
    target: Target,
    mut then: impl FnMut(usize, &Sweep) -> T,
) -> Result<Vec<T>, Error> {
    executable.check_signature(arguments)?;
    arguments.check_layouts(executable.kernel())?;
    let results = executable
        .stage_calls(arguments)
        .enumerate()
        .map(|(at, call)| {
            let mut visit =
                |sweep: &Sweep| Ok((sweep.placement().cells() > 0).then(|| then(at, sweep)));
            match call.with_sweep(target, &mut visit) {
                // Without ghost cells, the cells that reach no border stand for all, or else the centred nest.
                Err(Error::Argument(ArgumentError::Bounds(_))) if !call.borders.is_empty() => {
                    let (stage, centred) =
                        (&executable.plan(arguments)?.stages[at], call.centred()?);
                    let stand_in = match stage.inner() {
                        PlannedSweep::Nothing => call.with_nest(&centred),
                        _ => stage.inner_call(call),
                    };
                    stand_in.with_sweep(target, visit)
                }
                outcome => outcome,
            }
        });
    results.filter_map(Result::transpose).collect()
}

/// Nests that touch the same elements as the kernel does under its borders, and compute as much.
pub fn nests(executable: &Executable, arguments: &Arguments) -> Result<Vec<Nest>, Error> {
    executable.plan(arguments)?;
    let nests = executable
        .stage_calls(arguments)
        .map(|call| Ok(call.centred()?));
    nests.collect()
}

/// For each nest, the distinct elements of the arrays that it accesses indirectly.
///
/// # Safety
/// The arrays can be read.
pub unsafe fn scattered(
    executable: &Executable,
    arguments: &Arguments,
) -> Result<Vec<Vec<Scattered>>, Error> {
    let plan = executable.plan(arguments)?;
    let stages = plan.stages.iter().zip(executable.stage_calls(arguments));
    let counts = stages.map(|(stage, call)| match stage {
        // SAFETY: the caller's promise.
        PlannedStage::Indirect(step) => unsafe { step.scattered(call) }?.ok_or_else(|| {
            ArgumentError::Indirect("its bytes are counted one by one; analyse fewer cells").into()
        }),
        _ => Ok(Vec::new()),
    });
    counts.collect()
}

/// The schedule that a nest has settled on, or would.
pub fn gpu_schedule(
    executable: &Executable,
    arguments: &Arguments,
    (nest, sweep): (usize, &Sweep),
) -> Schedule {
    match executable
        .known_plan(arguments)
        .as_ref()
        .map(|plan| plan.stages[nest].inner())
    {
        Some(PlannedSweep::Gpu(step)) if step.is_settled() => step.schedule(),
        _ => executable.backends().gpu_schedule(sweep, arguments),
    }
}

/// How a nest runs on the CPU.
pub struct CpuRun {
    /// Its C with ordinary stores, whose loop has no branches for the ends of rows.
    pub source: String,
    /// The threads that share its blocks.
    pub threads: usize,
    /// Whether its results bypass the caches.
    pub streams: bool,
    /// The passes of each loop in a block.
    pub block: Vec<i64>,
}

/// The way that has been fastest for a nest, or else the one that usually is.
pub fn cpu_run(
    executable: &Executable,
    arguments: &Arguments,
    (nest, sweep): (usize, &Sweep),
) -> CpuRun {
    let plan = executable.known_plan(arguments);
    let (schedule, threads, block) = match plan.as_ref().map(|plan| plan.stages[nest].inner()) {
        Some(PlannedSweep::Cpu(step)) => {
            let (schedule, blocks) = step.leader();
            (schedule, blocks.threads(), blocks.shape())
        }
        _ => {
            let variants = executable.backends().cpu_variants(sweep, arguments);
            let last = &variants[variants.len() - 1];
            (last.code, last.threads, variants[0].block.clone())
        }
    };
    let ordinary = cpu::Schedule::candidates(sweep, this_cpu(), threads)[0].in_one_loop();
    let mut source = cpu::generate(sweep, ordinary).source;
    if sweep.reduces() {
        source.insert_str(0, &format!("#define {WITHOUT_FOLDS}\n"));
    }
    CpuRun {
        source,
        threads,
        streams: schedule.streams(),
        block,
    }
}

/// What compiling makes of `schedule`: the nearest one that fits the registers, and their number.
/// It needs no GPU. Without NVRTC, the schedule stays as it is.
pub fn compiled(
    sweep: &Sweep,
    schedule: Schedule,
    capability: (u32, u32),
) -> (Schedule, Option<u32>) {
    match compile_cuda(&generate(sweep, schedule).0.source, capability) {
        Ok(cubin) => match gpu::fallback(sweep, schedule, cubin.spilled_bytes.unwrap_or(0)) {
            Some(roomier) => compiled(sweep, roomier, capability),
            None => (schedule, cubin.registers),
        },
        Err(_) => (schedule, None),
    }
}
