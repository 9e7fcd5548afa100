//! One side of a copy: memory of any type, with the time that each step of getting it took.

use std::any::Any;
use std::ops::Range;
use std::time::{Duration, Instant};

use kernroof_cuda::{
    Context, Device, DeviceBuffer, PinnedBuffer, Registration, download, free_bytes, upload,
};
use kernroof_host::System;

use crate::host::{audit, check_placement, check_room, malloc, map, touch};
use crate::kinds::{Memory, Placement};
use crate::pattern::Pattern;
use crate::{Engine, Error, MemoryType, Result, Warning};

/// Device memory is written and checked in pieces of this size.
const PIECE: usize = 4 << 20;

/// What it took to get a buffer.
#[derive(Clone, Debug, Default)]
pub(crate) struct Costs {
    /// The allocation, and for host memory the fault of each page.
    pub allocate: Duration,
    pub lock: Option<Duration>,
    pub pin: Option<Duration>,
    pub warnings: Vec<Warning>,
}

pub(crate) struct Buffer {
    address: u64,
    bytes: usize,
    /// The context whose memory this is, if the CPU cannot reach it.
    gpu: Option<Context>,
    /// Comes before the owner, so that it is dropped while the pages are there.
    registration: Option<Registration>,
    _owner: Box<dyn Any>,
    pub costs: Costs,
}

impl Buffer {
    /// Allocates with the measured GPU's context current. `Device` memory is taken from `gpu`.
    pub fn new(memory: Memory, bytes: usize, gpu: Device) -> Result<Self> {
        match (memory.kind, memory.placement) {
            (MemoryType::Device, _) => Self::on_gpu(gpu, bytes),
            (MemoryType::NumaPinned, Some(placement)) => Self::placed(placement, bytes)?.pin(),
            (_, Some(placement)) => Self::placed(placement, bytes),
            (MemoryType::Pinned, _) => Self::on_host(bytes, || {
                let pinned = PinnedBuffer::allocate(bytes)?;
                Ok((pinned.start(), pinned))
            }),
            (MemoryType::Unified, _) => Self::on_host(bytes, || {
                let managed = DeviceBuffer::allocate_managed(bytes)?;
                Ok((managed.address() as *mut u8, managed))
            }),
            _ => Self::on_host(bytes, || malloc(bytes)),
        }
    }

    pub fn on_gpu(device: Device, bytes: usize) -> Result<Self> {
        let context = device.primary_context()?;
        let _current = context.enter()?;
        let free = free_bytes()?;
        if free < bytes {
            return Err(Error::TooLittleMemory {
                place: format!("GPU {}", device.ordinal()),
                needed: bytes,
                free,
            });
        }
        let began = Instant::now();
        let owner = DeviceBuffer::allocate(bytes)?;
        Ok(Self {
            gpu: Some(context),
            ..Self::owning(owner.address(), bytes, owner, began.elapsed())
        })
    }

    fn on_host<T: Any>(
        bytes: usize,
        allocate: impl FnOnce() -> Result<(*mut u8, T)>,
    ) -> Result<Self> {
        check_room(&System::this(), bytes)?;
        let began = Instant::now();
        let (start, owner) = allocate()?;
        // SAFETY: the range is the new allocation.
        unsafe { touch(start, bytes) };
        Ok(Self::owning(start as u64, bytes, owner, began.elapsed()))
    }

    fn placed(placement: Placement, bytes: usize) -> Result<Self> {
        let page = check_placement(&System::this(), placement, bytes)?;
        let began = Instant::now();
        let mapping = map(bytes, page, placement)?;
        // SAFETY: the range is the new mapping.
        unsafe { touch(mapping.start(), mapping.len()) };
        let allocate = began.elapsed();

        let began = Instant::now();
        let lock = mapping.lock().map(|()| began.elapsed());

        let mut warnings = audit(&mapping, placement)?;
        let needed = mapping.len();
        warnings.extend(lock.err().map(|limit| Warning::NotLocked { needed, limit }));
        let mut buffer = Self::owning(mapping.start() as u64, bytes, mapping, allocate);
        (buffer.costs.lock, buffer.costs.warnings) = (lock.ok(), warnings);
        Ok(buffer)
    }

    fn pin(mut self) -> Result<Self> {
        let began = Instant::now();
        // SAFETY: the range is this buffer's mapping, which is dropped after the registration.
        let registration = unsafe { Registration::new(self.address as *mut u8, self.bytes) }?;
        (self.costs.pin, self.registration) = (Some(began.elapsed()), Some(registration));
        Ok(self)
    }

    fn owning(address: u64, bytes: usize, owner: impl Any, allocate: Duration) -> Self {
        Self {
            address,
            bytes,
            gpu: None,
            registration: None,
            _owner: Box::new(owner),
            costs: Costs {
                allocate,
                ..Costs::default()
            },
        }
    }

    /// Where `engine` finds the start of `part`.
    pub fn address(&self, part: &Range<usize>, engine: Engine) -> Result<u64> {
        assert!(part.start <= part.end && part.end <= self.bytes);
        let start = match (&self.registration, engine) {
            (Some(registration), Engine::Kernel) => registration.device_address()?,
            _ => self.address,
        };
        Ok(start + part.start as u64)
    }

    /// Fills `part` with the start of `pattern`.
    pub fn write(&mut self, part: &Range<usize>, pattern: Pattern) -> Result<()> {
        self.write_with(part, |offset, piece| pattern.write(offset, piece))
    }

    /// Has `fill` write each piece of `part`, given its offset in there. No copy is in flight.
    pub fn write_with(
        &mut self,
        part: &Range<usize>,
        mut fill: impl FnMut(usize, &mut [u8]),
    ) -> Result<()> {
        let _current = self.gpu.map(Context::enter).transpose()?;
        let start = self.address(part, Engine::CopyEngine)?;
        let mut staging = vec![0; PIECE.min(part.len())];
        for offset in (0..part.len()).step_by(PIECE) {
            let piece = &mut staging[..PIECE.min(part.len() - offset)];
            fill(offset, piece);
            let to = start + offset as u64;
            // SAFETY: the piece lies within this buffer, which nothing else uses now.
            unsafe {
                match self.gpu {
                    Some(_) => upload(to, piece)?,
                    None => (to as *mut u8).copy_from_nonoverlapping(piece.as_ptr(), piece.len()),
                }
            }
        }
        Ok(())
    }

    /// Checks that `part`, which a finished copy has written, holds the start of `pattern`.
    pub fn verify(&self, part: &Range<usize>, pattern: Pattern) -> Result<()> {
        let _current = self.gpu.map(Context::enter).transpose()?;
        let start = self.address(part, Engine::CopyEngine)?;
        let mut staging = vec![0; PIECE.min(part.len())];
        for offset in (0..part.len()).step_by(PIECE) {
            let piece = &mut staging[..PIECE.min(part.len() - offset)];
            let from = start + offset as u64;
            // SAFETY: the piece lies within this buffer, which nothing else uses now.
            unsafe {
                match self.gpu {
                    Some(_) => download(piece, from)?,
                    None => (from as *const u8).copy_to(piece.as_mut_ptr(), piece.len()),
                }
            }
            if let Some(place) = pattern.first_difference(offset, piece) {
                let offset = part.start + place;
                return Err(Error::Corrupted { offset });
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PageType;

    #[test]
    fn a_part_of_several_pieces_is_verified_to_its_last_byte() {
        let part = 3..PIECE + 14;
        let heap = || malloc(part.end);
        let (mut buffer, pattern) = (Buffer::on_host(part.end, heap).unwrap(), Pattern::fresh());
        buffer.write(&part, pattern).unwrap();
        buffer.verify(&part, pattern).unwrap();
        let last = part.end - 1..part.end;
        buffer.write_with(&last, |_, piece| piece.fill(0)).unwrap();
        let outcome = buffer.verify(&part, pattern);
        assert!(matches!(outcome, Err(Error::Corrupted { offset }) if offset == last.start));
    }

    #[test]
    fn placed_memory_is_either_locked_or_says_why_not() {
        let (node, pages) = (System::this().node_near(""), PageType::Small);
        for bytes in [1, 32 << 20] {
            let costs = Buffer::placed(Placement { node, pages }, bytes)
                .unwrap()
                .costs;
            let refused = |warning: &Warning| matches!(warning, Warning::NotLocked { .. });
            assert_eq!(costs.lock.is_none(), costs.warnings.iter().any(refused));
            assert!(costs.pin.is_none() && !costs.allocate.is_zero());
        }
    }
}
