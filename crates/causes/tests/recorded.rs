//! The rules on the counts that a GPU gave for the benchmark's kernels, whose true gains were measured.
//! `python -m benchmarks.causes.record` writes them.

use kernroof_causes::{Evidence, Gpu, bound_gains, causes};
use kernroof_cuda::{Resources, Shape};
use kernroof_results::causes::{Cause, CauseKind};
use kernroof_results::code::{Code, Compiled, Language};
use kernroof_results::finding::Finding;
use kernroof_units::FlopsPerSecond;
use serde::Deserialize;

#[derive(Deserialize)]
struct Recorded {
    name: String,
    /// `None` for a healthy kernel.
    flaw: Option<Flaw>,
    finding: Finding,
}

#[derive(Clone, Copy, Deserialize)]
struct Flaw {
    kind: CauseKind,
    gain: f64,
}

fn recorded() -> Vec<Recorded> {
    let lines = include_str!("recorded.jsonl").lines();
    lines
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn named(name: &str) -> Recorded {
    recorded().into_iter().find(|one| one.name == name).unwrap()
}

impl Recorded {
    fn evidence(&self) -> Evidence<'_> {
        let kernel = self.finding.kernel().unwrap();
        let h100 = kernroof_machine::shipped("h100").unwrap();
        Evidence {
            time: self.finding.time_s,
            shape: Shape {
                grid: kernel.grid.unwrap(),
                block: kernel.block.unwrap(),
                shared_bytes: kernel.shared_bytes.unwrap(),
            },
            resources: Resources {
                registers: kernel.registers.unwrap(),
                static_shared_bytes: 0,
            },
            counts: kernel.counts.as_deref(),
            bounds: &self.finding.bounds,
            code: kernel.code.as_ref(),
            // A library's kernels get no benefit of the doubt here.
            language: Language::CudaC,
            gpu: Gpu {
                multiprocessors: 132,
                limits: h100.details.unwrap().gpu.unwrap().multiprocessor,
                tf32: Some(FlopsPerSecond(374e12)),
            },
        }
    }

    fn without_counters(&self, compiled: Compiled) -> Vec<CauseKind> {
        let code = Code {
            compiled: Some(compiled),
            ..Code::default()
        };
        let found = causes(&Evidence {
            counts: None,
            bounds: &[],
            code: Some(&code),
            ..self.evidence()
        });
        assert!(found.iter().all(|cause| cause.gain.is_none()));
        kinds(&found)
    }
}

fn kinds(causes: &[Cause]) -> Vec<CauseKind> {
    causes.iter().map(|cause| cause.kind).collect()
}

#[test]
fn flawed_kernels_get_their_cause_and_about_their_gain() {
    let (mut errors, mut missed) = (Vec::new(), Vec::new());
    for one in recorded() {
        let found = causes(&one.evidence());
        let Some(flaw) = one.flaw else { continue };
        let first = found.first().filter(|cause| cause.kind == flaw.kind);
        let predicted = first.and_then(|cause| cause.gain).unwrap_or(1.0);
        errors.push((predicted / flaw.gain).max(flaw.gain / predicted) - 1.0);
        missed.extend(first.is_none().then(|| (one.name, kinds(&found))));
    }
    errors.sort_by(f64::total_cmp);
    assert!(missed.len() * 10 <= errors.len(), "{missed:?}");
    assert!(errors[errors.len() / 2] <= 0.25, "{errors:.2?}");
}

#[test]
fn healthy_kernels_get_no_cause() {
    let healthy = recorded().into_iter().filter(|one| one.flaw.is_none());
    let found = healthy.map(|one| (causes(&one.evidence()), one.name));
    let blamed = Vec::from_iter(found.filter(|(causes, _)| !causes.is_empty()));
    assert!(blamed.is_empty(), "{blamed:#?}");
}

#[test]
fn atomics_are_blamed_where_they_queue_and_hide_nothing_else() {
    use CauseKind::*;
    let found = |name| kinds(&causes(&named(name).evidence()));
    assert_eq!(found("sorted_keys"), [Atomics]);
    assert_eq!(found("structs"), [Uncoalesced]);

    let mut too_long_for_them = named("sorted_keys");
    too_long_for_them.finding.time_s = too_long_for_them.finding.time_s * 100.0;
    assert!(!kinds(&causes(&too_long_for_them.evidence())).contains(&Atomics));
}

#[test]
fn the_branches_in_a_function_of_float64_come_after_its_type() {
    let found = causes(&named("double_tanh").evidence());
    assert_eq!(found[0].kind, CauseKind::Float64);
}

#[test]
fn a_gain_stays_within_the_bound_and_goes_if_little_is_left() {
    let kernel = named("transpose");
    let (mut found, time) = (causes(&kernel.evidence()), kernel.finding.time_s);
    bound_gains(&mut found, time, time * 0.5);
    assert_eq!(found[0].gain, Some(2.0));
    bound_gains(&mut found, time, time * 0.9);
    assert!(found.is_empty());
}

#[test]
fn a_waste_that_costs_no_time_is_no_cause() {
    let mut held_up = named("square_tile");
    held_up.finding.time_s = held_up.finding.time_s * 4.0;
    assert!(!kinds(&causes(&held_up.evidence())).contains(&CauseKind::BankConflicts));
}

#[test]
fn a_remedy_is_in_the_words_of_the_kernels_language() {
    let kernel = named("sorted_keys");
    for (language, words) in [
        (Language::CudaC, "__shfl_down_sync"),
        (Language::Triton, "tl.sum"),
        (Language::Numba, "cuda.atomic.add"),
    ] {
        let found = causes(&Evidence {
            language,
            ..kernel.evidence()
        });
        assert!(found[0].text.contains(words), "{}", found[0].text);
    }
}

#[test]
fn without_counters_the_launch_and_the_code_still_show_causes() {
    use CauseKind::*;
    let plain = Compiled::default();
    let spilling = Compiled {
        local_share: 0.4,
        spill_instructions: 90,
        ..plain
    };
    let of_doubles = Compiled {
        float64_share: 0.3,
        ..plain
    };
    let converting = Compiled {
        float64_conversions: 2,
        ..of_doubles
    };
    assert_eq!(named("rare_branch").without_counters(plain), [Occupancy]);
    assert_eq!(named("eight_blocks").without_counters(plain), [SmallGrid]);
    assert_eq!(named("last_wave").without_counters(plain), [Tail]);
    assert_eq!(named("launch_bounds").without_counters(spilling), [Spills]);
    assert_eq!(named("double_tanh").without_counters(converting), [Float64]);
    assert_eq!(named("double_tanh").without_counters(of_doubles), []);
    for healthy in recorded().iter().filter(|one| one.flaw.is_none()) {
        assert_eq!(healthy.without_counters(plain), [], "{}", healthy.name);
    }
}
