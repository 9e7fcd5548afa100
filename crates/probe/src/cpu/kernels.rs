//! The compiled measuring kernels, each checked before it is timed.
//!
//! No one way to stream is the best on every CPU. A core that waits for memory gains from software
//! prefetch, or from several streams for its own prefetchers to follow; streaming stores skip the
//! fetch of each written line on some CPUs, and are slower on others.

use kernroof_toolchain::{SharedLibrary, compile_c};

use super::workspace::{GRANULE, Workspace};
use crate::error::{Result, check_result};

/// What the kernels add to the words that they write. It is odd, so that no number of passes gives zeros.
pub(super) const KEY: u64 = 0x3ff3_c0ca_428c_59fb;
/// A `float32` chain counts exactly up to 2²⁴.
pub(super) const MOST_STEPS: u32 = 1 << 23;
/// Those of `count` in the source.
pub(super) const ADDITIONS_PER_STEP: u32 = 32;

type StreamFunction = unsafe extern "C" fn(*mut u8, *const u8, i64, i64, u64) -> u64;
type ArithmeticFunction = extern "C" fn(i64, f64) -> f64;

/// What a pass does with its working set. A triad reads two thirds, and writes the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are those of STREAM and its kin")]
pub enum Pattern {
    Read,
    Write,
    Copy,
    Update,
    Triad,
}

/// What a pass does beyond plain loads and stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Aid {
    Plain,
    Prefetch,
    Streaming,
    Both,
}

/// One way to make a pass.
#[derive(Clone, Copy, Debug)]
pub(super) struct Variant {
    pub pattern: Pattern,
    streams: u8,
    aid: Aid,
}

const VARIANTS: [Variant; 20] = [
    Variant::new(Pattern::Read, 1, Aid::Plain),
    Variant::new(Pattern::Read, 4, Aid::Plain),
    Variant::new(Pattern::Read, 4, Aid::Prefetch),
    Variant::new(Pattern::Write, 1, Aid::Plain),
    Variant::new(Pattern::Write, 4, Aid::Prefetch),
    Variant::new(Pattern::Write, 1, Aid::Streaming),
    Variant::new(Pattern::Write, 4, Aid::Streaming),
    Variant::new(Pattern::Copy, 1, Aid::Plain),
    Variant::new(Pattern::Copy, 4, Aid::Plain),
    Variant::new(Pattern::Copy, 4, Aid::Prefetch),
    Variant::new(Pattern::Copy, 1, Aid::Streaming),
    Variant::new(Pattern::Copy, 4, Aid::Streaming),
    Variant::new(Pattern::Copy, 4, Aid::Both),
    Variant::new(Pattern::Update, 1, Aid::Plain),
    Variant::new(Pattern::Update, 4, Aid::Plain),
    Variant::new(Pattern::Update, 4, Aid::Prefetch),
    Variant::new(Pattern::Triad, 1, Aid::Plain),
    Variant::new(Pattern::Triad, 2, Aid::Prefetch),
    Variant::new(Pattern::Triad, 1, Aid::Streaming),
    Variant::new(Pattern::Triad, 2, Aid::Both),
];

impl Variant {
    const fn new(pattern: Pattern, streams: u8, aid: Aid) -> Self {
        Self {
            pattern,
            streams,
            aid,
        }
    }

    pub fn is_streaming(self) -> bool {
        matches!(self.aid, Aid::Streaming | Aid::Both)
    }

    fn name(self) -> String {
        format!("{:?}_{}_{:?}", self.pattern, self.streams, self.aid).to_lowercase()
    }
}

pub(super) fn source() -> String {
    let mut source = include_str!("kernels.c").to_owned();
    for variant in VARIANTS {
        let (pattern, streams, aid) = (variant.pattern, variant.streams, variant.aid);
        let loads = u8::from(pattern != Pattern::Write) + u8::from(pattern == Pattern::Triad);
        let stores = u8::from(pattern != Pattern::Read);
        let prefetch = u8::from(matches!(aid, Aid::Prefetch | Aid::Both));
        let (name, streaming) = (variant.name(), u8::from(variant.is_streaming()));
        source +=
            &format!("SWEEP({name}, {loads}, {stores}, {streams}, {prefetch}, {streaming})\n");
    }
    source
}

/// Its functions can only be borrowed, so none outlives the library.
pub(super) struct Kernels {
    pub streams: Vec<StreamKernel>,
    /// For `float32` and `float64`.
    pub arithmetic: [Arithmetic; 2],
    count: extern "C" fn(i64, u64) -> u64,
    chase: unsafe extern "C" fn(u64, i64) -> u64,
    _library: SharedLibrary,
}

pub(super) struct StreamKernel {
    pub variant: Variant,
    function: StreamFunction,
}

pub(super) struct Arithmetic {
    name: &'static str,
    function: ArithmeticFunction,
    /// What one step does.
    pub multiply_adds: f64,
}

impl Kernels {
    pub fn compile() -> Result<Self> {
        let (library, mut workspace) = (compile_c(&source())?, Workspace::new(CHECKED_BYTES, 0)?);
        let stream = |variant: Variant| {
            // SAFETY: this is the signature in `SWEEP`.
            let function = unsafe { library.symbol(&variant.name()) }?;
            let kernel = StreamKernel { variant, function };
            check_result(kernel.is_right(&mut workspace), &variant.name()).map(|()| kernel)
        };
        let arithmetic = |name| -> Result<_> {
            // SAFETY: this is the signature in `ARITHMETIC`.
            let function: ArithmeticFunction = unsafe { library.symbol(name) }?;
            Ok(Arithmetic {
                name,
                function,
                multiply_adds: function(1, 1.0),
            })
        };
        Ok(Self {
            streams: VARIANTS.into_iter().map(stream).collect::<Result<_>>()?,
            arithmetic: [
                arithmetic("multiply_add_float32")?,
                arithmetic("multiply_add_float64")?,
            ],
            // SAFETY: the field has its signature.
            count: unsafe { library.symbol("count") }?,
            // SAFETY: likewise.
            chase: unsafe { library.symbol("chase") }?,
            _library: library,
        })
    }

    /// Runs so many steps of dependent additions, and checks their sum.
    pub fn count(&self, steps: u32) -> Result<()> {
        let sum = (self.count)(steps.into(), 1);
        check_result(
            sum == u64::from(steps) * u64::from(ADDITIONS_PER_STEP),
            "count",
        )
    }

    /// Follows a chain of addresses, and returns where it got to.
    ///
    /// # Safety
    /// Each word on the way holds the address of another.
    pub unsafe fn chase(&self, from: u64, loads: i64) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { (self.chase)(from, loads) }
    }
}

const CHECKED_BYTES: usize = 3 * GRANULE;

impl StreamKernel {
    /// Passes over a working set of `bytes`, a multiple of [`GRANULE`]. Returns what the C does.
    pub fn run(&self, workspace: &mut Workspace, bytes: usize, passes: u32, key: u64) -> u64 {
        let (to, from, length) = match self.variant.pattern {
            Pattern::Copy => {
                let (from, to) = workspace.halves(bytes);
                (to.as_mut_ptr(), from.as_ptr(), size_of_val(from))
            }
            Pattern::Triad => {
                let (from, to) = workspace.thirds(bytes);
                (to.as_mut_ptr(), from.as_ptr(), size_of_val(to))
            }
            _ => {
                let all = workspace.whole(bytes).as_mut_ptr();
                (all, all.cast_const(), bytes)
            }
        };
        // SAFETY: both ranges lie in the workspace, which is borrowed exclusively. It aligns them
        // for any vector, and makes their length a whole number of steps.
        unsafe { (self.function)(to.cast(), from.cast(), length as i64, passes.into(), key) }
    }

    fn is_right(&self, workspace: &mut Workspace) -> bool {
        let before = workspace.whole(CHECKED_BYTES);
        // Words that all differ, in many bits.
        for (word, count) in before.iter_mut().zip(2_u64..) {
            *word = count.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23);
        }
        let before = before.to_vec();
        let result = self.run(workspace, CHECKED_BYTES, 1, KEY);
        let keyed = |words: &[u64]| {
            words
                .iter()
                .zip(&before)
                .all(|(new, old)| *new == old.wrapping_add(KEY))
        };
        match self.variant.pattern {
            Pattern::Read => result == before.iter().fold(0, |all, word| all ^ word),
            Pattern::Write => workspace
                .whole(CHECKED_BYTES)
                .iter()
                .all(|&word| word == KEY),
            Pattern::Copy => keyed(workspace.halves(CHECKED_BYTES).1),
            Pattern::Triad => {
                let (from, to) = workspace.thirds(CHECKED_BYTES);
                let sum = |at: usize| from[at].wrapping_add(from[to.len() + at]);
                (0..to.len()).all(|at| to[at] == sum(at).wrapping_add(KEY))
            }
            Pattern::Update => keyed(workspace.whole(CHECKED_BYTES)),
        }
    }
}

impl Arithmetic {
    /// Runs up to [`MOST_STEPS`] steps, and checks that every multiply-add was done.
    pub fn run(&self, steps: u32) -> Result<()> {
        let done = (self.function)(steps.into(), 1.0);
        let expected = self.multiply_adds * f64::from(steps);
        check_result(done > 0.0 && done == expected, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_kernel_writes_zeros_after_any_other() {
        let kernels = Kernels::compile().unwrap();
        let mut workspace = Workspace::new(CHECKED_BYTES, 0).unwrap();
        for first in &kernels.streams {
            for second in &kernels.streams {
                first.run(&mut workspace, CHECKED_BYTES, 1, KEY);
                second.run(&mut workspace, CHECKED_BYTES, 1, KEY);
                assert!(!workspace.whole(CHECKED_BYTES).contains(&0));
                assert!(!workspace.halves(CHECKED_BYTES).1.contains(&0));
            }
        }
    }
}
