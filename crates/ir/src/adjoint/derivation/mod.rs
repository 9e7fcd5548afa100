//! Goes back through the phases of a step, and finds what each load is owed.

mod debts;
mod sums;

use std::collections::HashMap;

use super::activity::{Activity, varied_values};
use super::cells::{Cells, Cuboid};
use super::lists::records;
use super::reverse::{Reversed, Task, Term, go_through};
use super::tape::Tape;
use super::{Adjoint, AdjointError, Phase, Question, Role, Step};
use crate::rewrite::{Sharing, with_stores_last};
use crate::{Access, ArrayId, Builder, Instruction, Loop, Op, Type, ValueId};

type Owed = (Access, Vec<Term>);
/// The cells, the array's layout, a cell's element, the factor's number and its type.
type SpreadKey = (Vec<Loop>, crate::Layout, Access, usize, Type);

struct Derivation<'a> {
    question: Question<'a>,
    activity: Activity,
    /// It gains the further arrays.
    step: Step,
    /// By forward array.
    adjoints: Vec<Option<ArrayId>>,
    records: Vec<ArrayId>,
    /// By forward array: whether it has the same values and memory in every step.
    is_steady: Vec<bool>,
    backward: Vec<Phase>,
    closing: Vec<Phase>,
    /// For each adjoint that still has only zeros elsewhere, what has been assigned.
    untouched: HashMap<ArrayId, Vec<Cuboid>>,
    assigned: Vec<ArrayId>,
    /// The arrays to spread into, with all that phases must have alike to share one.
    spreads: Vec<(SpreadKey, ArrayId)>,
}

/// The way back through one phase, as far as one cell can go it.
struct Cell<'a> {
    phase: &'a Phase,
    cells: Cells,
    /// The loops, turned where their order matters.
    loops: Vec<Loop>,
    is_sequential: bool,
    builder: Builder,
}

pub(super) fn derive(forward: &Step, question: Question) -> Result<Adjoint, AdjointError> {
    let mut derivation = Derivation::new(forward, question);
    let mut taping = Vec::new();
    for at in (0..forward.phases.len()).rev() {
        taping.push(derivation.go_back(forward, at)?);
    }
    derivation.step.phases = taping.into_iter().rev().flatten().collect();
    Ok(Adjoint {
        taping: derivation.step,
        backward: derivation.backward,
        closing: derivation.closing,
        assigned: derivation.assigned,
    })
}

impl<'a> Derivation<'a> {
    fn new(forward: &Step, question: Question<'a>) -> Self {
        let (activity, mut step) = (Activity::of(forward, question), forward.clone());
        let (mut adjoints, mut untouched) = (Vec::new(), HashMap::new());
        for array in (0..forward.layouts.len()).map(ArrayId) {
            let is_active =
                activity.varied[forward.phases.len()][array.0] && activity.useful[array.0];
            let element = forward.element(array).computed();
            let adjoint = is_active.then(|| step.add_like(array, element, Role::Adjoint(array)));
            let starts_as_zeros = question.is_single && !question.outputs.contains(&array);
            untouched.extend(
                adjoint
                    .filter(|_| starts_as_zeros)
                    .map(|own| (own, Vec::new())),
            );
            adjoints.push(adjoint);
        }
        Self {
            question,
            activity,
            step,
            adjoints,
            records: records(forward, question),
            is_steady: Vec::from_iter(
                (0..)
                    .map(ArrayId)
                    .zip(changing(question, forward, 0))
                    .map(|(array, changes)| !changes && !question.series.contains(&array)),
            ),
            backward: Vec::new(),
            closing: Vec::new(),
            untouched,
            assigned: Vec::new(),
            spreads: Vec::new(),
        }
    }

    /// Adds the way back through the phase `at`, and gives what takes its place on the way there.
    fn go_back(&mut self, forward: &Step, at: usize) -> Result<Vec<Phase>, AdjointError> {
        let mut phase = forward.phases[at].clone();
        let order = forward.order_of(&phase)?;
        let body = &phase.nest.body;
        let same = |a: &Access, b: &Access| {
            if a == b {
                Sharing::Same
            } else {
                Sharing::Disjoint
            }
        };
        let reordered = with_stores_last(body, same).filter(|_| order.is_none());
        let is_sequential = reordered.is_none();
        if let Some(reordered) = reordered.filter(|_| !body.reduces_along_axes()) {
            phase.nest.body = reordered;
        }
        let varied = &self.activity.varied[at + usize::from(is_sequential)];
        let varied = &varied_values(&phase.nest.body, varied);
        let reverse = |step: &Step, tape: &Tape| {
            let (builder, primals) = tape.primals(&phase);
            let (phase, adjoints) = (&phase, &self.adjoints);
            go_through(
                &Task {
                    step,
                    phase,
                    varied,
                    adjoints,
                    records: &self.records,
                    is_sequential,
                },
                builder,
                primals,
            )
        };
        let needed = reverse(&self.step, &Tape::default())?.is_needed;
        let (changing, mut step) = (
            changing(self.question, forward, at + usize::from(is_sequential)),
            self.step.clone(),
        );
        let tape = Tape::new(&mut step, &phase, &needed, &changing, is_sequential);
        let Reversed {
            builder,
            spent,
            owed,
            ..
        } = reverse(&step, &tape)?;
        self.step = step;

        let cells = Cells::of(&phase.nest);
        let is_turned = |along| match order {
            Some(column) => column.is_none_or(|own| own == along),
            None => phase.nest.body.has_sites() && !phase.trusts_lists,
        };
        let loops = cells.loops(is_turned);
        let cell = Cell {
            phase: &phase,
            cells,
            loops,
            is_sequential,
            builder,
        };
        self.pay(cell, &spent, owed, at)?;
        Ok(tape.taping(&self.step, &phase, is_sequential))
    }

    /// The adjoint's element for a forward load that is owed something.
    fn target(&self, load: &Access) -> Access {
        load.of(self.adjoints[load.array.0].expect("only arrays with an adjoint are owed"))
    }

    fn push(&mut self, phase: Phase) {
        self.backward
            .extend((!phase.nest.body.is_empty()).then_some(phase));
    }
}

/// By array, whether its given values are not those that the phase `at` finds.
fn changing(question: Question, forward: &Step, at: usize) -> Vec<bool> {
    let Question {
        given,
        rotation,
        is_single,
        ..
    } = question;
    let writers = if is_single {
        &forward.phases[..at]
    } else {
        &forward.phases
    };
    let changes = |array: ArrayId| {
        writers.iter().any(|phase| phase.nest.body.writes(array))
            || rotation.arrays().any(|own| own == array.0)
            || !given.contains(&array)
    };
    (0..forward.layouts.len())
        .map(ArrayId)
        .map(changes)
        .collect()
}

fn store(builder: &mut Builder, stores: impl IntoIterator<Item = (Access, ValueId)>) {
    for (target, value) in stores {
        let Instruction { op, ty, .. } = builder.get(value);
        if !matches!(op, Op::Load(own) if *own == target) {
            builder.add(Op::Store(target, value), *ty);
        }
    }
}
