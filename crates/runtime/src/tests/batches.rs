//! Random rules as batches: the interpreter gives each problem the bits of its own call, and every
//! schedule gives the interpreter's.

use fastrand::Rng;
use kernroof_codegen::{Problems, Shell, gpu};
use kernroof_ir::{ArrayId, Batch, Layout, Program};

use super::cases::Case;
use super::reductions::{SCRATCH_BYTES, check, emulate};
use super::{on_all_cores, seeds};
use crate::stage::StageCall;
use crate::{Arguments, Place, Target};

impl Case {
    /// So many problems, whose memories follow each other. They share some arrays that stay as they are.
    pub fn batched(mut self, random: &mut Rng, problems: &[i64]) -> Self {
        let (single, axes) = (Program::of(self.miniature.kernel.clone()), problems.len());
        let pitch = self.miniature.bytes.next_multiple_of(8) + 8 * random.u64(..4);
        let outer = Layout::row_major(0, problems, pitch as usize);
        let (kernel, layouts) = (&single.kernel, self.miniature.layouts.clone());
        let span = |at: usize| layouts[at].addresses(kernel.arrays[at].element.size());
        for (at, layout) in self.miniature.layouts.iter_mut().enumerate() {
            let mut written = (0..layouts.len()).filter(|&other| kernel.writes(ArrayId(other)));
            let meets =
                |other| span(other).start < span(at).end && span(at).start < span(other).end;
            let is_own = written.any(meets) || random.u8(..4) > 0;
            layout.shape.splice(..0, problems.iter().copied());
            let strides = outer
                .strides
                .iter()
                .map(|stride| stride * i64::from(is_own));
            layout.strides.splice(..0, strides);
        }
        let scalars = Vec::new();
        let batch = Batch { axes, scalars }.program(&single).unwrap();
        self.miniature.kernel = (*batch.kernel).clone();
        self.miniature.bytes = outer.addresses(pitch as usize).end;
        self
    }

    /// Any rule that a GPU can compute exactly, with one batch axis or two.
    pub fn draw_batch(random: &mut Rng, maths: bool) -> Self {
        let problems = [&[3][..], &[2], &[2, 2]][random.usize(..3)];
        let draw = [Self::draw, Self::draw_on_regions, Self::draw_componentwise];
        draw[random.usize(..3)](random, maths).batched(random, problems)
    }
}

/// Those of one `problem`, of a batch with one axis.
fn layouts_of(problem: i64, all: &[Layout]) -> Vec<Layout> {
    let own = |layout: &Layout| Layout {
        address: layout.address_of(&[problem]) as u64,
        shape: layout.shape[1..].to_vec(),
        strides: layout.strides[1..].to_vec(),
    };
    all.iter().map(own).collect()
}

#[test]
fn the_interpreter_gives_each_problem_the_bits_of_a_call_of_its_own() {
    on_all_cores(seeds(9 << 20, 24), |seed| {
        let random = &mut Rng::with_seed(seed);
        let draw = [Case::draw, Case::draw_on_regions, Case::draw_reducing][seed as usize % 3];
        let case = draw(random, true);
        let single = Program::of(case.miniature.kernel.clone());
        let Case { miniature, scalars } = case.batched(random, &[3]);
        let mut expected = Vec::from_iter((0..miniature.bytes).map(|_| random.u8(..)));
        let (mut found, all) = (expected.clone(), &miniature.layouts);
        for problem in 0..3 {
            let own = layouts_of(problem, all);
            single.interpret(&mut expected, &own, &scalars, 1).unwrap();
        }
        let batch = Program::of(miniature.kernel);
        batch.interpret(&mut found, all, &scalars, 1).unwrap();
        assert!(found == expected, "seed {seed}");
        true
    });
}

#[test]
fn cuda_run_on_the_cpu_reduces_problems_side_by_side() {
    on_all_cores(seeds(10 << 20, 4), |seed| {
        let random = &mut Rng::with_seed(seed);
        let case = Case::draw_reducing(random, true);
        let kernel = &case.miniature.kernel.clone();
        let mut case = case.batched(random, &[2]);
        let scratch = case.miniature.bytes;
        case.miniature.bytes += SCRATCH_BYTES;
        check(&case, Place::Host, |batch, all| {
            let buffer = all.layouts[0].address - case.miniature.layouts[0].address;
            let steps = all.layouts.iter().map(|layout| layout.strides[0]).collect();
            let (problems, layouts) = (Problems { count: 2, steps }, layouts_of(0, &all.layouts));
            let first = StageCall {
                kernel,
                nest: &kernel.nests[0],
                borders: &[],
                arguments: &Arguments {
                    layouts,
                    ..all.clone()
                },
            };
            first.with_shell(Target::Gpu, |Shell { sweep, borders }, _| {
                assert!(batch.is_independent());
                let sweep = &sweep.first_of(&problems);
                let cells = [sweep.counts().iter().map(|&count| 0..count).collect()];
                let code = gpu::generate_shell(Shell { sweep, borders }, &cells);
                emulate(sweep, code, all, buffer + scratch);
                Ok(())
            })
        })
    });
}
