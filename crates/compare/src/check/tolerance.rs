//! How far a candidate's values may lie from the right ones.
//!
//! An error is a fraction of the value's magnitude plus the array's median magnitude, since what cancels to
//! nearly zero keeps the error of its terms. Two figures are limited. The largest error shows a few wrong
//! values. The root mean square shows a lower precision or a bias, which move all values a little.
//!
//! Both limits follow the reference's own error against float64. They also have a floor, because a
//! reference may be far more exact than any fast kernel: a pairwise sum beside a running one, say.

/// The candidate may err so many times as much as the reference.
const MARGIN: f64 = 3.0;
/// The floor, in epsilons, for a type that does its own sums: that of 100,000 terms in a row. Rounding to
/// float16 is 13 times as much in float32.
const SUMMED: f64 = 64.0;
/// The floor for narrower types, whose sums are done in float32. It is that of some 20 roundings.
const ROUNDED: f64 = 0.5;
/// The largest of a billion normal errors is 6 times their root mean square.
const PEAK: f64 = 8.0;
/// That of few values is itself uncertain, and is tested in hundreds of calls.
const FEW_VALUES: f64 = 3.0;
/// An error beyond this is no rounding, but the other side of a threshold or of a near tie.
pub const JUMP: f64 = 0.25;
/// The share of an array that can plausibly lie so close to a threshold.
const MOST_JUMPS: f64 = 0.01;
/// A tolerance from a larger typical error than this would let any likeness pass.
const MOST_OWN_ERROR: f64 = 0.02;
/// A draw that widens a limit by this factor may have met a step.
const LOOSER: f64 = 1.5;
/// Across a step, the middle lies half the distance of the ends from their mean. Kinks give a few percent.
const STEPPED: f64 = 0.15;
/// The epsilon of bfloat16, the narrowest type with arithmetic of its own.
const NARROWEST: f64 = 1.0 / 128.0;

/// The errors of one array.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Errors {
    /// Their root mean square.
    pub typical: f64,
    /// The largest of them.
    pub largest: f64,
}

impl Errors {
    /// Whether a reference that errs so much can set a tolerance.
    pub fn are_rounding(self) -> bool {
        self.typical <= MOST_OWN_ERROR
    }

    /// Whether a result has steps, as a quantiser's. These are the errors of the mean of two results for
    /// inputs that [wobble](Tolerance::wobble) each way, which lie so far `apart`.
    pub fn show_steps(self, apart: Errors) -> bool {
        self.typical > STEPPED * apart.typical && self.largest > SUMMED * f64::from(f32::EPSILON)
    }

    /// Whether they could have the same cause as `others`, in an array of `count` values.
    pub fn are_like(self, others: Errors, count: u64) -> bool {
        let margin = MARGIN * spread(count);
        self.typical <= margin * others.typical && self.largest <= margin * others.largest
    }
}

fn spread(count: u64) -> f64 {
    1.0 + FEW_VALUES / (count.max(1) as f64).sqrt()
}

/// The limits for one output of a reference.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    epsilon: f64,
    /// The worst that the reference has shown.
    own: Option<Errors>,
}

impl Tolerance {
    /// For a type with this `epsilon`, which is zero for integers.
    pub fn new(epsilon: f64) -> Self {
        Self { epsilon, own: None }
    }

    /// The reference's own errors, if they are known.
    pub fn own(&self) -> Option<Errors> {
        self.own
    }

    /// Takes in the reference's errors on one more draw, without the values that [`JUMP`].
    pub fn learn(&mut self, errors: Errors) {
        let known = self.own.unwrap_or_default();
        self.own = Some(Errors {
            typical: known.typical.max(errors.typical),
            largest: known.largest.max(errors.largest),
        });
    }

    /// Whether learning these errors would widen the limits by much.
    pub fn is_loosened_by(&self, errors: Errors) -> bool {
        let [before, after] = [Errors::default(), errors].map(|errors| {
            let mut tolerance = *self;
            tolerance.learn(errors);
            tolerance.limits(u64::MAX)
        });
        after.typical > LOOSER * before.typical || after.largest > LOOSER * before.largest
    }

    /// Whether so many of `count` values can be near a threshold. More are a different result.
    pub fn are_rare(jumps: u64, count: u64) -> bool {
        jumps as f64 <= (MOST_JUMPS * count as f64).max(1.0)
    }

    /// The most that an array of `count` values may err.
    pub fn limits(&self, count: u64) -> Errors {
        if self.epsilon == 0.0 {
            return Errors::default();
        }
        let is_narrow = self.epsilon > f64::from(f32::EPSILON);
        let floor = self.epsilon * if is_narrow { ROUNDED } else { SUMMED };
        let spread = spread(count);
        let own = match self.own {
            Some(own) => own,
            // Assumed to be that of a few roundings.
            None if is_narrow => Errors {
                typical: self.epsilon / 4.0,
                largest: self.epsilon,
            },
            // Another order of operations may cost a third of the digits.
            None => {
                let limit = self.epsilon.powf(2.0 / 3.0);
                return Errors {
                    typical: limit.max(floor * spread),
                    largest: limit.max(floor * PEAK),
                };
            }
        };
        Errors {
            typical: MARGIN * own.typical + floor * spread,
            largest: MARGIN * own.largest + floor * PEAK,
        }
    }

    /// The relative change of inputs with this `epsilon` that moves a result as far as rounding may.
    pub fn nudge(epsilon: f64) -> f64 {
        Self::new(epsilon).limits(u64::MAX).typical
    }

    /// The relative change of inputs in float64 that crosses the steps which rounding to this `epsilon` can,
    /// and to which a result without steps still answers in proportion.
    pub fn wobble(epsilon: f64) -> f64 {
        (epsilon.min(NARROWEST) / 8.0).max(2.0 * SUMMED * f64::from(f32::EPSILON))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SINGLE: f64 = f32::EPSILON as f64;

    /// Of values of typical size, whose errors count half.
    fn errors(pairs: impl Iterator<Item = (f32, f64)>) -> Errors {
        let each = pairs.map(|(found, exact)| (f64::from(found) - exact).abs() / (2.0 * exact));
        let each = Vec::from_iter(each);
        let squares = each.iter().map(|error| error * error).sum::<f64>();
        Errors {
            typical: (squares / each.len() as f64).sqrt(),
            largest: each.into_iter().fold(0.0, f64::max),
        }
    }

    fn of_an_exact_reference() -> Errors {
        let mut tolerance = Tolerance::new(SINGLE);
        tolerance.learn(Errors::default());
        tolerance.limits(100)
    }

    #[test]
    fn a_long_running_sum_passes_beside_an_exact_reference() {
        let mut random = fastrand::Rng::with_seed(1);
        let sums = (0..100).map(|_| {
            let terms = (0..20_000).map(|_| random.f32());
            terms.fold((0.0, 0.0), |(single, double), term| {
                (single + term, double + f64::from(term))
            })
        });
        let (found, limits) = (errors(sums), of_an_exact_reference());
        assert!(found.typical < limits.typical && found.largest < limits.largest);
    }

    #[test]
    fn one_rounding_to_eleven_bits_fails_in_float32() {
        let mut random = fastrand::Rng::with_seed(2);
        let values = (0..100).map(|_| 1.0 + random.f32());
        let rounded = values.map(|value| ((value * 1024.0).round() / 1024.0, value.into()));
        assert!(errors(rounded).typical > 5.0 * of_an_exact_reference().typical);
    }

    #[test]
    fn a_quantiser_shows_steps_and_a_kink_does_not() {
        let shows_steps = |function: fn(f64) -> f64, epsilon| {
            let (mut random, size) = (fastrand::Rng::with_seed(3), Tolerance::wobble(epsilon));
            let inputs = Vec::from_iter((0..20_000).map(|_| random.f64()));
            let at = |x: f64, sign: f64| function(x * (1.0 + sign * size));
            let middle =
                (inputs.iter()).map(|&x| ((at(x, 1.0) + at(x, -1.0)) as f32 / 2.0, at(x, 0.0)));
            let apart = (inputs.iter()).map(|&x| (at(x, 1.0) as f32, at(x, -1.0)));
            errors(middle).show_steps(errors(apart))
        };
        for epsilon in [SINGLE, NARROWEST] {
            assert!(shows_steps(|x| 1.0 + (127.0 * x).round(), epsilon));
            assert!(!shows_steps(|x| 0.1 + (x - 0.5).max(0.0), epsilon));
            assert!(!shows_steps(|x| (10.0 * x).exp(), epsilon));
        }
    }

    #[test]
    fn the_limits_follow_the_worst_draw_and_integers_have_none() {
        let draw = |typical, largest| Errors { typical, largest };
        let [mut float, mut integer] = [SINGLE, 0.0].map(Tolerance::new);
        for errors in [draw(1e-3, 2e-3), draw(1e-4, 1e-2)] {
            float.learn(errors);
            integer.learn(errors);
        }
        let limits = float.limits(1000);
        assert!((limits.typical / 3e-3 - 1.0).abs() < 0.01);
        assert!((limits.largest / 3e-2 - 1.0).abs() < 0.01);
        assert_eq!(integer.limits(1000), Errors::default());
    }
}
