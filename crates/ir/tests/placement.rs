//! Bounds, dependences and footprints agree with visiting every cell.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use kernroof_ir::{
    Access, Affine, Array, ArrayId, Binary, Builder, Extent, Kernel, Layout, Loop, LoopId, Nest,
    Op, Placement, Type, Variable,
};

const EDGE: i64 = 7;
const SIZE: i64 = 4;

/// `a[..] = a[..] + b[..] + b[..]`, at random offsets in a random part of a square.
fn random_kernel(random: &mut Rng) -> Kernel {
    let mut access = |array| {
        let subscript = |along| {
            Affine::from(Variable::Counter(LoopId(along)))
                .with_constant(random.choice([-1, 0, 0, 1]).unwrap())
        };
        Access {
            array: ArrayId(array),
            subscripts: [0, 1].map(subscript).to_vec(),
        }
    };
    let mut builder = Builder::default();
    let [x, y, z] = [0, 1, 1].map(|array| builder.add(Op::Load(access(array)), Type::Float32));
    let sum = [y, z]
        .into_iter()
        .fold(x, |sum, term| builder.binary(Binary::Add, sum, term));
    builder.add(Op::Store(access(0), sum), Type::Float32);
    let random_loop = |_| Loop {
        start: random.i64(0..4).into(),
        stop: random.i64(2..=EDGE).into(),
        step: random.i64(1..3),
    };
    let array = |name: &str| Array {
        name: name.into(),
        member: None,
        is_complex: false,
        element: Type::Float32,
        shape: vec![Extent::Any; 2],
        strides: None,
    };
    Kernel {
        name: String::new(),
        arrays: vec![array("a"), array("b")],
        scalars: Vec::new(),
        nests: vec![Nest {
            loops: (0..2).map(random_loop).collect(),
            body: builder.finish(),
        }],
    }
}

fn cells(nest: &Nest) -> Vec<[i64; 2]> {
    let values =
        |along: &Loop| (along.start.constant()..along.stop.constant()).step_by(along.step as usize);
    values(&nest.loops[0])
        .flat_map(|y| values(&nest.loops[1]).map(move |x| [y, x]))
        .collect()
}

fn index(access: &Access, cell: [i64; 2]) -> [i64; 2] {
    [0, 1].map(|axis| cell[axis] + access.subscripts[axis].constant())
}

fn bytes(layouts: &[Layout], access: &Access, cell: [i64; 2]) -> std::ops::Range<i64> {
    let (layout, [y, x]) = (&layouts[access.array.0], index(access, cell));
    let start = layout.address as i64 + y * layout.strides[0] + x * layout.strides[1];
    start..start + SIZE
}

fn square(address: u64, strides: [i64; 2]) -> Layout {
    Layout {
        address,
        shape: vec![EDGE; 2],
        strides: strides.to_vec(),
    }
}

#[test]
fn a_placement_exists_just_when_every_access_is_inside() {
    let mut random = Rng::with_seed(1);
    let layouts = [square(0, [28, 4]), square(1000, [28, 4])];
    for _ in 0..2000 {
        let kernel = random_kernel(&mut random);
        let nest = &kernel.nests[0];
        let mut indices = cells(nest).into_iter().flat_map(|cell| {
            nest.body
                .accesses()
                .flat_map(move |access| index(access, cell))
        });
        let inside = indices.all(|at| (0..EDGE).contains(&at));
        assert_eq!(
            Placement::new(&kernel, nest, &layouts, &[]).is_ok(),
            inside,
            "{nest:?}"
        );
    }
}

#[test]
fn cells_are_called_independent_only_if_none_touches_what_another_writes() {
    let mut random = Rng::with_seed(2);
    let mut seen = BTreeMap::new();
    for _ in 0..5000 {
        let kernel = random_kernel(&mut random);
        let nest = &kernel.nests[0];
        let mut strides = || {
            [
                random.choice([56, 56, -56, 8, 0]).unwrap(),
                random.choice([4, 8, 8, -8, 56]).unwrap(),
            ]
        };
        let (first, other) = (strides(), strides());
        let second = if random.bool() { first } else { other };
        let layouts = [
            square(1000, first),
            square(
                1000 + random.choice([0, 2, 4, 8, 60, 2000]).unwrap(),
                second,
            ),
        ];
        let Ok(placement) = Placement::new(&kernel, nest, &layouts, &[]) else {
            continue;
        };

        let store = nest.body.stores().next().unwrap().0;
        let pairs = cells(nest)
            .into_iter()
            .flat_map(|a| cells(nest).into_iter().map(move |b| (a, b)));
        let meetings = Vec::from_iter(pairs.filter(|(a, b)| a != b).filter(|&(a, b)| {
            let written = bytes(&layouts, store, a);
            nest.body
                .accesses()
                .any(|access| bytes(&layouts, access, b).any(|byte| written.contains(&byte)))
        }));
        let meet = !meetings.is_empty();
        if let Some(along) = placement.dependences().ok().and_then(|found| found.column) {
            let across = 1 - along.0;
            assert!(
                meetings.iter().all(|(a, b)| a[across] == b[across]),
                "{nest:?} {layouts:?}"
            );
        }
        let independent = placement
            .dependences()
            .is_ok_and(|found| found.ordered_by.is_none());
        assert!(!(independent && meet), "{nest:?} {layouts:?}");
        // Arrays with different strides may be refused for meeting within one cell.
        assert!(
            independent || meet || first != second,
            "{nest:?} {layouts:?}"
        );
        *seen.entry(independent).or_insert(0) += 1;
    }
    assert!(seen[&true] > 500 && seen[&false] > 500, "{seen:?}");
}

#[test]
fn a_footprint_counts_each_byte_once() {
    let mut random = Rng::with_seed(3);
    for _ in 0..2000 {
        let kernel = random_kernel(&mut random);
        let nest = &kernel.nests[0];
        let others = [
            square(0, [28, 4]),
            square(1000, [4, 28]),
            square(1000, [0, 4]),
        ];
        let layouts = [square(0, [28, 4]), random.choice(others).unwrap()];
        let Ok(placement) = Placement::new(&kernel, nest, &layouts, &[]) else {
            continue;
        };
        let distinct = |accesses: Vec<&Access>| {
            let touched = cells(nest)
                .into_iter()
                .flat_map(|cell| accesses.iter().map(move |access| (access, cell)));
            touched
                .flat_map(|(access, cell)| bytes(&layouts, access, cell))
                .collect::<BTreeSet<_>>()
                .len() as u64
        };
        let footprint = placement.footprint();
        let all = distinct(nest.body.loads().collect());
        let (mut written, mut old) = (BTreeSet::new(), BTreeSet::new());
        for cell in cells(nest) {
            let loaded = (nest.body.loads()).flat_map(|load| bytes(&layouts, load, cell));
            old.extend(loaded.filter(|byte| !written.contains(byte)));
            written.extend((nest.body.stores()).flat_map(|(own, _)| bytes(&layouts, own, cell)));
        }
        assert!(
            (old.len() as u64..=all).contains(&footprint.loaded),
            "{nest:?} {layouts:?}"
        );
        assert_eq!(
            footprint.stored,
            distinct(nest.body.stores().map(|(store, _)| store).collect())
        );
        assert_eq!(footprint.resident, distinct(nest.body.accesses().collect()));
    }
}
