//! Weighted sums of many components, in layouts that a CPU packs or shuffles.

use fastrand::Rng;
use kernroof_ir::stencil::{Assignment, Field, FieldAccess, Function, Node, NodeId, Stencil};
use kernroof_ir::{Layout, Type};

use super::cases::Case;
use super::{every_cpu_candidate, on_all_cores, seeds};
use crate::miniature::Miniature;
use crate::verify::MiniatureRun;
use crate::{Arguments, Place, Verdict};

const RESULT: usize = 0;

fn node(stencil: &mut Stencil, node: Node) -> NodeId {
    stencil.nodes.push(node);
    stencil.nodes.len() - 1
}

fn access(stencil: &mut Stencil, field: usize, offsets: &[i64], component: i64) -> NodeId {
    let mut integer = |value: i64| node(stencil, Node::Integer(value.into()));
    let access = FieldAccess {
        absolute: false,
        field,
        offsets: offsets.iter().map(|&offset| integer(offset)).collect(),
        components: vec![integer(component)],
    };
    node(stencil, Node::Access(access))
}

/// Each component of the result, or all but the first, sums the next one of one or two sources.
fn draw_rule(random: &mut Rng, dimensions: usize, components: i64) -> Stencil {
    use Type::*;
    let (mut stencil, common) = (Stencil::default(), [Float32, Float64][random.usize(..2)]);
    for at in 0..random.usize(2..4) {
        let other = random
            .choice([Float32, Float64, Int32, UInt8, Type::BFloat16])
            .unwrap();
        stencil.fields.push(Field {
            name: format!("f{at}"),
            member: None,
            role: Default::default(),
            region: Vec::new(),
            dtype: Some(if at == 2 { other } else { common }),
            axes: Vec::new(),
            spatial_dimensions: dimensions,
            shape: [vec![None; dimensions], vec![Some(components)]].concat(),
            strides: None,
            layout: (0..dimensions).collect(),
        });
    }
    let count = random.choice([1, 3, 6, 18 / components]).unwrap();
    let term = |_| {
        let offsets = Vec::from_iter((0..dimensions).map(|_| random.i64(-2..=2)));
        (random.usize(1..stencil.fields.len()), offsets)
    };
    let terms = Vec::from_iter((0..count).map(term));
    let is_in_place = random.u8(..4) == 0;
    for component in i64::from(components > 1 && random.u8(..8) == 0)..components {
        let target = access(&mut stencil, RESULT, &vec![0; dimensions], component);
        let mut sum = Vec::from_iter(is_in_place.then_some(target));
        for (field, offsets) in &terms {
            let weight = node(&mut stencil, Node::Float(random.f64()));
            let source = access(&mut stencil, *field, offsets, (component + 1) % components);
            let product = Node::Apply(Function::Mul, vec![weight, source]);
            sum.push(node(&mut stencil, product));
        }
        let value = node(&mut stencil, Node::Apply(Function::Add, sum));
        stencil.assignments.push(Assignment { target, value });
    }
    stencil
}

pub(super) fn draw(random: &mut Rng) -> Case {
    let dimensions = random.choice([1, 2, 2, 2, 3, 3, 3, 3]).unwrap();
    let components = random.choice([1, 1, 2, 2, 3, 4, 5, 9]).unwrap();
    let kernel = draw_rule(random, dimensions, components).lower().unwrap();
    let longest = [[300, 0], [170, 70], [90, 14]][dimensions - 1];
    let mut shape = Vec::from_iter((1..dimensions).map(|_| random.i64(5..=longest[1])));
    shape.extend([random.i64(longest[0] / 4..longest[0]), components]);
    let (mut layouts, mut bytes, is_side_by_side) = (Vec::new(), 0_u64, random.u8(..4) > 0);
    for (at, array) in kernel.arrays.iter().enumerate() {
        let (mut order, size) = (Vec::from_iter(0..dimensions), array.element.size());
        if at != RESULT && random.bool() {
            order.rotate_right(random.usize(..dimensions));
        }
        order.insert(if is_side_by_side { dimensions } else { 0 }, dimensions);
        let address = bytes.next_multiple_of(128) + (128 + size * random.usize(..16)) as u64;
        let mut layout = Layout::dense(address, &shape, size, &order);
        bytes = layout.addresses(size).end;
        if random.u8(..6) == 0 {
            let axis = random.usize(..dimensions);
            layout.address += (layout.strides[axis] * (shape[axis] - 1)) as u64;
            layout.strides[axis] *= -1;
        }
        layouts.push(layout);
    }
    Case {
        miniature: Miniature {
            kernel,
            layouts,
            bytes: bytes + 128,
        },
        scalars: Vec::new(),
    }
}

#[test]
fn packed_and_shuffled_layouts_give_the_interpreters_bits() {
    on_all_cores(seeds(11 << 20, 20), |seed| {
        let random = &mut Rng::with_seed(seed);
        let Case { miniature, scalars } = draw(random);
        let like = Arguments {
            layouts: Vec::new(),
            scalars,
            place: Place::Host,
        };
        let trial = &mut MiniatureRun::new(&miniature, &[], &like).unwrap();
        let verdict = every_cpu_candidate(trial, random).unwrap();
        assert_eq!(verdict, Verdict::Identical, "seed {seed}");
        true
    });
}
