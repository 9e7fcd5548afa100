//! Random programs with all kinds of stages that a GPU fuses.

use fastrand::Rng;
use kernroof_codegen::gpu::staged::Tape;
use kernroof_ir::{
    Access, Affine, ArrayId, Border, Kernel, Layout, Loop, LoopId, Meaning, Op, Reduction,
    Rotation, Type, Variable,
};

use super::programs::{Case, GHOST, in_any_layout, list};
use super::stage_author::{Author, TYPE, range};
use crate::{Executable, Options};

/// Of all arrays together. Sweeps never write the last.
const COMPONENTS: usize = 5;
/// The cells of a layer, and the first one of the field that has only those.
const LAYER: i64 = 4;

/// What the stages of a random program have in common.
#[derive(Clone)]
struct Grid {
    shape: &'static [i64],
    borders: Vec<Border>,
    /// Whether an array has two components.
    pairs: bool,
    /// By field.
    types: Vec<Type>,
}

impl Grid {
    fn cell(&self, author: &mut Author, component: usize, offsets: &[i64]) -> Access {
        if !self.pairs {
            return author.cell(component, offsets);
        }
        let mut access = author.cell(component / 2, &[offsets, &[0]].concat());
        access.subscripts[offsets.len()] = (component as i64 % 2).into();
        access
    }

    /// All cells, nearly all, every other one, a layer or a small box.
    fn loops(&self, random: &mut Rng, kind: u8) -> Vec<Loop> {
        let odd_one = random.usize(..self.shape.len());
        let along = |(axis, (&length, &border)): (usize, (&i64, &Border))| match kind {
            _ if border != Border::Fixed => range(GHOST, length - GHOST, 1),
            0 => range(GHOST + random.i64(0..2), length - GHOST, 1),
            1 => range(GHOST + random.i64(0..2), length - GHOST, random.i64(1..3)),
            2 if axis == odd_one => range(GHOST.max(length - GHOST - LAYER), length - GHOST, 1),
            3 => range(
                length / 2,
                (length / 2 + random.i64(1..4)).min(length - GHOST),
                1,
            ),
            _ => range(GHOST, length - GHOST, 1),
        };
        self.shape
            .iter()
            .zip(&self.borders)
            .enumerate()
            .map(along)
            .collect()
    }

    /// It also writes the cells that it sums, which are others than any other stage's.
    fn reduction(&self, random: &mut Rng) -> Kernel {
        let mut author = Author::with_types(&self.types);
        let own = author.cell(random.usize(..COMPONENTS), &vec![0; self.shape.len()]);
        let value = author.read(Op::Load(own.clone()));
        let (value, total) = (author.mix(value, value), author.array("total", 0));
        author.store(own, value);
        author
            .body
            .add(Op::Reduce(Reduction::Sum, total, value), TYPE);
        author.finish(Vec::from_iter(
            self.shape.iter().map(|&length| range(1, length, 1)),
        ))
    }

    /// All of a field from another, which lets it be a temporary.
    fn filling(&self) -> Kernel {
        let (mut author, centre) = (Author::with_types(&self.types), vec![0; self.shape.len()]);
        for target in 0..=usize::from(self.pairs) {
            let [own, source] = [target, 2 + target].map(|at| self.cell(&mut author, at, &centre));
            let value = author.read(Op::Load(source));
            let value = author.mix(value, value);
            author.store(own, value);
        }
        let along = |(&length, &border): (&i64, &Border)| {
            let ghost = GHOST * i64::from(border != Border::Fixed);
            range(ghost, length - ghost, 1)
        };
        author.finish(self.shape.iter().zip(&self.borders).map(along).collect())
    }

    /// A stage that reads a tape, writes another and spreads, and one that collects from around its cells.
    /// Those three arrays start anywhere near the grid's start. It may also read a tape without axes.
    fn spreading(&self, random: &mut Rng, kind: u8, number: usize) -> [Kernel; 2] {
        let [read, written, spread] = [0; 3].map(|_| {
            let shift = |&border: &Border| random.i64(-1..2) * i64::from(border == Border::Fixed);
            Vec::from_iter(self.borders.iter().map(shift))
        });
        let element = |author: &mut Author, name: &str, offsets: &[i64]| Access {
            array: author.array(&format!("{name}{number}"), offsets.len()),
            ..Author::new().cell(0, offsets)
        };
        let nearby = |random: &mut Rng, centre: &[i64]| {
            Vec::from_iter(centre.iter().map(|at| at + random.i64(-1..2)))
        };
        let (mut author, centre) = (Author::with_types(&self.types), vec![0; self.shape.len()]);
        let field = author.cell(random.usize(..COMPONENTS), &nearby(random, &centre));
        let mut sum = author.read(Op::Load(field));
        for offsets in [read.clone(), nearby(random, &read)]
            .iter()
            .take(random.usize(1..3))
        {
            let taped = element(&mut author, "reel_read", offsets);
            let term = author.read(Op::Load(taped));
            sum = author.mix(sum, term);
        }
        if random.bool() {
            let held = element(&mut author, "reel_series", &[]);
            let term = author.read(Op::Load(held));
            sum = author.mix(sum, term);
        }
        for (name, offsets) in [("reel_written", &written), ("spread", &spread)] {
            let target = element(&mut author, name, offsets);
            author.store(target, sum);
        }
        let spreading = author.finish(self.loops(random, kind));

        let mut author = Author::with_types(&self.types);
        let own = author.cell(random.usize(..COMPONENTS - 1), &centre);
        let mut sum = author.read(Op::Load(own.clone()));
        for _ in 0..3 {
            let factor = element(&mut author, "spread", &nearby(random, &spread));
            let term = author.read(Op::Load(factor));
            sum = author.mix(sum, term);
        }
        author.store(own, sum);
        [
            spreading,
            author.finish(self.loops(random, if kind == 2 { 2 } else { 8 })),
        ]
    }

    /// Those of one sweep, which may differ from the others'. A small box needs none.
    fn with_own_borders(&self, random: &mut Rng, kind: u8) -> Self {
        let own = |&border: &Border| match (border, random.u8(..4)) {
            (_, 1..) if kind == 3 => Border::Fixed,
            (Border::Periodic, 0) => super::closed_border(random),
            _ => border,
        };
        Self {
            borders: self.borders.iter().map(own).collect(),
            ..self.clone()
        }
    }

    /// Some components from neighbours in others, and perhaps from their own cell. It may sum them too, or only that.
    fn sweep(&self, random: &mut Rng, kind: u8) -> Kernel {
        let (mut author, centre) = (Author::with_types(&self.types), vec![0; self.shape.len()]);
        let (loops, mut targets) = (self.loops(random, kind), Vec::from_iter(0..COMPONENTS - 1));
        random.shuffle(&mut targets);
        targets.truncate(random.usize(1..3) + usize::from(self.pairs));
        let reach = random.i64(0..=if centre.len() == 3 { 1 } else { GHOST });
        let factor = match random.u8(..4) {
            3 => author.scalar("total", TYPE, Meaning::Value),
            0 => author.scalar("step", Type::Int64, Meaning::Counter),
            1 => author.scalar("tide", TYPE, Meaning::Value),
            _ => author.scalar("factor", TYPE, Meaning::Value),
        };
        let (factor, watches) = (author.body.convert(factor, TYPE), random.u8(..4) == 0);
        for &target in &targets {
            let counter = Variable::Counter(LoopId(random.usize(..centre.len())));
            let position = author.body.add(Op::Variable(counter), Type::Int64);
            let mut sum = author.mix(factor, position);
            for _ in 0..random.usize(2..5) {
                let source = random.usize(..COMPONENTS);
                let reach = if targets.contains(&source) { 0 } else { reach };
                let offsets = Vec::from_iter(centre.iter().map(|_| random.i64(-reach..=reach)));
                let source = self.cell(&mut author, source, &offsets);
                let term = author.read(Op::Load(source));
                sum = author.mix(sum, term);
            }
            if random.u8(..4) == 0 {
                let axis = random.usize(..centre.len());
                let index = Affine::from(Variable::Counter(LoopId(axis)));
                let profile = Access {
                    array: author.array(&format!("c{axis}"), 1),
                    subscripts: vec![index.with_constant(random.i64(-reach..=reach))],
                };
                let term = author.read(Op::Load(profile));
                sum = author.mix(sum, term);
            }
            if kind == 2 && !self.pairs {
                // A field that starts where the stage does.
                let origin = loops.iter().zip(&self.borders).map(|(along, &border)| {
                    -along.start.constant() * i64::from(border == Border::Fixed)
                });
                let memory = author.cell(random.usize(10..1000), &Vec::from_iter(origin));
                let term = author.body.add(Op::Load(memory.clone()), TYPE);
                sum = author.mix(sum, term);
                author.body.add(Op::Store(memory, sum), TYPE);
            }
            if watches {
                let watched = author.array("total_watched", 0);
                (author.body).add(Op::Reduce(Reduction::Sum, watched, sum), TYPE);
            }
            if !watches || kind == 8 || random.bool() {
                let own = self.cell(&mut author, target, &centre);
                author.store(own, sum);
            }
        }
        author.finish(loops)
    }
}

pub(super) fn draw(random: &mut Rng) -> Case {
    draw_with(random, |_, _| Vec::new())
}

/// With the stages of an adjoint among the others, and their tapes.
pub(super) fn draw_taped(random: &mut Rng) -> Case {
    let mut case = draw_with(random, |random, grid| {
        let kinds = [8, random.u8(..4)].into_iter().enumerate();
        let pairs = kinds
            .filter(|_| !grid.pairs)
            .map(|(at, kind)| grid.spreading(random, kind, at));
        pairs.flatten().collect()
    });
    let arrays = case.linked.whole().kernel().arrays.clone();
    for (array, declared) in (0..).map(ArrayId).zip(arrays) {
        if declared.name.starts_with("spread") {
            case.settings.temporaries.push(array);
        } else if declared.name.starts_with("reel") {
            let alignment = if declared.shape.is_empty() {
                case.layouts[array.0] = Layout::default();
                1
            } else {
                128
            };
            let (bytes, is_backward) = (
                case.span(array).len().next_multiple_of(alignment),
                random.bool(),
            );
            let (start, steps) = (
                case.memory.len().next_multiple_of(128),
                Case::MOST_STEPS as usize,
            );
            case.memory
                .resize_with(start + steps * bytes, || random.u8(..));
            case.layouts[array.0].address =
                (start + usize::from(is_backward) * (steps - 1) * bytes) as u64;
            let stride = bytes as i64 * if is_backward { -1 } else { 1 };
            case.tapes.push(Tape { array, stride });
        }
    }
    case
}

fn draw_with(random: &mut Rng, further: impl Fn(&mut Rng, &Grid) -> Vec<Kernel>) -> Case {
    let shape = [
        &[404][..],
        &[52, 132],
        &[48, 131],
        &[24, 30, 52],
        &[26, 6, 60],
    ][random.usize(..5)];
    let types = [
        TYPE,
        Type::Bool,
        Type::Int16,
        Type::Float64,
        Type::Int64,
        Type::UInt8,
    ];
    let types = [TYPE, types[random.usize(..6)]];
    let kinds = [
        Border::Fixed,
        Border::Fixed,
        Border::Periodic,
        super::closed_border(random),
    ];
    let has_borders = random.bool();
    let grid = Grid {
        borders: Vec::from_iter(
            shape
                .iter()
                .map(|_| kinds[random.usize(..4) * usize::from(has_borders)]),
        ),
        pairs: random.u8(..4) == 0,
        types: (0..COMPONENTS).map(|_| types[random.usize(..2)]).collect(),
        shape,
    };
    let obstacle = [0, 3].get(random.usize(..8)).copied().unwrap_or(4);
    let stage = |number| match random.u8(..9) {
        _ if number == obstacle && !grid.pairs => {
            let executable = Executable::new(grid.reduction(random), Options::default());
            executable.with_borders(&grid.borders).unwrap()
        }
        4..7 if number == 0 => in_any_layout(random, grid.filling(), &grid.borders),
        4 | 5 => {
            let author = Author::with_types(&grid.types);
            let kernel = list(random, author, shape.len(), grid.pairs, number);
            Executable::new(kernel, Options::default()).into()
        }
        kind => {
            let kind = if number == 1 { 8 } else { kind };
            let own = grid.with_own_borders(random, kind);
            let kernel = own.sweep(random, kind);
            in_any_layout(random, kernel, &own.borders)
        }
    };
    let mut stages = Vec::from_iter((0..4).map(stage));
    let further = further(random, &grid).into_iter();
    let further =
        Vec::from_iter(further.map(|kernel| in_any_layout(random, kernel, &grid.borders)));
    stages.splice(2..if further.is_empty() { 2 } else { 3 }, further);
    let mut case = Case::of(random, stages, &[shape, &[2][..grid.pairs.into()]].concat());
    let whole = case.linked.whole();
    let is_layer = |&array: &usize| whole.kernel().arrays[array].name.len() > 2;
    if case.settings.swap.arrays().any(|array| is_layer(&array)) {
        case.settings.swap = Rotation::default();
    }
    let is_temporary = |&array: &ArrayId| {
        whole.kernel().arrays[array.0].name.starts_with('f')
            && case.settings.swap.arrays().all(|own| own != array.0)
            && (whole
                .program()
                .check_temporaries(&[array], &case.layouts, &case.scalars))
            .is_ok()
    };
    let arrays = (0..case.layouts.len()).map(ArrayId);
    case.settings.temporaries = arrays.filter(is_temporary).collect();
    case
}
