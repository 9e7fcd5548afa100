//! Running and timing copies on a GPU.
//!
//! Each leg runs between two events on a stream of its own. The streams are not held back while
//! the host queues work, since a pageable copy is largely the host's work: so every memory type is
//! timed alike, and as a program meets it. No work is in flight when a function here returns.

use std::cell::OnceCell;

use kernroof_cuda::{
    ContextGuard, Device, Event, Function, OwnedStream, PeerAccess, Stream, download, free_bytes,
};
use kernroof_toolchain::load_cuda;
use kernroof_units::Seconds;

use crate::buffer::Buffer;
use crate::kinds::Memory;
use crate::legs::{Timing, legs};
use crate::pattern::Pattern;
use crate::{Direction, Engine, Error, MemoryType, Result, Warning};

/// With one such block per multiprocessor, the kernels of both directions fit on any GPU at once.
const BLOCK: u32 = 512;

/// Both sides of a copy.
pub(crate) struct Buffers {
    pub host: Buffer,
    device: Buffer,
    kind: MemoryType,
}

struct Lane {
    stream: OwnedStream,
    start: Event,
    end: Event,
}

impl Lane {
    fn new() -> Result<Self> {
        Ok(Self {
            stream: OwnedStream::new()?,
            start: Event::new()?,
            end: Event::new()?,
        })
    }

    fn stream(&self) -> Stream {
        // SAFETY: the handle is used only within the rig's functions, while the lane lives.
        unsafe { Stream::from_raw(self.stream.raw()) }
    }
}

struct Kernels {
    copy: Function,
    chase: Function,
    multiprocessors: u32,
}

/// What one leg moves.
#[derive(Clone, Copy)]
struct Job {
    to: u64,
    from: u64,
    /// The bytes of a copy, or the steps of a chase.
    count: usize,
}

pub(crate) struct Rig {
    device: Device,
    /// The GPU that holds `Device` memory.
    peer: Device,
    access: Option<PeerAccess>,
    lanes: [Lane; 2],
    /// Precedes both lanes' events, so that their times are on one clock and none is negative.
    origin: Event,
    kernels: OnceCell<Kernels>,
    /// Comes last, so that everything else is dropped in its context.
    _current: ContextGuard,
}

impl Rig {
    pub fn new(device: Device, peer: Device) -> Result<Self> {
        let current = device.primary_context()?.enter()?;
        Ok(Self {
            device,
            peer,
            access: if peer == device {
                None
            } else {
                PeerAccess::enable(device, peer)?
            },
            lanes: [Lane::new()?, Lane::new()?],
            origin: Event::new()?,
            kernels: OnceCell::new(),
            _current: current,
        })
    }

    pub fn allocate(&self, memory: Memory, bytes: usize) -> Result<Buffers> {
        let kind = memory.kind;
        if kind == MemoryType::Unified {
            check_unified(bytes, free_bytes()?)?;
        }
        let device = Buffer::on_gpu(self.device, bytes)?;
        let mut host = Buffer::new(memory, bytes, self.peer)?;
        if self.passes_through_host(kind) {
            host.costs.warnings.push(Warning::ThroughHost);
        }
        Ok(Buffers { host, device, kind })
    }

    /// Whether `engine` can use such memory at all.
    pub fn check_reach(&self, kind: MemoryType, engine: Engine) -> Result<()> {
        match engine {
            Engine::Kernel if kind.is_pageable() => Err(Error::OutOfReach(kind)),
            Engine::Kernel if self.passes_through_host(kind) => Err(Error::NoPeerAccess {
                device: self.device.ordinal(),
                peer: self.peer.ordinal(),
            }),
            Engine::Kernel => self.kernels().map(drop),
            Engine::CopyEngine => Ok(()),
        }
    }

    /// Writes new data, copies the first `bytes` so many times, and verifies what arrived.
    pub fn copy(
        &self,
        buffers: &mut Buffers,
        (direction, engine): (Direction, Engine),
        bytes: usize,
        times: usize,
    ) -> Result<Vec<Timing>> {
        self.check_reach(buffers.kind, engine)?;
        let (legs, pattern) = (legs(direction, bytes)?, Pattern::fresh());
        let mut jobs = Vec::new();
        for leg in &legs {
            let (to, from) = buffers.ends(leg.to_device);
            from.write(&leg.part, pattern)?;
            jobs.push(Job {
                to: to.address(&leg.part, engine)?,
                from: from.address(&leg.part, engine)?,
                count: leg.part.len(),
            });
        }
        // SAFETY: the jobs are disjoint parts of the buffers, which `engine` can reach.
        let queue = |job: Job, stream| unsafe {
            match engine {
                Engine::CopyEngine => Ok(kernroof_cuda::copy(job.to, job.from, job.count, stream)?),
                Engine::Kernel => self.queue_copy_kernel(job, stream),
            }
        };
        let timings = (0..times).map(|_| self.time(&jobs, queue));
        let timings = timings.collect::<Result<_>>()?;
        for leg in &legs {
            buffers.ends(leg.to_device).0.verify(&leg.part, pattern)?;
        }
        Ok(timings)
    }

    /// The time of one load by a kernel from pinned memory, when nothing hides it.
    pub fn load_latency(&self) -> Result<Seconds> {
        /// Successive loads lie an odd number of cache lines apart, and no line is loaded twice.
        const STRIDE: usize = 33 * 128;
        const STEPS: usize = 1024;
        let (kernel, kind) = (&self.kernels()?.chase, MemoryType::Pinned);
        let (placement, part) = (None, 0..STEPS * STRIDE);
        let mut buffers = self.allocate(Memory { kind, placement }, part.end)?;
        let job = Job {
            to: buffers.device.address(&part, Engine::Kernel)?,
            from: buffers.host.address(&part, Engine::Kernel)?,
            count: STEPS,
        };
        let queue = |job: Job, stream| {
            // SAFETY: the chain stays within the buffer for that many steps, and one word is stored.
            Ok(unsafe { kernel.launch([1; 3], [1; 3], stream, job.arguments()) }?)
        };
        let mut shortest = Seconds(f64::INFINITY);
        for _ in 0..3 {
            buffers.host.write_with(&part, |offset, piece| {
                for (word, index) in piece.as_chunks_mut().0.iter_mut().zip(offset / 8..) {
                    *word = ((index + STRIDE / 8) as u64).to_ne_bytes();
                }
            })?;
            shortest = shortest.min(self.time(&[job], queue)?.time);
        }
        let mut last = [0; 8];
        // SAFETY: the device's buffer is longer than a word.
        unsafe { download(&mut last, job.to) }?;
        if u64::from_ne_bytes(last) == part.end as u64 / 8 {
            Ok(shortest / STEPS as f64)
        } else {
            Err(Error::Corrupted { offset: 0 })
        }
    }

    fn time(&self, jobs: &[Job], queue: impl Fn(Job, Stream) -> Result<()>) -> Result<Timing> {
        let lanes = &self.lanes[..jobs.len()];
        self.origin.record(lanes[0].stream())?;
        self.origin.synchronize()?;
        let queued: Result<()> = lanes.iter().zip(jobs).try_for_each(|(lane, &job)| {
            lane.start.record(lane.stream())?;
            queue(job, lane.stream())?;
            Ok(lane.end.record(lane.stream())?)
        });
        // Also after a failure, since the caller goes on to free the buffers.
        let waits = Vec::from_iter(lanes.iter().map(|lane| lane.stream().synchronize()));
        queued?;
        waits.into_iter().try_for_each(|wait| wait)?;
        let interval =
            |lane: &Lane| Ok(lane.start.since(&self.origin)?..lane.end.since(&self.origin)?);
        let intervals: Result<Vec<_>> = lanes.iter().map(interval).collect();
        Ok(Timing::of(&intervals?))
    }

    /// # Safety
    /// The job's ranges are disjoint, within a kernel's reach, and stay until it has run.
    unsafe fn queue_copy_kernel(&self, job: Job, stream: Stream) -> Result<()> {
        let kernels = self.kernels()?;
        let useful = job.count.div_ceil(16 * BLOCK as usize);
        let blocks = useful.min(kernels.multiprocessors as usize) as u32;
        let (grid, block) = ([blocks, 1, 1], [BLOCK, 1, 1]);
        // SAFETY: the caller's promise.
        Ok(unsafe { kernels.copy.launch(grid, block, stream, job.arguments()) }?)
    }

    fn kernels(&self) -> Result<&Kernels> {
        if let Some(kernels) = self.kernels.get() {
            return Ok(kernels);
        }
        let module = load_cuda(include_str!("kernels.cu"), self.device)?;
        let kernels = Kernels {
            copy: module.function("kernroof_copy")?,
            chase: module.function("kernroof_chase")?,
            multiprocessors: self.device.properties()?.multiprocessors,
        };
        Ok(self.kernels.get_or_init(|| kernels))
    }

    fn passes_through_host(&self, kind: MemoryType) -> bool {
        kind == MemoryType::Device && self.peer != self.device && self.access.is_none()
    }
}

impl Buffers {
    /// The destination and the source.
    fn ends(&mut self, to_device: bool) -> (&mut Buffer, &mut Buffer) {
        if to_device {
            (&mut self.device, &mut self.host)
        } else {
            (&mut self.host, &mut self.device)
        }
    }
}

impl Job {
    /// Both kernels take these.
    fn arguments(self) -> [u64; 3] {
        [self.to, self.from, self.count as u64]
    }
}

/// The managed buffer may migrate to the GPU whole, beside the device's own of the same size.
fn check_unified(needed: usize, free: usize) -> Result<()> {
    if needed > free / 2 {
        Err(Error::TooMuchUnified { needed, free })
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unified_memory_is_refused_beyond_half_of_what_is_free() {
        check_unified(4 << 30, 8 << 30).unwrap();
        let message = check_unified(5 << 30, 8 << 30).unwrap_err().to_string();
        assert!(message.contains("half of the 8 GiB") && message.contains("5 GiB is more"));
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn the_kernels_compile_without_spills_needing_nvrtc() {
        let nvrtc = kernroof_cuda::Nvrtc::for_device((9, 0)).unwrap();
        let source = include_str!("kernels.cu");
        let compiled = nvrtc.compile(source, (9, 0), &["--ptxas-options=-v"]);
        let log = compiled.unwrap().log;
        assert_eq!(log.matches(" 0 bytes spill stores").count(), 2, "{log}");
    }
}
