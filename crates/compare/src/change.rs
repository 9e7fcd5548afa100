//! How much a time changed, and whether that means anything.
//!
//! Two runs of the same code differ by more than their samples suggest: each process gets other
//! addresses, clocks and neighbours. One run cannot show that variation, so a floor is assumed for
//! it. Where a side has several runs and they differ by more, what they show is used. Where a run
//! recorded how unsteady its machine was, the interval also allows for that.

use kernroof_results::comparison::{Change, Verdict};
use kernroof_units::Seconds;

use crate::disturbance::Disturbance;
use crate::estimate::{Estimate, FEWEST_SAMPLES, Variance, mean_and_variance};

/// The chance that any interval of a comparison misses its true change.
pub(crate) const RISK: f64 = 0.05;

/// The standard deviation of a time from one run to the next, beyond that of sampling.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Floor {
    pub relative: f64,
    pub absolute: Seconds,
}

impl Floor {
    /// On an H100, memory-bound kernels repeat within 0.2% and the shortest within 50 ns.
    pub const GPU: Self = Self {
        relative: 0.003,
        absolute: Seconds(50e-9),
    };
    /// The layout of code and data alone moves CPU times by a few percent.
    pub const CPU: Self = Self {
        relative: 0.03,
        absolute: Seconds(0.2e-9),
    };

    pub fn at(self, time: Seconds) -> Variance {
        Variance::assumed(self.relative) + Variance::assumed(self.absolute / time)
    }
}

/// The time of one process, and what the machine may have done to it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub estimate: Estimate,
    pub disturbance: Disturbance,
    /// What a busy machine adds to the floor.
    pub deviation: f64,
}

/// The time that one side's runs agree on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Level {
    pub time: Seconds,
    variance: Option<Variance>,
    disturbance: Disturbance,
}

impl Level {
    /// `runs` is not empty.
    pub fn of(runs: &[Run], floor: Floor) -> Self {
        let disturbances = Vec::from_iter(runs.iter().map(|run| run.disturbance));
        let added = runs.iter().map(|run| Variance::assumed(run.deviation));
        let runs = &Vec::from_iter(runs.iter().map(|run| run.estimate))[..];
        let count = runs.len() as f64;
        let (mean, between) =
            mean_and_variance(&Vec::from_iter(runs.iter().map(|run| run.time.0.ln())));
        let expected = (runs.iter())
            .map(|run| run.variance.unwrap_or_default() + floor.at(run.time))
            .chain(added)
            .fold(Variance::default(), |sum, part| sum + part)
            .over(count);
        let excess = between / count - expected.value;
        let variance = if excess > 0.0 {
            expected + Variance::observed(excess, count - 1.0)
        } else {
            expected
        };
        let is_known = count >= FEWEST_SAMPLES || runs.iter().all(|run| run.variance.is_some());
        Self {
            time: match runs {
                [only] => only.time,
                _ => Seconds(mean.exp()),
            },
            variance: is_known.then_some(variance),
            disturbance: Disturbance::mean(&disturbances),
        }
    }
}

/// `risk` is this interval's share of [`RISK`].
pub(crate) fn between(old: Level, new: Level, risk: f64, threshold: f64) -> Change {
    let variance = old.variance.zip(new.variance).map(|(old, new)| old + new);
    let reach = variance.map(|variance| variance.reach(risk));
    let shift = (new.time / old.time).ln();
    let lowest = shift - new.disturbance.beyond(old.disturbance);
    let highest = shift + old.disturbance.beyond(new.disturbance);
    let ends = reach.map(|reach| (lowest - reach, highest + reach));
    judge([old.time, new.time], shift, ends, threshold)
}

/// `shift` is the logarithm of new over old, and `ends` are those of its interval.
pub(crate) fn judge(
    [old, new]: [Seconds; 2],
    shift: f64,
    ends: Option<(f64, f64)>,
    threshold: f64,
) -> Change {
    let fraction = shift.is_finite().then(|| shift.exp_m1());
    let interval = (fraction.and(ends))
        .map(|(low, high)| (low.exp_m1(), high.exp_m1()))
        .filter(|(_, high)| high.is_finite());
    let verdict = match interval {
        Some((low, _)) if low > 0.0 => Verdict::Slower,
        Some((_, high)) if high < 0.0 => Verdict::Faster,
        Some((low, high)) if -threshold <= low && high <= threshold => Verdict::Same,
        _ => Verdict::CannotTell,
    };
    Change {
        old,
        new,
        fraction,
        interval,
        verdict,
        regression: verdict == Verdict::Slower && fraction > Some(threshold),
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    fn normal(random: &mut Rng) -> f64 {
        (0..12).map(|_| random.f64()).sum::<f64>() - 6.0
    }

    fn undisturbed(samples: impl Iterator<Item = f64>) -> Run {
        Run {
            estimate: Estimate::of_samples(&Vec::from_iter(samples)).unwrap(),
            disturbance: Disturbance::default(),
            deviation: 0.0,
        }
    }

    /// Runs of 30 samples round `time`, with these deviations between and within them.
    fn level(random: &mut Rng, time: f64, runs: usize, between: f64, within: f64) -> Level {
        let run = |_| {
            let centre = time * (between * normal(random)).exp();
            let samples = (0..30).map(|_| centre * (within * normal(random)).exp());
            undisturbed(samples)
        };
        Level::of(&Vec::from_iter((0..runs).map(run)), Floor::GPU)
    }

    /// Of 4000 comparisons, each as one of 20.
    fn changes(slowdown: f64, runs: usize, between: f64, within: f64) -> Vec<Change> {
        let random = &mut Rng::with_seed(3);
        let change = |_| {
            let [old, new] = [1e-4, 1e-4 * (1.0 + slowdown)]
                .map(|time| level(random, time, runs, between, within));
            super::between(old, new, RISK / 20.0, 0.02)
        };
        (0..4000).map(change).collect()
    }

    #[test]
    fn intervals_hold_the_true_change() {
        // The last has ten times the variation that is assumed, which only repeats can show.
        for (runs, between, within) in [(1, 0.003, 0.001), (1, 0.0, 0.1), (5, 0.03, 0.01)] {
            let missed = changes(0.1, runs, between, within)
                .into_iter()
                .filter(|change| {
                    let (low, high) = change.interval.unwrap();
                    !(low..high).contains(&0.1)
                });
            // 10 are expected.
            let missed = missed.count();
            assert!(missed <= 20, "{runs} {between} {within}: {missed}");
        }
    }

    #[test]
    fn three_percent_of_a_gpu_kernel_is_a_regression_and_nothing_is_not() {
        let count = |slowdown| {
            let changes = changes(slowdown, 1, 0.002, 0.005);
            changes.iter().filter(|change| change.regression).count()
        };
        assert!(count(0.03) >= 3960);
        assert_eq!(count(0.0), 0);
    }

    #[test]
    fn a_median_that_jumps_by_one_tick_of_a_coarse_timer_is_no_change() {
        let [old, new] = [490, 510].map(|slow| {
            let samples = (0..1000).map(|at| if at < slow { 11.264e-6 } else { 10.24e-6 });
            Level::of(&[undisturbed(samples)], Floor::GPU)
        });
        let change = super::between(old, new, RISK / 2.0, 0.02);
        assert_eq!(change.verdict, Verdict::CannotTell);
    }

    #[test]
    fn the_verdict_follows_the_interval_and_a_regression_the_threshold() {
        for (shift, reach, verdict, regression) in [
            (0.10, Some(0.01), Verdict::Slower, true),
            (0.03, Some(0.01), Verdict::Slower, false),
            (-0.10, Some(0.01), Verdict::Faster, false),
            (0.01, Some(0.02), Verdict::Same, false),
            (0.10, Some(0.20), Verdict::CannotTell, false),
            (1.00, None, Verdict::CannotTell, false),
            (f64::INFINITY, Some(0.01), Verdict::CannotTell, false),
        ] {
            let ends = reach.map(|reach: f64| (shift - reach, shift + reach));
            let change = judge([Seconds(1.0); 2], shift, ends, 0.05);
            assert_eq!((change.verdict, change.regression), (verdict, regression));
        }
    }
}
