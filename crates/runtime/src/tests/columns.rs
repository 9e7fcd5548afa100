//! Rules that are ordered along one axis, which may be any, in either direction.

use std::collections::BTreeSet;

use fastrand::Rng;
use kernroof_ir::stencil::{Function, Node, NodeId, Slice, Space, Stencil};

use super::author::{Author, REACH};
use super::cases::Case;
use super::{
    any_emulated_schedule, any_gpu_schedule, every_cpu_candidate, first_gpu, for_each_drawn, seeds,
};
use crate::Place;

pub(super) fn draw(random: &mut Rng, maths: bool) -> Case {
    let (stencil, kernel, axis) = loop {
        let author = Author {
            random,
            stencil: Stencil::default(),
            maths,
        };
        let mut stencil = author.stencil(0);
        let axis = random.usize(..stencil.fields[0].spatial_dimensions);
        make_recurrence(random, &mut stencil, axis);
        turn_some_axes(random, &mut stencil);
        if let Ok(kernel) = stencil.lower()
            && (stencil.fields[0].spatial_dimensions > 1 || random.u8(..4) == 0)
        {
            break (stencil, kernel, axis);
        }
    };
    let mut order = Vec::from_iter(0..stencil.fields[0].spatial_dimensions);
    random.shuffle(&mut order);
    let mut grid = vec![0; order.len()];
    for (depth, &own) in order.iter().rev().enumerate() {
        let most = if own == axis || depth < 2 { 50 } else { 4 };
        grid[own] = 2 * REACH + random.i64(1..most);
    }
    Case::on_grid(random, &stencil, kernel, &grid, &order)
}

fn add(stencil: &mut Stencil, node: Node) -> NodeId {
    stencil.nodes.push(node);
    stencil.nodes.len() - 1
}

/// Keeps the accesses to written fields in their column, and adds a neighbour there to each value.
fn make_recurrence(random: &mut Rng, stencil: &mut Stencil, axis: usize) {
    let (zero, mut written) = (add(stencil, Node::Integer(0)), BTreeSet::new());
    for at in 0..stencil.assignments.len() {
        let assignment = stencil.assignments[at];
        let Node::Access(mut neighbour) = stencil.nodes[assignment.target].clone() else {
            unreachable!("it has no reduction")
        };
        written.insert(neighbour.field);
        let offset = random.choice([-2, -1, -1, 1, 1, 2]).unwrap();
        neighbour.offsets[axis] = add(stencil, Node::Integer(offset));
        let terms = vec![assignment.value, add(stencil, Node::Access(neighbour))];
        stencil.assignments[at].value = add(stencil, Node::Apply(Function::Add, terms));
    }
    for node in &mut stencil.nodes {
        if let Node::Access(access) = node
            && written.contains(&access.field)
        {
            let along = access.offsets[axis];
            access.offsets.fill(zero);
            access.offsets[axis] = along;
        }
    }
}

fn turn_some_axes(random: &mut Rng, stencil: &mut Stencil) {
    let [last, before] = [-REACH - 1, REACH - 1].map(|at| add(stencil, Node::Integer(at.into())));
    let Space::Slices(slices) = &mut stencil.space else {
        unreachable!("its author gives it slices")
    };
    for slice in slices {
        if let Slice::Range { start, stop, step } = slice
            && random.bool()
        {
            (*start, *stop, *step) = (Some(last), Some(before), -*step);
        }
    }
}

#[test]
fn columns_give_the_interpreters_bits_on_the_cpu() {
    for_each_drawn(
        &[draw],
        seeds(21 << 20, 24),
        Place::Host,
        every_cpu_candidate,
    );
}

#[test]
fn columns_give_the_interpreters_bits_in_cuda_run_on_the_cpu() {
    for_each_drawn(
        &[draw],
        seeds(22 << 20, 20),
        Place::Host,
        any_emulated_schedule,
    );
}

#[test]
#[ignore = "needs a GPU"]
fn columns_give_the_interpreters_bits_needing_gpu() {
    let place = Place::Gpu(first_gpu());
    for_each_drawn(&[draw], seeds(23 << 20, 100), place, any_gpu_schedule);
}
