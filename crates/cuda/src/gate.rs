//! Holding a stream back while the host queues work on it.
//!
//! The gate is a kernel of one thread that spins until the host writes to a word of mapped memory.
//! It also gives up after a time limit, so it cannot hang whatever the host does, even if the host
//! waits for the stream.

use std::sync::atomic::{AtomicU32, Ordering};

use kernroof_units::Seconds;

use crate::driver::is_forked;
use crate::module::OwnKernel;
use crate::{PinnedBuffer, Result, Stream};

/// Spins while `*word == closed`, for `limit` nanoseconds at most.
const PTX: &str = "
.version 7.0
.target sm_50
.address_size 64

.visible .entry kernroof_gate(.param .u64 word, .param .u32 closed, .param .u64 limit)
{
    .reg .u64 %address, %deadline, %now;
    .reg .u32 %closed, %seen;
    .reg .pred %waiting;

    ld.param.u64 %address, [word];
    ld.param.u32 %closed, [closed];
    ld.param.u64 %deadline, [limit];
    mov.u64 %now, %globaltimer;
    add.u64 %deadline, %deadline, %now;
again:
    ld.volatile.u32 %seen, [%address];
    mov.u64 %now, %globaltimer;
    setp.eq.u32 %waiting, %seen, %closed;
    setp.lt.and.u64 %waiting, %now, %deadline, %waiting;
    @%waiting bra again;
    ret;
}
";

static KERNEL: OwnKernel = OwnKernel::new("kernroof_gate", PTX);

/// A gate for the streams of one context.
#[derive(Debug)]
pub struct Gate {
    /// Counts the openings, so that a kernel which starts late still sees its own.
    word: PinnedBuffer,
}

/// Opens its gate when dropped.
#[derive(Debug)]
#[must_use = "the gate is closed only while this lives"]
pub struct ClosedGate<'a>(&'a AtomicU32);

impl Gate {
    /// Creates one in the current context.
    pub fn new() -> Result<Self> {
        let word = PinnedBuffer::allocate(4)?;
        // SAFETY: these are four aligned bytes that nothing else uses yet.
        unsafe { word.start().cast::<u32>().write(0) };
        Ok(Self { word })
    }

    /// Holds back later work on `stream` until the result is dropped or `limit` has passed.
    pub fn close(&mut self, stream: Stream, limit: Seconds) -> Result<ClosedGate<'_>> {
        // SAFETY: the word lives as long as the gate, and the device only reads it.
        let word = unsafe { AtomicU32::from_ptr(self.word.start().cast()) };
        // With unified addressing, which every 64-bit process has, the device uses the same address.
        let (address, closed) = (self.word.start() as u64, word.load(Ordering::SeqCst));
        let arguments = [address, closed.into(), (1e9 * limit.0) as u64];
        // SAFETY: these are the kernel's parameters, and the word is freed only after a wait.
        unsafe { KERNEL.get()?.launch([1; 3], [1; 3], stream, arguments) }?;
        Ok(ClosedGate(word))
    }
}

impl Drop for ClosedGate<'_> {
    fn drop(&mut self) {
        // A forked child may not have the page.
        if !is_forked() {
            self.0.fetch_add(1, Ordering::SeqCst);
        }
    }
}
