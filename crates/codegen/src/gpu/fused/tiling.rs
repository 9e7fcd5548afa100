//! How a fused pass cuts y and x into tiles that overlap.

use std::ops::Range;

use kernroof_ir::Border;

use super::pipeline::Pipeline;
use crate::gpu::geometry::{common_power_of_two, extremes};
use crate::gpu::schedule::{SECTOR_BYTES, VECTOR_BYTES};
use crate::rule::{Field, Rule};
use crate::sweep::divide_up;

/// Each pair is for y and x.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tiling {
    /// The cells that a tile computes.
    pub size: [i64; 2],
    /// Those that it stores.
    pub stored: [i64; 2],
    /// The number of tiles.
    pub tiles: [i64; 2],
    /// The cells before those that it stores.
    pub(super) margin: [i64; 2],
    /// The position of the first tile.
    pub(super) start: [i64; 2],
}

impl Tiling {
    /// `None` if the pipeline leaves nothing of a tile, or does not suit a core.
    pub fn new(rule: &Rule, pipeline: Pipeline) -> Option<Self> {
        let Pipeline {
            depth,
            lanes,
            across,
            ..
        } = pipeline;
        let size = [pipeline.threads / across * pipeline.rows, across * lanes];
        // A thread stores all of a row's lanes or none.
        let whole = |cells: i64| divide_up(cells, lanes) * lanes;
        let halo = [rule.halo(1, depth), rule.halo(2, depth).map(whole)];
        let mut stored = [0, 1].map(|axis| size[axis] - halo[axis][0] - halo[axis][1]);
        // Memory takes far longer over a sector that two tiles write.
        let results = match &rule.core {
            Some(core) => core.fields.clone(),
            None => Vec::from_iter(
                (0..rule.fields.len()).filter(|&own| rule.changes(own) && !pipeline.is_snug),
            ),
        };
        let sectors = results
            .iter()
            .map(|&field| SECTOR_BYTES / rule.fields[field].strides[2].abs());
        let unit = sectors.fold(lanes, |a, b| if b % a == 0 { a.max(b) } else { a });
        stored[1] -= stored[1] % unit;
        // A core loads and stores only whole rows of lanes.
        let holds = |field: &Field| {
            let [low, high] = field.lanes_within(lanes);
            rule.borders[2] == Border::Periodic
                || (low <= -halo[1][0] && high + lanes >= rule.counts[2] + halo[1][1])
        };
        let has_whole_lanes = rule.counts[2] % lanes == 0 && rule.fields.iter().all(holds);
        (rule.core.is_none() || has_whole_lanes).then_some(())?;
        stored.iter().all(|&size| size > 0).then_some(())?;
        // The stored parts begin with a sector.
        let lead = cells_before_first(rule);
        let mut tiling = Self {
            size,
            stored,
            tiles: [(0, 0), (1, lead)]
                .map(|(axis, lead)| divide_up(rule.counts[axis + 1] + lead, stored[axis])),
            margin: halo.map(|sides| sides[0]),
            start: [-halo[0][0], -halo[1][0] - lead],
        };
        for (axis, unit) in [(0, 1), (1, unit)] {
            if !rule.is_core() && rule.borders[axis + 1] != Border::Periodic {
                tiling.fit_between_ghosts(rule, axis, unit);
            }
        }
        Some(tiling)
    }

    /// No step spoils a tile's rim at a border that does not wrap, so the outer tiles need only hold any ghost cells.
    /// The tiles move by whole `unit`s, if that saves one.
    fn fit_between_ghosts(&mut self, rule: &Rule, axis: usize, unit: i64) {
        let has_ghosts = rule.borders[axis + 1] == Border::Fixed;
        let [below, above] = (rule.halo(axis + 1, 1)).map(|layers| layers * i64::from(has_ghosts));
        let tiles = |start: i64| {
            let rest = rule.counts[axis + 1] + above - start - self.size[axis];
            1 + divide_up(rest.max(0), self.stored[axis])
        };
        let aligned = self.start[axis];
        let snug = aligned + (-below - aligned) / unit * unit;
        let start = if tiles(snug) < tiles(aligned) {
            snug
        } else {
            aligned
        };
        (self.tiles[axis], self.start[axis]) = (tiles(start), start);
    }

    /// The share of the seams along x, in all rows, that lie inside a sector of the first result.
    pub(super) fn split_seams(&self, rule: &Rule) -> f64 {
        let Some(field) = (0..rule.fields.len()).find(|&own| rule.changes(own)) else {
            return 0.0;
        };
        let Field {
            array,
            origin,
            strides: [z, y, x],
            ..
        } = rule.fields[field];
        let address = rule.sweep.placement.layout(array).address as i64;
        let first = address + origin + (self.start[1] + self.margin[1]) * x;
        let step = common_power_of_two(SECTOR_BYTES, [z, y, self.stored[1] * x]);
        let whole = if first % step == 0 { step } else { 0 };
        1.0 - whole as f64 / SECTOR_BYTES as f64
    }

    /// The one of its thread's `lanes` that a position along x lies in.
    pub(super) fn lane(&self, x: i64, lanes: i64) -> i64 {
        (x - self.start[1]).rem_euclid(lanes)
    }

    /// The cells that the sweep must have on both sides of a tile along y or x, for that to be an inner one.
    /// An outer tile may end just where a closed border lies.
    pub(super) fn clearance(rule: &Rule, axis: usize) -> i64 {
        rule.borders[axis + 1].is_closed().into()
    }

    /// The tiles along y or x that lie wholly inside the sweep.
    pub fn inner(&self, rule: &Rule, axis: usize) -> Range<i64> {
        let (before, clearance) = (-self.start[axis], Self::clearance(rule, axis));
        let first = divide_up(before + clearance, self.stored[axis]).min(self.tiles[axis]);
        let room = rule.counts[axis + 1] + before - self.size[axis] - clearance;
        let end = room.div_euclid(self.stored[axis]) + 1;
        first..end.clamp(first, self.tiles[axis])
    }

    /// How far from the ends of z every tile can be loaded whole without leaving any array's span.
    /// `None` if that is far, or if tiles that stick out meet borders that wrap, or if a thread's `rows` can
    /// meet both borders.
    pub fn rim_margin(&self, rule: &Rule, rows: i64) -> Option<i64> {
        let has_ends =
            |axis: usize| rule.borders[axis] != Border::Periodic || rule.halo(axis, 1) == [0, 0];
        let covered = |axis: usize| {
            let first = self.start[axis];
            let last_tile = first + (self.tiles[axis] - 1) * self.stored[axis];
            [first, last_tile + self.size[axis] - 1]
        };
        let fits = |&margin: &i64| {
            let ends = [
                [margin, rule.counts[0] - 1 - margin],
                covered(0),
                covered(1),
            ];
            rule.fields.iter().all(|field| {
                let ([low, high], size) = (extremes(ends, field.strides), field.ty.size());
                let span = rule.sweep.placement.layout(field.array).span(size);
                span.start <= field.origin + low && field.origin + high + size as i64 <= span.end
            })
        };
        (rule.loops[0].is_some() && has_ends(1) && has_ends(2) && rule.counts[1] >= rows)
            .then(|| (0..8).find(fits))?
    }

    /// How many lanes of a field can be loaded or stored at once, in each of its arrays.
    pub(super) fn pack(&self, rule: &Rule, field: usize, lanes: i64) -> i64 {
        let field @ Field { strides, .. } = &rule.fields[field];
        let size = field.ty.size() as i64;
        if strides[2] != size {
            return 1;
        }
        let cycles = rule.core.as_ref().map_or(rule.cycles, |core| &core.cycles);
        let cycle = cycles.iter().find(|cycle| cycle.contains(&field.array));
        let arrays = cycle.map_or(std::slice::from_ref(&field.array), Vec::as_slice);
        let address = |&array| rule.sweep.placement.layout(array).address as i64;
        let starts = arrays
            .iter()
            .map(|array| address(array) + field.origin + self.start[1] * size);
        let moves = [strides[0], strides[1], lanes * size];
        common_power_of_two(VECTOR_BYTES, starts.chain(moves)) / size
    }
}

/// Those in its sector, in the first array that takes turns.
fn cells_before_first(rule: &Rule) -> i64 {
    let Some(anchor) = rule.fields.iter().find(|own| own.cycle.is_some()) else {
        return 0;
    };
    let start = rule.sweep.placement.layout(anchor.array).address as i64 + anchor.origin;
    match anchor.ty.size() as i64 {
        bytes if bytes == anchor.strides[2] => start.rem_euclid(SECTOR_BYTES) / bytes,
        _ => 0,
    }
}
