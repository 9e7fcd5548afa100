//! Where work came from.
//!
//! Only the launching thread knows that, and only during the call, while the work's record arrives much
//! later. So an [`OriginProvider`] is asked for a number at each call, which is kept under the call's
//! serial number, or under the id of the graph node that a capture makes of it.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

use super::operation::Submission;
use crate::sync::lock;

/// Far more than the calls whose records are outstanding, and than the nodes of a program's graphs.
const MOST_CALLS: usize = 1 << 16;
const MOST_NODES: usize = 1 << 19;

/// A provider's number for a place that launches work.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct OriginId(pub u32);

impl OriginId {
    /// Nothing is known.
    pub const UNKNOWN: Self = Self(0);
}

/// What is known of a call's work when the call is made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Provenance {
    /// Where it comes from.
    pub origin: OriginId,
    /// Whether an autotuner is trying it, and will go on with whatever seems fastest.
    pub is_trial: bool,
    /// What it has cost to follow the thread.
    pub delay: Delay,
}

/// How much later a call came because its thread was followed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Delay {
    /// Since the thread's previous call, or its latest wait for the GPU.
    pub time: Seconds,
    /// Whether there was such a wait, which made up for all earlier delays.
    pub follows_wait: bool,
}

/// A call that gives a GPU no work, but says something about those that follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aside {
    /// The thread makes an event that can take times.
    NewTimer,
    /// It waits for a GPU.
    Wait,
    /// It begins to capture a graph.
    Capture,
}

/// Knows what a thread is doing when it gives a GPU work.
pub trait OriginProvider: Send + Sync {
    /// Is asked on the launching thread, inside the driver's call, also during a capture. No lock of
    /// kernroof's is held. It must not call CUDA. A graph's answer stands for those of its nodes whose
    /// capture was not seen.
    fn provenance(&self, submission: Submission) -> Provenance;

    /// Is told on the calling thread, likewise.
    fn note(&self, aside: Aside);
}

static PROVIDER: Mutex<Option<Arc<dyn OriginProvider>>> = Mutex::new(None);

/// Has every [`Watch`](super::Watch) ask `provider` from now on. The timer never asks.
pub fn set_origin_provider(provider: Option<Arc<dyn OriginProvider>>) {
    *lock(&PROVIDER) = provider;
}

pub(super) fn ask(submission: Submission) -> Provenance {
    with_provider(|provider| provider.provenance(submission)).unwrap_or_default()
}

pub(super) fn tell(aside: Aside) {
    with_provider(|provider| provider.note(aside));
}

/// A panic must not unwind into CUDA.
fn with_provider<T>(act: impl FnOnce(&dyn OriginProvider) -> T) -> Option<T> {
    let provider = lock(&PROVIDER).clone()?;
    catch_unwind(AssertUnwindSafe(|| act(&*provider))).ok()
}

/// The answers, until the work has run. The oldest are forgotten.
#[derive(Default)]
pub(super) struct Origins {
    calls: BTreeMap<u32, Provenance>,
    /// The launches that are counted.
    counted: BTreeSet<u32>,
    nodes: BTreeMap<u64, OriginId>,
}

impl Origins {
    pub fn note_call(&mut self, serial: u32, provenance: Provenance, is_counted: bool) {
        if is_counted && self.counted.insert(serial) && self.counted.len() > MOST_CALLS {
            self.counted.pop_first();
        }
        self.calls.insert(serial, provenance);
        if self.calls.len() > MOST_CALLS {
            self.calls.pop_first();
        }
    }

    pub fn note_node(&mut self, node: u64, origin: OriginId) {
        if origin != OriginId::UNKNOWN {
            self.nodes.insert(node, origin);
        }
        if self.nodes.len() > MOST_NODES {
            self.nodes.pop_first();
        }
    }

    /// Whether a transfer with this number is one that the profiler made for a counted launch.
    pub fn is_profilers(&self, serial: u32) -> bool {
        self.counted.contains(&serial) || serial == 0 && !self.counted.is_empty()
    }

    pub fn of_node(&self, node: u64) -> Option<OriginId> {
        self.nodes.get(&node).copied()
    }

    /// The work of a runtime call may have the number before that of its driver call. Of a graph's, only
    /// the first piece has the delay.
    pub fn of_call(&mut self, serial: u32) -> Provenance {
        let call = self
            .calls
            .range_mut(serial..=serial.saturating_add(1))
            .next();
        call.map_or_else(Provenance::default, |(_, provenance)| Provenance {
            delay: std::mem::take(&mut provenance.delay),
            ..*provenance
        })
    }
}
