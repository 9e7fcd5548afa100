//! Tells an observer of every kernel call, as `kernroof analyze` needs of a script.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;

use crate::keywords::{Keywords, Parameters};

static OBSERVED: AtomicBool = AtomicBool::new(false);
static OBSERVER: Mutex<Option<Py<PyAny>>> = Mutex::new(None);

pub fn is_observed() -> bool {
    OBSERVED.load(Ordering::Relaxed)
}

/// Tells it of a call of `kernel`, or of so many steps.
pub fn notify<'py>(
    kernel: &Bound<'py, PyAny>,
    parameters: &Parameters,
    keywords: Keywords<'_, 'py>,
    steps: Option<u64>,
) -> PyResult<()> {
    let py = kernel.py();
    let current = || observer().as_ref().map(|observer| observer.clone_ref(py));
    if let Some(observer) = is_observed().then(current).flatten() {
        observer.call1(py, (kernel, keywords.merged(py, parameters)?, steps))?;
    }
    Ok(())
}

/// Has `observer(kernel, arguments, steps)` called after every kernel call that succeeds, with the
/// steps of `iterate` or else `None`. `None` stops it.
#[pyfunction]
#[pyo3(signature = (observer, /))]
pub fn observe_calls(observer: Option<Py<PyAny>>) {
    OBSERVED.store(observer.is_some(), Ordering::Relaxed);
    // The old one is dropped after the lock is released, as that can run Python code.
    let _old = std::mem::replace(&mut *self::observer(), observer);
}

fn observer() -> MutexGuard<'static, Option<Py<PyAny>>> {
    OBSERVER.lock().unwrap_or_else(PoisonError::into_inner)
}
