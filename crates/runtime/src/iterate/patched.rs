//! Runs the passes of a program on a GPU.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::{Arc, PoisonError};

use kernroof_codegen::gpu::fused::Pass;
use kernroof_codegen::gpu::staged::{Core, Passes, Patches, Patching};
use kernroof_ir::{ArrayId, Constant, Program};
use kernroof_model::gpu::Fusion;

use super::Job;
use super::call::{Call, current_value};
use super::route::{Route, Turn, depths};
use crate::buffer::Buffer;
use crate::chain::Chain;
use crate::choice::{PassCode, PatchCode, PatchedRunner};
use crate::gpu::{Backend, Launch};
use crate::loan::{ALIGNMENT, Loan};
use crate::{Error, Gpu, Place};

impl PatchedRunner {
    /// [`Self::advance`] runs whole multiples of this in passes of about the full depth.
    pub fn stride(&self, job: Job) -> u64 {
        2 * self.patched.steps * job.rotation.period()
    }

    /// Compiles the pass of the full depth, and gives the bytes that it spills for want of registers.
    pub fn compile(&self, job: Job, chain: &Chain, gpu: Gpu) -> Result<Option<u32>, Error> {
        let code = self.code(job, chain, gpu, self.patched.steps)?;
        Ok(code.map(|code| {
            code.launches()
                .map(|own| own.spilled_bytes)
                .fold(0, u32::max)
        }))
    }

    /// That of passes of `depth` steps. Its core and its patches are compiled side by side.
    pub fn code(
        &self,
        job: Job,
        chain: &Chain,
        gpu: Gpu,
        depth: u64,
    ) -> Result<Option<Arc<PassCode>>, Error> {
        let make = || self.compile_pass(&job.executable.gpu, &chain.passes, gpu, depth);
        match self.codes.get_or_make((depth, chain.digest), make) {
            Err(Error::Cuda(kernroof_cuda::Error::OutOfMemory { .. })) => Ok(None),
            code => code,
        }
    }

    /// `None` if its core or its patches do not fit that depth.
    fn compile_pass(
        &self,
        backend: &Backend,
        passes: &Passes,
        gpu: Gpu,
        depth: u64,
    ) -> Result<Option<Arc<PassCode>>, Error> {
        let core = self
            .patched
            .core
            .and_then(|fusion| Some((passes.core(depth)?, fusion)));
        let tiles = |(core, fusion): &(Core, Fusion)| core.tiles(fusion.pipeline, fusion.planes);
        let (tiles, patching) = (core.as_ref().and_then(tiles), self.patched.patching);
        let (core, patches) = side_by_side(
            || {
                core.as_ref().map_or(Ok(None), |(core, fusion)| {
                    compile_core(backend, core, *fusion, gpu)
                })
            },
            || {
                let patches = passes.patches(depth, tiles, patching);
                patches.map(|all| compile_patches(backend, passes, patching, all, gpu))
            },
        );
        let (core, patches) = (core?, patches.transpose()?);
        let has_core = core.is_some() == self.patched.core.is_some();
        Ok(patches
            .filter(|_| has_core)
            .map(|patches| Arc::new(PassCode { core, patches })))
    }

    /// Queues as many of `steps` steps as leave enough plain ones behind them, and returns their number.
    /// It runs none if there is no memory for the copies.
    ///
    /// # Safety
    /// As for [`crate::Executable::iterate`], and the chain is the job's.
    pub unsafe fn advance(
        &self,
        job: Job,
        chain: &Chain,
        gpu: Gpu,
        steps: u64,
    ) -> Result<u64, Error> {
        let _context = gpu.context.enter()?;
        let depths = depths(&chain.passes, self.patched.steps, steps);
        let code = |(depth, passes)| match passes {
            0 => Ok(None),
            _ => self.code(job, chain, gpu, depth),
        };
        let is_known =
            |(depth, passes)| passes == 0 || self.codes.get(&(depth, chain.digest)).is_some();
        let (deep, shallow) = if depths.into_iter().any(is_known) {
            (code(depths[0]), code(depths[1]))
        } else {
            side_by_side(|| code(depths[0]), || code(depths[1]))
        };
        let (codes, passes) = ([deep?, shallow?], depths.map(|(_, passes)| passes));
        if passes == [0, 0] || (0..2).any(|at| passes[at] > 0 && codes[at].is_none()) {
            return Ok(0);
        }
        // SAFETY: the caller's promise.
        let copies = match unsafe { copies(job, chain, gpu) } {
            Err(Error::Cuda(kernroof_cuda::Error::OutOfMemory { .. })) => return Ok(0),
            copies => copies?,
        };
        let mut route = Route::new(job, &chain.passes, &copies);
        for ((depth, passes), code) in depths.into_iter().zip(codes) {
            for code in (0..passes).filter_map(|_| code.as_deref()) {
                // SAFETY: the caller's promise; the copies lie like the arrays, and their loan waits for the stream.
                if let Err(cause) = unsafe { self.pass(job, chain, code, gpu, &mut route, depth) } {
                    // SAFETY: as before.
                    unsafe { bring_home(job, &route, gpu) }?;
                    let (steps, cause) = (route.steps, cause.into());
                    return Err(Error::Midway { steps, cause });
                }
            }
        }
        // SAFETY: as before.
        unsafe { bring_home(job, &route, gpu) }.map(|()| route.steps)
    }

    /// Queues `depth` steps: the pass, and the stages around it if it has only some.
    unsafe fn pass(
        &self,
        job: Job,
        chain: &Chain,
        code: &PassCode,
        gpu: Gpu,
        route: &mut Route,
        depth: u64,
    ) -> Result<(), Error> {
        let (parts, all) = (&chain.parts, job.parts.len());
        // SAFETY: the caller's promise.
        unsafe {
            run_alone(job, 0..parts.start, route)?;
            let mut scalars = route.scalars(depth);
            if chain.obstacle.is_some() {
                let (now, readers) = (route.arguments(), &job.parts[parts.clone()]);
                for &scalar in &chain.passes.step().varying {
                    if readers.iter().any(|part| part.scalars.contains(&scalar)) {
                        scalars[0][scalar.0] = current_value(&route.program, &now, scalar)?;
                    }
                }
            }
            if has_usual_divisors(job, parts.clone(), &route.program, &scalars) {
                self.launch(code, &route.turn(&scalars), gpu)?;
                route.end_pass(depth);
                run_alone(job, parts.end..all, route)?;
                route.move_on(depth);
                return Ok(());
            }
            for _ in 0..depth {
                run_alone(job, parts.start..all, route)?;
                route.move_on(1);
            }
        }
        Ok(())
    }

    unsafe fn launch(&self, code: &PassCode, turn: &Turn, gpu: Gpu) -> Result<(), Error> {
        if let Some((launch, fusion)) = code.core.as_ref().zip(self.patched.core) {
            let flags = code.patches.as_ref().and_then(|patches| patches.flags);
            let (arguments, words) = turn.of_core(fusion.planes, flags);
            // SAFETY: the caller's promise.
            unsafe { launch.run_with(&arguments, &words, gpu) }?;
        }
        if let Some(PatchCode { launch, table, .. }) = &code.patches {
            let (arguments, words) = turn.of_patches(table.address());
            // SAFETY: the caller's promise.
            unsafe { launch.run_with(&arguments, &words, gpu) }?;
        }
        Ok(())
    }
}

/// `None` if the pipeline does not suit it.
fn compile_core(
    backend: &Backend,
    core: &Core,
    fusion: Fusion,
    gpu: Gpu,
) -> Result<Option<Launch>, Error> {
    let _context = gpu.context.enter()?;
    let launch = core.with_rule(|rule| {
        let pass = Pass::new(rule, fusion.pipeline)?;
        Some(backend.compile_pass(&pass, fusion.planes, gpu.device))
    });
    launch.flatten().transpose()
}

/// `None` if there are none.
fn compile_patches(
    backend: &Backend,
    passes: &Passes,
    patching: Patching,
    patches: Patches,
    gpu: Gpu,
) -> Result<Option<PatchCode>, Error> {
    if patches.shared_bytes == 0 {
        return Ok(None);
    }
    let (_context, code) = (
        gpu.context.enter()?,
        (passes.generate(patching), patches.grid),
    );
    let launch = passes.with_sweep(|sweep, _| backend.load(sweep, code, gpu.device))?;
    let bytes = Vec::from_iter(patches.table.into_iter().flat_map(i32::to_le_bytes));
    let mut table = Buffer::new(Place::Gpu(gpu), bytes.len(), 0)?;
    table.write(&bytes)?;
    Ok(Some(PatchCode {
        launch: launch.share(patches.shared_bytes as u32, gpu.device)?,
        flags: patches.flags.map(|offset| table.address() + offset),
        table,
    }))
}

/// Whether each of the `parts` that divides by a scalar which changes runs the kernel that passes have, in
/// steps with these `scalars`. An extreme divisor takes another.
fn has_usual_divisors(
    job: Job,
    parts: Range<usize>,
    program: &Program,
    scalars: &[Vec<Constant>],
) -> bool {
    let mut dividing = job.parts[parts]
        .iter()
        .filter(|linked| linked.has_changing_divisor(program));
    dividing.all(|linked| {
        scalars.iter().all(|scalars| {
            let mut arguments = job.arguments.clone();
            arguments.scalars.clone_from(scalars);
            std::ptr::eq(linked.call(&arguments).0, &*linked.part.executable)
        })
    })
}

/// Calls some `parts` of the route's next step, on the current copies.
unsafe fn run_alone(job: Job, parts: Range<usize>, route: &Route) -> Result<(), Error> {
    if parts.is_empty() {
        return Ok(());
    }
    let (arguments, parts) = (route.arguments(), &job.parts[parts]);
    let calls = Call::all(
        Job { parts, ..job },
        &route.program,
        Cow::Borrowed(&arguments),
    )?;
    // SAFETY: the caller's promise.
    (calls.into_iter()).try_for_each(|mut call| unsafe { call.run(&arguments.scalars) })
}

/// After an error, or steps that could not take their pass, gives the caller's arrays what the current copies hold.
unsafe fn bring_home(job: Job, route: &Route, gpu: Gpu) -> Result<(), Error> {
    for (array, [current, home]) in route.away() {
        let bytes = job.addresses(array).count();
        // SAFETY: the caller's promise, and both copies have so many bytes.
        unsafe { kernroof_cuda::copy_on_device(home, current, bytes, gpu.stream) }?;
    }
    Ok(())
}

fn side_by_side<A: Send, B>(
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B,
) -> (A, B) {
    std::thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        let first = first.join();
        (
            first.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            second,
        )
    })
}

/// For each array that is kept, the address of a copy. That has all elements which passes do not write.
///
/// # Safety
/// The job's arrays can be read, and the context is current.
unsafe fn copies(job: Job, chain: &Chain, gpu: Gpu) -> Result<Vec<u64>, Error> {
    let span = |&array: &ArrayId| job.addresses(array);
    let mut loan = chain.copies.lock().unwrap_or_else(PoisonError::into_inner);
    let kept = chain.passes.kept();
    // Every copy is aligned as its array is.
    let (mut offsets, mut end) = (Vec::new(), 0_u64);
    for span in kept.iter().map(span) {
        offsets.push(end.next_multiple_of(ALIGNMENT) + span.start % ALIGNMENT);
        end = offsets[offsets.len() - 1] + (span.end - span.start);
    }
    let start = match &*loan {
        Some(loan) => loan.address,
        None => loan.insert(Loan::new(job.lender, end, gpu)?).address,
    };
    for (array, offset) in kept.iter().zip(&offsets) {
        if !chain.passes.fills(*array) {
            let (from, bytes) = (span(array).start, span(array).count());
            // SAFETY: the caller's promise, and the loan has the room.
            unsafe { kernroof_cuda::copy_on_device(start + offset, from, bytes, gpu.stream) }?;
        }
    }
    Ok(offsets.into_iter().map(|offset| start + offset).collect())
}
