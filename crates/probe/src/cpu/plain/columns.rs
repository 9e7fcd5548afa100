//! Walks down columns: what an access costs that no prefetcher foresees, and how far the TLB reaches.
//!
//! The accesses are independent, so the core has as many in flight as it can. The memory has huge
//! pages where Linux grants them, as large arrays of NumPy do. In a virtual machine the TLB may still
//! hold small ones.

use std::time::Instant;

use kernroof_host::base_page;
use kernroof_machine::{ColumnWalk, ColumnWalks};
use kernroof_toolchain::SharedLibrary;
use kernroof_units::{Cycles, Seconds};

use super::samples::Samples;
use crate::cpu::workspace::Workspace;
use crate::error::Result;

type Walk = unsafe extern "C" fn(*mut u8, i64, i64, i64, i64);

const NAMES: [&str; 2] = ["walk_reading", "walk_writing"];
const LINE: usize = 64;
/// They lie closer together where the last TLBs of present cores end.
const CACHED_ROWS: [usize; 9] = [128, 512, 1024, 1536, 2048, 3072, 4096, 6144, 8192];
/// More than prefetchers keep track of, and fewer than the TLB holds.
const MEMORY_ROWS: usize = 256;

pub(super) struct Columns {
    /// In the order of [`NAMES`].
    walks: [Walk; 2],
    /// The working set of memory.
    bytes: usize,
}

impl Columns {
    pub fn new(library: &SharedLibrary, bytes: usize) -> Result<Self> {
        // SAFETY: this is the signature in `WALK`.
        let [read, write] = NAMES.map(|name| unsafe { library.symbol::<Walk>(name) });
        let walks = [read?, write?];
        Ok(Self { walks, bytes })
    }

    /// # Safety
    /// The library is still loaded.
    pub unsafe fn sample(&self, workspace: &mut Workspace, samples: &mut Samples) {
        let data: *mut u8 = workspace.whole(self.bytes).as_mut_ptr().cast();
        for (name, walk) in NAMES.into_iter().zip(self.walks) {
            // SAFETY: the rows fit the working set, and the columns a row.
            let run = |first: usize, stride: usize, rows: usize, step: usize, columns: i64| unsafe {
                walk(
                    data.add(first),
                    stride as i64,
                    rows as i64,
                    step as i64,
                    columns,
                );
            };
            for rows in self.cached_rows() {
                let again = |columns| run(0, cached_stride(), rows, 0, columns);
                samples.take(&format!("{name} {rows}"), rows as f64, again);
            }
            // An odd number of lines spreads a column over all sets of the caches.
            let lines = (self.bytes / MEMORY_ROWS / LINE - 1) | 1;
            let half = lines / 2;
            let through = |first| run(first * LINE, lines * LINE, MEMORY_ROWS, LINE, half as i64);
            // The first half replaces what the last loop left in the caches.
            through(0);
            let start = Instant::now();
            through(half);
            let each = Seconds::from(start.elapsed()) / (half * MEMORY_ROWS) as f64;
            samples.add(&format!("{name} memory"), each);
        }
    }

    pub fn figures(&self, cycles: &dyn Fn(&str) -> Option<Cycles>) -> Option<ColumnWalks> {
        let walk = |rows, trial: &str| {
            let [read, write] = NAMES.map(|name| cycles(&format!("{name} {trial}")));
            let (read, write) = read.zip(write)?;
            Some(ColumnWalk { rows, read, write })
        };
        let cached = self.cached_rows().map(|rows| walk(rows, &rows.to_string()));
        Some(ColumnWalks {
            page_bytes: base_page(),
            memory: walk(MEMORY_ROWS, "memory")?,
            cached: cached.collect::<Option<_>>()?,
        })
    }

    fn cached_rows(&self) -> impl Iterator<Item = usize> {
        (CACHED_ROWS.into_iter()).filter(|rows| rows * cached_stride() <= self.bytes)
    }
}

/// Some cores fetch the TLB's entries for neighbouring pages together. The numbers of pages and of
/// lines are odd, so that a column falls on all sets.
fn cached_stride() -> usize {
    5 * base_page() + LINE
}
