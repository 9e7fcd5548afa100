//! What follows from made-up evidence with round figures.

use kernroof_machine::{Bandwidths, Machine, Peaks, Processor};
use kernroof_report::text;
use kernroof_results::Document;
use kernroof_results::finding::{Finding, Part, Stencil};
use kernroof_results::profile::Analyses;
use kernroof_runtime::Verdict;
use kernroof_timing::{Cache, Interval, Timer};
use kernroof_units::{Bytes, BytesPerSecond, FlopsPerSecond, Seconds};
use serde_json::{Value, json};

use super::advice::conclude;
use super::copy::Turns;
use super::evidence::Evidence;
use super::prediction::Predicted;
use super::trial::Timed;
use crate::work::Work;

pub fn rates(working_set: f64, [read, write, copy, update]: [f64; 4]) -> Bandwidths {
    Bandwidths {
        working_set: Bytes(working_set),
        read: BytesPerSecond(read),
        write: BytesPerSecond(write),
        copy: BytesPerSecond(copy),
        update: BytesPerSecond(update),
    }
}

/// 100 bytes of L1 at 64 B/s, 900 of L2 at 16, and memory whose reads and writes overlap.
pub fn cpu() -> Machine {
    let cache = |level, capacity, working_set, rate| kernroof_machine::Cache {
        level,
        capacity: Bytes(capacity),
        bandwidths: rates(working_set, [rate; 4]),
    };
    Machine {
        device: "Example".into(),
        processor: Processor::Cpu { threads: 1 },
        caches: vec![cache(1, 100.0, 50.0, 64.0), cache(2, 900.0, 400.0, 16.0)],
        memory: rates(5000.0, [2.0, 1.0, 2.0, 4.0]),
        peaks: Peaks {
            float32: FlopsPerSecond(8.0),
            float64: FlopsPerSecond(4.0),
        },
        overhead: Seconds(0.25),
        doubt: None,
        details: None,
    }
}

pub fn sweep(loaded: f64, stored: f64) -> Work {
    Work {
        loaded: Bytes(loaded),
        stored: Bytes(stored),
        resident: Bytes(loaded + stored),
        ..Work::default()
    }
}

/// A copy whose roof on the made-up CPU is 8000 s, and which took `time` seconds.
fn example(time: f64) -> Evidence {
    let time_s = Seconds(time);
    let finding = Finding {
        time_s,
        interval: Some(Interval {
            low: time_s * 0.99,
            high: time_s * 1.01,
        }),
        samples: Some(30),
        cache: Some(Cache::Warm),
        threads: Some(1),
        ..Finding::default()
    };
    let busiest = Part {
        name: "L2-MEM".into(),
        time_s: time_s * 0.8,
    };
    Evidence {
        name: "heat".into(),
        device: cpu().device,
        stencil: Stencil {
            dtypes: vec!["float32".into()],
            shape: vec![40, 50],
            ..Stencil::default()
        },
        work: Work {
            cells: 2000,
            ..sweep(8000.0, 8000.0)
        },
        step: None,
        scattered: None,
        is_double: false,
        check: Verdict::Identical,
        timed: Timed {
            finding,
            timer: Timer::Cpu,
            schedule: "plain loops".into(),
            warnings: vec![],
            run: None,
            turns: None,
        },
        ceilings: cpu(),
        is_from_file: false,
        predicted: Ok(Predicted {
            time: time_s * 0.9,
            parts: vec![busiest],
            limit: Some("the core (loads)".into()),
            ..Predicted::default()
        }),
    }
}

fn report(evidence: &Evidence) -> String {
    let finding = conclude(evidence);
    text::with_warnings(text::finding(&finding), &finding.warnings)
}

#[track_caller]
fn assert_advice(evidence: &Evidence, words: &[&str]) {
    let advice = conclude(evidence).advice;
    let agree = (advice.iter().zip(words)).all(|(advice, words)| advice.contains(words));
    assert!(agree && advice.len() == words.len(), "{advice:?}");
}

#[test]
fn only_a_kernel_near_its_roof_is_told_that_it_cannot_get_faster() {
    let verdicts =
        [4000.0, 7900.0, 9000.0, 12000.0, 80000.0].map(|time| conclude(&example(time)).verdict);
    let expected = [
        "Faster than the measured memory bandwidth allows: do not trust this roof.",
        "Limited by memory bandwidth: one sweep cannot get much faster.",
        "Limited by memory bandwidth: one sweep cannot get much faster.",
        "The roof is set by memory bandwidth, and leaves one sweep room for at most 1.5×. By the model, most time goes to the core (loads).",
        "Far below its roof: memory bandwidth would allow 10.0×. By the model, most time goes to the core (loads).",
    ];
    assert_eq!(verdicts, expected);
}

/// [`example`] in turns with a copy of half its bytes, whose roof is 4000 s.
fn beside_copy(time: f64, usual: f64, best: f64) -> Evidence {
    let mut evidence = example(time);
    evidence.timed.turns = Some(Turns {
        work: sweep(4000.0, 4000.0),
        usual: Seconds(usual),
        best: Seconds(best),
        cores: 1.0,
    });
    evidence
}

#[test]
fn a_kernel_as_fast_as_the_copy_is_limited_by_memory_but_keeps_its_roof() {
    let report = report(&beside_copy(20000.0, 9000.0, 8000.0));
    assert!(report.contains("copy   18000 s"), "{report}");
    assert!(report.contains("40% of the roof, 90% of the copy"));
    assert!(report.contains("Limited by memory bandwidth: it is about as fast as a plain copy"));
    let verdict = |copy| conclude(&beside_copy(20000.0, copy, copy)).verdict;
    assert!(verdict(5000.0).contains("at most 2.5×. A plain copy is 2.0× as fast. By the"));
    assert!(verdict(4000.0).starts_with("Far below"));
}

#[test]
fn a_team_is_predicted_to_get_what_its_cores_and_its_copy_got() {
    let finding = |cores, copy, memory_bytes| {
        let mut evidence = beside_copy(20000.0, copy, copy);
        evidence.timed.finding.threads = Some(2);
        evidence.timed.turns.as_mut().unwrap().cores = cores;
        evidence.predicted = Ok(Predicted {
            // The probe met memory on a bad day.
            time: Seconds(30000.0),
            on_one_core: Seconds(20000.0),
            short_of_memory: Seconds(10000.25),
            memory_bytes: Bytes(memory_bytes),
            ..Predicted::default()
        });
        let finding = conclude(&evidence);
        (finding.prediction.unwrap().time_s.0, finding.warnings.len())
    };
    assert_eq!(finding(2.0, 4000.0, 16000.0), (10000.25, 0));
    assert_eq!(finding(1.25, 4000.0, 16000.0), (16000.25, 1));
    assert_eq!(finding(2.0, 6000.0, 0.0), (12000.0, 0));
    assert_eq!(finding(2.0, 6000.0, 24000.0), (18000.0, 0));
}

#[test]
fn a_long_wait_for_a_teams_threads_does_not_tighten_the_bound() {
    let mut evidence = example(15000.0);
    evidence.timed.finding.threads = Some(2);
    evidence.ceilings.processor = Processor::Cpu { threads: 2 };
    evidence.ceilings.overhead = Seconds(14000.0);
    let finding = conclude(&evidence);
    assert_eq!(finding.roof_s, Some(Seconds(8000.0)));
    assert!(
        finding.verdict.contains("at most 1.9×"),
        "{}",
        finding.verdict
    );
}

#[test]
fn an_overhead_that_is_longer_than_the_whole_call_is_not_believed() {
    let timed = example(10.0).timed;
    let believed = |now, earlier| {
        timed
            .credible_overhead(Seconds(now), Some(Seconds(earlier)))
            .0
    };
    assert_eq!(believed(2.0, 1.0), 2.0);
    assert_eq!(believed(1400.0, 1.0), 1.0);
    assert_eq!(believed(1400.0, 900.0), 10.0);
}

#[test]
fn a_copy_that_beats_the_ceilings_lowers_the_roof() {
    let finding = conclude(&beside_copy(5000.0, 2400.0, 2000.0));
    assert_eq!(finding.roof_s, Some(Seconds(4000.0)));
    assert_eq!(
        (finding.bytes, finding.warnings),
        (finding.bounds[0].bytes, vec![])
    );
}

#[test]
fn a_model_that_misses_most_of_the_time_says_so_or_names_the_leaps() {
    let verdict = |leaps| {
        let mut evidence = example(80000.0);
        let predicted = evidence.predicted.as_mut().unwrap();
        (predicted.time, predicted.leaps) = (Seconds(20000.0), leaps);
        conclude(&evidence).verdict
    };
    assert!(verdict(false).ends_with("only 25% of the time, most of that by the core (loads)."));
    assert!(verdict(true).ends_with("wait for memory's latency."));
}

#[test]
fn overhead_is_blamed_only_where_it_is_a_good_part_of_the_time() {
    let mut evidence = example(30000.0);
    evidence.ceilings.overhead = Seconds(10000.0);
    assert!(
        conclude(&evidence)
            .verdict
            .starts_with("Limited by call overhead")
    );
    assert_advice(&evidence, &["more cells"]);
    evidence.timed.finding.time_s = Seconds(1e6);
    assert!(conclude(&evidence).verdict.starts_with("Far below"));
    assert_advice(&evidence, &[]);
}

#[test]
fn data_near_the_size_of_the_caches_is_told_the_time_through_memory() {
    let of = |half| Evidence {
        work: sweep(half, half),
        ..example(1200.0)
    };
    assert_advice(
        &of(600.0),
        &["1.20 kB, which few do; through memory it would be 600 s"],
    );
    assert_advice(&of(100.0), &[]);
}

#[test]
fn causes_are_offered_only_where_there_is_a_gap() {
    let of = |time, check| {
        let mut evidence = Evidence {
            is_double: true,
            check,
            ..example(time)
        };
        evidence.work.slow_operations = 2;
        evidence
    };
    assert_advice(&of(8100.0, Verdict::Identical), &["float32 fields"]);
    assert_advice(&of(1e5, Verdict::Identical), &["(2 per cell)"]);
    assert_advice(&of(1e5, Verdict::Different(String::new())), &[]);
}

#[test]
fn the_report_gives_time_roof_share_and_how_they_were_obtained() {
    let expected = "\
heat · Example, 1 thread · float32 40×50 · result checked

  time   8511 s ± 1.0%    235 m cells/s, warm cache
  model  7660 s -10%      busy: L2-MEM 6809 s
  roof   8000 s           16.0 kB through memory at 2.00 B/s
  ███████████████████░  94% of the roof

  Limited by memory bandwidth: one sweep cannot get much faster.

  schedule  plain loops
  method    median of 30 samples by the host's clock; bytes and FLOPs counted; ceilings measured";
    assert_eq!(report(&example(8511.0)), expected);
}

#[test]
fn a_share_above_the_roof_is_shown_as_it_is_and_flagged() {
    let report = report(&example(4000.0));
    assert!(report.contains("████████████████████  200% of the roof"));
    assert!(report.contains("warning: the kernel is 2.00× as fast as its roof allows"));
    assert_eq!(conclude(&example(7990.0)).warnings[0].kind, "above_roof");
}

#[test]
fn data_that_fits_in_part_is_reported_with_both_amounts() {
    let evidence = Evidence {
        work: sweep(1000.0, 1000.0),
        ..example(1000.0)
    };
    assert!(report(&evidence).contains("1.25 kB of 2.00 kB through memory at 2.00 B/s"));
}

#[test]
fn a_wrong_result_is_loud_and_gets_no_praise() {
    let check = Verdict::Different("dst[1, 2] is 0, not 1".into());
    let report = report(&Evidence {
        check,
        ..example(8100.0)
    });
    assert!(report.lines().next().unwrap().ends_with("WRONG RESULT"));
    assert!(report.contains("dst[1, 2] is 0, not 1") && !report.contains("cannot get"));
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let name = "ρ\x1b[2J\n".into();
    let report = report(&Evidence {
        name,
        ..example(8100.0)
    });
    assert!(report.starts_with("ρ\\u{1b}[2J\\n · "));
}

#[test]
fn the_promised_keys_hold_base_units() {
    let analyses = Analyses::new(vec![conclude(&example(10000.0))], None);
    let document: Value = serde_json::from_str(&Document::from(analyses).to_json()).unwrap();
    let promised = json!({
        "name": "heat", "device": "Example", "time_s": 10000.0, "bytes": 16000.0, "flops": 0.0,
        "roof_s": 8000.0, "fraction_of_roof": 0.8, "limiter": "memory",
    });
    assert_eq!(document["format"], 1);
    for (key, value) in promised.as_object().unwrap() {
        assert_eq!(&document["results"][0][key], value, "{key}");
    }
}
