//! Reads types that elsewhere need all their keys, from a document that may lack some.

use kernroof_machine::Machine;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use serde_path_to_error::{Path, Segment};

/// Leaves out each object that lacks a key, be that the whole.
pub(crate) fn complete_parts<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    let (mut json, mut has_gaps) = (Value::deserialize(deserializer)?, false);
    loop {
        let error = match serde_path_to_error::deserialize(&json) {
            Ok(read) => return Ok(read),
            Err(error) => error,
        };
        // A list of a fixed length goes with any of its items.
        let reason = error.inner().to_string();
        has_gaps =
            reason.starts_with("missing field") || has_gaps && reason.starts_with("invalid length");
        if !has_gaps {
            return Err(D::Error::custom(error));
        }
        if remove(&mut json, error.path()).is_none() {
            return Ok(T::default());
        }
    }
}

/// `None` if `path` names no part of `json`.
fn remove(json: &mut Value, path: &Path) -> Option<Value> {
    let mut segments = path.iter();
    let last = segments.next_back()?;
    let parent = segments.try_fold(json, |parent, segment| match segment {
        Segment::Seq { index } => parent.get_mut(index),
        Segment::Map { key } => parent.get_mut(key),
        _ => None,
    })?;
    match (parent, last) {
        (Value::Array(items), Segment::Seq { index }) => Some(items.remove(*index)),
        (Value::Object(members), Segment::Map { key }) => members.remove(key),
        _ => None,
    }
}

/// A machine that is only shown. A ceiling that it lacks is zero, which no chart draws.
pub(crate) fn machine<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Machine>, D::Error> {
    let rates = json!({
        "working_set_bytes": 0, "read_bytes_per_s": 0, "write_bytes_per_s": 0,
        "copy_bytes_per_s": 0, "update_bytes_per_s": 0, "capacity_bytes": 0,
    });
    let blank = json!({
        "device": "", "processor": {"kind": "cpu", "threads": 0, "multiprocessors": 0},
        "caches": [], "memory": rates, "flops_per_s": {"float32": 0, "float64": 0}, "overhead_s": 0,
        "details": {"latencies": [], "noisy": [], "gaps": []},
    });
    let mut json = Value::deserialize(deserializer)?;
    let has_details = json.get("details").is_some();
    fill(&mut json, &blank);
    let caches = json.get_mut("caches").and_then(Value::as_array_mut);
    (caches.into_iter().flatten()).for_each(|cache| fill(cache, &rates));
    let machine: Option<Machine> = complete_parts(json).map_err(D::Error::custom)?;
    Ok(machine.map(|machine| Machine {
        details: machine.details.filter(|_| has_details),
        ..machine
    }))
}

fn fill(json: &mut Value, blank: &Value) {
    if let (Value::Object(members), Value::Object(blanks)) = (json, blank) {
        for (key, blank) in blanks {
            fill(members.entry(key).or_insert_with(|| blank.clone()), blank);
        }
    }
}
