//! What a whole step must be like to be fused, and where each of its stages lies.

use std::ops::Range;

use kernroof_codegen::Sweep;
use kernroof_codegen::gpu::staged::Tape;
use kernroof_ir::{ArrayId, Layout, Meaning, Placement, Program, Reduce, ScalarId, Series};

use super::place::{Cells, OnGrid, Placed, Position};
use super::{listed, swept};
use crate::part::LinkedPart;
use crate::plan::PlannedStage;
use crate::stage::StageCall;
use crate::{Arguments, Error, Executable, Hindrance, Obstacle};

/// The step that is to be fused.
#[derive(Clone, Copy)]
pub(crate) struct Step<'a> {
    pub program: &'a Program,
    pub parts: &'a [LinkedPart],
    pub arguments: &'a Arguments,
    /// The kernel and the arguments of each part. A pass checks that its steps run these kernels.
    pub calls: &'a [(&'a Executable, Arguments)],
    /// A sweep has a place if its reductions are exact or have these results, which are whole only after a pass.
    pub watched_sums: &'a [ArrayId],
    pub tapes: &'a [Tape],
}

/// The stages of a step on the cells that they share.
pub(crate) struct Grid {
    /// The axes, slowest first.
    pub order: Vec<usize>,
    /// For each array whose name can find other values from one step to the next, the position of its
    /// first element.
    pub origins: Vec<Option<Position>>,
    /// By part.
    pub stages: Vec<Result<Placed, Hindrance>>,
}

/// Why the first of the `stages` that has no place has none.
pub(crate) fn first_unplaced(stages: &[Result<Placed, Hindrance>]) -> Option<Obstacle> {
    let mut causes = stages.iter().enumerate();
    causes.find_map(|(at, own)| Some(own.as_ref().err()?.in_stage(at)))
}

impl<'a> Step<'a> {
    /// Places each stage that can be fused, and shows `visit` those that are sweeps with cells. No list
    /// has more than `most_touches`.
    ///
    /// # Safety
    /// The arrays can be read.
    pub unsafe fn place(
        self,
        most_touches: u64,
        mut visit: impl FnMut(usize, &Sweep),
    ) -> Result<Result<Grid, Obstacle>, Error> {
        let origins = self.origins();
        if let Err(cause) = self.check_arrays(&origins) {
            return Ok(Err(cause.into()));
        }
        let (mut stages, mut lists, mut largest) = (Vec::new(), Vec::new(), (0, Vec::new()));
        for (stage, linked) in self.parts.iter().enumerate() {
            let mut visit = |sweep: &Sweep| {
                if sweep.placement().cells() > largest.0 {
                    largest = (sweep.placement().cells(), swept::axes_in_order(sweep));
                }
                visit(stage, sweep);
            };
            stages.push(match self.steady_call(stage) {
                Ok(call) if call.nest.body.is_indirect() => {
                    lists.push((stage, call));
                    Ok(Placed::NOTHING)
                }
                Ok(call) => place_sweep(call, &|own| on_grid(linked, &origins, own), &mut visit)?,
                Err(cause) => Err(cause),
            });
        }
        let (_, order) = largest;
        if order.is_empty() {
            let first = first_unplaced(&stages);
            return Ok(Err(first.unwrap_or(Hindrance::NoSweep.into())));
        }
        for own in &mut stages {
            if matches!(own, Ok(Placed { cells: Cells::Swept(loops), .. }) if loops.len() != order.len())
            {
                *own = Err(Hindrance::OtherAxes);
            }
        }
        for (stage, call) in lists {
            // SAFETY: the caller's promise.
            stages[stage] =
                unsafe { self.place_list(stage, call, &origins, order.len(), most_touches) }?;
        }
        Ok(Ok(Grid {
            order,
            origins,
            stages,
        }))
    }

    /// An array starts where its cells' stores say, as one that covers a region does. Other arrays
    /// start at zero, as do those of a swap.
    fn origins(self) -> Vec<Option<Position>> {
        let (kernel, arguments) = (&self.program.kernel, self.arguments);
        let mut origins = vec![None; kernel.arrays.len()];
        for nest in &kernel.nests {
            let placed = Placement::new(kernel, nest, &arguments.layouts, &arguments.scalars);
            for (store, _) in nest.body.stores() {
                let (mut origin, known) = ([0; 3], &mut origins[store.array.0]);
                if let (Ok(placement), Some(loops)) = (&placed, swept::loops_of(store)) {
                    for (origin, subscript) in
                        origin.iter_mut().zip(&store.subscripts[..loops.len()])
                    {
                        *origin = -placement.evaluate(subscript, |_| 0) as i64;
                    }
                }
                *known = known.filter(|_| origin != [0; 3]).or(Some(origin));
            }
        }
        for (at, origin) in origins.iter_mut().enumerate() {
            let turns = self.program.rotation.arrays().any(|own| own == at);
            if turns || (origin.is_none() && kernel.writes(ArrayId(at))) {
                *origin = Some([0; 3]);
            }
        }
        origins
    }

    /// Checks that each element that changes has one name and place, and one code serves every turn.
    fn check_arrays(self, origins: &[Option<Position>]) -> Result<(), Hindrance> {
        let layouts = &self.arguments.layouts;
        let size = |at: usize| self.program.kernel.arrays[at].element.size();
        let spans = Vec::from_iter((0..layouts.len()).map(|at| self.addresses(at)));
        let counted =
            Vec::from_iter((0..layouts.len()).filter(|&at| !self.is_result_in_disguise(at)));
        let is_alone = |at: usize| {
            let meets =
                |other: &Range<u64>| other.start < spans[at].end && spans[at].start < other.end;
            counted
                .iter()
                .all(|&other| other == at || !meets(&spans[other]))
        };
        let is_plain = |at: usize| {
            is_alone(at) && layouts[at].is_aligned(size(at)) && listed::is_nested(&layouts[at])
        };
        let mut changing = counted.iter().copied().filter(|&at| origins[at].is_some());
        Hindrance::TangledArrays.unless(changing.all(is_plain))?;
        let form = |array: &ArrayId| {
            let Layout { shape, strides, .. } = &layouts[array.0];
            (shape, strides)
        };
        let mut cycles = self.program.rotation.cycles().iter();
        Hindrance::UnlikeArrays
            .unless(cycles.all(|cycle| cycle.iter().all(|array| form(array) == form(&cycle[0]))))
    }

    /// Whether a field is just the element of a result, as for the stage that makes that start afresh.
    fn is_result_in_disguise(self, at: usize) -> bool {
        let arrays = &self.program.kernel.arrays;
        let mut results = (0..arrays.len()).filter(|&other| arrays[other].shape.is_empty());
        !arrays[at].shape.is_empty()
            && self.program.rotation.arrays().all(|turning| turning != at)
            && results.any(|result| self.addresses(result) == self.addresses(at))
    }

    fn addresses(self, array: usize) -> Range<u64> {
        (self.arguments).addresses(&self.program.kernel, ArrayId(array))
    }

    /// That of a part, if it is one stage that has the same cells and code in every step.
    fn steady_call(self, stage: usize) -> Result<StageCall<'a>, Hindrance> {
        let (linked, (executable, arguments)) = (&self.parts[stage], &self.calls[stage]);
        let varies = |own: ScalarId| self.program.varies(linked.scalars[own.0]);
        let mut calls = executable.stage_calls(arguments);
        let (Some(call), None) = (calls.next(), calls.next()) else {
            return Err(Hindrance::SeveralNests);
        };
        let body = &call.nest.body;
        Hindrance::Reduction.unless(!body.reduces_along_axes())?;
        let may_reduce = !body.is_indirect() && executable.batch_axes == 0;
        let is_free = |own: Reduce| {
            own.is_exact() || self.watched_sums.contains(&linked.arrays[own.result.0])
        };
        Hindrance::Reduction.unless(body.reductions().all(|own| may_reduce && is_free(own)))?;
        Hindrance::Reduction.unless(
            !linked
                .arrays
                .iter()
                .any(|own| self.is_result_in_disguise(own.0)),
        )?;
        Hindrance::MovingCells.unless(!executable.index_scalars.iter().copied().any(varies))?;
        Ok(call)
    }

    /// The list of this `stage`, on a grid of so many `axes`.
    ///
    /// # Safety
    /// The arrays can be read.
    unsafe fn place_list(
        self,
        stage: usize,
        call: StageCall,
        origins: &[Option<Position>],
        axes: usize,
        most_touches: u64,
    ) -> Result<Result<Placed, Hindrance>, Error> {
        let (linked, plan) = (
            &self.parts[stage],
            self.calls[stage].0.plan(call.arguments)?,
        );
        let PlannedStage::Indirect(list) = &plan.stages[0] else {
            return Ok(Ok(Placed::NOTHING));
        };
        let tables = match self.tables(linked, call, origins) {
            Ok(tables) => tables,
            Err(cause) => return Ok(Err(cause)),
        };
        // SAFETY: the caller's promise.
        let Some(offsets) = unsafe { list.independent_offsets(call, most_touches) }? else {
            return Ok(Err(Hindrance::CrowdedList));
        };
        let on_grid = |own| on_grid(linked, origins, own).filter(|_| !tables.contains(&own));
        let placed = listed::place(call, plan.clone(), &offsets, axes, &on_grid);
        Ok(placed.ok_or(Hindrance::DistantStore))
    }

    /// The arrays of a list in which the step's number chooses the element.
    fn tables(
        self,
        linked: &LinkedPart,
        call: StageCall,
        origins: &[Option<Position>],
    ) -> Result<Vec<ArrayId>, Hindrance> {
        let (program, body) = (self.program, &call.nest.body);
        let counts = |own: ScalarId| {
            let scalar = linked.scalars[own.0];
            let is_counter = program.kernel.scalars[scalar.0].meaning == Meaning::Counter;
            let series = program.series.iter().find(|own| own.scalar == scalar);
            (program.varies(scalar)).then(|| is_counter && series.is_none_or(counts_down))
        };
        let changes = |own: ArrayId| on_grid(linked, origins, own).is_some();
        // Each step has a part of its own of a table that changes, if this list alone touches that, at one site.
        let is_private = |&own: &ArrayId| {
            let array = linked.arrays[own.0];
            let users = self
                .parts
                .iter()
                .filter(|part| part.arrays.contains(&array));
            let sites = body.iter().filter_map(|(_, each)| each.op.site());
            let sites = Vec::from_iter(sites.filter(|site| site.array == own));
            users.count() == 1
                && sites.iter().all(|&site| site == sites[0])
                && program.rotation.arrays().all(|turning| turning != array.0)
        };
        let is_list = call.nest.loops.len() == 1 && !body.accesses().any(|own| changes(own.array));
        Hindrance::IndirectSweep.unless(is_list)?;
        Hindrance::ChangingList.unless(!body.steering_arrays().into_iter().any(changes))?;
        let tables = listed::tables(body, &counts).ok_or(Hindrance::MovingCells)?;
        Hindrance::SharedTable
            .unless(tables.iter().filter(|&&own| changes(own)).all(is_private))?;
        Ok(tables)
    }
}

fn counts_down(series: &Series) -> bool {
    (series.values.windows(2)).all(|pair| pair[0].to_integer() == pair[1].to_integer() + 1)
}

fn on_grid(linked: &LinkedPart, origins: &[Option<Position>], own: ArrayId) -> Option<OnGrid> {
    let array = linked.arrays[own.0];
    origins[array.0].map(|origin| OnGrid { array, origin })
}

fn place_sweep(
    call: StageCall,
    on_grid: &dyn Fn(ArrayId) -> Option<OnGrid>,
    visit: &mut dyn FnMut(&Sweep),
) -> Result<Result<Placed, Hindrance>, Error> {
    let placed = call.with_inner_sweep(|sweep, shell| {
        if sweep.placement().cells() == 0 {
            return Ok(Ok(Placed::NOTHING));
        }
        if shell.is_some_and(|(shell, _)| !shell.sweep.is_independent()) {
            return Ok(Err(Hindrance::Ordered));
        }
        Ok(swept::place(sweep, call.borders, on_grid).inspect(|_| visit(sweep)))
    });
    Ok(placed?.unwrap_or(Err(Hindrance::Ordered)))
}
