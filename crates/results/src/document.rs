//! A whole file of results. What it holds is told by its keys, never by its name.

use std::collections::HashMap;

use kernroof_machine::Machine;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::check::Checks;
use crate::comparison::Comparison;
use crate::copies::{CopySample, CopySummary};
use crate::error::{Error, typed};
use crate::measured::Measurements;
use crate::partial;
use crate::prediction::Prediction;
use crate::profile::{Analyses, Profile};
use crate::suite::Suite;

const FORMAT: u64 = 1;

#[derive(Clone, Debug, Default)]
pub enum Document {
    /// Without a result, it has no kind.
    #[default]
    Empty,
    Analyses(Box<Analyses>),
    Measurements(Measurements),
    Predictions(Vec<Prediction>),
    Machines(Vec<Machine>),
    Suite(Box<Suite>),
    Comparison(Box<Comparison>),
    Checks(Checks),
    CopySummaries(Vec<CopySummary>),
    CopySamples(Vec<CopySample>),
}

/// Tells one kind of document from those after it in [`SIGNS`].
struct Sign {
    keys: &'static [&'static str],
    /// What each result must have, as a number that is not negative.
    numbers: &'static [&'static str],
    read: fn(Value) -> Result<Document, String>,
}

#[rustfmt::skip]
const SIGNS: [Sign; 8] = [
    Sign { keys: &["checked_calls"], numbers: &["checked_calls"], read: |json| typed(json).map(Document::Checks) },
    Sign { keys: &["memory_bytes_per_s"], numbers: &["memory_bytes_per_s"], read: machines },
    Sign { keys: &["roof_s", "ranked_samples_s"], numbers: &["time_s"], read: |json| typed(json).map(Document::Analyses) },
    Sign { keys: &["links"], numbers: &["iterations"], read: |json| listed(json).map(Document::Predictions) },
    Sign { keys: &["old_s"], numbers: &["old_s", "new_s"], read: |json| typed(json).map(Document::Comparison) },
    Sign { keys: &["rates"], numbers: &["bytes"], read: |json| listed(json).map(Document::CopySummaries) },
    Sign { keys: &["copy_ns"], numbers: &["bytes", "copy_ns"], read: |json| listed(json).map(Document::CopySamples) },
    Sign { keys: &["time_s"], numbers: &["time_s"], read: |json| typed(json).map(Document::Measurements) },
];

#[derive(Serialize, Deserialize)]
struct Listed<L> {
    results: L,
}

fn listed<T: DeserializeOwned>(json: Value) -> Result<Vec<T>, String> {
    typed(json).map(|Listed { results }| results)
}

fn machines(json: Value) -> Result<Document, String> {
    #[derive(Deserialize)]
    struct Shown(#[serde(deserialize_with = "partial::machine")] Option<Machine>);
    let machines = listed(json)?
        .into_iter()
        .filter_map(|Shown(machine)| machine);
    Ok(Document::Machines(machines.collect()))
}

impl Document {
    /// Reads one of kernroof's own documents, or one of NVBench's.
    pub fn parse(json: &str) -> Result<Self, Error> {
        let keys: HashMap<String, IgnoredAny> = match serde_json::from_str(json) {
            Err(error) if error.is_data() => return Err(Error::Foreign),
            keys => keys?,
        };
        let has = |key| keys.contains_key(key);
        if has("benchmarks") && (has("devices") || has("meta")) {
            return Ok(Suite::parse(json)?.into());
        }
        if !has("format") {
            return Err(Error::Foreign);
        }
        Self::of_kernroof(json)
    }

    fn of_kernroof(text: &str) -> Result<Self, Error> {
        let mut json: Value = serde_json::from_str(text)?;
        let results = match (json["format"].as_u64(), json["results"].as_array()) {
            (Some(format), _) if format > FORMAT => return Err(Error::TooNew(format)),
            (Some(_), Some(results)) => results,
            _ => return Err(Error::Foreign),
        };
        let is_there = |key: &&str| results.iter().any(|result| result.get(key).is_some());

        let Some(sign) = SIGNS.iter().find(|sign| sign.keys.iter().any(is_there)) else {
            let read = match results[..] {
                [] if json.get("threshold").is_some() => typed(json).map(Self::Comparison),
                [] if json.get("failed").is_some() => typed(json).map(Self::Measurements),
                [] => Ok(Self::Empty),
                _ => return Err(Error::Foreign),
            };
            return read.map_err(Error::Invalid);
        };
        for (number, result) in (1..).zip(results) {
            let is_bad = |key: &str| result[key].as_f64().is_none_or(|figure| figure < 0.0);
            if let Some(key) = sign.numbers.iter().find(|key| is_bad(key)) {
                let reason = format!("result {number} has no valid {key}");
                return Err(Error::Invalid(reason));
            }
        }
        drop_nulls(&mut json);
        (sign.read)(json).map_err(Error::Invalid)
    }

    pub fn to_json(&self) -> String {
        match self {
            Self::Empty => versioned(Listed { results: [(); 0] }),
            Self::Analyses(analyses) => versioned(analyses),
            Self::Measurements(measurements) => versioned(measurements),
            Self::Predictions(results) => versioned(Listed { results }),
            Self::Machines(machines) => kernroof_machine::to_json(machines),
            Self::Suite(suite) => pretty(suite),
            Self::Comparison(comparison) => versioned(comparison),
            Self::Checks(checks) => versioned(checks),
            Self::CopySummaries(results) => versioned(Listed { results }),
            Self::CopySamples(results) => versioned(Listed { results }),
        }
    }

    /// Adds the results of another document of the same kind.
    pub fn append(&mut self, other: Self) -> Result<(), Error> {
        match (self, other) {
            (_, Self::Empty) => {}
            (this @ Self::Empty, other) => *this = other,
            (Self::Analyses(all), Self::Analyses(more)) => {
                // The kernels of two programs add up to the whole of neither.
                all.profile.take_if(|_| more.profile.is_some());
                all.results.extend(more.results);
            }
            (Self::Measurements(all), Self::Measurements(more)) => {
                all.results.extend(more.results);
                all.failed.extend(more.failed);
            }
            (Self::Predictions(all), Self::Predictions(more)) => all.extend(more),
            (Self::Machines(all), Self::Machines(more)) => all.extend(more),
            (Self::CopySummaries(all), Self::CopySummaries(more)) => all.extend(more),
            (Self::CopySamples(all), Self::CopySamples(more)) => all.extend(more),
            (this, other) if this.kind() == other.kind() => {
                return Err(Error::Mixed(this.kind(), "another"));
            }
            (this, other) => return Err(Error::Mixed(this.kind(), other.kind())),
        }
        Ok(())
    }

    /// That of `analyze`, if it followed a call or a program.
    pub fn to_profile(&self) -> Option<Profile> {
        match self {
            Self::Analyses(analyses) => analyses.to_profile(),
            _ => None,
        }
    }

    fn kind(&self) -> &'static str {
        match self {
            Self::Empty => "no results",
            Self::Analyses(_) => "analyses",
            Self::Measurements(_) => "measurements",
            Self::Predictions(_) => "predictions",
            Self::Machines(_) => "machines",
            Self::Suite(_) => "a suite",
            Self::Comparison(_) => "a comparison",
            Self::Checks(_) => "checks",
            Self::CopySummaries(_) => "summaries of copies",
            Self::CopySamples(_) => "sweeps of copies",
        }
    }
}

impl From<Analyses> for Document {
    fn from(analyses: Analyses) -> Self {
        Self::Analyses(Box::new(analyses))
    }
}

impl From<Suite> for Document {
    fn from(suite: Suite) -> Self {
        Self::Suite(Box::new(suite))
    }
}

/// The parser limits the depth.
fn drop_nulls(json: &mut Value) {
    match json {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

fn versioned<T: Serialize>(contents: T) -> String {
    #[derive(Serialize)]
    struct Versioned<T> {
        format: u64,
        #[serde(flatten)]
        contents: T,
    }
    let format = FORMAT;
    pretty(&Versioned { format, contents })
}

fn pretty(document: &impl Serialize) -> String {
    serde_json::to_string_pretty(document).expect("every key is a string") + "\n"
}
