//! The choices that any sound model has to make.

use kernroof_codegen::Sweep;
use kernroof_ir::{
    Access, Affine, Array, ArrayId, Binary, Builder, Extent, Kernel, Layout, Loop, LoopId, Nest,
    Op, Placement, Program, Rotation, Type, Variable,
};

use super::*;

/// The best way for a sum of a cell's neighbours, divided so many times, and its gain over plain steps.
fn best(shape: &[i64], divisions: usize, threads: usize) -> (Diamonds, f64) {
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
    for (axis, offset) in axes.clone().flat_map(|it| [(it, -1), (it, 1)]) {
        let neighbour = body.add(Op::Load(access(0, axis, offset)), ty);
        sum = body.binary(Binary::Add, sum, neighbour);
    }
    let value = (0..divisions).fold(sum, |it, _| body.binary(Binary::Divide, it, centre));
    body.add(Op::Store(access(1, 0, 0), value), ty);
    let array = |name: &str| Array {
        name: name.into(),
        member: None,
        element: ty,
        shape: vec![Extent::Any; shape.len()],
        strides: None,
    };
    let inner = |&cells: &i64| Loop {
        start: 1.into(),
        stop: (cells - 1).into(),
        step: 1,
    };
    let kernel = Kernel {
        name: "sum".into(),
        arrays: vec![array("src"), array("dst")],
        scalars: Vec::new(),
        nests: vec![Nest {
            loops: shape.iter().map(inner).collect(),
            body: body.finish(),
        }],
    };
    let layouts = [1, 2].map(|it| Layout::dense(it << 40, shape, 8, &Vec::from_iter(axes.clone())));
    let placement = Placement::new(&kernel, &kernel.nests[0], &layouts, &[]).unwrap();
    let dependences = placement.dependences().unwrap();
    let sweep = Sweep::new(&placement, &dependences);
    let rotation = &Rotation::from_sources(&kernel, &[1, 0]).unwrap();
    let rule = Rule::new(
        &sweep,
        Program {
            rotation,
            ..Program::of(&kernel)
        },
    )
    .unwrap();
    let processor = Stated {
        core: Cpu {
            vector_bytes: 64,
            core_cache_bytes: 2 << 20,
        },
        threads,
        shared_cache: Bytes(100e6),
        shared_rate: BytesPerSecond(25e9),
        memory_rate: BytesPerSecond(25e9),
        memory_scaling: 0.6,
        clock: Hertz(3e9),
    };
    let best = fusions(&rule, 256, processor)[0];
    (best.diamonds, plain_step(&rule, processor) / best.step)
}

#[test]
fn large_grids_get_deep_tiles_for_any_number_of_threads() {
    for shape in [&[50_000_000][..], &[5000, 3000], &[300, 200, 280]] {
        for threads in [1, 6, 16, 64] {
            let (it, gain) = best(shape, 0, threads);
            assert!(gain > 1.5 && it.depth() >= 8, "{shape:?}: {it:?}, {gain}");
            assert!(
                it.threads == threads && (it.has_fronts() || it.tiles >= threads as i64 * 3 / 4)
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
    let (it, gain) = best(&[400, 400], 0, 8);
    assert!(it.resident && it.threads > 1 && gain > 1.0, "{it:?}");
    assert!(best(&[20, 20], 0, 8).0.is_whole());
}
