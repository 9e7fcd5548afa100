//! The CPU models against hand-worked figures, a naive simulator, each other and kerncraft's values.

mod advice;
mod layers;
mod leaps;
mod machine_files;
mod notation;
mod reference;
mod simulator;
mod time;

use kernroof_ir::outline::Outline;
use kernroof_model::cpu::{Fill, Hierarchy, Options, Predictor, Traffic, traffic};
use kernroof_model::in_core::InCore;
use kernroof_units::Cycles;

const SMALL: &str = include_str!("small.yml");

/// Caches of 32 KiB, 128 KiB and 1.25 MiB.
fn small() -> Hierarchy {
    Hierarchy::from_kerncraft(SMALL).unwrap()
}

fn with_victim_cache(bypassed: bool) -> Hierarchy {
    let mut machine = small();
    machine.caches[2].fill = Fill::Victims { bypassed };
    machine
}

fn by(predictor: Predictor) -> Options {
    Options {
        predictor,
        ..Options::default()
    }
}

fn find(outline: &Outline, machine: &Hierarchy, options: Options) -> Traffic {
    traffic(outline, machine, &options, &mut || false).unwrap()
}

/// Loaded and stored lines on each link, for each cache line of work.
fn lines(traffic: &Traffic) -> Vec<[f64; 2]> {
    let links = (0..traffic.loops[0].flows.len()).map(|link| traffic.per_line(link));
    links.map(|flow| [flow.loaded, flow.outward()]).collect()
}

fn are_close(found: &[[f64; 2]], expected: &[[f64; 2]], share: f64, slack: f64) -> bool {
    let mut pairs = found.as_flattened().iter().zip(expected.as_flattened());
    found.len() == expected.len() && pairs.all(|(a, b)| (a - b).abs() <= share * b + slack)
}

#[track_caller]
fn assert_lines(traffic: &Traffic, expected: &[[f64; 2]], share: f64) {
    let found = lines(traffic);
    assert!(
        are_close(&found, expected, share, share.max(1e-9)),
        "{found:?}, not {expected:?}"
    );
}

/// From cycles for eight passes.
fn in_core(overlapping: f64, non_overlapping: f64) -> InCore {
    InCore {
        overlapping: Cycles(overlapping / 8.0),
        non_overlapping: Cycles(non_overlapping / 8.0),
        latency: Cycles(0.0),
        ports: vec![("addition".into(), Cycles(overlapping / 8.0))],
        limit: "addition".into(),
        method: "given".into(),
        assembly: None,
        simulation: None,
    }
}
