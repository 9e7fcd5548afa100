//! The callable kernel classes.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, PoisonError};

use kernroof_runtime::{Options, Target, threads};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::batch::read_batch_axes;
use crate::call::Call;
use crate::compiled::{Compiled, invalid};
use crate::errors::{class_of, from_runtime};
use crate::iterate;
use crate::keywords::Keywords;
use crate::observer::{Event, current_observer, is_observed, notify, observe_calls};
use crate::options::border_names;
use crate::repeat::Repeat;

type Dict<'py> = Bound<'py, PyDict>;
type Object<'py> = PyResult<Bound<'py, PyAny>>;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Kernel>()?;
    module.add_class::<BoundKernel>()?;
    module.add_function(wrap_pyfunction!(border_names, module)?)?;
    module.add_function(wrap_pyfunction!(read_batch_axes, module)?)?;
    module.add_function(wrap_pyfunction!(current_observer, module)?)?;
    module.add_function(wrap_pyfunction!(observe_calls, module)?)
}

/// A kernel that is called with arrays and scalars as keywords. It runs where the arrays are.
#[pyclass(module = "kernroof._native", frozen, subclass, weakref)]
pub struct Kernel(pub Compiled);

impl std::ops::Deref for Kernel {
    type Target = Compiled;

    fn deref(&self) -> &Compiled {
        &self.0
    }
}

#[pymethods]
impl Kernel {
    #[new]
    #[pyo3(signature = (description, target=None, threads=None, trusts_lists=false))]
    fn new(
        py: Python<'_>,
        description: &str,
        target: Option<&str>,
        threads: Option<i64>,
        trusts_lists: bool,
    ) -> PyResult<Self> {
        let stencil = serde_json::from_str(description).map_err(invalid)?;
        let options = Options {
            target: target.map(parse_target).transpose()?,
            threads: threads.map(thread_count).transpose()?,
            trusts_lists,
        };
        Compiled::of(py, stencil, options).map(Self)
    }

    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Dict<'py>>,
    ) -> PyResult<()> {
        call(slf, args, Keywords::given(kwargs))
    }

    /// The kernel with some arguments fixed. A call may add the others, and override these.
    #[pyo3(signature = (**fixed))]
    fn bind<'py>(slf: &Bound<'py, Self>, fixed: Option<&Dict<'py>>) -> PyResult<BoundKernel> {
        BoundKernel::new(slf, Keywords::given(fixed))
    }

    /// Takes `steps` steps, with the arrays of `swap` taking turns, and returns the one that holds the last.
    #[pyo3(signature = (*args, **kwargs), text_signature = "($self, steps, /, **arguments)")]
    fn iterate<'py>(
        slf: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Dict<'py>>,
    ) -> Object<'py> {
        iterate::iterate(slf, slf.get(), args, Keywords::given(kwargs))
    }

    /// Measures schedules of steps, or without `swap` of a call, for `budget` seconds, and remembers the fastest.
    #[pyo3(signature = (**arguments))]
    fn tune<'py>(&self, py: Python<'py>, arguments: Option<&Dict<'py>>) -> Object<'py> {
        iterate::tune(py, self, Keywords::given(arguments))
    }

    /// The code for "cpu" or "gpu": what these arguments would run, or else the generic code.
    #[pyo3(signature = (target, /, **arguments))]
    fn source<'py>(
        &self,
        py: Python<'py>,
        target: &str,
        arguments: Option<&Dict<'py>>,
    ) -> PyResult<String> {
        let (executable, target) = (&self.executable, parse_target(target)?);
        let source = match arguments.filter(|given| !given.is_empty()) {
            None => executable.generic_source(target),
            given => {
                let call = Call::of(py, self, Keywords::given(given))?;
                let is_batch = call.executable().kernel().batch_axes() > 0;
                let executable = if is_batch {
                    call.executable()
                } else {
                    executable
                };
                executable.source(target, call.arguments())
            }
        };
        source.map_err(|error| from_runtime(py, error))
    }

    /// The name in reports.
    #[getter]
    fn name(&self) -> &str {
        &self.executable.kernel().name
    }

    /// Each parameter's name and dtype, and whether it is an array. A struct has an entry for each member.
    #[getter(_signature)]
    fn signature(&self) -> Vec<(String, &'static str, bool)> {
        let kernel = self.executable.kernel();
        let arrays = kernel
            .arrays
            .iter()
            .map(|array| (array.name.clone(), array.dtype(), true));
        let mut names = HashSet::new();
        let scalars = kernel
            .scalars
            .iter()
            .filter(|scalar| names.insert(&scalar.name));
        let dtype = |scalar: &kernroof_ir::Scalar| match kernel.part_of(scalar) {
            Some(_) => scalar.ty.complex_name(),
            None => scalar.ty.name(),
        };
        arrays
            .chain(scalars.map(|scalar| (scalar.name.clone(), dtype(scalar), false)))
            .collect()
    }

    /// The names of the arrays that it changes.
    #[getter(_written)]
    fn written(&self) -> HashSet<&str> {
        let arrays = self
            .executable
            .kernel()
            .arrays
            .iter()
            .zip(self.executable.written());
        arrays
            .filter_map(|(array, is_written)| is_written.then_some(array.name.as_str()))
            .collect()
    }

    /// What one cell does, by kind of operation.
    #[getter]
    fn operation_count(&self) -> BTreeMap<String, u64> {
        let mut totals = BTreeMap::new();
        for nest in &self.executable.kernel().nests {
            let counts = serde_json::json!(nest.body.operation_counts());
            for (kind, count) in counts.as_object().into_iter().flatten() {
                *totals.entry(kind.clone()).or_default() += count.as_u64().unwrap_or(0);
            }
        }
        totals
    }

    fn __repr__(&self) -> String {
        format!(
            "<kernel {}({})>",
            self.name(),
            self.parameters.names.join(", ")
        )
    }
}

/// A kernel with some arguments fixed. It keeps them alive, and checks them in every call.
#[pyclass(module = "kernroof._native", frozen, weakref)]
pub struct BoundKernel {
    /// The kernel that was bound.
    #[pyo3(get)]
    kernel: Py<Kernel>,
    fixed: Py<PyDict>,
    /// Empty while a thread is using it.
    repeat: Mutex<Option<Box<Repeat>>>,
}

impl BoundKernel {
    pub fn new<'py>(kernel: &Bound<'py, Kernel>, keywords: Keywords<'_, 'py>) -> PyResult<Self> {
        let parameters = &kernel.get().parameters;
        keywords.refuse_slips(parameters)?;
        Ok(Self {
            kernel: kernel.clone().unbind(),
            fixed: keywords.merged(kernel.py(), parameters)?.unbind(),
            repeat: Mutex::default(),
        })
    }

    fn over<'a, 'py>(&'a self, py: Python<'py>, given: Option<&'a Dict<'py>>) -> Keywords<'a, 'py> {
        Keywords {
            given,
            fixed: Some(self.fixed.bind(py)),
        }
    }

    /// Runs it with its fixed arguments alone.
    fn run(&self, py: Python<'_>) -> PyResult<()> {
        let (kernel, fixed) = (self.kernel.get(), self.fixed.bind(py));
        let slot = || self.repeat.lock().unwrap_or_else(PoisonError::into_inner);
        let mut repeat = slot().take();
        if !repeat
            .as_mut()
            .map_or(Ok(false), |last| last.run(kernel, fixed))?
        {
            let call = Call::of(py, kernel, Keywords::fixed(fixed))?;
            call.run()?;
            repeat = Repeat::of(&call, kernel, fixed)?.map(Box::new);
        }
        *slot() = repeat;
        Ok(())
    }
}

#[pymethods]
impl BoundKernel {
    #[pyo3(signature = (*args, **kwargs))]
    fn __call__<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: Option<&Dict<'py>>,
    ) -> PyResult<()> {
        let py = args.py();
        if args.is_empty() && kwargs.is_none() && !is_observed() {
            return self.run(py);
        }
        call(self.kernel.bind(py), args, self.over(py, kwargs))
    }

    /// Takes `steps` steps, with the arrays of `swap` taking turns, and returns the one that holds the last.
    #[pyo3(signature = (*args, **kwargs), text_signature = "($self, steps, /, **arguments)")]
    fn iterate<'py>(&self, args: &Bound<'py, PyTuple>, kwargs: Option<&Dict<'py>>) -> Object<'py> {
        let kernel = self.kernel.bind(args.py());
        iterate::iterate(kernel, kernel.get(), args, self.over(args.py(), kwargs))
    }

    /// Measures schedules of steps, or without `swap` of a call, for `budget` seconds, and remembers the fastest.
    #[pyo3(signature = (**arguments))]
    fn tune<'py>(&self, py: Python<'py>, arguments: Option<&Dict<'py>>) -> Object<'py> {
        iterate::tune(py, self.kernel.get(), self.over(py, arguments))
    }

    /// A copy of the fixed arguments.
    #[getter]
    fn _fixed<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.fixed.bind(py).copy()
    }

    /// The kernel with further arguments fixed.
    #[pyo3(signature = (**fixed))]
    fn bind<'py>(&self, py: Python<'py>, fixed: Option<&Dict<'py>>) -> PyResult<Self> {
        Self::new(self.kernel.bind(py), self.over(py, fixed))
    }

    fn __repr__(&self) -> String {
        self.kernel.get().__repr__().replacen('<', "<bound ", 1)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.kernel)?;
        visit.call(&self.fixed)
    }
}

/// The kernel of a [`Kernel`] or a [`BoundKernel`], with `given` over the latter's fixed arguments.
pub fn unbind<'a, 'py>(
    callable: &'a Bound<'py, PyAny>,
    given: Option<&'a Dict<'py>>,
) -> PyResult<(&'a Compiled, Keywords<'a, 'py>)> {
    if let Ok(bound) = callable.cast::<BoundKernel>().map(Bound::get) {
        return Ok((bound.kernel.get(), bound.over(callable.py(), given)));
    }
    let kernel = callable.cast::<Kernel>().map_err(|_| {
        PyTypeError::new_err(format!(
            "expected a compiled kernel, but got {}",
            class_of(callable)
        ))
    })?;
    Ok((kernel.get(), Keywords::given(given)))
}

/// A call of a [`Kernel`] or a [`BoundKernel`].
pub fn call_of<'a, 'py>(
    callable: &'a Bound<'py, PyAny>,
    given: &'a Bound<'py, PyDict>,
) -> PyResult<Call<'a, 'py>> {
    let (kernel, keywords) = unbind(callable, Some(given))?;
    Call::of(callable.py(), kernel, keywords)
}

fn call<'py>(
    kernel: &Bound<'py, Kernel>,
    args: &Bound<'py, PyTuple>,
    keywords: Keywords<'_, 'py>,
) -> PyResult<()> {
    let parameters = &kernel.get().parameters;
    if !args.is_empty() {
        let names = parameters.names.join("=..., ");
        return Err(PyTypeError::new_err(format!(
            "a kernel takes only keyword arguments: call it as kernel({names}=...)"
        )));
    }
    notify(kernel, parameters, keywords, Event::Calling)?;
    Call::of(kernel.py(), kernel.get(), keywords)?.run()?;
    notify(kernel, parameters, keywords, Event::Called)
}

pub(crate) fn parse_target(name: &str) -> PyResult<Target> {
    match name {
        "cpu" => Ok(Target::Cpu),
        "gpu" => Ok(Target::Gpu),
        _ => Err(PyValueError::new_err(format!(
            "the target must be 'cpu' or 'gpu', but got '{name}'"
        ))),
    }
}

fn thread_count(count: i64) -> PyResult<usize> {
    let most = threads::MAX_THREADS;
    let valid = usize::try_from(count)
        .ok()
        .filter(|count| (1..=most).contains(count));
    valid.ok_or_else(|| {
        PyValueError::new_err(format!(
            "the number of threads must be from 1 to {most}, but got {count}"
        ))
    })
}
