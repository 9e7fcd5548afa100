//! Reading CUPTI's activity records.
//!
//! The structs are renamed with most releases, but grow only at the end. The offsets here are
//! those of `CUpti_ActivityKernel9` and `10`, `Memcpy5` and `6`, `MemcpyPtoP4`, `Memset4` and
//! `CUpti_ActivityAPI` in the headers of CUDA 12.9 and 13.0.

use std::ffi::c_char;

use super::operation::{OperationKind, Resources, Route, Shape, Work};
use crate::library::text_at;

const MEMCPY: u32 = 1;
const MEMSET: u32 = 2;
const DRIVER: u32 = 4;
const RUNTIME: u32 = 5;
pub(super) const CONCURRENT_KERNEL: u32 = 10;
const PEER_MEMCPY: u32 = 22;

/// Calls are recorded for the marks among them, and so that each has a correlation id.
pub(super) const CALLS: [u32; 2] = [DRIVER, RUNTIME];
pub(super) const WORK: [u32; 4] = [CONCURRENT_KERNEL, MEMCPY, PEER_MEMCPY, MEMSET];

/// `CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE`.
const PAGEABLE: u8 = 1;

/// The callback id of `cuCtxGetSharedMemConfig`.
pub(super) const MARK: u32 = 337;
/// Those of `cuGraphLaunch` and `cudaGraphLaunch`, each also for the per-thread default stream.
const DRIVER_GRAPH_LAUNCHES: [u32; 2] = [514, 515];
const RUNTIME_GRAPH_LAUNCHES: [u32; 2] = [311, 312];

/// Times are in ticks of CUPTI's clock.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Record {
    /// The serial number of the CUDA call that this is, or that launched it.
    pub(super) correlation: u32,
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) subject: Subject,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Subject {
    Mark,
    GraphLaunch,
    /// With the id of its node, if it ran in a graph.
    Work {
        work: Work,
        node: Option<u64>,
        stream: u32,
    },
}

/// `None` for a record of any other subject.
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
            bytes: long(8),
            ..Work::default()
        };
        let copy = || {
            let [kind, source, destination] = record.add(4).cast::<[u8; 3]>().read();
            let (route, name) = route_of(kind);
            Work {
                route,
                is_pageable: source == PAGEABLE || destination == PAGEABLE,
                ..transfer(OperationKind::Copy, name)
            }
        };
        let ran = |work, node, graph| Subject::Work {
            work,
            node: (word(graph) != 0).then(|| long(node)),
            stream: word(if word(0) == CONCURRENT_KERNEL { 48 } else { 40 }),
        };
        let (correlation, times, subject) = match word(0) {
            DRIVER if word(4) == MARK => (32, 8, Subject::Mark),
            DRIVER if DRIVER_GRAPH_LAUNCHES.contains(&word(4)) => (32, 8, Subject::GraphLaunch),
            RUNTIME if RUNTIME_GRAPH_LAUNCHES.contains(&word(4)) => (32, 8, Subject::GraphLaunch),
            CONCURRENT_KERNEL => {
                let kernel = Work {
                    name: text_at(record.add(104).cast::<*const c_char>().read_unaligned()),
                    device: word(40),
                    shape: Shape {
                        grid: [52, 56, 60].map(word),
                        block: [64, 68, 72].map(word),
                        shared_bytes: word(80),
                    },
                    resources: Resources {
                        registers: record.add(6).cast::<u16>().read_unaligned(),
                        static_shared_bytes: word(76),
                    },
                    ..Work::default()
                };
                (92, 16, ran(kernel, 144, 156))
            }
            MEMCPY => (44, 16, ran(copy(), 64, 72)),
            PEER_MEMCPY => (60, 16, ran(copy(), 72, 80)),
            MEMSET => (44, 16, ran(transfer(OperationKind::Fill, "memset"), 64, 72)),
            _ => return None,
        };
        Some(Record {
            correlation: word(correlation),
            start: long(times),
            end: long(times + 8),
            subject,
        })
    }
}

/// By `CUpti_ActivityMemcpyKind`. CUDA arrays count as device memory.
fn route_of(kind: u8) -> (Route, &'static str) {
    match kind {
        1 | 3 => (Route::ToDevice, "copy host to device"),
        2 | 4 => (Route::ToHost, "copy device to host"),
        5..=8 => (Route::WithinDevice, "copy within device"),
        9 => (Route::WithinHost, "copy host to host"),
        10 => (Route::BetweenDevices, "copy between devices"),
        _ => (Route::None, "copy"),
    }
}
