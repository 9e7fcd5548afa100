//! What an executable keeps of the way chosen to take its steps: the code, and the time of a step.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use kernroof_codegen::cpu::Diamonds;
use kernroof_model::gpu::Fusion;
use kernroof_schedule::{OnlineTuner, Patched, Stepping};
use kernroof_units::Seconds;

use crate::buffer::Buffer;
use crate::gpu::Launch;
use crate::memo::Memo;
use crate::stepper::Stepper;

/// A way to take steps, ready to run.
pub(crate) struct Choice {
    pub stepping: Stepping,
    pub runner: Runner,
    pub speed: Speed,
    /// Between this way and steps that fuse nothing.
    pub race: OnlineTuner,
    /// Whether those may well be faster.
    pub is_doubtful: bool,
}

impl Choice {
    /// A step is `expected` to take so long.
    pub fn new(stepping: Stepping, expected: Seconds) -> Self {
        Self {
            stepping,
            runner: Runner::new(stepping),
            speed: Speed::new(expected),
            race: OnlineTuner::new(2),
            is_doubtful: false,
        }
    }
}

/// The code of a [`Stepping`], for jobs whose arguments are alike. It is compiled when first needed.
pub(crate) enum Runner {
    Plain,
    Cpu(CpuRunner),
    Gpu(GpuRunner),
    Patched(PatchedRunner),
}

pub(crate) struct CpuRunner {
    pub diamonds: Diamonds,
    /// By stage.
    pub steppers: Memo<usize, Option<Arc<Stepper>>>,
}

pub(crate) struct GpuRunner {
    pub fusion: Fusion,
    /// By depth.
    pub launches: Memo<i64, Option<Launch>>,
    /// Whether a run has ended with plain steps, in place of compiling another depth.
    pub has_left_a_rest: AtomicBool,
}

pub(crate) struct PatchedRunner {
    pub patched: Patched,
    /// By depth, and by the digest of the lists.
    pub codes: Memo<(u64, u64), Option<Arc<PassCode>>>,
}

/// The launches of a program's pass.
pub(crate) struct PassCode {
    pub core: Option<Launch>,
    pub patches: Option<PatchCode>,
}

pub(crate) struct PatchCode {
    pub launch: Launch,
    /// Their orders.
    pub table: Buffer,
    /// The address of the flags that the core reads in it.
    pub flags: Option<u64>,
}

/// Ordered stages of a step that share a launch.
pub(crate) struct ColumnLaunch {
    pub parts: Range<usize>,
    pub launch: Launch,
    /// The bytes that it moves, as a share of those of its stages alone.
    pub traffic: f64,
}

impl PassCode {
    pub fn launches(&self) -> impl Iterator<Item = &Launch> {
        (self.core.iter()).chain(self.patches.iter().map(|patches| &patches.launch))
    }
}

impl Runner {
    pub fn new(stepping: Stepping) -> Self {
        match stepping {
            Stepping::Plain => Self::Plain,
            Stepping::Diamonds(diamonds) => Self::Cpu(CpuRunner {
                diamonds,
                steppers: Memo::new(usize::MAX),
            }),
            Stepping::Pipeline(fusion) => Self::Gpu(GpuRunner {
                fusion,
                launches: Memo::new(64),
                has_left_a_rest: AtomicBool::new(false),
            }),
            Stepping::Patched(patched) => Self::Patched(PatchedRunner {
                patched,
                codes: Memo::new(8),
            }),
        }
    }
}

/// No step is quicker than this, whatever a clock or a model says.
const SHORTEST_STEP: Seconds = Seconds(2e-8);

/// The time of a step, which a job keeps from one run to the next.
pub(crate) struct Speed {
    /// By the model, or by tuning.
    pub expected: Seconds,
    /// The bits of what it took lately, or zero.
    measured: AtomicU64,
}

impl Speed {
    pub fn new(expected: Seconds) -> Self {
        Self {
            expected: expected.max(SHORTEST_STEP),
            measured: AtomicU64::new(0),
        }
    }

    pub fn measured(&self) -> Option<Seconds> {
        Some(Seconds(f64::from_bits(self.measured.load(Relaxed)))).filter(|step| step.0 > 0.0)
    }

    pub fn note(&self, time: Seconds, steps: u64) {
        let step = (time / steps as f64).max(SHORTEST_STEP);
        self.measured.store(step.0.to_bits(), Relaxed);
    }
}
