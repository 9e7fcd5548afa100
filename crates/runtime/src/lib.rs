//! Runs kernels: checks a call's arguments, chooses a schedule, compiles it and launches it.

pub mod threads;
