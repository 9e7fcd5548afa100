//! The choices that any sound model has to make, and tuning on exact times.

use std::convert::Infallible;

use kernroof_codegen::cpu::{Cpu, Diamonds};
use kernroof_codegen::{Rule, Sweep};
use kernroof_ir::{
    Access, Affine, Array, ArrayId, Binary, Builder, Extent, Kernel, Layout, Loop, LoopId, Nest,
    Op, Placement, Program, Rotation, Type, Variable,
};
use kernroof_model::cpu::Stated;
use kernroof_units::{Bytes, Seconds};

use super::*;

/// The sum of a cell's neighbours, divided so many times.
fn sum(shape: &[i64], divisions: usize) -> Kernel {
    let (mut body, ty, axes) = (Builder::default(), Type::Float64, 0..shape.len());
    let access = |array, along: usize, offset: i64| {
        let counter = |at| Affine::from(Variable::Counter(LoopId(at)));
        let subscript = |at| counter(at).with_constant(if at == along { offset } else { 0 });
        Access {
            array: ArrayId(array),
            subscripts: axes.clone().map(subscript).collect(),
        }
    };
    let centre = body.add(Op::Load(access(0, 0, 0)), ty);
    let mut sum = centre;
    for (axis, offset) in axes.clone().flat_map(|axis| [(axis, -1), (axis, 1)]) {
        let neighbour = body.add(Op::Load(access(0, axis, offset)), ty);
        sum = body.binary(Binary::Add, sum, neighbour);
    }
    let value = (0..divisions).fold(sum, |value, _| body.binary(Binary::Divide, value, centre));
    body.add(Op::Store(access(1, 0, 0), value), ty);
    let array = |name: &str| Array {
        name: name.into(),
        member: None,
        is_complex: false,
        element: ty,
        shape: vec![Extent::Any; shape.len()],
        strides: None,
    };
    let inner = |&cells: &i64| Loop {
        start: 1.into(),
        stop: (cells - 1).into(),
        step: 1,
    };
    Kernel {
        name: "sum".into(),
        arrays: vec![array("src"), array("dst")],
        scalars: Vec::new(),
        nests: vec![Nest {
            loops: shape.iter().map(inner).collect(),
            body: body.finish(),
        }],
    }
}

/// Calls `then` with the sweep over a row-major result, from a source whose axes lie in `order`.
fn with_sweep<T>(
    kernel: &Kernel,
    shape: &[i64],
    order: &[usize],
    then: impl FnOnce(&Sweep) -> T,
) -> T {
    let layouts = [
        Layout::dense(1 << 40, shape, 8, order),
        Layout::row_major(2 << 40, shape, 8),
    ];
    let placement = Placement::new(kernel, &kernel.nests[0], &layouts, &[]).unwrap();
    then(&Sweep::new(&placement, &placement.dependences().unwrap()))
}

/// The best way to fuse the steps of a [`sum`], and its gain over plain steps.
fn best(shape: &[i64], divisions: usize, threads: usize) -> (Diamonds, f64) {
    let kernel = sum(shape, divisions);
    let rotation = &Rotation::from_sources(&kernel, &[1, 0]).unwrap();
    let core = Cpu {
        vector_bytes: 64,
        core_cache_bytes: 2 << 20,
    };
    let processor = &Processor::Cpu(Stated {
        shared_cache: Bytes(100e6),
        ..Stated::new(core, threads)
    });
    with_sweep(&kernel, shape, &Vec::from_iter(0..shape.len()), |sweep| {
        let program = Program::of(kernel.clone()).with_rotation(rotation.clone());
        let rule = Rule::new(sweep, &program).unwrap();
        let space = Steps {
            rule: Some(&rule),
            levels: None,
            passes: None,
            beside: Seconds(0.0),
            count: 256,
            processor,
            sweeps: processor.sweep_time(sweep),
        };
        let best = space.ranked()[0];
        let Stepping::Diamonds(diamonds) = best.schedule else {
            panic!("{best:?} on a CPU")
        };
        (diamonds, space.usual_time() / best.time)
    })
}

#[test]
fn large_grids_get_deep_tiles_for_any_number_of_threads() {
    for shape in [&[50_000_000][..], &[5000, 3000], &[300, 200, 280]] {
        for threads in [1, 6, 16, 64] {
            let (tiles, gain) = best(shape, 0, threads);
            assert!(
                gain > 1.5 && tiles.depth() >= 8,
                "{shape:?}: {tiles:?}, {gain}"
            );
            assert!(
                tiles.threads == threads
                    && (tiles.has_fronts() || tiles.tiles >= threads as i64 * 3 / 4)
            );
        }
    }
}

#[test]
fn a_rule_that_computes_much_gains_nothing() {
    assert!(best(&[5000, 3000], 12, 4).1 < 1.05);
}

#[test]
fn a_small_grid_stays_with_its_threads_and_a_tiny_one_with_one() {
    let (tiles, gain) = best(&[400, 400], 0, 8);
    assert!(
        tiles.resident && tiles.threads > 1 && gain > 1.0,
        "{tiles:?}"
    );
    assert!(best(&[20, 20], 0, 8).0.is_whole());
}

#[test]
fn the_model_overrules_the_rules_only_for_a_layout_that_strains_the_caches() {
    let (shape, kernel) = ([416; 3], sum(&[416; 3], 0));
    let differs = |step: i64| {
        let mut layouts = [1, 2].map(|array| Layout::row_major(array << 40, &shape, 8));
        (layouts[0].strides.iter_mut()).for_each(|stride| *stride *= step);
        let placement = Placement::new(&kernel, &kernel.nests[0], &layouts, &[]).unwrap();
        let dependences = placement.dependences().unwrap();
        let space = GpuSweep {
            sweep: &Sweep::new(&placement, &dependences),
        };
        space.best(None) != space.usual()
    };
    assert_eq!([differs(1), differs(4)], [false, true]);
}

#[test]
fn a_transposed_source_goes_through_shared_memory_and_a_dense_one_does_not() {
    let shares = |order: [usize; 3]| {
        with_sweep(&sum(&[416; 3], 0), &[416; 3], &order, |sweep| {
            GpuSweep { sweep }.best(None).shared_bytes(sweep) > 0
        })
    };
    assert_eq!([shares([0, 1, 2]), shares([2, 1, 0])], [false, true]);
}

#[test]
fn a_tuned_tile_replaces_that_of_the_rules() {
    with_sweep(&sum(&[200; 3], 0), &[200; 3], &[0, 1, 2], |sweep| {
        let space = GpuSweep { sweep };
        let other = space.ranked().pop().unwrap().schedule;
        let winner = Winners::only(&other).recall(&space, || None);
        assert_eq!(space.best(winner), other);
        assert_ne!(space.best(None), other);
    });
}

#[test]
fn a_winner_for_a_large_sweep_on_a_cpu_is_refused_for_one_that_it_does_not_suit() {
    let with_space = |shape: [i64; 2], then: &mut dyn FnMut(&CpuSweep)| {
        with_sweep(&sum(&shape, 0), &shape, &[0, 1], |sweep| {
            then(&CpuSweep { sweep, threads: 2 })
        });
    };
    let mut winners = Winners::default();
    with_space([4000, 4000], &mut |space| {
        winners = Winners::only(&space.ranked()[0].schedule);
        assert_eq!(space.variants(winners.recall(space, || None)).len(), 1);
    });
    with_space([4000, 3], &mut |space| {
        assert_eq!(winners.recall(space, || None), None)
    });
}

/// Schedules that are their own predicted seconds, of which 100 is the usual one.
struct Numbers(Vec<u32>);

impl Space for Numbers {
    type Schedule = u32;

    fn usual(&self) -> u32 {
        100
    }

    fn usual_time(&self) -> Seconds {
        Seconds(100.0)
    }

    /// The faster ones take more registers.
    fn others(&self) -> Vec<Candidate<u32>> {
        let candidate = |&schedule: &u32| Candidate {
            registers: 10 - i64::from(schedule / 10),
            ..Candidate::new(schedule, Seconds(schedule.into()))
        };
        self.0.iter().map(candidate).collect()
    }

    fn has_choice(&self) -> bool {
        true
    }

    fn follows_model(&self) -> bool {
        true
    }

    fn admits(&self, _: &u32) -> bool {
        true
    }
}

#[test]
fn the_choice_is_the_first_clear_gain_that_does_not_spill() {
    let chosen = |others: &[u32]| {
        let mut compiled = Vec::new();
        let Ok(choice) = choose(&Numbers(others.into()), None, |&schedule| {
            compiled.push(schedule);
            Ok::<_, Infallible>(Some(if schedule < 40 { 1000 } else { 0 }))
        });
        (choice.map(|choice| choice.schedule), compiled)
    };
    assert_eq!(chosen(&[70, 35, 50, 30]), (Some(50), vec![30, 50]));
    assert_eq!(chosen(&[95, 30]), (None, vec![30]));
}

/// Each trial takes a second. 20 is wrong, 30 does not fit, and 70 is much faster than predicted.
#[derive(Default)]
struct Clockwork {
    trials: u32,
}

impl Bench<u32> for Clockwork {
    type Code = u32;
    type Error = Infallible;

    fn name(&self) -> &str {
        "numbers"
    }

    fn compile(&self, &code: &u32) -> Result<Option<Compiled<u32>>, Infallible> {
        let spilled_bytes = 0;
        Ok((code != 30).then_some(Compiled {
            code,
            spilled_bytes,
        }))
    }

    fn compilers(&self) -> usize {
        3
    }

    fn check(&mut self, &code: &u32) -> Result<Check, Infallible> {
        self.trials += 1;
        Ok(if code == 20 {
            Check::Different
        } else {
            Check::Identical
        })
    }

    fn time(&self, &code: &u32, _: Seconds) -> Result<Seconds, Infallible> {
        Ok(Seconds(if code == 70 { 25.0 } else { code.into() }))
    }

    fn elapsed(&self) -> Seconds {
        Seconds(self.trials.into())
    }
}

#[test]
fn tuning_keeps_to_its_budget_and_the_fastest_right_result_wins() {
    let key = kernroof_toolchain::Key::new("numbers");
    let tuned = |others: &[u32], budget| {
        let (space, bench) = (&Numbers(others.into()), &mut Clockwork::default());
        let Ok(tuning) = tune(space, bench, Seconds(budget), &key, &mut || false);
        let trials = tuning.unwrap().trials;
        let marked = |mark: fn(&Trial) -> bool| {
            let marked = trials.iter().filter(|&trial| mark(trial));
            Vec::from_iter(marked.map(|trial| trial.description.as_str())).join(" ")
        };
        [
            marked(|_| true),
            marked(|trial| trial.is_untuned),
            marked(|trial| trial.is_winner),
        ]
    };
    assert_eq!(tuned(&[70, 50, 30], 0.0), ["100 50", "50", "50"]);
    assert_eq!(tuned(&[70, 50, 30, 80], 3.5), ["100 50 30 70", "50", "70"]);
    assert_eq!(tuned(&[20, 99], 9.0), ["100 20 99", "20", "99"]);
}
