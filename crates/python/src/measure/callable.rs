//! A Python callable as a workload.

use kernroof::timing::Workload;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::pending::Pending;
use crate::errors::class_of;

pub struct Callable<'py> {
    timed: Function<'py>,
    setup: Option<Function<'py>>,
    empty_function: Bound<'py, PyAny>,
}

impl<'py> Callable<'py> {
    pub fn new(timed: &Bound<'py, PyAny>, setup: Option<&Bound<'py, PyAny>>) -> PyResult<Self> {
        let setup = setup.map(|setup| Function::new("setup", setup));
        Ok(Self {
            timed: Function::new("fn", timed)?,
            setup: setup.transpose()?,
            empty_function: timed.py().eval(c"lambda: None", None, None)?,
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
        // A callable written in C never enters the interpreter's loop, which is where a thread that
        // has asked for the GIL is given it. Releasing the GIL here instead would starve that
        // thread: it asks only after 5 ms without a release, and wakes too late to catch one.
        self.empty_function.call0()?;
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
            pending: Pending::new(object.py())?,
        })
    }

    #[inline]
    fn call(&mut self) -> PyResult<()> {
        self.pending.call(&self.object).map(drop)
    }
}
