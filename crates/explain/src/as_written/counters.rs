//! Hardware counters of the calling thread, through perf events.

use std::io;

use perf_event::events::{Cache, CacheOp, CacheResult, Event, Hardware, WhichCache};
use perf_event::{Builder, Counter};

/// What one call did, by name, or else why nothing was counted.
pub type Counters = Result<Vec<(String, f64)>, String>;

pub(super) fn hardware_events() -> Vec<(&'static str, Event)> {
    let misses = |which| {
        let (operation, result) = (CacheOp::READ, CacheResult::MISS);
        Event::Cache(Cache {
            which,
            operation,
            result,
        })
    };
    vec![
        ("cycles", Hardware::CPU_CYCLES.into()),
        ("instructions", Hardware::INSTRUCTIONS.into()),
        ("branch misses", Hardware::BRANCH_MISSES.into()),
        ("L1 load misses", misses(WhichCache::L1D)),
        ("last-level cache misses", Hardware::CACHE_MISSES.into()),
    ]
}

/// Counts those of `events` that the host has over `calls` calls, in user mode.
pub(super) fn count(
    events: Vec<(&'static str, Event)>,
    calls: u64,
    mut call: impl FnMut(),
) -> Counters {
    let (mut open, mut refusal) = (Vec::<(_, Counter)>::new(), None);
    for (name, event) in events {
        match Builder::new().kind(event).build() {
            Ok(counter) => open.push((name, counter)),
            Err(error) => refusal = refusal.or(Some(error.kind())),
        }
    }
    open.retain_mut(|(_, counter)| counter.enable().is_ok());
    if !open.is_empty() {
        (0..calls).for_each(|_| call());
    }
    open.retain_mut(|(_, counter)| counter.disable().is_ok());
    let read = |(name, mut counter): (&str, Counter)| {
        // With more events than counters, each is counted for a part of the time.
        let read = counter.read_count_and_time().ok()?;
        let whole = read.count as f64 * read.time_enabled as f64 / read.time_running as f64;
        (read.time_running > 0).then(|| (name.to_owned(), whole / calls as f64))
    };
    let counts = Vec::from_iter(open.into_iter().filter_map(read));
    match (counts.is_empty(), refusal) {
        (false, _) => Ok(counts),
        (true, Some(io::ErrorKind::PermissionDenied)) => {
            Err("perf events are not permitted: see kernel.perf_event_paranoid".into())
        }
        (true, _) => Err("this host has no hardware counters".into()),
    }
}
