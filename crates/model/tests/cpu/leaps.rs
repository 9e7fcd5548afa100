use kernroof_machine::{ColumnWalk, ColumnWalks, shipped};
use kernroof_model::cpu::Predictor::{LayersAndMargins, Simulator};
use kernroof_model::cpu::{Change, Hierarchy, Limiter, Options, Prediction, predict};
use kernroof_units::Cycles;

use crate::notation::{STAR_3D, TRANSPOSE, outline};
use crate::{by, in_core};

const READ_COLUMNS: &str = "a:8:M,N | i=0..N-1 { j=0..M-1 { a[j,i] } }";
const WRITE_COLUMNS: &str = "a:8:M,N | i=0..N-1 { j=0..M-1 { !a[j,i] } }";

/// A line of a stream from memory takes 10 cycles. One that leaps takes 26 to read and 18 to write. The
/// TLB reaches 2000 pages, and a miss takes 30 and 20.
fn machine() -> Hierarchy {
    let walk = |rows, read, write| ColumnWalk {
        rows,
        read: Cycles(read),
        write: Cycles(write),
    };
    let mut machine = shipped("epyc-zen5").unwrap();
    let cpu = machine.details.as_mut().unwrap().cpu.as_mut().unwrap();
    let core = cpu.core.as_mut().unwrap();
    (core.levels[3].mixes.iter_mut()).for_each(|mix| mix.cycles = Cycles(10.0));
    core.columns = Some(ColumnWalks {
        page_bytes: 4096,
        memory: walk(256, 26.0, 18.0),
        // The first was disturbed.
        cached: vec![
            walk(100, 9.0, 9.0),
            walk(1000, 1.0, 1.0),
            walk(4000, 30.0, 20.0),
        ],
    });
    Hierarchy::from_probe(&machine).unwrap()
}

fn predicted(text: &str, [m, n]: [i64; 2], options: Options) -> Prediction {
    let (loops, core) = (outline(text, m, n), [in_core(16.0, 8.0)]);
    predict(&loops, &machine(), &core, &options, &mut || false).unwrap()
}

/// What leaps add to eight passes.
fn added(text: &str, sizes: [i64; 2]) -> f64 {
    let prediction = predicted(text, sizes, by(LayersAndMargins));
    prediction.per_line(|ecm| ecm.leaps).0.round()
}

#[test]
fn a_short_column_waits_only_for_its_lines_from_memory() {
    assert_eq!(added(READ_COLUMNS, [200, 200_008]), 26.0 - 10.0);
    assert_eq!(added(WRITE_COLUMNS, [200, 200_008]), 18.0 - 10.0);
    assert_eq!(added(READ_COLUMNS, [200, 1000]), 0.0);
}

#[test]
fn a_column_beyond_the_tlb_misses_it_in_every_pass() {
    for (text, expected) in [
        (READ_COLUMNS, 8.0 * 30.0 + 16.0),
        (WRITE_COLUMNS, 8.0 * 20.0 + 8.0),
    ] {
        for predictor in [LayersAndMargins, Simulator] {
            let prediction = predicted(text, [5000, 5000], by(predictor));
            let cycles = prediction.per_line(|ecm| ecm.single()).0;
            assert_eq!(
                (cycles.round(), prediction.limiter),
                (expected, Limiter::Leaps)
            );
        }
    }
}

#[test]
fn rows_components_and_whole_records_are_streams() {
    let components = "a:8:M,N | i=0..N-1 { q=0..M-1 { a[q,i] } }";
    let records = "a:8:N,M | i=0..N-1 { q=0..M-1 { a[i,q] } }";
    let members = "a:8:N,M | i=0..N-1 { a[i,0] a[i,10] a[i,20] a[i,30] }";
    assert_eq!(added(STAR_3D, [500, 500]), 0.0);
    assert_eq!(added(components, [19, 10_000_008]), 0.0);
    assert_eq!(added(records, [40, 10_000_000]), 0.0);
    assert_eq!(added(members, [40, 10_000_000]), 0.0);
    assert!(added("a:8:N,M | i=0..N-1 { a[i,0] }", [40, 10_000_000]) > 100.0);
}

#[test]
fn an_interchange_gains_the_leaps_and_blocks_gain_the_misses_of_the_tlb() {
    let options = Options {
        advice: true,
        ..by(LayersAndMargins)
    };
    let of = |text| predicted(text, [5000, 5000], options);
    let by_rows = of("a:8:M,N | j=0..M-1 { i=0..N-1 { a[j,i] } }");
    assert!(of(READ_COLUMNS).time / by_rows.time > 10.0);
    let block = of(TRANSPOSE).advice.remove(0);
    assert!(matches!(block.change, Change::Block { size: ..2000, .. }) && block.gain > 4.0);
}
