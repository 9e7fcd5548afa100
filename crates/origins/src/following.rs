//! The answer to a launch: from what its thread is in the middle of, or from the cycle that it repeats.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once};
use std::time::Instant;

use kernroof_cuda::{
    Aside, Delay, OriginId, OriginProvider, Provenance, Submission, pushed_ranges,
    set_origin_provider,
};
use kernroof_host::lock;
use rustc_hash::FxBuildHasher;

use crate::cache::Cache;
use crate::cycles::{Cycles, Seen};
use crate::python::{self, Place};
use crate::registry::Registry;
use crate::source::Sources;
use crate::thread::{IS_ON, Nodes, Operators, REGISTRY, Thread, forget_calls, with_thread};
use crate::torch::{Hooks, Torch};

/// It comes before each run that XLA times.
const XLAS_GATE: &str = "DelayKernel";

/// Gives each launch that is watched the number of its origin, until it is dropped.
pub struct Following {
    /// If not, it lies within another, and leaves that alone.
    is_outermost: bool,
}

/// How launches get their operators while a program goes round a cycle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeats {
    /// As all others do.
    Followed,
    /// From the round before, which slows the program far less.
    Foreseen,
}

/// How PyTorch's operators are known.
struct Listening {
    hooks: Option<[Hooks; 2]>,
    cycles: Option<Cycles>,
}

static LAUNCHES: AtomicU64 = AtomicU64::new(0);
static LISTENING: Mutex<Listening> = Mutex::new(Listening {
    hooks: None,
    cycles: None,
});

impl Following {
    /// The numbers of one that has ended lose their meaning.
    pub fn start(repeats: Repeats) -> Self {
        // A forked child may have the locks of threads that it lacks.
        extern "C" fn stop() {
            IS_ON.store(false, Ordering::Relaxed);
        }
        static ONCE: Once = Once::new();
        // SAFETY: it only stores a flag.
        ONCE.call_once(|| unsafe { kernroof_host::after_each_fork(stop) });

        if IS_ON.load(Ordering::Relaxed) {
            return Self {
                is_outermost: false,
            };
        }
        python::forget_modules();
        *lock(&REGISTRY) = Registry::default();
        forget_calls();
        lock(&LISTENING).cycles = (repeats == Repeats::Foreseen).then(Cycles::default);
        LAUNCHES.store(0, Ordering::Relaxed);
        IS_ON.store(true, Ordering::Relaxed);
        notice_frameworks();
        set_origin_provider(Some(Arc::new(Provider)));
        Self { is_outermost: true }
    }

    /// What the numbers so far stand for. It reads the source files, and needs no GIL.
    pub fn sources(&self) -> Sources {
        let registry = lock(&REGISTRY).clone();
        registry.sources()
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        if self.is_outermost && IS_ON.swap(false, Ordering::Relaxed) {
            set_origin_provider(None);
            *lock(&LISTENING) = Listening {
                hooks: None,
                cycles: None,
            };
        }
    }
}

/// Follows PyTorch's operators from now on, if it has been loaded meanwhile. Launches do so now and
/// then, but the one that finds PyTorch has missed the start of its operator.
pub fn notice_frameworks() {
    if let Some(torch) = IS_ON.load(Ordering::Relaxed).then(Torch::find).flatten() {
        lock(&LISTENING).update_hooks(torch);
    }
}

/// Tells the estimates that L2 has been emptied.
pub fn note_eviction() {
    lock(&REGISTRY).cache = Cache::default();
}

impl Listening {
    fn is_resting(&self) -> bool {
        self.cycles.as_ref().is_some_and(Cycles::is_resting)
    }

    /// Has PyTorch call back, unless the cycle is known.
    fn update_hooks(&mut self, torch: &Torch) {
        if !self.is_resting() {
            (self.hooks)
                .get_or_insert_with(|| [torch.observe::<Operators>(), torch.observe::<Nodes>()]);
        } else if self.hooks.take().is_some() {
            forget_calls();
        }
    }

    fn origin(&mut self, thread: &mut Thread, submission: Submission, here: Place) -> OriginId {
        let (kernel, graph) = match submission {
            Submission::Kernel(work) => (Some(work), None),
            Submission::Graph(graph) => (None, Some(graph)),
            Submission::Transfer => (None, None),
        };
        let ranges = pushed_ranges();
        let Some((cycles, torch)) = self.cycles.as_mut().zip(Torch::get()) else {
            return thread.launch(kernel, here, ranges);
        };
        let look = FxBuildHasher.hash_one((kernel, graph, here, &ranges));
        let was_resting = cycles.is_resting();
        let origin = match cycles.foresee(look) {
            Some(origin) if was_resting => {
                // No tuner's launch is part of a cycle.
                thread.timer_depth = None;
                origin
            }
            Some(origin) => {
                thread.launch(kernel, here, ranges);
                origin
            }
            None => {
                let origin = thread.launch(kernel, here, ranges);
                cycles.note(Seen { look, origin });
                origin
            }
        };
        self.update_hooks(torch);
        origin
    }
}

struct Provider;

impl OriginProvider for Provider {
    fn provenance(&self, submission: Submission) -> Provenance {
        // To look for a library that is not loaded takes many system calls.
        let launches = LAUNCHES.fetch_add(1, Ordering::Relaxed) + 1;
        if launches.is_power_of_two() && Torch::get().is_none() {
            notice_frameworks();
        }
        let answer = |thread: &mut Thread| {
            let (started, here) = (Instant::now(), python::here());
            let origin = lock(&LISTENING).origin(thread, submission, here);
            let is_gate =
                matches!(submission, Submission::Kernel(work) if work.name.contains(XLAS_GATE));
            thread.is_tuner |= is_gate && python::is_foreign_thread();
            let mut delay = std::mem::take(&mut thread.delay);
            if Torch::get().is_some() {
                delay.time = delay.time + started.elapsed().into();
            }
            Provenance {
                origin,
                is_trial: here.is_trial || thread.is_tuner || thread.timer_depth.is_some(),
                delay,
            }
        };
        with_thread(answer).unwrap_or_default()
    }

    fn note(&self, aside: Aside) {
        with_thread(|thread| match aside {
            // Within an operator, only a library that tries its algorithms does so, as cuDNN does.
            Aside::NewTimer => thread.note_timer(lock(&LISTENING).is_resting()),
            Aside::Wait => {
                thread.delay = Delay {
                    follows_wait: true,
                    ..Delay::default()
                }
            }
            // A node keeps its origin for good, so none may be the launch that leaves a cycle.
            Aside::Capture => {
                let mut listening = lock(&LISTENING);
                if let Some((cycles, torch)) = listening.cycles.as_mut().zip(Torch::get()) {
                    cycles.forget();
                    listening.update_hooks(torch);
                }
            }
        });
    }
}
