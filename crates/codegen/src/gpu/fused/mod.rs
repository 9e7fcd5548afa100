//! Several steps in one pass over memory.
//!
//! A group of threads takes a tile in y and x, and moves along z. Each step is a stage of a pipeline
//! in registers, which runs a few planes behind the one before. Neighbours in x come by shuffle, and
//! those in y through shared memory. Each step spoils the tile's rim, so tiles overlap, and store only
//! their middle. The core of a program's pass has a level for each stage of each step.
//!
//! `leads` and `flow` work out which values a thread holds, `ghosts` what it needs at fixed borders, and
//! `kernel` prints it.

mod borders;
mod flow;
mod ghosts;
mod kernel;
mod leads;
mod memory;
mod pass;
mod pipeline;
mod registers;
mod round;
mod tiling;

pub use pass::Pass;
pub use pipeline::{Demand, Pipeline};
pub use tiling::Tiling;
