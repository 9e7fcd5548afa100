//! Random rules over random index lists give the interpreter's bits, and never leave their arrays.

use std::collections::HashMap;

use fastrand::Rng;
use kernroof_codegen::indirect::{DIGESTS, GuardWords, for_gpu};
use kernroof_ir::{
    Access, Array, ArrayId, Binary, Builder, Constant, Extent, Kernel, Layout, Loop, LoopId, Nest,
    Op, Program, Site, Type, Variable,
};

use super::{emulator, first_gpu, on_all_cores, seeds};
use crate::buffer::Buffer;
use crate::{ArgumentError, Arguments, Error, Executable, Options, Place, Target};

/// The list's members come first: a coordinate for each of two axes, and a direction.
const FIELD: ArrayId = ArrayId(3);
const DIRECTIONS: usize = 5;
const ENTRY_BYTES: i64 = 16;
const MEMBERS: [(Type, u64); 3] = [(Type::Int64, 0), (Type::Int16, 8), (Type::UInt8, 10)];

struct Problem {
    kernel: Kernel,
    layouts: Vec<Layout>,
    memory: Vec<u8>,
    /// For each entry and each of its accesses: whether it stores, and the element.
    touches: Vec<Vec<(bool, [i64; 2])>>,
}

impl Problem {
    fn draw(random: &mut Rng) -> Self {
        let element = random
            .choice([Type::Float32, Type::Float64, Type::Int32])
            .unwrap();
        let (shape, entries) = (
            [random.i64(3..60), random.i64(3..60)],
            random.i64(1..12).pow(random.u32(1..3)),
        );
        let mut builder = Builder::default();
        let [x, y, direction] = [0, 1, 2].map(|member| {
            let subscripts = vec![Variable::Counter(LoopId(0)).into()];
            let load = Op::Load(Access {
                array: ArrayId(member),
                subscripts,
            });
            let value = builder.add(load, MEMBERS[member].0);
            builder.convert(value, Type::Int64)
        });
        let (mut sum, mut moves) = (builder.integer(element, 3), Vec::new());
        for remaining in (0..random.usize(1..4)).rev() {
            let offsets = [(); 2].map(|()| [(); DIRECTIONS].map(|()| random.i64(-1..=1)));
            let subscripts = [x, y].into_iter().zip(offsets).map(|(origin, offsets)| {
                let table =
                    offsets.map(|offset| Constant::from_integer(Type::Int64, offset.into()));
                let offset = builder.add(Op::Lookup(table.into(), direction), Type::Int64);
                builder.binary(Binary::Add, origin, offset)
            });
            let site = Site {
                array: FIELD,
                subscripts: subscripts.collect(),
            };
            let stores = remaining == 0 || random.u8(..4) == 0;
            if stores {
                builder.add(Op::Scatter(site, sum), element);
            } else {
                let loaded = builder.add(Op::Gather(site), element);
                sum = builder.binary(Binary::Subtract, loaded, sum);
            }
            moves.push((stores, offsets));
        }

        let list = |(_, offset): (Type, u64)| Layout {
            address: 256 + offset,
            shape: vec![entries],
            strides: vec![ENTRY_BYTES],
        };
        let start = 512 + (entries * ENTRY_BYTES) as u64 + random.choice([0, 0, 0, 1]).unwrap();
        let order = random.choice([[0, 1], [1, 0]]).unwrap();
        let mut layouts = Vec::from(MEMBERS.map(list));
        layouts.push(Layout::dense(start, &shape, element.size(), &order));
        let field = layouts[FIELD.0].addresses(element.size());
        let mut memory = vec![0; field.end.next_multiple_of(128) as usize];
        for at in field.step_by(element.size()) {
            Constant::from_integer(element, random.i128(-99..99)).write(&mut memory[at as usize..]);
        }
        let types = MEMBERS.map(|(ty, _)| ty).into_iter().chain([element]);
        let arrays = types.zip(&layouts).map(|(element, layout)| Array {
            name: "array".into(),
            member: None,
            is_complex: false,
            element,
            shape: vec![Extent::Any; layout.shape.len()],
            strides: None,
        });
        let stop = Variable::Extent(ArrayId(0), 0).into();
        let loops = vec![Loop {
            start: 0.into(),
            stop,
            step: 1,
        }];
        let kernel = Kernel {
            name: "list".into(),
            arrays: arrays.collect(),
            scalars: Vec::new(),
            nests: vec![Nest {
                loops,
                body: builder.finish(),
            }],
        };
        let mut problem = Self {
            kernel,
            layouts,
            memory,
            touches: Vec::new(),
        };
        for entry in 0..entries {
            let ([x, y], direction) = (
                shape.map(|length| random.i64(1..length - 1)),
                random.usize(..DIRECTIONS),
            );
            [x, y, direction as i64]
                .into_iter()
                .zip(0..)
                .for_each(|(value, member)| problem.set(entry, member, value));
            let touch = |&(stores, [dx, dy]): &(bool, [[i64; DIRECTIONS]; 2])| {
                (stores, [x + dx[direction], y + dy[direction]])
            };
            problem.touches.push(moves.iter().map(touch).collect());
        }
        problem
    }

    fn set(&mut self, entry: i64, member: usize, value: i64) {
        let at = self.layouts[member].address as usize + (entry * ENTRY_BYTES) as usize;
        Constant::from_integer(MEMBERS[member].0, value.into()).write(&mut self.memory[at..]);
    }

    /// Makes the last entry leave the field or the tables, and gives what the others make of it.
    fn spoil(&mut self, random: &mut Rng) -> Vec<u8> {
        let (last, member) = (self.touches.len() as i64 - 1, random.usize(..3));
        self.set(
            last,
            member,
            random.choice([-2, 62, 127, 1 << 62 | 99]).unwrap(),
        );
        self.expected(last)
    }

    fn expected(&self, entries: i64) -> Vec<u8> {
        let (mut layouts, mut memory) = (self.layouts.clone(), self.memory.clone());
        layouts[..FIELD.0]
            .iter_mut()
            .for_each(|layout| layout.shape[0] = entries);
        Program::of(self.kernel.clone())
            .interpret(&mut memory, &layouts, &[], 1)
            .unwrap();
        memory
    }

    fn entries_meet(&self) -> bool {
        let mut users: HashMap<_, Vec<_>> = HashMap::new();
        for (entry, touches) in self.touches.iter().enumerate() {
            for &(stores, element) in touches {
                users.entry(element).or_default().push((entry, stores));
            }
        }
        (users.values()).any(|all| all.iter().any(|a| a.1 && all.iter().any(|b| a.0 != b.0)))
    }

    /// In a buffer with `more` zeros after the arrays.
    fn placed(&self, place: Place, more: usize) -> (Buffer, Arguments) {
        let mut buffer = Buffer::new(place, self.memory.len() + more, 0).unwrap();
        buffer
            .write(&[&self.memory[..], &vec![0; more]].concat())
            .unwrap();
        let mut layouts = self.layouts.clone();
        layouts
            .iter_mut()
            .for_each(|layout| layout.address += buffer.address());
        (
            buffer,
            Arguments {
                layouts,
                scalars: Vec::new(),
                place,
            },
        )
    }
}

fn check(seed: u64, place: Place) -> bool {
    let mut random = Rng::with_seed(seed);
    let mut problem = Problem::draw(&mut random);
    let executable = Executable::new(problem.kernel.clone(), Options::default());
    let run = |problem: &Problem| {
        let (buffer, arguments) = problem.placed(place, 0);
        // SAFETY: the arrays lie in the buffer.
        (
            unsafe { executable.run(&arguments) },
            buffer.read().unwrap(),
        )
    };
    let (outcome, memory) = run(&problem);
    if place != Place::Host && problem.entries_meet() {
        let refusal = matches!(
            outcome,
            Err(Error::Argument(ArgumentError::CellsMeet { .. }))
        );
        assert!(
            refusal && memory == problem.memory,
            "seed {seed}: {outcome:?}"
        );
    } else {
        let expected = problem.expected(problem.touches.len() as i64);
        assert!(
            outcome.is_ok() && memory == expected,
            "seed {seed}: {outcome:?}"
        );
    }

    let (_buffer, arguments) = problem.placed(place, 0);
    let crate::plan::PlannedStage::Indirect(step) = &executable.plan(&arguments).unwrap().stages[0]
    else {
        panic!("a list has an indirect step");
    };
    let call = executable.stage_calls(&arguments).next().unwrap();
    // SAFETY: the arrays lie in the buffer.
    let meeting = unsafe { step.meeting(call, 0) }.unwrap();
    assert_eq!(meeting.is_some(), problem.entries_meet(), "seed {seed}");

    problem.spoil(&mut random);
    let (outcome, memory) = run(&problem);
    let message = outcome.unwrap_err().to_string();
    let culprit = format!("entry {} would", problem.touches.len() - 1);
    assert!(
        message.starts_with(&culprit) && memory == problem.memory,
        "seed {seed}: {message}"
    );
    true
}

#[test]
fn lists_on_the_cpu_give_the_interpreters_bits_or_write_nothing() {
    on_all_cores(seeds(10_000, 40), |seed| check(seed, Place::Host));
}

#[test]
#[ignore = "needs a GPU"]
fn every_gpu_list_gives_the_interpreters_bits_or_writes_nothing_needing_gpu() {
    let gpu = first_gpu();
    on_all_cores(seeds(11_000, 60), |seed| check(seed, Place::Gpu(gpu)));
}

#[test]
fn emulated_cuda_surveys_as_the_cpu_does_and_skips_a_bad_entry() {
    on_all_cores(seeds(12_000, 6), |seed| {
        let mut random = Rng::with_seed(seed);
        let mut problem = Problem::draw(&mut random);
        let expected = problem.spoil(&mut random);
        let (cells, touches) = (problem.touches.len(), problem.touches[0].len());
        let (notes_bytes, own) = (8 * (2 + DIGESTS), problem.memory.len());
        let (buffer, arguments) =
            problem.placed(Place::Host, 2 * notes_bytes + 8 * cells * touches);
        let executable = Executable::new(problem.kernel.clone(), Options::default());
        let call = executable.stage_calls(&arguments).next().unwrap();
        let (program, grid) =
            (call.with_indirect_sweep(Target::Gpu, |sweep, _| Ok(for_gpu(sweep)))).unwrap();
        if kernroof_cuda::Nvrtc::get().is_ok() {
            kernroof_toolchain::compile_cuda(&program.source, (9, 0)).unwrap();
        }
        let [notes, alarm, trace] =
            [0, 1, 2].map(|at| buffer.address() + (own + at * notes_bytes) as u64);
        let arrays = arguments.layouts.iter().zip(&problem.kernel.arrays);
        let mut spans =
            Vec::from_iter(arrays.map(|(layout, array)| layout.addresses(array.element.size())));
        spans.push(notes..trace + (8 * cells * touches) as u64);
        let guards = [
            GuardWords {
                notes,
                surveys: true,
                trace,
            },
            GuardWords {
                notes: alarm,
                ..GuardWords::default()
            },
        ];
        let calls = guards.map(|guard| {
            (
                arguments.clone(),
                [&program.layout_words[..], &guard.words()].concat(),
            )
        });
        emulator::launch((&program, grid, None), &spans, &calls);

        let memory = buffer.read().unwrap();
        let words = Vec::from_iter(
            memory[own..]
                .as_chunks()
                .0
                .iter()
                .map(|&word| i64::from_le_bytes(word)),
        );
        let (notes, alarm, trace) = (
            &words[..],
            &words[2 + DIGESTS..],
            &words[2 * (2 + DIGESTS)..],
        );
        let guards = problem.kernel.nests[0].body.guards().len() as i64;
        assert!(memory[..own] == expected, "seed {seed}");
        assert_eq!(
            ((notes[0] - 1) / guards, &notes[..2]),
            (cells as i64 - 1, &alarm[..2])
        );
        assert!(notes[2..cells + 1].iter().all(|&note| note != 0) && alarm[2] == 0);
        let strides = &problem.layouts[FIELD.0].strides;
        let offsets = problem.touches[..cells - 1]
            .iter()
            .flatten()
            .map(|(_, [x, y])| x * strides[0] + y * strides[1]);
        assert_eq!(
            trace[..(cells - 1) * touches],
            Vec::from_iter(offsets),
            "seed {seed}"
        );
        true
    });
}
