//! Results that come back before their work is done, which `kernroof._waiting` tells.
//!
//! This runs inside the timed loop, so a result is examined only when its class differs from the
//! last one's.

use pyo3::prelude::*;
use pyo3::types::PyType;

pub struct Pending<'py> {
    rules: Bound<'py, PyModule>,
    class: Option<Bound<'py, PyType>>,
    /// The function that waits for a result of that class, if it needs one.
    waiter: Option<Bound<'py, PyAny>>,
    result: Option<Bound<'py, PyAny>>,
}

impl<'py> Pending<'py> {
    pub fn new(py: Python<'py>) -> PyResult<Self> {
        Ok(Self {
            rules: py.import("kernroof._waiting")?,
            class: None,
            waiter: None,
            result: None,
        })
    }

    /// Calls `function`, and keeps its result if that has to be waited for.
    #[inline]
    pub fn call(&mut self, function: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let earlier_arrays = match self.class {
            Some(_) => None,
            None => Some(self.rules.call_method0("jax_arrays")?),
        };
        let result = function.call0()?;
        if self.class.as_ref().map(|class| class.as_type_ptr()) != Some(result.get_type_ptr()) {
            let waiter = self
                .rules
                .call_method1("waiter_for", (&result, earlier_arrays))?;
            self.waiter = Some(waiter).filter(|waiter| !waiter.is_none());
            self.class = Some(result.get_type());
        }
        if self.waiter.is_some() {
            self.result = Some(result.clone());
        }
        Ok(result)
    }

    /// Waits for the result that was kept, and lets go of it.
    #[inline]
    pub fn wait(&mut self) -> PyResult<()> {
        match (&self.waiter, self.result.take()) {
            (Some(waiter), Some(result)) => waiter.call1((result,)).map(drop),
            _ => Ok(()),
        }
    }
}
