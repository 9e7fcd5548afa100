//! Several stages in one launch, as the two sweeps of a tridiagonal solve.
//!
//! A thread takes its column through all of them. That is right if no column touches an element that
//! another writes in any stage. What a later stage reads again stays in shared memory meanwhile.

use kernroof_ir::{ArrayId, Body, Nest, Op};

use super::Columns;
use super::kernel;
use super::lines::{Line, stays_in_columns};
use super::plan::{Plan, WARP};
use crate::carried::Carried;
use crate::expression::{Dialect, Generated, Printer};
use crate::gpu::launch::Grid;
use crate::sweep::Sweep;

/// The shared memory of a multiprocessor, and the multiprocessors, of a large GPU.
const SHARED_BYTES: i64 = 224 << 10;
const MULTIPROCESSORS: i64 = 128;
/// With more shared memory for each column, too few would run at a time.
const MOST_KEPT_BYTES: i64 = 1400;
const MOST_COLUMN_BYTES: i64 = 1750;
/// What the stretches of a column may take beside its lines.
const STAGED_BYTES: i64 = 540;
/// A stage with more is better off with a schedule of its own.
const MOST_TRACKS: usize = 24;

/// Consecutive stages that share their columns.
pub struct ColumnPass<'a> {
    plans: Vec<Plan<'a>>,
    lines: Vec<Line>,
}

impl<'a> ColumnPass<'a> {
    /// `None` unless the `stages` can share a launch, and gain by it. They have cells, and are placed on the
    /// same arrays, of which none that changes overlaps another. Memory gets nothing of those that are `unread`.
    pub fn new(stages: &'a [Sweep<'a>], unread: &[ArrayId]) -> Option<Self> {
        let along = stages.iter().find_map(|stage| stage.column)?.along;
        let in_columns = |stage: &'a Sweep<'a>| {
            let has_table = (stage.body().iter()).any(|(_, own)| matches!(own.op, Op::Lookup(..)));
            (along.0 < stage.order.len() && stage.is_aligned() && !has_table).then_some(())?;
            Carried::along(stage, along).filter(|own| own.tracks.len() <= MOST_TRACKS)
        };
        let carried: Vec<_> = stages.iter().map(in_columns).collect::<Option<_>>()?;
        let changes = |&array: &ArrayId| stages.iter().any(|stage| stage.body().writes(array));
        let changing = Vec::from_iter(stages[0].arrays().filter(changes));
        let is_right = have_same_columns(&carried)
            && (changing.iter()).all(|&array| stays_in_columns(&carried, array));
        is_right.then_some(())?;

        let mut lines = Vec::from_iter(changing.iter().flat_map(|&own| Line::all(&carried, own)));
        lines.sort_by_key(|line| std::cmp::Reverse(line.ty.size()));
        let mut kept_bytes = 0;
        for line in &mut lines {
            line.place = kept_bytes;
            kept_bytes += line.pitch() * line.ty.size() as i64;
            if unread.contains(&line.array) {
                line.stored = 0..0;
            }
        }
        (1..=MOST_KEPT_BYTES).contains(&kept_bytes).then_some(())?;
        let plans = plans(carried, &lines, kept_bytes);
        Some(Self { plans, lines })
    }

    /// What each block needs of shared memory.
    pub fn shared_bytes(&self) -> i64 {
        (self.plans.iter().map(Plan::shared_bytes)).fold(0, i64::max)
    }

    /// Its kernel, which takes the arguments of any stage.
    pub fn generate(&self) -> (Generated, Grid) {
        let mut body = Body::default();
        (self.plans.iter()).for_each(|plan| body.append(plan.carried.sweep.body()));
        let first = &self.plans[0].carried.sweep.placement;
        let all = Nest {
            loops: first.nest().loops.clone(),
            body,
        };
        let sweep = Sweep::in_order(first.with_nest(&all));
        let printer = Printer::new(Dialect::Cuda, &sweep);
        let mut writer = printer.start("a column per thread, through several stages");
        kernel::generate(&mut writer, printer, &self.plans, &self.lines);
        (printer.finish(writer, Vec::new()), self.plans[0].grid())
    }
}

fn have_same_columns(stages: &[Carried]) -> bool {
    let columns = |stage: &Carried| {
        let ranges = stage.sweep.placement.ranges();
        Vec::from_iter(stage.across().into_iter().map(|own| (own, ranges[own.0])))
    };
    stages.iter().all(|own| columns(own) == columns(&stages[0]))
}

/// All stages get the same blocks, in which each column has `kept_bytes` for its `lines`.
fn plans<'a>(stages: Vec<Carried<'a>>, lines: &[Line], kept_bytes: i64) -> Vec<Plan<'a>> {
    let resident = MULTIPROCESSORS * SHARED_BYTES / kept_bytes;
    let room = WARP * STAGED_BYTES.min(MOST_COLUMN_BYTES - kept_bytes);
    let plan = |stage| Plan::fitted(stage, lines, room, resident);
    let mut plans = Vec::from_iter(stages.into_iter().map(plan));
    let copies_together = (plans.iter()).any(|plan| {
        plan.stages().bytes > 0 || lines.iter().any(|line| plan.lies_along(&line.address))
    });
    for plan in &mut plans {
        plan.schedule = Columns {
            columns: WARP,
            threads: if copies_together { 4 * WARP } else { WARP },
            ..plan.schedule
        };
        plan.first_stage = WARP * kept_bytes;
    }
    plans
}
