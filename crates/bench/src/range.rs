//! Checking the value of a setting.

use crate::{Error, Value};

/// The numbers that a setting accepts.
#[derive(Clone, Copy)]
pub(crate) enum Range {
    Finite,
    NotNegative,
    Positive,
    Fraction,
    Count,
    PositiveCount,
}

impl Range {
    pub(crate) fn check(self, name: &str, value: &Value) -> Result<f64, Error> {
        let number = value.number().unwrap_or(f64::NAN);
        let is_count = number.fract() == 0.0 && (0.0..=1e8).contains(&number);
        let (is_within, expected) = match self {
            Self::Finite => (true, "a finite number"),
            Self::NotNegative => (number >= 0.0, "finite and not negative"),
            Self::Positive => (number > 0.0, "finite and positive"),
            Self::Fraction => ((0.0..=1.0).contains(&number), "a fraction from 0 to 1"),
            Self::Count => (is_count, "a whole number from 0 to 100 million"),
            Self::PositiveCount => (
                is_count && number > 0.0,
                "a whole number from 1 to 100 million",
            ),
        };
        if is_within && number.is_finite() {
            Ok(number)
        } else {
            Err(Error::BadSetting {
                name: name.into(),
                expected,
                found: value.to_string(),
            })
        }
    }
}
