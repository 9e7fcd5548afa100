//! Why a call did not run. Nothing has been written, unless it says so.

use kernroof_ir::adjoint::AdjointError;
use kernroof_ir::{BatchError, BorderError, BoundsError, Race, StageError, TemporaryError, Type};

/// A call that failed.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Argument(#[from] ArgumentError),
    #[error(transparent)]
    Toolchain(#[from] kernroof_toolchain::Error),
    #[error(transparent)]
    Cuda(#[from] kernroof_cuda::Error),
    #[error(
        "there is not enough memory for {bytes} bytes of scratch space; free some, or use smaller arrays"
    )]
    OutOfMemory { bytes: usize },
    #[error("the function was stopped before its end")]
    Stopped,
    #[error("after {steps} whole steps: {cause}")]
    Midway { steps: u64, cause: Box<Error> },
}

/// Arguments that do not suit the kernel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
#[non_exhaustive]
pub enum ArgumentError {
    #[error(
        "the kernel takes {expected:?} arrays and scalars of its declared types, but got {found:?}"
    )]
    Signature {
        expected: (usize, usize),
        found: (usize, usize),
    },
    #[error(
        "field '{field}' expected dtype {expected}, but got {found}; convert the array, or declare the field with its dtype"
    )]
    Dtype {
        field: String,
        expected: Type,
        found: String,
    },
    #[error("field '{field}' expected an array with {expected} dimensions, but got {} with shape {}{}", shape.len(), tuple(shape), if shape.len() > *expected { "; if the first ones count problems, say so with batch_axes=" } else { "; give it an axis for each spatial and index dimension, with reshape if it is flat" })]
    Rank {
        field: String,
        expected: usize,
        shape: Vec<i64>,
    },
    #[error(
        "'{name}' is the result of a reduction, so it expected an array of one element, but got shape {}",
        tuple(shape)
    )]
    ResultShape { name: String, shape: Vec<i64> },
    #[error("field '{field}' expected shape {expected}, but got {}", tuple(found))]
    Shape {
        field: String,
        expected: String,
        found: Vec<i64>,
    },
    #[error(
        "field '{field}' expected the same spatial shape as '{other}', which has shape {}, but got {}",
        tuple(expected),
        tuple(found)
    )]
    UnequalShapes {
        field: String,
        other: String,
        expected: Vec<i64>,
        found: Vec<i64>,
    },
    #[error(
        "field '{field}' expected length {expected} on axis {axis}, which is {rule}, but got shape {}; pass such an array, or correct the fields' axes=, faces=, refinement= and ghost_layers=",
        tuple(found)
    )]
    UnfitLength {
        field: String,
        axis: usize,
        rule: String,
        expected: i64,
        found: Vec<i64>,
    },
    #[error(
        "field '{field}' covers the region {region}, so it expected shape {}, but got {}",
        tuple(expected),
        tuple(found)
    )]
    RegionShape {
        field: String,
        region: String,
        expected: Vec<i64>,
        found: Vec<i64>,
    },
    #[error(
        "field '{field}' covers the region {region}, which does not fit into '{other}' of shape {}, or ends among ghost layers at the other end of an axis; pass a larger grid, or count each bound from the end that it is near",
        tuple(shape)
    )]
    RegionOutside {
        field: String,
        region: String,
        other: String,
        shape: Vec<i64>,
    },
    #[error(
        "field '{field}' expected strides {} in bytes, but got {}; pass an array with the layout that the field was made for, or declare it without a fixed size",
        tuple(expected),
        tuple(found)
    )]
    Strides {
        field: String,
        expected: Vec<i64>,
        found: Vec<i64>,
    },
    #[error(
        "field '{field}' is written, so it expected a writable array, but got a read-only one; pass a copy that can be changed, or call ps.as_function, which returns new arrays, as JAX needs"
    )]
    ReadOnly { field: String },
    #[error(
        "field '{field}' is on {found}, but '{other}' is on {expected}; move all arrays to one device"
    )]
    Devices {
        field: String,
        found: String,
        other: String,
        expected: String,
    },
    #[error(
        "the kernel's target is {expected}, but field '{field}' is on {found}; move the arrays, or leave the target out to run where they are"
    )]
    Target {
        field: String,
        expected: &'static str,
        found: String,
    },
    #[error(
        "one cell writes an element of '{field}' that another cell uses, so the result depends on the order of cells, which a GPU keeps only along a single axis of a grid; write to a second field, or run on the CPU"
    )]
    OrderDependent { field: String },
    #[error(
        "the kernel's size is {weight} (1 for an operation, 2 for a constant, 12 for a load or store, 32 for a maths function), and beyond {limit} compiling it {place} would take minutes; split it into several kernels"
    )]
    TooLong {
        weight: usize,
        limit: usize,
        place: &'static str,
    },
    #[error(
        "borders expected one for all axes, or one for each of the kernel's {axes} spatial axes, but got {found}"
    )]
    BorderCount { axes: usize, found: usize },
    #[error(
        "the kernel is not one sweep over the axes of a grid, so borders have no meaning for it; leave them out"
    )]
    NoGrid,
    #[error("swap names '{name}', but the kernel's fields are {}", fields.join(", "))]
    UnknownField { name: String, fields: Vec<String> },
    #[error("swap names '{field}' twice; a field can take turns in only one place")]
    RepeatedField { field: String },
    #[error(
        "swap expected two or more fields that take turns, but got {found}; name the one that is read and the one that is written"
    )]
    ShortSwap { found: usize },
    #[error(
        "the swaps bring the arrays back in place only after more than {most} steps, which is the limit; use fewer different lengths"
    )]
    LongPeriod { most: u64 },
    #[error(
        "'{field}' and '{other}' take turns, so they expected one dtype, but are {found} and {expected}; declare them alike"
    )]
    SwappedDtypes {
        field: String,
        other: String,
        found: Type,
        expected: Type,
    },
    #[error(
        "'{field}' and '{other}' are swapped, so they expected an array each, but got the same one; pass a copy for one of them"
    )]
    SameArray { field: String, other: String },
    #[error(
        "field '{field}' takes turns with others, so it expected a writable array, but got a read-only one; pass a copy that can be changed, or call ps.as_function, which returns new arrays, as JAX needs"
    )]
    ReadOnlyTurn { field: String },
    #[error(
        "the kernel computes '{field}' from fields that no step changes, so without swap= it would be the same in every step; name the fields that take turns, as in swap=(\"src\", \"dst\")"
    )]
    NoSwap { field: String },
    #[error(
        "the counter of the kernel's random numbers depends on '{name}', which is not known to count the steps; compute the counter from one integer parameter, or call the kernel in a loop"
    )]
    UnclearCounter { name: String },
    #[error(
        "'{name}' counts the steps for random numbers, and would reach {last}, which {ty} does not hold; declare it as int64"
    )]
    CounterOverflow { name: String, last: i128, ty: Type },
    #[error("after {steps} swap{} of the arrays, {cause}", if *steps == 1 { "" } else { "s" })]
    Swapped {
        steps: u64,
        cause: Box<ArgumentError>,
    },
    #[error("in step {step} of the run, {cause}")]
    InStep {
        step: u64,
        cause: Box<ArgumentError>,
    },
    #[error("the series of '{name}' expected a value of its dtype for each of {steps} steps")]
    Series { name: String, steps: u64 },
    #[error(
        "{cell} would access '{field}' at index {index} on axis {axis}, but the array has shape {}; correct the index, or pass a larger array",
        tuple(shape)
    )]
    OutsideArray {
        cell: String,
        field: String,
        axis: usize,
        index: i64,
        shape: Vec<i64>,
    },
    #[error(
        "{cell} would look up index {index} in a table of {length} values; correct the index, or lengthen the table"
    )]
    OutsideTable {
        cell: String,
        index: i64,
        length: usize,
    },
    #[error("{call} skipped the cells whose indices were wrong, and ran the others: {cause}")]
    Skipped {
        call: &'static str,
        cause: Box<ArgumentError>,
    },
    #[error(
        "{writer} writes an element of '{field}' that {other} also uses, so the result depends on their order, and a GPU has none; remove one of them, run on the CPU, or pass skip_independence_check=True if any order will do"
    )]
    CellsMeet {
        field: String,
        writer: String,
        other: String,
    },
    #[error(
        "the kernel makes more than {most} indirect accesses, too many to check that its cells are independent; pass skip_independence_check=True if they are"
    )]
    TooManyToCheck { most: u64 },
    #[error("the kernel's indices depend on data, so {0}")]
    Indirect(&'static str),
    #[error(
        "'{field}' is an array of structs, which cannot take turns; use a field for each member"
    )]
    SwappedStruct { field: String },
    #[error(
        "every problem of the batch would write '{field}', which lacks the batch's axes; pass an array that has them first"
    )]
    SharedOutput { field: String },
    #[error(
        "'{field}' expected an array with {} dimensions, {axes} of the batch and {own} of its own, but got shape {}; correct the array or batch_axes=",
        axes + own,
        tuple(shape)
    )]
    BatchRank {
        field: String,
        axes: usize,
        own: usize,
        shape: Vec<i64>,
    },
    #[error(
        "'{field}' expected a batch of shape {}, as '{other}' has, but got {}; an array that all problems share has no such axes",
        tuple(expected),
        tuple(found)
    )]
    UnequalBatches {
        field: String,
        other: String,
        expected: Vec<i64>,
        found: Vec<i64>,
    },
    #[error(
        "memory={memory} is too little for this gradient, which needs at least {least} bytes; allow more"
    )]
    Budget { memory: u64, least: u64 },
    #[error("scalar '{name}' {reason}, so an array cannot give it; pass a Python number")]
    Held { name: String, reason: &'static str },
    #[error("the arrays do not have the shapes that the function was made for")]
    OtherShapes,
    #[error(
        "'{kernel}' has to look at its indices, which it cannot while a graph is captured; run the way back once before, and keep indices that change from step to step out of graphs"
    )]
    UnknownTurns { kernel: String },
    #[error(transparent)]
    Adjoint(#[from] AdjointError),
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error(transparent)]
    Border(#[from] BorderError),
    #[error(transparent)]
    Bounds(#[from] BoundsError),
    #[error(transparent)]
    Race(#[from] Race),
    #[error(transparent)]
    Temporary(#[from] TemporaryError),
}

impl From<StageError> for ArgumentError {
    fn from(error: StageError) -> Self {
        match error {
            StageError::Border(cause) => cause.into(),
            StageError::Bounds(cause) => cause.into(),
        }
    }
}

/// As Python prints a tuple.
pub(crate) fn tuple(items: &[impl ToString]) -> String {
    let texts: Vec<_> = items.iter().map(ToString::to_string).collect();
    format!(
        "({}{})",
        texts.join(", "),
        if items.len() == 1 { "," } else { "" }
    )
}
