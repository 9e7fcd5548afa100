//! What stops a case, and what only qualifies its figures. Each says what it needed and found.

use std::io;

use kernroof_units::BytesPerSecond;
use kernroof_units::text::binary_size;

use crate::{MemoryType, PageType};

/// The result of measuring transfers.
pub type Result<T> = std::result::Result<T, Error>;

/// A request that is wrong, or a case that cannot run here.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Error {
    #[error(transparent)]
    UnknownName(#[from] kernroof_results::copies::UnknownName),

    #[error(
        "{0:?} is no size from 1 B to 1 PiB, nor a rising range: write 256 (MiB), 64KiB or \
         4KiB..1GiB"
    )]
    BadSize(String),

    #[error("there is nothing to measure: ask for at least one {0}")]
    Empty(&'static str),

    #[error("a {choice} applies only to {applies_to} memory: add that type, or leave it out")]
    DoesNotApply {
        choice: &'static str,
        applies_to: &'static str,
    },

    #[error("one byte cannot be split into two directions: copy two or more")]
    TooSmallToSplit,

    #[error("a kernel cannot reach {0} memory, which is pageable: use Pinned or NumaPinned")]
    OutOfReach(MemoryType),

    #[error(
        "GPU {device} has no direct path to the memory of GPU {peer}, which a kernel needs: use \
         the copy engine"
    )]
    NoPeerAccess { device: u32, peer: u32 },

    #[error("NUMA node {node} is needed, and this process has memory on {allowed:?}: choose there")]
    NoSuchNode { node: u32, allowed: Vec<u32> },

    #[error("{} is needed, and {place} has {} free: copy less", size(*needed), size(*free))]
    TooLittleMemory {
        place: String,
        needed: usize,
        free: usize,
    },

    #[error(
        "Unified memory is limited to half of the {} that the GPU has free, and {} is more. \
         Beyond that, migrations can stall the machine: copy less",
        size(*free), size(*needed)
    )]
    TooMuchUnified { needed: usize, free: usize },

    #[error("{pages} pages are needed, and this system offers {offered}: choose another page type")]
    NoSuchPages { pages: PageType, offered: String },

    #[error(
        "{needed} free {pages} page(s) are needed, and node {node} has {free}: as root, raise the \
         number in {file}"
    )]
    TooFewHugePages {
        pages: PageType,
        node: u32,
        needed: usize,
        free: usize,
        file: String,
    },

    #[error(
        "transparent huge pages need `madvise` or `always` in \
         /sys/kernel/mm/transparent_hugepage/enabled, which has neither selected: as root, write \
         one there"
    )]
    NoTransparentPages,

    #[error(
        "{pages} pages were asked for, and {} of {} are such: the rate would be that of other \
         pages. Copy less, or have root compact memory through /proc/sys/vm/compact_memory",
        size(*right), size(*bytes)
    )]
    WrongPages {
        pages: PageType,
        right: usize,
        bytes: usize,
    },

    #[error(
        "all {total} pages should be on node {node}, and {right} are: allow the mbind system call \
         (docker run --cap-add SYS_NICE)"
    )]
    WrongNode {
        node: u32,
        right: usize,
        total: usize,
    },

    #[error("{call} failed for {} ({reason}): copy less, or raise the job's limits", size(*bytes))]
    Allocation {
        call: &'static str,
        bytes: usize,
        reason: io::Error,
    },

    #[error(
        "byte {offset} arrived wrong, so the time means nothing: check the GPU and its link \
         (nvidia-smi -q, dmesg)"
    )]
    Corrupted { offset: usize },

    #[error("the measurement was interrupted")]
    Interrupted,

    #[error(transparent)]
    Toolchain(#[from] kernroof_toolchain::Error),

    #[error(transparent)]
    Cuda(#[from] kernroof_cuda::Error),
}

/// Something to know about figures that were measured all the same.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Warning {
    #[error(
        "the two directions did not overlap in {serial} of {samples} samples, whose rate is \
         therefore not that of both at once. Overlap takes pinned memory and a few MiB"
    )]
    NoOverlap { serial: u32, samples: u32 },

    #[error(
        "mlock of {} failed, with a memlock limit of {}, so the pages were not locked and \
         mlock_ns is empty: raise the limit (ulimit -l; docker run --ulimit memlock=-1)",
        size(*needed), limit.map_or("unlimited".into(), size)
    )]
    NotLocked { needed: usize, limit: Option<usize> },

    #[error("{0} cannot be read, so the pages may not be as asked: run outside this sandbox")]
    Unchecked(&'static str),

    #[error(
        "the GPUs have no direct path, so copies pass through host memory: see nvidia-smi topo -m"
    )]
    ThroughHost,

    #[error(
        "the link's nominal rate is left out: it needs NVML (libnvidia-ml.so.1, part of the \
         driver), which is missing or does not describe this device"
    )]
    NoNominalRate,

    #[error(
        "{measured} is above the nominal {nominal} of the PCIe link, so the data takes another \
         path, such as NVLink, and no share is given"
    )]
    AboveNominal {
        measured: BytesPerSecond,
        nominal: BytesPerSecond,
    },
}

/// With a binary prefix.
pub(crate) fn size(bytes: usize) -> String {
    binary_size(bytes as f64)
}
