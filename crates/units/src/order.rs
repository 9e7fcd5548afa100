//! Quantiles, for every part that sums up samples.

use std::ops::{Add, Mul, Sub};

use crate::Seconds;

/// The times in rising order.
pub fn sorted(times: impl IntoIterator<Item = Seconds>) -> Vec<Seconds> {
    let mut sorted = Vec::from_iter(times);
    sorted.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
    sorted
}

/// The value below which `fraction` of a sorted list lies, interpolated. The list is not empty.
pub fn quantile<T>(sorted: &[T], fraction: f64) -> T
where
    T: Copy + Add<Output = T> + Sub<Output = T> + Mul<f64, Output = T>,
{
    let position = fraction * (sorted.len() - 1) as f64;
    let (below, above) = (sorted[position as usize], sorted[position.ceil() as usize]);
    below + (above - below) * position.fract()
}

/// The median, if there is any time.
pub fn median(times: impl IntoIterator<Item = Seconds>) -> Option<Seconds> {
    let sorted = sorted(times);
    (!sorted.is_empty()).then(|| quantile(&sorted, 0.5))
}

/// What a document keeps of a measurement's samples: all of them in rising order, or 101 at evenly
/// spaced ranks from the least to the greatest.
pub fn ranked_samples(samples: impl IntoIterator<Item = Seconds>) -> Vec<Seconds> {
    /// One for each percent.
    const MOST_KEPT: usize = 101;
    let sorted = sorted(samples);
    if sorted.len() <= MOST_KEPT {
        return sorted;
    }
    let rank = |at| (at * (sorted.len() - 1) + MOST_KEPT / 2) / (MOST_KEPT - 1);
    (0..MOST_KEPT).map(|at| sorted[rank(at)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_samples_that_are_kept_are_the_percentiles() {
        let shuffled = (0..=1000).map(|at| Seconds(f64::from(at * 17 % 1001)));
        let percentiles = (0..=100).map(|percent| Seconds(f64::from(percent * 10)));
        assert_eq!(ranked_samples(shuffled), Vec::from_iter(percentiles));
        let few = ranked_samples([2.0, 1.0].map(Seconds));
        assert_eq!(few, [1.0, 2.0].map(Seconds));
    }

    #[test]
    fn a_quantile_lies_between_its_neighbours() {
        assert_eq!(
            median([9.0, 1.0, 4.0, 2.0].map(Seconds)),
            Some(Seconds(3.0))
        );
        assert_eq!(median([]), None);
        let found = [0.0, 0.25, 1.0].map(|share| quantile(&[1.0, 3.0, 9.0], share));
        assert_eq!(found, [1.0, 2.0, 9.0]);
    }
}
