use kernroof_model::cpu::Predictor::LayerConditions;
use kernroof_model::cpu::{Fill, Hierarchy, transfers};

use crate::notation::{TRIAD, outline};
use crate::{SMALL, by, find, small};

fn refusal(text: &str) -> String {
    Hierarchy::from_kerncraft(text).unwrap_err().to_string()
}

#[test]
fn tera_is_a_thousand_giga_also_across_a_line_break() {
    let benchmarks = small().benchmarks[0].clone().unwrap();
    assert_eq!(
        benchmarks
            .iter()
            .map(|benchmark| benchmark.rates[1].1.0)
            .collect::<Vec<_>>(),
        [1e12; 2]
    );
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let variants = [
        SMALL.replace('\n', "\r\n"),
        format!("\u{feff}{SMALL}"),
        format!("---\n{SMALL}...\n"),
        SMALL
            .replace("false", "No")
            .replace("GHz", "ghz")
            .replace("clock", "Clock"),
        SMALL.replace("group: 1\n", "group: 1.0 # one\n"),
        SMALL.replace("cl_size: 64", "cl_size: 64 B"),
        SMALL.replace("sets: 256, ", "sets: 0x100,\n"),
        SMALL.replace("sets: 256", "sets: 2_56"),
        SMALL.replace("sets: 256", "sets: 1, sets: 256"),
        SMALL.replace("sets: 256", "<<: [{<<: {sets: 256}}, {sets: 1, ways: 1}]"),
    ];
    for text in variants {
        assert_eq!(Hierarchy::from_kerncraft(&text), Ok(small()));
    }
}

#[test]
fn an_unfilled_field_stops_only_the_models_that_need_it() {
    let text = SMALL.replace(
        "[16 B/cy, half-duplex]",
        "INFORMATION_REQUIRED (e.g. 24 B/cy)",
    );
    let machine = Hierarchy::from_kerncraft(&text).unwrap();
    let found = find(&outline(TRIAD, 0, 1 << 20), &machine, by(LayerConditions));
    let error = transfers(&found.loops[0].flows, &machine)
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("`memory hierarchy.L3.upstream throughput` is not filled in"),
        "{error}"
    );
}

#[test]
fn victim_caches_are_recognised_with_and_without_a_bypass() {
    for (load_from, bypassed) in [("~", true), ("L3", false)] {
        let text = SMALL.replace(
            "load_from: L3",
            &format!("load_from: {load_from}, victims_to: L3"),
        );
        assert_eq!(
            Hierarchy::from_kerncraft(&text).unwrap().caches[2].fill,
            Fill::Victims { bypassed }
        );
    }
}

#[test]
fn bad_files_are_refused_with_the_key() {
    assert!(
        refusal(&SMALL.replace("sets: 256", "sets: 0"))
            .contains("L2.cache per group.sets` is \"0\"")
    );
    assert!(refusal(&SMALL.replace("64 B", "48 B")).contains("`cacheline size`"));
    assert!(refusal("a: 1").contains("`memory hierarchy` is missing"));
    for text in [
        "",
        "[",
        "a: *b",
        &"[".repeat(100_000),
        &"- ".repeat(100_000),
    ] {
        assert!(refusal(text).contains("no machine file"));
    }
}

#[test]
fn a_damaged_file_gives_a_result_or_an_error() {
    let (triad, mut read) = (outline(TRIAD, 0, 1 << 20), 0);
    for seed in 0..300 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut words = Vec::from_iter(SMALL.split(' '));
        let at = rng.usize(..words.len());
        words[at] = ["", "0", "0,", "-1,", "1e99", "[", "~\n", ".nan,", "1\n"][rng.usize(..9)];
        if let Ok(machine) = Hierarchy::from_kerncraft(&words.join(" ")) {
            let found = find(&triad, &machine, by(LayerConditions));
            let times = transfers(&found.loops[0].flows, &machine).unwrap_or_default();
            assert!(times.iter().all(|time| time.cycles.0.is_finite()));
            read += 1;
        }
    }
    assert!(read > 30);
}
