//! What each thread is in the middle of.
//!
//! A launch belongs to the innermost open operator. One in a backward function has the place of the
//! forward operator that had the same sequence number on the same thread.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Instant;

use kernroof_cuda::{Delay, OriginId, RangeName, Work};
use kernroof_host::lock;
use kernroof_units::Seconds;

use crate::chain::Chain;
use crate::estimate::Accesses;
use crate::operator::{Operator, Value, tensors};
use crate::python::{self, Place};
use crate::registry::{Context, Registry};
use crate::torch::{Observer, Record, Scope, Torch};

/// Forward operators are remembered for this many further nodes.
const FORWARD_NODES: usize = 1 << 16;
/// The engine's record around a backward function, which also adds up its gradients.
const ENGINE: &str = "autograd::engine::evaluate_function";
/// PyTorch takes about so long to prepare a callback, for each second within it up to a usual length.
const PYTORCHS_SHARE: f64 = 2.0;
const USUAL_CALLBACK: Seconds = Seconds(3e-6);

/// A forward operator, under its node's number.
#[derive(Clone, Copy, Default)]
struct Forward {
    thread: u64,
    sequence: u64,
    place: Place,
}

#[derive(Clone, Copy)]
struct Backward {
    forward: Place,
    /// The stack under the engine, which is that of `backward()` where it runs on the caller's thread.
    engine: Place,
}

struct OpenCall {
    record: Record,
    /// Until its first launch, when they become `operator`.
    inputs: Vec<Value>,
    operator: Option<Launching>,
    backward: Option<Backward>,
    has_launching_callee: bool,
}

struct Launching {
    operator: Operator,
    latest: Option<OriginId>,
}

#[derive(Default)]
pub(crate) struct Thread {
    calls: Vec<OpenCall>,
    /// The gradient of a leaf is stored by a node without a number, right after the one that made it.
    latest_forward: Place,
    chain: Chain,
    /// How many calls were open when one of them made a timer, until that one ends.
    pub timer_depth: Option<usize>,
    /// Whether it is one of those on which XLA tries its candidates.
    pub is_tuner: bool,
    /// That of its next launch.
    pub delay: Delay,
    /// The [`EPOCH`] that all this is from.
    epoch: u64,
}

pub(crate) static IS_ON: AtomicBool = AtomicBool::new(false);
pub(crate) static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);
static EPOCH: AtomicU64 = AtomicU64::new(0);
static FORWARD: Mutex<Vec<Forward>> = Mutex::new(Vec::new());

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::default();
}

/// Has all threads forget their open calls, and those that made autograd's nodes.
pub(crate) fn forget_calls() {
    EPOCH.fetch_add(1, Ordering::Relaxed);
    lock(&FORWARD).clear();
}

/// `None` once the following has ended.
pub(crate) fn with_thread<T>(act: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    IS_ON.load(Ordering::Relaxed).then_some(())?;
    let outcome = THREAD.try_with(|thread| {
        let (mut thread, epoch) = (thread.try_borrow_mut().ok()?, EPOCH.load(Ordering::Relaxed));
        if thread.epoch != epoch {
            *thread = Thread {
                epoch,
                ..Thread::default()
            };
        }
        Some(act(&mut thread))
    });
    outcome.ok().flatten()
}

/// Like `with_thread`, in one of PyTorch's callbacks, whose time delays the next launch.
fn in_callback(act: impl FnOnce(&mut Thread)) {
    let started = Instant::now();
    with_thread(|thread| {
        act(thread);
        let own = Seconds::from(started.elapsed());
        thread.delay.time = thread.delay.time + own + own.min(USUAL_CALLBACK) * PYTORCHS_SHARE;
    });
}

pub(crate) struct Operators;

impl Observer for Operators {
    const SCOPE: Scope = Scope::Operator;

    fn start(record: Record) {
        let Some(torch) = Torch::get() else { return };
        in_callback(|thread| {
            // SAFETY: this is the start of the call.
            let inputs = unsafe { torch.layout.inputs(record) };
            let may_make_node = |_: &u64| tensors(&inputs).any(|input| input.address.has_autograd);
            let sequence = torch.layout.sequence(record).filter(may_make_node);
            if let Some(sequence) = sequence {
                let (thread, place) = (torch.thread(), thread.place(python::here()));
                let mut all = lock(&FORWARD);
                all.resize(FORWARD_NODES, Forward::default());
                all[slot(thread, sequence)] = Forward {
                    thread,
                    sequence,
                    place,
                };
            }
            thread.open(record, inputs);
        });
    }

    fn end(record: Record) {
        in_callback(|thread| _ = thread.close(record));
    }
}

pub(crate) struct Nodes;

impl Observer for Nodes {
    const SCOPE: Scope = Scope::Backward;

    fn start(record: Record) {
        let Some(torch) = Torch::get() else { return };
        in_callback(|thread| {
            if let Some(sequence) = torch.layout.sequence(record) {
                let maker = torch.layout.forward_thread(record);
                let found = (lock(&FORWARD).get(slot(maker, sequence)).copied())
                    .filter(|found| (found.thread, found.sequence) == (maker, sequence));
                thread.latest_forward = found.unwrap_or_default().place;
            }
            let backward = Some(Backward {
                forward: thread.latest_forward,
                engine: python::here(),
            });
            let is_engine = |call: &&mut OpenCall| torch.name(call.record).starts_with(ENGINE);
            if let Some(engine) = thread.calls.last_mut().filter(is_engine) {
                engine.backward = backward;
            }
            thread.open(record, Vec::new()).backward = backward;
        });
    }

    fn end(record: Record) {
        Operators::end(record);
    }
}

fn slot(thread: u64, sequence: u64) -> usize {
    thread.wrapping_mul(7919).wrapping_add(sequence) as usize % FORWARD_NODES
}

impl Thread {
    fn open(&mut self, record: Record, inputs: Vec<Value>) -> &mut OpenCall {
        let (backward, at) = (self.backward(), self.calls.len());
        // An unknown call is taken to have ended.
        self.timer_depth.take_if(|depth| *depth == 0);
        self.calls.push(OpenCall {
            record,
            inputs,
            operator: None,
            backward,
            has_launching_callee: false,
        });
        &mut self.calls[at]
    }

    fn close(&mut self, record: Record) -> Option<()> {
        let at = self.calls.iter().rposition(|call| call.record == record)?;
        let call = self.calls.drain(at..).next()?;
        self.timer_depth.take_if(|depth| *depth > at);
        if let Some(caller) = self.calls.last_mut() {
            // To clear its result first takes no work from the caller's kernel.
            let works = |call: &Launching| call.operator.aten() != Some("fill_");
            caller.has_launching_callee |=
                call.operator.as_ref().is_some_and(works) || call.has_launching_callee;
        }
        let Launching { operator, latest } = call.operator?;
        if latest.is_none() && operator.aten() != Some("copy_") {
            return None;
        }
        let outputs = Torch::get()?.layout.outputs(record);
        let (accesses, mut registry) = (Accesses::of(&operator, &outputs), lock(&REGISTRY));
        let Some(last) = latest else {
            registry.complete_copy(&accesses);
            return None;
        };
        let is_optimizer = registry.complete(last, &outputs, &accesses, call.has_launching_callee);
        let fusion = self.chain.extend(last, &accesses, is_optimizer);
        registry.note_fusion(last, fusion);
        Some(())
    }

    fn backward(&self) -> Option<Backward> {
        self.calls.last()?.backward
    }

    /// In a backward function, the forward place stands for all that the stack has not added since.
    fn place(&self, mut place: Place) -> Place {
        if let Some(Backward { forward, engine }) = self.backward() {
            if place.instruction == engine.instruction {
                place.instruction = forward.instruction;
            }
            if place.module == engine.module {
                place.module = forward.module;
            }
        }
        place
    }

    /// `is_unheard` if calls may be open of which nothing is known.
    pub fn note_timer(&mut self, is_unheard: bool) {
        if is_unheard || !self.calls.is_empty() {
            self.timer_depth.get_or_insert(self.calls.len());
        }
    }

    pub fn launch(
        &mut self,
        kernel: Option<&Work>,
        here: Place,
        ranges: Vec<RangeName>,
    ) -> OriginId {
        let context = Context {
            place: self.place(here),
            is_backward: self.backward().is_some(),
            ranges,
        };
        let is_generated = context.place.generated.is_some();
        let launching = self.calls.last_mut().and_then(OpenCall::launching);
        match (launching, kernel) {
            (Some(Launching { operator, latest }), Some(kernel)) if operator.aten().is_some() => {
                let id = lock(&REGISTRY).number(context, Some(operator), Some(kernel), *latest);
                *latest.insert(id)
            }
            (launching, _) => {
                if kernel.is_some() {
                    self.chain = Chain::default();
                    lock(&REGISTRY).cache.forget_tensors();
                }
                // The open call is that of the whole compiled graph.
                let kernel =
                    kernel.filter(|kernel| is_generated && kernel.name.starts_with("triton_"));
                let operator = launching.map(|call| &call.operator);
                lock(&REGISTRY).number(context, operator.filter(|_| kernel.is_none()), kernel, None)
            }
        }
    }
}

impl OpenCall {
    fn launching(&mut self) -> Option<&mut Launching> {
        let torch = Torch::get()?;
        Some(self.operator.get_or_insert_with(|| {
            let mut operator = Operator {
                name: torch.name(self.record).into(),
                arguments: std::mem::take(&mut self.inputs),
            };
            operator.settle();
            Launching {
                operator,
                latest: None,
            }
        }))
    }
}
