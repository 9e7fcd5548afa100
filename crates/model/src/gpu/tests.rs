use std::collections::{HashMap, HashSet};

use kernroof_codegen::Sweep;
use kernroof_codegen::gpu::{Mapping, Schedule, Tile};
use kernroof_ir::{
    Access, Affine, Array, ArrayId, Binary, Builder, Extent, Kernel, Layout, Loop, LoopId, Math,
    Nest, Op, Placement, Type, Variable,
};
use kernroof_units::Bytes;

use super::blocks::BlockTraffic;
use super::*;

const CROSS: [[i64; 3]; 7] = [
    [0, 0, 0],
    [1, 0, 0],
    [-1, 0, 0],
    [0, 1, 0],
    [0, -1, 0],
    [0, 0, 1],
    [0, 0, -1],
];

/// The sum of `src` at `offsets`, through `sines` calls, for the cells `margin` inside the arrays.
fn stencil(offsets: &[[i64; 3]], margin: i64, sines: usize) -> Kernel {
    let (ty, mut body) = (Type::Float32, Builder::default());
    let access = |array, offset: [i64; 3]| Access {
        array: ArrayId(array),
        subscripts: (0..3)
            .map(|axis| Affine::from(Variable::Counter(LoopId(axis))).with_constant(offset[axis]))
            .collect(),
    };
    let mut value = body.add(Op::Load(access(1, offsets[0])), ty);
    for &offset in &offsets[1..] {
        let next = body.add(Op::Load(access(1, offset)), ty);
        value = body.binary(Binary::Add, value, next);
    }
    (0..sines).for_each(|_| value = body.add(Op::Call(Math::Sin, vec![value]), ty));
    body.add(Op::Store(access(0, [0; 3]), value), ty);
    let array = |name: &str| Array {
        name: name.into(),
        member: None,
        is_complex: false,
        element: ty,
        shape: vec![Extent::Any; 3],
        strides: None,
    };
    let along = |axis| Loop {
        start: margin.into(),
        stop: Affine::from(Variable::Extent(ArrayId(0), axis)).with_constant(-margin),
        step: 1,
    };
    Kernel {
        name: "stencil".into(),
        arrays: vec![array("dst"), array("src")],
        scalars: Vec::new(),
        nests: vec![Nest {
            loops: (0..3).map(along).collect(),
            body: body.finish(),
        }],
    }
}

fn layouts(shape: [i64; 3], source_order: [usize; 3]) -> [Layout; 2] {
    [
        Layout::row_major(1 << 40, &shape, 4),
        Layout::dense(2 << 40, &shape, 4, &source_order),
    ]
}

fn with_sweep<T>(kernel: &Kernel, layouts: &[Layout], then: impl FnOnce(&Sweep) -> T) -> T {
    let placement = Placement::new(kernel, &kernel.nests[0], layouts, &[]).unwrap();
    then(&Sweep::new(&placement, &placement.dependences().unwrap()))
}

fn h100() -> Device {
    Device::of(&kernroof_machine::shipped("h100").unwrap()).unwrap()
}

fn predicted(kernel: &Kernel, layouts: &[Layout], is_cold: bool) -> Prediction {
    with_sweep(kernel, layouts, |sweep| {
        let launch = Launch::cold(Schedule::specialised(sweep));
        predict(sweep, Launch { is_cold, ..launch }, &h100())
    })
}

fn random_cases(count: usize, check: impl Fn(&Sweep, Schedule)) {
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..count {
        let offsets =
            Vec::from_iter((0..random.usize(1..5)).map(|_| [(); 3].map(|()| random.i64(-1..2))));
        let mut order = [0, 1, 2];
        random.shuffle(&mut order);
        let mut layouts = layouts(
            [random.i64(4..12), random.i64(4..20), random.i64(4..90)],
            order,
        );
        layouts[0].address += 4 * random.u64(..32);
        let factor = random.choice([1, 1, 3, 40, -1]).unwrap();
        layouts[1]
            .strides
            .iter_mut()
            .for_each(|stride| *stride *= factor);
        if random.u8(..4) == 0 {
            layouts[1].strides[random.usize(..3)] = 0;
        }
        with_sweep(&stencil(&offsets, 1, 0), &layouts, |sweep| {
            let schedules = [Schedule::Plain, Schedule::specialised(sweep)];
            check(sweep, Schedule::Plain);
            check(
                sweep,
                random
                    .choice([&schedules[1..], &Schedule::alternatives(sweep)].concat())
                    .unwrap(),
            );
        });
    }
}

fn cells(sweep: &Sweep) -> impl Iterator<Item = [i64; 3]> + use<> {
    let [planes, rows, width] = sweep.counts()[..] else {
        unreachable!()
    };
    (0..planes * rows * width)
        .map(move |cell| [cell / width / rows, cell / width % rows, cell % width])
}

fn address(sweep: &Sweep, access: &Access, cell: [i64; 3]) -> u64 {
    let steps = sweep
        .strides(access)
        .into_iter()
        .zip(cell)
        .map(|(a, b)| a * b);
    sweep.start(access).wrapping_add_signed(steps.sum())
}

#[test]
fn the_block_of_a_cell_makes_all_its_loads_and_stores() {
    random_cases(20, |sweep, schedule| {
        let (mapping, mut touched) = (Mapping::new(sweep, schedule), HashSet::new());
        if let Some(brick) = mapping.brick {
            let blocks =
                HashSet::<u64>::from_iter(cells(sweep).map(|cell| mapping.block_of(&cell)));
            assert!(blocks.iter().all(|&block| block < mapping.blocks()));
            return assert!(brick.bricks <= blocks.len() as f64);
        }
        for block in 0..mapping.blocks() {
            for corner in (0..mapping.threads()).filter_map(|thread| mapping.corner(block, thread))
            {
                for transfer in &mapping.transfers {
                    let steps = corner.iter().zip(transfer.strides).map(|(a, b)| a * b);
                    let first = transfer.address.wrapping_add_signed(steps.sum());
                    assert_eq!(first % transfer.bytes, 0, "{schedule:?}");
                    touched.extend(
                        (first..first + transfer.bytes)
                            .step_by(4)
                            .map(|at| (block, at)),
                    );
                }
            }
        }
        for cell in cells(sweep) {
            for access in sweep.body().accesses() {
                let wanted = (mapping.block_of(&cell), address(sweep, access, cell));
                assert!(touched.contains(&wanted), "{cell:?} of {schedule:?}");
            }
        }
    });
}

#[test]
fn sampled_memory_traffic_is_that_of_counting_every_cell() {
    random_cases(8, |sweep, schedule| {
        let body = sweep.body();
        let (mut fetched, mut stored) = (HashSet::new(), HashMap::new());
        for cell in cells(sweep) {
            fetched.extend(body.loads().map(|load| address(sweep, load, cell) / 64));
            *stored
                .entry(address(sweep, body.stores().next().unwrap().0, cell) / 32)
                .or_insert(0) += 4;
        }
        let partial = stored.values().filter(|&&bytes| bytes < 32).count();
        let counted = [64 * fetched.len() + 32 * partial, 32 * stored.len()];
        let sampled = dram::traffic(sweep, &Mapping::new(sweep, schedule), Bytes(1e9), false);
        for (sampled, counted) in sampled.into_iter().zip(counted) {
            assert!(
                (sampled.0 / counted as f64 - 1.0).abs() < 0.03,
                "{sampled} for {counted}"
            );
        }
    });
}

#[test]
fn sampled_blocks_store_each_sector_once_however_many_are_idle() {
    for width in [1000, 1283, 2051, 5264] {
        with_sweep(
            &stencil(&CROSS, 1, 0),
            &layouts([40, 300, width], [0, 1, 2]),
            |sweep| {
                for schedule in Schedule::alternatives(sweep).into_iter().take(3) {
                    let traffic = BlockTraffic::of(&Mapping::new(sweep, schedule), Bytes(1e5));
                    let stored = 32.0 * (traffic.stored_sectors + traffic.partly_stored_sectors);
                    let share = stored / (4.0 * sweep.placement().cells() as f64);
                    assert!(
                        (0.97..1.1).contains(&share),
                        "{share} for {width} and {schedule:?}"
                    );
                }
            },
        );
    }
}

#[test]
fn planes_that_l2_cannot_keep_are_read_again() {
    with_sweep(
        &stencil(&CROSS, 1, 0),
        &layouts([64, 4096, 4096], [0, 1, 2]),
        |sweep| {
            let Schedule::Tiled(tile) = Schedule::specialised(sweep) else {
                unreachable!()
            };
            let reads = |tile| {
                let mapping = Mapping::new(sweep, Schedule::Tiled(tile));
                let [loaded, stored] = dram::traffic(sweep, &mapping, Bytes(25e6), false);
                (loaded / stored).round()
            };
            assert_eq!(reads(tile), 1.0);
            assert_eq!(
                reads(Tile {
                    band: 1 << 40,
                    planes: 1,
                    ..tile
                }),
                3.0
            );
        },
    );
}

#[test]
fn a_copy_runs_at_the_rate_of_the_level_that_holds_it() {
    let (copy, device) = (stencil(&[[0; 3]], 0, 0), h100());
    let large = predicted(&copy, &layouts([1024; 3], [0, 1, 2]), true);
    assert!((Bytes(8.0 * 1024_f64.powi(3)) / device.memory.copy / large.time - 1.0).abs() < 0.02);
    assert_eq!((large.limiter(), large.occupancy), (Resource::Memory, 1.0));
    let small = predicted(&copy, &layouts([2, 1024, 1024], [0, 1, 2]), false);
    assert_eq!(
        (small.limiter(), small.memory),
        (Resource::L2, Traffic::default())
    );
    let tiny = predicted(&copy, &layouts([1, 4, 64], [0, 1, 2]), false);
    assert_eq!(tiny.limiter(), Resource::Launch);
}

#[test]
fn many_calls_take_the_time_that_the_probe_found_for_each() {
    let prediction = predicted(
        &stencil(&[[0; 3]], 0, 40),
        &layouts([512; 3], [0, 1, 2]),
        true,
    );
    let device = h100();
    let sine = device
        .costs
        .operations
        .iter()
        .find(|operation| operation.name == "sin")
        .unwrap();
    let share = sine.float32 * 40.0 * 512_f64.powi(3) / prediction.time;
    assert_eq!(prediction.limiter(), Resource::Instructions);
    assert!((0.93..=1.0).contains(&share), "{share}");
}

#[test]
fn occupancy_is_that_of_nvidias_calculator() {
    let blocks = [
        (256, 32),
        (256, 33),
        (256, 106),
        (128, 248),
        (1024, 64),
        (32, 16),
        (96, 168),
    ];
    assert_eq!(
        blocks.map(|(threads, registers)| h100().resident_blocks(threads, registers)),
        [8, 6, 2, 2, 1, 32, 4]
    );
}
