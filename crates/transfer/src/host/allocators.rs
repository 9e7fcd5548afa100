//! The two allocators: `malloc`, and pages of a chosen type on a chosen node.

use std::io;

use kernroof_host::{Advice, Mapping, base_page};

use crate::kinds::Placement;
use crate::{Error, PageType, Result};

/// Memory from `malloc`, as an ordinary program has it.
pub(crate) fn malloc(bytes: usize) -> Result<(*mut u8, Vec<u8>)> {
    let mut owner = Vec::new();
    (owner.try_reserve_exact(bytes)).map_err(|error| failure("malloc", bytes)(error.into()))?;
    Ok((owner.as_mut_ptr(), owner))
}

/// Maps at least `bytes`, in multiples of `page` and aligned to it.
pub(crate) fn map(
    bytes: usize,
    page: usize,
    Placement { node, pages }: Placement,
) -> Result<Mapping> {
    let mapping =
        Mapping::fenced(bytes, page, pages.reserved_bytes()).map_err(failure("mmap", bytes))?;
    // Containers often forbid this. A refusal that makes a difference shows in the audit.
    _ = mapping.bind(node);
    match pages {
        PageType::Default => {}
        PageType::Small => _ = mapping.advise(Advice::SmallPages),
        PageType::TransparentHuge => _ = mapping.advise(Advice::HugePages),
        // Touching a page that a cgroup or another process denies us would raise SIGBUS.
        _ => match mapping.advise(Advice::Populate) {
            // Linux before 5.14 has no such advice.
            Err(reason) if reason.kind() == io::ErrorKind::InvalidInput => {}
            claimed => {
                claimed.map_err(failure("taking huge pages from their pool", mapping.len()))?
            }
        },
    }
    Ok(mapping)
}

/// Writes to every page, so that no later step pays for its fault.
///
/// # Safety
/// The range is writable, and holds nothing of value.
pub(crate) unsafe fn touch(start: *mut u8, bytes: usize) {
    for offset in (0..bytes).step_by(base_page()).chain(bytes.checked_sub(1)) {
        // SAFETY: the caller's promise.
        unsafe { start.add(offset).write_volatile(0) };
    }
}

fn failure(call: &'static str, bytes: usize) -> impl FnOnce(io::Error) -> Error {
    move |reason| Error::Allocation {
        call,
        bytes,
        reason,
    }
}
