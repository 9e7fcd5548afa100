//! A short cut for a bound kernel on CuPy arrays, where reading the arrays again would take a
//! third of a launch's host time.
//!
//! A CuPy array keeps its memory and its dtype for life, and its strides change only with its
//! shape. So a call that passes nothing new is as valid as the last one if the shapes are the same.

use std::sync::Arc;

use kernroof_runtime::{Arguments, Place, Plan};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyDict, PyFloat, PyInt};

use crate::arrays;
use crate::call::Call;
use crate::compiled::Compiled;
use crate::errors::from_runtime;
use crate::keywords::Keywords;

/// A call that has run, and can run again.
pub struct Repeat {
    arguments: Arguments,
    plan: Arc<Plan>,
    /// Those of the kernel when the plan was made.
    tunings: u64,
    /// The shape of each of the kernel's arrays, as a tuple.
    shapes: Vec<Py<PyAny>>,
}

impl Repeat {
    /// `None` unless the `fixed` arguments of `call` are CuPy arrays and numbers that cannot change.
    pub fn of(call: &Call, kernel: &Compiled, fixed: &Bound<'_, PyDict>) -> PyResult<Option<Self>> {
        let (py, arguments) = (fixed.py(), call.arguments());
        if arguments.place == Place::Host
            || !Arc::ptr_eq(call.executable(), &kernel.executable)
            || fixed.contains(intern!(py, "borders"))?
            || fixed.contains(intern!(py, "stream"))?
        {
            return Ok(None);
        }
        let mut shapes = Vec::new();
        for at in 0..arguments.layouts.len() + arguments.scalars.len() {
            let value = Keywords::fixed(fixed).require(at, &kernel.parameters)?;
            if at < arguments.layouts.len() && arrays::is_cupy(&value)? {
                shapes.push(value.getattr(intern!(py, "shape"))?.unbind());
            } else if !(value.is_instance_of::<PyFloat>()
                || value.is_instance_of::<PyInt>()
                || value.is_instance_of::<PyComplex>())
            {
                return Ok(None);
            }
        }
        let plan = kernel.executable.known_plan(arguments);
        Ok(plan.map(|plan| Self {
            arguments: arguments.clone(),
            plan,
            tunings: kernel.executable.tunings(),
            shapes,
        }))
    }

    /// Runs the call on CuPy's current stream. `false`, with nothing done, if a shape has changed or
    /// the kernel has been tuned.
    pub fn run(&mut self, kernel: &Compiled, fixed: &Bound<'_, PyDict>) -> PyResult<bool> {
        let py = fixed.py();
        if self.tunings != kernel.executable.tunings() {
            return Ok(false);
        }
        for (at, shape) in self.shapes.iter().enumerate() {
            let array = Keywords::fixed(fixed).require(at, &kernel.parameters)?;
            if array.getattr(intern!(py, "shape"))?.ne(shape)? {
                return Ok(false);
            }
        }
        if let Place::Gpu(gpu) = &mut self.arguments.place {
            gpu.stream = arrays::cupy_stream(py, gpu.device.ordinal())?;
        }
        // SAFETY: the plan was made for these arrays, which the bound kernel keeps alive, and CuPy
        // frees them in the order of this stream.
        let outcome =
            py.detach(|| unsafe { kernel.executable.run_plan(&self.plan, &self.arguments) });
        outcome
            .map(|()| true)
            .map_err(|error| from_runtime(py, error))
    }
}
