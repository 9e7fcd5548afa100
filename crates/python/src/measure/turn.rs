//! A side of a `kernroof._checking.trial.Trial` as a workload.

use kernroof::timing::{Mark, Workload};
use pyo3::prelude::*;
use pyo3::types::PyList;

use super::pending::Pending;

/// One side of a trial. Its `prepare()` gives each call, and its `inspect` gets what that returned.
///
/// The interpreter's lock is held from the call's return until `inspect` has started. So no other thread can
/// finish the call's work unseen.
pub struct Turn<'py> {
    side: Bound<'py, PyAny>,
    call: Option<Bound<'py, PyAny>>,
    pending: Pending<'py>,
}

impl<'py> Turn<'py> {
    pub fn new(side: &Bound<'py, PyAny>) -> PyResult<Self> {
        Ok(Self {
            side: side.clone(),
            call: None,
            pending: Pending::new(side.py())?,
        })
    }
}

impl Workload for Turn<'_> {
    type Error = PyErr;

    fn setup(&mut self) -> PyResult<()> {
        self.call = Some(self.side.call_method0("prepare")?);
        Ok(())
    }

    fn has_setup(&self) -> bool {
        true
    }

    fn marks_its_part(&self) -> bool {
        true
    }

    fn run(&mut self) -> PyResult<()> {
        self.run_marked(&mut drop)
    }

    fn run_marked(&mut self, mark: &mut dyn FnMut(Mark)) -> PyResult<()> {
        let call = (self.call.take()).map_or_else(|| self.side.call_method0("prepare"), Ok)?;
        mark(Mark::Start);
        let output = self.pending.call(&call)?;
        self.pending.wait()?;
        mark(Mark::Stop);
        // In a list that `inspect` empties, so that the arrays are free before it needs others.
        let outputs = PyList::new(self.side.py(), [output])?;
        drop(call);
        self.side.call_method1("inspect", (outputs,)).map(drop)
    }

    fn check_interrupt(&mut self) -> PyResult<()> {
        self.side.py().check_signals()
    }

    fn while_waiting<T: Send>(&mut self, wait: impl FnOnce() -> T + Send) -> T {
        self.side.py().detach(wait)
    }
}
