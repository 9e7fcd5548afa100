//! A sum of floats that no stage reads has one value in all tiles, close to the interpreter's.

use fastrand::Rng;
use kernroof_ir::{ArrayId, Binary, Border, Constant, Kernel, Op, Reduction, Type};

use super::programs::{Case, GHOST, advance_with_pause, any_diamonds, in_any_layout, sweep};
use super::stage_author::{Author, TYPE, range};
use super::{on_all_cores, seeds};
use crate::Place;
use crate::iterate::Job;
use crate::levels::Passes;

/// It sums the low bits of a neighbour, which makes every term count, and perhaps writes a field.
fn summing(random: &mut Rng, shape: &[i64], borders: &[Border]) -> Kernel {
    let mut author = Author::new();
    let offsets = Vec::from_iter(shape.iter().map(|_| random.i64(-1..=1)));
    let neighbour = author.cell(0, &offsets);
    let value = author.read(Op::Load(neighbour));
    if random.bool() {
        let own = author.cell(1, &vec![0; shape.len()]);
        author.store(own, value);
    }
    let mask = author.body.integer(TYPE, 0xffff);
    let low = author.body.binary(Binary::And, value, mask);
    let (term, total) = (
        author.body.convert(low, Type::Float32),
        author.array("total", 0),
    );
    author.kernel.arrays[total.0].element = Type::Float32;
    (author.body).add(Op::Reduce(Reduction::Sum, total, term), Type::Float32);
    let cells = |(&length, &border): (&i64, &Border)| match border {
        Border::Fixed => range(GHOST + 1, length - GHOST, random.i64(1..3)),
        _ => range(1, length, 1),
    };
    author.finish(shape.iter().zip(borders).map(cells).collect())
}

/// With the bytes of the sum, which starts at zero.
fn draw(random: &mut Rng) -> (Case, std::ops::Range<usize>) {
    let shape = [&[44, 100][..], &[24, 26, 40]][random.usize(..2)];
    let kinds = [
        Border::Fixed,
        Border::Periodic,
        super::closed_border(random),
    ];
    let borders = Vec::from_iter(shape.iter().map(|_| kinds[random.usize(..3)]));
    let stage = |number: usize| {
        let kernel = if number == 0 {
            sweep(random, shape, &borders, false)
        } else {
            summing(random, shape, &borders)
        };
        in_any_layout(random, kernel, &borders)
    };
    let stages = Vec::from_iter([1, 0, 1].map(stage));
    let mut case = Case::of(random, stages, shape);
    let mut arrays = case.linked.whole().kernel().arrays.iter();
    let total = case.span(ArrayId(
        arrays.position(|array| array.name == "total").unwrap(),
    ));
    case.memory[total.clone()].fill(0);
    (case, total)
}

#[test]
fn a_watched_sum_is_the_same_in_any_tiles_and_the_fields_have_the_interpreters_bits() {
    on_all_cores(seeds(8500, 6), |seed| {
        let random = &mut Rng::with_seed(seed);
        let (case, total) = draw(random);
        let ((mut buffer, arguments), mut expected) = (case.at(Place::Host), case.interpreted());
        let (job, steps) = (
            case.linked.job(&arguments, &case.settings),
            case.settings.count,
        );
        // SAFETY: the arrays lie in the buffer.
        let Passes::Whole(levels) = unsafe { job.find_passes(u64::MAX) }.unwrap() else {
            panic!("seed {seed} has no pass of whole steps");
        };
        let sum = |memory: &[u8]| Constant::read(Type::Float32, &memory[total.clone()]).to_float();
        let (levels, mut tilings) = (Some(&*levels), 0);
        for _ in 0..100 {
            let (diamonds, pause) = (any_diamonds(random), random.u64(..steps));
            buffer.write(&case.memory).unwrap();
            // SAFETY: the arrays lie in the buffer.
            if unsafe { advance_with_pause(Job { levels, ..job }, diamonds, pause, steps) } == 0 {
                continue;
            }
            let found = buffer.read().unwrap();
            if tilings == 0 {
                assert!(
                    (sum(&found) / sum(&expected) - 1.0).abs() < 2e-6,
                    "seed {seed}"
                );
                expected[total.clone()].copy_from_slice(&found[total.clone()]);
            }
            assert!(found == expected, "seed {seed}, {diamonds:?}");
            tilings += 1;
        }
        tilings > 1
    });
}
