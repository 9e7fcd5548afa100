//! Several steps of a program in one pass over a GPU's memory.
//!
//! The stages that cover most of the grid are *regular*. In the `core`, no other stage and no border has
//! any effect during a pass, so it runs as a pipeline in registers. All other cells are cut into
//! `patch`es. Each of those is loaded into shared memory with the cells that it depends on, and takes
//! all stages there. So layers, walls, sources and receivers cost time only near their cells.
//!
//! A pass reads one copy of each array that it changes, and writes another. Its patches run after its
//! core, and overwrite that around sources and other islands. The reductions of a stage are a stage of
//! their own, which writes no cell, and so runs once on each.
//!
//! A [`Tape`] has no second copy. Each step stores its own part at once, or loads it when it begins.
//!
//! Within a pass, an array goes by the name that it has in the first step.

mod core;
mod cover;
mod cuboid;
mod kernel;
mod passes;
mod patch;
mod step;
mod table;
mod tiles;

pub use self::core::Core;
pub use self::cover::{Patches, Patching};
pub use self::cuboid::{Cuboid, Position};
pub use self::passes::{MOST_DEPTH, Passes};
pub use self::step::{Cells, Stage, Step, Tape};
pub use self::table::Work;
pub use self::tiles::Tiles;
