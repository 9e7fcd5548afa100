//! Why a program cannot run on a domain.

use crate::{Border, BorderError};

/// What a data handling refuses. Each is about one kernel, or one run of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum DomainError {
    #[error(
        "the borders {found:?} do not fit the periodicity {periodic:?}. A periodic axis is \"periodic\", and no other is."
    )]
    Borders {
        found: Vec<String>,
        periodic: Vec<bool>,
    },
    #[error(
        "on several ranks a kernel takes only the data handling's own arrays, and '{0}' is not one. Add it with add_array."
    )]
    Foreign(String),
    #[error(
        "'{0}' covers only a region, which cannot be shared among ranks. Add it with add_array, and keep the kernel on the region with iteration_slice."
    )]
    Region(String),
    #[error(
        "'{0}' lies on faces or on another grid, or is written and lacks an axis, so ranks cannot share it. Use arrays of add_array, or one process."
    )]
    OtherShape(String),
    #[error(
        "'{field}' lacks an axis and varies along axis {axis}, which ranks share. Choose a process_grid that leaves that axis whole, or add it with add_array."
    )]
    SplitAxis { field: String, axis: usize },
    #[error("the kernel's field '{field}' does not fit an array of shape {shape:?}")]
    Shape { field: String, shape: Vec<i64> },
    #[error("'{field}' and '{other}' need the same ghost layers in one kernel")]
    GhostLayers { field: String, other: String },
    #[error(
        "it accesses '{0}' at no fixed distance from the cell, so its halos cannot be known. Use constant offsets."
    )]
    UnknownReach(String),
    #[error(
        "its cells depend on the shape of an array that is not the data handling's. Pass the length as an integer."
    )]
    UnknownCells,
    #[error(
        "it runs over an index list, and not over the grid. Make it a Boundary of a BoundaryHandling."
    )]
    List,
    #[error(
        "it writes '{field}' at the offset {offset:?}, which can be another rank's cell. Write the cell itself, and read its neighbours."
    )]
    WritesHalo { field: String, offset: Vec<i64> },
    #[error("it reads {0} cells into other blocks. Create the data handling with halo_depth={0}.")]
    ShallowHalo(i64),
    #[error(
        "it updates '{0}' in place, and its result depends on the order of cells, which ranks cannot keep. Write to another array, or colour the cells with iteration_slice."
    )]
    Ordered(String),
    #[error(
        "it updates '{field}' in place, and its result depends on the order of cells along axis {axis}, which is split among ranks. Create the data handling with a process_grid that has 1 for that axis."
    )]
    SplitColumns { field: String, axis: usize },
    #[error(
        "it accesses '{field}' outside the array, along axis {axis}. Give it more ghost layers, or visit fewer cells."
    )]
    Outside { field: String, axis: usize },
    #[error(
        "axis {axis} is periodic, so it must update exactly its inner cells. Create it with ghost_layers={ghost}."
    )]
    Unwrapped { axis: usize, ghost: i64 },
    #[error(
        "it reduces, and has a {border} border on axis {axis}, which ranks share. Give that axis a fixed border and a Neumann boundary, or reduce in a stage of its own that reads no neighbours."
    )]
    ClosedReduction { border: Border, axis: usize },
    #[error(transparent)]
    Border(#[from] BorderError),
}
