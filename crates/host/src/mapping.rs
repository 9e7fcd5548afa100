//! Memory that comes straight from the kernel. It holds zeros, and takes room once it is touched.

use std::ffi::{c_int, c_ulong, c_void};
use std::io::{self, Write};
use std::ops::{Deref, DerefMut};
use std::ptr::null_mut;

use nix::errno::Errno;
use nix::libc;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};

/// The size of a transparent huge page. Caches and store buffers tell addresses apart by no higher bits.
pub const HUGE_PAGE: usize = 2 << 20;
/// The most NUMA nodes that Linux supports.
const MOST_NODES: u32 = 1024;

const MPOL_BIND: c_ulong = 2;
const READ_WRITE: c_int = libc::PROT_READ | libc::PROT_WRITE;

/// The size of an ordinary page.
pub fn base_page() -> usize {
    // SAFETY: the call only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.max(4096) as usize
}

/// What Linux is asked to do with pages. None of it changes their contents.
#[derive(Clone, Copy, Debug)]
#[repr(i32)]
pub enum Advice {
    /// Use transparent huge pages.
    HugePages = libc::MADV_HUGEPAGE,
    /// Use none.
    SmallPages = libc::MADV_NOHUGEPAGE,
    /// Provide them all now.
    Populate = 23,
}

/// Private pages, which are unmapped when this is dropped.
#[derive(Debug)]
pub struct Mapping {
    reservation: *mut c_void,
    reserved: usize,
    start: *mut c_void,
    bytes: usize,
}

// SAFETY: it owns its bytes, as a `Vec` does.
unsafe impl Send for Mapping {}
// SAFETY: likewise.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// So many bytes, in ordinary pages.
    pub fn new(bytes: usize) -> io::Result<Self> {
        Self::anywhere(bytes, READ_WRITE, 0)
    }

    /// At least `bytes`, in whole huge pages where Linux grants them.
    pub fn huge(bytes: usize) -> io::Result<Self> {
        let mapping = Self::fenced(bytes, HUGE_PAGE, None)?;
        _ = mapping.advise(Advice::HugePages);
        Ok(mapping)
    }

    /// At least `bytes`, in multiples of `page` and aligned to it, between two inaccessible margins.
    /// Those keep Linux from merging it with a neighbour, so that what `/proc` says of it is about
    /// these pages alone. `pool` is the size of reserved huge pages, to take those.
    pub fn fenced(bytes: usize, page: usize, pool: Option<usize>) -> io::Result<Self> {
        let reserved = (bytes.max(1).div_ceil(page) + 2).saturating_mul(page);
        let mut mapping = Self::anywhere(reserved, libc::PROT_NONE, libc::MAP_NORESERVE)?;
        mapping.start = mapping
            .reservation
            .map_addr(|address| (address + 1).next_multiple_of(page));
        mapping.bytes = reserved - 2 * page;
        let pool = pool.map_or(0, |size| {
            libc::MAP_HUGETLB | (size.ilog2() << libc::MAP_HUGE_SHIFT) as c_int
        });
        // SAFETY: the range lies within the reservation, which nothing else uses.
        unsafe {
            map(
                mapping.start,
                mapping.bytes,
                READ_WRITE,
                libc::MAP_FIXED | pool,
            )
        }?;
        Ok(mapping)
    }

    fn anywhere(bytes: usize, access: c_int, flags: c_int) -> io::Result<Self> {
        // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
        let start = unsafe { map(null_mut(), bytes, access, flags) }?;
        Ok(Self {
            reservation: start,
            reserved: bytes,
            start,
            bytes,
        })
    }

    /// The bytes may be written through this while no slice of them is alive.
    pub fn start(&self) -> *mut u8 {
        self.start.cast()
    }

    /// Applies to all of the pages.
    pub fn advise(&self, advice: Advice) -> io::Result<()> {
        // SAFETY: the range is this mapping, and its contents stay.
        Errno::result(unsafe { libc::madvise(self.start, self.bytes, advice as c_int) })?;
        Ok(())
    }

    /// Takes the pages from one NUMA node.
    pub fn bind(&self, node: u32) -> io::Result<()> {
        let mut mask = [0 as c_ulong; (MOST_NODES / c_ulong::BITS) as usize];
        if let Some(word) = mask.get_mut((node / c_ulong::BITS) as usize) {
            *word = 1 << (node % c_ulong::BITS);
        }
        // The kernel reads one bit fewer than it is told.
        let (bits, flags) = (c_ulong::from(MOST_NODES) + 1, 0 as c_ulong);
        let (start, bytes, mask) = (self.start, self.bytes, mask.as_ptr());
        // SAFETY: the range is this mapping, and the mask has that many bits.
        let status =
            unsafe { libc::syscall(libc::SYS_mbind, start, bytes, MPOL_BIND, mask, bits, flags) };
        Ok(Errno::result(status).map(drop)?)
    }

    /// Locks the pages in memory. A refusal gives the process's limit in bytes, if it has one.
    pub fn lock(&self) -> Result<(), Option<usize>> {
        // SAFETY: the range is this mapping.
        if unsafe { libc::mlock(self.start, self.bytes) } == 0 {
            return Ok(());
        }
        let limit = getrlimit(Resource::RLIMIT_MEMLOCK).map_or(RLIM_INFINITY, |(soft, _)| soft);
        Err((limit != RLIM_INFINITY).then_some(limit as usize))
    }

    /// Writes out all bytes and gives their pages back as it goes, so that a reader which keeps them
    /// needs no room for a second copy.
    pub fn drain_into(mut self, output: &mut impl Write) -> io::Result<()> {
        for part in self.chunks_mut(HUGE_PAGE) {
            output.write_all(part)?;
            // SAFETY: the part starts a page, is borrowed exclusively, and is not read again.
            unsafe { libc::madvise(part.as_mut_ptr().cast(), part.len(), libc::MADV_DONTNEED) };
        }
        Ok(())
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the range is mapped, and holds zeros where nothing was written.
        unsafe { std::slice::from_raw_parts(self.start(), self.bytes) }
    }
}

impl DerefMut for Mapping {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.start(), self.bytes) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the whole reservation is owned.
        unsafe { libc::munmap(self.reservation, self.reserved) };
    }
}

/// # Safety
/// With `MAP_FIXED`, nothing else uses the range.
unsafe fn map(
    at: *mut c_void,
    bytes: usize,
    access: c_int,
    flags: c_int,
) -> io::Result<*mut c_void> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the caller's promise.
    Ok(Errno::result(unsafe {
        libc::mmap(at, bytes, access, flags, -1, 0)
    })?)
}
