//! All of a function that follows from the shapes of its arrays, and not from the values of its scalars.

use kernroof_ir::adjoint::{Adjoint, AdjointError, Cuboid, Phase, Question, Role, Step};
use kernroof_ir::{ArrayId, Constant, Layout, Program, Reduction};

use super::Definition;
use super::checkpoints::{Checkpoints, Room};
use super::phase::CompiledPhase;
use super::way::Way;
use crate::memo::Memo;
use crate::part::LinkedPart;
use crate::{ArgumentError, Arguments, Error, Executable, Linked, Target};

pub(super) struct Derived {
    /// By array. Those of the program come first, then those that hold scalars, and then the way back's.
    pub arrays: Vec<Declared>,
    /// Whether the linked kernels can take the step. If not, `forward` can.
    pub is_linked: bool,
    pub forward: Option<Way>,
    /// Unless there is no tape.
    pub taping: Option<Way>,
    pub backward: Way,
    pub closing: Vec<CompiledPhase>,
    /// Whether a sum of floats could be rounded otherwise if the run paused.
    pub has_sums: bool,
    pub checkpoints: Memo<(u64, Room), Checkpoints>,
}

/// What is known of an array.
pub(super) struct Declared {
    pub role: Role,
    pub element: kernroof_ir::Type,
    /// It is dense.
    pub form: Layout,
    /// Whether it has an element for each step, which phases see as an array without axes.
    pub is_series: bool,
    /// Whether it is written or takes turns.
    pub changes: bool,
    /// Whether a step can find in it what an earlier one left.
    pub carries: bool,
    /// What it starts as if it is not given.
    pub start: Constant,
    /// The cells that are written before any is read.
    pub spared: Option<Cuboid>,
}

impl Derived {
    /// All that it depends on, for a function whose parts run these `kernels`.
    pub fn key(linked: &Linked, definition: &Definition, kernels: &[&Executable]) -> String {
        let Definition {
            forms,
            held,
            aliases,
            given,
            outputs,
            wanted,
            settings,
            scalars,
            ..
        } = definition;
        let choosing = Vec::from_iter(linked.whole().index_scalars.iter().map(|at| scalars[at.0]));
        let series = Vec::from_iter(settings.series.iter().map(|series| series.scalar));
        let kernels = Vec::from_iter(kernels.iter().map(|&own| std::ptr::from_ref(own).addr()));
        let run = (
            settings.count.min(2),
            (definition.target, definition.may_fuse()),
            &settings.swap,
            &settings.temporaries,
            series,
            choosing,
            kernels,
        );
        format!("{:?}", (forms, held, aliases, given, outputs, wanted, run))
    }

    /// The kernel of each part. One that could divide in either way from step to step always divides.
    pub fn kernels<'a>(
        linked: &'a Linked,
        program: &Program,
        definition: &Definition,
        arguments: &Arguments,
    ) -> Vec<&'a Executable> {
        let kernel = |own: &'a LinkedPart| match &own.part.true_quotients {
            Some((_, exact)) if has_open_divisor(own, program, definition) => &**exact,
            _ => own.call(arguments).0,
        };
        linked.parts.iter().map(kernel).collect()
    }

    pub fn new(
        linked: &Linked,
        program: &Program,
        definition: &Definition,
        kernels: &[&Executable],
    ) -> Result<Self, Error> {
        let Definition {
            held,
            wanted,
            settings,
            ..
        } = definition;
        let is_open = |part| has_open_divisor(part, program, definition);
        let is_linked = held.is_empty() && (wanted.is_empty() || !linked.parts.iter().any(is_open));
        let (forward, refusal) = step_of(linked, program, definition, kernels);
        if let Some(cause) = refusal.clone().filter(|_| !is_linked || !wanted.is_empty()) {
            return Err(ArgumentError::from(cause).into());
        }
        let threads = linked.whole().options.threads;
        let derive = |may_fuse| Back::new(program, definition, &forward, threads, may_fuse);
        let mut back = derive(definition.may_fuse())?;
        if definition.may_fuse_on_gpu() && !back.way.may_fuse {
            back = derive(false)?;
        }
        let Back {
            taping,
            mut arrays,
            way,
            closing,
        } = back;
        for (array, own) in (0..).map(ArrayId).zip(&mut arrays) {
            if own.role == Role::Primal && refusal.is_none() && settings.count > 0 {
                own.spared = forward.written_first(array);
            }
        }
        let there = |step: &Step| {
            let compile = |phase: &Phase| CompiledPhase::new(step, phase, threads);
            Way::new(
                step,
                &step.phases,
                compile,
                settings.swap.cycles(),
                &settings.temporaries,
            )
        };
        let tape = || {
            let way = there(&taping);
            if definition.may_fuse_on_gpu() {
                way.on_gpu(&taping, &taping.phases, &definition.scalars)
            } else {
                way
            }
        };
        let mut sums = program
            .kernel
            .nests
            .iter()
            .flat_map(|nest| nest.body.reductions());
        Ok(Self {
            is_linked,
            forward: (!is_linked || !wanted.is_empty()).then(|| there(&forward)),
            taping: taping.roles.contains(&Role::Tape).then(tape),
            backward: way,
            closing,
            has_sums: sums.any(|own| !own.is_exact()),
            checkpoints: Memo::new(64),
            arrays,
        })
    }

    /// The arrays that `is_meant`.
    pub fn all(
        &self,
        is_meant: impl Fn(&Declared) -> bool,
    ) -> impl Iterator<Item = (ArrayId, &Declared)> {
        ((0..).map(ArrayId).zip(&self.arrays)).filter(move |(_, own)| is_meant(own))
    }
}

/// The way back, and what it makes of the step.
struct Back {
    taping: Step,
    arrays: Vec<Declared>,
    way: Way,
    closing: Vec<CompiledPhase>,
}

impl Back {
    /// A GPU looks for passes only if it `may_fuse`, and they would gain.
    fn new(
        program: &Program,
        definition: &Definition,
        forward: &Step,
        threads: Option<usize>,
        may_fuse: bool,
    ) -> Result<Self, ArgumentError> {
        let settings = &definition.settings;
        let held = (definition.forms.len()..)
            .map(ArrayId)
            .zip(&definition.held);
        let question = Question {
            series: &Vec::from_iter(
                held.filter_map(|(array, own)| own.steps.as_ref().map(|_| array)),
            ),
            outputs: &definition.outputs,
            wanted: &definition.wanted,
            given: &definition.given,
            rotation: &settings.swap,
            is_single: settings.count == 1 && settings.swap.is_empty(),
            may_fuse,
        };
        let Adjoint {
            taping,
            backward,
            closing,
            assigned,
        } = match question.wanted {
            [] => Adjoint {
                taping: forward.clone(),
                backward: Vec::new(),
                closing: Vec::new(),
                assigned: Vec::new(),
            },
            _ => forward.adjoint(question)?,
        };
        let mut arrays = declare(
            program,
            definition,
            &taping,
            &[&backward[..], &closing].concat(),
        );
        for ArrayId(array) in assigned {
            let own = &mut arrays[array];
            own.spared = (!own.is_series).then(|| Cuboid::whole(&own.form.shape));
        }
        let mut way = way_back(definition, &taping, &backward, &arrays, threads);
        if definition.target == Target::Gpu && may_fuse {
            way = way.on_gpu(&taping, &backward, &definition.scalars);
        } else if definition.target == Target::Gpu {
            way.may_fuse = false;
        }
        Ok(Self {
            closing: Vec::from_iter(
                closing
                    .iter()
                    .map(|own| CompiledPhase::new(&taping, own, threads)),
            ),
            taping,
            arrays,
            way,
        })
    }
}

fn way_back(
    definition: &Definition,
    step: &Step,
    phases: &[Phase],
    arrays: &[Declared],
    threads: Option<usize>,
) -> Way {
    let with_role = |role| {
        (0..arrays.len())
            .filter(move |&at| arrays[at].role == role)
            .map(ArrayId)
    };
    let cycles = definition.settings.swap.cycles().iter().map(|cycle| {
        Vec::from_iter(
            cycle
                .iter()
                .rev()
                .flat_map(|&primal| with_role(Role::Adjoint(primal))),
        )
    });
    let cycles = Vec::from_iter(cycles.filter(|cycle| !cycle.is_empty()));
    // A CPU moves the planes of a temporary, and so would not leave the zeros around them.
    let spreads =
        Vec::from_iter(with_role(Role::Spread).filter(|_| definition.target == Target::Gpu));
    let changes = |array: ArrayId| arrays[array.0].changes || arrays[array.0].is_series;
    let compile = |phase: &Phase| CompiledPhase::backward(step, phase, threads, changes);
    Way::new(step, phases, compile, &cycles, &spreads)
}

/// Whether it divides by a scalar that has no one known value.
fn has_open_divisor(part: &LinkedPart, program: &Program, definition: &Definition) -> bool {
    let tested = part
        .part
        .true_quotients
        .iter()
        .flat_map(|(test, _)| test.scalars());
    let mut names = tested.map(|own| &program.kernel.scalars[part.scalars[own.0].0].name);
    part.has_changing_divisor(program)
        || names.any(|name| definition.held.iter().any(|own| own.name == *name))
}

/// With as many phases as can be had, and why not the next.
fn step_of(
    linked: &Linked,
    program: &Program,
    definition: &Definition,
    kernels: &[&Executable],
) -> (Step, Option<AdjointError>) {
    let mut step = Step::new(program, &definition.forms, &definition.scalars);
    step.aliases.clone_from(&definition.aliases);
    for held in &definition.held {
        step.hold(&held.name, held.element);
    }
    for (part, kernel) in linked.parts.iter().zip(kernels) {
        for (nest, borders) in kernel.program().nests() {
            let phase = Phase {
                name: kernel.kernel().name.clone(),
                nest: nest.renumbered(&part.arrays, &part.scalars),
                borders: borders.to_vec(),
                trusts_lists: kernel.options.trusts_lists,
            };
            if let Err(cause) = step.push(phase) {
                return (step, Some(cause));
            }
        }
    }
    (step, None)
}

fn declare(
    program: &Program,
    definition: &Definition,
    step: &Step,
    backward: &[Phase],
) -> Vec<Declared> {
    let (kernel, settings, mut arrays) = (
        &program.kernel,
        &definition.settings,
        Vec::<Declared>::new(),
    );
    for (at, (declared, &role)) in step.kernel.arrays.iter().zip(&step.roles).enumerate() {
        let (array, element) = (ArrayId(at), declared.element);
        let primal = match role {
            Role::Adjoint(primal) => primal,
            _ => array,
        };
        let held =
            (primal.0.checked_sub(kernel.arrays.len())).and_then(|at| definition.held.get(at));
        let series = held.and_then(|own| own.steps.clone());
        let turns = settings.swap.arrays().any(|own| own == primal.0);
        let is_own = at < kernel.arrays.len() && definition.real(array) == array;
        let is_written = match role {
            Role::Primal => is_own && kernel.writes(array),
            Role::Tape => true,
            _ => backward.iter().any(|phase| phase.nest.body.writes(array)),
        };
        let is_read =
            |scalar: usize| kernel.scalars[scalar].meaning == kernroof_ir::Meaning::Reduced(array);
        let is_read = is_own && (kernel.reads(array) || (0..kernel.scalars.len()).any(is_read));
        let kind = kernel
            .nests
            .iter()
            .find_map(|nest| nest.body.reduction_into(array));
        arrays.push(Declared {
            form: match &series {
                Some(steps) => Layout::row_major(0, &[steps.end as i64], element.size()),
                None => step.layouts[at].packed(element.size()),
            },
            is_series: series.is_some(),
            changes: is_written || turns,
            carries: role == Role::Primal
                && (turns || is_written && is_read && !settings.temporaries.contains(&array)),
            start: (kind.filter(|&kind| kind != Reduction::Sum))
                .map_or(Constant::from_integer(element, 0), |kind| {
                    kind.identity(element)
                }),
            spared: None,
            role,
            element,
        });
    }
    arrays
}
