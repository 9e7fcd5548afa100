//! The two layouts of NVBench's lists.
//!
//! From version 1.0.0 on, states, axis values and summaries are lists, and a summary has a tag.
//! Before that they were objects, keyed by a title. In both, an empty list is `null`.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{DeserializeOwned, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value as Json, json};

/// The titles of the unversioned layout, with the tags that replaced them.
const TAGS: [(&str, &str); 4] = [
    ("Number of Samples (Cold)", "nv/cold/sample_size"),
    ("Average GPU Time (Cold)", "nv/cold/time/gpu/mean"),
    (
        "GPU Relative Standard Deviation (Cold)",
        "nv/cold/time/gpu/stdev/relative",
    ),
    ("Average GPU Time (Batch)", "nv/batch/time/gpu/mean"),
];

pub(super) fn list<'de, D, T>(deserializer: D) -> Result<Vec<T>, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned,
{
    deserializer.deserialize_any(List(PhantomData))
}

struct List<T>(PhantomData<T>);

impl<'de, T: DeserializeOwned> Visitor<'de> for List<T> {
    type Value = Vec<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_unit<E>(self) -> Result<Vec<T>, E> {
        Ok(Vec::new())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut titled: A) -> Result<Vec<T>, A::Error> {
        let mut items = Vec::new();
        while let Some((title, item)) = titled.next_entry()? {
            items.push(T::deserialize(versioned(title, item)).map_err(A::Error::custom)?);
        }
        Ok(items)
    }
}

/// An item of the unversioned layout as it would be written now.
fn versioned(title: String, mut item: Map<String, Json>) -> Json {
    let is_summary = item.values().all(Json::is_object);
    if !is_summary {
        item.entry("name").or_insert(title.into());
        return item.into();
    }
    let tag = TAGS.iter().find(|(old, _)| *old == title);
    let datum = |(name, datum)| versioned(name, serde_json::from_value(datum).unwrap_or_default());
    json!({
        "tag": tag.map_or(title.as_str(), |&(_, tag)| tag),
        "hide": "Its tag is not known.",
        "data": Vec::from_iter(item.into_iter().map(datum)),
    })
}
