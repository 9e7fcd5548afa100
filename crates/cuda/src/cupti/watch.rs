//! Following a program that runs by itself.
//!
//! CUPTI calls back before and after each call that gives a GPU work. A [`Watcher`] says there whether
//! a launch is to be counted, and later hears its counts, or when it ran.

use std::any::Any;
use std::marker::PhantomData;
use std::time::Instant;

use kernroof_units::Seconds;

use super::attachment::{Attachment, wait_for_devices};
use super::buffers::LISTENER;
use super::callbacks::{CALLS, Turn, on_event};
use super::calls::{
    CONTEXT_ENDING, DRIVER_CALLS, MODULE_ENDING, MODULE_USED, NODE_CLONED, NODE_CREATED, RESOURCES,
};
use super::counter::Counter;
use super::following::{STATE, State, Watcher, take_records, with_state};
use super::library::Cupti;
use super::records;
use crate::sync::lock;
use crate::{Error, Result};

/// One can exist at a time, and not beside a [`Trace`](super::Trace). It does not initialise CUDA.
pub struct Watch<W> {
    attachment: Attachment,
    started: Instant,
    watcher: PhantomData<W>,
}

impl<W: Watcher> Watch<W> {
    /// Counts the launches that `watcher` asks for, and times all other work.
    pub fn start(watcher: W) -> Result<Self> {
        // Calls go unheard until there is a state.
        let attachment = attach()?;
        let (ticks, started) = (attachment.cupti.ticks(), Instant::now());
        let subscriber = attachment.subscriber.unwrap_or_default();
        *lock(&STATE) = Some(State::new(Box::new(watcher), subscriber, ticks));
        Ok(Self {
            attachment,
            started,
            watcher: PhantomData,
        })
    }

    /// Lends the watcher to `act`, which must not call CUDA. `None` if that panics.
    pub fn with<T>(&self, act: impl FnOnce(&mut W) -> T) -> Option<T> {
        with_state(|state| {
            (&mut *state.watcher as &mut dyn Any)
                .downcast_mut()
                .map(act)
        })?
    }

    /// Tells the watcher of the work that has ended, without waiting for any.
    pub fn catch_up(&self) {
        let _ = self.attachment.cupti.flush_complete();
    }

    /// Tells it of the counts so far, unless a launch is being counted.
    pub fn read_counters(&self) {
        if let Some(mut turn) = Turn::take_if_running() {
            turn.counter.stop();
        }
    }

    /// Waits for the GPUs, closes the counters' session, and tells the watcher all. The error says why
    /// its times cannot be trusted.
    pub fn settle(&self) -> Result<()> {
        let cupti = self.attachment.cupti;
        wait_for_devices();
        if with_state(|state| state.is_counting) == Some(true) {
            Turn::take().counter.close();
        }
        let _ = cupti.flush();
        let (ticks, elapsed) = (cupti.ticks(), Seconds::from(self.started.elapsed()));
        let has_dropped = cupti.take_dropped_count() > 0;
        let incomplete = |what| Err(Error::TraceIncomplete { what });
        let soundness = with_state(|state| {
            if (state.seconds(ticks) - elapsed).0.abs() > 0.02 * elapsed.0 + 0.1 {
                Err(Error::ClockChanged)
            } else if state.expects_records && !state.has_records {
                Err(Error::NoGpuRecords)
            } else if state.has_failed {
                incomplete("kernroof failed to take note of some work")
            } else if state.awaited > 0 || has_dropped {
                incomplete("some launches have no record")
            } else {
                Ok(())
            }
        });
        soundness.unwrap_or(Ok(()))
    }
}

impl<W> Drop for Watch<W> {
    fn drop(&mut self) {
        let mut turn = Turn::take();
        lock(&STATE).take();
        turn.counter.close();
        *turn.counter = Counter::default();
    }
}

fn attach() -> Result<Attachment> {
    LISTENER.get_or_init(|| take_records);
    let mut attachment = Attachment::new(on_event, false)?;
    attachment.record(&records::WORK)?;
    let (cupti, subscriber) = (attachment.cupti, attachment.subscriber.unwrap_or_default());
    let calls = CALLS.get_or_init(|| cupti.calls());
    let calls = (0..).zip(calls).filter(|(_, call)| call.is_some());
    let resources = [
        CONTEXT_ENDING,
        NODE_CREATED,
        NODE_CLONED,
        MODULE_ENDING,
        MODULE_USED,
    ]
    .map(|id| (RESOURCES, id));
    for (domain, id) in calls.map(|(id, _)| (DRIVER_CALLS, id)).chain(resources) {
        // SAFETY: the subscriber is this attachment's own.
        let status = unsafe { (cupti.functions.cuptiEnableCallback)(1, subscriber, domain, id) };
        cupti.check("cuptiEnableCallback", status)?;
    }
    Ok(attachment)
}

impl Cupti {
    fn ticks(&self) -> u64 {
        let mut ticks = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { (self.functions.cuptiGetTimestamp)(&mut ticks) };
        ticks
    }
}
