//! The floats of 16 bits, in which arrays can be stored.
//!
//! Nothing is computed in them. A body loads one and converts it to `float32`, which is exact, or
//! converts a wider float to one, which rounds once, and stores that.

/// A binary format of 16 bits, laid out as IEEE 754's are.
#[derive(Clone, Copy)]
pub(crate) struct Half {
    fraction_bits: i32,
}

const SIGN: u64 = 0x8000;

impl Half {
    pub const FLOAT16: Self = Self { fraction_bits: 10 };
    pub const BFLOAT16: Self = Self { fraction_bits: 7 };

    /// The exponent of the smallest normal number.
    fn least_exponent(self) -> i32 {
        2 - (1 << (14 - self.fraction_bits))
    }

    fn infinity(self) -> u64 {
        SIGN - (1 << self.fraction_bits)
    }

    /// The distance between the numbers that are so many powers of two above the smallest normal one.
    fn spacing(self, binade: u64) -> f64 {
        let exponent = binade as i32 + self.least_exponent() - self.fraction_bits;
        f64::from_bits(((exponent + 1023) as u64) << 52)
    }

    /// The bits of the nearest number, and of the even one of two.
    pub fn encode(self, value: f64) -> u64 {
        if value.is_nan() {
            return SIGN - 1;
        }
        let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
        let binade = (exponent - self.least_exponent()).clamp(0, 256) as u64;
        let steps = (value.abs() / self.spacing(binade)).round_ties_even() as u64;
        // The leading bit of a normal number, and any carry, add to the exponent.
        let magnitude = steps.saturating_add(binade << self.fraction_bits);
        magnitude.min(self.infinity()) | (value.to_bits() >> 48 & SIGN)
    }

    pub fn decode(self, bits: u64) -> f64 {
        let magnitude = bits & !SIGN;
        let binade = (magnitude >> self.fraction_bits).saturating_sub(1);
        let size = match magnitude.cmp(&self.infinity()) {
            std::cmp::Ordering::Greater => f64::NAN,
            std::cmp::Ordering::Equal => f64::INFINITY,
            _ => (magnitude - (binade << self.fraction_bits)) as f64 * self.spacing(binade),
        };
        if bits & SIGN == 0 { size } else { -size }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_formats_have_their_known_limits() {
        let limits = [1, 0x3c00, 0x7bff, 0xfc00].map(|bits| Half::FLOAT16.decode(bits));
        assert_eq!(limits, [1.0 / 16_777_216.0, 1.0, 65504.0, -f64::INFINITY]);
        for bits in 0..=0x7f80 {
            let expected = f32::from_bits(bits << 16);
            assert_eq!(Half::BFLOAT16.decode(bits.into()), expected.into());
        }
        assert_eq!(Half::FLOAT16.encode(65519.9), 0x7bff);
        for large in [65520.0, 1e300, f64::INFINITY] {
            assert_eq!(Half::FLOAT16.encode(large), 0x7c00);
        }
    }

    #[test]
    fn numbers_round_to_the_nearest_and_ties_to_the_even_one() {
        for half in [Half::FLOAT16, Half::BFLOAT16] {
            for bits in 0..half.infinity() - 1 {
                let middle = (half.decode(bits) + half.decode(bits + 1)) / 2.0;
                let around = [middle.next_down(), middle, middle.next_up()];
                let expected = [bits, bits + bits % 2, bits + 1];
                assert_eq!(around.map(|value| half.encode(value)), expected);
                assert_eq!(half.encode(-half.decode(bits)), bits | SIGN);
            }
            assert!(half.decode(half.encode(f64::NAN)).is_nan());
        }
    }
}
