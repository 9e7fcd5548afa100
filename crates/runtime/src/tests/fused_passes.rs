//! A CPU's passes give the interpreter's bits: over parts of a step, with reductions, with temporaries
//! that stay in the caches, on the colours of a chequerboard, and with outputs that take turns.

use fastrand::Rng;
use kernroof_codegen::cpu::Diamonds;
use kernroof_ir::{ArrayId, Border, Kernel, Layout, Loop, Op, Reduction};
use kernroof_schedule::Stepping;

use super::programs::Case;
use super::stage_author::{Author, TYPE, range};
use super::{on_all_cores, seeds};
use crate::choice::Runner;
use crate::iterate::Job;
use crate::iterate::run::Run;
use crate::levels::Passes;
use crate::{Executable, Place};

/// A field and the offsets at which it is read.
type Read = (usize, Vec<i64>);

/// Each target from its reads, one after the other.
fn author_of(targets: &[(usize, Vec<Read>)]) -> Author {
    let mut author = Author::new();
    for (target, reads) in targets {
        let mut sum = author.body.integer(TYPE, 1);
        for (field, offsets) in reads {
            let cell = author.cell(*field, offsets);
            let term = author.body.add(Op::Load(cell), TYPE);
            sum = author.mix(sum, term);
        }
        let own = author.cell(*target, &vec![0; reads[0].1.len()]);
        author.body.add(Op::Store(own, sum), TYPE);
    }
    author
}

fn all_cells(shape: &[i64]) -> Vec<Loop> {
    shape.iter().map(|&length| range(0, length, 1)).collect()
}

fn nearby(random: &mut Rng, field: usize, axes: usize, reach: i64) -> Read {
    (
        field,
        (0..axes).map(|_| random.i64(-reach..=reach)).collect(),
    )
}

/// With the first axis slowest.
fn row_major(random: &mut Rng, stages: Vec<Kernel>, shape: &[i64], border: Border) -> Case {
    let bordered = |kernel| Executable::new(kernel, Default::default()).with_borders(&[border]);
    let stages = stages.into_iter().map(|kernel| bordered(kernel).unwrap());
    let mut case = Case::of(random, stages.collect(), shape);
    case.settings.swap = Default::default();
    for layout in case.layouts.iter_mut().filter(|own| own.shape == shape) {
        *layout = Layout::row_major(layout.address, shape, TYPE.size());
    }
    case.settings.count = random.u64(2..6);
    case
}

fn any_tiles(random: &mut Rng) -> Diamonds {
    Diamonds {
        axis: random.usize(..3),
        tiles: random.i64(1..4),
        rise: random.i64(1..6),
        block: [4, 6, 60].map(|most| random.i64(-most..most).max(0)),
        threads: random.usize(1..5),
        resident: random.u8(..4) == 0,
    }
}

/// What a case's runs have shown.
#[derive(Default)]
struct Seen {
    /// The parts of each pass that has run.
    passes: Vec<std::ops::Range<usize>>,
    /// The most bytes of a temporary that a run has left alone.
    untouched: usize,
}

/// Runs a case in many `tiles`, and compares all but its temporaries.
fn check(seed: u64, case: &Case, mut tiles: impl FnMut() -> Diamonds) -> Seen {
    let ((mut buffer, arguments), expected) = (case.at(Place::Host), case.interpreted());
    let (job, steps) = (
        case.linked.job(&arguments, &case.settings),
        case.settings.count,
    );
    // SAFETY: the arrays lie in the buffer.
    let (mut passes, mut seen) = (
        unsafe { job.find_passes(u64::MAX) }.unwrap(),
        Seen::default(),
    );
    let is_whole = matches!(passes, Passes::Whole(_));
    let all = match &mut passes {
        Passes::Whole(levels) => std::slice::from_mut(&mut **levels),
        Passes::Within(all, _) => &mut all[..],
    };
    all.iter_mut()
        .for_each(|levels| levels.room = seed as i64 % 9);
    for _ in 0..12 {
        let levels = all.first().filter(|_| is_whole);
        let (mut run, mut whole) = (Run::new(Job { levels, ..job }).unwrap(), Runner::Plain);
        for own in &*all {
            let (runner, levels) = (Runner::new(Stepping::Diamonds(tiles())), Some(own));
            let fits = runner.compile(Job { levels, ..job }).unwrap().is_some();
            if fits && !seen.passes.contains(&own.parts) {
                seen.passes.push(own.parts.clone());
            }
            if is_whole {
                whole = runner;
            } else {
                run.fuse_within(own, &runner).unwrap();
            }
        }
        buffer.write(&case.memory).unwrap();
        // SAFETY: the arrays lie in the buffer.
        unsafe { run.advance(&whole, steps) }.unwrap();
        let mut found = buffer.read().unwrap();
        for temporary in &case.settings.temporaries {
            let bytes = case.span(*temporary);
            let pairs = found[bytes.clone()]
                .chunks(4)
                .zip(case.memory[bytes.clone()].chunks(4));
            seen.untouched = seen
                .untouched
                .max(4 * pairs.filter(|(a, b)| a == b).count());
            found[bytes.clone()].copy_from_slice(&expected[bytes]);
        }
        assert!(found == expected, "seed {seed}");
    }
    seen
}

fn array(case: &Case, name: &str) -> ArrayId {
    let mut arrays = case.linked.whole().kernel().arrays.iter();
    ArrayId(arrays.position(|array| array.name == name).unwrap())
}

#[test]
fn random_steps_with_reductions_run_in_passes() {
    on_all_cores(seeds(8100, 8), |seed| {
        let random = &mut Rng::with_seed(seed);
        let case = Case::draw(random, true);
        !check(seed, &case, || any_tiles(random)).passes.is_empty()
    });
}

#[test]
fn a_pass_ends_where_a_result_is_read_or_cells_have_an_order() {
    let (shape, random) = ([30, 40], &mut Rng::with_seed(0));
    let stage = |letter: char, number: usize| {
        let (own, other) = (number % 2, 1 - number % 2);
        let behind = if letter == 'o' { own } else { other };
        let mut author = author_of(&[(own, vec![(other, vec![1, 0]), (behind, vec![0, -1])])]);
        let cell = author.cell(2, &[0, 0]);
        let mut value = author.body.add(Op::Load(cell.clone()), TYPE);
        if letter == 'u' {
            let result = author.scalar("total", TYPE, kernroof_ir::Meaning::Value);
            value = author.mix(value, result);
        }
        let source = author.cell(other, &[0, 0]);
        let term = author.body.add(Op::Load(source), TYPE);
        value = author.mix(value, term);
        author.body.add(Op::Store(cell, value), TYPE);
        if let Some(at) = "sm".find(letter) {
            let (kind, total) = (
                [Reduction::Sum, Reduction::Max][at],
                author.array("total", 0),
            );
            author.body.add(Op::Reduce(kind, total, value), TYPE);
        }
        author.finish(vec![range(1, shape[0] - 1, 1), range(1, shape[1] - 1, 1)])
    };
    // Stages are plain, ordered, or sum into, maximise or use a result.
    for (letters, expected) in [
        ("psps", vec![[0, 4]]),
        ("ppopp", vec![[0, 2], [3, 5]]),
        ("psup", vec![[0, 2], [2, 4]]),
        ("upm", vec![[0, 3]]),
        ("psmp", vec![[0, 2], [2, 4]]),
    ] {
        let stages = letters
            .chars()
            .zip(0..)
            .map(|(letter, number)| stage(letter, number));
        let case = row_major(random, stages.collect(), &shape, Border::Fixed);
        let tiles = || Diamonds {
            axis: 0,
            ..any_tiles(random)
        };
        let passes = check(0, &case, tiles).passes.into_iter();
        let mut found = Vec::from_iter(passes.map(|parts| [parts.start, parts.end]));
        found.sort_unstable();
        assert_eq!(found, expected, "{letters}");
    }
}

#[test]
fn temporaries_keep_to_a_few_planes_of_a_wide_tile() {
    on_all_cores(seeds(8200, 4), |seed| {
        let random = &mut Rng::with_seed(seed);
        let shape = [&[400, 20][..], &[300, 3, 10]][seed as usize % 2];
        let (axes, reach) = (shape.len(), random.i64(1..3));
        let mut stages = Vec::from_iter([(1, 0), (2, 1), (0, 2)].map(|(target, source)| {
            let mut reads = Vec::from_iter((0..3).map(|_| nearby(random, source, axes, reach)));
            reads.push((usize::from(target == 0 && random.bool()), vec![0; axes]));
            reads.push((source, [vec![reach], vec![0; axes - 1]].concat()));
            author_of(&[(target, reads)]).finish(all_cells(shape))
        }));
        // A stage that cannot be fused makes a pass of each step.
        let mut ordered = vec![0; axes];
        ordered[0] = 1;
        let ordered = author_of(&[(0, vec![(0, ordered)])]).finish(all_cells(shape));
        stages.extend((seed % 4 > 1).then_some(ordered));
        let mut case = row_major(random, stages, shape, Border::Periodic);
        case.settings.temporaries = vec![array(&case, "f1"), array(&case, "f2")];
        let tiles = || Diamonds {
            axis: 0,
            rise: [3, 3, 4, 6][random.usize(..4)],
            block: [random.i64(1..5), 0, 0],
            ..any_tiles(random)
        };
        let bytes = shape.iter().product::<i64>() as usize * TYPE.size();
        assert!(
            check(seed, &case, tiles).untouched > bytes / 8,
            "seed {seed}"
        );
        true
    });
}

#[test]
fn the_colours_of_a_chequerboard_are_levels() {
    on_all_cores(seeds(8300, 2), |seed| {
        let random = &mut Rng::with_seed(seed);
        let shape = [random.i64(30..40), random.i64(70..90)];
        let stages = [[1, 1], [2, 2], [1, 2], [2, 1]].map(|first| {
            let around = [[1, 0], [-1, 0], [0, 1], [0, -1], [0, 0]].map(|at| (0, at.to_vec()));
            let reads = [&around[..], &[(1, vec![0, 0])]].concat();
            let cells = [0, 1].map(|axis| range(first[axis], shape[axis] - 1, 2));
            author_of(&[(0, reads)]).finish(cells.into())
        });
        let case = row_major(random, stages.into(), &shape, Border::Fixed);
        let passes = check(seed, &case, || any_tiles(random)).passes;
        assert_eq!(Vec::from_iter(passes.iter().map(|parts| parts.len())), [4]);
        true
    });
}

#[test]
fn outputs_whose_streams_share_a_cache_set_keep_their_order() {
    on_all_cores(seeds(8400, 3), |seed| {
        let (random, shape) = (&mut Rng::with_seed(seed), [8, 1024]);
        let stages = [0, 4].map(|first| {
            let target = |target: usize| {
                let others = (0..4).map(|other| nearby(random, 4 - first + other, 2, 2));
                let mut reads = Vec::from_iter(others);
                // In place, perhaps from another output before or after that is stored.
                let own = if random.bool() {
                    target
                } else {
                    first + random.usize(..4)
                };
                reads.extend((seed % 3 > 0).then_some((own, vec![0, 0])));
                (target, reads)
            };
            author_of(&Vec::from_iter((first..first + 4).map(target))).finish(all_cells(&shape))
        });
        let case = row_major(random, stages.into(), &shape, Border::Periodic);
        let tiles = || Diamonds {
            axis: 2,
            ..any_tiles(random)
        };
        !check(seed, &case, tiles).passes.is_empty()
    });
}

#[test]
fn tiles_give_each_step_its_own_tapes() {
    on_all_cores(seeds(8500, 6), |seed| {
        let random = &mut Rng::with_seed(seed);
        let case = super::stages::draw_taped(random);
        let (buffer, arguments) = case.at(Place::Host);
        let job = Job {
            temporaries: &[],
            ..case.job(&arguments)
        };
        // SAFETY: the arrays lie in the buffer.
        let Passes::Whole(levels) = unsafe { job.find_passes(u64::MAX) }.unwrap() else {
            return false;
        };
        let (job, steps) = (
            Job {
                levels: Some(&levels),
                ..job
            },
            case.settings.count,
        );
        let taken = (0..12).map(|_| {
            let runner = Runner::new(Stepping::Diamonds(any_tiles(random)));
            // SAFETY: the arrays lie in the buffer.
            unsafe { runner.advance(job, steps) }.unwrap()
        });
        let has_run = taken.into_iter().any(|taken| taken == steps);
        assert!(
            !has_run || buffer.read().unwrap() == case.interpreted(),
            "seed {seed}"
        );
        has_run
    });
}
