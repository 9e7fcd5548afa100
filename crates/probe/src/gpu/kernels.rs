//! Launching the measuring kernels, and checking what they compute.
//!
//! Everything is queued on the default stream of the current context.

use std::ffi::c_void;

use kernroof_cuda::{Device, DeviceBuffer, Function, Module, Stream, copy_on_device, download};
use kernroof_toolchain::compile_cuda;

use crate::error::{Error, Result};
use crate::race::Pattern;

pub(super) const SOURCE: &str = include_str!("kernels.cu");

/// Working sets are multiples of this: two halves, each of whole tiles of any variant.
pub(super) const GRANULE: usize = 2 * 512 * 8 * VECTOR_BYTES;
/// The limit of a grid's second axis. A `float32` chain also counts exactly for this many steps.
pub(super) const MOST_REPEATS: u32 = 65535;
/// `CHAINS * LINKS` in the source.
pub(super) const MULTIPLY_ADDS_PER_STEP: u32 = 512;
pub(super) const ARITHMETIC_BLOCK: u32 = 256;

const VECTOR_BYTES: usize = 16;
const VECTORS_PER_THREAD: [u32; 4] = [1, 2, 4, 8];
const BLOCKS: [u32; 3] = [128, 256, 512];

pub(super) struct Kernels(Module);

/// One way to sweep.
pub(super) enum Sweep {
    Kernel {
        pattern: Pattern,
        function: Function,
        vectors: u32,
        block: u32,
    },
    DriverCopy,
}

impl Kernels {
    pub fn compile(device: Device) -> Result<Self> {
        let cubin = compile_cuda(SOURCE, device.compute_capability()?)?;
        Ok(Self(Module::load(&cubin.bytes)?))
    }

    pub fn sweeps(&self, pattern: Pattern) -> Result<Vec<Sweep>> {
        let name = match pattern {
            Pattern::Read => "read",
            Pattern::Write => "write",
            Pattern::Copy | Pattern::Update => "copy",
        };
        let mut sweeps = Vec::from_iter((pattern == Pattern::Copy).then_some(Sweep::DriverCopy));
        for vectors in VECTORS_PER_THREAD {
            let function = self.0.function(&format!("{name}_{vectors}"))?;
            sweeps.extend(BLOCKS.map(|block| Sweep::Kernel {
                pattern,
                function: function.clone(),
                vectors,
                block,
            }));
        }
        Ok(sweeps)
    }

    /// The kernels for `float32` and `float64`.
    pub fn arithmetic(&self) -> Result<[Arithmetic; 2]> {
        let load = |name| self.0.function(name).map(Arithmetic);
        Ok([load("multiply_add_float32")?, load("multiply_add_float64")?])
    }

    /// A closure that launches a kernel with nothing to do.
    pub fn empty(&self) -> Result<impl Fn() -> Result<()> + use<>> {
        let function = self.0.function("empty")?;
        // SAFETY: the kernel has no parameters, and touches no memory.
        Ok(move || Ok(unsafe { function.launch([1; 3], [1; 3], Stream::DEFAULT, &mut []) }?))
    }
}

/// A word on the device that kernels report in.
pub(super) struct Report(DeviceBuffer);

impl Report {
    pub fn new() -> Result<Self> {
        let buffer = DeviceBuffer::allocate(4)?;
        buffer.fill(0, Stream::DEFAULT)?;
        Ok(Self(buffer))
    }

    pub fn address(&self) -> u64 {
        self.0.address()
    }

    /// Waits for the word, and resets it.
    pub fn take(&self) -> Result<u32> {
        let word = words_of(&self.0, 4)?[0];
        self.0.fill(0, Stream::DEFAULT)?;
        Ok(word)
    }
}

fn words_of(buffer: &DeviceBuffer, bytes: usize) -> Result<Vec<u32>> {
    let mut contents = vec![0; bytes.min(buffer.bytes())];
    // SAFETY: the vector is no longer than the buffer.
    unsafe { download(&mut contents, buffer.address()) }?;
    let words = contents.as_chunks().0.iter();
    Ok(words.map(|word| u32::from_le_bytes(*word)).collect())
}

pub(super) fn argument<T>(value: &mut T) -> *mut c_void {
    std::ptr::from_mut(value).cast()
}

impl Sweep {
    /// Queues `passes` sweeps over the first `bytes` of `buffer`. See the source for `key`.
    pub fn launch(
        &self,
        buffer: &DeviceBuffer,
        bytes: usize,
        passes: u32,
        mut key: u32,
        report: &Report,
    ) -> Result<()> {
        assert!(bytes <= buffer.bytes() && bytes.is_multiple_of(GRANULE));
        let mut from = buffer.address();
        let (mut to, length) = match self.pattern() {
            Pattern::Copy => (from + bytes as u64 / 2, bytes / 2),
            _ => (from, bytes),
        };
        let Self::Kernel {
            function,
            vectors,
            block,
            ..
        } = self
        else {
            // SAFETY: the halves are disjoint parts of the buffer, and freeing it waits for them.
            let copy = |_| unsafe { copy_on_device(to, from, length, Stream::DEFAULT) };
            return Ok((0..passes).try_for_each(copy)?);
        };
        let tiles = length / (VECTOR_BYTES * (vectors * block) as usize);
        let mut sum = report.address();
        let mut arguments = [
            argument(&mut to),
            argument(&mut from),
            argument(&mut key),
            argument(&mut sum),
        ];
        let (grid, block) = ([tiles as u32, passes, 1], [*block, 1, 1]);
        // SAFETY: the arguments are those of `SWEEP`, and the tiles cover exactly `length` bytes
        // from each address, which lie in the buffer. Freeing a buffer waits for the launch.
        Ok(unsafe { function.launch(grid, block, Stream::DEFAULT, &mut arguments) }?)
    }

    fn pattern(&self) -> Pattern {
        match self {
            Self::Kernel { pattern, .. } => *pattern,
            Self::DriverCopy => Pattern::Copy,
        }
    }

    /// Runs once on the start of `buffer`, and compares with what the host computes.
    pub fn check(&self, buffer: &DeviceBuffer, report: &Report) -> Result<()> {
        let Self::Kernel {
            pattern,
            vectors,
            block,
            ..
        } = *self
        else {
            return Ok(());
        };
        let before =
            Vec::from_iter((1..=GRANULE as u32 / 4).map(|it| it.wrapping_mul(0x9e37_79b1)));
        let bytes = Vec::from_iter(before.iter().flat_map(|word| word.to_le_bytes()));
        assert!(bytes.len() <= buffer.bytes());
        // SAFETY: the buffer has room, and earlier work on it is on the same stream.
        unsafe { kernroof_cuda::upload(buffer.address(), &bytes) }?;
        let key = if pattern == Pattern::Read {
            0
        } else {
            0x1234_5678
        };
        self.launch(buffer, GRANULE, 1, key, report)?;
        let found = (words_of(buffer, GRANULE)?, report.take()?);
        let kernel = format!("{pattern:?} with {vectors} vectors in blocks of {block}");
        (found == expected(pattern, before, key))
            .then_some(())
            .ok_or(Error::WrongResult { kernel })
    }
}

/// The words and the report after one sweep over `words`.
fn expected(pattern: Pattern, mut words: Vec<u32>, key: u32) -> (Vec<u32>, u32) {
    let half = words.len() / 2;
    match pattern {
        Pattern::Read => {
            let sum = words.iter().fold(0, |sum, &word| word.wrapping_add(sum));
            return (words, sum);
        }
        Pattern::Write => (0..)
            .zip(&mut words)
            .for_each(|(at, word)| *word = at ^ key),
        Pattern::Copy => (0..half).for_each(|at| words[half + at] = words[at] ^ key),
        Pattern::Update => words.iter_mut().for_each(|word| *word ^= key),
    }
    (words, 0)
}

/// Chains of multiply-adds, which report 1 if they miscount.
pub(super) struct Arithmetic(Function);

impl Arithmetic {
    pub fn launch(&self, blocks: u32, mut steps: u32, report: &Report) -> Result<()> {
        let (mut factor, mut addend, mut wrong) = (1f32, 1f32, report.address());
        let mut arguments = [
            argument(&mut steps),
            argument(&mut factor),
            argument(&mut addend),
            argument(&mut wrong),
        ];
        let (grid, block) = ([blocks, 1, 1], [ARITHMETIC_BLOCK, 1, 1]);
        // SAFETY: the arguments are the kernel's, and it writes only the report.
        Ok(unsafe { self.0.launch(grid, block, Stream::DEFAULT, &mut arguments) }?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs NVRTC"]
    fn the_kernels_compile_without_spills_for_old_and_new_gpus_needing_nvrtc() {
        let division = crate::gpu::costs::operation_source("divide").unwrap();
        let sources = [
            SOURCE,
            crate::gpu::details::SOURCE,
            crate::gpu::costs::SOURCE,
            &division,
        ];
        for (source, capability) in sources.map(|it| [(it, (7, 5)), (it, (9, 0))]).concat() {
            assert_eq!(
                compile_cuda(source, capability).unwrap().spilled_bytes,
                Some(0)
            );
        }
    }
}
