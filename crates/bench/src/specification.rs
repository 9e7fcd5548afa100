//! What follows `--axis` and `--devices`: `Name=v`, `Name=[a,b]`, `Name[pow2]=[start:stop:stride]`.
//!
//! A range includes its stop, and is counted before it is built. Every character of a number has
//! to belong to it.

use crate::worklist::MOST_STATES;
use crate::{Axis, Error, Kind};

/// An `--axis` whose values are still text, since their type is that of the axis they replace.
pub(crate) struct AxisSpecification<'a> {
    text: &'a str,
    pub(crate) name: &'a str,
    is_power_of_two: bool,
    values: &'a str,
}

impl<'a> AxisSpecification<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, Error> {
        let Some((name, values)) = text.split_once('=') else {
            let reason = "write Name=value, Name=[a,b] or Name=[start:stop:stride]";
            return Err(axis_error(text, reason.into()));
        };
        let (name, flag) = match name
            .trim()
            .strip_suffix(']')
            .and_then(|rest| rest.rsplit_once('['))
        {
            Some((name, flag)) if matches!(flag.trim(), "" | "pow2") => (name, flag.trim()),
            // Brackets with anything else in them are part of the name, as in `Size[MB]`.
            _ => (name, ""),
        };
        Ok(Self {
            text,
            name: name.trim(),
            is_power_of_two: flag == "pow2",
            values,
        })
    }

    /// The axis that replaces one of this kind.
    pub(crate) fn axis(&self, kind: Kind) -> Result<Axis, Error> {
        let (name, values) = (self.name, self.values);
        match (kind, self.is_power_of_two) {
            (Kind::Integer, true) => integers(values).and_then(|exponents| {
                Axis::powers_of_two(name, &exponents).map_err(|error| error.to_string())
            }),
            (_, true) => Err(format!(
                "[pow2] is for int64 axes, and this is a {kind} one"
            )),
            (Kind::Integer, _) => integers(values).map(|values| Axis::integers(name, &values)),
            (Kind::Float, _) => floats(values).map(|values| Axis::floats(name, &values)),
            (Kind::Text, _) => items(values).map(|values| Axis::texts(name, &values)),
        }
        .map_err(|reason| axis_error(self.text, reason))
    }
}

fn axis_error(text: &str, reason: String) -> Error {
    Error::Specification {
        flag: "--axis",
        text: text.into(),
        reason,
    }
}

/// The numbers of the GPUs, or `None` for all.
pub(crate) fn devices(text: &str) -> Result<Option<Vec<u32>>, Error> {
    if text.trim() == "all" {
        return Ok(None);
    }
    let ordinal = |id| u32::try_from(id).map_err(|_| format!("{id} is not the number of a GPU"));
    // Unlike an axis's, this list needs no brackets.
    integers(&format!("[{}]", bracketed(text).unwrap_or(text)))
        .and_then(|ids| ids.into_iter().map(ordinal).collect())
        .map(Some)
        .map_err(|reason| Error::Specification {
            flag: "--devices",
            text: text.into(),
            reason,
        })
}

fn bracketed(text: &str) -> Option<&str> {
    text.trim().strip_prefix('[')?.strip_suffix(']')
}

fn items(text: &str) -> Result<Vec<&str>, String> {
    let items: Vec<_> = match bracketed(text) {
        Some(list) => list.split(',').map(str::trim).collect(),
        None if text.trim().starts_with('[') => return Err("the closing ] is missing".into()),
        None => vec![text.trim()],
    };
    if items.contains(&"") {
        Err("a value is missing".into())
    } else {
        Ok(items)
    }
}

/// The start, stop and stride, if the text is a range.
fn range(text: &str) -> Result<Option<[&str; 3]>, String> {
    match Vec::from_iter(bracketed(text).unwrap_or_default().split(':'))[..] {
        [_] => Ok(None),
        [start, stop] => Ok(Some([start, stop, "1"])),
        [start, stop, stride] => Ok(Some([start, stop, stride])),
        _ => Err("a range is [start:stop] or [start:stop:stride]".into()),
    }
}

/// The number of values in a range whose last is `strides` strides from its first.
fn count(strides: f64, stride: f64) -> Result<usize, String> {
    if stride == 0.0 {
        Err("the stride is 0, so the range would never end".into())
    } else if strides < 0.0 {
        Err("the stride leads away from the stop, so the range is empty".into())
    } else if strides < MOST_STATES as f64 && stride.is_finite() {
        Ok(strides as usize + 1)
    } else {
        Err(format!(
            "a range has to be finite, with {MOST_STATES} values at most: use a longer stride, or \
             [pow2]"
        ))
    }
}

fn integers(text: &str) -> Result<Vec<i64>, String> {
    let Some([start, stop, stride]) = range(text)? else {
        return items(text)?.into_iter().map(integer).collect();
    };
    let [start, stop, stride] = [integer(start)?, integer(stop)?, integer(stride)?].map(i128::from);
    let strides = ((stop - start) * stride.signum()).checked_div_euclid(stride.abs());
    let strides = 0..count(strides.unwrap_or(0) as f64, stride as f64)? as i128;
    Ok(strides
        .map(|number| (start + number * stride) as i64)
        .collect())
}

fn floats(text: &str) -> Result<Vec<f64>, String> {
    let Some([start, stop, stride]) = range(text)? else {
        return items(text)?.into_iter().map(float).collect();
    };
    let (start, stop, stride) = (float(start)?, float(stop)?, float(stride)?);
    // NVBench allows half a stride for rounding, and the same flag should give the same states.
    let strides = 0..count(((stop - start) / stride - 0.5).ceil(), stride)?;
    Ok(strides
        .map(|number| start + number as f64 * stride)
        .collect())
}

/// Also `1e6`, where a float holds it exactly.
pub(crate) fn integer(text: &str) -> Result<i64, String> {
    const EXACT: f64 = (1_u64 << 53) as f64;
    let text = text.trim();
    let whole =
        (text.parse::<f64>().ok()).filter(|number| number.fract() == 0.0 && number.abs() < EXACT);
    (text.parse().ok().or(whole.map(|number| number as i64)))
        .ok_or_else(|| format!("{text:?} is not an int64"))
}

pub(crate) fn float(text: &str) -> Result<f64, String> {
    let text = text.trim();
    (text.parse::<f64>().ok().filter(|number| !number.is_nan()))
        .ok_or_else(|| format!("{text:?} is not a number"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str, kind: Kind) -> Result<String, String> {
        let axis = AxisSpecification::parse(text).and_then(|parsed| parsed.axis(kind));
        let axis = axis.map_err(|error| error.to_string())?;
        let labels = Vec::from_iter(
            axis.coordinates()
                .iter()
                .map(|coordinate| coordinate.label()),
        );
        Ok(format!("{}: {}", axis.name, labels.join("|")))
    }

    #[test]
    fn every_form_is_read() {
        for (text, kind, expected) in [
            ("N=7", Kind::Integer, "N: 7"),
            (" N [ ] = [ 1e6 , -2 ] ", Kind::Integer, "N: 1000000|-2"),
            ("N=[1:3]", Kind::Integer, "N: 1|2|3"),
            ("N=[9:2:-3]", Kind::Integer, "N: 9|6|3"),
            ("N[pow2]=[2:7:2]", Kind::Integer, "N: 2^2|2^4|2^6"),
            ("Size[MB]=1", Kind::Integer, "Size[MB]: 1"),
            ("Q=[0:0.3:0.1]", Kind::Float, "Q: 0|0.1|0.2|0.3"),
            ("Q=[.5:1:.4]", Kind::Float, "Q: 0.5|0.9"),
            ("Q=[2:2]", Kind::Float, "Q: 2"),
            ("T=[a b, std::c]", Kind::Text, "T: a b|std::c"),
            ("T=a=b", Kind::Text, "T: a=b"),
        ] {
            assert_eq!(parsed(text, kind).as_deref(), Ok(expected));
        }
        assert_eq!(devices("0, 2").unwrap(), Some(vec![0, 2]));
        assert_eq!(devices("[1:2]").unwrap(), Some(vec![1, 2]));
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, kind, expected) in [
            ("N", Kind::Integer, "write Name=value"),
            ("N=[1:9:0]", Kind::Integer, "stride is 0"),
            ("N=[1:9:0]", Kind::Float, "stride is 0"),
            ("N=[2:1:5]", Kind::Integer, "empty"),
            ("N=1e6x", Kind::Integer, "\"1e6x\" is not an int64"),
            ("N=1.5", Kind::Integer, "not an int64"),
            ("N=9223372036854775808", Kind::Integer, "not an int64"),
            ("N=[1:1000000000]", Kind::Integer, "values at most"),
            ("N=[0:inf]", Kind::Float, "finite"),
            ("N=[0:1:inf]", Kind::Float, "finite"),
            ("N=[1:2:3:4]", Kind::Integer, "a range is"),
            ("N=[1,,2]", Kind::Integer, "missing"),
            ("N=[]", Kind::Text, "missing"),
            ("N=[a", Kind::Text, "closing"),
            ("N[pow2]=63", Kind::Integer, "0 to 62"),
            ("N[pow2]=1", Kind::Float, "int64 axes"),
        ] {
            let message = parsed(text, kind).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn integer_ranges_are_those_of_a_loop_even_at_the_ends_of_int64() {
        let mut random = fastrand::Rng::with_seed(1);
        for base in [i64::MIN, -20, i64::MAX - 40].repeat(100) {
            let [start, stop] = [(); 2].map(|()| base + random.i64(0..=40));
            let stride = random.usize(1..50);
            let expected = Vec::from_iter((start..=stop).step_by(stride));
            let found = integers(&format!("[{start}:{stop}:{stride}]"));
            assert_eq!(found.unwrap_or_default(), expected);
        }
    }
}
