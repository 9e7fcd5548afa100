//! The parts of a time step.

use crate::{ArrayId, Border, Nest};

/// One part of a time step. It ends before the next begins.
///
/// A `nest` is an index into the kernel's. `borders` are by loop, and those that are left out are
/// fixed. Each holds for every array that is read, on its axis alone, and only a fixed border reads
/// ghost cells. None is written for a border's sake.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the type documents the fields")]
pub enum Stage {
    /// One pass over cells, whose subscripts are all known before it runs.
    Sweep { nest: usize, borders: Vec<Border> },
    /// Cells whose subscripts depend on data, as those of an index list or a boundary do.
    List { nest: usize },
    /// Either of those, if it also combines a term of each cell. Its results are whole only at its end.
    Reduction { nest: usize, borders: Vec<Border> },
    /// Fills ghost cells, for stages that read them through fixed borders.
    BorderRule(BorderRule),
    /// Brings the copies that ranks have of each other's cells up to date. It changes no field.
    Exchange(Exchange),
}

/// Gives each ghost cell of some fields the value that a read across a border would find.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BorderRule {
    /// Those whose ghost cells are filled.
    pub fields: Vec<ArrayId>,
    /// The layers around the inner cells.
    pub ghost: i64,
    /// By spatial axis. None is constant.
    pub borders: Vec<Border>,
    /// Whether that includes the cells that also lie beyond a fixed border. pystencils leaves them.
    pub fills_walls: bool,
}

/// The halos that a stage needs, on a domain that is cut into blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Exchange {
    /// Those whose halos are read.
    pub fields: Vec<ArrayId>,
    /// By spatial axis: how many layers of them.
    pub depths: Vec<i64>,
}

impl Stage {
    /// The stage that runs a kernel's nest of this number, with fixed borders.
    pub(super) fn of((nest, Nest { body, .. }): (usize, &Nest)) -> Self {
        let borders = Vec::new();
        if body.reduces() {
            Self::Reduction { nest, borders }
        } else if body.is_indirect() {
            Self::List { nest }
        } else {
            Self::Sweep { nest, borders }
        }
    }

    /// The number of the nest that it runs.
    pub fn nest(&self) -> Option<usize> {
        match *self {
            Self::Sweep { nest, .. } | Self::List { nest } | Self::Reduction { nest, .. } => {
                Some(nest)
            }
            Self::BorderRule(_) | Self::Exchange(_) => None,
        }
    }

    /// Those of its nest, by loop. There are none if all are fixed.
    pub fn borders(&self) -> &[Border] {
        match self {
            Self::Sweep { borders, .. } | Self::Reduction { borders, .. } => borders,
            _ => &[],
        }
    }

    /// Gives it these, by loop, unless it is a list.
    pub(crate) fn set_borders(&mut self, by_loop: &[Border]) {
        if let Self::Sweep { borders, .. } | Self::Reduction { borders, .. } = self {
            *borders = by_loop.to_vec();
        }
    }

    /// The same in a kernel that has `nests` others before its own, and numbers fields otherwise.
    pub(super) fn renumbered(mut self, nests: usize, new: &[ArrayId]) -> Self {
        match &mut self {
            Self::Sweep { nest, .. } | Self::List { nest } | Self::Reduction { nest, .. } => {
                *nest += nests;
            }
            Self::BorderRule(BorderRule { fields, .. })
            | Self::Exchange(Exchange { fields, .. }) => {
                fields.iter_mut().for_each(|field| *field = new[field.0]);
            }
        }
        self
    }
}
