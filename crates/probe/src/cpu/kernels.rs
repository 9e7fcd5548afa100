//! The compiled measuring kernels, each checked before it is timed.
//!
//! No one way to sweep is the best on every CPU. A core that waits for memory gains from software
//! prefetch, or from several streams for its own prefetchers to follow; streaming stores skip the
//! fetch of each written line on some CPUs, and are slower on others.

use std::marker::PhantomData;

use kernroof_toolchain::{SharedLibrary, compile_c};

use super::workspace::{GRANULE, Workspace};
use crate::error::{Error, Result};
use crate::race::Pattern;

/// A `float32` chain counts exactly up to 2²⁴.
pub(super) const MOST_STEPS: u32 = 1 << 23;
/// Those of `count` in the source.
pub(super) const ADDITIONS_PER_STEP: u32 = 32;

type SweepFunction = unsafe extern "C" fn(*mut u8, *const u8, i64, i64, u64) -> u64;
type ArithmeticFunction = extern "C" fn(i64, f64) -> f64;
type ChaseFunction = unsafe extern "C" fn(u64, i64) -> u64;

/// What a sweep does: a [`Pattern`], or a triad, which reads two thirds and writes the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    Read,
    Write,
    Copy,
    Update,
    Triad,
}

impl From<Pattern> for Job {
    fn from(pattern: Pattern) -> Self {
        match pattern {
            Pattern::Read => Self::Read,
            Pattern::Write => Self::Write,
            Pattern::Copy => Self::Copy,
            Pattern::Update => Self::Update,
        }
    }
}

/// What a sweep does beyond plain loads and stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Aid {
    Plain,
    Prefetch,
    Streaming,
    Both,
}

/// One way to sweep: what it does, in how many streams, and with what aid.
#[derive(Clone, Copy, Debug)]
pub(super) struct Variant(Job, u8, Aid);

const VARIANTS: [Variant; 20] = [
    Variant(Job::Read, 1, Aid::Plain),
    Variant(Job::Read, 4, Aid::Plain),
    Variant(Job::Read, 4, Aid::Prefetch),
    Variant(Job::Write, 1, Aid::Plain),
    Variant(Job::Write, 4, Aid::Prefetch),
    Variant(Job::Write, 1, Aid::Streaming),
    Variant(Job::Write, 4, Aid::Streaming),
    Variant(Job::Copy, 1, Aid::Plain),
    Variant(Job::Copy, 4, Aid::Plain),
    Variant(Job::Copy, 4, Aid::Prefetch),
    Variant(Job::Copy, 1, Aid::Streaming),
    Variant(Job::Copy, 4, Aid::Streaming),
    Variant(Job::Copy, 4, Aid::Both),
    Variant(Job::Update, 1, Aid::Plain),
    Variant(Job::Update, 4, Aid::Plain),
    Variant(Job::Update, 4, Aid::Prefetch),
    Variant(Job::Triad, 1, Aid::Plain),
    Variant(Job::Triad, 2, Aid::Prefetch),
    Variant(Job::Triad, 1, Aid::Streaming),
    Variant(Job::Triad, 2, Aid::Both),
];

impl Variant {
    pub fn job(self) -> Job {
        self.0
    }

    pub fn is_streaming(self) -> bool {
        matches!(self.2, Aid::Streaming | Aid::Both)
    }

    fn name(self) -> String {
        format!("{:?}_{}_{:?}", self.0, self.1, self.2).to_lowercase()
    }
}

pub(super) fn source() -> String {
    let mut source = include_str!("kernels.c").to_owned();
    for variant @ Variant(job, streams, aid) in VARIANTS {
        let loads = u8::from(job != Job::Write) + u8::from(job == Job::Triad);
        let stores = u8::from(job != Job::Read);
        let prefetch = u8::from(matches!(aid, Aid::Prefetch | Aid::Both));
        let (name, streaming) = (variant.name(), u8::from(variant.is_streaming()));
        source +=
            &format!("SWEEP({name}, {loads}, {stores}, {streams}, {prefetch}, {streaming})\n");
    }
    source
}

pub(super) struct Kernels(SharedLibrary);

#[derive(Clone, Copy)]
pub(super) struct Sweep<'a> {
    pub variant: Variant,
    function: SweepFunction,
    library: PhantomData<&'a Kernels>,
}

#[derive(Clone, Copy)]
pub(super) struct Arithmetic<'a> {
    name: &'static str,
    function: ArithmeticFunction,
    /// What one step does.
    pub multiply_adds: f64,
    library: PhantomData<&'a Kernels>,
}

impl Kernels {
    pub fn compile() -> Result<Self> {
        Ok(Self(compile_c(&source())?))
    }

    /// Every variant, once it has given the right result.
    pub fn sweeps(&self) -> Result<Vec<Sweep<'_>>> {
        let mut workspace = Workspace::new(CHECKED_BYTES, 0)?;
        let load = |&variant: &Variant| {
            let sweep = Sweep {
                variant,
                // SAFETY: this is the signature in `SWEEP`, and the result borrows the library.
                function: unsafe { self.0.symbol(&variant.name()) }?,
                library: PhantomData,
            };
            let kernel = variant.name();
            (sweep.is_right(&mut workspace).then_some(sweep)).ok_or(Error::WrongResult { kernel })
        };
        VARIANTS.iter().map(load).collect()
    }

    /// A closure that runs so many steps of dependent additions, and checks their sum.
    pub fn counter(&self) -> Result<impl Fn(u32) -> Result<()> + Sync + '_> {
        // SAFETY: this is the signature of `count`, and the result borrows the library.
        let count: extern "C" fn(i64, u64) -> u64 = unsafe { self.0.symbol("count") }?;
        Ok(move |steps: u32| {
            let is_right =
                count(steps.into(), 1) == u64::from(steps) * u64::from(ADDITIONS_PER_STEP);
            is_right.then_some(()).ok_or_else(|| Error::WrongResult {
                kernel: "count".into(),
            })
        })
    }

    /// The function that follows a chain of addresses. It must not be called once this is dropped.
    pub fn chaser(&self) -> Result<ChaseFunction> {
        // SAFETY: this is the signature of `chase`.
        Ok(unsafe { self.0.symbol("chase") }?)
    }

    /// The kernels for `float32` and `float64`.
    pub fn arithmetic(&self) -> Result<[Arithmetic<'_>; 2]> {
        let load = |name| {
            // SAFETY: this is the signature in `ARITHMETIC`, and the result borrows the library.
            let function: ArithmeticFunction = unsafe { self.0.symbol(name) }?;
            Ok::<_, Error>(Arithmetic {
                name,
                function,
                multiply_adds: function(1, 1.0),
                library: PhantomData,
            })
        };
        Ok([load("multiply_add_float32")?, load("multiply_add_float64")?])
    }
}

const CHECKED_BYTES: usize = 3 * GRANULE;

impl Sweep<'_> {
    /// Sweeps a working set of `bytes`, a multiple of [`GRANULE`]. Returns what the C does.
    pub fn run(&self, workspace: &mut Workspace, bytes: usize, passes: u32, key: u64) -> u64 {
        let (to, from, length) = match self.variant.job() {
            Job::Copy => {
                let (from, to) = workspace.halves(bytes);
                (to.as_mut_ptr(), from.as_ptr(), size_of_val(from))
            }
            Job::Triad => {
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
        const KEY: u64 = 0x0123_4567_89ab_cdef;
        let before = workspace.whole(CHECKED_BYTES);
        before.fill_with(counting_from(1));
        let before = before.to_vec();
        let result = self.run(workspace, CHECKED_BYTES, 1, KEY);
        let keyed = |words: &[u64]| {
            words
                .iter()
                .zip(&before)
                .all(|(new, old)| *new == old ^ KEY)
        };
        match self.variant.job() {
            Job::Read => result == before.iter().fold(0, |all, word| all ^ word),
            Job::Write => workspace
                .whole(CHECKED_BYTES)
                .iter()
                .all(|&word| word == KEY),
            Job::Copy => keyed(workspace.halves(CHECKED_BYTES).1),
            Job::Triad => {
                let (from, to) = workspace.thirds(CHECKED_BYTES);
                (0..to.len()).all(|at| to[at] == from[at] ^ from[to.len() + at] ^ KEY)
            }
            Job::Update => keyed(workspace.whole(CHECKED_BYTES)),
        }
    }
}

/// Words that all differ, in many bits.
fn counting_from(mut count: u64) -> impl FnMut() -> u64 {
    move || {
        count += 1;
        count.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23)
    }
}

impl Arithmetic<'_> {
    /// Runs up to [`MOST_STEPS`] steps, and checks that every multiply-add was done.
    pub fn run(&self, steps: u32) -> Result<()> {
        let done = (self.function)(steps.into(), 1.0);
        let kernel = self.name;
        (done > 0.0 && done == self.multiply_adds * f64::from(steps))
            .then_some(())
            .ok_or_else(|| Error::WrongResult {
                kernel: kernel.into(),
            })
    }
}
