//! Runs fused passes on a GPU.
//!
//! A pass reads the newest levels from one set of arrays and writes them to another, and the next
//! goes back. With two levels the sets are the user's two arrays; each further level takes a buffer.
//! Ghost cells are always read from the arrays that plain stepping would read. The number of passes
//! is chosen so that the results end where they would, and their depths differ by one at most.

use std::sync::atomic::Ordering::Relaxed;

use kernroof_codegen::Rule;
use kernroof_codegen::gpu::fused::{Pass, Pipeline};
use kernroof_ir::{ArrayId, Rotation};

use super::Job;
use crate::buffer::Buffer;
use crate::choice::GpuRunner;
use crate::gpu::Launch;
use crate::{Arguments, Error, Gpu};

/// Beside so many strides, less than one of plain steps hardly counts.
const LONG_RUN_STRIDES: u64 = 8;

impl GpuRunner {
    /// [`Self::advance`] runs whole multiples of this in passes of the full depth.
    pub fn stride(&self, rotation: &Rotation) -> u64 {
        let passes = 2 * self.fusion.pipeline.depth as u64;
        (1..)
            .map(|rounds| rounds * passes)
            .find(|steps| steps % rotation.period() == 0)
            .unwrap_or(passes)
    }

    /// Compiles the pass of the full depth, and gives the bytes that it spills for want of registers.
    pub fn compile(&self, job: Job, gpu: Gpu) -> Result<Option<u32>, Error> {
        let _context = gpu.context.enter()?;
        let launch = self.launch(job, gpu, self.fusion.pipeline.depth)?;
        Ok(launch.map(|launch| launch.spilled_bytes))
    }

    /// The code of that pass, if it suits the job.
    pub fn source(&self, job: Job) -> Result<Option<String>, Error> {
        let generate = |rule: &Rule| Some(Pass::new(rule, self.fusion.pipeline)?.generate().source);
        Ok(job.with_rule(|rule, _| Ok(generate(rule)))?.flatten())
    }

    fn launch(&self, job: Job, gpu: Gpu, depth: i64) -> Result<Option<Launch>, Error> {
        self.launches.get_or_make(depth, || {
            let compile = |rule: &Rule| {
                let pass = Pass::new(
                    rule,
                    Pipeline {
                        depth,
                        ..self.fusion.pipeline
                    },
                );
                pass.map(|pass| {
                    job.executable
                        .gpu
                        .compile_pass(&pass, self.fusion.planes, gpu.device)
                })
                .transpose()
            };
            Ok(job.with_rule(|rule, _| compile(rule))?.flatten())
        })
    }

    /// Those of the passes for `steps` steps. A rest that would need further code is left to plain steps at
    /// the end of the first long run, which alone would not repay the compiler.
    fn depths(&self, job: Job, steps: u64) -> [(u64, u64); 2] {
        let (most, stride) = (self.fusion.pipeline.depth as u64, self.stride(job.rotation));
        let all = depths(job.rotation, most, steps);
        let is_new = |&(depth, passes): &(u64, u64)| {
            passes > 0 && depth != most && self.launches.get(&(depth as i64)).is_none()
        };
        let is_long = job.done + steps >= LONG_RUN_STRIDES * stride;
        if is_long && all.iter().any(is_new) && !self.has_left_a_rest.swap(true, Relaxed) {
            return depths(job.rotation, most, steps - steps % stride);
        }
        all
    }

    /// Queues as many of `steps` steps as it can, and returns their number. The arrays are then as
    /// that many plain steps leave them, apart from the inner cells of those that were written last but
    /// one. It runs none if there is no memory for its buffers.
    ///
    /// # Safety
    /// As for [`crate::Executable::run`], with every array of a cycle writable.
    pub unsafe fn advance(&self, job: Job, gpu: Gpu, steps: u64) -> Result<u64, Error> {
        let _context = gpu.context.enter()?;
        // A plain step renews the scratch.
        let steps = steps.saturating_sub((!job.leaves_scratch).into());
        let depths = self.depths(job, steps);
        let mut launches = Vec::new();
        for (depth, passes) in depths.into_iter().filter(|&(_, passes)| passes > 0) {
            let Some(launch) = self.launch(job, gpu, depth as i64)? else {
                return Ok(0);
            };
            launches.push((launch, depth, passes));
        }
        if launches.is_empty() {
            return Ok(0);
        }
        let mut buffers = Vec::new();
        let allocate = |bytes, like| {
            buffers.push(Buffer::new(job.arguments.place, bytes, like)?);
            Ok(buffers[buffers.len() - 1].address())
        };
        let mut route = match Route::new(job, allocate) {
            Err(Error::Cuda(kernroof_cuda::Error::OutOfMemory { .. })) => return Ok(0),
            route => route?,
        };
        for (launch, depth, passes) in launches {
            for _ in 0..passes {
                let (arguments, words) = route.next(depth, self.fusion.planes);
                // SAFETY: the caller's promise; the buffers lie like the arrays, and freeing them waits.
                unsafe { launch.run_with(&arguments, &words, gpu) }?;
            }
        }
        Ok(route.steps)
    }
}

/// Two depths up to `most`, each with its number of passes, for as many of `steps` as can be fused.
pub(crate) fn depths(rotation: &Rotation, most: u64, steps: u64) -> [(u64, u64); 2] {
    let period = rotation.period();
    // Two arrays may also end the other way round.
    let steps = if period == 2 {
        steps
    } else {
        steps - steps % period
    };
    let least = steps.div_ceil(most);
    let passes = least + (least + if period == 2 { steps } else { 0 }) % 2;
    let depth = steps.checked_div(passes).unwrap_or(0);
    let levels = rotation.cycles().iter().map(Vec::len).max().unwrap_or(2) as u64;
    if depth >= levels - 1 && steps > passes {
        [
            (depth + 1, steps % passes),
            (depth, passes - steps % passes),
        ]
    } else {
        [(0, 0); 2]
    }
}

/// Where each pass reads and writes.
pub(crate) struct Route<'a> {
    job: Job<'a>,
    /// By array: the addresses of the levels that the next pass reads, and of those that it writes.
    sets: [Vec<u64>; 2],
    pub steps: u64,
}

impl<'a> Route<'a> {
    /// `allocate` gives so many bytes, aligned like an address.
    pub fn new(
        job: Job<'a>,
        mut allocate: impl FnMut(usize, u64) -> Result<u64, Error>,
    ) -> Result<Self, Error> {
        let layouts = &job.arguments.layouts;
        let home = Vec::from_iter(layouts.iter().map(|layout| layout.address));
        let mut away = home.clone();
        let mut buffered = Vec::<ArrayId>::new();
        for cycle in job.rotation.cycles() {
            let [older @ .., newest, written] = &cycle[..] else {
                continue;
            };
            away[newest.0] = home[written.0];
            buffered.extend(older);
        }
        for ArrayId(array) in buffered {
            let span = job.addresses(ArrayId(array));
            away[array] = allocate((span.end - span.start) as usize, span.start)?
                + (home[array] - span.start);
        }
        Ok(Self {
            job,
            sets: [home, away],
            steps: 0,
        })
    }

    /// The arguments and words of the next pass.
    pub fn next(&mut self, depth: u64, planes: i64) -> (Arguments, Vec<i64>) {
        let (
            Job {
                arguments,
                rotation,
                ..
            },
            [from, to],
        ) = (self.job, &self.sets);
        let mut ghosts = Vec::from_iter(arguments.layouts.iter().map(|layout| layout.address));
        rotation.rotate(&mut ghosts, self.steps);
        let mut arguments = arguments.clone();
        for cycle in rotation.cycles() {
            let [.., newest, written] = cycle[..] else {
                continue;
            };
            cycle
                .iter()
                .for_each(|array| arguments.layouts[array.0].address = from[array.0]);
            arguments.layouts[written.0].address = to[newest.0];
        }
        let words = Pass::words(
            rotation.cycles(),
            planes,
            |array| ghosts[array.0],
            |array| to[array.0],
        );
        self.sets.swap(0, 1);
        self.steps += depth;
        (arguments, words)
    }
}
