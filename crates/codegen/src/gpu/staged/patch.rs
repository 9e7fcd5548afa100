//! What one block of threads does to bring a box of cells through a pass.
//!
//! That follows backwards from the box: each stage runs on the cells that later ones need of it, and
//! what is still needed at the start is loaded. Positions run on around a ring, so a patch may hold a
//! cell twice. Each array has a *frame* in shared memory, which is the box around all that is touched.

use kernroof_ir::ArrayId;

use super::cuboid::{Cuboid, Position};
use super::passes::Passes;
use super::step::{Cells, Stage, Step, Tape};

/// By stage, those entries of its list that can matter.
pub(super) type Entries = Vec<Vec<(Position, i64)>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Task {
    /// The stage of this number.
    Stage(usize),
    Load(ArrayId),
    Store(ArrayId),
}

impl Task {
    /// Its case in the generated code. That of a list is negative, as any thread may take an entry.
    pub fn number(self, step: &Step) -> i64 {
        let (stages, arrays) = (step.stages.len() as i64, step.layouts.len() as i64);
        match self {
            Self::Stage(at) if matches!(step.stages[at].cells, Cells::Listed(_)) => -1 - at as i64,
            Self::Stage(at) => at as i64,
            Self::Load(array) => stages + array.0 as i64,
            Self::Store(array) => stages + arrays + array.0 as i64,
        }
    }
}

/// One task on some cells.
pub(super) struct Order {
    pub task: Task,
    pub step: usize,
    pub cells: Cuboid,
    /// From those cells to their place in the frames.
    pub shift: Position,
    pub entries: Vec<i64>,
}

pub(super) struct Patch<'a> {
    pub passes: &'a Passes,
    /// The cells that it stores.
    pub own: Cuboid,
    pub orders: Vec<Order>,
    /// By array.
    pub frames: Vec<Option<Cuboid>>,
    /// The box around the cells of its sweeps. One that only reduces may have them in no frame.
    pub swept: Option<Cuboid>,
}

impl<'a> Patch<'a> {
    /// The one that gives the `stored` arrays their `own` cells after `depth` steps.
    pub fn new(
        passes: &'a Passes,
        depth: u64,
        stored: &[ArrayId],
        own: Cuboid,
        entries: &Entries,
    ) -> Self {
        let mut needed = vec![None; passes.written.len()];
        for array in stored {
            needed[array.0] = passes.written[array.0].and_then(|written| written.and(own));
        }
        let mut patch = Self {
            passes,
            own,
            orders: Vec::new(),
            frames: needed.clone(),
            swept: None,
        };
        patch.copy(Task::Store, 0, &needed);
        for step in (0..depth as usize).rev() {
            for (stage, entries) in entries.iter().enumerate().rev() {
                patch.run(stage, step, entries, &mut needed);
            }
            let mut taped = vec![None; needed.len()];
            for &Tape { array, .. } in &passes.step.tapes {
                taped[array.0] = needed[array.0].take();
            }
            patch.copy(Task::Load, step, &taped);
        }
        patch.copy(Task::Load, 0, &needed);
        patch.orders.reverse();
        patch
    }

    fn copy(&mut self, task: fn(ArrayId) -> Task, step: usize, by_array: &[Option<Cuboid>]) {
        let grid = &self.passes.step;
        for (array, wanted) in (0..).map(ArrayId).zip(by_array) {
            let images = wanted.map(|wanted| grid.images(wanted, grid.extent(array)));
            let images = images.into_iter().flatten();
            self.orders.extend(images.map(|(cells, shift)| Order {
                task: task(array),
                step,
                cells,
                shift,
                entries: Vec::new(),
            }));
        }
    }

    /// Adds a stage on the cells that are `needed` after it, which then are those needed before it.
    fn run(
        &mut self,
        stage: usize,
        step: usize,
        entries: &[(Position, i64)],
        needed: &mut [Option<Cuboid>],
    ) {
        let (passes, mut done) = (self.passes, None);
        let (facts, turn) = (&passes.facts[stage], &passes.turns[step]);
        let mut written = facts.touches.iter().filter(|touch| touch.writes).peekable();
        // A table or a result is written once, in the patch that has its cell, and a tape at least there.
        let own = (written.peek().is_none() || facts.taped_bytes > 0).then_some(self.own);
        let wanted = written.filter_map(|touch| needed[turn[touch.array.0].0]);
        let wanted = Cuboid::around(wanted.chain(own));
        let images = wanted.map(|wanted| passes.step.images(wanted, facts.bounds));
        for (cells, shift) in images.into_iter().flatten() {
            if let Some((cells, entries)) = select(&passes.step.stages[stage], cells, entries) {
                done = Cuboid::around(done.into_iter().chain([cells.moved(shift)]));
                self.orders.push(Order {
                    task: Task::Stage(stage),
                    step,
                    cells,
                    shift,
                    entries,
                });
            }
        }
        let Some(done) = done else { return };
        if matches!(passes.step.stages[stage].cells, Cells::Swept { .. }) {
            self.swept = Cuboid::around(self.swept.into_iter().chain([done]));
        }
        for touch in &facts.touches {
            let ArrayId(array) = turn[touch.array.0];
            let is_filled =
                |cells: &Cuboid| touch.fills && self.unrolled(facts.bounds).holds(*cells);
            let extent = self.unrolled_extent(touch.array);
            let read = (touch.reads).and_then(|offsets| done.grown(offsets).and(extent));
            let rest = needed[array].filter(|cells| !is_filled(cells));
            needed[array] = Cuboid::around(rest.into_iter().chain(read));
            let touched = [self.frames[array], read, touch.writes.then_some(done)];
            self.frames[array] = Cuboid::around(touched.into_iter().flatten());
        }
    }

    /// Without ends on the axes where it is a whole ring.
    fn unrolled(&self, mut cells: Cuboid) -> Cuboid {
        for (ends, &ring) in cells.0.iter_mut().zip(&self.passes.step.rings) {
            if ring == Some(*ends) {
                *ends = [i64::MIN, i64::MAX];
            }
        }
        cells
    }

    /// That of an array, without ends on any ring.
    fn unrolled_extent(&self, array: ArrayId) -> Cuboid {
        let (extent, rings) = (self.passes.step.extent(array), self.passes.step.rings);
        self.unrolled(Cuboid(
            [0, 1, 2].map(|axis| rings[axis].unwrap_or(extent.0[axis])),
        ))
    }
}

/// The box around a stage's cells among the `wanted`, and for a list their entries.
fn select(
    stage: &Stage,
    wanted: Cuboid,
    entries: &[(Position, i64)],
) -> Option<(Cuboid, Vec<i64>)> {
    let Cells::Swept { ranges, .. } = &stage.cells else {
        let cells = entries.iter().map(|&(at, entry)| (Cuboid::cell(at), entry));
        let (cells, entries): (Vec<_>, _) = cells.filter(|&(cell, _)| wanted.holds(cell)).unzip();
        return Some((Cuboid::around(cells)?, entries));
    };
    let mut ends = wanted.0;
    for ([first, end], range) in ends.iter_mut().zip(ranges) {
        *first += (range.first - *first).rem_euclid(range.step);
        *end -= (*end - 1 - range.first).rem_euclid(range.step);
    }
    Some((Cuboid::new(ends)?, Vec::new()))
}
