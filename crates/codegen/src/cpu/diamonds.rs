//! Tiles in space and time, in which fused steps run on the arrays themselves.
//!
//! A cell may be computed once every cell within the rule's reach has had the step before: its
//! inputs are then there, and nobody needs the value that it replaces. Any order that keeps to this
//! gives the bits of plain stepping, and reads the same ghost cells.
//!
//! One axis is cut into diamonds with flat tips, which grow for some steps and then shrink:
//!
//! ```text
//!  time ^   \ 4 /     \ 5 /      The tiles of a row are independent, and each needs
//!       |  2 )-(   3   )-(  2    only the two below it. The axis is taken as a ring,
//!       |   / 0 \     / 1 \      which a periodic border needs and no other minds.
//! ```
//!
//! A tile is walked in blocks, each of which gets all the tile's steps while it is in a cache. With
//! each step a block moves back by the rule's reach, so it needs only the blocks before it. On a
//! periodic axis the first cell moves forward by as much, and the cells that it passes come last.

use std::fmt;
use std::ops::Range;

use kernroof_ir::Border;
use serde::{Deserialize, Serialize};

use super::schedule::Schedule;
use crate::rule::Rule;

/// How steps are fused on a CPU. Axes are z, y and x, as for a [`Rule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Diamonds {
    /// The axis that is cut into tiles.
    pub axis: usize,
    /// The tiles in a row.
    pub tiles: i64,
    /// The steps for which a tile grows; it shrinks for as many.
    pub rise: i64,
    /// The cells of a block along each axis; zero for all.
    pub block: [i64; 3],
    /// The threads that take tiles.
    pub threads: usize,
    /// The grid stays in the caches, so each thread keeps one wide part of it.
    pub resident: bool,
}

/// An axis in units of whole cells, of which the last also has the cells that are left over.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    /// Its length.
    pub cells: i64,
    /// The cells in a unit. No block is narrower.
    pub unit: i64,
    /// Its length in units.
    pub units: i64,
    /// The units by which a step reaches to either side.
    pub slope: i64,
    is_periodic: bool,
}

impl Axis {
    /// An axis of `cells` along which nothing is read.
    pub fn new(cells: i64, unit: i64) -> Self {
        Self {
            cells,
            unit,
            units: (cells / unit).max(1),
            slope: 0,
            is_periodic: false,
        }
    }

    /// The same axis, along which a step reads so many cells to either side.
    pub fn reaching(self, reach: i64, is_periodic: bool) -> Self {
        Self {
            slope: (reach + self.unit - 1) / self.unit,
            is_periodic,
            ..self
        }
    }

    /// The axes of `rule`, for blocks that `schedule` computes.
    pub fn all(rule: &Rule, schedule: Schedule) -> [Self; 3] {
        [0, 1, 2].map(|axis| {
            let [below, above] = rule.changing_reach(axis);
            let unit = [1, 1, schedule.narrowest_block()][axis];
            Self::new(rule.counts[axis], unit)
                .reaching(below.max(above), rule.borders[axis] == Border::Periodic)
        })
    }

    /// The cells of a range of units that may pass the ring's end, in at most two pieces.
    fn pieces(self, units: Range<i64>) -> impl Iterator<Item = [i64; 2]> + Clone {
        let mut start = units.start;
        if !(0..self.units).contains(&start) {
            start = start.rem_euclid(self.units);
        }
        let end = start + units.end - units.start;
        let cell = move |unit| {
            if unit == self.units {
                self.cells
            } else {
                unit * self.unit
            }
        };
        let pieces = [[start, end.min(self.units)], [0, end - self.units]];
        (pieces.into_iter().filter(|piece| piece[0] < piece[1])).map(move |piece| piece.map(cell))
    }
}

/// One step of one block.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    /// Counted from the first of the tiling.
    pub step: i64,
    /// The first cell and the one after the last, on each axis.
    pub cells: [[i64; 2]; 3],
    /// The same along z for all that the block touches in any of its steps, if that lies in the tile's
    /// *core*: the planes that it has for whole periods, and that no other tile touches meanwhile. They
    /// rise from block to block, and the last block of a tile has none.
    pub in_core: Option<[i64; 2]>,
}

/// The tiles of a number of steps. They are numbered row by row, so each needs only earlier ones.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    diamonds: Diamonds,
    axes: [Axis; 3],
    steps: i64,
    /// The units across the tips of the tiles in odd rows.
    tip: i64,
    has_cores: bool,
}

impl Tiling {
    /// The most steps and the most tiles in a row, with which numbers and fronts fit 32 bits.
    pub const MOST: i64 = 1 << 14;

    /// `None` if the tiles are too narrow for their steps. Those are a multiple of `period`, and so
    /// are the steps of each tile if its rise is.
    pub fn new(axes: [Axis; 3], diamonds: Diamonds, steps: i64, period: i64) -> Option<Self> {
        let Diamonds { tiles, rise, .. } = diamonds;
        let is_sane = |count: &i64| (1..=Self::MOST).contains(count);
        let is_block = |size: &i64| (0..1 << 30).contains(size);
        ([tiles, rise, steps].iter().all(is_sane) && diamonds.block.iter().all(is_block))
            .then_some(())?;
        let Axis { units, slope, .. } = *axes.get(diamonds.axis)?;
        (units / tiles >= (2 * slope * rise).max(1)).then_some(())?;
        // All rows are then about as high.
        let unit = if rise % period == 0 { period } else { 1 };
        let rise = ((steps - 1) / ((steps - 1) / rise + 1) / unit + 1) * unit;
        let tip = if diamonds.resident {
            slope
        } else {
            units / tiles / 2 - slope * (rise - 1)
        };
        Some(Self {
            diamonds: Diamonds { rise, ..diamonds },
            axes,
            steps,
            tip,
            has_cores: diamonds.has_cores(period),
        })
    }

    /// The number of tiles.
    pub fn count(&self) -> i64 {
        ((self.steps - 1) / self.diamonds.rise + 2) * self.diamonds.tiles
    }

    /// The row of a tile, and its place along the axis. Rows start ever further along, so that their
    /// first tiles need the oldest of the row before.
    fn place(&self, tile: i64) -> (i64, i64) {
        let row = tile / self.diamonds.tiles;
        (row, (tile + self.start(row)) % self.diamonds.tiles)
    }

    fn start(&self, row: i64) -> i64 {
        if self.diamonds.resident {
            0
        } else {
            (row + 1) / 2
        }
    }

    /// The tiles that `tile` needs.
    pub fn below(&self, tile: i64) -> Option<[i64; 2]> {
        let ((row, place), tiles) = (self.place(tile), self.diamonds.tiles);
        let number =
            |place: i64| (row - 1) * tiles + (place - self.start(row - 1)).rem_euclid(tiles);
        (row > 0).then(|| [place - row % 2, place + 1 - row % 2].map(number))
    }

    /// The units of `axis` that the tile has in `step`.
    fn extent(&self, (row, place): (i64, i64), axis: usize, step: i64) -> Range<i64> {
        let (Axis { units, slope, .. }, Diamonds { tiles, rise, .. }) =
            (self.axes[axis], self.diamonds);
        if axis != self.diamonds.axis {
            let moves = self.axes[axis].is_periodic && self.diamonds.block[axis] > 0;
            let first = if moves { slope * step } else { 0 };
            return first..first + units;
        }
        let from_waist = (step - row * rise).max(row * rise - 1 - step);
        let edge = |place: i64| place * units / tiles;
        match row % 2 {
            0 => {
                let inset = slope * from_waist;
                edge(place) + self.tip + inset..edge(place + 1) - inset
            }
            _ => {
                let growth = slope * (rise - 1 - from_waist);
                edge(place) - growth..edge(place) + self.tip + growth
            }
        }
    }

    /// Walks through a tile.
    ///
    /// All tiles may pass the same fronts in the same order, and can then follow each other closely.
    /// `reach` is called with each: all before the last front is done, and it must not return until
    /// the tiles [below](Self::below) have done all before this one. The last front is `u32::MAX`.
    pub fn walk(&self, tile: i64, mut reach: impl FnMut(u32), mut compute: impl FnMut(Visit)) {
        let (place, Diamonds { rise, block, .. }) = (self.place(tile), self.diamonds);
        let steps = ((place.0 - 1) * rise).max(0)..((place.0 + 1) * rise).min(self.steps);
        let extents = |step| (step, [0, 1, 2].map(|axis| self.extent(place, axis, step)));
        let levels = Vec::from_iter(steps.clone().map(extents));
        let sizes =
            [0, 1, 2].map(|axis| (block[axis] + self.axes[axis].unit - 1) / self.axes[axis].unit);
        let blocks = |axis: usize| {
            let (slope, size) = (self.axes[axis].slope, sizes[axis]);
            let skewed = levels.iter().map(|(step, extents)| {
                [extents[axis].start, extents[axis].end - 1].map(|edge| edge + slope * step)
            });
            let [first, last] = skewed.fold([i64::MAX, i64::MIN], |[first, last], ends| {
                [first.min(ends[0]), last.max(ends[1])]
            });
            match size {
                0 => 0..=0,
                _ => first.div_euclid(size)..=last.div_euclid(size),
            }
        };
        let [along_z, along_y, along_x] = [0, 1, 2].map(blocks);
        let Axis { slope, units, .. } = self.axes[0];
        let core = (levels.iter()).fold(0..units, |core, (_, [own, ..])| {
            core.start.max(own.start + slope)..core.end.min(own.end - slope)
        });
        let has_fronts = self.diamonds.has_fronts();
        if !has_fronts {
            reach(u32::MAX);
        }
        for (x, y) in along_x.flat_map(|x| along_y.clone().map(move |y| (x, y))) {
            for z in along_z.clone() {
                if has_fronts {
                    reach(z as u32 + 1);
                }
                let touched = [
                    z * sizes[0] - slope * steps.end,
                    (z + 1) * sizes[0] - slope * (steps.start - 1),
                ];
                let in_core = (self.has_cores && core.start <= touched[0] && touched[1] < core.end)
                    .then_some(touched);
                for &(step, ref extents) in &levels {
                    let pieces = |axis: usize, block: i64| {
                        let (Range { start, end }, size) = (extents[axis].clone(), sizes[axis]);
                        let first = block * size - self.axes[axis].slope * step;
                        self.axes[axis].pieces(match size {
                            0 => start..end,
                            _ => start.max(first)..end.min(first + size),
                        })
                    };
                    for z in pieces(0, z) {
                        for y in pieces(1, y) {
                            for x in pieces(2, x) {
                                compute(Visit {
                                    step,
                                    cells: [z, y, x],
                                    in_core,
                                });
                            }
                        }
                    }
                }
            }
        }
        if has_fronts {
            reach(u32::MAX);
        }
    }
}

impl Diamonds {
    /// Whether one thread takes whole steps, and no tiles are needed.
    pub fn is_whole(&self) -> bool {
        self.resident && self.tiles == 1
    }

    /// Whether a block can have less than all cells along an axis.
    pub fn cuts(&self, axis: usize) -> bool {
        (self.axis == axis || self.block[axis] > 0) && !self.is_whole()
    }

    /// The steps in a tile.
    pub fn depth(&self) -> u64 {
        if self.is_whole() {
            1
        } else {
            2 * self.rise.clamp(1, Tiling::MOST) as u64
        }
    }

    /// Whether tiles can have [cores](Visit::in_core) for periods of so many steps.
    pub fn has_cores(&self, period: i64) -> bool {
        self.axis == 0 && matches!(self.block, [(1..), 0, 0]) && self.rise % period == 0
    }

    /// Whether a tile can start before those below it have finished.
    pub fn has_fronts(&self) -> bool {
        self.axis != 0 && matches!(self.block, [(1..), 0, 0])
    }
}

impl fmt::Display for Diamonds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (depth, tiles) = (self.depth(), self.tiles);
        let axis = ["outer", "middle", "inner"].get(self.axis).unwrap_or(&"no");
        f.write_str(&if self.is_whole() {
            "whole steps on one thread".into()
        } else if self.resident {
            format!("{depth} steps at a time in {tiles} parts of the {axis} axis")
        } else {
            format!("up to {depth} steps a pass, the {axis} axis cut in {tiles}")
        })?;
        let sizes = self.block.map(|size| match size {
            0 => "all".to_owned(),
            cells => cells.to_string(),
        });
        match self.block {
            [0, 0, 0] => Ok(()),
            _ => write!(f, ", blocks of {}", sizes.join(" × ")),
        }
    }
}
