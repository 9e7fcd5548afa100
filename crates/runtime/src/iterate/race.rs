//! Lets a program's plain steps compete with its fused ones on a CPU, where the model cannot tell.
//!
//! What plain steps take on a grid of about the size of the caches depends on how much of those other
//! programs leave it. Both give the same bits, so a run times segments of either, and goes on with the
//! faster.

use std::time::Instant;

use kernroof_schedule::{OnlineTuner, Stepping};

use super::job::Job;
use crate::choice::Choice;
use crate::levels::Levels;

/// Fused steps are tried first, so a short run has no others.
const PLAIN: usize = 1;
/// In three trials of so many plain steps, the kernels find their own fastest variants.
const TRIAL_STEPS: u64 = 8;

/// A segment that is being timed.
pub(super) struct Lap<'a> {
    race: &'a OnlineTuner,
    entrant: usize,
    pub steps: u64,
    start: Instant,
}

/// Whether to race, for a job that fuses as `choice` does, or else these levels `within` each step.
pub(super) fn is_open(job: Job, choice: &Choice, within: &[&Levels]) -> bool {
    let is_in_doubt = match job.levels {
        Some(levels) => choice.stepping != Stepping::Plain && levels.model.estimate.nearly_fits(),
        None => !within.is_empty(),
    };
    // The clock must not decide how a sum is rounded.
    let mut all = job.levels.iter().chain(within);
    is_in_doubt && all.all(|levels| levels.model.estimate.summed_rows == 0.0)
}

impl<'a> Lap<'a> {
    /// Of at most so many `steps`. Any fewer are a multiple of `period`.
    pub fn start(race: &'a OnlineTuner, mut steps: u64, period: u64) -> Self {
        let entrant = race.next();
        if entrant == PLAIN && !(race.is_settled() && race.leader() == PLAIN) {
            steps = steps.min(TRIAL_STEPS.next_multiple_of(period));
        }
        Self {
            race,
            entrant,
            steps,
            start: Instant::now(),
        }
    }

    pub fn is_plain(&self) -> bool {
        self.entrant == PLAIN
    }

    pub fn finish(self) {
        let step = self.start.elapsed().div_f64(self.steps as f64);
        self.race.record(self.entrant, step);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn plain_steps_get_short_trials_after_the_fused_ones_and_whole_segments_if_they_win() {
        for (plain_time, last) in [(1, (true, 300)), (3, (false, 300))] {
            let race = OnlineTuner::new(2);
            let laps = Vec::from_iter((0..7).map(|_| {
                let lap = Lap::start(&race, 300, 3);
                let time = if lap.is_plain() { plain_time } else { 2 };
                race.record(lap.entrant, Duration::from_millis(time));
                (lap.is_plain(), lap.steps)
            }));
            assert_eq!(
                laps,
                [&[(false, 300); 3][..], &[(true, 9); 3], &[last]].concat()
            );
        }
    }
}
