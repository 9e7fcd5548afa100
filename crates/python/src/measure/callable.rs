//! A Python callable as a workload.

use kernroof::timing::Workload;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::pending::Pending;
use crate::errors::class_of;

pub struct Callable<'py> {
    timed: Function<'py>,
    setup: Option<Function<'py>>,
}

impl<'py> Callable<'py> {
    pub fn new(timed: &Bound<'py, PyAny>, setup: Option<&Bound<'py, PyAny>>) -> PyResult<Self> {
        let setup = setup.map(|setup| Function::new("setup", setup));
        Ok(Self {
            timed: Function::new("fn", timed)?,
            setup: setup.transpose()?,
        })
    }

    fn py(&self) -> Python<'py> {
        self.timed.object.py()
    }
}

impl Workload for Callable<'_> {
    type Error = PyErr;

    #[inline]
    fn run(&mut self) -> PyResult<()> {
        self.timed.call()
    }

    #[inline]
    fn finish(&mut self) -> PyResult<()> {
        self.timed.pending.wait()
    }

    fn setup(&mut self) -> PyResult<()> {
        let Some(setup) = &mut self.setup else {
            return Ok(());
        };
        setup.call()?;
        setup.pending.wait()
    }

    fn has_setup(&self) -> bool {
        self.setup.is_some()
    }

    fn check_interrupt(&mut self) -> PyResult<()> {
        // A callable written in C might never give other threads a turn.
        self.py().detach(|| ());
        self.py().check_signals()
    }

    fn while_waiting<T: Send>(&mut self, wait: impl FnOnce() -> T + Send) -> T {
        self.py().detach(wait)
    }
}

struct Function<'py> {
    object: Bound<'py, PyAny>,
    pending: Pending<'py>,
}

impl<'py> Function<'py> {
    fn new(parameter: &str, object: &Bound<'py, PyAny>) -> PyResult<Self> {
        if !object.is_callable() {
            return Err(PyTypeError::new_err(format!(
                "{parameter} must be callable, but got {}: pass `lambda: f(x)`, not `f(x)`",
                class_of(object)
            )));
        }
        Ok(Self {
            object: object.clone(),
            pending: Pending::default(),
        })
    }

    #[inline]
    fn call(&mut self) -> PyResult<()> {
        self.pending.note(self.object.call0()?)
    }
}
