//! Scratch memory that is allocated and freed in the order of a stream, so that the host never waits.
//!
//! The device's default pool hands its memory back at every synchronisation, which makes the next
//! allocation slow, and its settings are the program's. So each device gets a pool that keeps it.
//!
//! Some virtual GPUs and older ones have no pools. There plain allocations are kept for reuse, each
//! with an event that follows the last work on it.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;

use crate::driver::{Handle, call};
use crate::sync::lock;
use crate::{Context, Device, DeviceBuffer, Error, Event, Result, Stream};

const ALLOCATION_PINNED: c_int = 1;
const LOCATION_DEVICE: c_int = 1;
const RELEASE_THRESHOLD: c_int = 4;

/// `CUmemPoolProps`. Later releases name parts of the reserved bytes, with zero as the default.
#[repr(C)]
struct PoolProperties {
    allocation_type: c_int,
    handle_types: c_int,
    location_type: c_int,
    location_id: c_int,
    security_attributes: *mut c_void,
    reserved: [u8; 64],
}

/// Uninitialised device memory for the work that is queued on one stream while it lives.
#[derive(Debug)]
pub struct StreamBuffer {
    address: u64,
    stream: Stream,
    /// `None` if the memory is a pool's.
    spare: Option<Spare>,
}

/// A plain allocation, which is free once the device has reached the event.
#[derive(Debug)]
struct Spare {
    context: Option<Context>,
    buffer: DeviceBuffer,
    released: Event,
}

static SPARES: Mutex<Vec<Spare>> = Mutex::new(Vec::new());

impl StreamBuffer {
    /// Allocates in the current context, which must be `device`'s and be current at the drop. If the
    /// stream is being captured, the memory belongs to the graph.
    pub fn allocate(bytes: usize, device: Device, stream: Stream) -> Result<Self> {
        let (mut address, raw) = (0, stream.raw());
        let outcome = match (device.has_memory_pools()?, stream.is_capturing()?) {
            (false, false) => return Self::without_pool(bytes, stream),
            (false, true) => return Err(Error::CaptureWithoutPools),
            // SAFETY: the pointer is to a live integer, and the stream is alive.
            (true, true) => unsafe { call!(cuMemAllocAsync(&mut address, bytes, raw)) },
            (true, false) => {
                let pool = pool_of(device)?;
                // SAFETY: as above, and pools are never destroyed.
                unsafe { call!(cuMemAllocFromPoolAsync(&mut address, bytes, pool, raw)) }
            }
        };
        outcome.map_err(|error| error.allocating(bytes))?;
        Ok(Self {
            address,
            stream,
            spare: None,
        })
    }

    fn without_pool(bytes: usize, stream: Stream) -> Result<Self> {
        let (context, bytes) = (Context::current()?, bytes.next_power_of_two());
        let kept = {
            let mut spares = lock(&SPARES);
            let fits = |spare: &Spare| spare.context == context && spare.buffer.bytes() >= bytes;
            let index = spares.iter().position(fits);
            index.map(|index| spares.swap_remove(index))
        };
        let spare = match kept {
            Some(spare) => stream.wait_until(&spare.released).map(|()| spare)?,
            None => Spare {
                context,
                buffer: DeviceBuffer::allocate(bytes)?,
                released: Event::new()?,
            },
        };
        Ok(Self {
            address: spare.buffer.address(),
            stream,
            spare: Some(spare),
        })
    }

    /// The device address of the first byte.
    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for StreamBuffer {
    fn drop(&mut self) {
        let Some(spare) = self.spare.take() else {
            // SAFETY: the allocation is owned, and is freed behind the work that uses it.
            let _ = unsafe { call!(cuMemFreeAsync(self.address, self.stream.raw())) };
            return;
        };
        if spare.released.record(self.stream).is_ok() {
            lock(&SPARES).push(spare);
        }
    }
}

fn pool_of(device: Device) -> Result<Handle> {
    static POOLS: Mutex<Vec<(Device, Handle)>> = Mutex::new(Vec::new());
    let mut pools = lock(&POOLS);
    if let Some(&(_, pool)) = pools.iter().find(|&&(owner, _)| owner == device) {
        return Ok(pool);
    }
    let properties = PoolProperties {
        allocation_type: ALLOCATION_PINNED,
        handle_types: 0,
        location_type: LOCATION_DEVICE,
        location_id: device.ordinal() as c_int,
        security_attributes: std::ptr::null_mut(),
        reserved: [0; 64],
    };
    let (mut pool, mut kept) = (0, u64::MAX);
    // SAFETY: the pointers are to live values of the types that the header asks for.
    unsafe {
        call!(cuMemPoolCreate(&mut pool, (&raw const properties).cast()))?;
        let kept = (&raw mut kept).cast();
        call!(cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, kept))?;
    }
    pools.push((device, pool));
    Ok(pool)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Gate, OwnedStream, download, fill};

    #[test]
    #[ignore = "needs a GPU"]
    fn without_a_pool_memory_is_reused_only_behind_the_work_on_it_needing_gpu() {
        let device = Device::get(0).unwrap();
        let context = device.primary_context().unwrap();
        let _current = context.enter().unwrap();
        let owned = [(); 2].map(|()| OwnedStream::new().unwrap());
        // SAFETY: the streams outlive their use, and each range is a buffer that is kept.
        unsafe {
            let [held, free] = owned
                .each_ref()
                .map(|stream| Stream::from_raw(stream.raw()));
            let fill_on = |stream, value| {
                let buffer = StreamBuffer::without_pool(100, stream).unwrap();
                fill(buffer.address(), value, 100, stream).unwrap();
                buffer.address()
            };
            let address = fill_on(free, 0);
            let mut gate = Gate::new().unwrap();
            let _closed = gate.close(held, kernroof_units::Seconds(0.05)).unwrap();
            assert_eq!([fill_on(held, 1), fill_on(free, 2)], [address; 2]);
            context.synchronize().unwrap();
            let mut bytes = [0; 100];
            download(&mut bytes, address).unwrap();
            assert_eq!(bytes, [2; 100]);
        }
    }
}
