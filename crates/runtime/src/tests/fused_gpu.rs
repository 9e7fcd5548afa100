//! Fused passes give the bits of plain steps: emulated, and on a GPU.

use std::ops::Range;

use fastrand::Rng;
use kernroof_codegen::Rule;
use kernroof_codegen::gpu::fused::{Pass, Pipeline};
use kernroof_codegen::gpu::partials::{Folding, generate_fold};
use kernroof_ir::{ArrayId, Rotation};
use kernroof_model::gpu::Fusion;
use kernroof_schedule::Stepping;

use super::rules::Problem;
use super::{emulator, first_gpu, on_all_cores, seeds};
use crate::buffer::Buffer;
use crate::choice::Runner;
use crate::iterate::Job;
use crate::iterate::gpu::{Route, depths};
use crate::{Arguments, Executable, Place};

/// One with a small tile, and one of these `depths`.
pub(super) fn draw_pipeline(random: &mut Rng, rule: &Rule, depths: Range<i64>) -> Option<Pipeline> {
    let has_y = rule.sweep().order().len() == 3;
    let draw = |_| Pipeline {
        depth: random.i64(depths.start..depths.end.min(depths.start + if has_y { 2 } else { 4 })),
        lanes: 1 << random.u32(0..3),
        rows: if has_y { random.i64(1..4) } else { 1 },
        across: if has_y { 4 << random.u32(0..3) } else { 32 },
        threads: if has_y { 32 * random.i64(1..4) } else { 32 },
        resident_blocks: 1,
        queued: random.choice([0, 1, 2, 4]).unwrap(),
        prefetch: random.i64(0..3),
        is_snug: random.bool(),
    };
    let pipelines = Vec::from_iter((0..50).map(draw));
    let is_quick = |pass: Pass| {
        let mut sizes = pass.tiling.size.iter().zip(pass.tiling.stored);
        sizes.all(|(&all, own)| all <= 3 * own)
    };
    (pipelines.into_iter()).find(|&pipeline| Pass::new(rule, pipeline).is_some_and(is_quick))
}

/// Calls `run` with a random rule and a small tile, and checks as many steps as it returns. The
/// buffer has spare room from the given address on.
fn check(seed: u64, place: Place, run: impl FnOnce(Job, Fusion, u64, &mut Rng) -> u64) -> bool {
    let mut random = Rng::with_seed(seed);
    let mut problem = Problem::draw(&mut random, [&[400], &[30, 230], &[22, 36, 56]]);
    if seed % 4 > 1 {
        problem = problem.reducing();
    }
    let used = problem.memory.len();
    let spare = used + (1 << 20);
    let mut buffer = Buffer::new(place, used + spare, 0).unwrap();
    buffer
        .write(&[problem.memory.clone(), vec![0; spare]].concat())
        .unwrap();
    let arguments = &Arguments {
        layouts: problem.layouts_at(buffer.address(), seed % 2 == 1),
        scalars: Vec::new(),
        place,
    };
    let executable = &Executable::new(problem.kernel.clone(), Default::default())
        .with_borders(&problem.borders)
        .unwrap();
    let job = Job::new(executable, arguments, &problem.rotation);
    let found = job.with_rule(|rule, _| Ok(draw_pipeline(&mut random, rule, 2..6)));
    let Some(pipeline) = found.unwrap().flatten() else {
        return false;
    };
    let fusion = Fusion {
        pipeline,
        planes: random.i64(4..40),
    };
    let steps = run(job, fusion, buffer.address() + used as u64, &mut random);
    let difference = problem.difference(steps, buffer.read().unwrap()[..used].to_vec());
    assert_eq!(
        difference,
        None,
        "seed {seed}, {steps} steps of {fusion:?}\n{:?}\n{:?}",
        (&problem.rotation, &problem.borders),
        problem.layouts
    );
    steps > 0
}

/// Runs some passes in the emulator, and gives their steps.
fn emulate(job: Job, Fusion { pipeline, planes }: Fusion, mut spare: u64) -> u64 {
    let depth = pipeline.depth as u64;
    let is_even = |passes: &u64| {
        depths(job.rotation, depth, passes * depth) == [(depth + 1, 0), (depth, *passes)]
    };
    let passes = (2..).find(is_even).unwrap();
    let size = |at: usize| job.executable.kernel().arrays[at].element.size();
    let mut spans = Vec::from_iter(
        (job.arguments.layouts.iter().enumerate()).map(|(at, layout)| layout.addresses(size(at))),
    );
    let mut route = Route::new(job, |bytes, like| {
        let start = spare.next_multiple_of(128) + like % 128;
        spare = start + bytes as u64;
        spans.push(start..spare);
        Ok(start)
    })
    .unwrap();
    let mut calls = Vec::from_iter((0..passes).map(|_| route.next(depth, planes)));
    let mut emulate = |rule: &Rule| {
        let (pass, sweep) = (Pass::new(rule, pipeline).unwrap(), rule.sweep());
        let (code, grid, mut folds) = (pass.generate(), pass.grid(planes), Vec::new());
        if sweep.reduces() {
            let folding = Folding::new(sweep.body(), grid, 32);
            for (arguments, words) in &mut calls {
                let scratch = spare.next_multiple_of(8);
                spare = scratch + folding.scratch_bytes();
                spans.push(scratch..spare);
                words.push(scratch as i64);
                let launches = folding.launches(scratch);
                folds.extend(
                    launches.map(|(grid, words)| (grid, [(arguments.clone(), words.into())])),
                );
            }
            if kernroof_cuda::Nvrtc::get().is_ok() {
                kernroof_toolchain::compile_cuda(&code.source, (9, 0))?;
            }
        }
        emulator::launch(
            (&code, grid, Some(pass.demand().shared_bytes)),
            &spans,
            &calls,
        );
        for (grid, call) in folds {
            emulator::launch((&generate_fold(sweep), grid, Some(0)), &spans, &call);
        }
        Ok(route.steps)
    };
    job.with_rule(|rule, _| emulate(rule)).unwrap().unwrap()
}

#[test]
fn emulated_fused_passes_give_the_bits_of_plain_steps() {
    on_all_cores(seeds(3000, 6), |seed| {
        check(seed, Place::Host, |job, fusion, spare, _| {
            emulate(job, fusion, spare)
        })
    });
}

#[test]
fn partial_sums_in_tiles_with_ghost_rows_and_columns_give_the_bits_of_plain_steps() {
    let has_all = |job: Job, fusion: Fusion| {
        let code =
            job.with_rule(|rule, _| Ok(Pass::new(rule, fusion.pipeline).unwrap().generate()));
        let source = code.unwrap().unwrap().source;
        ["_lead", "&& !is_inside", "(ghost_rows >>", "_columns["]
            .iter()
            .all(|part| source.contains(part))
    };
    let is_checked = |&seed: &u64| {
        check(seed, Place::Host, |job, fusion, spare, _| {
            if has_all(job, fusion) {
                emulate(job, fusion, spare)
            } else {
                0
            }
        })
    };
    let wanted = seeds(0, 1).count();
    assert_eq!(
        (5039..5039 + 600 * wanted as u64)
            .filter(is_checked)
            .take(wanted)
            .count(),
        wanted
    );
}

#[test]
#[ignore = "needs a GPU"]
fn every_gpu_pipeline_gives_the_bits_of_plain_steps_needing_gpu() {
    let gpu = first_gpu();
    on_all_cores(seeds(4000, 40), |seed| {
        check(seed, Place::Gpu(gpu), |job, fusion, _, random| {
            // SAFETY: the arrays lie in the check's buffer.
            unsafe { Runner::new(Stepping::Pipeline(fusion)).advance(job, random.u64(2..20)) }
                .unwrap()
        })
    });
}

#[test]
fn passes_end_in_the_arrays_that_plain_steps_end_in() {
    for levels in [&[2][..], &[3], &[2, 3], &[4]] {
        let cycles = levels
            .iter()
            .map(|&length| (0..length).map(ArrayId).collect())
            .collect();
        let rotation = Rotation::new(cycles, |_| false).unwrap();
        for (most, steps) in (3..14).flat_map(|most| (0..200).map(move |steps| (most, steps))) {
            let all = depths(&rotation, most, steps);
            let (passes, done) = (
                all[0].1 + all[1].1,
                all[0].0 * all[0].1 + all[1].0 * all[1].1,
            );
            assert!(
                all.iter()
                    .all(|&(depth, passes)| depth <= most || passes == 0)
                    && done <= steps
            );
            assert!(
                levels
                    .iter()
                    .all(|&length| done % length as u64 == passes % 2)
                    && (passes % 2 == 0 || levels == [2])
            );
            assert!(
                steps < 30 || most < 6 || steps - done < levels.iter().product::<usize>() as u64
            );
        }
    }
}
