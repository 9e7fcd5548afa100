//! How much of a CPU time may be the machine's doing, by the [`Conditions`] that were recorded with it.
//!
//! A disturbance only ever slows, so it widens an interval to one side: a time that rose while the
//! machine got calmer has really risen. Code may be deaf to it, so it never narrows one. All figures
//! are logarithms of factors.

use kernroof_timing::{Conditions, Unsteadiness};

/// Readings of an idle core stay within this.
const STEADY: f64 = 0.02;
/// On an AMD EPYC, neighbours slowed Python calls by so many times as much as the wide loop,
const SENSITIVITY: [f64; 2] = [4.0, 8.0];
/// and none did more than this.
const WORST_FACTOR: f64 = 2.3;
/// On a busy machine, times that were disturbed alike had a deviation of 6%, and so had calm ones.
const BUSY_DEVIATION: f64 = 0.08;
/// A thread that waits for this share of its time has a busy machine.
const BUSY_WAITING: f64 = 0.1;

/// The deviation between runs that a machine in this state adds. It holds for the calmest samples too,
/// which find in the caches what the neighbours have left.
pub(crate) fn added_deviation(seen: &Unsteadiness, least_crowding: f64) -> f64 {
    let crowding = Disturbance::of(&seen.conditions, least_crowding).crowding[1];
    let busyness = (crowding / WORST_FACTOR.ln()).max(seen.waiting / BUSY_WAITING);
    BUSY_DEVIATION * busyness.min(1.0)
}

/// The least and the most that the machine did to the most sensitive code.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Disturbance {
    /// By sharing the core.
    crowding: [f64; 2],
    /// By its clock, and by making the thread wait. Only differences mean something.
    pace: Option<[f64; 2]>,
}

impl Disturbance {
    /// `least_crowding` is the least that any run on this machine has seen.
    pub fn of(conditions: &Conditions, least_crowding: f64) -> Self {
        let effect = |end: usize| {
            let excess = (conditions.crowding[end] / least_crowding).ln() - STEADY;
            (SENSITIVITY[end] * excess).max(0.0).min(WORST_FACTOR.ln())
        };
        let pace = conditions.chain.map(|time| time.0.ln());
        Self {
            crowding: [0, 1].map(effect),
            pace: pace.iter().all(|end| end.is_finite()).then_some(pace),
        }
    }

    /// That of the mean of `runs`.
    pub fn mean(runs: &[Self]) -> Self {
        let count = runs.len() as f64;
        let add = |sum: [f64; 2], run: [f64; 2]| [0, 1].map(|end| sum[end] + run[end] / count);
        Self {
            crowding: runs.iter().map(|run| run.crowding).fold([0.0; 2], add),
            pace: runs
                .iter()
                .try_fold([0.0; 2], |sum, run| Some(add(sum, run.pace?))),
        }
    }

    /// Whether the core was left alone.
    pub fn is_uncrowded(self) -> bool {
        self.crowding[1] == 0.0
    }

    /// For a comparison with another machine, whose pace is part of what is compared.
    pub fn without_pace(self) -> Self {
        Self { pace: None, ..self }
    }

    /// How much more this may have slowed a time than `other` did.
    pub fn beyond(self, other: Self) -> f64 {
        let excess = |own: [f64; 2], other: [f64; 2]| (own[1] - other[0]).max(0.0);
        let pace = self.pace.zip(other.pace);
        excess(self.crowding, other.crowding) + pace.map_or(0.0, |(own, other)| excess(own, other))
    }
}
