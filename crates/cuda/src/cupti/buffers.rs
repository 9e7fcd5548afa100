//! The buffers that CUPTI writes its records to.
//!
//! CUPTI asks for them and returns them from any thread, through callbacks that carry no user
//! data, so the state is global. Only buffers that were lent from here are read and freed: CUPTI
//! may also return one that an earlier client gave it.

use std::sync::{Mutex, OnceLock};

use super::library::LOADED;
use super::records::{self, Record};
use crate::driver::Handle;
use crate::sync::lock;

/// Room for the records of some hundreds of calls.
const BUFFER_BYTES: usize = 512 << 10;

/// In words, since records are aligned to eight bytes.
static LENT: Mutex<Vec<Vec<u64>>> = Mutex::new(Vec::new());
static RECORDS: Mutex<Vec<Record>> = Mutex::new(Vec::new());
/// Is offered the records as they arrive, and says whether it has taken them.
pub(super) static LISTENER: OnceLock<fn(&mut Vec<Record>) -> bool> = OnceLock::new();

/// The records that have arrived since the last call, in no particular order.
pub(super) fn take_records() -> Vec<Record> {
    std::mem::take(&mut lock(&RECORDS))
}

/// # Safety
/// Only for CUPTI to call.
pub(super) unsafe extern "C" fn requested(
    buffer: *mut *mut u8,
    bytes: *mut usize,
    most_records: *mut usize,
) {
    let mut words = vec![0u64; BUFFER_BYTES / 8];
    // SAFETY: CUPTI passes three valid pointers. Moving the vector does not move its contents.
    unsafe { (*buffer, *bytes, *most_records) = (words.as_mut_ptr().cast(), BUFFER_BYTES, 0) };
    lock(&LENT).push(words);
}

/// # Safety
/// Only for CUPTI to call.
pub(super) unsafe extern "C" fn completed(
    _context: Handle,
    _stream: u32,
    buffer: *mut u8,
    _bytes: usize,
    valid_bytes: usize,
) {
    let returned = {
        let mut lent = lock(&LENT);
        let index = lent
            .iter()
            .position(|words| words.as_ptr().cast() == buffer.cast_const());
        index.map(|index| lent.swap_remove(index))
    };
    let (Some(_freed_at_the_end), Some(cupti)) = (returned, LOADED.get()) else {
        return;
    };
    let (mut record, mut decoded) = (std::ptr::null(), Vec::new());
    // SAFETY: CUPTI walks its own records, and each that it points to is whole.
    unsafe {
        while valid_bytes > 0
            && (cupti.functions.cuptiActivityGetNextRecord)(buffer, valid_bytes, &mut record) == 0
        {
            decoded.extend(records::decode(record));
        }
    }
    if !LISTENER.get().is_some_and(|take| take(&mut decoded)) {
        lock(&RECORDS).append(&mut decoded);
    }
}
