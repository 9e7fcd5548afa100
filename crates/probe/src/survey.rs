//! Running the parts of a full probe.
//!
//! A part that fails leaves a gap, and the others still run. Each measurement is repeated until a
//! second run confirms its best times; if none does, the part is flagged as noisy.

use std::ops::ControlFlow;

use kernroof_machine::{Details, Gap, Noise};
use kernroof_units::Seconds;

use crate::error::{Error, Result};

const MOST_RUNS: usize = 4;

/// Where a probe is. It is reported between runs, so that drawing it disturbs none.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The part that is being measured.
    pub part: &'a str,
    /// How many are finished.
    pub done: usize,
    /// How many there are.
    pub total: usize,
}

/// Is told of progress, and can stop the probe.
pub type Observer<'a> = &'a mut dyn FnMut(Progress) -> ControlFlow<()>;

pub(crate) struct Survey<'a> {
    observer: Option<Observer<'a>>,
    tolerance: f64,
    total: usize,
    /// The parts so far, of which the last is being measured.
    parts: Vec<String>,
    /// The largest within that part.
    spread: f64,
    pub details: Details,
}

impl<'a> Survey<'a> {
    /// Times that are within the share `tolerance` confirm each other.
    pub fn new(total: usize, tolerance: f64, observer: Option<Observer<'a>>) -> Self {
        Self {
            observer,
            tolerance,
            total,
            parts: Vec::new(),
            spread: 0.0,
            details: Details::default(),
        }
    }

    /// Reports that `part` starts.
    pub fn announce(&mut self, part: &str) -> Result<()> {
        self.parts.push(part.into());
        self.spread = 0.0;
        self.report()
    }

    /// Tells the observer that the part goes on.
    pub fn report(&mut self) -> Result<()> {
        if let (Some(observer), [finished @ .., part]) = (&mut self.observer, &self.parts[..]) {
            let (done, total) = (finished.len(), self.total);
            if observer(Progress { part, done, total }).is_break() {
                return Err(Error::Interrupted);
            }
        }
        Ok(())
    }

    /// Runs a part that the description can do without. The only error is an interruption.
    pub fn part<T>(
        &mut self,
        name: &str,
        measure: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.announce(name)?;
        let (outcome, part, spread) = (measure(self), name.to_owned(), self.spread);
        match &outcome {
            Err(Error::Interrupted) => return Err(Error::Interrupted),
            Err(error) => self.details.gaps.push(Gap {
                part,
                reason: error.to_string(),
                failed: !matches!(error, Error::Cuda(kernroof_cuda::Error::NoCublasLt { .. })),
            }),
            Ok(_) if spread > self.tolerance => self.details.noisy.push(Noise { part, spread }),
            Ok(_) => {}
        }
        Ok(outcome.ok())
    }

    /// The shortest of each time over two or more runs.
    pub fn best<const N: usize>(
        &mut self,
        mut run: impl FnMut() -> Result<[Seconds; N]>,
    ) -> Result<[Seconds; N]> {
        let mut best = [Seconds(f64::INFINITY); N];
        let (mut second, mut spread) = (best, 0.0);
        for _ in 0..MOST_RUNS {
            self.report()?;
            for (at, time) in run()?.into_iter().enumerate() {
                if !(time.0.is_finite() && time.0 > 0.0) {
                    return Err(Error::StoppedClock);
                }
                second[at] = second[at].min(time.max(best[at]));
                best[at] = best[at].min(time);
            }
            spread = (0..N)
                .map(|at| second[at] / best[at] - 1.0)
                .fold(0.0, f64::max);
            if spread <= self.tolerance {
                break;
            }
        }
        self.spread = self.spread.max(spread);
        Ok(best)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time that a part reports, the runs that it left unused, and the details.
    fn part_with(times: &[f64]) -> (Option<f64>, usize, Details) {
        let (mut survey, mut times) = (Survey::new(1, 0.03, None), times.iter());
        let run = || Ok([Seconds(*times.next().unwrap())]);
        let best = survey.part("copy", |survey| survey.best(run)).unwrap();
        (best.map(|[time]| time.0), times.len(), survey.details)
    }

    #[test]
    fn a_measurement_is_repeated_until_its_best_time_is_confirmed() {
        assert_eq!(
            part_with(&[1.02, 1.0, 9.0]),
            (Some(1.0), 1, Details::default())
        );
        assert_eq!(
            part_with(&[1.0, 2.0, 1.01, 9.0]),
            (Some(1.0), 1, Details::default())
        );
    }

    #[test]
    fn a_best_time_that_never_recurs_is_flagged() {
        let (best, _, details) = part_with(&[2.0, 1.0, 1.5, 1.5]);
        assert_eq!((best, details.noisy[0].spread), (Some(1.0), 0.5));
    }

    #[test]
    fn a_part_that_fails_leaves_a_gap_with_the_reason() {
        let (best, _, details) = part_with(&[0.0]);
        assert_eq!((best, details.gaps[0].failed), (None, true));
        assert!(details.gaps[0].reason.contains("clock did not advance"));
    }

    #[test]
    fn the_observer_can_stop_the_probe_within_a_part() {
        let mut answers = [ControlFlow::Continue(()), ControlFlow::Break(())].into_iter();
        let mut observer = |_: Progress| answers.next().unwrap();
        let outcome = Survey::new(1, 0.03, Some(&mut observer))
            .part("copy", |survey| survey.best(|| Ok([Seconds(1.0)])));
        assert!(matches!(outcome, Err(Error::Interrupted)));
    }
}
