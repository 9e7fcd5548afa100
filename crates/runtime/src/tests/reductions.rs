//! Random reductions are within their bounds on every schedule, and their bits depend on neither the
//! variant nor the addresses.

use std::collections::BTreeSet;

use fastrand::Rng;
use kernroof_codegen::gpu::partials::generate_fold;
use kernroof_codegen::{Generated, Sweep, cpu, gpu, indirect};
use kernroof_ir::{Binary, Builder, Constant, Op, Type};

use super::cases::Case;
use super::{emulator, first_gpu, on_all_cores, random_gpu_schedule, seeds};
use crate::blocks::Blocks;
use crate::verify::MiniatureRun;
use crate::{ArgumentError, Arguments, Error, Place, Verdict};

/// The room for partials behind a case's arrays.
pub(super) const SCRATCH_BYTES: u64 = 1 << 16;

/// Whether `run` could run the case, which it then did rightly.
pub(super) fn check(
    case: &Case,
    place: Place,
    run: impl FnOnce(&Sweep, &Arguments) -> Result<(), Error>,
) -> bool {
    let like = Arguments {
        layouts: Vec::new(),
        scalars: case.scalars.clone(),
        place,
    };
    match MiniatureRun::new(&case.miniature, &[], &like)
        .unwrap()
        .run(run)
    {
        Ok(Verdict::Identical | Verdict::Close { .. }) => true,
        Err(Error::Argument(ArgumentError::OrderDependent { .. } | ArgumentError::Race(_))) => {
            false
        }
        other => panic!("{other:?}\n{:?}", case.miniature.kernel),
    }
}

/// The bits of the results in a trial's buffer, with all NaNs as one.
fn results(sweep: &Sweep, arguments: &Arguments) -> Vec<Option<u64>> {
    let results = sweep.placement().nest().body.reductions().map(|reduce| {
        let address = arguments.layouts[reduce.result.0].address as *const u8;
        // SAFETY: it is an element in the host's memory.
        let value = Constant::read(reduce.ty, unsafe {
            std::slice::from_raw_parts(address, reduce.ty.size())
        });
        (!value.to_float().is_nan()).then_some(value.bits())
    });
    results.collect()
}

/// Moves every array by a number of bytes that keeps its elements aligned.
fn shift(case: &mut Case) {
    (case.miniature.layouts.iter_mut()).for_each(|layout| layout.address += 8);
    case.miniature.bytes += 8;
}

#[test]
fn every_cpu_variant_reduces_to_the_same_bits() {
    on_all_cores(seeds(4 << 20, 10), |seed| {
        let mut random = Rng::with_seed(seed);
        let mut case = Case::draw_reducing(&mut random, true);
        // With no cache, every sweep is large enough for streaming stores.
        let widest = kernroof_schedule::this_cpu().vector_bytes;
        let machine = cpu::Cpu {
            core_cache_bytes: 0,
            vector_bytes: widest.min(random.choice([16, 32, 64, 64]).unwrap()),
        };
        let (backend, mut found) = (crate::cpu::Backend::new(), BTreeSet::new());
        let ran = (0..3).all(|turn| {
            shift(&mut case);
            check(&case, Place::Host, |sweep, arguments| {
                let candidates = cpu::Schedule::candidates(sweep, machine, 1);
                let code = backend.compile(sweep, candidates[turn % candidates.len()])?;
                let mut shape = sweep.counts();
                let threads = if sweep.is_independent() { 1 + turn } else { 1 };
                shape[0] = if sweep.is_independent() { 2 } else { shape[0] };
                let blocks = Blocks::fixed(sweep, &sweep.counts(), &shape, threads);
                // SAFETY: the arguments lie in the trial's buffer.
                unsafe { code.run(arguments, &blocks) };
                found.insert(results(sweep, arguments));
                Ok(())
            })
        });
        assert!(found.len() <= 1, "seed {seed}: {found:?}");
        ran
    });
}

#[test]
fn long_rows_and_rows_that_adjoin_are_summed_in_parts_without_loss() {
    for (shape, padding) in [
        ([3, 9001], 4),
        ([1, 8195], 0),
        ([37, 263], 0),
        ([37, 263], 4),
    ] {
        let mut case = Case::sum(Type::Int32, &[shape[0], shape[1] + padding]);
        case.miniature.layouts[0].shape[1] = shape[1];
        assert!(check(&case, Place::Host, |sweep, arguments| {
            let schedule = cpu::Schedule::candidates(sweep, kernroof_schedule::this_cpu(), 1)[0];
            let code = crate::cpu::Backend::new().compile(sweep, schedule)?;
            let blocks = Blocks::fixed(sweep, &shape, &[20, shape[1]], 1);
            // SAFETY: the arguments lie in the trial's buffer.
            unsafe { code.run(arguments, &blocks) };
            Ok(())
        }));
    }
}

#[test]
fn products_of_low_halves_are_exact_at_every_vector_width() {
    let (mut case, mut builder) = (Case::sum(Type::UInt64, &[3, 45]), Builder::default());
    let (body, ty) = (&mut case.miniature.kernel.nests[0].body, Type::UInt64);
    let word = builder.add(Op::Load(body.loads().next().unwrap().clone()), ty);
    let [mask, factor] = [u32::MAX, 0xd251_1f53].map(|bits| builder.integer(ty, bits.into()));
    let term = (0..3).fold(word, |word, _| {
        let low = builder.binary(Binary::And, word, mask);
        builder.binary(Binary::Multiply, low, factor)
    });
    let sum = body.reductions().next().unwrap();
    builder.add(Op::Reduce(sum.kind, sum.result, term), ty);
    *body = builder.finish();
    for vector_bytes in [16, 32, 64] {
        let machine = cpu::Cpu {
            vector_bytes,
            core_cache_bytes: 1 << 20,
        };
        assert!(check(&case, Place::Host, |sweep, arguments| {
            let schedule = cpu::Schedule::candidates(sweep, machine, 1)[0];
            let code = crate::cpu::Backend::new().compile(sweep, schedule)?;
            // SAFETY: the arguments lie in the trial's buffer.
            unsafe { code.run(arguments, &Blocks::fixed(sweep, &[3, 45], &[3, 45], 1)) };
            Ok(())
        }));
    }
}

/// Runs both kernels on the CPU, with the memory at `scratch` for the partials.
pub(super) fn emulate(
    sweep: &Sweep,
    (program, grid): (Generated, gpu::Grid),
    arguments: &Arguments,
    scratch: u64,
) {
    let fold = generate_fold(sweep);
    if kernroof_cuda::Nvrtc::get().is_ok() {
        for code in [&program, &fold] {
            kernroof_toolchain::compile_cuda(&code.source, (9, 0)).unwrap();
        }
    }
    let arrays = (arguments.layouts.iter()).zip(&sweep.placement().kernel().arrays);
    let spans =
        Vec::from_iter(arrays.map(|(layout, array)| layout.addresses(array.element.size())));
    // SAFETY: the scratch memory lies in the trial's buffer, which expects to find it unchanged.
    let room = || unsafe { std::slice::from_raw_parts_mut(scratch as *mut u8, SCRATCH_BYTES as _) };
    let (before, call) = (
        room().to_vec(),
        (arguments.clone(), program.layout_words.clone()),
    );
    let code = (&program, grid, Some(0));
    emulator::launch_and_fold(sweep, code, &spans, call, scratch..scratch + SCRATCH_BYTES);
    room().copy_from_slice(&before);
}

/// The results of the case's CUDA on the CPU, if a GPU can run it.
fn emulated(
    case: &mut Case,
    generate: impl FnOnce(&Sweep) -> (Generated, gpu::Grid),
) -> Option<Vec<Option<u64>>> {
    let (mut found, scratch) = (None, case.miniature.bytes.next_multiple_of(8));
    case.miniature.bytes = scratch + SCRATCH_BYTES;
    check(case, Place::Host, |sweep, arguments| {
        super::check_for_gpu(sweep)?;
        let buffer = arguments.layouts[0].address - case.miniature.layouts[0].address;
        emulate(sweep, generate(sweep), arguments, buffer + scratch);
        found = Some(results(sweep, arguments));
        Ok(())
    });
    found
}

#[test]
fn cuda_run_on_the_cpu_reduces_within_bounds() {
    on_all_cores(seeds(5 << 20, 4), |seed| {
        let mut random = Rng::with_seed(seed);
        let mut case = Case::draw_reducing(&mut random, true);
        emulated(&mut case, |sweep| {
            gpu::generate(sweep, random_gpu_schedule(sweep, &mut random))
        })
        .is_some()
    });
}

#[test]
fn cuda_run_on_the_cpu_folds_many_partials_to_the_same_bits_at_any_address() {
    let mut case = Case::sum(Type::Float32, &[263, 515]);
    let mut sum = || {
        shift(&mut case);
        emulated(&mut case, |sweep| match gpu::Schedule::specialised(sweep) {
            gpu::Schedule::Tiled(tile) => gpu::generate(
                sweep,
                gpu::Schedule::Tiled(gpu::Tile {
                    threads: 32,
                    turns: 2,
                    ..tile
                }),
            ),
            _ => panic!("a dense sum has tiles"),
        })
    };
    assert_eq!(sum().unwrap(), sum().unwrap());
}

#[test]
fn cuda_for_index_lists_and_for_any_shape_reduces_on_the_cpu() {
    let mut case = Case::sum(Type::Int32, &[7, 131]);
    let plain = emulated(&mut case, |sweep| {
        gpu::generate(sweep, gpu::Schedule::Plain)
    });
    let guarded = emulated(&mut case, |sweep| {
        let (mut program, grid) = indirect::for_gpu(sweep);
        (program.layout_words).extend(indirect::GuardWords::default().words());
        (program, grid)
    });
    assert_eq!(plain.unwrap(), guarded.unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn every_gpu_schedule_reduces_within_bounds_needing_gpu() {
    let gpu = first_gpu();
    on_all_cores(seeds(6 << 20, 100), |seed| {
        let mut random = Rng::with_seed(seed);
        let case = Case::draw_reducing(&mut random, false);
        check(&case, Place::Gpu(gpu), |sweep, arguments| {
            let _context = gpu.context.enter()?;
            let schedule = random_gpu_schedule(sweep, &mut random);
            let launch = crate::gpu::Backend::new().compile(sweep, schedule, gpu.device)?;
            // SAFETY: the arguments lie in the trial's buffer.
            unsafe { launch.run(arguments, gpu) }
        })
    });
}

#[test]
fn a_sum_that_misses_a_row_fails_the_check() {
    let case = Case::sum(Type::Float32, &[19, 269]);
    let like = Arguments {
        layouts: Vec::new(),
        scalars: Vec::new(),
        place: Place::Host,
    };
    let verdict =
        (MiniatureRun::new(&case.miniature, &[], &like).unwrap()).run(|sweep, arguments| {
            let code = crate::cpu::Backend::new().compile(sweep, cpu::Schedule::Plain)?;
            let blocks = Blocks::fixed(sweep, &[18, 269], &[18, 269], 1);
            // SAFETY: the arguments lie in the trial's buffer.
            unsafe { code.run(arguments, &blocks) };
            Ok(())
        });
    assert!(matches!(verdict, Ok(Verdict::Different(_))), "{verdict:?}");
}
