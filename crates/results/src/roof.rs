//! What a roof is made of.

use std::fmt;
use std::str::FromStr;

use kernroof_units::{Bytes, Seconds};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// The time that one resource needs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bound {
    pub limiter: Limiter,
    pub time_s: Seconds,
    /// For memory, a cache or a link, the traffic that has to reach it.
    pub bytes: Option<Bytes>,
}

/// What bounds a kernel's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limiter {
    /// The bandwidth of main memory, or of the GPU's own.
    Memory,
    /// The bandwidth of the cache of this level.
    Cache(u8),
    /// The rate of floating-point operations.
    Compute,
    /// The rate of the tensor cores.
    Tensor,
    /// The rate at which a GPU issues instructions.
    Issue,
    /// Its units for integers and logic.
    Integer,
    /// Its units for special functions and conversions.
    Special,
    /// The rate at which its L2 looks up lines.
    Requests,
    /// The units for atomics in its L2.
    Atomics,
    /// The rate of the link between the host and a GPU.
    Link,
    /// What it costs to launch or call any kernel.
    Overhead,
}

impl fmt::Display for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str("memory"),
            Self::Cache(level) => write!(f, "L{level}"),
            Self::Compute => f.write_str("compute"),
            Self::Tensor => f.write_str("tensor"),
            Self::Issue => f.write_str("issue"),
            Self::Integer => f.write_str("integer"),
            Self::Special => f.write_str("special"),
            Self::Requests => f.write_str("requests"),
            Self::Atomics => f.write_str("atomics"),
            Self::Link => f.write_str("link"),
            Self::Overhead => f.write_str("overhead"),
        }
    }
}

impl FromStr for Limiter {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        use Limiter::*;
        let level = name.strip_prefix('L').and_then(|level| level.parse().ok());
        let mut known = [
            Memory, Compute, Tensor, Issue, Integer, Special, Requests, Atomics, Link, Overhead,
        ]
        .into_iter();
        (level.map(Cache))
            .or_else(|| known.find(|limiter| limiter.to_string() == name))
            .ok_or_else(|| format!("{name:?} is no limiter"))
    }
}

impl Serialize for Limiter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Limiter {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        name.parse().map_err(de::Error::custom)
    }
}
