//! Reading CUPTI's activity records.
//!
//! The structs are renamed with most releases, but grow only at the end. The offsets here are
//! those of `CUpti_ActivityKernel9` and `10`, `Memcpy5` and `6`, `MemcpyPtoP4`, `Memset4` and
//! `CUpti_ActivityAPI` in the headers of CUDA 12.9 and 13.0.

use std::ffi::c_char;

use super::OperationKind;
use crate::library::text_at;

const MEMCPY: u32 = 1;
const MEMSET: u32 = 2;
const DRIVER: u32 = 4;
const RUNTIME: u32 = 5;
const CONCURRENT_KERNEL: u32 = 10;
const PEER_MEMCPY: u32 = 22;

/// What a trace turns on. Runtime calls are not read, but traced so that each has a correlation id.
pub(super) const KINDS: [u32; 6] = [
    DRIVER,
    RUNTIME,
    CONCURRENT_KERNEL,
    MEMCPY,
    PEER_MEMCPY,
    MEMSET,
];

/// The callback id of `cuCtxGetSharedMemConfig`.
const MARK: u32 = 337;

/// Times are in ticks of CUPTI's clock.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Record {
    /// The serial number of the CUDA call that this is, or that launched it.
    pub(super) correlation: u32,
    pub(super) start: u64,
    pub(super) end: u64,
    /// `None` for a mark.
    pub(super) work: Option<Work>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Work {
    pub(super) kind: OperationKind,
    pub(super) name: String,
    pub(super) device: u32,
    pub(super) grid: [u32; 3],
    pub(super) bytes: u64,
}

/// A mark or a piece of GPU work; `None` for any other record.
///
/// # Safety
/// `record` points to a whole activity record, and CUPTI is still attached.
pub(super) unsafe fn decode(record: *const u8) -> Option<Record> {
    // SAFETY: each offset lies within the struct of the kind for which it is read. CUPTI keeps
    // kernel names until it is detached.
    unsafe {
        let word = |offset| record.add(offset).cast::<u32>().read_unaligned();
        let long = |offset| record.add(offset).cast::<u64>().read_unaligned();
        let transfer = |kind, name: &str| Work {
            kind,
            name: name.into(),
            device: word(32),
            grid: [0; 3],
            bytes: long(8),
        };
        let copy = || transfer(OperationKind::Copy, name_of_copy(record.add(4).read()));
        let (correlation, times, work) = match word(0) {
            DRIVER if word(4) == MARK => (32, 8, None),
            CONCURRENT_KERNEL => {
                let kernel = Work {
                    kind: OperationKind::Kernel,
                    name: text_at(record.add(104).cast::<*const c_char>().read_unaligned()),
                    device: word(40),
                    grid: [52, 56, 60].map(word),
                    bytes: 0,
                };
                (92, 16, Some(kernel))
            }
            MEMCPY => (44, 16, Some(copy())),
            PEER_MEMCPY => (60, 16, Some(copy())),
            MEMSET => (44, 16, Some(transfer(OperationKind::Fill, "memset"))),
            _ => return None,
        };
        Some(Record {
            correlation: word(correlation),
            start: long(times),
            end: long(times + 8),
            work,
        })
    }
}

/// By `CUpti_ActivityMemcpyKind`. CUDA arrays count as device memory.
fn name_of_copy(kind: u8) -> &'static str {
    match kind {
        1 | 3 => "copy host to device",
        2 | 4 => "copy device to host",
        5..=8 => "copy within device",
        9 => "copy host to host",
        10 => "copy between devices",
        _ => "copy",
    }
}
