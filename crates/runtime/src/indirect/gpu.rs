//! An indirect nest on a GPU. A survey waits for the stream; the run does not.

use std::sync::{Mutex, PoisonError};

use kernroof_codegen::Sweep;
use kernroof_codegen::indirect::{DIGESTS, GuardWords, for_gpu};
use smallvec::SmallVec;

use super::alarm::Alarm;
use super::notes::Fault;
use crate::backends::Backends;
use crate::buffer::Buffer;
use crate::gpu::Launch;
use crate::{Arguments, Error, Gpu, Place};

const NOTES_BYTES: usize = 8 * (2 + DIGESTS);

pub(super) struct Code {
    launch: Launch,
    pub alarm: Alarm,
    /// Those of a survey, kept for the next one.
    notes: Mutex<Option<(Gpu, Buffer)>>,
}

impl Code {
    pub fn new(backends: Backends, sweep: &Sweep, gpu: Gpu) -> Result<Self, Error> {
        let _context = gpu.context.enter()?;
        Ok(Self {
            launch: backends.gpu.load(sweep, for_gpu(sweep), gpu.device)?,
            alarm: Alarm::new(gpu.context, &sweep.placement().kernel().name)?,
            notes: Mutex::default(),
        })
    }

    /// # Safety
    /// As for [`crate::Executable::run_plan`], and the context is current.
    pub unsafe fn launch(
        &self,
        arguments: &Arguments,
        guard: GuardWords,
        gpu: Gpu,
    ) -> Result<(), Error> {
        let mut words = SmallVec::<[i64; 64]>::from_slice(&self.launch.layout_words);
        words.extend(guard.words());
        if guard.surveys {
            // The address of the partials of reductions, of which a survey has none.
            words.push(0);
            // SAFETY: the caller's promise.
            return unsafe { self.launch.queue(self.launch.grid, arguments, &words, gpu) };
        }
        // SAFETY: the caller's promise, and the code checks each subscript that the plan has not.
        unsafe { self.launch.run_with(arguments, &words, gpu) }
    }

    /// Gives a failed guard, and the digest.
    ///
    /// # Safety
    /// The arrays can be read.
    pub unsafe fn survey(
        &self,
        arguments: &Arguments,
        guard: GuardWords,
        gpu: Gpu,
    ) -> Result<(Option<Fault>, u64), Error> {
        let _context = gpu.context.enter()?;
        let mut kept = self.notes.lock().unwrap_or_else(PoisonError::into_inner);
        let buffer = match kept.take() {
            Some((owner, buffer)) if owner == gpu => buffer,
            _ => Buffer::new(Place::Gpu(gpu), NOTES_BYTES, 0)?,
        };
        let notes = buffer.address();
        // SAFETY: the caller's promise, and the buffer is as long as the notes.
        unsafe {
            kernroof_cuda::fill(notes, 0, NOTES_BYTES, gpu.stream)?;
            self.launch(arguments, GuardWords { notes, ..guard }, gpu)?;
        }
        let notes = Vec::from_iter(super::trace::words(&buffer.read()?));
        *kept = Some((gpu, buffer));
        let digest = notes[2..].iter().copied().fold(0, u64::wrapping_add);
        Ok((Fault::of(&notes), digest))
    }
}
