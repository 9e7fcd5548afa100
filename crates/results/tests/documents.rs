//! The files of the first release, whole and damaged.

use std::mem::discriminant;

use kernroof_results::Document;
use serde_json::{Value, json};

fn released(name: &str) -> Value {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/format-1");
    let text = std::fs::read_to_string(format!("{folder}/{name}.json")).unwrap();
    serde_json::from_str(&text).unwrap()
}

/// Keys may have been added.
fn assert_kept(old: &Value, new: &Value, place: &str) {
    match old {
        Value::Object(members) => members.iter().for_each(|(key, member)| {
            let kept = new
                .get(key)
                .unwrap_or_else(|| panic!("{place}.{key} is lost"));
            assert_kept(member, kept, &format!("{place}.{key}"));
        }),
        Value::Array(items) => {
            assert_eq!(Some(items.len()), new.as_array().map(Vec::len), "{place}");
            (items.iter().enumerate())
                .for_each(|(at, item)| assert_kept(item, &new[at], &format!("{place}[{at}]")));
        }
        _ => assert_eq!(old, new, "{place}"),
    }
}

#[test]
fn every_key_of_the_first_release_is_read_and_written_again() {
    let names = "analyze analyze-c analyze-gpu compare copy measure model probe pytest";
    for name in names.split(' ') {
        let old = released(name);
        let written = Document::parse(&old.to_string()).unwrap().to_json();
        assert_kept(&old, &serde_json::from_str(&written).unwrap(), name);
        assert_eq!(Document::parse(&written).unwrap().to_json(), written);
    }
}

#[test]
fn a_damaged_value_is_refused_with_its_place() {
    for (name, pointer, value, words) in [
        (
            "analyze",
            "/results/0/bytes",
            json!("many"),
            "results[0].bytes: invalid type",
        ),
        (
            "analyze",
            "/results/0/shape/1",
            json!(0.5),
            "shape[1]: invalid type",
        ),
        (
            "analyze",
            "/results/0/limiter",
            json!("luck"),
            "\"luck\" is no limiter",
        ),
        (
            "analyze-gpu",
            "/results/1/time_s",
            json!(-1),
            "result 2 has no valid time_s",
        ),
        (
            "model",
            "/results/0/links/2/name",
            json!([]),
            "results[0].links[2].name",
        ),
        (
            "probe",
            "/results/0/caches/1/level",
            json!("two"),
            "caches[1].level: invalid type",
        ),
        (
            "bench",
            "/benchmarks/0/states/1/summaries/0/data/0/value",
            json!("x"),
            "states[1].summaries[0].data[0]: \"value\" is no int64",
        ),
        (
            "bench",
            "/meta/version/json/major",
            json!(2),
            "upgrade kernroof",
        ),
        ("copy", "/format", json!(2), "upgrade kernroof"),
    ] {
        let mut damaged = released(name);
        *damaged.pointer_mut(pointer).unwrap() = value;
        let message = Document::parse(&damaged.to_string())
            .unwrap_err()
            .to_string();
        assert!(message.contains(words), "{message}");
    }
}

/// Each key with the pointer to its object. Of a list, only the first item is looked at.
fn members(json: &Value, place: &str) -> Vec<(String, String)> {
    match json {
        Value::Object(all) => Vec::from_iter(all.iter().flat_map(|(key, member)| {
            let below = members(member, &format!("{place}/{key}"));
            below.into_iter().chain([(place.into(), key.clone())])
        })),
        Value::Array(items) if !items.is_empty() => members(&items[0], &format!("{place}/0")),
        _ => Vec::new(),
    }
}

#[test]
fn a_result_may_lack_any_key_but_its_main_figure() {
    let main = ["time_s", "memory_bytes_per_s", "iterations", "links"];
    for name in ["analyze", "analyze-gpu", "measure", "model", "probe"] {
        let whole = released(name);
        let kind = discriminant(&Document::parse(&whole.to_string()).unwrap());
        for (place, key) in members(&whole["results"], "/results") {
            if place == "/results/0" && main.contains(&&*key) {
                continue;
            }
            let mut partial = whole.clone();
            partial
                .pointer_mut(&place)
                .unwrap()
                .as_object_mut()
                .unwrap()
                .remove(&key);
            let read = Document::parse(&partial.to_string());
            let read = read.unwrap_or_else(|error| panic!("{name} without {place}/{key}: {error}"));
            assert_eq!(discriminant(&read), kind, "{name} without {place}/{key}");
            assert!(
                !matches!(read, Document::Machines(all) if all.is_empty()),
                "{place}/{key}"
            );
        }
    }
}

#[test]
fn what_is_no_document_is_named_for_what_it_is() {
    let deep = format!(
        r#"{{"format": {}{}}}"#,
        "[".repeat(100_000),
        "]".repeat(100_000)
    );
    for (json, words) in [
        ("", "not JSON"),
        (&deep, "damaged"),
        ("[1]", "no results that can be drawn"),
        (r#"{"format": 1, "results": [{"a": 1}]}"#, "no results that"),
        (r#"{"context": {}, "benchmarks": []}"#, "no results that"),
    ] {
        let message = Document::parse(json).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn only_documents_of_one_kind_go_together() {
    let parsed = |name| Document::parse(&released(name).to_string()).unwrap();
    let mut all = Document::Empty;
    all.append(parsed("analyze")).unwrap();
    all.append(parsed("analyze-c")).unwrap();
    assert!(matches!(&all, Document::Analyses(analyses) if analyses.results.len() == 3));
    let message = all.append(parsed("probe")).unwrap_err().to_string();
    assert!(message.starts_with("analyses and machines do not go on one page"));
}

#[test]
fn a_run_whose_tests_all_failed_keeps_its_failures() {
    let json = r#"{"format": 1, "results": [], "failed": [{"name": "a", "reason": "b"}]}"#;
    let document = Document::parse(json).unwrap();
    assert!(matches!(document, Document::Measurements(all) if all.failed[0].name == "a"));
}
