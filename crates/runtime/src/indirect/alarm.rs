//! Two words of host memory where a GPU reports a failed guard, so that no call has to wait for it.
//!
//! They are never freed: a captured graph can outlive its kernel.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use kernroof_cuda::{Context, Registration};

use super::notes::Fault;
use crate::Error;

const ALARMS_IN_A_PAGE: usize = 256;

type Words = [AtomicU64; 2];

#[repr(align(4096))]
struct Page([Words; ALARMS_IN_A_PAGE]);

/// Words with their address in a context.
struct Slot {
    context: Context,
    words: &'static Words,
    address: u64,
}

/// Those that are unused.
static SPARE: Mutex<Vec<Slot>> = Mutex::new(Vec::new());

pub(super) struct Alarm {
    slot: Slot,
    kernel: String,
}

impl Alarm {
    /// `context` is current.
    pub fn new(context: Context, kernel: &str) -> Result<Self, Error> {
        let mut spare = SPARE.lock().unwrap_or_else(PoisonError::into_inner);
        loop {
            if let Some(at) = spare.iter().position(|slot| slot.context == context) {
                let (slot, kernel) = (spare.swap_remove(at), kernel.to_owned());
                return Ok(Self { slot, kernel });
            }
            let page = Box::leak(Box::new(Page(std::array::from_fn(|_| Words::default()))));
            // SAFETY: the page is leaked, so it stays mapped.
            let pinned = unsafe { Registration::new((&raw mut *page).cast(), size_of::<Page>()) }?;
            let addresses = (pinned.device_address()?..).step_by(size_of::<Words>());
            std::mem::forget(pinned);
            for (words, address) in page.0.iter().zip(addresses) {
                spare.push(Slot {
                    context,
                    words,
                    address,
                });
            }
        }
    }

    /// Where kernels find it.
    pub fn address(&self) -> u64 {
        self.slot.address
    }

    /// What has been reported since it was last asked.
    pub fn take(&self) -> Option<Fault> {
        let fault = Fault::of(&self.slot.words.each_ref().map(|word| word.load(Relaxed)))?;
        self.slot.words[0].store(0, Relaxed);
        Some(fault)
    }
}

impl Drop for Alarm {
    #[allow(
        clippy::print_stderr,
        reason = "no call is left that could return the error"
    )]
    fn drop(&mut self) {
        if let Some(Fault { index, .. }) = self.take() {
            eprintln!(
                "kernroof: the last call of {:?} skipped cells, because the index {index} lay outside its array; correct the index list",
                self.kernel
            );
        }
    }
}
