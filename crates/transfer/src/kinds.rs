//! The memory of a copy.

use kernroof_results::copies::{MemoryType, PageType};

/// A memory type, with the choices that apply to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Memory {
    pub kind: MemoryType,
    pub placement: Option<Placement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Placement {
    pub node: u32,
    pub pages: PageType,
}

impl Memory {
    pub fn new(kind: MemoryType, node: u32, pages: PageType) -> Self {
        let placement = kind.is_placed().then_some(Placement { node, pages });
        Self { kind, placement }
    }
}
