//! Two workloads, timed in turns.
//!
//! A round is a short measurement of each, and gives one ratio. Whatever drifts more slowly than a
//! round cancels in that ratio, and the order alternates so that going first favours neither. The
//! change is the trimmed mean of the ratios' logarithms, with Yuen's interval. Rounds stop when
//! that interval is tight, never because of where it lies.
//!
//! A GPU's busy time hides what the host does, and the gaps between launches. So each round also
//! gives the time until the GPU was idle, and that decides where it clearly changes by more seconds,
//! or the other way.

use std::fmt;
use std::time::Instant;

use kernroof_results::comparison::{Basis, Change, Comparison, InTurns, Row, Side};
use kernroof_results::finding;
use kernroof_timing::{Cache, Error, Measurement, Options, Timer, Warning, Workload, measure};
use kernroof_units::Seconds;

use crate::change::{Floor, RISK, judge};
use crate::estimate::{Estimate, Variance, mean_and_variance};

const ROUND_BUDGET: Seconds = Seconds(0.02);
/// Both are even, so that each order is used equally often.
pub(crate) const FEWEST_ROUNDS: usize = 4;
const FEWEST_WHEN_STEADY: usize = 10;
/// One round in this many is dropped at each end.
const TRIMMED: usize = 5;
/// The host's clock cannot be as precise as a GPU's.
const HOST_NOISE: f64 = 10.0;
/// The ratio of two medians that the host's noise does not explain.
const FAR_APART: f64 = 2.0;
/// Half the step of a GPU's timer.
const GPU_TICK: Seconds = Seconds(16e-9);

/// What came of timing two workloads in turns.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Interleaved {
    /// From the first workload to the second, with a 95% interval. The times are medians over the
    /// rounds, and the change comes from the rounds' ratios, so the two can differ a little.
    pub change: Change,
    /// Which time that is the change of, and the change of each.
    pub times: InTurns,
    /// The smallest change that matters, as a fraction.
    pub threshold: f64,
    /// How often each was measured.
    pub rounds: usize,
    /// How each was timed.
    pub timers: [(Timer, Cache); 2],
    /// Reasons to doubt the result.
    pub doubts: Vec<Doubt>,
}

impl Interleaved {
    /// As a document with one row.
    pub fn comparison(&self) -> Comparison {
        let row = Row {
            name: "new against old".into(),
            change: self.change,
            in_turns: Some(self.times),
            ..Row::default()
        };
        Comparison {
            threshold: Some(self.threshold),
            results: vec![row],
            warnings: self.doubts.iter().map(Doubt::to_string).collect(),
            ..Comparison::default()
        }
    }
}

/// A reason to doubt a comparison.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Doubt {
    /// Not every round of both workloads had the same timer.
    Timers(Timer, Timer),
    /// Most rounds of one workload gave this warning.
    Measurement(Side, Warning),
    /// The check of their results is weaker than usual.
    Check(finding::Warning),
}

impl Doubt {
    /// A fixed name for programs to match on.
    pub fn kind(&self) -> &str {
        match self {
            Self::Timers(..) => "timers_differ",
            Self::Measurement(_, warning) => warning.kind(),
            Self::Check(warning) => &warning.kind,
        }
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Timers(one, other) => write!(
                f,
                "the timers differ ({one} and {other}), so only the elapsed times are compared"
            ),
            Self::Measurement(side, warning) => write!(f, "{side}: {warning}"),
            Self::Check(warning) => warning.fmt(f),
        }
    }
}

/// Times `old` and `new` in turns, until their ratio is known to `options.precision` or
/// `options.budget` is spent. `threshold` is the smallest change that matters, as a fraction.
pub fn interleave<E>(
    old: &mut impl Workload<Error = E>,
    new: &mut impl Workload<Error = E>,
    options: &Options,
    threshold: f64,
) -> Result<Interleaved, Error<E>> {
    let is_over =
        |so_far: &Interleaved, spent| so_far.rounds >= FEWEST_ROUNDS && spent >= options.budget;
    interleave_until(old, new, options, threshold, is_over)
}

/// As [`interleave`], but `is_over` takes the budget's place. After every second round, it gets the result so
/// far and the time since the first round.
pub(crate) fn interleave_until<E>(
    old: &mut impl Workload<Error = E>,
    new: &mut impl Workload<Error = E>,
    options: &Options,
    threshold: f64,
    is_over: impl Fn(&Interleaved, Seconds) -> bool,
) -> Result<Interleaved, Error<E>> {
    for (name, found) in [("threshold", threshold), ("budget", options.budget.0)] {
        if !(0.0..f64::INFINITY).contains(&found) {
            let expected = "finite and not negative";
            return Err(Error::BadOption {
                name,
                expected,
                found,
            });
        }
    }
    let brief = Options {
        budget: ROUND_BUDGET,
        ..*options
    };
    let mut turn = |side| match side {
        Side::Old => measure(old, &brief),
        Side::New => measure(new, &brief),
    };
    // Compilation may take longer than the whole budget, so the first round does not count.
    let mut rounds = Rounds::default();
    rounds.play(&mut turn)?;
    let start = Instant::now();
    let is_over = |rounds: &Rounds| is_over(&rounds.judge(threshold), start.elapsed().into());
    rounds.finish(turn, options.precision, is_over)?;
    Ok(rounds.judge(threshold))
}

/// What is kept of the measurements, old and new.
#[derive(Default)]
struct Rounds {
    /// What the timer read.
    timed: Times,
    elapsed: Times,
    timers: [Vec<(Timer, Cache)>; 2],
    /// The first warning of each kind, and how many rounds gave one.
    warnings: Vec<(Side, Warning, usize)>,
}

impl Rounds {
    fn count(&self) -> usize {
        self.timers[0].len()
    }

    fn finish<E>(
        &mut self,
        mut turn: impl FnMut(Side) -> Result<Measurement, E>,
        precision: f64,
        is_over: impl Fn(&Self) -> bool,
    ) -> Result<(), E> {
        loop {
            self.play(&mut turn)?;
            let count = self.count();
            let is_known = |times: &Times, within| times.shift().1.reach(RISK) <= within;
            let is_steady = || {
                count >= FEWEST_WHEN_STEADY
                    && is_known(&self.timed, precision)
                    && is_known(&self.elapsed, HOST_NOISE * precision)
            };
            if count.is_multiple_of(2) && (is_steady() || is_over(self)) {
                return Ok(());
            }
        }
    }

    fn play<E>(&mut self, turn: &mut impl FnMut(Side) -> Result<Measurement, E>) -> Result<(), E> {
        let mut order = [Side::Old, Side::New];
        order.rotate_left(self.count() % 2);
        for side in order {
            let measurement = turn(side)?;
            let elapsed = measurement.elapsed.unwrap_or(measurement.median);
            self.timed.0[side as usize].push(measurement.median.0);
            self.elapsed.0[side as usize].push(elapsed.0);
            self.timers[side as usize].push((measurement.timer, measurement.cache));
            for warning in measurement.warnings {
                let mut known = self.warnings.iter_mut();
                match known.find(|(of, known, _)| *of == side && known.kind() == warning.kind()) {
                    Some((.., count)) => *count += 1,
                    None => self.warnings.push((side, warning, 1)),
                }
            }
        }
        Ok(())
    }

    fn judge(&self, threshold: f64) -> Interleaved {
        let timers = (self.timers.each_ref()).map(|timers| timers[timers.len() - 1]);
        let (rounds, first) = (self.count(), timers[0].0);
        let other = self.timers.iter().flatten().find(|timer| timer.0 != first);

        let is_on_gpu = other.is_none() && first != Timer::Cpu;
        let gpu = is_on_gpu.then(|| self.timed.change(GPU_TICK, threshold));
        let elapsed = self.elapsed.change(Floor::CPU.absolute, threshold);
        let (basis, change) = match gpu {
            Some(gpu) if !outweighs(&elapsed, &gpu, threshold) => (Basis::Gpu, gpu),
            _ => (Basis::Elapsed, elapsed),
        };

        let mut doubts = Vec::from_iter(other.map(|other| Doubt::Timers(first, other.0)));
        let usual = self
            .warnings
            .iter()
            .filter(|(.., count)| 2 * count > rounds);
        doubts.extend(usual.map(|(side, warning, _)| Doubt::Measurement(*side, warning.clone())));
        Interleaved {
            change,
            times: InTurns {
                basis,
                gpu,
                elapsed,
            },
            threshold,
            rounds,
            timers,
            doubts,
        }
    }
}

/// Whether the elapsed time changes by more seconds than the GPU's, or the other way, even at the
/// near end of its interval and after allowing for the threshold. If its medians are far apart, a few
/// disturbed rounds must not leave the verdict to the GPU's time.
fn outweighs(elapsed: &Change, gpu: &Change, threshold: f64) -> bool {
    let least = (elapsed.interval).map_or(0.0, |(low, high)| low.max(-high));
    let ratio = elapsed.new / elapsed.old;
    let is_plain = ratio.max(1.0 / ratio) >= FAR_APART;
    let least = least.max(if is_plain {
        (ratio - 1.0).abs() / 2.0
    } else {
        0.0
    });
    let is_opposed = gpu.is_significant() && (gpu.new > gpu.old) != (ratio > 1.0);
    let to_beat = if is_opposed {
        0.0
    } else {
        (gpu.new - gpu.old).0.abs()
    };
    elapsed.old.0 * (least - threshold) > to_beat
}

/// One kind of time in each round, old and new.
#[derive(Default)]
struct Times([Vec<f64>; 2]);

impl Times {
    /// The logarithm of new over old, and its variance.
    fn shift(&self) -> (f64, Variance) {
        let [old, new] = &self.0;
        let mut shifts = Vec::from_iter(old.iter().zip(new).map(|(old, new)| (new / old).ln()));
        shifts.sort_unstable_by(f64::total_cmp);
        let (count, cut) = (shifts.len(), shifts.len() / TRIMMED);
        let kept = &shifts[cut..count - cut];
        let clamped = (0..count).map(|place| shifts[place.clamp(cut, count - cut - 1)]);
        let squares = mean_and_variance(&Vec::from_iter(clamped)).1 * (count - 1) as f64;
        let freedom = (kept.len() - 1) as f64;
        let variance = Variance::observed(squares / (kept.len() as f64 * freedom), freedom);
        (mean_and_variance(kept).0, variance)
    }

    fn change(&self, resolution: Seconds, threshold: f64) -> Change {
        let median = |times: &Vec<f64>| Estimate::of_samples(times).map(|median| median.time);
        let times = (self.0.each_ref()).map(|times| median(times).unwrap_or_default());
        // Every round may land on the same tick of the timer, or share one accident of layout.
        let floor = Floor {
            relative: 0.001,
            absolute: resolution,
        };
        let (shift, variance) = self.shift();
        let variance = variance + floor.at(times[0]) + floor.at(times[1]);
        let reach = variance.reach(RISK);
        judge(
            times,
            shift,
            Some((shift - reach, shift + reach)),
            threshold,
        )
    }
}

impl fmt::Display for Interleaved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figures = |change: &Change| {
            let (fraction, interval) = (change.fraction_text(), change.interval_text());
            format!("{} → {}, {fraction} ({interval})", change.old, change.new)
        };
        let (timer, cache) = self.timers[1];
        let clock = match self.times.basis {
            Basis::Elapsed if self.timers.iter().any(|timer| timer.0 != Timer::Cpu) => {
                "elapsed time".to_owned()
            }
            _ => format!("{timer} timer"),
        };
        let (verdict, rounds) = (self.change.verdict, self.rounds);
        let deciding = figures(&self.change);
        write!(
            f,
            "{verdict}: {deciding}  ({rounds} rounds; {clock}; {cache} cache)"
        )?;
        match (self.times.basis, &self.times.gpu) {
            (Basis::Gpu, _) => write!(f, "\n  elapsed: {}", figures(&self.times.elapsed))?,
            (Basis::Elapsed, Some(gpu)) => write!(f, "\n  GPU busy: {}", figures(gpu))?,
            (Basis::Elapsed, None) => {}
        }
        (self.doubts.iter()).try_for_each(|doubt| write!(f, "\n  warning: {doubt}"))
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use serde_json::json;

    use super::*;
    use kernroof_results::comparison::Verdict;

    /// Turn number `n` of a side takes `time(side, n)`, and the budget ends after `turns`.
    fn scripted(turns: u32, mut time: impl FnMut(Side, u32) -> f64) -> Interleaved {
        measured(turns, |side, turn| {
            let time = time(side, turn);
            ("cupti", time, Some(time + 1e-5))
        })
    }

    /// As that, with the timer, its reading and the elapsed time.
    fn measured(
        turns: u32,
        mut read: impl FnMut(Side, u32) -> (&'static str, f64, Option<f64>),
    ) -> Interleaved {
        let taken = Cell::new(0);
        let turn = |side| {
            let (timer, time, elapsed) = read(side, taken.replace(taken.get() + 1));
            serde_json::from_value(json!({
                "median_s": time, "interval": {"low_s": time, "high_s": time}, "samples_s": [time],
                "calls_per_sample": 1, "kernels": [], "timer": timer, "cache": "cold",
                "stop": "steady", "warnings": [], "elapsed_s": elapsed,
            }))
        };
        let mut rounds = Rounds::default();
        rounds
            .finish(turn, 0.005, |_| taken.get() >= turns)
            .unwrap();
        rounds.judge(0.02)
    }

    #[test]
    fn the_verdict_follows_the_elapsed_time_where_that_changes_by_more_seconds() {
        let old = ("cupti", 50e-6, Some(200e-6));
        for (new, basis, verdict) in [
            // A graph, work that was moved to the host, and all of it moved.
            (
                ("cupti", 55e-6, Some(100e-6)),
                Basis::Elapsed,
                Verdict::Faster,
            ),
            (
                ("cupti", 1e-6, Some(400e-6)),
                Basis::Elapsed,
                Verdict::Slower,
            ),
            (("cpu", 100e-6, None), Basis::Elapsed, Verdict::Faster),
            (
                ("cupti", 1e-6, Some(230e-6)),
                Basis::Elapsed,
                Verdict::Slower,
            ),
            // A slower kernel, also one that hides behind the host.
            (("cupti", 60e-6, Some(211e-6)), Basis::Gpu, Verdict::Slower),
            (("cupti", 60e-6, Some(199e-6)), Basis::Gpu, Verdict::Slower),
        ] {
            let result = measured(40, |side, _| [old, new][side as usize]);
            assert_eq!(
                (result.times.basis, result.change.verdict),
                (basis, verdict)
            );
            assert_eq!(result.times.elapsed.new.0, new.2.unwrap_or(new.1));
            assert_eq!(
                result.times.gpu.map(|gpu| gpu.new.0),
                new.2.and(Some(new.1))
            );
        }
    }

    #[test]
    fn a_disturbed_round_does_not_make_a_graph_slower() {
        let result = measured(8, |side, turn| match (side, turn) {
            (Side::Old, _) => ("cupti", 43e-6, Some(400e-6)),
            (Side::New, 2) => ("cupti", 50e-6, Some(4000e-6)),
            (Side::New, _) => ("cupti", 50e-6, Some(80e-6)),
        });
        assert_eq!(result.times.basis, Basis::Elapsed);
        assert_eq!(result.change.verdict, Verdict::CannotTell);
    }

    #[test]
    fn a_machine_that_slows_down_steadily_favours_neither() {
        let result = scripted(100, |_, turn| 1e-4 * 1.01_f64.powi(turn as i32));
        assert_eq!(result.change.verdict, Verdict::Same);
        assert!(result.change.fraction.unwrap().abs() < 1e-9);
    }

    #[test]
    fn a_disturbed_round_does_not_hide_a_change() {
        let result = scripted(100, |side, turn| match (side, turn) {
            (_, 4) => 1e-3,
            (Side::Old, _) => 1.00e-4,
            (Side::New, _) => 1.03e-4,
        });
        assert!(result.change.regression);
        assert!((result.change.fraction.unwrap() - 0.03).abs() < 1e-9);
        assert_eq!(result.rounds, FEWEST_WHEN_STEADY);
    }

    #[test]
    fn noise_is_called_a_change_about_one_time_in_twenty() {
        let mut random = fastrand::Rng::with_seed(4);
        let changed = (0..400).filter(|_| {
            let result = scripted(40, |_, _| 1e-4 * (1.0 + random.f64().powi(4)));
            result.change.is_significant()
        });
        assert!((4..=30).contains(&changed.count()));
    }

    #[test]
    fn times_of_zero_cannot_be_told_apart() {
        let result = scripted(40, |_, _| 0.0);
        assert_eq!(result.change.verdict, Verdict::CannotTell);
    }
}
