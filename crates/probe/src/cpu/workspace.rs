//! The memory that one thread streams through.
//!
//! Arrays that are a large power of two apart meet in the same cache sets and memory banks; on
//! Zen 3 that takes streaming stores from 35 GB/s down to 2. So the destination of a copy is skewed
//! against its source, each thread against the others, and sizes are odd multiples of a granule.

use kernroof_host::{HUGE_PAGE, Mapping};
use kernroof_units::Bytes;

use crate::error::{Error, Result};

/// Working sets are multiples of this: two halves, each of whole steps of the C loop.
pub(super) const GRANULE: usize = 1024;

/// The distance from source to destination, modulo a huge page. It is half of a small page too, so
/// that a load never looks like a recent store to the processor.
const COPY_SKEW: usize = 0xa_a800;
const THREAD_SKEW: usize = 0x1_1100;

/// The largest odd multiple of [`GRANULE`] within `bytes`, or else one granule.
pub(super) fn working_set_within(bytes: usize) -> usize {
    ((bytes / GRANULE).saturating_sub(1) | 1) * GRANULE
}

/// The size of each array of a triad within `bytes`: whole steps of the C loop.
pub(super) fn third_of(bytes: usize) -> usize {
    working_set_within(bytes / 3 * 2) / 2
}

pub(super) struct Workspace {
    map: Mapping,
    /// Where the words begin in the map.
    start: usize,
}

impl Workspace {
    /// Room for working sets of up to `bytes`, filled by this thread, so that it lies near it.
    pub fn new(bytes: usize, thread: usize) -> Result<Self> {
        let used = bytes + HUGE_PAGE;
        // Without huge pages the rates are those that any program gets here.
        let map = Mapping::huge(used + HUGE_PAGE).map_err(|reason| Error::Allocation {
            bytes: Bytes(bytes as f64),
            reason,
        })?;
        let start = thread * THREAD_SKEW % HUGE_PAGE;
        let mut workspace = Self { map, start };
        // Some processors treat lines of zeros specially.
        workspace.map[start..start + used].fill(0x5a);
        Ok(workspace)
    }

    /// A working set in one piece.
    pub fn whole(&mut self, bytes: usize) -> &mut [u64] {
        assert!(bytes.is_multiple_of(GRANULE));
        self.words(bytes)
    }

    /// A working set as source and destination.
    pub fn halves(&mut self, bytes: usize) -> (&[u64], &mut [u64]) {
        assert!(bytes.is_multiple_of(GRANULE));
        self.skewed(bytes / 2, bytes / 2)
    }

    /// A working set as two sources, one after the other, and a destination. See [`third_of`].
    pub fn thirds(&mut self, bytes: usize) -> (&[u64], &mut [u64]) {
        self.skewed(2 * third_of(bytes), third_of(bytes))
    }

    fn skewed(&mut self, read: usize, written: usize) -> (&[u64], &mut [u64]) {
        let distance = read.saturating_sub(COPY_SKEW).next_multiple_of(HUGE_PAGE) + COPY_SKEW;
        let (source, destination) = self.words(distance + written).split_at_mut(distance / 8);
        (&source[..read / 8], destination)
    }

    fn words(&mut self, bytes: usize) -> &mut [u64] {
        let bytes = &mut self.map[self.start..self.start + bytes];
        // SAFETY: the start is a multiple of 256, and any bytes make a valid word.
        unsafe { std::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len() / 8) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn working_sets_are_odd_multiples_of_the_granule() {
        let sizes = [0, 1024, 2048, 3072, 16384, 16385, 17408].map(working_set_within);
        assert_eq!(sizes, [1024, 1024, 1024, 3072, 15360, 15360, 17408]);
    }

    #[test]
    fn the_halves_of_a_copy_are_aligned_disjoint_and_skewed() {
        for bytes in [GRANULE, 2 * COPY_SKEW, 4 * HUGE_PAGE + GRANULE] {
            let mut workspace = Workspace::new(bytes, 37).unwrap();
            let (source, destination) = workspace.halves(bytes);
            let (from, to) = (source.as_ptr().addr(), destination.as_ptr().addr());
            assert_eq!((source.len(), destination.len()), (bytes / 16, bytes / 16));
            assert_eq!((from % 64, (to - from) % HUGE_PAGE), (0, COPY_SKEW));
            assert!(destination.iter().all(|&word| word != 0));
        }
    }
}
