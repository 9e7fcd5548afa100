//! What a watch knows of the program that it follows, and tells its [`Watcher`].
//!
//! CUPTI's callbacks carry no data of ours, so the [`State`] is global. Its lock is never held across a
//! call into CUDA, which may deliver records.

use std::any::Any;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use kernroof_units::Seconds;

use super::counter::{Attempt, Launch, Look};
use super::counters::{Inspection, Pass};
use super::modules::{ModuleImage, Showing};
use super::operation::{Operation, OperationKind, Submission, Work};
use super::origins::{Origins, Provenance};
use super::records::{Record, Subject};
use crate::driver::Handle;
use crate::eviction;
use crate::sync::lock;

/// What to do with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    /// Time its work, and close any session of the counters first.
    Time,
    /// Time its work, but keep the session for later launches.
    Skip,
    /// Like `Time`, but wait for the GPU first, so that the watcher hears of all work so far.
    CatchUp,
    /// Count its kernel. A graph takes [`Pass::Samples`], which yields nothing at its first launch.
    Count(Pass),
    /// Look at what each instruction of its kernel does.
    Inspect(Inspection),
}

/// Is told what a program does, from any thread. It must not call CUDA.
///
/// Calls have rising serial numbers. Work has that of its call, or one since the call before.
pub trait Watcher: Any + Send {
    /// A call is about to be made.
    fn wish(&mut self, serial: u32, submission: Submission, provenance: Provenance) -> Wish;

    /// It wanted counts. They arrive when the session next stops.
    fn attempted(&mut self, attempt: Attempt);

    /// Whether it may want samples of a kernel that is about to be counted. CUPTI cannot sample one that
    /// it has first met in a session of the counters, unless its sampler was there too.
    fn may_sample(&mut self, _kernel: &Work) -> bool {
        false
    }

    /// It wanted an inspection. That arrives when the call ends.
    fn looked(&mut self, _look: Look) {}

    /// That call launches a kernel of this module. A graph's may do so from several.
    fn launches_from(&mut self, _serial: u32, _module: ModuleImage) {}

    /// The counters have held the program up for so long, in or before the latest call.
    fn held_up(&mut self, time: Seconds);

    /// The program has asked for the time between two events.
    fn read_its_timer(&mut self) {}

    /// Work has run without counters. It arrives late, and only roughly in order.
    fn ran(&mut self, serial: u32, operation: Operation, provenance: Provenance);
}

pub(super) struct State {
    pub watcher: Box<dyn Watcher>,
    pub origins: Origins,
    pub showing: Showing,
    pub subscriber: Handle,
    /// CUPTI's clock at the start.
    pub start: u64,
    /// Calls that have been entered and not left, apart from a counted one.
    pub in_driver: usize,
    pub captures: usize,
    /// Whether a session is open or about to be, so that each call has to take its turn.
    pub is_counting: bool,
    /// The work of a graph that is being sampled, with its ticks.
    pub sampled: Option<Vec<(Launch, Range<u64>)>>,
    /// Kernels that were launched to be timed, less those that were.
    pub awaited: i64,
    /// Whether a kernel or graph was launched to be timed, and whether any work has been.
    pub expects_records: bool,
    pub has_records: bool,
    pub has_failed: bool,
}

pub(super) static STATE: Mutex<Option<State>> = Mutex::new(None);

/// `None` once the watch has ended. A panic must not unwind into CUDA.
pub(super) fn with_state<T>(act: impl FnOnce(&mut State) -> T) -> Option<T> {
    let mut state = lock(&STATE);
    let state = state.as_mut()?;
    let outcome = catch_unwind(AssertUnwindSafe(|| act(state)));
    state.has_failed |= outcome.is_err();
    outcome.ok()
}

impl State {
    pub fn new(watcher: Box<dyn Watcher>, subscriber: Handle, start: u64) -> Self {
        Self {
            watcher,
            origins: Origins::default(),
            showing: Showing::default(),
            subscriber,
            start,
            in_driver: 0,
            captures: 0,
            is_counting: false,
            sampled: None,
            awaited: 0,
            expects_records: false,
            has_records: false,
            has_failed: false,
        }
    }

    pub fn seconds(&self, ticks: u64) -> Seconds {
        Seconds(ticks.wrapping_sub(self.start) as i64 as f64 * 1e-9)
    }

    fn take(&mut self, record: Record) {
        let is_whole = record.start != 0 && record.end >= record.start;
        let (Subject::Work { work, node, stream }, true) = (record.subject, is_whole) else {
            return;
        };
        let (serial, is_kernel) = (record.correlation, work.kind == OperationKind::Kernel);
        if !is_kernel && node.is_none() && self.origins.is_profilers(serial) {
            return;
        }
        self.has_records = true;
        self.awaited -= i64::from(is_kernel && node.is_none());
        let captured = node.and_then(|node| self.origins.of_node(node));
        // The empty kernel before a graph is not the program's.
        if work.name == eviction::SYMBOL && work.shape.blocks() == 1 {
            return;
        }
        let of_call = self.origins.of_call(serial);
        let origin = captured.unwrap_or(of_call.origin);
        if let Some(sampled) = &mut self.sampled {
            let work = work.clone();
            sampled.push((
                Launch {
                    serial,
                    work,
                    origin,
                },
                record.start..record.end,
            ));
        }
        let [start, end] = [record.start, record.end].map(|ticks| self.seconds(ticks));
        self.watcher.ran(
            serial,
            Operation {
                work,
                start,
                end,
                stream,
            },
            Provenance { origin, ..of_call },
        );
    }
}

/// Gives the records to the watcher, if there is one.
pub(super) fn take_records(records: &mut Vec<Record>) -> bool {
    if lock(&STATE).is_none() {
        return false;
    }
    for record in records.drain(..) {
        // The lock is taken for each, so that no launch waits for a whole buffer.
        with_state(|state| state.take(record));
    }
    true
}
