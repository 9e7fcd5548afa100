//! State that the threads of a process share.

use std::sync::OnceLock;

pub(crate) use kernroof_host::lock;

use crate::Result;

/// The value in `slot`, made on first use. A failure is not kept, and no thread waits for another
/// to make it: of those that race, the first wins.
#[inline]
pub(crate) fn get_or_make<T>(slot: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match slot.get() {
        Some(value) => Ok(value),
        None => make().map(|value| slot.get_or_init(|| value)),
    }
}
