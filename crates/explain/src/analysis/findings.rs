//! Everything that was found out about one call, and the conclusions that follow from it.

use kernroof_ir::{Border, Type};
use kernroof_machine::{Machine, Processor};
use kernroof_runtime::Verdict;
use kernroof_timing::{Cache, Interval, Timer};
use kernroof_units::{Bytes, Flops, Seconds};

use super::prediction::Predicted;
use super::roof::{Bound, Limiter, bounds};
use super::steps::{Stepped, steps_per_call};
use super::warning::Warning;
use super::work::Work;

/// How far two measurements of a ceiling may differ.
pub(super) const CEILING_ERROR: f64 = 0.03;

/// How fast a kernel is on given arrays, and how fast it could be. It prints as a short report.
#[derive(Clone, Debug)]
pub struct Analysis {
    pub(crate) subject: Subject,
    pub(crate) work: Work,
    pub(crate) check: Verdict,
    pub(crate) timing: Timing,
    pub(crate) machine: Machine,
    /// Or why the models have no answer.
    pub(crate) predicted: Result<Predicted, String>,
    /// Whether the ceilings come from a machine file.
    pub(crate) from_file: bool,
    /// Where the call ran.
    pub(crate) device: String,
    /// How often a script made this call.
    #[doc(hidden)]
    pub calls: Option<u64>,
    /// What would replace the loop that it made them in.
    pub(crate) loop_advice: Option<String>,
    /// By axis; none if all are fixed.
    pub(crate) borders: Vec<Border>,
    /// For a run of steps.
    pub(crate) stepped: Option<Stepped>,
}

/// The kernel and its arrays.
#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub name: String,
    /// The element types, each once.
    pub types: Vec<Type>,
    /// That of the first array that is written.
    pub shape: Vec<i64>,
    /// The name of an array that is not contiguous along the sweep.
    pub scattered: Option<String>,
}

/// The measured time, and how it came about.
#[derive(Clone, Debug)]
pub(crate) struct Timing {
    pub median: Seconds,
    pub interval: Interval,
    pub relative_error: f64,
    pub samples: usize,
    /// Enough of them to draw their distribution.
    pub ranked: Vec<Seconds>,
    pub unsteadiness: Option<kernroof_timing::Unsteadiness>,
    /// The code that ran, unless steps were fused.
    pub source: Option<String>,
    pub timer: Timer,
    pub cache: Cache,
    pub schedule: String,
    pub warnings: Vec<kernroof_timing::Warning>,
}

impl Analysis {
    /// The kernel's name.
    pub fn name(&self) -> &str {
        &self.subject.name
    }

    /// The product name of the GPU or CPU.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// The median time of one call, or of one step of a run.
    pub fn time(&self) -> Seconds {
        self.timing.median
    }

    /// The distinct bytes read plus the distinct bytes written. Fused steps share those of a pass.
    pub fn bytes(&self) -> Bytes {
        self.work.bytes() / self.depth() as f64
    }

    /// The floating-point operations of one call.
    pub fn flops(&self) -> Flops {
        self.work.flops()
    }

    /// The shortest time that the device's ceilings allow.
    pub fn roof(&self) -> Seconds {
        self.bounds()[0].time
    }

    /// The roof over the time. Above 1 it comes with a warning.
    pub fn fraction_of_roof(&self) -> f64 {
        self.roof() / self.time()
    }

    /// The time that the models expect, unless the machine's description lacks what they need.
    pub fn predicted_time(&self) -> Option<Seconds> {
        self.predicted.as_ref().ok().map(|it| it.time)
    }

    /// The ceiling that sets the roof.
    pub fn limiter(&self) -> Limiter {
        self.bounds()[0].limiter
    }

    /// Whether the kernel's result differed from the interpreter's.
    pub fn is_wrong(&self) -> bool {
        matches!(self.check, Verdict::Different(_))
    }

    /// Reasons to doubt the figures, the gravest first.
    pub fn warnings(&self) -> Vec<Warning> {
        let check = match &self.check {
            Verdict::Different(difference) => Some(Warning::WrongResult(difference.clone())),
            Verdict::Unchecked(reason) => Some(Warning::Unchecked(reason.clone())),
            Verdict::Identical | Verdict::Close { .. } => None,
        };
        let fraction = self.fraction_of_roof();
        let above_roof = match self.limiter() {
            Limiter::Overhead => Warning::BelowOverhead { fraction },
            _ => Warning::AboveRoof { fraction },
        };
        let knows_caches = !self.machine.caches.is_empty();
        let described = &self.machine.device;
        (check.into_iter())
            .chain((*described != self.device).then(|| Warning::OtherDevice(described.clone())))
            .chain((fraction > 1.0).then_some(above_roof))
            .chain(self.machine.doubt.map(Warning::DoubtfulCeilings))
            .chain((!knows_caches).then_some(Warning::UnknownCaches))
            .chain(self.predicted.clone().err().map(Warning::NoPrediction))
            .chain(self.timing.warnings.iter().cloned().map(Warning::Timing))
            .collect()
    }

    /// Every bound, the roof first.
    pub(crate) fn bounds(&self) -> Vec<Bound> {
        let mut bounds = bounds(&self.machine, &self.work, self.timing.cache);
        // Fused steps share everything but their arithmetic.
        let depth = self.depth() as f64;
        for it in bounds
            .iter_mut()
            .filter(|it| it.limiter != Limiter::Compute)
        {
            (it.time, it.bytes) = (it.time / depth, it.bytes.map(|it| it / depth));
        }
        if let Some(it) = bounds.iter_mut().find(|it| it.limiter == Limiter::Overhead) {
            it.time = self.machine.overhead / steps_per_call(self.stepped.as_ref(), &self.machine);
        }
        bounds.sort_by(|a, b| b.time.0.total_cmp(&a.time.0));
        bounds
    }

    /// The roof of a step that has a pass over memory to itself.
    pub(crate) fn sweep_roof(&self) -> Seconds {
        bounds(&self.machine, &self.work, self.timing.cache)[0].time
    }

    /// The number of threads, or `None` on a GPU.
    pub(crate) fn threads(&self) -> Option<usize> {
        match self.machine.processor {
            Processor::Cpu { threads } => Some(threads),
            Processor::Gpu { .. } => None,
        }
    }
}
