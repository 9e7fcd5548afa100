//! A GPU as NVBench's files describe it, and the stream that its states are given.

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Mutex, PoisonError};

use kernroof_cuda::{Context, Device, OwnedStream, Result, Stream};
pub(crate) use kernroof_results::suite::Gpu;

pub(crate) fn describe(id: u32) -> Result<Gpu> {
    let device = Device::get(id)?;
    let (figures, (major, minor)) = (device.properties()?, device.compute_capability()?);
    let version = 100 * major + 10 * minor;
    Ok(Gpu {
        id,
        name: device.name()?,
        sm_version: version,
        ptx_version: version,
        sm_default_clock_rate: figures.clock.0 as u64,
        number_of_sms: figures.multiprocessors,
        max_blocks_per_sm: figures.blocks_per_multiprocessor,
        max_threads_per_sm: figures.threads_per_multiprocessor,
        max_threads_per_block: figures.threads_per_block,
        registers_per_sm: figures.registers_per_multiprocessor,
        registers_per_block: figures.registers_per_block,
        global_memory_size: figures.memory_bytes,
        global_memory_bus_peak_clock_rate: figures.memory_clock.0 as u64,
        global_memory_bus_width: figures.memory_bus_bits,
        global_memory_bus_bandwidth: figures.peak_bandwidth().0 as u64,
        l2_cache_size: figures.l2_bytes,
        shared_memory_per_sm: figures.shared_bytes_per_multiprocessor,
        shared_memory_per_block: figures.shared_bytes_per_block,
        ecc_state: figures.ecc,
        others: Default::default(),
    })
}

pub(crate) fn context(gpu: &Gpu) -> Result<Context> {
    Device::get(gpu.id)?.primary_context()
}

/// One stream serves all of the GPU's states and is never destroyed, because the memory pools
/// of CuPy and PyTorch remember the streams that they have seen.
pub(crate) fn stream(gpu: &Gpu) -> Result<Stream> {
    static STREAMS: Mutex<BTreeMap<u32, OwnedStream>> = Mutex::new(BTreeMap::new());
    let mut streams = STREAMS.lock().unwrap_or_else(PoisonError::into_inner);
    let stream = match streams.entry(gpu.id) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => {
            let _current = context(gpu)?.enter()?;
            entry.insert(OwnedStream::blocking()?)
        }
    };
    // SAFETY: a static owns the stream, and nothing is ever taken out of it.
    Ok(unsafe { Stream::from_raw(stream.raw()) })
}

/// The numbers of all visible GPUs. There is one at least.
pub(crate) fn all() -> Result<Vec<u32>> {
    Device::get(0)?;
    Ok((0..Device::count()?).collect())
}
