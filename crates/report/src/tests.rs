//! Damaged documents still draw, or are refused. That marks lie where the data says is tested from
//! Python, by reading the SVG back.

use kernroof_results::Document;
use kernroof_units::Seconds;
use kernroof_units::order::ranked_samples;
use serde_json::{Value, json};

use crate::Page;

fn released(name: &str) -> Value {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/format-1");
    let text = std::fs::read_to_string(format!("{folder}/{name}.json")).unwrap();
    serde_json::from_str(&text).unwrap()
}

/// One of each kind, with made-up figures.
fn documents() -> Vec<Value> {
    let machine = &released("probe")["results"][0];
    let mut ceilings = machine.clone();
    ceilings["details"].take();
    let analysis = json!({
        "name": "k", "time_s": 2e-3, "roof_s": 1e-3, "bytes": 1e7, "flops": 1e7, "fraction_of_roof": 0.5,
        "machine": ceilings, "ranked_samples_s": [1e-3, 2e-3, 9.0], "source": "x",
        "prediction": {"time_s": 2e-3, "parts": [{"name": "loads and stores", "time_s": 2e-3}]},
    });
    let prediction = |size: u32| {
        json!({
            "constants": {"N": size, "M": 9}, "iterations": size, "iterations_per_line": 8, "flops_per_iteration": 2,
            "links": [{"name": "L1-L2", "loaded_lines": 2, "stored_lines": 1, "cycles": 6}], "time_s": 1e-3,
            "ecm": {"cycles": 9, "cycles_by_cores": [9, 5], "parts_s": {"L1-L2": 1e-3}}, "benchmark": {"cycles": 10},
            "rooflines": [{"flops_per_s": 1e9, "levels": [{"flops_per_s": 9e9}, {"bytes": 64, "bytes_per_s": 1e10}]}],
            "layer_conditions": [{"needed_bytes": size, "caches": [{"capacity_bytes": 50, "holds": size < 50}]}],
        })
    };
    let summary = |name| json!({"tag": format!("nv/cold/time/gpu/{name}"), "data": [{"name": "value", "value": "1e-3"}]});
    let state = |size| {
        json!({
            "axis_values": [{"name": "n", "value": size}], "ranked_samples_s": [1e-3, 2e-3],
            "summaries": (["mean", "min", "q1", "median", "q3", "max"].map(summary)),
        })
    };
    let axis = json!({"name": "n", "type": "int64", "flags": "pow2"});
    let copy = |bytes| json!({"bytes": bytes, "copy_ns": 9000});
    let line =
        json!({"to_host_bytes_per_s": 1e9, "to_device_by_size": [{"bytes": 8, "time_s": 1e-6}]});
    let results = [
        json!([analysis]),
        json!([analysis, analysis]),
        json!([machine]),
        json!([prediction(10)]),
        json!([prediction(10), prediction(1000)]),
        json!([{"time_s": 1e-3, "samples_s": [1e-3, 2e-3]}, {"time_s": 1.0, "samples_s": [1.0]}]),
        json!([{"old_s": 1.0, "new_s": 2.0, "change": 1.0, "interval": [0.9, 1.1], "verdict": "slower"}]),
        json!([copy(8), copy(4096)]),
        json!([{"bytes": 8, "nominal_bytes_per_s": 6e10, "rates": [line]}]),
    ];
    let suite = json!({"devices": [], "benchmarks": [{"axes": [axis], "states": [state("2"), state("64")]}]});
    let origin = json!({"op": "mm", "module": "a.0.b", "file": "a.py", "line": 3, "code": "x", "launches": 1, "time_s": 1e-3});
    let kernel = json!({
        "name": "k", "time_s": 1e-3, "roof_s": 5e-4, "fraction_of_roof": 0.5, "bytes": 1e7, "flops": 1e7,
        "launches": 2, "total_s": 2e-3, "saving_s": 1e-3, "origins": [origin],
        "timeline": [{"start_s": 1, "time_s": 1e-3, "process": 0, "origin": 0}],
    });
    let profile = json!({"format": 1, "results": [kernel, kernel], "profile": {"time_s": 4e-3, "transfers": []}});
    let documents = results.map(|results| json!({"format": 1, "results": results}));
    documents.into_iter().chain([suite, profile]).collect()
}

/// The JSON pointer of every value.
fn places(value: &Value, own: String, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => (0..)
            .zip(items)
            .for_each(|(at, item)| places(item, format!("{own}/{at}"), all)),
        Value::Object(entries) => entries
            .iter()
            .for_each(|(key, member)| places(member, format!("{own}/{key}"), all)),
        _ => {}
    }
    all.push(own);
}

#[test]
fn whatever_a_value_is_replaced_by_no_coordinate_is_lost_and_no_text_becomes_markup() {
    let odd = json!([
        null,
        0,
        -1,
        1e308,
        9e29,
        2e-30,
        5e-324,
        "<b>\u{0}\u{ffff}",
        "NaN ",
        [],
        {},
        true
    ]);
    let (odd, mut random) = (odd.as_array().unwrap(), fastrand::Rng::with_seed(1));
    for whole in documents() {
        assert!(
            !Page::of(&whole.to_string()).unwrap().charts().is_empty(),
            "{whole}"
        );
        let mut all = Vec::new();
        places(&whole, String::new(), &mut all);
        for _ in 0..120 {
            let mut damaged = whole.clone();
            for _ in 0..random.usize(1..3) {
                if let Some(value) = damaged.pointer_mut(random.choice(&all).unwrap()) {
                    *value = random.choice(odd).unwrap().clone();
                }
            }
            let Ok(document) = Document::parse(&damaged.to_string()) else {
                continue;
            };
            if let Ok(timeline) = crate::timeline(document.to_profile().as_ref()) {
                assert!(!timeline.contains(":null"), "{timeline}");
            }
            // A title is a name, and no coordinate.
            let html = (Page::from(&document).to_html_fragment(None)).replace("title=\"", "");
            for flaw in [
                "=\"NaN", "=\"inf", "=\"-inf", "(NaN", "<b>", "\0", "\u{ffff}",
            ] {
                assert!(!html.contains(flaw), "{flaw:?} from {damaged}");
            }
        }
    }
}

#[test]
fn a_long_list_is_cut_and_the_page_says_so() {
    let kernel = json!({"name": "k", "time_s": 2.0, "roof_s": 1.0, "bytes": 1, "flops": 1, "fraction_of_roof": 0.5});
    let page = Page::of(&json!({"format": 1, "results": vec![kernel; 3000]}).to_string());
    let html = page.unwrap().to_html_fragment(None);
    for words in [
        "128 of 3000 points",
        "128 of 3000 rows",
        "2000 of 3000 rows",
        "64 of 3000 kernels",
    ] {
        assert!(html.contains(words), "{words}");
    }
}

#[test]
fn the_shortest_kernels_of_a_program_share_a_bar() {
    let kernel = json!({"name": "k", "time_s": 1e-3, "roof_s": 5e-4, "launches": 2, "total_s": 2e-3, "saving_s": 1e-3});
    let document =
        json!({"format": 1, "results": vec![kernel; 50], "profile": {"name": "train.py"}});
    let html = Page::of(&document.to_string()).unwrap().to_html();
    assert_says(&html, &["31 others", "62.0 ms"]);
}

#[test]
fn a_kernels_chart_has_the_roof_of_the_work_that_it_needs() {
    let kernel = json!({"name": "k", "time_s": 1e-3, "roof_s": 9e-4, "needed_roof_s": 1.25e-4, "launches": 1, "total_s": 1e-3});
    let document = json!({"format": 1, "results": [kernel], "profile": {"name": "step"}});
    let html = Page::of(&document.to_string()).unwrap().to_html();
    assert_says(&html, &[">needed<", "125 µs"]);
}

fn html_of(results: &Value) -> String {
    let document = json!({"format": 1, "results": results});
    Page::of(&document.to_string()).unwrap().to_html()
}

#[track_caller]
fn assert_says(html: &str, all: &[&str]) {
    for words in all {
        assert!(html.contains(words), "{words} is not in {html}");
    }
}

#[test]
fn a_link_that_cores_share_keeps_its_whole_time_in_the_breakdown() {
    // One core takes 4 + 12 cycles, and four take no less than the 12 of the link.
    let parts = json!({"arithmetic": 2.0, "loads and stores": 4.0, "L3-MEM": 12.0});
    let html = html_of(&json!([{
        "iterations": 8, "links": [], "cores": 4, "time_s": 12.0, "predictor": "LC",
        "ecm": {"cycles": 12, "cycles_by_cores": [16, 12, 12, 12], "parts_s": parts},
        "benchmark": {"cycles": 13, "method": "on 4 pinned cores"},
    }]));
    let bars = [
        "L3-MEM: 12.0<",
        "loads and stores: 4.00<",
        "predicted, 1 core: 16.0<",
        "predicted, 4 cores: 12.0<",
        "measured, 4 cores: 13.0<",
    ];
    assert_says(&html, &bars);
    assert_says(
        &html,
        &["take turns", "by layer conditions", "on 4 pinned cores"],
    );
}

#[test]
fn one_outlier_among_many_samples_is_not_taken_for_a_percent_of_them() {
    let mut samples = vec![Seconds(1e-3); 20_000];
    (samples[0], samples[1]) = (Seconds(1e-4), Seconds(0.5));
    let kept = ranked_samples(samples);
    let html = html_of(
        &json!([{"time_s": 1e-3, "roof_s": null, "samples": 20_000, "ranked_samples_s": kept}]),
    );
    assert_says(
        &html,
        &["at most 1.0%, down to 100 µs", "at most 1.0%, up to 500 ms"],
    );
}

#[test]
fn a_comparison_counts_a_regression_as_slower_and_counts_the_unmatched() {
    let case = json!({"old_s": 1, "new_s": 2, "verdict": "slower", "regression": true});
    let document = json!({"format": 1, "results": [case], "unmatched": [{}, {}]});
    let html = Page::of(&document.to_string()).unwrap().to_html();
    assert_says(
        &html,
        &[
            "<h1>1 regression<",
            "slower</dt><dd>1<",
            "unmatched</dt><dd>2<",
        ],
    );
}

#[test]
fn a_suite_shows_its_timer_its_failures_and_every_summary_that_is_not_hidden() {
    let summary = |tag, name, hint, value| json!({"tag": tag, "name": name, "hint": hint, "data": [{"name": "value", "value": value}]});
    let mut hidden = summary("nv/cold/walltime", "Walltime", "duration", "9");
    hidden["hide"] = json!("Hidden by default.");
    let summaries = json!([
        summary("nv/cold/time/gpu/mean", "GPU Time", "duration", "1e-3"),
        summary(
            "nv/cold/time/gpu/stdev/relative",
            "Noise",
            "percentage",
            "0.0004"
        ),
        summary(
            "nv/cold/bw/global/utilization",
            "BWUtil",
            "percentage",
            "0.75"
        ),
        summary("nv/python/tile", "tile", "", "12345"),
        hidden,
    ]);
    let states = json!([
        {"name": "a", "gpu_timer": "cupti", "summaries": summaries},
        {"name": "b", "is_skipped": true, "skip_reason": "Unexpected error: boom"},
        {"name": "c", "is_skipped": true, "skip_reason": "too large"},
    ]);
    let document = json!({"devices": [], "benchmarks": [{"states": states}]});
    let html = Page::of(&document.to_string()).unwrap().to_html();
    assert_says(
        &html,
        &[">BWUtil<", ">75%<", ">tile<", ">12345<", ">0.04%<"],
    );
    assert_says(
        &html,
        &["1 of 3 states failed", ">too large<", "GPU times by CUPTI"],
    );
    assert!(!html.contains("Walltime") && !html.contains(">GPU Time<"));
}

#[test]
fn the_label_of_a_peak_makes_way_for_the_line_from_a_point_to_its_roof() {
    let mut machine = released("probe")["results"][0].take();
    machine["flops_per_s"] = json!({"float32": 2e11, "float64": 1e11});
    (machine["memory"]["copy_bytes_per_s"], machine["caches"]) = (json!(1e11), json!([]));
    let kernel =
        json!({"time_s": 1, "roof_s": 0.1, "bytes": 5e8, "flops": 2e10, "machine": machine});
    let page = Page::of(&json!({"format": 1, "results": [kernel]}).to_string());
    let svg = page.unwrap().to_svg(None).unwrap();
    let x_of = |mark: &str, key: &str| -> f64 {
        let element = svg
            .split('<')
            .find(|element| element.contains(mark) && element.contains(key))
            .unwrap();
        let value = element.split_once(key).unwrap().1.split('"').nth(1);
        value.unwrap().parse().unwrap()
    };
    // The label is about 120 pixels wide.
    let apart = x_of("\"stem\"", " x1=") - x_of(">float64 100", " x=");
    assert!(apart.abs() > 55.0, "{apart}");
}

#[test]
fn the_figures_of_iterated_c_loops_are_not_called_those_of_a_step() {
    for (name, is_for_a_step) in [("analyze", true), ("analyze-c", false)] {
        let mut document = released(name);
        let results = document["results"].as_array_mut().unwrap();
        results.last_mut().unwrap()["iterate"] = json!({"steps": 40, "steps_per_pass": 8});
        let html = Page::of(&document.to_string()).unwrap().to_html();
        assert_eq!(html.contains("Time of a step"), is_for_a_step, "{name}");
    }
}

#[test]
fn a_machine_of_two_figures_gives_its_two_lines_and_no_zeros() {
    let machine = json!({
        "memory_bytes_per_s": 5e10, "memory": {"copy_bytes_per_s": 5e10}, "flops_per_s": {"float64": 2e11},
    });
    let analysis =
        json!({"time_s": 1.0, "roof_s": 0.5, "bytes": 1e9, "flops": 1e9, "machine": machine});
    for result in [machine, analysis] {
        let page = Page::of(&json!({"format": 1, "results": [result]}).to_string()).unwrap();
        let roofline = page.to_svg(Some("roofline")).unwrap();
        assert!(roofline.contains("memory 50.0 GB/s") && roofline.contains("float64 200 GFLOP/s"));
        let html = page.to_html();
        for absent in ["float32", "0 threads", "<td class=\"number\">0", "<dd>0"] {
            assert!(!html.contains(absent), "{absent}");
        }
    }
}
