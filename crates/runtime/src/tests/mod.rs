//! Property tests: random rules on random layouts give the interpreter's bits on every schedule.
//!
//! `KERNROOF_TEST_EFFORT=20` draws twenty times as many cases.

mod along_axes;
mod author;
mod batches;
mod cases;
mod column_passes;
mod columns;
#[cfg(target_arch = "x86_64")]
mod compilers;
mod driver;
mod emulator;
mod fused_cpu;
mod fused_gpu;
mod fused_passes;
mod fused_stages;
mod layouts;
mod lists;
mod programs;
mod reductions;
mod rules;
mod stage_author;
mod stages;
mod watched_sums;

use kernroof_codegen::{cpu, gpu};
use kernroof_cuda::{Device, Stream};
use kernroof_ir::Border;

use crate::blocks::Blocks;
use crate::verify::MiniatureRun;
use crate::{ArgumentError, Arguments, Error, Executable, Gpu, Options, Place, Verdict};
use cases::Case;

fn seeds(first: u64, count: u64) -> std::ops::Range<u64> {
    let effort = std::env::var("KERNROOF_TEST_EFFORT").map_or(1, |effort| effort.parse().unwrap());
    first..first + count * effort
}

/// Any that keeps reads at their own end.
fn closed_border(random: &mut fastrand::Rng) -> Border {
    let constant = Border::Constant(f64::from(random.u8(..100)).into());
    [
        Border::ZeroGradient,
        Border::Reflect,
        Border::Mirror,
        constant,
    ][random.usize(..4)]
}

/// Calls `check` for each seed, and fails if it says of most that they were refused.
fn on_all_cores(seeds: std::ops::Range<u64>, check: impl Fn(u64) -> bool + Sync) {
    let (threads, total) = (crate::threads::available(), seeds.clone().count());
    let share = |thread| {
        seeds
            .clone()
            .skip(thread)
            .step_by(threads)
            .filter(|&seed| check(seed))
            .count()
    };
    let checked: usize = std::thread::scope(|scope| {
        let shares: Vec<_> = (0..threads)
            .map(|thread| scope.spawn(move || share(thread)))
            .collect();
        shares
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    });
    assert!(2 * checked > total, "only {checked} of {total} cases ran");
}

fn for_each_case(
    seeds: std::ops::Range<u64>,
    place: Place,
    check: impl Fn(&mut MiniatureRun, &mut fastrand::Rng) -> Result<Verdict, Error> + Sync,
) {
    let draws = [
        Case::draw_on_regions,
        Case::draw,
        Case::draw_componentwise,
        Case::draw,
        Case::draw_batch,
    ];
    for_each_drawn(&draws, seeds, place, check);
}

/// The seeds take the `draws` in turn.
fn for_each_drawn(
    draws: &[fn(&mut fastrand::Rng, bool) -> Case],
    seeds: std::ops::Range<u64>,
    place: Place,
    check: impl Fn(&mut MiniatureRun, &mut fastrand::Rng) -> Result<Verdict, Error> + Sync,
) {
    on_all_cores(seeds, |seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        let draw = draws[seed as usize % draws.len()];
        let Case { miniature, scalars } = draw(&mut random, place == Place::Host);
        let like = Arguments {
            layouts: Vec::new(),
            scalars,
            place,
        };
        match check(
            &mut MiniatureRun::new(&miniature, &[], &like).unwrap(),
            &mut random,
        ) {
            Ok(Verdict::Identical) => true,
            Err(Error::Argument(ArgumentError::OrderDependent { .. } | ArgumentError::Race(_))) => {
                false
            }
            other => panic!("seed {seed}: {other:?}\n{:?}", miniature.layouts),
        }
    });
}

fn random_gpu_schedule(
    sweep: &kernroof_codegen::Sweep,
    random: &mut fastrand::Rng,
) -> gpu::Schedule {
    let tile @ [planes, rows] = [random.i64(1..3), random.i64(1..4)];
    let bricks = gpu::Schedule::Bricks(gpu::Brick {
        cells: [
            planes * random.i64(1..5),
            rows * random.i64(1..4),
            4 * random.i64(1..9),
        ],
        tile,
        threads: 32 << random.u32(0..2),
    });
    match (gpu::Schedule::specialised(sweep), random.u8(0..9)) {
        (_, 0) => gpu::Schedule::Plain,
        (gpu::Schedule::Tiled(_) | gpu::Schedule::Bricks(_), 6..)
            if !sweep.reduces()
                && sweep.order().len() <= 3
                && bricks.shared_bytes(sweep) < 48 << 10 =>
        {
            bricks
        }
        (gpu::Schedule::Tiled(tile), 2..) => gpu::Schedule::Tiled(gpu::Tile {
            lanes: 1 << random.u32(0..3),
            rows: random.i64(1..4),
            planes: random.i64(1..4),
            threads: 32 << random.u32(0..3),
            strip: 4 << random.u32(0..5),
            band: 2 << random.u32(0..4),
            stores_last: random.bool(),
            prefetch_ends: random.bool(),
            wide_fetch: random.bool(),
            interleaves: random.bool() && !sweep.reduces(),
            prefetch_tile: random.bool(),
            turns: if sweep.reduces() { random.u32(1..4) } else { 1 },
            ..tile
        }),
        (gpu::Schedule::Columns(_), 3..) => gpu::Schedule::Columns(gpu::Columns {
            columns: 32,
            threads: 32 << random.u32(0..2),
            batch: random.i64(1..6),
            stretch: random.i64(1..24),
        }),
        (chosen, _) => chosen,
    }
}

pub(crate) fn first_gpu() -> Gpu {
    let device = Device::get(0).unwrap();
    Gpu {
        device,
        context: device.primary_context().unwrap(),
        stream: Stream::DEFAULT,
    }
}

/// The first verdict that is not "identical", on a processor with vectors of any width.
fn every_cpu_candidate(
    trial: &mut MiniatureRun,
    random: &mut fastrand::Rng,
) -> Result<Verdict, Error> {
    // With no cache, every sweep is large enough for packing, prefetching and streaming stores.
    let machine = cpu::Cpu {
        vector_bytes: random.choice([16, 32, 32, 32, 64]).unwrap(),
        core_cache_bytes: random.choice([0, 0, 0, 0, 1 << 20]).unwrap(),
    };
    let is_native = machine.vector_bytes <= kernroof_schedule::this_cpu().vector_bytes;
    let (mut next, mut count) = (0, 1);
    while next < count {
        let verdict = trial.run(|sweep, arguments| {
            let mut candidates = cpu::Schedule::candidates(sweep, machine, 1);
            // Streaming stores have no portable form.
            candidates.retain(|schedule| is_native || !schedule.streams());
            let schedule = candidates[next];
            (next, count) = (next + 1, candidates.len());
            let threads = if sweep.independent_parts() > 1 {
                random.usize(1..4)
            } else {
                1
            };
            let mut shapes = schedule.block_shapes(sweep, machine);
            shapes.push(sweep.counts());
            let shape = random.choice(shapes).unwrap();
            let blocks = Blocks::of(sweep, &shape, schedule.narrowest_block(), threads);
            let code = crate::cpu::Backend::new().compile(sweep, schedule)?;
            assert_eq!(code.schedule, schedule, "the compiler failed");
            // SAFETY: the arguments lie in the trial's buffer.
            unsafe { code.run(arguments, &blocks) };
            Ok(())
        })?;
        if verdict != Verdict::Identical {
            return Ok(verdict);
        }
    }
    Ok(Verdict::Identical)
}

#[test]
fn every_cpu_schedule_gives_the_interpreters_bits() {
    for_each_case(seeds(0, 40), Place::Host, every_cpu_candidate);
}

#[test]
fn a_table_of_orders_gives_the_interpreters_bits() {
    for_each_case(seeds(5 << 20, 30), Place::Host, |trial, _| {
        trial.run(|sweep, arguments| {
            let code = crate::cpu::Backend::new().load(sweep, cpu::generate_table(sweep, None))?;
            let blocks = crate::cpu::blocks(sweep, &sweep.counts(), 1, 1);
            // SAFETY: the arguments lie in the trial's buffer.
            unsafe { code.run(arguments, &blocks) };
            Ok(())
        })
    });
}

#[test]
fn cuda_run_on_the_cpu_gives_the_interpreters_bits_and_stays_inside_its_arrays() {
    for_each_case(seeds(1 << 20, 48), Place::Host, any_emulated_schedule);
}

fn any_emulated_schedule(
    trial: &mut MiniatureRun,
    random: &mut fastrand::Rng,
) -> Result<Verdict, Error> {
    trial.run(|sweep, arguments| {
        check_for_gpu(sweep)?;
        emulator::run(sweep, random_gpu_schedule(sweep, random), arguments);
        Ok(())
    })
}

/// Refuses what a call on a GPU does.
fn check_for_gpu(sweep: &kernroof_codegen::Sweep) -> Result<(), Error> {
    if sweep.is_independent() || sweep.column_depth().is_some() {
        return Ok(());
    }
    let field = String::new();
    Err(ArgumentError::OrderDependent { field }.into())
}

#[test]
#[ignore = "needs a GPU"]
fn every_gpu_schedule_gives_the_interpreters_bits_needing_gpu() {
    let place = Place::Gpu(first_gpu());
    for_each_case(seeds(2 << 20, 200), place, any_gpu_schedule);
}

fn any_gpu_schedule(
    trial: &mut MiniatureRun,
    random: &mut fastrand::Rng,
) -> Result<Verdict, Error> {
    let gpu = first_gpu();
    trial.run(|sweep, arguments| {
        let _context = gpu.context.enter()?;
        let schedule = random_gpu_schedule(sweep, random);
        let launch = crate::gpu::Backend::new().compile(sweep, schedule, gpu.device)?;
        // SAFETY: the arguments lie in the trial's buffer.
        unsafe { launch.run(arguments, gpu) }
    })
}

#[test]
fn a_miniature_is_checked_for_any_layout() {
    for seed in seeds(3 << 20, 15) {
        let draw = [Case::draw_on_regions, Case::draw, Case::draw][seed as usize % 3];
        let Case { miniature, scalars } = draw(&mut fastrand::Rng::with_seed(seed), true);
        let arguments = Arguments {
            layouts: miniature.layouts,
            scalars,
            place: Place::Host,
        };
        match Executable::new(miniature.kernel, Options::default()).verify(&arguments) {
            Ok(Verdict::Identical) | Err(Error::Argument(ArgumentError::Race(_))) => {}
            other => panic!("seed {seed}: {other:?}"),
        }
    }
}

#[test]
fn a_kernel_that_does_nothing_fails_the_check() {
    let Case { miniature, scalars } = Case::draw(&mut fastrand::Rng::with_seed(0), true);
    let like = Arguments {
        layouts: Vec::new(),
        scalars,
        place: Place::Host,
    };
    let verdict = MiniatureRun::new(&miniature, &[], &like)
        .unwrap()
        .run(|_, _| Ok(()));
    assert!(matches!(verdict, Ok(Verdict::Different(_))), "{verdict:?}");
}
