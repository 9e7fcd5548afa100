//! Documents as values that are safe to draw. What one holds is told by its keys, never by its name.

use std::collections::HashMap;
use std::hash::Hash;

use kernroof_units::text::steers;
use serde_json::Value;

use crate::Error;

const FORMAT: u64 = 1;

/// What a document holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    #[default]
    Nothing,
    Analyses,
    Timings,
    Predictions,
    Machines,
    Suite,
    Comparison,
    CopySummaries,
    CopySamples,
}

impl Kind {
    /// A key that tells each kind of result from those after it, and the numbers that it must have.
    const SIGNS: [(&str, Self, &[&str]); 7] = [
        ("roof_s", Self::Analyses, &["time_s"]),
        ("links", Self::Predictions, &["iterations"]),
        (
            "memory_bytes_per_s",
            Self::Machines,
            &["memory_bytes_per_s"],
        ),
        ("old_s", Self::Comparison, &["old_s", "new_s"]),
        ("rates", Self::CopySummaries, &["bytes"]),
        ("copy_ns", Self::CopySamples, &["bytes", "copy_ns"]),
        ("time_s", Self::Timings, &["time_s"]),
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Nothing => "no results",
            Self::Analyses => "analyses",
            Self::Timings => "measurements",
            Self::Predictions => "predictions",
            Self::Machines => "machines",
            Self::Suite => "a suite",
            Self::Comparison => "a comparison",
            Self::CopySummaries => "summaries of copies",
            Self::CopySamples => "sweeps of copies",
        }
    }

    fn of(document: &Value) -> Result<Self, Error> {
        let has = |key| document.get(key).is_some();
        if has("benchmarks") && (has("devices") || has("meta")) {
            return match document["meta"]["version"]["json"]["major"].as_u64() {
                Some(version @ 2..) => Err(Error::TooNew(version)),
                _ => Ok(Self::Suite),
            };
        }
        match document["format"].as_u64() {
            Some(version) if version > FORMAT => return Err(Error::TooNew(version)),
            Some(_) if document["results"].is_array() => {}
            _ => return Err(Error::Foreign),
        }
        let results = document["results"].items();
        let is_there = |key: &str| results.iter().any(|it| it.get(key).is_some());
        let Some(&(_, kind, numbers)) = Self::SIGNS.iter().find(|it| is_there(it.0)) else {
            return match (results, has("threshold")) {
                ([], true) => Ok(Self::Comparison),
                ([], false) => Ok(Self::Nothing),
                _ => Err(Error::Foreign),
            };
        };
        for (number, result) in (1..).zip(results) {
            let is_bad = |key: &&&str| result[**key].number().is_none_or(|it| it < 0.0);
            if let Some(key) = numbers.iter().find(is_bad) {
                return Err(Error::Lacks { number, key });
            }
        }
        Ok(kind)
    }
}

/// The results of one JSON document, or of several of one kind.
#[derive(Default)]
pub struct Document {
    pub(crate) kind: Kind,
    pub(crate) value: Value,
}

impl Document {
    /// Adds the results of `json` after those that are there.
    pub fn add(&mut self, json: &str) -> Result<(), Error> {
        let mut value = serde_json::from_str(json)?;
        tame(&mut value);
        let kind = Kind::of(&value)?;
        match (self.kind, kind) {
            (Kind::Nothing, _) => *self = Self { kind, value },
            (_, Kind::Nothing) => {}
            (one, other) if one != other => return Err(Error::Mixed(one.name(), other.name())),
            (Kind::Suite | Kind::Comparison, _) => {
                return Err(Error::Mixed(kind.name(), "another"));
            }
            _ => {
                for key in ["results", "failed"] {
                    let lists = [&mut self.value, &mut value]
                        .map(|all| all[key].as_array_mut().map(std::mem::take));
                    self.value[key] = lists.into_iter().flatten().flatten().collect();
                }
            }
        }
        Ok(())
    }
}

/// Spells out the characters that XML forbids, or that reorder the text around them.
pub(crate) fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        match letter {
            '\n' | '\t' => shown.push(letter),
            '\r' => {}
            _ if steers(letter) || matches!(letter, '\u{fffe}' | '\u{ffff}') => {
                shown.extend(letter.escape_default());
            }
            _ => shown.push(letter),
        }
    }
    shown
}

/// The parser limits the depth.
fn tame(value: &mut Value) {
    match value {
        Value::String(text) => *text = visible(text),
        Value::Array(all) => all.iter_mut().for_each(tame),
        Value::Object(all) => {
            if all
                .keys()
                .any(|it| !it.bytes().all(|byte| byte.is_ascii_graphic()))
            {
                let entries = std::mem::take(all).into_iter();
                *all = entries.map(|(key, value)| (visible(&key), value)).collect();
            }
            all.values_mut().for_each(tame);
        }
        _ => {}
    }
}

/// Reading a value that may be missing, or of another type.
pub(crate) trait Lenient {
    /// NVBench writes numbers as strings. Sizes that no measurement has count as missing, so that
    /// products and ratios stay finite.
    fn number(&self) -> Option<f64>;
    fn positive(&self) -> Option<f64>;
    fn numbers(&self) -> Vec<f64>;
    /// Empty unless it is a string.
    fn text(&self) -> &str;
    /// A string or a number, as written.
    fn word(&self) -> Option<String>;
    /// Empty unless it is a list.
    fn items(&self) -> &[Value];
    /// An object's keys and values, or a list's values under empty keys.
    fn entries(&self) -> Vec<(&str, &Value)>;
}

impl Lenient for Value {
    fn number(&self) -> Option<f64> {
        let number = self.as_f64().or_else(|| self.as_str()?.parse().ok());
        number.filter(|it| *it == 0.0 || (1e-30..1e30).contains(&it.abs()))
    }

    fn positive(&self) -> Option<f64> {
        self.number().filter(|&it| it > 0.0)
    }

    fn numbers(&self) -> Vec<f64> {
        self.items().iter().filter_map(Self::number).collect()
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn word(&self) -> Option<String> {
        (self.as_str().map(String::from)).or_else(|| Some(self.as_number()?.to_string()))
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn entries(&self) -> Vec<(&str, &Value)> {
        match self.as_object() {
            Some(all) => all
                .iter()
                .map(|(key, value)| (key.as_str(), value))
                .collect(),
            None => self.items().iter().map(|it| ("", it)).collect(),
        }
    }
}

/// The items with each key, in the order in which the keys first appear.
pub(crate) fn grouped<T, K: Clone + Eq + Hash>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<(K, Vec<T>)> {
    let (mut groups, mut places) = (Vec::<(K, Vec<T>)>::new(), HashMap::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert_with_key(|key| {
            groups.push((key.clone(), Vec::new()));
            groups.len() - 1
        });
        groups[place].1.push(item);
    }
    groups
}

/// Each once, in order.
pub(crate) fn distinct<T: Clone + Eq + Hash>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    grouped(items, T::clone)
        .into_iter()
        .map(|it| it.0)
        .collect()
}
