//! The median and its confidence interval.
//!
//! Times are skewed and have outliers, so nothing here assumes a distribution. The interval is a
//! pair of order statistics: the number of samples below the true median is binomial with
//! p = 1/2, whatever their distribution. It does assume that samples are independent, which is why
//! drift is looked for separately.

use kernroof_units::Seconds;
use kernroof_units::order::{quantile, sorted};
use serde::{Deserialize, Serialize};

/// A range of times.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    /// Its lower end.
    #[serde(rename = "low_s")]
    pub low: Seconds,
    /// Its upper end.
    #[serde(rename = "high_s")]
    pub high: Seconds,
}

impl Interval {
    /// The distance from `centre` to the farther end.
    pub(crate) fn reach_from(self, centre: Seconds) -> Seconds {
        (self.high - centre).max(centre - self.low)
    }

    /// How far it reaches from `centre`, as a fraction of that.
    pub fn relative_to(self, centre: Seconds) -> f64 {
        if centre > Seconds(0.0) {
            self.reach_from(centre) / centre
        } else {
            0.0
        }
    }
}

/// `samples` is not empty.
pub(crate) fn median(samples: &[Seconds]) -> Seconds {
    quantile(&sorted(samples.iter().copied()), 0.5)
}

/// The median and its 95% interval. `samples` is not empty.
pub(crate) fn median_with_interval(samples: &[Seconds]) -> (Seconds, Interval) {
    let sorted = sorted(samples.iter().copied());
    let outside = outside_each_end(sorted.len());
    let interval = Interval {
        low: sorted[outside],
        high: sorted[sorted.len() - 1 - outside],
    };
    (quantile(&sorted, 0.5), interval)
}

/// The most samples that may lie beyond each end: the largest k with P(X ≤ k) ≤ 2.5%, or 0.
fn outside_each_end(count: usize) -> usize {
    let n = count as f64;
    // In logarithms, since 2^-n underflows from about a thousand samples on.
    let mut log_probability = -n * std::f64::consts::LN_2;
    let mut cumulative = 0.0;
    for k in 0..count {
        cumulative += log_probability.exp();
        if cumulative > 0.025 {
            return k.saturating_sub(1);
        }
        log_probability += ((n - k as f64) / (k as f64 + 1.0)).ln();
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks(count: u32) -> (f64, f64, f64) {
        let samples: Vec<_> = (1..=count).rev().map(|rank| Seconds(rank.into())).collect();
        let (median, interval) = median_with_interval(&samples);
        (interval.low.0, median.0, interval.high.0)
    }

    #[test]
    fn the_interval_has_the_ranks_of_the_sign_test() {
        assert_eq!(ranks(1), (1.0, 1.0, 1.0));
        assert_eq!(ranks(6), (1.0, 3.5, 6.0));
        assert_eq!(ranks(10), (2.0, 5.5, 9.0));
        assert_eq!(ranks(30), (10.0, 15.5, 21.0));
        assert_eq!(ranks(100), (40.0, 50.5, 61.0));
        assert_eq!(ranks(10_000), (4902.0, 5000.5, 5099.0));
    }

    #[test]
    fn the_interval_covers_the_median_of_a_skewed_distribution() {
        let mut random = fastrand::Rng::with_seed(1);
        let covered = (0..2000).filter(|_| {
            let exponential = |_| Seconds(-(1.0 - random.f64()).ln());
            let (_, interval) = median_with_interval(&Vec::from_iter((0..30).map(exponential)));
            (interval.low.0..=interval.high.0).contains(&std::f64::consts::LN_2)
        });
        assert!((1880..1960).contains(&covered.count()));
    }
}
