//! The phases of a derived step, both to run one by one and as a program whose steps can be fused.

use std::sync::Arc;

use kernroof_codegen::gpu::staged::Tape;
use kernroof_ir::adjoint::{Phase, Role, Step};
use kernroof_ir::{ArrayId, Constant, Layout, Meaning, Rotation, ScalarId, Series};

use super::phase::CompiledPhase;
use crate::iterate::{Job, Stretches};
use crate::{Arguments, Lender, Linked, Place, RunSettings};

pub(super) struct Way {
    pub phases: Vec<CompiledPhase>,
    /// Whether to look for passes. On a GPU they then need room for their copies.
    pub may_fuse: bool,
    linked: Linked,
    /// The step's numbers for those of the program.
    arrays: Vec<ArrayId>,
    scalars: Vec<ScalarId>,
    /// Its turns and temporaries.
    settings: RunSettings,
}

/// The steps that follow each other on a way, in the step's numbers.
pub(super) struct Stretch<'a> {
    /// Those of the first two.
    pub arguments: [Arguments; 2],
    /// Those of each.
    pub scalars: Vec<Vec<Constant>>,
    pub varies: &'a dyn Fn(ScalarId) -> bool,
    pub lender: Arc<dyn Lender>,
}

impl Way {
    /// From one step to the next, arrays take turns in these `cycles`.
    pub fn new(
        step: &Step,
        phases: &[Phase],
        compile: impl Fn(&Phase) -> CompiledPhase,
        cycles: &[Vec<ArrayId>],
        temporaries: &[ArrayId],
    ) -> Self {
        let compiled = Vec::from_iter(phases.iter().map(compile));
        let (program, arrays, scalars) = step.program(phases, &cycles.concat());
        let own = |all: &[ArrayId]| {
            Vec::from_iter(
                (all.iter()).filter_map(|array| arrays.binary_search(array).ok().map(ArrayId)),
            )
        };
        let cycles = cycles.iter().map(|cycle| own(cycle)).collect();
        let settings = RunSettings {
            swap: Rotation::new(cycles, |_| false).expect("the run has as long a period"),
            temporaries: own(temporaries),
            ..RunSettings::default()
        };
        let parts = compiled.iter().map(|phase| phase.part(&arrays, &scalars));
        Self {
            linked: Linked::of(program, parts.collect()),
            phases: compiled,
            may_fuse: true,
            arrays,
            scalars,
            settings,
        }
    }

    /// The same, which looks for passes only if a typical GPU would gain by them. That is known before there
    /// are arrays, from the sweeps among its `phases` and the `scalars` of a first step.
    pub fn on_gpu(self, step: &Step, phases: &[Phase], scalars: &[Constant]) -> Self {
        let is_list = |phase: &Phase| phase.nest.body.is_indirect() && phase.nest.loops.len() == 1;
        let sweeps = Vec::from_iter(phases.iter().filter(|own| !is_list(own)).cloned());
        let in_step = |own: &Vec<ArrayId>| Vec::from_iter(own.iter().map(|at| self.arrays[at.0]));
        let cycles = Vec::from_iter(self.settings.swap.cycles().iter().map(in_step));
        let compile = |phase: &Phase| CompiledPhase::new(step, phase, None);
        let sweeping = Self::new(
            step,
            &sweeps,
            compile,
            &cycles,
            &in_step(&self.settings.temporaries),
        );
        Self {
            may_fuse: sweeping.would_gain_on_gpu(step, scalars),
            ..self
        }
    }

    fn would_gain_on_gpu(&self, step: &Step, scalars: &[Constant]) -> bool {
        let all = Arguments {
            layouts: step.layouts.clone(),
            scalars: scalars.to_vec(),
            place: Place::Host,
        };
        let arguments = all.select(&self.arrays, &self.scalars);
        let tape = |array: usize| {
            let is_tape = step.roles[self.arrays[array].0] == Role::Tape;
            is_tape.then_some(Tape {
                array: ArrayId(array),
                stride: 0,
            })
        };
        let job = Job {
            tapes: &Vec::from_iter((0..self.arrays.len()).filter_map(tape)),
            ..self.linked.job(&arguments, &self.settings)
        };
        Stretches::would_gain_on_gpu(job)
    }

    /// Calls `then` with the job of taking those steps.
    pub fn with_job<T>(&self, stretch: Stretch, then: impl FnOnce(Job) -> T) -> T {
        let [first, second] =
            (stretch.arguments.each_ref()).map(|all| all.select(&self.arrays, &self.scalars));
        let mut turned = first.layouts.clone();
        self.settings.swap.rotate(&mut turned, 1);
        let tape = |(array, (still, moved)): (usize, (&Layout, &Layout))| Tape {
            array: ArrayId(array),
            stride: moved.address.wrapping_sub(still.address) as i64,
        };
        let tapes = turned.iter().zip(&second.layouts).enumerate().map(tape);
        let tapes = Vec::from_iter(tapes.filter(|tape| tape.stride != 0));
        let settings = RunSettings {
            count: stretch.scalars.len() as u64,
            series: (0..self.scalars.len())
                .filter_map(|own| self.series(&stretch, own))
                .collect(),
            lender: Some(stretch.lender),
            ..self.settings.clone()
        };
        then(Job {
            tapes: &tapes,
            ..self.linked.job(&first, &settings)
        })
    }

    /// That of one of the program's scalars, unless it stays or counts up exactly.
    fn series(&self, stretch: &Stretch, scalar: usize) -> Option<Series> {
        let (declared, at) = (
            &self.linked.whole().kernel().scalars[scalar],
            self.scalars[scalar],
        );
        let values = Arc::<[Constant]>::from_iter(stretch.scalars.iter().map(|all| all[at.0]));
        let rises = |pair: &[Constant]| pair[0].to_integer() + 1 == pair[1].to_integer();
        let is_counter = declared.meaning == Meaning::Counter && declared.ty.is_integer();
        let scalar = ScalarId(scalar);
        ((stretch.varies)(at) && !(is_counter && values.windows(2).all(rises)))
            .then_some(Series { scalar, values })
    }
}
