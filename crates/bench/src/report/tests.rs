//! The formats, held against a run of NVBench itself: its samples should give its files.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use kernroof_results::suite::Suite;
use kernroof_timing::Measurement;
use kernroof_units::{Bytes, Seconds};
use serde_json::{Value as Json, json};

use super::*;
use crate::Axis;
use crate::gpu::Gpu;
use crate::record::Phases;
use crate::worklist::Group;

fn reference(name: &str) -> Vec<u8> {
    let folder = std::env::var_os("KERNROOF_REFERENCE_DATA").unwrap();
    fs::read(PathBuf::from(folder).join("nvbench/h100").join(name)).unwrap()
}

fn measurement(samples: Vec<f64>) -> Measurement {
    let measurement = json!({
        "samples_s": samples, "median_s": 0, "interval": {"low_s": 0, "high_s": 0},
        "calls_per_sample": 1, "kernels": [], "timer": "events", "cache": "cold", "stop": "count",
        "warnings": [],
    });
    serde_json::from_value(measurement).unwrap()
}

/// The first state of NVBench's run, with its GPU samples. Its other samples were not kept.
fn replayed() -> Suite {
    let bytes = reference("sweep.json-bin/0.bin");
    let (samples, _) = bytes.as_chunks();
    let cold = measurement(
        samples
            .iter()
            .map(|&sample| f32::from_le_bytes(sample).into())
            .collect(),
    );
    let gpu = Arc::new(Gpu {
        name: "NVIDIA H100 80GB HBM3".into(),
        global_memory_bus_bandwidth: 3_352_320_000_000,
        ..Gpu::default()
    });
    let mut phases = Phases::new(Some(gpu.clone()), 1 << 16, Bytes(8.0 * 65536.0));
    phases.single_launches(&cold, &cold.samples, Seconds(1.0));
    phases.batches(&measurement(vec![2850.0 * 9.142e-6]), 2850, Seconds(1.0));

    let mut benchmark = Benchmark::new("negate");
    benchmark.axes = vec![
        Axis::powers_of_two("Elements", &[16]).unwrap(),
        Axis::texts("T", &["f4"]),
    ];
    let mut group = Group::new(0, benchmark, &[Some(gpu.clone())]);
    group.states[0].record(phases.record);
    let worklist = Worklist {
        gpus: [(0, gpu)].into(),
        groups: vec![group],
    };
    document::suite(&Meta::new(&[], Provenance::default()), &worklist)
}

#[test]
#[ignore = "needs KERNROOF_REFERENCE_DATA"]
fn the_json_has_the_keys_tags_and_statistics_of_nvbench_needing_data() {
    let ours = Document::from(replayed()).to_json();
    let ours: Json = serde_json::from_str(&ours).unwrap();
    let theirs: Json = serde_json::from_slice(&reference("sweep.json")).unwrap();
    let state = "/benchmarks/0/states/0";
    for path in [
        "/meta/version/nvbench",
        "/devices/0",
        "/benchmarks/0",
        state,
    ] {
        for key in theirs.pointer(path).unwrap().as_object().unwrap().keys() {
            assert!(ours.pointer(path).unwrap().get(key).is_some(), "{key}");
        }
    }
    let [ours, theirs] = [&ours, &theirs].map(|document| document.pointer(state).unwrap());
    assert_eq!(ours["name"], theirs["name"]);
    assert_eq!(ours["axis_values"], theirs["axis_values"]);

    let value = |summary: &Json| summary["data"][0]["value"].as_str().unwrap().parse::<f64>();
    for expected in theirs["summaries"].as_array().unwrap() {
        let tag = expected["tag"].as_str().unwrap();
        if tag.starts_with("nv/json") || tag.contains("sm_clock_rate") {
            continue;
        }
        let mut summaries = ours["summaries"].as_array().unwrap().iter();
        let found = summaries.find(|summary| summary["tag"] == tag).expect(tag);
        for key in ["name", "hint", "hide"] {
            assert_eq!(found[key], expected[key], "{tag}");
        }
        if !tag.contains("/cpu/") && !tag.ends_with("walltime") {
            let ratio = value(found).unwrap() / value(expected).unwrap();
            assert!((ratio - 1.0).abs() < 1e-4, "{tag}: {ratio}");
        }
    }
}

#[test]
#[ignore = "needs KERNROOF_REFERENCE_DATA"]
fn the_tables_have_the_columns_and_cells_of_nvbench_needing_data() {
    let suite = replayed();
    let text = |name| String::from_utf8(reference(name)).unwrap();
    let heading = csv::suite(&suite).lines().next().unwrap().to_owned();
    assert!(text("sweep.csv").starts_with(&heading), "{heading}");

    let cells = |text: String, row: usize| {
        let line = text.lines().filter(|line| line.starts_with('|')).nth(row);
        let mut cells = Vec::from_iter(line.unwrap().split('|').map(|cell| cell.trim().to_owned()));
        // The CPU time and its noise.
        cells.drain(4..6);
        cells
    };
    for row in [0, 2] {
        assert_eq!(
            cells(markdown::closing(&suite), row),
            cells(text("sweep.md"), row)
        );
    }
}
