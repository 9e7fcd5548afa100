//! Results that come back before their work is done.
//!
//! JAX computes on threads of its own, so its arrays have to be waited for. A coroutine or a
//! generator has not even started, and is refused. This runs inside the timed loop, so a result is
//! examined only when its class differs from the last one's.

use pyo3::exceptions::{PyException, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyType;

use super::imported;
use crate::errors::class_of;

#[derive(Default)]
pub struct Pending<'py> {
    class: Option<Bound<'py, PyType>>,
    /// The function that waits for a result of that class, if it needs one.
    waiter: Option<Bound<'py, PyAny>>,
    result: Option<Bound<'py, PyAny>>,
}

impl<'py> Pending<'py> {
    /// Keeps `result` if it has to be waited for.
    #[inline]
    pub fn note(&mut self, result: Bound<'py, PyAny>) -> PyResult<()> {
        if self.class.as_ref().map(|class| class.as_type_ptr()) != Some(result.get_type_ptr()) {
            refuse_unstarted(&result)?;
            self.waiter = waiter_for(&result)?;
            self.class = Some(result.get_type());
        }
        if self.waiter.is_some() {
            self.result = Some(result);
        }
        Ok(())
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

#[cold]
fn refuse_unstarted(result: &Bound<'_, PyAny>) -> PyResult<()> {
    let types = result.py().import("types")?;
    let fix = if result.is_exact_instance(&types.getattr("CoroutineType")?) {
        // Or Python would warn that it was never awaited.
        result.call_method0("close")?;
        "run it in the call, as in `lambda: asyncio.run(f())`"
    } else if result.is_exact_instance(&types.getattr("GeneratorType")?)
        || result.is_exact_instance(&types.getattr("AsyncGeneratorType")?)
    {
        "exhaust it in the call, as in `lambda: list(f())`"
    } else {
        return Ok(());
    };
    Err(PyTypeError::new_err(format!(
        "the call returned an object of type {}, whose code has not run: {fix}",
        class_of(result)
    )))
}

#[cold]
fn waiter_for<'py>(result: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    let py = result.py();
    let Some(jax) = imported(py, "jax") else {
        return Ok(None);
    };
    let method_of = |value: &Bound<'py, PyAny>| {
        let class = value.get_type();
        class.getattr_opt(intern!(py, "block_until_ready"))
    };
    // An array's own method saves the microseconds that walking a tree takes.
    if let Some(method) = method_of(result)? {
        return Ok(Some(method));
    }
    let leaves = match jax
        .getattr("tree_util")?
        .call_method1("tree_leaves", (result,))
    {
        Ok(leaves) => leaves,
        // JAX cannot walk every container: a dict with keys of mixed types, for one.
        Err(error) if error.is_instance_of::<PyException>(py) => return Ok(None),
        Err(error) => return Err(error),
    };
    for leaf in leaves.try_iter()? {
        if method_of(&leaf?)?.is_some() {
            return jax.getattr("block_until_ready").map(Some);
        }
    }
    Ok(None)
}
