//! Emptying a GPU's L2 cache.
//!
//! Other data is read in, and not written: a dirty line would go to memory during the next kernel,
//! and count as that kernel's time and bytes.

use std::ffi::c_int;

use crate::driver::call;
use crate::module::OwnKernel;
use crate::{Context, DeviceBuffer, Error, Result, Stream};

/// The cache does not replace strictly the oldest line, so reading its size is not enough.
const OVERSIZE: usize = 2;
const THREADS: u32 = 256;
const BYTES_PER_BLOCK: usize = 16 * THREADS as usize;
/// Not zero, which the hardware might compress or clear without passing the cache.
const FILLING: u8 = 0xa5;
const NOT_SUPPORTED: c_int = 801;

/// Each thread whose number is below `count` loads 16 bytes. The store keeps the load alive, and
/// never happens.
const PTX: &str = "
.version 7.0
.target sm_50
.address_size 64

.visible .entry kernroof_evict(.param .u64 buffer, .param .u32 count)
{
    .reg .u64 %address;
    .reg .u32 %block, %threads, %thread, %count, %a, %b, %c, %d;
    .reg .pred %is_idle, %is_zero;

    mov.u32 %block, %ctaid.x;
    mov.u32 %threads, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %thread, %block, %threads, %thread;
    ld.param.u32 %count, [count];
    setp.ge.u32 %is_idle, %thread, %count;
    @%is_idle ret;
    ld.param.u64 %address, [buffer];
    mad.wide.u32 %address, %thread, 16, %address;
    ld.global.cg.v4.u32 {%a, %b, %c, %d}, [%address];
    or.b32 %a, %a, %b;
    or.b32 %c, %c, %d;
    or.b32 %a, %a, %c;
    setp.eq.u32 %is_zero, %a, 0;
    @%is_zero st.global.u32 [%address], %a;
    ret;
}
";

pub(crate) const SYMBOL: &str = "kernroof_evict";
static KERNEL: OwnKernel = OwnKernel::new(SYMBOL, PTX);

/// What it takes to leave the cache of one context's GPU cold and clean.
#[derive(Debug)]
pub struct Eviction {
    context: Context,
    buffer: DeviceBuffer,
}

impl Eviction {
    /// Allocates twice the size of the cache.
    pub fn new(context: Context) -> Result<Self> {
        let _current = context.enter()?;
        let bytes = OVERSIZE * context.device()?.l2_bytes()?;
        let buffer = DeviceBuffer::allocate(bytes.next_multiple_of(BYTES_PER_BLOCK))?;
        buffer.fill(FILLING, Stream::DEFAULT)?;
        let eviction = Self { context, buffer };
        // The filling has left dirty lines of its own.
        eviction.queue().map(|()| eviction)
    }

    /// Queues the reads on the default stream. Lines that were told to persist go too.
    pub fn queue(&self) -> Result<()> {
        let _current = self.context.enter()?;
        // SAFETY: the call takes no arguments.
        match unsafe { call!(cuCtxResetPersistingL2Cache()) } {
            Err(Error::Driver { code, .. }) if code == NOT_SUPPORTED => {}
            outcome => outcome?,
        }
        // SAFETY: the range is the buffer, and freeing that waits for queued work.
        unsafe { read(self.buffer.address(), self.buffer.bytes()) }
    }
}

/// Queues a kernel that does nothing on the default stream of the current context.
pub(crate) fn launch_nothing() -> Result<()> {
    // SAFETY: nothing is read.
    unsafe { read(0, 0) }
}

/// # Safety
/// The range is device memory that stays allocated until the kernel has run.
unsafe fn read(address: u64, bytes: usize) -> Result<()> {
    let count = (bytes / 16) as u32;
    let (grid, block) = ([count.div_ceil(THREADS).max(1), 1, 1], [THREADS, 1, 1]);
    // SAFETY: the caller's promise, and these are the kernel's parameters.
    unsafe { (KERNEL.get()?).launch(grid, block, Stream::DEFAULT, [address, count.into()]) }
}
