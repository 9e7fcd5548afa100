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

/// A cache: its place in the hierarchy with the cores that share it, and its size.
type CacheOfCore = (String, usize);

impl Eviction {
    /// The error says why the caches cannot be emptied.
    pub(super) fn new() -> Result<Self, String> {
        let cores = Affinity::current()
            .map_err(|error| error.to_string())?
            .cpus();
        let shares = shares(&Vec::from_iter(cores.iter().map(|&core| caches_of(core))));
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
fn shares(cores: &[Vec<CacheOfCore>]) -> Vec<usize> {
    let mut users = HashMap::new();
    for (name, _) in cores.iter().flatten() {
        *users.entry(name).or_insert(0) += 1;
    }
    let share = |(name, bytes): &CacheOfCore| bytes / users[name];
    cores
        .iter()
        .map(|caches| caches.iter().map(share).sum())
        .collect()
}

fn caches_of(core: usize) -> Vec<CacheOfCore> {
    let named =
        |DataCache { design, sharers }| (format!("{} {sharers}", design.level), design.size_bytes);
    DataCache::of_cpu(core).into_iter().map(named).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_cache_is_divided_among_the_allowed_cores_that_use_it() {
        let core = |own: &str, shared: &str| vec![(own.into(), 1), (shared.into(), 32)];
        let cores = [
            core("2 0", "3 0-7"),
            core("2 1", "3 0-7"),
            core("2 8", "3 8-15"),
        ];
        assert_eq!(shares(&cores), [17, 17, 33]);
    }
}
