//! Several stages on the same columns give the interpreter's bits in one launch.

use fastrand::Rng;
use kernroof_codegen::Sweep;
use kernroof_codegen::gpu::ColumnPass;
use kernroof_ir::{
    Access, Affine, Array, ArrayId, Binary, Builder, Extent, Kernel, Layout, Loop, LoopId, Nest,
    Op, Type, Variable,
};

use super::cases::place_after;
use super::{emulator, first_gpu, on_all_cores, seeds};
use crate::miniature::Miniature;
use crate::stage::StageCall;
use crate::verify::MiniatureRun;
use crate::{Arguments, Error, Place, Target, Verdict};

const ARRAYS: usize = 4;
/// The stages write only so many.
const WRITTEN: usize = 2;
const REACH: i64 = 2;

/// Arrays of two components, on which columns lie along an `axis`.
struct Author<'a> {
    random: &'a mut Rng,
    shape: [i64; 3],
    axis: usize,
    types: [Type; ARRAYS],
}

impl Author<'_> {
    /// Now and then a written array is read in another column, which no pass may do.
    fn access(&mut self, array: usize, is_store: bool) -> Access {
        let may_leave = !is_store && (array >= WRITTEN || self.random.u8(..60) == 0);
        let mut subscripts = Vec::new();
        for axis in 0..3 {
            let is_moved =
                may_leave || axis == self.axis && (!is_store || self.random.u8(..6) == 0);
            let offset = i64::from(is_moved) * self.random.i64(-REACH..=REACH);
            subscripts.push(Affine::from(Variable::Counter(LoopId(axis))).with_constant(offset));
        }
        subscripts.push(i64::from(self.random.u8(..5) == 0).into());
        let array = ArrayId(array);
        Access { array, subscripts }
    }

    fn stage(&mut self) -> Nest {
        let mut body = Builder::default();
        let mut sum = body.add(
            Op::Variable(Variable::Counter(LoopId(self.random.usize(..3)))),
            Type::Int64,
        );
        for _ in 0..self.random.usize(1..3) {
            for _ in 0..self.random.usize(1..4) {
                let (array, three) = (self.random.usize(..ARRAYS), body.integer(Type::Int64, 3));
                let term = body.add(Op::Load(self.access(array, false)), self.types[array]);
                let (term, product) = (
                    body.convert(term, Type::Int64),
                    body.binary(Binary::Multiply, sum, three),
                );
                sum = body.binary(Binary::Add, product, term);
            }
            let array = self.random.usize(..WRITTEN);
            let value = body.convert(sum, self.types[array]);
            body.add(
                Op::Store(self.access(array, true), value),
                self.types[array],
            );
        }
        let mut loops = Vec::from_iter(self.shape.map(|length| Loop {
            start: REACH.into(),
            stop: (length - REACH).into(),
            step: 1,
        }));
        let own = &mut loops[self.axis];
        own.step = self.random.choice([1, 1, 1, -1, -1, -1, 2]).unwrap();
        if self.random.u8(..4) == 0 {
            own.stop = (REACH + 1).into();
        }
        let body = body.finish();
        Nest { loops, body }
    }
}

fn draw(random: &mut Rng) -> Miniature {
    let (axis, mut order) = (random.usize(..3), vec![0, 1, 2]);
    let mut shape = [0; 3].map(|_| 2 * REACH + random.i64(2..10));
    shape[axis] += random.i64(0..50);
    let types = [0; ARRAYS].map(|_| {
        random
            .choice([Type::Int16, Type::Int32, Type::Int64])
            .unwrap()
    });
    random.shuffle(&mut order);
    let (mut arrays, mut layouts, mut bytes) = (Vec::new(), Vec::new(), 0);
    for (at, element) in types.into_iter().enumerate() {
        let mut order = order.clone();
        if at >= WRITTEN && random.u8(..4) == 0 {
            random.shuffle(&mut order);
        }
        order.insert(3 * random.usize(..2), 3);
        let mut layout = Layout::dense(0, &[&shape[..], &[2]].concat(), element.size(), &order);
        bytes = place_after(bytes, &mut layout, element.size());
        layouts.push(layout);
        arrays.push(Array {
            name: format!("f{at}"),
            member: None,
            element,
            is_complex: false,
            shape: vec![Extent::Any; 4],
            strides: None,
        });
    }
    let stages = random.usize(2..5);
    let mut author = Author {
        random,
        shape,
        axis,
        types,
    };
    let kernel = Kernel {
        name: String::new(),
        arrays,
        scalars: Vec::new(),
        nests: (0..stages).map(|_| author.stage()).collect(),
    };
    Miniature {
        kernel,
        layouts,
        bytes: bytes + 256,
    }
}

/// Calls `then` with the pass of all the kernel's nests, if it has one.
fn with_pass<T>(
    kernel: &Kernel,
    arguments: &Arguments,
    then: impl FnOnce(&Sweep, &ColumnPass) -> T,
) -> Option<T> {
    let check = |nest| {
        let call = StageCall {
            kernel,
            nest,
            borders: &[],
            arguments,
        };
        call.checked(Target::Gpu).ok()
    };
    let checked: Vec<_> = kernel.nests.iter().map(check).collect::<Option<_>>()?;
    let sweeps = Vec::from_iter(checked.iter().map(|(own, order)| Sweep::new(own, order)));
    Some(then(&sweeps[0], &ColumnPass::new(&sweeps, &[])?))
}

fn for_each_pass(
    seeds: std::ops::Range<u64>,
    place: Place,
    launch: impl Fn(&Sweep, &ColumnPass, &Arguments) -> Result<(), Error> + Sync,
) {
    on_all_cores(seeds, |seed| {
        let random = &mut Rng::with_seed(seed);
        let like = |miniature: &Miniature| Arguments {
            layouts: miniature.layouts.clone(),
            scalars: Vec::new(),
            place,
        };
        let has_pass = |own: &Miniature| with_pass(&own.kernel, &like(own), |_, _| ()).is_some();
        let miniature = std::iter::repeat_with(|| draw(random))
            .take(200)
            .find(has_pass)
            .unwrap();
        let mut trial = MiniatureRun::new(&miniature, &[], &like(&miniature)).unwrap();
        let verdict = trial.run_stage(|call| {
            let run = |sweep: &Sweep, pass: &ColumnPass| launch(sweep, pass, call.arguments);
            with_pass(call.kernel, call.arguments, run).unwrap()
        });
        assert_eq!(verdict.unwrap(), Verdict::Identical, "seed {seed}");
        true
    });
}

#[test]
fn a_pass_of_columns_gives_the_interpreters_bits_in_cuda_run_on_the_cpu() {
    for_each_pass(
        seeds(24 << 20, 12),
        Place::Host,
        |sweep, pass, arguments| {
            let ((code, grid), spans) = (pass.generate(), emulator::spans(sweep, arguments));
            let calls = [(arguments.clone(), Vec::new())];
            emulator::launch((&code, grid, Some(pass.shared_bytes())), &spans, &calls);
            Ok(())
        },
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_pass_of_columns_gives_the_interpreters_bits_needing_gpu() {
    let gpu = first_gpu();
    for_each_pass(
        seeds(25 << 20, 60),
        Place::Gpu(gpu),
        |sweep, pass, arguments| {
            let _context = gpu.context.enter()?;
            let launch = crate::gpu::Backend::new().load(sweep, pass.generate(), gpu.device)?;
            let launch = launch.share(pass.shared_bytes() as u32, gpu.device)?;
            // SAFETY: the arguments lie in the trial's buffer.
            unsafe { launch.run(arguments, gpu) }
        },
    );
}
