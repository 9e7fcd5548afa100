//! What happens before and after each call that gives a GPU work, on the thread that makes it.
//!
//! Mostly that is a word with the watcher. While the counters are in use, each call also takes its
//! [`Turn`] with them. A thread waits for the GPU before its turn and not during it, since a kernel there
//! may be waiting for another thread's launch. Nothing is counted during a stream capture, which any wait
//! would spoil.

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, Instant};

use kernroof_units::Seconds;

use super::calls::{
    CONTEXT_ENDING, Call, DRIVER_CALLS, Description, MODULE_ENDING, MODULE_USED, RESOURCES,
};
use super::counter::{Counter, GraphRun, Launch};
use super::counters::Pass;
use super::following::{State, Wish, with_state};
use super::library::{Cupti, LOADED};
use super::modules::ModuleImage;
use super::operation::{Submission, Work};
use super::origins::{self, OriginId};
use crate::sync::lock;
use crate::{Context, Error, Result};

/// How long a launch waits for other threads to leave the driver, before it goes uncounted.
const PATIENCE: Duration = Duration::from_millis(500);
/// CUPTI and these callbacks delay a call by about so long. CUPTI alone takes 2 to 4 µs beside an H200.
const TRACING: Seconds = Seconds(4e-6);

pub(super) static CALLS: OnceLock<Vec<Option<Call>>> = OnceLock::new();
static COUNTER: LazyLock<Mutex<Counter>> = LazyLock::new(Mutex::default);

/// The call that a thread is in.
enum OpenCall {
    Plain { is_awaited: bool },
    Counted(Turn),
    Inspected(Turn, Launch),
    Sampled(Turn, GraphRun),
}

thread_local! {
    static OPEN_CALL: RefCell<Option<OpenCall>> = const { RefCell::new(None) };
    /// The calls that the thread is in. CUPTI and the driver may make some of their own.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    /// That of the outermost of them.
    static ORIGIN: Cell<OriginId> = const { Cell::new(OriginId::UNKNOWN) };
    /// Its serial number.
    static SERIAL: Cell<u32> = const { Cell::new(0) };
}

/// One thread's use of the counters. At its end the watcher hears what came of it.
pub(super) struct Turn {
    pub counter: MutexGuard<'static, Counter>,
    since: Instant,
    is_outside_call: bool,
}

impl Turn {
    pub fn take() -> Self {
        Self::with(lock(&COUNTER))
    }

    /// `None` if it is another thread's, or there is nothing to stop.
    pub fn take_if_running() -> Option<Self> {
        let counter = COUNTER.try_lock().ok();
        counter
            .filter(|counter| counter.is_running())
            .map(Self::with)
    }

    fn with(counter: MutexGuard<'static, Counter>) -> Self {
        // The profiler's own calls are then not the program's.
        let is_outside_call = DEPTH.get() == 0;
        DEPTH.set(DEPTH.get().max(1));
        with_state(|state| state.is_counting = true);
        Self {
            counter,
            since: Instant::now(),
            is_outside_call,
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.is_outside_call {
            DEPTH.set(0);
        }
        with_state(|state| {
            state.is_counting = self.counter.is_open();
            (self.counter.attempts.drain(..)).for_each(|attempt| state.watcher.attempted(attempt));
            (self.counter.looks.drain(..)).for_each(|look| state.watcher.looked(look));
            state.watcher.held_up(self.since.elapsed().into());
        });
    }
}

pub(super) extern "C" fn on_event(
    _: *mut c_void,
    domain: c_int,
    id: u32,
    description: *const c_void,
) {
    let Some(cupti) = LOADED.get() else { return };
    let call = CALLS.get().and_then(|calls| *calls.get(id as usize)?);
    match (domain, call) {
        (RESOURCES, _) if id == CONTEXT_ENDING => on_context_ending(),
        (RESOURCES, _) if id == MODULE_ENDING => _ = with_state(|state| state.showing.forget()),
        (RESOURCES, _) if id == MODULE_USED => on_module(description),
        (RESOURCES, _) => on_node(cupti, id, description),
        // SAFETY: this is what CUPTI passes for a call of the driver, until the callback returns.
        (DRIVER_CALLS, Some(call)) => on_call(cupti, call, unsafe { &*description.cast() }),
        _ => {}
    }
}

fn on_context_ending() {
    if DEPTH.get() == 0 && with_state(|state| state.is_counting) == Some(true) {
        Turn::take().counter.close();
    }
}

fn on_module(description: *const c_void) {
    // SAFETY: this is what CUPTI passes for a module, until the callback returns.
    if let Some(module) = unsafe { ModuleImage::described(description) } {
        with_state(|state| state.watcher.launches_from(SERIAL.get(), module));
    }
}

/// A node has the origin of the node that it is a copy of, or of the call that is captured. One that is
/// added by hand, as XLA does, has that of the thread that adds it.
fn on_node(cupti: &Cupti, event: u32, description: *const c_void) {
    // SAFETY: this is what CUPTI passes for a node, until the callback returns.
    let [Some(node), original] = (unsafe { cupti.nodes(event, description) }) else {
        return;
    };
    let known = with_state(|state| {
        let copied = original.and_then(|original| state.origins.of_node(original));
        copied.or(state.origins.of_node(node))
    });
    let is_added = DEPTH.get() == 0 && original.is_none();
    let asked = || origins::ask(Submission::Graph(0)).origin;
    let origin = (known.flatten()).unwrap_or_else(|| if is_added { asked() } else { ORIGIN.get() });
    with_state(|state| state.origins.note_node(node, origin));
}

fn on_call(cupti: &Cupti, call: Call, description: &Description) {
    if description.is_entry() {
        if DEPTH.replace(DEPTH.get() + 1) == 0 {
            SERIAL.set(description.correlation);
            let open = enter(cupti, call, description);
            let _ = OPEN_CALL.try_with(|slot| slot.replace(open));
        }
        return;
    }
    if DEPTH.get() == 1
        && let Ok(Some(open)) = OPEN_CALL.try_with(RefCell::take)
    {
        leave(cupti, call, open, description);
        ORIGIN.set(OriginId::UNKNOWN);
    }
    DEPTH.set(DEPTH.get().saturating_sub(1));
}

fn enter(cupti: &Cupti, call: Call, description: &Description) -> Option<OpenCall> {
    // SAFETY: it describes this call.
    if let Some(aside) = unsafe { description.aside(call) } {
        origins::tell(aside);
    }
    match call {
        Call::ElapsedTime => {
            with_state(|state| state.watcher.read_its_timer());
            None
        }
        Call::NewEvent | Call::Wait => None,
        _ => enter_with_work(cupti, call, description),
    }
}

fn enter_with_work(cupti: &Cupti, call: Call, description: &Description) -> Option<OpenCall> {
    let (serial, context) = (description.correlation, description.context());
    // SAFETY: it describes this call.
    let (work, graph) = unsafe { (description.launch(call), description.graph(call)) };
    let work = work.zip(context).and_then(|(work, context)| {
        let device = cupti.device_of(context).ok()?;
        Some(Work { device, ..work })
    });
    let submission = match (call, &work) {
        (Call::BeginCapture | Call::EndCapture, _) => None,
        (_, Some(work)) => Some(Submission::Kernel(work)),
        (Call::Transfer, _) => Some(Submission::Transfer),
        _ => Some(Submission::Graph(graph.unwrap_or_default())),
    };
    let mut provenance = submission.map(origins::ask).unwrap_or_default();
    provenance.delay.time = provenance.delay.time + TRACING;
    let origin = provenance.origin;
    ORIGIN.set(origin);

    let is_launch = matches!(call, Call::Launch | Call::ConfiguredLaunch);
    // SAFETY: it describes this call.
    let fingerprint = unsafe { description.fingerprint(call, work.as_ref()) };
    let mut switch = None;
    let (wish, plain) = with_state(|state| {
        let submission = submission.filter(|_| state.captures == 0);
        let wish = submission.map_or(Wish::Time, |work| {
            state.watcher.wish(serial, work, provenance)
        });
        let is_counted = matches!(wish, Wish::Count(_) | Wish::Inspect(_));
        state
            .origins
            .note_call(serial, provenance, is_counted && is_launch);
        let launched = fingerprint.filter(|_| state.captures == 0);
        let is_inspected = matches!(wish, Wish::Inspect(_));
        switch = launched.and_then(|launched| {
            Some((
                state.subscriber,
                state.showing.before_launch(launched, is_inspected)?,
            ))
        });
        let is_quiet = !is_counted && wish != Wish::CatchUp && !state.is_counting;
        (wish, is_quiet.then(|| plain_call(state, call)))
    })?;
    if let Some((subscriber, is_on)) = switch {
        // SAFETY: the subscription lasts while its callback runs.
        unsafe {
            (cupti.functions.cuptiEnableCallback)(is_on.into(), subscriber, RESOURCES, MODULE_USED)
        };
    }
    if plain.is_some() {
        return plain;
    }

    if let (Wish::Count(_) | Wish::Inspect(_) | Wish::CatchUp, Some(context)) = (wish, context)
        && !lock(&COUNTER).is_running()
    {
        let _ = context.synchronize();
    }
    let mut turn = Turn::take();
    match (wish, context, work, graph) {
        (Wish::Count(pass), Some(context), Some(mut work), _) => {
            if pass == Pass::Replay {
                // SAFETY: it describes this call, which has a kernel.
                work.resources = unsafe { description.resources(call) }.unwrap_or_default();
            }
            let may_sample = with_state(|state| state.watcher.may_sample(&work)) == Some(true);
            let launch = Launch {
                serial,
                work,
                origin,
            };
            if turn.counter.expect(launch, context, pass, make_room) {
                if let Some(fingerprint) = fingerprint.filter(|_| may_sample) {
                    turn.counter.attend(context, fingerprint);
                }
                return Some(OpenCall::Counted(turn));
            }
        }
        (Wish::Inspect(inspection), Some(context), Some(work), _) => {
            let launch = Launch {
                serial,
                work,
                origin,
            };
            if (turn.counter).expect_look(&launch, context, inspection, make_room) {
                return Some(OpenCall::Inspected(turn, launch));
            }
        }
        (Wish::Count(Pass::Samples), Some(context), _, Some(graph)) if make_room().is_ok() => {
            turn.counter.close_before_graph(context);
            let _ = cupti.flush_complete();
            with_state(|state| state.sampled = Some(Vec::new()));
            let run = turn.counter.expect_graph(graph, context);
            return Some(OpenCall::Sampled(turn, run));
        }
        (Wish::CatchUp, ..) => {
            turn.counter.close();
            let _ = cupti.flush_complete();
        }
        (Wish::Skip, ..) if call == Call::Transfer => {}
        (Wish::Skip, ..) if is_launch || !turn.counter.is_replaying() => turn.counter.stop(),
        (_, Some(context), ..) if matches!(call, Call::Graph | Call::BeginCapture) => {
            turn.counter.close_before_graph(context);
        }
        _ => turn.counter.close(),
    }
    with_state(|state| plain_call(state, call))
}

fn plain_call(state: &mut State, call: Call) -> OpenCall {
    state.in_driver += 1;
    let is_launch = matches!(call, Call::Launch | Call::ConfiguredLaunch);
    OpenCall::Plain {
        is_awaited: is_launch && state.captures == 0,
    }
}

/// Waits for the calls that were entered before the turn.
fn make_room() -> Result<()> {
    let started = Instant::now();
    while with_state(|state| state.in_driver > 0) == Some(true) && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_micros(100));
    }
    let is_alone = with_state(|state| state.in_driver + state.captures == 0) == Some(true);
    let what = "another thread was using the GPU";
    is_alone.then_some(()).ok_or(Error::NotCounted { what })
}

fn leave(cupti: &Cupti, call: Call, open: OpenCall, description: &Description) {
    // SAFETY: it describes the exit.
    let has_succeeded = unsafe { description.has_succeeded() };
    match open {
        OpenCall::Plain { is_awaited } => {
            _ = with_state(|state| {
                state.in_driver = state.in_driver.saturating_sub(1);
                state.awaited += i64::from(is_awaited && has_succeeded);
                state.expects_records |= (is_awaited || call == Call::Graph) && has_succeeded;
                match call {
                    Call::BeginCapture => state.captures += usize::from(has_succeeded),
                    // A capture that was spoilt ends with an error.
                    Call::EndCapture => state.captures = state.captures.saturating_sub(1),
                    _ => {}
                }
            })
        }
        OpenCall::Counted(mut turn) => turn.counter.launched(has_succeeded),
        OpenCall::Inspected(mut turn, launch) => {
            let since = turn.since;
            let is_awaited = turn.counter.looked(launch, since, has_succeeded);
            with_state(|state| state.awaited += i64::from(is_awaited));
        }
        OpenCall::Sampled(mut turn, run) => {
            let _ = description.context().map(Context::synchronize);
            let samples = turn.counter.graph_ran(run);
            let _ = cupti.flush_complete();
            let work = with_state(|state| {
                state.expects_records |= has_succeeded;
                state.sampled.take()
            });
            turn.counter
                .share_out(&samples, work.flatten().unwrap_or_default());
        }
    }
}
