//! Random programs of linked kernels give the interpreter's bits, in plain steps and in any tiles.

use std::ops::ControlFlow;
use std::sync::Arc;

use fastrand::Rng;
use kernroof_codegen::cpu::Diamonds;
use kernroof_codegen::gpu::staged::Tape;
use kernroof_ir::{
    Access, Affine, ArrayId, Binary, Border, Constant, Kernel, Layout, LoopId, Meaning, Op,
    Program, Reduction, Scalar, ScalarId, Series, Site, Type, Variable,
};
use kernroof_schedule::Stepping;

use super::stage_author::{Author, TYPE, range};
use super::{first_gpu, on_all_cores, seeds};
use crate::buffer::Buffer;
use crate::choice::Runner;
use crate::iterate::Job;
use crate::levels::Passes;
use crate::{Arguments, Executable, Linked, Options, Part, Place, RunSettings};

const FIELDS: usize = 4;
/// The layers that stages with fixed borders leave out, at least.
pub(super) const GHOST: i64 = 2;
const ENTRIES: i64 = 9;
const MOST_STEPS: i64 = 14;
const FIRST_STEP: i64 = 2;

/// One field from its own cell and from neighbours in others. Without borders its cells are any.
pub(super) fn sweep(random: &mut Rng, shape: &[i64], borders: &[Border], reduces: bool) -> Kernel {
    let (mut author, target) = (Author::new(), random.usize(..FIELDS));
    let own = author.cell(target, &vec![0; shape.len()]);
    let (mut sum, reach) = (
        author.body.add(Op::Load(own.clone()), TYPE),
        random.i64(0..=GHOST),
    );
    for _ in 0..random.usize(1..4) {
        let offsets = Vec::from_iter(shape.iter().map(|_| random.i64(-reach..=reach)));
        let other = author.cell((target + random.usize(1..FIELDS)) % FIELDS, &offsets);
        let term = author.body.add(Op::Load(other), TYPE);
        sum = author.mix(sum, term);
    }
    let term = match random.u8(..4) {
        0 => author.scalar("step", Type::Int64, Meaning::Counter),
        1 => author.scalar("tide", TYPE, Meaning::Value),
        2 if reduces => author.scalar("total", TYPE, Meaning::Value),
        _ => sum,
    };
    sum = author.mix(sum, term);
    author.body.add(Op::Store(own, sum), TYPE);
    if reduces && author.kernel.scalars.is_empty() {
        let total = author.array("total", 0);
        author
            .body
            .add(Op::Reduce(Reduction::Sum, total, sum), TYPE);
    }
    let cells = |(&length, &border): (&i64, &Border)| match (border, random.u8(..8)) {
        (Border::Fixed, 0) => range(GHOST + 1, GHOST + 2, 1),
        (Border::Fixed, 1) => range(random.i64(GHOST..2 * GHOST), length - GHOST, 2),
        (Border::Fixed, 2) => range(random.i64(GHOST..length / 2), length - GHOST - 1, 1),
        (Border::Fixed, _) => range(GHOST, length - GHOST, 1),
        _ => range(1, length, 1),
    };
    author.finish(shape.iter().zip(borders).map(cells).collect())
}

/// With its loops numbered as fields of a random layout would have them.
pub(super) fn in_any_layout(
    random: &mut Rng,
    mut kernel: Kernel,
    borders: &[Border],
) -> Arc<Executable> {
    let mut order = Vec::from_iter((0..borders.len()).map(LoopId));
    random.shuffle(&mut order);
    kernel.nests[0] = kernel.nests[0].with_loops(&order);
    let has_bools = kernel.arrays.iter().any(|own| own.element == Type::Bool);
    let fitting = |&border: &Border| match border {
        Border::Constant(_) if has_bools => Border::Constant(1.0.into()),
        _ => border,
    };
    Executable::new(kernel, Options::default())
        .with_borders(&Vec::from_iter(borders.iter().map(fitting)))
        .unwrap()
}

/// A source, a receiver or a wall, at the cells of the list `list{number}`. Each entry chooses among
/// the components of a field that has `pairs`.
pub(super) fn list(
    random: &mut Rng,
    mut author: Author,
    axes: usize,
    pairs: bool,
    number: usize,
) -> Kernel {
    let entry = Affine::from(Variable::Counter(LoopId(0)));
    let array = author.array(&format!("list{number}"), 2);
    let columns = Vec::from_iter((0..=axes as i64).map(|column| {
        let subscripts = vec![entry.clone(), column.into()];
        let index = author
            .body
            .add(Op::Load(Access { array, subscripts }), TYPE);
        author.body.convert(index, Type::Int64)
    }));
    let (mut subscripts, one) = (
        columns[..axes].to_vec(),
        author.body.integer(Type::Int64, 1),
    );
    subscripts.extend(pairs.then(|| author.body.binary(Binary::And, columns[axes], one)));
    let field = random.usize(..FIELDS) >> usize::from(pairs);
    let array = author.array(&format!("f{field}"), subscripts.len());
    let cell = Site { array, subscripts };
    let mut beside = cell.clone();
    let moved = &mut beside.subscripts[random.usize(..axes)];
    *moved = author.body.binary(Binary::Add, *moved, one);
    let sample = Site {
        array: author.array(&format!("table{number}"), 2),
        subscripts: vec![
            author.scalar("step", Type::Int64, Meaning::Counter),
            columns[axes],
        ],
    };
    let (target, sources) = match random.u8(..4) {
        0 => (&cell, [&cell, &sample]),
        1 => (&sample, [&cell, &cell]),
        2 => (&sample, [&cell, &beside]),
        _ => (&cell, [&beside, &sample]),
    };
    let [first, second] = sources.map(|site| author.read(Op::Gather(site.clone())));
    let sum = author.mix(first, second);
    author.write(target.array, sum, |element| {
        Op::Scatter(target.clone(), element)
    });
    author.finish(vec![range(random.i64(0..2), ENTRIES, random.i64(1..3))])
}

/// A program with its arrays, whose addresses are offsets into `memory`.
pub(super) struct Case {
    pub linked: Linked,
    pub settings: RunSettings,
    pub tapes: Vec<Tape>,
    pub layouts: Vec<Layout>,
    pub scalars: Vec<Constant>,
    pub memory: Vec<u8>,
}

impl Case {
    /// Series and tables have values for so many.
    pub(super) const MOST_STEPS: u64 = MOST_STEPS as u64;

    pub(super) fn draw(random: &mut Rng, reduces: bool) -> Self {
        let shape = [&[700][..], &[44, 100], &[24, 26, 40]][random.usize(..3)];
        let border = |_| {
            [
                Border::Fixed,
                Border::Fixed,
                Border::Periodic,
                super::closed_border(random),
                super::closed_border(random),
            ][random.usize(..5)]
        };
        let borders = Vec::from_iter(shape.iter().map(border));
        let stage = |number| {
            if number > 0 && random.u8(..3) == 0 {
                let kernel = list(random, Author::new(), shape.len(), false, number);
                Executable::new(kernel, Options::default()).into()
            } else {
                let kernel = sweep(random, shape, &borders, reduces);
                in_any_layout(random, kernel, &borders)
            }
        };
        let stages = Vec::from_iter((0..4).map(stage));
        Self::of(random, stages, shape)
    }

    /// With random arrays of that `shape`, and perhaps a swap.
    pub(super) fn of(random: &mut Rng, stages: Vec<Arc<Executable>>, shape: &[i64]) -> Self {
        let part = |executable| Part {
            executable,
            true_quotients: None,
            names: Default::default(),
        };
        let linked = Linked::new("random", stages.into_iter().map(part).collect()).unwrap();
        let kernel = linked.whole().kernel();
        let (layouts, memory) = arrays(random, kernel, shape);
        let mut fields = kernel.arrays.clone();
        fields.retain(|array| array.name.starts_with('f'));
        random.shuffle(&mut fields);
        let alike = fields
            .iter()
            .filter(|array| array.element == fields[0].element);
        let mut fields = Vec::from_iter(alike.map(|array| &array.name));
        fields.truncate(random.usize(2..4));
        let tide = kernel
            .scalars
            .iter()
            .position(|scalar| scalar.name == "tide");
        let series = tide.map(|at| Series {
            scalar: ScalarId(at),
            values: (0..MOST_STEPS)
                .map(|_| Constant::from_integer(TYPE, random.i128(..)))
                .collect(),
        });
        let settings = RunSettings {
            count: random.u64(2..10),
            swap: linked
                .whole()
                .swap(&[&fields][..random.usize(..2).min(fields.len() - 1)])
                .unwrap(),
            series: series.into_iter().collect(),
            ..RunSettings::default()
        };
        let first = |scalar: &Scalar| Constant::from_integer(scalar.ty, FIRST_STEP.into());
        Self {
            scalars: kernel.scalars.iter().map(first).collect(),
            linked,
            settings,
            tapes: Vec::new(),
            layouts,
            memory,
        }
    }

    pub(super) fn job<'a>(&'a self, arguments: &'a Arguments) -> Job<'a> {
        Job {
            tapes: &self.tapes,
            ..self.linked.job(arguments, &self.settings)
        }
    }

    pub(super) fn interpreted(&self) -> Vec<u8> {
        self.interpreted_from(self.memory.clone(), 0)
    }

    /// What the last steps make of the `memory` after so many `taken` ones.
    pub(super) fn interpreted_from(&self, mut memory: Vec<u8>, taken: u64) -> Vec<u8> {
        let mut program = Program {
            rotation: self.settings.swap.clone(),
            series: self.settings.series.clone(),
            ..self.linked.whole().program().clone()
        };
        let (mut layouts, mut scalars) = (self.layouts.clone(), self.scalars.clone());
        for step in 0..self.settings.count {
            if step >= taken {
                (program.interpret(&mut memory, &layouts, &scalars, 1)).unwrap();
            }
            (program.series.iter_mut()).for_each(|own| own.values = own.values[1..].into());
            self.linked
                .whole()
                .program()
                .count(&self.scalars, step + 1, &mut scalars);
            program.rotation.rotate(&mut layouts, 1);
            for Tape { array, stride } in &self.tapes {
                layouts[array.0].address = layouts[array.0].address.wrapping_add_signed(*stride);
            }
        }
        memory
    }

    /// Its bytes in the memory.
    pub(super) fn span(&self, ArrayId(array): ArrayId) -> std::ops::Range<usize> {
        let size = self.linked.whole().kernel().arrays[array].element.size();
        let span = self.layouts[array].addresses(size);
        span.start as usize..span.end as usize
    }

    pub(super) fn at(&self, place: Place) -> (Buffer, Arguments) {
        let mut buffer = Buffer::new(place, self.memory.len(), 0).unwrap();
        buffer.write(&self.memory).unwrap();
        let (mut layouts, scalars) = (self.layouts.clone(), self.scalars.clone());
        for layout in &mut layouts {
            layout.address += buffer.address();
        }
        (
            buffer,
            Arguments {
                layouts,
                scalars,
                place,
            },
        )
    }
}

/// All fields have one order of axes. The entries of a list are too far apart to meet.
pub(super) fn arrays(random: &mut Rng, kernel: &Kernel, shape: &[i64]) -> (Vec<Layout>, Vec<u8>) {
    let (mut layouts, mut memory) = (Vec::new(), Vec::new());
    let mut order = Vec::from_iter(0..shape.len());
    random.shuffle(&mut order);
    for array in &kernel.arrays {
        let size = array.element.size();
        memory.resize(memory.len().next_multiple_of(size), 0);
        let address = memory.len() as u64;
        let layout = match &array.name[..2] {
            "li" => Layout::row_major(address, &[ENTRIES, shape.len() as i64 + 1], 4),
            "ta" => Layout::row_major(address, &[FIRST_STEP + MOST_STEPS, ENTRIES], 4),
            "to" => Layout::row_major(address, &[], 4),
            "c0" | "c1" | "c2" => Layout::row_major(address, &[*shape.iter().max().unwrap()], 4),
            _ => Layout::dense(address, shape, size, &order),
        };
        let is_list = array.name.starts_with("list");
        for (index, _) in layout.elements() {
            let value = match index[..] {
                [entry, 0] if is_list => GHOST + entry * (shape[0] - 2 * GHOST - 2) / (ENTRIES - 1),
                [entry, column] if is_list => {
                    (shape.get(column as usize).filter(|&&end| end > 2 * GHOST))
                        .map_or(entry, |&end| random.i64(GHOST..end - GHOST - 1))
                }
                _ => random.i64(..),
            };
            let value = Constant::from_integer(array.element, (value as i32).into());
            memory.extend(&value.bits().to_le_bytes()[..size]);
        }
        layouts.push(layout);
    }
    (layouts, memory)
}

fn check_plain_steps(seed: u64, place: Place) -> bool {
    let case = Case::draw(&mut Rng::with_seed(seed), seed.is_multiple_of(2));
    let (buffer, arguments) = case.at(place);
    // SAFETY: the arrays lie in the buffer.
    let taken =
        unsafe { (case.linked).iterate(&arguments, &case.settings, |_| ControlFlow::Continue(())) };
    assert_eq!(taken.unwrap(), case.settings.count);
    assert!(buffer.read().unwrap() == case.interpreted(), "seed {seed}");
    true
}

#[test]
fn linked_kernels_give_the_interpreters_bits() {
    on_all_cores(seeds(7000, 8), |seed| check_plain_steps(seed, Place::Host));
}

#[test]
#[ignore = "needs a GPU"]
fn every_gpu_program_gives_the_interpreters_bits_needing_gpu() {
    on_all_cores(seeds(7000, 8), |seed| {
        check_plain_steps(seed, Place::Gpu(first_gpu()))
    });
}

pub(super) fn any_diamonds(random: &mut Rng) -> Diamonds {
    Diamonds {
        axis: random.usize(..3),
        tiles: random.i64(1..5),
        rise: random.i64(1..6),
        block: [4, 6, 60].map(|most| random.i64(-most..most).max(0)),
        threads: random.usize(1..6),
        resident: random.u8(..4) == 0,
    }
}

#[test]
fn stages_in_any_tiles_on_any_threads_give_the_interpreters_bits() {
    on_all_cores(seeds(8000, 18), |seed| {
        let random = &mut Rng::with_seed(seed);
        let case = Case::draw(random, false);
        let ((mut buffer, arguments), expected) = (case.at(Place::Host), case.interpreted());
        let (job, steps) = (
            case.linked.job(&arguments, &case.settings),
            case.settings.count,
        );
        // SAFETY: the arrays lie in the buffer.
        let Passes::Whole(levels) = unsafe { job.find_passes(u64::MAX) }.unwrap() else {
            return false;
        };
        let (levels, mut any) = (Some(&*levels), false);
        for _ in 0..40 {
            let (diamonds, pause) = (any_diamonds(random), random.u64(..steps));
            buffer.write(&case.memory).unwrap();
            // SAFETY: the arrays lie in the buffer.
            if unsafe { advance_with_pause(Job { levels, ..job }, diamonds, pause, steps) } > 0 {
                assert!(
                    buffer.read().unwrap() == expected,
                    "seed {seed}, {diamonds:?}"
                );
                any = true;
            }
        }
        any
    });
}

/// Takes `steps` steps in two parts, the first of `pause`, and gives how many of them were fused.
///
/// # Safety
/// The job's arrays are alive.
pub(super) unsafe fn advance_with_pause(
    job: Job,
    diamonds: Diamonds,
    pause: u64,
    steps: u64,
) -> u64 {
    let runner = Runner::new(Stepping::Diamonds(diamonds));
    // SAFETY: the caller's promise.
    let advance = |done, steps| unsafe { runner.advance(Job { done, ..job }, steps) }.unwrap();
    advance(0, pause) + advance(pause, steps - pause)
}
