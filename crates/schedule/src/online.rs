//! Chooses among schedules by timing the calls that the program makes anyway.
//!
//! All candidates give the same bits, so trying one costs only its being slower. Each gets a few
//! calls. After that the fastest runs, and a loser is tried again only when the time that this
//! would lose is a small share of the time since its last try.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// A candidate is judged by the best of its last few calls, which leaves out page faults and noise.
const REMEMBERED: usize = 3;

/// Retries may cost one part in this many of the run time.
const RETRY_SHARE: u32 = 200;

/// The times of some candidates, which are known by their numbers.
pub struct OnlineTuner(Mutex<Vec<Record>>);

#[derive(Clone, Copy, Default)]
struct Record {
    recent: [Option<Duration>; REMEMBERED],
    calls: usize,
    /// The run time of others since this one last ran.
    waited: Duration,
}

impl Record {
    fn time(&self) -> Duration {
        self.recent
            .iter()
            .flatten()
            .min()
            .copied()
            .unwrap_or(Duration::MAX)
    }
}

impl OnlineTuner {
    /// None has run yet.
    pub fn new(candidates: usize) -> Self {
        Self(Mutex::new(vec![Record::default(); candidates]))
    }

    /// The candidate to run now.
    pub fn next(&self) -> usize {
        let leader = self.leader();
        let records = self.lock();
        let best = records[leader].time();
        let is_due = |record: &Record| {
            record.waited / RETRY_SHARE > record.time().saturating_sub(best).max(best / 8)
        };
        let untried = records.iter().position(|record| record.calls < REMEMBERED);
        untried
            .or_else(|| records.iter().position(is_due))
            .unwrap_or(leader)
    }

    /// Whether every candidate has had its first calls.
    pub fn is_settled(&self) -> bool {
        self.lock().iter().all(|record| record.calls >= REMEMBERED)
    }

    /// The candidate that has been fastest.
    pub fn leader(&self) -> usize {
        let records = self.lock();
        (0..records.len())
            .min_by_key(|&at| records[at].time())
            .unwrap_or(0)
    }

    /// Notes a call.
    pub fn record(&self, candidate: usize, time: Duration) {
        let mut records = self.lock();
        records.iter_mut().for_each(|record| record.waited += time);
        let record = &mut records[candidate];
        record.recent[record.calls % REMEMBERED] = Some(time);
        record.calls += 1;
        record.waited = Duration::ZERO;
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Record>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `calls` calls, and gives their total time in milliseconds.
    fn play(tuner: &OnlineTuner, milliseconds: [u64; 2], calls: usize) -> u64 {
        let call = |_| {
            let choice = tuner.next();
            tuner.record(choice, Duration::from_millis(milliseconds[choice]));
            milliseconds[choice]
        };
        (0..calls).map(call).sum()
    }

    #[test]
    fn a_much_slower_candidate_costs_under_one_percent() {
        for times in [[10, 80], [80, 10]] {
            assert!(play(&OnlineTuner::new(2), times, 10_000) < 101_000);
        }
    }

    #[test]
    fn the_leader_changes_when_it_slows_down_or_the_loser_speeds_up() {
        let tuner = OnlineTuner::new(2);
        play(&tuner, [10, 7], 20);
        assert_eq!(tuner.leader(), 1);
        play(&tuner, [10, 50], REMEMBERED + 1);
        assert_eq!(tuner.leader(), 0);
        play(&tuner, [10, 7], 1000);
        assert_eq!(tuner.leader(), 1);
    }
}
