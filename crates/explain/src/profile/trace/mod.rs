//! What one process launched, from where, and its counts, in memory that does not grow with its launches.
//!
//! Launches are told apart by their `sites`. The `timeline` adds up their `times` and finds the `steps`
//! that repeat, and the `plan` chooses those that give `readings` of the counters. A [`Trace`] is all of
//! that as plain data, so each process can write its own to a file.

pub(super) mod hints;
pub(super) mod long_kernels;
pub(super) mod pieces;
pub(super) mod plan;
pub(super) mod readings;
pub(super) mod sites;
mod steps;
pub(super) mod timeline;
pub(super) mod times;
pub(super) mod tuning;

use std::collections::BTreeMap;

use kernroof_origins::Sources;
use kernroof_results::launches::Process;
use kernroof_units::Seconds;
use serde::{Deserialize, Serialize};

use self::readings::Readings;
use self::sites::{Sites, WorkId};
use self::timeline::{Part, Steady};
use super::code::Found;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Trace {
    /// It lacks its figures.
    pub process: Process,
    /// When its clock started, by that of the computer.
    pub epoch: Seconds,
    /// The names of its GPUs, by their numbers.
    pub gpus: BTreeMap<u32, String>,
    pub sites: Sites,
    pub sources: Sources,
    /// All that was selected.
    pub whole: Part,
    pub steady: Option<Steady>,
    pub readings: Readings,
    /// For the works whose cubins were read.
    pub codes: BTreeMap<WorkId, Found>,
    /// Whether it gave a GPU any work, selected or not.
    pub has_work: bool,
    /// The launches that a window could have chosen from.
    pub eligible: u64,
    pub has_opened_range: bool,
    pub fault: Option<Fault>,
}

/// What is wrong with a trace, in words.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Fault {
    /// Some work is missing.
    Incomplete(String),
    /// It has no times that can be used.
    Useless(String),
}

impl From<kernroof_cuda::Error> for Fault {
    fn from(error: kernroof_cuda::Error) -> Self {
        match error {
            kernroof_cuda::Error::TraceIncomplete { .. } => Self::Incomplete(error.to_string()),
            _ => Self::Useless(error.to_string()),
        }
    }
}
