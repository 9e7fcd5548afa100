//! Why a stencil cannot become a kernel.

use super::results::MAX_REDUCTIONS;
use super::validate::MAX_DEPTH;

/// A stencil that is invalid, or whose meaning is in doubt.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum StencilError {
    #[error("the stencil's description is malformed: {0}")]
    Malformed(String),
    #[error(
        "the kernel has {count} {what}, and the limit is {limit}; split it into several kernels"
    )]
    TooLarge {
        count: usize,
        what: &'static str,
        limit: usize,
    },
    #[error(
        "an expression is nested {depth} levels deep, and the limit is {MAX_DEPTH}; assign parts of it to symbols"
    )]
    TooDeep { depth: usize },
    #[error(
        "the kernel writes no field, so it would do nothing; assign to a field access such as dst[0, 0]"
    )]
    NothingWritten,
    #[error(
        "the kernel accesses no field, so it has no cells to reduce over; use a field access such as f[0, 0] in a term"
    )]
    NoField,
    #[error(
        "'{0}' is the result of a reduction, which is known only after the last cell, so the kernel cannot also read or assign it; use it in a second kernel, or rename one"
    )]
    ResultInUse(String),
    #[error("'{0}' is the result of two kinds of reduction; give each a symbol of its own")]
    MixedReductions(String),
    #[error(
        "'{0}' is a bool, which cannot be the result of a reduction; give it an integer type: then a sum counts, a maximum is 'any' and a minimum is 'all'"
    )]
    BooleanResult(String),
    #[error(
        "'{0}' has 16 bits, which would lose most terms of a reduction; give the result the dtype float32"
    )]
    HalfResult(String),
    #[error(
        "the kernel has {0} reductions, and the limit is {MAX_REDUCTIONS}; split it into several kernels"
    )]
    TooManyReductions(usize),
    #[error(
        "two different fields or symbols are named '{0}', so a call could not tell them apart; rename one"
    )]
    DuplicateName(String),
    #[error("field '{field}' has {found} spatial dimensions; kernels have 1, 2 or 3")]
    Dimensions { field: String, found: usize },
    #[error(
        "field '{field}' has {found} spatial dimensions, but '{other}' has {expected}; all fields of a kernel must have the same number, unless axes= says which axes of the grid the smaller one has"
    )]
    MixedDimensions {
        field: String,
        found: usize,
        other: String,
        expected: usize,
    },
    #[error(
        "field '{field}' has length {found} on axis {axis}, but '{other}' has {expected}; all fields of a kernel must have the same spatial shape, unless they are declared with faces= or refinement="
    )]
    MixedShapes {
        field: String,
        axis: usize,
        found: i64,
        other: String,
        expected: i64,
    },
    #[error(
        "field '{field}' has length {found} on axis {axis}, but by its axes=, faces= and refinement= that must be {rule}"
    )]
    UnfitLength {
        field: String,
        axis: usize,
        found: i64,
        rule: String,
    },
    #[error(
        "field '{field}' lies along axis {axis}, but no field has all axes of the grid, and '{other}' has only {dimensions}; give each field that lacks an axis its axes=, and access one that has all"
    )]
    LacksAxis {
        field: String,
        axis: usize,
        other: String,
        dimensions: usize,
    },
    #[error(
        "the kernel writes '{0}' and '{1}', which differ in faces or refinement, so it is not clear which cells it visits; make a kernel for each or, for faces, choose cells with ghost_layers or iteration_slice"
    )]
    MixedCells(String, String),
    #[error(
        "'{field}' lacks axis {axis}, so all cells along that would assign to one element; combine them with AddReductionAssignment or the like, or choose one layer with an index in iteration_slice"
    )]
    WritesAlongAxis { field: String, axis: usize },
    #[error("the reduction along axes into '{0}' {1}")]
    AxisResult(String, &'static str),
    #[error(
        "the kernel visits each element of '{0}', which is finer than another field, so it can access '{0}' only at that element; assign to its centre alone, and use x_ % 2 and the like to tell the elements of a coarse cell apart"
    )]
    RefinedNeighbour(String),
    #[error(
        "the kernel visits a field that is finer than another, so iteration_slice must have constant bounds and no step"
    )]
    RefinedSlice,
    #[error(
        "the kernel visits {0} fine cells in each coarse one, and the limit is {1}; refine in several steps"
    )]
    TooManyPhases(i64, i64),
    #[error(
        "'{0}' is finer than another field, so the coordinates of an index list cannot count in both; use a CUSTOM field and absolute_access"
    )]
    RefinedList(String),
    #[error(
        "'{0}' has faces or a refinement, so regions cannot be placed beside it; give the fields the grid's shape, or pass slices of all arrays in place of the regions"
    )]
    RegionBesideOtherCells(String),
    #[error(
        "field '{field}' has {expected} component axes, but is accessed with {found} component indices; write one for each, as in f[0, 0](1)"
    )]
    Components {
        field: String,
        expected: usize,
        found: usize,
    },
    #[error("component {index} of field '{field}' does not exist: the field has {extent}")]
    NoSuchComponent {
        field: String,
        index: i64,
        extent: i64,
    },
    #[error(
        "the kernel uses the coordinate of axis {axis}, but its fields have {dimensions} spatial dimensions"
    )]
    NoSuchAxis { axis: usize, dimensions: usize },
    #[error(
        "'{0}' is used before it is assigned; put its assignment first, or rename it if it is a parameter"
    )]
    UsedBeforeAssignment(String),
    #[error(
        "the same element of '{0}' is assigned twice; remove one assignment, or pass allow_double_writes=True"
    )]
    DoubleWrite(String),
    #[error(
        "the kernel writes '{written}' and reads its neighbours into '{target}', so it would mix old values with new ones; make a kernel for each of the two, or pass skip_independence_check=True if that is meant"
    )]
    TwoStages { written: String, target: String },
    #[error(
        "'{0}' is an integer, but its value divides integers or has a variable exponent, and need not be whole; say how to round it, with a // b, ceiling(a / b), int_div(a, b) or, for a power of two, a shift"
    )]
    IntegerDivision(String),
    #[error(
        "the value of '{0}' rounds or compares a fraction of integers that cannot be computed exactly; divide with a // b or int_div(a, b) before adding quotients or applying other functions, and take a product % 2**64 if it is meant to wrap"
    )]
    InexactRounding(String),
    #[error(
        "the value of '{0}' applies an integer or bitwise function to something that is no integer; convert the operand with tcast(x, \"int64\")"
    )]
    NotAnInteger(String),
    #[error(
        "the value of '{0}' applies &, |, ^ or ~ to numbers, but in SymPy these combine conditions, not bits; use bitwise_and, bitwise_or or bitwise_xor, or make each operand a condition with Ne(x, 0)"
    )]
    LogicOnNumbers(String),
    #[error(
        "{0} must be a whole number, or a sum of whole multiples of integer parameters and field sizes"
    )]
    NotAffine(String),
    #[error(
        "{0} must be an integer; declare what it is computed from as integers, or convert it with tcast(x, \"int64\")"
    )]
    NotAnIndex(String),
    #[error("entry {index} of a table does not exist: the table has {length}")]
    NoSuchEntry { index: i128, length: usize },
    #[error(
        "the kernel computes an index from '{0}', which it also writes, so its accesses cannot be checked; write to a second field"
    )]
    WritesItsIndices(String),
    #[error(
        "'{0}' is an INDEXED field, but the kernel has no list of coordinates; pass the list as index_field"
    )]
    NoList(String),
    #[error(
        "field '{field}' has {found} spatial dimensions, but the index list has coordinates for {listed}; give it the members x, y and z, as far as the field has axes"
    )]
    MissingCoordinates {
        field: String,
        found: usize,
        listed: usize,
    },
    #[error(
        "the kernel has only CUSTOM fields, so nothing says which cells it visits; use a generic field, or an index list"
    )]
    NoGrid,
    #[error(
        "'{0}' covers a region, but the kernel has no ordinary field to place that on, as it must with coordinates, random numbers, a choice of cells or different regions; access a field of the whole grid in it"
    )]
    RegionWithoutGrid(String),
    #[error(
        "the regions of {0} and {1} differ, so it is not clear which cells the kernel visits; pass iteration_slice, or make a kernel for each"
    )]
    MixedRegions(String, String),
    #[error(
        "'{0}' is accessed at an offset that is no constant, so ghost layers cannot be inferred; pass ghost_layers or iteration_slice"
    )]
    UnknownReach(String),
    #[error(
        "ghost_layers or iteration_slice has {found} entries, but the fields have {dimensions} spatial dimensions"
    )]
    SpaceDimensions { found: usize, dimensions: usize },
    #[error("ghost_layers must be between 0 and 2**40, but got {0}")]
    GhostLayers(i64),
    #[error("the step of iteration_slice must be between 1 and 2**40 in size, but got {0}")]
    Step(i64),
}
