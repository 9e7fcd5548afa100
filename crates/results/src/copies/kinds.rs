//! The kinds of memory, page and copy, spelt as fast-interconnects spells them.
//!
//! Reading ignores letter case, hyphens and underscores.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("{found:?} is no {what}: choose from {known}")]
pub struct UnknownName {
    what: &'static str,
    found: String,
    known: String,
}

macro_rules! kind {
    ($(#[$doc:meta])* $name:ident, $what:literal { $($(#[$about:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Default, Serialize, Deserialize)]
        pub enum $name {
            $($(#[$about])* $variant,)*
        }

        prints_as_in_json!($name);

        impl FromStr for $name {
            type Err = UnknownName;

            fn from_str(text: &str) -> Result<Self, UnknownName> {
                let letters = text.trim().replace(['-', '_'], "");
                $(if letters.eq_ignore_ascii_case(stringify!($variant)) {
                    return Ok(Self::$variant);
                })*
                Err(UnknownName {
                    what: $what,
                    found: text.into(),
                    known: [$(stringify!($variant)),*].join(", "),
                })
            }
        }
    };
}

kind!(
    /// The memory on the host's side of a copy.
    MemoryType, "memory type" {
        /// Pageable memory from `malloc`.
        #[default]
        System,
        /// Pages of a chosen type on a chosen node, locked by `mlock`. CUDA takes it for pageable.
        Numa,
        /// The same, then pinned by `cuMemHostRegister`.
        NumaPinned,
        /// Pinned memory from `cuMemHostAlloc`.
        Pinned,
        /// The memory of the same GPU, or of a peer.
        Device,
        /// Managed memory.
        Unified,
    }
);

kind!(
    /// The pages of `Numa` and `NumaPinned` memory.
    PageType, "page type" {
        /// Whatever the system gives unasked.
        #[default]
        Default,
        /// Base pages only.
        Small,
        /// Transparent huge pages.
        TransparentHuge,
        /// Reserved pages of 2 MiB.
        Huge2MB,
        /// Reserved pages of 16 MiB.
        Huge16MB,
        /// Reserved pages of 1 GiB.
        Huge1GB,
        /// Reserved pages of 16 GiB.
        Huge16GB,
    }
);

kind!(
    /// Which way the data goes.
    Direction, "direction" {
        /// To the GPU.
        #[default]
        HostToDevice,
        /// From the GPU.
        DeviceToHost,
        /// Half of the buffer each way, on two streams.
        Bidirectional,
    }
);

kind!(
    /// What moves the data.
    Engine, "engine" {
        /// The GPU's copy engines, through `cuMemcpyAsync`.
        #[default]
        CopyEngine,
        /// A kernel that loads and stores across the link.
        Kernel,
    }
);

impl MemoryType {
    /// Whether the node and the page type can be chosen.
    pub fn is_placed(self) -> bool {
        matches!(self, Self::Numa | Self::NumaPinned)
    }

    pub fn is_pageable(self) -> bool {
        matches!(self, Self::System | Self::Numa)
    }
}

impl PageType {
    /// The size of a page, for the types that come from a reserved pool.
    pub fn reserved_bytes(self) -> Option<usize> {
        match self {
            Self::Default | Self::Small | Self::TransparentHuge => None,
            Self::Huge2MB => Some(2 << 20),
            Self::Huge16MB => Some(16 << 20),
            Self::Huge1GB => Some(1 << 30),
            Self::Huge16GB => Some(16 << 30),
        }
    }
}

impl Direction {
    pub const ALL: [Self; 3] = [Self::HostToDevice, Self::DeviceToHost, Self::Bidirectional];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_in_any_case_and_a_wrong_one_lists_the_right_ones() {
        for text in ["NumaPinned", "numapinned", " numa-pinned", "NUMA_PINNED"] {
            assert_eq!(text.parse::<MemoryType>().unwrap(), MemoryType::NumaPinned);
        }
        assert_eq!(
            "up".parse::<Direction>().unwrap_err().to_string(),
            "\"up\" is no direction: choose from HostToDevice, DeviceToHost, Bidirectional"
        );
    }
}
