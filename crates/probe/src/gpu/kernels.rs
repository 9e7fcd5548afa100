//! Launching the measuring kernels, and checking what they compute.
//!
//! Everything is queued on the default stream of the current context.

use kernroof_cuda::{DeviceBuffer, Function, Module, Stream, copy_on_device};

use crate::error::{Result, check_result};

pub(super) const SOURCE: &str = include_str!("kernels.cu");

/// Working sets are multiples of this: two halves, each of whole tiles of any variant.
pub(super) const GRANULE: usize = 2 * 512 * 8 * VECTOR_BYTES;
/// The limit of a grid's second axis. A `float32` chain also counts exactly for this many steps.
pub(super) const MOST_REPEATS: u32 = 65535;

const VECTOR_BYTES: usize = 16;
/// With each of the [`BLOCKS`], these make the twelve tile shapes that are tried.
const VECTORS_PER_THREAD: [u32; 4] = [1, 2, 4, 8];
const BLOCKS: [u32; 3] = [128, 256, 512];

/// Queues a kernel whose grid has two axes, and whose blocks have one.
///
/// # Safety
/// As for [`Function::launch`]. Freeing a buffer waits for the launch.
pub(super) unsafe fn launch<const N: usize>(
    kernel: &Function,
    [x, y]: [u32; 2],
    block: u32,
    arguments: [u64; N],
) -> Result<()> {
    // SAFETY: the caller's promise.
    Ok(unsafe { kernel.launch([x, y, 1], [block, 1, 1], Stream::DEFAULT, arguments) }?)
}

/// A closure that launches a kernel with nothing to do.
pub(super) fn empty(kernels: &Module) -> Result<impl Fn() -> Result<()> + use<>> {
    let kernel = kernels.function("empty")?;
    // SAFETY: the kernel has no parameters, and touches no memory.
    Ok(move || unsafe { launch(&kernel, [1, 1], 1, []) })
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
    let mut contents = vec![0; bytes];
    buffer.read(0, &mut contents)?;
    let words = contents.as_chunks().0.iter();
    Ok(words.map(|word| u32::from_le_bytes(*word)).collect())
}

/// What a pass does with its working set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pattern {
    Read,
    Write,
    /// From the first half to the second.
    Copy,
    /// In place.
    Update,
}

/// One way to make a pass.
pub(super) struct Variant {
    pattern: Pattern,
    /// `None` for the driver's own copy.
    kernel: Option<Function>,
    vectors: u32,
    block: u32,
}

impl Variant {
    pub fn all(kernels: &Module, pattern: Pattern) -> Result<Vec<Self>> {
        let name = match pattern {
            Pattern::Read => "read",
            Pattern::Write => "write",
            Pattern::Copy | Pattern::Update => "copy",
        };
        let variant = |kernel, vectors, block| Self {
            pattern,
            kernel,
            vectors,
            block,
        };
        let mut variants = Vec::from_iter((pattern == Pattern::Copy).then(|| variant(None, 0, 0)));
        for vectors in VECTORS_PER_THREAD {
            let kernel = kernels.function(&format!("{name}_{vectors}"))?;
            variants.extend(BLOCKS.map(|block| variant(Some(kernel.clone()), vectors, block)));
        }
        Ok(variants)
    }

    /// Queues `passes` over the first `bytes` of `buffer`. See the source for `key`.
    pub fn launch(
        &self,
        buffer: &DeviceBuffer,
        bytes: usize,
        passes: u32,
        key: u32,
        report: &Report,
    ) -> Result<()> {
        assert!(bytes <= buffer.bytes() && bytes.is_multiple_of(GRANULE));
        let from = buffer.address();
        let (to, length) = match self.pattern {
            Pattern::Copy => (from + bytes as u64 / 2, bytes / 2),
            _ => (from, bytes),
        };
        let Some(kernel) = &self.kernel else {
            // SAFETY: the halves are disjoint parts of the buffer, and freeing it waits for them.
            let copy = |_| unsafe { copy_on_device(to, from, length, Stream::DEFAULT) };
            return Ok((0..passes).try_for_each(copy)?);
        };
        let tiles = length / (VECTOR_BYTES * (self.vectors * self.block) as usize);
        let arguments = [to, from, key.into(), report.address()];
        // SAFETY: the arguments are those of `SWEEP`, and the tiles cover exactly `length` bytes
        // from each address, which lie in the buffer.
        unsafe { launch(kernel, [tiles as u32, passes], self.block, arguments) }
    }

    /// Runs a kernel once on the start of `buffer`, and compares with what the host computes.
    pub fn check(&self, buffer: &DeviceBuffer, report: &Report) -> Result<()> {
        if self.kernel.is_none() {
            return Ok(());
        }
        let (pattern, vectors, block) = (self.pattern, self.vectors, self.block);
        let before =
            Vec::from_iter((1..=GRANULE as u32 / 4).map(|count| count.wrapping_mul(0x9e37_79b1)));
        buffer.write(&Vec::from_iter(
            before.iter().flat_map(|word| word.to_le_bytes()),
        ))?;
        let key = match pattern {
            Pattern::Read => 0,
            _ => 0x1234_5678,
        };
        self.launch(buffer, GRANULE, 1, key, report)?;
        let found = (words_of(buffer, GRANULE)?, report.take()?);
        let kernel = format!("{pattern:?} with {vectors} vectors in blocks of {block}");
        check_result(found == expected(pattern, before, key), &kernel)
    }
}

/// The words and the report after one pass over `words`.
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
