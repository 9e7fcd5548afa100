//! What a kernel is, apart from any device: loop nests over typed arrays.
//!
//! A [`Kernel`] fixes every operation, its type and its order. A [`Program`] makes time steps of it,
//! and its interpreter and all generated code agree bit for bit. A [`Placement`] is a nest together
//! with the arrays of one call; bounds, races and memory footprints are questions about a placement.
//! [`stencil`] is the front end that turns formulas over fields into a kernel, and [`domain`] says
//! what each rank does of a program whose cells are cut into blocks.

pub mod adjoint;
mod affine;
mod axis_reduction;
mod batch;
mod border;
mod bordered;
mod builder;
mod complex;
mod counts;
mod dependence;
pub mod domain;
mod evaluate;
mod footprint;
mod half;
mod indirect;
mod interpreter;
mod interval;
mod intervals;
mod kernel;
mod lattice;
mod layout;
mod narrow;
mod op;
pub mod outline;
mod placement;
mod program;
mod reduction;
mod region;
mod rewrite;
pub mod stencil;
mod types;

pub use affine::{Affine, Variable};
pub use batch::{Batch, BatchError, ScalarArray, ScalarSource};
pub use border::{Border, Detour};
pub use bordered::{BorderError, Bordered};
pub use builder::Builder;
pub use complex::Part;
pub use counts::OperationCounts;
pub use dependence::{Dependences, Race};
pub use footprint::Footprint;
pub use indirect::{Guard, Limit, Site, Table, Touch};
pub use interpreter::{StageError, Tolerances};
pub use interval::Interval;
pub use kernel::{
    Access, Array, ArrayId, Extent, Kernel, Loop, LoopId, Meaning, Nest, Scalar, ScalarId, Scaled,
};
pub use layout::Layout;
pub use op::{Binary, Body, Comparison, Instruction, Math, Op, Unary, ValueId};
pub use placement::{Address, BoundsError, Placement, Range};
pub use program::{
    BorderRule, Dependence, Exchange, Hazard, LinkError, Program, Rotation, Series, Stage,
    TemporaryError, shortcut,
};
pub use reduction::{Reduce, Reduction, SUM_DEPTH};
pub use region::Span;
pub use types::{Constant, Type};
