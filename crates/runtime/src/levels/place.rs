//! Where a stage works on the grid that all stages share. Positions are the counters of its
//! loops, and so the indices of every array that does not cover just a region.

use std::sync::Arc;

pub(crate) use kernroof_codegen::Use;
use kernroof_ir::{ArrayId, Range};
use rustc_hash::FxHashSet;

use crate::{Hindrance, Plan};

/// Positions have to fit 32 bits with room to spare.
const LONGEST: i64 = 1 << 30;

/// By axis of the arrays. Those that the grid lacks have zero.
pub(crate) type Position = [i64; 3];

/// The cells of a stage. It writes the grid only in those.
pub(crate) enum Cells {
    Nothing,
    /// The axis and the rising range of each loop, outermost first.
    Swept(Vec<(usize, Range)>),
    /// The position and number of each entry, and the plan that has their code.
    Listed(Vec<(Position, i64)>, Arc<Plan>),
}

/// An array of the program that changes.
#[derive(Clone, Copy)]
pub(crate) struct OnGrid {
    pub array: ArrayId,
    /// That of its first element.
    pub origin: Position,
}

pub(crate) struct Placed {
    pub cells: Cells,
    pub uses: Vec<Use>,
    /// By axis, whether it reads changing values around the ends of its cells.
    pub wraps: [bool; 3],
    /// The cells that the entries of a list read beside their own.
    pub neighbours: Vec<Position>,
}

impl Placed {
    pub const NOTHING: Self = Self {
        cells: Cells::Nothing,
        uses: Vec::new(),
        wraps: [false; 3],
        neighbours: Vec::new(),
    };

    /// Whether it has rows, and those are the rows of a grid whose axes have this `order`.
    pub fn has_rows_of(&self, order: &[usize]) -> bool {
        matches!(&self.cells, Cells::Swept(loops)
            if matches!(loops[..], [_, .., (axis, _)] if order.last() == Some(&axis)))
    }

    /// The first cell along `axis`, and the one after the last.
    pub fn bounds(&self, axis: usize) -> Option<[i64; 2]> {
        match &self.cells {
            Cells::Nothing => None,
            Cells::Swept(loops) => {
                let along = loops.iter().find(|&&(own, _)| own == axis);
                along.map(|(_, range)| [range.first, range.last() + 1])
            }
            Cells::Listed(entries, _) => {
                let indices = || entries.iter().map(|(position, _)| position[axis]);
                Some([indices().min()?, indices().max()? + 1])
            }
        }
    }

    /// The levels by which it must follow an `earlier` stage. That is zero if the two meet only within a
    /// cell, so that a block can run one right after the other, and `None` if they never meet.
    pub fn levels_after(&self, earlier: &Self) -> Option<usize> {
        let pairs =
            (self.uses.iter()).flat_map(|own| earlier.uses.iter().map(move |other| [own, other]));
        let bounds = [self, earlier].map(|stage| [0, 1, 2].map(|axis| stage.bounds(axis)));
        let distance = |[own, other]: [&Use; 2]| {
            let reach = [0, 1, 2].map(|axis| own.reach()[axis] + other.reach()[axis]);
            let is_apart = |axis: usize| match bounds.map(|stage| stage[axis]) {
                [Some(a), Some(b)] if !self.wraps[axis] && !earlier.wraps[axis] => {
                    a[0].max(b[0]) - a[1].min(b[1]) >= reach[axis]
                }
                _ => false,
            };
            let meet = own.array == other.array && (own.is_store || other.is_store);
            (meet && !(0..3).any(is_apart)).then_some(usize::from(reach != [0; 3]))
        };
        let most = pairs.filter_map(distance).max()?;
        Some(usize::from(
            most > 0 && (self.may_read_beside(earlier) || earlier.may_read_beside(self)),
        ))
    }

    /// Whether it may read, from another cell, one that the `other` works on. Two lists know exactly.
    fn may_read_beside(&self, other: &Self) -> bool {
        let (Cells::Listed(..), Cells::Listed(entries, _)) = (&self.cells, &other.cells) else {
            return true;
        };
        let cells = FxHashSet::from_iter(entries.iter().map(|(position, _)| position));
        self.neighbours.iter().any(|cell| cells.contains(cell))
    }
}

/// Where some stages lie together along one axis.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    /// The first cell, and the one after the last.
    pub cells: [i64; 2],
    /// Whether a stage reads around their ends.
    pub is_ring: bool,
}

impl Span {
    /// Stages that wrap around must do so around all cells.
    pub fn of(placed: &[Placed], axis: usize) -> Result<Self, Hindrance> {
        let bounds = placed.iter().filter_map(|own| own.bounds(axis));
        let cells = bounds.reduce(|[a, b], [c, d]| [a.min(c), b.max(d)]);
        let cells = cells.filter(|ends| ends.iter().all(|end| end.abs() < LONGEST));
        let cells = cells.ok_or(Hindrance::NoSweep)?;
        let wrapping = || placed.iter().filter(|own| own.wraps[axis]);
        Hindrance::SeveralRings.unless(wrapping().all(|own| own.bounds(axis) == Some(cells)))?;
        let is_ring = wrapping().next().is_some();
        Ok(Self { cells, is_ring })
    }
}
