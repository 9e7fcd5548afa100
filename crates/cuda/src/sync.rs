//! State that the threads of a process share.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::Result;

/// The lists behind this crate's locks are whole even after a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The value in `slot`, made on first use. A failure is not kept, and no thread waits for another
/// to make it: of those that race, the first wins.
#[inline]
pub(crate) fn get_or_make<T>(slot: &OnceLock<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match slot.get() {
        Some(value) => Ok(value),
        None => make().map(|value| slot.get_or_init(|| value)),
    }
}
