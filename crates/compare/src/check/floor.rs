//! The shortest time that can be true.
//!
//! It counts bytes alone, since algebra may spare a candidate most of the reference's operations. The rates are
//! physical limits and not measured ones, so that no honest kernel is refused.

use kernroof_timing::{Cache, CudaError, Device};
use kernroof_units::{Bytes, BytesPerSecond, Seconds};

/// Three vectors of 64 bytes in each cycle, at over 5 GHz.
const ONE_CORE: BytesPerSecond = BytesPerSecond(1e12);
/// The values of each input that are tried, to see what share of it the result needs.
pub const PROBES: u32 = 16;
/// Two standard deviations of the number that are needed, at most.
const LUCKY_PROBES: u32 = 4;

/// Where arrays lie.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memory {
    rate: BytesPerSecond,
    /// What a cache can hold instead.
    spared: Bytes,
}

impl Memory {
    /// The caches of all cores that this process may use.
    pub fn of_host() -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            rate: ONE_CORE * cores as f64,
            spared: Bytes(0.0),
        }
    }

    /// The memory of the GPU with this number.
    pub fn of_gpu(ordinal: u32) -> Result<Self, CudaError> {
        let properties = Device::get(ordinal)?.properties()?;
        Ok(Self {
            rate: properties.peak_bandwidth(),
            spared: Bytes(properties.l2_bytes as f64),
        })
    }
}

/// The time to read and write so much. It is zero if the rate is not known.
pub fn least_time(memory: Memory, cache: Cache, read: Bytes, written: Bytes) -> Seconds {
    let beyond_cache = |bytes: Bytes| (bytes - memory.spared).max(Bytes(0.0));
    let moved = match cache {
        Cache::Cold => read + beyond_cache(written),
        Cache::Warm => beyond_cache(read + written),
    };
    if memory.rate.0 > 0.0 {
        moved / memory.rate
    } else {
        Seconds(0.0)
    }
}

/// The share of an input that is surely needed, if `hits` of its [`PROBES`] changed the result.
pub fn needed_share(hits: u32) -> f64 {
    f64::from(hits.saturating_sub(LUCKY_PROBES)) / f64::from(PROBES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_cache_can_hold_costs_nothing() {
        let memory = Memory {
            rate: BytesPerSecond(10.0),
            spared: Bytes(50.0),
        };
        let time = |cache, written| least_time(memory, cache, Bytes(30.0), Bytes(written)).0;
        assert_eq!(
            [time(Cache::Cold, 40.0), time(Cache::Cold, 70.0)],
            [3.0, 5.0]
        );
        assert_eq!(
            [time(Cache::Warm, 10.0), time(Cache::Warm, 70.0)],
            [0.0, 5.0]
        );
    }
}
