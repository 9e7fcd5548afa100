//! Device memory: who owns an address, allocation, copies and fills.

use std::ffi::{c_int, c_uint, c_void};

use crate::driver::{Handle, call};
use crate::{Context, Device, Error, Result, Stream};

const ATTACH_GLOBAL: c_uint = 1;
const POINTER_CONTEXT: c_int = 1;
const POINTER_MEMORY_TYPE: c_int = 2;
const POINTER_DEVICE_ORDINAL: c_int = 9;

/// Where an allocation lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PointerOwner {
    /// The device that it was allocated for.
    pub device: Device,
    /// The context that allocated it. Memory from a pool or a virtual mapping has none.
    pub context: Option<Context>,
}

/// Looks up the allocation that contains `address`. Needs no current context.
pub fn pointer_owner(address: u64) -> Result<PointerOwner> {
    let mut context: Handle = 0;
    let mut memory_type: c_uint = 0;
    let mut ordinal: c_int = -1;
    let mut attributes = [POINTER_CONTEXT, POINTER_MEMORY_TYPE, POINTER_DEVICE_ORDINAL];
    let mut values: [*mut c_void; 3] = [
        (&raw mut context).cast(),
        (&raw mut memory_type).cast(),
        (&raw mut ordinal).cast(),
    ];
    let (attributes, values) = (attributes.as_mut_ptr(), values.as_mut_ptr());
    // SAFETY: each of the three values has its attribute's type. The address is only looked up.
    unsafe { call!(cuPointerGetAttributes(3, attributes, values, address)) }?;
    match u32::try_from(ordinal) {
        Ok(ordinal) if memory_type != 0 => Ok(PointerOwner {
            device: Device::get(ordinal)?,
            context: (context != 0).then_some(Context { handle: context }),
        }),
        _ => Err(Error::UnknownPointer { address }),
    }
}

/// What is not allocated at present on the current context's device.
pub fn free_bytes() -> Result<usize> {
    let mut free = 0;
    // SAFETY: both pointers are to live integers.
    unsafe { call!(cuMemGetInfo_v2(&mut free, &mut 0)) }.map(|()| free)
}

/// Uninitialised device memory, aligned to 256 bytes and freed when dropped.
#[derive(Debug)]
pub struct DeviceBuffer {
    address: u64,
    bytes: usize,
    context: Option<Context>,
}

impl DeviceBuffer {
    /// Allocates in the current context.
    pub fn allocate(bytes: usize) -> Result<Self> {
        // SAFETY: the pointer is to a live integer.
        Self::allocate_with(bytes, |address, bytes| unsafe {
            call!(cuMemAlloc_v2(address, bytes))
        })
    }

    /// Allocates managed memory, whose address the host may use too while the device is idle.
    pub fn allocate_managed(bytes: usize) -> Result<Self> {
        // SAFETY: the pointer is to a live integer.
        Self::allocate_with(bytes, |address, bytes| unsafe {
            call!(cuMemAllocManaged(address, bytes, ATTACH_GLOBAL))
        })
    }

    fn allocate_with(
        bytes: usize,
        allocate: impl FnOnce(&mut u64, usize) -> Result<()>,
    ) -> Result<Self> {
        let context = Context::current()?;
        let mut address = 0;
        // The driver refuses a size of zero.
        allocate(&mut address, bytes.max(1)).map_err(|error| error.allocating(bytes))?;
        Ok(Self {
            address,
            bytes,
            context,
        })
    }

    /// The device address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// The size that was asked for.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Queues setting every byte to `value`.
    pub fn fill(&self, value: u8, stream: Stream) -> Result<()> {
        // SAFETY: the range is this buffer, and freeing it waits for queued work.
        unsafe { fill(self.address, value, self.bytes, stream) }
    }

    /// [`upload`] to the start of the buffer, which has room for `contents`.
    pub fn write(&self, contents: &[u8]) -> Result<()> {
        assert!(contents.len() <= self.bytes);
        // SAFETY: the range lies in this buffer.
        unsafe { upload(self.address, contents) }
    }

    /// [`download`] of a part of the buffer.
    pub fn read(&self, offset: usize, contents: &mut [u8]) -> Result<()> {
        assert!(offset <= self.bytes && contents.len() <= self.bytes - offset);
        // SAFETY: the range lies in this buffer.
        unsafe { download(contents, self.address + offset as u64) }
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        if let Some(Ok(_current)) = self.context.map(Context::enter) {
            // SAFETY: the allocation is owned, and cuMemFree waits for work that may use it.
            let _ = unsafe { call!(cuMemFree_v2(self.address)) };
        }
    }
}

/// Queues setting `bytes` bytes at `to` to `value`.
///
/// # Safety
/// The range is device memory that may be written until the work has run.
pub unsafe fn fill(to: u64, value: u8, bytes: usize, stream: Stream) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    unsafe { call!(cuMemsetD8Async(to, value, bytes, stream.raw())) }
}

/// Queues a copy within device memory.
///
/// # Safety
/// Both ranges are device memory that stays allocated until the copy has run, and are disjoint.
pub unsafe fn copy_on_device(to: u64, from: u64, bytes: usize, stream: Stream) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream.raw())) }
}

/// Queues a copy between any two kinds of memory, which the driver tells by their addresses.
/// With pageable memory on one side, the call does much of the work before it returns.
///
/// # Safety
/// Both ranges stay allocated and otherwise unused until the copy has run, and are disjoint.
pub unsafe fn copy(to: u64, from: u64, bytes: usize, stream: Stream) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    unsafe { call!(cuMemcpyAsync(to, from, bytes, stream.raw())) }
}

/// Copies to the device, behind the work of the default stream, and waits for the copy.
///
/// # Safety
/// `to` is device memory with room for `from`, which nothing else uses meanwhile.
pub unsafe fn upload(to: u64, from: &[u8]) -> Result<()> {
    if from.is_empty() {
        return Ok(());
    }
    // SAFETY: the caller's promise covers the device side, and the slice the host side.
    unsafe { call!(cuMemcpyHtoD_v2(to, from.as_ptr().cast(), from.len())) }?;
    // A copy from pageable memory returns once it is staged, before it has arrived.
    Stream::DEFAULT.synchronize()
}

/// Copies from the device, behind the work of the default stream, and waits for the copy.
/// Work on a non-blocking stream is not waited for.
///
/// # Safety
/// `from` is device memory at least as long as `to`.
pub unsafe fn download(to: &mut [u8], from: u64) -> Result<()> {
    if to.is_empty() {
        return Ok(());
    }
    // SAFETY: the caller's promise covers the device side, and the slice the host side.
    unsafe { call!(cuMemcpyDtoH_v2(to.as_mut_ptr().cast(), from, to.len())) }
}
