//! Where a stage works on the grid that all stages share. Positions are indices into the arrays.

use std::sync::Arc;

use kernroof_ir::{ArrayId, Range};

use crate::Plan;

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

/// One way in which a stage touches a changing array of the program.
pub(super) struct Use {
    pub array: ArrayId,
    pub is_store: bool,
    /// How far the element can be from the cell.
    pub reach: Position,
}

pub(super) struct Placed {
    pub cells: Cells,
    pub uses: Vec<Use>,
    /// By axis, whether it reads changing values around the ends of its cells.
    pub wraps: [bool; 3],
}

impl Placed {
    pub const NOTHING: Self = Self {
        cells: Cells::Nothing,
        uses: Vec::new(),
        wraps: [false; 3],
    };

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

    /// Whether the two meet only within a cell, so that a block can run one right after the other.
    pub fn can_share_level(&self, other: &Self) -> bool {
        let crosses = |a: &Use, b: &Use| {
            a.array == b.array && (a.is_store || b.is_store) && [a.reach, b.reach] != [[0; 3]; 2]
        };
        !(self.uses.iter()).any(|own| other.uses.iter().any(|theirs| crosses(own, theirs)))
    }
}
