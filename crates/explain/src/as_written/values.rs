//! The values of arrays and scalars that the source leaves open.
//!
//! Infinities, NaNs and subnormal numbers can change a loop's speed, and no one choice keeps every loop
//! clear of them. So there are three, and the first that survives a call is taken.

use std::fmt;
use std::ops::RangeInclusive;

use kernroof_cfront::{ArrayMember, ScalarArgument};
use kernroof_ir::{Constant, Type};
use serde::{Deserialize, Serialize};

/// The period of the values. It is prime, so that rows differ whatever their length.
pub(super) const PERIOD: u64 = 251;

/// One choice of values.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Values {
    /// Floating-point elements start here.
    pub(super) lowest: f64,
    /// They stay below `lowest + spread`.
    pub(super) spread: f64,
    /// Each floating-point scalar.
    pub(super) scalar: f64,
}

impl Values {
    /// The usual ones, ones that damp a recurrence, and ones that leave a product alone.
    pub(super) const ALL: [Self; 3] = [
        Self {
            lowest: 1.0,
            spread: 1.0,
            scalar: 0.25,
        },
        Self {
            lowest: 0.25,
            spread: 0.25,
            scalar: 0.25,
        },
        Self {
            lowest: 1.0,
            spread: 0.0,
            scalar: 1.0,
        },
    ];

    /// Number `at` of the numbers in array number `array`.
    pub(super) fn element(self, ty: Type, array: usize, at: u64) -> Constant {
        let phase = (at % PERIOD * 37 + array as u64 * 101) % PERIOD;
        match ty {
            _ if ty.is_float() => {
                Constant::from_float(ty, self.lowest + self.spread * phase as f64 / 256.0)
            }
            Type::Bool => Constant::from_integer(ty, 1),
            _ => Constant::from_integer(ty, i128::from(1 + phase % 7)),
        }
    }

    /// Number `at` of those that a member of array number `array` has.
    pub(super) fn of_member(self, member: &ArrayMember, array: usize, at: u64) -> Constant {
        let indices = member.index_range.as_ref();
        let value = match (
            member.row_starts,
            indices.map(|all| index_cycle(member.ty, all)),
        ) {
            (Some(starts), _) => starts.of(at as i64).into(),
            (_, Some((lowest, cycle))) => lowest + i128::from(at % cycle),
            _ => return self.element(member.ty, array + member.offset, at),
        };
        Constant::from_integer(member.ty, value)
    }

    /// The real and the imaginary part that a scalar starts with.
    pub(super) fn of_scalar(self, scalar: &ScalarArgument) -> [Constant; 2] {
        let number = if scalar.ty.is_float() {
            self.scalar
        } else {
            1.0
        };
        let [open, zero] = [number, 0.0].map(|part| Constant::from_float(scalar.ty, part));
        let imaginary = if scalar.is_complex { open } else { zero };
        scalar
            .value
            .map_or([open, imaginary], |fixed| [fixed, zero])
    }
}

impl Default for Values {
    fn default() -> Self {
        Self::ALL[0]
    }
}

/// The first value of an index array, and how many follow before it starts again.
pub(super) fn index_cycle(ty: Type, range: &RangeInclusive<i64>) -> (i128, u64) {
    let limits = ty.integer_range();
    let first = i128::from(*range.start()).max(*limits.start());
    let last = i128::from(*range.end()).min(*limits.end());
    (first, (last - first + 1).clamp(1, i64::MAX.into()) as u64)
}

impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lowest, highest) = (self.lowest, self.lowest + self.spread);
        if highest > lowest {
            write!(f, "elements from {lowest} to {highest}")?;
        } else {
            write!(f, "elements of {lowest}")?;
        }
        write!(f, ", scalars of {}", self.scalar)
    }
}
