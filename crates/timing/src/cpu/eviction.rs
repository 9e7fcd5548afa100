//! Emptying the CPU's caches.
//!
//! A workload may have left data near any core that it is allowed to use, so a thread on each of
//! them reads its own buffer. Together the buffers are a few times the size of every cache.

use std::collections::HashMap;
use std::hint::black_box;
use std::thread;

use kernroof_host::{Affinity, DataCache};

/// Caches do not replace strictly the oldest line, so reading their size once is not enough.
const OVERSIZE: usize = 3;
const LINE_BYTES: usize = 64;

pub(super) struct Eviction {
    buffers: Vec<(usize, Vec<u8>)>,
}

impl Eviction {
    /// The error says why the caches cannot be emptied.
    pub(super) fn new() -> Result<Self, String> {
        let cores = Affinity::current()
            .map_err(|error| error.to_string())?
            .cpus();
        let shares = shares(&Vec::from_iter(
            cores.iter().map(|&core| DataCache::of_cpu(core)),
        ));
        if shares.is_empty() || shares.contains(&0) {
            return Err("the system does not tell the sizes of its caches".into());
        }
        let allocate = |(core, share): (usize, usize)| {
            let mut buffer = Vec::new();
            (buffer.try_reserve_exact(OVERSIZE * share)).map_err(|error| error.to_string())?;
            // Untouched pages would all be the same page of zeros.
            buffer.resize(OVERSIZE * share, 1);
            Ok((core, buffer))
        };
        let buffers = cores.into_iter().zip(shares).map(allocate);
        Ok(Self {
            buffers: buffers.collect::<Result<_, String>>()?,
        })
    }

    pub(super) fn run(&self) {
        thread::scope(|scope| {
            for (core, buffer) in &self.buffers {
                let on_its_core = || {
                    _ = Affinity::only(*core).apply();
                    read(buffer);
                };
                if thread::Builder::new()
                    .spawn_scoped(scope, on_its_core)
                    .is_err()
                {
                    read(buffer);
                }
            }
        });
    }
}

fn read(buffer: &[u8]) {
    let lines = black_box(buffer).iter().step_by(LINE_BYTES);
    black_box(lines.fold(0, |all, byte| all ^ byte));
}

/// For each core, the sum of its equal shares in the caches that it uses.
fn shares(cores: &[Vec<DataCache>]) -> Vec<usize> {
    let mut users = HashMap::new();
    for cache in cores.iter().flatten() {
        *users.entry(cache).or_insert(0) += 1;
    }
    let share = |cache: &DataCache| cache.design.size_bytes / users[cache];
    Vec::from_iter(cores.iter().map(|caches| caches.iter().map(share).sum()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_cache_is_divided_among_the_allowed_cores_that_use_it() {
        let cache = |level, size_bytes, sharers: &str| DataCache {
            design: kernroof_host::CacheDesign {
                level,
                size_bytes,
                line_bytes: None,
                ways: None,
                shared_by: None,
            },
            sharers: sharers.into(),
        };
        let core = |own, shared| vec![cache(2, 1, own), cache(3, 32, shared)];
        let cores = [core("0", "0-7"), core("1", "0-7"), core("8", "8-15")];
        assert_eq!(shares(&cores), [17, 17, 33]);
    }
}
