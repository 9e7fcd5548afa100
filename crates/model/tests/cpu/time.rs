use kernroof_ir::outline::Node;
use kernroof_model::cpu::Predictor::LayerConditions;
use kernroof_model::cpu::{Error, Hierarchy, Limiter, Options, Prediction, predict, roofline};

use crate::notation::{STAR_2D, TRIAD, outline};
use crate::{by, find, in_core, small};

fn stencil(machine: &Hierarchy, core: [f64; 2], options: Options) -> Prediction {
    let (loops, core) = (outline(STAR_2D, 5002, 2002), [in_core(core[0], core[1])]);
    predict(&loops, machine, &core, &options, &mut || false).unwrap()
}

#[track_caller]
fn assert_near(found: f64, expected: f64) {
    assert!(
        (found / expected - 1.0).abs() < 1e-9,
        "{found}, not {expected}"
    );
}

// The stencil moves 5, 3 and 3 lines. That is 10 and 12 cycles, and 32 at 8 GB/s × 1.5.

#[test]
fn transfers_add_up_unless_they_overlap() {
    let mut machine = small();
    let time = |machine: &Hierarchy| {
        stencil(machine, [9.0, 8.0], by(LayerConditions))
            .per_line(|ecm| ecm.single())
            .0
    };
    assert_near(time(&machine), 8.0 + 10.0 + 12.0 + 32.0);
    machine.registers_overlap = Ok(true);
    machine.links[0].as_mut().unwrap().overlaps = Some(true);
    assert_near(time(&machine), 12.0 + 32.0);
    machine.links[1].as_mut().unwrap().full_duplex = true;
    machine.links[2].as_mut().unwrap().load_penalty.0 = 1.5;
    assert_near(time(&machine), 8.0 + 32.0 + 3.0);
}

#[test]
fn the_time_of_a_run_is_its_passes_at_the_clock() {
    let prediction = stencil(&small(), [100.0, 8.0], by(LayerConditions));
    assert_near(prediction.time.0, 5000.0 * 2000.0 * (100.0 / 8.0) / 2e9);
    assert_eq!(prediction.limiter, Limiter::Core("addition".into()));
}

#[test]
fn cores_fill_the_memory_link_and_a_second_socket_doubles_it() {
    let prediction = stencil(&small(), [9.0, 8.0], by(LayerConditions));
    let on = |cores| prediction.per_line(|ecm| ecm.on(cores)).0;
    assert_near(on(2), (62.0 + 32.0 / 62.0 * 32.0 / 2.0) / 2.0);
    assert_eq!(prediction.loops[0].saturation, Some(3));
    assert_near(on(4), 32.0);
    assert_near(on(8), 16.0);
}

#[test]
fn cores_divide_their_own_links_and_not_the_one_they_share() {
    let prediction = stencil(&small(), [9.0, 8.0], by(LayerConditions));
    let on = |link, cores| prediction.per_line(|ecm| ecm.on_link(link, cores)).0;
    for (link, cycles) in [10.0 / 4.0, 12.0 / 4.0, 32.0].into_iter().enumerate() {
        assert_near(on(link, 4), cycles);
    }
    assert_near(on(2, 1), 32.0);
    assert_near(on(2, 8), 16.0);
}

#[test]
fn streaming_stores_skip_the_allocation_and_the_middle_link() {
    let options = Options {
        streaming_stores: true,
        ..by(LayerConditions)
    };
    crate::assert_lines(
        &stencil(&small(), [9.0, 8.0], options).traffic,
        &[[3.0, 1.0], [1.0, 0.0], [1.0, 1.0]],
        0.0,
    );
}

#[test]
fn the_compute_roof_is_the_peak_of_the_precision() {
    let mut polynomial = outline("a:8:N | i=0..N-1 { a[i] }", 0, 100);
    if let Node::Loop(repeat) = &mut polynomial.body[0]
        && let Node::Block(block) = &mut repeat.body[0]
    {
        block.operations.float64_flops = 40;
    }
    let found = find(&polynomial, &small(), by(LayerConditions));
    let roofs = roofline(&found.loops[0], None, &small(), 2).unwrap();
    assert_near(40.0 / roofs[0].time.0, 2.0 * 8.0 * 2e9);
}

#[test]
fn each_machine_gets_its_own_answer() {
    let (loops, mut large) = (outline(STAR_2D, 5000, 20_000), small());
    large.caches[1].sets *= 8;
    let loads = [small(), large, small()].map(|machine| {
        find(&loops, &machine, by(LayerConditions))
            .per_line(1)
            .loaded
    });
    assert_eq!(loads.map(f64::round), [4.0, 2.0, 4.0]);
}

#[test]
fn triangles_and_tiles_have_their_exact_number_of_passes() {
    let triangle = outline("a:8:N,N | j=0..N-1 { i=0..j { a[j,i] } }", 0, 100_001);
    assert_near(
        find(&triangle, &small(), by(LayerConditions)).passes(),
        100_001.0 * 100_002.0 / 2.0,
    );
    let tiled = kernroof_model::cpu::blocked(&outline(STAR_2D, 12, 100_003), 0, 1, 16).unwrap();
    assert_near(
        find(&tiled, &small(), by(LayerConditions)).passes(),
        10.0 * 100_001.0,
    );
}

#[test]
fn what_cannot_be_modelled_is_an_error() {
    let error = |n, cores| {
        let options = Options {
            cores,
            ..Options::default()
        };
        predict(
            &outline(TRIAD, 0, n),
            &small(),
            &[in_core(1.0, 1.0)],
            &options,
            &mut || false,
        )
        .unwrap_err()
    };
    assert_eq!(error(0, 1), Error::NoIterations);
    assert_eq!(error(10, 9), Error::Cores { asked: 9, most: 8 });
    assert!(matches!(error(1 << 59, 1), Error::TooLarge(_)));
}
