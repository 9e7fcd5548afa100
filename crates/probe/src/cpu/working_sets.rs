//! How much data to measure each level on.
//!
//! A cache is measured on data that fits it with room to spare, yet is several times what the
//! caches further in can hold. Memory is measured on several times all of them.

use kernroof_host::{System, Topology};
use kernroof_units::Bytes;

use super::workspace::working_set_within;
use crate::error::{Error, Result};

/// How many times the size of the caches further in a working set should be.
const BEYOND: usize = 4;
/// Also covers caches that a hypervisor does not tell of.
const LEAST_MEMORY_BYTES: usize = 256 << 20;

#[derive(Debug, PartialEq)]
pub(super) struct WorkingSets {
    pub caches: Vec<CacheSet>,
    /// Each thread's working set in memory.
    pub memory: usize,
    pub has_enough_memory: bool,
}

#[derive(Debug, PartialEq)]
pub(super) struct CacheSet {
    pub level: u8,
    pub capacity: usize,
    /// Each thread's.
    pub working_set: usize,
}

impl WorkingSets {
    pub fn new(topology: &Topology, threads: usize) -> Result<Self> {
        Self::within(topology, threads, System::this().free_memory())
    }

    fn within(topology: &Topology, threads: usize, free: Option<usize>) -> Result<Self> {
        let (mut caches, mut further_in) = (Vec::new(), 0);
        for cache in &topology.caches {
            let capacity = cache.capacity(threads);
            let bytes = match further_in {
                0 => capacity / 2,
                _ => (further_in + capacity / 2).min(BEYOND * further_in),
            };
            caches.push(CacheSet {
                level: cache.level,
                capacity,
                working_set: working_set_within(bytes / threads),
            });
            further_in += capacity;
        }
        let wanted = (BEYOND * further_in).max(LEAST_MEMORY_BYTES);
        let needed = (2 * further_in).max(LEAST_MEMORY_BYTES / 4);
        let allowed = free.map_or(wanted, |free| free / 2);
        if allowed < needed {
            return Err(Error::TooLittleMemory {
                needed: Bytes(2.0 * needed as f64),
                free: Bytes(2.0 * allowed as f64),
            });
        }
        Ok(Self {
            caches,
            memory: working_set_within(wanted.min(allowed) / threads),
            has_enough_memory: allowed >= wanted,
        })
    }
}

#[cfg(test)]
mod tests {
    use kernroof_machine::CacheGeometry;

    use super::*;

    /// Four cores with 32 KiB and 1 MiB each, and an L3 for all.
    fn sets(l3_mebibytes: usize, threads: usize, free: Option<usize>) -> Result<WorkingSets> {
        let sizes = [
            vec![32 << 10; 4],
            vec![1 << 20; 4],
            vec![l3_mebibytes << 20],
        ];
        let caches = (1..)
            .zip(sizes)
            .map(|(level, instances)| CacheGeometry { level, instances });
        let topology = Topology {
            name: String::new(),
            model: String::new(),
            cpus: vec![0, 1, 2, 3],
            caches: caches.collect(),
        };
        WorkingSets::within(&topology, threads, free)
    }

    #[test]
    fn each_working_set_fits_its_level_and_not_the_ones_further_in() {
        for (l3, threads) in [(4, 1), (4, 4), (300, 1), (300, 8)] {
            let sets = sets(l3, threads, None).unwrap();
            let mut further_in = 0;
            for cache in &sets.caches {
                let bytes = cache.working_set * threads;
                assert!(further_in < bytes && bytes < further_in + cache.capacity);
                further_in += cache.capacity;
            }
            assert!(sets.memory * threads > 3 * further_in);
        }
    }

    #[test]
    fn at_most_half_of_the_free_memory_is_taken() {
        let tight = sets(32, 1, Some(200 << 20)).unwrap();
        assert!(tight.memory <= 100 << 20 && !tight.has_enough_memory);
        let error = sets(32, 1, Some(100 << 20)).unwrap_err();
        assert!(matches!(error, Error::TooLittleMemory { .. }));
    }
}
