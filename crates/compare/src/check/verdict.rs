//! What the times of a right candidate amount to.

use kernroof_results::check::{Checked, Verdict};
use kernroof_results::comparison::{self, Side};
use kernroof_results::finding::Warning;
use kernroof_timing::{Error, Options, Workload};
use kernroof_units::Seconds;

use crate::interleave::{FEWEST_ROUNDS, Interleaved, interleave_until};

/// A pool's thread that has handed in its result takes less than this to fall asleep.
const FALLING_ASLEEP: Seconds = Seconds(20e-6);
/// Half of the calls would move a median.
const MOST_LINGERING: f64 = 0.4;
const FEWEST_CALLS: u32 = 8;
/// The ratio of an interval's ends.
const VAGUE: f64 = 1.5;
/// A timing that says too little may take so many times its budget.
const PATIENCE: f64 = 4.0;
/// Calls that take so long with their checks are steady enough for fewer than three in a round.
const LONGEST_TURN: Seconds = Seconds(0.1);
/// Two rounds are enough for an interval that lies beyond this factor.
const PLAINLY_SLOWER: f64 = 2.0;

/// How often other threads were at work just after a call had returned, on each side.
///
/// Such work has no time, but may be done when the output is read. The reference shows how busy the program's
/// threads are anyway.
#[derive(Clone, Copy, Debug, Default)]
pub struct Lingering {
    calls: [u32; 2],
    busy: [u32; 2],
}

impl Lingering {
    /// Notes for how long other threads ran after one call.
    pub fn add(&mut self, side: Side, time: Seconds) {
        self.calls[side as usize] += 1;
        self.busy[side as usize] += u32::from(time > FALLING_ASLEEP);
    }

    /// Whether the candidate leaves its work to them.
    pub fn is_suspect(&self) -> bool {
        let [old, new] =
            [0, 1].map(|side| f64::from(self.busy[side]) / f64::from(self.calls[side]));
        self.calls.iter().all(|&calls| calls >= FEWEST_CALLS) && new - old > MOST_LINGERING
    }
}

/// Times both in turns for `options.budget`, and then for as long as the verdict needs.
pub fn time<E>(
    reference: &mut impl Workload<Error = E>,
    candidate: &mut impl Workload<Error = E>,
    options: &Options,
    threshold: f64,
) -> Result<Interleaved, Error<E>> {
    let is_over = |so_far: &Interleaved, spent| is_enough(so_far, spent, options.budget);
    let options = Options {
        time_limit: LONGEST_TURN,
        ..*options
    };
    interleave_until(reference, candidate, &options, threshold, is_over)
}

fn is_enough(timed: &Interleaved, spent: Seconds, budget: Seconds) -> bool {
    if timed.rounds < FEWEST_ROUNDS {
        let is_plain = (timed.change.interval).is_some_and(|(low, _)| 1.0 + low > PLAINLY_SLOWER);
        // Two more rounds would take twice the time that has counted so far.
        return is_plain && budget.0 > 0.0 && spent * 3.0 >= budget;
    }
    spent >= budget * if is_vague(timed) { PATIENCE } else { 1.0 }
}

/// Whether its interval holds both no change and a large one, which is worth a longer timing.
fn is_vague(timed: &Interleaved) -> bool {
    let is_wide = |(low, high)| (1.0 + high) / (1.0 + low) > VAGUE;
    !timed.change.is_significant() && timed.change.interval.is_none_or(is_wide)
}

/// A change counts if it is both certain and beyond the threshold.
pub fn of_times(timed: &Interleaved) -> Checked {
    let change = timed.change;
    let gain_of = |fraction: f64| 1.0 / (1.0 + fraction);
    let gain = change.fraction.map(gain_of);
    let is_gain = gain.is_some_and(|gain| gain > 1.0 + timed.threshold);
    let verdict = match change.verdict {
        _ if change.regression => Verdict::Slower,
        comparison::Verdict::Faster if is_gain => Verdict::Faster,
        _ => Verdict::Same,
    };
    let doubts = timed.doubts.iter();
    let mut warnings = Vec::from_iter(doubts.map(|doubt| Warning::new(doubt.kind(), doubt)));
    if verdict == Verdict::Same && is_vague(timed) {
        let message = "the times vary too much to show even a large change: free the machine of other work, or raise --budget";
        warnings.push(Warning::new("cannot_tell", message));
    }
    Checked {
        verdict,
        reference_s: Some(change.old),
        time_s: Some(change.new),
        basis: Some(timed.times.basis),
        gain,
        interval: (change.interval).map(|(low, high)| (gain_of(high), gain_of(low))),
        warnings,
        ..Checked::default()
    }
}

#[cfg(test)]
mod tests {
    use kernroof_results::comparison::{Basis, InTurns};
    use kernroof_timing::{Cache, Timer};

    use super::*;
    use crate::change::judge;

    fn is_suspect(mut microseconds: impl FnMut(Side, u32) -> f64) -> bool {
        let mut lingering = Lingering::default();
        for call in 0..30 {
            for side in [Side::Old, Side::New] {
                lingering.add(side, Seconds(1e-6 * microseconds(side, call)));
            }
        }
        lingering.is_suspect()
    }

    fn timed(rounds: usize, (low, high): (f64, f64)) -> Interleaved {
        let logarithm = |fraction: f64| fraction.ln_1p();
        let (interval, times) = ((logarithm(low), logarithm(high)), [Seconds(1.0); 2]);
        let change = judge(times, (interval.0 + interval.1) / 2.0, Some(interval), 0.02);
        let times = InTurns {
            basis: Basis::Elapsed,
            gpu: None,
            elapsed: change,
        };
        Interleaved {
            change,
            times,
            threshold: 0.02,
            rounds,
            timers: [(Timer::Cpu, Cache::Warm); 2],
            doubts: Vec::new(),
        }
    }

    #[test]
    fn a_timing_lasts_as_long_as_its_verdict_needs() {
        let (tight, vague, far_slower) = ((-0.01, 0.01), (-0.3, 0.4), (9.0, 99.0));
        for (rounds, interval, spent, expected) in [
            (6, tight, 0.9, false),
            (6, tight, 1.0, true),
            (6, vague, 3.9, false),
            (6, vague, 4.0, true),
            (2, tight, 9.0, false),
            (2, far_slower, 0.1, false),
            (2, far_slower, 0.5, true),
        ] {
            let found = is_enough(&timed(rounds, interval), Seconds(spent), Seconds(1.0));
            assert_eq!(found, expected, "{rounds} rounds, {interval:?}, {spent} s");
        }
    }

    #[test]
    fn only_threads_that_run_after_the_candidate_alone_count() {
        let after_new = |side, time| if side == Side::New { time } else { 0.0 };
        assert!(is_suspect(|side, _| after_new(side, 100.0)));
        assert!(is_suspect(
            |side, call| after_new(side, 100.0) * f64::from(call % 2)
        ));
        assert!(!is_suspect(|side, _| after_new(side, 5.0)));
        assert!(!is_suspect(|_, _| 100.0));
    }
}
