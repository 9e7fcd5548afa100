//! The values of axes, settings and summaries, and how NVBench spells them.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The type of a [`Value`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Kind {
    #[serde(rename = "int64")]
    Integer,
    #[serde(rename = "float64")]
    Float,
    #[serde(rename = "string")]
    Text,
}

prints_as_in_json!(Kind);

/// A number or a text. It prints with every digit that it takes to read it back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Integer(i64),
    Float(f64),
    Text(String),
}

impl Value {
    /// Reads `text` as the type of this name. Without one, it is a number if it can be.
    pub(super) fn parse(kind: Option<&str>, text: &str) -> Result<Self, String> {
        let float = text.parse().map(Self::Float).ok();
        let (kind, value) = match kind {
            None => return Ok(float.unwrap_or_else(|| Self::Text(text.into()))),
            Some("string") => return Ok(Self::Text(text.into())),
            Some(kind @ "int64") => (kind, text.parse().map(Self::Integer).ok()),
            Some(kind @ "float64") => (kind, float),
            Some(kind) => return Err(format!("has the unknown type {kind:?}")),
        };
        value.ok_or_else(|| format!("is no {kind}: {text:?}"))
    }

    /// Its type.
    pub fn kind(&self) -> Kind {
        match self {
            Self::Integer(_) => Kind::Integer,
            Self::Float(_) => Kind::Float,
            Self::Text(_) => Kind::Text,
        }
    }

    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Integer(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            Self::Text(_) => None,
        }
    }

    /// For people: a float has five significant digits.
    pub fn short(&self) -> String {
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
