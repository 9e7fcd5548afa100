//! Host memory that a GPU can reach directly: allocated by the driver, or registered with it.
//!
//! Both kinds wait for their context before they let go, so queued work never loses its memory.

use std::ffi::{c_uint, c_void};
use std::ptr::null_mut;

use crate::driver::call;
use crate::{Context, Result};

/// The same bits for `cuMemHostAlloc` and `cuMemHostRegister`.
const PORTABLE_AND_MAPPED: c_uint = 0x01 | 0x02;

/// Uninitialised pinned memory, freed when dropped. Kernels use the same address as the host.
#[derive(Debug)]
pub struct PinnedBuffer {
    start: *mut c_void,
    context: Option<Context>,
}

impl PinnedBuffer {
    /// Allocates in the current context.
    pub fn allocate(bytes: usize) -> Result<Self> {
        let (context, mut start, bytes) = (Context::current()?, null_mut(), bytes.max(1));
        // SAFETY: the pointer is to a live pointer.
        unsafe { call!(cuMemHostAlloc(&mut start, bytes, PORTABLE_AND_MAPPED)) }?;
        Ok(Self { start, context })
    }

    /// The first byte, which is aligned for any type.
    pub fn start(&self) -> *mut u8 {
        self.start.cast()
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        // SAFETY: the memory is owned, and no work uses it any more.
        when_idle(self.context, || unsafe { call!(cuMemFreeHost(self.start)) });
    }
}

/// Keeps the caller's memory pinned until it is dropped.
#[derive(Debug)]
pub struct Registration {
    start: *mut c_void,
    context: Option<Context>,
}

impl Registration {
    /// Pins a range in the current context.
    ///
    /// # Safety
    /// The range is writable memory that stays mapped while the result lives.
    pub unsafe fn new(start: *mut u8, bytes: usize) -> Result<Self> {
        let (context, start) = (Context::current()?, start.cast());
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemHostRegister_v2(start, bytes, PORTABLE_AND_MAPPED)) }?;
        Ok(Self { start, context })
    }

    /// Where kernels of the current context find the first byte. It may differ from the host's.
    pub fn device_address(&self) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the pointer is to a live integer, and the range is registered as mapped.
        unsafe { call!(cuMemHostGetDevicePointer_v2(&mut address, self.start, 0)) }?;
        Ok(address)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: this is the registered address, and no work uses the range any more.
        when_idle(self.context, || unsafe {
            call!(cuMemHostUnregister(self.start))
        });
    }
}

fn when_idle(context: Option<Context>, release: impl FnOnce() -> Result<()>) {
    let Some(context) = context else { return };
    if let (Ok(_current), Ok(())) = (context.enter(), context.synchronize()) {
        let _ = release();
    }
}
