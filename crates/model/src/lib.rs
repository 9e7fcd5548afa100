//! Predicts a kernel's traffic and time on a machine. It runs nothing: what only a compiler or a
//! measurement can tell comes in as data.

pub mod cpu;
pub mod gpu;
pub mod in_core;
mod loops;
