//! One stage in one step, which runs its own part of every block.

use kernroof_ir::{Range, Rotation};

use crate::levels::{Cells, Entries, Levels};
use crate::plan::PlannedStage;
use crate::reduce::{Partials, RowTotals, combine_into};
use crate::stepper::{Block, Stepper, Turn, by_axis};
use crate::{Arguments, indirect};

pub(super) enum Work<'a> {
    Nothing,
    /// With a turn for each thread if it reduces, and else one for all.
    Sweep(&'a Sweeper<'a>, Vec<Turn>),
    List(&'a Entries, &'a indirect::Stage, Arguments),
}

/// A thread, with the words of its next call.
pub(super) struct Worker {
    thread: usize,
    turn: Turn,
}

impl Worker {
    pub fn new(thread: usize) -> Self {
        let turn = Turn::default();
        Self { thread, turn }
    }
}

/// A stage's code, with the results of its own that it has in some steps.
pub(super) struct Sweeper<'a> {
    loops: &'a [(usize, Range)],
    stepper: &'a Stepper,
    by_thread: Partials<'a>,
    /// For the sums and products of floats. They leave their results in `by_thread` neutral.
    by_row: Vec<RowTotals>,
}

impl<'a> Sweeper<'a> {
    /// `None` unless the cells are those of a sweep.
    pub fn new(cells: &'a Cells, stepper: &'a Stepper, threads: usize, steps: u64) -> Option<Self> {
        let (Cells::Swept(loops), results) = (cells, &stepper.vectors.results) else {
            return None;
        };
        let outer = loops[..loops.len() - 1].iter();
        let rows = outer.map(|(_, range)| range.count as usize).product();
        let rounded = results.iter().filter(|own| !own.is_exact());
        Some(Self {
            loops,
            stepper,
            by_thread: Partials::new(results, threads),
            by_row: Vec::from_iter(rounded.map(|&own| RowTotals::new(own, rows, steps as usize))),
        })
    }

    /// Combines what `all` stages have found in so many `steps` into the results among their `arguments`,
    /// step by step and stage by stage, as plain steps do.
    ///
    /// # Safety
    /// All rows of those steps have run, and the results are live elements that nothing else uses.
    pub unsafe fn fold_all(
        all: &[Option<Self>],
        arguments: &[&Arguments],
        steps: u64,
        threads: usize,
    ) {
        let mut rounded = Vec::new();
        for (sweeper, own) in all.iter().zip(arguments) {
            let Some(sweeper) = sweeper else { continue };
            let words = sweeper.stepper.vectors.words(own);
            for totals in &sweeper.by_row {
                let result = words[totals.reduce.result.0];
                rounded.push((totals.reduce, result, totals.of_steps(threads)));
            }
            // SAFETY: the caller's promise.
            unsafe { sweeper.by_thread.fold_into(&words) };
        }
        for step in 0..steps as usize {
            for (reduce, result, totals) in &rounded {
                // SAFETY: the caller's promise.
                unsafe { combine_into(*reduce, *result, totals[step]) };
            }
        }
    }

    /// # Safety
    /// As for [`Stepper::run`]. A stage that has totals by row gets whole rows.
    unsafe fn run(&self, turn: &mut Turn, step: usize, block: Block) {
        if self.by_row.is_empty() {
            // SAFETY: the caller's promise.
            return unsafe { self.stepper.run(turn, block) };
        }
        let [planes, rows, cells] = block;
        for z in planes[0]..planes[1] {
            for y in rows[0]..rows[1] {
                let row = z * self.stepper.axes[1].cells + y;
                for totals in &self.by_row {
                    turn.place(totals.reduce.result.0, totals.start(step, row as usize));
                }
                // SAFETY: the caller's promise.
                unsafe { self.stepper.run(turn, [[z, z + 1], [y, y + 1], cells]) };
            }
        }
    }
}

impl<'a> Work<'a> {
    pub fn new(
        levels: &'a Levels,
        stage: usize,
        sweeper: Option<&'a Sweeper<'a>>,
        own: &Arguments,
    ) -> Self {
        match (levels.entries(stage), sweeper) {
            (_, Some(sweeper)) => {
                let (stepper, partials) = (sweeper.stepper, &sweeper.by_thread);
                let turn = |part| stepper.turn(own, &Rotation::default(), 0, partials, part);
                Self::Sweep(sweeper, (0..partials.parts()).map(turn).collect())
            }
            (Some((entries, plan)), _) => match &plan.stages[0] {
                PlannedStage::Indirect(list) => Self::List(entries, list, own.clone()),
                _ => Self::Nothing,
            },
            _ => Self::Nothing,
        }
    }

    /// Runs its cells among those that have these `indices`.
    /// A sweep finds the arrays of the numbers that are `moved` so many bytes earlier.
    ///
    /// # Safety
    /// As for [`Stepper::run`].
    pub unsafe fn run(
        &self,
        Worker { thread, turn }: &mut Worker,
        step: usize,
        indices: Block,
        moved: impl Iterator<Item = (usize, i64)>,
    ) {
        match self {
            Self::Nothing => {}
            Self::Sweep(sweeper, turns) => {
                let (mut passes, loops) = ([[0; 2]; 3], sweeper.loops);
                for (passes, &(axis, range)) in passes.iter_mut().zip(loops) {
                    *passes = indices[axis].map(|index| passes_before(range, index));
                    if passes[0] == passes[1] {
                        return;
                    }
                }
                turn.copy_from(&turns[(*thread).min(turns.len() - 1)]);
                moved.for_each(|(array, bytes)| turn.move_back(array, bytes));
                // SAFETY: the caller's promise; there is a shell if rows are cut.
                unsafe { sweeper.run(turn, step, by_axis(&passes[..loops.len()], [0, 1])) }
            }
            Self::List(entries, list, arguments) => {
                let mut runs = entries.runs_within(indices).peekable();
                if runs.peek().is_some() {
                    // SAFETY: the caller's promise, and levels have only lists of one loop.
                    unsafe { list.run_entries(arguments, &entries.numbers, runs) }
                }
            }
        }
    }
}

/// Those of a rising range whose values are below `index`.
fn passes_before(range: Range, index: i64) -> i64 {
    let cells = (index - range.first).max(0);
    // Dividing would take longer than a short block does.
    let passes = if range.step == 1 {
        cells
    } else {
        (cells + range.step - 1) / range.step
    };
    passes.min(range.count)
}
