//! The two allocators: `malloc`, and pages of a chosen type on a chosen node.

use std::ffi::{c_int, c_ulong, c_void};
use std::io;
use std::ptr::null_mut;

use super::system::{MOST_NODES, base_page};
use crate::kinds::Placement;
use crate::{Error, PageType, Result, Warning};

const MPOL_BIND: c_ulong = 2;
const MADV_POPULATE_WRITE: c_int = 23;

/// Memory from `malloc`, as an ordinary program has it.
pub(crate) struct Heap(*mut c_void);

impl Heap {
    pub fn new(bytes: usize) -> Result<Self> {
        // SAFETY: any size may be asked for.
        match unsafe { libc::malloc(bytes) } {
            start if start.is_null() => Err(failure("malloc", bytes)),
            start => Ok(Self(start)),
        }
    }

    pub fn start(&self) -> *mut u8 {
        self.0.cast()
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: the pointer came from malloc.
        unsafe { libc::free(self.0) };
    }
}

/// Whole pages between two inaccessible margins. Those keep Linux from merging the mapping with
/// a neighbour, so that what `/proc` says of it is about these pages alone.
pub(crate) struct Mapping {
    reservation: *mut c_void,
    reserved: usize,
    start: *mut c_void,
    bytes: usize,
}

impl Mapping {
    /// Maps at least `bytes`, in multiples of `page` and aligned to it.
    pub fn new(bytes: usize, page: usize, Placement { node, pages }: Placement) -> Result<Self> {
        let mapping = Self::reserve(bytes.next_multiple_of(page), page)?;
        mapping.open(pages)?;
        mapping.bind(node);
        // A refused hint shows in the audit.
        match pages {
            PageType::Default => {}
            PageType::Small => _ = mapping.advise(libc::MADV_NOHUGEPAGE),
            PageType::TransparentHuge => _ = mapping.advise(libc::MADV_HUGEPAGE),
            _ => mapping.claim_reserved_pages()?,
        }
        Ok(mapping)
    }

    pub fn start(&self) -> *mut u8 {
        self.start.cast()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Locks the pages in memory until they are unmapped.
    pub fn lock(&self) -> std::result::Result<(), Warning> {
        let mut limit = libc::rlimit {
            rlim_cur: libc::RLIM_INFINITY,
            rlim_max: libc::RLIM_INFINITY,
        };
        // SAFETY: the range is this mapping, and the pointer is to a live structure.
        unsafe {
            if libc::mlock(self.start, self.bytes) == 0 {
                return Ok(());
            }
            libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit);
        }
        Err(Warning::NotLocked {
            needed: self.bytes,
            limit: (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur as usize),
        })
    }

    fn reserve(bytes: usize, page: usize) -> Result<Self> {
        let reserved = bytes + 2 * page;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let reservation =
            unsafe { libc::mmap(null_mut(), reserved, libc::PROT_NONE, flags, -1, 0) };
        if reservation == libc::MAP_FAILED {
            return Err(failure("mmap", bytes));
        }
        Ok(Self {
            reservation,
            reserved,
            start: reservation.map_addr(|address| (address + 1).next_multiple_of(page)),
            bytes,
        })
    }

    fn open(&self, pages: PageType) -> Result<()> {
        let pool = pages.reserved_bytes().map_or(0, |page| {
            libc::MAP_HUGETLB | (page.ilog2() << libc::MAP_HUGE_SHIFT) as c_int
        });
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | pool;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the range lies within the reservation, which nothing else uses.
        match unsafe { libc::mmap(self.start, self.bytes, access, flags, -1, 0) } {
            libc::MAP_FAILED => Err(failure("mmap", self.bytes)),
            _ => Ok(()),
        }
    }

    /// Containers often forbid the call. The audit then tells whether that made a difference.
    fn bind(&self, node: u32) {
        let mut mask = [0 as c_ulong; (MOST_NODES / c_ulong::BITS) as usize];
        if let Some(word) = mask.get_mut((node / c_ulong::BITS) as usize) {
            *word = 1 << (node % c_ulong::BITS);
        }
        // The kernel reads one bit fewer than it is told.
        let (bits, flags) = (c_ulong::from(MOST_NODES) + 1, 0 as c_ulong);
        let (start, bytes, mask) = (self.start, self.bytes, mask.as_ptr());
        // SAFETY: the range is this mapping, and the mask has that many bits.
        unsafe { libc::syscall(libc::SYS_mbind, start, bytes, MPOL_BIND, mask, bits, flags) };
    }

    /// Touching a page that a cgroup or another process denies us would raise SIGBUS.
    fn claim_reserved_pages(&self) -> Result<()> {
        match self.advise(MADV_POPULATE_WRITE) {
            // EINVAL: Linux before 5.14 has no such advice.
            Err(reason) if reason.raw_os_error() != Some(libc::EINVAL) => Err(Error::Allocation {
                call: "taking huge pages from their pool",
                bytes: self.bytes,
                reason,
            }),
            _ => Ok(()),
        }
    }

    fn advise(&self, advice: c_int) -> io::Result<()> {
        // SAFETY: the range is this mapping, and no advice used here changes its contents.
        match unsafe { libc::madvise(self.start, self.bytes, advice) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the whole reservation is owned.
        unsafe { libc::munmap(self.reservation, self.reserved) };
    }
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

fn failure(call: &'static str, bytes: usize) -> Error {
    let reason = io::Error::last_os_error();
    Error::Allocation {
        call,
        bytes,
        reason,
    }
}
