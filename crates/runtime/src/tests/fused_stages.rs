//! Passes through the stages of random programs give the interpreter's bits: emulated, and on a GPU.

use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use kernroof_codegen::gpu::fused::{Pass, Pipeline};
use kernroof_codegen::gpu::staged::{Passes, Patching};
use kernroof_ir::{ArrayId, Border, Constant, Kernel, Layout, Meaning, Op, Reduction};
use kernroof_model::gpu::Fusion;
use kernroof_schedule::{Patched, Stepping};

use super::fused_gpu::draw_pipeline;
use super::programs::{Case, list};
use super::stage_author::{Author, TYPE, range};
use super::stages::{draw, draw_taped};
use super::{emulator, first_gpu, on_all_cores, seeds};
use crate::chain::Chain;
use crate::choice::Runner;
use crate::iterate::Job;
use crate::iterate::route::{Route, depths};
use crate::{Executable, Hindrance, Options, Place};

/// The seeds of programs with tapes.
const TAPED: Range<u64> = 1 << 20..2 << 20;

/// Small tiles and patches that fit.
fn draw_schedule(random: &mut Rng, passes: &Passes) -> Option<Patched> {
    let steps = random.u64(1..=if passes.step().order.len() == 3 { 2 } else { 4 });
    let steps = steps.min(passes.most_depth());
    let core = passes.core(steps).filter(|_| random.u8(..6) > 0);
    let fusion = core.as_ref().and_then(|core| {
        let pipeline = core.with_rule(|rule| draw_pipeline(random, rule, 1..2))??;
        let planes = random.i64(4..40);
        Some(Fusion { pipeline, planes })
    });
    let tiles = (core.zip(fusion)).and_then(|(core, own)| core.tiles(own.pipeline, own.planes));
    let threads = if passes.step().order.len() == 3 {
        256
    } else {
        32 * random.i64(2..6)
    };
    let sizes = (random.u32(13..16)..18).map(|power| Patching {
        threads,
        bytes: 1 << power,
    });
    let mut fitting = sizes.filter(|&patching| {
        let work = passes.work(steps, tiles, patching);
        work.is_some_and(|work| work.patches < 200.0)
            && passes.patches(steps, tiles, patching).is_some()
    });
    fitting.next().map(|patching| Patched {
        steps,
        core: fusion,
        patching,
    })
}

/// Calls `run` with a random program, a schedule and the address of spare room. The interpreter takes
/// the plain steps that have to follow those that it returns.
fn check(seed: u64, place: Place, run: impl FnOnce(Job, Patched, u64, &mut Rng) -> u64) -> bool {
    let random = &mut Rng::with_seed(seed);
    let mut case = if TAPED.contains(&seed) {
        draw_taped(random)
    } else {
        draw(random)
    };
    let used = case.memory.len();
    case.memory.resize(2 * used + (4 << 20), 0);
    let (buffer, arguments) = case.at(place);
    let job = case.job(&arguments);
    // SAFETY: the arrays lie in the buffer.
    let Ok(chain) = unsafe { job.find_chain(u64::MAX) }.unwrap() else {
        return false;
    };
    let Some(patched) = draw_schedule(random, &chain.passes) else {
        return false;
    };
    let job = Job {
        chain: Some(&chain),
        ..job
    };
    let steps = run(job, patched, buffer.address() + used as u64, random);

    case.settings.count = steps + chain.passes.plain_steps();
    let mut memory = case.interpreted_from(buffer.read().unwrap(), steps);
    let expected = case.interpreted();
    for span in case.settings.temporaries.iter().map(|&own| case.span(own)) {
        memory[span.clone()].copy_from_slice(&expected[span]);
    }
    let is_same = memory[..used] == expected[..used];
    assert!(is_same, "seed {seed}, {steps} steps of {patched:?}");
    steps > 0
}

/// Takes a few passes, and brings the arrays home itself.
fn emulate(job: Job, patched: Patched, mut spare: u64, random: &mut Rng) -> u64 {
    let (passes, depth) = (&job.chain.unwrap().passes, patched.steps);
    let layouts = &job.arguments.layouts;
    let arrays = addresses(job.executable.kernel(), layouts);
    let mut spans = arrays.clone();
    for step in 1..Case::MOST_STEPS {
        let mut later = job.arguments.clone();
        job.wind(&mut later, step);
        let all = addresses(job.executable.kernel(), &later.layouts);
        spans.extend(job.tapes.iter().map(|tape| all[tape.array.0].clone()));
    }
    let mut allocate = |bytes: &[u8], like: u64| {
        let start = spare.next_multiple_of(128) + like % 128;
        spare = start + bytes.len() as u64;
        spans.push(start..spare);
        // SAFETY: the check's buffer has the room.
        unsafe { std::ptr::copy(bytes.as_ptr(), start as *mut u8, bytes.len()) };
        start
    };
    let bytes = |array: ArrayId| {
        let span = arrays[array.0].clone();
        // SAFETY: the array lies in the check's buffer.
        unsafe { std::slice::from_raw_parts(span.start as *const u8, span.count()) }
    };
    let copies = Vec::from_iter(passes.kept().iter().map(|&array| {
        let junk = vec![7; bytes(array).len()];
        let start = if passes.fills(array) {
            &junk
        } else {
            bytes(array)
        };
        allocate(start, layouts[array.0].address)
    }));
    let core = patched
        .core
        .map(|fusion| (passes.core(depth).unwrap(), fusion));
    let tiles = (core.as_ref()).and_then(|(core, own)| core.tiles(own.pipeline, own.planes));
    let patches = passes.patches(depth, tiles, patched.patching).unwrap();
    let table = Vec::from_iter(patches.table.iter().flat_map(|word| word.to_le_bytes()));
    let table = allocate(&table, 0);
    let flags = patches.flags.map(|offset| table + offset);
    let partials = spare.next_multiple_of(8)..spare + (1 << 18);

    let (mut route, parts) = (Route::new(job, passes, &copies), &job.chain.unwrap().parts);
    for _ in 0..random.u64(1..4) {
        interpret(&route, 0..parts.start);
        let mut scalars = route.scalars(depth);
        for (value, scalar) in scalars[0].iter_mut().zip(&route.program.kernel.scalars) {
            if let Meaning::Reduced(total) = scalar.meaning {
                *value = Constant::read(TYPE, bytes(total));
            }
        }
        let turn = route.turn(&scalars);
        if let Some((core, fusion)) = &core {
            core.with_rule(|rule| {
                let pass = Pass::new(rule, fusion.pipeline).unwrap();
                let (grid, shared_bytes) = (pass.grid(fusion.planes), pass.demand().shared_bytes);
                let code = (&pass.generate(), grid, Some(shared_bytes));
                let call = turn.of_core(fusion.planes, flags);
                emulator::launch_and_fold(rule.sweep(), code, &spans, call, partials.clone());
            });
        }
        if patches.shared_bytes > 0 {
            let code = (
                &passes.generate(patched.patching),
                patches.grid,
                Some(patches.shared_bytes),
            );
            passes.with_sweep(|sweep, _| {
                let call = turn.of_patches(table);
                emulator::launch_and_fold(sweep, code, &spans, call, partials.clone());
            });
        }
        route.end_pass(depth);
        interpret(&route, parts.end..job.parts.len());
        route.move_on(depth);
    }
    for (array, [from, to]) in route.away() {
        // SAFETY: both copies lie in the check's buffer.
        unsafe { std::ptr::copy(from as *const u8, to as *mut u8, bytes(array).len()) };
    }
    route.steps
}

/// Those of each array.
fn addresses(kernel: &Kernel, layouts: &[Layout]) -> Vec<Range<u64>> {
    let arrays = kernel.arrays.iter().zip(layouts);
    Vec::from_iter(arrays.map(|(array, layout)| layout.addresses(array.element.size())))
}

/// Runs some stages of the route's next step on the host.
fn interpret(route: &Route, stages: Range<usize>) {
    let (mut arguments, mut program) = (route.arguments(), route.program.clone());
    (program.stages, program.series) = (program.stages[stages].to_vec(), Vec::new());
    let spans = addresses(&program.kernel, &arguments.layouts);
    let start = spans.iter().map(|span| span.start).min().unwrap();
    let bytes = spans.iter().map(|span| span.end).max().unwrap() - start;
    arguments
        .layouts
        .iter_mut()
        .for_each(|layout| layout.address -= start);
    // SAFETY: all copies lie in the check's buffer.
    let memory = unsafe { std::slice::from_raw_parts_mut(start as *mut u8, bytes as usize) };
    program
        .interpret(memory, &arguments.layouts, &arguments.scalars, 1)
        .unwrap();
}

#[test]
fn emulated_passes_through_stages_give_the_interpreters_bits() {
    on_all_cores(seeds(9000, 8), |seed| check(seed, Place::Host, emulate));
}

#[test]
fn emulated_passes_give_each_step_its_own_tapes() {
    on_all_cores(seeds(TAPED.start, 6), |seed| {
        check(seed, Place::Host, emulate)
    });
}

#[test]
fn a_term_counts_once_where_patches_take_over_some_tiles_of_the_core() {
    let shares_tiles = |job: Job, patched: Patched| {
        let (passes, fusion) = (&job.chain?.passes, patched.core?);
        let tiles = (passes.core(patched.steps)?).tiles(fusion.pipeline, fusion.planes);
        let patches = passes.patches(patched.steps, tiles, patched.patching)?;
        Some(patches.table[patches.flags? as usize / 4..].contains(&0))
    };
    let ran = (9500..9900).filter(|&seed| {
        check(
            seed,
            Place::Host,
            |job, patched, spare, random| match shares_tiles(job, patched) {
                Some(true) => emulate(job, patched, spare, random),
                _ => 0,
            },
        )
    });
    let wanted = seeds(0, 1).count();
    assert_eq!(ran.take(wanted).count(), wanted);
}

#[test]
#[ignore = "needs NVRTC"]
fn passes_through_stages_compile_needing_nvrtc() {
    on_all_cores(seeds(9000, 6), |seed| {
        let mut sources = Vec::new();
        check(seed, Place::Host, |job, patched, _, _| {
            let passes = &job.chain.unwrap().passes;
            let generate = |pipeline: Pipeline| {
                let core = passes.core(patched.steps).unwrap();
                core.with_rule(|rule| Pass::new(rule, pipeline).unwrap().generate())
            };
            sources.extend(patched.core.and_then(|fusion| generate(fusion.pipeline)));
            sources.push(passes.generate(patched.patching));
            0
        });
        for code in &sources {
            kernroof_toolchain::compile_cuda(&code.source, (9, 0)).unwrap();
        }
        !sources.is_empty()
    });
}

#[test]
#[ignore = "needs a GPU"]
fn every_gpu_pass_through_stages_gives_the_interpreters_bits_needing_gpu() {
    let gpu = first_gpu();
    on_all_cores(seeds(0, 80), |number| {
        let seed = [9100, TAPED.start + 100][number as usize % 2] + number / 2;
        check(seed, Place::Gpu(gpu), |job, patched, _, random| {
            let runner = Runner::new(Stepping::Patched(patched));
            // SAFETY: the arrays lie in the check's buffer.
            unsafe { runner.advance(job, random.u64(8..=Case::MOST_STEPS)) }.unwrap()
        })
    });
}

#[test]
fn passes_end_in_the_callers_arrays_and_leave_steps_for_what_they_do_not_store() {
    let mut seen = [false; 2];
    for case in (0..12).map(|seed| draw(&mut Rng::with_seed(seed))) {
        let (_buffer, arguments) = case.at(Place::Host);
        let job = case.linked.job(&arguments, &case.settings);
        // SAFETY: the arrays lie in the buffer.
        let Ok(chain) = unsafe { job.find_chain(u64::MAX) }.unwrap() else {
            continue;
        };
        let (passes, left) = (&chain.passes, chain.passes.plain_steps());
        seen[usize::from(left > 0)] = true;
        for (most, steps) in
            (1..6).flat_map(|most| (1..=Case::MOST_STEPS).map(move |steps| (most, steps)))
        {
            let mut route = Route::new(job, passes, &vec![0; passes.kept().len()]);
            for (depth, count) in depths(passes, most, steps) {
                assert!(depth <= most || count == 0);
                for _ in 0..count {
                    route.end_pass(depth);
                    route.move_on(depth);
                }
            }
            let done = route.steps;
            assert_eq!(route.away().count(), 0);
            assert!(done == 0 || done + left <= steps);
            assert!(done + left + 2 * job.rotation.period() > steps);
        }
    }
    assert_eq!(seen, [true; 2]);
}

/// A stage on a line of 100 cells, or all but its ends. Each field comes with its offset.
fn on_a_line(
    target: (usize, i64),
    sources: &[(usize, i64)],
    ends: i64,
    border: Border,
) -> Arc<Executable> {
    let mut author = Author::new();
    let mut sum = author.body.integer(TYPE, 1);
    for &(field, offset) in sources {
        let cell = author.cell(field, &[offset]);
        let term = author.read(Op::Load(cell));
        sum = author.mix(sum, term);
    }
    let own = author.cell(target.0, &[target.1]);
    author.store(own, sum);
    let kernel = author.finish(vec![range(ends, 100 - ends, 1)]);
    let executable = Executable::new(kernel, Options::default());
    executable.with_borders(&[border]).unwrap()
}

fn without_swap(stages: Vec<Arc<Executable>>) -> Case {
    let mut case = Case::of(&mut Rng::with_seed(0), stages, &[100]);
    case.settings.swap = Default::default();
    case
}

fn chain_of(case: &Case) -> Chain {
    let (_buffer, arguments) = case.at(Place::Host);
    let job = case.linked.job(&arguments, &case.settings);
    // SAFETY: the arrays lie in the buffer.
    unsafe { job.find_chain(u64::MAX) }.unwrap().unwrap()
}

/// A patch would find the ring's other end in place of the element that is never written.
#[test]
fn a_pass_ends_where_a_ring_reads_a_field_that_is_written_further_on() {
    let chain = chain_of(&without_swap(vec![
        on_a_line((0, 1), &[(1, 0), (2, 0)], 1, Border::Fixed),
        on_a_line((1, 0), &[(2, 1)], 1, Border::Periodic),
        on_a_line((2, 0), &[(0, 0), (1, 1)], 1, Border::Periodic),
    ]));
    assert_eq!(chain.obstacle, Some(Hindrance::DistantRead.in_stage(2)));
}

/// After an error all of its span goes back to the caller, whose other data lie in the gaps.
#[test]
fn the_copy_of_an_array_with_gaps_starts_as_a_copy() {
    let mut case = without_swap(vec![on_a_line((0, 0), &[(0, 0), (1, 0)], 0, Border::Fixed)]);
    assert!(chain_of(&case).passes.fills(ArrayId(0)));
    (case.layouts[0].address, case.layouts[0].strides[0]) = (800, 8);
    case.memory.resize(1600, 0);
    assert!(!chain_of(&case).passes.fills(ArrayId(0)));
}

/// Patches check no subscript.
#[test]
fn a_short_table_is_refused_even_if_its_list_reads_a_result() {
    let (mut summing, mut recording) = (Author::new(), Author::new());
    let (cell, total) = (summing.cell(0, &[0]), summing.array("total", 0));
    let term = summing.read(Op::Load(cell));
    (summing.body).add(Op::Reduce(Reduction::Sum, total, term), TYPE);
    recording.scalar("total", TYPE, Meaning::Value);
    let kernels = [
        summing.finish(vec![range(0, 100, 1)]),
        list(&mut Rng::with_seed(0), recording, 1, false, 1),
    ];
    let stage = |kernel| Executable::new(kernel, Options::default()).into();
    let mut stages = Vec::from(kernels.map(stage));
    stages.push(on_a_line((0, 0), &[(0, 0)], 0, Border::Fixed));
    let mut case = without_swap(stages);
    let (_buffer, arguments) = case.at(Place::Host);
    for steps in [Case::MOST_STEPS, Case::MOST_STEPS + 1] {
        case.settings.count = steps;
        // SAFETY: the arrays lie in the buffer.
        let outcome = unsafe { case.linked.check(&arguments, &case.settings) };
        assert_eq!(outcome.is_ok(), steps == Case::MOST_STEPS);
    }
}
