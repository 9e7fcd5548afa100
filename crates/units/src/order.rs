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

#[cfg(test)]
mod tests {
    use super::*;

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
