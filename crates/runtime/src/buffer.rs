//! Memory that kernroof owns, on the host or on a GPU.

use kernroof_cuda::{DeviceBuffer, StreamBuffer};
use kernroof_host::{Advice, HUGE_PAGE, Mapping};

use crate::{Error, Place, threads};

/// A pool keeps what it has once lent.
const MOST_POOLED_BYTES: usize = 4 << 20;

/// Uninitialised bytes.
pub(crate) struct Buffer {
    address: u64,
    bytes: usize,
    place: Place,
    _owner: Owner,
}

#[allow(dead_code, reason = "held only to be freed")]
enum Owner {
    Host(Mapping),
    Device(DeviceBuffer),
    Pooled(StreamBuffer),
}

impl Buffer {
    /// `bytes` bytes at an address that is aligned as `like` is, so that they run as fast.
    pub fn new(place: Place, bytes: usize, like: u64) -> Result<Self, Error> {
        let period = if bytes >= 2 * HUGE_PAGE {
            HUGE_PAGE
        } else {
            4096
        };
        let padded = bytes.saturating_add(period);
        let (start, _owner) = match place {
            Place::Gpu(gpu) => {
                let _context = gpu.context.enter()?;
                let buffer = DeviceBuffer::allocate(padded)?;
                (buffer.address(), Owner::Device(buffer))
            }
            Place::Host => {
                let mapping =
                    Mapping::new(padded).map_err(|_| Error::OutOfMemory { bytes: padded })?;
                if period == HUGE_PAGE {
                    // As NumPy does for its large arrays.
                    _ = mapping.advise(Advice::HugePages);
                }
                (mapping.start() as u64, Owner::Host(mapping))
            }
        };
        let address = start + like.wrapping_sub(start) % period as u64;
        Ok(Self {
            address,
            bytes,
            place,
            _owner,
        })
    }

    /// What `fill` writes to so many `bytes` at an address. A GPU's allocation would take longer than that.
    pub fn filled_by(
        place: Place,
        bytes: usize,
        fill: impl FnOnce(u64) -> Result<(), Error>,
    ) -> Result<Vec<u8>, Error> {
        let _context;
        let buffer = match place {
            Place::Gpu(gpu) if (1..=MOST_POOLED_BYTES).contains(&bytes) => {
                _context = gpu.context.enter()?;
                let pooled = StreamBuffer::allocate(bytes, gpu.device, gpu.stream)?;
                Self {
                    address: pooled.address(),
                    bytes,
                    place,
                    _owner: Owner::Pooled(pooled),
                }
            }
            _ => Self::new(place, bytes, 0)?,
        };
        fill(buffer.address)?;
        buffer.read()
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// How many of its bytes lie in cache lines of zeros, by a sample of those, and how many it has.
    /// A GPU's are not looked at.
    pub fn zeros_among_bytes(&self) -> [f64; 2] {
        const LINE: usize = 64;
        /// A prime, so that the sample does not follow rows or planes.
        const SAMPLED: usize = 1021;
        let lines = self.bytes / LINE;
        if self.place != Place::Host || lines == 0 {
            return [0.0, self.bytes as f64];
        }
        // SAFETY: the mapping is alive, and holds zeros where nothing was written.
        let data = unsafe { std::slice::from_raw_parts(self.address as *const u8, self.bytes) };
        let is_zero = |at: &usize| data[at * lines / SAMPLED * LINE..][..LINE] == [0; LINE];
        let share = (0..SAMPLED).filter(is_zero).count() as f64 / SAMPLED as f64;
        [share * self.bytes as f64, self.bytes as f64]
    }

    /// Fills the buffer from the same device. On a GPU, it is ordered on the stream.
    ///
    /// # Safety
    /// As many bytes as the buffer has can be read at `from`.
    pub unsafe fn copy_from(&self, from: u64, threads: usize) -> Result<(), Error> {
        if let Place::Gpu(gpu) = self.place {
            let _context = gpu.context.enter()?;
            // SAFETY: the caller's promise.
            return unsafe {
                kernroof_cuda::copy_on_device(self.address, from, self.bytes, gpu.stream)
            }
            .map_err(Error::from);
        }
        // In slabs, so that the thread that will use a page is the first to touch it.
        let (to, bytes) = (self.address, self.bytes);
        threads::run(threads, &|thread| {
            let [start, end] = [thread, thread + 1].map(|slab| bytes * slab / threads);
            let (from, to) = (
                (from as usize + start) as *const u8,
                (to as usize + start) as *mut u8,
            );
            // SAFETY: the caller's promise; the slabs are disjoint parts of this buffer.
            unsafe { std::ptr::copy_nonoverlapping(from, to, end - start) };
        });
        Ok(())
    }

    /// Fills the buffer from the host.
    pub fn write(&mut self, data: &[u8]) -> Result<(), Error> {
        assert_eq!(data.len(), self.bytes);
        let Place::Gpu(gpu) = self.place else {
            // SAFETY: the lengths are equal.
            return unsafe { self.copy_from(data.as_ptr() as u64, 1) };
        };
        let _context = gpu.context.enter()?;
        // SAFETY: the lengths are equal.
        unsafe { kernroof_cuda::upload(self.address, data) }.map_err(Error::from)
    }

    /// The contents, once the stream's work is done.
    pub fn read(&self) -> Result<Vec<u8>, Error> {
        let Place::Gpu(gpu) = self.place else {
            // SAFETY: the mapping is alive, and holds zeros where nothing was written.
            return Ok(unsafe {
                std::slice::from_raw_parts(self.address as *const u8, self.bytes)
            }
            .to_vec());
        };
        let (_context, mut data) = (gpu.context.enter()?, vec![0; self.bytes]);
        gpu.stream.synchronize()?;
        // SAFETY: the lengths are equal.
        unsafe { kernroof_cuda::download(&mut data, self.address)? };
        Ok(data)
    }
}
