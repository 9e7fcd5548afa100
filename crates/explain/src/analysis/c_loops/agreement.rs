//! Compares what two versions of the loops leave behind.
//!
//! A C compiler may fuse multiply-adds and, if told to, reorder sums. So floats need only agree to
//! a share of the largest magnitude in their array, or of the inputs, which are about one.

use kernroof_ir::{Constant, Type};

/// Rounding errors that may add up.
const ROUNDINGS: f64 = 1024.0;

/// The largest error relative to that scale, or the first element that differs by more than rounding.
pub(super) fn compare(name: &str, ty: Type, found: &[u8], expected: &[u8]) -> Result<f64, String> {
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
    let tolerance = ROUNDINGS
        * match ty {
            Type::Float32 => f32::EPSILON.into(),
            Type::Float64 => f64::EPSILON,
            _ => 0.0,
        };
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
        compare("a", Type::Float64, &found, &expected)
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
