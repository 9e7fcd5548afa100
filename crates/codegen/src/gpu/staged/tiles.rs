//! The cells of a core, as its blocks share them.
//!
//! A term of a reduction has to count once, and a patch cannot take back what the core has counted. So
//! where a step reduces, patches take over each tile that an island touches, and its block does nothing.

use std::collections::BTreeMap;

use super::cuboid::Cuboid;
use crate::sweep::divide_up;

/// The boxes that the blocks of a core store.
#[derive(Clone, Copy, Debug)]
pub struct Tiles {
    /// Those of all.
    pub(super) cells: Cuboid,
    /// For z, y and x: the axis of the arrays, unless the grid lacks it, and a tile's length.
    pub(super) lengths: [Option<(usize, i64)>; 3],
}

impl Tiles {
    fn along(self, axis: usize, length: i64) -> i64 {
        divide_up(self.cells.lengths()[axis], length)
    }

    pub(super) fn count(self) -> usize {
        let counts = self.lengths.into_iter().flatten();
        counts.fold(1, |outer, (axis, length)| outer * self.along(axis, length)) as usize
    }

    /// Those that have a cell of one of the `islands`, by their number in the code.
    pub(super) fn around(self, islands: &[Cuboid]) -> BTreeMap<usize, Cuboid> {
        let touched = islands.iter().flat_map(|&island| self.touching(island));
        touched.map(|(at, cells)| (at as usize, cells)).collect()
    }

    fn touching(self, island: Cuboid) -> Vec<(i64, Cuboid)> {
        let mut tiles = vec![(0, self.cells)];
        for (axis, length) in self.lengths.into_iter().flatten() {
            let ([first, end], [low, high]) = (self.cells.0[axis], island.0[axis]);
            let places = (low - first) / length..divide_up(high - first, length);
            let cut = |&(outer, cells): &(i64, Cuboid)| {
                places.clone().filter_map(move |at| {
                    let ends = [at, at + 1].map(|at| end.min(first + at * length));
                    let number = outer * self.along(axis, length) + at;
                    Some((number, cells.with(axis, ends)?))
                })
            };
            tiles = tiles.iter().flat_map(cut).collect();
        }
        tiles
    }
}
