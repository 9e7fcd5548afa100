//! The figures of a state, under NVBench's tags.
//!
//! Readers of the files compute with these, so the statistics are defined as NVBench's are: the
//! deviation has Bessel's correction and is infinite below five samples, and a quartile is a sample.

use kernroof_results::suite::{Hint, Summary};
use kernroof_units::Seconds;

pub(crate) fn total(times: &[Seconds]) -> Seconds {
    times.iter().copied().sum()
}

pub(crate) fn mean(times: &[Seconds]) -> Seconds {
    total(times) / times.len() as f64
}

/// The statistics of one or more `times`, which are `what`. `name` heads the column of their mean.
pub(crate) fn statistics(tag: &str, name: &str, what: &str, times: &[Seconds]) -> Vec<Summary> {
    const FEWEST_WITH_SPREAD: usize = 5;
    let mut sorted = Vec::from_iter(times.iter().map(|time| time.0));
    sorted.sort_unstable_by(f64::total_cmp);
    let (last, mean) = ((times.len() - 1) as f64, mean(times).0);
    let [min, q1, median, q3, max] =
        [0.0, 0.25, 0.5, 0.75, 1.0].map(|share| sorted[(share * last).round() as usize]);
    let has_spread = times.len() >= FEWEST_WITH_SPREAD;
    let deviation = if has_spread {
        (sorted.iter().map(|time| (time - mean).powi(2)).sum::<f64>() / last).sqrt()
    } else {
        f64::INFINITY
    };
    let share = |spread: f64, centre: f64| {
        if centre > 0.0 {
            spread / centre
        } else {
            f64::INFINITY
        }
    };

    let figure = |key: &str, heading: &str, meaning: &str, value| {
        let hint = if key.ends_with("relative") {
            Hint::Percentage
        } else {
            Hint::Duration
        };
        let summary = Summary::figure(format!("{tag}/{key}"), heading, hint, value);
        summary.described(format!("{meaning} of {what}"))
    };
    let rank = |key, heading, meaning, value| {
        figure(key, &format!("{heading} {name}"), meaning, value).hidden()
    };
    let (noise, range) = (share(deviation, mean), q3 - q1);
    let mut summaries = vec![
        rank("min", "Min", "Minimum", min),
        rank("max", "Max", "Maximum", max),
        figure("mean", name, "Mean", mean),
        figure("stdev/absolute", "Noise", "Standard deviation", deviation).hidden(),
        figure("stdev/relative", "Noise", "Relative deviation", noise),
        rank("q1", "Q1", "Lower quartile", q1),
        rank("median", "Median", "Median", median),
        rank("q3", "Q3", "Upper quartile", q3),
        figure("iqr/absolute", "IQR", "Interquartile range", range).hidden(),
    ];
    if has_spread {
        let meaning = "Relative interquartile range";
        summaries.push(figure("iqr/relative", "Rel IQR", meaning, share(range, median)).hidden());
    }
    summaries
}
