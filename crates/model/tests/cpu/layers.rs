use kernroof_model::cpu::Predictor::{LayerConditions, LayersAndMargins, Simulator};
use kernroof_model::cpu::{Caveat, Kept, Options, blocked, largest};

use crate::notation::{STAR_2D, STAR_3D, TRANSPOSE, TRIAD, outline, random};
use crate::{are_close, assert_lines, by, find, lines, small, with_victim_cache};

/// Both predictors have to find the figures that were worked out by hand.
#[track_caller]
fn assert_both(text: &str, m: i64, n: i64, expected: [[f64; 2]; 3]) {
    for predictor in [LayerConditions, Simulator] {
        assert_lines(
            &find(&outline(text, m, n), &small(), by(predictor)),
            &expected,
            0.06,
        );
    }
}

#[test]
fn the_classical_condition_breaks_where_its_formula_says() {
    let at = |n| find(&outline(STAR_2D, 1 << 40, n), &small(), by(LayerConditions));
    assert_eq!(at(1000).conditions[0].need.0, 8.0 * (4.0 * 1000.0 - 2.0));
    assert_eq!(at(1000).caveats, [Caveat::Borderline("L1".into())]);
    assert_eq!(
        largest(10, 1 << 16, |n| lines(&at(n))[0][0] < 3.0),
        Some(1024)
    );
    assert_lines(&at(1025), &[[4.0, 1.0], [2.0, 1.0], [2.0, 1.0]], 0.0);
}

#[test]
fn planes_and_rows_are_kept_by_different_caches() {
    assert_both(STAR_3D, 500, 150, [[4.0, 1.0], [4.0, 1.0], [2.0, 1.0]]);
}

#[test]
fn data_that_fits_stays_unless_the_caches_are_cold() {
    assert_both(TRIAD, 0, 3000, [[4.0, 1.0], [0.0, 0.0], [0.0, 0.0]]);
    for predictor in [LayerConditions, Simulator] {
        let cold = Options {
            cold: true,
            ..by(predictor)
        };
        assert_lines(
            &find(&outline(TRIAD, 0, 3000), &small(), cold),
            &[[4.0, 1.0]; 3],
            0.0,
        );
    }
}

#[test]
fn a_flat_subscript_and_a_reversed_loop_change_nothing() {
    let flat = "a:8:M*N b:8:M*N | j=M-2..1:-1 { i=N-2..1:-1 { \
        a[j*N+i-1] a[j*N+i+1] a[j*N-N+i] a[j*N+N+i] !b[j*N+i] } }";
    for n in [500, 1024, 1025, 20_000] {
        let [flat, plain] = [flat, STAR_2D]
            .map(|text| find(&outline(text, 9000, n), &small(), by(LayerConditions)));
        assert_lines(&flat, &lines(&plain), 0.0);
    }
}

#[test]
fn strides_and_mixed_elements_count_whole_lines() {
    let n = 3_000_000;
    assert_both(
        "a:8:2*N b:8:N | i=0..N-1 { a[2*i] a[2*i+1] !b[i] }",
        0,
        n,
        [[3.0, 1.0]; 3],
    );
    assert_both(
        "a:8:21*N b:8:N | i=0..N-1 { a[21*i] !b[i] }",
        0,
        n,
        [[9.0, 1.0]; 3],
    );
    assert_both(
        "a:4:N b:8:N | i=0..N-1 { a[i] !b[i] }",
        0,
        n,
        [[1.5, 1.0]; 3],
    );
}

#[test]
fn a_transpose_needs_a_line_for_each_row() {
    assert_both(TRANSPOSE, 3001, 3001, [[9.0, 1.0], [9.0, 1.0], [2.0, 1.0]]);
    let crowded = find(
        &outline(TRANSPOSE, 4096, 400),
        &small(),
        by(LayerConditions),
    );
    assert_eq!(crowded.caveats, [Caveat::Conflicts("L1".into())]);
}

#[test]
fn vectors_and_matrices_are_reused_by_the_loops_that_leave_them_alone() {
    let product = "a:8:M,N x:8:N y:8:M | j=0..M-1 { !y[j] i=0..N-1 { a[j,i] x[i] y[j] !y[j] } }";
    assert_both(product, 2000, 5000, [[2.0, 0.0], [1.0, 0.0], [1.0, 0.0]]);
    let matrices = "a:8:N,N b:8:N,N c:8:N,N | i=0..N-1 { k=0..N-1 { j=0..N-1 { \
        a[i,k] b[k,j] c[i,j] !c[i,j] } } }";
    assert_both(matrices, 0, 304, [[1.0, 0.0], [1.0, 0.0], [0.0, 0.0]]);
    assert_both(matrices, 0, 3000, [[2.0, 1.0], [1.0, 0.0], [1.0, 0.0]]);
}

#[test]
fn a_nest_finds_what_the_one_before_left() {
    let fused =
        "a:8:M,N b:8:M,N t:8:N | j=0..M-1 { i=0..N-1 { a[j,i] !t[i] } i=0..N-1 { t[i] !b[j,i] } }";
    assert_both(fused, 1000, 4000, [[2.0, 1.0], [1.0, 0.5], [1.0, 0.5]]);
    // Two arrays fit L3 and three do not, so only the one in the middle stays.
    let chain = "a:8:N b:8:N t:8:N | i=0..N-1 { a[i] !t[i] } i=0..N-1 { t[i] !b[i] }";
    assert_both(chain, 0, 68_000, [[2.0, 1.0], [2.0, 1.0], [1.0, 0.5]]);
}

#[test]
fn victim_caches_add_capacity_and_take_every_evicted_line() {
    let at = |bypassed, n| {
        find(
            &outline(TRIAD, 0, n),
            &with_victim_cache(bypassed),
            by(LayerConditions),
        )
    };
    assert_lines(
        &at(false, 1 << 24),
        &[[4.0, 1.0], [4.0, 4.0], [4.0, 1.0]],
        0.0,
    );
    assert_lines(
        &at(true, 1 << 24),
        &[[4.0, 1.0], [0.0, 4.0], [4.0, 1.0]],
        0.0,
    );
    assert_lines(
        &at(true, 44_000),
        &[[4.0, 1.0], [4.0, 4.0], [0.0, 0.0]],
        0.0,
    );
}

#[test]
fn cores_share_the_last_cache_and_split_the_data() {
    let on = |cores, text, m, n| {
        lines(&find(
            &outline(text, m, n),
            &small(),
            Options {
                cores,
                ..by(LayerConditions)
            },
        ))
    };
    assert_eq!(
        [1, 4].map(|cores| on(cores, STAR_2D, 9000, 20_000)[2][0].round()),
        [2.0, 4.0]
    );
    assert_eq!(
        [1, 4].map(|cores| on(cores, TRIAD, 0, 12_000)[1][0].round()),
        [4.0, 0.0]
    );
}

#[test]
fn the_reported_block_is_the_longest_that_restores_a_condition() {
    let (stencil, machine) = (outline(STAR_2D, 3000, 20_000), small());
    let condition = &find(&stencil, &machine, by(LayerConditions)).conditions[0];
    assert_eq!(condition.kept, Kept::Across(0));
    let block = condition
        .blocking(&stencil, &machine, &Options::default(), 131_072.0)
        .unwrap();
    let loads = |size| {
        lines(&find(
            &blocked(&stencil, 0, 1, size).unwrap(),
            &machine,
            by(Simulator),
        ))[1][0]
    };
    assert!(
        loads(block.size * 9 / 10) < 2.1 && loads(block.size * 3 / 2) > 3.7,
        "{block:?}"
    );
}

#[test]
fn an_indirect_access_is_left_to_the_simulator() {
    let found = find(
        &outline("c:4:N x:8:N | i=0..N-1 { c[i] x[@c] }", 0, 999),
        &small(),
        by(LayerConditions),
    );
    assert_eq!(
        (found.predictor, found.caveats),
        (Simulator, vec![Caveat::NotAffine("x".into())])
    );
}

#[test]
fn random_outlines_agree_with_the_simulator_away_from_the_thresholds() {
    let (mut compared, mut differing) = (0, Vec::new());
    for seed in 0..400 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut machine = if rng.bool() {
            small()
        } else {
            with_victim_cache(rng.bool())
        };
        for (cache, sets) in machine.caches.iter_mut().zip([3, 17, 211]) {
            (cache.sets, cache.ways) = (sets, 32);
        }
        let (text, m) = (random(rng), 40 << rng.u8(..5));
        let loops = outline(&text, m + 3, (m << rng.u8(..4)) + rng.i64(3..30));
        let closed = find(&loops, &machine, by(LayersAndMargins));
        let is_near = |need: f64| {
            machine
                .capacities(1)
                .iter()
                .any(|capacity| (0.7..1.4).contains(&(need / capacity)))
        };
        if closed
            .conditions
            .iter()
            .any(|condition| is_near(condition.need.0))
            || closed
                .caveats
                .iter()
                .any(|caveat| *caveat != Caveat::VaryingBounds)
        {
            continue;
        }
        compared += 1;
        let (closed, simulated) = (
            lines(&closed),
            lines(&find(&loops, &machine, by(Simulator))),
        );
        if !are_close(&closed, &simulated, 0.1, 0.1) {
            let shape = &loops.arrays[0].shape;
            differing.push(format!(
                "{seed} {shape:?}: {text}\n{closed:.2?}\n{simulated:.2?}"
            ));
        }
    }
    // Sets that fill unevenly, and triangles that cross a threshold, are beyond a closed form.
    assert!(
        compared > 100 && differing.len() * 50 <= compared,
        "of {compared}:\n{}",
        differing.join("\n")
    );
}
