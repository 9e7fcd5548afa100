//! Advice comes from layer conditions. Here it is followed, and the simulator judges.

use kernroof_ir::outline::{Node, Outline};
use kernroof_model::cpu::{Advice, Change, Options, Prediction, blocked, interchanges, predict};
use kernroof_model::in_core::InCore;
use kernroof_units::Cycles;

use crate::notation::{STAR_2D, STAR_3D, TRANSPOSE, TRIAD, outline};
use crate::{in_core, small};

fn simulated(loops: &Outline, core: InCore, options: Options) -> Prediction {
    predict(loops, &small(), &[core], &options, &mut || false).unwrap()
}

fn of_kind(prediction: &Prediction, kind: &str) -> Option<Advice> {
    prediction
        .advice
        .iter()
        .find(|advice| advice.change.kind() == kind)
        .cloned()
}

#[track_caller]
fn follow(loops: &Outline, kind: &str) {
    let mut options = Options::default();
    let before = simulated(loops, in_core(4.0, 4.0), options);
    let advice = of_kind(&before, kind).expect(kind);
    let mut changed = loops.clone();
    match advice.change {
        Change::Block {
            outer, inner, size, ..
        } => changed = blocked(loops, outer, inner, size).unwrap(),
        Change::Cores { enough } => options.cores = enough,
        _ => options.streaming_stores = true,
    }
    let after = simulated(&changed, in_core(4.0, 4.0), options);
    assert_eq!(after.traffic.passes(), before.traffic.passes());
    let gain = before.time / after.time;
    assert!(
        gain > 1.1 && (gain / advice.gain - 1.0).abs() < 0.06,
        "{gain}: {advice}"
    );
}

#[test]
fn blocking_brings_the_predicted_gain() {
    follow(&outline(STAR_2D, 2000, 100_003), "block");
    follow(&outline(STAR_3D, 200, 403), "block");
    follow(&outline(TRANSPOSE, 4001, 30_001), "block");
}

#[test]
fn a_loop_along_rows_is_proposed_as_the_innermost() {
    let orders = |text: String| {
        let mut loops = outline(&text, 3001, 3001);
        if let Node::Loop(outer) = &mut loops.body[0] {
            outer.line = Some(1);
        }
        let all = interchanges(&loops, 0, 64).into_iter();
        Vec::from_iter(all.map(|order| order.counters.concat()))
    };
    let nest = |outer, inner| {
        format!("a:8:M,N b:8:M,N | {outer}=0..N-1 {{ {inner}=0..M-1 {{ a[j,i] !b[j,i] }} }}")
    };
    assert_eq!(orders(nest("i", "j")), ["i"]);
    assert!(orders(nest("j", "i")).is_empty());
}

#[test]
fn streaming_stores_and_more_cores_bring_the_predicted_gain() {
    follow(&outline(TRIAD, 0, 10_000_001), "streaming_stores");
    follow(&outline(TRIAD, 0, 10_000_001), "cores");
}

#[test]
fn loops_whose_order_matters_are_left_alone() {
    let in_place = "a:8:M,N | i=1..N-2 { j=1..M-2 { a[j-1,i+1] a[j+1,i-1] !a[j,i] } }";
    let prediction = simulated(
        &outline(in_place, 30_001, 3001),
        in_core(4.0, 4.0),
        Options::default(),
    );
    assert!(
        prediction
            .advice
            .iter()
            .all(|advice| advice.change.kind() == "cores"),
        "{:?}",
        prediction.advice
    );
}

#[test]
fn a_division_or_a_chain_is_named_only_where_it_is_the_limit() {
    let mut divides = in_core(4.0, 2.0);
    divides.overlapping = Cycles(2.0);
    let chained = InCore {
        latency: Cycles(2.0),
        ..divides.clone()
    };
    divides.ports.push(("SBFPDivider".into(), Cycles(2.0)));
    for (core, kind) in [(divides, "division"), (chained, "chain")] {
        let at = |n| {
            of_kind(
                &simulated(&outline(TRIAD, 0, n), core.clone(), Options::default()),
                kind,
            )
        };
        assert_eq!(at(500).map(|advice| advice.gain.round()), Some(4.0));
        assert_eq!(at(10_000_001), None);
    }
}
