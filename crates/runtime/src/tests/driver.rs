//! `iterate` gives the bits of the interpreter's steps, under any borders.

use std::ops::ControlFlow;

use fastrand::Rng;
use kernroof_codegen::Sweep;
use kernroof_codegen::gpu::{Schedule, generate, generate_shell};
use kernroof_ir::Rotation;
use kernroof_units::Seconds;

use super::rules::Problem;
use super::{emulator, first_gpu, on_all_cores, seeds};
use crate::buffer::Buffer;
use crate::{Arguments, Check, Effort, Executable, Place, Target};

const SMALL: [&[i64]; 3] = [&[90], &[14, 50], &[7, 9, 24]];
/// Large enough for threads, and for a GPU to split off the shell.
const LARGE: [&[i64]; 3] = [&[600_000], &[900, 900], &[90, 90, 120]];

/// Calls `run` with a random rule, and checks as many steps as it returns.
fn check(
    (seed, longest): (u64, [&[i64]; 3]),
    place: Place,
    run: impl FnOnce(&Executable, &Arguments, &Rotation, &mut Rng) -> u64,
) -> bool {
    let mut random = Rng::with_seed(seed);
    let problem = Problem::draw(&mut random, longest);
    let mut buffer = Buffer::new(place, problem.memory.len(), 0).unwrap();
    buffer.write(&problem.memory).unwrap();
    let arguments = Arguments {
        layouts: problem.layouts_at(buffer.address(), seed % 2 == 1),
        scalars: Vec::new(),
        place,
    };
    let plain = Executable::new(problem.kernel.clone(), Default::default());
    let executable = plain.with_borders(&problem.borders).unwrap();
    let lists = Vec::from_iter(problem.rotation.cycles().iter().map(|cycle| {
        let mut names = Vec::from_iter(
            cycle
                .iter()
                .map(|array| &problem.kernel.arrays[array.0].name),
        );
        names.rotate_left(random.usize(..cycle.len()));
        names
    }));
    let swap = executable.swap(&lists).unwrap();
    let steps = run(&executable, &arguments, &swap, &mut random);
    let difference = problem.difference(steps, buffer.read().unwrap());
    assert_eq!(
        difference,
        None,
        "seed {seed}, {steps} steps\n{:?}\n{:?}",
        (&problem.rotation, &problem.borders),
        problem.layouts
    );

    let mut owners = Vec::from_iter(0..problem.layouts.len());
    problem.rotation.rotate(&mut owners, steps);
    let newest = problem
        .rotation
        .cycles()
        .iter()
        .map(|cycle| owners[cycle[cycle.len() - 2].0]);
    assert_eq!(swap.holders(steps), Vec::from_iter(newest));
    true
}

fn iterate(case: (u64, [&[i64]; 3]), place: Place, steps: std::ops::Range<u64>) -> bool {
    check(case, place, |executable, arguments, swap, random| {
        let steps = random.u64(steps);
        // SAFETY: the arrays lie in the check's buffer.
        let taken =
            unsafe { executable.iterate(arguments, swap, steps, |_| ControlFlow::Continue(())) };
        assert_eq!(taken.unwrap(), steps);
        steps
    })
}

fn tune_and_iterate(seed: u64, place: Place) -> bool {
    check((seed, SMALL), place, |executable, arguments, swap, _| {
        let effort = Effort {
            steps: Some(12),
            budget: Seconds(1.0),
        };
        // SAFETY: the arrays lie in the check's buffer.
        unsafe {
            let tuning = executable
                .tune(arguments, swap, &effort, || false)
                .unwrap()
                .unwrap();
            assert!(
                tuning
                    .trials
                    .iter()
                    .all(|trial| trial.check != Check::Different),
                "{tuning}"
            );
            executable
                .iterate(arguments, swap, 13, |_| ControlFlow::Continue(()))
                .unwrap()
        }
    })
}

#[test]
fn iterating_on_the_cpu_gives_the_interpreters_bits() {
    on_all_cores(seeds(5000, 24), |seed| {
        iterate((seed, SMALL), Place::Host, 0..14)
    });
}

#[test]
fn threads_share_the_cells_near_a_border() {
    let longest: [&[i64]; 3] = [&[40_000], &[200, 250], &[30, 40, 50]];
    on_all_cores(seeds(5500, 4), |seed| {
        iterate((seed, longest), Place::Host, 1..3)
    });
}

#[test]
fn tuning_on_the_cpu_leaves_the_arrays_and_later_results_as_they_were() {
    on_all_cores(seeds(6000, 2), |seed| tune_and_iterate(seed, Place::Host));
}

#[test]
#[ignore = "needs a GPU"]
fn every_gpu_iteration_gives_the_interpreters_bits_needing_gpu() {
    let gpu = first_gpu();
    let place = Place::Gpu(gpu);
    on_all_cores(seeds(7000, 32), |seed| iterate((seed, SMALL), place, 0..30));
    // So many plain steps are replayed as a graph.
    on_all_cores(seeds(7500, 8), |seed| {
        iterate((seed, [&[40], &[6, 9], &[3, 4, 5]]), place, 400..600)
    });
    on_all_cores(seeds(8000, 8), |seed| iterate((seed, LARGE), place, 1..2));
    on_all_cores(seeds(8500, 4), |seed| tune_and_iterate(seed, place));
}

#[test]
fn emulated_tiles_across_the_borders_make_a_whole_step() {
    let mut tiled = 0;
    for seed in seeds(9200, 30) {
        check((seed, SMALL), Place::Host, |executable, arguments, _, _| {
            let call = executable.stage_calls(arguments).next().unwrap();
            let emulate = |sweep: &Sweep, schedule| {
                if kernroof_cuda::Nvrtc::get().is_ok() {
                    kernroof_toolchain::compile_cuda(&generate(sweep, schedule).0.source, (9, 0))
                        .unwrap();
                }
                emulator::run(sweep, schedule, arguments);
            };
            let ran = !call.borders.is_empty()
                && call
                    .with_shell(Target::Gpu, |shell, _| {
                        Ok(Schedule::across_borders(shell, emulate))
                    })
                    .unwrap()
                    .is_some();
            tiled += u64::from(ran);
            ran.into()
        });
    }
    assert!(tiled >= 4, "only {tiled} cases had tiles");
}

#[test]
fn the_emulated_shell_and_the_inner_cells_make_a_whole_step() {
    on_all_cores(seeds(9000, 10), |seed| {
        check(
            (seed, SMALL),
            Place::Host,
            |executable, arguments, _, random| {
                let stage = &executable.plan(arguments).unwrap().stages[0];
                let call = executable.stage_calls(arguments).next().unwrap();
                let is_whole = random.bool();
                if !is_whole || call.borders.is_empty() {
                    // SAFETY: the arrays lie in the check's buffer.
                    unsafe {
                        stage
                            .inner()
                            .run(executable.backends(), stage.inner_call(call))
                    }
                    .unwrap();
                }
                if call.borders.is_empty() {
                    return 1;
                }
                let arrays = arguments.layouts.iter().zip(&executable.kernel().arrays);
                let spans = Vec::from_iter(
                    arrays.map(|(layout, array)| layout.addresses(array.element.size())),
                );
                let emulated = call.with_shell(Target::Gpu, |shell, margins| {
                    let all = vec![[i64::MAX, 0]; margins.len()];
                    let blocks = shell.blocks(if is_whole { &all } else { margins });
                    if !blocks.is_empty() {
                        let (program, grid) = generate_shell(shell, &blocks);
                        if kernroof_cuda::Nvrtc::get().is_ok() {
                            kernroof_toolchain::compile_cuda(&program.source, (9, 0))?;
                        }
                        let calls = [(arguments.clone(), program.layout_words.clone())];
                        emulator::launch((&program, grid, None), &spans, &calls);
                    }
                    Ok(1)
                });
                emulated.unwrap()
            },
        )
    });
}
