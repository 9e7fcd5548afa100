//! Fused steps on a CPU give the bits of plain steps.

use fastrand::Rng;
use kernroof_codegen::cpu::Diamonds;
use kernroof_ir::Layout;
use kernroof_schedule::{Space, Stepping};

use super::rules::Problem;
use super::{on_all_cores, seeds};
use crate::buffer::Buffer;
use crate::choice::Runner;
use crate::iterate::Job;
use crate::iterate::choose::with_space;
use crate::{Arguments, Executable, Options, Place};

/// Runs a random rule with each of the tiles that `choose` gives, and says whether any fitted.
fn check(seed: u64, choose: impl FnOnce(Job, u64, &mut Rng) -> Vec<Diamonds>) -> bool {
    let mut random = Rng::with_seed(seed);
    let mut problem = Problem::draw(&mut random, [&[900], &[40, 90], &[14, 18, 36]]);
    if seed % 4 > 1 {
        problem = problem.reducing();
    }
    let mut buffer = Buffer::new(Place::Host, problem.memory.len(), 0).unwrap();
    let moved = |layout: &Layout| Layout {
        address: layout.address + buffer.address(),
        ..layout.clone()
    };
    let arguments = &Arguments {
        layouts: problem.layouts.iter().map(moved).collect(),
        scalars: Vec::new(),
        place: Place::Host,
    };
    let options = Options {
        threads: Some(random.usize(1..6)),
        ..Options::default()
    };
    let executable = Executable::new(problem.kernel.clone(), options);
    let executable = executable.with_borders(&problem.borders).unwrap();
    let job = Job::new(&executable, arguments, &problem.rotation);
    let steps = random.u64(1..12);
    let (expected, mut any) = (problem.stepped(steps), false);
    for diamonds in choose(job, steps, &mut random) {
        buffer.write(&problem.memory).unwrap();
        // SAFETY: the arrays lie in the buffer.
        let done =
            unsafe { Runner::new(Stepping::Diamonds(diamonds)).advance(job, steps) }.unwrap();
        let expected = if done == 0 {
            &problem.memory
        } else {
            &expected
        };
        assert!(
            buffer.read().unwrap() == *expected,
            "seed {seed}, {done} of {steps} steps of {diamonds:?}\n{:?}\n{:?}",
            (&problem.rotation, &problem.borders),
            problem.layouts
        );
        any |= done > 0;
    }
    any
}

#[test]
fn any_tiles_on_any_threads_give_the_bits_of_plain_steps() {
    let draw = |random: &mut Rng| Diamonds {
        axis: random.usize(..3),
        tiles: random.i64(1..5),
        rise: random.i64(1..5),
        block: [4, 6, 60].map(|most| random.i64(-most..most).max(0)),
        threads: random.usize(1..6),
        resident: random.u8(..4) == 0,
    };
    on_all_cores(seeds(5000, 24), |seed| {
        check(seed, |_, _, random| (0..60).map(|_| draw(random)).collect())
    });
}

#[test]
fn the_models_tiles_give_the_bits_of_plain_steps() {
    on_all_cores(seeds(6000, 8), |seed| {
        check(seed, |job, steps, _| {
            let found = with_space(job, steps, |space| Ok(space.others())).unwrap();
            let tiles = found.iter().map(|candidate| match candidate.schedule {
                Stepping::Diamonds(diamonds) => diamonds,
                other => panic!("{other} on a CPU"),
            });
            tiles.collect()
        })
    });
}
