//! Lets plain steps compete with fused ones on a CPU, where the model cannot tell.
//!
//! What plain steps take on a grid of about the size of the caches depends on how much of those other
//! programs leave it. Both give the same bits, so a run times segments of either, and goes on with the
//! faster.

use std::sync::Arc;
use std::time::Instant;

use kernroof_schedule::{OnlineTuner, Stepping};

use super::job::Job;
use crate::choice::Choice;
use crate::levels::Levels;

/// The entrant that starts, so that a short run has no other.
const FAVOURITE: usize = 0;
/// In three trials of so many plain steps, the kernels find their own fastest variants.
const TRIAL_STEPS: u64 = 8;

/// Which steps start a race.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Favourite {
    Fused,
    Plain,
}

/// A segment that is being timed.
pub(super) struct Lap<'a> {
    race: &'a OnlineTuner,
    entrant: usize,
    pub is_plain: bool,
    pub steps: u64,
    start: Instant,
}

/// `None` unless to race, for a job that fuses as `choice` does, or else some levels `within` each step.
pub(super) fn favourite(
    job: Job,
    choice: &Choice,
    within: &[(&Levels, Arc<Choice>)],
) -> Option<Favourite> {
    let is_open = match job.levels {
        Some(levels) => choice.stepping != Stepping::Plain && levels.model.estimate.nearly_fits(),
        None => choice.is_doubtful || !within.is_empty(),
    };
    // The clock must not decide how a sum is rounded.
    let mut all = job
        .levels
        .into_iter()
        .chain(within.iter().map(|&(levels, _)| levels));
    if !is_open || all.any(Levels::rounds) {
        None
    } else if choice.is_doubtful || within.iter().any(|(_, own)| own.is_doubtful) {
        Some(Favourite::Plain)
    } else {
        Some(Favourite::Fused)
    }
}

impl<'a> Lap<'a> {
    /// Of at most so many `steps`. Any fewer are a multiple of the `stride` of fused steps, or of the
    /// `period` of plain ones.
    pub fn start(
        race: &'a OnlineTuner,
        favourite: Favourite,
        mut steps: u64,
        [stride, period]: [u64; 2],
    ) -> Self {
        let entrant = race.next();
        let is_plain = (entrant == FAVOURITE) == (favourite == Favourite::Plain);
        let has_trial = if race.is_settled() {
            entrant != race.leader()
        } else {
            entrant != FAVOURITE
        };
        if has_trial {
            steps = steps.min(TRIAL_STEPS.next_multiple_of(if is_plain { period } else { stride }));
        }
        Self {
            race,
            entrant,
            is_plain,
            steps,
            start: Instant::now(),
        }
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
    fn the_others_get_short_trials_after_the_favourite_and_whole_segments_if_they_win() {
        let entrants = [
            (Favourite::Fused, [(false, 300), (true, 9)]),
            (Favourite::Plain, [(true, 300), (false, 30)]),
        ];
        for (favourite, [first, trial]) in entrants {
            for (plain_time, last) in [(1, (true, 300)), (3, (false, 300))] {
                let race = OnlineTuner::new(2);
                let laps = Vec::from_iter((0..7).map(|_| {
                    let lap = Lap::start(&race, favourite, 300, [30, 3]);
                    let time = if lap.is_plain { plain_time } else { 2 };
                    race.record(lap.entrant, Duration::from_millis(time));
                    (lap.is_plain, lap.steps)
                }));
                assert_eq!(laps, [&[first; 3][..], &[trial; 3], &[last]].concat());
            }
        }
    }
}
