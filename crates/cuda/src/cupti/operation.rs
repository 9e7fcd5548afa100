//! What a GPU ran.

use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

/// What a piece of [`Work`] is.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "snake_case")]
pub enum OperationKind {
    /// A kernel, also one in a graph.
    #[default]
    Kernel,
    /// A copy to, from or within a device.
    Copy,
    /// A memset.
    Fill,
}

/// How a kernel is launched. All zeros for the other kinds.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Shape {
    /// The blocks.
    pub grid: [u32; 3],
    /// The threads of each.
    pub block: [u32; 3],
    /// The shared memory that the launch asks for.
    pub shared_bytes: u32,
}

impl Shape {
    /// The blocks in all.
    pub fn blocks(&self) -> u64 {
        self.grid.map(u64::from).iter().product()
    }

    /// The threads in all, which can be more than 64 bits hold.
    pub fn threads(&self) -> f64 {
        self.blocks() as f64 * self.block.map(f64::from).iter().product::<f64>()
    }
}

/// What the compiler gave a kernel. It is known once the kernel has run, or is replayed.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Resources {
    /// Those of each thread.
    pub registers: u16,
    /// The shared memory that it declares.
    pub static_shared_bytes: u32,
}

/// Where a copy goes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Route {
    ToDevice,
    ToHost,
    WithinDevice,
    WithinHost,
    BetweenDevices,
    #[default]
    None,
}

/// All that is known of an operation but its times.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Work {
    /// Kernel, copy or fill.
    pub kind: OperationKind,
    /// A kernel's symbol, or a description such as `copy host to device`.
    pub name: String,
    /// The number of the GPU.
    pub device: u32,
    /// A kernel's.
    pub shape: Shape,
    /// A kernel's.
    pub resources: Resources,
    /// What a copy or fill wrote; zero for a kernel.
    pub bytes: u64,
    /// A copy's.
    pub route: Route,
    /// Whether one end of a copy is host memory that is not pinned.
    pub is_pageable: bool,
}

/// Something that a GPU ran.
#[derive(Clone, Debug, PartialEq)]
pub struct Operation {
    /// What it was.
    pub work: Work,
    /// When it started, counted from the start of the recording.
    pub start: Seconds,
    /// When it ended.
    pub end: Seconds,
    /// CUPTI's number for its stream.
    pub stream: u32,
}

/// What a call gives the GPU.
#[derive(Clone, Copy, Debug)]
pub enum Submission<'a> {
    /// A launch. Its resources are not known yet.
    Kernel(&'a Work),
    /// A graph, by its handle.
    Graph(u64),
    /// A copy or a fill.
    Transfer,
}
