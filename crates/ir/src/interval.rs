//! Interval arithmetic on exact integers.

use crate::Type;

/// A value this large fits no type, so all larger ones count as it.
const FAR: i128 = 1 << 100;

/// The integers from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the type says it")]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

#[allow(missing_docs, reason = "the names are those of arithmetic and sets")]
impl Interval {
    pub const ALL: Self = Self {
        low: -FAR,
        high: FAR,
    };

    pub fn new(low: impl Into<i128>, high: impl Into<i128>) -> Self {
        let [low, high] = [low.into(), high.into()].map(|end| end.clamp(-FAR, FAR));
        Self { low, high }
    }

    pub fn point(value: impl Into<i128> + Copy) -> Self {
        Self::new(value, value)
    }

    pub fn of_type(ty: Type) -> Self {
        Self::new(*ty.integer_range().start(), *ty.integer_range().end())
    }

    pub fn is_empty(self) -> bool {
        self.low > self.high
    }

    /// An end of `self` that `allowed` lacks.
    pub fn outside(self, allowed: Self) -> Option<i128> {
        let below = (self.low < allowed.low).then_some(self.low);
        below.or((self.high > allowed.high).then_some(self.high))
    }

    pub fn meet(self, other: Self) -> Self {
        Self::new(self.low.max(other.low), self.high.min(other.high))
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.low.min(other.low), self.high.max(other.high))
    }

    /// For an operation whose extremes lie at the corners.
    pub fn corners(self, other: Self, operation: fn(i128, i128) -> i128) -> Self {
        let row = |a| [other.low, other.high].map(|b| operation(a, b));
        let ([a, b], [c, d]) = (row(self.low), row(self.high));
        Self::new(a.min(b).min(c).min(d), a.max(b).max(c).max(d))
    }

    pub fn times(self, other: Self) -> Self {
        self.corners(other, i128::saturating_mul)
    }

    /// As in C.
    pub fn quotient(self, divisor: Self) -> Self {
        if divisor.low.min(divisor.high) > 0 {
            return self.corners(divisor, |a, b| a / b);
        }
        Self::new(-self.magnitude(), self.magnitude())
    }

    /// As in C.
    pub fn remainder(self, divisor: Self) -> Self {
        let most = (divisor.magnitude() - 1).max(0);
        Self::new(self.low.clamp(-most, 0), self.high.clamp(0, most))
    }

    fn magnitude(self) -> i128 {
        self.low.abs().max(self.high.abs())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_result_lies_in_the_interval_of_its_operation() {
        let all = || (-4..=4).flat_map(|low| (low..=4).map(move |high| Interval::new(low, high)));
        let holds = |range: Interval, value| Interval::point(value).outside(range).is_none();
        for (a, b) in all().flat_map(|a| all().map(move |b| (a, b))) {
            for (x, y) in (a.low..=a.high).flat_map(|x| (b.low..=b.high).map(move |y| (x, y))) {
                assert!(holds(a.times(b), x * y), "{a:?} * {b:?}");
                assert!(y == 0 || holds(a.quotient(b), x / y), "{a:?} / {b:?}");
                assert!(y == 0 || holds(a.remainder(b), x % y), "{a:?} % {b:?}");
            }
        }
    }
}
