//! A program on the arrays of a data handling, whose cells may be cut into a block for each rank.
//!
//! Positions are global, and count from the first inner cell, so ghost cells below it are negative. The
//! ranks together hold one array with ghost layers around the whole domain. Each of its cells has one
//! *owner*, and the *halo* of a block is copies of other ranks' cells. Nothing here touches an array.

mod block;
mod copies;
mod error;
mod links;
mod pass;
mod reach;
mod share;

use std::ops::Range;

pub use block::BlockStencil;
pub use copies::{BoxCopy, Wrap};
pub use error::DomainError;
pub use links::{Halos, LinkPattern};
pub use pass::{DeepPass, Patterns};
pub use reach::{Contact, GridKernel, Reach};
pub use share::{Cells, Share};

use crate::Border;
use crate::lattice::combinations;

/// A range of cells on each axis.
pub type Region = Vec<Range<i64>>;

/// The domain as one rank sees it. Ranks are numbered with the last axis fastest.
#[derive(Clone, Debug)]
pub struct Domain {
    /// In the order of the arrays' axes.
    pub axes: Vec<Axis>,
    /// The least depth of the halos that arrays have room for.
    pub halo: i64,
}

/// One axis of a [`Domain`].
#[derive(Clone, Debug)]
pub struct Axis {
    /// The first cell of each block, and then the number of all cells.
    pub cuts: Vec<i64>,
    /// The number of this rank's block among those.
    pub place: usize,
    /// Periodic or fixed.
    pub border: Border,
}

impl Axis {
    /// The number of inner cells.
    pub fn length(&self) -> i64 {
        self.cuts[self.blocks()]
    }

    /// Whether it has several blocks.
    pub fn is_split(&self) -> bool {
        self.blocks() > 1
    }

    /// Whether the block at one end has copies of cells at the other.
    pub fn wraps_between_ranks(&self) -> bool {
        self.is_split() && self.border == Border::Periodic
    }

    fn blocks(&self) -> usize {
        self.cuts.len() - 1
    }

    fn whole(&self, ghost: i64) -> Range<i64> {
        -ghost..self.length() + ghost
    }

    /// A block, with those of the `ghost` layers of the domain that it touches.
    fn block(&self, place: usize, ghost: i64) -> Range<i64> {
        let (start, end) = (self.cuts[place], self.cuts[place + 1]);
        start - ghost * i64::from(start == 0)..end + ghost * i64::from(end == self.length())
    }

    fn owned(&self, ghost: i64) -> Range<i64> {
        self.block(self.place, ghost)
    }
}

impl Domain {
    /// Whether there are several ranks.
    pub fn is_split(&self) -> bool {
        self.axes.iter().any(Axis::is_split)
    }

    /// The first cell that this rank stores along `axis`, of an array with so many ghost layers.
    pub fn origin(&self, axis: usize, ghost: i64) -> i64 {
        self.axes[axis].owned(0).start - self.room(axis, ghost)
    }

    /// The layers that such an array has around the block.
    fn room(&self, axis: usize, ghost: i64) -> i64 {
        ghost.max(self.halo * i64::from(self.axes[axis].is_split()))
    }

    /// The border of each axis, if `other` is that of those that are not periodic.
    pub fn borders(&self, other: Border) -> Vec<Border> {
        let border = |axis: &Axis| {
            if axis.border == Border::Fixed {
                other
            } else {
                axis.border
            }
        };
        self.axes.iter().map(border).collect()
    }

    /// Checks that there is one for each axis, and that just the periodic axes wrap around.
    pub fn check_borders(&self, borders: &[Border]) -> Result<(), DomainError> {
        let (own, wraps) = (self.borders(Border::Fixed), |border: &Border| {
            *border == Border::Periodic
        });
        if borders.iter().map(wraps).eq(own.iter().map(wraps)) {
            return Ok(());
        }
        Err(DomainError::Borders {
            found: borders.iter().map(Border::to_string).collect(),
            periodic: own.iter().map(wraps).collect(),
        })
    }
}

fn grown(cells: Range<i64>, layers: i64) -> Range<i64> {
    cells.start - layers..cells.end + layers
}
