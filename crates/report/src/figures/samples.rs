//! Distributions of samples: a histogram for one case, and a row of dots for each of many.
//!
//! A few very slow samples would squeeze the rest into a line. So an axis ends where the outliers
//! begin, and the chart counts them.

use kernroof_units::Seconds;
use kernroof_units::order::{quantile, ranked_samples, sorted};

use crate::chart::{Axis, Bin, Entry, Mark, Plot, Row, Rows, Rule, Style, Unit, extent};
use crate::page::Block;
use crate::words::{counted, percent, time};

/// The times of one case.
#[derive(Clone, Debug)]
pub(crate) struct Distribution {
    /// The least, the quartiles and the greatest.
    pub five: [f64; 5],
    /// In rising order. There may be none, or fewer than were taken.
    pub samples: Vec<f64>,
    pub taken: Option<usize>,
}

impl Distribution {
    /// `median` is that of all that were `taken`, where `samples` are only some.
    pub fn of(samples: &[Seconds], median: Option<Seconds>, taken: Option<usize>) -> Option<Self> {
        let samples = Vec::from_iter(sorted(samples.iter().copied()).iter().map(|time| time.0));
        samples.first()?;
        let mut five = [0.0, 0.25, 0.5, 0.75, 1.0].map(|share| quantile(&samples, share));
        five[2] = median.map_or(five[2], |median| median.0);
        Some(Self {
            five,
            samples,
            taken,
        })
    }

    /// The range without outliers, which lie beyond three interquartile ranges and 10% of the median.
    fn usual(&self) -> (f64, f64) {
        let [least, lower, median, upper, greatest] = self.five;
        let reach = (3.0 * (upper - lower)).max(0.1 * median);
        let fences = lower - reach..=upper + reach;
        let within = self
            .samples
            .iter()
            .copied()
            .filter(|sample| fences.contains(sample));
        let (low, high) =
            extent(within).unwrap_or((least.max(lower - reach), greatest.min(upper + reach)));
        (low.min(lower).min(median), high.max(upper).max(median))
    }

    /// `side` has those of one end, in rising order.
    fn outliers(&self, side: &[f64]) -> Entry {
        let (count, all) = (side.len() as f64, self.samples.len() as f64);
        let [from, to] = [side[0], side[side.len() - 1]].map(time);
        let words = if self.taken > Some(self.samples.len()) {
            // The last that is kept can stand for one sample alone, or for all up to the next.
            let most = percent(count / (all - 1.0).max(1.0));
            if side[0] < self.five[2] {
                format!("at most {most}, down to {from}")
            } else {
                format!("at most {most}, up to {to}")
            }
        } else if from == to {
            format!("about {}, at {to}", percent(count / all))
        } else {
            format!("about {}, {from} to {to}", percent(count / all))
        };
        Entry::Words(format!("Not drawn: {words}"))
    }

    pub fn histogram(&self) -> Block {
        let ((low, high), median, all) = (self.usual(), self.five[2], self.samples.len() as f64);
        let count = (2.0 * all.sqrt()).clamp(5.0, 40.0) as usize;
        let width = ((high - low) / count as f64)
            .max(high.abs() * 1e-5)
            .max(1e-15);
        let mut heights = vec![0_u32; count];
        let (shown, beyond): (Vec<f64>, _) = self
            .samples
            .iter()
            .partition(|sample| (low..=high).contains(sample));
        for sample in shown {
            heights[(((sample - low) / width) as usize).min(count - 1)] += 1;
        }
        let bin = |(at, &height): (usize, &u32)| {
            let (from, height) = (low + at as f64 * width, f64::from(height) / all);
            (height > 0.0).then(|| Bin {
                from,
                to: from + width,
                height,
                tip: format!(
                    "{} of the samples, near {}",
                    percent(height),
                    time(from + width / 2.0)
                ),
            })
        };
        let mut plot = Plot::new(
            Axis::linear("Time", Unit::Si("s")),
            Axis::linear("Samples", Unit::Percent),
        );
        plot.aspect = 0.2;
        plot.bins = heights.iter().enumerate().filter_map(bin).collect();
        plot.rules
            .push(Rule::new(median, format!("median {}", time(median))));
        // The fast ones apart from the slow ones, since all the rest lie between them.
        for side in beyond.chunk_by(|a, b| (*a < low) == (*b < low)) {
            plot.legend.push(self.outliers(side));
        }
        let caption = match self.taken.filter(|&taken| taken > self.samples.len()) {
            Some(taken) => format!("{all} of the {taken} samples, at evenly spaced ranks."),
            None => format!("{}.", counted(all, "sample")),
        };
        Block::figure("samples", "Distribution of the samples", caption, plot)
    }
}

/// Each case relative to its own median, so that short and long ones share an axis.
pub(crate) fn spreads(cases: &[(String, Distribution)]) -> Option<Block> {
    let cases = Vec::from_iter(cases.iter().filter(|(_, times)| times.five[2] > 0.0));
    let ends = cases.iter().flat_map(|(_, times)| {
        <[f64; 2]>::from(times.usual()).map(|end| end / times.five[2] - 1.0)
    });
    let (low, high) = extent(ends)?;
    let row = |(name, times): &&(String, Distribution)| {
        let relative = |time: f64| time / times.five[2] - 1.0;
        let [least, lower, _, upper, greatest] = times.five.map(relative);
        let samples = ranked_samples(times.samples.iter().copied().map(Seconds));
        let samples = samples.iter().map(|time| relative(time.0));
        let dots = Vec::from_iter(samples.filter(|dot| (low..=high).contains(dot)));
        let extremes = if dots.is_empty() {
            Mark::span([least, greatest], (low, high))
        } else {
            Mark::Samples(dots)
        };
        let mut figure = time(times.five[2]);
        for (word, end, is_beyond) in [("min", 0, least < low), ("max", 4, greatest > high)] {
            figure.extend(is_beyond.then(|| format!(", {word} {}", time(times.five[end]))));
        }
        Row::new(
            name,
            figure,
            vec![Mark::Bar([lower, upper], Style(0), Mark::LIGHT), extremes],
        )
    };
    let axis =
        Axis::linear("Distance from the median time", Unit::Change).including([-0.001, 0.001]);
    let mut chart = Rows::new(axis, cases.iter().map(row).collect());
    chart.rules.push(Rule::new(0.0, "median"));
    chart.legend.push(Entry::Bar(
        "the middle half of the samples".into(),
        Style(0),
        Mark::LIGHT,
    ));
    let marks = if cases.iter().any(|(_, times)| !times.samples.is_empty()) {
        "Dots are samples, at most 101 at evenly spaced ranks."
    } else {
        "Lines reach from the fastest sample to the slowest."
    };
    let caption = format!(
        "{marks} Each row gives its median, and any extreme that lies beyond what is drawn."
    );
    Some(Block::figure(
        "samples",
        "Distributions of the samples",
        caption,
        chart,
    ))
}
