//! Remembers what tuning found fastest, in the disk cache.

use kernroof_toolchain::{Cache, Key};
use kernroof_units::Seconds;
use serde::Serialize;

use crate::choice::{Candidate, Space};

/// Where a kernel looks for its tuned schedules: by default in the disk cache.
#[derive(Default)]
pub struct Winners {
    /// What stands in for every entry, while one schedule is measured.
    only: Option<Vec<u8>>,
}

impl Winners {
    /// `schedule` has won wherever it can run.
    pub fn only(schedule: &impl Serialize) -> Self {
        let only = Some(entry(schedule, Seconds(0.0)));
        Self { only }
    }

    /// The winner in `space`, with its measured time. `key` takes time, so it is asked for only if
    /// there is a choice.
    pub fn recall<S: Space>(
        &self,
        space: &S,
        key: impl FnOnce() -> Option<Key>,
    ) -> Option<Candidate<S::Schedule>> {
        let saved = || Cache::open().get(&space.has_choice().then(key)??);
        let (schedule, time) = serde_json::from_slice(&self.only.clone().or_else(saved)?).ok()?;
        Some(Candidate::new(schedule, time)).filter(|winner| space.admits(&winner.schedule))
    }
}

/// Keeps a winner for all processes. `false` if the cache cannot be written.
pub(crate) fn remember(key: &Key, schedule: &impl Serialize, time: Seconds) -> bool {
    Cache::open().put(key, &entry(schedule, time)).is_ok()
}

fn entry(schedule: &impl Serialize, time: Seconds) -> Vec<u8> {
    serde_json::to_vec(&(schedule, time)).expect("a schedule holds only numbers and names")
}
