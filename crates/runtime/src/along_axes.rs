//! Runs a reduction along axes: its passes in turn, with scratch memory for their partials.

use kernroof_codegen::cpu::CpuPass;
use kernroof_codegen::{self as codegen, AxisPasses};
use kernroof_cuda::StreamBuffer;
use kernroof_ir::Layout;
use kernroof_schedule::{shares, this_cpu};

use crate::backends::Backends;
use crate::blocks::Blocks;
use crate::stage::StageCall;
use crate::sweep::Description;
use crate::{ArgumentError, Arguments, Error, Place, Target, cpu, gpu};

/// One such nest with cells, planned.
pub(crate) struct AxisReduction {
    passes: Vec<Pass>,
    partials: Vec<Layout>,
    scratch_bytes: usize,
}

enum Pass {
    Cpu(cpu::Code, Blocks),
    Gpu(gpu::Launch),
}

impl AxisReduction {
    /// `None` if it has no cells.
    pub fn new(backends: Backends, call: StageCall) -> Result<Option<Self>, Error> {
        let placement = call.checked_along_axes()?;
        if placement.cells() == 0 {
            return Ok(None);
        }
        let Place::Gpu(gpu) = call.arguments.place else {
            let passes = codegen::cpu::axis_passes(&placement, this_cpu());
            let mut shares = call.with_sweep(Target::Cpu, |terms| Ok(shares(terms)))? as f64;
            let mut terms = placement.cells() as f64;
            return Self::compiled(passes.map_err(ArgumentError::from)?, |pass: CpuPass| {
                let threads = cpu::team(shares as usize, backends.options.threads);
                let blocks = Blocks::new(&pass.counts, &pass.counts, pass.narrowest, threads);
                // The next pass has a term for each chunk of this one.
                let chunks = pass.counts.iter().product::<i64>() as f64;
                (shares, terms) = (shares * chunks / terms, chunks);
                Ok(Pass::Cpu(backends.cpu.load_alone(pass.code)?, blocks))
            });
        };
        let _context = gpu.context.enter()?;
        let passes = codegen::gpu::axis_passes(&placement).map_err(ArgumentError::from)?;
        Self::compiled(passes, |(code, grid)| {
            Ok(Pass::Gpu(backends.gpu.load_alone(code, grid, gpu.device)?))
        })
    }

    fn compiled<Code>(
        generated: AxisPasses<Code>,
        compile: impl FnMut(Code) -> Result<Pass, Error>,
    ) -> Result<Option<Self>, Error> {
        Ok(Some(Self {
            passes: (generated.passes.into_iter().map(compile)).collect::<Result<_, _>>()?,
            partials: generated.partials,
            scratch_bytes: generated.scratch_bytes as usize,
        }))
    }

    /// # Safety
    /// As for [`crate::Executable::run_plan`].
    pub unsafe fn run(&self, arguments: &Arguments) -> Result<(), Error> {
        let bytes = self.scratch_bytes;
        let Place::Gpu(gpu) = arguments.place else {
            let mut scratch = Vec::<u64>::new();
            (scratch.try_reserve_exact(bytes / 8)).map_err(|_| Error::OutOfMemory { bytes })?;
            // SAFETY: the caller's promise, and a pass writes each partial before the next reads it.
            return unsafe { self.run_with(arguments, scratch.as_mut_ptr() as u64) };
        };
        let _context = gpu.context.enter()?;
        let scratch = (bytes > 0).then(|| StreamBuffer::allocate(bytes, gpu.device, gpu.stream));
        let scratch = scratch.transpose()?;
        // SAFETY: as above, and the scratch memory is freed behind the launches.
        unsafe { self.run_with(arguments, scratch.as_ref().map_or(0, StreamBuffer::address)) }
    }

    /// # Safety
    /// As for [`Self::run`], with enough `scratch` memory, and a GPU's context is current.
    unsafe fn run_with(&self, arguments: &Arguments, scratch: u64) -> Result<(), Error> {
        let all = &with_partials(arguments, &self.partials, scratch);
        for pass in &self.passes {
            match (pass, all.place) {
                (Pass::Cpu(code, blocks), _) => {
                    // SAFETY: the caller's promise, and blocks have different totals.
                    unsafe { code.run(all, blocks) }
                }
                // SAFETY: the caller's promise.
                (Pass::Gpu(launch), Place::Gpu(gpu)) => unsafe { launch.run(all, gpu) }?,
                (Pass::Gpu(_), Place::Host) => {}
            }
        }
        Ok(())
    }

    pub fn describe(&self) -> Description {
        let threads = match &self.passes[0] {
            Pass::Cpu(_, blocks) => blocks.threads(),
            Pass::Gpu(_) => 1,
        };
        let schedule = match self.passes.len() {
            1 => "terms pair by pair".to_owned(),
            passes => format!("terms pair by pair, in {passes} passes"),
        };
        Description { threads, schedule }
    }
}

/// What the passes take, if their `partials` lie in this `scratch` memory.
pub(crate) fn with_partials(arguments: &Arguments, partials: &[Layout], scratch: u64) -> Arguments {
    let mut all = arguments.clone();
    all.layouts.extend(partials.iter().map(|own| Layout {
        address: scratch + own.address,
        ..own.clone()
    }));
    all
}

/// The code of all passes.
pub(crate) fn source(call: StageCall, target: Target) -> Result<String, ArgumentError> {
    let placement = &call.checked_along_axes()?;
    Ok(match target {
        _ if placement.cells() == 0 => String::new(),
        Target::Cpu => {
            let passes = codegen::cpu::axis_passes(placement, this_cpu())?.passes;
            passes.into_iter().map(|pass| pass.code.source).collect()
        }
        Target::Gpu => {
            let passes = codegen::gpu::axis_passes(placement)?.passes;
            passes.into_iter().map(|(code, _)| code.source).collect()
        }
    })
}
