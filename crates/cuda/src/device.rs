//! GPUs and what the driver knows about them.

use std::ffi::c_int;
use std::sync::OnceLock;

use kernroof_units::{BytesPerSecond, Hertz};

use crate::driver::{call, driver};
use crate::library::text_in;
use crate::sync::get_or_make;
use crate::{Context, Error, Result};

/// Values of `CUdevice_attribute`.
mod attribute {
    pub const MAX_THREADS_PER_BLOCK: i32 = 1;
    pub const MAX_SHARED_MEMORY_PER_BLOCK: i32 = 8;
    pub const MAX_REGISTERS_PER_BLOCK: i32 = 12;
    pub const CLOCK_RATE: i32 = 13;
    pub const MULTIPROCESSOR_COUNT: i32 = 16;
    pub const ECC_ENABLED: i32 = 32;
    pub const MEMORY_CLOCK_RATE: i32 = 36;
    pub const GLOBAL_MEMORY_BUS_WIDTH: i32 = 37;
    pub const L2_CACHE_SIZE: i32 = 38;
    pub const MAX_THREADS_PER_MULTIPROCESSOR: i32 = 39;
    pub const COMPUTE_CAPABILITY_MAJOR: i32 = 75;
    pub const COMPUTE_CAPABILITY_MINOR: i32 = 76;
    pub const MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: i32 = 81;
    pub const MAX_REGISTERS_PER_MULTIPROCESSOR: i32 = 82;
    pub const MAX_BLOCKS_PER_MULTIPROCESSOR: i32 = 106;
    pub const MEMORY_POOLS_SUPPORTED: i32 = 115;
}

/// A GPU or MIG slice that this process can see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    /// Always an index into [`slots`].
    ordinal: u32,
}

/// The fixed figures of a GPU, as its driver states them.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Properties {
    /// The number of streaming multiprocessors.
    pub multiprocessors: u32,
    /// The most threads that can be resident on one of them.
    pub threads_per_multiprocessor: u32,
    /// The 32-bit registers of one of them.
    pub registers_per_multiprocessor: u32,
    /// The shared memory of one of them.
    pub shared_bytes_per_multiprocessor: usize,
    /// The most blocks that can be resident on one of them.
    pub blocks_per_multiprocessor: u32,
    /// The most threads in a block.
    pub threads_per_block: u32,
    /// The most 32-bit registers of a block.
    pub registers_per_block: u32,
    /// The shared memory that a block can have without opting in to more.
    pub shared_bytes_per_block: usize,
    /// Whether memory is protected by error correction.
    pub ecc: bool,
    /// The size of the L2 cache.
    pub l2_bytes: usize,
    /// The size of device memory.
    pub memory_bytes: usize,
    /// The peak clock of the multiprocessors.
    pub clock: Hertz,
    /// The peak memory clock.
    pub memory_clock: Hertz,
    /// The width of the memory bus.
    pub memory_bus_bits: u32,
}

impl Properties {
    /// The physical limit of the memory bus, which transfers twice per cycle.
    pub fn peak_bandwidth(&self) -> BytesPerSecond {
        BytesPerSecond(2.0 * self.memory_clock.0 * f64::from(self.memory_bus_bits) / 8.0)
    }
}

struct Slot {
    handle: c_int,
    primary_context: OnceLock<Context>,
}

/// One slot per visible device. The set cannot change once the driver is initialised.
fn slots() -> Result<&'static [Slot]> {
    static SLOTS: OnceLock<Vec<Slot>> = OnceLock::new();
    driver()?;
    let slots = get_or_make(&SLOTS, || {
        let mut count = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(cuDeviceGetCount(&mut count)) }?;
        (0..count).map(Slot::new).collect()
    });
    Ok(slots?)
}

impl Slot {
    fn new(ordinal: c_int) -> Result<Self> {
        let (mut handle, primary_context) = (0, OnceLock::new());
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(cuDeviceGet(&mut handle, ordinal)) }?;
        Ok(Self {
            handle,
            primary_context,
        })
    }
}

impl Device {
    /// The number of visible devices. With none, the error says why.
    pub fn count() -> Result<u32> {
        Ok(slots()?.len() as u32)
    }

    /// The device with this number, as `CUDA_VISIBLE_DEVICES` orders them.
    pub fn get(ordinal: u32) -> Result<Self> {
        match Self::count()? {
            count if ordinal < count => Ok(Self { ordinal }),
            0 => Err(Error::NoDevice),
            count => Err(Error::NoSuchDevice { ordinal, count }),
        }
    }

    /// The device of this thread's current context, or else the first.
    pub fn current() -> Result<Self> {
        if Context::current()?.is_none() {
            return Self::get(0);
        }
        let mut handle = 0;
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(cuCtxGetDevice(&mut handle)) }?;
        let ordinal = slots()?.iter().position(|slot| slot.handle == handle);
        Self::get(ordinal.ok_or(Error::NoDevice)? as u32)
    }

    /// The device's number.
    pub fn ordinal(self) -> u32 {
        self.ordinal
    }

    /// The product name, such as `NVIDIA H100 80GB HBM3`.
    pub fn name(self) -> Result<String> {
        let (mut name, device) = ([0u8; 256], self.handle()?);
        // SAFETY: the buffer is longer than the stated length.
        unsafe { call!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, device)) }?;
        Ok(text_in(&name))
    }

    /// The identifier of the GPU, or of the MIG slice, in the usual hyphenated form.
    pub fn uuid(self) -> Result<String> {
        let (mut bytes, device) = ([0; 16], self.handle()?);
        // SAFETY: a CUuuid is sixteen bytes.
        unsafe { call!(cuDeviceGetUuid_v2(&mut bytes, device)) }?;
        let hex = format!("{:032x}", u128::from_be_bytes(bytes));
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &hex[range]);
        Ok(groups.join("-"))
    }

    /// The address on the PCI bus as Linux spells it, such as `0000:3b:00.0`.
    pub fn pci_address(self) -> Result<String> {
        let (mut address, device) = ([0u8; 32], self.handle()?);
        // SAFETY: the buffer is longer than the stated length.
        unsafe { call!(cuDeviceGetPCIBusId(address.as_mut_ptr().cast(), 31, device)) }?;
        Ok(text_in(&address).to_ascii_lowercase())
    }

    /// The major and minor number of the architecture: `(9, 0)` for an H100.
    pub fn compute_capability(self) -> Result<(u32, u32)> {
        Ok((
            self.attribute(attribute::COMPUTE_CAPABILITY_MAJOR)?,
            self.attribute(attribute::COMPUTE_CAPABILITY_MINOR)?,
        ))
    }

    /// The size of the L2 cache.
    pub fn l2_bytes(self) -> Result<usize> {
        Ok(self.attribute(attribute::L2_CACHE_SIZE)? as usize)
    }

    pub(crate) fn has_memory_pools(self) -> Result<bool> {
        Ok(self.attribute(attribute::MEMORY_POOLS_SUPPORTED)? != 0)
    }

    /// Sizes and clocks. The driver takes milliseconds to find the clocks, so keep the answer.
    pub fn properties(self) -> Result<Properties> {
        use attribute::*;
        let (mut memory_bytes, device) = (0, self.handle()?);
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(cuDeviceTotalMem_v2(&mut memory_bytes, device)) }?;
        let from_kilohertz = |rate: u32| Hertz(1e3 * f64::from(rate));
        Ok(Properties {
            multiprocessors: self.attribute(MULTIPROCESSOR_COUNT)?,
            threads_per_multiprocessor: self.attribute(MAX_THREADS_PER_MULTIPROCESSOR)?,
            registers_per_multiprocessor: self.attribute(MAX_REGISTERS_PER_MULTIPROCESSOR)?,
            shared_bytes_per_multiprocessor: self.attribute(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?
                as usize,
            blocks_per_multiprocessor: self.attribute(MAX_BLOCKS_PER_MULTIPROCESSOR)?,
            threads_per_block: self.attribute(MAX_THREADS_PER_BLOCK)?,
            registers_per_block: self.attribute(MAX_REGISTERS_PER_BLOCK)?,
            shared_bytes_per_block: self.attribute(MAX_SHARED_MEMORY_PER_BLOCK)? as usize,
            ecc: self.attribute(ECC_ENABLED)? != 0,
            l2_bytes: self.l2_bytes()?,
            memory_bytes,
            clock: from_kilohertz(self.attribute(CLOCK_RATE)?),
            memory_clock: from_kilohertz(self.attribute(MEMORY_CLOCK_RATE)?),
            memory_bus_bits: self.attribute(GLOBAL_MEMORY_BUS_WIDTH)?,
        })
    }

    /// The context that the CUDA runtime, and so nearly every library, uses on this device.
    ///
    /// It is retained once and kept for the life of the process.
    pub fn primary_context(self) -> Result<Context> {
        let slot = self.slot()?;
        let retain = || {
            let mut handle = 0;
            // SAFETY: the pointer is to a live handle. Threads that race here get the same context.
            unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, slot.handle)) }?;
            Ok(Context { handle })
        };
        get_or_make(&slot.primary_context, retain).copied()
    }

    /// Whether anything in this process uses the primary context. Does not create it.
    fn is_in_use(self) -> Result<bool> {
        let (mut flags, mut active, device) = (0, 0, self.handle()?);
        // SAFETY: both pointers are to live integers.
        unsafe { call!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut active)) }?;
        Ok(active != 0)
    }

    pub(crate) fn handle(self) -> Result<c_int> {
        Ok(self.slot()?.handle)
    }

    fn slot(self) -> Result<&'static Slot> {
        Ok(&slots()?[self.ordinal as usize])
    }

    fn attribute(self, attribute: c_int) -> Result<u32> {
        let (mut value, device) = (0, self.handle()?);
        // SAFETY: the pointer is to a live integer.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }?;
        Ok(value.unsigned_abs())
    }
}

impl Context {
    /// The contexts that may hold work: this thread's first, then each primary one that exists.
    pub fn in_use() -> Result<Vec<Self>> {
        let mut contexts = Vec::from_iter(Self::current()?);
        for ordinal in 0..Device::count()? {
            let device = Device::get(ordinal)?;
            if device.is_in_use()? {
                let primary = device.primary_context()?;
                if !contexts.contains(&primary) {
                    contexts.push(primary);
                }
            }
        }
        Ok(contexts)
    }

    /// The device that this context belongs to.
    pub fn device(self) -> Result<Device> {
        let _current = self.enter()?;
        Device::current()
    }
}
