//! Whether there are enough samples: kernroof's rule, and NVBench's three.
//!
//! Samples arrive in batches, so a rule says how many it wants next, and is then shown all that
//! have been taken. NVBench's rules look at each new one in turn, and the batch in which they are
//! met is kept whole.

use std::collections::{HashMap, VecDeque};

use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

use crate::statistics::median_with_interval;
use crate::{Options, Rule};

/// Fewer than this can agree by chance, and cannot show drift or a second mode.
const FEWEST_WHEN_STEADY: usize = 30;

/// Why sampling ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Stop {
    /// The interval was as tight as was asked, or as the timer can resolve.
    Steady,
    /// The time ran out first.
    Budget,
    /// The number of samples was fixed.
    Count,
}

/// Applies the rule of some options to one series of samples.
pub(crate) struct Stopping<'a> {
    options: &'a Options,
    resolution: Seconds,
    /// Each sample is the mean of this many calls.
    calls: f64,
    /// The count at which to look next.
    goal: usize,
    seen: usize,
    deviation: Deviation,
    entropy: Entropy,
}

impl<'a> Stopping<'a> {
    pub(crate) fn new(options: &'a Options, resolution: Seconds, calls: u64) -> Self {
        let first_look = match options.rule {
            Rule::Count(count) => count.max(1),
            _ => FEWEST_WHEN_STEADY,
        };
        Self {
            options,
            resolution,
            calls: calls as f64,
            goal: (options.samples).unwrap_or(first_look.max(options.min_samples)),
            seen: 0,
            deviation: Deviation::default(),
            entropy: Entropy::default(),
        }
    }

    /// How many more samples to take, at most, before asking again. One at least.
    pub(crate) fn wanted(&self) -> usize {
        self.goal - self.seen
    }

    /// `times` are all the samples so far, and `spent` is how long they took to collect.
    pub(crate) fn verdict(&mut self, times: &[Seconds], spent: Seconds) -> Option<Stop> {
        let seen = std::mem::replace(&mut self.seen, times.len());
        let (at_goal, fewest) = (times.len() >= self.goal, self.options.min_samples);
        if self.options.samples.is_some() {
            return at_goal.then_some(Stop::Count);
        }
        let calls = self.calls;
        let mut new = (seen + 1..).zip(times[seen..].iter().map(|&time| time * calls));
        let (is_met, growth) = match self.options.rule {
            Rule::Count(_) => return at_goal.then_some(Stop::Count),
            Rule::Steady { patience } => {
                let is_met = at_goal && self.is_precise(times);
                if !is_met && spent >= patience && times.len() >= fewest {
                    return Some(Stop::Budget);
                }
                // Each look is a chance to stop on a lucky run, and costs a sort.
                (is_met, self.goal / 2)
            }
            Rule::RelativeDeviation {
                min_time,
                max_noise,
            } => {
                let mut add = |time| self.deviation.add(time, min_time, max_noise);
                let is_met = new.any(|(count, time)| add(time) && count >= fewest);
                (is_met, self.goal / 16)
            }
            Rule::Entropy { max_angle, min_r2 } => {
                let mut add = |time| self.entropy.add(time, max_angle, min_r2);
                let is_met = new.any(|(count, time)| add(time) && count >= fewest);
                (is_met, self.goal / 16)
            }
        };
        if at_goal {
            self.goal += growth;
        }
        is_met.then_some(Stop::Steady)
    }

    fn is_precise(&self, times: &[Seconds]) -> bool {
        let (median, interval) = median_with_interval(times);
        interval.reach_from(median) <= (median * self.options.precision).max(self.resolution)
    }
}

/// A running mean and variance, by Welford's method.
#[derive(Default)]
struct Moments {
    count: f64,
    mean: f64,
    squares: f64,
}

impl Moments {
    fn of(values: &VecDeque<f64>) -> Self {
        let mut moments = Self::default();
        values.iter().for_each(|&value| moments.add(value));
        moments
    }

    fn add(&mut self, value: f64) {
        let distance = value - self.mean;
        self.count += 1.0;
        self.mean += distance / self.count;
        self.squares += distance * (value - self.mean);
    }

    fn noise(&self) -> f64 {
        (self.squares / (self.count - 1.0)).sqrt() / self.mean
    }
}

fn push_latest(ring: &mut VecDeque<f64>, value: f64, capacity: usize) {
    if ring.len() == capacity {
        ring.pop_front();
    }
    ring.push_back(value);
}

/// NVBench's `stdrel`, with its constants.
#[derive(Default)]
struct Deviation {
    times: Moments,
    noises: VecDeque<f64>,
    undefined_in_a_row: usize,
}

impl Deviation {
    /// Whether the rule is met with this sample.
    fn add(&mut self, time: Seconds, min_time: Seconds, max_noise: f64) -> bool {
        self.times.add(time.0);
        let (count, noise) = (self.times.count as usize, self.times.noise());
        if count < 5 {
            return false;
        }
        if !noise.is_finite() {
            self.undefined_in_a_row += 1;
            return self.undefined_in_a_row >= 64;
        }
        self.undefined_in_a_row = 0;
        push_latest(&mut self.noises, noise, 512);
        let has_levelled_off = || {
            self.noises.len() > 64 && count % 16 == 0 && Moments::of(&self.noises).noise() < 0.05
        };
        self.times.mean * self.times.count > min_time.0 && (noise < max_noise || has_levelled_off())
    }
}

/// NVBench's `entropy`, with its constants. Values are told apart to the nanosecond.
#[derive(Default)]
struct Entropy {
    count: usize,
    occurrences: HashMap<u64, f64>,
    /// The sum of n log n over the occurrences, from which the entropy follows at once.
    weight: f64,
    entropies: VecDeque<f64>,
}

impl Entropy {
    /// Whether the rule is met with this sample.
    fn add(&mut self, time: Seconds, max_angle: f64, min_r2: f64) -> bool {
        let n_log_n = |n: f64| n * n.max(1.0).log2();
        let occurrences = (self.occurrences.entry((1e9 * time.0).round() as u64)).or_default();
        self.weight += n_log_n(*occurrences + 1.0) - n_log_n(*occurrences);
        *occurrences += 1.0;
        self.count += 1;
        let count = self.count as f64;
        push_latest(&mut self.entropies, count.log2() - self.weight / count, 299);
        self.count.is_multiple_of(2) && {
            let (slope, r2) = fit_line(&self.entropies);
            slope.atan().to_degrees() <= max_angle && r2 >= min_r2
        }
    }
}

/// The least-squares slope of two or more values against their positions, and its R².
fn fit_line(values: &VecDeque<f64>) -> (f64, f64) {
    /// Values that differ by rounding alone lie on a level line.
    const ROUNDING: f64 = 1e-18;
    let Moments {
        count,
        mean,
        squares,
    } = Moments::of(values);
    let covariance: f64 = (values.iter().enumerate())
        .map(|(position, value)| (position as f64 - (count - 1.0) / 2.0) * (value - mean))
        .sum();
    let slope = covariance / (count * (count * count - 1.0) / 12.0);
    if squares < ROUNDING {
        return (0.0, 1.0);
    }
    (slope, slope * covariance / squares)
}

#[cfg(test)]
mod tests {
    use super::*;

    const DEVIATION: Rule = Rule::RelativeDeviation {
        min_time: Seconds(0.5),
        max_noise: 0.005,
    };
    const ENTROPY: Rule = Rule::Entropy {
        max_angle: 0.048,
        min_r2: 0.36,
    };

    /// Why and when a rule stops, if it is shown one sample at a time.
    fn stop(
        rule: Rule,
        min_samples: usize,
        calls: u64,
        mut time: impl FnMut(usize) -> f64,
    ) -> (Stop, usize) {
        let options = Options {
            rule,
            min_samples,
            ..Options::default()
        };
        let mut stopping = Stopping::new(&options, Seconds(0.0), calls);
        let (mut times, mut spent) = (Vec::new(), Seconds(0.0));
        loop {
            assert!(stopping.wanted() > 0 && times.len() < 100_000);
            times.push(Seconds(time(times.len())));
            spent = spent + times[times.len() - 1];
            if let Some(stop) = stopping.verdict(&times, spent) {
                return (stop, times.len());
            }
        }
    }

    #[test]
    fn every_rule_waits_for_the_fewest_samples() {
        let patience = Seconds(0.0);
        for rule in [
            Rule::Steady { patience },
            DEVIATION,
            ENTROPY,
            Rule::Count(7),
        ] {
            assert_eq!(stop(rule, 40, 1, |_| 1.0).1, 40, "{rule:?}");
        }
        assert_eq!(stop(Rule::Count(7), 2, 1, |_| 1.0), (Stop::Count, 7));
    }

    #[test]
    fn patience_ends_a_series_that_never_agrees() {
        let patience = Seconds(150.0);
        let found = stop(Rule::Steady { patience }, 0, 1, |n| [1.0, 2.0][n % 2]);
        assert_eq!(found, (Stop::Budget, 100));
    }

    #[test]
    fn the_deviation_rule_needs_its_time_over_all_calls() {
        assert_eq!(stop(DEVIATION, 0, 1, |_| 0.003), (Stop::Steady, 167));
        assert_eq!(stop(DEVIATION, 0, 100, |_| 0.00003), (Stop::Steady, 167));
    }

    #[test]
    fn the_deviation_rule_accepts_noise_that_no_longer_changes_and_zeros() {
        assert_eq!(stop(DEVIATION, 0, 1, |n| [1.0, 2.0][n % 2]).1, 80);
        assert_eq!(stop(DEVIATION, 0, 1, |_| 0.0).1, 68);
    }

    #[test]
    fn the_entropy_of_distinct_values_levels_off_as_the_logarithm_does() {
        // The slope of log2 n is 1 / (n ln 2), which is 0.048° at the middle of the last 299.
        let middle = 1.0 / (0.048_f64.to_radians().tan() * std::f64::consts::LN_2);
        let (_, count) = stop(ENTROPY, 10, 1, |n| 1e-6 * n as f64);
        assert!((count as f64 - middle - 149.0).abs() < 6.0, "{count}");
    }

    #[test]
    fn a_line_is_fitted_by_least_squares() {
        let (slope, r2) = fit_line(&[1.0, 3.0, 2.0, 6.0].into());
        assert!((slope - 1.4).abs() < 1e-12 && (r2 - 0.7).abs() < 1e-12);
    }
}
