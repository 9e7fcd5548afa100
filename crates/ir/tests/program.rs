//! Random programs: their interpreter agrees with a loop of calls, and their dependences with
//! visiting every cell of every step.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use kernroof_ir::{
    Access, Affine, Array, ArrayId, Binary, Border, BorderRule, Builder, Constant, Extent, Hazard,
    Kernel, Layout, Loop, LoopId, Meaning, Nest, Op, Program, Rotation, Scalar, ScalarId, Stage,
    Type, Variable,
};

const FIELDS: usize = 5;
/// Cells, and components.
const SHAPE: [i64; 2] = [14, 2];
const CELLS: std::ops::Range<i64> = 2..12;
const BYTES: usize = 8 * (SHAPE[0] * SHAPE[1]) as usize;

/// One element becomes the step's number plus a few others, each of a random field.
fn random_stage(random: &mut Rng) -> Nest {
    let (mut body, loads) = (Builder::default(), random.usize(1..3));
    let mut access = || {
        let cell = Affine::from(Variable::Counter(LoopId(0))).with_constant(random.i64(-2..=2));
        Access {
            array: ArrayId(random.usize(..FIELDS)),
            subscripts: vec![cell, random.i64(0..2).into()],
        }
    };
    let mut sum = body.add(Op::Variable(Variable::Scalar(ScalarId(0))), Type::Int64);
    for _ in 0..loads {
        let value = body.add(Op::Load(access()), Type::Int64);
        sum = body.binary(Binary::Add, sum, value);
    }
    body.add(Op::Store(access(), sum), Type::Int64);
    let cells = Loop {
        start: CELLS.start.into(),
        stop: CELLS.end.into(),
        step: 1,
    };
    Nest {
        loops: vec![cells],
        body: body.finish(),
    }
}

/// A program's parts, with the permutation that its rotation was made from.
struct Case {
    kernel: Kernel,
    sources: Vec<usize>,
    rotation: Rotation,
    memory: Vec<u8>,
}

impl Case {
    fn draw(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let array = |at| Array {
            name: format!("f{at}"),
            member: None,
            is_complex: false,
            element: Type::Int64,
            shape: SHAPE.map(Extent::Fixed).into(),
            strides: None,
        };
        let step = Scalar {
            name: "step".into(),
            ty: Type::Int64,
            meaning: Meaning::Counter,
        };
        let kernel = Kernel {
            name: "random".into(),
            arrays: (0..FIELDS).map(array).collect(),
            scalars: vec![step],
            nests: (0..random.usize(1..5))
                .map(|_| random_stage(&mut random))
                .collect(),
        };
        let (mut sources, mut memory) = (Vec::from_iter(0..FIELDS), vec![0; FIELDS * BYTES]);
        random.shuffle(&mut sources);
        random.fill(&mut memory);
        let rotation = Rotation::from_sources(&kernel, &sources).unwrap();
        Self {
            kernel,
            sources,
            rotation,
            memory,
        }
    }

    fn program(&self) -> Program {
        Program::of(self.kernel.clone()).with_rotation(self.rotation.clone())
    }

    /// The block of memory that a field has in a step.
    fn block(&self, field: usize, step: u64) -> usize {
        (0..step).fold(field, |field, _| self.sources[field])
    }

    fn layouts(&self, step: u64) -> Vec<Layout> {
        let layout = |field| Layout::row_major((self.block(field, step) * BYTES) as u64, &SHAPE, 8);
        (0..FIELDS).map(layout).collect()
    }

    fn after(&self, program: &Program, steps: u64) -> Vec<u8> {
        let mut memory = self.memory.clone();
        program
            .interpret(&mut memory, &self.layouts(0), &[number(0)], steps)
            .unwrap();
        memory
    }
}

fn number(step: u64) -> Constant {
    Constant::from_integer(Type::Int64, step.into())
}

#[test]
fn steps_give_the_bits_of_a_loop_that_calls_each_stage_and_trades_the_arrays() {
    for seed in 0..200 {
        let (case, steps) = (Case::draw(seed), seed % 8);
        let mut expected = case.memory.clone();
        for step in 0..steps {
            for stage in &case.kernel.nests {
                let call = Kernel {
                    nests: vec![stage.clone()],
                    ..case.kernel.clone()
                };
                Program::of(call)
                    .interpret(&mut expected, &case.layouts(step), &[number(step)], 1)
                    .unwrap();
            }
        }
        assert!(
            case.after(&case.program(), steps) == expected,
            "seed {seed}"
        );
        let is_home = |steps: &u64| case.layouts(*steps) == case.layouts(0);
        assert_eq!(Some(case.rotation.period()), (1..).find(is_home));
    }
}

#[test]
fn what_is_no_permutation_is_no_rotation() {
    let kernel = Case::draw(0).kernel;
    for sources in [[1, 1, 2], [1, 2, 1], [0, 0, 2], [2, 2, 0], [0, 1, 3]] {
        assert_eq!(
            Rotation::from_sources(&kernel, &sources),
            None,
            "{sources:?}"
        );
    }
}

#[test]
fn the_dependences_are_those_of_the_elements_that_stages_share() {
    struct Visit {
        step: u64,
        stage: usize,
        cell: i64,
        field: ArrayId,
        is_write: bool,
    }
    for seed in 0..200 {
        let case = Case::draw(seed);
        let mut visits: BTreeMap<_, Vec<Visit>> = BTreeMap::new();
        for step in 0..=FIELDS as u64 {
            for (stage, nest) in case.kernel.nests.iter().enumerate() {
                for (_, instruction) in nest.body.iter() {
                    let Some(Access { array, subscripts }) = instruction.op.access() else {
                        continue;
                    };
                    let (field, is_write) = (*array, instruction.op.is_effect());
                    for cell in CELLS {
                        let element = (
                            case.block(field.0, step),
                            cell + subscripts[0].constant(),
                            subscripts[1].constant(),
                        );
                        visits.entry(element).or_default().push(Visit {
                            step,
                            stage,
                            cell,
                            field,
                            is_write,
                        });
                    }
                }
            }
        }
        let mut expected: BTreeMap<_, BTreeSet<i64>> = BTreeMap::new();
        for visits in visits.values() {
            for a in visits.iter().filter(|a| a.step == 0) {
                for b in visits.iter().filter(|b| (b.step, b.stage) > (0, a.stage)) {
                    let repeats = (1..b.step).any(|step| case.block(b.field.0, step) == b.field.0);
                    let hazard = match (a.is_write, b.is_write) {
                        _ if repeats => continue,
                        (true, false) => Hazard::Flow,
                        (false, true) => Hazard::Anti,
                        (true, true) => Hazard::Output,
                        (false, false) => continue,
                    };
                    let key = (a.stage, b.stage, b.step, hazard, b.field);
                    expected.entry(key).or_default().insert(a.cell - b.cell);
                }
            }
        }
        let expected = expected.into_iter().map(|(key, cells)| {
            (
                key,
                vec![Some(*cells.first().unwrap()..=*cells.last().unwrap()), None],
            )
        });
        let found = case.program().dependences().into_iter().map(|found| {
            (
                (
                    found.earlier,
                    found.later,
                    found.steps,
                    found.hazard,
                    found.field,
                ),
                found.distance,
            )
        });
        assert_eq!(
            BTreeMap::from_iter(found),
            BTreeMap::from_iter(expected),
            "seed {seed}"
        );
    }
}

#[test]
fn stages_without_a_dependence_can_change_places() {
    let mut changed = 0;
    for seed in 0..400 {
        let case = Case::draw(seed);
        let dependences = case.program().dependences();
        let is_bound = dependences
            .iter()
            .any(|each| (each.earlier, each.later, each.steps) == (0, 1, 0));
        if case.kernel.nests.len() > 1 && !is_bound {
            let mut other = case.program();
            other.stages.swap(0, 1);
            assert!(
                case.after(&other, 4) == case.after(&case.program(), 4),
                "seed {seed}"
            );
            changed += 1;
        }
    }
    assert!(changed > 100, "only {changed} programs had such stages");
}

#[test]
fn later_steps_need_nothing_new_from_a_step_but_its_carried_fields() {
    for seed in 0..200 {
        let case = Case::draw(seed);
        let (program, mut all) = (case.program(), case.after(&case.program(), 1));
        let blocks = Vec::from_iter((0..FIELDS).map(|field| case.block(field, 1) * BYTES));
        let mut some = case.memory.clone();
        for field in program.carried() {
            some[blocks[field.0]..][..BYTES].copy_from_slice(&all[blocks[field.0]..][..BYTES]);
        }
        let stale = Vec::from_iter(all.chunks(8).zip(some.chunks(8)).map(|(a, b)| a != b));
        for memory in [&mut all, &mut some] {
            program
                .interpret(memory, &case.layouts(1), &[number(1)], 6)
                .unwrap();
        }
        let mut elements = all.chunks(8).zip(some.chunks(8)).zip(stale);
        assert!(
            elements.all(|((a, b), is_stale)| a == b || is_stale),
            "seed {seed}"
        );
    }
}

/// The nest with each field replaced by its entry of `fields`.
fn on_fields(nest: &Nest, fields: &[usize]) -> Nest {
    let mut body = Builder::default();
    for (_, instruction) in nest.body.iter() {
        let mut op = instruction.op.clone();
        if let Op::Load(access) | Op::Store(access, _) = &mut op {
            access.array = ArrayId(fields[access.array.0]);
        }
        body.add(op, instruction.ty);
    }
    Nest {
        loops: nest.loops.clone(),
        body: body.finish(),
    }
}

#[test]
fn linked_kernels_find_their_fields_by_name() {
    for seed in 0..100 {
        let (case, mut random) = (Case::draw(seed), Rng::with_seed(seed));
        let part = |(at, nest): (usize, &Nest)| {
            let mut places = Vec::from_iter(0..FIELDS);
            random.shuffle(if at == 0 { &mut [] } else { &mut places });
            let mut kernel = case.kernel.clone();
            for (field, &place) in case.kernel.arrays.iter().zip(&places) {
                kernel.arrays[place] = field.clone();
            }
            kernel.nests = vec![on_fields(nest, &places)];
            kernel.scalars[0].meaning = if at == 0 {
                Meaning::Counter
            } else {
                Meaning::Value
            };
            Program::of(kernel)
        };
        let parts = Vec::from_iter(case.kernel.nests.iter().enumerate().map(part));
        let linked = Program::link("random", &parts).unwrap();
        assert_eq!(
            linked.with_rotation(case.rotation.clone()),
            case.program(),
            "seed {seed}"
        );
    }
    let (first, mut second) = (Case::draw(0).kernel, Case::draw(1).kernel);
    second.arrays[2].element = Type::Int32;
    let refusal = Program::link("both", &[first, second].map(Program::of)).unwrap_err();
    assert!(refusal.to_string().starts_with("'f2' has another dtype"));
}

#[test]
fn a_step_that_repeats_itself_on_other_arrays_folds_into_shorter_ones_with_its_bits() {
    let mut folded = 0;
    for seed in 0..600 {
        let (mut case, repeats) = (Case::draw(seed), 2 + seed % 3);
        case.kernel.scalars[0].meaning = Meaning::Value;
        let sources = |step| case.rotation.sources(FIELDS, step);
        let mut kernel = case.kernel.clone();
        for step in 1..repeats {
            let repeated = case
                .kernel
                .nests
                .iter()
                .map(|nest| on_fields(nest, &sources(step)));
            kernel.nests.extend(repeated);
        }
        // Half of the programs end their step with the wrong turn, and are then another program.
        let rotation = Rotation::from_sources(&kernel, &sources(repeats + seed % 2)).unwrap();
        let long = Program::of(kernel).with_rotation(rotation);
        let (short, steps) = long.folded();
        assert!(
            case.after(&short, 3 * steps) == case.after(&long, 3),
            "seed {seed}"
        );
        folded += u64::from(steps > 1);
    }
    assert!(folded > 200, "only {folded} programs were folded");
}

#[test]
fn a_border_rule_before_a_sweep_gives_what_the_sweeps_own_border_does() {
    for seed in 0..200 {
        let mut case = Case::draw(seed);
        case.kernel.nests.truncate(1);
        let body = &case.kernel.nests[0].body;
        let (store, _) = body.stores().next().unwrap();
        if store.subscripts[0].constant() != 0 || case.kernel.reads(store.array) {
            continue;
        }
        let borders = vec![
            [
                Border::Periodic,
                Border::ZeroGradient,
                Border::Reflect,
                Border::Mirror,
            ][seed as usize % 4],
        ];
        let fields = Vec::from_iter(body.loads().map(|load| load.array));
        let mapped = case.program().with_borders(&borders);
        let mut filled = case.program();
        let rule = BorderRule {
            fields,
            ghost: CELLS.start,
            borders,
            fills_walls: true,
        };
        filled.stages.insert(0, Stage::BorderRule(rule));
        let written = store.array.0 * BYTES..(store.array.0 + 1) * BYTES;
        assert!(
            case.after(&mapped, 1)[written.clone()] == case.after(&filled, 1)[written],
            "seed {seed}"
        );
        let is_fed = |flow: &kernroof_ir::Dependence| {
            (flow.earlier, flow.later, flow.steps, flow.hazard) == (0, 1, 0, Hazard::Flow)
        };
        assert!(filled.dependences().iter().any(is_fed), "seed {seed}");
    }
}
