//! What each thread is in the middle of, and the answer to a launch.
//!
//! A launch belongs to the innermost open operator. One in a backward function has the place of the
//! forward operator that had the same sequence number on the same thread.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Once};

use kernroof_cuda::{
    OriginId, OriginProvider, Submission, Work, pushed_ranges, set_origin_provider,
};
use kernroof_host::lock;

use crate::chain::Chain;
use crate::operator::{Operator, Value, tensors};
use crate::python::{self, Place};
use crate::registry::{Context, Registry};
use crate::source::Sources;
use crate::torch::{Hooks, Observer, Record, Scope, Torch};

/// Forward operators are remembered for this many further nodes.
const FORWARD_NODES: usize = 1 << 16;
/// The engine's record around a backward function, which also adds up its gradients.
const ENGINE: &str = "autograd::engine::evaluate_function";

/// Gives each launch that is watched the number of its origin, until it is dropped.
pub struct Following {
    /// If not, it lies within another, and leaves that alone.
    is_outermost: bool,
}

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
struct Thread {
    calls: Vec<OpenCall>,
    /// The gradient of a leaf is stored by a node without a number, right after the one that made it.
    latest_forward: Place,
    chain: Chain,
    /// That of the following which all this is from.
    serial: u64,
}

static IS_ON: AtomicBool = AtomicBool::new(false);
static SERIAL: AtomicU64 = AtomicU64::new(0);
static LAUNCHES: AtomicU64 = AtomicU64::new(0);
static HOOKS: Mutex<Option<[Hooks; 2]>> = Mutex::new(None);
static FORWARD: Mutex<Vec<Forward>> = Mutex::new(Vec::new());
static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);

thread_local! {
    static THREAD: RefCell<Thread> = RefCell::default();
}

impl Following {
    /// The numbers of one that has ended lose their meaning.
    pub fn start() -> Self {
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
        lock(&FORWARD).clear();
        SERIAL.fetch_add(1, Ordering::Relaxed);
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
            lock(&HOOKS).take();
        }
    }
}

/// Follows PyTorch's operators from now on, if it has been loaded meanwhile. Launches do so now and
/// then, but the one that finds PyTorch has missed the start of its operator.
pub fn notice_frameworks() {
    if let Some(torch) = IS_ON.load(Ordering::Relaxed).then(Torch::find).flatten() {
        lock(&HOOKS)
            .get_or_insert_with(|| [torch.observe::<Operators>(), torch.observe::<Nodes>()]);
    }
}

/// `None` once the following has ended.
fn with_thread<T>(act: impl FnOnce(&mut Thread) -> T) -> Option<T> {
    IS_ON.load(Ordering::Relaxed).then_some(())?;
    let outcome = THREAD.try_with(|thread| {
        let (mut thread, serial) = (
            thread.try_borrow_mut().ok()?,
            SERIAL.load(Ordering::Relaxed),
        );
        if thread.serial != serial {
            *thread = Thread {
                serial,
                ..Thread::default()
            };
        }
        Some(act(&mut thread))
    });
    outcome.ok().flatten()
}

struct Provider;

impl OriginProvider for Provider {
    fn origin(&self, submission: Submission) -> OriginId {
        // To look for a library that is not loaded takes many system calls.
        let launches = LAUNCHES.fetch_add(1, Ordering::Relaxed) + 1;
        if launches.is_power_of_two() && Torch::get().is_none() {
            notice_frameworks();
        }
        let kernel = match submission {
            Submission::Kernel(work) => Some(work),
            _ => None,
        };
        with_thread(|thread| thread.launch(kernel)).unwrap_or_default()
    }
}

struct Operators;

impl Observer for Operators {
    const SCOPE: Scope = Scope::Operator;

    fn start(record: Record) {
        let Some(torch) = Torch::get() else { return };
        with_thread(|thread| {
            // SAFETY: this is the start of the call.
            let inputs = unsafe { torch.layout.inputs(record) };
            let may_make_node = |_: &u64| tensors(&inputs).any(|input| input.address.has_autograd);
            let sequence = torch.layout.sequence(record).filter(may_make_node);
            if let Some(sequence) = sequence {
                let (thread, place) = (torch.thread(), thread.place());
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
        with_thread(|thread| thread.close(record));
    }
}

struct Nodes;

impl Observer for Nodes {
    const SCOPE: Scope = Scope::Backward;

    fn start(record: Record) {
        let Some(torch) = Torch::get() else { return };
        with_thread(|thread| {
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
        if let Some(caller) = self.calls.last_mut() {
            // To clear its result first takes no work from the caller's kernel.
            let works = |call: &Launching| call.operator.aten() != Some("fill_");
            caller.has_launching_callee |=
                call.operator.as_ref().is_some_and(works) || call.has_launching_callee;
        }
        let Launching { operator, latest } = call.operator?;
        let (last, outputs) = (latest?, Torch::get()?.layout.outputs(record));
        let mut registry = lock(&REGISTRY);
        let is_optimizer = registry.complete(last, &outputs, call.has_launching_callee);
        let fusion = self.chain.extend(last, &operator, &outputs, is_optimizer);
        registry.note_fusion(last, fusion);
        Some(())
    }

    fn backward(&self) -> Option<Backward> {
        self.calls.last()?.backward
    }

    /// In a backward function, the forward place stands for all that the stack has not added since.
    fn place(&self) -> Place {
        let mut place = python::here();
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

    fn launch(&mut self, kernel: Option<&Work>) -> OriginId {
        let context = Context {
            place: self.place(),
            is_backward: self.backward().is_some(),
            ranges: pushed_ranges(),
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
