//! Compares what two versions of the loops leave behind.
//!
//! A C compiler may fuse multiply-adds and, if told to, reorder sums. So floats need only agree to
//! a share of the largest magnitude in their array, or of the inputs, which are about one.

use kernroof_ir::{Constant, Type};

use crate::as_written::Data;

/// How far floats may differ.
#[derive(Clone, Copy)]
pub(super) struct Tolerance {
    /// The rounding errors that may add up.
    roundings: f64,
    /// As a share, however many those are.
    most: f64,
}

impl Tolerance {
    pub const USUAL: Self = Self {
        roundings: 1024.0,
        most: f64::INFINITY,
    };

    /// For sums of up to so many `terms`, which come in another order.
    pub fn of_sums(terms: f64) -> Self {
        let roundings = terms.max(Self::USUAL.roundings);
        Self {
            roundings,
            ..Self::USUAL
        }
    }

    pub fn at_most(self, most: f64) -> Self {
        Self { most, ..self }
    }
}

/// [`compare`] for the arrays and results of `expected`. `found` may have further ones.
pub(super) fn compare_all(
    found: &Data,
    expected: &Data,
    tolerance: Tolerance,
) -> Result<f64, String> {
    let scalars = found.unit().scalars.iter().enumerate();
    let results = scalars.filter(|(_, scalar)| scalar.is_result);
    let results =
        results.map(|(number, scalar)| (scalar.name.as_str(), found.scalar(number).bits()));
    compare_with(found, results, expected, tolerance)
}

/// The same for the arrays of `found`, and for the bits of some scalars.
pub(super) fn compare_with<'a>(
    found: &Data,
    scalars: impl Iterator<Item = (&'a str, u64)>,
    expected: &Data,
    tolerance: Tolerance,
) -> Result<f64, String> {
    let (unit, mut largest) = (expected.unit(), 0.0_f64);
    for (at, array) in unit.arrays.iter().enumerate() {
        let both = [found.array(at), expected.array(at)];
        largest = largest.max(compare(&array.name, array.element, both, tolerance)?);
    }
    for (name, bits) in scalars {
        let mut all = unit.scalars.iter();
        if let Some(at) = all.position(|scalar| scalar.is_result && scalar.name == name) {
            let [found, expected] = [bits, expected.scalar(at).bits()].map(u64::to_le_bytes);
            let ty = unit.scalars[at].ty;
            let both = [&found[..ty.size()], &expected[..ty.size()]];
            largest = largest.max(compare(name, ty, both, tolerance)?);
        }
    }
    Ok(largest)
}

/// The largest error relative to that scale, or the first element that differs by more than rounding.
fn compare(
    name: &str,
    ty: Type,
    [found, expected]: [&[u8]; 2],
    tolerance: Tolerance,
) -> Result<f64, String> {
    if found == expected {
        return Ok(0.0);
    }
    let read = |bytes: &[u8]| Constant::read(ty, bytes);
    let magnitudes = expected
        .chunks(ty.size())
        .map(|element| read(element).to_float().abs());
    let scale = magnitudes
        .filter(|magnitude| magnitude.is_finite())
        .fold(1.0, f64::max);
    let rounding = match ty {
        Type::Float32 => f32::EPSILON.into(),
        Type::Float64 => f64::EPSILON,
        _ => 0.0,
    };
    let tolerance = (tolerance.roundings * rounding).min(tolerance.most);
    let pairs = found
        .chunks(ty.size())
        .zip(expected.chunks(ty.size()))
        .enumerate();
    pairs
        .filter(|(_, (a, b))| a != b)
        .try_fold(0.0, |largest: f64, (at, (a, b))| {
            let (a, b) = (read(a), read(b));
            match (a.to_float() - b.to_float()).abs() / scale {
                _ if a.same_as(b) => Ok(largest),
                error if ty.is_float() && error <= tolerance => Ok(largest.max(error)),
                _ => Err(format!("element {at} of {name} is {a}, and {b} as written")),
            }
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(found: [f64; 2], expected: [f64; 2]) -> Result<f64, String> {
        let [found, expected] =
            [found, expected].map(|values| values.map(f64::to_le_bytes).concat());
        compare("a", Type::Float64, [&found, &expected], Tolerance::USUAL)
    }

    #[test]
    fn rounding_passes_and_a_wrong_element_is_named() {
        assert_eq!(of([1.0, f64::NAN], [1.0, -f64::NAN]), Ok(0.0));
        assert_eq!(of([4.0, 1e-15], [4.0, 0.0]), Ok(0.25e-15));
        assert_eq!(
            of([1.0, 2.001], [1.0, 2.0]).unwrap_err(),
            "element 1 of a is 2.001, and 2.0 as written"
        );
        assert!(
            of([1.0, f64::NAN], [1.0, 2.0]).is_err()
                && of([1.0, 2.0], [1.0, f64::INFINITY]).is_err()
        );
    }
}
