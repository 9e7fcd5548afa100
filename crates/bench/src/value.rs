//! The values of axes, settings and summaries, and how NVBench spells them.

use std::fmt;

use serde::{Serialize, Serializer};

/// The type of a [`Value`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `int64`
    Integer,
    /// `float64`
    Float,
    /// `string`
    Text,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Integer => "int64",
            Self::Float => "float64",
            Self::Text => "string",
        })
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// A number or a text. It prints with every digit that it takes to read it back.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "they are the variants of `Kind`")]
pub enum Value {
    Integer(i64),
    Float(f64),
    Text(String),
}

impl Value {
    /// Its type.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Integer(_) => Kind::Integer,
            Self::Float(_) => Kind::Float,
            Self::Text(_) => Kind::Text,
        }
    }

    pub(crate) fn number(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            Self::Text(_) => None,
        }
    }

    /// For people: a float has five significant digits.
    pub(crate) fn short(&self) -> String {
        const DIGITS: usize = 5;
        match self {
            Self::Float(number) => {
                let rounded = format!("{number:.*e}", DIGITS - 1).parse();
                spelled(rounded.unwrap_or(*number), DIGITS as i32)
            }
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Integer(number) => number.fmt(f),
            Self::Float(number) => f.pad(&spelled(*number, 16)),
            Self::Text(text) => f.pad(text),
        }
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self::Integer(number) => serializer.serialize_i64(number),
            Self::Float(number) if number.is_finite() => serializer.serialize_f64(number),
            _ => serializer.collect_str(self),
        }
    }
}

/// As C's `%g` lays a number out: with an exponent if that is below -4, or `limit` or more.
fn spelled(number: f64, limit: i32) -> String {
    let scientific = format!("{number:e}");
    let parts = scientific.split_once('e');
    match parts.and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((_, exponent)) if (-4..limit).contains(&exponent) => number.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => scientific.to_lowercase(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn short_floats_are_those_of_printf() {
        for (number, expected) in [
            (0.0, "0"),
            (0.5, "0.5"),
            (1.0 / 3.0, "0.33333"),
            (-12345.6, "-12346"),
            (99999.5, "1e+05"),
            (0.0001, "0.0001"),
            (1.25e-5, "1.25e-05"),
            (f64::INFINITY, "inf"),
            (f64::NAN, "nan"),
        ] {
            assert_eq!(Value::Float(number).short(), expected);
        }
    }

    #[test]
    fn any_float_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let numbers = (0..2000).map(|_| f64::from_bits(random.u64(..)));
        for number in numbers.filter(|number| !number.is_nan()) {
            assert_eq!(Value::Float(number).to_string().parse(), Ok(number));
        }
    }
}
