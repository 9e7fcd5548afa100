//! One run's time, and how far sampling may have moved it.
//!
//! All errors are relative, which makes them the errors of the time's logarithm.

use std::ops::Add;

use kernroof_timing::Interval;
use kernroof_units::Seconds;
use statrs::distribution::{ContinuousCDF, StudentsT};

/// The samples of one run share its clocks, its addresses and its neighbours, so more than this
/// many say nothing new about the next run.
const MOST_INDEPENDENT: f64 = 30.0;
/// Fewer say nothing about their own spread.
pub(crate) const FEWEST_SAMPLES: f64 = 3.0;

/// For a normal distribution, in standard deviations: the distance from the median to a quartile,
/// the standard error of the median times √n, and the reach of a 95% interval.
const QUARTILE: f64 = 0.6745;
const MEDIAN_ERROR: f64 = 1.2533;
const REACH: f64 = 1.96;

/// A sum of independent variances, which knows how well it is known (Welch and Satterthwaite).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Variance {
    pub value: f64,
    /// The sum of each part's square over its degrees of freedom.
    doubt: f64,
}

impl Variance {
    pub fn assumed(deviation: f64) -> Self {
        Self::observed(deviation.powi(2), f64::INFINITY)
    }

    pub fn observed(value: f64, freedom: f64) -> Self {
        Self {
            value,
            doubt: value.powi(2) / freedom,
        }
    }

    /// The variance of the quantity divided by `divisor`.
    pub fn over(self, divisor: f64) -> Self {
        Self {
            value: self.value / divisor.powi(2),
            doubt: self.doubt / divisor.powi(4),
        }
    }

    /// How far an interval reaches to either side, if it may miss with probability `risk`.
    pub fn reach(self, risk: f64) -> f64 {
        // Beyond this, Student's distribution is the normal one to three digits.
        const PLENTY: f64 = 1e4;
        let freedom = match self.value.powi(2) / self.doubt {
            freedom if freedom < PLENTY => freedom.max(1.0),
            _ => PLENTY,
        };
        let student = StudentsT::new(0.0, 1.0, freedom).expect("the freedom is from 1 to PLENTY");
        student.inverse_cdf(1.0 - risk / 2.0) * self.value.sqrt()
    }
}

impl Add for Variance {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            doubt: self.doubt + other.doubt,
        }
    }
}

/// A median or a mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    /// Finite and not negative.
    pub time: Seconds,
    /// `None` if the samples were too few to tell.
    pub variance: Option<Variance>,
}

impl Estimate {
    /// `None` if `time` is no time. `error` is a standard error, in seconds.
    fn new(time: f64, error: Option<f64>, freedom: f64) -> Option<Self> {
        let relative = error.map(|error| (error / time).powi(2));
        (time.is_finite() && time >= 0.0).then(|| Self {
            time: Seconds(time),
            variance: (relative.filter(|value| value.is_finite()))
                .map(|value| Variance::observed(value, freedom)),
        })
    }

    /// The mean of a long loop that was timed as a whole, so that sampling adds next to nothing.
    pub fn of_loop(mean: f64) -> Option<Self> {
        Self::new(mean, Some(0.0), f64::INFINITY)
    }

    /// For a time whose standard error is not known from its own samples.
    pub fn assumed(time: f64, error: f64) -> Option<Self> {
        Self::new(time, Some(error), f64::INFINITY)
    }

    pub fn of_mean(mean: f64, deviation: Option<f64>, count: f64) -> Option<Self> {
        let error = deviation.map(|deviation| deviation / count.min(MOST_INDEPENDENT).sqrt());
        Self::new(mean, error.filter(|_| count >= 2.0), count - 1.0)
    }

    /// The farther quartile sets the spread: where the timer is coarse or the samples have two
    /// modes, that is how far the next run's median may jump.
    pub fn of_median(median: f64, quartiles: Option<(f64, f64)>, count: f64) -> Option<Self> {
        let error = quartiles.map(|(lower, upper)| {
            let deviation = (median - lower).max(upper - median) / QUARTILE;
            MEDIAN_ERROR * deviation / count.min(MOST_INDEPENDENT).sqrt()
        });
        // Quartiles tell the spread about as well as the deviation of half as many samples does.
        // Those of a handful are close to its extremes, and so err on the wide side.
        let freedom = (count / 2.0).max((count - 1.0).min(4.0));
        Self::new(median, error.filter(|_| count >= FEWEST_SAMPLES), freedom)
    }

    /// From the median's 95% interval, which narrows with √n and is widened again here.
    pub fn of_interval(median: f64, interval: Interval, count: f64) -> Option<Self> {
        let reach = (median - interval.low.0).max(interval.high.0 - median);
        let error = reach / REACH * (count / MOST_INDEPENDENT).max(1.0).sqrt();
        Self::new(
            median,
            (count >= FEWEST_SAMPLES).then_some(error),
            count - 1.0,
        )
    }

    pub fn of_samples(samples: &[f64]) -> Option<Self> {
        let mut sorted = samples.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        let last = sorted.len().checked_sub(1)?;
        let median = (sorted[last / 2] + sorted[last.div_ceil(2)]) / 2.0;
        let quartiles = (sorted[last / 4], sorted[last - last / 4]);
        Self::of_median(median, Some(quartiles), sorted.len() as f64)
    }
}

/// The mean, and the variance with Bessel's correction, which is not a number for one value.
pub(crate) fn mean_and_variance(values: &[f64]) -> (f64, f64) {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    (mean, squares / (count - 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_reach_as_far_as_the_tables_of_students_t_say() {
        for (freedom, risk, expected) in [
            (1.0, 0.05, 12.706),
            (5.0, 0.01, 4.032),
            (30.0, 0.001, 3.646),
            (f64::INFINITY, 0.05, 1.960),
            (f64::INFINITY, 1e-6, 4.892),
        ] {
            let reach = Variance::observed(1.0, freedom).reach(risk);
            assert!((reach / expected - 1.0).abs() < 1e-3, "{freedom}: {reach}");
        }
        assert_eq!(Variance::default().reach(0.05), 0.0);
    }

    #[test]
    fn two_equal_parts_have_twice_the_freedom() {
        let part = Variance::observed(0.5, 5.0);
        assert!(((part + part).reach(0.05) - 2.228).abs() < 1e-3);
    }

    #[test]
    fn what_is_no_time_gives_no_estimate() {
        for time in [-1.0, f64::NAN, f64::INFINITY] {
            assert_eq!(Estimate::of_loop(time), None);
        }
        assert_eq!(Estimate::of_samples(&[]), None);
        assert_eq!(Estimate::of_samples(&[1.0, 2.0]).unwrap().variance, None);
    }
}
