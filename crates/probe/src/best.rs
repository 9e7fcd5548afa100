//! Finding the best rate that any variant of a kernel reaches.
//!
//! Interference only ever slows a sample, so the best one is the closest to the truth. Every
//! variant gets one sample; the rest of the budget goes to the leaders. The kernels of one call take
//! turns, so that a burst of other work cannot spoil all the samples of one of them.

use kernroof_machine::Bandwidths;
use kernroof_timing::{Cache, Options};
use kernroof_units::{Bytes, BytesPerSecond, Seconds};

use crate::error::Result;

/// Beyond this, further rounds seldom raise the best rate.
const MOST_ROUNDS: u32 = 16;

/// How long to measure.
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    /// The work is repeated within a sample until it lasts this long.
    pub sample: Seconds,
    /// The most repeats that a kernel can take.
    pub most_repeats: u32,
    /// After the first round, sampling stops once the samples add up to this.
    pub budget: Seconds,
}

/// For each list of variants, the shortest time that any of them took for one repeat.
pub(crate) fn best_times<V, const N: usize>(
    kernels: &[Vec<V>; N],
    effort: Effort,
    mut time: impl FnMut(&V, u32) -> Result<Seconds>,
) -> Result<[Seconds; N]> {
    let unknown = Seconds(f64::INFINITY);
    let mut rankings = (kernels.each_ref())
        .map(|variants| Vec::from_iter(variants.iter().map(|variant| (unknown, variant))));
    let (mut repeats, mut spent) = (1, Seconds(0.0));
    for round in 0..MOST_ROUNDS {
        for ranking in &mut rankings {
            let leaders = (ranking.len() >> round).max(2);
            for (best, variant) in ranking.iter_mut().take(leaders) {
                while round == 0 || spent < effort.budget {
                    let taken = time(variant, repeats)?;
                    spent = spent + taken;
                    // A short sample is mostly overhead, and at the mercy of the clock's steps.
                    if taken >= effort.sample / 2.0 || repeats >= effort.most_repeats {
                        *best = best.min(taken / f64::from(repeats));
                        break;
                    }
                    let growth = (effort.sample / taken).clamp(2.0, 64.0);
                    repeats = ((f64::from(repeats) * growth) as u32).min(effort.most_repeats);
                }
            }
            ranking.sort_by(|(one, _), (other, _)| one.0.total_cmp(&other.0));
        }
    }
    Ok(rankings.map(|ranking| ranking.first().map_or(unknown, |&(best, _)| best)))
}

/// The same for one kernel that has no variants.
pub(crate) fn best_time(
    effort: Effort,
    mut time: impl FnMut(u32) -> Result<Seconds>,
) -> Result<Seconds> {
    let [best] = best_times(&[vec![()]], effort, |(), repeats| time(repeats))?;
    Ok(best)
}

/// The best of a few warm samples of `call`.
pub(crate) fn shortest_time(
    mut call: impl FnMut() -> Result<()>,
    options: Options,
) -> Result<Seconds> {
    /// Stands in for a time that the clock cannot tell from zero.
    const INSTANT: Seconds = Seconds(1e-9);
    let options = Options {
        cache: Some(Cache::Warm),
        samples: Some(20),
        budget: Seconds(0.02),
        ..options
    };
    let samples = kernroof_timing::measure(&mut call, &options)?.samples;
    let shortest = samples.into_iter().reduce(Seconds::min);
    Ok(shortest.unwrap_or_default().max(INSTANT))
}

/// The rates of passes over `bytes` that took `times` to read, write, copy and update.
pub(crate) fn bandwidths(bytes: usize, times: [Seconds; 4]) -> Bandwidths {
    let working_set = Bytes(bytes as f64);
    let [read, write, copy, update]: [BytesPerSecond; 4] = times.map(|time| working_set / time);
    Bandwidths {
        working_set,
        read,
        write,
        copy,
        update: update * 2.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn effort(budget: f64) -> Effort {
        Effort {
            sample: Seconds(1024.0),
            most_repeats: 1 << 20,
            budget: Seconds(budget),
        }
    }

    fn best<const N: usize>(
        kernels: [Vec<f64>; N],
        budget: f64,
        mut time: impl FnMut(f64, f64) -> f64,
    ) -> [f64; N] {
        let time = |cost: &f64, repeats| Ok(Seconds(time(*cost, f64::from(repeats))));
        best_times(&kernels, effort(budget), time)
            .unwrap()
            .map(|time| time.0)
    }

    #[test]
    fn every_variant_is_tried_even_without_a_budget() {
        let kernels = [vec![4.0, 3.0, 5.0, 2.0], vec![7.0]];
        assert_eq!(
            best(kernels, 0.0, |cost, repeats| cost * repeats),
            [2.0, 7.0]
        );
    }

    #[test]
    fn a_burst_of_other_work_does_not_lower_the_ceiling() {
        let mut samples = 0;
        let disturbed_at_first = |cost, repeats| {
            samples += 1;
            cost * repeats + if samples <= 3 { 5000.0 } else { 0.0 }
        };
        assert_eq!(best([vec![1.0, 2.0]], 1e6, disturbed_at_first), [1.0]);
    }

    #[test]
    fn the_cost_of_starting_a_sample_is_spread_over_many_repeats() {
        let [best] = best([vec![0.01]], 1e6, |cost, repeats| 1.0 + cost * repeats);
        assert!(best < 0.01003, "{best}");
    }

    #[test]
    fn a_clock_that_stands_still_ends_the_search() {
        assert_eq!(best([vec![1.0]], 1e6, |_, _| 0.0), [0.0]);
    }

    #[test]
    fn an_update_moves_its_working_set_twice() {
        let rates = bandwidths(100, [1.0, 2.0, 4.0, 5.0].map(Seconds));
        let rates = [rates.read, rates.write, rates.copy, rates.update];
        assert_eq!(rates, [100.0, 50.0, 25.0, 40.0].map(BytesPerSecond));
    }
}
