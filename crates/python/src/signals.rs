//! Long work without the GIL, which Ctrl-C can stop.

use std::ops::ControlFlow;
use std::sync::OnceLock;

use pyo3::prelude::*;

/// Keeps what a signal handler raised.
#[derive(Default)]
pub struct Signals(OnceLock<PyErr>);

impl Signals {
    pub fn interrupted(&self) -> bool {
        if self.0.get().is_none()
            && let Err(raised) = Python::attach(|py| py.check_signals())
        {
            _ = self.0.set(raised);
        }
        self.0.get().is_some()
    }

    pub fn flow(&self) -> ControlFlow<()> {
        if self.interrupted() {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }
}

/// The error is what a signal handler raised, whatever `work` made of it: Ctrl-C also stops a running
/// compiler, whose failure is then not the cause.
pub fn interruptible<T: Send>(
    py: Python<'_>,
    work: impl Send + FnOnce(&Signals) -> T,
) -> PyResult<T> {
    let signals = Signals::default();
    let outcome = py.detach(|| work(&signals));
    (signals.0.into_inner()).map_or_else(|| py.check_signals(), Err)?;
    Ok(outcome)
}
