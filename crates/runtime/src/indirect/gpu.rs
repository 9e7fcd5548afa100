//! An indirect nest on a GPU. A survey waits for the stream; the run does not.

use std::sync::{Mutex, PoisonError};

use kernroof_codegen::Sweep;
use kernroof_codegen::indirect::{DIGESTS, Errand, for_gpu};
use smallvec::SmallVec;

use super::alarm::Alarm;
use super::{Fault, Stage};
use crate::backends::Backends;
use crate::buffer::Buffer;
use crate::gpu::Launch;
use crate::stage::StageCall;
use crate::{ArgumentError, Arguments, Error, Gpu, Place};

const NOTES_BYTES: usize = 8 * (2 + DIGESTS);

pub(super) struct Code {
    launch: Launch,
    layout_words: Vec<i64>,
    alarm: Alarm,
    /// Those of a survey, kept for the next one.
    notes: Mutex<Option<(Gpu, Buffer)>>,
}

impl Code {
    pub fn new(backends: Backends, sweep: &Sweep, gpu: Gpu) -> Result<Self, Error> {
        let _context = gpu.context.enter()?;
        let (program, grid) = for_gpu(sweep);
        let layout_words = program.layout_words.clone();
        let launch = backends.gpu.load(program, grid, gpu.device)?;
        Ok(Self {
            layout_words,
            launch: backends.gpu.reducing(launch, sweep, gpu.device)?,
            alarm: Alarm::new(gpu.context, &sweep.placement().kernel().name)?,
            notes: Mutex::default(),
        })
    }

    /// # Safety
    /// As for [`crate::Executable::run_plan`], and the context is current.
    unsafe fn launch(&self, arguments: &Arguments, errand: Errand, gpu: Gpu) -> Result<(), Error> {
        let mut words = SmallVec::<[i64; 64]>::from_slice(&self.layout_words);
        words.extend(errand.words());
        if errand.surveys {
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
        errand: Errand,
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
            self.launch(arguments, Errand { notes, ..errand }, gpu)?;
        }
        let notes = Vec::from_iter(super::trace::words(&buffer.read()?));
        *kept = Some((gpu, buffer));
        let digest = notes[2..]
            .iter()
            .fold(0, |sum: u64, &it| sum.wrapping_add(it));
        Ok((Fault::of(&notes), digest))
    }
}

impl Stage {
    /// # Safety
    /// As for [`crate::Executable::run_plan`].
    pub(super) unsafe fn run_on_gpu(
        &self,
        code: &Code,
        call: StageCall,
        gpu: Gpu,
    ) -> Result<(), Error> {
        let _context = gpu.context.enter()?;
        self.hear_alarm(code, call)?;
        let source = self.trusts.then(|| self.shape.source(call.arguments));
        let is_known = source
            .as_ref()
            .is_some_and(|it| self.trusted.get(it).is_some());
        // Nothing can be waited for while a graph is captured.
        if !is_known && !gpu.stream.is_capturing().unwrap_or(true) {
            // SAFETY: the caller's promise.
            let digest = unsafe { self.survey(call, 0) }?;
            match source {
                Some(source) => self.trusted.insert(source, true),
                // SAFETY: the caller's promise.
                None => unsafe { self.refuse_meetings(call, digest) }?,
            }
        }
        let errand = Errand {
            notes: code.alarm.address(),
            ..Errand::default()
        };
        // SAFETY: the caller's promise.
        unsafe { code.launch(call.arguments, errand, gpu) }
    }

    /// Fails if an earlier call has skipped cells.
    pub(super) fn hear_alarm(&self, code: &Code, call: StageCall) -> Result<(), Error> {
        let Some(fault) = code.alarm.take() else {
            return Ok(());
        };
        self.trusted.clear();
        let cause = self.shape.explain(fault, call).into();
        let call = "an earlier call";
        Err(ArgumentError::Skipped { call, cause }.into())
    }

    unsafe fn refuse_meetings(&self, call: StageCall, digest: u64) -> Result<(), Error> {
        if !self.shape.scatters() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        if let Some(meeting) = unsafe { self.meeting(call, digest) }? {
            let [writer, other] =
                [meeting.writer, meeting.other].map(|it| self.shape.name(it, call));
            let field = call.kernel.arrays[meeting.array.0].name.clone();
            return Err(ArgumentError::CellsMeet {
                field,
                writer,
                other,
            }
            .into());
        }
        Ok(())
    }
}
