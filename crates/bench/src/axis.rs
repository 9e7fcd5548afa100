//! A named list of values that a benchmark is run with.

use std::collections::HashMap;

use crate::{Error, Kind, Value};

/// A parameter of a benchmark, and the values that it takes.
#[derive(Clone, Debug, PartialEq)]
pub struct Axis {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) is_power_of_two: bool,
    pub(crate) values: Vec<Value>,
}

/// One value of an axis.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Coordinate {
    pub(crate) axis: String,
    pub(crate) value: Value,
    /// As it would be typed in `--axis`, so the exponent of a power of two.
    pub(crate) input: String,
    pub(crate) is_power_of_two: bool,
}

impl Axis {
    /// An axis of integers.
    pub fn integers(name: &str, values: &[i64]) -> Self {
        Self::new(
            name,
            Kind::Integer,
            values.iter().map(|&value| Value::Integer(value)),
        )
    }

    /// An axis of the integers 2^exponent.
    pub fn powers_of_two(name: &str, exponents: &[i64]) -> Result<Self, Error> {
        let power = |&exponent: &i64| match exponent {
            0..=62 => Ok(1 << exponent),
            _ => Err(Error::Exponent(exponent)),
        };
        let values: Vec<_> = exponents.iter().map(power).collect::<Result<_, _>>()?;
        Ok(Self {
            is_power_of_two: true,
            ..Self::integers(name, &values)
        })
    }

    /// An axis of floats.
    pub fn floats(name: &str, values: &[f64]) -> Self {
        Self::new(
            name,
            Kind::Float,
            values.iter().map(|&value| Value::Float(value)),
        )
    }

    /// An axis of texts.
    pub fn texts(name: &str, values: &[impl AsRef<str>]) -> Self {
        let values = values
            .iter()
            .map(|value| Value::Text(value.as_ref().into()));
        Self::new(name, Kind::Text, values)
    }

    fn new(name: &str, kind: Kind, values: impl Iterator<Item = Value>) -> Self {
        Self {
            name: name.into(),
            kind,
            is_power_of_two: false,
            values: values.collect(),
        }
    }

    /// States are matched by name, so floats get all their digits if five would make two alike.
    pub(crate) fn coordinates(&self) -> Vec<Coordinate> {
        let mut first_spelled = HashMap::new();
        let is_short_enough = (self.values.iter())
            .all(|value| *first_spelled.entry(value.short()).or_insert(value) == value);
        let coordinate = |value: &Value| Coordinate {
            axis: self.name.clone(),
            value: value.clone(),
            input: match value {
                Value::Integer(power) if self.is_power_of_two => power.trailing_zeros().to_string(),
                _ if is_short_enough => value.short(),
                _ => value.to_string(),
            },
            is_power_of_two: self.is_power_of_two,
        };
        self.values.iter().map(coordinate).collect()
    }
}

impl Coordinate {
    /// As in a state's name: `2^4`.
    pub(crate) fn label(&self) -> String {
        if self.is_power_of_two {
            format!("2^{}", self.input)
        } else {
            self.input.clone()
        }
    }

    /// `2^4 = 16`, for a power of two.
    pub(crate) fn description(&self) -> Option<String> {
        (self.is_power_of_two).then(|| format!("{} = {}", self.label(), self.value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_floats_never_share_a_label() {
        let labels = |values| {
            let coordinates = Axis::floats("Q", values).coordinates();
            Vec::from_iter(coordinates.iter().map(Coordinate::label))
        };
        assert_eq!(labels(&[1.000001, 2.0]), ["1", "2"]);
        assert_eq!(labels(&[1.000001, 1.0]), ["1.000001", "1"]);
    }
}
