//! The stages of a step as levels on one grid, which a CPU's diamonds take as they take steps.
//!
//! Diamonds run a cell of a level once all cells within a slope have had the level before. That keeps
//! every dependence if each stage writes only its own cells, and reads no changing array further away
//! than the slope. Stages that meet only within a cell share a level, and so need no slope between them.
//! A stage runs the part of each block that it has cells in.

mod listed;
mod place;
mod step;
mod swept;

use std::collections::BTreeMap;
use std::ops::Range;

use kernroof_codegen::cpu::Axis;
use kernroof_model::cpu::{Estimate, Stated};

pub(crate) use self::place::Cells;
use self::place::Placed;
pub(crate) use self::step::Step;
use self::step::{Costs, place_sweep};
use crate::Error;
use crate::stepper::{Block, by_axis};

/// Positions have to fit 32 bits with room to spare.
const LONGEST: i64 = 1 << 30;

pub(crate) struct Levels {
    /// By stage. The entries of a list are sorted along the slowest axis.
    pub cells: Vec<Cells>,
    /// The stages of each level.
    pub stages: Vec<Range<usize>>,
    /// For z, y and x, the axis of the arrays that it is.
    pub along: [Option<usize>; 3],
    /// The slowest of those.
    pub slowest: usize,
    /// Along z, y and x: the index of the grid's first cell.
    origin: [i64; 3],
    pub model: kernroof_schedule::Levels,
}

impl Levels {
    /// `None` if the stages cannot be fused, or if a list has more than `most_touches`.
    ///
    /// # Safety
    /// The arrays can be read on the host.
    pub unsafe fn of(step: Step, cpu: Stated, most_touches: u64) -> Result<Option<Self>, Error> {
        let changing = &step.changing();
        if !step.has_plain_arrays(changing) || !step.has_steady_code() {
            return Ok(None);
        }
        let (mut placed, mut costs) = (Vec::new(), Vec::new());
        for (linked, call) in step.stage_calls() {
            if call.nest.body.is_indirect() {
                placed.push(Placed::NOTHING);
                continue;
            }
            let Some((own, cost)) = place_sweep(linked, call, changing, cpu)? else {
                return Ok(None);
            };
            costs.extend(cost.map(|cost| (placed.len(), cost)));
            placed.push(own);
        }
        let largest = costs.iter().max_by_key(|(_, cost)| cost.cells);
        let Some(Cells::Swept(loops)) = largest.map(|&(stage, _)| &placed[stage].cells) else {
            return Ok(None);
        };
        let order = Vec::from_iter(loops.iter().map(|&(axis, _)| axis));
        for (stage, (_, call)) in step.stage_calls().enumerate() {
            if call.nest.body.is_indirect() {
                // SAFETY: the caller's promise.
                match unsafe { step.place_list(stage, call, changing, order.len(), most_touches) }?
                {
                    Some(own) => placed[stage] = own,
                    None => return Ok(None),
                }
            }
        }
        let costs = Vec::from_iter(costs.into_iter().map(|(_, cost)| cost));
        Ok(Self::arrange(placed, costs, order, changing, cpu))
    }

    fn arrange(
        placed: Vec<Placed>,
        costs: Vec<Costs>,
        order: Vec<usize>,
        changing: &[bool],
        cpu: Stated,
    ) -> Option<Self> {
        let has_all_axes =
            |own: &Placed| !matches!(&own.cells, Cells::Swept(loops) if loops.len() != order.len());
        placed.iter().all(has_all_axes).then_some(())?;
        let lanes = costs.iter().map(|cost| cost.estimate.axes[2].unit).max()?;
        let mut spanned = Vec::new();
        for (depth, &axis) in order.iter().enumerate() {
            let unit = if depth + 1 == order.len() { lanes } else { 1 };
            spanned.push(span(&placed, axis, unit)?);
        }
        let spanned = by_axis(&spanned, (0, Axis::new(1, 1)));
        let stages = share_levels(&placed);
        let model = model(
            costs,
            stages.len(),
            spanned.map(|(_, axis)| axis),
            changing,
            cpu,
        );
        let mut cells = Vec::from_iter(placed.into_iter().map(|own| own.cells));
        for own in &mut cells {
            if let Cells::Listed(entries, _) = own {
                entries.sort_by_key(|(position, _)| position[order[0]]);
            }
        }
        Some(Self {
            cells,
            stages,
            along: by_axis(&Vec::from_iter(order.iter().copied().map(Some)), None),
            slowest: order[0],
            origin: spanned.map(|(first, _)| first),
            model,
        })
    }

    /// Along z, y and x.
    pub fn axes(&self) -> [Axis; 3] {
        self.model.estimate.axes
    }

    /// The indices of a block's cells, by axis of the arrays.
    pub fn indices(&self, block: Block) -> Block {
        let mut indices = [[0, 1]; 3];
        for ((along, cells), origin) in self.along.into_iter().zip(block).zip(self.origin) {
            if let Some(axis) = along {
                indices[axis] = cells.map(|cell| cell + origin);
            }
        }
        indices
    }
}

/// The grid's first index along one of the arrays' axes, and that axis. `None` if stages wrap around
/// on it, unless they do so around all cells.
fn span(placed: &[Placed], axis: usize, unit: i64) -> Option<(i64, Axis)> {
    let bounds = || placed.iter().filter_map(|own| own.bounds(axis));
    let (first, end) = (
        bounds().map(|[first, _]| first).min()?,
        bounds().map(|[_, end]| end).max()?,
    );
    let wrapping = || placed.iter().filter(|own| own.wraps[axis]);
    let is_one_ring = wrapping().all(|own| own.bounds(axis) == Some([first, end]));
    let uses = placed.iter().flat_map(|own| &own.uses);
    let reach = uses.map(|used| used.reach[axis]).max()?;
    let spanned = Axis::new(end - first, unit).reaching(reach, wrapping().next().is_some());
    (is_one_ring && end < LONGEST).then_some((first, spanned))
}

/// Each stage joins the level before it, if it can.
fn share_levels(placed: &[Placed]) -> Vec<Range<usize>> {
    let mut levels: Vec<Range<usize>> = Vec::new();
    for (stage, own) in placed.iter().enumerate() {
        match levels.last_mut() {
            Some(level)
                if placed[level.clone()]
                    .iter()
                    .all(|other| other.can_share_level(own)) =>
            {
                level.end += 1;
            }
            _ => levels.push(stage..stage + 1),
        }
    }
    levels
}

fn model(
    costs: Vec<Costs>,
    levels: usize,
    axes: [Axis; 3],
    changing: &[bool],
    cpu: Stated,
) -> kernroof_schedule::Levels {
    let cells: f64 = axes.iter().map(|axis| axis.cells as f64).product();
    let (mut streams, mut sweeps) = (BTreeMap::new(), Vec::new());
    for cost in costs {
        // What only an edge or a layer touches takes little room in the caches.
        if 8.0 * cost.cells as f64 >= cells {
            for (array, component, stream) in cost.streams {
                streams.insert((array, component), (stream, changing[array.0]));
            }
        }
        sweeps.push(cost.estimate);
    }
    let streams = Vec::from_iter(streams.into_values());
    kernroof_schedule::Levels {
        estimate: Estimate::of_levels(&sweeps, levels, axes, &streams, cpu),
        count: levels as u64,
    }
}
